"""Reading scans."""

from pathlib import Path

import numpy as np

from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.records import MAX_POINTS, Array

SAMPLE = Path(__file__).resolve().parents[1] / "sample.bin"


def read_points(path: str | Path) -> Array:
    """A KITTI .bin file as [N, 4] float32 x, y, z (m), reflectance."""
    try:
        size = Path(path).stat().st_size
        if size % 16:
            raise PointPillarsError(f"{path} is truncated, or does not hold four floats a point")
        if size > 16 * MAX_POINTS:
            raise PointPillarsError(f"{path} holds more than the limit of {MAX_POINTS:,} points")
        return np.fromfile(path, "<f4").reshape(-1, 4)
    except OSError as error:
        raise PointPillarsError(f"cannot read {path}: {error.strerror}") from None
