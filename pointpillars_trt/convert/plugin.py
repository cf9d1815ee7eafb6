"""CUDA-PointPillars' single graph, cut in two at its scatter plugin."""

from typing import Any

import onnx

from pointpillars_trt.convert.graphs import Pair
from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.model.draft import Draft
from pointpillars_trt.model.graph import Tensor, attribute, inputs_of
from pointpillars_trt.model.weights import FLOAT

PLUGINS = ("PPScatterPlugin", "PillarScatterPlugin")  # the second is its name inside TensorRT


def split_at_scatter(graph: onnx.ModelProto) -> Pair:
    scatter = next((node for node in graph.graph.node if node.op_type in PLUGINS), None)
    if scatter is None:
        raise PointPillarsError(
            f"this graph (inputs {', '.join(map(str, inputs_of(graph)))}) has no {PLUGINS[0]} "
            "node to split it at; give pfe.onnx and rpn.onnx together, or the checkpoint"
        )
    encoder, backbone = Draft.of(graph), Draft.of(graph)
    encoded, canvas = scatter.input[0], scatter.output[0]

    del backbone.nodes[canvas]
    first = next(node for node in backbone.ordered() if node.op_type == "Conv")
    channels = backbone.constants[first.input[1]].shape[1]
    cells: Any = attribute(scatter, "dense_shape", (None, None))
    backbone.inputs = [Tensor(canvas, FLOAT, (1, channels, *cells))]

    points = encoder.inputs[0]
    encoder.inputs = [points]
    encoder.outputs = [Tensor(encoded, FLOAT, (*points.shape[:-2], channels))]
    for node in encoder.ordered():
        _mend_keepdims(node)
    return Pair(encoder.finish("pfe"), backbone.finish("rpn"))


def _mend_keepdims(node: onnx.NodeProto) -> None:
    """The exporter writes keepdims as a list, which only TensorRT's parser lets pass."""
    for entry in node.attribute:
        if entry.name == "keepdims" and entry.ints:
            entry.CopyFrom(onnx.helper.make_attribute("keepdims", entry.ints[0]))
