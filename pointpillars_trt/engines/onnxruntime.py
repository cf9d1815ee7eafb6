"""ONNX Runtime, on the CPU or through its CUDA provider."""

import copy
import os
from collections.abc import Mapping

import onnx

# ONNX Runtime 1.32 reports usage over the network from the moment that it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

from pointpillars_trt.engines.base import Engine
from pointpillars_trt.errors import BackendUnavailable, PointPillarsError
from pointpillars_trt.model.graph import inputs_of, outputs_of
from pointpillars_trt.records import Array

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class OnnxRuntimeEngine(Engine):
    def __init__(
        self, graph: onnx.ModelProto, threads: int | None = None, gpu: int | None = None
    ) -> None:
        """`gpu` is the device for the CUDA provider; None runs on the CPU."""
        self.inputs, self.outputs = inputs_of(graph), outputs_of(graph)
        self.library = f"ONNX Runtime {onnxruntime.__version__}"
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or _usable_cores()
        options.log_severity_level = 3
        # Idle workers would otherwise spin on the cores that the next stage needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = [CPU] if gpu is None else [(CUDA, {"device_id": gpu}), CPU]
        try:
            self._session = onnxruntime.InferenceSession(
                _pruned(graph).SerializeToString(), options, providers
            )
        except Exception as error:  # its exceptions share no base class
            raise PointPillarsError(
                f"ONNX Runtime cannot load {graph.graph.name}: {error}"
            ) from None
        # A provider that fails to load is replaced by the CPU's with only a warning.
        if gpu is not None and CUDA not in self._session.get_providers():
            raise BackendUnavailable(
                "ONNX Runtime's CUDA provider did not load; it needs a GPU, CUDA and cuDNN"
            )

    def _run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        names = [tensor.name for tensor in self.outputs]
        return dict(zip(names, self._session.run(names, dict(feeds)), strict=True))


def require_cuda_provider() -> None:
    if CUDA not in onnxruntime.get_available_providers():
        raise BackendUnavailable(
            "this ONNX Runtime has no CUDA provider; the two builds clash, so swap them: "
            "pip uninstall onnxruntime && pip install onnxruntime-gpu"
        )


def _pruned(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Without the nodes that no output needs, such as INT8's views in FP32. They would be run."""
    needed, pruned = {value.name for value in graph.graph.output}, copy.deepcopy(graph)
    for index, node in reversed(list(enumerate(graph.graph.node))):
        if needed.isdisjoint(node.output):
            del pruned.graph.node[index]
        else:
            needed.update(node.input)
    return pruned


def _usable_cores() -> int:
    """Zero, for the library's own choice, unless this process is confined to some of the cores."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return 0 if allowed == os.cpu_count() else allowed
