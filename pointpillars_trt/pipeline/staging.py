"""Copying a scan into pinned memory, where the GPU can read it.

One core takes as long over a whole scan as the GPU takes over the frame. So the stores bypass the
cache, and helper threads share the pieces. A piece goes to whoever asks first, so a helper that is
slow to wake delays nothing. Each piece is stamped as it arrives, so the GPU can start on the first.
"""

import threading
import weakref
from queue import SimpleQueue
from time import perf_counter

import numpy as np

from pointpillars_trt.cores import usable_cores
from pointpillars_trt.intrinsics import LINE, add, exchange, move_float, move_line, poll
from pointpillars_trt.jit import cpu_kernel
from pointpillars_trt.records import Array
from pointpillars_trt.stages.placement import PIECE

_HELPERS = 3  # more find no more memory bandwidth
# Waking the helpers pays for a large scan, and for a small one only if more follow at once.
_LARGE, _SMALL, _AT_ONCE = 2**15, 2**13, 1e-3  # points; seconds
_POLLS = 40_000  # a helper waits for the next scan this often before it sleeps: under 1 ms

# A job is an int64 array. Its counters have cache lines of their own.
_LEFT, _DONE, _AWAKE = 0, 16, 32
_SOURCE, _TARGET, _ROWS, _STRIDE, _STAMPS, _STAMP, _COLUMNS, _OFFSETS = range(48, 56)


class Stager:
    """For one caller at a time. threads: the most to use, or None for half the cores."""

    def __init__(self, threads: int | None = None) -> None:
        self._helpers = max(min(_HELPERS, (threads or usable_cores() // 2) - 1), 0)
        self._job = np.zeros(_OFFSETS + 64, np.int64)
        self._last = 0.0
        self._cells, self._offsets = self._job.data, tuple[int, ...]()
        self._calls: SimpleQueue[bool] = SimpleQueue()
        # Compile now, so that no scan waits for it. A driver's buffer may be read-only.
        _follow(self._job, 0)
        self.finish()
        for memory in bytes(32), bytearray(32):
            table_address(np.frombuffer(memory, np.float32).reshape(2, 4))
        for _ in range(self._helpers):
            arguments = self._job, self._calls
            threading.Thread(target=_help, args=arguments, name="staging", daemon=True).start()
            weakref.finalize(self, self._calls.put, False)

    def copy(
        self, rows: Array, address: int, offsets: tuple[int, ...], target: int, stamps: int = 0
    ) -> int:
        """Pack the float32 at `offsets` in each row at `target`, which starts a cache line.

        stamps: the address of an int64 for each piece. With it, this may return once a helper is
        sure to complete the copy, whatever becomes of this thread. It then gives the number that
        each piece will be stamped with, and else 0. `rows` must be kept until `finish`.
        """
        if offsets is not self._offsets:
            self.finish()
            self._job[_COLUMNS : _OFFSETS + len(offsets)] = len(offsets), *offsets
            self._offsets = offsets
        last, self._last = self._last, perf_counter()
        if len(rows) >= (_SMALL if self._last - last < _AT_ONCE else _LARGE):
            for _ in range(self._helpers - self._cells[_AWAKE] - self._calls.qsize()):
                self._calls.put(True)
        return _lead(self._job, address, target, len(rows), rows.strides[0], stamps)

    def finish(self) -> None:
        _finish(self._job)


def _help(job: Array, calls: SimpleQueue[bool]) -> None:
    while calls.get():
        _follow(job, _POLLS)


@cpu_kernel
def table_address(table: Array) -> int:
    """With cold caches, as between a sensor's scans, Python takes ten times as long over this."""
    return table.ctypes.data


@cpu_kernel
def _lead(job: Array, source: int, target: int, rows: int, stride: int, stamps: int) -> int:
    _finish(job)
    at, left = np.int64(job.ctypes.data), -(-rows // PIECE)
    job[_SOURCE], job[_TARGET], job[_ROWS], job[_STRIDE] = source, target, rows, stride
    job[_DONE], job[_STAMPS], job[_STAMP] = 0, stamps, job[_STAMP] + 1
    exchange(at + 8 * _LEFT, left)
    while stamps and _take_piece(job, at):
        left -= 1
        if 0 < poll(at + 8 * _LEFT) < left:  # a helper took one, and will go on to the last
            return job[_STAMP]
    _finish(job)
    return 0


@cpu_kernel
def _finish(job: Array) -> None:
    at = np.int64(job.ctypes.data)
    while poll(at + 8 * _DONE) * PIECE < job[_ROWS]:
        if poll(at + 8 * _LEFT) > 0:
            _take_piece(job, at)


@cpu_kernel
def _follow(job: Array, polls: int) -> None:
    at, idle = np.int64(job.ctypes.data), 0
    add(at + 8 * _AWAKE, 1)
    while idle < polls:
        idle += 1
        if poll(at + 8 * _LEFT) > 0:
            while _take_piece(job, at):
                idle = 0
    add(at + 8 * _AWAKE, -1)


@cpu_kernel
def _take_piece(job: Array, at: int) -> bool:
    """The job is read only with a piece in hand, since the leader cannot change it until then."""
    left = add(at + 8 * _LEFT, -1)
    if left <= 0:
        return False
    piece = -(-job[_ROWS] // PIECE) - left
    first, stride, columns = piece * PIECE, job[_STRIDE], job[_COLUMNS]
    rows, offsets = min(PIECE, job[_ROWS] - first), job[_OFFSETS : _OFFSETS + columns]
    source, target = job[_SOURCE] + first * stride, job[_TARGET] + first * 4 * columns
    packed = stride == 4 * columns
    for column in range(columns):
        packed &= offsets[column] == 4 * column
    whole = rows - rows % (LINE // 4) if packed else 0  # rows that go as whole lines
    for byte in range(0, whole * 4 * columns, LINE):
        move_line(source + byte, target + byte)
    for row in range(whole, rows):
        for column in range(columns):
            start = source + row * stride + offsets[column]
            move_float(start, target + 4 * (row * columns + column))
    if job[_STAMPS]:
        exchange(job[_STAMPS] + 8 * piece, job[_STAMP])
    add(at + 8 * _DONE, 1)
    return True
