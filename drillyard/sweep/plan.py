"""The sweep file, and from it and a trial's values to the settings of that trial's runs."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import JsonValue, ValidationError, field_validator, model_validator

from drillyard.auto.evidence import USUAL_STEP_MS
from drillyard.config.base import Float, Int, PathText, Settings, setting
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.loader import explain, load_settings, read_config
from drillyard.config.run import RunSettings
from drillyard.config.yaml_file import dump_yaml, read_yaml
from drillyard.errors import InputError, suggest
from drillyard.report.topics import ELO, EVALUATION, GROUP_REWARD, REWARD
from drillyard.sweep.trial import Job, Values

MOST_TRIALS = 10_000
_ONE_KIND = "needs exactly one of choice, uniform, log and int, as in {choice: [64, 128]} or {log: [1e-5, 1e-2]}"
_MAY_CHANGE = {"trials", "parallel", "ray"}  # They say how much is run and where, and not what a trial is.
_INSIDE = 0.381966  # Where a range is sampled for checks. It gives a fraction, which whole-number settings refuse.
_EVALUATIONS, _EVALUATION_EPISODES = 20, 100  # In a self-play run whose config has no `evaluation`.


class SearchRange(Settings):
    choice: list[JsonValue] | None = setting(None, "The values to try.")
    uniform: tuple[Float, Float] | None = setting(None, "Any number between these two.")
    log: tuple[Float, Float] | None = setting(None, "The same, spread evenly over the orders of magnitude.")
    int: tuple[Int, Int] | None = setting(None, "Any whole number from the first to the second.")

    @model_validator(mode="before")
    @classmethod
    def _names_its_kind(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):  # A bare list of two numbers could mean either two choices or a range.
            raise ValueError(_ONE_KIND)
        return data

    def _complete(self) -> None:
        if len(self.changed_keys()) != 1:
            raise ValueError(_ONE_KIND)
        if self.choice is not None:
            if len(self.choice) < 2 or any(value in self.choice[:at] for at, value in enumerate(self.choice)):
                raise ValueError("choice needs two or more values, all different. A fixed one goes under overrides")
        elif self.ends[0] >= self.ends[1]:
            raise ValueError(f"the first end ({self.ends[0]}) must be below the second ({self.ends[1]})")
        elif self.log and self.log[0] <= 0:
            raise ValueError("a log range must lie above 0. Use uniform for one that does not")

    @property
    def ends(self) -> Sequence[float]:
        return self.uniform or self.log or self.int or ()

    @property
    def size(self) -> float:
        return self.int[1] - self.int[0] + 1 if self.int else len(self.choice) if self.choice else math.inf

    def all_values(self) -> Sequence[Any]:
        """Of a choice or of whole numbers."""
        return range(self.int[0], self.int[1] + 1) if self.int else self.choice or ()

    def at(self, share: float) -> Any:
        """The value that lies this far through the range, for 0 <= `share` < 1."""
        if self.size < math.inf:
            return self.all_values()[math.floor(share * self.size)]
        low, high = self.ends
        return low * (high / low) ** share if self.log else low + (high - low) * share


class PruningSettings(Settings):
    at_steps: list[Int] = setting(..., "The agent steps at which trials are compared.", min_length=1)
    keep: Float = setting(0.5, "A trial goes on if it would be among this best share of the others.", gt=0, lt=1)
    min_trials: Int = setting(3, "The other trials that must have got as far.", gt=0)

    @field_validator("at_steps")
    @classmethod
    def _in_order(cls, steps: list[int]) -> list[int]:
        return sorted(set(steps))


class SweepRaySettings(Settings):
    address: str | None = setting(None, "A cluster's address, or `auto`. Null starts a Ray on this machine.")
    cpus: Float = setting(1.0, "Reserved for each run.", gt=0)
    gpus: Float = setting(0.0, "Reserved for each run.", ge=0)

    def _complete(self) -> None:
        if self.gpus and not self.address:
            raise ValueError("gpus needs a cluster's address. To use this machine's GPU, leave out the ray block")
        if any(amount > 1 and not amount.is_integer() for amount in (self.cpus, self.gpus)):
            raise ValueError("Ray reserves a fraction only below 1. Make cpus and gpus whole numbers above that")


class SweepSettings(Settings):
    config: PathText | None = setting(None, "What `drillyard train` takes as CONFIG.")
    overrides: dict[str, JsonValue] = setting(dict, "Dotted paths to values that every trial has.")
    search: dict[str, SearchRange] = setting(..., "Dotted paths to what is tried for them.", min_length=1)
    method: Literal["grid", "random", "optuna"] = setting("grid", "How trials are chosen.")
    trials: Int | None = setting(None, "How many `random` or `optuna` chooses.", gt=0, le=MOST_TRIALS)
    sampling_seed: Int = setting(0, "Seeds those choices.", ge=0)
    seeds: Int = setting(3, "Runs in each trial, with the seeds 1, 2 and so on.", gt=0, le=1000)
    behavior: str | None = setting(None, "The behavior that is scored, where there are several.")
    metric: str | None = setting(None, "The statistic to maximize. Null: reward, or evaluation in self-play.")
    pruning: PruningSettings | None = setting(None, "Stop poor trials early.")
    parallel: Int = setting(1, "Runs at a time.", gt=0)
    ray: SweepRaySettings | None = setting(None, "Run on Ray.")

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        if "search" not in data and {"behaviors", "default_settings"} & data.keys():
            raise ValueError("this is a training config. A sweep file names one under config, and has a search block")
        for block, example in (("ray", "{}"), ("pruning", "{at_steps: [100000]}")):
            if block in data and data[block] is None:
                raise ValueError(f"{block} is empty. Remove it, or write `{block}: {example}`")
        return data

    def _complete(self) -> None:
        if both := [path for path in self.search if path in self.overrides]:
            raise ValueError(f"{both[0]} is under both overrides and search. Keep one")
        if self.method == "grid":
            if endless := [path for path, values in self.search.items() if values.size == math.inf]:
                raise ValueError(f"a grid cannot cover the range of {endless[0]}. Use choice, or method: random")
            if self.trials or self.sampling_seed:
                raise ValueError("a grid tries every combination. Remove trials and sampling_seed, or change method")
            if self.combinations > MOST_TRIALS:
                raise ValueError(f"the grid has {self.combinations:,} trials, above {MOST_TRIALS:,}. Use random")
        elif self.trials is None:
            raise ValueError(f"method: {self.method} needs trials, the number to try")
        elif self.trials > self.combinations:
            raise ValueError(f"trials is above the {self.combinations} combinations. Lower it, or use method: grid")

    @property
    def combinations(self) -> float:
        return math.prod(values.size for values in self.search.values())

    @property
    def trial_count(self) -> int:
        return self.trials or int(self.combinations)


def read_sweep(path: Path) -> SweepSettings:
    try:
        return SweepSettings.model_validate(read_yaml(path))
    except ValidationError as error:
        raise InputError(explain(error, str(path))) from error


class SweepPlan:
    def __init__(self, settings: SweepSettings) -> None:
        self.settings = settings
        self._config = read_config(settings.config)[1]  # Read once, so that an edit cannot reach later trials.

    def definition(self) -> dict[str, Any]:
        """All that must be the same for earlier results to count, defaults included."""
        own = self.settings.model_dump(mode="json", exclude=_MAY_CHANGE, exclude_none=True)
        return own | {"config": self._config, "metric": self.metric_tags(self.resolve(self.first_values))}

    def complete(self, written: dict[str, Any]) -> dict[str, Any]:
        """Adds the defaults that the first release left out of a saved definition."""
        behavior = self.scored_behavior(self.resolve(self.first_values))
        default_tags = [ELO] if behavior.self_play else [REWARD, GROUP_REWARD]
        whole: dict[str, Any] = {"overrides": {}, "method": "grid", "sampling_seed": 0, "seeds": 3} | written
        if "pruning" in written:
            whole["pruning"] = {"at_steps": [], "keep": 0.5, "min_trials": 3} | written["pruning"]
        return whole | {"metric": [written["metric"]] if "metric" in written else default_tags}

    @property
    def first_values(self) -> Values:
        search = self.settings.search.items()
        return {path: values.choice[0] if values.choice else values.at(_INSIDE) for path, values in search}

    def resolve(self, values: Values, quietly: bool = True) -> RunSettings:
        load = load_quietly if quietly else load_settings
        return load(self._config, self.settings.overrides | values)

    @property
    def named_behaviors(self) -> list[str] | None:
        """Those that the config has settings for. None if it has some for any."""
        listed = self._config.get("behaviors")
        return list(listed) if listed and self._config.get("default_settings") is None else None

    def config_yaml(self, values: Values) -> str:
        """For `drillyard train`."""
        resolved = self.resolve(values)
        data = resolved.to_dict()
        if "base_port" not in resolved.env_settings.model_fields_set:  # Once it is written, a busy port is an error.
            del data["env_settings"]["base_port"]
        return dump_yaml(data)

    def scored_behavior(self, resolved: RunSettings) -> BehaviorSettings:
        name, listed = self.settings.behavior, resolved.behaviors
        if name is None and len(listed) > 1:
            raise InputError(f"The config has the behaviors {', '.join(listed)}. Name the one to score as behavior.")
        if name is None and listed:
            return next(iter(listed.values()))
        if found := listed.get(name or "", resolved.default_settings):
            return found
        raise InputError(f"behavior: the config has no settings for '{name}'. {suggest(name or '', listed)}")

    def metric_tags(self, resolved: RunSettings) -> list[str]:
        if self.settings.metric:
            return [self.settings.metric]
        # Elo and reward are earned against a run's own past, so they do not rank one run against another.
        return [EVALUATION] if self.scored_behavior(resolved).self_play else [REWARD, GROUP_REWARD]

    def lesson_count(self, values: Values) -> int:
        return sum(len(parameter.curriculum) - 1 for parameter in self.resolve(values).environment_parameters.values())

    def added_evaluation(self, resolved: RunSettings) -> dict[str, int] | None:
        """The `evaluation` block that the metric needs, if the config has none."""
        behavior, pruning = self.scored_behavior(resolved), self.settings.pruning
        if behavior.evaluation or self.metric_tags(resolved) != [EVALUATION]:
            return None
        if behavior.early_stopping.changed_keys():
            raise InputError(
                f"Trials are scored by '{EVALUATION}', which would then also decide early_stopping. Give the "
                "behavior an evaluation block and set early_stopping for that score, or name another metric."
            )
        steps = min([int(behavior.step_limit) // _EVALUATIONS, *(pruning.at_steps if pruning else ())])
        interval = max(steps - steps % behavior.summary_freq, behavior.summary_freq)
        return {"interval": interval, "episodes": _EVALUATION_EPISODES}

    def job(self, values: Values, seed: int) -> Job:
        resolved = self.resolve(values)
        own: dict[str, Any] = {"env_settings.base_port": None}  # Unset, so that each run looks for free ports.
        if source := resolved.checkpoint_settings.initial_path:  # A run id would be sought in the trial's folder.
            own["checkpoint_settings.initialize_from"] = str(source)
        if resolved.torch_settings.threads is None and (self.settings.parallel > 1 or self.settings.ray):
            own["torch_settings.threads"] = 1  # Each run would take every core for its own.
        searched = [name for name in resolved.behaviors if any(is_within(path, f"behaviors.{name}") for path in values)]
        only = next(iter(resolved.behaviors)) if len(resolved.behaviors) == 1 else None
        name = self.settings.behavior or only
        blocks = {f"behaviors.{key}": each for key, each in resolved.behaviors.items()}
        for path, each in (blocks | {"default_settings": resolved.default_settings}).items():
            if each and each.is_auto:  # Trials are compared at equal steps, so none may stop on its own.
                own[f"{path}.max_steps"] = each.max_steps
                own["env_settings.step_ms"] = resolved.env_settings.step_ms or USUAL_STEP_MS  # And at equal updates.
        if evaluation := self.added_evaluation(resolved):
            block = f"behaviors.{name}" if name in resolved.behaviors else "default_settings"
            own[f"{block}.evaluation"] = evaluation
        overrides = self.settings.overrides | values | own
        return Job(self._config, overrides, seed, name, self.metric_tags(resolved), searched)


def is_within(path: str, block: str) -> bool:
    return f"{path}.".startswith(f"{block}.")


def load_quietly(config: dict[str, Any], overrides: dict[str, Any]) -> RunSettings:
    """Loads without warnings, because most would be repeated for every trial."""
    logger = logging.getLogger("drillyard.config")
    before = logger.level
    logger.setLevel(logging.ERROR)
    try:
        return load_settings(config, overrides)
    finally:
        logger.setLevel(before)
