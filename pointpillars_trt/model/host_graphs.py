"""The graphs that the host pipeline runs."""

from pointpillars_trt.errors import BackendUnavailable
from pointpillars_trt.model.folder import Model
from pointpillars_trt.model.precision import to_half
from pointpillars_trt.model.rewrite import Graphs, backbone_draft, encoder_draft
from pointpillars_trt.records import Precision


def host_graphs(model: Model, precision: Precision) -> Graphs:
    """For the host pipeline, whose kernels exchange FP32 with the engines at any precision."""
    pfe, rpn = encoder_draft(model), backbone_draft(model)
    if precision == "int8":
        raise BackendUnavailable("this model has no INT8 calibration")
    if precision == "fp16":
        to_half(pfe, half_inputs=False, half_outputs=False)
        to_half(rpn, half_inputs=False, half_outputs=False)
    return Graphs(pfe.finish("pfe"), rpn.finish("rpn"))
