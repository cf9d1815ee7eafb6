"""The CUDA pipeline: Numba kernels around two device networks, as one graph launch a batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import onnx

from pointpillars_trt.engines.device import DeviceNetwork
from pointpillars_trt.gpu.device import Device
from pointpillars_trt.gpu.stream import SETUP, pinned
from pointpillars_trt.graphs.device import device_graphs
from pointpillars_trt.graphs.interface import Graphs
from pointpillars_trt.model.folder import Model
from pointpillars_trt.pipeline.base import Options, Pipeline
from pointpillars_trt.pipeline.runner import Bucket, Runner, capacity_for
from pointpillars_trt.pipeline.schedule import BATCHED_POINTS, Scheduler
from pointpillars_trt.pipeline.sources import Source, locate
from pointpillars_trt.pipeline.staging import Stager
from pointpillars_trt.records import Array, Detections, Precision
from pointpillars_trt.stages.pillars import Pillars

# Each has its own backbone engine, made on first need. Other lists run in chunks.
BATCHES = (1, 2, 4, 8)


class CudaPipeline(Pipeline):
    """make_network: for a graph and its batch size. built: pfe, and rpn for each batch size.

    graphs: in place of the usual `device_graphs`.
    """

    def __init__(
        self,
        model: Model,
        backend: str,
        precision: Precision,
        options: Options,
        gpu: Device,
        make_network: Callable[[onnx.ModelProto, int], DeviceNetwork],
        built: tuple[DeviceNetwork, dict[int, DeviceNetwork]] | None = None,
        graphs: Graphs | None = None,
    ) -> None:
        super().__init__(model, backend, precision, options)
        self.graphs = graphs = graphs or device_graphs(model, precision)
        self.make_engine, self._gpu = lambda graph: make_network(graph, 1), gpu
        pfe, backbones = self._networks = built or (make_network(graphs.pfe, 1), {})
        self.library, self.device = pfe.library, gpu.name
        offered, largest = list(backbones) or BATCHES, options.batch or max(backbones, default=1)
        views, score, stager = self.views, self.score, Stager(options.threads)
        batches = [1, *(n // views for n in offered if views < n <= largest and not n % views)]

        def make_runner(batch: int, views: int) -> Runner:
            if (frames := batch * views) not in backbones:
                backbones[frames] = make_network(graphs.rpn, frames)
            return Runner(model, (pfe, backbones[frames]), stager, batch, views, score)

        self._scheduler = Scheduler(gpu, make_runner, batches, views, self._turn)
        with self._scheduler.borrowed(views) as runner:
            runner.bucket(0)  # a GPU that cannot run the networks fails here
        self.engines = {"pfe": pfe, "rpn": backbones.get(1)}

    def detect(self, scans: Sequence[Any], timed: bool = False) -> list[Detections]:
        started, scheduler = perf_counter() if timed else None, self._scheduler
        with self._turn, self._gpu:
            if len(scans) == 1:  # there is nothing to overlap
                source = locate(*self.unpack(scans[0]), self.columns, self._gpu)
                return scheduler.finish(
                    scheduler.start((source,), source.length, started, alone=True)
                )
            sources = [locate(*self.unpack(scan), self.columns, self._gpu) for scan in scans]
            return list(scheduler.overlapped(scheduler.chunks(sources), timed))

    def stream(self, scans: Iterable[Any], timed: bool = False) -> Iterator[Detections]:
        def batches() -> Iterator[list[Source]]:
            for scan in scans:
                with self._gpu:
                    source = locate(*self.unpack(scan), self.columns, self._gpu, borrow=False)
                yield [source]
                if not source.offsets:  # its owner may refill it as soon as we ask for the next
                    yield []

        return self._scheduler.overlapped(batches(), timed)

    def warm_up(self, points: int, timed: bool) -> None:
        for batch in self._scheduler.batches:
            count, most = 0, points if batch == 1 else min(points, BATCHED_POINTS)
            while count < max(most, 1):
                count = capacity_for(count + 1)
                self.detect([self._rehearsal(max(min(count, most), 1))] * batch, timed)

    def buffer(self, points: int) -> Array:
        with SETUP, self._gpu:
            return pinned((points, self.columns), np.float32)[0]

    def gpu_memory(self) -> int:
        pfe, backbones = self._networks
        held = sum(network.memory for network in {pfe, *backbones.values()})
        return held + sum(runner.stream.allocated for runner in self._scheduler.runners)

    def preprocess(self, scan: Any, view: int = 0) -> Pillars:
        with self._gpu:
            source = locate(*self.unpack(scan), self.columns, self._gpu)
        with self._scheduler.borrowed() as runner:
            bucket, download = runner.bucket(source.length), runner.stream.download
            runner.point_at([source._replace(placements=source.placements[view])], bucket)
            runner.preprocess(bucket)
            features, *tables, total = bucket.pillars
            occupied = int(download(total)[0])
            kept = min(occupied, self.model.config.grid.max_pillars)
            cells, starts, counts = (download(table, (kept,)) for table in tables)
            rows = download(features, (1 + counts.sum(), features.shape[2]))
        return Pillars(rows, cells, starts, counts, occupied)

    def pfe(self, pillars: Pillars) -> Array:
        with self._scheduler.borrowed() as runner:
            bucket = _upload(runner, pillars)
            bucket.padder.enqueue(bucket.pillars)
            bucket.encode()
            rows = len(pillars.cells if bucket.padder.tensors else pillars.features)
            return runner.stream.download(bucket.encoded, (rows, self.model.channels)).astype("f4")

    def scatter(self, pillars: Pillars, encoded: Array) -> Array:
        with self._scheduler.borrowed() as runner:
            bucket = _upload(runner, pillars)
            runner.stream.upload(bucket.encoded, encoded)
            runner.stream.clear(runner.canvas.image)
            runner.canvas.enqueue(bucket.pillars, bucket.encoded)
            shape = (*self.model.config.grid.shape, self.model.channels)
            return runner.stream.download(runner.canvas.image, shape).astype("f4")

    def rpn(self, canvas: Array) -> Array:
        with self._scheduler.borrowed() as runner:
            cells = np.flatnonzero(canvas.any(axis=2))[: runner.canvas.drawn.shape[1]]
            runner.stream.upload(runner.canvas.drawn, cells)
            runner.stream.upload(runner.canvas.drawn_count, np.array([len(cells)]))
            runner.stream.upload(runner.canvas.image, canvas)
            runner.backbone.enqueue()
            runner.stream.clear(runner.canvas.image)  # the scatter erases only what it drew itself
            shape = (*self.model.config.head_shape, runner.head.shape[2])
            return runner.stream.download(runner.head, shape).astype("f4")

    def postprocess(self, pillars: Pillars, head: Array) -> Detections:
        with self._scheduler.borrowed() as runner:
            bucket = _upload(runner, pillars)
            runner.stream.upload(runner.head, head)
            runner.selector.enqueue(runner.head, bucket.pillars.cells, bucket.pillars.occupied)
            runner.stream.wait()
            return runner.selector.read(0)[0]


def _upload(runner: Runner, pillars: Pillars) -> Bucket:
    bucket = runner.bucket(len(pillars.features) - 1)
    values = pillars.features, pillars.cells, pillars.starts, pillars.counts, [pillars.occupied]
    for array, value in zip(bucket.pillars, values, strict=True):
        runner.stream.upload(array, np.asarray(value))
    return bucket
