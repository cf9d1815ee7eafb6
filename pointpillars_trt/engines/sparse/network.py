"""The sparse backbone on a GPU: the memory of a batch, and the calls that make a frame."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import onnx

from pointpillars_trt.engines.device import Binding, Buffers, DeviceNetwork
from pointpillars_trt.engines.sparse.hopper.layers import PatchLayer, WholeEnding
from pointpillars_trt.engines.sparse.layers import (
    KERNELS,
    Ending,
    Form,
    Frames,
    Layer,
    fused_steps,
    power_of_two,
    rounded,
)
from pointpillars_trt.engines.sparse.plan import Map, Plan, Step, places
from pointpillars_trt.engines.sparse.tiles import HOPPER, groups_for, patch_for, tile_for
from pointpillars_trt.errors import BackendUnavailable
from pointpillars_trt.gpu.binaries import Call
from pointpillars_trt.gpu.device import Device
from pointpillars_trt.gpu.programs import Programs
from pointpillars_trt.gpu.stream import SETUP, DeviceArray, Scratch, Stream, address_of
from pointpillars_trt.model.graph import inputs_of, outputs_of
from pointpillars_trt.records import Array

_LISTS = "pointpillars_trt.engines.sparse.lists_triton"
_BLOCK = 256  # elements to a program, in the kernels that multiply nothing. Arrays start on one.


class Line(NamedTuple):
    """A row of a layer's sites, for `list_sites`.

    top, bottom: its field. first_field: that of its first column, among all layers'.
    sites: in a frame. start: of the layer's flags and list.
    """

    top: int
    bottom: int
    first_field: int
    width: int
    first_site: int
    sites: int
    start: int
    layer: int


class SparseNetwork(DeviceNetwork):
    """Of a backbone's graph in FP16, for any batch. fuse: the necks and head, if it can."""

    reads_empty_cells = False

    def __init__(
        self, graph: onnx.ModelProto, gpu: Device, programs: Programs, fuse: bool = True
    ) -> None:
        self.inputs, self.outputs = inputs_of(graph), outputs_of(graph)[:1]
        self.gpu, self.library, self.programs = gpu, programs.library, programs
        self._graph, self._unfused = graph, None if fuse else self
        self.plan = plan = Plan(graph)
        canvas, words = plan.canvas, power_of_two(-(-plan.canvas.shape[1] // 32))
        self.forms = {canvas: Form(*canvas.shape, canvas.channels, words=words)}
        fused = fused_steps(plan.steps, plan.heads) if fuse else []
        self.layers: list[Layer | PatchLayer] = []
        with SETUP, gpu:
            self._home = home = Stream()  # it owns the constants
            for step in plan.steps:
                if step.target not in [each.target for each in fused]:
                    self.layers.append(self._layer(step))
                    self.forms[step.target] = self.layers[-1].sites.form
            self.ending = self._ending(fused) if fused else None
        self.memory = home.allocated

    def _layer(self, step: Step) -> Layer | PatchLayer:
        capability = self.programs.capability
        if capability == HOPPER and PatchLayer.fits(step, self.forms):
            return PatchLayer(step, self.forms, patch_for(step), self._home)
        return Layer(step, self.forms, tile_for(step.target, capability), self._home)

    def _ending(self, steps: Sequence[Step]) -> Ending | WholeEnding:
        capability, head = self.programs.capability, steps[-1].target
        if capability == HOPPER and WholeEnding.fits(steps, self.forms):
            return WholeEnding(steps, self.forms, groups_for(steps), self._home)
        return Ending(steps, self.forms, tile_for(head, capability, fused=True), self._home)

    def bind(self, stream: Stream, buffers: Buffers, borrow: Scratch | None = None) -> Binding:
        [(canvas, head)] = buffers.calls
        frames = _Frames(self, stream, buffers, canvas)
        calls = [*frames.listing(), *map(frames.convolution, self.layers)]
        if self.ending:
            calls.append(self.ending.call(frames.addresses, head))
        else:
            calls += frames.gathering(self.plan.heads, head)
        return Binding(self.programs.prepare(stream, calls), frames.maps)

    def activations(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Every layer's result for one frame, by its name and in its layout in the graph."""
        seen = self.run(feeds)
        self._unfused = apart = self._unfused or SparseNetwork(
            self._graph, self.gpu, self.programs, fuse=False
        )
        with SETUP, self.gpu:
            stream = Stream()
            canvas = address_of(stream.constant(feeds[self.inputs[0].name]))
            frames = _Frames(apart, stream, Buffers(1, []), canvas)
            calls, outs = list(frames.listing()), {}
            for layer in apart.layers:
                made = layer.step.target
                outs[made.name] = out = stream.zeros((1, *made.shape, made.channels), "f2")
                calls += frames.convolution(layer), *frames.gathering([made], address_of(out))
            self.programs.prepare(stream, calls)()
            return {n: stream.download(out).transpose(0, 3, 1, 2) for n, out in outs.items()} | seen


class _Frames:
    """The memory of one batch, and the calls over it. With no list of pillars, all cells count."""

    def __init__(
        self, network: SparseNetwork, stream: Stream, buffers: Buffers, canvas: int
    ) -> None:
        self._network, self._stream, self._batch = network, stream, buffers.size
        plan, layers, batch = network.plan, network.layers, buffers.size
        self._canvas, cells = network.forms[plan.canvas], math.prod(plan.canvas.shape)
        self._occupied = buffers.occupied or (
            stream.constant(np.tile(np.arange(cells, dtype=np.int32), (batch, 1))),
            stream.constant(np.full(batch, cells, np.int32)),
        )
        ending, self._listed = network.ending, [layer.sites for layer in layers]
        if isinstance(ending, Ending):
            self._listed.append(ending.sites)
        sizes = {m: rounded(batch * math.prod(f[:3]), _BLOCK) for m, f in network.forms.items()}
        if max(*sizes.values(), batch * math.prod(network.outputs[0].sized(1))) >= 2**31:
            raise BackendUnavailable(f"a batch of {batch} is too large for the sparse backend")
        ends = [neck.sources[0] for neck in ending.necks] if ending else plan.heads
        starts, size = places([layer.step for layer in layers], ends, sizes)
        self.maps: DeviceArray = stream.zeros((2 * size,), np.uint8)

        lengths = (rounded(batch * sites.count, _BLOCK) for sites in self._listed)
        *self._starts, total = accumulate(lengths, initial=0)
        self._flags = address_of(stream.zeros((total,), np.int8))
        self._lists = address_of(stream.zeros((total,), np.int32))
        # The lists' counts and then the bitmap, side by side so that one call clears both.
        counts = rounded(len(self._listed), _BLOCK)
        self._words = counts + rounded(batch * self._canvas.rows * self._canvas.words, _BLOCK)
        self._counts = address_of(stream.zeros((self._words,), np.int32))
        self._bitmap = self._counts + 4 * counts

        self._sources = {plan.canvas: (canvas, canvas, self._bitmap)}
        lists, flags = {}, {}
        for index, (sites, start) in enumerate(zip(self._listed, self._starts, strict=True)):
            lists[sites] = self._lists + 4 * start, self._counts + 4 * index, sites.alike
            flags[sites] = self._flags + start
        for layer in layers:
            own = address_of(self.maps) + 2 * starts[layer.step.target]
            self._sources[layer.step.target] = own, layer.empty, flags[layer.sites]
        multiprocessors = network.gpu.multiprocessors
        self.addresses = Frames(batch, stream, multiprocessors, self._sources, lists, flags)

    def listing(self) -> Iterator[Call]:
        yield Call(
            f"{_LISTS}:clear", (self._words // _BLOCK, 1), (self._counts,), {"BLOCK": _BLOCK}
        )
        room = self._occupied[0].shape[1]
        common = {"CANVAS": self._canvas[:2], "WORDS": self._canvas.words}
        arguments = *map(address_of, self._occupied), self._bitmap
        constants = {"ROOM": room, **common, "BLOCK": _BLOCK}
        yield Call(
            f"{_LISTS}:mark_pillars", (-(-room // _BLOCK), self._batch), arguments, constants
        )

        lines: list[Line] = []
        fields: list[list[int]] = []
        for index, (sites, start) in enumerate(zip(self._listed, self._starts, strict=True)):
            (down, across), count = sites.fields, sites.count
            for y, (top, bottom) in enumerate(down):
                place = len(fields), len(across), y * len(across)
                lines.append(Line(top, bottom, *place, count, start, index))
            fields += across.tolist()
        tables = (address_of(self._stream.constant(np.array(t, np.int32))) for t in (lines, fields))
        arguments = self._bitmap, *tables, self._flags, self._lists, self._counts
        constants = {**common, "WIDEST": power_of_two(max(line.width for line in lines))}
        yield Call(f"{_LISTS}:list_sites", (len(lines), self._batch), arguments, constants)

    def convolution(self, layer: Layer | PatchLayer) -> Call:
        return layer.call(self.addresses, self._sources[layer.step.target][0])

    def gathering(self, maps: Sequence[Map], out: int) -> Iterator[Call]:
        """Write their concatenation at `out`, with every cell."""
        *starts, pitch = accumulate((each.channels for each in maps), initial=0)
        for each, start in zip(maps, starts, strict=True):
            width = power_of_two(each.channels)
            cells = max(16 * _BLOCK // width, 1)
            constants = {
                "FORM": tuple(self._network.forms[each]),
                "CHANNELS": each.channels,
                "START": start,
                "PITCH": pitch,
                "BLOCK": (cells, width),
            }
            grid = -(-math.prod(each.shape) // cells), self._batch
            yield Call(f"{KERNELS}:gather", grid, (self._sources[each], out), constants)
