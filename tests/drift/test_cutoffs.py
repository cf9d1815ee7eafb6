import numpy as np
import pytest

from pointpillars_trt.drift.cutoffs import cutoffs
from pointpillars_trt.model.config import SelectionConfig
from pointpillars_trt.model.folder import save_model
from pointpillars_trt.records import subset
from tests.centres import centre_config
from tests.tiny import tiny_config, tiny_model

# The first class is one group, and the other two are another.
ROWS = np.zeros((5, 9))
ROWS[:, 7:] = (0.9, 0), (0.8, 1), (0.7, 2), (0.6, 1), (0.5, 0)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [0.1, 0.1, 0.1]),
        ({"selection": {"max_boxes": 4}}, [0.6, 0.6, 0.6]),
        ({"selection": {"max_candidates": 5, "max_boxes": 5}}, [0.5, 0.5, 0.5]),
        ({"selection": {"group_boxes": 3}}, [0.1, 0.6, 0.6]),
        ({"selection": {"group_boxes": 2, "per_class": True}}, [0.1, 0.6, 0.1]),
        ({"group_candidates": 2}, [0.5, 0.6, 0.6]),
        ({"group_candidates": 4}, [0.1, 0.1, 0.1]),
    ],
    ids=str,
)
def test_a_limit_that_is_reached_raises_the_threshold_of_its_own_classes(changes, expected):
    config = centre_config(**changes)
    assert cutoffs(config, 0.1, ROWS[:4], ROWS).tolist() == expected
    assert cutoffs(config, 0.1, ROWS[:0], ROWS[:0]).tolist() == [0.1] * 3


@pytest.mark.parametrize("limit", ["max_boxes", "group_boxes"])
def test_the_last_box_under_a_limit_has_crossed_the_threshold(drift, plant, tmp_path, limit):
    config = tiny_config(selection=SelectionConfig(score=0.05, **{limit: 8}))
    save_model(tiny_model(config), tmp_path)
    plant(detect=lambda results: [subset(found, np.arange(8) < 7) for found in results])
    boxes = drift("--against", "planted:fp16", model=tmp_path)["boxes"]["accumulated"]
    assert (boxes["crossed"], boxes["missed"]) == (3, 0)
