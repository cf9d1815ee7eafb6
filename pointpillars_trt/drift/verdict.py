"""Whether matched boxes show a right engine, a wrong one, or too little to tell.

Each kind of difference has a share of the boxes that it may reach. In each group of boxes we ask
how often an engine at that very limit would give as many as were counted, or more.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pointpillars_trt.drift.binomial import log_chance, upper_bound
from pointpillars_trt.drift.groups import EVERYTHING, by_band, by_class, families
from pointpillars_trt.drift.matching import MEASURES, Match
from pointpillars_trt.drift.tolerances import Tolerances
from pointpillars_trt.files import Section
from pointpillars_trt.records import Array

FAIL_CHANCE = 0.001
CONFIDENCE = 0.95
FEWEST_BOXES = 10  # the loss of a quarter of all boxes would show in so many
WIDEST_BOUND = 0.3  # past `changed`: no change in 10 boxes is within it, and one in 11 is not
MAX_FINDINGS = 3

# Rounding moves a score up as often as down, so at most half of those near the threshold cross it.
CROSSED_SHARE = 0.5
SWAPPED_SHARE = 0.1  # right engines swap about one box in a hundred
# A limit is for the worst box. If most boxes use this much of it, that is bias and not rounding.
BIAS, BIASED_SHARE = 1 / 3, 0.5


class GroupDrift(Section):
    """Whatever the cause: lost and gained boxes include those that crossed or swapped."""

    reference: int
    lost: int
    gained: int
    moved: int


class BoxVerdict(Section):
    """A pass has neither a fault nor a doubt."""

    fault: str | None
    doubt: str | None
    changed_bound: float  # the share of missed, extra and moved boxes is under this, at CONFIDENCE
    classes: dict[str, GroupDrift]
    distances: dict[str, GroupDrift]


class _Difference(NamedTuple):
    """Of the boxes `among`, at most `share` may be `found`."""

    words: str
    found: Array
    among: Array
    share: float
    minor: bool = False  # a sum or a part of other kinds, named only if none of those is


class _Finding(NamedTuple):
    words: str
    group: Array
    rank: tuple[bool, float]  # the lowest is the most telling


def judge_boxes(match: Match, classes: Sequence[str], limits: Tolerances) -> BoxVerdict:
    """match: of all the scans together."""
    changed = int(match.having("missed", "extra", "moved").sum())
    matched, judged = int(match.paired.sum()), changed + int(match.having("same").sum())
    bound = upper_bound(changed, judged, CONFIDENCE)
    fault, doubt = _worst(match, classes, limits, FAIL_CHANCE), None
    if not fault:
        if not len(match.rows):
            doubt = "neither side found a box"
        elif suspect := _worst(match, classes, limits, 1 - CONFIDENCE):
            doubt = f"{suspect}; in so few boxes, that may be chance"
        elif gone := _classes_gone(match, classes):
            doubt = f"{gone[0]}: no box is matched; in so few boxes, that may be chance"
        elif matched < FEWEST_BOXES:
            doubt = f"a pass needs {FEWEST_BOXES} matched boxes, and this run has {matched}"
        elif bound > limits.changed + WIDEST_BOUND:
            doubt = f"{changed} of only {judged} boxes changed, so up to {bound:.0%} of all may"
    return BoxVerdict(
        fault=fault,
        doubt=doubt,
        changed_bound=bound,
        classes={name: _tally(match, on) for name, on in by_class(match.rows, classes).items()},
        distances={name: _tally(match, on) for name, on in by_band(match.rows).items()},
    )


def _classes_gone(match: Match, classes: Sequence[str]) -> list[str]:
    kinds, missed = by_class(match.rows, classes), match.having("missed")
    return [name for name, on in kinds.items() if missed[on].any() and not match.paired[on].any()]


def _differences(match: Match, limits: Tolerances) -> Iterator[_Difference]:
    ours, theirs, having = match.in_reference, match.in_other, match.having
    share = partial(max, limits.changed)
    for fate, among in ("missed", ours), ("extra", theirs):
        words = f"boxes are {fate} for no cause"
        yield _Difference(words, match.stark & among, among, limits.stark, True)
    for fate, among in ("missed", ours), ("extra", theirs), ("moved", ours):
        yield _Difference(f"boxes are {fate}", having(fate), among, limits.changed)
    changed = having("missed", "extra", "moved")
    yield _Difference(
        "boxes are missed, extra or moved", changed, ours | changed, limits.changed, True
    )
    for side, way in (ours, "lost"), (theirs, "gained"):
        crossed, swapped = having("crossed") & side, having("swapped") & side
        near = match.near_threshold & side
        yield _Difference(
            f"boxes near the threshold are {way}", crossed, near, share(CROSSED_SHARE)
        )
        yield _Difference(f"boxes are {way} in NMS", swapped, side, share(SWAPPED_SHARE))
    for measure, errors in zip(MEASURES, match.errors.T, strict=False):
        usual = getattr(limits, measure) * BIAS
        words = f"boxes differ in {measure} by over {usual:.2g}"
        yield _Difference(words, errors > usual, match.paired, share(BIASED_SHARE))


def _worst(match: Match, classes: Sequence[str], limits: Tolerances, chance: float) -> str | None:
    """The least likely finding under `chance`, then the same of the boxes outside its group."""
    unexplained = np.ones(len(match.rows), bool)
    named: list[str] = []
    while len(named) < MAX_FINDINGS:
        findings = _findings(match, classes, limits, chance, unexplained)
        worst = min(findings, key=lambda finding: finding.rank, default=None)
        if worst is None:
            break
        named.append(worst.words)
        unexplained &= ~worst.group
    return "; ".join(named) or None


def _findings(
    match: Match, classes: Sequence[str], limits: Tolerances, chance: float, unexplained: Array
) -> Iterator[_Finding]:
    differences = list(_differences(match, limits))
    for family in families(match.rows, classes):
        # One of many groups looks bad by luck more often than a given one does (Bonferroni).
        tries = len({group.tobytes() for group in family.values() if group.any()})
        for name, group in family.items():
            left = group & unexplained
            for words, found, among, allowed, minor in differences:
                count = int(np.count_nonzero(found & left))
                trials = int(np.count_nonzero(among & left))
                # A right engine too turns the odd box, and that may be the only one in its group.
                if count <= allowed * trials or (count == 1 and allowed):
                    continue
                if log_chance(count, trials, allowed) < math.log(chance / tries):
                    where = "" if name == EVERYTHING else f"{name}: "
                    said = f"{where}{count:,} of {trials:,} {words} (limit {allowed * 100:.3g}%)"
                    # At a limit of 0 all are impossible alike, and any small rate sorts them.
                    yield _Finding(said, group, (minor, log_chance(count, trials, allowed or 0.01)))


def _tally(match: Match, group: Array) -> GroupDrift:
    ours, theirs = match.in_reference & group, match.in_other & group
    return GroupDrift(
        reference=ours.sum(),
        lost=(ours & ~theirs).sum(),
        gained=(theirs & ~ours).sum(),
        moved=(match.having("moved") & group).sum(),
    )
