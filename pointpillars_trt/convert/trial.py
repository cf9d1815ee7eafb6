"""Run a converted model before it is saved, so that one that cannot run is never written."""

import warnings

import numpy as np

from pointpillars_trt.errors import PointPillarsError, ScanWarning
from pointpillars_trt.io.scans import SAMPLE, read_points
from pointpillars_trt.model.folder import Model
from pointpillars_trt.pipeline.backends import open_pipeline
from pointpillars_trt.pipeline.base import Options
from pointpillars_trt.records import Array, Detections


def sample_for(model: Model) -> Array:
    """The synthetic sample, on the model's reflectance scale, with zeros for further columns."""
    encoder = model.config.encoder
    points = read_points(SAMPLE) * np.array([1, 1, 1, encoder.max_reflectance], np.float32)
    return np.pad(points, ((0, 0), (0, encoder.point_columns - 4)))


def run(model: Model, points: Array) -> tuple[Array, Detections]:
    """The head, and the boxes, from ONNX Runtime on the CPU."""
    pipeline = open_pipeline(model, "onnxruntime", "fp32", Options())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ScanWarning)  # the sample need not suit the model's range
        pillars = pipeline.preprocess(points)
    head = pipeline.rpn(pipeline.scatter(pillars, pipeline.pfe(pillars)))
    if not np.isfinite(head).all():
        raise PointPillarsError("the network gives NaN or infinity on the sample scan")
    return head, pipeline.postprocess(pillars, head)
