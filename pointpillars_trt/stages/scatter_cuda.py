"""Encoded rows to the bird's-eye canvas on the GPU.

Some 3% of the cells hold a pillar, so the canvas is kept and each frame erases only the cells that
the last one drew. A row of threads takes one pillar: its channels lie side by side.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pointpillars_trt.gpu.compiler import cuda, kernel
from pointpillars_trt.model.config import ModelConfig
from pointpillars_trt.records import Array
from pointpillars_trt.stages.preprocess_cuda import DevicePillars


class DeviceCanvas:
    """`image` is [batch, cells, channels]."""

    def __init__(
        self, stream: Any, config: ModelConfig, batch: int, channels: int, dtype: DTypeLike
    ) -> None:
        rows, columns = config.grid.shape
        self._stream = stream
        self.image = stream.zeros((batch, rows * columns, channels), dtype)
        self._drawn = stream.zeros((batch, config.grid.max_pillars), np.int32)
        self._drawn_count = stream.zeros((batch,), np.int32)
        self._slots = config.grid.max_points if config.encoder.layout == "pointwise" else 0
        # Enough blocks to fill a large GPU once. They stride over as many pillars as there are.
        self._shape = (4 * stream.threads, batch), (stream.threads // 8, 8)

    def enqueue(self, pillars: DevicePillars, encoded: Array) -> None:
        """encoded: [batch, rows, channels], as for `Canvas.draw`."""
        state = self._drawn, self._drawn_count, self.image
        self._stream.launch(_erase, *self._shape, *state)
        self._stream.launch(_draw, *self._shape, pillars, encoded, self._slots, *state)


@kernel
def _erase(drawn: Array, drawn_count: Array, image: Array) -> None:
    frame, first = cuda.blockIdx.y, cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y
    for pillar in range(first, drawn_count[frame], cuda.gridDim.x * cuda.blockDim.y):
        cell = drawn[frame, pillar]
        for channel in range(cuda.threadIdx.x, image.shape[2], cuda.blockDim.x):
            image[frame, cell, channel] = np.float32(0)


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
    frame, first = cuda.blockIdx.y, cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y
    total = min(pillars.occupied[frame], drawn.shape[1])
    if first == 0:
        drawn_count[frame] = total
    for pillar in range(first, total, cuda.gridDim.x * cuda.blockDim.y):
        cell = pillars.cells[frame, pillar]
        drawn[frame, pillar] = cell
        start, count = pillar, 1
        if slots:
            start, count = pillars.starts[frame, pillar], pillars.counts[frame, pillar]
        floor = 0 if count < slots else start  # row 0 is an empty slot
        last, rows = start + count - 1, encoded[frame]
        for channel in range(cuda.threadIdx.x, image.shape[2], cuda.blockDim.x):
            best = np.float32(rows[floor, channel])
            for row in range(start, last + 1, 4):  # four loads at a time; a repeat does no harm
                for step in range(4):
                    best = max(best, np.float32(rows[np.uint32(min(row + step, last)), channel]))
            image[frame, cell, channel] = best
