import json
import shutil

import numpy as np
import pytest
import yaml

from pointpillars_trt.model.folder import save_model
from tests.tiny import random_scan, tiny_model


@pytest.fixture
def scans(tmp_path):
    (tmp_path / "scans").mkdir()
    for seed in range(6):
        random_scan(seed=seed).tofile(tmp_path / "scans" / f"{seed}.bin")
    return tmp_path / "scans"


@pytest.fixture
def model(cli, scans, tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "my model")
    assert cli("calibrate", scans, "--model", folder).code == 0
    return folder


def infer(cli, scans, model, precision):
    return cli("infer", scans / "0.bin", "--model", model, "--precision", precision, "--json")


def test_an_uncalibrated_model_says_what_to_run(cli, scans, tiny_folder):
    outcome = infer(cli, scans, tiny_folder, "int8")
    assert outcome.code == 2
    assert f"pointpillars calibrate SCANS --model {tiny_folder}" in outcome.err


def test_a_calibrated_model_runs_and_repeats_its_boxes(cli, scans, model):
    first, second = (json.loads(infer(cli, scans, model, "int8").out) for _ in range(2))
    assert first["precision"] == "int8"
    assert first["detections"] and first["detections"] == second["detections"]


def test_drift_follows_int8_layer_by_layer(cli, scans, model):
    sides = "--model", model, "--against", "onnxruntime:int8", "--tolerance", "rpn=0.001"
    report = json.loads(cli("drift", scans, *sides, "--layers", "--json").out)
    errors = {layer["name"]: layer["relative"] for layer in report["layers"][0]["layers"]}
    for name in ("block0.0.relu", "block1.1.relu", "neck1.relu", "head"):
        assert 0 < errors[name] < 0.05


def test_bench_has_an_int8_row(cli, scans, model):
    options = "--model", model, "--precision", "int8", "--seconds", 0, "--json"
    rows = json.loads(cli("bench", scans, *options).out)["rows"]
    assert ("onnxruntime", "int8") in [(row["backend"], row["precision"]) for row in rows]


@pytest.mark.parametrize("file", ["pfe.onnx", "rpn.onnx"])
def test_ranges_for_other_weights_are_refused(cli, scans, model, tmp_path, file):
    save_model(tiny_model(seed=1), tmp_path / "other")
    shutil.copy(tmp_path / "other" / file, model)
    outcome = infer(cli, scans, model, "int8")
    assert outcome.code == 2 and "made for other weights" in outcome.err
    assert f"--model '{model}'" in outcome.err


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda ranges: ranges.update(format_version=2), "format_version"),
        (lambda ranges: ranges["tensors"].pop("neck0.relu"), "8 ranges of neck0.relu"),
        (lambda ranges: ranges["tensors"]["neck0.relu"]["high"].pop(), "8 ranges of neck0.relu"),
        (lambda ranges: ranges["tensors"]["neck0.relu"].update(low=float("nan")), "low"),
    ],
)
def test_damaged_ranges_stop_only_int8(cli, scans, model, damage, cause):
    ranges = yaml.safe_load((model / "int8.yaml").read_text())
    damage(ranges)
    (model / "int8.yaml").write_text(yaml.safe_dump(ranges))
    outcome = infer(cli, scans, model, "int8")
    assert outcome.code == 2 and cause in outcome.err and "calibrate" in outcome.err
    assert infer(cli, scans, model, "fp32").code == 0


def test_scans_out_of_range_leave_the_old_ranges(cli, model, tmp_path):
    before = (model / "int8.yaml").read_bytes()
    np.full((50, 4), -500, "f4").tofile(tmp_path / "far.bin")
    outcome = cli("calibrate", tmp_path / "far.bin", "--model", model)
    assert outcome.code == 2 and "no scan has a point in the model's range" in outcome.err
    assert (model / "int8.yaml").read_bytes() == before


def test_scans_are_calibrated_in_the_model_s_frame(cli, scans, model, tmp_path):
    before = (model / "int8.yaml").read_bytes()
    for path in scans.iterdir():
        points = np.fromfile(path, "f4").reshape(-1, 4) * np.array([1, 1, 1, 64], "f4")
        points.tofile(path)
    (tmp_path / "sensor.yaml").write_text("format_version: 1\nreflectance_max: 64\n")
    assert cli("calibrate", scans, "--model", model, "--sensor", tmp_path / "sensor.yaml").code == 0
    assert (model / "int8.yaml").read_bytes() == before


def test_a_bundled_model_is_not_overwritten(cli, scans):
    outcome = cli("calibrate", scans, "--model", "lite")
    assert outcome.code == 2 and "copy" in outcome.err
