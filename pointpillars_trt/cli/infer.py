"""`pointpillars infer`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pointpillars_trt.cli import common
from pointpillars_trt.detector import Detector
from pointpillars_trt.io.results import frame_record
from pointpillars_trt.io.scans import SAMPLE, read_points


def command(
    scans: Annotated[list[Path] | None, typer.Argument(help="Default: a synthetic sample.")] = None,
    bins: Annotated[list[Path] | None, typer.Option("--bin", help="A scan, as an option.")] = None,
    model: common.ModelOption = "standard",
    backend: common.BackendOption = "auto",
    precision: common.PrecisionOption = None,
    score: common.ScoreOption = None,
    engines: common.EnginesOption = None,
) -> None:
    """Print the boxes in each scan, and the time of each stage."""
    paths = [*(scans or []), *(bins or [])] or [SAMPLE]
    detector = Detector(model, backend, precision, score=score, timed=True, engines=engines)
    for path, found in zip(paths, detector.stream(map(read_points, paths)), strict=True):
        print(json.dumps(frame_record(path.stem, detector.backend, detector.precision, found)))
