"""Small labelled folders of both kinds, written from the formats' own definitions."""

import math

import numpy as np

# A camera 0.3 m ahead of the LiDAR and 0.1 m below it, looking along +x. Focal length 700 px.
CALIBRATION = """\
P2: 700 0 621 0 0 700 187.5 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 -0.1 1 0 0 -0.3
"""


def kitti_line(
    slot=0,
    name="Car",
    score="",
    *,
    alpha=0.0,
    tall=50,
    occluded=0,
    truncated=0,
    shift=0,
    up=0,
    turn=0,
):
    """A 4 x 2 x 1.5 m box. Each slot is apart from the others, in the image and on the ground.

    shift: along its length, up: upwards (m). turn: added to its heading (rad).
    """
    rectangle = f"{20 * slot} 100 {20 * slot + 18} {100 + tall}"
    pose = f"{10 * slot} {1.6 - up} {20 + shift} {turn - math.pi / 2}"
    return f"{name} {truncated} {occluded} {alpha} {rectangle} 1.5 2 4 {pose} {score}"


def write_frames(folder, frames):
    """Each frame is a list of lines."""
    folder.mkdir(parents=True, exist_ok=True)
    for index, lines in enumerate(frames):
        (folder / f"{index:06}.txt").write_bytes("".join(f"{line}\n" for line in lines).encode())
    return folder


def write_scans(folder, scans):
    folder.mkdir(parents=True, exist_ok=True)
    for index, scan in enumerate(scans):
        np.asarray(scan, "<f4").tofile(folder / f"{index:06}.bin")


def write_kitti(root, frames, scans=()):
    write_frames(root / "label_2", frames)
    write_frames(root / "calib", [CALIBRATION.splitlines()] * len(frames))
    write_scans(root / "velodyne", scans)
    return root
