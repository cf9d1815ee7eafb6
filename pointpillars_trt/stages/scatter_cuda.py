"""Encoded rows to the bird's-eye canvas on the GPU.

Some 3% of the cells hold a pillar, so the canvas is kept and each frame erases only the cells that
the last one drew. A row of threads takes one pillar, whose channels lie side by side, two each.

A dynamic encoder's pillar may hold thousands of points, too many for one row of threads. So each
aligned run of rows that lies within a pillar is first folded into the run's first row.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pointpillars_trt.gpu.compiler import cuda, device_function, follow, kernel
from pointpillars_trt.model.config import ModelConfig
from pointpillars_trt.records import Array
from pointpillars_trt.stages.preprocess_cuda import DevicePillars

_RUN = 32  # rows. The sum of a pillar's loose rows and its runs is then least at about 2000 points.


class DeviceCanvas:
    """`image` is [batch, cells, channels]. `drawn` lists the cells that hold a pillar.

    erases: whether the other cells are kept at zero.
    """

    def __init__(
        self,
        stream: Any,
        config: ModelConfig,
        batch: int,
        channels: int,
        dtype: DTypeLike,
        erases: bool = True,
    ) -> None:
        rows, columns = config.grid.shape
        self._stream, self._erases = stream, erases
        self.image = stream.zeros((batch, rows * columns, channels), dtype)
        self.drawn = stream.zeros((batch, config.grid.max_pillars), np.int32)
        self.drawn_count = stream.zeros((batch,), np.int32)
        self._dynamic = not config.grid.max_points
        self._slots = config.grid.max_points if config.encoder.layout == "pointwise" else 0
        # Enough blocks to fill a large GPU once. They stride over as many pillars as there are.
        across = min(-(-channels // 2), stream.threads)
        blocks = (4 * stream.threads, batch, -(-channels // (2 * across)))
        self._shape = blocks, (across, stream.threads // across)

    def enqueue(self, pillars: DevicePillars, encoded: Array) -> None:
        """encoded: [batch, rows, channels], as for `Canvas.draw`. It may be overwritten."""
        state = self.drawn, self.drawn_count, self.image
        if self._erases:
            self._stream.launch(_erase, *self._shape, *state)
        if self._dynamic:
            self._stream.launch(_fold_runs, *self._shape, pillars, encoded)
            self._stream.launch(_draw_folded, *self._shape, pillars, encoded, *state)
        else:
            self._stream.launch(_draw, *self._shape, pillars, encoded, self._slots, *state)


@device_function
def _assignment(channels: int) -> tuple[int, int, int, int]:
    """This thread's frame, first pillar and two channels, which at the end may be the same."""
    left = min(2 * (cuda.blockIdx.z * cuda.blockDim.x + cuda.threadIdx.x), channels - 1)
    pillar = cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y
    return cuda.blockIdx.y, pillar, left, min(left + 1, channels - 1)


@kernel
def _erase(drawn: Array, drawn_count: Array, image: Array) -> None:
    follow()
    frame, pillar, left, right = _assignment(image.shape[2])
    total = drawn_count[frame]
    while pillar < total:
        values = image[frame, drawn[frame, pillar]]
        values[left], values[right] = np.float32(0), np.float32(0)
        pillar += cuda.gridDim.x * cuda.blockDim.y


@kernel
def _draw(
    pillars: DevicePillars,
    encoded: Array,
    slots: int,
    drawn: Array,
    drawn_count: Array,
    image: Array,
) -> None:
    """Write each pillar's maximum. With no `slots`, the encoder has already pooled its rows."""
    follow()
    frame, pillar, left, right = _assignment(image.shape[2])
    total, rows = min(pillars.occupied[frame], drawn.shape[1]), encoded[frame]
    if pillar == 0:
        drawn_count[frame] = total
    # A `range` with this step would cost a division, and registers that leave room for few blocks.
    while pillar < total:
        cell, start, count = pillars.cells[frame, pillar], pillar, 1
        if slots:
            start, count = pillars.starts[frame, pillar], pillars.counts[frame, pillar]
        floor, last = 0 if count < slots else start, start + count - 1  # row 0 is an empty slot
        a, b = np.float32(rows[floor, left]), np.float32(rows[floor, right])
        for row in range(start, last + 1, 4):  # four rows' loads overlap; a repeat does no harm
            for step in range(4):
                values = rows[np.uint32(min(row + step, last))]
                a, b = max(a, np.float32(values[left])), max(b, np.float32(values[right]))
        image[frame, cell, left], image[frame, cell, right] = a, b
        drawn[frame, pillar] = cell
        pillar += cuda.gridDim.x * cuda.blockDim.y


@kernel
def _fold_runs(pillars: DevicePillars, encoded: Array) -> None:
    follow()
    frame, run, left, right = _assignment(encoded.shape[2])
    starts, counts, rows = pillars.starts[frame], pillars.counts[frame], encoded[frame]
    total = min(pillars.occupied[frame], len(starts))
    end = starts[total - 1] + counts[total - 1] if total else 0
    while (run + 1) * _RUN <= end:
        first, pillar, beyond = run * _RUN, 0, total
        while beyond - pillar > 1:  # the last pillar to start at or before this run
            middle = (pillar + beyond) >> 1
            pillar, beyond = (middle, beyond) if starts[middle] <= first else (pillar, middle)
        if starts[pillar] <= first and first + _RUN <= starts[pillar] + counts[pillar]:
            a, b = np.float32(rows[first, left]), np.float32(rows[first, right])
            for step in range(1, _RUN):
                values = rows[np.uint32(first + step)]
                a, b = max(a, np.float32(values[left])), max(b, np.float32(values[right]))
            rows[first, left], rows[first, right] = a, b
        run += cuda.gridDim.x * cuda.blockDim.y


@kernel
def _draw_folded(
    pillars: DevicePillars, encoded: Array, drawn: Array, drawn_count: Array, image: Array
) -> None:
    """As `_draw`, with no empty slot, and reading only the first row of each whole run."""
    follow()
    frame, pillar, left, right = _assignment(image.shape[2])
    total, rows = min(pillars.occupied[frame], drawn.shape[1]), encoded[frame]
    if pillar == 0:
        drawn_count[frame] = total
    while pillar < total:
        cell = pillars.cells[frame, pillar]
        start, count = pillars.starts[frame, pillar], pillars.counts[frame, pillar]
        loose = min(-start & (_RUN - 1), count)  # before the first run
        runs = (count - loose) // _RUN
        visits = count - runs * (_RUN - 1)
        a, b = np.float32(rows[start, left]), np.float32(rows[start, right])
        for visit in range(0, visits, 4):
            for step in range(4):
                at = min(visit + step, visits - 1)
                values = rows[np.uint32(start + at + min(max(at - loose, 0), runs) * (_RUN - 1))]
                a, b = max(a, np.float32(values[left])), max(b, np.float32(values[right]))
        image[frame, cell, left], image[frame, cell, right] = a, b
        drawn[frame, pillar] = cell
        pillar += cuda.gridDim.x * cuda.blockDim.y
