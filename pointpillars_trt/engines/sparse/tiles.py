"""How a layer's product is cut up among a GPU's programs."""

import math
from typing import NamedTuple

from pointpillars_trt.engines.sparse.plan import Map


class Tile(NamedTuple):
    """One program's share of a product.

    stages: turns of its loop whose loads are in flight.
    in_l1: 1 keeps the map's cells in the L1 cache, and 2 the weights as well.
    late: the next kernel starts only once the sums are made, and takes no room until then.
    """

    sites: int = 64  # the least that Hopper's matrix instruction takes
    outputs: int = 64
    depth: int = 64
    warps: int = 4
    stages: int = 4
    in_l1: int = 0
    late: bool = False

    @property
    def hints(self) -> tuple[str, str, bool]:
        return ".ca" * (self.in_l1 > 0), ".ca" * (self.in_l1 > 1), self.late


# The fastest on Hopper for the bundled models, by the least cells and channels that a map has.
_LAYERS = {
    (30_000, 33): Tile(in_l1=1),
    (30_000, 0): Tile(in_l1=1),
    (8_000, 65): Tile(outputs=128, warps=8, in_l1=1),
    (8_000, 0): Tile(stages=6, in_l1=1),
    (0, 129): Tile(outputs=128, depth=128),
    (0, 0): Tile(stages=6, in_l1=1),
}
_ENDINGS = {
    (30_000, 33): Tile(stages=2),
    (30_000, 0): Tile(stages=1),
    (0, 0): Tile(depth=128, stages=2, in_l1=2),
}


def tile_for(target: Map, capability: tuple[int, ...], fused: bool = False) -> Tile:
    """fused: the map is the head, made in one kernel with the necks."""
    if capability != (9, 0):  # untuned, and within the 99 KiB of shared memory that 8.6 allows
        return Tile(stages=3) if fused else Tile()
    return next(
        tile
        for (cells, channels), tile in (_ENDINGS if fused else _LAYERS).items()
        if math.prod(target.shape) >= cells and target.channels >= channels
    )
