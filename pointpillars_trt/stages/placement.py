"""A sensor's points in the model's frame and on its reflectance scale, for CPU and CUDA kernels.

A *placement* is a row of float64: a [3, 4] matrix; the vehicle's footprint in the model's frame, as
x and y bounds; the scale as stated, with NaN for what is to be guessed; and whether points move.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from pointpillars_trt.records import Array

EGO, SCALE, MOVES, PLACEMENT = 12, 16, 19, 20
# A scale is its bottom and top, 1 if it is in decibels, and 1 if an unusual one had to be guessed.
Scale = tuple[float, float, float, float]
SAMPLES = 499  # of a scan's reflectance, spread over it, that show its scale
PIECE = 2048  # points that are copied for a GPU together: a whole number of cache lines
_DECIBEL = math.log(10) / 10


@register_jitable(forceinline=True)
def place(point: Array, placement: Array, out: Array) -> None:
    """`out` may be `point`. A point on the vehicle becomes NaN, and so is left out."""
    x, y, z, m = point[0], point[1], point[2], placement
    for column in range(len(point)):
        out[column] = point[column]
    if placement[MOVES]:
        ahead, left = m[0] * x + m[1] * y + m[2] * z + m[3], m[4] * x + m[5] * y + m[6] * z + m[7]
        own = m[EGO] < ahead < m[EGO + 1] and m[EGO + 2] < left < m[EGO + 3]
        out[0], out[1] = math.nan if own else ahead, left
        out[2] = m[8] * x + m[9] * y + m[10] * z + m[11]


@register_jitable(forceinline=True)
def rescaled(value: float, gain: Any) -> np.float32:
    level = math.exp(value * _DECIBEL) if gain[2] else np.float64(value)
    return np.float32((level - gain[0]) * gain[1])


@register_jitable
def gain_of(scale: Scale, trained: float) -> tuple[float, float, float]:
    """A scale as `rescaled` takes it: its bottom, a factor, and whether it is in decibels."""
    return scale[0], trained / (scale[1] - scale[0]), scale[2]


@register_jitable
def sample_count(length: int) -> int:
    step = length // SAMPLES + 1
    return (length + step - 1) // step


@register_jitable
def sample_at(index: Any, length: int) -> Any:
    """A point from each of so many stretches. Evenly spaced ones could all be of one beam."""
    step = length // SAMPLES + 1
    first = index * step
    return first + (index * 2654435761 >> 16) % step % (length - first)


@register_jitable
def sample_ranks(count: int) -> tuple[int, int, int]:
    """Dark, middle and bright. Retroreflectors and faults lie far out, so the ends have no say."""
    bright = int(0.95 * (count - 1))
    return count - 1 - bright, count // 2, bright


@register_jitable
def choose_scale(dark: float, middle: float, bright: float, stated: Array, trained: float) -> Scale:
    """What `stated` leaves open is that of the first common scale that holds the values."""
    open_low, open_high = math.isnan(stated[0]), math.isnan(stated[1])
    signed = open_low and (dark < -1 or middle < 0)  # a few at -1 only mean "none"
    low, high = 0.0, 1.0 * trained
    unit = dark >= -1 and bright <= 1
    quiet = signed and open_high and not unit and dark >= -60 and bright <= 30
    if stated[2] == 1 or (quiet and math.isnan(stated[2])):  # relative to a white surface
        guessed = 0.0 if stated[2] == 1 else 1.0
        return 0.0 if open_low else stated[0], 1.0 if open_high else stated[1], 1.0, guessed
    if signed:
        low, high = -1.0, 1.0
        for half in (128.0, 2048.0, 32768.0):
            if dark < low or bright > high:
                low, high = -half, half - 1
    else:
        for top in (255.0, 4095.0, 65535.0):
            high = top if high < min(bright, top) else high
    guessed = 1.0 if signed or (open_high and high != trained) else 0.0
    return low if open_low else stated[0], high if open_high else stated[1], 0.0, guessed


def scale_of(points: Array, placement: Array, trained: float) -> Scale:
    """On the host. The first CUDA kernels find the same."""
    indices = np.arange(sample_count(len(points)), dtype=np.int64)
    sample = points[sample_at(indices, len(points)), 3]
    sample = np.sort(sample[np.isfinite(sample)])
    levels = sample[list(sample_ranks(len(sample)))].tolist() if len(sample) else [0.0] * 3
    return choose_scale(*levels, placement[SCALE:], trained)
