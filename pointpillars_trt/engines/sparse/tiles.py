"""How a layer's product is cut up among a GPU's programs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pointpillars_trt.engines.sparse.plan import Map, Step

HOPPER = 9, 0


class Tile(NamedTuple):
    """One program's share of a product.

    stages: turns of its loop whose loads are in flight.
    in_l1: 1 keeps the map's cells in the L1 cache, and 2 the weights as well.
    """

    sites: int = 64  # the least that Hopper's matrix instruction takes
    outputs: int = 64
    depth: int = 64
    warps: int = 4
    stages: int = 4
    in_l1: int = 0

    @property
    def hints(self) -> tuple[str, str]:
        return ".ca" * (self.in_l1 > 0), ".ca" * (self.in_l1 > 1)


class Patch(NamedTuple):
    """One block's share in `convolve_patches`. stages: squares of weights that are in flight."""

    rows: int  # an even number
    stages: int  # two or more


# The fastest on Hopper, timed on the bundled models' maps, by the least cells and channels that a
# map has. They serve the steps that Hopper's own kernels cannot run.
LAYERS = {
    (30_000, 0): Tile(in_l1=1),
    (8_000, 65): Tile(outputs=128, warps=8, in_l1=1),
    (8_000, 0): Tile(stages=6, in_l1=1),
    (0, 129): Tile(outputs=128, depth=128),
    (0, 0): Tile(stages=6, in_l1=1),
}
ENDINGS = {
    (30_000, 33): Tile(stages=2),
    (30_000, 0): Tile(stages=1),
    (0, 0): Tile(depth=128, stages=2, in_l1=2),
}
# By stride and the least cells. Eight rows leave enough patches to share out evenly.
PATCHES = {
    (1, 16_000): Patch(8, 3),
    (1, 8_000): Patch(8, 6),
    (1, 0): Patch(8, 9),
    (2, 4_000): Patch(8, 4),
    (2, 0): Patch(10, 9),
}
# The groups of four warps in a block of `finish_cells`, by the least registers that a thread
# needs for its inputs and the head. More groups leave fewer for each.
GROUPS = {110: 2, 60: 3, 0: 4}


def tile_for(target: Map, capability: tuple[int, ...], fused: bool = False) -> Tile:
    """fused: the map is the head, made in one kernel with the necks."""
    if capability != HOPPER:  # untuned, and within the 99 KiB of shared memory that 8.6 allows
        return Tile(stages=3) if fused else Tile()
    return next(
        tile
        for (cells, channels), tile in (ENDINGS if fused else LAYERS).items()
        if math.prod(target.shape) >= cells and target.channels >= channels
    )


def patch_for(step: Step) -> Patch:
    return next(
        patch
        for (stride, cells), patch in PATCHES.items()
        if step.windows[0].stride == stride and math.prod(step.target.shape) >= cells
    )


def groups_for(steps: Sequence[Step]) -> int:
    """Of the necks and then the head."""
    *necks, head = steps
    needed = max(neck.sources[0].channels for neck in necks) // 4 + head.target.channels // 2
    return next(groups for registers, groups in GROUPS.items() if needed >= registers)
