"""What a run keeps of its scans' precision, and of the model that it starts from."""

import numpy as np
from numpy.testing import assert_allclose

from pointpillars_trt import Sensor
from pointpillars_trt.io.datasets.kitti import KittiFolder
from pointpillars_trt.training.dataset import load_dataset
from pointpillars_trt.training.plan import make_plan
from pointpillars_trt.training.pretrained import load_pretrained
from pointpillars_trt.training.recipe import load_recipe
from tests.labelled import write_frames
from tests.training.street import BOXES, NAMES, scan, write_recipe


def test_map_coordinates_are_not_rounded(tmp_path):
    origin = 5e5, 5.4e6, 100.0
    boxes = BOXES + np.pad(origin, (0, 4))
    lines = [" ".join([*map(str, box), name]) for box, name in zip(boxes, NAMES, strict=True)]
    write_frames(tmp_path / "labels", [lines])
    (tmp_path / "points").mkdir()
    np.save(tmp_path / "points" / "000000.npy", scan() + np.pad(origin, (0, 1)))
    folder, recipe = KittiFolder(tmp_path), load_recipe(str(write_recipe(tmp_path)), False)
    plan = make_plan(recipe, [folder], sensor=Sensor(origin=origin))
    [scene] = load_dataset(folder, None, plan).scenes
    assert_allclose(scene.points[:, :4], scan(), atol=1e-3)
    assert_allclose(scene.boxes[:, :7], BOXES, atol=1e-3)


def test_fine_tuning_keeps_the_least_heading(street):
    around = load_pretrained("around")
    centres = around.config.centres.model_copy(update={"min_heading": 0.03})
    start = around._replace(config=around.config.model_copy(update={"centres": centres}))
    plan = make_plan(load_recipe("standard", True), [KittiFolder(street)], start)
    assert plan.config.centres.min_heading == 0.03
