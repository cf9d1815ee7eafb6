"""A pipeline behind the user's sensor."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pointpillars_trt.errors import PointPillarsError, ScanWarning
from pointpillars_trt.pipeline.base import Pipeline
from pointpillars_trt.pipeline.points import host_points
from pointpillars_trt.records import Array, Detections
from pointpillars_trt.sensor.advice import Advice, advise
from pointpillars_trt.sensor.mount import Mount
from pointpillars_trt.sensor.settings import Sensor
from pointpillars_trt.sensor.surround import Surround


class Rig:
    """Scans in the sensor's frame to boxes in the same frame.

    The first scan with points is checked against the training data, unless the caller does its own
    checks. With no sensor, and reflectance on the model's scale, later scans are not looked at.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        sensor: Sensor | None = None,
        surround: bool = False,
        timed: bool = False,
        check: bool = True,
    ) -> None:
        self.pipeline, self._sensor, self._timed = pipeline, sensor, timed
        self._config = pipeline.model.config
        self._mount = Mount(sensor or Sensor(), self._config)
        self._surround = Surround(pipeline) if surround else None
        self._unchecked, self._direct = check, False

    def detect(self, scans: Sequence[Any]) -> list[Detections]:
        if self._direct:
            return self.pipeline.detect(scans, self._timed)
        placed = [self.place(scan) for scan in scans]
        if self._surround:
            found = [self._surround.detect(points, self._timed) for points in placed]
        else:
            found = self.pipeline.detect(placed, self._timed)
        return [self._mount.restore(each) for each in found]

    def stream(self, scans: Iterable[Any]) -> Iterator[Detections]:
        if self._surround:
            return (self.detect([scan])[0] for scan in scans)
        return map(self._mount.restore, self.pipeline.stream(map(self.place, scans), self._timed))

    def advise(self, points: Array) -> Advice:
        return advise(points, self._sensor or Sensor(), self._config, bool(self._surround))

    def place(self, scan: Any) -> Any:
        """The scan in the model's frame. It is the caller's own array if nothing has to change."""
        if self._direct:
            return scan
        if hasattr(scan, "__cuda_array_interface__"):
            return self._on_gpu(scan)
        points = self._on_host(scan)
        if self._unchecked and np.isfinite(points[:, 0]).any():
            advice = self.advise(points)
            plain = not (self._sensor or self._surround)
            self._unchecked, self._direct = False, plain and self._mount.place(points) is points
            for message in advice.warnings(flags=False).values():
                warnings.warn(message, ScanWarning, stacklevel=2)
        return self._mount.place(points)

    def _on_host(self, scan: Any) -> Array:
        columns = self._config.encoder.point_columns
        points = host_points(scan, columns)  # which refuses what is not a scan
        # Map coordinates need all their digits until the origin is taken off.
        return np.asarray(scan)[:, :columns] if self._sensor and self._sensor.origin else points

    def _on_gpu(self, scan: Any) -> Any:
        trained = self._config.encoder.max_reflectance
        scaled = self._sensor and self._sensor.reflectance_max not in (None, trained)
        if self._mount.moves or scaled or self._surround:
            raise PointPillarsError(
                "sensor options and surround need the scan on the host, and this one is on a GPU"
            )
        self._direct = self._sensor is None  # checking it would mean copying it to the host
        return scan
