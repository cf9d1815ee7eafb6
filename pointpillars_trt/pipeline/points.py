"""The user's array, checked and in the form that the kernels read."""

from typing import Any

import numpy as np

from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.records import MAX_POINTS, Array

_FLOAT = np.dtype(np.float32)


def check_shape(shape: tuple[int, ...], columns: int) -> None:
    if len(shape) != 2 or shape[1] < columns:
        raise PointPillarsError(
            f"a scan is an array of [N, {columns}] or more columns, starting with x, y, z and "
            f"reflectance; this one has the shape {list(shape)}"
        )
    if shape[0] < shape[1] and shape[1] > 64:
        raise PointPillarsError(
            f"this scan has the shape {list(shape)}; transpose it to a row a point"
        )
    if shape[0] > MAX_POINTS:
        raise PointPillarsError(f"this scan has {shape[0]:,} points; the limit is {MAX_POINTS:,}")


def host_points(points: Any, columns: int) -> Array:
    """[N, columns] float32 in C order. The caller's array is never written to."""
    if type(points) is np.ndarray and points.dtype is _FLOAT and points.shape[1:] == (columns,):
        check_shape(points.shape, columns)
        return np.ascontiguousarray(points)
    try:
        array = np.asarray(points)
    except (TypeError, ValueError, RuntimeError) as error:
        raise PointPillarsError(
            f"this backend needs a scan as an array on the host: {error}"
        ) from None
    if array.dtype.kind not in "fiu":
        raise PointPillarsError(
            f"a scan is an array of numbers, not {type(points).__name__} of {array.dtype}; "
            "to open a file, use read_points"
        )
    check_shape(array.shape, columns)
    with np.errstate(over="ignore"):  # too large for float32 is infinite, and so dropped
        return array[:, :columns].astype(np.float32, order="C", copy=False)
