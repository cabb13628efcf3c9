"""The training loop."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from pydantic import ValidationError

from drillyard.checkpoints.store import CHOSEN_SETTINGS
from drillyard.config.advice import advise_sizes
from drillyard.config.auto import choices_for, describe, resolve
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.loader import explain
from drillyard.config.run import RunSettings
from drillyard.config.yaml_file import dump_yaml
from drillyard.envs.pool import Pool, Report
from drillyard.errors import DrillyardError, InputError, suggest
from drillyard.export.trial import try_export
from drillyard.files import write_atomically
from drillyard.run.curriculum import Curriculum
from drillyard.run.datasets import save_dataset
from drillyard.run.examiner import Examiner
from drillyard.run.hardware import reserve_memory
from drillyard.run.interrupts import Interrupts
from drillyard.run.league import League
from drillyard.run.learner import Learner
from drillyard.run.live_view import LiveView
from drillyard.run.origin import Origin
from drillyard.run.result import TrainResult
from drillyard.run.results_folder import ResultsFolder
from drillyard.run.statistics import Statistics, StatsWriter
from drillyard.run.stopwatch import ACTING, GAME, LEARNING, OTHER, Stopwatch
from drillyard.run.writers import ConsoleWriter, JsonLinesWriter, TensorBoardWriter
from drillyard.specs import Actions, GoalReward, Team
from drillyard.trainers.registry import optimizer_class

log = logging.getLogger(__name__)


class Session:
    def __init__(
        self,
        settings: RunSettings,
        origin: Origin,
        pool: Pool,
        seed: int,
        writers: Sequence[StatsWriter],
        interrupts: Interrupts,
        examiner: Examiner,
        open_goal_reward: Callable[[str], GoalReward | None],
    ) -> None:
        self._open_goal_reward = open_goal_reward
        self._settings, self._origin, self._pool, self._seed = settings, origin, pool, seed
        self._user_writers, self._interrupts, self._examiner = writers, interrupts, examiner
        self._inference = settings.checkpoint_settings.inference
        self._learners: dict[str, Learner] = {}
        self._results = ResultsFolder(origin.store)
        self._stopwatch = Stopwatch()
        self._view = LiveView(self._stopwatch)
        self._buffer_bytes = 0
        self._automatic: set[str] = set()  # The behaviors whose settings were chosen for them.
        self._curriculum = Curriculum(settings.environment_parameters, seed)
        self._league = League(origin.run_state.get("league", {}))
        torch.manual_seed(seed)
        if "curriculum" in origin.run_state:
            self._curriculum.load_state_dict(origin.run_state["curriculum"])
        if "torch_random" in origin.run_state:
            torch.set_rng_state(origin.run_state["torch_random"])

    def run(self) -> TrainResult:
        for parameter in self._curriculum.lessons:
            self._curriculum.announce(parameter)
        self._pool.set_parameters(self._curriculum.samplers())
        try:
            self._train_and_save()
        finally:  # After the save, since waiting for an update here can be interrupted.
            for learner in self._learners.values():
                learner.updater.close()
        learners = self._learners.items()
        return TrainResult(
            self._origin.store.folder,
            self._results.models,
            {name: learner.step for name, learner in learners},
            {name: learner.mean_score for name, learner in learners},
            self._is_done(),
            self._interrupts.requested,
        )

    def _train_and_save(self) -> None:
        try:
            self._pool.start()
            while self._pool.running and not self._interrupts.requested and not self._is_done():
                self._step()
            for learner in self._learners.values():
                learner.updater.settle()
        except KeyboardInterrupt:
            self._interrupts.requested = True
        except BaseException:
            self._finish_after_failure()
            raise
        self._finish()

    def _is_done(self) -> bool:
        if not (self._learners and all(learner.is_done for learner in self._learners.values())):
            return False
        listed = self._settings.behaviors  # One that has left both the game and the config is not waited for.
        return all(step >= listed[name].max_steps for name, step in self._origin.absent.items() if name in listed)

    def _step(self) -> None:
        report = self._pool.receive()
        self._stopwatch.lap(GAME)
        if report is not None:
            self._meet_new_behaviors(report)
            self._observe(report)
            self._stopwatch.lap(ACTING)
            for learner in self._learners.values():
                learner.learn_if_due()
            self._stopwatch.lap(LEARNING)
            self._advance_curriculum()
            self._pool.send(self._act(report))
            self._stopwatch.lap(ACTING)
            self._keep_books()  # While the game steps.
        self._view.update(self._learners.values())
        self._stopwatch.lap(OTHER)

    def _observe(self, report: Report) -> None:
        for life in report.ended_lives:
            for learner in self._learners.values():
                for collector in learner.collectors.values():
                    collector.forget(life)
        for stat in report.stats:  # They belong to no behavior, so each logs them.
            for learner in self._learners.values():
                if not learner.is_done:
                    learner.statistics.add(stat.key, [stat.value], stat.aggregation)
        for team, steps in sorted(report.steps.items(), key=lambda item: item[0].number):
            self._league.observe(team, self._learners[team.behavior], steps)

    def _act(self, report: Report) -> dict[Team, Actions]:
        decided = ((team, self._learners[team.behavior].collectors[team.number].act()) for team in report.steps)
        return {team: actions for team, actions in decided if actions is not None}

    def _advance_curriculum(self) -> None:
        if self._curriculum.lessons and not self._inference:
            shares = {name: learner.step / learner.settings.max_steps for name, learner in self._learners.items()}
            if completed := self._curriculum.advance(shares):
                self._pool.set_parameters(self._curriculum.samplers(), any(each.require_reset for each in completed))
                for learner in self._learners.values():
                    learner.judge.start_over(learner.step)

    def _keep_books(self) -> None:
        if self._league.change_team_if_due():
            self._pool.reset()
        for learner in self._learners.values():
            if not self._inference:
                self._judge(learner, is_final=learner.is_done)
            if learner.is_summary_due:
                learner.summarize(self._curriculum.lessons)
                self._league.warn_if_alone()
                if learner.policy.version and not self._inference:  # Losses are first logged by an update.
                    self._curriculum.warn_of_stuck_lessons(
                        {n: each.statistics.latest for n, each in self._learners.items()}
                    )
            if learner.is_dataset_due:
                self._save_dataset(learner)
        due = [name for name, learner in self._learners.items() if learner.is_checkpoint_due]
        if due and not self._is_done():
            self._save(due)

    def _judge(self, learner: Learner, is_final: bool) -> None:
        judge = learner.judge
        if not judge.is_due(learner.step, is_final):
            return
        score: float | None
        if learner.settings.evaluation:
            score = self._examiner.score(learner, self._learners, self._curriculum.samplers())
        else:
            score = learner.opponents.learner.rating if learner.opponents else judge.training_score(is_final)
        # A good score in an early lesson is not the goal.
        if judge.review(learner.step, score, may_stop=self._curriculum.is_in_last_lessons and not is_final):
            with self._interrupts.shielded():
                self._results.keep_best(learner, self._run_state())

    def _meet_new_behaviors(self, report: Report) -> None:
        names = dict.fromkeys(team.behavior for team in report.steps if team.behavior not in self._learners)
        if not names:
            return
        met = [self._create_learner(name, report) for name in names]  # All are checked before anything is written.
        if not (self._inference or self._results.is_open):
            self._results.open(self._settings, self._seed, erase=self._origin.replaces_earlier_run)
        for learner in met:
            self._learners[learner.name] = learner
            if learner.name in self._automatic and not self._inference:
                chosen = dump_yaml({"behaviors": {learner.name: learner.settings.as_written()}})
                write_atomically(self._origin.store.behavior_folder(learner.name) / CHOSEN_SETTINGS, chosen)
            learner.statistics.writers = [*self._own_writers(learner), *self._user_writers]
        self._stopwatch.lap(OTHER)

    def _create_learner(self, name: str, report: Report) -> Learner:
        settings, spec, env = self._settings_of(name), self._pool.specs[name], self._settings.env_settings
        log.info(f"{name}: {spec}.")
        if settings.trainer_type == "auto":
            own = [steps for team, steps in report.steps.items() if team.behavior == name]
            players = 1 if self._pool.lockstep else env.num_envs  # Of those, one has reported so far.
            choices = choices_for(spec, players * sum(map(len, own)), any(steps.groups is not None for steps in own))
            try:
                settings = resolve(settings, self._origin.revise(name, spec, settings.init_path, choices))
            except ValidationError as error:
                raise InputError(explain(error, f"what auto chose for '{name}', with your keys")) from error
            self._automatic.add(name)
            log.info(f"{name}: auto chose {describe(settings, choices)}.")
            if not self._inference:
                advise_sizes(name, settings)
        if not self._inference:
            needed = optimizer_class(settings.trainer_type).buffer_bytes(spec, settings)
            reserve_memory(name, needed, promised=self._buffer_bytes)
            self._buffer_bytes += needed
        runtime = self._pool.runtime if env.runtime == "auto" else env.runtime
        statistics = Statistics(name, partial(self._curriculum.observe, name))
        hindsight = getattr(settings.hyperparameters, "hindsight", None)
        goal_reward = self._open_goal_reward(name) if hindsight and hindsight.tolerance is None else None
        hardware = self._settings.torch_settings
        learner = Learner(name, spec, settings, runtime, statistics, hardware, self._seed, self._inference, goal_reward)
        self._origin.restore(learner)
        if not self._inference:
            try_export(learner.optimizer.actor, name, runtime)
        return learner

    def _settings_of(self, behavior: str) -> BehaviorSettings:
        listed, defaults = self._settings.behaviors, self._settings.default_settings
        if own := listed.get(behavior):
            return own
        if defaults is None:
            raise InputError(
                f"The environment has a behavior '{behavior}', and the config has no settings for it, only for "
                f"{', '.join(map(repr, listed))}. Rename an entry under behaviors to '{behavior}', add one, or add "
                "default_settings."
            )
        if listed:
            log.warning(
                f"'{behavior}' is not under behaviors, so it uses default_settings. {suggest(behavior, listed)}"
            )
        return defaults

    def _own_writers(self, learner: Learner) -> list[StatsWriter]:
        console = ConsoleWriter(self._stopwatch.started, is_training=not self._inference)
        if self._inference:
            return [console]
        folder = self._origin.store.behavior_folder(learner.name)
        described = dump_yaml(learner.settings.as_written())
        return [console, TensorBoardWriter(folder, learner.step, described), JsonLinesWriter(folder, learner.step)]

    def _run_state(self) -> dict[str, Any]:
        return {
            "seed": self._seed,
            "starts": self._origin.run_state.get("starts", 0) + 1,
            "curriculum": self._curriculum.state_dict(),
            "league": self._league.state_dict(),
            "torch_random": torch.get_rng_state(),
        }

    def _save(self, due: Sequence[str]) -> None:
        with self._interrupts.shielded():
            self._results.save(self._learners.values(), due, self._run_state())

    def _save_dataset(self, learner: Learner) -> None:
        with self._interrupts.shielded():
            save_dataset(learner, self._origin.store.behavior_folder(learner.name))

    def _finish(self) -> None:
        with self._interrupts.shielded():
            self._view.update(self._learners.values(), force=True)
            self._view.close()
            if not self._results.is_open:
                return
            self._save(list(self._learners))
            for learner in self._learners.values():
                if learner.dataset_interval and learner.step > learner.dataset_step:
                    self._save_dataset(learner)
            self._results.write_timers(self._stopwatch)
        for learner in self._learners.values():
            learner.review_health()
        for name in self._settings.behaviors:
            if name not in self._learners:
                log.warning(
                    f"The config has settings for '{name}', which never appeared. {suggest(name, self._learners)}"
                )

    def _finish_after_failure(self) -> None:
        """Saves what can be saved, and lets the first error be the one that is raised."""
        try:
            self._finish()
        except (DrillyardError, OSError) as error:
            log.warning(error)
