"""The score that a box needed in one scan, which a model's limits on their number may raise."""

import numpy as np

from pointpillars_trt.heads.base import LABEL, SCORE
from pointpillars_trt.model.config import ModelConfig
from pointpillars_trt.records import Array
from pointpillars_trt.stages.boxes import Selection


def cutoffs(config: ModelConfig, score: float, boxes: Array, candidates: Array) -> Array:
    """[classes]: `score`, or the lowest score kept under a limit that the scan reached."""
    selection, together = Selection.of(config), np.zeros(len(config.classes), np.int32)
    limits = [
        (boxes, together, selection.max_boxes),
        (boxes, selection.group_of, selection.group_boxes),
        (candidates, together, selection.max_candidates),
    ]
    if limit := config.detection_head.candidate_limit():
        limits.append((candidates, *limit))
    lowest = np.full(len(together), score)
    for rows, group_of, most in limits:
        groups = group_of[rows[:, LABEL].astype(int)]
        for full in np.flatnonzero(np.bincount(groups) >= most):
            lowest = np.maximum(lowest, (group_of == full) * rows[groups == full, SCORE].min())
    return lowest
