"""What `auto` goes by. Each checkpoint keeps it, and run/hooks/revisions.py adds to it."""

import math
from dataclasses import dataclass, replace
from typing import Any

from drillyard.config.behavior import BehaviorSettings, merge

Choices = dict[str, Any]

USUAL_STEP_MS = 1.7  # For each agent's step, in the median Unity project.
_DISCOUNTS = (0.95, 0.975, 0.99, 0.995)
# A resume keeps all other settings. Taking one of these out of the config switches it off.
NOT_CARRIED_OVER: dict[str, Any] = {
    **dict.fromkeys(("threaded", "evaluation", "early_stopping", "init_path", "changed_entries"), True),
    **dict.fromkeys(("success_statistic", "score_by"), True),
    "network_settings": {"deterministic"},
}


@dataclass(frozen=True)
class Situation:
    agents: int  # In all games together.
    has_groups: bool = False
    has_opponents: bool = False  # The behavior plays on several teams, or against another.
    needs_on_policy: bool = False  # It starts from a policy of PPO's or POCA's.
    has_planned_lessons: bool = False  # A curriculum goes by its share of max_steps.
    replays_rivals: bool = False  # Its episodes are long and seldom pay, so against rivals too it learns by replay.


@dataclass(frozen=True)
class Evidence:
    """All that `auto` goes by."""

    written: Choices  # The user's keys, also those of earlier starts of the run.
    first: Choices  # What was chosen when the run began. They are kept, so that an upgrade changes no run under way.
    situation: Situation
    longest_episode: int = 0
    time_limit: int = 0  # The longest episode that one has cut off.
    is_dense: bool = False  # By the first time limit most steps' rewards differed, and no episode has ended early.
    bonus: int = 0  # The level of exploring that the rarity of rewards calls for.
    had_bonus: bool = False
    needs_memory: bool = False
    is_stuck: bool = False  # Its score has stalled, and its episodes have not all gone alike since.
    step_ms: float = 0.0  # For each agent's step, in all games together. 0 until it is known.

    @property
    def written_settings(self) -> BehaviorSettings:
        return BehaviorSettings.model_validate(self.written)

    def under(self, written: Choices) -> "Evidence":
        """With the keys of a new start over the earlier ones."""
        signals = {key: written[key] for key in written.keys() & {"reward_signals"}}  # One that is left out has gone.
        return replace(self, written=merge(self.written, written) | signals)


def discount_for(longest_episode: int, time_limit: int) -> float:
    """Looks a fifth of an episode ahead, within 20 and 200 steps (Hansen et al. 2023, arXiv:2310.16828).

    Short episodes without a limit are no reason to look less than 100 ahead: the agent may be failing early.
    """
    is_limited = time_limit > 0 and longest_episode <= time_limit + 1
    horizon = (time_limit if is_limited else max(longest_episode, 500)) / 5
    return min(_DISCOUNTS, key=lambda gamma: abs(math.log((1 - gamma) * horizon)))
