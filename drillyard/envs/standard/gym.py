"""A scene whose agents all decide together, as a Gymnasium vector environment, or with one agent as a plain one."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from drillyard.envs.standard.game import BehaviorSpaces, BuildPath, Round, UnityGame
from drillyard.errors import InputError
from drillyard.specs import TERMINATED, TRUNCATED, Actions, Steps, Team

Agent = tuple[Team, int]


def unity_vector_env(
    path: BuildPath = None,
    *,
    env_args: Sequence[str] | None = None,
    base_port: int | None = None,
    seed: int | None = None,
    **options: Any,
) -> "UnityVectorEnv":
    """Starts a build, or waits for Play in the Editor, and gives a slot to each of its agents.

    `options` are flags of `drillyard train`, such as `no_graphics=True` or `time_scale=1`.
    """
    return UnityVectorEnv(UnityGame(path, env_args, base_port, seed, options))


class UnityVectorEnv(VectorEnv[Any, Any, Any]):
    """Unity restarts an agent by itself, so the step that ends an episode also has the next one's first observation."""

    def __init__(self, game: UnityGame) -> None:
        self.autoreset_mode = AutoresetMode.SAME_STEP  # TorchRL reads it here, and Gymnasium in the metadata.
        self.metadata = {"autoreset_mode": self.autoreset_mode, "render_modes": []}
        self._game, self.stats = game, game.stats
        self._slots: dict[Agent, int] = {}
        self._agents: list[Agent] = []  # In the order of the game's rows,
        self._order: np.ndarray | None = None  # and the slot of each, unless that is its row.
        self._masks: np.ndarray | None = None
        try:
            self.behavior = next(iter(game.specs))
            self.num_envs = sum(map(len, game.latest.decisions.values()))
            self.spaces = BehaviorSpaces(game.specs[self.behavior])
            self._check(game.latest)
        except InputError:
            game.close()
            raise
        self.single_observation_space, self.single_action_space = self.spaces.observation, self.spaces.action
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Restarts every agent. With a seed, a build is started again."""
        if "reset_mask" in (options or ()):
            raise InputError("Unity resets all of its agents at once, so reset takes no reset_mask.")
        super().reset(seed=seed)
        self._slots, self._agents, self.closed = {}, [], False
        steps = self._by_slot(self._game.reset(seed), list(range(self.num_envs)))
        return self.spaces.observations(steps.observations), self._mask_infos()

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._slots:
            raise ResetNeeded("Call reset before step.")
        report = self._game.step(self._by_team(self.spaces.actions(actions, self.num_envs)))
        ends: dict[int, tuple[Steps, int]] = {}
        for team, steps in report.ends:
            for row, agent in enumerate(steps.agents.tolist()):
                if (slot := self._slots.get((team, agent))) is not None:
                    ends.setdefault(slot, (steps, row))  # A second end is that of an episode without any decision.
        steps = self._by_slot(report, list(ends))
        rewards, endings, infos = steps.rewards.astype(np.float64), steps.endings, self._mask_infos()
        if ends:
            infos |= {"final_obs": np.full(self.num_envs, None), "final_info": {}}
            for slot, (ended, row) in ends.items():
                rewards[slot], endings[slot] = ended.rewards[row], ended.endings[row]
                infos["final_obs"][slot] = self.spaces.observation_at(ended.observations, row)
            infos |= {"_final_obs": endings != 0, "_final_info": endings != 0}
        return self.spaces.observations(steps.observations), rewards, endings == TERMINATED, endings == TRUNCATED, infos

    def action_masks(self) -> np.ndarray:
        """bool [agents, choices of all branches], true where allowed."""
        return self.spaces.allowed(self._masks, self.num_envs).copy()

    def set_parameters(self, parameters: Mapping[str, float]) -> None:
        """Sets environment parameters. They reach the game with the next step or reset."""
        self._game.set_parameters(parameters)

    def to_sb3(self) -> Any:
        """The same environment as a `VecEnv` of Stable-Baselines3, which does not take Gymnasium's."""
        from drillyard.envs.standard.sb3 import SB3VecEnv

        return SB3VecEnv(self)

    def close_extras(self, **_: Any) -> None:
        self._game.close()

    def _by_slot(self, report: Round, ended: list[int]) -> Steps:
        """An agent keeps its slot. A new one takes that of an agent whose episode has just ended."""
        self._check(report)
        agents = [(team, agent) for team, steps in report.decisions.items() for agent in steps.agents.tolist()]
        if agents != self._agents:
            kept = {agent: self._slots[agent] for agent in agents if agent in self._slots}
            vacant = sorted(set(ended) - set(kept.values()))
            new = [agent for agent in agents if agent not in kept]
            if len(new) != len(vacant):
                self._refuse("its agents take turns to decide")
            self._slots, self._agents = kept | dict(zip(new, vacant, strict=True)), agents
            order = [self._slots[agent] for agent in agents]
            self._order = None if order == sorted(order) else np.array(order)
        steps = Steps.join(list(report.decisions.values()))
        if self._order is not None:
            steps = steps.take(self._order.argsort())
        self._masks = steps.masks
        return steps

    def _by_team(self, actions: Actions) -> dict[Team, Actions]:
        by_team, start = {}, 0
        for team, steps in self._game.latest.decisions.items():
            rows = slice(start, start := start + len(steps))
            slots = rows if self._order is None else self._order[rows]
            by_team[team] = Actions(actions.continuous[slots], actions.discrete[slots])
        return by_team

    def _mask_infos(self) -> dict[str, Any]:
        if not self._game.specs[self.behavior].actions.branches:
            return {}
        return {"action_mask": self.action_masks().astype(np.int8), "_action_mask": np.ones(self.num_envs, bool)}

    def _check(self, report: Round) -> None:
        if len(self._game.specs) > 1:
            self._refuse(f"it has the behaviors {', '.join(self._game.specs)}")
        if (count := sum(map(len, report.decisions.values()))) != self.num_envs:
            self._refuse(f"{self.num_envs} of its agents decided at first, and {count} now")

    def _refuse(self, reason: str) -> NoReturn:
        self._game.close()
        raise InputError(
            f"The scene does not fit Gymnasium, which needs the same agents of one behavior in every step: {reason}. "
            "Use drillyard.unity_parallel_env."
        )


def unity_env(path: BuildPath = None, **options: Any) -> "UnityEnv":
    """As `unity_vector_env`, with the same keywords, for a scene with one agent."""
    vector = unity_vector_env(path, **options)
    if vector.num_envs > 1:
        vector.close()
        raise InputError(
            f"The scene has {vector.num_envs} agents, and unity_env plays one. Use drillyard.unity_vector_env."
        )
    return UnityEnv(vector)


class UnityEnv(gymnasium.Env[Any, Any]):
    def __init__(self, vector: UnityVectorEnv) -> None:
        self._vector, self.behavior, self.stats = vector, vector.behavior, vector.stats
        self.observation_space, self.action_space = vector.single_observation_space, vector.single_action_space
        self._has_ended = False
        self._restarted: Any = None  # The first observation of the episode that Unity has begun by itself.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        batch = self._vector.reset(seed=seed)[0] if self._restarted is None or seed is not None else self._restarted
        self._has_ended, self._restarted = False, None
        return self._only(batch), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._has_ended:
            raise gymnasium.error.ResetNeeded("The episode has ended. Call reset before the next step.")
        batch, rewards, terminated, truncated, infos = self._vector.step(self._vector.spaces.batch([action]))
        outcome = float(rewards[0]), bool(terminated[0]), bool(truncated[0])
        if "final_obs" not in infos:
            return self._only(batch), *outcome, self._info()
        self._has_ended, self._restarted = True, batch
        return infos["final_obs"][0], *outcome, self._vector.spaces.mask_info(np.ones_like(self.action_masks()))

    def action_masks(self) -> np.ndarray:
        """bool [choices of all branches], true where allowed."""
        return self._vector.action_masks()[0]

    def set_parameters(self, parameters: Mapping[str, float]) -> None:
        """Sets environment parameters. The next `reset` restarts the game's episode with them."""
        self._vector.set_parameters(parameters)
        self._restarted = None

    def close(self) -> None:
        self._vector.close_extras()

    def _only(self, batch: Any) -> Any:
        return next(iterate(self._vector.observation_space, batch))

    def _info(self) -> dict[str, Any]:
        return self._vector.spaces.mask_info(self.action_masks())
