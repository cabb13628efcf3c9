"""A table as a NumPy `.npz` archive: its columns in slot order, `written`, and `format_version`. Nothing is pickled."""

from pathlib import Path
from typing import Any

import numpy as np

from drillyard.errors import InputError
from drillyard.experience.table import Table
from drillyard.system.files import atomic_writer

VERSION = 1
_BLOCK_BYTES = 1_000_000


class UnusableTableError(InputError):
    pass


def save_table(table: Table, path: Path) -> None:
    arrays: dict[str, Any] = {"format_version": VERSION, "written": table.written, **table.filled()}
    with atomic_writer(path) as file:
        np.savez(file, **arrays)


def load_table(table: Table, path: Path) -> None:
    """Fills an empty table, with the newest rows if it is smaller than the one that was saved."""
    if not path.exists():
        raise UnusableTableError(f"There is no saved replay buffer at {path}.")
    try:
        with np.load(path, allow_pickle=False) as archive:
            if (version := int(archive["format_version"])) > VERSION:
                raise InputError(f"A newer Drillyard saved {path} (format {version}). Upgrade to read it.")
            _fill(table, archive)
    except InputError:
        raise
    except Exception as error:  # A damaged archive can raise nearly anything.
        raise UnusableTableError(f"{path} is damaged, or was saved with other settings ({error}).") from error


def _fill(table: Table, archive: Any) -> None:
    links = archive["next"]
    size, kept = len(links), min(len(links), table.capacity)
    if size and not -1 <= links.min() <= links.max() < size:
        raise ValueError("a link leads outside the table")
    slots = (int(archive["written"]) - kept + np.arange(kept)) % max(size, 1)  # Oldest first.
    new_slots = np.full(size + 1, -1)  # The last entry is for the link -1.
    new_slots[slots] = np.arange(kept)
    for name, column in table.columns.items():
        with archive.zip.open(f"{name}.npy") as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            if shape != (size, *column.shape[1:]) or dtype != column.dtype:
                raise ValueError(f"column {name} is {dtype} {shape}")
            rows = max(_BLOCK_BYTES // column[:1].nbytes, 1)  # In blocks, since a column may fill the memory.
            for start in range(0, size, rows):
                targets = new_slots[start : min(start + rows, size)]
                block = np.frombuffer(file.read(len(targets) * column[:1].nbytes), dtype).reshape(-1, *shape[1:])
                column[targets[targets >= 0]] = block[targets >= 0]
    table.columns["next"][:kept] = new_slots[links[slots]]
    table.written = kept
