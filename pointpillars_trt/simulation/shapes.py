"""A stock of ready-made things, from which a street is laid out in a millisecond or two."""

from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np

from pointpillars_trt.records import Array
from pointpillars_trt.simulation import clutter, people, vehicles

CLASSES = "Car", "Truck", "Pedestrian", "Cyclist"

# Each kind's maker, how many are made, and their class.
_KINDS = {
    "car": (vehicles.car, 1000, 0),
    "truck": (vehicles.truck, 150, 1),
    "bus": (vehicles.bus, 50, 1),
    "pedestrian": (people.pedestrian, 800, 2),
    "cyclist": (people.cyclist, 120, 3),
    "bush": (clutter.bush, 300, -1),
    "hedge": (clutter.hedge, 200, -1),
    "tree": (clutter.tree, 200, -1),
    "pole": (clutter.pole, 300, -1),
    "furniture": (clutter.furniture, 300, -1),
    "heap": (clutter.heap, 500, -1),
    "bikes": (clutter.parked_bikes, 40, -1),
    "fence": (clutter.fence, 200, -1),
    "shed": (clutter.shed, 150, -1),
    "mound": (clutter.mound, 60, -1),
    "building": (clutter.building, 150, -1),
}
_OVERHEAD = 1.6  # a part that starts above this, such as a tree's crown, takes up no ground


class Shapes(NamedTuple):
    """Each shape stands on z = 0, with the middle of its footprint at the origin."""

    centres: Array  # [parts, 3]
    axes: Array  # [parts, 3, 3] in columns
    inverses: Array  # of the axes
    forms: Array  # [parts, 9] rounding, lean and surface
    starts: Array  # [shapes + 1] of each one's parts
    sizes: Array  # [shapes, 3] length, width and height
    labels: Array  # [shapes] among CLASSES, or -1


@cache
def stock() -> tuple[Shapes, dict[str, range]]:
    """The shapes, and the numbers of each kind's."""
    random, kinds = Random(0), {}
    made: list[list] = []
    for kind, (make, count, _) in _KINDS.items():
        kinds[kind] = range(len(made), len(made) + count)
        made += [list(make(random)) for _ in range(count)]
    parts, counts = [part for shape in made for part in shape], list(map(len, made))
    centres, axes = np.array([p.centre for p in parts]), np.array([p.axes for p in parts])
    axes, starts = axes.transpose(0, 2, 1).copy(), np.cumsum([0, *counts])
    reach = np.linalg.norm(axes, axis=2)
    low, high = centres - reach, centres + reach
    overhead = low[:, 2] > _OVERHEAD
    overhead[starts[:-1]] = False
    low[overhead, :2], high[overhead, :2] = np.inf, -np.inf
    low, high = np.minimum.reduceat(low, starts[:-1]), np.maximum.reduceat(high, starts[:-1])
    low[:, 2] = 0
    centres -= np.repeat((low + high) * (0.5, 0.5, 0), counts, axis=0)
    forms = np.array([(*p.rounding, *p.lean, *p.surface) for p in parts])
    labels = np.array([label for _, count, label in _KINDS.values() for _ in range(count)])
    return Shapes(centres, axes, np.linalg.inv(axes), forms, starts, high - low, labels), kinds
