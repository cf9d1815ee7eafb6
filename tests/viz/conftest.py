import numpy as np
import pytest

from pointpillars_trt.records import Detections
from pointpillars_trt.viz.frames import Frame


@pytest.fixture
def make_frame():
    """A patch of ground with a car at (x, 5) that heads left, and a pedestrian at (30, -10)."""

    def make(x=10.0, name="scan", labels=("Car", "Pedestrian"), **rest):
        points = np.random.default_rng(0).uniform((0, -20, -2, 0), (50, 20, 1, 1), (500, 4))
        boxes = np.float32([(x, 5, -1, 4, 2, 1.5, np.pi / 2), (30, -10, -1, 1, 1, 1.8, 0)])
        count = len(labels)
        found = Detections(boxes[:count], np.float32([0.9, 0.5])[:count], list(labels))
        return Frame(name, rest.pop("points", points), found, **rest)

    return make
