"""Sends the run's messages to standard error, in the form that `mlagents-learn` has."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because the live view and notebooks replace it. A closed terminal must not end a run.
        with suppress(OSError):
            print(f"[{record.levelname}] {record.getMessage()}", file=sys.stderr, flush=True)


@contextmanager
def console_logging() -> Iterator[None]:
    """A program that has set up logging itself gets the messages there instead."""
    logger, handler = logging.getLogger("drillyard"), _Handler()
    level = logger.level
    if logger.hasHandlers():
        yield
        return
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    logger.propagate = False  # A library that is imported later may give the root logger a handler.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = True
