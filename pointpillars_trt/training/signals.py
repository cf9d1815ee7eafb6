"""Ctrl-C only between steps, so that a run always stops in a state that can be saved."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uninterrupted() -> Iterator[list[int]]:
    """Hold back Ctrl-C and SIGTERM until the block ends. The list shows those that are waiting."""
    waiting: list[int] = []
    handlers = {
        number: signal.signal(number, lambda caught, _: waiting.append(caught))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield waiting
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if waiting:
        raise KeyboardInterrupt
