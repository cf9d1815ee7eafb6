"""How a sensor differs from the one that the model was trained on."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveFloat

from pointpillars_trt.files import Flags, check_destination, write_settings

Unit = Literal["m", "cm", "mm", "ft"]
METRES: dict[Unit, float] = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048}

Degrees = Annotated[float, Field(ge=-360, le=360)]


class Sensor(Flags):
    """Give only what differs from KITTI. Boxes come back in the scan's own frame and units.

    height: of the origin above the ground, in metres. 0 means that the ground is at z = 0.
    roll, pitch, yaw: the mounting, in degrees, as in a ROS transform from the vehicle to the
        sensor. A scan with y forward has a yaw of -90; a sensor that looks down, a positive pitch.
    units: of the coordinates.
    origin: where the sensor is in the scan's coordinates, for scans in a map's frame.
    reflectance_max: the top of the reflectance scale. None guesses it from each scan.
    """

    _FORM: ClassVar[str] = "a sensor file has a line for each option, such as `height: 1.9`"

    format_version: Literal[1] = 1
    height: Annotated[float, Field(ge=-100, le=100)] | None = None
    roll: Degrees | None = None
    pitch: Degrees | None = None
    yaw: Degrees | None = None
    units: Unit | None = None
    origin: tuple[float, float, float] | None = None
    reflectance_max: PositiveFloat | None = None

    def save(self, path: str | Path) -> None:
        """Write a YAML file for `Detector(sensor=path)` and `infer --sensor`."""
        check_destination(Path(path), ".yaml", ".yml")
        write_settings(self, Path(path))
