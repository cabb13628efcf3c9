"""Users' own code, named in the settings as MODULE:NAME, and the errors that it raises."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from drillyard.errors import DrillyardError, InputError, RunError, suggest

# Numpy and contextlib are in a traceback whoever is at fault.
_OWN_CODE = (f"{Path(__file__).parents[1]}{os.sep}", f"{Path(np.__file__).parent}{os.sep}", contextlib.__file__)
PULLED = "run_logs/pulled.txt"  # Marks a stranger's run.
_pulled_marker = ContextVar[Path | None]("pulled_marker", default=None)


@contextlib.contextmanager
def distrusting(path: Path) -> Iterator[None]:
    """Around opening the checkpoints at `path`. If that is in a pulled run, the classes that they name are refused."""
    markers = (folder / PULLED for folder in (path.resolve(), *path.resolve().parents))
    token = _pulled_marker.set(next(filter(os.path.exists, markers), None))
    try:
        yield
    finally:
        _pulled_marker.reset(token)


def import_user_module(name: str, purpose: str) -> ModuleType:
    if marker := _pulled_marker.get():
        raise InputError(
            f"This pulled run names the module '{name}' for {purpose}. Its .onnx model plays without that. "
            f"If you trust the run, delete {marker}."
        )
    # An installed command does not search the working directory, which is where people keep such files.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return import_module(name)
    except Exception as error:
        raise InputError(
            f"Cannot import '{name}' for {purpose}: {type(error).__name__}: {error}\n"
            "The module must be installed or lie in the working directory."
        ) from error


def import_object(path: str, purpose: str) -> Any:
    module_name, _, name = path.partition(":")
    if not module_name or not name:
        raise InputError(f"'{path}' is not an import path. Write {purpose} as MODULE:NAME.")
    module = import_user_module(module_name, purpose)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [candidate for candidate in dir(module) if not candidate.startswith("_")]
        raise InputError(f"Module '{module_name}' has no '{name}' for {purpose}. {suggest(name, public)}") from None


def import_subclass(path: str, base: type, purpose: str) -> Any:
    """The class at `path`. Checking its base keeps a file from naming any callable that it likes."""
    found = import_object(path, purpose)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"'{path}', given for {purpose}, must be a subclass of {base.__name__}.")
    return found


@contextlib.contextmanager
def user_errors(culprit: str) -> Iterator[None]:
    """Turns an exception in the user's code into a short message that says where it was raised."""
    try:
        yield
    except DrillyardError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(_OWN_CODE)]
        place = (theirs or frames)[-1]
        what = f"{culprit[0].upper()}{culprit[1:]} raised" if theirs else f"Drillyard, in handling {culprit}, raised"
        raise RunError(
            f"{what} {type(error).__name__}: {error}\n"
            f"At {place.filename}, line {place.lineno}, in {place.name}. --debug shows the whole traceback."
        ) from error
