"""The one place that imports Numba's CUDA target, and what kernels need beyond it."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

from numba import config, cuda

from pointpillars_trt.jit import KernelCache

# Threads in an ordinary block. Shared arrays are sized for this many.
MAX_THREADS = 256

device_function = cuda.jit(device=True)

if config.ENABLE_CUDASIM:
    kernel = wide_kernel = cuda.jit

    def load_float(address: int) -> float:
        return ctypes.c_float.from_address(int(address)).value

    def poll(address: Any) -> int:
        return ctypes.c_int64.from_address(int(address)).value

    def follow() -> None:
        pass

else:
    import numba_cuda
    from llvmlite import ir
    from numba.cuda import cgutils, types
    from numba.cuda.dispatcher import _Kernel
    from numba.cuda.extending import intrinsic
    from numba.cuda.serialize import dumps

    def kernel(function: Callable[..., None], **options: int) -> Any:  # type: ignore[misc]
        compiled = cuda.jit(function, **options)
        name = f"{function.__module__}.{function.__qualname__} {numba_cuda.__version__}"
        compiled._cache = KernelCache(
            name,
            lambda form: dumps(form._reduce_states()),
            lambda _, state: _Kernel._rebuild(**state),
        )
        return compiled

    # For blocks four times as large, which launch only if the compiler keeps to few registers.
    wide_kernel = partial(kernel, launch_bounds=4 * MAX_THREADS)

    @intrinsic
    def load_float(typing_context: Any, address: Any) -> Any:  # type: ignore[misc]
        """The float32 at an address. A graph freezes its arguments, but not what they point to."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(builder.inttoptr(arguments[0], ir.FloatType().as_pointer()))

        return types.float32(types.int64), generate

    @intrinsic
    def poll(typing_context: Any, address: Any) -> Any:  # type: ignore[misc]
        """The int64 that is now at an address. Later loads see what the host wrote before it."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)])
            return builder.asm(
                kind, "ld.acquire.sys.b64 $0, [$1];", "=l,l,~{memory}", arguments, True
            )

        return types.int64(types.int64), generate

    @intrinsic
    def follow(typing_context: Any) -> Any:  # type: ignore[misc]
        """Every kernel's first act: wait for the kernel ahead, then let the next one start.

        From compute capability 9.0, a kernel is launched while the one ahead is still at work.
        """

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            name = context.insert_string_const_addrspace(builder, "__CUDA_ARCH")
            kind = ir.FunctionType(ir.IntType(32), [name.type])
            reflect = cgutils.get_or_insert_function(builder.module, kind, "__nvvm_reflect")
            architecture = builder.call(reflect, [name])
            with builder.if_then(builder.icmp_signed(">=", architecture, architecture.type(900))):
                code = "griddepcontrol.wait; griddepcontrol.launch_dependents;"
                builder.asm(ir.FunctionType(ir.VoidType(), []), code, "~{memory}", [], True)
            return context.get_dummy_value()

        return types.none(), generate


@device_function
def share(count: int) -> range:
    """This thread's part of `count` items. The grid is fixed, and the count is not."""
    first = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    return range(first, count, cuda.gridDim.x * cuda.blockDim.x)
