"""Kernels in Triton or CUDA C++, compiled ahead of their launch. It takes no GPU."""

import importlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from pointpillars_trt.cores import usable_cores


class Call(NamedTuple):
    """kernel: MODULE:NAME, of a Triton function or of the source of a CUDA one with that name.

    arguments: int64s, or tuples of them. stages: for Triton. shared: bytes, for CUDA.
    """

    kernel: str
    grid: tuple[int, int]
    arguments: tuple[Any, ...]
    constants: Mapping[str, Any]
    warps: int = 4
    stages: int = 3
    shared: int = 0

    @property
    def function(self) -> Any:
        module, _, name = self.kernel.partition(":")
        return getattr(importlib.import_module(module), name)

    @property
    def is_cuda(self) -> bool:
        return isinstance(self.function, str)

    @property
    def variant(self) -> str:
        """All that its binary depends on."""
        return repr((self.kernel, _types(self.arguments), *self[3:]))

    @property
    def values(self) -> list[int]:
        return [int(leaf) for _, leaf in _leaves(self.arguments)]

    @property
    def macros(self) -> list[str]:
        """For CUDA: its constants as a compiler's options, with tuples in braces."""
        braces = str.maketrans("()", "{}")
        given = {**self.constants, "SHARED": self.shared}
        return [
            f"-D{name}={repr(value).lower().translate(braces)}" for name, value in given.items()
        ]


class Binary(NamedTuple):
    name: str
    threads: int
    shared: int
    cubin: bytes
    ptx: str = ""


def overlaps(capability: tuple[int, ...]) -> bool:
    """Whether a kernel may start before the kernel ahead of it has ended, and must wait for that
    itself. Triton kernels get it as the constant OVERLAP."""
    return capability >= (9, 0)


def compile_all(calls: Iterable[Call], capability: tuple[int, ...]) -> list[Binary]:
    """On all the cores."""
    import triton

    with (
        triton.knobs.cache.scope(),
        tempfile.TemporaryDirectory() as triton.knobs.cache.dir,
        ThreadPoolExecutor(usable_cores()) as pool,
    ):
        jobs = [pool.submit(_by_nvrtc if c.is_cuda else _by_triton, c, capability) for c in calls]
        return [job.result() for job in jobs]


def _by_triton(call: Call, capability: tuple[int, ...]) -> Binary:
    import triton
    from triton.backends.compiler import GPUTarget

    kernel, given = call.function, {**call.constants, "OVERLAP": overlaps(capability)}
    types = dict(zip(kernel.arg_names, _types(call.arguments), strict=False))
    types |= {name: _types(value, "constexpr") for name, value in given.items()}
    constants = {
        path: leaf
        for name, value in given.items()
        for path, leaf in _leaves(value, (kernel.arg_names.index(name),))
    }
    made = triton.compile(
        triton.compiler.ASTSource(kernel, types, constants),
        GPUTarget("cuda", 10 * capability[0] + capability[1], 32),
        {"num_warps": call.warps, "num_stages": call.stages, "enable_fp_fusion": True},
    )
    facts = made.metadata
    return Binary(
        facts.name, 32 * facts.num_warps, facts.shared, made.asm["cubin"], made.asm["ptx"]
    )


def _by_nvrtc(call: Call, capability: tuple[int, ...]) -> Binary:
    from cuda.bindings import nvrtc

    name, target = call.kernel.partition(":")[2], "-arch=sm_{}{}a".format(*capability)
    options = [each.encode() for each in (target, "-std=c++17", "-default-device", *call.macros)]
    _, program = nvrtc.nvrtcCreateProgram(call.function.encode(), name.encode(), 0, [], [])
    try:
        [failed] = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if failed:
            nvrtc.nvrtcGetProgramLog(
                program, log := bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
            )
            raise RuntimeError(log.rstrip(b"\0").decode())
        nvrtc.nvrtcGetCUBIN(program, cubin := bytes(nvrtc.nvrtcGetCUBINSize(program)[1]))
        return Binary(name, 32 * call.warps, call.shared, cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _types(value: Any, leaf: str = "i64") -> Any:
    return tuple(_types(each, leaf) for each in value) if isinstance(value, tuple) else leaf


def _leaves(value: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    """All that nested tuples hold, each with the indices that lead to it."""
    if isinstance(value, tuple):
        for index, each in enumerate(value):
            yield from _leaves(each, (*path, index))
    else:
        yield path, value
