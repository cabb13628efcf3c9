"""Zip archives from anywhere, which checkpoints, `.npz` files and Stable-Baselines3's models all are."""

import io
from copy import copy
from functools import partial
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, is_zipfile

from drillyard.system.machine import describe_bytes

# Their writers do not compress, and weights shrink by about a tenth if someone else does.
_ALWAYS_ALLOWED_BYTES, _MOST_GROWTH = 100_000_000, 10


def refuse_oversized(source: Path | bytes, most_bytes: int | None = None) -> None:
    """Raises BadZipFile if it would unpack to too much. What is no archive is left for its reader to judge."""
    file, size = (io.BytesIO(source), len(source)) if isinstance(source, bytes) else (source, source.stat().st_size)
    if not is_zipfile(file):
        return
    limit = max(_ALWAYS_ALLOWED_BYTES, _MOST_GROWTH * size) if most_bytes is None else most_bytes
    with ZipFile(file) as archive:
        if (total := sum(member.file_size for member in archive.infolist())) > limit:
            raise BadZipFile(f"it unpacks to {describe_bytes(total)}, and the limit is {describe_bytes(limit)}")
        for member in (copy(each) for each in archive.infolist() if each.compress_type != ZIP_STORED):
            if member.compress_type != ZIP_DEFLATED:  # zipfile cannot unpack the others in bounded pieces.
                raise BadZipFile("it is compressed with another method than deflate")
            member.file_size += 1  # A plain read unpacks up to a gigabyte before it heeds the stated size.
            with archive.open(member) as content:
                if sum(map(len, iter(partial(content.read, 1 << 20), b""))) == member.file_size:
                    raise BadZipFile("it unpacks to more than it states")
