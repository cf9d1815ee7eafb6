"""Which boxes of two runs are the same, and why the others differ.

A threshold and NMS turn the smallest change of a score into a different box. Such boxes are
counted apart, but only on evidence: their scores are nearly tied, and the reference also had any
new box before NMS.

Boxes here are [M, 9] rows: the seven numbers of a box, its score and the index of its class. With
velocities they are [M, 11]. Candidates never have them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pointpillars_trt.drift.tensors import TensorError, tensor_error
from pointpillars_trt.drift.tolerances import Tolerances
from pointpillars_trt.files import Section
from pointpillars_trt.heads.base import LABEL, SCORE
from pointpillars_trt.records import Array, Detections
from pointpillars_trt.stages.boxes import to_detections
from pointpillars_trt.stages.overlap import bev_iou, footprint

YAW, COLUMNS = 6, LABEL + 1
MEASURES = ("centre", "size", "heading", "score", "velocity")  # the last, if both sides have it
SAME_OBJECT_IOU = 0.5
# INT8 seldom moves a score further, and a third of all boxes lie within its whole tolerance.
MAX_CROSSING = 0.06


class BoxDrift(Section):
    reference: int  # how many boxes the reference found
    matched: int
    moved: int  # matched, but with an error past its tolerance
    crossed: int  # lost or gained at the score threshold
    swapped: int  # NMS chose a near-tied neighbour
    missed: int
    extra: int
    mean_error: dict[str, float]  # of the matched boxes, for each of MEASURES
    max_error: dict[str, float]


@dataclass(frozen=True, eq=False)
class Match:
    """The boxes of both sides, with a row for each pair and for each box that has no partner.

    expected, actual: NaN where that side lacks the box. fates: "same", or a name from BoxDrift.
    near_threshold: whether a box's score is low enough for rounding to take it across.
    stark: missed or extra, with no box there on the other side, and too sure for any rounding.
    """

    expected: Array
    actual: Array
    fates: Array
    near_threshold: Array
    stark: Array

    @classmethod
    def joined(cls, matches: Iterable["Match"]) -> "Match":
        columns = ((m.expected, m.actual, m.fates, m.near_threshold, m.stark) for m in matches)
        return cls(*map(np.concatenate, zip(*columns, strict=True)))

    @property
    def in_reference(self) -> Array:
        return ~np.isnan(self.expected[:, LABEL])

    @property
    def in_other(self) -> Array:
        return ~np.isnan(self.actual[:, LABEL])

    @property
    def paired(self) -> Array:
        return self.in_reference & self.in_other

    @property
    def rows(self) -> Array:
        """Each box as the reference has it, if it does."""
        return np.where(self.in_reference[:, None], self.expected, self.actual)

    @property
    def errors(self) -> Array:
        """[M, 4 or 5] the MEASURES; NaN without a partner."""
        return _errors(self.expected, self.actual)

    def having(self, *fates: str) -> Array:
        return np.isin(self.fates, fates)

    def error(self) -> TensorError:
        expected, actual = self.expected[self.paired], self.actual[self.paired]
        unwrapped = expected + _difference(expected, actual)
        return tensor_error(expected[:, :LABEL], unwrapped[:, :LABEL])


def box_rows(found: Detections, classes: Sequence[str]) -> Array:
    labels = [classes.index(label) for label in found.labels]
    moving = [] if found.velocities is None else [found.velocities]
    return np.column_stack([found.boxes, found.scores, labels, *moving]).astype(np.float32)


def detections_of(rows: Array, classes: tuple[str, ...]) -> Detections:
    """The inverse of `box_rows`."""
    moving = rows[:, COLUMNS:] if rows.shape[1] > COLUMNS else None
    return replace(to_detections(rows, classes), velocities=moving)


def match_boxes(
    expected: Array, actual: Array, candidates: Array, threshold: float | Array, limits: Tolerances
) -> Match:
    """candidates: the reference's boxes before NMS. threshold: one, or one for each class."""

    def margin(rows: Array) -> Array:
        return rows[:, SCORE] - np.take(threshold, rows[:, LABEL].astype(int), mode="clip")

    width = min(expected.shape[1], actual.shape[1])
    expected, actual = expected[:, :width], actual[:, :width]
    overlap = _overlaps(expected, actual)
    lost, gained = np.ones(len(expected), bool), np.ones(len(actual), bool)
    partners = np.full_like(expected, np.nan)

    def pair(allowed: Array) -> None:
        """Take the allowed pairs of boxes that are still free, best overlap first."""
        for row, column in np.argwhere(allowed)[np.argsort(-overlap[allowed], kind="stable")]:
            if lost[row] and gained[column]:
                lost[row] = gained[column] = False
                partners[row] = actual[column]

    pair(_alike(expected, actual, limits))
    same = ~lost

    # A new box that the reference also had before NMS may suppress, or have been suppressed by,
    # a lost box that it overlaps. Either score may have moved by the tolerance.
    known = np.zeros(len(actual), bool)
    known[gained] = _alike(candidates[:, :COLUMNS], actual[gained, :COLUMNS], limits).any(axis=0)
    rivals = (overlap > 0) & lost[:, None] & known
    lead = expected[:, None, SCORE] - actual[:, SCORE]
    ousted = (rivals & (lead <= limits.score)).any(axis=1)
    freed = (rivals & (lead >= -limits.score)).any(axis=0)
    lost[ousted], gained[freed] = False, False

    pair(_same_object(expected, actual, overlap))

    # A box can only have risen over the threshold where the reference had a faint one.
    edge = min(limits.score, MAX_CROSSING)
    low, new_low = margin(expected) <= edge, margin(actual) <= edge
    risen, faint = gained & new_low, candidates[margin(candidates) <= edge]
    risen[risen] = _same_object(faint, actual[risen], _overlaps(faint, actual[risen])).any(axis=0)

    fates = np.select([same, ousted, ~lost, low], ["same", "swapped", "moved", "crossed"], "missed")
    new_fates = np.select([freed, risen], ["swapped", "crossed"], "extra")
    new, sure = gained | freed, margin(actual) > limits.score
    vanished = lost & (margin(expected) > limits.score) & ~overlap.any(axis=1)
    appeared = gained & ~known & ~overlap.any(axis=0)
    appeared[appeared] = sure[appeared] | _unseen(actual[appeared], candidates)
    return Match(
        np.vstack([expected, np.full_like(actual[new], np.nan)]),
        np.vstack([partners, actual[new]]),
        np.concatenate([fates, new_fates[new]]),
        np.concatenate([low, new_low[new]]),
        np.concatenate([vanished, appeared[new]]),
    )


def match_foreign(
    scores: Array,
    expected: Array,
    actual: Array,
    candidates: Array,
    threshold: Array,
    limits: Tolerances,
) -> Match:
    """For a reference that is only its boxes, which may have been cut at each class's own score.

    candidates: the other side's, before NMS.
    """
    ours, theirs = (
        rows[rows[:, SCORE] >= scores[rows[:, LABEL].astype(int)]] for rows in (actual, expected)
    )
    match = match_boxes(ours, theirs, candidates, np.maximum(threshold, scores), limits)
    fates = np.select(
        [match.having("missed"), match.having("extra")], ["extra", "missed"], match.fates
    )
    return Match(match.actual, match.expected, fates, match.near_threshold, match.stark)


def total(match: Match) -> BoxDrift:
    errors, swapped = match.errors[match.paired], match.having("swapped")
    mean, largest = errors.sum(axis=0) / max(len(errors), 1), errors.max(axis=0, initial=0)
    return BoxDrift(
        reference=match.in_reference.sum(),
        matched=len(errors),
        swapped=max((swapped & match.in_reference).sum(), (swapped & match.in_other).sum()),
        **{fate: match.having(fate).sum() for fate in ("moved", "crossed", "missed", "extra")},
        mean_error=dict(zip(MEASURES, mean.tolist(), strict=False)),
        max_error=dict(zip(MEASURES, largest.tolist(), strict=False)),
    )


def _difference(expected: Array, actual: Array) -> Array:
    difference = actual.astype(np.float64) - expected
    difference[..., YAW] -= np.round(difference[..., YAW] / (2 * np.pi)) * 2 * np.pi
    return difference


def _errors(expected: Array, actual: Array) -> Array:
    """[..., 4 or 5] the MEASURES."""
    gap = np.abs(_difference(expected, actual))
    centre, size = np.linalg.norm(gap[..., :3], axis=-1), gap[..., 3:6].max(axis=-1)
    moving = [np.linalg.norm(gap[..., COLUMNS:], axis=-1)] if gap.shape[-1] > COLUMNS else []
    return np.stack([centre, size, gap[..., YAW], gap[..., SCORE], *moving], axis=-1)


def _alike(expected: Array, actual: Array, limits: Tolerances) -> Array:
    """[expected, actual] whether two boxes are of one class and within every tolerance."""
    alike = expected[:, None, LABEL] == actual[:, LABEL]
    alike &= np.abs(expected[:, None, 0] - actual[:, 0]) <= limits.centre
    rows, columns = np.nonzero(alike)
    errors = _errors(expected[rows], actual[columns])
    bounds = [getattr(limits, measure) for measure in MEASURES[: errors.shape[1]]]
    alike[rows, columns] = (errors <= bounds).all(axis=-1)
    return alike


def _unseen(rows: Array, candidates: Array) -> Array:
    """Whether a box is where there was no candidate, though far fainter ones were kept."""
    faintest = min(candidates[:, SCORE].tolist(), default=0)
    return (rows[:, SCORE] > faintest + 2 * MAX_CROSSING) & ~_overlaps(candidates, rows).any(axis=0)


def _same_object(expected: Array, actual: Array, overlap: Array) -> Array:
    return (expected[:, None, LABEL] == actual[:, LABEL]) & (overlap >= SAME_OBJECT_IOU)


def _overlaps(expected: Array, actual: Array) -> Array:
    """[expected, actual] bird's-eye IoU."""
    reach_a, reach_b = (np.hypot(rows[:, 3], rows[:, 4]) / 2 for rows in (expected, actual))
    distance = np.linalg.norm(expected[:, None, :2] - actual[:, :2], axis=-1)
    near = distance < reach_a[:, None] + reach_b
    overlap = np.zeros(near.shape)
    for row, column in np.argwhere(near):
        a, b = (footprint(*box[[0, 1, 3, 4, YAW]]) for box in (expected[row], actual[column]))
        overlap[row, column] = bev_iou(a, b)
    return overlap
