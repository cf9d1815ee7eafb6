"""The warnings about a scan, kept apart by thread so that each reaches its own client."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pointpillars_trt.errors import ScanWarning
from pointpillars_trt.pipeline.base import Pipeline
from pointpillars_trt.records import Array, Detections

_heard = threading.local()


def detect(pipeline: Pipeline, scans: Sequence[Array]) -> tuple[list[Detections], list[str]]:
    """The boxes of each scan, and the warnings about them all."""
    messages: list[str] = []
    _heard.messages = messages
    try:
        return pipeline.detect(scans, timed=True), messages
    finally:
        del _heard.messages


@contextmanager
def warnings_by_thread() -> Iterator[None]:
    """Hand each ScanWarning to the thread that gave it. Python records them by process only."""
    with warnings.catch_warnings():
        show = warnings.showwarning

        def hear(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
            if category is ScanWarning and hasattr(_heard, "messages"):
                _heard.messages.append(str(message))
            else:
                show(message, category, *where, **more)

        warnings.simplefilter("always", ScanWarning)
        warnings.showwarning = hear
        yield
