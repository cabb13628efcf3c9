"""An expert's experience, in the same columns as the trainer's own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from drillyard.errors import InputError
from drillyard.experience.chunk import Columns, observation_column
from drillyard.specs import GOES_ON, BehaviorSpec


@dataclass
class Demonstrations:
    """Each episode's rows lie together and in order, closed by a row that has only an observation."""

    source: str  # For messages.
    behavior: str
    spec: BehaviorSpec
    columns: Columns
    # A recording does not list the branches of actuator components, so their sizes are only the least they can be.
    declared_branches: int

    @staticmethod
    def from_rows(
        source: str, behavior: str, spec: BehaviorSpec, rows: Columns, is_final: np.ndarray, declared_branches: int
    ) -> "Demonstrations":
        """`rows` has the observations, and the actions with the `reward` and `ending` that they led to."""
        positions = np.arange(len(is_final))
        episodes = np.cumsum(is_final) - is_final
        links = {"next": np.where(is_final, -1, positions + 1), "episode": episodes}
        links["step"] = positions - np.searchsorted(episodes, episodes)
        columns = {name: values for name, values in rows.items() if values.size or name.startswith("obs_")}
        columns |= links | {"group_reward": np.zeros(len(is_final), np.float32)}
        found = Demonstrations(source, behavior, spec, columns, declared_branches)
        if not len(found.transitions):
            raise InputError(f"{source} holds no step to learn from. Record for longer.")
        if not all(np.isfinite(values).all() for values in columns.values()):
            raise InputError(f"{source} holds NaN or infinity. Mend the sensor or reward, and record again.")
        return found

    @staticmethod
    def join(source: str, parts: Sequence["Demonstrations"]) -> "Demonstrations":
        """Episodes never run on from one recording into the next."""
        if len(parts) == 1:
            return parts[0]
        first = parts[0]
        own, declared = first.spec.actions.branches, first.declared_branches
        widest = [max(sizes) for sizes in zip_longest(*(part.spec.actions.branches for part in parts), fillvalue=0)]
        actions = replace(first.spec.actions, branches=(*own[:declared], *widest[declared : len(own)]))
        spec = replace(first.spec, actions=actions)
        parts = [part.fitted_to(spec, first.source) for part in parts]
        rows = {name: np.concatenate([part.columns[name] for part in parts]) for name in first.columns}
        return Demonstrations.from_rows(source, first.behavior, spec, rows, rows["next"] < 0, declared)

    @property
    def transitions(self) -> np.ndarray:
        return np.flatnonzero(self.columns["next"] >= 0)

    def fitted_to(self, spec: BehaviorSpec, owner: str) -> "Demonstrations":
        """With each image in the type that `spec` has for it. Refuses a recording of other sensors or actions."""
        own, wanted = self.spec.actions, spec.actions
        branches = list(zip(own.branches, wanted.branches, strict=False))
        if (
            [sensor.shape for sensor in self.spec.observations] != [sensor.shape for sensor in spec.observations]
            or (own.continuous_size, len(own.branches)) != (wanted.continuous_size, len(wanted.branches))
            or any(
                seen != size if b < self.declared_branches else seen > size for b, (seen, size) in enumerate(branches)
            )
        ):
            raise InputError(
                f"The demonstration {self.source} has {self.spec}, but {owner} has {spec}. "
                "Record it again with the present sensors, stacking and actions."
            )
        columns = dict(self.columns)
        for index, sensor in enumerate(spec.observations):
            values = columns[name := observation_column(index)]
            if values.dtype != sensor.dtype:
                as_bytes = sensor.dtype == "uint8"
                columns[name] = (values.clip(0, 1) * 255 + 0.5 if as_bytes else values / 255).astype(sensor.dtype)
        return Demonstrations(self.source, self.behavior, spec, columns, len(wanted.branches))

    def describe(self) -> dict[str, Any]:
        """An episode that the recording broke off counts under `episodes`, but has no return."""
        rows = self.transitions
        episodes = self.columns["episode"][rows]
        finished = episodes[self.columns["ending"][rows] != GOES_ON]
        returns = np.bincount(episodes, self.columns["reward"][rows])[finished]
        sensors = [{"name": each.name, "shape": list(each.shape)} for each in self.spec.observations]
        return {
            "behavior": self.behavior,
            "observations": sensors,
            "continuous_actions": self.spec.actions.continuous_size,
            "discrete_branches": list(self.spec.actions.branches),
            "transitions": len(rows),
            "episodes": len(np.unique(episodes)),
            "returns": returns.tolist(),
            "mean_return": float(returns.mean()) if len(returns) else None,
        }
