"""What `auto` decides during a run: POCA for late groups, self-play for late teams, `gamma`, a bonus, a memory."""

import logging
import math
from dataclasses import asdict, replace
from typing import Any

from pydantic import ValidationError

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.config.auto import Choice, Choices, choices_for, discount_for, resolve, with_bonus, with_traces
from drillyard.config.behavior import BehaviorSettings, inherit
from drillyard.config.yaml_file import dump_yaml
from drillyard.experience.chunk import Chunk
from drillyard.networks.actor import traced_size
from drillyard.reward_signals.rarity import RewardRarity, RunningCosts
from drillyard.run.hooks import Hook
from drillyard.run.hooks.trend import Trend
from drillyard.run.trainer import Trainer
from drillyard.specs import TERMINATED, TRUNCATED
from drillyard.system.files import write_atomically
from drillyard.trainers.memory_probe import DECAYS, MemoryProbe

log = logging.getLogger(__name__)

_FIRST_BONUS_STEP, _BONUS_LEVELS, _RARE_ENOUGH = 1000, 3, 0.85
FIRST_PROBE_STEP = 16_000
_PROBE_GROWTH = 1.5
_BONUS_LINES = "reward_signals: {extrinsic: {}, rnd: {strength: 0.01}}"
_MEMORY_LINES = "network_settings: {memory: {sequence_length: 64, memory_size: 128}}"


class _Evidence:
    """What one behavior's experience has shown."""

    def __init__(self, trainer: Trainer, choice: Choice, saved: dict[str, Any]) -> None:
        self.written, self.situation = choice
        self.has_groups = self.situation.has_groups
        self.rarity = RewardRarity(**saved.get("rarity", {}))
        self._costs = RunningCosts(trainer.spec.actions)
        self.steps = 0  # That it has seen. With hogwild, none reach this process.
        self.bonus = saved.get("bonus", 0)
        self.time_limit = saved.get("time_limit", 0)  # The longest episode that one has cut off.
        self.has_terminated = False
        self.has_chosen_returns = bool(self.time_limit)
        self.gamma = discount_for(self.rarity.longest_episode, self.time_limit)
        self.probe_at = max(FIRST_PROBE_STEP + trainer.step, int(_PROBE_GROWTH * trainer.step))
        network = trainer.settings.network_settings
        is_settled = (
            network.memory or network.traces or {"memory", "traces"} & self.written.network_settings.model_fields_set
        )
        self.probe = None if is_settled or not traced_size(trainer.spec.observations) else MemoryProbe(trainer.spec)

    def observe(self, chunk: Chunk) -> None:
        if not len(rows := chunk.transitions):
            return
        lengths = chunk.columns["step"][rows] + 1
        self.has_groups |= bool(chunk.columns["group"].any())
        self.has_terminated |= bool((chunk.columns["ending"][rows] == TERMINATED).any())
        self.rarity.observe(chunk, self._costs)
        self.steps += len(rows)
        self.time_limit = max(self.time_limit, int(lengths[chunk.columns["ending"][rows] == TRUNCATED].max(initial=0)))
        if self.probe:
            self.probe.add(chunk)


class Revisions(Hook):
    """A run that `auto` did not start is left as it is. Where a change cannot be made, it says what to write."""

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._evidence: dict[Trainer, _Evidence] = {}

    def may_take_up_groups(self, trainer: Trainer) -> bool:
        return trainer in self._evidence and not self._evidence[trainer].written.replay

    def on_trainer(self, trainer: Trainer) -> None:
        if trainer.choice:
            self._save_settings(trainer)
            if (saved := trainer.resumed.state.get("revisions") if trainer.resumed else {}) is not None:
                self._evidence[trainer] = _Evidence(trainer, trainer.choice, saved)

    def on_chunk(self, trainer: Trainer, chunk: Chunk) -> None:
        if evidence := self._evidence.get(trainer):
            evidence.observe(chunk)

    def after_send(self) -> None:
        for trainer, evidence in self._evidence.items():
            if not trainer.is_done:
                self._follow_teams(trainer, evidence)
                self._follow_episodes(trainer, evidence)
                self._choose_returns(trainer, evidence)
                self._follow_rewards(trainer, evidence)
                self._probe_memory(trainer, evidence)

    def on_checkpoint(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        if evidence := self._evidence.get(trainer):
            saved = {"time_limit": evidence.time_limit, "bonus": evidence.bonus, "rarity": asdict(evidence.rarity)}
            checkpoint.state["revisions"] = saved

    def _follow_teams(self, trainer: Trainer, evidence: _Evidence) -> None:
        before, now = evidence.situation, trainer.settings
        if evidence.has_groups == before.has_groups and (len(trainer.teams) > 1) == before.has_opponents:
            return
        evidence.situation = situation = replace(
            before,
            agents=sum(trainer.teams.values()),
            has_groups=evidence.has_groups,
            has_opponents=len(trainer.teams) > 1,
        )
        situation = replace(situation, has_groups=situation.has_groups or now.algorithm.uses_groups)
        choices = choices_for(situation, evidence.written)
        if choices["trainer_type"] == now.trainer_type and ("self_play" not in choices or now.self_play):
            return
        choices["network_settings"] = now.network_settings.model_dump(mode="json")
        choices["reward_signals"]["extrinsic"]["gamma"] = evidence.gamma
        if evidence.has_groups != before.has_groups:
            self._revise(trainer, choices, "its agents have formed groups", "POCA", "trainer_type: poca")
        elif "self_play" not in evidence.written.model_fields_set:
            self._revise(trainer, choices, "it plays on several teams", "self-play", "self_play: {}")
        evidence.bonus *= "rnd" in trainer.settings.reward_signals

    def _follow_episodes(self, trainer: Trainer, evidence: _Evidence) -> None:
        gamma = discount_for(evidence.rarity.longest_episode, evidence.time_limit)
        if gamma == evidence.gamma or "extrinsic" not in trainer.settings.reward_signals:
            return
        evidence.gamma = gamma
        choices = inherit(_dump(trainer.settings), {"reward_signals": {"extrinsic": {"gamma": gamma}}})
        reason = f"its episodes last up to {evidence.rarity.longest_episode:,} steps"
        self._revise(trainer, choices, reason, f"gamma {gamma}", f"reward_signals: {{extrinsic: {{gamma: {gamma}}}}}")

    def _choose_returns(self, trainer: Trainer, evidence: _Evidence) -> None:
        """Returns of several steps hurry an ending or a rare reward back. With neither, they only add stale actions."""
        if evidence.time_limit and not evidence.has_chosen_returns:
            evidence.has_chosen_returns = True
            if trainer.settings.replay and evidence.rarity.is_dense and not evidence.has_terminated:
                choices = inherit(_dump(trainer.settings), {"hyperparameters": {"n_steps": 1}})
                reason = "every step is rewarded and no episode ends early"
                self._revise(trainer, choices, reason, "n_steps 1", "hyperparameters: {n_steps: 1}")

    def _follow_rewards(self, trainer: Trainer, evidence: _Evidence) -> None:
        """The bonus starts at its top level, and steps down as rewards come. An opponent brings novelty enough."""
        level, before = math.ceil(_BONUS_LEVELS * evidence.rarity.share), evidence.bonus
        is_due = level < before or (evidence.rarity.share > _RARE_ENOUGH and before < level - 1)
        if is_due and evidence.steps >= _FIRST_BONUS_STEP and not trainer.settings.self_play:
            evidence.bonus = level
            choices = with_bonus(_dump(trainer.settings), level, trainer.spec)
            if level > before and "reward_signals" in evidence.written.model_fields_set:
                if list(trainer.settings.reward_signals) == ["extrinsic"]:
                    log.warning(
                        f"{trainer.name}: rewards are rare. Without your reward_signals, it would explore more."
                    )
            elif level > before:
                self._revise(trainer, choices, "rewards are rare", "a bonus for exploring", _BONUS_LINES)
            elif "rnd" in trainer.settings.reward_signals.keys() - evidence.written.reward_signals.keys():
                self._revise(trainer, choices, "rewards are coming", f"{'a smaller' if level else 'no'} bonus", "")
        trainer.seeks_reward = evidence.bonus > 0

    def _probe_memory(self, trainer: Trainer, evidence: _Evidence) -> None:
        if not (evidence.probe and evidence.steps) or trainer.step < evidence.probe_at:
            return
        evidence.probe_at = int(_PROBE_GROWTH * trainer.step)
        if self.session.find(Trend).curve(trainer).is_rising:  # More inputs would slow down what is going well.
            return
        trainer.learner.wait()  # The probe seeds torch's random numbers, which an update draws from.
        if evidence.probe.memory_helps(self.context.seed + trainer.step):
            evidence.probe = None
            choices = with_traces(_dump(trainer.settings), DECAYS, evidence.situation)
            self._revise(trainer, choices, "what it saw earlier predicts its rewards", "a memory", _MEMORY_LINES)

    def _revise(self, trainer: Trainer, choices: Choices, reason: str, change: str, lines: str) -> None:
        try:
            settings = resolve(self._evidence[trainer].written, choices)
        except ValidationError:
            settings = None
        if settings == trainer.settings:  # A written key has won.
            return
        if settings is None or not self.session.can_revise(trainer, settings):
            log.warning(
                f"{trainer.name}: {reason}, so it would learn better with {change}, which this run cannot take up. "
                f"For a new run, write in its settings:\n    {lines}"
            )
            return
        log.info(f"{trainer.name}: {reason}, so from step {trainer.step:,} it learns with {change}.")
        self.session.revise(trainer, settings)
        self._save_settings(trainer)

    def _save_settings(self, trainer: Trainer) -> None:
        chosen = dump_yaml({"behaviors": {trainer.name: trainer.settings.as_written()}})
        write_atomically(self.context.store.claim(trainer.name, "chosen_settings.yaml"), chosen)


def _dump(settings: BehaviorSettings) -> Choices:
    return settings.model_dump(mode="json")
