"""The head to boxes on the CPU: threshold, rank, decode, suppress."""

from typing import Any

import numpy as np

from pointpillars_trt.heads.base import ROW, decode
from pointpillars_trt.jit import cpu_kernel
from pointpillars_trt.model.config import ModelConfig
from pointpillars_trt.records import Array
from pointpillars_trt.stages.boxes import Selection, group_of, suppresses


class BoxSelector:
    def __init__(self, config: ModelConfig, score: float) -> None:
        self._selection = Selection.of(config)
        self._find = config.detection_head.host_finder(score, config.selection.per_class)

    def __call__(self, head: Array, cells: Array) -> Array:
        """head: [rows, columns, channels] float32; cells: the pillars'. Returns [M, ROW]."""
        if not len(cells):  # whatever a network makes of an empty canvas, nothing is there
            return np.empty((0, ROW), np.float32)
        flat = head.reshape(-1, head.shape[2])
        candidates, logits = self._find(flat, cells)
        best = np.argsort(-logits, kind="stable")[: self._selection.max_candidates]
        return decode_and_suppress(flat, candidates[best], self._find.decoder, self._selection)


@cpu_kernel
def decode_and_suppress(head: Array, ranked: Array, decoder: Any, selection: Selection) -> Array:
    """Greedy NMS: a candidate stays unless a better one that stayed overlaps it."""
    rows = np.zeros((selection.max_boxes, ROW), np.float32)
    kept, in_group = 0, np.zeros(selection.groups, np.int64)
    suppressing = selection.by_distance or selection.nms_iou < 1  # no overlap is above 1
    for candidate in ranked:
        if not decode(decoder, head, candidate, rows[kept]):
            continue
        group = group_of(rows, kept, selection)
        if in_group[group] == selection.group_boxes:
            continue
        for better in range(kept if suppressing else 0):
            if suppresses(rows, better, kept, selection):
                break
        else:
            kept += 1
            in_group[group] += 1
            if kept == selection.max_boxes:
                break
    return rows[:kept]
