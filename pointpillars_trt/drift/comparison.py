"""One pipeline held against a reference, scan by scan, and the first stage at fault."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from pointpillars_trt.drift.cutoffs import cutoffs
from pointpillars_trt.drift.matching import (
    Match,
    box_rows,
    detections_of,
    match_boxes,
    match_foreign,
)
from pointpillars_trt.drift.snapshot import (
    STAGE_OF,
    Snapshot,
    Trace,
    View,
    candidates_of,
    levelled_boxes,
)
from pointpillars_trt.drift.tensors import TensorError, worst
from pointpillars_trt.drift.tolerances import Mode, Tolerances
from pointpillars_trt.drift.verdict import BoxVerdict, judge_boxes
from pointpillars_trt.drift.workload import Notes
from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.files import Section
from pointpillars_trt.pipeline.base import Pipeline
from pointpillars_trt.records import STAGES, Array, Detections, Scan, subset
from pointpillars_trt.sensor.mount import Levelled, Mount

Place = tuple[Scan, int]  # a scan, and one of its views
Matcher = Callable[[Array, Array, Array, Array, Tolerances], Match]

_WORDS = {"identical": "on identical inputs", "accumulated": "accumulated"}


class Fault(Section):
    """`stage` is one of the five, or "boxes" when each stage is right and the result is not."""

    stage: str
    reason: str


class Comparison:
    def __init__(self, pipeline: Pipeline, limits: Tolerances, notes: Notes) -> None:
        self.pipeline, self.limits, self._notes = pipeline, limits, notes
        sensor = Levelled(**dict(pipeline.mount.sensor))
        self._mount = Mount(sensor, pipeline.model.config, pipeline.views)
        self.frames: list[str] = []
        self.expected: list[Array] = []  # each scan's box rows, from the reference
        self.actual: list[Array] = []
        self._pillars = self._regrouped = 0
        self._errors: dict[Mode, dict[str, list[TensorError]]] = {}  # by tensor, then view
        self._matches: dict[Mode, list[Match]] = {}
        # Only these scans are kept, for a drive may not fit in memory.
        self._worst: dict[tuple[Mode, str], tuple[tuple[int, float], Place]] = {}

    def add(self, snapshot: Snapshot) -> None:
        """Run one scan from its points on."""
        pipeline, scan, regrouped = self.pipeline, snapshot.scan, False
        for index, view in enumerate(snapshot.views):
            own = Trace.of(pipeline, scan.points, index)
            regrouped |= not np.array_equal(own.layout, view.layout)
            self._pillars += len(view.layout)
            self._add_tensors("accumulated", view, own, (scan, index))
        boxes = levelled_boxes(pipeline, scan, self._notes)
        self._add_frame(scan, snapshot.boxes, boxes, snapshot.candidates, match_boxes)
        self._regrouped += regrouped

    def add_foreign(self, scan: Scan, expected: Detections) -> None:
        """expected: boxes from elsewhere, in the scan's own frame, at any threshold."""
        pipeline, classes = self.pipeline, self.pipeline.model.config.classes

        def levelled(found: Detections) -> Array:
            boxes, moving = pipeline.mount.place_boxes(found.boxes), found.velocities
            moving = None if moving is None else moving @ pipeline.mount.rotation[:2, :2].T
            return box_rows(replace(found, boxes=boxes, velocities=moving), classes)

        own = Snapshot.of(pipeline, scan, self._notes, limit=1)
        self._pillars += sum(len(view.layout) for view in own.views)
        # A tilted sensor's frame bends headings a little, so ours go there and back as well.
        boxes, candidates = (
            levelled(pipeline.mount.restore(detections_of(rows, classes)))
            if pipeline.mount.moves
            else rows
            for rows in (own.boxes, own.candidates)
        )
        theirs = levelled(subset(expected, expected.scores >= pipeline.score))
        scores = np.array([pipeline.thresholds[name] for name in classes], np.float32)
        self._add_frame(scan, theirs, boxes, candidates, partial(match_foreign, scores))

    def _add_frame(
        self, scan: Scan, expected: Array, actual: Array, candidates: Array, matcher: Matcher
    ) -> None:
        """A reference from elsewhere may have a box on the sensor's vehicle, which we never do."""
        classes = self.pipeline.model.config.classes
        expected = box_rows(self._mount.restore(detections_of(expected, classes)), classes)
        self._add_boxes("accumulated", expected, actual, candidates, (scan, 0), matcher)
        self.frames.append(scan.name)
        self.expected.append(expected)
        self.actual.append(actual[np.isfinite(actual).all(axis=1)])

    def add_stages(self, reference: Pipeline, scan: Scan, index: int, trace: Trace) -> None:
        """Run each stage of one view on the input that it had in the reference's trace."""
        pipeline, config, pillars = self.pipeline, self.pipeline.model.config, trace.pillars
        encoded, head = pipeline.pfe(pillars), pipeline.rpn(trace.canvas)
        grouped = pipeline.preprocess(scan.points, index)
        own = Trace(grouped, encoded, pipeline.scatter(pillars, trace.encoded), head)
        self._add_tensors("identical", View.of(trace, config), own, (scan, index))
        expected, actual = (
            box_rows(side.postprocess(pillars, trace.head), config.classes)
            for side in (reference, pipeline)
        )
        candidates = candidates_of(trace, config, pipeline.score)
        self._add_boxes("identical", expected, actual, candidates, (scan, index))

    def _add_tensors(self, mode: Mode, view: View, trace: Trace, place: Place) -> None:
        for name, error in view.errors(trace, self.pipeline.model.config).items():
            self._add_error(mode, name, error, place)

    def _add_boxes(
        self,
        mode: Mode,
        expected: Array,
        actual: Array,
        candidates: Array,
        place: Place,
        matcher: Matcher = match_boxes,
    ) -> None:
        limits = self.limits.for_identical_heads() if mode == "identical" else self.limits
        finite = np.isfinite(actual)
        threshold = cutoffs(self.pipeline.model.config, self.pipeline.score, expected, candidates)
        match = matcher(expected, actual[finite.all(axis=1)], candidates, threshold, limits)
        self._matches.setdefault(mode, []).append(match)
        error = match.error().model_copy(update={"non_finite": int((~finite).sum())})
        self._add_error(mode, "boxes", error, place)

    def _add_error(self, mode: Mode, name: str, error: TensorError, place: Place) -> None:
        self._errors.setdefault(mode, defaultdict(list))[name].append(error)
        key, size = (mode, STAGE_OF[name]), (error.non_finite, error.relative)
        if key not in self._worst or size >= self._worst[key][0]:
            self._worst[key] = size, place

    def tensors(self) -> dict[Mode, dict[str, TensorError]]:
        return {
            mode: {name: worst(errors[name]) for name in STAGE_OF if name in errors}
            for mode, errors in self._errors.items()
        }

    def matches(self) -> dict[Mode, Match]:
        return {mode: Match.joined(matches) for mode, matches in self._matches.items()}

    def exact(self) -> bool:
        """Whether every tensor and box is the reference's, bit for bit."""
        differs = any(error.max_abs for error in self.tensors()["accumulated"].values())
        return not differs and bool(self.matches()["accumulated"].paired.all())

    def worst_place(self, stage: str) -> Place:
        """The view on which a stage differs most, on identical inputs."""
        return self._worst.get(("identical", stage), self._worst["identical", "rpn"])[1]

    def fault(self, boxes: BoxVerdict) -> Fault | None:
        """The first stage that is past its tolerance. boxes: the verdict on the accumulated."""
        if not self._pillars:
            raise PointPillarsError("nothing to measure: no scan has a point in the model's range")
        return next(self._faults(boxes), None)

    def _faults(self, boxes: BoxVerdict) -> Iterator[Fault]:
        if self._regrouped:
            share = f"{self._regrouped} of {len(self.frames)}"
            yield Fault(stage="preprocess", reason=f"the pillars differ in {share} scans")
        tensors, identical = self.tensors(), self.matches().get("identical")
        for stage in STAGES:
            for mode in sorted(tensors, reverse=True):  # identical inputs are the better evidence
                for name, error in tensors[mode].items():
                    if STAGE_OF[name] == stage and (reason := self._excess(mode, name, error)):
                        yield Fault(stage=stage, reason=f"{name} has {reason} ({_WORDS[mode]})")
        if identical:
            classes, limits = self.pipeline.model.config.classes, self.limits.for_identical_heads()
            if reason := judge_boxes(identical, classes, limits).fault:
                yield Fault(stage="postprocess", reason=f"{_WORDS['identical']}, {reason}")
        if boxes.fault:
            after_right_heads = not identical and "cls" in tensors["accumulated"]
            yield Fault(stage="postprocess" if after_right_heads else "boxes", reason=boxes.fault)

    def _excess(self, mode: Mode, name: str, error: TensorError) -> str | None:
        if error.non_finite:
            return f"{error.non_finite:,} values that are not finite"
        limit = self.limits.of_stage(STAGE_OF[name], mode)
        if name != "boxes" and error.relative > limit:
            return f"a relative error of {error.relative:.2g}, past {limit:.2g}"
        return None
