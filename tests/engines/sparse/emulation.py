"""A GPU for the sparse kernels: Triton's interpreter, and the CUDA ones compiled for the CPU."""

import ctypes
import shutil
import subprocess
from contextlib import nullcontext
from pathlib import Path

import pytest

from pointpillars_trt.engines.sparse.hopper.kernels import text_of
from pointpillars_trt.gpu.programs import Programs

_FILES = {"convolve_patches": "patches.cu", "finish_cells": "ending.cu"}


class NoDevice(nullcontext):
    multiprocessors = 4


class Emulated(Programs):
    """folder: for what is compiled."""

    def __init__(self, capability, folder):
        super().__init__(capability)
        self._folder = folder

    def prepare(self, stream, calls):
        launches = [self._compiled(c) if c.is_cuda else self._interpreted(c) for c in calls]
        return lambda: stream.queue.extend(launches)

    def _interpreted(self, call):
        return lambda: call.function[call.grid](*call.arguments, **call.constants, OVERLAP=False)

    def _compiled(self, call):
        if not shutil.which("g++"):
            pytest.skip("there is no C++ compiler")
        name, built = call.kernel.partition(":")[2], self._folder / f"{hash(call.variant)}.so"
        header = Path(__file__).with_suffix(".h")
        options = "-std=c++20 -O1 -march=native -fno-strict-aliasing -shared -fPIC -w -xc++ -"
        command = ["g++", *options.split(), *call.macros, "-include", header, "-o", built]
        subprocess.run(command, input=text_of("layout.cuh", _FILES[name]).encode(), check=True)
        library, values = ctypes.CDLL(built), (ctypes.c_long * 9)(*call.values)
        return lambda: library.launch(getattr(library, name), values, *call.grid, call.warps)
