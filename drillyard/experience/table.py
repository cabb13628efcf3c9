"""The one store of experience, and its file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from drillyard.errors import InputError
from drillyard.experience.chunk import Chunk, Layout, allocate
from drillyard.system.archives import refuse_oversized
from drillyard.system.files import atomic_writer

VERSION = 1
_BLOCK_BYTES = 1_000_000


class Table:
    """Preallocated columns, written as a ring. A rollout is a table that is cleared before it wraps.

    Rows have ever-increasing ids, and row `id` lives in slot `id % capacity`. The `next` column holds slots. A link
    never dangles, because it points to a younger row and the oldest rows go first.
    """

    def __init__(self, layout: Layout, capacity: int) -> None:
        self.layout = layout
        self.capacity = capacity
        self.columns = allocate(layout, capacity)
        self.written = 0
        self._held: dict[int, np.ndarray] = {}  # By stream: the ids of the rows that its next chunk repeats.

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    @property
    def held_slots(self) -> np.ndarray:
        return np.concatenate([np.zeros(0, np.int64), *self._held.values()]) % self.capacity

    def filled(self) -> dict[str, np.ndarray]:
        """Views of the rows in use."""
        return {name: column[: len(self)] for name, column in self.columns.items()}

    def add(self, chunk: Chunk) -> np.ndarray:
        """Returns the slot of each of the chunk's rows. Columns that the chunk lacks start as zeros."""
        assert len(chunk) <= self.capacity
        ids = np.full(len(chunk), -1)
        if chunk.carried and chunk.stream in self._held:
            ids[: chunk.carried] = self._held[chunk.stream]
        # A carried row is written anew if the ring has dropped it, or may do so now.
        is_new = ids < max(self.written + len(chunk) - self.capacity, 0)
        count = int(np.count_nonzero(is_new))
        ids[is_new] = np.arange(self.written, self.written + count)
        self.written += count
        self._held[chunk.stream] = ids[chunk.held]
        slots = ids % self.capacity
        for name, column in self.columns.items():
            if name == "next":
                links = chunk.columns[name]
                column[slots] = np.where(links >= 0, slots[links], np.where(is_new, -1, column[slots]))
            elif name in chunk.columns:
                column[slots] = chunk.columns[name]
            else:
                column[slots[is_new]] = 0
        return slots

    def resize(self, capacity: int) -> None:
        """Keeps the newest rows that fit, and gives them the first ids."""
        if capacity == self.capacity:
            return
        first = self.written - min(len(self), capacity)
        slots, old = np.arange(first, self.written) % self.capacity, self.columns
        self.columns = allocate(self.layout, capacity)
        for name, column in self.columns.items():
            column[: len(slots)] = old[name][slots]
        links = self.columns["next"][: len(slots)]
        links[:] = np.where(links >= 0, (links - first) % self.capacity, -1)
        self._held = {stream: ids - first for stream, ids in self._held.items()}
        self.capacity, self.written = capacity, len(slots)

    def extend_layout(self, layout: Layout) -> None:
        added = {name: entry for name, entry in layout.items() if name not in self.layout}
        self.layout, self.columns = self.layout | added, {**self.columns, **allocate(added, self.capacity)}

    def make_room(self, rows: int) -> None:
        """Grows, if it must, so that `rows` more fit without wrapping."""
        assert self.written <= self.capacity
        if self.written + rows > self.capacity:
            self.resize(max(self.written + rows, self.capacity * 5 // 4))

    def clear(self, keep: Sequence[int] | np.ndarray = ()) -> None:
        """Keeps only the rows that collectors still hold and those in `keep`, with what has been computed for them."""
        slots = np.concatenate([self.held_slots, np.asarray(keep, np.int64)])
        for column in self.columns.values():
            column[: len(slots)] = column[slots]
        self.columns["next"][: len(slots)] = -1
        self.written = 0
        for stream, ids in self._held.items():
            self._held[stream] = np.arange(self.written, self.written + len(ids))
            self.written += len(ids)
        self.written = len(slots)


class UnusableTableError(InputError):
    pass


def save_table(table: Table, path: Path) -> None:
    """As a NumPy `.npz` archive: the columns in slot order, `written`, and `format_version`. Nothing is pickled."""
    arrays: dict[str, Any] = {"format_version": VERSION, "written": table.written, **table.filled()}
    with atomic_writer(path) as file:
        np.savez(file, **arrays)


def load_table(table: Table, path: Path) -> None:
    """Fills an empty table, with the newest rows if it is smaller than the one that was saved."""
    if not path.exists():
        raise UnusableTableError(f"There is no saved replay buffer at {path}.")
    try:
        refuse_oversized(path)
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
