"""Ray-cast the synthetic street in pointpillars_trt/sample.bin.

The sensor is like KITTI's Velodyne HDL-64E, cut to the forward quarter. It sits at the origin,
with x forward, y left and z up. `LABELS` and `BOXES` are the truth. To write the scan again:

    python scripts/make_sample.py
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Point = tuple[float, float, float]

ROAD = -1.73  # the height of the road (m)
KERB = 0.12
MAX_RANGE = 80.0
RANGE_NOISE = 0.015
ELEVATIONS = np.radians(np.r_[np.linspace(2, -8.33, 32), np.linspace(-8.83, -24.33, 32)])
AZIMUTHS = np.radians(np.arange(-45, 45, 0.18))

# Class, x, y, height above the road, length, width, height, heading in degrees.
_TRAFFIC = (
    ("Car", 9.5, -5.2, 0, 4.1, 1.68, 1.46, 1),
    ("Car", 17.0, -5.3, 0, 3.8, 1.62, 1.52, -2),
    ("Car", 12.0, 5.3, 0, 4.2, 1.70, 1.48, 179),
    ("Car", 20.0, 5.2, 0, 3.7, 1.60, 1.50, -178),
    ("Car", 33.0, 3.4, 0, 4.0, 1.66, 1.50, 38),
    ("Car", 25.0, -2.4, 0, 4.2, 1.70, 1.56, -6),
    ("Car", 35.5, -13.5, 0, 4.1, 1.68, 1.55, 90),
    ("Car", 20.5, 13.5, 0, 4.0, 1.66, 1.55, 120),
    ("Cyclist", 11.5, -2.2, 0, 1.76, 0.58, 1.74, 8),
    ("Pedestrian", 16.0, 0.6, 0, 0.85, 0.62, 1.78, -100),
    ("Pedestrian", 9.5, 7.9, KERB, 0.80, 0.60, 1.72, -170),
)
LABELS = [label for label, *_ in _TRAFFIC]
# [M, 7] centre, length, width, height (m) and yaw (rad), as a detector reports them.
BOXES = np.array(
    [
        (x, y, ROAD + floor + height / 2, length, width, height, np.radians(heading))
        for _, x, y, floor, length, width, height, heading in _TRAFFIC
    ]
)


class Solid(NamedTuple):
    """The unit cube or ball (-1 to 1), stretched along the columns of `axes`."""

    centre: Array
    axes: Array
    rounded: bool
    reflectance: float
    opacity: float = 1.0  # the share of rays that it stops
    depth: float = 0.0  # how far in they get on average (m), as in foliage

    def distance(self, rays: Array) -> Array:
        """How far each unit ray from the origin travels to the surface; infinite on a miss."""
        inverse = np.linalg.inv(self.axes)
        start, step = inverse @ -self.centre, inverse @ rays.T
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.rounded:
                a, b = (step * step).sum(axis=0), start @ step
                near = (-b - np.sqrt(b * b - a * (start @ start - 1))) / a
                return np.where(near > 0, near, np.inf)
            middle, half = -start[:, None] / step, np.abs(1 / step)
            near, far = (middle - half).max(axis=0), (middle + half).min(axis=0)
        return np.where((near > 0) & (near < far), near, np.inf)


def block(low: Point, high: Point, reflectance: float, **surface: float) -> Solid:
    half = np.subtract(high, low) / 2
    return Solid(low + half, np.diag(np.abs(half)), False, reflectance, **surface)


def ball(centre: Point, radii: Point, reflectance: float, **surface: float) -> Solid:
    return Solid(np.array(centre), np.diag(radii), True, reflectance, **surface)


def limb(joints: Sequence[Point], radius: float, reflectance: float) -> Iterator[Solid]:
    """A spindle from each joint to the next."""
    for start, end in pairwise(np.array(joints)):
        half = 0.62 * (end - start)  # a little long, so that the joints are filled
        frame = np.linalg.svd(half[None])[2].T
        axes = frame * (np.linalg.norm(half), radius, radius)
        yield Solid((start + end) / 2, axes, True, reflectance)


def car(length: float, width: float, height: float) -> Iterator[Solid]:
    """A hatchback as a stack of slices with cut corners. Glass lets most rays through."""
    rises = (0.14, 0.3, 0.42, 0.52, 0.58, 0.64, 0.72, 0.8, 0.88, 0.95, 1)
    for low, high in pairwise(rises):
        rear = length * np.interp(low, (0.14, 0.3, 0.58, 0.95), (-0.48, -0.5, -0.47, -0.35))
        nose = length * np.interp(low, (0.3, 0.42, 0.52, 0.6, 0.95), (0.5, 0.48, 0.43, 0.25, 0.05))
        side = width * np.interp(low, (0.14, 0.3, 0.58, 0.95), (0.47, 0.49, 0.47, 0.36))
        opacity = 0.12 if 0.64 <= low < 0.88 else 0.7
        for ends, sides in ((0, 0.3), (0.1, 0.12), (0.35, 0)):
            corner = (rear + ends, sides - side, low * height)
            yield block(corner, (nose - ends, side - sides, high * height), 0.1, opacity=opacity)
    for y in (-1, 1):
        for x in (-0.3, 0.31):
            yield ball((x * length, y * (width / 2 - 0.1), 0.31), (0.33, 0.13, 0.31), 0.1)
        for x in (-0.15, 0.05):  # the seats
            yield ball((x * length, y * 0.36, 0.6 * height), (0.12, 0.24, 0.42), 0.1)
    yield block((-length / 2 - 0.01, -0.26, 0.5), (0.1 - length / 2, 0.26, 0.62), 0.95)


def pedestrian(length: float, width: float, height: float) -> Iterator[Solid]:
    """In mid-stride."""
    yield ball((0.02, 0, height - 0.12), (0.1, 0.09, 0.12), 0.3)
    yield ball((0, 0, 0.67 * height), (0.15, 0.22, 0.22 * height), 0.3)
    for side in (-1, 1):
        stride, hand = side * (length / 2 - 0.1), side * (width / 2 - 0.05)
        hip, knee = (0, side * 0.1, 0.54 * height), (stride / 2 + 0.05, side * 0.1, 0.28 * height)
        yield from limb([hip, knee, (stride, side * 0.1, 0.04)], 0.09, 0.25)
        shoulder, elbow = (0, side * 0.2, 0.8 * height), (-stride / 3, hand, 0.63 * height)
        yield from limb([shoulder, elbow, (-stride / 2, hand, 0.47 * height)], 0.055, 0.3)


def cyclist(length: float, width: float, height: float) -> Iterator[Solid]:
    axle = length / 2 - 0.34
    turns = np.linspace(0, 2 * np.pi, 13)
    for x in (-axle, axle):
        rim = [(x + 0.33 * np.cos(turn), 0, 0.34 + 0.33 * np.sin(turn)) for turn in turns]
        yield from limb(rim, 0.04, 0.15)
    saddle, bars, neck = (-0.25, 0, 0.98), (0.4, 0, 1.0), (0.05, 0, height - 0.32)
    yield from limb([saddle, (-axle, 0, 0.34), (-0.1, 0, 0.3), bars, (axle, 0, 0.34)], 0.035, 0.3)
    yield from limb([saddle, neck], 0.21, 0.3)
    yield ball((0.12, 0, height - 0.12), (0.12, 0.1, 0.12), 0.3)
    for side in (-1, 1):
        knee, foot = (0.08, side * 0.16, 0.7 + side * 0.12), (-0.1, side * 0.16, 0.3 + side * 0.15)
        yield from limb([(-0.25, side * 0.1, 0.98), knee, foot], 0.085, 0.25)
        hand = (0.42, side * (width / 2 - 0.03), 1.03)
        yield from limb([(0.03, side * 0.2, height - 0.35), hand], 0.055, 0.3)


def traffic() -> Iterator[Solid]:
    shapes = {"Car": car, "Pedestrian": pedestrian, "Cyclist": cyclist}
    for label, (x, y, z, length, width, height, yaw) in zip(LABELS, BOXES, strict=True):
        turn = np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])
        foot = np.array([x, y, z - height / 2 - ROAD])
        for part in shapes[label](length, width, height):
            yield part._replace(centre=foot + turn @ part.centre, axes=turn @ part.axes)


def street(rng: np.random.Generator) -> Iterator[Solid]:
    """A road that ends at a T-junction, with houses, trees and a car park on the left."""
    yield block((-1, -30, -1), (50, 30, 0), 0.22)
    for x0, y0, x1, y1 in ((0, -6.5, 28, -30), (0, 6.5, 28, 9.5), (38.5, -30, 50, 30)):
        yield block((x0, y0, 0), (x1, y1, KERB), 0.33)
    beside = ((5, -11, 14.5, -20), (14.5, -12.5, 20, -24), (5, 17, 27, 30), (27, 18.5, 46, 30))
    ahead = ((43, -30, 52, -10), (45, -10, 52, -3), (43.5, -3, 52, 5), (46, 5, 52, 30))
    for x0, y0, x1, y1 in (*beside, *ahead, (20, -18.5, 43, -30)):
        yield block((x0, y0, 0), (x1, y1, 9), rng.uniform(0.25, 0.5), depth=0.03)
    for x, y in ((25.5, -8.3), (41.5, -6.5), (42, 8.5), (41.5, 15), (34, 16)):
        yield block((x - 0.15, y - 0.15, 0), (x + 0.15, y + 0.15, 3), 0.3)
        for dx, dy, dz in rng.normal(0, (0.6, 0.6, 0.2), (6, 3)):
            yield ball((x + dx, y + dy, 3.3 + dz), (1.4, 1.4, 1.2), 0.3, opacity=0.5, depth=0.6)


def make_scan(seed: int = 0) -> NDArray[np.float32]:
    """[N, 4] x, y, z (m) and reflectance, ring by ring, rounded as KITTI's are."""
    rng = np.random.default_rng(seed)
    up, around = (angles.ravel() for angles in np.meshgrid(ELEVATIONS, AZIMUTHS, indexing="ij"))
    rays = np.c_[np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)]
    ranges, reflectance = np.full(len(rays), MAX_RANGE), np.zeros(len(rays))
    for solid in (*street(rng), *traffic()):
        distance = solid._replace(centre=np.add(solid.centre, (0, 0, ROAD))).distance(rays)
        hit = np.flatnonzero(distance < ranges)
        hit = hit[rng.random(len(hit)) < solid.opacity]
        reached = distance[hit] + rng.exponential(solid.depth, len(hit))
        ranges[hit], reflectance[hit] = np.minimum(reached, ranges[hit]), solid.reflectance
    xyz = rays * rng.normal(ranges, RANGE_NOISE)[:, None]
    # Far ground is struck at so flat an angle that little light comes back.
    lost = np.where(xyz[:, 2] < ROAD + 2 * KERB, np.interp(ranges, (28, 45), (0.08, 1)), 0.08)
    returned = (ranges < MAX_RANGE) & (rng.random(len(rays)) > lost)
    reflectance = rng.normal(reflectance, 0.07).clip(0, 0.99)
    return np.c_[xyz.round(3), reflectance.round(2)][returned].astype(np.float32)


if __name__ == "__main__":
    path = Path(__file__).resolve().parents[1] / "pointpillars_trt" / "sample.bin"
    scan = make_scan()
    scan.tofile(path)
    print(f"{path}: {len(scan):,} points")
