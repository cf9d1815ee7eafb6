"""The shortest way from one scan to its boxes, for the calls whose latency matters.

Between frames the host's caches are cold, and each Python call then costs about a microsecond.
This does what a lane's `submit` and `collect` do, with all that can be known in advance looked up.
"""

from time import perf_counter
from typing import Any

import numpy as np
from cuda.bindings.driver import (
    cuCtxPopCurrent,
    cuCtxPushCurrent,
    cuGraphLaunch,
    cuStreamSynchronize,
)

from pointpillars_trt.gpu.device import Device, check
from pointpillars_trt.model.config import ModelConfig
from pointpillars_trt.pipeline.base import warn_about_counts
from pointpillars_trt.pipeline.lane import Lane
from pointpillars_trt.records import Detections
from pointpillars_trt.stages.preprocess_cuda import SOURCE

_FLOAT = np.dtype(np.float32)


class Express:
    """Takes float32 arrays that fit the smallest bucket, which are as quick to copy as to ask the
    driver about. Its lane must be idle."""

    def __init__(self, lane: Lane, gpu: Device, config: ModelConfig) -> None:
        bucket = lane.bucket(0)
        self.lane, self._grid, self._context = lane, config.grid, gpu.context
        self._staging, self._address = bucket.staging[0], bucket.staged_at[0]
        self._capacity, self._columns = self._staging.shape
        self._graphs = {timed: lane.graph(bucket, timed).handle for timed in (False, True)}
        self._stream = lane.stream.handle

    def __call__(self, points: Any, timed: bool) -> Detections | None:
        """None if the scan is not of the kind that it takes."""
        started = perf_counter()
        if type(points) is not np.ndarray or points.dtype is not _FLOAT or points.ndim != 2:
            return None
        length, columns = points.shape
        if columns != self._columns or length > self._capacity:
            return None
        self._staging[:length] = points
        SOURCE.pack_into(self.lane.source_table, 0, self._address, length, 4 * columns, 4)
        cuCtxPushCurrent(self._context)
        try:
            staged = perf_counter()
            check(cuGraphLaunch(self._graphs[timed], self._stream))
            check(cuStreamSynchronize(self._stream))
            arrived = perf_counter()
            found, occupied = self.lane.selector.read(0)
            if timed:
                (found,) = self.lane.with_times([found], started, staged, arrived)
        except BaseException:
            cuStreamSynchronize(self._stream)  # the next call overwrites what this one reads
            raise
        finally:
            cuCtxPopCurrent()
        if not 0 < occupied <= self._grid.max_pillars:
            warn_about_counts(length, occupied, self._grid)
        return found
