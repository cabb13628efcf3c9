"""From a sweep file and a trial's values to the settings of its runs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from drillyard.analysis.report.topics import ELO, GROUP_REWARD, REWARD
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.loader import load_settings, read_config
from drillyard.config.run import RunSettings
from drillyard.config.yaml_file import dump_yaml
from drillyard.errors import InputError, suggest
from drillyard.sweep.job import Job
from drillyard.sweep.settings import SweepSettings
from drillyard.sweep.trial import Values

_MAY_CHANGE = {"trials", "parallel", "ray"}  # They say how much is run and where, and not what a trial is.


class Plan:
    def __init__(self, settings: SweepSettings) -> None:
        self.settings = settings
        self._config = read_config(settings.config)[1]  # Read once, so that an edit cannot reach later trials.

    def definition(self) -> dict[str, Any]:
        """All that must be the same for earlier results to count."""
        written = self.settings.model_dump(mode="json", exclude=_MAY_CHANGE, exclude_defaults=True)
        return written | {"config": self._config}

    def resolve(self, values: Values) -> RunSettings:
        """Quietly, since most warnings would be the same for every trial."""
        with _unheard("drillyard.config"):
            return self.resolve_aloud(values)

    def resolve_aloud(self, values: Values) -> RunSettings:
        return load_settings(self._config, self.settings.overrides | values)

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
        return [ELO] if self.scored_behavior(resolved).self_play else [REWARD, GROUP_REWARD]

    def job(self, values: Values, seed: int) -> Job:
        resolved = self.resolve(values)
        own: dict[str, Any] = {"env_settings.base_port": None}  # Unset, so that each run looks for free ports.
        if donor := resolved.checkpoint_settings.donor_path:  # A run id would be sought in the trial's folder.
            own["checkpoint_settings.initialize_from"] = str(donor)
        if resolved.torch_settings.threads is None and (self.settings.parallel > 1 or self.settings.ray):
            own["torch_settings.threads"] = 1  # Each run would take every core for its own.
        searched = [name for name in resolved.behaviors if any(is_within(path, f"behaviors.{name}") for path in values)]
        only = next(iter(resolved.behaviors)) if len(resolved.behaviors) == 1 else None
        overrides = self.settings.overrides | values | own
        return Job(self._config, overrides, seed, self.settings.behavior or only, self.metric_tags(resolved), searched)


def is_within(path: str, block: str) -> bool:
    return f"{path}.".startswith(f"{block}.")


@contextmanager
def _unheard(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(before)
