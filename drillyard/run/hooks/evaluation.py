"""Periodic evaluation of the behaviors in training, in a second environment."""

from typing import Any

from drillyard.acting.actor_backend import ActorBackend
from drillyard.envs.sources import OneObject
from drillyard.errors import InputError
from drillyard.metrics.score_curve import Period
from drillyard.metrics.scores import Scores
from drillyard.run.hooks import Hook
from drillyard.run.trainer import Interval, Trainer
from drillyard.specs import Team
from drillyard.system.seeds import child_seed


class PeriodicEvaluation(Hook):
    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._intervals: dict[Trainer, Interval] = {}
        self._settings = settings = self.context.settings.model_copy(deep=True)
        settings.env_settings.model_fields_set.discard("base_port")  # So that it looks for free ports.
        is_wanted = any(each and each.evaluation for each in [settings.default_settings, *settings.behaviors.values()])
        if is_wanted and (isinstance(self.context.env_factory, OneObject) or not settings.launches_envs):
            raise InputError(
                "`evaluation` starts a second copy of the environment, so it needs --env with a build, an id or a "
                "function that makes one. Remove it to keep the best model by training reward."
            )

    def on_trainer(self, trainer: Trainer) -> None:
        if trainer.settings.evaluation:
            self._intervals[trainer] = Interval(trainer.settings.evaluation.interval, trainer.step)

    def after_send(self) -> None:
        for trainer, interval in self._intervals.items():
            if interval.is_due(trainer.step) or (trainer.is_done and trainer.step > interval.last):
                interval.last, period = trainer.step, self._evaluate(trainer)
                trainer.scores.add_evaluation(trainer.step, period, trainer.copy_model())

    def _evaluate(self, trainer: Trainer) -> Period:
        """In self-play the other teams act at random, since a policy always draws with itself."""
        # Imported here, so that a run without evaluation starts without scipy.
        from drillyard.evaluation.eval_env import EvalEnv
        from drillyard.evaluation.policies import RANDOM, EvalPolicy
        from drillyard.evaluation.scoring import Evaluator, summarize

        own = trainer.settings.evaluation
        assert own is not None
        for each in self.trainers.values():  # So that the weights stand still, and are those that a best model saves.
            each.join()
        current = {name: ActorBackend(each.copy_model()[0], name) for name, each in self.trainers.items()}
        side = min(trainer.teams) if trainer.settings.self_play else None

        def assign(team: Team) -> EvalPolicy:
            is_known = team.behavior in current and side in (None, team.number)
            return EvalPolicy(team.behavior, current) if is_known else EvalPolicy(RANDOM, None)

        parameters = self.session.lessons.samplers()
        specs = {name: each.spec for name, each in current.items()}
        env = EvalEnv(self._settings, self.context.env_factory, parameters, recorded=specs)
        seed = child_seed(self.context.seed)  # Other episodes than the training's, and the same ones each time.
        named = trainer.settings.success_statistic
        evaluator = Evaluator(env, own.episodes, seed, own.deterministic, trainer.name, success_statistic=named)
        played = evaluator.play(assign)  # It goes on past endless episodes.
        played.episodes = {team: each for team, each in played.episodes.items() if side in (None, team.number)}
        result = summarize(trainer.name, played, own.episodes)
        trainer.statistics.add("Evaluation/Mean Reward", [result.mean])
        trainer.statistics.add("Evaluation/Episode Length", [result.episode_length])
        if result.success_rate is not None:
            trainer.statistics.add("Evaluation/Success Rate", [result.success_rate])
        return Period(reward=Scores.of(result.returns), success=Scores.of(played.successes()))
