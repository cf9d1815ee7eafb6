"""The options and consoles that verbs share. Results go to stdout, all else to stderr."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

# File and class names are the user's text, so neither console reads markup in what it prints.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)

ModelOption = Annotated[
    str,
    typer.Option(metavar="DIR|NAME", help="A model folder, or a bundled model: standard, lite."),
]
BackendOption = Annotated[
    str,
    typer.Option(help="auto, onnxruntime, onnxruntime-cuda, tensorrt, torch, or a server's URL."),
]
PrecisionOption = Annotated[
    str | None, typer.Option(help="fp32, fp16 or int8. Default: fp16 on TensorRT, else fp32.")
]
ScoreOption = Annotated[
    float | None, typer.Option(help="The lowest score to report. Default: the model's, 0.3.")
]
EnginesOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="TensorRT engines written by `build`.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
