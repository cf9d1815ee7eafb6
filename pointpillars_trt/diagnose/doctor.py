"""What this machine can run. Each backend is tried on a graph of one convolution."""

import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from typing import Literal

from pointpillars_trt.cache import cache_folder
from pointpillars_trt.diagnose.machine import Machine, describe_machine
from pointpillars_trt.engines.probe import CHANNELS, convolve, expect_sums
from pointpillars_trt.engines.tensorrt.build import Profile, build_plan
from pointpillars_trt.errors import BackendUnavailable, PointPillarsError, install_hint, require
from pointpillars_trt.files import Section
from pointpillars_trt.model.folder import load_model
from pointpillars_trt.pipeline.backends import SLOW_PATH, open_gpu, open_pipeline, open_tensorrt

# Each extra, by the modules that it brings.
EXTRAS = {
    "formats": ("lzf", "plyfile", "laspy", "rosbags", "mcap"),
    "viz": ("matplotlib", "rerun"),
    "serve": ("fastapi", "uvicorn", "prometheus_client"),
    "train": ("torch", "matplotlib"),
    "ray": ("ray",),
}


class Finding(Section):
    """`detail` says what was found, or else the cause and the remedy."""

    name: str
    works: bool
    detail: str


class Diagnosis(Section):
    format_version: Literal[1] = 1
    machine: Machine
    backends: list[Finding]
    files: list[Finding]
    extras: list[Finding]


def diagnose(backend: str | None = None) -> Diagnosis:
    """Try every backend, or the one named."""
    if backend is not None and backend not in PROBES:
        raise PointPillarsError(f"unknown backend {backend!r}; choose {', '.join(PROBES)}")
    return Diagnosis(
        machine=describe_machine(),
        backends=[_attempt(name, PROBES[name]) for name in PROBES if backend in (None, name)],
        files=[_attempt("bundled model", _bundled_model), _attempt("engine cache", _cache)],
        extras=[_extra(name, modules) for name, modules in EXTRAS.items()],
    )


def _attempt(name: str, probe: Callable[[], str]) -> Finding:
    try:
        return Finding(name=name, works=True, detail=probe())
    except PointPillarsError as error:
        return Finding(name=name, works=False, detail=str(error))
    except Exception as error:  # a broken installation can raise anything, and is what we look for
        detail = f"{type(error).__name__}: {error}; look for clashing packages with: pip check"
        return Finding(name=name, works=False, detail=detail)


def _onnxruntime() -> str:
    from pointpillars_trt.engines.onnxruntime import OnnxRuntimeEngine

    return f"{convolve(OnnxRuntimeEngine)} on the CPU"


def _onnxruntime_cuda() -> str:
    from pointpillars_trt.engines.onnxruntime import LIBRARY, require_cuda_provider

    require_cuda_provider(0)
    try:
        gpu = open_gpu(0)
    except BackendUnavailable as error:
        return f"{LIBRARY} on GPU 0, but {SLOW_PATH}: {error}"
    from pointpillars_trt.gpu.health import check_kernels

    with gpu:
        check_kernels()
    return f"{LIBRARY} on {gpu.name}"


def _tensorrt() -> str:
    gpu = open_tensorrt(0)
    from pointpillars_trt.engines.tensorrt.engine import TensorRTEngine
    from pointpillars_trt.gpu.health import check_driver, check_kernels

    cuda = check_driver()
    with gpu:
        check_kernels()
        library = convolve(lambda graph: TensorRTEngine(build_plan(graph, Profile()), gpu))
    return f"{library} on {gpu.name}, with a driver for CUDA {cuda}"


def _sparse() -> str:
    from pointpillars_trt.engines.sparse.engine import SparseEngine

    on_cpu = f"{convolve(SparseEngine)} on the CPU"
    try:
        pipeline = open_pipeline(load_model("lite"), "sparse", "fp16")
    except BackendUnavailable as error:
        return f"{on_cpu}, but not on a GPU: {error}"
    return f"{on_cpu}, and {pipeline.library} on {pipeline.device}"


def _torch() -> str:
    torch = require("torch", "train")
    ones = torch.ones(1, CHANNELS, 1, 1)
    expect_sums(f"PyTorch {torch.__version__}", torch.conv2d(ones, ones).numpy())
    return f"PyTorch {torch.__version__}"


PROBES = {
    "tensorrt": _tensorrt,
    "onnxruntime-cuda": _onnxruntime_cuda,
    "sparse": _sparse,
    "onnxruntime": _onnxruntime,
    "torch": _torch,
}


def _bundled_model() -> str:
    return str(load_model().folder)


def _cache() -> str:
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise PointPillarsError(
            f"cannot write to {folder} ({error.strerror}), so each start compiles again; "
            "set POINTPILLARS_CACHE to a writable folder"
        ) from None
    return str(folder)


def _extra(name: str, modules: tuple[str, ...]) -> Finding:
    missing = ", ".join(module for module in modules if not find_spec(module))
    detail = f"lacks {missing}; {install_hint(name)}" if missing else "installed"
    return Finding(name=name, works=not missing, detail=detail)
