"""Batches from the workers to the device."""

import os
import sys
from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from pointpillars_trt.training.batches import Batches

# Fresh batches between two uses of one. By then the network has all but forgotten it.
_GAP = 100


def feed(
    batches: Batches, first: int, workers: int, reuse: int, device: torch.device
) -> Iterator[Tensor]:
    """Forked workers share the scans. In a process group of their own, they outlast Ctrl-C."""
    forks = workers > 0 and sys.platform == "linux"
    loader = torch.utils.data.DataLoader(
        batches,
        batch_size=None,
        sampler=range(first, sys.maxsize),
        num_workers=workers,
        pin_memory=device.type == "cuda",
        multiprocessing_context="fork" if forks else None,
        worker_init_fn=(lambda _: os.setpgid(0, 0)) if forks else None,
    )
    return reused((buffer.to(device, non_blocking=True) for buffer in loader), reuse)


def reused(fresh: Iterator[Tensor], times: int, gap: int = _GAP) -> Iterator[Tensor]:
    """Each batch `times` times. A small network steps faster than the workers augment."""
    recent: deque[Tensor] = deque(maxlen=(times - 1) * gap + 1)
    for buffer in fresh:
        recent.appendleft(buffer)
        for age in range(0, len(recent), gap):
            yield recent[age]
