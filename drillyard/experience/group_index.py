"""Who was in a group when, worked out from the `group`, `time` and `next` columns.

A decision is its agent's latest record from when it arrives until the agent's next record does. A roster is the set of
latest records of one group at one instant, so members that decide at different times still see each other. Nothing is
copied: a roster is a list of rows. Each report has two instants, one for its ends and then one for its decisions, which
keeps an episode's last records apart from the next one's first.
"""

import numpy as np

from drillyard.experience.chunk import STREAM_SHIFT, Chunk, Columns

_OPEN = np.iinfo(np.int64).max


def _teams(columns: Columns) -> np.ndarray:
    """A small number for each group. An agent without one is a group of its own."""
    groups, episodes = columns["group"], columns["episode"]
    _, within_stream = np.unique(np.where(groups != 0, groups, -1 - episodes), return_inverse=True)
    streams = episodes >> STREAM_SHIFT
    return np.unique((streams - streams.min()) * len(groups) + within_stream, return_inverse=True)[1]


def team_rewards(chunk: Chunk) -> np.ndarray:
    """For each row, the individual rewards of its whole group that this chunk reports between it and its successor."""
    columns, transitions = chunk.columns, chunk.transitions
    times = columns["time"] - columns["time"].min()
    span = times.max() + 2
    team_starts = _teams(columns) * span
    closing = np.where(columns["next"] >= 0, times[columns["next"]], span - 1)
    arrivals = (team_starts + closing)[transitions]
    order = np.argsort(arrivals, kind="stable")
    sums = np.concatenate([[0], columns["reward"][transitions[order]].cumsum(dtype=np.float64)])
    first, last = (np.searchsorted(arrivals[order], team_starts + time, "right") for time in (times, closing))
    return sums[last] - sums[first]


class GroupIndex:
    """Of a rollout whose table has an `until` column. Its owner copies the attribute of that name back into it.

    That column is what lets a finished row stay in the table, without its link, for the open decisions that saw it.
    """

    def __init__(self, columns: Columns, held: np.ndarray | None = None) -> None:
        """An open decision that is not `held` will get no outcome, so its agent is gone after that instant."""
        links = columns["next"]
        transitions = np.flatnonzero(links >= 0)
        self._is_context = (columns["until"] > 0) & (links < 0)
        self._ends = transitions[columns["ending"][transitions] != 0]
        is_final = np.zeros(len(links), bool)
        is_final[links[self._ends]] = True
        since = 2 * columns["time"] + ~is_final
        self.until = columns["until"].copy()
        self.until[transitions] = since[links[transitions]]
        until = np.where(self.until > 0, self.until, since + 1)
        until[np.flatnonzero((self.until == 0) & ~is_final) if held is None else held] = _OPEN

        _, self._episodes = np.unique(columns["episode"], return_inverse=True)
        self._episode_ends = np.zeros(len(links), np.int64)
        np.maximum.at(self._episode_ends, self._episodes, np.where(is_final, since, until))

        first, span = since.min(), since.max() - since.min() + 1
        team_starts = _teams(columns) * span
        keys, self.of_row = np.unique(team_starts + since - first, return_inverse=True)
        counts = np.searchsorted(keys, team_starts + np.minimum(until - first, span)) - self.of_row
        rows = np.repeat(np.arange(len(links)), counts)
        rosters = self.of_row[rows] + np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
        self._members = rows[np.argsort(rosters, kind="stable")]
        self.sizes = np.bincount(rosters, minlength=len(keys))
        self._starts = self.sizes.cumsum() - self.sizes

    def members(self, rosters: np.ndarray) -> np.ndarray:
        """[rosters, the largest of them]: rows, then -1."""
        places = np.arange(self.sizes[rosters].max(initial=0))
        is_member = places < self.sizes[rosters, None]
        return np.where(is_member, self._members[(self._starts[rosters, None] + places) * is_member], -1)

    def context_for(self, held: np.ndarray) -> np.ndarray:
        """The other rows that the rosters of these open decisions name."""
        return np.setdiff1d(self.members(self.of_row[held]), [-1, *held]).astype(np.int64)

    def survivors(self) -> np.ndarray:
        """For an agent's last action, the row of a groupmate who was there and played on after it left. Else -1."""
        survivors = np.full(len(self.of_row), -1)
        if not len(self._ends):
            return survivors
        mates = self.members(self.of_row[self._ends])
        lasts_until = np.where(mates >= 0, self._episode_ends[self._episodes[mates]], -1)
        longest = mates[np.arange(len(mates)), lasts_until.argmax(1)]
        # A row that is only context has no return any more, so its agent's next row stands in.
        live = np.flatnonzero(~self._is_context)
        first_live = np.full(len(survivors), len(survivors))
        np.minimum.at(first_live, self._episodes[live], live)
        longest = np.where(self._is_context[longest], first_live[self._episodes[longest]], longest)
        is_outlived = lasts_until.max(1) > self._episode_ends[self._episodes[self._ends]]
        survivors[self._ends[is_outlived]] = longest[is_outlived]
        return survivors
