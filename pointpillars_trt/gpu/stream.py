"""A CUDA stream with the memory that its work uses, and graphs captured from it."""

import ctypes
import math
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import DTypeLike

from pointpillars_trt.gpu.compiler import MAX_THREADS, cuda
from pointpillars_trt.gpu.device import capability_of, check
from pointpillars_trt.records import Array

DeviceArray = Any

_ALIGNMENT = 512  # bytes, as TensorRT asks of its working memory
_KERNEL_NODE = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL
_EARLY_EDGE = 1  # CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
_REPLACE = driver.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES

# Allocating or compiling in one thread can spoil a capture in another.
SETUP = threading.RLock()


def _release_with(owner: object, destroy: Callable[[Any], Any], handle: Any) -> weakref.finalize:
    context = check(driver.cuCtxGetCurrent())

    def release() -> None:  # on whichever thread the collector runs
        driver.cuCtxPushCurrent(context)
        destroy(handle)
        driver.cuCtxPopCurrent()

    finalizer = weakref.finalize(owner, release)
    finalizer.atexit = False  # at exit the driver frees it all
    return finalizer


def _can_overlap() -> bool:
    """Before CUDA 13, the calls that set a graph's edges have other forms."""
    return driver.CUDA_VERSION >= 13000 and capability_of(check(driver.cuCtxGetDevice())) >= (9, 0)


def address_of(array: DeviceArray) -> int:
    return array.__cuda_array_interface__["data"][0]


def pinned(shape: tuple[int, ...], dtype: DTypeLike) -> tuple[Array, int, weakref.finalize]:
    """Zeros that the GPU can read, their address there, and what frees them with the last view."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    pointer = check(driver.cuMemHostAlloc(max(size, 1), driver.CU_MEMHOSTALLOC_DEVICEMAP))
    memory = (ctypes.c_uint8 * size).from_address(pointer)
    release = _release_with(memory, driver.cuMemFreeHost, pointer)
    host = np.ctypeslib.as_array(memory).view(dtype).reshape(shape)
    host.fill(0)
    return host, int(check(driver.cuMemHostGetDevicePointer(pointer, 0))), release


class Event:
    def __init__(self, timed: bool = True) -> None:
        flags = 0 if timed else driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self.handle = check(driver.cuEventCreate(flags))
        _release_with(self, driver.cuEventDestroy, self.handle)

    def ms_since(self, start: "Event") -> float:
        return check(driver.cuEventElapsedTime(start.handle, self.handle))


class Graph:
    def __init__(self, captured: Any) -> None:
        self.handle = check(driver.cuGraphInstantiate(captured, 0))
        _release_with(self, driver.cuGraphExecDestroy, self.handle)
        check(driver.cuGraphDestroy(captured))


class Stream:
    """Use it only while its device is current. Its memory is freed with it."""

    threads = MAX_THREADS

    def __init__(self) -> None:
        self.handle = check(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self._open = _release_with(self, driver.cuStreamDestroy, self.handle)
        self._memory: list[weakref.finalize] = []
        self._pinned: list[Array] = []
        self._numba = cuda.external_stream(int(self.handle))
        self._arrival = Event(timed=False)
        self._capturing = False
        self.allocated = 0

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        size = max(math.prod(shape) * np.dtype(dtype).itemsize, 1)
        pointer = check(driver.cuMemAlloc(size))
        self._memory.append(_release_with(self, driver.cuMemFree, pointer))
        self.allocated += size
        check(driver.cuMemsetD8Async(pointer, 0, size, self.handle))
        return self.view(int(pointer), shape, dtype)

    @contextmanager
    def freeing_on_failure(self) -> Iterator[None]:
        """If the block fails, give back the memory that it took."""
        held, allocated = len(self._memory), self.allocated
        try:
            yield
        except BaseException:
            driver.cuStreamSynchronize(self.handle)
            while len(self._memory) > held:
                self._memory.pop()()
            self.allocated = allocated
            raise

    def view(self, address: int, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        interface = {"data": (address, False), "shape": shape, "typestr": np.dtype(dtype).str}
        return cuda.from_cuda_array_interface({**interface, "version": 3}, sync=False)

    def clear(self, array: DeviceArray) -> None:
        check(driver.cuMemsetD8Async(address_of(array), 0, array.nbytes, self.handle))

    def constant(self, values: Array) -> DeviceArray:
        array = self.zeros(values.shape, values.dtype)
        self.upload(array, values)
        return array

    def mapped(self, shape: tuple[int, ...], dtype: DTypeLike) -> tuple[Array, DeviceArray]:
        """Pinned host memory, as the host and as kernels see it. They need no copy between them."""
        host, on_device, release = pinned(shape, dtype)
        self._memory.append(release)
        self._pinned.append(host)
        return host, self.view(on_device, shape, dtype)

    def upload(self, array: DeviceArray, values: Array) -> None:
        """Fill the start of `array`."""
        host = np.ascontiguousarray(values, array.dtype)
        if host.size > array.size:
            raise ValueError(f"{host.shape} does not fit in {array.shape}")
        check(
            driver.cuMemcpyHtoDAsync(address_of(array), host.ctypes.data, host.nbytes, self.handle)
        )
        self.wait()

    def download(self, array: DeviceArray, shape: tuple[int, ...] | None = None) -> Array:
        """The whole array, or as much of its start as fills `shape`."""
        host = np.empty(array.shape if shape is None else shape, array.dtype)
        check(
            driver.cuMemcpyDtoHAsync(host.ctypes.data, address_of(array), host.nbytes, self.handle)
        )
        self.wait()
        return host

    def launch(self, kernel: Any, blocks: Any, threads: Any, *arguments: Any) -> None:
        """The kernel must begin with `follow()`."""
        if self._capturing and _can_overlap():
            self._start_early()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*under-utilization")  # small grids are meant
            kernel[blocks, threads, self._numba](*arguments)

    def _start_early(self) -> None:
        """Let the next captured kernel start before the last has ended, as Numba cannot."""
        *_, ahead, _, count = check(driver.cuStreamGetCaptureInfo(self.handle))
        if count == 1 and check(driver.cuGraphNodeGetType(ahead[0])) == _KERNEL_NODE:
            edge = driver.CUgraphEdgeData()
            edge.from_port, edge.type = driver.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, _EARLY_EDGE
            check(driver.cuStreamUpdateCaptureDependencies(self.handle, ahead, [edge], 1, _REPLACE))

    def record(self, event: Event) -> None:
        """During a capture: make the graph record the event each time that it runs."""
        external = driver.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL
        check(driver.cuEventRecordWithFlags(event.handle, self.handle, external))

    def follow(self, producer: int) -> None:
        """Start later work only after what the stream with that handle has been given so far."""
        (busy,) = driver.cuStreamQuery(producer)
        if busy:
            check(driver.cuEventRecord(self._arrival.handle, producer))
            check(driver.cuStreamWaitEvent(self.handle, self._arrival.handle, 0))

    def capture(self, enqueue: Callable[[], None]) -> Graph:
        """The work must have run once already, so that it has nothing left to compile or load."""
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        check(driver.cuStreamBeginCapture(self.handle, mode))
        self._capturing = True
        try:
            enqueue()
        finally:
            self._capturing = False
            captured = driver.cuStreamEndCapture(self.handle)
        return Graph(check(captured))

    def replay(self, graph: Graph) -> None:
        check(driver.cuGraphLaunch(graph.handle, self.handle))

    def wait(self) -> None:
        if self._open.alive:  # the collector may free a stream before it closes a generator on it
            check(driver.cuStreamSynchronize(self.handle))


class Scratch:
    """Arrays inside `memory`, whose owner uses it at other times on the same stream.

    They hold nothing from one frame to the next. One that does not fit gets memory of its own.
    """

    def __init__(self, stream: Stream, memory: DeviceArray) -> None:
        self._stream, self._memory, self._taken = stream, memory, 0

    def __call__(self, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        start = -(-self._taken // _ALIGNMENT) * _ALIGNMENT
        if start + size > self._memory.nbytes:
            return self._stream.zeros(shape, dtype)
        self._taken = start + size
        return self._stream.view(address_of(self._memory) + start, shape, dtype)
