"""The public face: scans in, boxes out."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, overload

import numpy as np

from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.files import read_settings
from pointpillars_trt.model.folder import load_model
from pointpillars_trt.pipeline.backends import open_pipeline
from pointpillars_trt.pipeline.base import Options
from pointpillars_trt.records import Detections
from pointpillars_trt.sensor.rig import Rig
from pointpillars_trt.sensor.settings import Sensor


class Detector:
    """Finds objects in LiDAR scans. Make one and keep it: the first call is the slow one.

    model: a model folder, or the name of a bundled model. None is the standard one.
    backend: "auto" takes the fastest that works. One asked for by name never falls back.
    precision: "fp32", "fp16" or "int8". None is FP16 on TensorRT and FP32 elsewhere.
    score: the lowest score to report. None is the model's own, 0.3 for the bundled ones.
    sensor: a `Sensor`, or its YAML file, for scans that are not in KITTI's frame and units.
    surround: cover all 360 degrees with a model that looks forward, at four times the cost.
    timed: fill in `Detections.timings_ms`.
    threads: how many CPU threads ONNX Runtime may use. gpu: which GPU to use.
    engines: a folder of engines from `pointpillars build`, in place of the cached ones.
    batch: the most scans of a list that a GPU runs as one, which trades memory for throughput.
        None is one, or the most that `engines` was built for.

    The first scan gives a ScanWarning if it does not look like the model's training data.
    Threads may share a detector, and take turns.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        backend: str = "auto",
        precision: str | None = None,
        *,
        score: float | None = None,
        sensor: Sensor | str | Path | None = None,
        surround: bool = False,
        timed: bool = False,
        threads: int | None = None,
        gpu: int = 0,
        engines: str | Path | None = None,
        batch: int | None = None,
    ) -> None:
        if isinstance(sensor, str | Path):
            sensor = read_settings(Sensor, Path(sensor))
        elif not isinstance(sensor, Sensor | None):
            raise PointPillarsError(f"sensor is a Sensor or a path, not a {type(sensor).__name__}")
        options = Options(score, threads, gpu, None if engines is None else Path(engines), batch)
        self._pipeline = open_pipeline(load_model(model), backend, precision, options)
        self._rig = Rig(self._pipeline, sensor, surround, timed)

    @property
    def backend(self) -> str:
        return self._pipeline.backend

    @property
    def precision(self) -> str:
        return self._pipeline.precision

    @property
    def classes(self) -> tuple[str, ...]:
        return self._pipeline.model.config.classes

    def __repr__(self) -> str:
        pipeline = self._pipeline
        return f"<Detector: {pipeline.library} {self.precision} on {pipeline.device}>"

    @overload
    def __call__(self, points: list[Any] | tuple[Any, ...]) -> list[Detections]: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, points: Any) -> Detections: ...

    def __call__(self, points: Any) -> Detections | list[Detections]:
        """Detect in one scan, or in a list of scans as a batch.

        A scan is any [N, 4] array of x, y, z (m) and reflectance (0 to 1), with x forward, y left
        and z up. More columns are ignored, and so are rows that are not finite. TensorRT also
        reads float32 arrays that are already on the GPU, in place.
        """
        if isinstance(points, list | tuple):
            if points and not hasattr(points[0], "shape") and np.ndim(points[0]) == 1:
                raise PointPillarsError(
                    "a list is a batch of scans; for one, pass np.asarray(points)"
                )
            return self._rig.detect(points)
        return self._rig.detect((points,))[0]

    def stream(self, scans: Iterable[Any]) -> Iterator[Detections]:
        """Detect in each scan, in order. On a GPU, reading, upload and compute overlap."""
        return self._rig.stream(scans)
