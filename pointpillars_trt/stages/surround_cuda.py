"""The boxes of a scan's four views as candidates, on the GPU."""

from typing import Any

import numpy as np

from pointpillars_trt.gpu.compiler import cuda, follow, kernel
from pointpillars_trt.heads.base import LABEL, ROW, SCORE, VELOCITY, Candidates
from pointpillars_trt.records import Array
from pointpillars_trt.stages.postprocess_cuda import Results
from pointpillars_trt.stages.surround import VIEWS, ViewDecoder


class ViewFinder:
    """As a head's `device_finder`, except that it fills its own `rows` and `occupied`."""

    def __init__(self, stream: Any, views: Results) -> None:
        frames, boxes = views.scores.shape
        self._stream, self._views = stream, views
        self.decoder, self.room = ViewDecoder(boxes), VIEWS * boxes
        self.rows = stream.zeros((frames // VIEWS, self.room, ROW), np.float32)
        self.occupied = stream.zeros((frames // VIEWS,), np.int32)

    def enqueue(self, rows: Array, cells: None, occupied: Array, out: Candidates) -> None:
        shape = (VIEWS, rows.shape[0]), self._stream.threads
        self._stream.launch(_list_boxes, *shape, self._views, rows, occupied, out)


@kernel
def _list_boxes(views: Results, rows: Array, occupied: Array, out: Candidates) -> None:
    follow()
    view, scan = cuda.blockIdx.x, cuda.blockIdx.y
    frame = scan * VIEWS + view
    for place in range(cuda.threadIdx.x, views.counts[frame, 0], cuda.blockDim.x):
        number, box = view * views.scores.shape[1] + place, views.boxes[frame, place]
        values = box[0], box[1], box[2], box[3], box[4], box[5], box[6]  # loads, then stores
        row, velocity = rows[scan, number], views.velocities[frame, place]
        vx, vy = velocity[0], velocity[1]
        row[SCORE], row[LABEL] = views.scores[frame, place], views.labels[frame, place]
        row[VELOCITY], row[VELOCITY + 1] = vx, vy
        for column in range(7):
            row[column] = values[column]
        slot = cuda.atomic.add(out.total, scan, 1)
        out.numbers[scan, slot], out.logits[scan, slot] = number, row[SCORE]
    if view == 0 and cuda.threadIdx.x == 0:  # the fullest view speaks for the scan
        counts = views.counts[frame:]
        occupied[scan] = max(max(counts[0, 1], counts[1, 1]), max(counts[2, 1], counts[3, 1]))
