"""The timing table: each backend and precision, with its speed and what that costs in accuracy."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from time import perf_counter
from typing import Literal

from pointpillars_trt.bench.timing import (
    BatchTiming,
    Timing,
    levels_off,
    time_batches,
    time_frames,
)
from pointpillars_trt.diagnose import machine
from pointpillars_trt.drift.check import DriftReport, Verdict, check_reference
from pointpillars_trt.drift.reference import Reference, record_reference
from pointpillars_trt.drift.workload import Notes
from pointpillars_trt.engines.remote import check_url
from pointpillars_trt.errors import BackendUnavailable, PointPillarsError
from pointpillars_trt.files import Section
from pointpillars_trt.io.datasets.kitti import KittiFolder
from pointpillars_trt.model.folder import Model
from pointpillars_trt.pipeline.backends import BACKENDS, open_pipeline
from pointpillars_trt.pipeline.base import Options, Pipeline
from pointpillars_trt.pipeline.sides import PRECISIONS, Side
from pointpillars_trt.records import Scan
from pointpillars_trt.sensor.settings import Sensor

Choice = tuple[str, str | None]  # a backend, and a precision or None for its default

BASELINE = ("onnxruntime", "fp32")
GPU_BASELINE = "onnxruntime-cuda"
MAX_SCANS = 256  # all are held in memory, so that no time goes on reading them
FEWEST_IF_CUT = 50  # boxes. A row is no gate, and this many can show that under 6% change


class Row(Timing, Side):
    speedup: float  # over the baseline
    gpu_speedup: float | None = None  # over GPU_BASELINE's row, on its GPU and at its precision
    verdict: Literal["reference"] | Verdict
    drift: DriftReport | None  # against the baseline
    build_s: float  # making the engines, or loading them from the cache
    host_memory_mib: float | None
    gpu_memory_mib: float
    sweep: list[BatchTiming]
    levels_off: int | None


class Unavailable(Section):
    backend: str
    precision: str | None  # None for all of them
    reason: str


class BenchReport(Section):
    format_version: Literal[1] = 1
    model: str
    scans: int
    mean_points: int
    sensor: Sensor = Sensor()
    surround: bool = False
    load_s: float  # reading and checking the model's files
    baseline_ms: float
    machine: machine.Machine
    rows: list[Row]
    unavailable: list[Unavailable]


def choose_rows(backends: Sequence[str], precisions: Sequence[str]) -> list[Choice]:
    """Everything on offer, narrowed to the names given. PyTorch is for checking, not for speed."""
    if unknown := set(precisions) - set(PRECISIONS):
        raise PointPillarsError(
            f"unknown precision {min(unknown)!r}; choose {', '.join(PRECISIONS)}"
        )
    rows: list[Choice] = []
    for name in backends or [name for name in BACKENDS if name != "torch"]:
        if name in BACKENDS:
            offered = [known for known in PRECISIONS if known in BACKENDS[name].precisions]
            rows += [(name, precision) for precision in precisions or offered]
        elif name == "auto" or "://" in name:
            if name != "auto":
                check_url(name)  # before a report can show it
            rows += [(name, precision) for precision in precisions] or [(name, None)]
        else:
            raise PointPillarsError(f"unknown backend {name!r}; choose auto, {', '.join(BACKENDS)}")
    return list(dict.fromkeys(rows))


class Bench:
    """`seconds` bounds each of a row's timing, drift check and sweep."""

    def __init__(
        self,
        model: Model,
        scans: Iterable[Scan],
        options: Options,
        seconds: float,
        labels: KittiFolder | None,
        progress: Callable[[str], None],
    ) -> None:
        remaining = iter(scans)
        self.model, self.scans, self.labels = model, list(islice(remaining, MAX_SCANS)), labels
        if next(remaining, None):
            progress(f"Only the first {MAX_SCANS} scans are used.")
        self.notes = Notes()
        self.options, self.seconds, self.progress = options, seconds, progress
        # Both come from the first row measured, and serve all the others.
        self.reference: Reference | None = None
        self.baseline_ms = 0.0

    def run(
        self, wanted: Sequence[Choice], batches: Sequence[int], name: str, load_s: float
    ) -> BenchReport:
        """The baseline is measured even when it is not wanted as a row."""
        baseline = self._measure(*BASELINE, batches if BASELINE in wanted else ())
        results = [baseline if key == BASELINE else self._measure(*key, batches) for key in wanted]
        rows = [result for result in results if isinstance(result, Row)]
        unavailable = list(_by_cause([r for r in results if isinstance(r, Unavailable)], rows))
        if not rows:
            raise BackendUnavailable("; ".join(f"{u.backend}: {u.reason}" for u in unavailable))
        return BenchReport(
            model=name,
            scans=len(self.scans),
            mean_points=sum(len(scan.points) for scan in self.scans) // len(self.scans),
            sensor=self.options.sensor,
            surround=self.options.surround,
            load_s=load_s,
            baseline_ms=self.baseline_ms,
            machine=machine.describe_machine(),
            rows=[_beside_gpu_baseline(row, rows) for row in rows],
            unavailable=unavailable,
        )

    def _measure(
        self, backend: str, precision: str | None, batches: Sequence[int]
    ) -> Row | Unavailable:
        gc.collect()  # the last row's engines are not this row's memory
        machine.reset_peak_memory()
        reads_engines = backend in ("auto", "tensorrt")
        options = self.options if reads_engines else replace(self.options, engines=None)
        start = perf_counter()
        try:
            pipeline = open_pipeline(self.model, backend, precision, options)
        except PointPillarsError as error:
            if self.reference is None:
                raise
            return Unavailable(backend=backend, precision=precision, reason=str(error))
        return self._row(pipeline, perf_counter() - start, batches)

    def _row(self, pipeline: Pipeline, build_s: float, batches: Sequence[int]) -> Row:
        self.progress(f"measuring {pipeline.backend} {pipeline.precision}")
        points = [scan.points for scan in self.scans]
        timing = time_frames(pipeline, points, self.seconds)
        host_memory, gpu_memory = machine.peak_memory_mib(), pipeline.gpu_memory() / 2**20
        self.baseline_ms = self.baseline_ms or timing.timings_ms["total"]
        if self.reference is None:
            self.reference = record_reference(pipeline, self.scans, self.seconds, self.notes)
            drift = None
        else:
            drift = check_reference(
                self.reference, pipeline, self.seconds, self.notes, None, self.labels, FEWEST_IF_CUT
            )
        sweep = list(time_batches(pipeline, points, batches, self.seconds, timing.fps))
        return Row(
            **dict(Side.of(pipeline)),
            **dict(timing),
            speedup=self.baseline_ms / timing.timings_ms["total"],
            verdict="reference" if drift is None else drift.verdict,
            drift=drift,
            build_s=build_s,
            host_memory_mib=host_memory,
            gpu_memory_mib=gpu_memory,
            sweep=sweep,
            levels_off=levels_off(sweep),
        )


def _beside_gpu_baseline(row: Row, rows: Sequence[Row]) -> Row:
    """All rows but a server's run on one GPU, whatever name each backend has for it."""
    peers = (p for p in rows if (p.backend, p.precision) == (GPU_BASELINE, row.precision))
    peer = next(peers, None)
    if peer is None or row.device == "CPU" or "://" in row.backend:
        return row
    ratio = peer.timings_ms["total"] / row.timings_ms["total"]
    return row.model_copy(update={"gpu_speedup": ratio})


def _by_cause(entries: Sequence[Unavailable], rows: Sequence[Row]) -> Iterator[Unavailable]:
    """A backend that fails at every precision for one reason is listed once."""
    for backend in dict.fromkeys(entry.backend for entry in entries):
        own = [entry for entry in entries if entry.backend == backend]
        if len({entry.reason for entry in own}) == 1 < len(own) and all(
            row.backend != backend for row in rows
        ):
            own = [own[0].model_copy(update={"precision": None})]
        yield from own
