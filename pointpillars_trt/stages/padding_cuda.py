"""The inputs of a padded encoder, filled on the GPU from the point-wise rows."""

import math
from typing import Any

import numpy as np

from pointpillars_trt.gpu.compiler import cuda, follow, kernel
from pointpillars_trt.model.check import padded_shape
from pointpillars_trt.model.config import ModelConfig
from pointpillars_trt.records import Array
from pointpillars_trt.stages.pillars import Grid, column_codes, slot_value
from pointpillars_trt.stages.preprocess_cuda import DevicePillars


def aligned(elements: int) -> int:
    """Rounded up so that each frame of a batch starts on the 256 bytes that TensorRT asks for."""
    return -(-elements // 128) * 128


class Padder:
    """`tensors` are the encoder's inputs in order, each flat and with a leading batch axis."""

    def __init__(self, stream: Any, config: ModelConfig, batch: int) -> None:
        self._stream, self._grid = stream, Grid.of(config)
        self.tensors, self._layouts = [], []
        for entry in config.encoder.inputs:
            shape = padded_shape(config, entry)
            steps = shape[1] * shape[2], shape[2], 1
            order = (1, 2, 0) if entry.channels_first else (0, 1, 2)
            codes = stream.constant(column_codes(config, entry))
            self._layouts.append((codes, shape[order[1]], tuple(steps[axis] for axis in order)))
            self.tensors.append(stream.zeros((batch, aligned(math.prod(shape))), np.float32))

    def enqueue(self, pillars: DevicePillars) -> None:
        threads = self._stream.threads // 8, 8
        for layout, out in zip(self._layouts, self.tensors, strict=True):
            blocks = (-(-self._grid.max_pillars // 8), out.shape[0])
            self._stream.launch(_pad, blocks, threads, pillars, *layout, self._grid, out)


@kernel
def _pad(
    pillars: DevicePillars, codes: Array, slots: int, steps: tuple[int, ...], grid: Grid, out: Array
) -> None:
    """A row of threads fills one pillar's slots. steps: to the next pillar, slot and column."""
    follow()
    frame, pillar = cuda.blockIdx.y, cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y
    if pillar >= grid.max_pillars:
        return
    start, count, cell = 0, 0, 0
    if pillar < pillars.occupied[frame]:
        start, count = pillars.starts[frame, pillar], pillars.counts[frame, pillar]
        cell = pillars.cells[frame, pillar]
    for slot in range(cuda.threadIdx.x, slots, cuda.blockDim.x):
        for column in range(len(codes)):
            value = slot_value(
                pillars.features[frame], start, count, cell, slot, codes[column], grid
            )
            out[frame, pillar * steps[0] + slot * steps[1] + column * steps[2]] = value
