"""Brings settings that an earlier version saved up to date.

Configs, checkpoints and sweeps all hold a behavior's settings, and all pass them through this one chain. A config
that states no version may be of any, so a step must leave settings alone that are already in its new form.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

# Step i rewrites a behavior's settings, in place, from version i + 1 to the next.
STEPS: list[Callable[[dict[str, Any]], None]] = []
CONFIG_VERSION = len(STEPS) + 1


def migrate_behavior(settings: dict[str, Any], version: int) -> dict[str, Any]:
    settings = deepcopy(settings)
    for step in STEPS[version - 1 :]:
        step(settings)
    return settings


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """Of a whole file. What is malformed, or from a later version, is left for validation to explain."""
    version = config.get("config_version") or 1
    if not (isinstance(version, int) and 0 < version <= CONFIG_VERSION):
        return config

    def migrated(block: Any) -> Any:
        return migrate_behavior(block, version) if isinstance(block, dict) else block

    config = {key: migrated(block) if key == "default_settings" else block for key, block in config.items()}
    if isinstance(behaviors := config.get("behaviors"), dict):
        config["behaviors"] = {name: migrated(block) for name, block in behaviors.items()}
    return config | ({"config_version": CONFIG_VERSION} if "config_version" in config else {})
