import gc
import mmap
import threading
from itertools import cycle, islice
from time import monotonic

import numpy as np
import pytest

from pointpillars_trt.pipeline.points import float_rows
from pointpillars_trt.pipeline.staging import Stager
from pointpillars_trt.stages.placement import PIECE


@pytest.mark.parametrize("threads", [1, 4])
def test_every_copy_is_whole_and_writes_nothing_past_its_end(threads):
    random, stager = np.random.default_rng(threads), Stager(threads)
    values = random.random((60_000, 7), np.float32)
    target = np.frombuffer(mmap.mmap(-1, values.nbytes), np.float32)
    for count in (0, 1, 15, 16, 4096, 4097, *random.integers(30_000, 60_000, 60)):
        columns = random.choice([4, 5])
        scan = values[len(values) - count :, :columns]
        scan = (scan, scan.copy(), np.asfortranarray(scan), scan[::-1])[random.integers(4)]
        target[:] = -1
        rows, offsets = float_rows(scan, columns)
        stager.copy(rows, rows.ctypes.data, offsets, target.ctypes.data)
        assert target[: scan.size].tobytes() == scan.tobytes()
        assert (target[scan.size :] == -1).all()


def test_helpers_complete_a_copy_that_was_left_to_them_and_stamp_only_whole_pieces():
    random, stager = np.random.default_rng(0), Stager(threads=4)
    scans = random.random((2, 400_000, 4), np.float32)
    target = np.frombuffer(mmap.mmap(-1, scans[0].nbytes), np.float32).reshape(-1, 4)
    stamps = np.zeros(-(-len(target) // PIECE), np.int64)
    given = []
    for scan in islice(cycle(scans), 300):
        stamp = stager.copy(
            scan, scan.ctypes.data, (0, 4, 8, 12), target.ctypes.data, stamps.ctypes.data
        )
        deadline = monotonic() + 30
        for piece in range(len(stamps)) if stamp else ():  # as the GPU does, with no `finish`
            while stamps[piece] != stamp:
                assert monotonic() < deadline
            rows = slice(piece * PIECE, (piece + 1) * PIECE)
            assert target[rows].tobytes() == scan[rows].tobytes()
        assert np.array_equal(target, scan)
        given += [stamp] if stamp else []
        if len(given) == 5:
            break
    if not given:
        pytest.skip("no helper got a core during a copy")
    assert given == sorted(set(given))


def test_the_helpers_end_with_their_stager():
    before = set(threading.enumerate())
    stager = Stager(threads=3)
    helpers = set(threading.enumerate()) - before
    assert len(helpers) == 2
    del stager
    gc.collect()
    for helper in helpers:
        helper.join(30)
        assert not helper.is_alive()
