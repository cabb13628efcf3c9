"""Brings the content of a checkpoint that an earlier version saved up to date: its tensors, state and settings."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from drillyard.config.migrations import migrate_behavior

if TYPE_CHECKING:
    from torch import Tensor

Content = dict[str, Any]


def digest(weights: Mapping[str, Tensor]) -> str:
    """Names a snapshot by its content."""
    return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in weights.values())).hexdigest()[:16]


def _fold_in_unit_sample(tensors: dict[str, Tensor]) -> None:
    """Keeps the outputs of normalizers whose variance was (squares + 1) / (count + 1)."""
    for name in tensors:
        if ".normalizers." in name and name.endswith(".squares"):
            count = tensors[name.removesuffix("squares") + "count"]
            tensors[name] = (tensors[name] + 1) * count / (count + 1)


def _from_1(content: Content) -> None:
    """Normalizers use the plain variance, self-play's snapshots are files of their own, and one key has a new name."""
    content["config_version"], content["snapshots"] = 1, {}
    _fold_in_unit_sample(content["tensors"])
    if "judge" in content["state"]:
        content["state"]["score_record"] = content["state"].pop("judge")
    if self_play := content["state"].get("self_play"):
        for opponent in (each for each in (*self_play["pool"], self_play["playing"]) if isinstance(each, dict)):
            _fold_in_unit_sample(weights := opponent.pop("weights"))
            opponent["name"] = digest(weights)
            content["snapshots"][opponent["name"]] = weights


# Step i rewrites the content, in place, from version i + 1 to the next.
_STEPS: list[Callable[[Content], None]] = [_from_1]
VERSION = len(_STEPS) + 1


def migrate(content: Content) -> None:
    for step in _STEPS[content["version"] - 1 :]:
        step(content)
    content["settings"] = migrate_behavior(content["settings"], content["config_version"])
