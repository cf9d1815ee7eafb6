"""The head to boxes on the GPU: threshold, rank, decode, suppress.

Candidates are gathered in any order and then ranked by logit and number, so the result is the
CPU's. Only the boxes that survive cross the bus, written straight into pinned memory.
"""

from typing import Any, NamedTuple

import numpy as np

from pointpillars_trt.gpu.compiler import cuda, device_function, follow, kernel, share, wide_kernel
from pointpillars_trt.heads.base import LABEL, ROW, SCORE, VELOCITY, Candidates, decode
from pointpillars_trt.heads.ranking_cuda import rank_of
from pointpillars_trt.model.config import MAX_CANDIDATES
from pointpillars_trt.records import Array, Detections
from pointpillars_trt.stages.boxes import Selection, group_of, suppresses

_BITSET = MAX_CANDIDATES // 32 + 1


class _Work(NamedTuple):
    found: Candidates
    # By rank:
    rows: Array
    finite: Array
    rivals: Array  # [batch, word, rank]: a bit for each better candidate that would suppress it


class Results(NamedTuple):
    """In pinned memory, laid out as `Detections` is, since the host's time is the dearer."""

    boxes: Array
    scores: Array
    labels: Array
    velocities: Array  # written only if the head has them
    counts: Array  # [batch, 2] boxes, and the cells that the scan occupied


class DeviceSelector:
    """finder: a head's `device_finder`. scratch: as for `Preprocessor`."""

    def __init__(
        self, stream: Any, scratch: Any, finder: Any, selection: Selection, classes: Any, batch: int
    ) -> None:
        self._stream, self._finder = stream, finder
        self._selection = selection._replace(
            group_of=stream.constant(selection.group_of), radii=stream.constant(selection.radii)
        )
        ranked, boxes = selection.max_candidates, selection.max_boxes
        lists = (scratch((batch, self._finder.room), dtype) for dtype in (np.int32, np.float32))
        self._work = _Work(
            Candidates(stream.zeros((batch,), np.int32), *lists),
            rows=scratch((batch, ranked, ROW), np.float32),
            finite=scratch((batch, ranked), np.bool_),
            rivals=scratch((batch, -(-ranked // 32), ranked), np.uint32),
        )
        on_host, on_device = zip(
            stream.mapped((batch, boxes, 7), np.float32),
            stream.mapped((batch, boxes), np.float32),
            stream.mapped((batch, boxes), np.int32),
            stream.mapped((batch, boxes, 2), np.float32),
            stream.mapped((batch, 2), np.int32),
            strict=True,
        )
        self.results, self._classes = Results(*on_device), classes
        self._frames = [  # a memoryview gives plain ints, and faster
            (boxes, scores, labels.data, velocities if selection.velocities else None, counts.data)
            for boxes, scores, labels, velocities, counts in zip(*on_host, strict=True)
        ]

    def read(self, frame: int) -> tuple[Detections, int]:
        """Once the work has run: a frame's boxes, and how many cells its scan occupied."""
        boxes, scores, labels, velocities, (count, occupied) = self._frames[frame]
        classes = self._classes
        names = [classes[label] for label in labels[:count]]
        moving = None if velocities is None else velocities[:count].copy()
        found = Detections(boxes[:count].copy(), scores[:count].copy(), names, None, (), moving)
        return found, occupied

    def enqueue(self, head: Array, cells: Array | None, occupied: Array) -> None:
        """head: [batch, cells, channels]."""
        launch, threads = self._stream.launch, self._stream.threads
        work, selection, batch = self._work, self._selection, head.shape[0]
        self._finder.enqueue(head, cells, occupied, work.found)
        decoder = self._finder.decoder
        launch(_rank_and_decode, (4 * threads, batch), threads // 2, head, decoder, work)
        launch(_find_rivals, (2 * threads, batch), threads, work, selection)
        launch(_settle, (1, batch), 4 * threads, work, selection, occupied, self.results)


@kernel
def _rank_and_decode(head: Array, decoder: Any, work: _Work) -> None:
    follow()
    frame, limit = cuda.blockIdx.y, work.rows.shape[1]
    for slot in range(cuda.blockIdx.x, work.found.total[frame], cuda.gridDim.x):
        rank = rank_of(work.found, frame, slot, limit)
        if rank < limit:
            for word in range(cuda.threadIdx.x, (rank + 31) // 32, cuda.blockDim.x):
                work.rivals[frame, word, rank] = 0
            if cuda.threadIdx.x == 0:
                candidate, row = work.found.numbers[frame, slot], work.rows[frame, rank]
                work.finite[frame, rank] = decode(decoder, head[frame], candidate, row)


@device_function
def _bit(index: int) -> np.uint32:
    return np.uint32(1 << (int(index) & 31))


@kernel
def _find_rivals(work: _Work, selection: Selection) -> None:
    follow()
    frame = cuda.blockIdx.y
    count = min(work.found.total[frame], selection.max_candidates)
    for pair in share(count * count):
        better = pair // count
        worse = pair - better * count
        if better < worse and suppresses(work.rows[frame], better, worse, selection):
            cuda.atomic.or_(work.rivals, (frame, better // 32, worse), _bit(better))


@device_function
def _try_to_settle(work: _Work, frame: int, rank: int, kept: Array, dropped: Array) -> bool:
    """A candidate is dropped once a rival is kept, and kept once all its rivals are dropped."""
    if (kept[rank // 32] | dropped[rank // 32]) & _bit(rank):
        return True
    beaten, waiting = not work.finite[frame, rank], False
    for word in range((rank + 31) // 32):
        rivals = work.rivals[frame, word, rank]
        beaten |= (rivals & kept[word]) != 0
        waiting |= (rivals & dropped[word]) != rivals
    if beaten:
        cuda.atomic.or_(dropped, rank // 32, _bit(rank))
    elif not waiting:
        cuda.atomic.or_(kept, rank // 32, _bit(rank))
    return beaten or not waiting


@device_function
def _kept_before(kept: Array, rank: int) -> int:
    total = cuda.popc(np.uint32(kept[rank // 32] & (_bit(rank) - 1)))
    for word in range(rank // 32):
        total += cuda.popc(kept[word])
    return total


@device_function
def _trim_groups(rows: Array, count: int, selection: Selection, kept: Array, own: Array) -> None:
    """Drop each group's boxes past its limit. `own` is a bit set to work in."""
    thread = cuda.threadIdx.x
    for group in range(selection.groups):
        for word in range(thread, count // 32 + 1, cuda.blockDim.x):
            own[word] = 0
        cuda.syncthreads()
        for rank in range(thread, count, cuda.blockDim.x):
            if kept[rank // 32] & _bit(rank) and group_of(rows, rank, selection) == group:
                cuda.atomic.or_(own, rank // 32, _bit(rank))
        cuda.syncthreads()
        for rank in range(thread, count, cuda.blockDim.x):
            if own[rank // 32] & _bit(rank) and _kept_before(own, rank) >= selection.group_boxes:
                cuda.atomic.xor(kept, rank // 32, _bit(rank))
        cuda.syncthreads()


@wide_kernel
def _settle(work: _Work, selection: Selection, occupied: Array, out: Results) -> None:
    """Greedy NMS in rounds. Every object's best box settles in the first and the rest of its
    cluster in the second, so the rounds are few however many objects there are."""
    follow()
    frame, thread = cuda.blockIdx.y, cuda.threadIdx.x
    count = min(work.found.total[frame], selection.max_candidates)
    kept = cuda.shared.array(_BITSET, np.uint32)
    dropped = cuda.shared.array(_BITSET, np.uint32)
    for word in range(thread, count // 32 + 1, cuda.blockDim.x):
        kept[word], dropped[word] = 0, 0
    cuda.syncthreads()
    unsettled = 1
    while unsettled:
        unsettled = 0
        for rank in range(thread, count, cuda.blockDim.x):
            if not _try_to_settle(work, frame, rank, kept, dropped):
                unsettled = 1
        unsettled = cuda.syncthreads_or(unsettled)
    if count > selection.group_boxes:
        _trim_groups(work.rows[frame], count, selection, kept, dropped)

    for rank in range(thread, count, cuda.blockDim.x):
        if kept[rank // 32] & _bit(rank):
            place = _kept_before(kept, rank)
            if place < selection.max_boxes:
                row = work.rows[frame, rank]
                box = row[0], row[1], row[2], row[3], row[4], row[5], row[6]  # loads, then stores
                out.scores[frame, place], out.labels[frame, place] = row[SCORE], row[LABEL]
                for column in range(7):
                    out.boxes[frame, place, column] = box[column]
                if selection.velocities:
                    for axis in range(2):
                        out.velocities[frame, place, axis] = row[VELOCITY + axis]
    if thread == 0:
        out.counts[frame, 0] = min(_kept_before(kept, count), selection.max_boxes)
        out.counts[frame, 1] = occupied[frame]
        work.found.total[frame] = 0
