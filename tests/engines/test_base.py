import numpy as np
import pytest

from pointpillars_trt import PointPillarsError
from pointpillars_trt.engines.onnxruntime import OnnxRuntimeEngine
from tests.tiny import tiny_model

ROWS = np.zeros((3, 10), "f4")


@pytest.mark.parametrize(
    ("feeds", "given"),
    [
        ({"points": ROWS}, r"given 1: \['points'\]"),
        ({"features": ROWS, "mask": ROWS}, "given 2"),
        ({"features": ROWS.astype("f8")}, "given features float64"),
        ({"features": ROWS[:, :9]}, r"given features float32\[3, 9\]"),
        ({"features": ROWS[0]}, r"given features float32\[10\]"),
    ],
)
def test_an_engine_says_what_it_expected_and_what_it_got(feeds, given):
    with pytest.raises(PointPillarsError, match=rf"features float32\[N, 10\].*{given}"):
        OnnxRuntimeEngine(tiny_model().pfe).run(feeds)
