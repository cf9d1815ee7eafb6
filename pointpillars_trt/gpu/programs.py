"""Compiled kernels, cached and then launched through the driver.

Triton's own launcher needs torch and a C compiler. This needs neither, and imports Triton only for
a kernel that is not in the cache.
"""

import ctypes
import json
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

from cuda.bindings import driver

from pointpillars_trt.cache import Entry
from pointpillars_trt.errors import BackendUnavailable
from pointpillars_trt.gpu.binaries import Binary, Call, compile_all, overlaps
from pointpillars_trt.gpu.device import check
from pointpillars_trt.gpu.stream import Stream
from pointpillars_trt.jit import source_digest

_SCRATCH = (0, 0)  # Triton adds two more pointers, to memory that our kernels do not use
_SHARED = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_CARVE_OUT = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
_OVERLAP = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION


class Programs:
    """For GPUs of one compute capability. Use it only while its device is current."""

    def __init__(self, capability: tuple[int, ...]) -> None:
        self.capability, self.library = capability, f"Triton {metadata.version('triton')}"
        self._loaded: dict[str, tuple[Any, Binary]] = {}

    def prepare(self, stream: Stream, calls: Sequence[Call]) -> Callable[[], None]:
        """What enqueues the calls."""
        variants = [call.variant for call in calls]
        new = {v: call for v, call in zip(variants, calls, strict=True) if v not in self._loaded}
        try:
            self._load(new)
        except Exception as error:  # the compilers' faults have no common class
            raise BackendUnavailable(f"a sparse kernel fails to build here: {error}") from error
        launches = [
            self._launch(stream, call, *self._loaded[variant])
            for variant, call in zip(variants, calls, strict=True)
        ]

        def enqueue() -> None:
            for launch in launches:
                check(driver.cuLaunchKernelEx(*launch, 0))

        return enqueue

    def _load(self, calls: dict[str, Call]) -> None:
        """By variant. Those that the cache lacks are compiled together, and kept if they load."""
        key = str(self.capability), self.library, source_digest()
        entries = {variant: Entry("cubin", variant, *key) for variant in calls}
        found = {v: _unpack(content) for v, entry in entries.items() if (content := entry.read())}
        if missing := {variant: call for variant, call in calls.items() if variant not in found}:
            found |= zip(missing, compile_all(missing.values(), self.capability), strict=True)
        self._loaded |= {v: (self._function(binary), binary) for v, binary in found.items()}
        for variant in missing:
            entries[variant].write(_pack(found[variant]))

    def _function(self, binary: Binary) -> Any:
        module = check(driver.cuModuleLoadData(binary.cubin))
        function = check(driver.cuModuleGetFunction(module, binary.name.encode()))
        check(driver.cuFuncSetAttribute(function, _SHARED, binary.shared))
        if overlaps(self.capability):  # kernels can do so only if they take the same share
            check(driver.cuFuncSetAttribute(function, _CARVE_OUT, 100))
        return function

    def _launch(self, stream: Stream, call: Call, function: Any, binary: Binary) -> tuple[Any, ...]:
        launch, overlap = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
        launch.gridDimX, launch.gridDimY, launch.gridDimZ = *call.grid, 1
        launch.blockDimX, launch.blockDimY, launch.blockDimZ = binary.threads, 1, 1
        launch.sharedMemBytes, launch.hStream = binary.shared, stream.handle
        overlap.id, overlap.value.programmaticStreamSerializationAllowed = _OVERLAP, 1
        if overlaps(self.capability):
            launch.attrs, launch.numAttrs = [overlap], 1
        values = *call.values, *_SCRATCH
        return launch, function, (values, (ctypes.c_longlong,) * len(values))


def _pack(binary: Binary) -> bytes:
    return json.dumps(binary[:3]).encode() + b"\n" + binary.cubin


def _unpack(content: bytes) -> Binary:
    facts, _, cubin = content.partition(b"\n")
    name, threads, shared = json.loads(facts)
    return Binary(name, threads, shared, cubin)
