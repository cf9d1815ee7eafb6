import shutil
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from pointpillars_trt.drift import workload
from pointpillars_trt.graphs.draft import Draft
from pointpillars_trt.model.config import EncoderConfig, PaddedInput
from pointpillars_trt.model.folder import Model, load_model, save_model
from pointpillars_trt.model.graph import Tensor
from pointpillars_trt.pipeline import backends
from pointpillars_trt.pipeline.backends import open_pipeline
from tests.tiny import GRID, random_scan, tiny_config, tiny_model


def with_nan(array):
    spoilt = array.copy()
    spoilt.flat[-1] = np.nan
    return spoilt


def biased(array):
    return array + np.float32(0.02)


def in_stage(stage, fault):
    field = {"preprocess": "features", "postprocess": "boxes"}.get(stage)
    if field is None:
        return {stage: fault}
    return {stage: lambda result: replace(result, **{field: fault(getattr(result, field))})}


@pytest.mark.parametrize("name", ["onnxruntime", "auto:fp32", "planted"])
def test_an_engine_equals_itself_which_proves_nothing_under_any_name(
    drift, plant, name, monkeypatch
):
    monkeypatch.setattr(backends, "_FASTEST_FIRST", ())
    monkeypatch.setattr(backends, "_has_avx2", lambda: False)
    plant()
    report = drift("--against", name)
    assert (report["verdict"], report["fault"]) == ("inconclusive", None)
    assert "same engine" in report["doubt"] and "another backend" in report["doubt"]
    errors = [error for mode in report["tensors"].values() for error in mode.values()]
    assert len(errors) == 14 and not any(error["max_abs"] for error in errors)
    boxes = report["boxes"]["accumulated"]
    assert boxes["matched"] == boxes["reference"] > 10


def test_an_engine_that_does_not_repeat_itself_is_still_the_same_engine(drift, plant):
    calls = count()
    plant(rpn=lambda head: head + np.float32(1e-5 * (next(calls) % 7)))
    assert (
        "same engine" in drift("--reference", "planted:fp16", "--against", "planted:fp16")["doubt"]
    )


def test_fp16_passes_its_own_tolerances_and_fails_tighter_ones(drift):
    assert drift("--against", "onnxruntime:fp16")["passed"]
    tight = drift("--against", "onnxruntime:fp16", "--tolerance", "rpn=1e-6, centre=1")
    assert tight["fault"]["stage"] == "rpn" and tight["tolerances"]["centre"] == 1


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_tensorrt_passes_and_shows_its_layers(gpu, drift, precision):
    report = drift("--against", f"tensorrt:{precision}", "--layers")
    assert report["fault"] is None and len(report["layers"]) == 2


def test_with_no_options_two_different_sides_are_compared(cli, tiny_folder):
    outcome = cli("drift", "--model", tiny_folder)
    assert outcome.code == 0 and outcome.out.splitlines()[-1].startswith("PASS")
    assert not outcome.out.startswith("onnxruntime:fp32") and "sample" in outcome.err


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("fault", [with_nan, biased])
@pytest.mark.parametrize("stage", ["preprocess", "pfe", "scatter", "rpn", "postprocess"])
def test_nan_or_a_small_bias_is_traced_to_its_stage(drift, plant, stage, fault, precision):
    plant(**in_stage(stage, fault))
    assert drift("--against", f"planted:{precision}")["fault"]["stage"] == stage


@pytest.mark.parametrize("fault", [with_nan, biased])
@pytest.mark.parametrize("stage", ["preprocess", "pfe", "scatter", "rpn", "postprocess"])
def test_a_saved_reference_names_the_stage_too(
    cli, drift, plant, tiny_folder, scan_folder, tmp_path, stage, fault
):
    saved = tmp_path / "reference.npz"
    assert cli("drift", scan_folder, "--model", tiny_folder, "--save", saved).code == 0
    plant(**in_stage(stage, fault))
    report = drift("--reference", saved, "--against", "planted", scans=None)
    assert report["fault"]["stage"] == stage


@pytest.mark.parametrize(("limit", "verdict"), [("0.01", "pass"), ("0", "fail")])
def test_one_turned_box_fails_only_if_none_may_change(drift, plant, limit, verdict):
    counts = iter([1])

    def turn(results):
        results[0].boxes[: next(counts, 0), 6] += np.pi
        return results

    plant(detect=turn)
    report = drift("--against", "planted:fp16", "--score", 0.2, "--tolerance", f"changed={limit}")
    assert (report["boxes"]["accumulated"]["moved"], report["verdict"]) == (1, verdict)


def test_a_fault_in_a_stage_also_names_the_boxes_that_it_cost(cli, plant, tiny_folder, scan_folder):
    plant(rpn=lambda head: head - np.float32(9) * np.isin(np.arange(head.shape[2]), (1, 3, 5, 7)))
    outcome = cli(
        "drift", scan_folder, "--model", tiny_folder, "--score", 0.2, "--against", "planted:fp16"
    )
    assert "FAIL at rpn" in outcome.out and "As a result, Pedestrian: " in outcome.out


def test_later_stages_are_cleared_on_identical_inputs(drift, plant):
    plant(pfe=biased)
    tensors = drift("--against", "planted")["tensors"]
    assert tensors["identical"]["cls"]["max_abs"] == 0 < tensors["accumulated"]["cls"]["max_abs"]


def test_other_pillars_are_a_fault_of_preprocess(drift, plant):
    plant(preprocess=lambda pillars: replace(pillars, cells=pillars.cells[::-1].copy()))
    assert drift("--against", "planted")["fault"]["stage"] == "preprocess"


def test_a_cell_left_on_the_empty_canvas_is_a_fault_of_scatter(drift, plant):
    def stale(canvas):
        drawn = canvas.copy()
        drawn[tuple(np.argwhere(~canvas.any(axis=2))[0])] = 1
        return drawn

    plant(scatter=stale)
    assert drift("--against", "planted:fp16")["fault"]["stage"] == "scatter"


def test_the_empty_canvas_does_not_dilute_the_statistics(drift, plant):
    plant(scatter=lambda canvas: canvas + canvas.any(axis=2, keepdims=True) * np.float32(0.5))
    canvas = drift("--against", "planted")["tensors"]["identical"]["canvas"]
    assert canvas["mean_abs"] == pytest.approx(0.5)


def test_the_fast_path_is_checked_as_well_as_the_stages(drift, plant):
    plant(detect=lambda results: [replace(found, boxes=found.boxes + 0.1) for found in results])
    assert drift("--against", "planted")["fault"]["stage"] == "boxes"


def test_unused_pillars_reach_neither_the_canvas_nor_the_statistics(drift, tmp_path):
    inputs = (PaddedInput(columns=EncoderConfig().features), PaddedInput(columns=("mask",)))
    config = tiny_config(encoder=EncoderConfig(layout="padded", inputs=inputs))
    slots, single = (GRID.max_pillars, GRID.max_points), np.dtype("f4")
    mean = Draft(
        [Tensor("points", single, (*slots, 10)), Tensor("mask", single, (*slots, 1))],
        [Tensor("mean", single, (GRID.max_pillars, 8))],
    )
    weight = np.random.default_rng(0).normal(0, 0.1, (10, 8)).astype("f4")
    mean.add("MatMul", ["points", weight], "each")
    for source, result in ("each", "sum"), ("mask", "count"):
        mean.add("ReduceSum", [source, np.array([1])], result, keepdims=0)
    mean.add("Div", ["sum", "count"], "mean")
    save_model(Model(config, mean.finish("pfe"), tiny_model().rpn), tmp_path)

    pipeline = open_pipeline(load_model(tmp_path), "onnxruntime")
    feeds = {tensor.name: np.zeros(tensor.shape, "f4") for tensor in pipeline.engine("pfe").inputs}
    assert np.isnan(pipeline.engine("pfe").run(feeds)["encoded"]).all()

    report = drift("--against", "onnxruntime:fp16", "--layers", "--score", 0.15, model=tmp_path)
    errors = [*report["tensors"]["accumulated"].values(), *report["layers"][0]["layers"]]
    assert report["passed"] and not any(error["non_finite"] for error in errors)


def test_labels_give_the_change_in_ap(drift, plant, tiny_folder, tmp_path):
    points = random_scan()
    (found,) = open_pipeline(load_model(tiny_folder), "onnxruntime").detect([points])
    for folder in "points", "labels":
        (tmp_path / folder).mkdir()
    points.tofile(tmp_path / "points/a.bin")
    lines = (" ".join(map(str, [*b, n])) for b, n in zip(found.boxes, found.labels, strict=True))
    (tmp_path / "labels/a.txt").write_text("\n".join(lines))
    plant(
        postprocess=lambda found: replace(found, boxes=found.boxes + np.eye(7, dtype="f4")[2] * 9)
    )
    change = drift("--against", "planted", scans=tmp_path)["ap"]["Car"]
    assert change == {"objects": found.labels.count("Car"), "reference": 100, "against": 0}


def test_scans_without_labels_are_compared_too(drift, scan_folder, tmp_path):
    shutil.copytree(scan_folder, tmp_path / "points")
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/1.txt").write_text("5 0 -1 3.9 1.6 1.5 0 Car")
    report = drift(scans=tmp_path)
    assert (report["scans"], report["ap"]["Car"]["objects"]) == (3, 1)


def test_every_named_scan_is_compared_however_long_it_takes(drift, monkeypatch):
    monkeypatch.setattr(workload, "perf_counter", count(step=3600).__next__)
    report = drift()
    assert (report["scans"], report["complete"], report["verdict"]) == (3, True, "pass")


def test_a_part_does_not_stand_for_the_scans_that_time_left_out(cli, tiny_folder, scan_folder):
    options = "--model", tiny_folder, "--score", 0.2
    assert cli("drift", scan_folder / "0.bin", *options).code == 0
    outcome = cli("drift", scan_folder, *options, "--seconds", 0)
    assert outcome.code == 1 and "on 1 scan; --seconds ran out" in outcome.out
    assert "INCONCLUSIVE: --seconds left scans out" in outcome.out


def test_no_boxes_prove_nothing(drift):
    report = drift("--score", 1)
    assert report["verdict"] == "inconclusive" and "neither side found a box" in report["doubt"]


def test_scans_with_nothing_in_range_do_not_pass(cli, tiny_folder, tmp_path):
    (random_scan() + np.float32([500, 0, 0, 0])).tofile(tmp_path / "far.bin")
    outcome = cli("drift", tmp_path / "far.bin", "--model", tiny_folder)
    assert outcome.code == 2 and "no scan has a point" in outcome.err


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--against", "tensorflow"], "unknown backend"),
        (["--against", "onnxruntime:fp8"], "not fp8"),
        (["--tolerance", "0.1"], "NAME=LIMIT"),
        (["--tolerance", "rpn=nan"], "finite"),
        (["--seconds", "nan"], "--seconds"),
        (["--save", "reference.txt"], ".npz"),
        (["--reference", "absent.npz"], "cannot read"),
        (["--reference", "absent.npz", "--layers"], "holds no layers"),
    ],
)
def test_bad_options_name_their_cause(cli, tiny_folder, args, cause):
    outcome = cli("drift", "--model", tiny_folder, *args)
    assert outcome.code == 2 and cause in outcome.err
