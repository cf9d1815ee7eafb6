"""`pointpillars serve`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from pointpillars_trt.cli import common
from pointpillars_trt.engines.protocol import TOKEN_VARIABLE
from pointpillars_trt.errors import require
from pointpillars_trt.files import merge_settings
from pointpillars_trt.serve.settings import ServerSettings


def command(
    context: typer.Context,
    config: Annotated[
        Path | None, Option(metavar="YAML", help="Any of these options. Flags override it.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="DIR|NAME", help="A model folder, or standard or lite.")
    ] = None,
    backend: Annotated[str | None, Option(help="Default: auto, the fastest that works.")] = None,
    precision: common.PrecisionOption = None,
    score: common.ScoreOption = None,
    engines: common.EnginesOption = None,
    host: Annotated[str | None, Option(help="Default: 127.0.0.1, this machine only.")] = None,
    port: Annotated[int | None, Option(help="Default: 8000. 0 takes a free one.")] = None,
    token: Annotated[
        str | None, Option(envvar=TOKEN_VARIABLE, help="The bearer token that clients must give.")
    ] = None,
    threads: Annotated[int | None, Option(help="CPU threads for each detector.")] = None,
    gpus: Annotated[str | None, Option(metavar="IDS", help="As in 0,1. Default: 0.")] = None,
    streams: Annotated[int | None, Option(help="Detectors on each GPU. Default: 1.")] = None,
    batch: Annotated[
        int | None, Option(help="The most scans run together. Default: 4 on a GPU, else 1.")
    ] = None,
    wait_ms: Annotated[
        float | None, Option(help="How long a scan waits for others to join it. Default: 0.")
    ] = None,
    queue: Annotated[int | None, Option(help="The most scans held at once. Default: 64.")] = None,
    max_points: Annotated[int | None, Option(help="In one scan. Default: 524000.")] = None,
) -> None:
    """Serve the detector over HTTP, until Ctrl-C or SIGTERM."""
    flags = {name: value for name, value in context.params.items() if name != "config"}
    settings = merge_settings(ServerSettings, config, flags, "the options")
    for module in ("fastapi", "uvicorn", "prometheus_client"):
        require(module, "serve")
    from pointpillars_trt.serve.server import Server

    server = Server(settings)
    with server.stopped_by_signals(), server:
        common.err.print(f"Listening on {server.url}, and warming up.")
        if server.warm_up():
            pipeline = server.service.pipeline
            engine = f"{pipeline.library}, {pipeline.precision}, on {pipeline.device}"
            common.err.print(f"Ready on {server.url}: {engine}.")
            server.wait()
