"""The CUDA driver and Numba's CUDA compiler. Nothing on the CPU path imports this package."""
