"""What the routes share: the warm pipelines, and the way of a scan through them."""

import asyncio
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from fastapi import HTTPException
from pydantic import field_validator

from pointpillars_trt.engines.base import Engine
from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.model.config import Fraction
from pointpillars_trt.model.folder import load_model
from pointpillars_trt.model.identity import identity
from pointpillars_trt.pipeline.backends import open_pipeline
from pointpillars_trt.pipeline.base import Options, Pipeline
from pointpillars_trt.pipeline.points import host_points
from pointpillars_trt.records import Array, subset
from pointpillars_trt.sensor.advice import Advice, advise
from pointpillars_trt.sensor.mount import Mount, reflectance_scale
from pointpillars_trt.sensor.settings import Sensor
from pointpillars_trt.serve.batcher import Answer, Batcher, warm_up_batches
from pointpillars_trt.serve.gate import Door
from pointpillars_trt.serve.metrics import Metrics
from pointpillars_trt.serve.networks import ServedNetwork
from pointpillars_trt.serve.settings import ServerSettings
from pointpillars_trt.serve.thread_warnings import detect

_POINT_BYTES = 64  # a line of text, or sixteen floats
_HEADER_BYTES = 2**20
_NETWORK_QUEUE = 4  # each holds a canvas
_GPU_BATCH = 4  # shares the host's work for a launch; a CPU gains nothing from a batch
_MOUNTING = [key for key in Sensor.model_fields if key != "reflectance_max"]


class ScanOptions(Sensor):
    """What a request may say about its scan, so that unlike sensors can share a server."""

    score: Fraction | None = None
    check: bool = False

    @field_validator("origin", mode="before")
    @classmethod
    def _origin_may_be_text(cls, origin: Any) -> Any:
        return origin.replace(",", " ").split() if isinstance(origin, str) else origin


class Service:
    pipeline: Pipeline  # the first, which the others are like
    networks: dict[str, ServedNetwork]

    def __init__(self, settings: ServerSettings) -> None:
        self.settings, self.metrics, self.ready = settings, Metrics(), False
        self._batch = settings.batch or _GPU_BATCH
        self.model = load_model(settings.model)
        self.identity = identity(self.model)
        self.scan_bytes = _POINT_BYTES * settings.max_points + _HEADER_BYTES
        self.scans, self.tensors = Door(settings.queue), Door(_NETWORK_QUEUE)
        self.metrics.pending.set_function(lambda: self.scans.inside)
        self._batcher: Batcher | None = None
        self._mount = lru_cache(maxsize=256)(self._make_mount)

    def warm_up(self) -> Iterator[None]:
        """Become ready in steps, between which the caller may give up."""
        settings, pipelines = self.settings, []
        for pipeline in self._open_pipelines():
            batch = self._batch if settings.batch or pipeline.backend == "tensorrt" else 1
            for scans in warm_up_batches(pipeline, batch, settings.max_points):
                yield
                detect(pipeline, scans)
            pipelines.append(pipeline)
        self.pipeline, self.networks = pipelines[0], {}
        for name in ("pfe", "rpn"):
            yield
            self.networks[name] = ServedNetwork(
                _engine(self.pipeline, name), settings.max_points + 1
            )
            self.networks[name].warm_up()
        for dtype in (np.float32, np.float64):
            Mount(Sensor(yaw=90), self.model.config).place(np.zeros((1, 4), dtype))
        self._batcher = Batcher(batch, settings.wait_ms, self.metrics)
        for pipeline in pipelines:
            self._batcher.add(pipeline)
        self.ready = True

    def _open_pipelines(self) -> Iterator[Pipeline]:
        settings, backend = self.settings, self.settings.backend
        for gpu in (settings.gpus or (0,)) * settings.streams:
            options = Options(settings.score, settings.threads, gpu, settings.engines, self._batch)
            pipeline = open_pipeline(self.model, backend, settings.precision, options)
            if settings.gpus and pipeline.device == "CPU":
                raise PointPillarsError(f"gpus are given, but {pipeline.backend} runs on the CPU")
            backend = pipeline.backend  # `auto` chooses once
            yield pipeline

    def close(self) -> None:
        if self._batcher:
            self._batcher.close()

    def require_ready(self) -> None:
        if not self.ready:
            raise HTTPException(503, "the server is still warming up", {"retry-after": "1"})

    def tensor_bytes(self, network: str) -> int:
        return self.networks[network].max_bytes + _HEADER_BYTES

    async def detect(self, scan: Array, options: ScanOptions) -> Answer:
        """All that can be wrong with a scan is found here, before it joins others in a batch."""
        assert self._batcher
        config, lowest = self.model.config, self.pipeline.score
        points = host_points(scan, config.encoder.point_columns)
        if len(points) > self.settings.max_points:
            raise HTTPException(
                413,
                f"the scan has {len(points):,} points, and this server takes "
                f"{self.settings.max_points:,}; start it with a larger --max-points",
            )
        if options.score is not None and options.score < lowest:
            raise PointPillarsError(
                f"this server reports scores from {lowest:g}, not {options.score:g}; "
                f"ask for that or more, or start it with --score {options.score:g}"
            )
        if options.origin:  # map coordinates need all their digits until it is taken off
            points = scan[:, : points.shape[1]]
        said: list[str] = []
        trained = config.encoder.max_reflectance
        top = options.reflectance_max or reflectance_scale(points, trained)
        if options.check:
            advice = await asyncio.to_thread(advise, points, options, config, surround=False)
            said += Advice(advice.findings).warnings(flags=True).values()
        elif top not in (trained, options.reflectance_max):
            said.append(f"reflectance was taken to run from 0 to {top:g}; reflectance_max sets it")
        mount = self._mount(
            **{key: getattr(options, key) for key in _MOUNTING}, reflectance_max=top
        )
        try:
            answer = await asyncio.wrap_future(self._batcher.submit(mount.place(points)))
        except Exception as error:
            raise HTTPException(500, f"the detector failed: {error}") from error
        found = answer.found
        if options.score and options.score > lowest:
            # NMS lets no box affect a better one, so this equals a run at the higher threshold.
            found = subset(found, found.scores >= np.float32(options.score))
        return Answer(mount.restore(found), said + answer.warnings)

    def _make_mount(self, **sensor: Any) -> Mount:
        return Mount(Sensor(**sensor), self.model.config)


def _engine(pipeline: Pipeline, network: str) -> Engine:
    """The pipeline's own, where it offers it."""
    own = getattr(pipeline, f"{network}_engine", None)
    return own or pipeline.make_engine(getattr(pipeline.graphs, network))
