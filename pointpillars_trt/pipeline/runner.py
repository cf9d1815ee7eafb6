"""One batch in flight on the GPU: a stream, its buffers, and the graphs captured from it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np

from pointpillars_trt.engines.device import Buffers, DeviceNetwork
from pointpillars_trt.gpu.stream import SETUP, Event, Graph, Scratch, Stream, address_of
from pointpillars_trt.model.folder import Model
from pointpillars_trt.pipeline.base import finished
from pointpillars_trt.pipeline.sources import Source
from pointpillars_trt.pipeline.staging import Stager
from pointpillars_trt.records import MAX_POINTS, STAGES, Detections
from pointpillars_trt.stages.boxes import Selection
from pointpillars_trt.stages.padding_cuda import Padder, aligned
from pointpillars_trt.stages.placement import PIECE, PLACEMENT
from pointpillars_trt.stages.placement_cuda import HEADER, PLACEMENTS
from pointpillars_trt.stages.postprocess_cuda import DeviceSelector
from pointpillars_trt.stages.preprocess_cuda import Preprocessor
from pointpillars_trt.stages.scatter_cuda import DeviceCanvas
from pointpillars_trt.stages.surround import merging
from pointpillars_trt.stages.surround_cuda import ViewFinder

FEWEST_ROWS = 2**15  # holds a KITTI scan cut to the camera's view


def capacity_for(points: int) -> int:
    """Buckets grow fourfold. With the encoder's zero row, each makes a power of two."""
    rows = FEWEST_ROWS
    while rows <= points:
        rows *= 4
    return rows - 1


class Bucket:
    """All that is sized by the number of points: the first two stages, and so the graphs.

    Most of their memory is dead before the backbone starts, so it lies in the backbone's scratch.
    """

    def __init__(self, runner: "Runner", pfe: DeviceNetwork, capacity: int) -> None:
        stream, scratch, model = runner.stream, runner.scratch(), runner.model
        config, frames = model.config, runner.frames
        shape = (capacity, config.encoder.point_columns)
        pinned = [stream.mapped(shape, np.float32) for _ in range(runner.batch)]
        self.staging = [(host.ctypes.data, address_of(device)) for host, device in pinned]
        self.preprocessor = Preprocessor(stream, scratch, config, frames, capacity)
        self.pillars = self.preprocessor.pillars
        self.padder = Padder(stream, config, frames)
        self.graphs: dict[bool, Graph] = {}

        # A point-wise encoder takes the whole batch as rows; a padded one takes a frame a call.
        padded = self.padder.tensors
        rows = aligned(config.grid.max_pillars) if padded else self.pillars.features.shape[1]
        self.encoded = scratch((frames, rows, model.channels), pfe.outputs[0].dtype)
        arrays = *(padded or [self.pillars.features]), self.encoded
        calls = range(frames if padded else 1)
        addresses = [[address_of(a) + call * a.strides[0] for a in arrays] for call in calls]
        buffers = Buffers(1 if padded else frames * rows, addresses)
        self.encode = pfe.bind(stream, buffers, scratch).enqueue


class Runner:
    """`submit` starts `batch` scans, each seen in so many `views`, and `collect` waits for their
    boxes. Its device must be current in both."""

    def __init__(
        self,
        model: Model,
        networks: Sequence[DeviceNetwork],
        stager: Stager,
        batch: int,
        views: int,
        score: float,
    ) -> None:
        self._stager = stager
        self.model, self.batch, self.views, self.frames = model, batch, views, batch * views
        self.stream = stream = Stream()
        (self._pfe, rpn), config, frames = networks, model.config, self.frames
        head, selection = config.detection_head, config.selection
        self.canvas = DeviceCanvas(
            stream, config, frames, model.channels, rpn.inputs[0].dtype, rpn.reads_empty_cells
        )
        shape = (frames, head.shape[0] * head.shape[1], sum(head.channels.values()))
        self.head = stream.zeros(shape, rpn.outputs[0].dtype)
        addresses = [address_of(self.canvas.image), address_of(self.head)]
        occupied = self.canvas.drawn, self.canvas.drawn_count
        self.backbone = rpn.bind(stream, Buffers(frames, [addresses], occupied))

        scratch = self.scratch()
        finder = head.device_finder(stream, frames, score, selection.per_class)
        self.selector = self._last = DeviceSelector(
            stream, scratch, finder, Selection.of(config), config.classes, frames
        )
        if views > 1:
            self._views = ViewFinder(stream, self.selector.results)
            self._last = DeviceSelector(
                stream, scratch, self._views, merging(config), config.classes, batch
            )
        table, self._sources = stream.mapped((batch, PLACEMENTS + views * PLACEMENT), np.float64)
        scales, self._scales = stream.mapped((frames, 4), np.float64)
        # A memoryview gives plain numbers, and faster.
        self._table, self._scale_of = [r.data for r in table], [r.data for r in scales[::views]]
        stamps, on_device = stream.mapped((MAX_POINTS // PIECE + 1,), np.int64)
        self._stamps, self._device_stamps = stamps.ctypes.data, address_of(on_device)
        self._placed: list[Any] = [None] * batch
        self._buckets: dict[int, Bucket] = {}
        self._events = [Event() for _ in range(len(STAGES) + 1)]
        self._scans: Sequence[Source] = ()
        self._clock: tuple[float, float] | None = None

    def scratch(self) -> Scratch:
        """The backbone's working memory, for the stages before it or for the one after."""
        return Scratch(self.stream, self.backbone.scratch)

    def _enqueue(self, bucket: Bucket, lap: Callable[[], None] = lambda: None) -> None:
        """The five stages. This runs once to be captured, not for each frame."""
        lap()
        self.preprocess(bucket, in_order=self.model.config.grid.max_points > 0)
        bucket.padder.enqueue(bucket.pillars)
        lap()
        bucket.encode()
        lap()
        self.canvas.enqueue(bucket.pillars, bucket.encoded)
        lap()
        self.backbone.enqueue()
        lap()
        self.selector.enqueue(self.head, bucket.pillars.cells, bucket.pillars.occupied)
        if self.views > 1:
            self._last.enqueue(self._views.rows, None, self._views.occupied)
        lap()

    def preprocess(self, bucket: Bucket, in_order: bool = True) -> None:
        bucket.preprocessor.enqueue(self._sources, self._scales, in_order)

    def bucket(self, points: int) -> Bucket:
        capacity = capacity_for(points)
        if capacity not in self._buckets:
            with SETUP, self.stream.freeing_on_failure():
                bucket = Bucket(self, self._pfe, capacity)
                for row in self._table:
                    HEADER.pack_into(row, 0, *[0] * PLACEMENTS)
                self._enqueue(bucket)  # on empty scans, to compile and load every kernel
                self.stream.wait()
            self._buckets[capacity] = bucket
        return self._buckets[capacity]

    def _capture(self, bucket: Bucket, timed: bool) -> Graph:
        events = iter(self._events)

        def lap() -> None:
            if timed:
                self.stream.record(next(events))

        with SETUP:
            return self.stream.capture(lambda: self._enqueue(bucket, lap))

    def point_at(self, scans: Sequence[Source], bucket: Bucket, alone: bool = False) -> None:
        """Tell the first kernel where each scan is, copying those that it cannot reach.

        alone: as for `submit`. The copy may then be unfinished.
        """
        self._scans = scans  # and keep them alive
        stamps = self._stamps if alone else 0
        for index, scan in enumerate(scans):
            address, length, row, column, array, _, placed, offsets, producer = scan
            stamp = 0
            if offsets:
                target, on_device = bucket.staging[index]
                stamp = self._stager.copy(array, address, offsets, target, stamps)
                address = on_device
            elif producer:
                self.stream.follow(producer)
            HEADER.pack_into(
                self._table[index], 0, address, length, row, column, self._device_stamps, stamp
            )
            if placed is not self._placed[index]:
                self._table[index][PLACEMENTS:], self._placed[index] = placed.ravel().data, placed

    def submit(
        self, scans: Sequence[Source], points: int, started: float | None, alone: bool
    ) -> None:
        """points: of the largest. started: by `perf_counter`, if the scans are to be timed.

        alone: it is one scan, and the GPU has no other to work on. Its graph is then launched
        during the copy, and waits for each piece.
        """
        bucket, timed = self.bucket(points), started is not None
        if timed not in bucket.graphs:
            bucket.graphs[timed], started = self._capture(bucket, timed), started and perf_counter()
        try:
            self.point_at(scans, bucket, alone)
            self._clock = (started, perf_counter()) if started else None
            self.stream.replay(bucket.graphs[timed])
        finally:
            self._stager.finish()

    def collect(self) -> list[Detections]:
        scans, config, results = self._scans, self.model.config, []
        self.stream.wait()
        arrived, self._scans = perf_counter(), ()
        for index, scan in enumerate(scans):
            found, occupied = self._last.read(index)
            scale = self._scale_of[index]
            results.append(finished(found, scan.mount, scan.length, occupied, scale, config))
        if not self._clock:
            return results
        # The host's work before the launch counts as preprocess, and after it as postprocess.
        (started, staged), done = self._clock, perf_counter()
        times = [end.ms_since(start) for start, end in pairwise(self._events)]
        times[0] += 1e3 * (staged - started)
        times[-1] += 1e3 * (done - arrived)
        times.append(1e3 * (done - started))
        shares = dict(zip((*STAGES, "total"), [ms / self.batch for ms in times], strict=True))
        return [replace(found, timings_ms=dict(shares)) for found in results]
