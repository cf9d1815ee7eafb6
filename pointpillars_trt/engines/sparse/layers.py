"""A step on a GPU: its constants, and the call of a Triton kernel that runs it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pointpillars_trt.engines.sparse.plan import Map, Step
from pointpillars_trt.engines.sparse.tiles import Tile
from pointpillars_trt.errors import BackendUnavailable
from pointpillars_trt.gpu.binaries import Call
from pointpillars_trt.gpu.stream import Stream, address_of
from pointpillars_trt.records import Array

KERNELS = "pointpillars_trt.engines.sparse.kernels_triton"
_MOST_TAPS = 30  # a bit for each, and one for what lies past them
_WIDEST_NECK, _WIDEST_HEAD = 128, 128  # that `finish` holds in registers


class Form(NamedTuple):
    """How a map is stored. words: in a row of the canvas's bitmap, else 0."""

    rows: int
    columns: int
    pitch: int
    site_rows: int = 1
    site_columns: int = 1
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
    """A step's map, cut into sites of so many rows and columns of cells."""

    def __init__(self, step: Step, shape: tuple[int, int], pitch: int, home: Stream) -> None:
        self._map, axes = step.target, step.site_axes(*shape)
        self.form, self.fields = Form(*step.target.shape, pitch, *shape), [a.field for a in axes]
        self.grid = len(self.fields[0]), len(self.fields[1]), shape[0]
        self.count = self.grid[0] * self.grid[1]
        alike = [np.unique(axis.kind, return_index=True)[1][axis.kind] for axis in axes]
        self.alike = address_of(home.constant(np.concatenate(alike).astype(np.int32)))

    def twin(self, home: Stream) -> int:
        """The address of a new copy of the map, as it is on an empty canvas."""
        rows, columns = self._map.rows.kind, self._map.columns.kind
        return keep(home, self._map.empty.astype("f2")[rows[:, None], columns], self.form[:3])

    def tiles(self, batch: int, tile: Tile) -> int:
        """That would cover every cell, not counting those across the outputs."""
        return -(-batch * self.count // tile.sites) * self.form.site_rows * self.form.site_columns


class Frames(NamedTuple):
    """What the calls for one batch work on. The tuples are those of kernels_triton.py."""

    batch: int
    stream: Stream
    multiprocessors: int
    sources: dict[Map, tuple[int, int, int]]
    lists: dict[Sites, tuple[int, int, int]]
    flags: dict[Sites, int]


class Layer:
    """A step as `convolve` runs it."""

    def __init__(self, step: Step, forms: Mapping[Map, Form], tile: Tile, home: Stream) -> None:
        pitch = rounded(step.target.channels, 16)
        self.step, self.sites = step, Sites(step, (step.spread, step.spread), pitch, home)
        self.empty = self.sites.twin(home)
        self._tile = tile = tile._replace(outputs=min(tile.outputs, power_of_two(pitch)))
        self._product = Product(step, forms, rounded(pitch, tile.outputs), tile.depth, home)

    def call(self, frames: Frames, out: int) -> Call:
        product, tile, sites = self._product, self._tile, self.sites
        sources = tuple(frames.sources[source] for source in self.step.sources)
        arguments = sources, product.weights, product.bias, frames.lists[sites], out
        constants = {
            "FORMS": product.forms,
            "DEPTHS": product.depths,
            "WINDOW": product.window,
            "SITES": sites.grid,
            "PITCH": sites.form.pitch,
            "RELU": self.step.relu,
            "BLOCK": tile[:2],
            "HINTS": tile.hints,
            "FIRST": sites is next(iter(frames.lists)),
        }
        grid = sites.tiles(frames.batch, tile) * -(-sites.form.pitch // tile.outputs), 1
        return Call(f"{KERNELS}:convolve", grid, arguments, constants, tile.warps, tile.stages)


class Ending:
    """The necks and the head as `finish` runs them."""

    def __init__(
        self, steps: Sequence[Step], forms: Mapping[Map, Form], tile: Tile, home: Stream
    ) -> None:
        *self.necks, head = steps
        side, channels = max(neck.spread for neck in self.necks), head.target.channels
        self.sites, self._tile = Sites(head, (side, side), channels, home), tile
        self._empty = self.sites.twin(home)
        wide = max(1 << channels.bit_length() - 1, 16)
        self._widths = widths = wide, power_of_two(max(channels - wide, 1))
        self._products: list[tuple[Product, int]] = []
        self._weights: tuple[int, ...] = ()
        for neck, part in zip(self.necks, head.parts, strict=True):
            width = power_of_two(neck.target.channels)
            self._products.append((Product(neck, forms, width, tile.depth, home), width))
            self._weights += (keep(home, part.reshape(-1, channels).T, (sum(widths), width)),)
        self._bias = keep(home, head.bias, [sum(widths)], "f4")

    def call(self, frames: Frames, out: int) -> Call:
        sites, tile, last = self.sites, self._tile, next(reversed(frames.sources))
        necks, forms = [], []
        for step, (product, width) in zip(self.necks, self._products, strict=True):
            necks.append((frames.sources[step.sources[0]], *product.weights, product.bias))
            shape = *product.forms, product.window, *product.depths, step.spread, width
            forms.append((*shape, step.relu, step.sources[0] is last))
        twin = self._empty, frames.flags[sites], frames.batch * sites.count
        arguments = tuple(necks), self._weights, self._bias, frames.lists[sites], twin, out
        constants = {
            "NECKS": tuple(forms),
            "SITES": sites.grid,
            "CHANNELS": sites.form.pitch,
            "BLOCK": (tile.sites, *self._widths),
            "HINTS": tile.hints,
        }
        grid = sites.tiles(frames.batch, tile), 1
        return Call(f"{KERNELS}:finish", grid, arguments, constants, tile.warps, tile.stages)
