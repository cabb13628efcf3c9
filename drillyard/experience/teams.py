"""Makes a group's members learn from one objective, though each is stored and replayed on its own."""

from dataclasses import replace

import numpy as np

from drillyard.experience.chunk import Chunk, Columns
from drillyard.experience.group_index import team_rewards
from drillyard.specs import GOES_ON, TERMINATED


class TeamRewards:
    """Pays each member its groupmates' own rewards too."""

    def __init__(self) -> None:
        self._open: dict[int, np.ndarray] = {}  # By stream: what the groups of its held rows have earned.

    def shared(self, chunk: Chunk) -> Chunk:
        if not len(chunk):
            return chunk
        rewards = team_rewards(chunk)
        rewards[: chunk.carried] += self._open.get(chunk.stream, 0) if chunk.carried else 0
        self._open[chunk.stream] = rewards[chunk.held]
        return replace(chunk, columns=chunk.columns | {"reward": rewards.astype(np.float32)})


class Survivors:
    """Gives a member's last action the outcome of a groupmate's decision that was open when the member left.

    Its return then runs on through that groupmate's steps. So a sacrifice is credited with what the group earns
    later, and leaving avoids none of its costs. The outcome may come in a later chunk, and until then the action ends.
    """

    def __init__(self) -> None:
        self._waiting: dict[int, tuple[int, int]] = {}  # By a last action's slot: the groupmate's slot and episode.

    def link(self, chunk: Chunk, slots: np.ndarray, table: Columns) -> np.ndarray:
        """Call it once the chunk is in these slots of the table. Returns the slots that it has changed."""
        for slot in self._waiting.keys() & set(slots.tolist()):  # The ring has overwritten them.
            del self._waiting[slot]
        for row, mate in _open_groupmates(chunk):
            self._waiting[int(slots[row])] = int(slots[mate]), int(chunk.columns["episode"][mate])
        changed = []
        for slot, (mate, episode) in reversed(list(self._waiting.items())):  # The groupmate may have left later.
            if table["episode"][mate] != episode:
                del self._waiting[slot]
            elif table["next"][mate] >= 0 and mate not in self._waiting:
                for name in ("next", "reward", "group_reward", "ending"):
                    table[name][slot] = table[name][mate]
                del self._waiting[slot]
                changed.append(slot)
        return np.array(changed, np.int64)


def _open_groupmates(chunk: Chunk) -> list[tuple[int, int]]:
    """Each last action with a decision of its group that outlasts it, if there is one, in the order of leaving."""
    columns, links = chunk.columns, chunk.columns["next"]
    since, groups = columns["time"], columns["group"]
    # An episode that goes on at the very instant has outlasted it too.
    until = np.where(links >= 0, since[links] + (columns["ending"] == GOES_ON), -1)
    until[chunk.held] = np.iinfo(np.int64).max
    last = np.flatnonzero((links >= 0) & (columns["ending"] == TERMINATED) & (groups != 0))
    pairs = []
    for row in last[np.argsort(until[last], kind="stable")]:
        mates = np.flatnonzero((groups == groups[row]) & (since < until[row]) & (until > until[row]))
        pairs += [(int(row), int(mate)) for mate in mates[:1]]
    return pairs
