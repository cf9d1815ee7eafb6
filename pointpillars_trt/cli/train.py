"""`pointpillars train`."""

import math
import os
from pathlib import Path
from typing import Annotated

import typer

from pointpillars_trt.cli.common import err
from pointpillars_trt.errors import PointPillarsError, require
from pointpillars_trt.model.folder import require_vacant, save_model

DEFAULT_STEPS = 20_000


def command(
    folder: Annotated[Path, typer.Argument(metavar="KITTI_DIR", help="Labelled scans.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write.")],
    objects: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Scans to cut objects from. Default: the training scans."),
    ] = None,
    split: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The frames of KITTI_DIR to use.")
    ] = None,
    recipe: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="standard, lite, or a YAML file.")
    ] = "standard",
    steps: Annotated[
        int | None, typer.Option(min=1, help=f"Steps to train for. Default: {DEFAULT_STEPS}.")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(help="Time to train for, not counting the loading.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=0, help="Processes that augment. Default: the cores less two.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train a model on a KITTI-layout folder."""
    require("torch", "train")
    from pointpillars_trt.io.kitti import KittiFolder
    from pointpillars_trt.training.dataset import load_dataset
    from pointpillars_trt.training.loop import Budget, train
    from pointpillars_trt.training.recipe import load_recipe

    if minutes is not None and not 0 < minutes < math.inf:
        raise PointPillarsError(f"--minutes must be a number above zero, not {minutes:g}")
    budget = Budget(steps or math.inf, minutes * 60) if minutes else Budget(steps or DEFAULT_STEPS)
    settings = load_recipe(recipe)
    require_vacant(out)
    scans, cuttings = KittiFolder(folder, split), KittiFolder(objects) if objects else None
    dataset = load_dataset(scans, cuttings, settings)
    out.mkdir(parents=True, exist_ok=True)  # a place that cannot be written fails before the run
    err.print(f"{len(dataset.scenes)} scans, {len(dataset.bank.boxes)} objects to paste")
    if workers is None:
        workers = min(max((os.cpu_count() or 1) - 2, 0), 16)
    save_model(train(dataset, settings, budget, workers, seed, err.print), out)
    err.print(f"wrote {out}")
