import math
import tarfile

import numpy as np
import pytest
from pytest import approx

from pointpillars_trt.evaluation.evaluate import evaluate
from pointpillars_trt.evaluation.report import Tally
from pointpillars_trt.io.datasets.kitti import KittiFolder
from tests.labelled import kitti_line, write_frames

# Enough objects to fill every step of the devkit's recall.
SLOTS = range(80)
CARS = [kitti_line(slot) for slot in SLOTS]


def hits(slots=SLOTS, **changes):
    return [kitti_line(slot, score=0.9 - slot / 1000, **changes) for slot in slots]


def figures(report, name="Car"):
    return {metric: report.ap(name, metric) for metric in report.classes[name].curves}


@pytest.fixture
def judge(tmp_path):
    def run(labels, results, **options):
        folder = KittiFolder(write_frames(tmp_path / "label_2", [labels]).parent)
        return evaluate(
            folder, folder.results(write_frames(tmp_path / "out", [results])), **options
        )

    return run


def test_every_curve_equals_the_devkits_on_the_whole_validation_split(data, tmp_path):
    with tarfile.open(data / "devkit_oracle.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        archive.extractall(tmp_path)
    folder = KittiFolder(tmp_path)
    report = evaluate(folder, folder.results(tmp_path / "results"))
    assert list(report.classes) == ["Car", "Pedestrian", "Cyclist"]
    for name, entry in report.classes.items():
        assert "aos" not in entry.curves  # these results have no alpha
        for metric, suffix in {"2d": "", "bev": "_ground", "3d": "_3d"}.items():
            theirs = np.loadtxt(tmp_path / "devkit" / f"stats_{name.lower()}_detection{suffix}.txt")
            ours = [curve.precision for curve in entry.curves[metric].values()]
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
    car = report.classes["Car"].curves["3d"]["moderate"]
    assert (car.r40, car.r11) == approx((67.62, 68.22), abs=0.005)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, (100, 100, 100, 100)),
        ({"shift": 0.70}, (100, 100, 100, 100)),  # IoU 3.3 / 4.7
        ({"shift": 0.71}, (0, 0, 100, 100)),
        ({"up": 0.3}, (0, 100, 100, 100)),
        ({"tall": 30}, (100, 100, 0, 0)),
        ({"turn": math.pi / 2, "alpha": math.pi / 2}, (0, 0, 100, 50)),
        ({"turn": math.pi, "alpha": math.pi}, (100, 100, 100, 0)),
        ({"alpha": -math.pi / 3}, (100, 100, 100, 75)),
        ({"alpha": 2 * math.pi}, (100, 100, 100, 100)),
    ],
)
def test_each_metric_sees_its_own_kind_of_error(judge, changes, expected):
    report = judge(CARS, hits(**changes))
    assert figures(report) == approx(dict(zip(["3d", "bev", "2d", "aos"], expected, strict=True)))


def test_aos_falls_from_the_recall_at_which_the_flipped_boxes_begin(judge):
    report = judge(CARS, hits(SLOTS[:40]) + hits(SLOTS[40:], alpha=math.pi))
    expected = [min(1, 40 / (2 * step)) for step in range(1, 41)]
    assert report.ap("Car", "aos") == approx(100 * np.mean(expected))


def test_second_boxes_on_the_same_objects_are_false_and_earn_no_orientation(judge):
    report = judge(CARS, hits(alpha=math.pi / 2) * 2)
    assert figures(report) == approx({"3d": 50, "bev": 50, "2d": 50, "aos": 25})


def test_finding_half_the_objects_fills_20_of_40_steps_and_6_of_11(judge):
    curve = judge(CARS, hits(SLOTS[:40])).classes["Car"].curves["3d"]["hard"]
    assert (curve.r40, curve.r11) == approx((50, 600 / 11))


def test_difficulties_count_objects_by_height_occlusion_and_truncation(judge):
    easy = [{"tall": 40}, {"truncated": 0.15}]
    moderate = [{"tall": 25}, {"occluded": 1}, {"truncated": 0.3}]
    hard = [{"occluded": 2}, {"truncated": 0.5}]
    none = [{"tall": 24.9}, {"occluded": 3}, {"truncated": 0.51}]
    labels = [kitti_line(**changes) for changes in easy + moderate + hard + none]
    assert judge(labels, []).classes["Car"].objects == {"easy": 2, "moderate": 5, "hard": 7}


@pytest.mark.parametrize(
    ("label", "box", "in_3d", "in_2d"),
    [
        ({"name": "Van"}, {}, False, False),
        ({"occluded": 3}, {}, False, False),
        ({"name": "Truck"}, {"tall": 24}, False, False),
        ({"name": "Truck"}, {}, True, True),
        ({"name": "DontCare", "tall": 200}, {}, True, False),
    ],
)
def test_which_stray_boxes_are_false(judge, label, box, in_3d, in_2d):
    report = judge([*CARS, kitti_line(90, **label)], [*hits(), kitti_line(90, score=1, **box)])
    assert report.ap("Car", "3d") == approx(100 * 80 / (80 + in_3d))
    assert report.ap("Car", "2d") == approx(100 * 80 / (80 + in_2d))


def test_the_tally_counts_found_objects_false_boxes_and_right_headings(judge):
    labels = [*CARS[:5], kitti_line(5, occluded=3), kitti_line(6, "Van"), kitti_line(7, "DontCare")]
    found = [*hits([0, 5]), *hits([1], shift=1), *hits([2], turn=math.pi)]
    excused = [kitti_line(3, score=0.29), *hits([6, 7]), *hits([8], tall=20)]
    report = judge(labels, [*found, *excused, *hits([0, 9])])
    assert report.classes["Car"].tally == Tally(0.5, 6, found=4, false=2, heading_right=0.75)


def test_lidar_frame_labels_get_true_recall_and_thresholds_by_size(judge):
    def line(x, length, name, score=""):
        return f"{x} 0 0 {length} 1 2 0 {name} {score}"

    labels = [line(0, 4, "Forklift"), line(10, 4, "Forklift"), line(-10, 1, "Pallet")]
    # The second and third have IoU 0.6.
    results = [
        line(0, 4, "forklift", 0.9),
        line(11, 4, "Forklift", 0.8),
        line(-9.75, 1, "Pallet", 1),
    ]
    report = judge(labels, results)
    assert {name: entry.iou for name, entry in report.classes.items()} == {
        "Forklift": 0.7,
        "Pallet": 0.5,
    }
    assert report.classes["Forklift"].objects == {"all": 2}
    assert figures(report, "Forklift") == {"3d": 50, "bev": 50}
    assert report.ap("Pallet") == 100
    assert judge(labels, results, iou=0.5).ap("Forklift") == 100


def test_a_class_without_objects_has_no_ap_and_one_without_boxes_has_zero(judge):
    report = judge(CARS, [], classes=["Car", "Cyclist"])
    assert (report.ap("Car"), report.ap("Cyclist")) == (0, None)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"name": "Vehicle"}, r"\(Vehicle\); the labels have: Car"), ({"tall": 0}, "no 2D boxes")],
)
def test_results_that_cannot_score_are_explained(judge, changes, cause):
    with pytest.warns(UserWarning, match=cause):
        judge(CARS, hits(**changes))


def test_labels_whose_occlusion_is_all_unknown_still_count(judge):
    labels = [kitti_line(slot, occluded=3) for slot in range(80)]
    with pytest.warns(UserWarning, match="every label has occlusion 3"):
        report = judge([*labels, kitti_line(90, "DontCare", occluded=-1)], hits())
    assert (report.ap("Car"), report.classes["Car"].objects["easy"]) == (100, 80)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"occluded": 3}, "occlusion"), ({"truncated": 1}, "truncation"), ({"tall": 9}, "a height")],
)
def test_a_class_whose_labels_are_all_left_out_is_explained(judge, changes, cause):
    with pytest.warns(UserWarning, match=f"Cyclist has no AP.*: 1 with {cause}"):
        report = judge([*CARS, kitti_line(90, "Cyclist", **changes)], hits())
    assert (report.ap("Car"), report.ap("Cyclist")) == (100, None)
