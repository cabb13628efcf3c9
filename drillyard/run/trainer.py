"""One behavior's training. It carries chunks to the optimizer, and the new weights to the policy."""

import copy
import json
import logging
import zlib
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from drillyard.acting.actor_backend import ActorBackend
from drillyard.acting.collector import Progress
from drillyard.acting.episodes import Episode
from drillyard.acting.policy import Policy
from drillyard.auto.evidence import Evidence
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.run import TorchSettings
from drillyard.errors import InputError, RunError
from drillyard.experience.chunk import Chunk
from drillyard.metrics.score_tracker import ScoreTracker
from drillyard.metrics.statistics import Statistics
from drillyard.networks.actor import Actor
from drillyard.optim.adam import Adam
from drillyard.run.hardware import Learner, device_for, threads_for_update
from drillyard.run.source import Demand, NewTeam
from drillyard.run.start.plan import StartPlan, carry_over
from drillyard.run.start.shared_bodies import unshare_body
from drillyard.specs import BehaviorSpec, GoalReward, Runtime
from drillyard.system.plugins import user_errors
from drillyard.trainers.optimizer import Setup, build_optimizer

log = logging.getLogger(__name__)

_MOST_FAILED_UPDATES = 3


@dataclass
class Interval:
    """Comes due at each multiple of `steps`."""

    steps: int
    last: int  # The step at which it was last served.

    def is_due(self, step: int) -> bool:
        return step // self.steps > self.last // self.steps


class Trainer:
    """If it `overlaps`, `Optimizer.learn` runs beside the game, while the policy acts with a copy of the actor.

    Chunks wait meanwhile. The new weights are taken up after `steps_during_update` more steps, however soon they were
    ready, so a seed repeats. If they are not ready by then, the game waits. Call `join` before reading the optimizer.
    """

    def __init__(
        self,
        name: str,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        hardware: TorchSettings,
        seed: int,
        learner: Learner,
        goal_reward: GoalReward | None = None,
        learns: bool = True,
        overlaps: bool = False,
        runtime: Runtime = "sentis",
        evidence: Evidence | None = None,
    ) -> None:
        self.name = name
        self.spec = spec
        self.settings = settings
        self.learns = learns
        self.evidence = evidence  # What `auto` has chosen its settings by, if `auto` began the run.
        self.runtime = runtime  # What will run its model.
        self.step = 0  # The transitions of its learning teams, over the whole run.
        self.teams: dict[int, int] = {}  # By number, how many agents each had at first.
        self.scores = ScoreTracker(settings)
        self.statistics = Statistics(name)
        self.resumed: Checkpoint | None = None  # Until the hooks have read their state from it.
        self.wants_stop = False  # A hook sets it to end the training before `max_steps`.
        self.has_finished = False  # It is done, and has learned all that it will.
        self.deadlines: list[Interval] = []  # Hooks add those at which all finished steps must have been added.
        self.logs_lag = self._overlaps = overlaps
        self._learner = learner
        self._unreported: deque[tuple[str, Sequence[float]]] = deque()
        self._waiting: list[Chunk] = []
        self._waiting_steps = 0
        self._streams = 0
        self.update_step = 0
        self._new_updates = 0
        self._failed_updates = 0

        # Seeded by name, so that a behavior trains the same whichever others there are.
        acting_rng, rng = np.random.default_rng([seed, zlib.crc32(name.encode())]).spawn(2)
        generator = torch.Generator().manual_seed(seed)
        self._setup = partial(
            Setup,
            rng=rng,
            report=self._report_later,
            compile=hardware.compile,
            goal_reward=goal_reward,
            generator=generator,
        )
        self._hardware, self._rng = hardware, rng
        self.policy = Policy(self._build(settings), acting_rng, settings.network_settings.deterministic)
        self.sync_weights()
        self._steps_to_take_up = 0
        self._update: Future[None] | None = None

    @property
    def is_done(self) -> bool:
        """A behavior that is done goes on acting while others train."""
        return self.learns and (self.step >= self.settings.step_limit or self.wants_stop)

    @property
    def is_idle(self) -> bool:
        """Whether `wait` would return at once."""
        return self._learner.is_idle

    def count(self, progress: Progress) -> list[tuple[int, list[Episode]]]:
        """Returns the episodes that have been scored, by the step at which they began."""
        if progress.opponent or self.is_done:
            return []
        self.step += progress.transitions
        return self.scores.add(progress, self.step)

    def demand(self) -> Demand:
        steps = self._steps_to_take_up - self._waiting_steps if self._update else self.optimizer.steps_until_update()
        is_done = self.is_done
        return Demand(
            steps,
            self.optimizer.most_steps_ahead(),
            is_done or any(each.is_due(self.step) for each in self.deadlines),
            is_done,
        )

    def add(self, chunk: Chunk) -> None:
        if self.learns and not self.has_finished:
            self._waiting.append(chunk)
            self._waiting_steps += len(chunk.transitions)

    def advance(self) -> None:
        """Takes up the update whose time has come, and starts the one that is due, if any."""
        if self.is_done and not self.has_finished:  # No later call would take up the last chunks or weights.
            self.has_finished = True
            self.join()
            self._update_if_due()
            self.join()
            unshare_body(self.optimizer.actor)
        elif self._update and self._waiting_steps >= self._steps_to_take_up:
            self.join()
        if not self._update:
            self._update_if_due()

    def count_updates(self, count: int) -> None:
        self.policy.version += count
        self._new_updates += count

    def take_updates(self) -> int:
        """How many have reached the policy since the last call."""
        count, self._new_updates = self._new_updates, 0
        return count

    def join(self) -> None:
        """Waits for the update under way, and takes up its weights or raises its error."""
        if self._update:
            self.wait()
            self._update = None
            self._conclude_update()

    def wait(self) -> None:
        """Waits without applying the weights, so that timed saves leave a seeded run unchanged."""
        self._learner.wait()
        if self._update:
            self._update.result()

    def cancel(self) -> None:
        """Ends the update under way before its next gradient step. Only a save may follow."""
        self.optimizer.is_cancelled = True
        self._update = None

    def sync_weights(self) -> None:
        """Makes the policy act with the optimizer's present actor."""
        if self._overlaps:
            self.policy.backend.copy_from(self.optimizer.actor)
        else:
            self.policy.backend.refresh()
        self._model_weights = self.optimizer.model_weights()
        if self.learns:
            self.policy.exploration = self.optimizer.exploration(self.update_step)

    def copy_model(self) -> tuple[Actor, BehaviorSettings]:
        """As of the update that it acts with, which earns the scores. The optimizer may be one ahead."""
        actor = copy.deepcopy(self.policy.backend.actor)
        actor.load_state_dict(actor.state_dict() | self._model_weights)
        return actor, self.settings

    def add_team(self, event: NewTeam) -> None:
        if not event.spec.fits(self.spec):
            raise InputError(
                f"Agents of behavior '{self.name}' differ: some have {self.spec}, and others {event.spec}. "
                "Every worker must run the same game."
            )
        if event.team.number not in self.teams:
            self.teams[event.team.number] = event.agents
            self.join()
            if self.learns:
                self.optimizer.actor.preprocessor.set_provisional(event.steps.observations)
            self.sync_weights()  # Also for the weights that were loaded since it was built.

    def new_stream(self) -> int:
        """An id for a collector, which no other of this run has had."""
        self._streams += 1
        return self._streams - 1

    def checkpoint(self) -> Checkpoint:
        self.wait()
        state = {
            "policy_version": self.policy.version,
            "sources": self._streams,
            "scores": self.scores.state_dict(),
            "generator": self.optimizer.setup.generator.get_state(),
            # As text, because the states are 128-bit numbers, which a weights-only load refuses.
            "random": [json.dumps(rng.bit_generator.state) for rng in (self.policy.rng, self.optimizer.setup.rng)],
        }
        tensors = self.optimizer.saved_tensors()
        return Checkpoint(self.name, self.spec, self.settings, self.runtime, self.step, tensors, state)

    def continue_from(self, checkpoint: Checkpoint) -> None:
        """Restores all but the tensors."""
        self.resumed = checkpoint
        state, self.step, self.update_step = checkpoint.state, checkpoint.step, checkpoint.step
        self.scores.load_state_dict(state.get("scores") if self.learns else None, self.step)
        self.has_finished = self.is_done
        if "random" in state:  # ML-Agents' checkpoints and clones have no such state.
            self.policy.version, self._streams = state["policy_version"], state["sources"]
            self.optimizer.setup.generator.set_state(state["generator"])
            for rng, saved in zip((self.policy.rng, self.optimizer.setup.rng), state["random"], strict=True):
                rng.bit_generator.state = json.loads(saved)

    def revise(self, settings: BehaviorSettings, keeps_experience: bool = True) -> None:
        """Goes on under other settings, with all the weights and experience that fit them."""
        self.join()
        self._hand_over_chunks()
        # The device and the threads are chosen by the size of a batch.
        keeps_batch = settings.hyperparameters.batch_size == self.settings.hyperparameters.batch_size
        if keeps_experience and keeps_batch and not needs_new_networks(self.settings, settings):
            self.settings = settings
            self.optimizer.retune(settings)
        else:
            earlier, checkpoint = self.optimizer, self.checkpoint()
            self.policy.backend = self._build(settings)
            carry_over(StartPlan(checkpoint, experience=earlier if keeps_experience else None), self.optimizer)
        self.scores.revise(settings, self.step)
        self.sync_weights()

    def _build(self, settings: BehaviorSettings) -> ActorBackend:
        """A new optimizer, and what the policy acts with."""
        hardware, self.settings = self._hardware, settings
        setup = self._setup(self.spec, settings, device_for(hardware.device, self.spec, settings))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(self._rng.integers(2**63)))
            self.optimizer = build_optimizer(setup)
        self._adams = [module for module in self.optimizer.modules() if isinstance(module, Adam)]
        useful = threads_for_update(self.optimizer, settings.hyperparameters.batch_size)
        self._threads = hardware.threads or useful
        self._threads_beside_game = hardware.threads or min(useful, self._learner.spare_cores)
        return ActorBackend(copy.deepcopy(self.optimizer.actor) if self._overlaps else self.optimizer.actor, self.name)

    def _hand_over_chunks(self) -> None:
        for chunk in self._waiting:
            chunk.columns["lag"] = self.policy.version - chunk.columns["version"]
            if self.logs_lag and len(chunk.transitions):
                self.statistics.add("Policy/Lag", [chunk.columns["lag"][chunk.transitions].mean()])
            self.optimizer.add(chunk)
        self._waiting, self._waiting_steps = [], 0
        self._report()

    def _update_if_due(self) -> None:
        if not self._waiting:
            return
        self._hand_over_chunks()
        if self.optimizer.steps_until_update() > 0:
            return
        between_updates, self.update_step = self.step - self.update_step, self.step
        if not self._overlaps:
            self._learner.run(self._learn, self._threads)
            self._conclude_update()
            return
        self._steps_to_take_up = self.optimizer.steps_during_update(self.step)
        # A large update that the game would mostly wait for is over sooner with the game's cores.
        if self._threads > self._threads_beside_game and 2 * self._steps_to_take_up < between_updates:
            self._update = self._learner.start(self._learn, self._threads)
            self.join()
        else:
            self._update = self._learner.start(self._learn, self._threads_beside_game)

    def _learn(self) -> None:
        with user_errors(f"the update of '{self.name}'"):
            self.optimizer.learn(self.update_step)

    def _conclude_update(self) -> None:
        self.count_updates(1)
        self.sync_weights()
        self._report()
        skipped = sum(adam.take_skipped() for adam in self._adams)
        self._failed_updates = self._failed_updates + 1 if skipped else 0
        advice = "Look for huge rewards or observations, set normalize: true, or lower learning_rate."
        if self._failed_updates >= _MOST_FAILED_UPDATES:
            raise RunError(f"Training of '{self.name}' has diverged: its gradients are no longer finite. {advice}")
        if skipped:
            log.warning(f"{self.name}: skipped {skipped} gradient steps that were not finite. {advice}")

    def _report_later(self, tag: str, values: Sequence[float]) -> None:
        """Statistics reach hooks and users' writers, so they are passed on from the loop's thread only."""
        self._unreported.append((tag, values))

    def _report(self) -> None:
        while self._unreported:
            self.statistics.add(*self._unreported.popleft())


def needs_new_networks(before: BehaviorSettings, after: BehaviorSettings) -> bool:
    return changes_acting(before, after) or list(before.reward_signals) != list(after.reward_signals)


def changes_acting(before: BehaviorSettings, after: BehaviorSettings) -> bool:
    before_acts, after_acts = (
        (e.trainer_type, e.network_settings, e.action_limits, bool(e.self_play)) for e in (before, after)
    )
    return before_acts != after_acts
