"""The sparse backbone on the CPU: each step's weights and memory, and the threads that run it."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numba
import numpy as np
import onnx

from pointpillars_trt.cores import usable_cores
from pointpillars_trt.engines.base import Engine
from pointpillars_trt.engines.sparse import kernels
from pointpillars_trt.engines.sparse.crew import Crew
from pointpillars_trt.engines.sparse.plan import Map, Plan, Step, places
from pointpillars_trt.engines.sparse.vectors import LANES, ROWS, WIDTH
from pointpillars_trt.engines.sparse.winograd import PLANES, TILE, transform_kernel
from pointpillars_trt.intrinsics import LINE
from pointpillars_trt.model.graph import inputs_of, outputs_of
from pointpillars_trt.records import Array

_PLANES_BYTES = 1_400_000  # a chunk's share of a core's second-level cache
_WAKING, _COPYING = 2_000_000, 32  # in multiplications: to wake a thread; to copy a float


def _aligned(size: int) -> Array:
    """Float32 zeros that start a cache line. A page that is never written takes no memory."""
    memory = np.zeros(size + LINE, np.float32)
    return memory[-memory.ctypes.data % LINE // 4 :][:size]


def _widened(values: Array) -> Array:
    """A copy, with zeros that make its last axis whole panels."""
    shape = (*values.shape[:-1], -(-values.shape[-1] // WIDTH) * WIDTH)
    wide = _aligned(math.prod(shape)).reshape(shape)
    wide[..., : values.shape[-1]] = values
    return wide


def _panels(weight: Array) -> Array:
    """[rows, columns, inputs, ..., outputs] to [rows x columns, panel, inputs, WIDTH]."""
    taps, inputs = math.prod(weight.shape[:2]), weight.shape[2]
    return _widened(weight).reshape(taps, inputs, -1, WIDTH).swapaxes(1, 2)


class _Layer:
    """A step's constants, as its kernel reads them.

    size: the float32s of its result. work: the bytes that a thread needs for a chunk of sites.
    cost: a site's multiplications.
    """

    def __init__(self, step: Step) -> None:
        plain = all(window[:2] == (3, 1) for window in step.windows)
        tiled = plain and not any(source.channels % LANES for source in step.sources)
        self._target, self._spread = step.target, TILE if tiled else step.spread
        self._empty = _widened(step.target.empty)
        self._bias = _widened(np.tile(step.bias, (step.spread**2, 1)))
        if tiled:
            self.kernel, panels = kernels.convolve_tiles, _panels(step.weight).reshape(9, -1)
            self._weight = _aligned(PLANES * panels.shape[1])
            transform_kernel(panels, self._weight.reshape(PLANES, -1))
            row = 4 * max(step.weight.shape[2], self._empty.shape[2])
            self.chunk = min(max(_PLANES_BYTES // (PLANES * row), 2 * ROWS), kernels.MOST_SITES)
            self.work = (PLANES + 1) * (self.chunk * row + LINE)
        else:
            self.kernel, parts = kernels.convolve, [_panels(part).ravel() for part in step.parts]
            self._weight = np.concatenate(parts, out=_aligned(sum(map(len, parts))))
            self.chunk, self.work = kernels.MOST_SITES, 0
        self.cost = self._weight.size
        window = tuple(number for each in step.windows for number in each[:3])
        addresses = self._weight.ctypes.data, self._bias.ctypes.data
        self.product = kernels.Product(window, *addresses, int(step.relu))
        rows, columns = step.site_axes(self._spread, self._spread)
        self._fields = rows.field, columns.field
        self.sites = math.prod(map(len, self._fields))
        self.size = (self.sites + ROWS) * self._spread**2 * self._empty.shape[2]

    def target(self, table: Array, out: Array) -> kernels.Target:
        down, pitch, _ = self._empty.strides
        rows = self._empty.ctypes.data + self._target.rows.kind * down
        empties = rows, self._target.columns.kind * pitch
        return kernels.Target(table, *self._fields, *empties, self._spread, out.ctypes.data, pitch)


class SparseEngine(Engine):
    """Of a backbone's graph, in FP32. threads: None for each core that the process may use."""

    library = f"Numba {numba.__version__}"

    def __init__(self, graph: onnx.ModelProto, threads: int | None = None) -> None:
        self.inputs, self.outputs = inputs_of(graph), outputs_of(graph)[:1]
        self._plan = plan = Plan(graph)
        maps = [plan.canvas, *(step.target for step in plan.steps)]
        *starts, total = accumulate((math.prod(each.shape) for each in maps), initial=0)
        self._starts, self._tables = dict(zip(maps, starts, strict=True)), np.zeros(total, np.int64)
        self._zeros = _aligned(max(each.channels for each in maps) + WIDTH)
        self._counts = np.zeros(np.add(plan.canvas.shape, 1), np.int32)

        layers = {step.target: _Layer(step) for step in plan.steps}
        place, size = places(plan.steps, plan.heads, {m: each.size for m, each in layers.items()})
        self._memory = memory = _aligned(size)
        self._steps = [
            (
                key,
                layer,
                self._sources(step.sources),
                layer.target(self._table(key), memory[place[key] :]),
            )
            for step, (key, layer) in zip(plan.steps, layers.items(), strict=True)
        ]
        self._sites = np.zeros((max(layer.sites for layer in layers.values()), 2), np.int64)

        work = 2 * kernels.MOST_SITES + max(layer.work for layer in layers.values()) // 4
        self._crew = Crew([_aligned(work).view(np.int64) for _ in range(threads or usable_cores())])
        self._lock = threading.Lock()

    def run_on_canvas(self, canvas: Array, occupied: Array) -> Array:
        with self._lock:
            return self._frame(canvas, occupied)

    def activations(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Every layer's result for one frame, by its name and in its layout in the graph."""
        [canvas], seen = feeds[self._plan.canvas.name], {}

        def keep(result: Map) -> None:
            seen[result.name] = self._dense([result]).transpose(2, 0, 1)[None]

        with self._lock:
            head = self._frame(canvas, _occupied(canvas), keep)
        return {**seen, self.outputs[0].name: head[None]}

    def _run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        heads = [self.run_on_canvas(each, _occupied(each)) for each in feeds[self.inputs[0].name]]
        return {self.outputs[0].name: np.stack(heads)}

    def _frame(
        self, canvas: Array, cells: Array, made: Callable[[Map], None] = lambda result: None
    ) -> Array:
        canvas, table = np.ascontiguousarray(canvas, np.float32), self._table(self._plan.canvas)
        table.fill(self._zeros.ctypes.data)
        table.flat[cells] = canvas.ctypes.data + cells.astype(np.int64) * canvas.strides[1]
        kernels.count_pillars(cells.astype(np.int64), self._counts)
        for result, layer, sources, target in self._steps:
            count = kernels.list_sites(self._counts, target, self._sites)
            arguments = sources, layer.product, target, self._sites[:count]
            self._share(layer.kernel, count, layer.chunk, layer.cost, *arguments)
            made(result)
        return self._dense(self._plan.heads)

    def _dense(self, maps: Sequence[Map]) -> Array:
        """[rows, columns, channels], of their concatenation."""
        out = np.empty((*maps[0].shape, sum(each.channels for each in maps)), np.float32)
        self._share(
            kernels.gather, len(out), ROWS, _COPYING * out[0].size, self._sources(maps), out
        )
        return out

    def _share(self, kernel: Any, count: int, most: int, cost: int, *arguments: Any) -> None:
        """Run it over `count` items, in equal chunks of whole blocks and of `most` at most.

        cost: an item's multiplications. Threads are woken one by one, so the best number of them
        grows only as the root of the work.
        """
        blocks = max(-(-count // ROWS), 1)
        threads = max(min(self._crew.size, blocks, math.isqrt(count * cost // _WAKING)), 1)
        rounds = -(-blocks // (threads * (most // ROWS)))
        self._crew.run(threads, kernel, *arguments, -(-blocks // (threads * rounds)) * ROWS)

    def _table(self, of: Map) -> Array:
        return self._tables[self._starts[of] :][: math.prod(of.shape)].reshape(of.shape)

    def _sources(self, maps: Sequence[Map]) -> kernels.Sources:
        parts = np.array([(self._starts[each], each.channels) for each in maps], np.int64)
        return kernels.Sources(self._tables, parts, *maps[0].shape, self._zeros.ctypes.data)


def _occupied(canvas: Array) -> Array:
    return np.flatnonzero(canvas.any(axis=2))
