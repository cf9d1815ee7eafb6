"""The sparse backbone on a GPU: the memory of a batch, and the calls that make a frame."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import onnx

from pointpillars_trt.engines.device import Binding, Buffers, DeviceNetwork
from pointpillars_trt.engines.sparse.layers import (
    Ending,
    Form,
    Layer,
    fused_steps,
    power_of_two,
    rounded,
)
from pointpillars_trt.engines.sparse.plan import Map, Plan, places
from pointpillars_trt.engines.sparse.tiles import tile_for
from pointpillars_trt.errors import BackendUnavailable
from pointpillars_trt.gpu.device import Device
from pointpillars_trt.gpu.programs import Call, Programs
from pointpillars_trt.gpu.stream import SETUP, DeviceArray, Scratch, Stream, address_of
from pointpillars_trt.model.graph import inputs_of, outputs_of
from pointpillars_trt.records import Array

KERNELS = "pointpillars_trt.engines.sparse.kernels_triton"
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
        words = power_of_two(-(-plan.canvas.shape[1] // 32))
        self.forms = forms = {plan.canvas: Form(*plan.canvas.shape, plan.canvas.channels, 1, words)}
        fused, capability = fused_steps(plan.steps, plan.heads) if fuse else [], programs.capability
        self.layers: list[Layer] = []
        self.ending: Ending | None = None
        with SETUP, gpu:
            self._home = home = Stream()  # it owns the constants
            for step in plan.steps:
                if step.target not in [each.target for each in fused]:
                    self.layers.append(Layer(step, forms, tile_for(step.target, capability), home))
                    forms[step.target] = self.layers[-1].sites.form
            if fused:
                tile = tile_for(fused[-1].target, capability, fused=True)
                self.ending = Ending(fused, forms, tile, home)
        self.memory = home.allocated

    def bind(self, stream: Stream, buffers: Buffers, borrow: Scratch | None = None) -> Binding:
        [(canvas, head)] = buffers.calls
        frames = _Frames(self, stream, buffers, canvas)
        calls = [*frames.listing(), *map(frames.convolution, self.layers)]
        if self.ending:
            calls.append(frames.finishing(self.ending, head))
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
        self._listed: list[Layer | Ending] = [*layers, *filter(None, [network.ending])]
        sizes = {m: rounded(batch * math.prod(f[:3]), _BLOCK) for m, f in network.forms.items()}
        if max(*sizes.values(), batch * math.prod(network.outputs[0].sized(1))) >= 2**31:
            raise BackendUnavailable(f"a batch of {batch} is too large for the sparse backend")
        ends = [n.sources[0] for n, *_ in network.ending.necks] if network.ending else plan.heads
        starts, size = places([layer.step for layer in layers], ends, sizes)
        self.maps: DeviceArray = stream.zeros((2 * size,), np.uint8)

        lengths = (rounded(batch * each.sites.count, _BLOCK) for each in self._listed)
        *self._starts, total = accumulate(lengths, initial=0)
        self._flags = address_of(stream.zeros((total,), np.int8))
        self._lists = address_of(stream.zeros((total,), np.int32))
        # The lists' counts and then the bitmap, side by side so that one call clears both.
        counts = rounded(len(self._listed), _BLOCK)
        self._words = counts + rounded(batch * self._canvas.rows * self._canvas.words, _BLOCK)
        self._counts = address_of(stream.zeros((self._words,), np.int32))
        self._bitmap = self._counts + 4 * counts

        self._sources = {plan.canvas: (canvas, canvas, self._bitmap)}
        for layer, start in zip(layers, self._starts, strict=False):
            own = address_of(self.maps) + 2 * starts[layer.step.target]
            self._sources[layer.step.target] = own, layer.sites.empty, self._flags + start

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
        for index, (each, start) in enumerate(zip(self._listed, self._starts, strict=True)):
            (down, across), count = each.sites.fields, each.sites.count
            for y, (top, bottom) in enumerate(down):
                place = len(fields), len(across), y * len(across)
                lines.append(Line(top, bottom, *place, count, start, index))
            fields += across.tolist()
        tables = (address_of(self._stream.constant(np.array(t, np.int32))) for t in (lines, fields))
        arguments = self._bitmap, *tables, self._flags, self._lists, self._counts
        constants = {**common, "WIDEST": power_of_two(max(line.width for line in lines))}
        yield Call(f"{_LISTS}:list_sites", (len(lines), self._batch), arguments, constants)

    def _list_of(self, layer: Layer | Ending) -> tuple[int, int, int]:
        index = self._listed.index(layer)
        return self._lists + 4 * self._starts[index], self._counts + 4 * index, layer.sites.alike

    def _tiles(self, layer: Layer | Ending) -> int:
        """That would cover every cell, not counting those across the outputs."""
        return -(-self._batch * layer.sites.count // layer.tile.sites) * layer.sites.form.side**2

    def convolution(self, layer: Layer) -> Call:
        step, product, tile, pitch = layer.step, layer.product, layer.tile, layer.sites.form.pitch
        sources, out = tuple(map(self._sources.get, step.sources)), self._sources[step.target][0]
        arguments = sources, product.weights, product.bias, self._list_of(layer), out
        constants = {
            "FORMS": product.forms,
            "DEPTHS": product.depths,
            "WINDOW": product.window,
            "SITES": layer.sites.grid,
            "PITCH": pitch,
            "RELU": step.relu,
            "BLOCK": tile[:2],
            "HINTS": tile.hints,
            "FIRST": layer is self._listed[0],
        }
        grid = self._tiles(layer) * -(-pitch // tile.outputs), 1
        return Call(f"{KERNELS}:convolve", grid, arguments, constants, tile.warps, tile.stages)

    def finishing(self, ending: Ending, out: int) -> Call:
        sites, tile, last = ending.sites, ending.tile, self._network.layers[-1].step.target
        necks, forms = [], []
        for step, product, width in ending.necks:
            necks.append((self._sources[step.sources[0]], *product.weights, product.bias))
            shape = *product.forms, product.window, *product.depths, step.spread, width
            forms.append((*shape, step.relu, step.sources[0] is last))
        twin = sites.empty, self._flags + self._starts[-1], self._batch * sites.count
        arguments = tuple(necks), ending.weights, ending.bias, self._list_of(ending), twin, out
        constants = {
            "NECKS": tuple(forms),
            "SITES": sites.grid,
            "CHANNELS": sites.form.pitch,
            "BLOCK": (tile.sites, *ending.widths),
            "HINTS": tile.hints,
        }
        grid = self._tiles(ending), 1
        return Call(f"{KERNELS}:finish", grid, arguments, constants, tile.warps, tile.stages)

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
