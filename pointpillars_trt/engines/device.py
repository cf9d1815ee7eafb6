"""The interface of a network that the CUDA pipeline can run between its kernels."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pointpillars_trt.engines.base import Engine
from pointpillars_trt.gpu.device import Device
from pointpillars_trt.gpu.stream import SETUP, DeviceArray, Scratch, Stream, address_of
from pointpillars_trt.records import Array


class Buffers(NamedTuple):
    """size: of the tensors' free axis.

    calls: for each run of the network, the addresses of its inputs, then of its outputs.
    occupied: for a backbone, the canvas's cells that hold a pillar: [batch, room] and [batch].
    """

    size: int
    calls: Sequence[Sequence[int]]
    occupied: tuple[DeviceArray, DeviceArray] | None = None


class Binding(NamedTuple):
    """`enqueue` can be captured in a CUDA graph. Between its runs, `scratch` is free to be lent."""

    enqueue: Callable[[], None]
    scratch: DeviceArray


class DeviceNetwork(Engine):
    """One graph on a GPU. `memory` is the bytes that it holds there, apart from its streams'."""

    gpu: Device
    memory = 0
    reads_empty_cells = True  # else the canvas need not be zero outside `Buffers.occupied`

    @abstractmethod
    def bind(self, stream: Stream, buffers: Buffers, borrow: Scratch | None = None) -> Binding:
        """Prepare it for these buffers, running it as often as that takes."""

    def _run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        free = (feeds[t.name].shape[t.shape.index(None)] for t in self.inputs if None in t.shape)
        size = next(free, 1)
        with SETUP, self.gpu:
            stream = Stream()
            inputs = [stream.constant(feeds[tensor.name]) for tensor in self.inputs]
            outputs = {t.name: stream.zeros(t.sized(size), t.dtype) for t in self.outputs}
            addresses = [address_of(array) for array in (*inputs, *outputs.values())]
            binding = self.bind(stream, Buffers(size, [addresses]))
            binding.enqueue()
            return {name: stream.download(array) for name, array in outputs.items()}
