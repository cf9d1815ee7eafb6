"""Anchors and box decoding, shared by the CPU and CUDA kernels.

The head is [cells, channels]: every anchor's class logits, then every anchor's seven box
residuals, then every anchor's two direction logits. A candidate is one class of one anchor,
numbered (cell * anchors + anchor) * classes + class.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from pointpillars_trt.model.config import ModelConfig
from pointpillars_trt.records import Array, Detections
from pointpillars_trt.stages.overlap import Footprint, bev_iou

# A decoded candidate is a row of float32: the box, these, and the cosine and sine of the yaw.
SCORE, LABEL, ROW = 7, 8, 11

# The float32 nearest to pi is above it, so the next one down bounds the yaw.
_YAW_LIMIT = float(np.nextafter(np.float32(math.pi), np.float32(0)))


class Decoder(NamedTuple):
    """The head's settings as kernels take them."""

    x_origin: float
    y_origin: float
    x_step: float
    y_step: float
    direction_offset: float
    nms_iou: float
    min_logit: np.float32
    columns: int
    anchors: int  # in one cell
    classes: int
    min_pillars: int
    max_candidates: int
    max_boxes: int
    clockwise: bool
    sign_rule: bool
    per_class: bool

    @classmethod
    def of(cls, config: ModelConfig, score: float) -> "Decoder":
        anchors, head, selection = config.anchors, config.head, config.selection
        with np.errstate(divide="ignore"):  # a threshold of 0 or 1 is an infinite logit
            min_logit = np.float32(np.log(score) - np.log1p(-score))
        return cls(
            *anchors.origin,
            *anchors.step,
            direction_offset=head.direction_offset,
            nms_iou=selection.nms_iou,
            min_logit=min_logit,
            columns=config.head_shape[1],
            anchors=anchors.per_cell,
            classes=len(config.classes),
            min_pillars=anchors.min_pillars,
            max_candidates=selection.max_candidates,
            max_boxes=selection.max_boxes,
            clockwise=head.convention == "wlh_clockwise",
            sign_rule=head.direction_rule == "sign",
            per_class=selection.per_class,
        )


def anchor_table(config: ModelConfig) -> Array:
    """[anchors in a cell, 5] float64 length, width, height, centre z, rotation."""
    anchors = config.anchors
    return np.array([(*s.size, s.z, turn) for s in anchors.shapes for turn in anchors.rotations])


def anchor_reach(config: ModelConfig) -> tuple[Array, Array]:
    """For the anchor mask: which anchors lie over each column, and each row, of the grid.

    Each is [anchors in a cell, grid cells along the axis, 2] int32: the first head column (or row)
    and one past the last. An anchor covers its upright footprint less the lowest row and column,
    as the summed-area table of the original does. Edges fall on cell borders, so float64 decides.
    """
    table, grid, anchors = anchor_table(config), config.grid, config.anchors
    across = (np.abs(np.sin(table[:, 4])) > math.sqrt(0.5)) != (
        config.head.convention == "wlh_clockwise"
    )
    extents = np.where(across[:, None], table[:, [1, 0]], table[:, [0, 1]])

    def reach(axis: int, extent: float) -> Array:
        centres = anchors.origin[axis] + anchors.step[axis] * np.arange(config.head_shape[1 - axis])
        cells = np.arange(grid.shape[1 - axis])
        edges = centres + np.array([[-extent / 2], [extent / 2]])
        low, high = np.floor((edges - grid.range[axis]) / grid.pillar_size[axis])
        return np.stack([np.searchsorted(high, cells), np.searchsorted(low.clip(0), cells)], axis=1)

    by_column, by_row = ([reach(axis, size) for size in extents[:, axis]] for axis in (0, 1))
    return np.array(by_column, np.int32), np.array(by_row, np.int32)


def to_detections(rows: Array, classes: tuple[str, ...]) -> Detections:
    """Copy decoded rows into the public record."""
    labels = [classes[int(label)] for label in rows[:, LABEL].tolist()]
    return Detections(rows[:, :SCORE].copy(), rows[:, SCORE].copy(), labels)


@register_jitable
def is_candidate(logits: Array, first: int, label: int, decoder: Decoder) -> bool:
    """Whether a class whose logit passed the threshold may stand for its anchor.

    The anchor's logits start at `first`. Unless classes are apart, only the first best may.
    """
    if decoder.per_class:
        return True
    own = np.float32(logits[first + label])
    for other in range(decoder.classes):
        logit = np.float32(logits[first + other])
        if logit > own or (logit == own and other < label):
            return False
    return True


@register_jitable
def _heading(angle: float, flipped: bool, decoder: Decoder) -> float:
    if decoder.sign_rule:
        flipped = (angle > 0) != flipped
    else:
        angle = (angle - decoder.direction_offset) % math.pi + decoder.direction_offset
    if flipped:
        angle += math.pi
    if decoder.clockwise:
        angle = -angle - math.pi / 2
    angle = (angle + math.pi) % (2 * math.pi) - math.pi
    return min(max(angle, -_YAW_LIMIT), _YAW_LIMIT) if math.isfinite(angle) else angle


@register_jitable
def decode(head: Array, candidate: int, table: Array, decoder: Decoder, out: Array) -> bool:
    """Write a candidate's row. Return False if the network's output for it is not finite."""
    per_cell = decoder.anchors * decoder.classes
    cell = candidate // per_cell
    channel = candidate - cell * per_cell
    anchor = channel // decoder.classes
    row = cell // decoder.columns
    values = head[cell]
    box = per_cell + anchor * 7
    direction = per_cell + decoder.anchors * 7 + anchor * 2
    length, width, height = table[anchor, 0], table[anchor, 1], table[anchor, 2]
    diagonal = math.sqrt(length * length + width * width)
    swap = 1 if decoder.clockwise else 0

    x = decoder.x_origin + (cell - row * decoder.columns) * decoder.x_step
    out[0] = x + np.float32(values[box]) * diagonal
    out[1] = decoder.y_origin + row * decoder.y_step + np.float32(values[box + 1]) * diagonal
    out[2] = table[anchor, 3] + np.float32(values[box + 2]) * height
    out[3] = length * math.exp(np.float32(values[box + 3 + swap]))
    out[4] = width * math.exp(np.float32(values[box + 4 - swap]))
    out[5] = height * math.exp(np.float32(values[box + 5]))
    flipped = np.float32(values[direction + 1]) > np.float32(values[direction])
    out[6] = _heading(table[anchor, 4] + np.float32(values[box + 6]), flipped, decoder)
    out[SCORE] = 1.0 / (1.0 + math.exp(-np.float32(values[channel])))
    out[LABEL] = channel - anchor * decoder.classes
    out[9], out[10] = math.cos(out[6]), math.sin(out[6])
    return math.isfinite(out[0] + out[1] + out[2] + out[3] + out[4] + out[5] + out[6])


@register_jitable
def _footprint(rows: Array, index: int) -> Footprint:
    x, y = np.float64(rows[index, 0]), np.float64(rows[index, 1])
    length, width = np.float64(rows[index, 3]), np.float64(rows[index, 4])
    return x, y, length, width, np.float64(rows[index, 9]), np.float64(rows[index, 10])


@register_jitable
def suppresses(rows: Array, better: int, worse: int, decoder: Decoder) -> bool:
    if decoder.per_class and rows[better, LABEL] != rows[worse, LABEL]:
        return False
    return bev_iou(_footprint(rows, better), _footprint(rows, worse)) > decoder.nms_iou
