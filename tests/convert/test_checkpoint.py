"""Checkpoints load as trainers really save them, and nothing in them ever runs."""

import argparse
import collections
import datetime
import enum
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pointpillars_trt.convert.checkpoint import read_checkpoint
from tests.convert.conftest import assert_matches, scan_for
from tests.convert.trainers import Trainer

torch = pytest.importorskip("torch")

FORMATS = [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}]


class Config(dict):
    """As EasyDict and ConfigDict."""


class Phase(enum.Enum):
    TRAIN = 1


class History:
    """As mmengine's log buffer, which holds arrays and its own methods."""

    def __init__(self):
        self.values, self.statistics = np.arange(3.0), {"mean": History.mean}

    def mean(self): ...


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("options", FORMATS, ids=str)
def test_optimizer_state_metadata_and_a_module_prefix_change_nothing(options, save, convert):
    trainer = Trainer("openpcdet")
    points = scan_for(trainer)
    network = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(network.parameters())
    network(torch.ones(2)).sum().backward()
    optimizer.step()
    checkpoint = {
        "epoch": np.int64(80),
        "optimizer_state": optimizer.state_dict(),
        "model_state": collections.OrderedDict(
            (f"module.{k}", v) for k, v in trainer.state.items()
        ),
        "args": argparse.Namespace(out=Path("runs"), device=torch.device("cpu"), tags={"a"}),
        "config": Config(model=Config(layers=(3, 5, 5)), make=functools.partial(torch.optim.Adam)),
        "log": [History(), collections.defaultdict(list, loss=[1]), collections.deque([1], 2)],
        "other": [datetime.datetime(2020, 1, 1), Phase.TRAIN, np.random.default_rng(0), b"\xff"],
    }
    assert_matches(convert(save(checkpoint, **options), *trainer.options())[0], trainer, points)


@pytest.mark.parametrize("options", FORMATS, ids=str)
def test_tensors_read_as_torch_reads_them(options, save):
    base = torch.randn(4, 6, 3, 3, generator=torch.Generator().manual_seed(0))
    marked = base.clone()
    marked.note = "a tensor with an attribute"
    state = {
        "view": base[1:, ::2].transpose(0, 1),
        "same storage": base,
        "channels last": base.contiguous(memory_format=torch.channels_last),
        "parameter": torch.nn.Parameter(base),
        "marked": marked,
        "scalar": torch.tensor(2.5),
        "empty": torch.empty(0),
        **{str(kind): base.to(kind) for kind in (torch.half, torch.bfloat16, torch.double)},
    }
    read = read_checkpoint(save({"state_dict": state}, **options)).state
    assert list(read) == list(state)
    for key, tensor in state.items():
        np.testing.assert_array_equal(read[key], tensor.detach().float().numpy(), strict=True)


@pytest.mark.parametrize("options", FORMATS, ids=str)
def test_a_checkpoint_that_would_run_code_is_refused(options, save, refusal, tmp_path):
    marker = tmp_path / "marker"
    for call in (
        Call(os.mkdir, str(marker)),
        Call(exec, f"open({str(marker)!r}, 'w')"),
        Call(subprocess.Popen, ["touch", str(marker)]),
        Call(Path.touch, marker),
        Call(np.savetxt, str(marker), [1]),
    ):
        checkpoint = save({"model_state": Trainer("openpcdet").state, "hook": call}, **options)
        assert "would run code" in refusal(checkpoint)
        assert not marker.exists()


@pytest.mark.parametrize("options", FORMATS[:2], ids=str)
@pytest.mark.parametrize("kept", [0.01, 0.99])
def test_a_truncated_checkpoint_is_refused(options, kept, save, refusal):
    path = save(Trainer("second").state, **options)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert "not a whole PyTorch checkpoint" in refusal(path)


def test_other_files_are_named_for_what_they_are(save, refusal, tmp_path):
    assert "holds no state_dict" in refusal(save(torch.nn.Linear(2, 2)))
    assert "are not those of a PointPillars" in refusal(save(torch.nn.Linear(2, 2).state_dict()))
    path = tmp_path / "weights.pth"
    assert "weights.pth" in refusal(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in refusal(path)
    path.write_text("<html>Sign in</html>")
    assert "neither a PyTorch checkpoint" in refusal(path)
    assert "give one checkpoint" in refusal(path, path)
    assert "give one checkpoint" in refusal(tmp_path)


def test_importing_a_checkpoint_needs_no_torch(save, tmp_path):
    trainer = Trainer("zhulf0804")
    script = "import sys; sys.modules['torch'] = None; import pointpillars_trt.__main__"
    args = ["import", save(trainer.state), *trainer.options(), "--out", tmp_path / "model"]
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", script, *map(str, args)], check=True, cwd=root)
    assert (tmp_path / "model" / "model.yaml").is_file()
