"""Which sensors hold a behavior's goals, and what a step earns under any goal."""

import numpy as np

from drillyard.config.behavior import BehaviorSettings
from drillyard.config.hindsight import HindsightSettings
from drillyard.config.signals import SignalSettings
from drillyard.errors import InputError
from drillyard.experience.chunk import Columns
from drillyard.experience.keys import DESIRED, Layout, observation_column
from drillyard.specs import GOES_ON, TERMINATED, BehaviorSpec, GoalReward, find_sensor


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
