"""From a dataset and a recipe to a model."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.model.folder import Model
from pointpillars_trt.model.weights import to_graphs
from pointpillars_trt.training.batches import Batch, Batches
from pointpillars_trt.training.dataset import Dataset
from pointpillars_trt.training.learner import Learner, random_weights
from pointpillars_trt.training.loss import TERMS
from pointpillars_trt.training.recipe import Recipe
from pointpillars_trt.training.step import Stepper

_WARM_UP = 0.05  # of the run
_REPORT_SECONDS = 5.0
_SETTLING_BATCHES = 100


class Budget(NamedTuple):
    """The run ends at whichever limit comes first."""

    steps: float = math.inf
    seconds: float = math.inf


@dataclass(frozen=True)
class Progress:
    """Rates and losses are means since the last report."""

    done: float
    step: int
    samples_per_second: float
    waiting: float  # the share of the time spent waiting for the workers
    losses: dict[str, float]

    def __str__(self) -> str:
        losses = "  ".join(f"{name} {value:.3f}" for name, value in self.losses.items())
        return (
            f"{self.done:4.0%}  step {self.step}  {self.samples_per_second:.0f} samples/s  "
            f"waiting for data {self.waiting:.0%}  {losses}"
        )


def train(
    dataset: Dataset,
    recipe: Recipe,
    budget: Budget,
    workers: int = 0,
    seed: int = 0,
    report: Callable[[str], None] = print,
) -> Model:
    batches = Batches(dataset, recipe, seed)
    batches[0]  # compiles the kernels once, before the workers are forked
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    on_gpu = device.type == "cuda"
    loader = torch.utils.data.DataLoader(
        batches, batch_size=None, sampler=range(sys.maxsize), num_workers=workers, pin_memory=on_gpu
    )
    buffers = iter(loader)
    report(f"training on {torch.cuda.get_device_name() if on_gpu else 'the CPU'}")
    torch.backends.cudnn.benchmark = True
    learner = Learner(recipe, random_weights(recipe, seed))
    learner.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    stepper, steps = Stepper(learner, batches, recipe, device), 0
    for progress in _descend(stepper, buffers, recipe, budget):
        report(str(progress))
        if not all(map(math.isfinite, progress.losses.values())):
            raise PointPillarsError("training diverged; lower optimisation.rate in the recipe")
        steps = progress.step
    settling = islice(buffers, min(_SETTLING_BATCHES, steps // 10 + 1))
    _settle(learner, (batches.unpack(buffer.to(device)) for buffer in settling))
    config = recipe.to_config()
    return Model(config, *to_graphs(learner.folded(), config, np.float16))


def rate_at(done: float) -> float:
    """The share of the peak learning rate: a linear warm-up, then a cosine to zero."""
    if done < _WARM_UP:
        return 0.02 + 0.98 * done / _WARM_UP
    return (1 + math.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2


def _descend(
    stepper: Stepper, buffers: Iterator[Tensor], recipe: Recipe, budget: Budget
) -> Iterator[Progress]:
    """Only a report waits for the GPU."""
    start, step, done = time.monotonic(), 0, 0.0
    while done < 1:
        losses: list[Tensor] = []
        since, waited = time.monotonic(), 0.0
        while not losses or (done < 1 and time.monotonic() < since + _REPORT_SECONDS):
            asked = time.monotonic()
            buffer = next(buffers)
            waited += time.monotonic() - asked
            losses.append(stepper(buffer, recipe.optimisation.rate * rate_at(done)).clone())
            step += 1
            done = min(max(step / budget.steps, (time.monotonic() - start) / budget.seconds), 1)
        means = dict(zip(TERMS, torch.stack(losses).mean(0).tolist(), strict=True))
        seconds = time.monotonic() - since
        speed = len(losses) * recipe.optimisation.batch / seconds
        yield Progress(done, step, speed, waited / seconds, means)


@torch.no_grad()
def _settle(learner: Learner, batches: Iterable[Batch]) -> None:
    """Measure BatchNorm's statistics afresh for the final weights, as a plain mean."""
    for module in learner.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.reset_running_stats()
            module.momentum = None
    for batch in batches:
        learner(batch)
