import numpy as np
import pytest

from pointpillars_trt.stages.overlap import bev_iou, footprint, shared_area


def corners(x, y, length, width, yaw):
    signs = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
    turn = np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])
    return signs * (length / 2, width / 2) @ turn + (x, y)


def cross(a, b):
    return a[0] * b[1] - a[1] * b[0]


def clipped_area(a, b):
    """The plain way: cut one polygon by each edge of the other."""
    polygon, cutter = list(corners(*a)), corners(*b)
    for start, end in zip(cutter, np.roll(cutter, -1, axis=0), strict=True):
        kept = []
        for p, q in zip(polygon, polygon[1:] + polygon[:1], strict=True):
            side_p, side_q = cross(end - start, p - start), cross(end - start, q - start)
            if side_p >= 0:
                kept.append(p)
            if side_p * side_q < 0:
                kept.append(p + (q - p) * side_p / (side_p - side_q))
        polygon = kept
    return sum(map(cross, polygon, polygon[1:] + polygon[:1])) / 2


def test_the_shared_area_is_that_of_polygon_clipping():
    rng = np.random.default_rng(0)
    pairs = rng.uniform((-3, -3, 0.3, 0.3, -7), (3, 3, 6, 3, 7), (500, 2, 5))
    areas = [shared_area(footprint(*a), footprint(*b)) for a, b in pairs]
    np.testing.assert_allclose(areas, [clipped_area(a, b) for a, b in pairs], atol=1e-9)
    assert 100 < np.count_nonzero(areas) < 400


@pytest.mark.parametrize("yaw", [0, 0.3, np.pi / 2, np.pi, -2.5])
def test_edges_that_coincide_need_no_luck(yaw):
    def iou(ahead, turn=0):
        moved = footprint(50 + ahead * np.cos(yaw), 20 + ahead * np.sin(yaw), 4, 2, yaw + turn)
        return bev_iou(footprint(50, 20, 4, 2, yaw), moved)

    got = [iou(0), iou(0, np.pi), iou(0, 1e-12), iou(0, np.pi / 2), iou(2), iou(4)]
    assert got == pytest.approx([1, 1, 1, 1 / 3, 1 / 3, 0], abs=1e-9)
