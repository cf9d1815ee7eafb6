"""The rewrites made for TensorRT change no result, which ONNX Runtime can show anywhere."""

import numpy as np
import pytest

from pointpillars_trt.engines.onnxruntime import OnnxRuntimeEngine
from pointpillars_trt.model.device_graphs import device_graphs
from pointpillars_trt.model.draft import Draft
from pointpillars_trt.model.graph import Tensor
from pointpillars_trt.model.rewrite import backbone_draft
from pointpillars_trt.model.slots import skip_unread_slots
from tests.tiny import tiny_model

FLOAT = np.dtype("f4")
RNG = np.random.default_rng(0)


def run(graph, **feeds):
    return next(iter(OnnxRuntimeEngine(graph).run(feeds).values()))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 2e-2)])
def test_a_head_split_among_the_necks_is_the_same_head(precision, tolerance):
    model = tiny_model()
    canvas = RNG.random((2, *model.config.grid.shape, model.channels), "f4")
    graph = device_graphs(model, precision).rpn
    assert "Concat" not in {node.op_type for node in graph.graph.node}
    got = run(graph, canvas=canvas.astype("f2" if precision == "fp16" else "f4"))
    np.testing.assert_allclose(
        got, run(backbone_draft(model).finish("rpn"), canvas=canvas), atol=tolerance
    )


def test_skipping_unread_slots_gives_the_dilated_pool():
    def weights(*shape):
        return RNG.normal(size=shape).astype("f4")

    draft = Draft(
        [Tensor("x", FLOAT, (1, 9, 5, 10))], [Tensor("encoded.stored", FLOAT, (1, 6, 5, 1))]
    )
    lifted = draft.add(
        "Relu", [draft.add("Conv", ["x", weights(8, 9, 1, 1), weights(8)], "a")], "b"
    )
    draft.add("Conv", [lifted, weights(6, 8, 1, 4), weights(6)], "encoded.stored", dilations=[1, 3])
    x = weights(1, 9, 5, 10)
    want = run(draft.finish("pfe"), x=x)[0, :, :, 0].T
    skip_unread_slots(draft, slots=10)
    draft.outputs = [Tensor("encoded", FLOAT, (5, 6))]
    np.testing.assert_allclose(run(draft.finish("pfe"), x=x), want, atol=1e-4)
