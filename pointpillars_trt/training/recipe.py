"""What to train and how. Lengths are metres, angles radians."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.files import Section, read_yaml, validate
from pointpillars_trt.model.config import AnchorShape, Fraction, GridConfig, HeadConfig, ModelConfig
from pointpillars_trt.model.presets import KITTI_GRID, KITTI_SHAPES, centred_anchors

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
Spread = Annotated[float, Field(ge=0, le=0.5)]

# Every anchor stands on the road, 1.7 m below the sensor.
_KITTI_CLASSES = {
    name: AnchorShape(size=shape.size, z=round(shape.size[2] / 2 - 1.7, 2))
    for name, shape in KITTI_SHAPES.items()
}
_KITTI_LOOKALIKES = {"Van": "Car", "Person_sitting": "Pedestrian"}


class Architecture(Section):
    """Each block halves the resolution, and its neck brings it to the head's."""

    canvas: PositiveInt = 64
    widths: Widths = (64, 128, 256)
    depths: Widths = (4, 6, 6)
    necks: Widths = (128, 128, 128)
    head_stride: Literal[1, 2, 4, 8] = 2

    @property
    def stride(self) -> int:
        """Of the coarsest map."""
        return max(2 ** len(self.widths), self.head_stride)

    @model_validator(mode="after")
    def _describes_each_block(self) -> "Architecture":
        if not len(self.widths) == len(self.depths) == len(self.necks):
            raise ValueError("widths, depths and necks must each have one entry for each block")
        return self


class Augmentation(Section):
    """A chance is for one sample. A scale of 0.04 is a factor between 0.96 and 1.04."""

    splice: Fraction = 0.6  # chance that a sector comes from another scan
    groups: NonNegativeInt = 12  # scans whose objects are offered for pasting together
    singles: NonNegativeInt = 7  # further objects offered, of each class
    object_scale: Spread = 0.04
    mirror: Fraction = 0.5
    rotation: Annotated[float, Field(ge=0, le=math.pi)] = 0.9  # at most; small turns are likelier
    tilt: Spread = 0.008  # this and the next three are standard deviations
    shift: NonNegativeFloat = 0.3
    height: NonNegativeFloat = 0.12
    noise: NonNegativeFloat = 0.008
    scale: Spread = 0.04
    reflectance: Spread = 0.2
    half_beams: Fraction = 0.15  # chance that every other beam is dropped


class Optimisation(Section):
    batch: PositiveInt = 16
    window: PositiveInt = 256  # side of the part of the grid that one sample shows, in cells
    points: PositiveInt = 15000  # room in a batch for each sample; one may borrow from another
    rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.05
    cuda_graph: bool = True


class Recipe(Section):
    format_version: Literal[1] = 1
    licence: str = "CC BY-NC-SA 3.0 (trained on KITTI: non-commercial use only)"
    classes: Annotated[dict[str, AnchorShape], Field(min_length=1)] = _KITTI_CLASSES
    # Labels that are neither right nor wrong as the class that they resemble.
    lookalikes: dict[str, str] = _KITTI_LOOKALIKES
    grid: GridConfig = KITTI_GRID
    architecture: Architecture = Architecture()
    augmentation: Augmentation = Augmentation()
    optimisation: Optimisation = Optimisation()

    @property
    def window(self) -> tuple[int, int]:
        """Rows and columns of a sample."""
        rows, columns = self.grid.shape
        return min(rows, self.optimisation.window), min(columns, self.optimisation.window)

    def to_config(self) -> ModelConfig:
        stride = self.architecture.head_stride
        return ModelConfig(
            format_version=1,
            licence=self.licence,
            classes=tuple(self.classes),
            grid=self.grid,
            anchors=centred_anchors(self.grid, stride, tuple(self.classes.values())),
            head=HeadConfig(stride=stride),
        )

    @model_validator(mode="after")
    def _strides_divide_the_grid(self) -> "Recipe":
        stride = self.architecture.stride
        self.grid.require_multiple(stride)
        if self.optimisation.window % stride:
            raise ValueError(f"the window must be a multiple of the stride {stride}")
        return self


PRESETS = {
    "standard": Recipe(),
    "lite": Recipe(
        architecture=Architecture(
            canvas=32, widths=(32, 64, 128), depths=(2, 3, 4), necks=(32, 64, 64), head_stride=4
        ),
        optimisation=Optimisation(rate=5e-3, weight_decay=0.03),
    ),
}


def load_recipe(source: str) -> Recipe:
    """A preset by name, or a YAML file of changes to the preset that its `base` names."""
    if source in PRESETS:
        return PRESETS[source]
    if not Path(source).is_file():
        raise PointPillarsError(f"{source} is neither a file nor a recipe: {', '.join(PRESETS)}")
    changes: Any = read_yaml(Path(source))
    if not isinstance(changes, dict):
        raise PointPillarsError(f"{source} must hold keys and values, such as `base: lite`")
    base = str(changes.pop("base", "standard"))
    if base not in PRESETS:
        raise PointPillarsError(f"{source}: base must be one of {', '.join(PRESETS)}")
    values = PRESETS[base].model_dump()
    for key, change in changes.items():
        merges = isinstance(getattr(PRESETS[base], str(key), None), Section)
        values[key] = values[key] | change if merges and isinstance(change, dict) else change
    return validate(Recipe, values, source)
