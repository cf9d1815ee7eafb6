"""Backends by name. Each imports its libraries only when it is chosen."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx

from pointpillars_trt.engines.tensorrt.build import installed, library, require_installed
from pointpillars_trt.errors import BackendUnavailable, PointPillarsError, install_hint
from pointpillars_trt.model.folder import Model
from pointpillars_trt.model.graph import inputs_of
from pointpillars_trt.pipeline.base import Options, Pipeline
from pointpillars_trt.pipeline.host import HostPipeline
from pointpillars_trt.pipeline.plans import POINT_ROWS, exactly, read_manifest, read_plans
from pointpillars_trt.pipeline.sparse import has_triton, sparse_on_cpu, sparse_on_gpu
from pointpillars_trt.records import Precision

if TYPE_CHECKING:
    from pointpillars_trt.gpu.device import Device


SLOW_PATH = "only the networks run on the GPU, which makes a frame many times slower"


class Backend(NamedTuple):
    open: Callable[[Model, Precision, Options], Pipeline]
    precisions: tuple[Precision, ...]  # the default first
    choose: Callable[[Options], Precision] | None = (
        None  # the default, if it depends on the machine
    )


def _onnxruntime(model: Model, precision: Precision, options: Options) -> Pipeline:
    from pointpillars_trt.engines.onnxruntime import OnnxRuntimeEngine

    make_engine = partial(OnnxRuntimeEngine, threads=options.threads)
    return HostPipeline(model, "onnxruntime", precision, options, make_engine)


def _sparse(model: Model, precision: Precision, options: Options) -> Pipeline:
    if precision == "fp32":
        return sparse_on_cpu(model, options)
    try:
        gpu = open_gpu(options.gpu)
    except BackendUnavailable as error:
        raise BackendUnavailable(f"sparse runs fp16 on a GPU alone, and {error}") from None
    return sparse_on_gpu(model, options, gpu)


def _sparse_precision(options: Options) -> Precision:
    try:
        open_gpu(options.gpu)
    except BackendUnavailable:
        return "fp32"
    return "fp16"


def _onnxruntime_cuda(model: Model, precision: Precision, options: Options) -> Pipeline:
    from pointpillars_trt.engines.onnxruntime import OnnxRuntimeEngine, require_cuda_provider

    require_cuda_provider(options.gpu)
    common = model, "onnxruntime-cuda", precision, options
    try:
        gpu = open_gpu(options.gpu)
        from pointpillars_trt.engines.onnxruntime_cuda import OnnxRuntimeNetwork
        from pointpillars_trt.pipeline.cuda import CudaPipeline

        return CudaPipeline(*common, gpu, lambda graph, batch: OnnxRuntimeNetwork(graph, gpu))
    except BackendUnavailable as error:
        warnings.warn(f"{SLOW_PATH}: {error}", stacklevel=2)
    return HostPipeline(*common, partial(OnnxRuntimeEngine, gpu=options.gpu), f"GPU {options.gpu}")


def torch_pipeline(
    model: Model, precision: Precision, options: Options, gpu: int | None = None
) -> Pipeline:
    if not find_spec("torch"):
        raise BackendUnavailable(f"torch is not installed; {install_hint('train')}")
    from pointpillars_trt.engines.torch import torch_engines

    # The framework's own layers stand in for each graph, so that it checks the rewriting too.
    engines = dict(zip(("pfe", "rpn"), torch_engines(model, gpu), strict=True))
    return HostPipeline(model, "torch", precision, options, lambda graph: engines[graph.graph.name])


def _tensorrt(model: Model, precision: Precision, options: Options) -> Pipeline:
    gpu = open_tensorrt(options.gpu, precision)
    from pointpillars_trt.engines.tensorrt.engine import TensorRTEngine, cached_engine
    from pointpillars_trt.pipeline.cuda import CudaPipeline

    def make_network(graph: onnx.ModelProto, batch: int) -> TensorRTEngine:
        takes_rows = any(len(tensor.shape) == 2 for tensor in inputs_of(graph))
        return cached_engine(graph, gpu, POINT_ROWS if takes_rows else exactly(batch))

    built: Any = None
    if options.engines is not None:
        pfe, rpn = read_plans(options.engines, model, precision)
        built = TensorRTEngine(pfe, gpu), {n: TensorRTEngine(plan, gpu) for n, plan in rpn.items()}
    return CudaPipeline(model, "tensorrt", precision, options, gpu, make_network, built)


def open_tensorrt(ordinal: int, precision: str | None = None) -> "Device":
    """A GPU that TensorRT and Numba can use, or BackendUnavailable saying what is missing."""
    require_installed()
    gpu = open_gpu(ordinal)
    library().require(precision, gpu.capability)
    return gpu


def open_gpu(ordinal: int) -> "Device":
    """A GPU that Numba can use, or BackendUnavailable saying what is missing."""
    if not find_spec("numba_cuda") or np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        raise BackendUnavailable(
            'the CUDA kernels need: pip install "numba-cuda[cu13]" cuda-bindings "numpy<2.5"'
        )
    from pointpillars_trt.gpu.device import Device

    gpu = Device(ordinal)
    from pointpillars_trt.gpu.health import check_driver

    check_driver()
    return gpu


BACKENDS = {
    "onnxruntime": Backend(_onnxruntime, ("fp32", "int8", "fp16")),
    "onnxruntime-cuda": Backend(_onnxruntime_cuda, ("fp32", "fp16")),
    "tensorrt": Backend(_tensorrt, ("fp16", "fp32")),
    "sparse": Backend(_sparse, ("fp32", "fp16"), _sparse_precision),
    "torch": Backend(torch_pipeline, ("fp32",)),
}
_SPARSE_WINS_ON = 9, 0  # a compute capability. On the others it has not been timed.
# What `auto` then tries before the CPU, and whether the user has installed it and so expects it.
_FASTEST_FIRST = (
    ("tensorrt", "TensorRT", installed),
    ("onnxruntime-cuda", "the GPU", lambda: any(metadata.distributions(name="onnxruntime-gpu"))),
)


def open_pipeline(
    model: Model,
    backend: str = "auto",
    precision: str | None = None,
    options: Options | None = None,
) -> Pipeline:
    """A backend asked for by name never falls back: it raises BackendUnavailable with the cause."""
    options, backend, precision = (
        options or Options(),
        backend or "auto",
        precision and precision.lower(),
    )
    if "://" in backend:
        from pointpillars_trt.pipeline.remote import RemotePipeline

        if options.engines is not None:
            raise PointPillarsError("a server runs its own engines; give them to `serve` instead")
        return RemotePipeline(model, backend, precision, options)
    if options.engines is not None:
        if backend not in ("auto", "tensorrt"):
            raise PointPillarsError(f"built engines run on the tensorrt backend, not on {backend}")
        backend, precision = "tensorrt", precision or read_manifest(options.engines).precision
    if backend == "auto":
        return _fastest(model, precision, options)
    if backend not in BACKENDS:
        raise PointPillarsError(
            f"unknown backend {backend!r}; choose auto, {', '.join(BACKENDS)} or http://HOST:PORT"
        )
    open_it, offered, choose = BACKENDS[backend]
    precision = precision or (choose(options) if choose else offered[0])
    for known in offered:
        if precision == known:
            return open_it(model, known, options)
    raise BackendUnavailable(f"{backend} runs {', '.join(offered)}, not {precision}")


def _fastest(model: Model, precision: str | None, options: Options) -> Pipeline:
    if precision in (None, "fp16") and has_triton():
        with suppress(BackendUnavailable):  # no GPU, or a model that does not suit it
            if (gpu := open_gpu(options.gpu)).capability == _SPARSE_WINS_ON:
                return sparse_on_gpu(model, options, gpu)
    for backend, title, expected in _FASTEST_FIRST:
        try:
            return open_pipeline(model, backend, precision, options)
        except BackendUnavailable as error:
            if expected():
                warnings.warn(f"not using {title}: {error}", stacklevel=2)
    if precision in (None, "fp32") and _has_avx2():
        with suppress(BackendUnavailable):  # a layer that it lacks
            return open_pipeline(model, "sparse", "fp32", options)
    return open_pipeline(model, "onnxruntime", precision, options)


def _has_avx2() -> bool:
    """On other CPUs, the sparse kernels have not been timed against ONNX Runtime's."""
    from pointpillars_trt.engines.sparse.vectors import FEATURES

    return {"+avx2", "+fma"} <= set(FEATURES)
