"""The one solid that everything is made of. Lengths are metres, with x forward and z up.

A part is the cube from -1 to 1, with its sides leant in and its corners cut off by an ellipsoid,
then stretched along three axes. That gives boxes, wedges, posts, wheels, balls and car bodies.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

Triple = tuple[float, float, float]
Span = tuple[float, float]

# The weights of x, y and z squared, whose sum is at most one inside a part.
SQUARE, BALL, POST, WHEEL, SOFT = (0, 0, 0), (1, 1, 1), (1, 1, 0), (1, 0, 1), (0.5, 0.5, 0.5)


class Surface(NamedTuple):
    clear: float = 0.0  # the share of rays that pass through
    dark: float = 0.0  # the share of the others that never come back
    depth: float = 0.0  # how far in they get on average, as in foliage


SOLID = Surface()


class Part(NamedTuple):
    centre: Triple
    axes: tuple[Triple, Triple, Triple]  # from the centre to three faces
    rounding: Triple
    lean: Triple  # how far the front, rear and sides have come in at the top, in half sizes
    surface: Surface


Parts = Iterator[Part]


def block(
    x: Span,
    width: float,
    z: Span,
    surface: Surface = SOLID,
    rounding: Triple = SQUARE,
    lean: Triple = (0, 0, 0),
    y: float = 0.0,
) -> Part:
    """An upright part. Its `lean` is in metres."""
    a, b, c = (x[1] - x[0]) / 2, width / 2, (z[1] - z[0]) / 2
    centre, axes = (x[0] + a, y, z[0] + c), ((a, 0, 0), (0, b, 0), (0, 0, c))
    return Part(centre, axes, rounding, (lean[0] / a, lean[1] / a, lean[2] / b), surface)


def about(middle: float, length: float) -> Span:
    return middle - length / 2, middle + length / 2


def limb(start: Triple, end: Triple, radius: float, surface: Surface = SOLID) -> Part:
    """A round bar with blunt ends."""
    x, y, z = ((b - a) / 2 for a, b in zip(start, end, strict=True))
    bearing, slope = math.atan2(y, x), math.atan2(z, math.hypot(x, y))
    cos, sin, rise = math.cos(bearing), math.sin(bearing), radius * math.sin(slope)
    side, up = (
        (-radius * sin, radius * cos, 0),
        (-rise * cos, -rise * sin, radius * math.cos(slope)),
    )
    centre = start[0] + x, start[1] + y, start[2] + z
    return Part(centre, (side, up, (1.1 * x, 1.1 * y, 1.1 * z)), (1, 1, 0.4), SQUARE, surface)


def moved(parts: Parts, x: float, y: float) -> Parts:
    for part in parts:
        yield part._replace(centre=(part.centre[0] + x, part.centre[1] + y, part.centre[2]))
