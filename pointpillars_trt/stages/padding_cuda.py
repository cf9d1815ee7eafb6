"""The inputs of a padded encoder, filled on the GPU from the point-wise rows."""

from typing import Any

import numpy as np

from pointpillars_trt.gpu.compiler import cuda, kernel
from pointpillars_trt.model.check import padded_shape
from pointpillars_trt.model.config import ModelConfig
from pointpillars_trt.records import Array
from pointpillars_trt.stages.pillars import Grid, column_codes, slot_value
from pointpillars_trt.stages.preprocess_cuda import DevicePillars


class Padder:
    """`tensors` are the encoder's inputs in order, each with a leading batch axis."""

    def __init__(self, stream: Any, config: ModelConfig, batch: int) -> None:
        self._stream, self._grid, self._entries = stream, Grid.of(config), config.encoder.inputs
        shapes = [(batch, *padded_shape(config, entry)) for entry in self._entries]
        self.tensors = [stream.zeros(shape, np.float32) for shape in shapes]
        self._codes = [stream.constant(column_codes(config, entry)) for entry in self._entries]

    def enqueue(self, pillars: DevicePillars) -> None:
        across = self._stream.threads // 8
        for entry, codes, out in zip(self._entries, self._codes, self.tensors, strict=True):
            blocks = (-(-self._grid.max_pillars // 8), out.shape[0])
            arguments = pillars, codes, entry.channels_first, self._grid, out
            self._stream.launch(_pad, blocks, (across, 8), *arguments)


@kernel
def _pad(
    pillars: DevicePillars, codes: Array, channels_first: bool, grid: Grid, out: Array
) -> None:
    """A row of threads fills one pillar's slots."""
    frame, pillar = cuda.blockIdx.y, cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y
    if pillar >= grid.max_pillars:
        return
    start, count, cell = 0, 0, 0
    if pillar < pillars.occupied[frame]:
        start, count = pillars.starts[frame, pillar], pillars.counts[frame, pillar]
        cell = pillars.cells[frame, pillar]
    slots = out.shape[3] if channels_first else out.shape[2]
    for slot in range(cuda.threadIdx.x, slots, cuda.blockDim.x):
        for column in range(len(codes)):
            value = slot_value(
                pillars.features[frame], start, count, cell, slot, codes[column], grid
            )
            if channels_first:
                out[frame, column, pillar, slot] = value
            else:
                out[frame, pillar, slot, column] = value
