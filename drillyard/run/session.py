"""The training loop."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from drillyard.acting.rollout import Arrival
from drillyard.config.run import RunSettings
from drillyard.config.yaml_file import dump_yaml
from drillyard.errors import DrillyardError, InputError
from drillyard.metrics.statistics import StatsWriter
from drillyard.metrics.stopwatch import OTHER, Stopwatch
from drillyard.metrics.writers import ConsoleWriter, JsonLinesWriter, TensorBoardWriter
from drillyard.run.hooks.curriculum import Curriculum
from drillyard.run.hooks.datasets import save_dataset
from drillyard.run.hooks.evaluation import Examiner
from drillyard.run.hooks.league import League
from drillyard.run.hooks.live_view import LiveView
from drillyard.run.hooks.saving import ResultsFolder
from drillyard.run.interrupts import Interrupts
from drillyard.run.result import TrainResult
from drillyard.run.source import Feed, Stage
from drillyard.run.start.building import Enrolment
from drillyard.run.start.starting_checkpoints import Origin
from drillyard.run.trainer import Learner
from drillyard.specs import GoalReward

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 240  # With a minute to spare for an update that is under way, a kill costs five at most.


class Session:
    def __init__(
        self,
        settings: RunSettings,
        origin: Origin,
        feed: Feed,
        seed: int,
        writers: Sequence[StatsWriter],
        interrupts: Interrupts,
        examiner: Examiner,
        open_goal_reward: Callable[[str], GoalReward | None],
    ) -> None:
        self._settings, self._origin, self._feed, self._seed = settings, origin, feed, seed
        self._user_writers, self._interrupts, self._examiner = writers, interrupts, examiner
        self._inference = settings.checkpoint_settings.inference
        self._learners: dict[str, Learner] = {}
        self._results = ResultsFolder(origin.store)
        self._stopwatch, self._saved_at = Stopwatch(), time.monotonic()
        self._view = LiveView(self._stopwatch)
        self._curriculum = Curriculum(settings.environment_parameters, seed)
        self._enrolment = Enrolment(settings, origin, feed, seed, self._curriculum, open_goal_reward)
        self._league = League(origin.run_state.get("league", {}))
        torch.manual_seed(seed)
        if "curriculum" in origin.run_state:
            self._curriculum.load_state_dict(origin.run_state["curriculum"])
        if "torch_random" in origin.run_state:
            torch.set_rng_state(origin.run_state["torch_random"])

    def run(self) -> TrainResult:
        for parameter in self._curriculum.lessons:
            self._curriculum.announce(parameter)
        self._feed.set_parameters(self._curriculum.samplers())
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
            self._feed.start(Stage(self._meet, self._league, self._stopwatch, self._learners))
            while self._feed.running and not self._interrupts.requested and not self._is_done():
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
        if self._feed.gather():
            self._advance_curriculum()
            self._feed.answer()
            self._keep_books()  # While the game steps.
        self._view.update(self._learners.values())
        self._stopwatch.lap(OTHER)

    def _advance_curriculum(self) -> None:
        if self._curriculum.lessons and not self._inference:
            shares = {name: learner.step / learner.settings.max_steps for name, learner in self._learners.items()}
            if completed := self._curriculum.advance(shares):
                self._feed.set_parameters(self._curriculum.samplers(), any(each.require_reset for each in completed))
                for learner in self._learners.values():
                    learner.judge.start_over(learner.step)

    def _keep_books(self) -> None:
        if self._league.change_team_if_due():
            self._feed.change_sides()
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
        is_late = time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES and self._results.is_open
        if (due or is_late) and not self._is_done():
            self._save(due, list(self._learners) if is_late else due)

    def _judge(self, learner: Learner, is_final: bool) -> None:
        judge = learner.judge
        if judge.finds_game_changed(learner.step, is_final):
            log.warning(
                f"{learner.name} scores clearly less than it did before the resume, so the game or its rewards have "
                f"changed. The best model is chosen anew, and the old one is {self._results.retire_best(learner)}."
            )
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

    def _meet(self, arrivals: Sequence[Arrival]) -> None:
        names = dict.fromkeys(each.team.behavior for each in arrivals if each.team.behavior not in self._learners)
        self._origin.present.update(names)
        # All are checked before anything is written.
        met = [self._enrolment.create([each for each in arrivals if each.team.behavior == name]) for name in names]
        if not (self._inference or self._results.is_open):
            self._results.open(self._settings, self._seed, erase=self._origin.replaces_earlier_run)
        for learner in met:
            if not self._inference:
                self._results.admit(learner.name)
            self._learners[learner.name] = learner
            learner.statistics.writers = [*self._own_writers(learner), *self._user_writers]
            self._enrolment.record_choices(learner)
        for arrival in arrivals:
            learner = self._learners[arrival.team.behavior]
            if not arrival.spec.fits(learner.spec):
                raise InputError(
                    f"Agents of behavior '{learner.name}' differ: some have {learner.spec}, and others "
                    f"{arrival.spec}. Every worker must run the same game."
                )
            if arrival.team.number not in learner.teams:
                learner.add_team(arrival.team.number, arrival.steps, arrival.agents)
                self._league.admit(arrival.team, learner)
        self._stopwatch.lap(OTHER)

    def _own_writers(self, learner: Learner) -> list[StatsWriter]:
        console = ConsoleWriter(self._stopwatch.started, is_training=not self._inference)
        if self._inference:
            return [console]
        path_of = partial(self._origin.store.claim, learner.name)
        described = dump_yaml(learner.settings.as_written())
        return [console, TensorBoardWriter(path_of, learner.step, described), JsonLinesWriter(path_of, learner.step)]

    def _run_state(self) -> dict[str, Any]:
        return {
            "seed": self._seed,
            "starts": self._origin.run_state.get("starts", 0) + 1,
            "curriculum": self._curriculum.state_dict(),
            "league": self._league.state_dict(),
            "torch_random": torch.get_rng_state(),
        }

    def _save(self, kept: Sequence[str], exported: Sequence[str]) -> None:
        with self._interrupts.shielded():
            self._results.save(self._learners.values(), kept, exported, self._run_state())
        if len(exported) == len(self._learners):
            self._saved_at = time.monotonic()

    def _save_dataset(self, learner: Learner) -> None:
        with self._interrupts.shielded():
            save_dataset(learner, self._origin.store)

    def _finish(self) -> None:
        with self._interrupts.shielded():
            self._view.update(self._learners.values(), force=True)
            self._view.close()
            if not self._results.is_open:
                return
            self._save(list(self._learners), list(self._learners))
            for learner in self._learners.values():
                if learner.dataset_interval and learner.step > learner.dataset_step:
                    self._save_dataset(learner)
            self._results.write_timers(self._stopwatch)
        for learner in self._learners.values():
            learner.review_health()
        self._enrolment.warn_of_absent()

    def _finish_after_failure(self) -> None:
        """Saves what can be saved, and lets the first error be the one that is raised."""
        try:
            self._finish()
        except (DrillyardError, OSError) as error:
            log.warning(error)
