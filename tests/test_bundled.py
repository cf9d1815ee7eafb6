"""The weights that ship, on the sample that ships and on real scans."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

from pointpillars_trt import Detector, ScanWarning, read_points
from pointpillars_trt.evaluation.around import KINDS, evaluate_around, frames_of
from pointpillars_trt.io.datasets.kitti import KittiFolder
from pointpillars_trt.io.reading import SAMPLE
from pointpillars_trt.model.folder import BUNDLED, load_model
from pointpillars_trt.pipeline.backends import open_pipeline
from pointpillars_trt.pipeline.host import HostPipeline
from pointpillars_trt.pipeline.sparse import has_triton
from tests.sample import BOXES, LABELS
from tests.tiny import tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::pointpillars_trt.ScanWarning")


def distances(boxes, others):
    return np.linalg.norm(boxes[:, None, :3] - others[:, :3], axis=2)


def test_the_standard_model_finds_the_samples_objects_and_no_others():
    found = Detector(backend="onnxruntime")(read_points(SAMPLE))
    apart = distances(np.array(BOXES), found.boxes)
    assert len(found) == len(LABELS)
    assert apart.min(axis=1).max() < 0.5
    assert [found.labels[index] for index in apart.argmin(axis=1)] == list(LABELS)


def test_the_lite_model_finds_the_samples_cars():
    found = Detector("lite", "onnxruntime")(read_points(SAMPLE))
    cars = np.array(BOXES)[np.array(LABELS) == "Car"]
    assert distances(cars, found.boxes[np.array(found.labels) == "Car"]).min(axis=1).max() < 0.7


@pytest.mark.parametrize("model", ["around", "open"])
def test_the_all_round_models_find_a_streets_cars_in_one_pass(model, cli, tmp_path):
    assert cli("simulate", tmp_path, "--frames", "2", "--beams", "32", "--seed", "9").code == 0
    folder, detector = KittiFolder(tmp_path), Detector(model, "onnxruntime")
    assert detector.classes == ("Car", "Truck", "Pedestrian", "Cyclist")
    found = {frame: detector(folder.points(frame)) for frame in folder.frames}
    cars = evaluate_around(frames_of(folder, found), dict.fromkeys(KINDS, 0)).classes["Car"]
    assert cars.labelled >= 15
    assert cars.found > 0.75 * cars.labelled and cars.false < 0.25 * cars.labelled


@pytest.mark.parametrize("model", ["around", "open"])
def test_the_all_round_models_need_no_reflectance(model):
    points, detector = read_points(SAMPLE), Detector(model, "onnxruntime")
    dark, found = detector(points * np.float32([1, 1, 1, 0])), detector(points)
    cars = np.array(BOXES)[np.array(LABELS) == "Car"]
    assert distances(cars, found.boxes[np.array(found.labels) == "Car"]).min(axis=1).max() < 0.7
    bright = detector(points * np.float32([1, 1, 1, 255]))
    for other in dark, bright:
        np.testing.assert_array_equal(other.boxes, found.boxes)
        assert other.notes == ()


def test_standard_suggests_around_once_for_another_sensors_scans(cli, tmp_path):
    assert cli("simulate", tmp_path, "--frames", "2", "--beams", "16").code == 0
    warnings.simplefilter("always", ScanWarning)
    assert " ".join(cli("infer", tmp_path).err.split()).count("try --model around") == 1


@pytest.mark.parametrize(("model", "init"), [("around", "open"), ("open", None)])
def test_the_recipes_describe_the_all_round_models(model, init):
    pytest.importorskip("torch")
    from pointpillars_trt.training.plan import make_plan
    from pointpillars_trt.training.pretrained import load_pretrained
    from pointpillars_trt.training.recipe import load_recipe

    recipe = load_recipe(str(BUNDLED[model] / "recipe.yaml"), tuning=bool(init))
    simulated = recipe.simulation.model_copy(update={"share": 1})
    recipe = recipe.model_copy(update={"simulation": simulated})
    plan, made = make_plan(recipe, [], init and load_pretrained(init)), load_pretrained(model)
    assert (plan.config.grid, plan.config.encoder) == (made.config.grid, made.config.encoder)
    assert plan.ignores == made.ignores == ("reflectance",)


def test_the_all_round_models_share_one_network():
    def form(model):
        graphs = model.pfe.graph, model.rpn.graph
        shapes = {each.name: list(each.dims) for graph in graphs for each in graph.initializer}
        return model.config.grid, shapes, [list(graph.node) for graph in graphs]

    assert form(load_model("open")) == form(load_model("around"))


def test_only_open_is_free_of_kittis_terms():
    licences = {name: load_model(name).config.licence for name in BUNDLED}
    assert licences.pop("open") == "Apache-2.0"
    assert all("non-commercial" in licence for licence in licences.values())


def test_pytorch_and_onnx_runtime_agree_at_every_stage(cli):
    pytest.importorskip("torch")
    limits = [f"--tolerance={stage}=1e-4" for stage in ("pfe", "scatter", "rpn")]
    sides = "--reference", "torch:fp32", "--against", "onnxruntime:fp32"
    assert cli("drift", "--model", "lite", *sides, *limits).code == 0


def test_the_cpu_path_loads_neither_torch_nor_cuda():
    program = (
        "import sys; from pointpillars_trt.cli.app import main\n"
        "try: main(['infer', '--backend', 'onnxruntime', '--model', 'lite'])\n"
        "finally: print({'torch', 'numba.cuda', 'cuda.bindings', 'matplotlib'} & set(sys.modules))"
    )
    root = Path(__file__).parents[1]
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=root)
    assert (run.returncode, run.stdout.splitlines()[-1]) == (0, "set()")


@pytest.mark.parametrize("model", ["standard", "around", "open"])
@pytest.mark.parametrize("backend", ["auto", "tensorrt"])
def test_a_gpu_finds_the_cpus_boxes_in_a_real_scan(gpu, data, model, backend):
    scan = read_points(data / "scans" / "000134.bin")
    fast, plain = Detector(model, backend), Detector(model, "onnxruntime")
    thresholds = load_model(model).config.thresholds()
    sparse = backend == "auto" and gpu.capability == (9, 0) and has_triton()
    assert (fast.backend, fast.precision) == ("sparse" if sparse else "tensorrt", "fp16")
    for one, other in ((fast(scan), plain(scan)), (plain(scan), fast(scan))):
        clear = one.scores > [thresholds[label] + 0.02 for label in one.labels]
        apart = distances(one.boxes[clear], other.boxes)
        assert clear.sum() > 10
        assert (apart.min(axis=1) < 0.05).mean() > 0.9  # a tie in NMS may go either way
        np.testing.assert_allclose(one.scores[clear], other.scores[apart.argmin(axis=1)], atol=0.02)


@pytest.mark.parametrize("model", ["around", "open"])
def test_drift_passes_for_the_all_round_models_on_tensorrt(gpu, data, cli, model):
    assert cli("drift", data / "scans", "--model", model, "--against", "tensorrt:fp16").code == 0


def test_drift_allows_for_a_bus_whose_log_length_is_stored_in_fp16(data, cli, plant, monkeypatch):
    exact = HostPipeline.postprocess

    def rounded(self, pillars, head):  # as the CUDA pipeline takes it
        return exact(self, pillars, head.astype("f2").astype("f4"))

    plant()
    planted = type(open_pipeline(tiny_model(), "planted"))
    monkeypatch.setattr(planted, "postprocess", rounded)
    done = cli("drift", data / "scans", "--model", "open", "--against", "planted:fp16")
    assert done.code == 0, done.out


def test_a_stream_of_cut_and_uncut_scans_repeats_its_boxes_and_bounds_its_buffers(gpu, data):
    """The card loses more than these buffers: docs/speed.md has that figure."""
    uncut, detector = read_points(data / "scans" / "000134.bin"), Detector()
    scans = [read_points(SAMPLE)[:30_000]] * 3 + [uncut] * 3
    for streamed, scan in zip(detector.stream(scans * 2), scans * 2, strict=True):
        np.testing.assert_array_equal(streamed.boxes, detector(scan).boxes)
    assert detector._pipeline.gpu_memory() < 500e6
