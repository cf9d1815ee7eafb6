"""The shipped ranges belong to the shipped weights, and keep what FP32 finds."""

import numpy as np
import pytest

from pointpillars_trt import Detector, read_points
from pointpillars_trt.detector import pipeline_of
from pointpillars_trt.drift.matching import box_rows
from pointpillars_trt.drift.snapshot import Trace, candidates_of
from pointpillars_trt.evaluation.evaluate import evaluate
from pointpillars_trt.io.datasets.kitti import KittiFolder
from pointpillars_trt.io.reading import SAMPLE
from pointpillars_trt.model.folder import BUNDLED
from tests.drift.damage import CLASSES, assert_only_the_damaged_fail, judge, limits_of


@pytest.mark.parametrize("model", BUNDLED)
def test_int8_finds_the_sure_boxes_of_the_sample(model):
    points = read_points(SAMPLE)
    exact, rounded = (Detector(model, "onnxruntime", p)(points) for p in ("fp32", "int8"))
    sure = np.flatnonzero(exact.scores > 0.4)
    assert len(sure) >= 3
    for index in sure:
        gaps = np.linalg.norm(rounded.boxes[:, :3] - exact.boxes[index, :3], axis=1)
        assert gaps.min() < 0.2 and rounded.labels[gaps.argmin()] == exact.labels[index]
        assert rounded.scores[gaps.argmin()] == pytest.approx(exact.scores[index], abs=0.05)


@pytest.mark.parametrize("model", ["around", "open"])
def test_drift_passes_for_the_all_round_models_on_whole_scans(cli, data, model):
    sides = "--reference", "onnxruntime:fp32", "--against", "onnxruntime:int8"
    assert cli("drift", data / "scans", "--model", model, *sides).code == 0


@pytest.fixture(scope="module")
def lite_on_kitti(data):
    """For each frame: the lite model's boxes in FP32 and in INT8, and its candidates in FP32."""
    folder, found = KittiFolder(data / "val"), {}
    exact, rounded = (Detector("lite", "onnxruntime", p) for p in ("fp32", "int8"))
    reference = pipeline_of(exact)
    for frame in folder.frames:
        points = folder.points(frame)
        trace = Trace.of(reference, points, 0)
        candidates = candidates_of(trace, reference.model.config, 0.3)
        found[frame] = reference.postprocess(trace.pillars, trace.head), rounded(points), candidates
    return found


def test_int8_keeps_the_labelled_objects_of_each_class(data, lite_on_kitti):
    folder, reports = KittiFolder(data / "val"), []
    for side in range(2):
        found = {frame: sides[side] for frame, sides in lite_on_kitti.items()}
        reports.append(evaluate(folder, found, CLASSES).classes.values())
    for exact, rounded in zip(*reports, strict=True):
        assert rounded.tally.found >= 0.97 * exact.tally.found > 0
        assert rounded.tally.false <= 1.05 * exact.tally.false + 2


def test_drift_tells_the_lite_model_in_int8_from_a_damaged_one(lite_on_kitti):
    """Of the right engines, this one changes the most boxes, and its limits are the widest."""
    limits = limits_of("int8")
    scans = [
        (box_rows(exact, CLASSES), box_rows(rounded, CLASSES), candidates)
        for exact, rounded, candidates in lite_on_kitti.values()
    ]
    assert_only_the_damaged_fail(scans, limits)
    for size in 1, 4, 16:  # nor does a part of the scans fail the intact model
        assert not any(judge(scans[at : at + size], limits).fault for at in range(0, 63, size))
