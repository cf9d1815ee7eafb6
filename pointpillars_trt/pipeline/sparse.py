"""The sparse backend's two pipelines: FP32 on the CPU, and FP16 on a GPU."""

from importlib import metadata
from typing import TYPE_CHECKING

import onnx

from pointpillars_trt.engines.base import Engine
from pointpillars_trt.errors import BackendUnavailable, install_hint
from pointpillars_trt.graphs.device import device_graphs
from pointpillars_trt.model.folder import Model
from pointpillars_trt.pipeline.base import Options, Pipeline
from pointpillars_trt.pipeline.host import HostPipeline

if TYPE_CHECKING:
    from pointpillars_trt.gpu.device import Device


def sparse_on_cpu(model: Model, options: Options) -> Pipeline:
    """The encoder stays on ONNX Runtime, which every CPU install has."""
    from pointpillars_trt.engines.onnxruntime import OnnxRuntimeEngine
    from pointpillars_trt.engines.sparse.engine import SparseEngine

    def make_engine(graph: onnx.ModelProto) -> Engine:
        kind = SparseEngine if graph.graph.name == "rpn" else OnnxRuntimeEngine
        return kind(graph, options.threads)

    return HostPipeline(model, "sparse", "fp32", options, make_engine)


def has_triton() -> bool:
    """One that is new enough. PyTorch brings whichever it was built with."""
    versions = (found.version.split(".")[:2] for found in metadata.distributions(name="triton"))
    return tuple(map(int, next(versions, ()))) >= (3, 6)


def sparse_on_gpu(model: Model, options: Options, gpu: "Device") -> Pipeline:
    if gpu.capability < (8, 0):
        raise BackendUnavailable(f"sparse needs compute capability 8.0 or later, unlike {gpu.name}")
    if not has_triton():
        raise BackendUnavailable(f"sparse needs Triton 3.6 on a GPU; {install_hint('sparse')}")
    from pointpillars_trt.engines.device import DeviceNetwork
    from pointpillars_trt.engines.sparse.encoder import SparseEncoder
    from pointpillars_trt.engines.sparse.network import SparseNetwork
    from pointpillars_trt.gpu.programs import Programs
    from pointpillars_trt.pipeline.cuda import CudaPipeline

    graphs, programs = device_graphs(model, "fp16", sparse=True), Programs(gpu.capability)
    encoder, backbone = (
        SparseEncoder(graphs.pfe, gpu, programs),
        SparseNetwork(graphs.rpn, gpu, programs),
    )

    def network(graph: onnx.ModelProto, batch: int) -> DeviceNetwork:
        """Each serves every batch size, and any form of its graph that shows more tensors."""
        return backbone if graph.graph.name == "rpn" else encoder

    return CudaPipeline(model, "sparse", "fp16", options, gpu, network, graphs=graphs)
