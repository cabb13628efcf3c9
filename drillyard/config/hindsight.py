"""`hindsight`."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from drillyard.config.base import Float, Int, PathText, Settings, setting
from drillyard.config.signals import DEMO_PATH, SignalSettings

# The sources that each mode's numbers weigh, in order. A mode that does not list `real` gives it the weight 1.
_MODES = {
    "future": ("future",),
    "futureactual": ("future", "desired"),
    "futureachieved": ("future", "achieved"),
    "rfaa": ("real", "future", "desired", "achieved"),
    "rfaab": ("real", "future", "desired", "achieved", "pursued"),
}


class GoalMix(Settings):
    real: Float = setting(0.0, "The weight of the goal that the step was taken for.", ge=0)
    future: Float = setting(0.0, "Of a goal that was achieved later in the same episode.", ge=0)
    desired: Float = setting(0.0, "Of the environment's goal at any step of the buffer.", ge=0)
    achieved: Float = setting(0.0, "Of the goal that any step of the buffer achieved.", ge=0)
    pursued: Float = setting(0.0, "Of the goal that any step of the buffer was taken for.", ge=0)

    @property
    def weights(self) -> list[float]:
        return [self.real, self.future, self.desired, self.achieved, self.pursued]

    def _complete(self) -> None:
        if not any(self.weights):
            raise ValueError("at least one source of goals needs a weight above 0")


def _named_weights(mode: Any) -> Any:
    if not isinstance(mode, str):
        return mode
    name, *numbers = mode.split("_")
    are_numbers = all(re.fullmatch(r"\d+(\.\d+)?", number) for number in numbers)
    if not (are_numbers and name in _MODES and len(numbers) == len(_MODES[name])):
        forms = ", ".join("_".join([name, *map(str.upper, sources)]) for name, sources in _MODES.items())
        raise ValueError(f"unknown mode '{mode}'. Give named weights, or one of these with numbers filled in: {forms}")
    return {"real": 1} | dict(zip(_MODES[name], map(float, numbers), strict=True))


Mode = Annotated[GoalMix, BeforeValidator(_named_weights)]
_MODE = "Where sampled steps get their goals: named weights, or a text such as `future_4`, the default."


class GoalDemonstrationSettings(Settings):
    demo_path: PathText = setting(..., DEMO_PATH)
    share: Float = setting(0.1, "Of each batch.", gt=0, lt=1)
    mode: Mode = setting(lambda: GoalMix(real=1, future=4), _MODE)


class SelfChosenGoalSettings(Settings):
    by: Literal["density", "novelty"] = setting(
        "density", "Pursue the candidate where achieved goals are sparsest, or the one that `rnd` finds most novel."
    )
    candidates: Int = setting(100, "Past achieved goals that each choice is made from.", gt=0)
    bandwidth: Float = setting(0.1, "Of the density's Gaussian kernel, in deviations of the achieved goals.", gt=0)
    cutoff: Float | None = setting(
        -3.0, "Candidates valued below it count as out of reach. It falls as goals are reached. Null: none.", lt=0
    )
    restlessness: Float = setting(0.1, "What each step at the goal adds to the chance of a random action.", ge=0, le=1)

    def _complete(self) -> None:
        if self.by != "density" and "bandwidth" in self.changed_keys():
            raise ValueError("bandwidth has no effect on goals chosen by novelty. Remove it")


class HindsightSettings(Settings):
    mode: Mode = setting(lambda: GoalMix(real=1, future=4), _MODE)
    warm_up_steps: Int = setting(0, "Until this step every goal is a future one, whatever the mode.", ge=0)
    goal_sensor: str = setting("desired_goal", "The name or position of the vector that holds the goal.")
    achieved_goal_sensor: str = setting("achieved_goal", "Of the one that holds what has been achieved.")
    tolerance: Float | None = setting(
        None, "A step within this distance of the goal earns 0, any other -1. Null: ask `compute_reward`.", ge=0
    )
    episodes_end: Literal["never", "first_success"] = setting(
        "never", "Whether values count on after the goal has been reached, so that staying there pays."
    )
    distance_shaping: Float = setting(0.0, "The weight of a potential-based reward for nearing the goal.", ge=0)
    demonstrations: GoalDemonstrationSettings | None = setting(None, "A second buffer, filled from recordings.")
    self_chosen_goals: SelfChosenGoalSettings | None = setting(
        None, "Explore by pursuing past achieved goals. `true` takes the defaults."
    )

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        if isinstance(data.get("self_chosen_goals"), bool):
            data["self_chosen_goals"] = {} if data["self_chosen_goals"] else None
        return data

    def fit_to(self, signals: Mapping[str, SignalSettings]) -> None:
        """Refuses reward signals that it cannot work with, and keeps the goal itself from counting as novel."""
        if (extrinsic := signals.get("extrinsic")) is None or extrinsic.strength <= 0:
            raise ValueError("hindsight recomputes the extrinsic reward. Add that signal, with a strength above 0")
        if extrinsic.gamma == 1:
            raise ValueError("with hindsight a missed goal costs for ever, so the extrinsic gamma must be below 1")
        if extrinsic.reward_normalization != "none":
            raise ValueError("hindsight learns from other rewards than reward_normalization measures. Remove that")
        if self.self_chosen_goals and self.self_chosen_goals.by == "novelty":
            if "rnd" not in signals:
                raise ValueError("goals chosen by novelty need the rnd signal. With `strength: 0` it only chooses them")
            signals["rnd"].network_settings.entries.setdefault(self.goal_sensor, [])
