"""All that is not to be found. Much of it is the size of a car or a person, on purpose."""

from random import Random

from pointpillars_trt.simulation.parts import (
    BALL,
    POST,
    SOFT,
    SQUARE,
    Parts,
    Surface,
    about,
    block,
    limb,
    moved,
)
from pointpillars_trt.simulation.people import two_wheeler


def bush(random: Random) -> Parts:
    uniform = random.uniform
    size, height, leaves = uniform(0.4, 3.2), uniform(0.5, 2.4), _leaves(random)
    for _ in range(random.randint(1, 6)):
        x = about(random.gauss(0, size / 2.5), size * uniform(0.5, 1.3))
        z = -height * uniform(0, 0.4), height * uniform(0.5, 1)
        yield block(x, size * uniform(0.5, 1), z, leaves, BALL, y=random.gauss(0, size / 5))


def hedge(random: Random) -> Parts:
    uniform = random.uniform
    length, width, height = uniform(1.5, 9), uniform(0.5, 2), uniform(0.5, 2.4)
    leaves, weight = _leaves(random), uniform(0.3, 0.6)
    yield block((0, length), width, (-0.2, height), leaves, (weight, weight, weight))
    for _ in range(random.randrange(6)):
        x, top = about(uniform(0, length), uniform(0.5, 2)), height * uniform(0.7, 1.3)
        yield block(x, width * uniform(0.6, 1.3), (0, top), leaves, BALL, y=random.gauss(0, 0.2))


def tree(random: Random) -> Parts:
    uniform, gauss, leaves = random.uniform, random.gauss, _leaves(random)
    crown = uniform(0.8, 7)
    fork = gauss(0, 0.12), gauss(0, 0.12), uniform(1.1, 2.2) + crown * uniform(0, 0.3)
    yield limb((0, 0, 0), fork, uniform(0.03, 0.06) + crown * uniform(0.01, 0.05))
    for _ in range(random.randint(2, 5)):
        x, y, size = gauss(0, crown / 4), gauss(0, crown / 4), crown * uniform(0.4, 0.9)
        z = fork[2] + crown * uniform(-0.05, 0.4)
        yield limb(fork, (x, y, z + size / 2), 0.02 + crown * 0.012)
        yield block(about(x, size), size, (z, z + size * uniform(0.7, 1.4)), leaves, BALL, y=y)


def pole(random: Random) -> Parts:
    """A bollard, a meter, a sign, a lamp or a pillar."""
    uniform = random.uniform
    height = uniform(0.7, 2.2) if random.random() < 0.4 else uniform(2.2, 8)
    width = uniform(0.05, 0.25) if random.random() < 0.8 else uniform(0.25, 0.7)
    yield block(about(0, width), width, (0, height), rounding=random.choice([POST, POST, SQUARE]))
    for _ in range(random.randrange(3)):
        z = about(min(height, uniform(0.8, 3.4)), uniform(0.2, 0.9))
        yield block(about(0, uniform(0.03, 0.35)), uniform(0.15, 0.9), z, y=random.gauss(0, 0.1))
    if height > 4.5:
        yield limb((0, 0, height), (0, uniform(1, 4), height + 0.3), 0.08)


def furniture(random: Random) -> Parts:
    """Bins, cabinets, hydrants, cones and planters, alone or in a row."""
    uniform = random.uniform
    length, width, height = uniform(0.25, 1.2), uniform(0.25, 0.9), uniform(0.4, 1.6)
    rounding, inset = random.choice([SQUARE, POST, SOFT]), min(length, width) * uniform(0, 0.45)
    lean = (inset, inset, inset) if random.random() < 0.3 else SQUARE
    for index in range(random.choice([1, 1, 1, 2, 3, 5])):
        x, y = index * (length + uniform(0.05, 0.3)), random.gauss(0, 0.08)
        yield block(about(x, length), width, (0, height), Surface(), rounding, lean, y)
        if random.random() < 0.25:
            top = height - 0.1, height + uniform(0.2, 0.9)
            yield block(about(x, uniform(0.2, 0.9)), uniform(0.2, 0.9), top, _leaves(random), BALL)


def heap(random: Random) -> Parts:
    """Whatever else a street holds: solids of any kind, thrown together."""
    uniform, gauss = random.uniform, random.gauss
    size, height = random.choice([0.5, 0.8, 1.5, 3]), uniform(0.6, 2.6)
    for _ in range(random.randint(2, 8)):
        x, y, z = gauss(0, size / 3), gauss(0, size / 5), uniform(0.15, 0.85) * height
        if random.random() < 0.3:
            yield limb((x, y, 0), (gauss(x, 0.3), gauss(y, 0.3), z), uniform(0.02, 0.08))
            continue
        surface = _leaves(random) if random.random() < 0.3 else Surface()
        spans = (
            about(x, size * uniform(0.1, 1)),
            size * uniform(0.05, 0.7),
            about(z, uniform(0.1, 1)),
        )
        yield block(*spans, surface, random.choice([SQUARE, SQUARE, POST, BALL]), y=y)


def parked_bikes(random: Random) -> Parts:
    for index in range(random.choice([1, 1, 2, 4])):
        yield from moved(two_wheeler(random, random.random() < 0.4), 0, index * 0.7)


def fence(random: Random) -> Parts:
    """A wall, a barrier, a guard rail or railings, perhaps round a corner."""
    uniform = random.uniform
    length, height, kind = uniform(2, 10), uniform(0.5, 2.3), random.random()
    surface = Surface() if kind < 0.5 else Surface(uniform(0.3, 0.9))
    foot, width = (
        height * uniform(0.4, 0.7) * (kind > 0.8),
        uniform(0.05, 0.5 if kind < 0.5 else 0.1),
    )
    yield block((0, length), width, (foot, height), surface)
    if random.random() < 0.3:
        wing = uniform(1, 4)
        yield block((0, width), wing, (foot, height), surface, y=wing / 2)
    if kind > 0.3:
        gap, post = uniform(1.2, 3), width + uniform(0.02, 0.25)
        yield limb((0, 0, height), (length, 0, height), 0.03)
        for index in range(int(length / gap) + 1):
            yield block(about(index * gap, post), post, (0, height + 0.1))


def shed(random: Random) -> Parts:
    """A skip, a kiosk, a bus shelter or a bench."""
    uniform = random.uniform
    length, width, height = uniform(1.5, 6), uniform(0.6, 3), uniform(0.8, 3)
    if random.random() < 0.55:
        yield block((0, length), width, (0, height), Surface(depth=uniform(0, 0.04)))
        yield block((-0.15, length + 0.15), width + uniform(0, 0.6), about(height, 0.1))
        return
    yield block((0, length), width, about(height if height > 2 else 0.45, 0.12))
    yield block((0, length), 0.06, (0.3, height), Surface(uniform(0, 0.8)), y=width / 2)
    for x in (0, length):
        yield block(about(x, 0.1), width, (0, height), Surface(uniform(0, 0.9)))


def mound(random: Random) -> Parts:
    """A bank, a flower bed or long grass."""
    length, height = random.uniform(3, 16), random.uniform(0.15, 1.3)
    grass = Surface(depth=random.uniform(0, 0.5))
    yield block((0, length), random.uniform(2, 7), (-height, height), grass, BALL)


def building(random: Random) -> Parts:
    """Its front, with piers, steps, porches and awnings, faces -y."""
    uniform = random.uniform
    length, depth, height = uniform(5, 18), uniform(5, 12), uniform(2.6, 9)
    sill = uniform(0.3, 1.1)
    yield block((0, length), depth, (0, sill), y=depth / 2)
    yield block((0, length), depth, (sill, 2.5), Surface(0, uniform(0, 0.4), 0.03), y=depth / 2)
    yield block((0, length), depth, (2.5, height), y=depth / 2)
    pier, gap = uniform(0.2, 1.2), uniform(2, 5)
    for index in range(int(length / gap) * (random.random() < 0.5)):
        yield block(about(0.5 + index * gap, pier), 0.6, (0, height))
    for _ in range(random.randrange(5)):
        foot = random.choice([0, 0, uniform(2.1, 3)])
        z = foot, foot + uniform(0.2, 1 if foot else 3)
        yield block(about(uniform(0, length), uniform(0.5, 4)), uniform(0.4, 3.5), z)


def _leaves(random: Random) -> Surface:
    return Surface(random.uniform(0, 0.6), random.uniform(0, 0.15), random.uniform(0.04, 0.5))
