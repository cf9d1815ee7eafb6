"""Where a picture goes: a name that is checked early, and a file that is written whole."""

from pathlib import Path
from typing import Any

from pointpillars_trt.errors import require
from pointpillars_trt.files import atomic_path, check_destination


def check_plot(path: Path) -> None:
    """Fail now, not after the measurement, if a chart cannot be drawn."""
    check_destination(path, ".png", ".svg", ".pdf")
    require("matplotlib", "viz")


def save_plot(figure: Any, path: Path) -> None:
    with atomic_path(path) as scratch:
        figure.savefig(scratch)
