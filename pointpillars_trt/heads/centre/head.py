"""The centre head, as the rest of the package sees it."""

import math
from typing import Any

import numpy as np

from pointpillars_trt.grid import GridConfig
from pointpillars_trt.heads.base import Head, OutputConfig, logit_of
from pointpillars_trt.heads.centre.config import CentreConfig
from pointpillars_trt.heads.centre.decoding import BOX_VALUES, CentreDecoder
from pointpillars_trt.heads.centre.targets import assign
from pointpillars_trt.heads.groups import GroupFinder, Groups
from pointpillars_trt.records import Array


class CentreHead(Head):
    """Every class of a cell is a candidate, whatever `per_class` says."""

    def __init__(
        self,
        grid: GridConfig,
        classes: tuple[str, ...],
        config: OutputConfig,
        centres: CentreConfig,
    ) -> None:
        if sum(centres.groups) != len(classes):
            raise ValueError(f"the groups hold {sum(centres.groups)} classes, not {len(classes)}")
        self._norms = np.array(centres.min_yaw_norms or [0] * len(classes), np.float32)
        if len(self._norms) != len(classes):
            raise ValueError(f"centres.min_yaw_norms needs {len(classes)}, one for each class")
        self.centres, self.groups, count = centres, centres.groups, len(centres.groups)
        self.shape = grid.shape[0] // config.stride, grid.shape[1] // config.stride
        self.channels = {"cls": len(classes), "box": count * BOX_VALUES}
        self.velocities = "vel" in config.outputs
        if self.velocities:
            self.channels["vel"] = count * 2
        self.sensor_height = centres.sensor_height
        self.summary = f"centres in {count} group{'s' * (count > 1)}"
        self.summary += " with velocities" * self.velocities

    def decoder(self) -> CentreDecoder:
        centres = self.centres
        bounds = centres.range or (-math.inf,) * 3 + (math.inf,) * 3
        return CentreDecoder(
            self.group_of,
            self._norms,
            (bounds[0], bounds[1], bounds[2]),
            (bounds[3], bounds[4], bounds[5]),
            *centres.origin,
            *centres.step,
            columns=self.shape[1],
            classes=self.channels["cls"],
            groups=len(self.groups),
            log_sizes=centres.sizes == "log",
            velocities=self.velocities,
            min_heading=centres.min_heading or 0.0,
            best_class=bool(centres.best_class),
        )

    def candidate_limit(self) -> tuple[Array, int]:
        return self.group_of, self.centres.group_candidates

    def host_finder(self, score: float, per_class: bool) -> GroupFinder:
        return GroupFinder(self.decoder(), self._groups(score))

    def device_finder(self, stream: Any, batch: int, score: float, per_class: bool) -> Any:
        from pointpillars_trt.heads.groups_cuda import DeviceGroupFinder

        groups, norms = stream.constant(self.group_of), stream.constant(self._norms)
        decoder = self.decoder()._replace(group_of=groups, min_yaw_norms=norms)
        return DeviceGroupFinder(stream, batch, math.prod(self.shape), decoder, self._groups(score))

    def _groups(self, score: float) -> Groups:
        most = self.centres.group_candidates
        return Groups(self.group_of, logit_of(score), len(self.groups), most)

    def targets(self, boxes: Array, rows: range, columns: range) -> tuple[Array, Array]:
        """The trainer's heads have one group, with log sizes and no velocities."""
        (x, y), step = self.centres.origin, self.centres.step
        origin = x + columns[0] * step[0], y + rows[0] * step[1]
        return assign(boxes, origin, step, (len(rows), len(columns), self.channels["cls"]))

    def loss(self, box_weight: list[float], full_overlap: list[float]) -> Any:
        from pointpillars_trt.heads.centre.loss import Loss

        return Loss(self.centres.step, box_weight, full_overlap)
