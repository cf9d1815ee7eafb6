"""Engines run one ONNX graph. They know nothing about LiDAR."""
