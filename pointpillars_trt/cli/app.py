"""The entry point: the verbs, and how errors and warnings reach the user."""

import importlib
import io
import pkgutil
import sys
import warnings
from collections.abc import Sequence

import typer

from pointpillars_trt import cli
from pointpillars_trt.cli.common import err
from pointpillars_trt.errors import PointPillarsError

app = typer.Typer(
    help="LiDAR scans to 3D boxes with PointPillars, on TensorRT and ONNX Runtime.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.callback()(lambda: None)
for _found in pkgutil.iter_modules(cli.__path__):
    if _found.name != "app":
        _module = importlib.import_module(f"{cli.__name__}.{_found.name}")
        if hasattr(_module, "command"):
            app.command(_found.name.rstrip("_"))(_module.command)


def main(args: Sequence[str] | None = None) -> None:
    """Exit with 0 for success, 1 for a failed check, and 2 for bad input or usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: err.print(f"warning: {message}")
        try:
            app(args, prog_name="pointpillars")
        except (PointPillarsError, OSError) as error:
            err.print(f"error: {error}")
            sys.exit(2)
