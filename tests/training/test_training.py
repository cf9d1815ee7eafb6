import numpy as np
import pytest
import yaml

from pointpillars_trt import Detector
from pointpillars_trt.io.kitti import KittiFolder
from pointpillars_trt.stages.pillars import Grid
from pointpillars_trt.stages.preprocess import make_pillars
from pointpillars_trt.stages.scatter import Canvas
from pointpillars_trt.training.dataset import load_dataset
from pointpillars_trt.training.paste import paste
from pointpillars_trt.training.recipe import PRESETS, load_recipe
from pointpillars_trt.training.scenes import GROUND, Scene, annotated, owners
from tests.tiny import GRID, random_scan

torch = pytest.importorskip("torch")
from pointpillars_trt.training.batches import Batches  # noqa: E402
from pointpillars_trt.training.learner import Learner, random_weights  # noqa: E402
from pointpillars_trt.training.loss import Loss  # noqa: E402

ROAD = -1.7
BOXES = np.array(
    [
        [5.0, 3.1, -0.95, 4.2, 1.7, 1.5, 2.9],
        [10.5, -3.0, -0.9, 3.6, 1.6, 1.6, -1.2],
        [11.0, 2.4, -0.8, 1.8, 0.6, 1.8, 0.3],
    ]
)
NAMES = ["Car", "Car", "Cyclist"]
STILL = ("splice", "groups", "singles", "mirror", "rotation", "tilt", "shift", "height", "scale")


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    """One scan of a flat road and three boxes full of points, with a small recipe beside it."""
    root, rng = tmp_path_factory.mktemp("street"), np.random.default_rng(0)
    clouds = [rng.uniform([0.5, -6, ROAD, 0], [15, 6, ROAD, 0.3], (800, 4))]
    for box in BOXES:
        u, v, w = (rng.uniform(-0.49, 0.49, (200, 3)) * box[3:6]).T
        cos, sin = np.cos(box[6]), np.sin(box[6])
        offsets = np.column_stack([u * cos - v * sin, u * sin + v * cos, w])
        clouds.append(np.column_stack([box[:3] + offsets, 0.5 + u / box[3]]))
    for name in ("points", "labels"):
        (root / name).mkdir()
    np.concatenate(clouds).astype("f4").tofile(root / "points" / "a.bin")
    lines = (f"{' '.join(map(str, box))} {name}\n" for box, name in zip(BOXES, NAMES, strict=True))
    (root / "labels" / "a.txt").write_text("".join(lines))
    recipe = {
        "grid": GRID.model_dump(mode="json"),
        "architecture": {"canvas": 16, "widths": [16, 32], "depths": [2, 2], "necks": [16, 32]},
        "augmentation": dict.fromkeys((*STILL, "half_beams"), 0),
        "optimisation": {"batch": 2, "points": 2000, "rate": 0.02},
    }
    (root / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return root


@pytest.fixture(scope="module")
def recipe(street):
    return load_recipe(str(street / "recipe.yaml"))


@pytest.fixture(scope="module")
def dataset(street, recipe):
    return load_dataset(KittiFolder(street), None, recipe)


def test_a_memorised_scan_comes_back_from_the_detector(cli, street, tmp_path):
    options = "--recipe", street / "recipe.yaml", "--steps", 200, "--workers", 0
    outcome = cli("train", street, "--out", tmp_path, *options)
    assert outcome.code == 0 and "samples/s" in outcome.err
    found = Detector(tmp_path, "onnxruntime")(KittiFolder(street).points("a"))
    order = np.argsort(found.boxes[:, 0])
    assert [found.labels[index] for index in order] == NAMES
    np.testing.assert_allclose(found.boxes[order], BOXES, atol=0.1)


def test_a_window_holds_what_inference_draws_there(dataset, recipe):
    recipe = recipe.model_copy(
        update={"optimisation": recipe.optimisation.model_copy(update={"window": 32})}
    )
    config, weights, points = recipe.to_config(), random_weights(recipe, 0), random_scan()
    weights.encoder.bias[:] = np.linspace(-1, 2, 16)
    pillars = make_pillars(points, Grid.of(config))
    assert pillars.counts.max() == GRID.max_points
    encoded = np.maximum(pillars.features @ weights.encoder.weight.T + weights.encoder.bias, 0)
    expected = Canvas(config, 16).draw(pillars, encoded)
    batches, scene = Batches(dataset, recipe, 0), Scene(points, dataset.scenes[0].boxes)
    batch = batches.unpack(
        batches.pack([batches.sample(scene, 0, 0), batches.sample(scene, 8, 12)])
    )
    canvas = Learner(recipe, weights).canvas(batch, torch.float32).detach()
    np.testing.assert_allclose(canvas, [expected[:32, :32], expected[8:, 12:44]], atol=0.01)


def test_targets_in_a_window_are_those_of_the_whole_grid(dataset, recipe):
    scene = Scene(dataset.scenes[0].points[:, :4].copy(), dataset.scenes[0].boxes[2:])
    batches = Batches(dataset, recipe, 0)
    whole, window = batches.sample(scene, 0, 0), batches.sample(scene, 8, 12)
    assert len(whole.targets) >= 4
    np.testing.assert_allclose(window.targets, whole.targets, atol=1e-5)
    np.testing.assert_array_equal(whole.candidates - window.candidates, (4 * 24 + 6) * 18)


@pytest.mark.parametrize("name", PRESETS)
def test_a_step_reads_no_value_on_the_host(dataset, name):
    """A CUDA graph could not record it. Meta tensors have no values, so any such read raises."""
    recipe = PRESETS[name]
    batches = Batches(dataset, recipe, 0)
    batch = batches.unpack(batches.pack([]).to("meta"))
    learner = Learner(recipe, random_weights(recipe, 0)).to("meta")
    Loss(recipe.to_config()).to("meta")(learner(batch), batch).sum().backward()
    assert all(parameter.grad is not None for parameter in learner.parameters())


def test_pasted_objects_keep_their_range_and_stand_on_the_ground(dataset):
    road = annotated(dataset.scenes[0].points[:800, :4] + np.float32([0, 0, 0.5, 0]))
    road[:, GROUND] = ROAD + 0.5
    empty, settings = Scene(road, dataset.scenes[0].boxes[:0]), PRESETS["standard"].augmentation
    points, boxes = paste(empty, dataset.bank, settings, np.random.default_rng(0))
    assert len(boxes) >= 2
    ranges = np.hypot(*boxes[:, :2].T)[:, None] - np.hypot(*BOXES[:, :2].T)
    assert np.abs(ranges).min(axis=1).max() < 1e-4
    np.testing.assert_allclose(boxes[:, 2] - boxes[:, 5] / 2, ROAD + 0.5, atol=0.15)
    on_road = points[:, 2] == road[0, 2]
    assert (owners(points[~on_road], boxes) >= 0).all()
    assert on_road.sum() < len(road)  # some of it is in shadow


def test_nothing_is_pasted_behind_a_wall(dataset):
    y, z = np.meshgrid(np.arange(-3, 3, 0.004), np.arange(ROAD, 0.2, 0.01))
    wall = annotated(np.column_stack([np.full(y.size, 2), y.ravel(), z.ravel(), np.zeros(y.size)]))
    wall[:, GROUND] = ROAD
    scene, settings = Scene(wall, dataset.scenes[0].boxes[:0]), PRESETS["standard"].augmentation
    assert not len(paste(scene, dataset.bank, settings, np.random.default_rng(0)).boxes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("optimisation: {window: 100}", "multiple of the stride 8"),
        ("architecture: {widths: [32]}", "one entry for each block"),
        ("augmentaton: {}", "augmentaton"),
        ("base: huge", "standard, lite"),
        ("classes: {Tree: {size: [1, 1, 4], z: 0}}", "no label of Tree"),
    ],
)
def test_a_bad_recipe_is_refused_by_name(cli, street, tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    outcome = cli("train", street, "--out", tmp_path / "out", "--recipe", tmp_path / "recipe.yaml")
    assert outcome.code == 2 and message in outcome.err
