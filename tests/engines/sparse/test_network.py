"""The sparse backend's GPU kernels: emulated on the CPU, compiled, and on any GPU."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain

import numpy as np
import pytest

from pointpillars_trt import Detector, ScanWarning, read_points
from pointpillars_trt.errors import BackendUnavailable
from pointpillars_trt.grid import KITTI_GRID
from tests.centres import centre_model
from tests.engines.sparse.backbones import branching, canvases, coarse, dense, usual, wide
from tests.tiny import GRID, random_scan, tiny_config, tiny_model

if not (find_spec("numba_cuda") and find_spec("triton")):
    pytest.skip("the sparse extra is not installed", allow_module_level=True)

from pointpillars_trt.engines import device
from pointpillars_trt.engines.device import Buffers
from pointpillars_trt.engines.onnxruntime import OnnxRuntimeEngine
from pointpillars_trt.engines.sparse import encoder, network
from pointpillars_trt.engines.sparse.engine import SparseEngine
from pointpillars_trt.engines.sparse.tiles import HOPPER
from pointpillars_trt.gpu.binaries import compile_all
from pointpillars_trt.gpu.programs import Programs
from pointpillars_trt.gpu.stream import address_of
from pointpillars_trt.graphs.device import device_graphs
from pointpillars_trt.graphs.draft import Draft
from pointpillars_trt.graphs.lowering import fold_normalisation
from pointpillars_trt.graphs.precision import to_half
from pointpillars_trt.graphs.weights import from_model, to_model
from pointpillars_trt.model.folder import load_model
from tests.engines.sparse.emulation import Emulated, NoDevice
from tests.simulator import SimulatedStream

SMALL = GRID.model_copy(update={"range": (0, -1.28, -3, 2.56, 1.28, 1)})
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"  # it is read as Triton is imported


class HostStream(SimulatedStream):
    """As a GPU's, it keeps all that it allocates."""

    def zeros(self, shape, dtype):
        self.pinned.append(super().zeros(shape, dtype))
        return self.pinned[-1]

    def constant(self, values):
        array = self.zeros(values.shape, values.dtype)
        array[:] = values
        return array


class Compiled(Programs):
    def prepare(self, stream, calls):
        stream.queue += calls


def use_host_memory(monkeypatch):
    for module in device, encoder, network:
        monkeypatch.setattr(module, "Stream", HostStream)


@pytest.fixture
def emulated():
    """The compute capability."""
    return 8, 0


@pytest.fixture(params=["interpreter", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request, monkeypatch, tmp_path, emulated):
    """A device, and its `Programs`."""
    if (request.param == "interpreter") != INTERPRETED:
        pytest.skip("it runs in the other process")
    if INTERPRETED:
        use_host_memory(monkeypatch)
        return NoDevice(), Emulated(emulated, tmp_path)
    gpu = request.getfixturevalue("sparse_gpu")
    return gpu, Programs(gpu.capability)


def test_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    run = subprocess.run(
        [*command, "-k", "equals"], env=environment, capture_output=True, text=True
    )
    passed = f"\n{7 if shutil.which('g++') else 5} passed"
    assert run.returncode == 0 and passed in run.stdout, run.stdout + run.stderr


def halved(graph):
    draft = Draft.of(graph)
    fold_normalisation(draft)
    to_half(draft, half_inputs=True, half_outputs=True)
    return draft.finish("rpn")


def assert_close(got, want):
    np.testing.assert_allclose(got, want, atol=3e-3 * abs(want).max())


@pytest.mark.parametrize(
    ("graph", "emulated"),
    [
        (usual(8, 40), (8, 0)),
        (coarse(8, 40), (8, 0)),
        (branching(4, 36), (8, 0)),
        (wide(12, 36, 40), HOPPER),
        (wide(4, 8, 10), HOPPER),
    ],
    ids=["usual", "coarse", "branching", "wide", "narrow head"],
)
def test_a_batch_equals_the_dense_network_whatever_its_memory_held(machine, graph):
    backbone, expected = network.SparseNetwork(halved(graph), *machine), dense(graph)
    frames = list(canvases(graph, 200, 1, 0, 2))
    with backbone.gpu:
        stream = network.Stream()
        canvas = stream.zeros((2, *frames[0][0].shape), "f2")
        head = stream.zeros((2, *expected(frames[0][0]).shape), "f2")
        cells, counts = stream.zeros((2, 200), "i4"), stream.zeros((2,), "i4")
        buffers = Buffers(2, [[address_of(canvas), address_of(head)]], (cells, counts))
        binding = backbone.bind(stream, buffers)
        for batch in frames[:2], frames[2:]:
            stale = [np.where(image.any(2, keepdims=True), image, np.nan) for image, _ in batch]
            stream.upload(canvas, np.stack(stale))
            stream.upload(head, np.full(head.shape, np.nan))
            stream.upload(cells, np.stack([np.resize(occupied, 200) for _, occupied in batch]))
            stream.upload(counts, np.array([len(occupied) for _, occupied in batch]))
            stream.upload(binding.scratch, np.full(binding.scratch.shape, 0xFF, "u1"))  # NaN
            stream.replay(stream.capture(binding.enqueue))
            assert_close(stream.download(head), np.stack([expected(image) for image, _ in batch]))


def test_each_layer_equals_its_twin_on_the_cpu(machine):
    graph = device_graphs(tiny_model(tiny_config(SMALL)), "fp32", sparse=True).rpn
    [(canvas, _)] = canvases(graph, 5)
    twin = SparseEngine(graph, threads=1).activations({"canvas": canvas[None]})
    backbone = network.SparseNetwork(halved(graph), *machine)
    seen = backbone.activations({"canvas": canvas[None].astype("f2")})
    assert seen.keys() == twin.keys() and len(seen) == 8
    for name, values in seen.items():
        assert_close(values, twin[name])


def test_an_encoder_of_two_layers_equals_its_graph(machine):
    model = centre_model()
    weights = from_model(model)
    first = replace(weights.encoder, weight=weights.encoder.weight[:, :-1])
    model = to_model(replace(weights, encoder=first, distance=()), model.config)
    full, half = (device_graphs(model, each, sparse=True).pfe for each in ("fp32", "fp16"))
    feeds = {
        "features": np.random.default_rng(0).normal(size=(131, first.weight.shape[1])).astype("f4")
    }
    got = encoder.SparseEncoder(half, *machine).run(feeds)["encoded"]
    assert_close(got, OnnxRuntimeEngine(full, threads=1).run(feeds)["encoded"])
    with pytest.raises(BackendUnavailable, match="the Gather layer"):
        encoder.SparseEncoder(device_graphs(centre_model(), "fp16").pfe, *machine)


def calls_of(name, capability):
    graphs, programs = device_graphs(load_model(name), "fp16", sparse=True), Compiled(capability)
    stream = HostStream()
    encoder.SparseEncoder(graphs.pfe, NoDevice(), programs).bind(stream, Buffers(1, [[0, 0]]))
    network.SparseNetwork(graphs.rpn, NoDevice(), programs).bind(stream, Buffers(1, [[0, 0]]))
    return stream.queue


@pytest.mark.parametrize("capability", [(8, 0), (8, 7), (9, 0), (12, 0)], ids=str)
def test_the_triton_kernels_compile_to_tensor_core_code_that_fits(capability, monkeypatch):
    """Hopper's code is of another kind, so each kernel is compiled for it and for Orin."""
    use_host_memory(monkeypatch)
    *others, deepest, last = (call for call in calls_of("lite", capability) if not call.is_cuda)
    calls = [deepest, *([*others[:5], last] if capability in [(8, 7), (9, 0)] else [])]
    for call, binary in zip(calls, compile_all(calls, capability), strict=True):
        parameters = re.findall(r"\.param \.[ub]64.* \w+_param_\d+", binary.ptx)
        assert len(parameters) == len(call.values) + 2
        assert binary.shared <= 99 * 1024  # all that compute capability 8.6 allows
        if call is deepest:
            assert "cp.async" in binary.ptx and "ld.global.b16" not in binary.ptx
            assert ("wgmma" if capability == HOPPER else "mma.sync") in binary.ptx


def test_hoppers_own_kernels_run_all_of_standard_but_its_first_layer_and_compile(monkeypatch):
    use_host_memory(monkeypatch)
    calls = calls_of("standard", HOPPER)[4:]
    names = [call.kernel.partition(":")[2] for call in calls]
    assert names == ["convolve", *["convolve_patches"] * 15, "finish_cells"]
    assert max(call.shared for call in calls) <= 227 * 1024
    for binary in compile_all([calls[1], calls[10], *calls[-2:]], HOPPER):
        assert binary.name.encode() in binary.cubin
    with pytest.raises(BackendUnavailable, match="static assertion failed"):
        Programs(HOPPER).prepare(HostStream(), [calls[-1]._replace(shared=1)])


@pytest.mark.parametrize("name", ["standard", "lite", "around", "open"])
def test_a_bundled_model_passes_drift_on_a_gpu(name, data, cli, sparse_gpu):
    scans = data / "val/velodyne", data / "scans"
    assert cli("drift", *scans, "--model", name, "--against", "sparse:fp16").code == 0


def test_a_hundred_thousand_mixed_frames_repeat_bit_for_bit(data, sparse_gpu):
    files = [*sorted(data.glob("val/velodyne/*.bin"))[::4], *data.glob("scans/*.bin")]
    scans = [*map(read_points, files), random_scan(KITTI_GRID, 40_000), np.empty((0, 4), "f4")]
    with warnings.catch_warnings(), Detector(backend="sparse", precision="fp16") as detector:
        warnings.simplefilter("ignore", ScanWarning)
        first = [(found.boxes.tobytes(), found.scores.tobytes()) for found in map(detector, scans)]
        order = np.random.default_rng(0).integers(len(scans), size=100_000)
        alone, streamed = ((scans[at] for at in part) for part in np.split(order, [30_000]))
        results = chain(map(detector, alone), detector.stream(streamed))
        for at, found in zip(order, results, strict=True):
            assert (found.boxes.tobytes(), found.scores.tobytes()) == first[at]
