"""The baselines' arithmetic, on the CPU. Their CUDA calls are checked when the benchmark runs."""

import numpy as np
import pytest

from benchmarks.recipe import Recipe
from pointpillars_trt import Detector, read_points
from pointpillars_trt.engines.onnxruntime import OnnxRuntimeEngine
from pointpillars_trt.model.folder import load_model
from tests.references import assert_same_boxes, eight_input_folder, expected_frames  # noqa: F401
from tests.tiny import random_scan


class CpuEngine:
    def __init__(self, graph):
        self.engine = engine = OnnxRuntimeEngine(graph)
        self.inputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in engine.inputs]
        self.outputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in engine.outputs]

    def run(self):
        names = [tensor.name for tensor in self.engine.inputs]
        results = self.engine.run(dict(zip(names, self.inputs, strict=True)))
        for output, result in zip(self.outputs, results.values(), strict=True):
            output[...] = result


def test_the_recipe_finds_the_expected_boxes_in_used_buffers(data, eight_input_folder):  # noqa: F811
    recipe = Recipe(load_model(eight_input_folder), CpuEngine)
    recipe(read_points(data / "scans" / "000031.bin"))
    scan, rows, labels = next(frame for frame in expected_frames(data, "eight_input") if frame[2])
    assert_same_boxes(recipe(read_points(scan)), rows, labels)


def test_pytorch_finds_our_boxes_in_scans_of_any_length(tiny_folder):
    pytest.importorskip("torch")
    from benchmarks.pytorch import TorchDetector

    model, ours = load_model(tiny_folder), Detector(tiny_folder, "onnxruntime")
    scans = [random_scan(points=900 - 200 * seed, seed=seed) for seed in range(4)]
    eager, half = (TorchDetector(model, mode, 900, "cpu") for mode in ("eager", "graph"))
    for scan in scans:
        found = ours(scan)
        assert_same_boxes(eager(scan), np.c_[found.boxes, found.scores], found.labels, 1e-3, 1e-3)
        assert half(scan).scores[0] == pytest.approx(found.scores[0], abs=0.02)
