"""`pointpillars infer`."""

import json
import warnings
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from pointpillars_trt.cli import common
from pointpillars_trt.detector import Detector
from pointpillars_trt.io.results import frame_record
from pointpillars_trt.io.scans import SAMPLE, iter_scans


def command(
    scans: Annotated[list[Path] | None, typer.Argument(help="Default: a synthetic sample.")] = None,
    bins: Annotated[list[Path] | None, typer.Option("--bin", help="A scan, as an option.")] = None,
    model: common.ModelOption = "standard",
    backend: common.BackendOption = "auto",
    precision: common.PrecisionOption = None,
    score: common.ScoreOption = None,
    engines: common.EnginesOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Print the boxes in each scan, and the time of each stage."""
    paths = [*(scans or []), *(bins or [])]
    if not paths:
        common.err.print("No scan given: using the sample, a synthetic street.")
    detector = Detector(model, backend, precision, score=score, timed=True, engines=engines)
    for index, scan in enumerate(iter_scans(paths or [SAMPLE])):
        if not index:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                detector(scan.points)
        found = detector(scan.points)
        record = frame_record(scan.frame, detector.backend, detector.precision, found)
        if as_json:
            print(json.dumps(record))
            continue
        table = Table("label", "score", "x", "y", "z", "length", "width", "height", "yaw", box=None)
        for label, value, box in zip(found.labels, found.scores, found.boxes, strict=True):
            table.add_row(label, *(f"{number:.2f}" for number in (value, *box)))
        common.out.print(f"{scan.frame}: {detector.backend} {detector.precision}", table)
        common.out.print(*(f"{stage} {ms:.2f} ms" for stage, ms in record["timings_ms"].items()))
