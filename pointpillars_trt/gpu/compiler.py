"""The one place that imports Numba's CUDA target, and what kernels need beyond it."""

import ctypes
from typing import Any

from numba import config, cuda

__all__ = ["MAX_THREADS", "cuda", "device_function", "kernel", "load_float", "wide_kernel"]

# Threads in an ordinary block. Shared arrays are sized for this many.
MAX_THREADS = 256

kernel = cuda.jit(cache=True)
device_function = cuda.jit(device=True)

if config.ENABLE_CUDASIM:
    wide_kernel = kernel

    def load_float(address: int) -> float:
        return ctypes.c_float.from_address(int(address)).value

else:
    from llvmlite import ir
    from numba.cuda import types
    from numba.cuda.extending import intrinsic

    # For blocks four times as large, which launch only if the compiler keeps to few registers.
    wide_kernel = cuda.jit(cache=True, launch_bounds=4 * MAX_THREADS)

    @intrinsic
    def load_float(typing_context: Any, address: Any) -> Any:  # type: ignore[misc]
        """The float32 at an address. A graph freezes its arguments, but not what they point to."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(builder.inttoptr(arguments[0], ir.FloatType().as_pointer()))

        return types.float32(types.int64), generate
