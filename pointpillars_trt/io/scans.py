"""Files, folders and recordings to scans."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.records import MAX_POINTS, Array

SAMPLE = Path(__file__).resolve().parents[1] / "sample.bin"


@dataclass(frozen=True, eq=False)
class Scan:
    """frame: its name. points: as from `read_points`. timestamp: seconds, from a recording."""

    frame: str
    points: Array
    path: Path
    timestamp: float | None = None


def read_points(path: str | Path) -> Array:
    """A KITTI .bin file as [N, 4] float32 x, y, z (m), reflectance."""
    try:
        return parse_points(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise PointPillarsError(f"cannot read {path}: {error.strerror}") from None


def parse_points(content: bytes, name: str) -> Array:
    """`read_points` for a file that is already in memory. The suffix of `name` gives the format."""
    if len(content) % 16:
        raise PointPillarsError(f"{name} is truncated, or does not hold four floats a point")
    if len(content) > 16 * MAX_POINTS:
        raise PointPillarsError(f"{name} holds more than the limit of {MAX_POINTS:,} points")
    return np.frombuffer(content, "<f4").reshape(-1, 4).copy()


def scan_files(paths: Iterable[str | Path]) -> list[Path]:
    """The paths in order, with each folder replaced by its scans in natural order."""
    files = []
    for path in map(Path, paths):
        files += _in_folder(path) if path.is_dir() else [path]
    return files


def iter_scans(paths: Iterable[str | Path]) -> Iterator[Scan]:
    """Every scan in these files and folders, read one at a time."""
    for path in scan_files(paths):
        yield Scan(path.stem, read_points(path), path)


def _in_folder(folder: Path) -> list[Path]:
    if (folder / "velodyne").is_dir():  # the KITTI layout
        folder = folder / "velodyne"
    found = [path for path in folder.iterdir() if path.suffix.lower() == ".bin"]
    if not found:
        raise PointPillarsError(f"{folder} holds no scans")
    return sorted(found, key=_natural)


def _natural(path: Path) -> list[str | int]:
    parts = re.split(r"(\d+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
