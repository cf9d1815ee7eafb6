"""The public face, and the only assembly: every front end runs its scans through a `Detector`.

Front ends pass `Scan` records in place of arrays. For those no warning is raised, since each front
end has its own way to show `Detections.notes`.
"""

import os
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, overload
from weakref import WeakSet

import numpy as np

from pointpillars_trt.errors import PointPillarsError, ScanWarning
from pointpillars_trt.files import read_settings
from pointpillars_trt.model.folder import Model, load_model
from pointpillars_trt.notes import Note, messages
from pointpillars_trt.pipeline import forks
from pointpillars_trt.pipeline.backends import open_pipeline
from pointpillars_trt.pipeline.base import Options, Pipeline
from pointpillars_trt.pipeline.points import as_table
from pointpillars_trt.pipeline.sides import Side
from pointpillars_trt.records import MAX_POINTS, Array, Detections, Scan
from pointpillars_trt.scores import Score, reaching
from pointpillars_trt.sensor.advice import advise
from pointpillars_trt.sensor.settings import Sensor

# A check against the training data costs many frames on a GPU, so only a source's first scan has
# it. A few files may each be from another sensor, but thousands of one format are from one.
_CHECK_FIRST, _CHECK_EVERY = 20, 200

_ALL: "WeakSet[Detector]" = WeakSet()


class Detector:
    """Finds objects in LiDAR scans. Make one and keep it: the first call is the slow one.

    model: a model folder, or the name of a bundled model. None is the standard one.
    backend: "auto" takes the fastest that works. One asked for by name never falls back.
    precision: "fp32", "fp16" or "int8". None is FP16 for tensorrt and for sparse on a GPU,
        and FP32 elsewhere.
    score: the lowest score to report. None is the model's own. A mapping such as
        {"Car": 0.4} sets it for the classes that it names.
    sensor: a `Sensor`, or its YAML file, for scans that are not in KITTI's frame and units.
    surround: cover all 360 degrees with a model that looks forward, as four views.
    timed: fill in `Detections.timings_ms`.
    threads: the most CPU threads to use. gpu: which GPU to use.
    engines: a folder of engines from `pointpillars build`, in place of the cached ones.
    batch: the most scans of a list that a GPU runs as one, which trades memory for throughput.
        None is one, or the most that `engines` was built for.

    The first scan gives a ScanWarning if it does not look like the model's training data.
    Threads may share a detector, and take turns. A child of `fork` may use one that runs on the
    CPU or on a server, but CUDA does not survive a fork.
    """

    def __init__(
        self,
        model: str | Path | Model | None = None,
        backend: str = "auto",
        precision: str | None = None,
        *,
        score: Score | None = None,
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
        folder = None if engines is None else Path(engines)
        options = Options(score, threads, gpu, folder, batch, sensor or Sensor(), surround)
        loaded = model if isinstance(model, Model) else load_model(model)
        pipeline = _open(loaded, backend, precision, options)
        self._pipeline: Pipeline | None = pipeline
        self._side, self._classes = Side.of(pipeline), loaded.config.classes
        self._reopen: Any = partial(_open, loaded, self.backend, self.precision, options)
        _ALL.add(self)
        self._thresholds = pipeline.thresholds
        self._timed, self._sources = timed, 0
        self._checked: Any = ...  # the last source: a file, or None for the caller's arrays
        self._scales: set[Note] = set()

    @property
    def backend(self) -> str:
        return self._side.backend

    @property
    def precision(self) -> str:
        return self._side.precision

    @property
    def classes(self) -> tuple[str, ...]:
        return self._classes

    def __repr__(self) -> str:
        return f"<Detector: {self._side.library} {self.precision} on {self._side.device}>"

    def warm_up(self, points: int = 131_000) -> None:
        """Compile and build now all that scans of up to so many points would wait for."""
        pipeline_of(self).warm_up(min(points, MAX_POINTS), self._timed)

    def buffer(self, points: int) -> Array:
        """A float32 array of so many rows, for a driver or `read_points(path, out=...)` to fill.

        On a GPU it is pinned memory, which is read with no copy. Make one and keep it.
        """
        if not 0 <= points <= MAX_POINTS:
            raise PointPillarsError(f"a scan has 0 to {MAX_POINTS:,} points, not {points}")
        return pipeline_of(self).buffer(points)

    def close(self) -> None:
        """Give back its memory and threads, once any call in progress is done."""
        self._pipeline = self._reopen = None

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @overload
    def __call__(self, points: list[Any] | tuple[Any, ...]) -> list[Detections]: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, points: Any) -> Detections: ...

    def __call__(self, points: Any) -> Detections | list[Detections]:
        """Detect in one scan, or in a list of scans as a batch.

        A scan is any [N, 4] array of x, y, z (m) and reflectance (0 to 1), with x forward, y left
        and z up; an organised [H, W, 4] one; or a structured one with x, y, z and intensity. More
        columns are ignored, and so are rows that are not finite. The GPU backends also read
        float32 arrays that are already on the GPU, in place.
        """
        pipeline = self._pipeline or pipeline_of(self)
        if not isinstance(points, (list, tuple)):
            (found,) = pipeline.detect((points,), self._timed)
            return self._report(points, self._check(points), found)
        if points and isinstance(points[0], list | tuple | np.void) and np.ndim(points[0]) < 2:
            raise PointPillarsError("a list is a batch of scans; for one, pass np.asarray(points)")
        results = pipeline.detect(points, self._timed)
        return list(map(self._report, points, map(self._check, points), results))

    def stream(self, scans: Iterable[Any]) -> Iterator[Detections]:
        """Detect in each scan, in order. On a GPU, reading, upload and compute overlap."""
        pending: deque[tuple[Any, list[Note]]] = deque()

        def feed() -> Iterator[Any]:
            for scan in scans:
                pending.append((scan, self._check(scan)))  # now, since its array may be reused
                yield scan

        results = pipeline_of(self).stream(feed(), self._timed)
        results = forks.in_this_process(results)
        return (self._report(*pending.popleft(), found) for found in results)

    def _check(self, scan: Any) -> list[Note]:
        """How the scan differs from the training data, if it is one of those that are checked."""
        source, due = (scan.path, scan.check) if type(scan) is Scan else (None, None)
        if due is False or (due is None and source == self._checked):
            return []
        pipeline = pipeline_of(self)
        points, mount = pipeline.unpack(scan)
        if hasattr(points, "__cuda_array_interface__"):  # that would mean copying it to the host
            self._checked = source
            return []
        table = as_table(points, pipeline.columns)
        if not np.isfinite(table[:: len(table) // 1000 + 1, 0]).any():
            return []
        formats = {getattr(path, "suffix", None) for path in (source, self._checked)}
        number, self._sources, self._checked = self._sources, self._sources + 1, source
        if due or len(formats) > 1 or number < _CHECK_FIRST or number % _CHECK_EVERY == 0:
            model = pipeline.model
            return advise(table, mount.sensor, model.config, pipeline.views > 1, model.name)
        return []

    def _report(self, scan: Any, advice: list[Note], found: Detections) -> Detections:
        found = reaching(found, self._thresholds)
        if advice:
            found = replace(found, notes=(*advice, *found.notes))
        if found.notes and type(scan) is not Scan:
            news = [note for note in found.notes if note not in self._scales]
            self._scales.update(note for note in news if note.kind == "reflectance")
            for message in messages(news, flags=False):
                warnings.warn(message, ScanWarning, stacklevel=3)
        return found


def pipeline_of(detector: Detector) -> Pipeline:
    """For the front ends that also run single stages."""
    if detector._pipeline is None:
        if detector._reopen is None:
            raise PointPillarsError("this detector is closed; make a new one")
        detector._pipeline = detector._reopen()
    return detector._pipeline


def _open(model: Model, backend: str, precision: str | None, options: Options) -> Pipeline:
    forks.require_usable(backend)
    return forks.watched(open_pipeline(model, backend, precision, options))


def _reopen_on_next_use() -> None:
    for detector in _ALL:
        detector._pipeline = None


if hasattr(os, "register_at_fork"):  # after `forks`, which must first take hold of the pipelines
    os.register_at_fork(after_in_child=_reopen_on_next_use)
