"""Hindsight experience replay (Andrychowicz et al. 2017, arXiv:1707.01495).

The buffer is never changed. Each sample's records are copied to a small table of their own and relabelled there, so
n-step returns, sequences and every reward signal read them as they read any others.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from drillyard.config.behavior import BehaviorSettings
from drillyard.config.hindsight import GoalMix, HindsightSettings
from drillyard.config.signals import SignalSettings
from drillyard.demos.demo_sources import load_demonstrations
from drillyard.errors import InputError
from drillyard.experience.chunk import DESIRED, Chunk, Columns, Layout, follow, observation_column
from drillyard.experience.replay import Draw, Replay
from drillyard.experience.table import Table
from drillyard.networks.actor import Actor
from drillyard.specs import GOES_ON, TERMINATED, BehaviorSpec, GoalReward, find_sensor
from drillyard.trainers.optimizer import Setup

_REAL, _FUTURE, _DESIRED, _ACHIEVED, _PURSUED = range(5)  # In the order of GoalMix.weights.
_WARM_UP = GoalMix(future=1)


def goal_sensors(spec: BehaviorSpec, settings: HindsightSettings) -> tuple[int, int]:
    """The positions of the goal and of the achieved goal."""
    try:
        goal, achieved = (
            find_sensor(spec.observations, getattr(settings, key), key)
            for key in ("goal_sensor", "achieved_goal_sensor")
        )
    except InputError as error:
        raise InputError(
            f"hindsight needs a goal, and what has been achieved, among the observations. {error} "
            "Name the two sensors under hindsight, or remove it."
        ) from error
    wanted, reached = spec.observations[goal], spec.observations[achieved]
    if goal == achieved or wanted.shape != reached.shape or not wanted.is_vector:
        raise InputError(
            f"hindsight puts '{reached.name}' {list(reached.shape)} in the place of '{wanted.name}' "
            f"{list(wanted.shape)}, so they must be two vectors of one size."
        )
    return goal, achieved


def needs_goal_reward(settings: BehaviorSettings) -> bool:
    return settings.hindsight is not None and settings.hindsight.tolerance is None


def goal_layout(spec: BehaviorSpec, settings: HindsightSettings | None) -> Layout:
    if not (settings and settings.self_chosen_goals):
        return {}
    return {DESIRED: (spec.observations[goal_sensors(spec, settings)[0]].shape, "float32")}


class Goals:
    """Which sensors hold a behavior's goals, and what a step earns under any goal."""

    def __init__(
        self, spec: BehaviorSpec, settings: HindsightSettings, extrinsic: SignalSettings, reward: GoalReward | None
    ) -> None:
        self.spec = spec
        self.settings = settings
        self.extrinsic = extrinsic
        self.goal_sensor, self.achieved_sensor = goal_sensors(spec, settings)
        # The names of the columns.
        self.pursued = observation_column(self.goal_sensor)
        self.achieved = observation_column(self.achieved_sensor)
        self.desired = DESIRED if settings.self_chosen_goals else self.pursued
        self.reach = settings.tolerance or 0.0  # The greatest distance that is known to count as a success.
        self._reward = reward if settings.tolerance is None else self._within_tolerance
        if self._reward is None:
            raise InputError(
                "hindsight must recompute rewards, and the environment has no compute_reward(achieved_goal, "
                "desired_goal, info). Set hindsight.tolerance to the distance at which a goal counts as reached."
            )
        self._at_goal: float | None = None
        self._needs_sparse = settings.episodes_end == "first_success" or settings.self_chosen_goals is not None

    def rewards(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """Less the reward at the goal, so that a success earns 0 and is never worse than going on."""
        assert self._reward is not None
        if self._at_goal is None:  # Asked of real goals, since made-up ones may be invalid, as a zero quaternion is.
            self._at_goal = float(self._reward(achieved, achieved).max())
        rewards: np.ndarray = self._reward(achieved, goals) - self._at_goal
        if self._needs_sparse and len(np.unique(rewards)) > 2:
            raise InputError(
                "first_success and self_chosen_goals must know when a goal is reached, and this compute_reward is "
                "dense. Use the environment's sparse reward, or set hindsight.tolerance."
            )
        return rewards

    def potentials(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return -self.settings.distance_shaping * distances(achieved, goals)

    def rescore(self, columns: Columns, original_goals: np.ndarray) -> None:
        """Rewrites the rewards and endings of all transitions for the goals that the columns now hold.

        `original_goals` has the environment's goal for each row. A termination at it, or one that it calls a win,
        says nothing about other goals. Any other is a failure, whose cost repeats for ever so that dying never pays.
        """
        rows = np.flatnonzero(columns["next"] >= 0)
        goals, after = columns[self.pursued][rows], columns[self.achieved][columns["next"][rows]]
        rewards, gamma = self.rewards(after, goals), self.extrinsic.gamma
        is_success = rewards >= 0
        if self.settings.self_chosen_goals:
            self.reach = float(distances(after, goals)[is_success].max(initial=self.reach))
        is_over = (columns["ending"][rows] == TERMINATED) & ~columns["is_win"][rows]
        if is_over.any():
            is_over[is_over] = self.rewards(after[is_over], original_goals[rows[is_over]]) < 0
            rewards = np.where(is_over, rewards / (1 - gamma), rewards)
        if self.settings.episodes_end == "first_success":
            is_over |= is_success
        if self.settings.distance_shaping:  # Ng et al. 1999: with no potential after the end, the best policy stays.
            before = self.potentials(columns[self.achieved][rows], goals)
            rewards = rewards + gamma * self.potentials(after, goals) * ~is_over - before
        columns["reward"][rows], columns["group_reward"][rows] = rewards, 0
        columns["ending"][rows] = np.where(is_over, TERMINATED, GOES_ON)

    def _within_tolerance(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return -(distances(achieved, goals) > self.reach).astype(np.float32)


def distances(achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(achieved - goals).sum(1))


class EpisodeIndex:
    """Each episode's slots, in order, so that finding a later record takes one look-up and not one for each step.

    A ring drops its oldest rows first, so all that follow a live row are live.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._paths: dict[int, array[int]] = defaultdict(lambda: array("q"))
        self._added = 0

    def add(self, slots: np.ndarray, carried: int) -> None:
        """Takes what `Table.add` returned. A carried row is its episode's latest again, perhaps in a new slot."""
        episodes = self._table.columns["episode"][slots].tolist()
        for episode in episodes[:carried]:
            del self._paths[episode][-1:]
        for episode, slot in zip(episodes, slots.tolist(), strict=True):
            self._paths[episode].append(slot)
        self._added += len(slots)
        if self._added >= self._table.capacity:
            self._drop_overwritten()

    def later(self, rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """For each transition, a record from its next one, at share 0, to its episode's latest, at share 1."""
        columns = self._table.columns
        paths = [self._paths[episode] for episode in columns["episode"][rows].tolist()]
        latest = np.fromiter((path[-1] for path in paths), np.int64, len(paths))
        left = columns["step"][latest] - columns["step"][rows] - 1
        from_the_end = (np.rint(shares * left).astype(np.int64) - left - 1).tolist()
        return np.fromiter((path[place] for path, place in zip(paths, from_the_end, strict=True)), np.int64, len(paths))

    def _drop_overwritten(self) -> None:
        self._added, owners = 0, self._table.columns["episode"]
        for episode, path in list(self._paths.items()):
            del path[: -self._table.capacity]
            if owners[path[-1]] != episode:
                del self._paths[episode]


class GoalSources:
    """Draws goals for the steps of one buffer, from that buffer."""

    def __init__(self, goals: Goals, replay: Replay, rng: np.random.Generator) -> None:
        self._goals = goals
        self.replay = replay
        self._rng = rng
        self.episodes = EpisodeIndex(replay.table)

    def draw(self, rows: np.ndarray, mix: GoalMix) -> np.ndarray:
        names = self._goals
        columns = self.replay.table.columns
        bounds = np.cumsum(mix.weights)
        sources = np.searchsorted(bounds, self._rng.random(len(rows)) * bounds[-1], side="right")
        goals = columns[names.pursued][rows]
        future = np.flatnonzero(sources == _FUTURE)
        goals[future] = columns[names.achieved][self.episodes.later(rows[future], self._rng.random(len(future)))]
        for source, name in ((_DESIRED, names.desired), (_ACHIEVED, names.achieved), (_PURSUED, names.pursued)):
            if len(chosen := np.flatnonzero(sources == source)):
                anywhere = self.replay.draw_transitions(len(chosen))
                goals[chosen] = columns[name][columns["next"][anywhere] if source == _ACHIEVED else anywhere]
        return goals


class Hindsight(Replay):
    """Wraps another replay, whose draws it relabels."""

    can_draw_ahead = False

    def __init__(self, replay: Replay, goals: Goals, span: int, setup: Setup) -> None:
        """`span` is how many records a sample reads from its start on."""
        self.table = replay.table
        self.stride = replay.stride
        self.burn_in = replay.burn_in
        self._rng = setup.rng
        # Achieved goals will stand in the goal's place, so its scale must suit them too.
        self.sensor_columns = [*replay.sensor_columns, (goals.goal_sensor, goals.achieved)]
        self.goals, self._span = goals, span
        self._warm_up_share = goals.settings.warm_up_steps / setup.settings.step_limit
        self._own = GoalSources(goals, replay, setup.rng)
        self._shown = self._load(shown.demo_path) if (shown := goals.settings.demonstrations) else None

    def add(self, chunk: Chunk) -> np.ndarray:
        slots = self._own.replay.add(chunk)
        self._own.episodes.add(slots, chunk.carried)
        return slots

    def load(self, path: Path) -> None:
        self._own.replay.load(path)
        self._own.episodes.add(np.arange(len(self.table)), 0)

    def columns_on(self, device: torch.device) -> Columns:
        """Relabelling happens on the host, and would never read a copy on the device."""
        return self.table.columns

    def set_recency(self, power: float) -> None:
        self._own.replay.set_recency(power)

    def set_errors(self, draw: Draw, errors: Callable[[], np.ndarray]) -> None:
        self._own.replay.set_errors(draw, errors)

    def draw(self, count: int, share_done: float) -> Draw | None:
        """The buffer's samples, followed by the demonstrations' share."""
        settings, demonstrations = self.goals.settings, self.goals.settings.demonstrations
        shown = min(max(round(demonstrations.share * count), 1), count - 1) if demonstrations else 0
        if (own := self._own.replay.draw(count - shown, share_done)) is None:
            return None
        columns = self._copy(self._own, own.starts, _WARM_UP if share_done < self._warm_up_share else settings.mode)
        if self._shown and demonstrations and shown and (drawn := self._shown.replay.draw(shown, 0)):
            more = self._copy(self._shown, drawn.starts, demonstrations.mode)
            columns = {name: np.concatenate([column, more[name]]) for name, column in columns.items()}
        rows = np.arange(len(columns["next"]))
        columns["next"] = np.where(columns["next"], rows + 1, -1)
        self.goals.rescore(columns, columns.pop("original goal"))
        importance = None if own.importance is None else np.pad(own.importance, (0, shown), constant_values=1)
        return Draw(columns, rows[:: self._span], own.slots, importance)

    def _copy(self, sources: GoalSources, starts: np.ndarray, mix: GoalMix) -> Columns:
        """`span` rows for each start, all with one goal. `next` only says whether the following row is the next."""
        stored = sources.replay.table.columns
        windows = follow(stored["next"], starts, self._span + 1)
        windows[:, -1] = -1
        rows = np.where(windows >= 0, windows, starts[:, None])[:, :-1].ravel()
        columns = {name: column.take(rows, 0) for name, column in stored.items()}
        columns["next"] = (windows[:, 1:] >= 0).ravel()
        columns["original goal"] = columns[self.goals.desired]
        columns[self.goals.pursued] = sources.draw(starts, mix).repeat(self._span, 0)
        return columns

    def _load(self, demo_path: str) -> GoalSources:
        columns = load_demonstrations(demo_path).fitted_to(self.goals.spec, "the behavior").columns
        own, count = self._own.replay, len(columns["next"])
        replay = Replay(own.table.layout, count, own.stride, self._rng, own.burn_in)
        missing = {"masks": np.ones((1, 1), bool), self.goals.desired: columns[self.goals.pursued]}
        missing["is_win"] = columns["reward"] > 0
        sources = GoalSources(self.goals, replay, self._rng)
        sources.episodes.add(replay.add(Chunk(0, missing | columns, 0, np.zeros(0, np.int64))), 0)
        return sources


def with_hindsight(replay: Replay, span: int, actor: Actor, setup: Setup) -> Replay:
    """The same replay, unless the settings ask for hindsight."""
    if (settings := setup.settings.hindsight) is None:
        return replay
    goals = Goals(setup.spec, settings, setup.settings.reward_signals["extrinsic"], setup.goal_reward)
    if actor.preprocessor.hides(goals.goal_sensor):
        raise InputError("network_settings.entries hides the goal, so hindsight has nothing to teach. Show it.")
    return Hindsight(replay, goals, span, setup)
