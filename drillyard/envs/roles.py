"""Maps the agents of a PettingZoo environment to behaviors, teams and groups."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from drillyard.config.pettingzoo import RoleSettings
from drillyard.errors import InputError, suggest
from drillyard.specs import BehaviorSpec, Team


class Role(NamedTuple):
    team: Team
    group: int  # 0 for none.


class Casting:
    """By default agents whose names differ only in a number share a behavior, a team and a group.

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
        self._mixed = {_kind(str(a)) for a, spec in specs.items() if not spec.fits(first_specs[_kind(str(a))])}
        self._only_behavior = only_behavior if len(self._kinds) <= 1 and not self._mixed else None
        self._team_sizes = Counter(self._team(name) for name in names)

    def role(self, agent: Hashable) -> Role:
        """Also for an agent that `possible_agents` does not list."""
        name = str(agent)
        team, group = self._team(name), self._override(name, "group")
        if group is None:
            group = 0 if self._team_sizes[team] == 1 else team.number + 1
        return Role(team, int(group))

    def _team(self, name: str) -> Team:
        kind = _kind(name)
        if kind not in self._kinds:
            self._kinds.append(kind)
        behavior = self._override(name, "behavior") or self._only_behavior or (name if kind in self._mixed else kind)
        number = self._override(name, "team")
        if number is None:
            number = self._rivals.index(name) if name in self._rivals else self._kinds.index(kind)
        return Team(str(behavior), int(number))

    def _override(self, name: str, key: str) -> str | int | None:
        values = [getattr(role, key) for role in self._overrides if fnmatchcase(name, role.agents)]
        return next((value for value in reversed(values) if value is not None), None)


def _kind(name: str) -> str:
    return re.sub(r"[_\- ]?\d+$", "", name) or "agent"
