"""The best candidates of each group of a head's logits, on the GPU.

Each group is listed apart, so that a crowded one cannot take another's room.
"""

from typing import Any

import numpy as np

from pointpillars_trt.gpu.compiler import cuda, device_function, follow, kernel, share
from pointpillars_trt.heads.base import Candidates
from pointpillars_trt.heads.groups import Groups
from pointpillars_trt.heads.ranking_cuda import rank_of
from pointpillars_trt.records import Array


class DeviceGroupFinder:
    """The arrays of `decoder` are already on the device."""

    def __init__(self, stream: Any, batch: int, cells: int, decoder: Any, groups: Groups) -> None:
        self._stream, self._logits, self.decoder = stream, cells * len(groups.of_logit), decoder
        self._groups = groups._replace(of_logit=stream.constant(groups.of_logit))
        self.room = min(groups.total * groups.most, self._logits)
        lines, room = batch * groups.total, cells * int(np.bincount(groups.of_logit).max())
        lists = (stream.zeros((lines, room), dtype) for dtype in (np.int32, np.float32))
        self._lists = Candidates(stream.zeros((lines,), np.int32), *lists)

    def enqueue(self, head: Array, cells: Array, occupied: Array, out: Candidates) -> None:
        launch, threads, lists = self._stream.launch, self._stream.threads, self._lists
        self._stream.clear(lists.total)
        per_logit = (-(-self._logits // threads), head.shape[0])
        launch(_list_by_group, per_logit, threads, head, occupied, self._groups, lists)
        launch(_keep_best, (threads, lists.total.shape[0]), threads // 2, lists, self._groups, out)


@device_function
def _append(found: Candidates, line: int, number: int, logit: float) -> None:
    slot = cuda.atomic.add(found.total, line, 1)
    found.numbers[line, slot], found.logits[line, slot] = number, logit


@kernel
def _list_by_group(head: Array, occupied: Array, groups: Groups, out: Candidates) -> None:
    follow()
    frame, number = cuda.blockIdx.y, cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    cell = number // len(groups.of_logit)
    if cell >= head.shape[1]:
        return
    channel = number - cell * len(groups.of_logit)
    logit = np.float32(head[frame, cell, channel])
    if logit >= groups.min_logit and occupied[frame] > 0:
        _append(out, frame * groups.total + groups.of_logit[channel], number, logit)


@kernel
def _keep_best(lists: Candidates, groups: Groups, out: Candidates) -> None:
    """Only a group that is past its limit needs ranking."""
    follow()
    line = cuda.blockIdx.y
    frame, count = line // groups.total, lists.total[line]
    if count <= groups.most:
        for slot in share(count):
            _append(out, frame, lists.numbers[line, slot], lists.logits[line, slot])
        return
    for slot in range(cuda.blockIdx.x, count, cuda.gridDim.x):
        if rank_of(lists, line, slot, groups.most) < groups.most and cuda.threadIdx.x == 0:
            _append(out, frame, lists.numbers[line, slot], lists.logits[line, slot])
