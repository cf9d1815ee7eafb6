"""OpenPCDet's nuScenes CenterPoint-pillar network at full size, with seeded random weights.

    python -m benchmarks.centerpoint OUT

This writes the checkpoint, its config, the imported model and some scans of ten sweeps. It then
times each GPU backend on them from pinned memory.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
import typer
import yaml

from benchmarks.gpu import Row, pinned, run_rows
from benchmarks.report import Report
from pointpillars_trt.convert.importer import import_model
from pointpillars_trt.gpu.device import Device
from pointpillars_trt.model.folder import save_model
from pointpillars_trt.records import Array
from pointpillars_trt.simulation.scan import simulate
from pointpillars_trt.simulation.scanner import Scanner

POINTS, SWEEPS, SCANS = 250_000, 10, 8
GROUPS = [
    ["car"],
    ["truck", "construction_vehicle"],
    ["bus", "trailer"],
    ["barrier"],
    ["motorcycle", "bicycle"],
    ["pedestrian", "traffic_cone"],
]
BRANCHES = {"center": 2, "center_z": 1, "dim": 3, "rot": 2, "vel": 2}
_HEAT_BIAS = -3.0  # some hundreds of cells then pass the threshold, as in a busy street


def config() -> dict[str, Any]:
    nms = {"NMS_TYPE": "nms_gpu", "NMS_THRESH": 0.2, "NMS_PRE_MAXSIZE": 1000}
    head = {
        "NAME": "CenterHead",
        "CLASS_NAMES_EACH_HEAD": GROUPS,
        "SEPARATE_HEAD_CFG": {"HEAD_ORDER": list(BRANCHES)},
        "TARGET_ASSIGNER_CONFIG": {"FEATURE_MAP_STRIDE": 4},
        "POST_PROCESSING": {
            "SCORE_THRESH": 0.1,
            "POST_CENTER_LIMIT_RANGE": [-61.2, -61.2, -10, 61.2, 61.2, 10],
            "MAX_OBJ_PER_SAMPLE": 500,
            "NMS_CONFIG": {**nms, "NMS_POST_MAXSIZE": 83},
        },
    }
    voxels = {"NAME": "transform_points_to_voxels_placeholder", "VOXEL_SIZE": [0.2, 0.2, 8]}
    data = {
        "POINT_CLOUD_RANGE": [-51.2, -51.2, -5, 51.2, 51.2, 3],
        "POINT_FEATURE_ENCODING": {"used_feature_list": ["x", "y", "z", "intensity", "timestamp"]},
        "MAX_SWEEPS": SWEEPS,
        "DATA_PROCESSOR": [voxels],
    }
    backbone = {"LAYER_STRIDES": [2, 2, 2], "UPSAMPLE_STRIDES": [0.5, 1, 2]}
    model = {"VFE": {"NAME": "DynPillarVFE"}, "BACKBONE_2D": backbone, "DENSE_HEAD": head}
    return {"CLASS_NAMES": list(chain(*GROUPS)), "DATA_CONFIG": data, "MODEL": model}


def tensors(rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
    def layer(name: str, norm: str, *shape: int, gain: float = 2) -> Iterator[tuple[str, Array]]:
        yield f"{name}.weight", rng.normal(0, (gain / np.prod(shape[1:])) ** 0.5, shape)
        width = shape[1] if name.endswith(("deblocks.1.0", "deblocks.2.0")) else shape[0]
        for part, mean in ("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1):
            if norm:
                yield f"{norm}.{part}", rng.normal(mean, 0.02, width)

    encoder, backbone = "vfe.pfn_layers", "backbone_2d"
    yield from layer(f"{encoder}.0.linear", f"{encoder}.0.norm", 32, 11, gain=0.01)
    yield from layer(f"{encoder}.1.linear", f"{encoder}.1.norm", 64, 64)
    inputs, necks = 64, [(128, 64, 2, 2), (128, 128, 1, 1), (256, 128, 2, 2)]
    for index, (width, depth, neck) in enumerate(
        zip((64, 128, 256), (4, 6, 6), necks, strict=True)
    ):
        block, deblock = f"{backbone}.blocks.{index}", f"{backbone}.deblocks.{index}"
        for at in range(1, 3 * depth, 3):
            yield from layer(f"{block}.{at}", f"{block}.{at + 1}", width, inputs, 3, 3)
            inputs = width
        yield from layer(f"{deblock}.0", f"{deblock}.1", *neck)
    yield from layer("dense_head.shared_conv.0", "dense_head.shared_conv.1", 64, 384, 3, 3)
    for index, group in enumerate(GROUPS):
        for branch, width in {**BRANCHES, "hm": len(group)}.items():
            name, heat = f"dense_head.heads_list.{index}.{branch}", branch == "hm"
            yield from layer(f"{name}.0.0", f"{name}.0.1", 64, 64, 3, 3)
            yield from layer(f"{name}.1", "", width, 64, 3, 3, gain=6 if heat else 0.1)
            yield f"{name}.1.bias", np.full(width, _HEAT_BIAS if heat else 0.7)


def scan(rng: np.random.Generator) -> Array:
    """One simulated street from a 32-beam sensor, repeated along x as from a moving vehicle."""
    sweep = simulate(Scanner(beams=32, columns=1080, fan=(-30.7, 10.7), height=1.84), rng).points
    ages = np.arange(POINTS) * SWEEPS // POINTS * 0.05
    points = np.c_[sweep[rng.integers(len(sweep), size=POINTS)], ages]
    points[:, 0] -= 5 * ages
    return points.astype(np.float32)


def write(out: Path) -> list[Array]:
    rng = np.random.default_rng(0)
    (out / "scans").mkdir(parents=True)
    state = {name: torch.tensor(values, dtype=torch.float32) for name, values in tensors(rng)}
    torch.save({"model_state": state}, out / "centerpoint.pth")
    (out / "centerpoint.yaml").write_text(yaml.safe_dump(config()))
    imported = import_model([out / "centerpoint.pth"], [out / "centerpoint.yaml"], None, {})
    save_model(imported.model, out / "model")
    scans = [scan(rng) for _ in range(SCANS)]
    for index, points in enumerate(scans):
        np.save(out / "scans" / f"{index}.npy", points)
    return scans


def main(out: Path) -> None:
    scans, model = write(out), str(out / "model")
    report = Report({"gpu": Device().name}, "tensorrt")
    rows = {
        backend: Row("CenterPoint, FP16", partial(pinned, backend=backend), model, scans)
        for backend in ("tensorrt", "sparse")
    }
    for result in run_rows(rows, 0.5, float, {}):
        report.add(result)
    print(report.markdown())


if __name__ == "__main__":
    typer.run(main)
