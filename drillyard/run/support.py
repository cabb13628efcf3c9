"""Refuses settings that are valid in ML-Agents but whose feature Drillyard lacks."""

from collections.abc import Iterator

from drillyard.config.base import walk
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.run import RunSettings


def unsupported_settings(settings: RunSettings) -> Iterator[str]:
    return (f"{path}.threaded" for path, own in walk(settings) if isinstance(own, BehaviorSettings) and own.threaded)
