"""Scans read where they lie and placed in the model's frame, once for each view, on the GPU."""

import math
import struct
from typing import Any

import numpy as np

from pointpillars_trt.gpu.compiler import cuda, device_function, load_float, poll
from pointpillars_trt.records import Array
from pointpillars_trt.stages.placement import (
    PIECE,
    PLACEMENT,
    SAMPLES,
    choose_scale,
    gain_of,
    sample_at,
    sample_count,
    sample_ranks,
)
from pointpillars_trt.stages.surround import VIEWS

# A source is a row of float64: where a scan is, with strides in bytes; where its pieces' stamps
# are, and the stamp to wait for if the host is still copying them; then each view's placement.
HEADER = struct.Struct("=6d")
ADDRESS, LENGTH, ROW_STRIDE, COLUMN_STRIDE, STAMPS, STAMP, PLACEMENTS = range(7)
MAX_SOURCE = PLACEMENTS + VIEWS * PLACEMENT

LOADS = 8  # floats for a thread. A loop of fixed length is unrolled, so that its loads overlap.


@device_function
def fetch(source: Array, points: Array) -> tuple[Any, Any]:
    """Copy this block's part of a scan from pinned or device memory, and return its bounds.

    Neighbouring threads read neighbouring floats, so the bus carries whole lines and only the
    points that exist. This is the upload.
    """
    thread, columns = cuda.threadIdx.x, points.shape[1]
    taken = cuda.blockDim.x // columns
    first = cuda.blockIdx.x * taken * LOADS
    end = min(first + taken * LOADS, np.int64(source[LENGTH]))
    if source[STAMP] and first < end:
        for piece in range(first // PIECE + thread, (end - 1) // PIECE + 1, cuda.blockDim.x):
            while poll(np.int64(source[STAMPS]) + 8 * piece) != np.int64(source[STAMP]):
                pass
        cuda.syncthreads()
    start, column = first + thread // columns, thread % columns
    address = np.int64(source[ADDRESS]) + column * np.int64(source[COLUMN_STRIDE])
    stride, values = np.int64(source[ROW_STRIDE]), cuda.local.array(LOADS, np.float32)
    for step in range(LOADS):
        index = start + step * taken
        if index < end:
            values[step] = load_float(address + index * stride)
    for step in range(LOADS):
        index = start + step * taken
        if index < end:
            points[index, column] = values[step]
    cuda.syncthreads()
    return first, end


@device_function
def find_scale(points: Array, length: int, gain: Array, trained: float, scale: Array) -> None:
    """One block does what `scale_of` does. `gain` holds the stated scale, and then the result."""
    thread = cuda.threadIdx.x
    values, levels = cuda.shared.array(SAMPLES, np.float32), cuda.shared.array(3, np.float32)
    count, unusual = sample_count(length), 0
    for index in range(thread, count, cuda.blockDim.x):
        value = points[sample_at(np.int64(index), length), 3]
        values[index] = value if math.isfinite(value) else math.inf
        unusual |= value < 0 or value > trained
    if thread < 3:
        levels[thread] = 0
    if cuda.syncthreads_or(np.int32(unusual)):  # else the model's own scale holds them all
        for index in range(thread, count, cuda.blockDim.x):
            value, rank, finite = values[index], 0, 0
            for other in range(count):
                rank += (values[other] < value) | ((values[other] == value) & (other < index))
                finite += values[other] < math.inf
            ranks = sample_ranks(finite)
            for level in range(3):
                if finite and rank == ranks[level]:
                    levels[level] = value
        cuda.syncthreads()
    if thread == 0:
        chosen = choose_scale(levels[0], levels[1], levels[2], gain, trained)
        scale[0], scale[1], scale[2], scale[3] = chosen
        gain[0], gain[1], gain[2] = gain_of(chosen, trained)
