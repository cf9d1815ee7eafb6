"""A step's constants on a GPU."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pointpillars_trt.engines.sparse.plan import Map, Step
from pointpillars_trt.engines.sparse.tiles import Tile
from pointpillars_trt.errors import BackendUnavailable
from pointpillars_trt.gpu.stream import Stream, address_of
from pointpillars_trt.records import Array

_MOST_TAPS = 30  # a bit for each, and one for what lies past them
_WIDEST_NECK, _WIDEST_HEAD = 128, 128  # that `finish` holds in registers


class Form(NamedTuple):
    """How a map is stored. side: of a site. words: in a row of the canvas's bitmap, else 0."""

    rows: int
    columns: int
    pitch: int
    side: int = 1
    words: int = 0


def rounded(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def power_of_two(count: int) -> int:
    """As a Triton block's side must be. A matrix product's is 16 or more."""
    return max(1 << (count - 1).bit_length(), 16)


def keep(home: Stream, values: Array, shape: Sequence[int], dtype: str = "f2") -> int:
    """The address of a copy on the GPU, with zeros after each axis."""
    widths = [(0, size - has) for size, has in zip(shape, values.shape, strict=True)]
    return address_of(home.constant(np.ascontiguousarray(np.pad(values, widths), dtype)))


def fused_steps(steps: Sequence[Step], heads: Sequence[Map]) -> list[Step]:
    """The necks and then the head, if `finish` can run them as one."""
    head, makers = steps[-1], {step.target: step for step in steps}
    necks = [makers[source] for source in head.sources if source in makers]
    read = {source for step in steps[:-1] for source in step.sources}
    side = max((neck.spread for neck in necks), default=1)
    fits = (
        list(heads) == [head.target]
        and all(window == (1, 1, 0, 0) for window in head.windows)
        and (head.spread, head.relu, len(necks)) == (1, False, len(head.sources))
        and head.target.channels <= _WIDEST_HEAD
        and len(steps) > len(necks) + 1
        and not read & set(head.sources)
        and all(len(neck.sources) == 1 and side % neck.spread == 0 for neck in necks)
        and all(neck.target.channels <= _WIDEST_NECK for neck in necks)
    )
    return [*necks, head] if fits else []


class Product:
    """A step's weights, as [cell of a site, output, tap and channel] for each source.

    width: what the outputs are padded to.
    """

    def __init__(
        self, step: Step, forms: Mapping[Map, Form], width: int, depth: int, home: Stream
    ) -> None:
        taps, parts = math.prod(step.weight.shape[:2]), step.spread**2
        if taps > _MOST_TAPS:
            raise BackendUnavailable(
                f"the sparse backend has no kernel as wide as {step.target.name}'s"
            )
        self.window = tuple(zip(*step.windows, strict=True))[:3]
        self.forms = tuple(tuple(forms[source]) for source in step.sources)
        self.depths: tuple[int, ...] = ()
        self.weights: tuple[int, ...] = ()
        for source, part in zip(step.sources, step.parts, strict=True):
            pitch = forms[source].pitch
            part = part.reshape(taps, source.channels, parts, -1).transpose(2, 3, 0, 1)
            part = np.pad(part, [(0, 0)] * 3 + [(0, pitch - source.channels)])
            self.depths += (min(depth, power_of_two(taps * pitch)),)
            shape = parts, width, rounded(taps * pitch, self.depths[-1])
            self.weights += (keep(home, part.reshape(parts, -1, taps * pitch), shape),)
        self.bias = keep(home, step.bias, [width], "f4")


class Sites:
    """A step's map, cut into sites of `side` cells a side, with its empty twin."""

    def __init__(self, step: Step, side: int, pitch: int, home: Stream) -> None:
        target = step.target
        self.form, self.fields = Form(*target.shape, pitch, side), step.site_fields(side)
        self.grid = len(self.fields[0]), len(self.fields[1]), side
        self.count = self.grid[0] * self.grid[1]
        alike = []
        for axis in target.rows, target.columns:
            kinds = axis.kind.reshape(-1, side)
            _, first, kind = np.unique(kinds, return_index=True, return_inverse=True, axis=0)
            alike += first[kind.ravel()].tolist()
        self.alike = address_of(home.constant(np.array(alike, np.int32)))
        empty = target.empty.astype("f2")[target.rows.kind[:, None], target.columns.kind]
        self.empty = keep(home, empty, (*target.shape, pitch))


class Layer:
    """A step as `convolve` runs it."""

    def __init__(self, step: Step, forms: Mapping[Map, Form], tile: Tile, home: Stream) -> None:
        pitch = rounded(step.target.channels, 16)
        self.step, self.sites = step, Sites(step, step.spread, pitch, home)
        self.tile = tile = tile._replace(outputs=min(tile.outputs, power_of_two(pitch)))
        self.product = Product(step, forms, rounded(pitch, tile.outputs), tile.depth, home)


class Ending:
    """The necks and the head as `finish` runs them."""

    def __init__(
        self, steps: Sequence[Step], forms: Mapping[Map, Form], tile: Tile, home: Stream
    ) -> None:
        *necks, head = steps
        self.step, self.tile, channels = head, tile, head.target.channels
        self.sites = Sites(head, max(neck.spread for neck in necks), channels, home)
        wide = max(1 << channels.bit_length() - 1, 16)
        self.widths = wide, power_of_two(max(channels - wide, 1))
        self.necks: list[tuple[Step, Product, int]] = []
        self.weights: tuple[int, ...] = ()
        for neck, part in zip(necks, head.parts, strict=True):
            width = power_of_two(neck.target.channels)
            self.necks.append((neck, Product(neck, forms, width, tile.depth, home), width))
            self.weights += (keep(home, part.reshape(-1, channels).T, (sum(self.widths), width)),)
        self.bias = keep(home, head.bias, [sum(self.widths)], "f4")
