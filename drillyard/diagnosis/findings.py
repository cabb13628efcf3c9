"""What a check reports."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

# Where to look for a cause, in a Unity scene and in a Python environment.
_PLACES = {
    "actions": ("OnActionReceived, and the sizes in Behavior Parameters", "step"),
    "endings": ("Max Step on the Agent, and the calls of EndEpisode", "step, and any TimeLimit wrapper"),
    "observations": ("CollectObservations and the sensor components", "what reset and step return as the observation"),
    "rewards": ("the calls of AddReward and SetReward", "the reward that step returns"),
    "starts": ("OnEpisodeBegin", "reset"),
    "settings": ("the config", "the config"),
}


@dataclass(frozen=True)
class Finding:
    """A fault keeps the agent from learning what was meant. A note may be worth a look."""

    code: str
    severity: Literal["fault", "note"]
    evidence: str
    place: str | None  # A key of `_PLACES`, or None if the cause is unknown.
    fix: str

    def to_dict(self, behavior: str, is_unity: bool) -> dict[str, str]:
        place = f" Look in {_PLACES[self.place][not is_unity]}." if self.place else ""
        message = f"{self.evidence}{place} {self.fix}"
        return {"code": self.code, "severity": self.severity, "behavior": behavior, "message": message}


def list_entries(flags: np.ndarray) -> str:
    found = np.flatnonzero(flags)
    listed = ", ".join(map(str, found[:8])) + (f" and {len(found) - 8} more" if len(found) > 8 else "")
    return f"value {listed}" if len(found) == 1 else f"values {listed}"
