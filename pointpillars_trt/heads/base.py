"""What the pipelines and the trainer ask of a head.

Its output is [cells, channels], with the score logits first. A *candidate* is one of those logits,
numbered cell * logits + channel. Ranking and suppression see only candidates and decoded rows.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

import numpy as np
from numba.extending import overload, register_jitable
from pydantic import PositiveInt

from pointpillars_trt.files import Section
from pointpillars_trt.records import Array

Output = Literal["cls", "box", "dir", "vel"]

# A decoded candidate is a row of float32: the box, its score and label, the cosine and sine of the
# yaw, and its velocity along x and y if the head has one.
SCORE, LABEL, VELOCITY, ROW = 7, 8, 11, 13
# A labelled box is a row of centre, size and yaw, then its class and whether it counts (1) or is
# only a lookalike of that class (0). Things of no class, which are background, have the class -1.
CLASS, COUNTS, BOX_COLUMNS = 7, 8, 9
# A target is a row of the head's eight values, then these. SCORED is 0 where any score will do, and
# USED is 0 in the padding of a batch.
SCORED, USED, TARGET_COLUMNS = 8, 9, 10
TERMS = ("score", "box", "overlap", "direction")  # of a loss
# The float32 nearest to pi is above it, so the next one down bounds the yaw.
_YAW_LIMIT = float(np.nextafter(np.float32(math.pi), np.float32(0)))


class OutputConfig(Section):
    """The keys of model.yaml's `head` section that every kind of head has."""

    stride: PositiveInt = 2  # grid cells to one cell of the head
    outputs: tuple[Output, ...] = ("cls", "box", "dir")
    channels_first: bool = False


class Candidates(NamedTuple):
    """On the GPU, in any order. total: [batch], zero between frames. Others: [batch, room]."""

    total: Array
    numbers: Array
    logits: Array


class Head(ABC):
    shape: tuple[int, int]  # rows and columns
    channels: dict[str, int]  # each output's width, in the order that the pipelines lay them in
    groups: tuple[int, ...]  # how many of the classes, in order, suppress each other
    velocities: bool
    sensor_height: float  # above the ground, in the training data
    summary: str

    @property
    def group_of(self) -> Array:
        """[classes] int32."""
        return np.repeat(np.arange(len(self.groups), dtype=np.int32), self.groups)

    @abstractmethod
    def candidate_limit(self) -> tuple[Array, int] | None:
        """If it keeps only so many candidates of a group: each class's group, and how many."""

    @abstractmethod
    def host_finder(self, score: float, per_class: bool) -> Any:
        """It has a `decoder`. Called with the output and the pillars' cells, it returns the
        candidates that score enough, in order of number, and their logits."""

    @abstractmethod
    def device_finder(self, stream: Any, batch: int, score: float, per_class: bool) -> Any:
        """It has a `decoder`, and the `room` that a frame's candidates may take.
        `enqueue(output, cells, occupied, candidates)` lists them."""

    @abstractmethod
    def targets(self, boxes: Array, rows: range, columns: range) -> tuple[Array, Array]:
        """For labelled boxes in a window of the head: [K] candidates, and what each should say."""

    @abstractmethod
    def loss(self, box_weight: list[float], full_overlap: list[float]) -> Any:
        """A torch module from the output, candidates and targets to the weighted TERMS."""


def logit_of(score: float) -> np.float32:
    with np.errstate(divide="ignore"):  # a threshold of 0 or 1 is an infinite logit
        return np.float32(np.log(score) - np.log1p(-score))


@register_jitable
def wrapped(angle: float) -> float:
    """In [-pi, pi), also as a float32."""
    angle = (angle + math.pi) % (2 * math.pi) - math.pi
    return min(max(angle, -_YAW_LIMIT), _YAW_LIMIT) if math.isfinite(angle) else angle


def decode(decoder: Any, head: Array, candidate: int, out: Array) -> bool:
    """Write a candidate's row. Return False if it is to be dropped, as one that is not finite is.

    A decoder is a NamedTuple with this method, which is compiled into the kernel that calls it.
    """
    return decoder.decode(head, candidate, out)


@overload(decode, strict=False)
def _decode(decoder: Any, head: Any, candidate: Any, out: Any) -> Any:
    return decoder.instance_class.decode
