"""model.yaml: all that the two graphs cannot say. Lengths are metres, angles radians."""

import math
from itertools import accumulate
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from pointpillars_trt.files import Section

FORMAT_VERSION = 1
MAX_CELLS = 4096 * 4096
MAX_CANDIDATES = 8192

Fraction = Annotated[float, Field(ge=0, le=1)]
HeadName = Literal["cls", "box", "dir"]

# Columns that only a padded encoder can ask for, besides the point features.
PILLAR_COLUMNS = ("mask", "count", "centre_x", "centre_y")


class GridConfig(Section):
    """The bird's-eye grid. A pillar keeps its first points, and a scan its first pillars."""

    range: tuple[float, float, float, float, float, float]  # x, y, z minimum, then maximum
    pillar_size: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    max_pillars: Annotated[int, Field(ge=1, le=MAX_CELLS)]
    max_points: Annotated[int, Field(ge=1, le=1024)]

    @property
    def shape(self) -> tuple[int, int]:
        """Cells along y (rows), then along x (columns)."""
        return round(self._cells(1)), round(self._cells(0))

    def _cells(self, axis: int) -> float:
        return (self.range[axis + 3] - self.range[axis]) / self.pillar_size[axis]

    def require_multiple(self, stride: int) -> None:
        """Raise ValueError, with the nearest valid range, unless `stride` divides the grid."""
        for axis, name in enumerate("xy"):
            cells = self._cells(axis)
            nearest = max(1, round(cells / stride)) * stride
            if abs(cells - nearest) > 1e-3:
                end = self.range[axis] + nearest * self.pillar_size[axis]
                rule = "a whole number" if stride == 1 else f"a multiple of the stride {stride}"
                raise ValueError(
                    f"the grid has {cells:g} cells along {name}, which is not {rule}; "
                    f"the nearest valid count is {nearest}, with {name} ending at {end:g}"
                )

    @model_validator(mode="after")
    def _is_one_layer_of_whole_cells(self) -> "GridConfig":
        if any(self.range[axis] >= self.range[axis + 3] for axis in range(3)):
            raise ValueError("range must give the x, y and z minimum, then the larger maximum")
        if abs(self._cells(2) - 1) > 1e-4:
            raise ValueError(
                f"the pillar height {self.pillar_size[2]:g} must equal the z span of the range; "
                f"set it to {self.range[5] - self.range[2]:g}"
            )
        if self._cells(0) * self._cells(1) > MAX_CELLS:
            raise ValueError(f"the grid has more than {MAX_CELLS:,} cells; use larger pillars")
        self.require_multiple(1)
        return self


class PaddedInput(Section):
    """One input of a padded encoder: [pillars, slots, columns], ignoring axes of size one.

    The column "count" stands alone, in an input without a slot axis.
    """

    columns: Annotated[tuple[str, ...], Field(min_length=1)]
    channels_first: bool = False  # [columns, pillars, slots]


class EncoderConfig(Section):
    """What pfe.onnx takes: one row a point, or the `inputs` of a padded encoder in order."""

    layout: Literal["pointwise", "padded"] = "pointwise"
    point_columns: Annotated[int, Field(ge=4, le=16)] = 4
    max_reflectance: PositiveFloat = 1.0  # the top of the training data's scale; more is clipped
    first_centre: tuple[float, float] | None = None  # of cell (0, 0), if not its true centre
    inputs: tuple[PaddedInput, ...] = ()
    output_channels_first: bool = False

    @property
    def features(self) -> tuple[str, ...]:
        """The columns of a decorated point."""
        extra = (f"extra{index}" for index in range(self.point_columns - 4))
        offsets = (f"{axis}-{origin}" for origin in ("mean", "centre") for axis in "xyz")
        return ("x", "y", "z", "reflectance", *extra, *offsets)

    @model_validator(mode="after")
    def _inputs_suit_the_layout(self) -> "EncoderConfig":
        if (self.layout == "padded") != bool(self.inputs):
            raise ValueError("a padded encoder lists its inputs, and a pointwise one lists none")
        known = self.features + PILLAR_COLUMNS
        for columns in (entry.columns for entry in self.inputs):
            if unknown := set(columns) - set(known):
                raise ValueError(f"unknown columns {sorted(unknown)}; choose from {list(known)}")
            if "count" in columns and len(columns) > 1:
                raise ValueError("count must be the only column of its input")
        return self


class AnchorShape(Section):
    size: tuple[PositiveFloat, PositiveFloat, PositiveFloat]  # length, width, height
    z: float  # of the centre


class AnchorConfig(Section):
    """Each cell of the head holds every shape at every rotation, rotation varying fastest."""

    shapes: Annotated[tuple[AnchorShape, ...], Field(min_length=1)]
    rotations: Annotated[tuple[float, ...], Field(min_length=1)] = (0.0, 1.57)
    origin: tuple[float, float]  # x, y of the anchors in the head's first cell
    step: tuple[PositiveFloat, PositiveFloat]
    min_pillars: Annotated[int, Field(ge=0)] = 0  # the anchor mask: fewer underneath, no box

    @property
    def per_cell(self) -> int:
        return len(self.shapes) * len(self.rotations)


class HeadConfig(Section):
    """How to read the three outputs of rpn.onnx."""

    stride: PositiveInt = 2  # grid cells to one cell of the head
    outputs: tuple[HeadName, HeadName, HeadName] = ("cls", "box", "dir")
    channels_first: bool = False
    convention: Literal["lwh_counterclockwise", "wlh_clockwise"] = "lwh_counterclockwise"
    # modulo: fold the angle into [offset, offset + pi), and add pi for direction bin 1.
    # sign: add pi unless the angle is positive exactly when the bin is 1.
    direction_rule: Literal["modulo", "sign"] = "modulo"
    direction_offset: float = math.pi / 4

    @model_validator(mode="after")
    def _names_each_output(self) -> "HeadConfig":
        if len(set(self.outputs)) != 3:
            raise ValueError("outputs must name each of cls, box and dir once")
        return self


class SelectionConfig(Section):
    """Which anchors become boxes."""

    score: Fraction = 0.3
    max_candidates: Annotated[int, Field(ge=1, le=MAX_CANDIDATES)] = 4096  # the best ones enter NMS
    nms_iou: Fraction = 0.01
    per_class: bool = False  # every class of an anchor is a candidate, and suppresses only its own
    max_boxes: Annotated[int, Field(ge=1, le=MAX_CANDIDATES)] = 500


class ModelConfig(Section):
    format_version: Literal[1]
    licence: str = "unknown"
    classes: Annotated[tuple[str, ...], Field(min_length=1)]
    grid: GridConfig
    encoder: EncoderConfig = EncoderConfig()
    anchors: AnchorConfig
    head: HeadConfig = HeadConfig()
    selection: SelectionConfig = SelectionConfig()

    @property
    def head_shape(self) -> tuple[int, int]:
        rows, columns = self.grid.shape
        return rows // self.head.stride, columns // self.head.stride

    @property
    def head_channels(self) -> dict[HeadName, int]:
        """The width of each output, in the order in which the pipelines lay them side by side."""
        anchors = self.anchors.per_cell
        return {"cls": anchors * len(self.classes), "box": anchors * 7, "dir": anchors * 2}

    @property
    def head_edges(self) -> list[int]:
        """Where box and dir begin among those channels, as `np.split` takes it."""
        return list(accumulate(self.head_channels.values()))[:-1]

    @model_validator(mode="before")
    @classmethod
    def _is_not_from_the_future(cls, values: Any) -> Any:
        version = values.get("format_version") if isinstance(values, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError(f"format_version {version} needs a newer release of pointpillars_trt")
        return values

    @model_validator(mode="after")
    def _head_divides_the_grid(self) -> "ModelConfig":
        self.grid.require_multiple(self.head.stride)
        return self

    @model_validator(mode="after")
    def _classes_differ(self) -> "ModelConfig":
        if len(set(self.classes)) != len(self.classes):
            raise ValueError(f"each class needs its own name, not {', '.join(self.classes)}")
        return self
