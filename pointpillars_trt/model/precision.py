"""FP16 written into a graph, so that it means the same on every engine."""

import numpy as np
import onnx

from pointpillars_trt.model.draft import Draft
from pointpillars_trt.model.graph import attribute

HALF, FLOAT = np.dtype(np.float16), np.dtype(np.float32)
_WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def to_half(draft: Draft, half_inputs: bool, half_outputs: bool) -> None:
    """Compute in FP16 from the first weighted layer on.

    What comes before it stays in FP32: an encoder subtracts coordinates there, and beyond 64 m
    FP16 has steps of 6 cm.
    """
    half = set()
    if half_inputs:
        draft.inputs = [tensor._replace(dtype=HALF) for tensor in draft.inputs]
        half = {tensor.name for tensor in draft.inputs}
    for node in draft.ordered():
        if node.op_type == "Cast":
            if attribute(node, "to") == onnx.TensorProto.FLOAT16:
                half.update(node.output)
        elif node.op_type in _WEIGHTED or half.intersection(node.input):
            node.input[:] = [name if name in half else _halved(draft, name) for name in node.input]
            half.update(node.output)
    for index, tensor in enumerate(draft.outputs):
        dtype = HALF if half_outputs else FLOAT
        if (tensor.name in half) != half_outputs:
            element = onnx.helper.np_dtype_to_tensor_dtype(dtype)
            computed = draft.rename(tensor.name, f"{tensor.name}.uncast")
            draft.add("Cast", [computed], tensor.name, to=element)
        draft.outputs[index] = tensor._replace(dtype=dtype)


def _halved(draft: Draft, name: str) -> str:
    """An FP16 copy of a float tensor. Shapes and axes, which are integer constants, stay."""
    if name and name not in draft.constants:
        return draft.add("Cast", [name], f"{name}.fp16", to=onnx.TensorProto.FLOAT16)
    if not name or draft.constants[name].dtype != FLOAT:
        return name
    draft.constants[f"{name}.fp16"] = draft.constants[name].astype(HALF)
    return f"{name}.fp16"
