"""Time other shapes for the sparse backend's kernels, one entry of tiles.py's tables at a time."""

import argparse
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

from pointpillars_trt import Detector, read_points
from pointpillars_trt.engines.sparse import tiles
from pointpillars_trt.engines.sparse.tiles import Patch, Tile
from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.records import Array

FRAMES = 200
_TILES = [
    Tile(sites, outputs, depth, sites // 16, stages, in_l1)
    for sites, outputs, depth, stages, in_l1 in product(
        (64, 128), (64, 128), (64, 128), (2, 4, 6), (0, 1)
    )
]
CANDIDATES: dict[str, list[Any]] = {
    "PATCHES": [Patch(*shape) for shape in product((4, 6, 8, 10, 12, 16), (3, 4, 6, 9))],
    "GROUPS": [2, 3, 4],
    "LAYERS": _TILES,
    "ENDINGS": _TILES,
}


def backbone_us(model: str, scans: list[Array]) -> float:
    with Detector(model, "sparse", "fp16", timed=True) as detector:
        found = (detector(scans[frame % len(scans)]) for frame in range(FRAMES))
        return 1e3 * median(each.timings_ms["rpn"] for each in found if each.timings_ms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, help="a folder of .bin scans")
    parser.add_argument("table", choices=CANDIDATES)
    parser.add_argument("entry", type=int, help="its place in the table, from 0")
    parser.add_argument("--model", default="standard")
    arguments = parser.parse_args()
    scans, table = [*map(read_points, arguments.scans.glob("*.bin"))], vars(tiles)[arguments.table]
    if not scans or arguments.entry not in range(len(table)):
        parser.error(f"give a folder of .bin scans, and an entry below {len(table)}")
    key = list(table)[arguments.entry]
    for shape in dict.fromkeys([table[key], *CANDIDATES[arguments.table]]):
        table[key] = shape
        try:
            print(f"{key}: {shape}  {backbone_us(arguments.model, scans):.1f} µs", flush=True)
        except PointPillarsError as error:  # as when it does not fit in shared memory
            print(f"{key}: {shape}  {error}", flush=True)


if __name__ == "__main__":
    main()
