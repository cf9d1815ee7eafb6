"""The three stages around the networks, each as a CPU kernel and its CUDA twin."""

import atexit
import os
import shutil
import tempfile
import warnings

import numba


def _ensure_a_kernel_cache() -> None:
    """Numba refuses to define a cached kernel when it has nowhere to write."""
    try:
        numba.njit(cache=True)(_ensure_a_kernel_cache)
    except RuntimeError:
        scratch = numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        warnings.warn(
            "kernels are compiled at each start; set NUMBA_CACHE_DIR to a writable folder",
            stacklevel=1,
        )


_ensure_a_kernel_cache()
