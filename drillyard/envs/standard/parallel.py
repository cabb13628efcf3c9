"""Any scene as a PettingZoo parallel environment."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gymnasium import Space
from gymnasium.error import ResetNeeded

from drillyard.envs.standard.game import BehaviorSpaces, BuildPath, Round, UnityGame
from drillyard.errors import InputError
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED, Steps, Team, idle_actions

try:
    from pettingzoo import ParallelEnv
except ImportError as error:
    raise InputError("unity_parallel_env needs PettingZoo. Install Drillyard with its `pettingzoo` extra.") from error


def unity_parallel_env(
    path: BuildPath = None,
    *,
    env_args: Sequence[str] | None = None,
    base_port: int | None = None,
    seed: int | None = None,
    max_cycles: int | None = None,
    rejoin: bool = False,
    flat_masks: bool = False,
    **options: Any,
) -> "UnityParallelEnv":
    """As `unity_vector_env`, for any behaviors, and agents that come, go and decide at any time.

    An agent whose episode has ended idles until the next `reset`. With `rejoin` it plays on under a new name, and the
    scene never ends by itself. With `max_cycles`, all agents are truncated after so many steps.
    `flat_masks` joins the masks of several branches in one array, as TorchRL takes them.
    """
    return UnityParallelEnv(UnityGame(path, env_args, base_port, seed, options), max_cycles, rejoin, flat_masks)


class _Row(NamedTuple):
    """An agent's latest report."""

    team: Team
    steps: Steps
    row: int


class UnityParallelEnv(ParallelEnv):
    """Agents are named BEHAVIOR_NUMBER. PettingZoo's never come back before a reset, although Unity's do."""

    def __init__(self, game: UnityGame, max_cycles: int | None, rejoin: bool = False, flat_masks: bool = False) -> None:
        self.metadata = {"name": "unity_parallel_env", "render_modes": []}
        self.render_mode = None
        self.max_cycles, self._rejoin, self._flat_masks = max_cycles, rejoin, flat_masks
        self._game, self.stats = game, game.stats
        self._spaces: dict[str, BehaviorSpaces] = {}
        self._seats = defaultdict[Team, list[str]](list)  # The names that a team has had, in the order of arrival.
        self._counts = Counter[str]()  # Of names, by behavior.
        self._known: list[str] = []
        if not rejoin:
            self.possible_agents = self._known
        self._begin(game.latest)
        self.agents: list[str] = []

    def observation_space(self, agent: str) -> Space[Any]:
        return self._spaces_of(agent.rpartition("_")[0]).observation

    def action_space(self, agent: str) -> Space[Any]:
        return self._spaces_of(agent.rpartition("_")[0]).action

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        """Restarts every agent. With a seed, a build is started again."""
        return self._begin(self._game.reset(seed))

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        """Needs an action for each agent whose info says `decides`. Those of the others have no effect."""
        if not self.agents:
            if actions:
                raise ResetNeeded("No agent is playing. Call reset before step.")
            return {}, {}, {}, {}, {}  # SuperSuit's black_death learns of the end in this way.
        by_team = {}
        for team, steps in self._game.latest.decisions.items():
            names = {row: name for row, agent in enumerate(steps.agents.tolist()) if (name := self._names[team, agent])}
            if missing := [name for name in names.values() if name not in actions]:
                raise InputError(f"The game waits for an action of {', '.join(missing)}.")
            by_team[team] = whole = idle_actions(self._game.specs[team.behavior], steps)
            if names:
                spaces, rows = self._spaces_of(team.behavior), list(names)
                given = spaces.actions(spaces.batch([actions[name] for name in names.values()]), len(names))
                whole.continuous[rows], whole.discrete[rows] = given
        self._cycles += 1
        return self._report(self._game.step(by_team), is_last=self._cycles == self.max_cycles)

    def set_parameters(self, parameters: Mapping[str, float]) -> None:
        """Sets environment parameters. They reach the game with the next step or reset."""
        self._game.set_parameters(parameters)

    def close(self) -> None:
        self.agents = []
        self._game.close()

    def _spaces_of(self, behavior: str) -> BehaviorSpaces:
        if behavior not in self._spaces:
            self._spaces[behavior] = BehaviorSpaces(self._game.specs[behavior])
        return self._spaces[behavior]

    def _begin(self, report: Round) -> tuple[dict[str, Any], dict[str, Any]]:
        self._names: dict[tuple[Team, int], str] = {}  # Empty for an agent that idles.
        self._latest: dict[str, _Row] = {}
        self._seated, self._ended, self._cycles = Counter[Team](), Counter[Team](), 0
        observations, *_, infos = self._report(report, is_last=False)
        return observations, infos

    def _seat(self, team: Team) -> str:
        """Unity may give an agent a new id for its next episode, so only the count tells it from a newcomer."""
        if self._ended[team] and not self._rejoin:
            self._ended[team] -= 1
            return ""
        if self._seated[team] == len(self._seats[team]):
            self._seats[team].append(name := f"{team.behavior}_{self._counts[team.behavior]}")
            self._known.append(name)
            self._counts[team.behavior] += 1
        self._seated[team] += 1
        return self._seats[team][self._seated[team] - 1]

    def _report(self, report: Round, is_last: bool) -> tuple[dict[str, Any], ...]:
        """An agent that is between two decisions repeats its observation, and earns nothing."""
        news: dict[str, _Row] = {}
        for team, steps in report.ends:
            for row, agent in enumerate(steps.agents.tolist()):
                self._ended[team] += (team, agent) in self._names
                if name := self._names.pop((team, agent), None):
                    news[name] = _Row(team, steps, row)
        for team, steps in sorted(report.decisions.items()):
            for agent, row in sorted((agent, row) for row, agent in enumerate(steps.agents.tolist())):
                if (team, agent) not in self._names and not is_last:
                    self._names[team, agent] = self._seat(team)
                if name := self._names.get((team, agent)):
                    news[name] = _Row(team, steps, row)
        observations, rewards, terminations, truncations, infos = results = tuple(dict[str, Any]() for _ in range(5))
        rows = self._latest | news
        for name, (team, steps, row) in rows.items():
            spaces, ending = self._spaces_of(team.behavior), steps.endings[row] or (TRUNCATED if is_last else GOES_ON)
            observations[name] = spaces.observation_at(steps.observations, row)
            rewards[name] = float(steps.rewards[row]) if name in news and name in self._latest else 0.0
            terminations[name], truncations[name] = bool(ending == TERMINATED), bool(ending == TRUNCATED)
            infos[name] = spaces.mask_info(spaces.allowed(steps.masks, len(steps))[row], self._flat_masks) | {
                "decides": name in news and not ending,
                "team": team.number,
                "group": 0 if steps.groups is None else int(steps.groups[row]),
            }
        self._latest = {name: row for name, row in rows.items() if not (terminations[name] or truncations[name])}
        self.agents = list(self._latest)
        return results
