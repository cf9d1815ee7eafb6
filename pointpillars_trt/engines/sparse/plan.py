"""A backbone's graph as a list of convolutions, each with its response to an empty canvas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import onnx

from pointpillars_trt.engines.sparse.reach import Axis, Window, slide
from pointpillars_trt.errors import BackendUnavailable
from pointpillars_trt.graphs.draft import Draft
from pointpillars_trt.graphs.interface import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from pointpillars_trt.graphs.lowering import fold_constants, fold_normalisation, is_tiling, layer_of
from pointpillars_trt.model.graph import attribute
from pointpillars_trt.records import Array


@dataclass(frozen=True, eq=False)
class Map:
    """A tensor of the graph. empty: [row kind, column kind, channels], on an empty canvas."""

    name: str
    rows: Axis
    columns: Axis
    empty: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.kind), len(self.columns.kind)

    @property
    def channels(self) -> int:
        return self.empty.shape[2]


class Step(NamedTuple):
    """A convolution of `sources`, concatenated.

    Each site, a place of its windows, makes `spread` x `spread` cells of `target`.
    weight: [window rows, window columns, inputs, spread, spread, outputs].
    """

    sources: tuple[Map, ...]
    target: Map
    windows: tuple[Window, Window]
    weight: Array
    bias: Array
    relu: bool

    @property
    def spread(self) -> int:
        return self.weight.shape[3]

    @property
    def parts(self) -> list[Array]:
        """The weight, split among the sources."""
        edges = accumulate(source.channels for source in self.sources[:-1])
        return np.split(self.weight, list(edges), axis=2)

    def site_axes(self, rows: int, columns: int) -> list[Axis]:
        """The rows and the columns of sites, if a site has so many of cells."""
        sides = (rows, self.target.rows), (columns, self.target.columns)
        return [slide(Window(side, side, 0, side - 1), [axis])[0] for side, axis in sides]


class Plan:
    """Of a graph from `backbone_draft`. The head is the concatenation of `heads`."""

    def __init__(self, graph: onnx.ModelProto) -> None:
        self._draft = draft = Draft.of(graph)
        fold_constants(draft)
        fold_normalisation(draft)
        source = draft.inputs[0]
        rows, columns, channels = (size or 0 for size in source.shape[1:])
        axes = Axis.of_canvas(rows), Axis.of_canvas(columns)
        self.canvas = Map(source.name, *axes, np.zeros((1, 1, channels)))
        self.steps: list[Step] = []
        self._made: dict[str, tuple[Map, ...]] = {}
        last = draft.nodes[draft.outputs[0].name]
        if last.op_type != "Transpose" or attribute(last, "perm") != TO_CHANNELS_LAST:
            raise lacking(last)
        self.heads = self._maps(last.input[0])
        _require_shape(last.input[0], self.heads, draft.outputs[0].shape[1:])

    def _maps(self, name: str) -> tuple[Map, ...]:
        """The maps whose channels make up a tensor."""
        if name not in self._draft.nodes:
            raise BackendUnavailable(f"the sparse backend cannot use the constant {name} as a map")
        if name not in self._made:
            self._made[name] = self._make(self._draft.nodes[name])
        return self._made[name]

    def _make(self, node: onnx.NodeProto) -> tuple[Map, ...]:
        if node.op_type == "Identity":
            return self._maps(node.input[0])
        if node.op_type == "Concat" and attribute(node, "axis") in (1, -3):
            return tuple(part for name in node.input for part in self._maps(name))
        if node.input[0] == self.canvas.name and attribute(node, "perm") == TO_CHANNELS_FIRST:
            return (self.canvas,)
        relu = node.op_type == "Relu"
        convolution = self._draft.nodes.get(node.input[0], node) if relu else node
        self.steps.append(self._step(convolution, node.output[0], relu))
        return (self.steps[-1].target,)

    def _step(self, node: onnx.NodeProto, name: str, relu: bool) -> Step:
        layer = layer_of(self._draft, node)
        dilated = attribute(node, "dilations", [1, 1]) != [1, 1]
        padding = attribute(node, "auto_pad", b"NOTSET")
        if not layer or layer.weight.ndim != 4 or dilated or padding != b"NOTSET":
            raise lacking(node)
        source, size = node.input[0], layer.weight.shape[2:]
        if layer.transposed:
            if not is_tiling(node, layer) or size[0] != size[1]:
                raise lacking(node)
            windows, weight = (Window(), Window()), layer.weight.transpose(0, 2, 3, 1)[None, None]
        else:
            source, pads = self._unpadded(source, np.array(attribute(node, "pads", [0] * 4)))
            strides: Any = attribute(node, "strides", [1, 1])
            down, across = (Window(size[a], strides[a], *pads[a::2].tolist()) for a in range(2))
            windows, weight = (
                (down, across),
                layer.weight.transpose(2, 3, 1, 0)[:, :, :, None, None],
            )
        sources = self._maps(source)
        _require_shape(source, sources, (None, None, weight.shape[2]))
        target = _result(name, sources, windows, weight, layer.bias, relu)
        return Step(sources, target, windows, weight, layer.bias, relu)

    def _unpadded(self, name: str, pads: Array) -> tuple[str, Array]:
        """Frameworks pad a block's first convolution in a layer of its own."""
        node = self._draft.producer(name, "Pad")
        if node is None:
            return name, pads
        given: Any = [self._draft.constants.get(each, np.nan) for each in node.input[1:] if each]
        older: Any = attribute(node, "pads"), attribute(node, "value", 0)
        widths, *value = given or older
        plain = attribute(node, "mode", b"constant") == b"constant" and not any(map(np.any, value))
        if not plain or np.size(widths) != 8 or np.min(widths) < 0:
            raise lacking(node)
        widths = np.reshape(widths, (2, 4))
        if widths[:, :2].any():
            raise lacking(node)
        return node.input[0], pads + widths[:, 2:].ravel()


def places(
    steps: Sequence[Step], ends: Sequence[Map], sizes: Mapping[Map, int]
) -> tuple[dict[Map, int], int]:
    """Where each result starts in one block of memory, and the block's size.

    A map takes the place of those that have been read for the last time, and are still cached.
    ends: those that are read after the steps.
    """
    last_read = {source: step for step in steps for source in step.sources}
    starts: dict[Map, int] = {}
    alive: list[Map] = []
    for step in steps:
        start = 0
        for other in sorted(alive, key=starts.__getitem__):
            if start + sizes[step.target] > starts[other]:
                start = max(start, starts[other] + sizes[other])
        starts[step.target] = start
        alive = [each for each in alive if each in ends or last_read[each] is not step]
        alive.append(step.target)
    return starts, max(start + sizes[each] for each, start in starts.items())


def lacking(node: onnx.NodeProto) -> BackendUnavailable:
    return BackendUnavailable(
        f"the sparse backend has no kernel for the {node.op_type} layer that makes "
        f"{node.output[0]!r}; it runs plain convolutions with ReLU, necks and concatenation"
    )


def _require_shape(name: str, maps: Sequence[Map], wanted: Sequence[int | None]) -> None:
    """The kernels check no bounds. wanted: rows, columns and channels, or None for any."""
    for each in maps:
        shape = *each.shape, sum(part.channels for part in maps)
        fits = all(want in (None, size) for want, size in zip(wanted, shape, strict=True))
        if not fits or each.shape != maps[0].shape:
            raise BackendUnavailable(f"in rpn.onnx, {name!r} does not fit the layer that reads it")


def _result(
    name: str,
    sources: tuple[Map, ...],
    windows: tuple[Window, Window],
    weight: Array,
    bias: Array,
    relu: bool,
) -> Map:
    """The layer is computed here for one cell of each kind, in float64."""
    rows, down = slide(windows[0], [source.rows for source in sources])
    columns, across = slide(windows[1], [source.columns for source in sources])
    padded = (np.pad(source.empty, [(0, 1), (0, 1), (0, 0)]) for source in sources)
    patches = [
        values[down[:, None, index, :, None], across[None, :, index, None, :]]
        for index, values in enumerate(padded)
    ]
    sites, spread = np.tensordot(np.concatenate(patches, -1), weight, 3) + bias, weight.shape[3]
    empty = sites.swapaxes(1, 2).reshape(len(down) * spread, len(across) * spread, -1)
    return Map(name, rows.spread(spread), columns.spread(spread), empty.clip(0) if relu else empty)
