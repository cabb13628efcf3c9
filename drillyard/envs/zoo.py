"""PettingZoo's parallel and turn-based environments as a `PythonEnv`, with their agents in teams and groups."""

import re
import zlib
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from drillyard.config.run import PettingZooSettings, RoleSettings
from drillyard.envs.gym import ending_of
from drillyard.envs.infos import MASK_KEYS, SuccessFlags, find_mask, stack_masks, stats_in, success_in
from drillyard.envs.python_env import ExternalEnv
from drillyard.envs.spaces import ActionCodec, ObservationCodec, SpaceReader, describe
from drillyard.errors import InputError, RunError, suggest
from drillyard.specs import GOES_ON, Actions, BehaviorSpec, Steps, Team
from drillyard.system.plugins import import_user_module

_MOST_IDLE_STEPS = 100_000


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


def make_zoo_env(target: str, kwargs: Mapping[str, Any]) -> Any:
    """From a module, such as mpe2.simple_spread_v4, or a registry id, such as classic/tictactoe-v3."""
    try:
        import pettingzoo
    except ImportError as error:
        raise InputError("PettingZoo is not installed. Install Drillyard with its `pettingzoo` extra.") from error
    try:
        if "/" in target:
            return pettingzoo.make("parallel" if target in pettingzoo.parallel_registry else "aec", target, **kwargs)
        module = import_user_module(target, "a PettingZoo environment")
        if make := getattr(module, "parallel_env", None) or getattr(module, "env", None):
            return make(**kwargs)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"PettingZoo cannot make '{target}' with env_kwargs {dict(kwargs)}: {error}") from error
    raise InputError(f"Module '{target}' has neither parallel_env() nor env(). Name one such as mpe2.simple_spread_v4.")


class _ZooStep(NamedTuple):
    """One agent's part of a step, as its environment gave it."""

    agent: Hashable
    observation: Any
    reward: float
    ending: int
    info: Mapping[str, Any]


class _ZooEnv(ExternalEnv):
    is_turn_based = False

    def __init__(
        self, env: Any, settings: PettingZooSettings, only_behavior: str | None, seed: int, reader: SpaceReader
    ) -> None:
        super().__init__(env, env.unwrapped, seed)
        self._rewards_are_shared = settings.rewards == "group"
        self._reader = reader
        self._listed = {agent: describe(*self._spaces(agent)) for agent in getattr(env, "possible_agents", ())}
        takes_turns = self.is_turn_based and not env.metadata.get("is_parallelizable", False)
        self._roles = AgentRoles(self._listed, settings.roles, takes_turns, only_behavior)
        self._agents: dict[Hashable, tuple[int, Role]] = {}  # With an id, for the agents of this episode.
        self._codecs: dict[Team, tuple[ObservationCodec, ActionCodec]] = {}
        self._successes: dict[str, SuccessFlags] = defaultdict(SuccessFlags)
        self._deciding: dict[Team, list[Hashable]] = {}
        self._next_id = 0
        self._seed: int | None = seed

    @abstractmethod
    def _begin(self, seed: int | None) -> list[_ZooStep]:
        """Resets the environment."""

    @abstractmethod
    def _advance(self, actions: dict[Hashable, Any]) -> list[_ZooStep]:
        """The episode is over if none of the records goes on and no agent is left."""

    def reset(self) -> dict[Team, Steps]:
        self._agents.clear()
        return self._report(self._new_episode())

    def step(self, actions: Mapping[Team, Actions]) -> dict[Team, Steps]:
        chosen: dict[Hashable, Any] = {}
        for team, agents in self._deciding.items():
            chosen.update(zip(agents, self._codecs[team][1].decode(actions[team]), strict=True))
        records = self._advance(chosen) if chosen else []  # A game may end before anyone has acted.
        if not self._env.agents:  # Copied, because an environment may reuse its arrays for the next episode.
            records = deepcopy(records) + self._new_episode()
        return self._report(records)

    def render(self) -> Any:
        return self._env.render()

    def _new_episode(self) -> list[_ZooStep]:
        self._send_parameters()
        seed, self._seed = self._seed, None
        return self._begin(seed)

    def _spaces(self, agent: Hashable) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
        """By PettingZoo's convention, a mask that an observation holds is no input of the networks."""
        observations = self._env.observation_space(agent)
        if isinstance(observations, spaces.Dict):
            observations = spaces.Dict([(key, space) for key, space in observations.items() if key != MASK_KEYS[0]])
        return observations, self._env.action_space(agent)

    def _register(self, agent: Hashable) -> tuple[int, Role]:
        role = self._roles.role(agent, self._listed.get(agent) or describe(*self._spaces(agent)))
        if role.team not in self._codecs:
            sensors, actions = self._codecs[role.team] = self._reader.codecs(role.team, *self._spaces(agent))
            self.specs.setdefault(role.team.behavior, BehaviorSpec(sensors.specs, actions.spec))
        self._next_id = (self._next_id + 1) % 2**31
        return self._next_id, role

    def _report(self, records: list[_ZooStep]) -> dict[Team, Steps]:
        by_team: dict[Team, list[tuple[int, int, bool, _ZooStep]]] = defaultdict(list)
        for record in sorted(records, key=lambda record: record.ending == GOES_ON):
            if is_new := record.agent not in self._agents:
                self._agents[record.agent] = self._register(record.agent)
            number, role = self._agents[record.agent] if record.ending == GOES_ON else self._agents.pop(record.agent)
            by_team[role.team].append((number, role.group, is_new and record.ending != GOES_ON, record))
            self.stats += stats_in(record.info)
        waiting = {team: [r.agent for *_, r in rows if r.ending == GOES_ON] for team, rows in by_team.items()}
        self._deciding = {team: agents for team, agents in waiting.items() if agents}
        return {team: self._steps(team, rows) for team, rows in by_team.items()}

    def _steps(self, team: Team, rows: list[tuple[int, int, bool, _ZooStep]]) -> Steps:
        ids, groups, walkovers, records = zip(*rows, strict=True)
        _, observations, rewards, endings, infos = zip(*records, strict=True)
        sensors, actions = self._codecs[team]
        masks = stack_masks([actions.mask(find_mask((r.observation, r.info))) for r in records])
        encoded = sensors.encode(observations)
        steps = Steps(np.array(ids), encoded, np.array(rewards, np.float32), np.array(endings, np.int8), masks)
        steps.successes = self._successes[team.behavior].of(list(map(success_in, infos)))
        steps.walkovers = np.array(walkovers) if any(walkovers) else None
        if any(groups):
            steps.groups = np.array(groups)
            steps.group_rewards = steps.rewards * ((steps.groups != 0) & self._rewards_are_shared)
            steps.rewards = steps.rewards - steps.group_rewards
        return steps


class ParallelZooEnv(_ZooEnv):
    def _begin(self, seed: int | None) -> list[_ZooStep]:
        observations, infos = self._env.reset(seed=seed)
        self._seen = set(observations)
        return [_ZooStep(agent, observations[agent], 0.0, GOES_ON, infos.get(agent, {})) for agent in self._env.agents]

    def _advance(self, actions: dict[Hashable, Any]) -> list[_ZooStep]:
        observations, rewards, terminated, truncated, infos = self._env.step(actions)
        living, records = set(self._env.agents), []
        # An agent may join and end in one step. One that ended earlier, and is still mentioned, does not end again.
        joined = [a for a in observations if a not in self._seen and (terminated.get(a) or truncated.get(a))]
        self._seen = (self._seen & self._listed.keys()) | set(observations)
        for agent in dict.fromkeys([*actions, *self._env.agents, *joined]):
            ending = ending_of(terminated.get(agent, False), truncated.get(agent, False))
            if agent not in observations or bool(ending) == (agent in living):
                raise RunError(
                    f"Agent '{agent}' breaks PettingZoo's rules: it needs an observation in each step up to its last, "
                    "and must leave env.agents exactly when it is terminated or truncated. Try parallel_api_test."
                )
            records.append(_ZooStep(agent, observations[agent], rewards.get(agent, 0.0), ending, infos.get(agent, {})))
        return records


class TurnBasedZooEnv(_ZooEnv):
    """One agent decides at a time. Its reward is all that it got since its last turn, as with Unity's agents."""

    is_turn_based = True

    def _begin(self, seed: int | None) -> list[_ZooStep]:
        self._env.reset(seed=seed)
        return self._until_a_decision()

    def _advance(self, actions: dict[Hashable, Any]) -> list[_ZooStep]:
        self._env.step(actions[self._env.agent_selection])
        return self._until_a_decision()

    def _until_a_decision(self) -> list[_ZooStep]:
        env, records = self._env, list[_ZooStep]()
        for _ in range(_MOST_IDLE_STEPS):
            if not env.agents:
                return records
            observation, reward, terminated, truncated, info = env.last()
            ending = ending_of(terminated, truncated)
            record = _ZooStep(env.agent_selection, observation, reward, ending, info)
            if not ending:
                return [*records, record]
            records.append(record._replace(observation=deepcopy(observation), info=deepcopy(info)))
            env.step(None)
        raise RunError(f"Agent '{env.agent_selection}' has ended, but step(None) does not remove it. Try api_test.")
