"""Sends the run's messages to standard error, in the form that `mlagents-learn` has."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TextIO

_CONTROL_CODE = re.compile(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Spells control codes out. Names and notes come from games and strangers' runs, and must not steer a terminal."""
    return _CONTROL_CODE.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def say(text: str, stream: TextIO) -> None:
    """A closed terminal must not end a run, nor a reader such as `tee`, which the same Ctrl+C has ended."""
    with suppress(OSError):
        try:
            print(printable(text), file=stream, flush=True)
        except BrokenPipeError:
            # The text is still in the stream's buffer, and would fail again when Python exits.
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, stream.fileno())
            os.close(nowhere)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because the live view and notebooks replace it.
        say(f"[{record.levelname}] {record.getMessage()}", sys.stderr)


@contextmanager
def console_logging() -> Iterator[None]:
    """A program that has set up logging itself gets the messages there instead."""
    logger = logging.getLogger("drillyard")
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        # The root's default level would hide lines that the user must act on, such as "Press Play".
        logger.setLevel(logger.level or min(logger.getEffectiveLevel(), logging.INFO))
        if not logger.hasHandlers():
            logger.addHandler(handler := _Handler())
            stack.callback(logger.removeHandler, handler)
            logger.propagate = False  # A library that is imported later may give the root logger a handler.
            stack.callback(setattr, logger, "propagate", True)
        yield


@contextmanager
def quietly(*packages: str) -> Iterator[None]:
    """These say only errors meanwhile."""
    loggers = [logging.getLogger(f"drillyard.{name}") for name in packages]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
