import signal
from functools import partial
from itertools import count

import pytest

from tests.training.street import RECIPE, optimised, write_recipe

torch = pytest.importorskip("torch")
from pointpillars_trt.training import loop  # noqa: E402


@pytest.fixture
def train(cli, street, tmp_path, monkeypatch):
    """Runs six steps. `stop` is a signal that arrives during the third."""
    rate_at = loop.rate_at

    def run(out="out", recipe=RECIPE, stop=None, workers=0):
        steps = count(1)

        def signalling(done):
            if next(steps) == 3 and stop:
                signal.raise_signal(stop)
            return rate_at(done)

        monkeypatch.setattr(loop, "rate_at", signalling)
        options = "--recipe", write_recipe(street, recipe), "--steps", 6, "--workers", workers
        return cli("train", street, "--out", tmp_path / out, *options)

    return run


@pytest.mark.parametrize("method", ["adamw", "muon"])
def test_an_interrupted_run_ends_with_the_same_weights(train, tmp_path, method):
    train = partial(train, recipe=optimised(method=method))
    assert train("whole").code == 0
    assert train(stop=signal.SIGINT).code == 130
    resumed = train(workers=1)
    assert resumed.code == 0 and "resuming from step 3" in resumed.err
    for name in ("pfe.onnx", "rpn.onnx"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert not (tmp_path / "out" / "checkpoint.pt").exists()


def test_a_checkpoint_from_before_a_recipe_key_existed_resumes(train, tmp_path):
    assert train(stop=signal.SIGINT).code == 130
    saved = torch.load(path := tmp_path / "out" / "checkpoint.pt")
    del saved["plan"]["augmentation"]["object_range"], saved["plan"]["loss"]
    del saved["plan"]["optimisation"]["compile"]
    del saved["plan"]["optimisation"]["method"], saved["plan"]["optimisation"]["reuse"]
    for group in saved["optimiser"]["param_groups"]:
        group["fused"] = None
    torch.save(saved, path)
    resumed = train()
    assert resumed.code == 0 and "resuming from step 3" in resumed.err


def test_another_recipe_is_refused_and_the_checkpoint_kept(train, tmp_path):
    assert train(stop=signal.SIGTERM).code == 130
    before = (tmp_path / "out" / "checkpoint.pt").read_bytes()
    outcome = train(recipe=optimised(rate=0.5))
    assert outcome.code == 2 and "optimisation.rate was 0.02, and is now 0.5" in outcome.err
    assert (tmp_path / "out" / "checkpoint.pt").read_bytes() == before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cannot be read"),
        (b"PK\x03\x04 cut short", "cannot be read"),
        ({"format_version": 1, "plan": print}, "cannot be read"),
        ({"format_version": 2}, "newer release"),
    ],
)
def test_a_file_that_is_not_our_checkpoint_is_refused(train, tmp_path, content, message):
    path = tmp_path / "checkpoint.pt"
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    outcome = train(".")
    assert outcome.code == 2 and message in outcome.err
