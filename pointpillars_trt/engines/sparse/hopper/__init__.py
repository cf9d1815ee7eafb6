"""Kernels in CUDA C++ for compute capability 9.0, where Triton cannot say what is fastest."""
