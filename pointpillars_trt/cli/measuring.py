"""The options that `bench` and `drift` share."""

from pathlib import Path
from typing import Annotated

import typer

ScansArgument = Annotated[
    list[Path] | None,
    typer.Argument(help="Default: a synthetic sample. A labelled folder adds the change in AP."),
]
ColumnsOption = Annotated[int | None, typer.Option(help="Floats a point, in a .bin file.")]
TopicOption = Annotated[str | None, typer.Option(help="The PointCloud2 topic of a recording.")]

SAMPLE_NOTE = "No scan was given. This is the sample, a synthetic street."
