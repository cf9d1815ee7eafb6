"""Points to pillars on the GPU, with the CPU's result whatever order the threads run in.

It is a counting sort by cell. Atomics only count, find a minimum or add integers. The order of
pillars comes from a prefix sum over the scan, and the order within one from comparing indices.
Counts stay on the device, and the block's y index is the frame: one view of one scan.
"""

from typing import Any, NamedTuple

import numpy as np

from pointpillars_trt.gpu.compiler import (
    MAX_THREADS,
    cuda,
    device_function,
    follow,
    kernel,
    wide_kernel,
)
from pointpillars_trt.model.config import ModelConfig
from pointpillars_trt.records import MAX_POINTS, Array
from pointpillars_trt.stages.pillars import Grid, cell_of, decorate, to_fixed
from pointpillars_trt.stages.placement import MOVES, PLACEMENT, SCALE, place
from pointpillars_trt.stages.placement_cuda import (
    LENGTH,
    LOADS,
    MAX_SOURCE,
    PLACEMENTS,
    fetch,
    find_scale,
)

# A loop of fixed length is unrolled, so its loads overlap instead of each waiting for the last.
_CHUNK = 32  # members of a pillar


class DevicePillars(NamedTuple):
    """The fields of `Pillars` at full capacity, each with a leading batch axis."""

    features: Array
    cells: Array
    starts: Array
    counts: Array
    occupied: Array


class _Work(NamedTuple):
    lengths: Array  # [batch] points in the scan
    gains: Array
    points: Array
    # For each point:
    cell: Array
    arrival: Array  # how many of its cell's points were counted before it
    pillar: Array
    row: Array
    members: Array  # point indices, grouped by pillar in order of arrival
    # For each cell, zero between frames:
    population: Array
    leader: Array  # MAX_POINTS less the index of its first point
    # Running sums of (pillars, members, rows):
    before_cell: Array  # within the span that holds the cell's first point
    span_totals: Array
    # For each pillar:
    segment: Array  # its start and length in `members`
    sums: Array


class Preprocessor:
    """Buffers and launches for `batch` frames of up to `capacity` points.

    scratch: makes arrays, as `stream.zeros` does, that may hold anything when a frame starts.
    """

    def __init__(
        self, stream: Any, scratch: Any, config: ModelConfig, batch: int, capacity: int
    ) -> None:
        grid = Grid.of(config)
        self._stream, self._grid, self._batch, self._capacity = stream, grid, batch, capacity
        self._spans = min(stream.threads, -(-capacity // stream.threads))
        cells, pillars = grid.rows * grid.columns, grid.max_pillars
        rows = 1 + min(capacity, pillars * grid.max_points)

        def zeros(*shape: int, dtype: type = np.int32) -> Any:
            return stream.zeros((batch, *shape), dtype)

        def empty(*shape: int, dtype: type = np.int32) -> Any:
            return scratch((batch, *shape), dtype)

        self.pillars = DevicePillars(
            empty(rows, len(config.encoder.features), dtype=np.float32),
            cells=zeros(pillars),
            starts=zeros(pillars),
            counts=zeros(pillars),
            occupied=zeros(),
        )
        self._work = _Work(
            empty(),
            empty(3, dtype=np.float64),
            empty(capacity, config.encoder.point_columns, dtype=np.float32),
            cell=empty(capacity),
            arrival=empty(capacity),
            pillar=empty(capacity),
            row=empty(capacity),
            members=empty(capacity + _CHUNK),
            population=zeros(cells),
            leader=zeros(cells),
            before_cell=empty(cells, 3),
            span_totals=empty(stream.threads, 3),
            segment=empty(pillars, 2),
            sums=empty(pillars, 3, dtype=np.int64),
        )

    def enqueue(self, sources: Array, scales: Array, in_order: bool = True) -> None:
        """sources: a row for each scan, read when the work runs. scales: [batch, 4], written.

        in_order: whether a pillar's rows are in the file's order. A dynamic encoder takes the
        maximum of them all, so it needs no order, which costs the square of their number.
        """
        launch, threads = self._stream.launch, self._stream.threads
        work, pillars, grid, batch = self._work, self.pillars, self._grid, self._batch
        wide = 4 * threads
        fetch_blocks = -(-self._capacity // (wide // work.points.shape[2] * LOADS))
        per_point = (-(-self._capacity // threads), batch)
        launch(_place_and_count, (fetch_blocks, sources.shape[0]), wide, sources, work, grid)
        launch(_sum_spans, (self._spans + 1, batch), threads, work, grid, scales)
        launch(_number_pillars, per_point, threads, work, pillars, grid, self._spans)
        launch(_rank_points, per_point, threads, work, pillars, grid, in_order)
        launch(_decorate_points, per_point, threads, work, pillars, grid)


@wide_kernel
def _place_and_count(sources: Array, work: _Work, grid: Grid) -> None:
    """Upload a scan once, and count each view of it into cells.

    The blocks are few and large, because each reads `sources` over the bus, and keeps other frames
    off its multiprocessor while it waits.
    """
    follow()
    scan, thread = cuda.blockIdx.y, cuda.threadIdx.x
    source = cuda.shared.array(MAX_SOURCE, np.float64)
    for column in range(thread, sources.shape[1], cuda.blockDim.x):
        source[column] = sources[scan, column]
    cuda.syncthreads()
    views = sources.shape[1] // PLACEMENT
    points = work.points[scan * views]
    first, end = fetch(source, points)
    for view in range(views - 1, -1, -1):  # the first view takes the place of the scan itself
        frame, placement = scan * views + view, source[PLACEMENTS + view * PLACEMENT :]
        if first + thread == 0:
            work.lengths[frame] = np.int32(source[LENGTH])
            for part in range(3):
                work.gains[frame, part] = placement[SCALE + part]
        for index in range(first + thread, end, cuda.blockDim.x):
            if placement[MOVES]:
                place(points[index], placement, work.points[frame, index])
            cell = cell_of(work.points[frame], index, grid)
            work.cell[frame, index] = cell
            if cell >= 0:
                cuda.atomic.max(work.leader, (frame, cell), MAX_POINTS - index)
                work.arrival[frame, index] = cuda.atomic.add(work.population, (frame, cell), 1)


@device_function
def _accumulate(sums: Array) -> None:
    """Turn a shared [threads, 3] array into its running sums, inclusive."""
    thread, step = cuda.threadIdx.x, 1
    cuda.syncthreads()
    while step < cuda.blockDim.x:
        a, b, c = 0, 0, 0
        if thread >= step:
            a, b, c = sums[thread - step, 0], sums[thread - step, 1], sums[thread - step, 2]
        cuda.syncthreads()
        sums[thread, 0] += a
        sums[thread, 1] += b
        sums[thread, 2] += c
        cuda.syncthreads()
        step *= 2


@device_function
def _run_length(length: int, spans: int) -> int:
    """How many neighbouring points one thread takes when `spans` blocks share a scan."""
    return (length + spans * cuda.blockDim.x - 1) // (spans * cuda.blockDim.x)


@device_function
def _opened_by(work: _Work, frame: int, index: int, grid: Grid) -> tuple[int, int, int]:
    """The pillars, members and rows that a point adds: none unless it is its cell's first."""
    cell = work.cell[frame, index]
    if cell < 0 or work.leader[frame, cell] != MAX_POINTS - index:
        return 0, 0, 0
    population: Any = np.int64(work.population[frame, cell])
    return 1, population, min(population, grid.max_points)


@kernel
def _sum_spans(work: _Work, grid: Grid, scales: Array) -> None:
    """First half of the prefix sum: each block sums its own span. One more finds the scale."""
    follow()
    frame, thread, spans = cuda.blockIdx.y, cuda.threadIdx.x, cuda.gridDim.x - 1
    if cuda.blockIdx.x == spans:
        points, gain = work.points[frame], work.gains[frame]
        find_scale(points, work.lengths[frame], gain, grid.max_reflectance, scales[frame])
        return
    sums = cuda.shared.array((MAX_THREADS, 3), np.int32)
    run = _run_length(work.lengths[frame], spans)
    first = (cuda.blockIdx.x * cuda.blockDim.x + thread) * run
    end = min(first + run, work.lengths[frame])
    for part in range(3):
        sums[thread, part] = 0
    for index in range(first, end):
        opened = _opened_by(work, frame, index, grid)
        for part in range(3):
            sums[thread, part] += opened[part]
    _accumulate(sums)
    if thread == cuda.blockDim.x - 1:
        for part in range(3):
            work.span_totals[frame, cuda.blockIdx.x, part] = sums[thread, part]
    for index in range(end - 1, first - 1, -1):  # back from the inclusive sum
        opened = _opened_by(work, frame, index, grid)
        if opened[0]:
            for part in range(3):
                sums[thread, part] -= opened[part]
                work.before_cell[frame, work.cell[frame, index], part] = sums[thread, part]


@kernel
def _number_pillars(work: _Work, pillars: DevicePillars, grid: Grid, spans: int) -> None:
    """Second half: add the earlier spans, and file each point in its pillar's segment."""
    follow()
    frame, thread = cuda.blockIdx.y, cuda.threadIdx.x
    index = cuda.blockIdx.x * cuda.blockDim.x + thread
    if index - thread > work.lengths[frame]:
        return
    sums = cuda.shared.array((MAX_THREADS, 3), np.int32)
    for part in range(3):  # shifted by one, so that the sums leave out a span's own total
        sums[thread, part] = work.span_totals[frame, thread - 1, part] if thread else 0
    _accumulate(sums)
    if index == 0:
        pillars.occupied[frame] = sums[spans - 1, 0] + work.span_totals[frame, spans - 1, 0]
    if index >= work.lengths[frame]:
        return
    work.pillar[frame, index] = -1
    cell = work.cell[frame, index]
    if cell < 0:
        return
    leader = MAX_POINTS - work.leader[frame, cell]
    span = leader // (_run_length(work.lengths[frame], spans) * cuda.blockDim.x)
    pillar = sums[span, 0] + work.before_cell[frame, cell, 0]
    if pillar >= grid.max_pillars:
        return
    segment = sums[span, 1] + work.before_cell[frame, cell, 1]
    work.pillar[frame, index] = pillar
    work.members[frame, segment + work.arrival[frame, index]] = index
    if index == leader:
        population = work.population[frame, cell]
        pillars.cells[frame, pillar] = cell
        pillars.starts[frame, pillar] = 1 + sums[span, 2] + work.before_cell[frame, cell, 2]
        pillars.counts[frame, pillar] = min(population, grid.max_points)
        work.segment[frame, pillar, 0], work.segment[frame, pillar, 1] = segment, population
        for axis in range(3):
            work.sums[frame, pillar, axis] = 0


@kernel
def _rank_points(work: _Work, pillars: DevicePillars, grid: Grid, in_order: bool) -> None:
    """A point's slot is the number of its pillar's points that come before it in the file."""
    follow()
    frame, index = cuda.blockIdx.y, cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    if index >= work.lengths[frame]:
        return
    work.row[frame, index] = -1
    cell, pillar = work.cell[frame, index], work.pillar[frame, index]
    if cell >= 0:
        work.population[frame, cell], work.leader[frame, cell] = 0, 0
    if pillar < 0:
        return
    start = work.segment[frame, pillar, 0]
    end = start + work.segment[frame, pillar, 1]
    slot = 0
    if not in_order:
        slot, end = work.arrival[frame, index], start
    for chunk in range(start, end, _CHUNK):
        members = work.members[frame, chunk:]
        for step in range(_CHUNK):
            slot += (members[step] < index) & (step < end - chunk)
        if slot >= grid.max_points:  # stopping here keeps a crowded pillar linear
            return
    work.row[frame, index] = pillars.starts[frame, pillar] + slot
    for axis in range(3):
        cuda.atomic.add(work.sums, (frame, pillar, axis), to_fixed(work.points[frame, index, axis]))


@kernel
def _decorate_points(work: _Work, pillars: DevicePillars, grid: Grid) -> None:
    follow()
    frame, index = cuda.blockIdx.y, cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    if index == 0:  # row 0 is an empty slot
        for column in range(pillars.features.shape[2]):
            pillars.features[frame, 0, column] = 0
    if index >= work.lengths[frame] or work.row[frame, index] < 0:
        return
    pillar = work.pillar[frame, index]
    sums, count = work.sums[frame, pillar], pillars.counts[frame, pillar]
    out = pillars.features[frame, work.row[frame, index]]
    point, cell = work.points[frame, index], work.cell[frame, index]
    decorate(point, work.gains[frame], sums, count, cell, grid, out)
