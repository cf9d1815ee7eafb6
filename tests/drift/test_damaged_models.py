"""At each precision every damaged model fails, and the intact one passes."""

import json
import shutil

import numpy as np
import pytest

from pointpillars_trt.drift.matching import box_rows
from pointpillars_trt.pipeline.sides import PRECISIONS
from pointpillars_trt.stages.boxes import to_detections
from tests.drift.damage import (
    CLASSES,
    PEDESTRIAN,
    SCORE,
    assert_only_the_damaged_fail,
    limits_of,
    lose,
    of_class,
)

SIZES = np.float32([[3.9, 1.6, 1.5], [0.8, 0.6, 1.7], [1.8, 0.6, 1.7]])
SIDES = [("fp32", "CPU"), ("fp32", "a GPU"), ("fp16", "a GPU"), ("int8", "CPU")]


def made_up_scan(rng, limits):
    """Objects on a loose grid, and an engine whose errors are a tenth of its limits."""
    places = rng.choice(11 * 9, 24, replace=False)
    xy = np.column_stack([4 + 6 * (places // 9), 6 * (places % 9) - 24]) + rng.random((24, 2))
    labels, yaw = rng.choice(3, 24, p=[0.8, 0.14, 0.06]), rng.uniform(-3, 3, 24)
    scores = 0.2 + 0.7 * rng.random(24) ** 1.5
    rows = np.column_stack([xy, -np.ones(24), SIZES[labels], yaw, scores, labels]).astype("f4")
    spread = [*[limits.centre] * 3, *[limits.size] * 3, limits.heading, limits.score, 0]
    other = (rows + rng.normal(0, 0.1, rows.shape) * spread).astype("f4")
    return rows[rows[:, SCORE] >= 0.3], other[other[:, SCORE] >= 0.3], rows


@pytest.mark.parametrize("side", SIDES, ids=" on ".join)
def test_made_up_boxes(side):
    rng, limits = np.random.default_rng(0), limits_of(*side)
    assert_only_the_damaged_fail([made_up_scan(rng, limits) for _ in range(40)], limits)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_command_names_the_class_that_was_lost(
    cli, plant, tiny_folder, scan_folder, tmp_path, precision
):
    model = shutil.copytree(tiny_folder, tmp_path / "model")
    assert cli("calibrate", scan_folder, "--model", model).code == 0

    def damaged(found):
        rows = lose(of_class(PEDESTRIAN))(box_rows(found, CLASSES))
        return to_detections(rows, CLASSES)

    plant(detect=lambda results: list(map(damaged, results)))
    outcome = cli(
        "drift",
        scan_folder,
        "--model",
        model,
        "--score",
        0.2,
        "--against",
        f"planted:{precision}",
        "--json",
    )
    report = json.loads(outcome.out)
    assert (outcome.code, report["verdict"], report["fault"]["stage"]) == (1, "fail", "boxes")
    assert report["fault"]["reason"].startswith("Pedestrian: ")
    pedestrians = report["box_verdict"]["classes"]["Pedestrian"]
    assert pedestrians["lost"] == pedestrians["reference"] > 0


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_bundled_model_passes_on_the_sample_and_says_how_little_that_shows(cli, precision):
    outcome = cli("drift", "--model", "lite", "--against", f"onnxruntime:{precision}")
    assert outcome.code == 0 and "under 23.9% of boxes" in outcome.out
    assert "Pedestrian (2), Cyclist (1)" in outcome.out
