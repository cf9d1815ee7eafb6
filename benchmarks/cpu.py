"""The comparison on a CPU. The rows take turns on each scan, so a busy spell slows them alike."""

from collections import defaultdict
from collections.abc import Iterator
from time import perf_counter

import numpy as np
import onnxruntime

from benchmarks.report import Inputs, Result
from pointpillars_trt import Detector

THREADS = 2
NUMBA_STAGES = ("preprocess", "scatter", "postprocess")


def cpu_results(inputs: Inputs, machine: dict[str, str]) -> Iterator[Result]:
    """Also adds what it runs on to `machine`."""
    machine.update(onnxruntime=onnxruntime.__version__, threads=str(THREADS))
    rows = {
        "eight-input-fp32": ("Eight-input model", inputs.eight_input, "fp32"),
        "standard-fp32": ("Bundled model", inputs.standard, "fp32"),
        "standard-int8": ("Bundled model", inputs.standard, "int8"),
        "lite-fp32": ("Lite model", inputs.lite, "fp32"),
        "lite-int8": ("Lite model", inputs.lite, "int8"),
    }
    running = []
    for name in inputs.chosen(rows):
        title, model, precision = rows[name]
        result = Result(name, f"{title}, {precision.upper()}")
        try:
            detector = Detector(model, "onnxruntime", precision, timed=True, threads=THREADS)
            detector([inputs.scans[0]] * 2)
        except Exception as error:
            result.fail(error)
            yield result
        else:
            running.append((result, detector))

    wall_ms, numba_ms = defaultdict(list), defaultdict(list)
    for scan in inputs.scans:
        for result, detector in running:
            start = perf_counter()
            stages = detector(scan).timings_ms or {}
            wall_ms[result.name].append(1e3 * (perf_counter() - start))
            numba_ms[result.name].append(sum(stages[stage] for stage in NUMBA_STAGES))
    for result, _ in running:
        result.record(wall_ms[result.name])
        result.numba_ms = float(np.median(numba_ms[result.name]))
        yield result
