"""The anchors that score enough, on the GPU."""

from typing import Any

import numpy as np

from pointpillars_trt.gpu.compiler import cuda, follow, kernel, share
from pointpillars_trt.heads.anchor.decoding import AnchorDecoder, is_candidate
from pointpillars_trt.heads.base import Candidates
from pointpillars_trt.records import Array


class DeviceFinder:
    """The arrays of `decoder` are already on the device."""

    def __init__(
        self, stream: Any, batch: int, cells: int, decoder: AnchorDecoder, reach: list[Array]
    ) -> None:
        self._stream, self._anchors = stream, cells * decoder.anchors
        self.decoder = decoder
        self.room = self._anchors * (decoder.classes if decoder.per_class else 1)
        self._reach = [stream.constant(part) for part in reach]
        # The pillars under each anchor, zero between frames.
        self._cover = stream.zeros((batch, self._anchors if decoder.min_pillars else 1), np.int32)

    def enqueue(self, head: Array, cells: Array, occupied: Array, out: Candidates) -> None:
        launch, threads = self._stream.launch, self._stream.threads
        batch, cover, decoder = head.shape[0], self._cover, self.decoder
        if decoder.min_pillars:
            shape = (threads, batch, decoder.anchors), threads // 4
            launch(_count_cover, *shape, cells, occupied, *self._reach, cover, decoder)
        per_anchor = (-(-self._anchors // threads), batch)
        launch(_find_candidates, per_anchor, threads, head, occupied, cover, decoder, out)


@kernel
def _count_cover(
    cells: Array, occupied: Array, by_column: Array, by_row: Array, cover: Array, decoder: Any
) -> None:
    follow()
    frame, anchor = cuda.blockIdx.y, cuda.blockIdx.z
    for pillar in share(min(occupied[frame], cells.shape[1])):
        y, x = divmod(cells[frame, pillar], by_column.shape[1])
        for row in range(by_row[anchor, y, 0], by_row[anchor, y, 1]):
            for column in range(by_column[anchor, x, 0], by_column[anchor, x, 1]):
                index = (row * decoder.columns + column) * decoder.anchors + anchor
                cuda.atomic.add(cover, (frame, index), 1)


@kernel
def _find_candidates(
    head: Array, occupied: Array, cover: Array, decoder: AnchorDecoder, out: Candidates
) -> None:
    follow()
    frame, index = cuda.blockIdx.y, cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    cell = index // decoder.anchors
    if cell >= head.shape[1]:
        return
    if decoder.min_pillars:
        pillars, cover[frame, index] = cover[frame, index], 0
        if pillars < decoder.min_pillars:
            return
    first = (index - cell * decoder.anchors) * decoder.classes
    for label in range(decoder.classes):
        logit = np.float32(head[frame, cell, first + label])
        passes = logit >= decoder.min_logit and occupied[frame] > 0
        if passes and is_candidate(head[frame, cell], first, label, decoder):
            slot = cuda.atomic.add(out.total, frame, 1)
            out.numbers[frame, slot] = index * decoder.classes + label
            out.logits[frame, slot] = logit
