"""The options and consoles that verbs share. Results go to stdout, all else to stderr."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from pointpillars_trt.scores import parse_score

# File and class names are the user's text, so neither console reads markup in what it prints.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)

SAMPLE_NOTE = "No scan was given. This is the sample, a synthetic street."

ModelOption = Annotated[
    str,
    typer.Option(metavar="DIR|NAME", help="A model folder, or standard, lite, around or open."),
]
BackendOption = Annotated[
    str,
    typer.Option(
        help="auto, tensorrt, sparse, onnxruntime, onnxruntime-cuda, torch, or a server's URL."
    ),
]
PrecisionOption = Annotated[
    str | None,
    typer.Option(
        help="fp32, fp16 or int8. Default: fp32, or on a GPU fp16 for tensorrt and sparse."
    ),
]


def score_option(help: str) -> Any:
    def parse(text: str) -> Any:
        try:
            return parse_score(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(parser=parse, metavar="S|CLASS=S,...", help=help)


ScoreOption = Annotated[Any, score_option("The lowest score to report. Default: the model's own.")]
EnginesOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="TensorRT engines written by `build`.")
]
ColumnsOption = Annotated[int | None, typer.Option(help="Floats a point, in a .bin file.")]
TopicOption = Annotated[
    str | None, typer.Option(help="The PointCloud2 topic, if there are several.")
]
WorkloadArgument = Annotated[
    list[Path] | None,
    typer.Argument(help="Default: a synthetic sample. A labelled folder adds the change in AP."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Also replace files that are not earlier results.")
]
