"""Numba kernels that stay compiled between runs, in the user's cache folder.

Numba's own cache writes into the installed package, trusts what it reads back, and notices an edit
only in a kernel's own file. Here a kernel is filed under a hash of all the package's sources.
"""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from pointpillars_trt.cache import Entry, cache_folder


@cache
def source_digest() -> str:
    digest = hashlib.sha256(f"{sys.implementation.cache_tag} {numba.__version__}".encode())
    for source in sorted(Path(__file__).parent.rglob("*")):
        if source.suffix in (".py", ".cu", ".cuh"):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


class KernelCache(NullCache):
    """One function's compiled forms. `dump` pickles one, and `rebuild` restores it."""

    def __init__(
        self, name: str, dump: Callable[[Any], bytes], rebuild: Callable[[Any, Any], Any]
    ) -> None:
        self._name, self._dump, self._rebuild = name, dump, rebuild

    def load_overload(self, signature: Any, target: Any) -> Any:
        target.refresh()
        self._machine = str(target.codegen().magic_tuple())
        stored = self._entry(signature).read()
        return None if stored is None else self._rebuild(target, pickle.loads(stored))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if numba.config.DEBUG_CACHE:  # type: ignore[attr-defined]
            print(f"[cache] data saved for {self._name}")  # in the words of Numba's own cache
        self._entry(signature).write(self._dump(compiled))

    def _entry(self, signature: Any) -> Entry:
        folder = (
            Path(os.environ.get("NUMBA_CACHE_DIR") or cache_folder() / "numba") / source_digest()
        )
        return Entry("numba", self._name, str(signature), self._machine, folder=folder)


def cpu_kernel(function: Callable[..., Any], **options: bool) -> Any:
    """It runs without the GIL, and divides by zero as NumPy does."""
    kernel = numba.njit(function, nogil=True, error_model="numpy", **options)
    kernel._cache = KernelCache(
        f"{function.__module__}.{function.__qualname__}",
        lambda compiled: dumps(compiled._reduce()),
        lambda target, state: CompileResult._rebuild(target, *state),
    )
    return kernel


def lean_kernel(function: Callable[..., Any]) -> Any:
    """It cannot allocate, and so is spared an atomic reference count for each row it takes."""
    return cpu_kernel(function, _nrt=False)
