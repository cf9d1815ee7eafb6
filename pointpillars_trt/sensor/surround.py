"""All 360 degrees with a model that looks forward: four turned views, as one list.

Each view sees half of the scan and answers for the quarter ahead of it. A seam between quarters is
therefore well inside two views, and an object on it is seen whole by both.
"""

import numpy as np

from pointpillars_trt.model.config import SelectionConfig
from pointpillars_trt.pipeline.base import Pipeline
from pointpillars_trt.records import Array, Detections, subset
from pointpillars_trt.sensor.mount import Mount
from pointpillars_trt.sensor.settings import Sensor
from pointpillars_trt.stages.overlap import bev_iou, footprint

# How far past its seam (m) a view keeps boxes. Two views never place an object quite alike, and
# without this each might leave it to the other.
_SEAM = 1.0


class Surround:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._config = pipeline, pipeline.model.config
        top = self._config.encoder.max_reflectance
        turns = (Sensor(yaw=yaw, reflectance_max=top) for yaw in (0, 90, 180, 270))
        self._views = [Mount(turn, self._config) for turn in turns]

    def detect(self, points: Array, timed: bool) -> Detections:
        """points: in the model's frame. Timings are the sum over the views."""
        seen = {view: view.place(points, self._config.grid.range) for view in self._views}
        # If every view is empty, the pipeline gets the scan itself, and says why it finds nothing.
        seen = {view: cut for view, cut in seen.items() if len(cut)} or {self._views[0]: points}
        results = self._pipeline.detect(list(seen.values()), timed)
        parts = [view.restore(_ahead(found)) for view, found in zip(seen, results, strict=True)]
        return _merge(parts, self._config.selection)


def _ahead(found: Detections) -> Detections:
    return subset(found, np.abs(found.boxes[:, 1]) <= found.boxes[:, 0] + _SEAM)


def _merge(parts: list[Detections], selection: SelectionConfig) -> Detections:
    """The model's own NMS, between views. Few boxes are near enough to another view's to try."""
    boxes = np.concatenate([part.boxes for part in parts])
    scores = np.concatenate([part.scores for part in parts])
    labels = [label for part in parts for label in part.labels]
    view = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    centres, radii = boxes[:, 0] + 1j * boxes[:, 1], np.hypot(boxes[:, 3], boxes[:, 4]) / 2
    near = (np.abs(centres[:, None] - centres) < radii[:, None] + radii) & (view[:, None] != view)

    def suppresses(better: int, other: int) -> bool:
        outlines = (footprint(*boxes[index, [0, 1, 3, 4, 6]]) for index in (better, other))
        rivals = not selection.per_class or labels[better] == labels[other]
        return rivals and bev_iou(*outlines) > selection.nms_iou

    ranked, kept = np.argsort(-scores, kind="stable"), np.zeros(len(boxes), bool)
    for index in ranked:
        nearby = np.flatnonzero(near[index] & kept).tolist()
        kept[index] = not any(suppresses(better, index) for better in nearby)
    best = ranked[kept[ranked]]
    laps = [part.timings_ms for part in parts if part.timings_ms]
    timings = {stage: sum(lap[stage] for lap in laps) for stage in laps[0]} if laps else None
    return Detections(boxes[best], scores[best], [labels[index] for index in best], timings)
