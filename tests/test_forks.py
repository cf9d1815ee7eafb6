"""A `Detector` in a child of `fork`. Each case has a process of its own, which could hang."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.serving import serving

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")

START = """
import os, signal, sys, threading
import pytest
from pointpillars_trt import Detector, PointPillarsError
from pointpillars_trt.detector import pipeline_of
from tests.tiny import random_scan

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(60)
        work()
        sys.exit()  # which, unlike os._exit, frees what it can
    assert os.waitpid(child, 0)[1] == 0

scan, model = random_scan(), sys.argv[1]
"""
ON_THE_CPU = """
detector, unused = (Detector(model, sys.argv[2], threads=2) for _ in range(2))
expected, begun = detector(scan).scores, detector.stream([scan] * 2)
next(begun)

def work():
    assert detector(scan).scores == pytest.approx(expected, abs=1e-6) and len(expected)
    assert len(next(detector.stream([scan]))) == len(expected)
    with pytest.raises(PointPillarsError, match="before a fork"):
        next(begun)
    in_child(lambda: detector(scan))
    detector.close()

held, done = threading.Event(), threading.Event()
def in_a_call():
    with pipeline_of(detector)._turn:
        held.set()
        done.wait()
threading.Thread(target=in_a_call, daemon=True).start()
held.wait()
in_child(work)
done.set()
assert (next(begun).scores == expected).all()
"""
ON_A_GPU = """
detector = Detector(model, sys.argv[2], "fp16")
expected = len(detector(scan))

def work():
    for use in (lambda: detector(scan), lambda: Detector(model, sys.argv[2], "fp16")):
        with pytest.raises(PointPillarsError, match="spawn"):
            use()
    assert len(Detector(model, "onnxruntime")(scan))

in_child(work)
assert len(detector(scan)) == expected
"""


def run(script, *args):
    command = [sys.executable, "-c", START + script, *map(str, args)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_a_child_gets_the_parents_boxes_and_can_exit(tiny_folder, backend):
    pytest.importorskip(backend)
    run(ON_THE_CPU, tiny_folder, backend)


def test_a_child_gets_its_own_connection_to_a_server(tiny_folder):
    with serving(tiny_folder) as server:
        run(ON_THE_CPU, tiny_folder, server.url)


@pytest.mark.parametrize("backend", ["tensorrt", "sparse"])
def test_a_child_is_told_that_cuda_cannot_follow_it(gpu, sparse_gpu, tiny_folder, backend):
    run(ON_A_GPU, tiny_folder, backend)
