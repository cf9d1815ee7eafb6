"""A point-wise encoder on a GPU, so that the sparse backend needs no other engine."""

from typing import Any

import onnx

from pointpillars_trt.engines.device import Binding, Buffers, DeviceNetwork
from pointpillars_trt.engines.sparse.layers import KERNELS, keep, power_of_two
from pointpillars_trt.engines.sparse.plan import lacking
from pointpillars_trt.gpu.binaries import Call
from pointpillars_trt.gpu.device import Device
from pointpillars_trt.gpu.programs import Programs
from pointpillars_trt.gpu.stream import SETUP, Scratch, Stream, address_of
from pointpillars_trt.graphs.draft import Draft
from pointpillars_trt.model.graph import attribute, inputs_of, outputs_of

_ROWS = 128  # to a program


class SparseEncoder(DeviceNetwork):
    """Of an encoder's graph in FP16: a chain of linear layers, each with or without a ReLU."""

    def __init__(self, graph: onnx.ModelProto, gpu: Device, programs: Programs) -> None:
        self.inputs, self.outputs = inputs_of(graph), outputs_of(graph)[:1]
        self.gpu, self.library, self._programs = gpu, programs.library, programs
        with SETUP, gpu:
            self._home = Stream()  # it owns the constants
        self._layers: list[tuple[tuple[int, int], dict[str, Any]]] = []
        draft, last = Draft.of(graph), self.inputs[0].name
        for node in draft.ordered():
            if node.input[0] != last:
                raise lacking(node)
            if node.op_type == "Relu" and self._layers:
                self._layers[-1][1]["RELU"] = True
            elif node.op_type != "Cast":
                self._add(draft, node)
            last = node.output[0]
        self.memory = self._home.allocated

    def _add(self, draft: Draft, node: onnx.NodeProto) -> None:
        plain = {"alpha": 1, "beta": 1, "transA": 0}
        if (
            node.op_type != "Gemm"
            or any(attribute(node, key, value) != value for key, value in plain.items())
            or [name in draft.constants for name in node.input] != [False, True, True]
        ):
            raise lacking(node)
        weight, bias = (draft.constants[name] for name in node.input[1:])
        weight = weight if attribute(node, "transB") else weight.T
        outputs, inputs = weight.shape
        block = _ROWS, power_of_two(outputs), power_of_two(inputs)
        with SETUP, self.gpu:
            weights = keep(self._home, weight, block[1:])
            biases = keep(self._home, bias.ravel(), block[1:2], "f4")
        constants = {"INPUTS": inputs, "OUTPUTS": outputs, "SINGLE": not self._layers}
        self._layers.append(((weights, biases), {**constants, "RELU": False, "BLOCK": block}))

    def bind(self, stream: Stream, buffers: Buffers, borrow: Scratch | None = None) -> Binding:
        [(features, encoded)], rows = buffers.calls, buffers.size
        shapes = [(rows, constants["OUTPUTS"]) for _, constants in self._layers[:-1]]
        between = [address_of((borrow or stream.zeros)(shape, "f2")) for shape in shapes]
        places, calls = [features, *between, encoded], []
        for index, (parameters, constants) in enumerate(self._layers):
            arguments = places[index], *parameters, places[index + 1], rows
            calls.append(Call(f"{KERNELS}:encode", (-(-rows // _ROWS), 1), arguments, constants))
        return Binding(self._programs.prepare(stream, calls), stream.zeros((1,), "u1"))
