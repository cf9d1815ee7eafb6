"""Where everything stands. The main road runs along x, and the sensor is over the origin."""

import math
from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import NamedTuple

import numpy as np

from pointpillars_trt.jit import cpu_kernel
from pointpillars_trt.records import Array
from pointpillars_trt.simulation.shapes import stock
from pointpillars_trt.stages.overlap import footprint, shared_area

REACH = 70.0  # of the layout, along x and y
_LANE = 3.4
# Where a car shows too little of itself, its place on the road says which way it faces.
_KEEP_RIGHT, _PARKED_WITH_TRAFFIC = 0.85, 0.88  # shares of streets, and of kerbs
_TRAFFIC = {"car": 76, "truck": 9, "bus": 5, "cyclist": 8, "pedestrian": 2}
_PARKED = {"car": 94, "truck": 5, "bus": 1}
_CLUTTER = {
    "bush": 5,
    "hedge": 2,
    "tree": 4,
    "pole": 5,
    "furniture": 4,
    "heap": 4,
    "bikes": 0.7,
    "fence": 1.5,
    "shed": 1,
    "mound": 0.7,
}


class Street(NamedTuple):
    shapes: Array  # [N] of the things in it. The first is the sensor's own vehicle
    poses: Array  # [N, 7] the foot's x, y and z, the scale along each axis, and the yaw
    paved: Array  # [areas, 4] least and greatest x, then y. The rest of the ground is a kerb higher
    kerb: float


class _Road(NamedTuple):
    """Places on it are given along it, and across it from its middle."""

    crosses: bool  # runs along y
    middle: float
    half_width: float

    def pose(self, along: float, across: float, yaw: float) -> tuple[float, float, float]:
        if self.crosses:
            return self.middle - across, along, yaw + math.pi / 2
        return along, self.middle + across, yaw

    def area(self, along: tuple[float, float], across: tuple[float, float]) -> list[float]:
        x, y, _ = zip(*map(self.pose, along, across, (0, 0)), strict=True)
        return [*sorted(x), *sorted(y)]


def lay_out(random: Random) -> Street:
    return _Layout(random).street()


class _Layout:
    def __init__(self, random: Random) -> None:
        self._random, uniform = random, random.uniform
        self._stock, self._kinds = stock()
        self._oncoming = 1 if random.random() < _KEEP_RIGHT else -1  # the side that faces back
        self._things = [(random.choice(self._kinds["car"]), uniform(-0.7, 0.4), 0.0, 0.0)]
        widths = [_LANE / 2 * random.choice([2, 2, 3, 4, 4, 5, 6, 8]) + uniform(0, 2) for _ in "xy"]
        roads = [_Road(False, (widths[0] - 2.5) * uniform(-1, 1), widths[0])]
        if random.random() < 0.6:
            roads.append(_Road(True, uniform(-45, 45), widths[1]))
        self._paved = [r.area((-200, 200), (-r.half_width, r.half_width)) for r in roads]
        sides = [(road, side) for road in roads for side in (-1, 1)]
        for road, side in sides:  # what comes first keeps its place
            if random.random() < 0.65:
                self._kerbside_parking(road, side)
            if random.random() < 0.18:
                self._car_park(road, side)
            self._traffic(road, side)
            self._people(road, side)
        for road, side in sides:
            self._roadside(road, side)

    def street(self) -> Street:
        things, kerb = np.array(self._things), self._random.uniform(0, 0.2)
        shapes, paved = things[:, 0].astype(np.int64), np.array(self._paved, float)
        rng = np.random.default_rng(self._random.getrandbits(32))
        labelled = self._stock.labels[shapes] >= 0
        scales = 1 + rng.uniform(-1, 1, (len(things), 3)) * np.where(labelled, 0.05, 0.2)[:, None]
        x, y = things[:, 1:2], things[:, 2:3]
        on_road = (x > paved[:, 0]) & (x < paved[:, 1]) & (y > paved[:, 2]) & (y < paved[:, 3])
        poses = np.c_[x, y, kerb * ~on_road.any(axis=1), scales, things[:, 3]]
        # Clutter keeps off the roads, but for a few small things: cones, signs and islands.
        sizes = self._stock.sizes[shapes] * scales
        stray = (sizes[:, :2].max(axis=1) < 4) & (rng.random(len(things)) < 0.15)
        kept = _unobstructed(poses, sizes, labelled) & (labelled | stray | ~on_road.any(axis=1))
        return Street(shapes[kept], poses[kept], paved, kerb)

    def _picks(self, shares: dict) -> Iterator[int]:
        """Shapes without end, of each kind by its share."""
        random, kinds = self._random, [self._kinds[kind] for kind in shares]
        while True:
            for kind in random.choices(kinds, list(shares.values()), k=16):
                yield kind.start + int(random.random() * len(kind))

    def _put(self, shape: int, road: _Road, along: float, across: float, yaw: float) -> None:
        self._things.append((shape, *road.pose(along, across, yaw)))

    def _row(
        self, road: _Road, across: float, yaw: float, shares: dict, gap: float, fill: float = 1.0
    ) -> None:
        """Things one after another, up to `gap` apart, with a share `fill` of the places taken."""
        random, along = self._random, -REACH
        cos, sin, shapes = abs(math.cos(yaw)), abs(math.sin(yaw)), self._picks(shares)
        while along < REACH:
            shape = next(shapes)
            length, width, _ = self._stock.sizes[shape].tolist()
            room = length * cos + width * sin
            if random.random() < fill:
                place = along + room / 2, random.gauss(across, 0.18), random.gauss(yaw, 0.03)
                self._put(shape, road, *place)
            along += room + gap * random.uniform(0.25, 1)

    def _kerbside_parking(self, road: _Road, side: int) -> None:
        random = self._random
        turn = random.choice([0, 0, 0, 0, math.pi / 2, random.uniform(0.6, 2.5)])
        across = side * (road.half_width - 1 + 2 * math.sin(turn) + random.uniform(0, 0.6))
        usual = side > 0 if turn else side != self._oncoming  # across the kerb, that is nose in
        yaw = turn + math.pi * (usual != (random.random() < _PARKED_WITH_TRAFFIC))
        self._row(road, across, yaw, _PARKED, 1.3 if turn else 2.5, random.uniform(0.1, 0.95))

    def _car_park(self, road: _Road, side: int) -> None:
        random = self._random
        start, near = random.uniform(-50, 25), road.half_width + random.uniform(3, 12)
        places, rows, fill = random.randint(4, 14), random.randint(1, 4), random.uniform(0.3, 0.95)
        slant = random.choice([0, 0, random.uniform(-0.5, 0.5)])
        lines = [near + 3 + offset for offset in (0, 11.5, 17, 28.5)[:rows]]
        extent = start - 2, start + places * 2.8
        self._paved.append(road.area(extent, (side * near, side * (lines[-1] + 3))))
        for line in lines:
            for place, shape in enumerate(islice(self._picks(_PARKED), places)):
                yaw = random.gauss(slant, 0.04) + random.choice([-0.5, 0.5]) * math.pi
                across = side * random.gauss(line, 0.3)
                if random.random() < fill:
                    self._put(shape, road, start + place * 2.8, across, yaw)

    def _traffic(self, road: _Road, side: int) -> None:
        random, yaw = self._random, math.pi * (side == self._oncoming)
        gap = random.choice([5, 15, 40, 60, 60])
        for lane in range(int(road.half_width / _LANE)):
            self._row(
                road, side * (lane + 0.5) * _LANE, yaw, _TRAFFIC, gap, random.uniform(0.2, 0.8)
            )
        for shape in islice(self._picks(_TRAFFIC), random.randrange(4)):  # turning, or on a drive
            place = random.gauss(0, 30), side * random.uniform(0, road.half_width + 15)
            self._put(shape, road, *place, random.uniform(0, math.tau))

    def _people(self, road: _Road, side: int) -> None:
        random, gauss = self._random, self._random.gauss
        shapes = self._picks({"pedestrian": 9, "cyclist": 1})
        company = self._picks({"bikes": 2, "furniture": 1, "pole": 1})
        for _ in range(int(1 + 16 * random.random() ** 2)):
            along, across = gauss(0, 22), side * (road.half_width + gauss(2, 2.5))
            yaw = random.choice([0, math.pi, random.uniform(0, math.tau)])
            for shape in islice(shapes, random.choice([1, 1, 1, 2, 2, 4])):
                self._put(shape, road, gauss(along, 0.7), gauss(across, 0.7), gauss(yaw, 0.3))
            for shape in islice(company, random.choice([0, 0, 0, 2])):
                self._put(shape, road, gauss(along, 1), gauss(across, 1), gauss(yaw, 0.3))

    def _roadside(self, road: _Road, side: int) -> None:
        random, uniform, edge = self._random, self._random.uniform, road.half_width
        pavement, facing = uniform(2, 6), math.pi * (side < 0)
        if random.random() < 0.8:
            front = edge + pavement + 5 + random.choice([0, uniform(0, 8), uniform(5, 25)])
            self._row(road, side * front, facing, {"building": 1}, uniform(0, 9), uniform(0.5, 1))
        if random.random() < 0.6:
            border = {"fence": random.random(), "hedge": random.random(), "bush": 0.2}
            self._row(
                road, side * (edge + pavement), facing, border, uniform(0, 4), uniform(0.4, 1)
            )
        if random.random() < 0.7:
            avenue = {"tree": random.random(), "pole": random.random(), "furniture": 0.15}
            self._row(road, side * (edge + uniform(0.4, 1.5)), facing, avenue, uniform(5, 25))
        shares = {kind: share * random.random() for kind, share in _CLUTTER.items()}
        for shape in islice(self._picks(shares), random.randint(20, 130)):
            across = side * (edge + 0.3 + abs(random.gauss(0, random.choice([4, 8, 25]))))
            yaw = random.choice([0, math.pi, math.pi / 2, uniform(0, math.tau)])
            self._put(shape, road, uniform(-REACH, REACH), across, yaw)


@cpu_kernel
def _unobstructed(poses: Array, sizes: Array, labelled: Array) -> Array:
    """[N] bool: the things that touch no earlier labelled one. Clutter may grow into clutter."""
    kept, solid, count = np.ones(len(poses), np.bool_), np.empty((len(poses), 6)), 0
    for index in range(len(poses)):
        length, width = sizes[index, 0] + 0.1, sizes[index, 1] + 0.1
        own = footprint(poses[index, 0], poses[index, 1], length, width, poses[index, 6])
        for other in range(count):
            near = abs(solid[other, 0] - own[0]) + abs(solid[other, 1] - own[1]) < 25
            if near and shared_area(own, solid[other]) > 0:
                kept[index] = False
                break
        if kept[index] and labelled[index]:
            for column in range(6):
                solid[count, column] = own[column]
            count += 1
    return kept
