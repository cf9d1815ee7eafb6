"""Cars, vans, trucks and buses, each with its rear at x = 0."""

from random import Random

from pointpillars_trt.simulation.parts import (
    POST,
    SOFT,
    WHEEL,
    Parts,
    Surface,
    about,
    block,
    limb,
)

# Length, height, bonnet and boot (as shares of the length), and the rear window's lean.
_BODIES = {
    "city": ((3.0, 3.9), (1.42, 1.62), (0.14, 0.22), (0.01, 0.03), (0.15, 0.4)),
    "hatchback": ((3.8, 4.7), (1.4, 1.55), (0.2, 0.27), (0.01, 0.04), (0.3, 0.7)),
    "saloon": ((4.3, 5.1), (1.35, 1.52), (0.22, 0.28), (0.08, 0.16), (0.55, 0.85)),
    "suv": ((4.2, 5.2), (1.6, 1.95), (0.2, 0.27), (0.01, 0.03), (0.15, 0.55)),
    "minivan": ((4.0, 5.2), (1.65, 1.98), (0.1, 0.18), (0.005, 0.02), (0.08, 0.35)),
    "van": ((4.6, 5.8), (1.9, 2.5), (0.08, 0.16), (0.0, 0.01), (0.02, 0.12)),
    "pickup": ((5.0, 5.8), (1.72, 1.98), (0.21, 0.25), (0.28, 0.38), (0.05, 0.15)),
}
_SHARES = 2, 5, 7, 6, 2, 1.5, 1


def car(random: Random) -> Parts:
    uniform, (body,) = random.uniform, random.choices(list(_BODIES), _SHARES)
    length, height, bonnet, boot, rake = (uniform(*span) for span in _BODIES[body])
    width = min(0.95 + 0.18 * length + uniform(-0.07, 0.1), 2.05)
    paint, glass = _paint(random), _glass(random)
    sill, belt = height * uniform(0.1, 0.17), min(height * uniform(0.6, 0.69), 1.3)
    bumper, rear, front = belt * uniform(0.58, 0.82), boot * length + 0.08, (1 - bonnet) * length
    # What tells its ends apart: the nose is rounder and lower, and the tail is higher.
    plan, tuck = (uniform(0.85, 1), uniform(0.3, 0.6), 0.04), uniform(0.03, 0.09)
    yield block((1, length), width, (sill, bumper), paint, plan)
    nose = uniform(0.4, 1.2) * bonnet * length, 0, tuck
    yield block((1, length - 0.05), width, (bumper, belt), paint, plan, nose)
    plan, tail = (uniform(0.7, 0.95), uniform(0.2, 0.45), 0.04), (0, uniform(0.03, 0.2), tuck)
    yield block((0, 2.2), width, (sill + uniform(0, 0.18), bumper), paint, plan)
    yield block((0.04, 2.2), width, (bumper, belt + uniform(0, 0.14)), paint, plan, tail)

    screen, tumble, eaves = uniform(0.55, 0.95), uniform(0.12, 0.24), height - uniform(0.07, 0.14)
    side, lean = width / 2 - 0.08, (screen, rake, tumble)
    yield block((rear, front), 2 * side, (belt, eaves), glass, (0.75, 0.35, 0), lean)
    roof = rear + rake - 0.05, front - screen + 0.05
    yield block(roof, 2 * (side - tumble), (eaves, height), paint, lean=(0.35, 0.2, 0.14))
    if body == "van" and random.random() < 0.7:
        load = rear - 0.02, front - 1.5
        yield block(load, width - 0.1, (belt, eaves), paint, lean=(0, rake, tumble))
    for y in (-1, 1):
        middle = sum(roof) / 2
        for foot, head in (rear + 0.15, roof[0]), (middle, middle), (front - 0.2, roof[1]):
            low, high = (foot, y * (side - 0.06), belt), (head, y * (side - tumble - 0.03), eaves)
            yield limb(low, high, uniform(0.04, 0.09), paint)
        for seat in (front - 1.45, max(front - 2.3, rear + 0.3)):
            top = belt + uniform(0.1, 0.35)
            yield block(about(seat, 0.22), 0.42, (0.6, top), paint, SOFT, y=y * 0.37)
        yield block(about(front - 0.5, 0.12), 0.2, (belt, belt + 0.14), paint, y=y * (side + 0.08))
    axles = length * uniform(0.16, 0.22), length * uniform(0.79, 0.83)
    yield from _wheels(axles, width, 0.2 * height**0.5 + uniform(0.04, 0.1))


def truck(random: Random) -> Parts:
    """A cab, and a box, a tank, a tipper or a flat bed. The longest are articulated."""
    uniform, paint = random.uniform, _paint(random)
    length = uniform(*random.choices([(5.4, 7.5), (7.5, 11), (12, 17)], (6, 3, 1))[0])
    width, height = min(1.7 + length * uniform(0.06, 0.1), 2.6), uniform(2.5, 3.3) + length * 0.05
    nose = uniform(0.6, 1.4) * (random.random() < 0.4)
    front, cab_height = length - nose, min(height, uniform(1.9, 2.5) + length * 0.07)
    back, belt, cab_width = front - uniform(1.5, 2.2), cab_height * 0.6, width * uniform(0.85, 1)
    yield block((back, length), cab_width, (0.35, belt), paint, (0.6, 0.5, 0), (nose / 2, 0, 0.03))
    lean = uniform(0.1, 0.6), 0, 0.1
    yield block((back, front), cab_width - 0.1, (belt, cab_height - 0.2), _glass(random), lean=lean)
    yield block((back, back + 0.5), cab_width - 0.1, (belt, cab_height), paint)
    yield block((back, front - lean[0]), cab_width - 0.2, (cab_height - 0.2, cab_height), paint)

    bed, load, kind = uniform(0.7, 1.2), (0, back - uniform(0.02, 0.4)), random.random()
    if kind < 0.6:
        yield block(load, width, (bed, height), lean=(0, uniform(0, 0.6) * (kind < 0.1), 0))
    elif kind < 0.7:
        yield block(load, width, (bed, height - 0.2), paint, (0.2, 1, 1))
    else:
        top = bed + uniform(0.2, 1.4)
        yield block(load, width, (bed, top))
        for _ in range(random.randrange(4)):
            cargo = about(uniform(1, back - 1), uniform(0.5, 2))
            yield block(cargo, uniform(0.5, width), (top, max(top + 0.1, uniform(top, height))))
    yield block((0.1, back), width * uniform(0.4, 0.95), (uniform(0.3, 0.55), bed), Surface(0.3))
    axles = [length * uniform(0.2, 0.3), length - uniform(1, 1.5)]
    yield from _wheels((*axles, *[axles[0] + 1.3] * (length > 9)), width, uniform(0.38, 0.53))


def bus(random: Random) -> Parts:
    uniform, paint = random.uniform, _paint(random)
    length = uniform(10, 13) if random.random() < 0.75 else uniform(6, 9)
    width, height = min(1.6 + 0.09 * length, 2.55), uniform(2.2, 2.7) + 0.07 * length
    belt, eaves, plan = height * uniform(0.35, 0.5), height - uniform(0.3, 0.6), (0.9, 0.15, 0)
    yield block((0, length), width, (uniform(0.22, 0.4), belt), paint, plan)
    yield block((0, length), width, (belt, eaves), _glass(random), plan, (0.2, 0.05, 0.05))
    yield block((0.05, length - 0.2), width - 0.1, (eaves, height), paint, plan, (0.3, 0.1, 0.15))
    yield block((0, 0.3), width - 0.2, (belt, eaves), Surface(uniform(0, 0.8)))
    for post in range(int(length / 1.4)):
        x = 0.4 + 1.4 * post
        for y in (-1, 1):
            yield block(about(x, 0.16), 0.1, (belt, eaves), paint, y=y * (width / 2 - 0.06))
            yield block(about(x + 0.6, 0.3), 0.8, (belt, belt + 0.4), paint, POST, y=y * 0.6)
    yield from _wheels((length * 0.27, length * 0.8), width, 0.48)


def _paint(random: Random) -> Surface:
    """Black and glossy cars return few rays."""
    return Surface(dark=random.uniform(0.2, 0.7) if random.random() < 0.25 else random.random() / 8)


def _glass(random: Random) -> Surface:
    return Surface(random.uniform(0.2, 0.85), random.uniform(0.1, 0.9))


def _wheels(axles: tuple[float, ...], width: float, radius: float) -> Parts:
    for x in axles:
        for y in (0.14 - width / 2, width / 2 - 0.14):
            yield block(about(x, 2 * radius), 0.25, (0, 2 * radius), Surface(0, 0.25), WHEEL, y=y)
