"""One queue of scans, and a thread for each pipeline that takes them from it in batches."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import NamedTuple

import numpy as np

from pointpillars_trt.pipeline.base import Pipeline
from pointpillars_trt.records import Array, Detections
from pointpillars_trt.serve.metrics import Metrics
from pointpillars_trt.serve.thread_warnings import detect

# On a GPU a batch has the buffers of its largest scan for every frame, so larger scans run alone.
_BATCHED_POINTS = 2**17 - 1


class Answer(NamedTuple):
    found: Detections
    warnings: list[str]


class _Job(NamedTuple):
    points: Array
    queued: float
    future: "Future[Answer]"


class Batcher:
    """Use it inside `warnings_by_thread`."""

    def __init__(self, batch: int, wait_ms: float, metrics: Metrics) -> None:
        self._batch, self._wait, self._metrics = batch, wait_ms / 1e3, metrics
        self._queue: SimpleQueue[_Job | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._gathering = threading.Lock()  # or idle threads would each hold part of one batch

    def add(self, pipeline: Pipeline) -> None:
        self._threads.append(threading.Thread(target=self._work, args=[pipeline], daemon=True))
        self._threads[-1].start()

    def submit(self, points: Array) -> "Future[Answer]":
        job = _Job(points, perf_counter(), Future())
        self._queue.put(job)
        return job.future

    def close(self) -> None:
        """Finish what is queued."""
        self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self, pipeline: Pipeline) -> None:
        while jobs := self._gather():
            jobs = [job for job in jobs if job.future.set_running_or_notify_cancel()]
            if small := [job for job in jobs if len(job.points) <= _BATCHED_POINTS]:
                self._run(pipeline, small)
            for job in jobs:
                if len(job.points) > _BATCHED_POINTS:
                    self._run(pipeline, [job])

    def _gather(self) -> list[_Job]:
        """The next job, and those that come before it has waited long enough. Empty at the end."""
        jobs: list[_Job] = []
        with self._gathering, suppress(Empty):
            while len(jobs) < self._batch:
                left = max(jobs[0].queued + self._wait - perf_counter(), 0) if jobs else None
                if (job := self._queue.get(timeout=left)) is None:
                    self._queue.put(None)  # for the other threads
                    break
                jobs.append(job)
        return jobs

    def _run(self, pipeline: Pipeline, jobs: Sequence[_Job]) -> None:
        started, failure = perf_counter(), None
        try:
            results, said = detect(pipeline, [job.points for job in jobs])
        except Exception as error:
            failure = error
        if len(jobs) > 1 and (failure or said):  # neither says which scan it is about
            for job in jobs:
                self._run(pipeline, [job])
        elif failure:
            jobs[0].future.set_exception(failure)
        else:
            self._metrics.batch.observe(len(jobs))
            for job, found in zip(jobs, results, strict=True):
                waited = 1e3 * (started - job.queued)
                self._metrics.observe({"queue": waited, **(found.timings_ms or {})})
                job.future.set_result(Answer(found, said))


def warm_up_batches(pipeline: Pipeline, batch: int, max_points: int) -> Iterator[list[Array]]:
    """Batches that make a pipeline build all that a `Batcher` can ask of it.

    TensorRT has an engine for each doubling of the batch, and a graph for each size of scan.
    """
    config = pipeline.model.config
    points = np.zeros((1000, config.encoder.point_columns), np.float32)
    points[:, :3] = np.linspace(config.grid.range[:3], config.grid.range[3:], len(points))
    yield [points]
    for size in (2**power for power in range(batch.bit_length())):
        count = max_points if size == 1 else min(max_points, _BATCHED_POINTS)
        while pipeline.backend == "tensorrt" and count:
            yield [np.resize(points, (count, points.shape[1]))] * size
            count = count // 2 if count > 2**14 else 0
