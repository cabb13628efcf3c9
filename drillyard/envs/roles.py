"""Maps the agents of a PettingZoo environment to behaviors, teams and groups."""

import re
import zlib
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from drillyard.config.run import RoleSettings
from drillyard.errors import InputError, suggest
from drillyard.specs import BehaviorSpec, Team


class Role(NamedTuple):
    team: Team
    group: int  # 0 for none.


class AgentRoles:
    """By default agents with equal spaces, whose names differ only in a number, share a behavior, a team and a group.

    In a turn-based game with one kind of agent, each is a team of its own.
    """

    def __init__(
        self,
        specs: Mapping[Hashable, BehaviorSpec],
        overrides: Sequence[RoleSettings],
        takes_turns: bool,
        only_behavior: str | None,
    ) -> None:
        names = [str(agent) for agent in specs]
        for override in overrides:
            if names and not any(fnmatchcase(name, override.agents) for name in names):
                raise InputError(f"No agent matches the role '{override.agents}'. {suggest(override.agents, names)}")
        self._overrides = overrides
        self._kinds = list(dict.fromkeys(map(_kind, names)))
        self._rivals = names if takes_turns and len(self._kinds) == 1 else []
        first_specs = {_kind(str(agent)): spec for agent, spec in reversed(list(specs.items()))}
        # Agents of one kind that sense or act differently cannot share a network.
        self._mixed = {_kind(str(a)) for a, spec in specs.items() if spec != first_specs[_kind(str(a))]}
        self._only_behavior = only_behavior if len(self._kinds) <= 1 and not self._mixed else None
        self._specs: dict[str, BehaviorSpec] = {}  # By behavior.
        self._team_sizes = Counter(self._team(str(agent), spec) for agent, spec in specs.items())

    def role(self, agent: Hashable, spec: BehaviorSpec) -> Role:
        """Also for an agent that `possible_agents` does not list."""
        name = str(agent)
        team, group = self._team(name, spec), self._override(name, "group")
        if group is None:
            group = 0 if self._team_sizes[team] == 1 else team.number + 1
        return Role(team, int(group))

    def _team(self, name: str, spec: BehaviorSpec) -> Team:
        kind = _kind(name)
        if kind not in self._kinds:
            self._kinds.append(kind)
        number = self._override(name, "team")
        if number is None:
            number = self._rivals.index(name) if name in self._rivals else self._kinds.index(kind)
        return Team(self._behavior(name, spec), int(number))

    def _behavior(self, name: str, spec: BehaviorSpec) -> str:
        """The first of its possible names that agents with other spaces have not taken."""
        kind, actions = _kind(name), spec.actions
        # The same in every copy of the environment and in every run, whichever agent brings these spaces first.
        checksum = zlib.crc32(f"{spec} {actions.low} {actions.high} {actions.starts}".encode())
        defaults = [self._only_behavior, name if kind in self._mixed else kind, f"{kind}_{checksum:08x}"]
        chosen = self._override(name, "behavior")
        for behavior in [str(chosen)] if chosen else filter(None, defaults):
            if self._specs.setdefault(behavior, spec) == spec:
                return behavior
        raise InputError(
            f"Agent '{name}' has other spaces than the rest of behavior '{behavior}': {spec}, against "
            f"{self._specs[behavior]}. Give it a behavior of its own under pettingzoo_settings.roles."
        )

    def _override(self, name: str, key: str) -> str | int | None:
        values = [getattr(role, key) for role in self._overrides if fnmatchcase(name, role.agents)]
        return next((value for value in reversed(values) if value is not None), None)


def _kind(name: str) -> str:
    return re.sub(r"[_\- ]?\d+$", "", name) or "agent"
