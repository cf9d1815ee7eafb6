"""The imported reference models give the boxes of their own projects."""

import pytest

from pointpillars_trt import Detector, read_points
from tests.references import (  # noqa: F401
    assert_same_boxes,
    eight_input_folder,
    expected_frames,
    openpcdet_folder,
)


@pytest.mark.parametrize("name", ["openpcdet", "eight_input"])
def test_a_reference_model_gives_every_expected_box_and_no_others(name, data, request):
    detector = Detector(request.getfixturevalue(f"{name}_folder"), "onnxruntime")
    for scan, rows, labels in list(expected_frames(data, name))[::6]:
        assert_same_boxes(detector(read_points(scan)), rows, labels)
