"""A new scene from the few that there are."""

import math
from collections.abc import Iterator

import numpy as np

from pointpillars_trt.jit import cpu_kernel
from pointpillars_trt.records import Array
from pointpillars_trt.simulation.scan import simulate
from pointpillars_trt.training.dataset import Dataset
from pointpillars_trt.training.paste import paste
from pointpillars_trt.training.plan import Plan
from pointpillars_trt.training.recipe import Augmentation
from pointpillars_trt.training.scenes import AZIMUTH, BEAM_GAP, COLUMNS, ODD_BEAM, SIMULATED, Scene
from pointpillars_trt.training.simulated import as_scene

_VIEWS = 4  # of one simulated scan, which takes longer to make than a sample
_TURN = 0.6  # the most for those. The simulator turns its own vehicle, but mostly leaves x ahead.
_PASTED = 0.5  # the share of simulated scans that get real objects, where there are any
# Slopes from -1 to 1, in steps of a tenth of the gap between beams.
_SLOPES = np.arctan(np.linspace(-1, 1, round(20 / BEAM_GAP)))


def scenes(dataset: Dataset, plan: Plan, count: int, rng: np.random.Generator) -> Iterator[Scene]:
    """So many, real and simulated. Their points are [N, 4 or more], as a sensor gives them."""
    settings, share = plan.augmentation, plan.simulation.share
    simulated = int(share * count + rng.random()) if share else 0
    ahead = settings.model_copy(update={"rotation": min(settings.rotation, _TURN)})
    for first in range(0, simulated, _VIEWS):
        scan = simulate(plan.simulation, rng)
        scene = as_scene(scan, plan)
        if dataset.scenes and rng.random() < _PASTED:
            scene = paste(scene, dataset.database, settings, rng)
        for _ in range(min(_VIEWS, simulated - first)):
            yield global_transform(scene, ahead, rng, scan.elevations)
    for _ in range(count - simulated):
        scene = paste(_background(dataset, settings, rng), dataset.database, settings, rng)
        other = settings.other_beams and rng.random() < settings.other_beams
        beams = plan.simulation.elevations(rng) if other else None
        yield global_transform(scene, settings, rng, beams)


def _background(dataset: Dataset, settings: Augmentation, rng: np.random.Generator) -> Scene:
    def draw() -> Scene:
        scene = dataset.scenes[rng.integers(len(dataset.scenes))]
        return scene.mirrored() if rng.random() < settings.mirror else scene

    scene = draw()
    return splice(scene, draw(), rng) if rng.random() < settings.splice else scene


def splice(right: Scene, left: Scene, rng: np.random.Generator) -> Scene:
    """Join two scans along a line through the sensor that meets no box. Each keeps its shadows."""
    boxes = np.concatenate([right.boxes, left.boxes])
    rays = right.points[rng.integers(len(right.points), size=8), AZIMUTH][:, None]
    x, y, length, width, yaw = boxes[:, [0, 1, 3, 4, 6]].T
    extent = (length * np.abs(np.sin(yaw - rays)) + width * np.abs(np.cos(yaw - rays))) / 2
    clear = rays[(np.abs(y * np.cos(rays) - x * np.sin(rays)) > extent).all(axis=1), 0]
    if not len(clear):
        return right

    def is_left(bearings: Array) -> Array:
        turns = bearings - clear[0]
        return (turns > 0) ^ (np.abs(turns) > math.pi)  # behind the sensor, bearings wrap

    def part(scene: Scene, on_left: bool) -> Scene:
        bearings = np.arctan2(scene.boxes[:, 1], scene.boxes[:, 0])
        points = scene.points.compress(is_left(scene.points[:, AZIMUTH]) == on_left, axis=0)
        return Scene(points, scene.boxes[is_left(bearings) == on_left])

    return Scene(*map(np.concatenate, zip(part(right, False), part(left, True), strict=True)))


def global_transform(
    scene: Scene, settings: Augmentation, rng: np.random.Generator, beams: Array | None = None
) -> Scene:
    """The scene from a sensor that is mounted otherwise, and perhaps has half the beams.

    beams: the elevations of another sensor. A real point stays if it is the nearest to one.
    """
    turn = settings.rotation * (rng.random() - rng.random())
    scale = 1 + settings.scale * rng.uniform(-1, 1)
    cos, sin = math.cos(turn), math.sin(turn)
    matrix = scale * np.array(
        [[cos, -sin, 0], [sin, cos, 0], [*rng.normal(0, settings.tilt, 2), 1]]
    )
    shift = rng.normal(0, [settings.shift, settings.shift, settings.height])
    boxes = scene.boxes.copy()
    boxes[:, :3] = boxes[:, :3] @ matrix.T + shift
    boxes[:, 3:6] *= scale
    boxes[:, 6] += turn
    gain = 1 + settings.reflectance * rng.uniform(-1, 1)
    dropped = int(rng.integers(2)) if rng.random() < settings.half_beams else -1
    noise = rng.normal(0, settings.noise, (509, 4))
    kept = np.ones((2, len(_SLOPES)), np.bool_)  # by the point's place in the scan, and its slope
    if beams is not None:
        below, above = (np.searchsorted(beams, _SLOPES + side * BEAM_GAP / 2) for side in (-1, 1))
        kept[:], dropped = above > below, -1
        kept[0] &= rng.random() < 0.6  # or it has half the columns
    return Scene(_transform(scene.points, matrix, shift, gain, noise, dropped, kept), boxes)


@cpu_kernel
def _transform(
    points: Array, matrix: Array, shift: Array, gain: float, noise: Array, dropped: int, kept: Array
) -> Array:
    extras, slopes = points.shape[1] - COLUMNS, kept.shape[1]
    out, used = np.empty((len(points), 4 + extras), np.float32), 0
    for index in range(len(points)):
        x, y, z, row = points[index, 0], points[index, 1], points[index, 2], index % len(noise)
        if points[index, ODD_BEAM] != SIMULATED:
            slope = min(max(z / math.sqrt(x * x + y * y + 1e-6), -1), 1)
            on_a_beam = kept[index % 2, round((slope + 1) / 2 * (slopes - 1))]
            if points[index, ODD_BEAM] == dropped or not on_a_beam:
                continue
        for axis in range(3):
            moved = matrix[axis, 0] * x + matrix[axis, 1] * y + matrix[axis, 2] * z
            out[used, axis] = moved + shift[axis] + noise[row, axis]
        out[used, 3] = points[index, 3] * gain + noise[row, 3]
        for extra in range(extras):
            out[used, 4 + extra] = points[index, COLUMNS + extra]
        used += 1
    return out[:used]
