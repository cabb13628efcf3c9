"""Refuses settings that are valid in ML-Agents but whose feature Drillyard lacks."""

from collections.abc import Iterator

from drillyard.config.base import walk
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.run import RunSettings

_SIGNALS = ("extrinsic",)
_BEHAVIOR_KEYS = ("threaded", "behavioral_cloning")


def unsupported_settings(settings: RunSettings) -> Iterator[str]:
    for path, behavior in walk(settings):
        if isinstance(behavior, BehaviorSettings):
            yield from (f"{path}.reward_signals.{name}" for name in behavior.reward_signals if name not in _SIGNALS)
            yield from (f"{path}.{key}" for key in _BEHAVIOR_KEYS if getattr(behavior, key))
