"""People who stand, walk and ride."""

import math
from random import Random

from pointpillars_trt.simulation.parts import (
    BALL,
    POST,
    SOFT,
    WHEEL,
    Part,
    Parts,
    Surface,
    Triple,
    about,
    block,
    limb,
    moved,
)


def pedestrian(random: Random) -> Parts:
    uniform = random.uniform
    height = random.gauss(1.7, 0.09) if random.random() < 0.94 else uniform(1.1, 1.5)
    girth, cloth = height / 1.7 * uniform(0.8, 1.35), _cloth(random)
    stride = uniform(-0.42, 0.42) if random.random() < 0.7 else uniform(-0.06, 0.06)
    hip, stoop = 0.52 * height * math.cos(stride * 0.6), uniform(-0.02, 0.1)
    neck = stoop, 0, hip + 0.33 * height
    yield from _trunk((0, 0, hip), neck, girth, cloth)
    for y in (-1, 1):
        swing = y * stride
        knee = _swung((0, y * 0.1, hip), swing + 0.08, 0.25 * height)
        ankle = _swung(knee, swing - uniform(0, 0.15 + abs(stride)), 0.25 * height)
        yield limb((0, y * 0.09 * girth, hip), knee, 0.088 * girth, cloth)
        yield limb(knee, ankle, 0.062 * girth, cloth)
        yield block(about(ankle[0] + 0.05, 0.26), 0.1, about(ankle[2], 0.1), cloth, y=ankle[1])
        shoulder = stoop, y * 0.21 * girth, neck[2] - 0.07
        elbow = _swung(shoulder, -0.8 * swing, 0.18 * height)
        bend = uniform(0.1, 0.5) if random.random() < 0.7 else uniform(1, 2.4)
        yield limb(shoulder, elbow, 0.053 * girth, cloth)
        yield limb(elbow, _swung(elbow, bend - swing, 0.2 * height), 0.043 * girth, cloth)
    extra = random.random()
    if extra < 0.2:  # a rucksack, a bag, a coat, an umbrella, a pram, or a wheeled two-wheeler
        yield block((-0.32, -0.08), 0.32, (hip + 0.08, neck[2] - 0.05), cloth, SOFT)
    elif extra < 0.35:
        yield block(about(0, 0.36), 0.15, about(uniform(0.5, 1), 0.34), cloth, SOFT, y=0.3)
    elif extra < 0.5:
        yield block(about(0, 0.34), 0.46, (uniform(0.35, 0.65), hip + 0.1), cloth, POST)
    elif extra < 0.52:
        yield block(about(0.05, 0.9), 0.9, about(height + 0.1, 0.25), cloth, BALL)
    elif extra < 0.55:
        yield block((0.4, uniform(0.9, 1.3)), 0.5, (uniform(0.1, 0.4), 0.95), cloth, SOFT)
    elif extra < 0.62:
        ahead, beside = uniform(-0.2, 0.3), random.choice([-1, 1]) * uniform(0.3, 0.45)
        yield from moved(two_wheeler(random, random.random() < 0.4), ahead, beside)


def cyclist(random: Random) -> Parts:
    """On a bicycle, a scooter or a motorcycle."""
    uniform, cloth, motor = random.uniform, _cloth(random), random.random() < 0.35
    yield from two_wheeler(random, motor)
    seat, stoop = uniform(0.75, 0.85) if motor else uniform(0.88, 1.05), uniform(0.05, 0.8)
    neck = -0.25 + 0.56 * math.sin(stoop), 0, seat + 0.56 * math.cos(stoop)
    yield from _trunk((-0.25, 0, seat), neck, uniform(0.95, 1.3), cloth)
    crank = uniform(0, math.tau)
    for y in (-1, 1):
        ahead, up = 0.17 * y * math.cos(crank), 0.17 * y * math.sin(crank) * (not motor)
        knee = 0.1 + ahead / 3, y * (0.24 if motor else 0.15), seat - 0.2 + up * 0.7
        yield limb((-0.25, y * 0.1, seat), knee, 0.088, cloth)
        yield limb(knee, (ahead - 0.05, knee[1], 0.3 + up), 0.06, cloth)
        yield limb((neck[0], y * 0.2, neck[2] - 0.07), (0.42, y * 0.28, 1.03), 0.05, cloth)


def two_wheeler(random: Random, motor: bool) -> Parts:
    axle, radius = random.uniform(0.5, 0.65), random.uniform(0.25 if motor else 0.3, 0.36)
    spokes = Surface(0.1 if motor else random.uniform(0.5, 0.8), 0.2)
    for x in (-axle, axle):
        yield block(about(x, 2 * radius), 0.13 if motor else 0.06, (0, 2 * radius), spokes, WHEEL)
        yield limb((x, 0, radius), (x * 0.6, 0, 0.98), 0.035)
    yield limb((0.42, -0.3, 1.02), (0.42, 0.3, 1.02), 0.025)
    yield limb((-0.1, 0, 0.3), (0.38, 0, 0.85), 0.035)
    if motor:
        yield block((-axle - 0.2, 0.3), random.uniform(0.3, 0.5), (0.25, 0.8), rounding=SOFT)
        yield block((0.3, axle + 0.1), 0.42, (0.4, random.uniform(0.9, 1.25)), rounding=SOFT)
    if random.random() < 0.3:
        yield block(about(-axle - 0.1, 0.4), 0.4, about(random.uniform(0.6, 1), 0.35))


def _cloth(random: Random) -> Surface:
    return Surface(0, random.random() ** 3 / 2, random.uniform(0.003, 0.025))


def _trunk(hip: Triple, neck: Triple, girth: float, cloth: Surface) -> Parts:
    """With the head."""
    x, z = (neck[0] - hip[0]) / 2, (neck[2] - hip[2]) / 2 + 0.04
    axes = (0.125 * girth, 0, 0), (0, 0.195 * girth, 0), (x, 0, z)
    yield Part((hip[0] + x, 0, neck[2] - z), axes, (0.9, 0.9, 0.35), (0, 0, 0), cloth)
    yield block(about(neck[0] + 0.03, 0.21), 0.18, (neck[2] - 0.01, neck[2] + 0.26), cloth, BALL)


def _swung(joint: Triple, angle: float, length: float) -> Triple:
    """The far end of a bone that hangs from a joint, swung forward."""
    return joint[0] + length * math.sin(angle), joint[1] * 1.08, joint[2] - length * math.cos(angle)
