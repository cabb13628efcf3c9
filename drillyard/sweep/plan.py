"""From a sweep file and a trial's values to the settings of its runs."""

import logging
from typing import Any

from drillyard.config.behavior import BehaviorSettings
from drillyard.config.loader import load_settings, read_config
from drillyard.config.run import RunSettings
from drillyard.config.yaml_file import dump_yaml
from drillyard.errors import InputError, suggest
from drillyard.report.topics import ELO, EVALUATION, GROUP_REWARD, REWARD
from drillyard.sweep.settings import SweepSettings
from drillyard.sweep.trial import Job, Values

_MAY_CHANGE = {"trials", "parallel", "ray"}  # They say how much is run and where, and not what a trial is.
_INSIDE = 0.381966  # Of a range. Not round, so that a setting that needs whole numbers refuses it.
_EVALUATIONS, _EVALUATION_EPISODES = 20, 100  # In a self-play run whose config has no `evaluation`.


class SweepPlan:
    def __init__(self, settings: SweepSettings) -> None:
        self.settings = settings
        self._config = read_config(settings.config)[1]  # Read once, so that an edit cannot reach later trials.

    def definition(self) -> dict[str, Any]:
        """All that must be the same for earlier results to count, defaults included."""
        own = self.settings.model_dump(mode="json", exclude=_MAY_CHANGE, exclude_none=True)
        return own | {"config": self._config, "metric": self.metric_tags(self.resolve(self.first_values))}

    def complete(self, written: dict[str, Any]) -> dict[str, Any]:
        """The first release left its defaults out of a definition. These are those."""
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
        if evaluation := self.added_evaluation(resolved):
            block = f"behaviors.{name}" if name in resolved.behaviors else "default_settings"
            own[f"{block}.evaluation"] = evaluation
        overrides = self.settings.overrides | values | own
        return Job(self._config, overrides, seed, name, self.metric_tags(resolved), searched)


def is_within(path: str, block: str) -> bool:
    return f"{path}.".startswith(f"{block}.")


def load_quietly(config: dict[str, Any], overrides: dict[str, Any]) -> RunSettings:
    """Most warnings would be the same for every trial."""
    logger = logging.getLogger("drillyard.config")
    before = logger.level
    logger.setLevel(logging.ERROR)
    try:
        return load_settings(config, overrides)
    finally:
        logger.setLevel(before)
