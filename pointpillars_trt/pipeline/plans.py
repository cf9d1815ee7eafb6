"""A folder of engines built ahead of time: pfe.plan, rpn.plan and engines.yaml."""

import hashlib
from pathlib import Path
from typing import Literal

from pointpillars_trt.engines.tensorrt_build import Profile, build_plan, library
from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.files import Section, read_settings, write_atomic, write_settings
from pointpillars_trt.model.device_graphs import device_graphs
from pointpillars_trt.model.folder import Model
from pointpillars_trt.records import Precision

# The rows of a point-wise encoder, over a whole batch. The largest holds MAX_POINTS.
POINT_ROWS = Profile(1, 2**15, 2**23)


class Manifest(Section):
    """What a plan cannot say about itself. `model` and `plans` are SHA-256 digests."""

    format_version: Literal[1]
    precision: Precision
    library: str
    model: str
    plans: dict[Literal["pfe", "rpn"], str]


def read_manifest(folder: Path) -> Manifest:
    return read_settings(Manifest, folder / "engines.yaml")


def write_plans(
    model: Model,
    precision: Precision,
    folder: Path,
    batches: Profile,
    workspace_mb: int | None = None,
    gpu: bool = True,
) -> None:
    """With `gpu`, the current GPU is the target."""
    graphs = device_graphs(model, precision)
    pfe = build_plan(graphs.pfe, POINT_ROWS, workspace_mb, gpu)
    rpn = build_plan(graphs.rpn, batches, workspace_mb, gpu)
    write_atomic(folder / "pfe.plan", pfe)
    write_atomic(folder / "rpn.plan", rpn)
    manifest = Manifest(
        format_version=1,
        precision=precision,
        library=library().name,
        model=_model_digest(model),
        plans={"pfe": _digest(pfe), "rpn": _digest(rpn)},
    )
    write_settings(manifest, folder / "engines.yaml")


def read_plans(folder: Path, model: Model, precision: Precision) -> list[bytes]:
    """The plans of pfe and rpn, once they are known to be whole and to be this model's."""
    manifest = read_manifest(folder)
    if manifest.model != _model_digest(model):
        raise PointPillarsError(f"the engines in {folder} were built from another model")
    if manifest.precision != precision:
        raise PointPillarsError(
            f"the engines in {folder} are {manifest.precision}, not {precision}"
        )
    plans = []
    for name in ("pfe", "rpn"):
        path = folder / f"{name}.plan"
        plans.append(path.read_bytes() if path.is_file() else b"")
        if _digest(plans[-1]) != manifest.plans.get(name):
            raise PointPillarsError(f"{path} is missing or damaged; run `pointpillars build` again")
    return plans


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _model_digest(model: Model) -> str:
    return _digest(model.pfe.SerializeToString() + model.rpn.SerializeToString())
