"""The anchor head, as the rest of the package sees it."""

import math
from itertools import product
from typing import Any

import numpy as np

from pointpillars_trt.grid import GridConfig
from pointpillars_trt.heads.anchor.config import AnchorConfig, HeadConfig, Level, sensor_height_over
from pointpillars_trt.heads.anchor.decoding import AnchorDecoder
from pointpillars_trt.heads.anchor.finder import Finder
from pointpillars_trt.heads.anchor.targets import assign
from pointpillars_trt.heads.base import Head, logit_of
from pointpillars_trt.heads.groups import GroupFinder, Groups
from pointpillars_trt.records import Array


class AnchorHead(Head):
    def __init__(
        self, grid: GridConfig, classes: tuple[str, ...], config: HeadConfig, anchors: AnchorConfig
    ) -> None:
        self.grid, self.classes, self.config, self.anchors = grid, classes, config, anchors
        self.shape = grid.shape[0] // config.stride, grid.shape[1] // config.stride
        count, self.table = anchors.per_cell, _table(anchors)
        self.owners, self.velocities = _owners(anchors, len(classes)), bool(anchors.velocities)
        self.channels = {"cls": len(self.owners), "box": count * anchors.box_values}
        if "dir" in config.outputs:
            self.channels["dir"] = count * 2
        self.groups, self.summary = (len(classes),), f"{count} anchors a cell"
        self.summary += " with velocities" * self.velocities
        self.sensor_height = sensor_height_over(anchors.shapes)

    def decoder(self, score: float = 0.5, per_class: bool = False) -> AnchorDecoder:
        return AnchorDecoder(
            self.table,
            self.owners,
            *self.anchors.origin,
            *self.anchors.step,
            direction_offset=self.config.direction_offset,
            min_logit=logit_of(score),
            columns=self.shape[1],
            anchors=len(self.table),
            classes=len(self.classes),
            min_pillars=self.anchors.min_pillars,
            clockwise=self.config.convention == "wlh_clockwise",
            sign_rule=self.config.direction_rule == "sign",
            per_class=per_class,
            box_values=self.anchors.box_values,
            cos_sin=bool(self.anchors.cos_sin),
            velocities=self.velocities,
            directions="dir" in self.channels,
        )

    def candidate_limit(self) -> tuple[Array, int] | None:
        multi = self.anchors.multi_head
        return (np.arange(len(self.classes)), multi.class_candidates) if multi else None

    def host_finder(self, score: float, per_class: bool) -> Finder | GroupFinder:
        if groups := self._by_class(score):
            return GroupFinder(self.decoder(), groups)
        return Finder(self.decoder(score, per_class), self._reach())

    def device_finder(self, stream: Any, batch: int, score: float, per_class: bool) -> Any:
        from pointpillars_trt.heads.anchor.finder_cuda import DeviceFinder
        from pointpillars_trt.heads.groups_cuda import DeviceGroupFinder

        arrays = {"table": stream.constant(self.table), "owners": stream.constant(self.owners)}
        decoder, cells = self.decoder(score, per_class)._replace(**arrays), math.prod(self.shape)
        if groups := self._by_class(score):
            return DeviceGroupFinder(stream, batch, cells, decoder, groups)
        return DeviceFinder(stream, batch, cells, decoder, self._reach())

    def _by_class(self, score: float) -> Groups | None:
        """In a multi-head, every class of an anchor is a candidate, whatever `per_class` says."""
        if not (multi := self.anchors.multi_head):
            return None
        labels = self.owners[:, 1].copy()
        return Groups(labels, logit_of(score), len(self.classes), multi.class_candidates)

    def targets(self, boxes: Array, rows: range, columns: range) -> tuple[Array, Array]:
        whole = self.decoder()
        x, y = whole.x_origin + columns[0] * whole.x_step, whole.y_origin + rows[0] * whole.y_step
        window = whole._replace(x_origin=x, y_origin=y, columns=len(columns))
        return assign(boxes, window, len(rows))

    def loss(self, box_weight: list[float], full_overlap: list[float]) -> Any:
        from pointpillars_trt.heads.anchor.loss import Loss

        return Loss(self.table[:, :5], box_weight, full_overlap)

    def _reach(self) -> list[Array]:
        """For the anchor mask: which anchors lie over each column, and each row, of the grid.

        Each is [anchors, grid cells along the axis, 2] int32: the first head column (or row) and
        one past the last. An anchor covers its upright footprint less the lowest row and column, as
        in the original's summed-area table. Edges fall on cell borders, so float64 decides.
        """
        table, grid, anchors = self.table, self.grid, self.anchors
        across = (np.abs(np.sin(table[:, 4])) > math.sqrt(0.5)) != self.decoder().clockwise
        extents = np.where(across[:, None], table[:, [1, 0]], table[:, [0, 1]])

        def reach(axis: int, extent: float) -> Array:
            centres = anchors.origin[axis] + anchors.step[axis] * np.arange(self.shape[1 - axis])
            cells = np.arange(grid.shape[1 - axis])
            edges = centres + np.array([[-extent / 2], [extent / 2]])
            low, high = np.floor((edges - grid.range[axis]) / grid.pillar_size[axis])
            return np.c_[np.searchsorted(high, cells), np.searchsorted(low.clip(0), cells)]

        return [np.array([reach(axis, size) for size in extents[:, axis]], "i4") for axis in (0, 1)]


def _table(anchors: AnchorConfig) -> Array:
    """As `AnchorDecoder` describes it."""
    rows = []
    for level in anchors.levels or [Level(cells=1, scale=1)]:
        shifts = (np.arange(level.cells) + 0.5) / level.cells - 0.5
        for y, x, shape, turn in product(shifts, shifts, anchors.shapes, anchors.rotations):
            size, z = np.multiply(shape.size, level.scale), shape.z
            offset = np.multiply((x, y), anchors.step)
            rows.append([*size, z + (size[2] - shape.size[2]) / 2, turn, *offset])
    return np.array(rows)


def _owners(anchors: AnchorConfig, classes: int) -> Array:
    """The anchor and the class of each of a cell's logits."""
    whole, multi = (anchors.per_cell, classes), anchors.multi_head
    counts = np.multiply(multi.heads, (len(anchors.rotations), 1)) if multi else np.array([whole])
    if tuple(counts.sum(axis=0)) != whole:
        raise ValueError("anchors.multi_head must take each shape and each class once")
    runs = zip(counts.cumsum(axis=0) - counts, counts, strict=True)
    return np.vstack([start + np.indices(n).reshape(2, -1).T for start, n in runs]).astype(
        "i4", "C"
    )
