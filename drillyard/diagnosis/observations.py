"""Checks of what a behavior observes."""

from collections.abc import Iterator

import numpy as np

from drillyard.config.behavior import BehaviorSettings
from drillyard.diagnosis.findings import Finding, list_entries
from drillyard.diagnosis.record import Outcomes, SceneRecord
from drillyard.envs.pool import GENERATION_SHIFT

_FEWEST_STARTS, _FEWEST_WINS = 20, 10
_JITTER = 1e-4  # Of an entry's deviation. Physics that settles does not make another start.
_LARGE, _TINY = 50.0, 1e-3
_NEIGHBOURS, _MOST_WINS = 3, 100
_BLIND_SHARE = 0.2  # An unseen goal gives about 0. A fixed one gives 0.4 under clumsy play, and more as that improves.
_EARLY_STEPS = 2


def check_starts(record: SceneRecord) -> Iterator[Finding]:
    """If all starts look alike, either they are, or what differs between them is not observed."""
    first = record.first
    starts = np.flatnonzero(first.columns["step"] == 0)
    seen, agents = first.columns["seen"], first.columns["agent"][starts] % (1 << GENERATION_SHIFT)
    _, earliest, agent_of_start = np.unique(agents, return_index=True, return_inverse=True)
    # Each is compared with its agent's first, or with the very first where every episode brings a new agent.
    others = starts[earliest[agent_of_start]] if len(starts) - len(earliest) >= _FEWEST_STARTS else starts[:1]
    if len(starts) <= _FEWEST_STARTS or (np.abs(seen[starts] - seen[others]) > _JITTER * seen.std(0)).any():
        return
    if _has_early_chance(record, first):
        return
    wins = first.episodes.rows[first.episodes.is_won]
    share = _share_won_nearby(first, wins) if len(wins) >= _FEWEST_WINS else None
    evidence = f"All {len(starts):,} episodes began with the same observations"
    if share is not None and share < _BLIND_SHARE:
        yield Finding(
            "not_learning",
            "fault",
            f"{evidence}, yet the reward came in another place each time. "
            f"So the goal moves and the agent cannot see it: it can only search blindly.{constant_entries(record)}",
            "observations",
            "Observe the goal, such as its position less the agent's, and update that in every episode.",
        )
    elif not len(wins) or share is not None:
        yield Finding(
            "same_start",
            "fault",
            f"{evidence}, so the model will know only this one layout.",
            "starts",
            "Place the goal or the agent at random. If you already do, the agent cannot see what was moved.",
        )


def _has_early_chance(record: SceneRecord, first: Outcomes) -> bool:
    """Whether something that no action explains shows in the first steps, as when a goal spawns or a ball is served."""
    columns, seen = first.columns, first.columns["seen"].astype(np.float64)
    for step in range(_EARLY_STEPS):
        rows = first.rows[columns["step"][first.rows] == step]
        causes = [np.ones(len(rows)), seen[rows][:, seen[rows].std(0) > 0]] if len(rows) else []
        causes += [columns["continuous"][rows]] if "continuous" in columns else []
        causes += [
            columns["discrete"][rows, b, None] == np.arange(n) for b, n in enumerate(record.spec.actions.branches)
        ]
        if len(rows) > _FEWEST_STARTS:
            change, table = seen[columns["next"][rows]] - seen[rows], np.column_stack(causes)
            rest = change - table @ np.linalg.lstsq(table, change)[0]
            if (rest.std(0) > np.maximum(0.6 * change.std(0), _JITTER * seen.std(0))).any():
                return True
    return False


def _share_won_nearby(first: Outcomes, wins: np.ndarray) -> float:
    """Of the steps of other episodes that ended nearest to where these did, the share that also won."""
    columns, rows = first.columns, first.rows
    _, starts, episode_of_row = np.unique(columns["episode"], return_index=True, return_inverse=True)
    seen = (columns["seen"] - columns["seen"][starts[episode_of_row]])[columns["next"][rows]]  # Areas may differ.
    seen /= seen.std(0) + 1e-12
    shares = []
    for win in np.searchsorted(rows, wins[:_MOST_WINS]):
        distances = np.square(seen - seen[win]).sum(1)
        distances[columns["episode"][rows] == columns["episode"][rows[win]]] = np.inf
        shares.append(np.isin(rows[np.argpartition(distances, _NEIGHBOURS)[:_NEIGHBOURS]], wins).mean())
    return float(np.mean(shares))


def check_areas(record: SceneRecord) -> Iterator[Finding]:
    """An analysis of variance: do agents differ far more from each other than each one's own episodes do?"""
    columns = record.first.columns
    agents, agent_of_row = np.unique(columns["agent"] % (1 << GENERATION_SHIFT), return_inverse=True)
    _, first_rows, episode_of_row = np.unique(columns["episode"], return_index=True, return_inverse=True)
    if len(agents) < 2 or len(first_rows) < 2 * len(agents):
        return
    seen = columns["seen"]
    means, of_episodes = _means(seen, agent_of_row), _means(seen, episode_of_row)
    own_spread, between = (seen - means[agent_of_row]).std(0), means.std(0, ddof=1)
    spare = len(first_rows) - len(agents)
    of_own_episodes = np.square(of_episodes - means[agent_of_row[first_rows]]).sum(0) / spare
    ratio = len(first_rows) / len(agents) * np.square(between) / (of_own_episodes + 1e-30)
    is_apart = (own_spread > _JITTER * between) & (between > 2 * own_spread)
    if not is_apart.any():
        return
    from scipy.special import fdtrc  # Only now, since it is slow to load.

    is_apart &= fdtrc(len(agents) - 1, spare, ratio) < 1e-6
    for (sensor, flags), (_, own) in zip(record.by_sensor(is_apart), record.by_sensor(means), strict=True):
        if sensor.is_vector and flags.any():
            low, high = own[:, flags.argmax()].min(), own[:, flags.argmax()].max()
            yield Finding(
                "world_position",
                "fault",
                f"In sensor '{sensor.name}', each agent has a range of its own for {list_entries(flags)}: around "
                f"{low:.3g} for one and {high:.3g} for another. So every training area looks like another place.",
                "observations",
                "Observe positions within the area: localPosition, or one position less another.",
            )
            return


def _means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    order, counts = np.argsort(groups, kind="stable"), np.bincount(groups)
    means: np.ndarray = np.add.reduceat(values[order], counts.cumsum() - counts, 0, np.float64) / counts[:, None]
    return means


def check_sensors(record: SceneRecord, settings: BehaviorSettings) -> Iterator[Finding]:
    """Single entries that never change are left to `constant_entries`: most scenes have some, and they do no harm."""
    seen = record.first.columns["seen"]
    if not len(seen):
        return
    may_be_constant = {name for name, shown in settings.network_settings.entries.items() if not shown}
    may_be_constant |= {settings.hindsight.goal_sensor} if settings.hindsight else set()
    for sensor, (lowest, highest) in record.by_sensor(np.stack([seen.min(0), seen.max(0)])):
        is_constant, size = lowest == highest, np.maximum(np.abs(lowest), np.abs(highest))
        if is_constant.size and is_constant.all() and sensor.name not in may_be_constant:
            yield Finding(
                "constant_sensor",
                "fault" if (seen == seen[0]).all() or (sensor.is_image and not highest.any()) else "note",
                f"Sensor '{sensor.name}' never changed in {len(seen):,} steps.",
                "observations",
                "With --no-graphics a camera sees nothing." if sensor.is_image else "Write it at every step.",
            )
        is_off_scale = (size > _LARGE) | ((size < _TINY) & ~is_constant)
        if sensor.is_vector and is_off_scale.any() and not settings.network_settings.normalize:
            yield Finding(
                "unscaled_observation",
                "note",
                f"Sensor '{sensor.name}' is far from the range -1 to 1 at {list_entries(is_off_scale)} "
                f"(up to {size[is_off_scale].max():.3g}).",
                "settings",
                "Set normalize: true in network_settings.",
            )


def constant_entries(record: SceneRecord) -> str:
    """A sentence to add where it may be a cause, or nothing."""
    seen = record.first.columns["seen"]
    places = [
        f"{list_entries(flags)} of sensor '{sensor.name}'"
        for sensor, flags in record.by_sensor((seen == seen[:1]).all(0))
        if sensor.is_vector and flags.any() and len(seen)
    ]
    return f" These never changed, counting from 0: {'; '.join(places)}." if places else ""
