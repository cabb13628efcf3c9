"""The errors that users are meant to read: each names a cause and a fix."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class DrillyardError(Exception):
    """An expected failure. The command prints its message without a traceback."""

    exit_status = 1
    wants_traceback = False  # Set when the config says `debug: true`.


class InputError(DrillyardError):
    """A setting, a flag or a file is wrong."""

    exit_status = 2


class RunError(DrillyardError):
    """The input was accepted, and then the run failed."""


def either(options: Sequence[str]) -> str:
    """The options as a sentence lists them: "a, b or c"."""
    return " or ".join(filter(None, [", ".join(options[:-1]), *options[-1:]]))


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all when none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    if nearest := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"Choose from: {', '.join(by_lower_case.values())}." if by_lower_case else ""
