"""int8.yaml: the values that a backbone's tensors took on the calibration scans."""

import hashlib
import shlex
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonPositiveFloat, PositiveInt

from pointpillars_trt.errors import BackendUnavailable, PointPillarsError
from pointpillars_trt.files import Section, read_settings
from pointpillars_trt.model.folder import Model
from pointpillars_trt.model.graph import constants_of

RANGES_FILE = "int8.yaml"


class Range(Section):
    """The lowest value of a tensor, and the highest of each of its channels. Both include zero."""

    low: NonPositiveFloat
    high: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)]


class Ranges(Section):
    format_version: Literal[1]
    weights: str  # their `fingerprint`
    scans: PositiveInt
    tensors: dict[str, Range]


def fingerprint(model: Model) -> str:
    """Of the weights of both graphs. The encoder's set the range of the canvas."""
    digest = hashlib.sha256()
    for graph in (model.pfe, model.rpn):
        for _, array in sorted(constants_of(graph).items()):
            digest.update(array.tobytes())
    return f"sha256:{digest.hexdigest()}"


def read_ranges(model: Model) -> Ranges:
    """Read only for INT8, so that a stale or damaged file stops no other precision."""
    if model.folder is None or not (path := model.folder / RANGES_FILE).is_file():
        raise uncalibrated(model, "this model has no INT8 calibration")
    try:
        ranges = read_settings(Ranges, path)
    except PointPillarsError as error:
        raise uncalibrated(model, str(error)) from None
    if ranges.weights != fingerprint(model):
        raise uncalibrated(model, f"{path} was made for other weights")
    return ranges


def uncalibrated(model: Model, cause: str) -> BackendUnavailable:
    folder = shlex.quote(str(model.folder or "DIR"))
    return BackendUnavailable(f"{cause}; run: pointpillars calibrate SCANS --model {folder}")
