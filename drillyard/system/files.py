"""Paths from users, and writes that a kill cannot leave half done."""

import logging
import math
import os
import re
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, Self
from urllib.parse import unquote

from drillyard.errors import InputError, RunError

log = logging.getLogger(__name__)

_PAUSES = (0.05, 0.2, 1.0, 3.0)  # Seconds. A virus scanner or Unity's importer holds a file for a moment.
_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"/\\|?*]|[. ]$')  # By Windows.
# Windows' devices, and what a run folder holds already.
_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_RESERVED = re.compile(rf"{_DEVICES.pattern}|run_logs|configuration\.yaml", re.IGNORECASE)
_LONGEST_NAME_BYTES = 231  # Leaves room for a step and suffixes. The folders of stored runs depend on it.


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    held, partial = _held_files.get(), partial_path(path)
    is_known = held is not None and path in held.paths
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        try:
            _replace(partial, path, () if is_known else _PAUSES)
        except PermissionError:
            if held is None:
                raise
            partial.replace(_waiting(path))
            held.paths.add(path)
            if not is_known:
                log.warning(f"{path} is open in another program, or read-only. It is replaced as soon as it is free.")
        else:
            _waiting(path).unlink(missing_ok=True)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    with atomic_writer(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def partial_path(path: Path) -> Path:
    """Where `path` is written until it is whole. Unity imports no .tmp file."""
    return _own_beside(path, ".tmp")


def _waiting(path: Path) -> Path:
    """Where the new content waits while another program holds the file. Unity imports no name ending in a tilde."""
    return _own_beside(path, "~")


def _own_beside(path: Path, ending: str) -> Path:
    """A name that no editor or user gives a file, so that whatever has it may be replaced or removed."""
    name = os.fsencode(path.name)
    fitting = f"{name[:232].decode(errors='ignore')}{zlib.crc32(name):08x}" if len(name) > 240 else path.name
    return path.with_name(f"{fitting}.drillyard{ending}")


def adopt_waiting(path: Path, has_old_name: bool = False) -> bool:
    """Gives `path` the content that waits for it, if any does. False if it is still held."""
    if has_old_name:
        with suppress(OSError):
            Path(f"{path}.new~").replace(_waiting(path))
    try:
        _waiting(path).replace(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except PermissionError:
        return not _waiting(path).exists()
    return True


def _replace(source: Path, target: Path, pauses: Sequence[float]) -> None:
    for pause in pauses:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


class HeldFiles:
    """On Windows no file can be replaced while a program has it open, and that must not end a night's training.

    Inside this context the new content waits beside such a file, whole, until `retry` finds it free.
    """

    def __init__(self) -> None:
        self.paths: set[Path] = set()
        self.logs: set[Appender] = set()
        self._tried_at = -math.inf

    def __enter__(self) -> Self:
        self._token = _held_files.set(self)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._tried_at = -math.inf
        self.retry()
        _held_files.reset(self._token)
        lines = [
            f"Cannot replace {path}. Close what has it open, and rename {_waiting(path)} to it." for path in self.paths
        ]
        lines += [f"{each.path} stayed locked, so it lacks its last entries. The run is saved." for each in self.logs]
        if lines and not failure:
            raise RunError("\n".join(sorted(lines)))
        for line in lines:
            log.warning(line)

    def retry(self) -> None:
        if (self.paths or self.logs) and time.monotonic() - self._tried_at > 1:
            self._tried_at = time.monotonic()
            self.paths = {path for path in self.paths if not adopt_waiting(path)}
            self.logs = {each for each in self.logs if each.path in self.paths or not each.flush()}


_held_files = ContextVar[HeldFiles | None]("held_files", default=None)


class Appender:
    """Adds to a log. While another program has locked that, as a spreadsheet does, the additions wait in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._pending = b""

    def write(self, data: bytes) -> None:
        self._pending += data
        held = _held_files.get() or HeldFiles()
        if (self.path in held.paths or not self.flush()) and self not in held.logs:
            held.logs.add(self)
            log.warning(f"{self.path} is locked by another program. It is brought up to date as soon as it is free.")

    def flush(self) -> bool:
        with suppress(PermissionError), self.path.open("ab") as file:
            file.write(self._pending)
            self._pending = b""
        return not self._pending


@contextmanager
def tidying(path: Path) -> Iterator[None]:
    """Around moving or removing an old file. On Windows any reader can prevent that, which must not end a run."""
    try:
        yield
    except FileNotFoundError:
        pass
    except OSError as error:
        log.warning(f"Cannot clear away {path}: {error.strerror}. Another program may have it open. Going on.")


def user_path(text: str | os.PathLike[str]) -> Path:
    """A path as typed. Backslashes separate folders on every system, since configs travel from Windows."""
    literal = os.fspath(text)
    typed = literal if os.path.lexists(literal) else literal.replace("\\", "/")
    first, separator, rest = typed.partition("/")
    home = os.path.expanduser(first)  # noqa: PTH111 - On a name such as ~old.yaml, Path's raises and Windows guesses.
    return Path(home + separator + rest if first == "~" or os.path.isdir(home) else typed)  # noqa: PTH112


def file_name(name: str) -> str:
    """`name` as one path component on any system. Unsafe characters become %XX, so names stay distinct."""
    escaped = re.sub(f"%|{_FORBIDDEN.pattern}", lambda found: f"%{ord(found[0]):02X}", name)
    if len(encoded := escaped.encode()) > _LONGEST_NAME_BYTES:
        return f"{encoded[:60].decode(errors='ignore')}~{zlib.crc32(encoded):08x}"
    return "%" + escaped if not escaped or _RESERVED.fullmatch(escaped) else escaped


def windows_forbids(name: str) -> bool:
    return bool(_FORBIDDEN.search(name) or _DEVICES.fullmatch(name))


def refuse_same_but_for_case(names: Iterable[str], what: str) -> None:
    """Windows and macOS would give them one file, and a Unity project may move there."""
    seen: dict[str, str] = {}
    for name in names:
        if (first := seen.setdefault(name.casefold(), name)) != name:
            raise InputError(
                f"The {what} '{first}' and '{name}' would share one file on Windows. Keep one, or rename it."
            )


def name_of_file(component: str) -> str:
    """Undoes `file_name`, but for a name that was too long."""
    return unquote(re.sub(r"^%(?![0-9A-F]{2})", "", component))
