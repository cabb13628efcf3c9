"""The settings of one behavior, and how they build on `default_settings`."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, Field, SerializeAsAny, ValidationInfo, create_model, field_validator

from drillyard.config.algorithms import (
    ALGORITHMS,
    AUTO,
    Algorithm,
    DQNHyperparameters,
    Hyperparameters,
    OffPolicyHyperparameters,
    algorithm_of,
    hyperparameters_of,
)
from drillyard.config.base import Float, Int, PathText, Settings, in_own_case, one_message, setting
from drillyard.config.hindsight import HindsightSettings, SelfChosenGoalSettings
from drillyard.config.network import ActionLimits, NetworkSettings
from drillyard.config.signals import DEMO_PATH, SIGNALS, CustomSignalSettings, SignalSettings

_EXPLORER_DATASET_INTERVAL = 25_000
_MaxSteps = Annotated[Annotated[Int, Field(gt=0)] | Literal["auto"], one_message("a whole number above 0, or auto")]


class CloningSettings(Settings):
    tolerates_stray_keys = True

    demo_path: PathText = setting(..., DEMO_PATH)
    steps: Int = setting(0, "Agent steps over which cloning fades out. 0: it never does.", ge=0)
    strength: Float = setting(1.0, "Cloning's learning rate, as a share of the trainer's.", ge=0)
    samples_per_update: Int = setting(0, "The most demonstration steps in each epoch. 0: all.", ge=0)
    num_epoch: Int | None = setting(None, "Passes in each cloning update. Null: 3.", gt=0)
    batch_size: Int | None = setting(None, "Null: the trainer's `batch_size`.", gt=0)


class SelfPlaySettings(Settings):
    tolerates_stray_keys = True

    save_steps: Int = setting(20000, "The learner's steps between snapshots.", gt=0)
    team_change: Int = setting(
        100000, "The learner's steps until the next team learns. Follows 5 x `save_steps`.", gt=0
    )
    swap_steps: Int = setting(2000, "The opponents' steps between draws of a new opponent.", gt=0)
    window: Int = setting(10, "Snapshots kept as opponents.", gt=0)
    play_against_latest_model_ratio: Float = setting(0.5, "The chance of facing the current policy.", ge=0, le=1)
    initial_elo: Float = setting(1200.0, "The starting rating.")
    both_sides: bool = setting(
        False, "Learn from every team in the games that the current policy plays against itself."
    )
    whole_run: bool = setting(False, "Keep `window` snapshots that span the whole run, and not the latest ones.")
    prioritized: bool = setting(False, "Draw most often the opponents that still win, and not all alike.")
    tricks: bool = setting(False, "Also meet opponents that hold one action, or alternate two.")

    def _complete(self) -> None:
        if "team_change" not in self.model_fields_set:
            self.team_change = 5 * self.save_steps


class EvaluationSettings(Settings):
    interval: Int = setting(50000, "Steps between evaluations.", gt=0)
    episodes: Int = setting(20, "Episodes in each.", gt=0)
    deterministic: bool = setting(True, "Take the likeliest actions.")


class EarlyStoppingSettings(Settings):
    target_score: Float | None = setting(None, "Stop once the score reaches this.")
    patience: Int | None = setting(None, "Stop after this many steps without improvement.", gt=0)
    min_improvement: Float = setting(0.0, "Gains count as an improvement once they add up to more than this.", ge=0)


@cache
def _signals_model(custom_names: frozenset[str]) -> type[Settings]:
    """One field for each signal, so that an error's location names the signal."""
    for name in custom_names:
        if name in SIGNALS or not re.fullmatch("[a-z][a-z0-9_]*", name) or hasattr(Settings, name):
            raise ValueError(f"'{name}' cannot name a signal of your own. Choose another name, in lower case")
    models = SIGNALS | dict.fromkeys(custom_names, CustomSignalSettings)
    fields: dict[str, Any] = {name: (model, None) for name, model in models.items()}
    return create_model("Signals", __base__=Settings, **fields)


class BehaviorSettings(Settings):
    trainer_type: str = setting(
        "ppo", f"`{'`, `'.join(ALGORITHMS)}`, your own as MODULE:CLASS, or `auto` to have the settings chosen."
    )
    hyperparameters: SerializeAsAny[Hyperparameters] = setting(dict, "The algorithm's settings.", validate_default=True)
    network_settings: NetworkSettings = setting(NetworkSettings, "The actor's and critics' networks.")
    reward_signals: dict[str, SerializeAsAny[SignalSettings]] = setting(
        lambda: {"extrinsic": SignalSettings()},
        "What the behavior is rewarded for. `NAME: false` removes a signal that `default_settings` gives.",
    )
    max_steps: _MaxSteps = setting(
        500000,
        "Decisions to train for, summed over all agents. `auto`, which `trainer_type: auto` chooses: until the score "
        "has risen and then stopped rising. Schedules then keep their starting values.",
    )
    time_horizon: Int = setting(64, "The most steps that a return follows before it is bootstrapped.", gt=0)
    summary_freq: Int = setting(50000, "Steps between summaries.", gt=0)
    checkpoint_interval: Int = setting(500000, "Steps between checkpoints.", gt=0)
    keep_checkpoints: Int = setting(5, "Numbered checkpoints to keep. 0 or less keeps all.")
    even_checkpoints: bool = setting(False, "Set `checkpoint_interval` to `max_steps` / `keep_checkpoints`.")
    init_path: PathText | None = setting(None, "A checkpoint to start from. A resumed run does not read it again.")
    changed_entries: dict[str, list[Int]] = setting(
        dict,
        "By sensor, the entries that were added or removed since the checkpoint that a new run starts from, counted "
        "from 0 in the longer vector. Otherwise they are found by playing.",
    )
    threaded: bool | None = setting(None, "Learn while the game steps. Null: if the game has a process of its own.")
    shared_body: str | None = setting(None, "Behaviors with the same name here share all hidden layers but the first.")
    self_play: SelfPlaySettings | None = setting(None, "Train against snapshots of the policy.")
    action_limits: ActionLimits | None = setting(None, "Holds the agent to a person's pace, also in its model.")
    demo_path: PathText | None = setting(None, f"Demonstrations to learn from, as `--demos`. {DEMO_PATH}")
    imitate: Float = setting(
        0.0, "From 0, where `demo_path` only helps it to win, to 1, where it only plays as recorded.", ge=0, le=1
    )
    behavioral_cloning: CloningSettings | None = setting(None, "Also imitate demonstrations.")
    success_statistic: str | None = setting(
        None, "The game's statistic that says whether an episode succeeded. Null: one named `Success`, or its flag."
    )
    score_by: Literal["reward", "success"] = setting(
        "reward", "What the verdict, the best model and stopping go by. Only success survives an edit of the rewards."
    )
    score_window: Int = setting(
        100, "The fewest training episodes that a model, or `target_score`, is judged by.", gt=0
    )
    evaluation: EvaluationSettings | None = setting(None, "Choose the best model in a second environment instead.")
    early_stopping: EarlyStoppingSettings = setting(EarlyStoppingSettings, "When to stop before `max_steps`.")

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        """These two also take names of the user's own, so their types do not list the choices."""
        if "trainer_type" in data:
            data["trainer_type"] = in_own_case(data["trainer_type"], [*ALGORITHMS, AUTO])
        if isinstance(signals := data.get("reward_signals"), Mapping):  # --set may spell one in another way.
            data["reward_signals"] = {}
            for name, block in signals.items():
                data["reward_signals"] = merge(data["reward_signals"], {in_own_case(name, SIGNALS): block})
        return data

    @field_validator("trainer_type")
    @classmethod
    def _known_trainer(cls, name: str) -> str:
        hyperparameters_of(name)
        return name

    @field_validator("hyperparameters", mode="before")
    @classmethod
    def _of_the_trainer(cls, data: Any, info: ValidationInfo) -> Hyperparameters:
        if "trainer_type" not in info.data:  # Its own error is reported.
            return Hyperparameters()
        return hyperparameters_of(info.data["trainer_type"], data if isinstance(data, Mapping) else ()).model_validate(
            data
        )

    @field_validator("reward_signals", mode="before")
    @classmethod
    def _by_signal_name(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        given: dict[str, Any] = {
            name: {} if block is None else block for name, block in data.items() if block is not False
        }
        if not given:
            raise ValueError("needs at least one signal. Remove the block to train on the environment's reward")
        custom = frozenset(name for name, block in given.items() if isinstance(block, Mapping) and "type" in block)
        signals = _signals_model(custom).model_validate(given)
        return {name: getattr(signals, name) for name in given}

    @property
    def is_auto(self) -> bool:
        return self.trainer_type == AUTO

    @property
    def step_limit(self) -> float:
        return math.inf if self.max_steps == "auto" else self.max_steps

    @property
    def is_scored_by_elo(self) -> bool:
        """In self-play the reward says nothing, since a policy always draws with itself."""
        return bool(self.self_play) and self.score_by == "reward"

    @property
    def planned_by(self) -> str | None:
        """A setting that has no meaning without a number of steps to plan for, if there is one."""
        uses = {
            "even_checkpoints": self.even_checkpoints,
            "exploration_fraction": isinstance(self.hyperparameters, DQNHyperparameters),
            "hindsight.warm_up_steps": self.hindsight and self.hindsight.warm_up_steps,
        }
        return next((key for key, is_used in uses.items() if is_used), None)

    @property
    def algorithm(self) -> Algorithm:
        return algorithm_of(self.trainer_type)

    @property
    def replay(self) -> OffPolicyHyperparameters | None:
        """The hyperparameters, if they are those of an algorithm with a replay buffer."""
        return self.hyperparameters if isinstance(self.hyperparameters, OffPolicyHyperparameters) else None

    @property
    def trains_teams(self) -> bool:
        return self.algorithm.uses_groups or bool(self.replay and self.replay.team_returns)

    @property
    def hindsight(self) -> HindsightSettings | None:
        return self.replay.hindsight if self.replay else None

    @property
    def keeps_episodes(self) -> bool:
        """Whether its buffer must hold episodes just as they were played."""
        return bool(self.replay and (self.replay.hindsight or self.replay.dataset_interval))

    def as_written(self) -> dict[str, Any]:
        """Plain values that resolve to these settings. Under `auto` a default must be left out, or it would win."""
        return self.model_dump(mode="json", exclude_unset=self.is_auto)

    def _complete(self) -> None:
        memory, batch_size = self.network_settings.memory, self.hyperparameters.batch_size
        if memory and memory.sequence_length > batch_size:
            raise ValueError(
                f"memory.sequence_length ({memory.sequence_length}) is above batch_size ({batch_size}), "
                "so no sequence fits in a batch. Lower the first or raise the second"
            )
        if self.replay and self.replay.burn_in and not memory:
            raise ValueError("burn_in warms up a memory, and network_settings has none. Add one, or remove burn_in")
        if self.network_settings.traces and self.keeps_episodes:
            raise ValueError("relabelled goals and data sets have no traces. Use `memory` instead")
        if self.action_limits and self.keeps_episodes:
            raise ValueError("relabelled goals and data sets need the game's own steps. Remove action_limits")
        uses_actions = getattr(self.reward_signals.get("gail"), "use_actions", False)
        if self.action_limits and self.action_limits.max_change and uses_actions:
            raise ValueError("under max_change GAIL would see other actions than the game gets. Remove use_actions")
        if self.demo_path and self.keeps_episodes:
            raise ValueError("demo_path does not go with hindsight or data sets. Use hindsight.demonstrations")
        if self.imitate and not (self.demo_path or self.is_auto):  # A run of `auto` may remember its own.
            raise ValueError("imitate needs demonstrations. Give them with --demos or demo_path")
        if self.network_settings.image_side and self.keeps_episodes:
            raise ValueError("relabelled goals and data sets need whole images. Remove image_side")
        if self.replay and self.replay.team_returns and (memory or self.keeps_episodes):
            raise ValueError("team_returns joins episodes, which memory, hindsight and data sets need apart. Use poca")
        if self.max_steps == "auto":
            if self.planned_by:
                raise ValueError(f"{self.planned_by} is a share of max_steps, which is auto. Give that a number")
        elif self.even_checkpoints:
            if self.keep_checkpoints <= 0:
                raise ValueError("even_checkpoints needs keep_checkpoints above 0")
            self.checkpoint_interval = max(self.max_steps // self.keep_checkpoints, 1)
        if own := self.replay:
            if own.hindsight:
                own.hindsight.fit_to(self.reward_signals)
            chosen = own.hindsight and own.hindsight.self_chosen_goals
            seeks_novelty = list(self.reward_signals) == ["rnd"] or (chosen and chosen.by == "novelty")
            is_explorer = seeks_novelty and not self.is_auto and self.algorithm.is_explorer
            if is_explorer and "dataset_interval" not in own.model_fields_set:
                own.dataset_interval = _EXPLORER_DATASET_INTERVAL
            if own.dataset_interval and "save_replay_buffer" not in own.model_fields_set:
                own.save_replay_buffer = True


def inherit(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A behavior's keys over those of `default_settings`, both as written, so that derived values still follow."""
    defaults, own = BehaviorSettings.prepare(dict(defaults)), BehaviorSettings.prepare(dict(own))
    base = {**defaults, "reward_signals": defaults.get("reward_signals") or {"extrinsic": {}}}
    changes_trainer = own.get("trainer_type") != (defaults.get("trainer_type") or "ppo")
    if changes_trainer and isinstance(inherited := base.get("hyperparameters"), Mapping):
        with suppress(ValueError):  # Validation reports an unknown trainer.
            known = hyperparameters_of(str(own.get("trainer_type"))).model_fields
            base["hyperparameters"] = {key: value for key, value in inherited.items() if key in known}
    network = own.get("network_settings")
    lists_widths = isinstance(network, Mapping) and isinstance(network.get("hidden_units"), list)
    if lists_widths and isinstance(inherited := base.get("network_settings"), Mapping):
        base["network_settings"] = {key: value for key, value in inherited.items() if key != "num_layers"}
    return merge(base, own)


@cache
def _nullable_keys() -> frozenset[str]:
    """Those that a behavior may set to null, to switch off what `default_settings` has switched on."""
    built_in = filter(None, (algorithm.hyperparameters for algorithm in ALGORITHMS.values()))
    blocks: tuple[type[BaseModel], ...] = (
        BehaviorSettings,
        EarlyStoppingSettings,
        NetworkSettings,
        ActionLimits,
        HindsightSettings,
        SelfChosenGoalSettings,
        *built_in,
    )
    fields = (field for block in blocks for field in block.model_fields.items())
    return frozenset(key for key, field in fields if type(None) in get_args(field.annotation))


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            merged[key] = merge(merged[key], value)
        elif value is not None or key in _nullable_keys() or key not in merged:
            merged[key] = value
    return merged
