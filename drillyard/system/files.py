"""Paths from users, and writes that a kill cannot leave half done."""

import logging
import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

log = logging.getLogger(__name__)

PARTIAL_SUFFIX = ".tmp"  # Unity imports no such file.
# Windows' devices, and what a run folder holds already.
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|run_logs|configuration\.yaml", re.IGNORECASE)
_LONGEST_NAME_BYTES = 231  # Leaves room for a step and suffixes. The folders of stored runs depend on it.


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    with atomic_writer(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def _replace(source: Path, target: Path) -> None:
    # On Windows a virus scanner or Unity's importer may hold the target open for a moment.
    for pause in (0.05, 0.2, 1.0, 3.0):
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    source.replace(target)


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
    return Path(os.path.expanduser(typed))  # noqa: PTH111 - Path.expanduser raises on a name such as ~old.yaml.


def file_name(name: str) -> str:
    """`name` as one path component on any system. Unsafe characters become %XX, so names stay distinct."""
    escaped = re.sub(r'[\x00-\x1f<>:"/\\|?*%]|[. ]$', lambda found: f"%{ord(found[0]):02X}", name)
    if len(encoded := escaped.encode()) > _LONGEST_NAME_BYTES:
        return f"{encoded[:60].decode(errors='ignore')}~{zlib.crc32(encoded):08x}"
    return "%" + escaped if not escaped or _RESERVED.fullmatch(escaped) else escaped


def name_of_file(component: str) -> str:
    """Undoes `file_name`, but for a name that was too long."""
    return unquote(re.sub(r"^%(?![0-9A-F]{2})", "", component))
