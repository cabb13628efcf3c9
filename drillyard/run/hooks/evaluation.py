"""Periodic evaluation of the behaviors in training, in a second environment."""

from collections.abc import Callable, Mapping
from typing import Any

from drillyard.config.parameters import SamplerSettings
from drillyard.config.run import RunSettings
from drillyard.envs.sources import OneObject
from drillyard.errors import InputError
from drillyard.run.trainer import Learner
from drillyard.specs import Team
from drillyard.system.seeds import child_seed


class Examiner:
    def __init__(self, settings: RunSettings, factory: Callable[..., Any] | None, seed: int) -> None:
        behaviors = filter(None, [settings.default_settings, *settings.behaviors.values()])
        is_one_object = isinstance(factory, OneObject)
        if any(behavior.evaluation for behavior in behaviors) and (is_one_object or not settings.launches_envs):
            raise InputError(
                "`evaluation` starts a second copy of the environment, so it needs --env with a build, an id or a "
                "function that makes one. Remove it to keep the best model by training reward."
            )
        self._settings, self._factory = settings.model_copy(deep=True), factory
        self._seed = child_seed(seed)  # Other episodes than the training's, and the same ones each time.
        self._settings.env_settings.model_fields_set.discard("base_port")  # So that it looks for free ports.

    def score(
        self, learner: Learner, learners: Mapping[str, Learner], parameters: Mapping[str, SamplerSettings]
    ) -> float:
        """In self-play the other teams act at random, since a policy always draws with itself."""
        # Imported here, so that a run without evaluation starts without scipy.
        from drillyard.acting.torch_backend import TorchNetwork
        from drillyard.evaluation.eval_env import EvalEnv
        from drillyard.evaluation.policies import RANDOM, EvalPolicy
        from drillyard.evaluation.scoring import play, summarize

        own = learner.settings.evaluation
        assert own is not None
        for each in learners.values():  # So that the weights stand still, and are those that a best model saves.
            each.updater.settle()
        current = {name: TorchNetwork(each.optimizer.actor, name) for name, each in learners.items()}
        side = min(learner.teams) if learner.opponents else None

        def cast(team: Team) -> EvalPolicy:
            is_known = team.behavior in current and side in (None, team.number)
            return EvalPolicy(team.behavior, current) if is_known else EvalPolicy(RANDOM, None)

        arena = EvalEnv(
            self._settings, self._factory, parameters, recorded={name: each.spec for name, each in current.items()}
        )
        played = play(arena, cast, own.episodes, self._seed, own.deterministic, learner.name)
        played.episodes = {team: each for team, each in played.episodes.items() if side in (None, team.number)}
        result = summarize(learner.name, played, own.episodes)
        learner.statistics.add("Evaluation/Mean Reward", [result.mean])
        learner.statistics.add("Evaluation/Episode Length", [result.episode_length])
        if result.success_rate is not None:
            learner.statistics.add("Evaluation/Success Rate", [result.success_rate])
        return result.mean
