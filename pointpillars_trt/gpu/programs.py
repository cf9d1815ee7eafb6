"""Triton kernels, compiled ahead of their launch and cached, then launched through the driver.

Triton's own launcher needs torch and a C compiler. This needs neither, and imports Triton only for
a kernel that is not in the cache.
"""

import ctypes
import importlib
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import Any, NamedTuple

from cuda.bindings import driver

from pointpillars_trt.cache import Entry
from pointpillars_trt.cores import usable_cores
from pointpillars_trt.errors import BackendUnavailable
from pointpillars_trt.gpu.device import check
from pointpillars_trt.gpu.stream import Stream
from pointpillars_trt.jit import source_digest

_SCRATCH = (0, 0)  # every kernel takes two more pointers, to memory that ours do not use
_SHARED = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_CARVE_OUT = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
_SHARED_PERCENT = 58  # the rest is L1 cache. Kernels that overlap must agree on it.
_OVERLAP = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION


class Call(NamedTuple):
    """kernel: MODULE:NAME. arguments: int64s, or tuples of them."""

    kernel: str
    grid: tuple[int, int]
    arguments: tuple[Any, ...]
    constants: Mapping[str, Any]
    warps: int = 4
    stages: int = 3

    @property
    def function(self) -> Any:
        module, _, name = self.kernel.partition(":")
        return getattr(importlib.import_module(module), name)


class Programs:
    """For GPUs of one compute capability. Use it only while its device is current.

    Each kernel also gets the constant OVERLAP: it may start before the kernel ahead of it has
    ended, and must wait for that itself.
    """

    def __init__(self, capability: tuple[int, ...]) -> None:
        self.capability, self.library = capability, f"Triton {metadata.version('triton')}"
        self.overlap = capability >= (9, 0)
        self._loaded: dict[str, tuple[Any, int, int]] = {}

    def prepare(self, stream: Stream, calls: Sequence[Call]) -> Callable[[], None]:
        """What enqueues the calls."""
        try:
            self._load(calls)
        except Exception as error:  # Triton's faults have no common class
            raise BackendUnavailable(f"{self.library} fails on a kernel here: {error}") from error
        launches = [self._launch(stream, call) for call in calls]

        def enqueue() -> None:
            for launch in launches:
                check(driver.cuLaunchKernelEx(*launch, 0))

        return enqueue

    def entry(self, call: Call) -> tuple[str, Entry]:
        key = repr((call.kernel, _types(call.arguments), *call[3:], self.capability))
        return key, Entry("cubin", key, self.library, source_digest())

    def _load(self, calls: Sequence[Call]) -> None:
        missing = {}
        for call in calls:
            key, entry = self.entry(call)
            if key not in self._loaded and (content := entry.read()):
                self._loaded[key] = _unpack(content)
            elif key not in self._loaded:
                missing[key] = call
        if missing:
            for call, made in zip(missing.values(), self.compile(missing.values()), strict=True):
                (key, entry), content = self.entry(call), _pack(made)
                self._loaded[key] = _unpack(content)
                entry.write(content)

    def _launch(self, stream: Stream, call: Call) -> tuple[Any, Any, Any]:
        function, threads, shared = self._loaded[self.entry(call)[0]]
        launch, overlap = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
        launch.gridDimX, launch.gridDimY, launch.gridDimZ = *call.grid, 1
        launch.blockDimX, launch.blockDimY, launch.blockDimZ = threads, 1, 1
        launch.sharedMemBytes, launch.hStream = shared, stream.handle
        overlap.id, overlap.value.programmaticStreamSerializationAllowed = _OVERLAP, 1
        if self.overlap:
            launch.attrs, launch.numAttrs = [overlap], 1
        values = *(int(leaf) for _, leaf in _leaves(call.arguments)), *_SCRATCH
        return launch, function, (values, (ctypes.c_longlong,) * len(values))

    def compile(self, calls: Iterable[Call]) -> list[Any]:
        """Triton's compiled kernels, made on all the cores. It takes no GPU."""
        import triton
        from triton.backends.compiler import GPUTarget

        target = GPUTarget("cuda", 10 * self.capability[0] + self.capability[1], 32)

        def compiled(call: Call, kernel: Any) -> Any:
            given = {**call.constants, "OVERLAP": self.overlap}
            types = dict(zip(kernel.arg_names, _types(call.arguments), strict=False))
            types |= {name: _types(value, "constexpr") for name, value in given.items()}
            constants = {
                path: leaf
                for name, value in given.items()
                for path, leaf in _leaves(value, (kernel.arg_names.index(name),))
            }
            options = {"num_warps": call.warps, "num_stages": call.stages, "enable_fp_fusion": True}
            source = triton.compiler.ASTSource(kernel, types, constants)
            return triton.compile(source, target, options)

        with (
            triton.knobs.cache.scope(),
            tempfile.TemporaryDirectory() as triton.knobs.cache.dir,
            ThreadPoolExecutor(usable_cores()) as pool,
        ):
            jobs = [pool.submit(compiled, call, call.function) for call in calls]
            return [job.result() for job in jobs]


def _types(value: Any, leaf: str = "i64") -> Any:
    return tuple(_types(each, leaf) for each in value) if isinstance(value, tuple) else leaf


def _leaves(value: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    """All that nested tuples hold, each with the indices that lead to it."""
    if isinstance(value, tuple):
        for index, each in enumerate(value):
            yield from _leaves(each, (*path, index))
    else:
        yield path, value


def _pack(compiled: Any) -> bytes:
    facts = compiled.metadata.name, 32 * compiled.metadata.num_warps, compiled.metadata.shared
    return json.dumps(facts).encode() + b"\n" + compiled.asm["cubin"]


def _unpack(content: bytes) -> tuple[Any, int, int]:
    """The function, its threads, and its bytes of shared memory."""
    facts, _, cubin = content.partition(b"\n")
    name, threads, shared = json.loads(facts)
    module = check(driver.cuModuleLoadData(cubin))
    function = check(driver.cuModuleGetFunction(module, name.encode()))
    check(driver.cuFuncSetAttribute(function, _SHARED, shared))
    check(driver.cuFuncSetAttribute(function, _CARVE_OUT, _SHARED_PERCENT))
    return function, threads, shared
