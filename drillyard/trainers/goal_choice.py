"""Self-chosen goals: past achievements at the edge of what the agent knows (MEGA, Pitis et al., arXiv:2007.02832)."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.acting.policy import GoalProposal
from drillyard.errors import InputError
from drillyard.experience.batch import observation_columns
from drillyard.experience.chunk import Chunk
from drillyard.experience.replay import Replay
from drillyard.reward_signals.signals import RewardSignals
from drillyard.specs import GOES_ON
from drillyard.trainers.hindsight import Hindsight
from drillyard.trainers.optimizer import Setup

_DENSITY_SAMPLES, _MOST_PROPOSED = 10_000, 16
_OUTCOME_WINDOW, _TOO_HARD, _TOO_EASY = 10, 0.3, 0.7


Values = Callable[[list[Tensor]], Tensor]  # From observations to [rows, signals].


def log_densities(points: np.ndarray, samples: np.ndarray, bandwidth: float) -> np.ndarray:
    """A Gaussian kernel density, up to a constant, in units of the samples' deviations."""
    mean, scale = samples.mean(0), (samples.std(0) + 1e-4) * bandwidth
    asked, known = (torch.as_tensor((each - mean) / scale, dtype=torch.float32) for each in (points, samples))
    densities = []
    for block in asked.split(32):
        exponents = torch.cdist(block, known).square_().mul_(-0.5)
        highest = exponents.amax(1, keepdim=True)
        # Clamped, because an exp that underflows is many times slower.
        densities.append(exponents.sub_(highest).clamp_(min=-30).exp_().sum(1).log_() + highest[:, 0])
    return torch.cat(densities).numpy()


class GoalChooser(nn.Module):
    """Leaves the goals to the environment."""

    proposal: GoalProposal | None = None

    def observe(self, chunk: Chunk) -> None:
        """Sees each new chunk."""

    def propose(self) -> None:
        """Renews `proposal`, after an update."""


class SelfChosenGoals(GoalChooser):
    """Proposes a goal for each episode that has ended. A module, so that the cutoff is saved."""

    cutoff: Tensor
    proposal: GoalProposal

    def __init__(self, replay: Hindsight, signals: RewardSignals, values: Values | None, setup: Setup) -> None:
        super().__init__()
        goals = replay.goals
        assert goals.settings.self_chosen_goals is not None
        self._own = own = goals.settings.self_chosen_goals
        if own.cutoff is not None and values is None:
            raise InputError(
                "The cutoff of self_chosen_goals needs values that count steps to the goal, which "
                f"{setup.settings.trainer_type} does not have. Use td3 or dqn, or set cutoff to null."
            )
        self._goals = goals
        self._replay = replay
        self._values = values
        self._setup = setup
        self._novelty, self._extrinsic = signals.novelty, signals.names.index("extrinsic")
        self.register_buffer("cutoff", torch.tensor(own.cutoff or 0.0))
        none = np.zeros((0, *setup.spec.observations[goals.goal_sensor].shape), np.float32)
        self.proposal = GoalProposal(none, goals.goal_sensor, goals.achieved_sensor, goals.reach, own.restlessness)
        self._starts: deque[list[np.ndarray]] = deque(maxlen=_MOST_PROPOSED)  # The latest first observations.
        self._have_succeeded: set[int] = set()
        self._outcomes: deque[bool] = deque(maxlen=_OUTCOME_WINDOW)
        self._wanted = self._longest_episode = 0
        self._lowest_value = 0.0

    def observe(self, chunk: Chunk) -> None:
        columns = chunk.columns
        rows = chunk.transitions
        goals = self._goals
        if not len(rows):
            return
        for row in rows[columns["step"][rows] == 0][-_MOST_PROPOSED:]:
            self._starts.append([columns[name][row].copy() for name in observation_columns(columns)])
        is_success = goals.rewards(columns[goals.achieved][columns["next"][rows]], columns[goals.pursued][rows]) >= 0
        self._have_succeeded.update(columns["episode"][rows[is_success]].tolist())
        self._longest_episode = max(self._longest_episode, int(columns["step"].max()))
        for episode in columns["episode"][rows[columns["ending"][rows] != GOES_ON]].tolist():
            self._wanted += 1
            self._count_outcome(episode in self._have_succeeded)
            self._have_succeeded.discard(episode)

    @torch.no_grad()
    def propose(self) -> None:
        count, self._wanted = min(self._wanted, _MOST_PROPOSED), 0
        if not (count and self._starts):
            return
        columns, achieved = self._replay.table.columns, self._goals.achieved
        rows = columns["next"][self._replay.draw_transitions(count * self._own.candidates)]
        candidates = columns[achieved][rows]
        if self._own.by == "novelty":
            interest = self._novelty(columns, rows, self._setup.device)
        else:
            samples = columns[achieved][self._setup.rng.integers(len(self._replay.table), size=_DENSITY_SAMPLES)]
            interest = -log_densities(candidates, samples, self._own.bandwidth)
        groups = zip(np.split(candidates, count), np.split(interest, count), strict=True)
        chosen = [self._choose(*group, self._starts[-1 - i % len(self._starts)]) for i, group in enumerate(groups)]
        self.proposal = replace(self.proposal, goals=np.stack(chosen), reach=self._goals.reach)

    def _choose(self, candidates: np.ndarray, interest: np.ndarray, start: list[np.ndarray]) -> np.ndarray:
        """The most interesting one within reach from `start`, or else the one nearest to being so."""
        if self._own.cutoff is not None:
            values = self._values_from(start, candidates)
            self._lowest_value = float(values.min())
            is_within_reach = values >= float(self.cutoff)
            interest = np.where(is_within_reach, interest, -np.inf) if is_within_reach.any() else values
        return candidates[interest.argmax()]

    def _values_from(self, start: list[np.ndarray], candidates: np.ndarray) -> np.ndarray:
        """In the units of the plain reward, in which each step away from the goal costs 1."""
        assert self._values is not None
        goals, observations = self._goals, [sensor[None].repeat(len(candidates), 0) for sensor in start]
        observations[goals.goal_sensor] = candidates
        values = self._values([torch.as_tensor(each, device=self._setup.device) for each in observations])
        shaped: np.ndarray = values[:, self._extrinsic].numpy(force=True) / goals.extrinsic.strength
        return shaped + goals.potentials(observations[goals.achieved_sensor], candidates)

    def _count_outcome(self, has_succeeded: bool) -> None:
        self._setup.report("Policy/Own Goal Success Rate", [float(has_succeeded)])
        if self._own.cutoff is None:
            return
        self._outcomes.append(has_succeeded)
        rate, cutoff = np.mean(self._outcomes), float(self.cutoff)
        if len(self._outcomes) == _OUTCOME_WINDOW and not _TOO_HARD < rate < _TOO_EASY:
            self._outcomes.clear()
            # No lower than a goal that takes most of an episode is worth, nor than any goal is thought to be.
            gamma = min(self._goals.extrinsic.gamma, 0.99)
            floor = max(-(1 - gamma ** (0.8 * self._longest_episode)) / (1 - gamma), self._lowest_value)
            moved = max(cutoff - 1, min(floor, cutoff)) if rate >= _TOO_EASY else cutoff + 1
            self.cutoff.fill_(min(moved, self._own.cutoff))
        self._setup.report("Policy/Goal Cutoff", [float(self.cutoff)])


def goal_chooser_for(replay: Replay, signals: RewardSignals, values: Values | None, setup: Setup) -> GoalChooser:
    if isinstance(replay, Hindsight) and replay.goals.settings.self_chosen_goals:
        return SelfChosenGoals(replay, signals, values, setup)
    return GoalChooser()
