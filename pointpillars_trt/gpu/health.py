"""Checks that the driver and Numba's compiler suit each other and the current GPU."""

from typing import Any

import numpy as np
from cuda.bindings import driver

from pointpillars_trt.errors import BackendUnavailable
from pointpillars_trt.gpu.compiler import cuda, follow
from pointpillars_trt.gpu.device import check
from pointpillars_trt.gpu.stream import Stream


def check_driver() -> str:
    """The newest CUDA that the driver runs. Its major version must reach the libraries'."""
    major, rest = divmod(check(driver.cuDriverGetVersion()), 1000)
    needed = driver.CUDA_VERSION // 1000
    if major < needed:
        raise BackendUnavailable(
            f"the NVIDIA driver runs CUDA {major}, and the installed packages are for CUDA "
            f"{needed}; update the driver, or install those for CUDA {major} (docs/install.md)"
        )
    return f"{major}.{rest // 10}"


def check_kernels() -> None:
    """Compile a kernel afresh, and run it."""

    def mark(flag: Any) -> None:
        follow()
        flag[0] = 1

    stream = Stream()
    flag = stream.zeros((1,), np.int32)
    stream.launch(cuda.jit(mark), 1, 1, flag)
    if stream.download(flag)[0] != 1:
        raise BackendUnavailable("a Numba kernel did not run; check nvidia-smi")
