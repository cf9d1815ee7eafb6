"""A KITTI-layout folder to scenes, and to a bank of objects to paste into them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.io.kitti import KittiFolder
from pointpillars_trt.records import Array
from pointpillars_trt.training.recipe import Recipe
from pointpillars_trt.training.scenes import (
    BOX_COLUMNS,
    CLASS,
    COLUMNS,
    COUNTS,
    GROUND,
    Scene,
    annotated,
    ground_under,
    owners,
)

MIN_POINTS = 4  # an object with fewer is neither pasted nor expected to be found
# The bottom of a box holds a patch of road, which would give away the outline of a pasted box.
_ROAD = 0.1


class Bank(NamedTuple):
    """Objects where they were seen. Those of one scan are neighbours in the list."""

    points: Array  # [N, COLUMNS]
    boxes: Array  # [M, BOX_COLUMNS]
    starts: Array  # [M + 1] of each object's points
    groups: list[Array]  # the objects of each scan
    by_class: list[Array]


class Dataset(NamedTuple):
    scenes: list[Scene]
    bank: Bank


def load_dataset(folder: KittiFolder, objects: KittiFolder | None, recipe: Recipe) -> Dataset:
    """Objects are cut from `objects`, or else from the scenes themselves."""
    scenes = []
    for points, boxes in _labelled(folder, recipe):
        scenes.append(Scene(annotated(points), boxes))
        scenes[-1].points[:, GROUND] = ground_under(points)
    bank = cut_objects(scenes if objects is None else _labelled(objects, recipe))
    if not scenes:
        raise PointPillarsError("every scan to train on is empty")
    if not bank.by_class:
        raise PointPillarsError(
            f"no label of {', '.join(recipe.classes)} has {MIN_POINTS} points or more in its box; "
            "check the class names and the calibration"
        )
    return Dataset(scenes, bank)


def cut_objects(scans: Iterable[tuple[Array, Array]]) -> Bank:
    clouds: list[Array] = []
    rows, groups = [], []
    for points, boxes in scans:
        owner, first = owners(points, boxes), len(clouds)
        for index, box in enumerate(boxes):
            cloud = annotated(points[owner == index])
            cloud = cloud[cloud[:, 2] > box[2] - box[5] / 2 + _ROAD]
            if box[CLASS] >= 0 and len(cloud) >= MIN_POINTS:
                clouds.append(cloud)
                rows.append(box)
        if len(clouds) > first:
            groups.append(np.arange(first, len(clouds)))
    boxes = np.array(rows, np.float32).reshape(-1, BOX_COLUMNS)
    labels = np.where(boxes[:, COUNTS] > 0, boxes[:, CLASS], -1)
    return Bank(
        points=np.concatenate([np.empty((0, COLUMNS), np.float32), *clouds]),
        boxes=boxes,
        starts=np.cumsum([0, *map(len, clouds)]),
        groups=groups,
        by_class=[np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0])],
    )


def _labelled(folder: KittiFolder, recipe: Recipe) -> Iterator[tuple[Array, Array]]:
    """The points and boxes of each scan that is not empty."""
    known = {name: index for index, name in enumerate(recipe.classes)}
    alike = {name: known.get(like, -1) for name, like in recipe.lookalikes.items()}
    for frame in folder.frames:
        points, objects = folder.points(frame)[:, :4], folder.objects(frame)
        boxes = np.zeros((len(objects.names), BOX_COLUMNS), np.float32)
        boxes[:, :CLASS] = objects.boxes
        boxes[:, CLASS] = [known.get(name, alike.get(name, -1)) for name in objects.names]
        boxes[:, COUNTS] = [name in known for name in objects.names]
        if not np.isfinite(points).all():
            points = points[np.isfinite(points).all(axis=1)]
        if len(points):
            yield np.array(points, np.float32, order="C"), boxes[(boxes[:, 3:6] > 0).all(axis=1)]
