"""One labelled scan of one random street."""

import math
from random import Random
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from pointpillars_trt.jit import cpu_kernel
from pointpillars_trt.records import Array
from pointpillars_trt.simulation.rays import FAR, GROUND, LOST, Rays, cast_ground, cast_things
from pointpillars_trt.simulation.scanner import Scanner
from pointpillars_trt.simulation.shapes import stock
from pointpillars_trt.simulation.street import Street, lay_out

ROAD = -1.73  # z of the ground under the sensor, as the bundled models have it
_DRAWS = 20011  # random numbers that are used in turn. A prime, so that no pattern lines up
_MARGIN = 0.12, 0.08, 0.04  # by which a label is larger than its object, as people draw them
_NARROWEST = 0.5  # label


class Simulated(NamedTuple):
    """Level, with x forward. The sensor is over the origin, and the ground there at z = ROAD."""

    points: Array  # [N, 4] float32 x, y, z and reflectance
    ground: Array  # [N] z of the road under each
    boxes: Array  # [M, 7] of the objects that have a point
    labels: Array  # [M] among CLASSES
    counts: Array  # [M] of their points
    elevations: Array  # of the beams


class _Returns(NamedTuple):
    """How a sensor and the day fall short."""

    noise: float  # of a range (m)
    dropout: float
    blind: float  # the least range
    reach: float  # at which half the rays from a grey thing are lost
    ground_reach: float  # shorter, since a road is struck at a flat angle


def simulate(scanner: Scanner, rng: np.random.Generator) -> Simulated:
    heading = rng.normal(0, 0.04) if rng.random() < 0.75 else rng.uniform(-math.pi, math.pi)
    rays, shapes = scanner.rays(rng, heading), stock()[0]
    street = _with_own_vehicle(lay_out(Random(int(rng.integers(2**62)))), rays, heading, rng)
    draws, uniform = rng.random(_DRAWS), rng.uniform
    bumps, grass = rng.normal(0, uniform(0.003, 0.025), (64, 64)), 0.25 * rng.random() ** 3
    directions, ranges = cast_ground(rays, street.paved, street.kerb, bumps, grass, draws)
    met = cast_things(rays, directions, ranges, shapes, street.shapes, street.poses, draws)

    noise, dropout = uniform(0.005, 0.035), 0.2 * rng.random() ** 2
    returns = _Returns(noise, dropout, uniform(0.5, 3), uniform(55, 160), uniform(22, 90))
    greys = np.r_[uniform(0.05, 0.6, len(street.shapes)), uniform(0.1, 0.3)]  # the ground's is last
    # The land is bent after the rays are cast, which is near enough while slopes are gentle.
    hills = rng.normal(0, 2.5e-4 * rng.random(), 3)
    order = int(rng.integers(3))
    frame = math.cos(heading), math.sin(heading), ROAD + rays.height
    points, ground, counts = _gather(
        directions, ranges, met, returns, greys, hills, frame, order, rng.random(_DRAWS)
    )

    labels = shapes.labels[street.shapes]
    shown = (labels >= 0) & (counts > 0)
    shown[0] = False
    poses = street.poses[shown]
    sizes = np.maximum(shapes.sizes[street.shapes[shown]] * poses[:, 3:6] + _MARGIN, _NARROWEST)
    place = (poses[:, 0] + 1j * poses[:, 1]) * np.exp(-1j * heading)
    z = ROAD + _rise(hills, place.real, place.imag) + poses[:, 2] + sizes[:, 2] / 2
    yaw = (poses[:, 6] - heading + math.pi) % math.tau - math.pi
    boxes = np.c_[place.real, place.imag, z, sizes, yaw]
    return Simulated(points, ground, boxes, labels[shown], counts[shown], rays.elevations)


def _with_own_vehicle(
    street: Street, rays: Rays, heading: float, rng: np.random.Generator
) -> Street:
    """Its roof is under the sensor, and hides the near ground. Things are put in order of range."""
    roof = min(rays.height - rng.uniform(0.2, 0.6), 2)
    street.poses[0, 5:] = max(roof, 0.05) / stock()[0].sizes[street.shapes[0], 2], heading
    order = np.r_[0, 1 + np.argsort(np.hypot(street.poses[1:, 0], street.poses[1:, 1]))]
    return street._replace(shapes=street.shapes[order], poses=street.poses[order])


@register_jitable
def _rise(hills: Array, x: Array, y: Array) -> Array:
    return hills[0] * x * x + hills[1] * x * y + hills[2] * y * y


@cpu_kernel
def _gather(
    directions: Array,
    ranges: Array,
    met: Array,
    returns: _Returns,
    greys: Array,
    hills: Array,
    frame: tuple[float, float, float],
    order: int,
    draws: Array,
) -> tuple[Array, Array, Array]:
    """The points that come back, the ground under them, and each thing's count of them.

    frame: the cosine and sine of the vehicle's heading, and the sensor's z.
    order: up the beams (0), down them (1), or by column (2). A full pillar keeps its first points.
    """
    points, ground = np.empty((ranges.size, 4), np.float32), np.empty(ranges.size, np.float32)
    counts, used, drawn = np.zeros(len(greys), np.int64), 0, 0
    beams, columns = ranges.shape
    for outer in range(columns if order == 2 else beams):
        for inner in range(beams if order == 2 else columns):
            beam, column = (inner, outer) if order == 2 else (outer, inner)
            beam = beams - 1 - beam if order == 1 else beam
            distance, thing = ranges[beam, column], met[beam, column]
            if thing == LOST or not returns.blind < distance < FAR:
                continue
            drawn = drawn + 3 if drawn + 6 < len(draws) else (drawn + 1) % 3
            reach = (
                returns.ground_reach if thing == GROUND else returns.reach * (0.7 + greys[thing])
            )
            if draws[drawn] * (1 + (distance / reach) ** 6) > 1 - returns.dropout:
                continue
            error = draws[drawn + 1] - draws[drawn + 2]
            distance += returns.noise * math.sqrt(6) * error
            u, v = directions[beam, column, 0] * distance, directions[beam, column, 1] * distance
            x, y = u * frame[0] + v * frame[1], v * frame[0] - u * frame[1]
            rise = _rise(hills, x, y)
            points[used, 0], points[used, 1], ground[used] = x, y, ROAD + rise
            points[used, 2] = directions[beam, column, 2] * distance + frame[2] + rise
            points[used, 3] = greys[thing] * (1 + error / 2)
            counts[thing] += 1
            used += 1
    return points[:used], ground[:used], counts[:-1]
