"""The comparison on a GPU: host wall time from an array to its boxes."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from time import perf_counter, sleep
from typing import Any, NamedTuple

import numpy as np

from benchmarks.report import SENSOR, Inputs, Result, everywhere
from pointpillars_trt import Detector
from pointpillars_trt.model.folder import load_model
from pointpillars_trt.records import Array, Detections

# Enough for a 99th percentile, however slow the row.
MIN_FRAMES = 300
# Our rows take this many turns, so that a busy spell on the host slows them alike.
TURNS = 10
# A stream or a list holds the scans this many times, which makes whole batches of eight.
REPEATS = 8
# Long enough for the cores and the GPU to fall idle, as they do between a sensor's scans.
PAUSE_S = 0.01
# A PointCloud2 with PCL's padding.
CLOUD = np.dtype(
    {
        "names": ["x", "y", "z", "intensity", "ring"],
        "formats": ["f4"] * 4 + ["u2"],
        "offsets": [0, 4, 8, 16, 20],
        "itemsize": 32,
    }
)

# One pass over a row's scans, giving each one's result as soon as it is on the host.
Pass = Callable[[], Iterable[Any]]
References = dict[tuple[str, int], list[Detections]]


class Row(NamedTuple):
    """latency: the gaps between results are each one frame's time. boxes: it should find those of
    a plain detector. pause: seconds of rest before each frame, which are not counted."""

    title: str
    start: Callable[[str, list[Array]], Pass]
    model: str
    scans: list[Array]
    latency: bool = True
    boxes: bool = True
    pause: float = 0


def our_rows(inputs: Inputs) -> dict[str, Row]:
    standard, uncut = (inputs.standard, inputs.scans), (inputs.standard, inputs.uncut)
    mixed = inputs.standard, inputs.uncut and inputs.scans + inputs.uncut
    mounted, surround = partial(_ours, sensor=SENSOR), partial(_ours, surround=True)
    onnxruntime = partial(_ours, backend="onnxruntime-cuda")
    return {
        "standard": Row("Bundled model, FP16", _ours, *standard),
        "uncut-array": Row("Uncut scans in ordinary arrays", _ours, *uncut),
        "uncut-sensor": Row("The same with a sensor's mounting", mounted, *uncut, boxes=False),
        "uncut-surround": Row("The same all round", surround, *uncut, boxes=False),
        "uncut-structured": Row("The same as PointCloud2 records", _structured, *uncut),
        "uncut-pinned": Row("The same in pinned memory", pinned, *uncut),
        "uncut-device": Row("The same in GPU memory", _on_device, *uncut),
        "paced": Row("Cut scans, 10 ms apart", _ours, *standard, pause=PAUSE_S),
        "paced-uncut": Row("Uncut scans, 10 ms apart", _ours, *uncut, pause=PAUSE_S),
        "onnxruntime": Row("ONNX Runtime on the GPU, FP16", onnxruntime, *standard),
        "onnxruntime-uncut": Row("The same on uncut scans", onnxruntime, *uncut),
        "lite": Row("Lite model, FP16", _ours, inputs.lite, inputs.scans),
        "lite-uncut": Row("The same on uncut scans", _ours, inputs.lite, inputs.uncut),
        "around": Row("All-round model on uncut scans, FP16", _ours, "around", inputs.uncut),
        "eight-input": Row("Eight-input model, FP16", _ours, inputs.eight_input, inputs.scans),
        "stream": Row("Bundled model, streaming", _stream, *standard, latency=False),
        "stream-uncut": Row("The same on uncut scans", _stream, *uncut, latency=False),
        "stream-mixed": Row("The same on both kinds", _stream, *mixed, latency=False),
        "list": Row("Bundled model, a list", partial(_list, 1), *standard, latency=False),
        "batch": Row("The same in batches of eight", partial(_list, 8), *standard, latency=False),
    }


def sparse_rows(inputs: Inputs) -> dict[str, Row]:
    """Each follows the same work on TensorRT."""
    cases: dict[str, tuple[str, Callable[..., Pass], str, list[Array]]] = {
        "standard": ("Bundled model", _ours, inputs.standard, inputs.scans),
        "uncut": ("Uncut scans in pinned memory", pinned, inputs.standard, inputs.uncut),
        "lite": ("Lite model", _ours, inputs.lite, inputs.scans),
        "around": ("All-round model, pinned memory", pinned, "around", inputs.uncut),
        "full": ("Pillars all over the grid", _ours, inputs.standard, [everywhere()]),
    }
    rows = {}
    for name, (title, start, model, scans) in cases.items():
        sparse = partial(start, backend="sparse")
        rows[f"sparse-{name}-tensorrt"] = Row(f"{title}, TensorRT", start, model, scans)
        rows[f"sparse-{name}"] = Row("The same, sparse", sparse, model, scans)
    return rows


def baseline_rows(inputs: Inputs) -> dict[str, Row]:
    standard, eight_input = (inputs.standard, inputs.scans), (inputs.eight_input, inputs.scans)
    rows = {
        "recipe": Row("The usual recipe: eight-input model, FP32, PyCUDA", _recipe, *eight_input)
    }
    for mode, title in (
        ("eager", "PyTorch, eager FP32"),
        ("graph", "PyTorch, FP16, channels last, CUDA graph"),
        ("fused", "The same with cuDNN's fused ReLU"),
    ):
        rows[f"torch-{mode}"] = Row(title, partial(_torch, mode), *standard)
        alone = partial(_torch_backbone, mode)
        rows[f"backbone-{mode}"] = Row("Its backbone alone", alone, *standard, boxes=False)
    return rows


def gpu_results(inputs: Inputs, machine: dict[str, str], seconds: float) -> Iterator[Result]:
    """Also adds what it runs on to `machine`."""
    from pointpillars_trt.engines.tensorrt.build import library
    from pointpillars_trt.gpu.device import Device

    device = Device()
    ours, baselines = our_rows(inputs) | sparse_rows(inputs), baseline_rows(inputs)
    rows = {name: row for name, row in (ours | baselines).items() if row.scans}
    rows = {name: rows[name] for name in inputs.chosen(rows)}
    machine.update(gpu=device.name, tensorrt=library().name)

    def free_mb() -> float:
        gc.collect()
        return device.free_memory() / 1e6

    # The baselines come last and one by one, since a failed capture spoils every later row.
    groups = [[name for name in rows if name in ours], *([n] for n in rows if n in baselines)]
    references: References = {}
    for names in groups:
        yield from run_rows({name: rows[name] for name in names}, seconds, free_mb, references)
        for module in "onnxruntime", "torch":
            if module in sys.modules:
                machine[module] = sys.modules[module].__version__


def run_rows(
    rows: dict[str, Row], seconds: float, free_mb: Callable[[], float], references: References
) -> list[Result]:
    """Warm each up, compare its boxes with a plain detector's, and time them all in turns."""
    results, running = [Result(name, row.title) for name, row in rows.items()], []
    for result, row in zip(results, rows.values(), strict=True):
        try:
            running.append((result, row, _warm_up(row, result, free_mb, references), list[float]()))
        except Exception as error:
            result.fail(error)
    for turn in range(1, TURNS + 1):
        for _, row, one_pass, times_ms in running:
            end = perf_counter() + seconds / TURNS
            while len(times_ms) < MIN_FRAMES * turn / TURNS or perf_counter() < end:
                times_ms += _time(one_pass, row.pause)
    for result, row, _, times_ms in running:
        result.record(times_ms, row.latency)
    return results


def _warm_up(
    row: Row, result: Result, free_mb: Callable[[], float], references: References
) -> Pass:
    free = free_mb()
    one_pass = row.start(row.model, row.scans)
    found = list(one_pass())[: len(row.scans)]
    if "torch" not in sys.modules:  # once it is, its memory pool would count too
        result.gpu_mb = free - free_mb()
    key = row.model, id(row.scans)
    if row.start is _ours:
        references[key] = found
    elif row.boxes:
        if key not in references:
            references[key] = list(_ours(row.model, row.scans)())
        result.compare(references[key], found)
    return one_pass


def _time(one_pass: Pass, pause: float) -> Iterator[float]:
    start = perf_counter()
    for _ in one_pass():
        yield 1e3 * (perf_counter() - start)
        if pause:
            sleep(pause)
        start = perf_counter()


def _detector(model: str, backend: str = "tensorrt", **options: Any) -> Detector:
    return Detector(model, backend, "fp16", **options)


def _ours(model: str, scans: list[Any], **options: Any) -> Pass:
    return partial(map, _detector(model, **options), scans)


def _stream(model: str, scans: list[Array]) -> Pass:
    return partial(_detector(model).stream, scans * REPEATS)


def _list(batch: int, model: str, scans: list[Array]) -> Pass:
    detector = _detector(model, batch=batch)
    return lambda: detector(scans * REPEATS)


def _structured(model: str, scans: list[Array]) -> Pass:
    clouds = [np.zeros(len(scan), CLOUD) for scan in scans]
    for cloud, scan in zip(clouds, scans, strict=True):
        cloud["x"], cloud["y"], cloud["z"], cloud["intensity"] = scan.T
    return _ours(model, clouds)


def pinned(model: str, scans: list[Array], **options: Any) -> Pass:
    detector = _detector(model, **options)
    buffers = [detector.buffer(len(scan)) for scan in scans]
    for buffer, scan in zip(buffers, scans, strict=True):
        buffer[:] = scan
    return partial(map, detector, buffers)


def _on_device(model: str, scans: list[Array]) -> Pass:
    from pointpillars_trt.gpu.compiler import cuda

    return _ours(model, [cuda.to_device(scan) for scan in scans])


def _recipe(model: str, scans: list[Array]) -> Pass:
    from benchmarks.recipe import PyCudaEngine, Recipe

    return partial(map, Recipe(load_model(model), PyCudaEngine), scans)


def _torch(mode: str, model: str, scans: list[Array]) -> Pass:
    from benchmarks.pytorch import TorchDetector

    return partial(map, TorchDetector(load_model(model), mode, max(map(len, scans))), scans)


def _torch_backbone(mode: str, model: str, scans: list[Array]) -> Pass:
    from benchmarks.pytorch import backbone_alone

    run = backbone_alone(load_model(model), mode, scans[0])
    return lambda: (run() for _ in scans)
