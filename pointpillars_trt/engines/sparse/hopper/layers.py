"""The steps that Hopper's own kernels can run, with their weights as those read them."""

from collections.abc import Mapping, Sequence

import numpy as np

from pointpillars_trt.engines.sparse.layers import Form, Frames, Sites, keep, rounded
from pointpillars_trt.engines.sparse.plan import Map, Step
from pointpillars_trt.engines.sparse.tiles import Patch
from pointpillars_trt.gpu.binaries import Call
from pointpillars_trt.gpu.stream import Stream, address_of
from pointpillars_trt.records import Array

_KERNELS = "pointpillars_trt.engines.sparse.hopper.kernels"
_CHUNK, _COLUMNS = 64, 8  # channels that are taken together; a patch's cells in a row
_MOST_SHARED = 227 * 1024
_DEEPEST = 256  # channels of a neck's source that registers hold
# Of 32 channels, the order in which the tensor cores have them, if each thread of `finish_cells` is
# to hold eight neighbours.
_AS_HELD = np.arange(32).reshape(4, 4, 2).swapaxes(0, 1).ravel()


def _shuffled(weights: Array) -> Array:
    """[..., rows, 64] in FP16, with each row's pieces where layout.cuh's `shuffled` has them."""
    pieces = weights.astype("f2").reshape(*weights.shape[:-1], 8, 8)
    row = np.arange(weights.shape[-2])[:, None]
    return pieces[..., row, np.arange(8) ^ row % 8, :].reshape(weights.shape)


def _in_chunks(step: Step, forms: Mapping[Map, Form]) -> bool:
    """Whether it has one source, which is not the canvas, and both have whole chunks."""
    [source, *others] = step.sources
    widths = source.channels, step.target.channels
    return not (others or forms[source].words or any(width % _CHUNK for width in widths))


class PatchLayer:
    """A step as `convolve_patches` runs it. Its sites are the patches."""

    @staticmethod
    def fits(step: Step, forms: Mapping[Map, Form]) -> bool:
        shapes = {window[:2] for window in step.windows}
        return _in_chunks(step, forms) and shapes in ({(3, 1)}, {(3, 2)})

    def __init__(self, step: Step, forms: Mapping[Map, Form], patch: Patch, home: Stream) -> None:
        source, outputs = forms[step.sources[0]], step.target.channels
        self.step, self.sites = step, Sites(step, (patch.rows, _COLUMNS), outputs, home)
        self.empty = self.sites.twin(home)
        chunks, self._slices = source.pitch // _CHUNK, outputs // _CHUNK
        squares = step.weight.reshape(9, chunks, _CHUNK, -1, _CHUNK).transpose(3, 1, 0, 4, 2)
        self._weights = keep(home, _shuffled(squares), squares.shape)
        self._bias = keep(home, step.bias, [outputs], "f4")

        stride, stages = step.windows[0].stride, min(patch.stages, 9 * chunks)
        tall, wide = ((side - 1) * stride + 3 for side in (patch.rows, _COLUMNS))
        slots = rounded(tall * wide, 16)
        rows = stages * _CHUNK + min(chunks, 2) * slots  # of the ring and the input
        self._shared = 2 * _CHUNK * rows + 8 * (slots + 2 * stages)  # with addresses and signals
        self._constants = {
            "SOURCE": tuple(source),
            "TARGET": tuple(self.sites.form),
            "STRIDE": stride,
            "PADDING": tuple(window.before for window in step.windows),
            "RELU": step.relu,
            "STAGES": stages,
        }

    def call(self, frames: Frames, out: int) -> Call:
        source, listed = frames.sources[self.step.sources[0]], frames.lists[self.sites]
        arguments = source, self._weights, self._bias, listed, out
        grid = frames.batch * self.sites.count * self._slices, 1
        kernel = f"{_KERNELS}:convolve_patches"
        return Call(kernel, grid, arguments, self._constants, warps=5, shared=self._shared)


class WholeEnding:
    """The necks and the head as `finish_cells` runs them. It reads no list."""

    @staticmethod
    def fits(steps: Sequence[Step], forms: Mapping[Map, Form]) -> bool:
        *necks, head = steps
        return (
            all(window == (1, 1, 0, 0) for neck in necks for window in neck.windows)
            and all(_in_chunks(n, forms) and n.sources[0].channels <= _DEEPEST for n in necks)
            and head.target.channels % 2 == 0
            and len(_content(steps, 0, 0)) + 8 <= _MOST_SHARED
        )

    def __init__(
        self, steps: Sequence[Step], forms: Mapping[Map, Form], groups: int, home: Stream
    ) -> None:
        *self.necks, head = steps
        side = max(neck.spread for neck in self.necks)
        self.sites, self._warps = Sites(head, (side, side), head.target.channels, home), 4 * groups
        contents = np.stack([_content(steps, *place) for place in np.ndindex(side, side)])
        self._weights, self._shape = address_of(home.constant(contents)), contents.shape
        self._constants = {
            "NECKS": tuple(
                (tuple(forms[neck.sources[0]]), neck.spread, neck.target.channels, neck.relu)
                for neck in self.necks
            ),
            "TARGET": tuple(self.sites.form),
            "GROUPS": groups,
            "RUNS": _runs(head.target.channels),
        }

    def call(self, frames: Frames, out: int) -> Call:
        (parts, size), sites = self._shape, frames.batch * self.sites.count
        table = np.array([frames.sources[neck.sources[0]] for neck in self.necks], np.int64)
        sources = address_of(frames.stream.constant(table))
        arguments = sources, self._weights, self.sites.alike, sites, out
        grid = parts, max(frames.multiprocessors // parts, 1)
        kernel = f"{_KERNELS}:finish_cells"
        return Call(kernel, grid, arguments, self._constants, self._warps, shared=size + 8)


def _runs(channels: int) -> int:
    """Of 32 channels of the head, that are written 16 bytes at a time."""
    return 0 if channels % 8 else channels // 32


def _content(steps: Sequence[Step], row: int, column: int) -> Array:
    """The bytes that `finish_cells` keeps in shared memory for one place in a site."""
    *necks, head = steps
    channels, parts = head.target.channels, list[Array]()
    order = np.arange(rounded(channels, 8)).clip(max=channels - 1)  # what is past them is unused
    runs = order[: 32 * _runs(channels)].reshape(-1, 32)
    runs[:] = runs[:, _AS_HELD]
    for neck, share in zip(necks, head.parts, strict=True):
        weight = neck.weight[0, 0, :, row % neck.spread, column % neck.spread]
        weight = weight.reshape(-1, 32, neck.target.channels)[:, _AS_HELD]
        squares = weight.reshape(-1, _CHUNK, neck.target.channels // _CHUNK, _CHUNK)
        onward = share.reshape(-1, _CHUNK, channels)[..., order]
        for own, onto_head in zip(squares.transpose(2, 0, 3, 1), onward, strict=True):
            parts += _shuffled(own), _shuffled(onto_head.T)
    biases = np.concatenate([*(neck.bias for neck in necks), head.bias[order]]).astype("f4")
    return np.concatenate([part.ravel().view(np.uint8) for part in (*parts, biases)])
