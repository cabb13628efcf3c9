"""Gathers what `auto` goes by during a run, and has the trainer take up the settings that follow from it."""

import logging
import math
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from pydantic import ValidationError

from drillyard.acting.collector import Progress
from drillyard.acting.game_results import Rivalry
from drillyard.auto.memory_probe import MemoryProbe
from drillyard.auto.rules import can_replay, choose, gamma_for, mixing_for
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.checkpoints.manifest import MEMORY_PROBE
from drillyard.experience.chunk import Chunk
from drillyard.experience.table import UnusableTableError, load_table, save_table
from drillyard.reward_signals.rarity import RewardRarity, RunningCosts
from drillyard.run.hooks import GameChanged, GameTimed, Hook, Saved
from drillyard.run.start.run_folder import save_chosen_settings
from drillyard.run.trainer import Trainer
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED

log = logging.getLogger(__name__)

_FIRST_BONUS_STEP, _BONUS_LEVELS, _RARE_ENOUGH = 1000, 3, 0.85
_LONG_EPISODE, _FIRST_EPISODES, _MOST_RARE_GAINS = 100, 3, 2  # Decisions, for each agent, and in an episode.
_FIRST_STEPS = 5000  # With few agents, their first episodes are over before a chunk has come.
FIRST_PROBE_STEP = 16_000
_PROBE_GROWTH = 1.5
FIRST_STALL_STEP, _STALL_GROWTH = 16_000, 1.25
_BONUS_LINES = "reward_signals: {extrinsic: {}, rnd: {strength: 0.01}}"
_MEMORY_LINES = "network_settings: {memory: {sequence_length: 64, memory_size: 128}}"


class _Observer:
    """Running sums over one behavior's experience, from which the evidence is read."""

    def __init__(self, trainer: Trainer, saved: dict[str, Any]) -> None:
        assert trainer.evidence is not None
        self.rarity = RewardRarity(**saved.get("rarity", {}))
        self.costs = RunningCosts(trainer.spec.actions, saved.get("costs"))
        self.steps = saved.get("steps", 0)  # That it has seen. With hogwild, none reach this process.
        self.has_terminated = saved.get("has_terminated", False)
        self.probe_at = saved.get("probe_at", max(FIRST_PROBE_STEP + trainer.step, int(_PROBE_GROWTH * trainer.step)))
        self.stall_at = saved.get("stall_at", FIRST_STALL_STEP + trainer.step)
        self.has_groups, self.time_limit = trainer.evidence.situation.has_groups, trainer.evidence.time_limit
        self.longest_ended = 0
        self.refused: set[str] = set()  # The changes that this run cannot take up.
        network, written = trainer.settings.network_settings, trainer.evidence.written.get("network_settings", {})
        is_settled = network.memory or network.traces or {"memory", "traces"} & written.keys()
        is_settled = is_settled or all(
            sensor.is_entities or not sensor.shape[0] for sensor in trainer.spec.observations
        )
        self.probe = None if is_settled else MemoryProbe(trainer.spec, network.image_side)

    def observe(self, chunk: Chunk) -> None:
        if not len(rows := chunk.transitions):
            return
        lengths, endings = chunk.columns["step"][rows] + 1, chunk.columns["ending"][rows]
        self.has_groups |= bool(chunk.columns["group"].any())
        self.longest_ended = max(self.longest_ended, int(lengths[endings != GOES_ON].max(initial=0)))
        self.has_terminated |= bool((endings == TERMINATED).any())
        self.time_limit = max(self.time_limit, int(lengths[endings == TRUNCATED].max(initial=0)))
        self.rarity.observe(chunk, self.costs)
        self.steps += len(rows)
        if self.probe:
            self.probe.add(chunk)

    def state_dict(self) -> dict[str, Any]:
        counts = {key: getattr(self, key) for key in ("steps", "has_terminated", "probe_at", "stall_at")}
        return counts | {"rarity": asdict(self.rarity), "costs": self.costs.state_dict()}


class Revisions(Hook):
    """A run that `auto` did not start is left as it is. Where a change cannot be made, it says what to write."""

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._observers: dict[Trainer, _Observer] = {}
        self._rivalry = Rivalry()

    def on_trainer(self, trainer: Trainer) -> None:
        if not trainer.evidence:
            return
        saved = trainer.resumed.state["auto"]["observer"] if trainer.resumed else {}
        self._observers[trainer] = observer = _Observer(trainer, saved)
        if observer.probe and trainer.resumed:
            with suppress(UnusableTableError):  # It then gathers anew.
                load_table(observer.probe.table, self.context.store.behavior_folder(trainer.name) / MEMORY_PROBE)

    def on_chunk(self, trainer: Trainer, chunk: Chunk) -> None:
        if observer := self._observers.get(trainer):
            observer.observe(chunk)

    def on_event(self, event: Any) -> None:
        if isinstance(event, Progress) and event.ended and self._observers:
            self._rivalry.add(event.team, event.ended)
        for trainer in self._observers if isinstance(event, GameTimed) else ():
            self._follow_speed(trainer, event.step_ms)
        if not (isinstance(event, Saved | GameChanged) and (observer := self._observers.get(event.trainer))):
            return
        store, trainer = self.context.store, event.trainer
        if isinstance(event, GameChanged):
            if trainer.settings.replay and not trainer.settings.shared_body:  # Its rewards are the old game's.
                self.session.revise(trainer, trainer.settings, keeps_experience=False)
        elif observer.probe:
            save_table(observer.probe.table, store.claim(trainer.name, MEMORY_PROBE))
        else:
            for path in store.manifest.files(trainer.name, MEMORY_PROBE):
                store.remove(trainer.name, path)

    def after_send(self) -> None:
        self._rivalry.end_step()
        for trainer, observer in self._observers.items():
            if not trainer.is_done:
                self._follow_teams(trainer, observer)
                self._follow_episodes(trainer, observer)
                self._follow_results(trainer, observer)
                self._follow_rewards(trainer, observer)
                self._follow_score(trainer, observer)
                self._probe_memory(trainer, observer)

    def on_checkpoint(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        if trainer.evidence:
            observed = self._observers[trainer].state_dict()
            checkpoint.state["auto"] = {"evidence": asdict(trainer.evidence), "observer": observed}

    def _follow_teams(self, trainer: Trainer, observer: _Observer) -> None:
        assert trainer.evidence is not None
        before, agents = trainer.evidence.situation, sum(trainer.teams.values())
        if observer.has_groups and not before.has_groups:
            now = replace(before, agents=agents, has_groups=True)
            self._revise(trainer, "its agents have formed groups", "team returns", "trainer_type: poca", situation=now)
        elif len(trainer.teams) > 1 and not before.has_opponents:
            now = replace(before, agents=agents, has_opponents=True)
            self._revise(trainer, "it plays on several teams", "self-play", "self_play: {}", situation=now)
        elif self._rivalry.is_shown and not before.has_opponents:
            now = replace(before, has_opponents=True)
            self._revise(trainer, "it wins what another team loses", "self-play", "self_play: {}", situation=now)

    def _follow_speed(self, trainer: Trainer, step_ms: float) -> None:
        reason = f"each agent's step takes about {step_ms:g} ms (--step-ms)"
        self._revise(trainer, reason, "as many updates as suit that", "", step_ms=step_ms)

    def _follow_episodes(self, trainer: Trainer, observer: _Observer) -> None:
        assert trainer.evidence is not None
        evidence, longest, limit = trainer.evidence, observer.rarity.longest_episode, observer.time_limit
        if evidence.is_dense and observer.has_terminated:
            self._revise(trainer, "an episode has ended early", "a longer look ahead", "", is_dense=False)
        elif (longest, limit) != (evidence.longest_episode, evidence.time_limit):
            self._follow_lengths(trainer, observer, longest, limit)

    def _follow_lengths(self, trainer: Trainer, observer: _Observer, longest: int, limit: int) -> None:
        evidence = trainer.evidence
        assert evidence is not None
        now = replace(evidence, longest_episode=longest, time_limit=limit)
        gamma, reason = gamma_for(trainer.spec, now), f"its episodes last up to {longest:,} steps"
        lines = f"reward_signals: {{extrinsic: {{gamma: {gamma}}}}}"
        if gamma != gamma_for(trainer.spec, evidence):
            self._revise(trainer, reason, f"gamma {gamma}", lines, longest_episode=longest, time_limit=limit)
        elif trainer.settings.self_play and mixing_for(longest) != mixing_for(evidence.longest_episode):
            self._revise(trainer, reason, "self-play to suit that", "", longest_episode=longest, time_limit=limit)
        else:
            trainer.evidence = now
        if limit and not evidence.time_limit and observer.rarity.is_dense and not observer.has_terminated:
            reason = "every step is rewarded and no episode ends early"
            self._revise(
                trainer, reason, "a shorter look ahead (n_steps, gamma)", "hyperparameters: {n_steps: 1}", is_dense=True
            )

    def _follow_results(self, trainer: Trainer, observer: _Observer) -> None:
        """Against rivals a rare result is replayed, at the price of less mixed play. They may be noticed only later.

        The first episodes decide, since later on new critics would spoil what the actor has learned.
        """
        assert trainer.evidence is not None
        before, length, rarity = trainer.evidence.situation, observer.longest_ended, observer.rarity
        is_late = trainer.step > max(_FIRST_EPISODES * before.agents * length, _FIRST_STEPS)
        if before.replays_rivals or is_late or length <= _LONG_EPISODE:
            return
        is_rare = rarity.gains * length <= _MOST_RARE_GAINS * rarity.steps
        if is_rare and can_replay(before, trainer.evidence.written_settings):
            now = replace(before, replays_rivals=True)
            self._revise(trainer, "its games are long and seldom pay", "SAC", "trainer_type: sac", situation=now)

    def _follow_rewards(self, trainer: Trainer, observer: _Observer) -> None:
        """The bonus starts at its top level, and steps down as rewards come. An opponent brings novelty enough."""
        assert trainer.evidence is not None
        if observer.steps < _FIRST_BONUS_STEP or trainer.settings.self_play:
            return
        level, before = math.ceil(_BONUS_LEVELS * observer.rarity.share), trainer.evidence.bonus
        if level < before:
            self._revise(trainer, "rewards are coming", f"{'a smaller' if level else 'no'} bonus", "", bonus=level)
        elif level > before + 1 and observer.rarity.share > _RARE_ENOUGH:
            is_free = "reward_signals" not in trainer.evidence.written
            if not is_free and list(trainer.settings.reward_signals) == ["extrinsic"]:
                log.warning(f"{trainer.name}: rewards are rare. Without your reward_signals, it would explore more.")
            changes = {"bonus": level, "had_bonus": is_free or trainer.evidence.had_bonus}
            self._revise(trainer, "rewards are rare", "a bonus for exploring", _BONUS_LINES, **changes)

    def _follow_score(self, trainer: Trainer, observer: _Observer) -> None:
        """A stuck run goes on replaying its first, worst steps. Against rivals a flat score is no sign of that."""
        assert trainer.evidence is not None
        if trainer.step < observer.stall_at or trainer.settings.self_play or not observer.steps:
            return
        observer.stall_at, curve = int(_STALL_GROWTH * trainer.step), trainer.scores.curve
        if trainer.evidence.is_stuck and not curve.is_uneven:
            self._revise(trainer, "its episodes now score alike", "even draws and its first rates", "", is_stuck=False)
        elif not trainer.evidence.is_stuck and curve.has_stalled and curve.is_uneven:
            reason = "its score shows no clear gain"
            self._revise(trainer, reason, "more recent steps and other rates", "", is_stuck=True)

    def _probe_memory(self, trainer: Trainer, observer: _Observer) -> None:
        if trainer.settings.self_play:  # The past tells who the opponent is, so it would always seem to help.
            observer.probe = None
        if not (observer.probe and observer.steps) or trainer.step < observer.probe_at:
            return
        observer.probe_at = int(_PROBE_GROWTH * trainer.step)
        if trainer.scores.curve.is_rising_now:  # More inputs would slow down what is going well.
            return
        if observer.probe.memory_helps(self.context.seed + trainer.step):
            observer.probe = None
            reason = "what it saw earlier predicts its rewards"
            self._revise(trainer, reason, "a memory", _MEMORY_LINES, needs_memory=True)

    def _revise(self, trainer: Trainer, reason: str, change: str, lines: str, **shown: Any) -> None:
        """`shown` joins the evidence, unless the run cannot take up the settings that would follow."""
        assert trainer.evidence is not None
        if change in (refused := self._observers[trainer].refused):
            return
        evidence, settings = replace(trainer.evidence, **shown), None
        with suppress(ValidationError):
            settings = choose(trainer.spec, evidence)
        if settings is None or not self.session.can_revise(trainer, settings):
            refused.add(change)
            log.warning(
                f"{trainer.name}: {reason}, so it would learn better with {change}, which this run cannot take up. "
                f"For a new run, write in its settings:\n    {lines}"
            )
            return
        trainer.evidence = evidence
        if settings != trainer.settings:  # Or else a written key has won.
            kind = settings.trainer_type.upper()
            change += "" if settings.trainer_type == trainer.settings.trainer_type or change == kind else f" and {kind}"
            log.info(f"{trainer.name}: {reason}, so from step {trainer.step:,} it learns with {change}.")
            self.session.revise(trainer, settings)
            save_chosen_settings(self.context.store, trainer)
