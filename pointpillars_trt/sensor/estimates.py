"""What a street scan shows of how its sensor is mounted. Points are [N, 3], in metres."""

from typing import NamedTuple

import numpy as np

from pointpillars_trt.records import Array

_ROUGHNESS = 0.1  # of a road, about its plane (m)
_STEEPEST = np.cos(np.radians(40))  # a steeper plane is a wall


class Plane(NamedTuple):
    """normal: a unit vector, with z positive. depth: how far the plane lies below the origin.

    seen_at: the z of the points that showed it. On a slope, that is not the z under the sensor.
    """

    normal: Array
    depth: float
    seen_at: float

    def heights(self, xyz: Array) -> Array:
        return xyz @ self.normal + self.depth


def find_ground(xyz: Array) -> Plane | None:
    """The plane through most of the lowest points of the square metres near the sensor, if any."""
    near = xyz[np.hypot(xyz[:, 0], xyz[:, 1]) < 15]
    near = near[np.argsort(near[:, 2])]
    lowest = near[np.unique(np.floor(near[:, :2]) @ (64, 1), return_index=True)[1]]
    if len(lowest) < 80:  # too little is in view to tell a road from a bank
        return None
    a, b, c = lowest[np.random.default_rng(0).integers(len(lowest), size=(3, 200))]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-9)
    fits = np.abs(lowest @ normals.T - (a * normals).sum(axis=1)) < _ROUGHNESS
    fits &= np.abs(normals[:, 2]) > _STEEPEST
    ground = lowest[fits[:, fits.sum(axis=0).argmax()]]
    if len(ground) < 0.4 * len(lowest):
        return None
    *slopes, level = np.linalg.lstsq(
        np.c_[ground[:, :2], np.ones(len(ground))], ground[:, 2], None
    )[0]
    normal = np.array([-slopes[0], -slopes[1], 1]) / np.hypot(np.hypot(*slopes), 1)
    return Plane(normal, float(-level * normal[2]), float(np.median(ground[:, 2])))


def find_forward(xyz: Array) -> int:
    """The likely way forward, in quarter turns counter-clockwise from +x. 0 where nothing shows."""
    bearings, ranges = np.arctan2(xyz[:, 1], xyz[:, 0]), np.hypot(xyz[:, 0], xyz[:, 1])
    pull = np.exp(1j * bearings).mean()
    if abs(pull) > 0.6:  # the scan covers half a turn at most, and that is the way it looks
        return round(np.angle(pull) / (np.pi / 2)) % 4
    # All around, the vehicle hides more ground along its length than across it, and most behind.
    # Returns from the vehicle itself are nearer than 2.2 m, or few.
    cones = [
        ranges[(np.cos(bearings - turn * np.pi / 2) > 0.99) & (ranges > 2.2)] for turn in range(4)
    ]
    if min(map(len, cones)) < 50:
        return 0
    shadows = np.array([np.quantile(cone, 0.01) for cone in cones])
    longer_along_y = (np.sort(shadows[1::2]) > 1.1 * np.sort(shadows[::2])).all()
    if longer_along_y and shadows[1::2].min() < 6:  # a longer gap is between beams, not a bonnet's
        return 1 if shadows[1] < shadows[3] else 3
    return 0
