"""Label and result files: KITTI's lines, and `x y z l w h yaw name` lines in the LiDAR frame."""

from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.io.calibration import KITTI_AXES, Calibration, wrap_angle
from pointpillars_trt.io.text import numbers, read_lines
from pointpillars_trt.records import Array, Detections

DONT_CARE = "dontcare"

# What a result file holds for alpha when its detector gives no orientation.
NO_ALPHA = -10

_KITTI_COLUMNS = "name truncated occluded alpha left top right bottom h w l x y z rotation_y"
_LIDAR_COLUMNS = "x y z l w h yaw name"


@dataclass(frozen=True, eq=False)
class Labels:
    """The lines of one file.

    boxes: [M, 7] in the project's convention: in the camera frame of `calibration.py` where there
        is an `image`, and in the LiDAR frame where there is none.
    scores: [M], NaN where a line has none.
    image: [M, 7] truncation, occlusion, alpha (rad), and left, top, right, bottom (px).
    """

    names: list[str]
    boxes: Array
    scores: Array
    image: Array | None = None

    def named(self, *names: str) -> Array:
        """[M] bool. Case does not matter, as in KITTI's devkit."""
        wanted = {name.casefold() for name in names}
        return np.array([name.casefold() in wanted for name in self.names], bool)

    def __getitem__(self, keep: Array) -> "Labels":
        """The lines that a boolean mask picks."""
        image = None if self.image is None else self.image[keep]
        return Labels(list(compress(self.names, keep)), self.boxes[keep], self.scores[keep], image)


def read_labels(path: Path, camera: bool, scored: bool = False) -> Labels:
    """Read KITTI lines if `camera`, else LiDAR-frame ones. `scored` lines must end in a score."""
    columns = (_KITTI_COLUMNS if camera else _LIDAR_COLUMNS).split()
    names, rows = [], []
    for place, words in read_lines(path):
        if len(words) not in (len(columns) + scored, len(columns) + 1):
            expected = " ".join(columns + ["score"] * scored)
            raise PointPillarsError(
                f"{place} has {len(words)} values where {len(columns) + scored} are expected, "
                f"with spaces between them: {expected}"
            )
        names.append(words.pop(columns.index("name")))
        rows.append([*numbers(words, place), np.nan][: len(columns)])
        # KITTI writes -1 for the sizes that a line does not have.
        if not camera and min(rows[-1][3:6]) <= 0:
            raise PointPillarsError(f"{place}: length, width and height must be above 0")
    table = np.reshape(rows, (-1, len(columns)))
    if not camera:
        return Labels(names, np.c_[table[:, :6], wrap_angle(table[:, 6])], table[:, 7])
    height, width, length = table[:, 7:10].T
    centres = table[:, 10:13] @ KITTI_AXES + height[:, None] * (0, 0, 0.5)
    boxes = np.c_[centres, length, width, height, wrap_angle(-table[:, 13] - np.pi / 2)]
    return Labels(names, boxes, table[:, 14], table[:, :7])


def as_labels(found: Detections, calibration: Calibration | None) -> Labels:
    """Detections as the lines of a result file. A camera keeps only those that touch its image."""
    if calibration is None:
        return Labels(found.labels, found.boxes.astype(np.float64), found.scores)
    boxes = calibration.to_camera(found.boxes)
    alpha = wrap_angle(np.arctan2(boxes[:, 1], boxes[:, 0]) - boxes[:, 6] - np.pi / 2)
    rectangles = calibration.image_boxes(boxes)
    image = np.c_[np.full((len(boxes), 2), -1), alpha, rectangles]
    seen = (rectangles[:, 2] > rectangles[:, 0]) & (rectangles[:, 3] > rectangles[:, 1])
    return Labels(found.labels, boxes, found.scores, image)[seen]


def result_text(found: Detections, calibration: Calibration | None) -> str:
    """A file for `eval --results`. With a calibration it is KITTI's, which its devkit reads."""
    labels = as_labels(found, calibration)
    boxes, lines = labels.boxes, []
    floors = (boxes[:, :3] - boxes[:, 5:6] * (0, 0, 0.5)) @ KITTI_AXES.T
    poses = np.c_[boxes[:, [5, 4, 3]], floors, wrap_angle(-boxes[:, 6] - np.pi / 2)]
    for row, name in enumerate(labels.names):
        word, score = "_".join(name.split()), f"{labels.scores[row]:.6f}"
        if labels.image is None:
            lines.append(f"{_spell(boxes[row])} {word} {score}\n")
        else:
            seen = _spell(labels.image[row, 2:])
            lines.append(f"{word} -1 -1 {seen} {_spell(poses[row])} {score}\n")
    return "".join(lines)


def _spell(values: Array) -> str:
    return " ".join(f"{value:.4f}" for value in values)
