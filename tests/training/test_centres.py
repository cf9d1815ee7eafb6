"""Centre heads, and training on simulated scans."""

from pathlib import Path

import numpy as np
import pytest

from pointpillars_trt import Detector
from pointpillars_trt.graphs.weights import from_model
from pointpillars_trt.heads.base import CLASS, COUNTS, ROW
from pointpillars_trt.io.datasets.kitti import KittiFolder
from pointpillars_trt.model.folder import load_model
from pointpillars_trt.training.augment import global_transform, scenes
from pointpillars_trt.training.dataset import load_dataset
from pointpillars_trt.training.plan import make_plan
from pointpillars_trt.training.recipe import load_recipe
from pointpillars_trt.training.scenes import Scene, annotated
from tests.training.street import BOXES, NAMES, RECIPE, plan_for, scan, write_folder, write_recipe

torch = pytest.importorskip("torch")
SHAPE = RECIPE["architecture"] | {"head": "centres", "ignores": ["x", "y", "reflectance"]}
CENTRES = RECIPE | {"architecture": SHAPE}
SPARSE = {"beams": 16, "columns": 400}


def test_a_memorised_scan_comes_back_whatever_its_reflectance_and_survives_tuning(cli, street):
    first, tuned = street / "first", street / "tuned"
    options = "train", street, "--workers", 0, "--recipe", write_recipe(street, CENTRES)
    assert cli(*options, "--steps", 250, "--out", first).code == 0
    recipe = {"classes": ["Cyclist", "Car"], "optimisation": {"batch": 1, "rate": 1e-9}}
    write_recipe(street, recipe)
    assert cli(*options, "--steps", 2, "--out", tuned, "--init", first).code == 0
    for model in first, tuned:
        assert not from_model(load_model(model)).encoder.weight[:, [0, 1, 3]].any()
        found = Detector(model, "onnxruntime")(scan() * np.float32([1, 1, 1, 0.1]))
        order = np.argsort(found.boxes[:, 0])
        assert [found.labels[index] for index in order] == NAMES
        np.testing.assert_allclose(found.boxes[order], BOXES, atol=0.15)


def test_targets_in_a_window_decode_to_their_boxes_and_cost_nothing(street):
    plan = plan_for(street, CENTRES)
    head, boxes = plan.config.detection_head, plan.labelled(BOXES, NAMES)
    candidates, targets = head.targets(boxes, range(2, 18), range(4, 22))
    cells, labels = np.divmod(candidates, 2)
    whole = np.full((*head.shape, 10), -20, "f4")
    rows, columns = cells // 18 + 2, cells % 18 + 4
    whole[rows, columns, 2:], whole[rows, columns, labels] = targets[:, :8], 20
    decoded = np.empty((len(candidates), ROW), "f4")
    for number, out in zip((rows * head.shape[1] + columns) * 2 + labels, decoded, strict=True):
        assert head.decoder().decode(whole.reshape(-1, 10), number, out)
    owners = np.abs(decoded[:, None, 0] - BOXES[:, 0]).argmin(axis=1)
    np.testing.assert_allclose(decoded[:, :7], BOXES[owners], atol=1e-4)
    assert np.bincount(owners).min() >= 4 and (labels == boxes[owners, CLASS]).all()

    def losses():
        given = whole[None, 2:18, 4:22], candidates, targets
        return plan.loss_module()(*map(torch.tensor, given))

    np.testing.assert_allclose(losses(), 0, atol=1e-3)
    whole[rows, columns, 8:] *= -1  # backwards, which only the direction's term sees
    np.testing.assert_allclose(losses(), [0, 0, 0, 1.9], atol=1e-3)


def test_a_heading_in_doubt_keeps_its_axis_and_its_length(street):
    loss, rng = plan_for(street, CENTRES).loss_module(), np.random.default_rng(0)
    yaws = 1 + rng.normal(0, 0.3, 200) + np.pi * (np.arange(200) % 2)
    box = [0, 0, 0, *np.log([1.8, 0.6, 1.7])]
    targets = torch.tensor(np.c_[[box] * 200, np.sin(yaws), np.cos(yaws)])
    vector = torch.tensor([0.0, 0.1], dtype=targets.dtype, requires_grad=True)
    optimiser = torch.optim.SGD([vector], 0.05)
    for _ in range(200):
        values = torch.cat([targets[:, :6], vector.expand(200, 2)], dim=1)
        fit, iou, direction = loss.fit(values, None, targets)
        optimiser.zero_grad()
        (fit - iou + direction).mean().backward()
        optimiser.step()
    sin, cos = vector.tolist()
    assert np.hypot(sin, cos) > 0.5 and np.arctan(sin / cos) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("head", ["anchors", "centres"])
def test_a_model_trains_with_no_data_at_all(cli, tmp_path, head):
    recipe = RECIPE | {"architecture": SHAPE | {"head": head}, "licence": "Apache-2.0"}
    options = "train", "--out", tmp_path, "--steps", 2, "--workers", 0, "--recipe"
    refused = cli(*options, write_recipe(tmp_path, recipe))
    assert refused.code == 2 and "share: 1" in refused.err
    recipe["simulation"] = SPARSE | {"share": 1}
    assert cli(*options, write_recipe(tmp_path, recipe)).code == 0
    config = load_model(tmp_path).config
    assert config.classes == ("Car", "Cyclist", "Pedestrian", "Truck")
    assert (config.licence, config.detection_head.sensor_height) == ("Apache-2.0", 1.73)


def test_real_scans_mix_with_simulated_ones_and_get_the_classes_that_they_lack(tmp_path):
    write_folder(tmp_path, names=["Van", "Car", "Cyclist"])
    mixed = {"classes": ["Car", "Truck"], "aliases": {"van": "car"}}
    plan = plan_for(tmp_path, CENTRES | mixed | {"simulation": SPARSE | {"share": 0.75}})
    dataset = load_dataset(KittiFolder(tmp_path), None, plan)
    assert dataset.scenes[0].boxes[:, [CLASS, COUNTS]].tolist() == [[0, 1], [0, 1], [-1, 0]]
    assert set(dataset.database.by_class) == {"Car", "Truck"}
    drawn = scenes(dataset, plan, 8, np.random.default_rng(0))
    assert sum(np.ptp(scene.points[:, 0]) > 30 for scene in drawn) == 6


def test_a_real_scan_keeps_only_the_points_on_another_sensors_beams(plan):
    slopes = np.linspace(-0.4, 0.1, 5000)
    points = np.c_[np.full(5000, 10), np.zeros(5000), 10 * np.tan(slopes), np.zeros(5000)]
    scene, beams = Scene(annotated(points), np.zeros((0, 9), "f4")), np.array([-0.3, -0.1, 0.05])
    still = plan.augmentation.model_copy(update={"noise": 0})
    kept = global_transform(scene, still, np.random.default_rng(0), beams).points
    apart = np.abs(np.arctan(kept[:, 2:3] / 10) - beams)
    assert apart.min(axis=1).max() < 0.004 and np.bincount(apart.argmin(axis=1)).min() > 30


def test_opens_recipe_needs_no_scans_and_brings_no_terms(street):
    free = load_recipe(str(Path(__file__).parents[2] / "weights/open/recipe.yaml"))
    config = make_plan(free, []).config
    assert config.classes == ("Car", "Truck", "Pedestrian", "Cyclist")
    assert (config.licence, config.grid.shape) == ("Apache-2.0", (512, 512))
