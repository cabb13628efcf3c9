"""Applies the wrappers that the settings list."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any, cast

import gymnasium

from drillyard.errors import InputError
from drillyard.system.plugins import import_object


def wrap(env: Any, entries: Sequence[str | Mapping[str, Mapping[str, Any]]]) -> Any:
    for entry in entries:
        ((path, arguments),) = ({entry: {}} if isinstance(entry, str) else entry).items()
        wrapper = import_object(path if ":" in path else ":".join(path.rsplit(".", 1)), "a wrapper")
        # Only a wrapper of this kind of environment, so that a file cannot name any callable that it likes.
        if not (isinstance(wrapper, type) and issubclass(wrapper, _kind_of(env))):
            raise InputError(
                f"'{path}' under wrappers is no wrapper class for a {type(env).__name__}. For a function or another "
                "kind, apply it in a function of your own, and name that with --env python:MODULE:FUNCTION."
            )
        try:
            inspect.signature(wrapper).bind(env, **arguments)
        except TypeError as error:
            taken = ", ".join(list(inspect.signature(wrapper).parameters)[1:]) or "none"
            raise InputError(f"Cannot apply the wrapper {path}: {error}. Its arguments: {taken}.") from error
        env = cast(Any, wrapper)(env, **arguments)
    return env


def _kind_of(env: Any) -> tuple[type, ...]:
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        return (gymnasium.Wrapper if isinstance(env, gymnasium.Env) else gymnasium.vector.VectorWrapper,)
    zoo = sys.modules.get("pettingzoo")
    return (zoo.ParallelEnv, zoo.AECEnv) if zoo and isinstance(env, zoo.ParallelEnv | zoo.AECEnv) else ()
