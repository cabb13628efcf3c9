"""Says what is wrong with a scene, or with a run that goes on without error and will learn nothing."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.diagnosis.checks import FEWEST_STEPS, Examination, check_progress, check_scene
from drillyard.diagnosis.profile import profile_of
from drillyard.diagnosis.record import Finding, SceneRecord
from drillyard.errors import InputError, suggest
from drillyard.experience.chunk import Chunk
from drillyard.experience.group_index import team_rewards
from drillyard.metrics.statistics import ENTROPY
from drillyard.run.hooks import Hook, Scored
from drillyard.run.trainer import Interval, Trainer

log = logging.getLogger(__name__)

_REVIEW_GROWTH, _MOST_STEPS_BETWEEN_REVIEWS = 2, 200_000
# By then a scene that can be learned has usually shown it. ML-Agents' default settings take far longer than `auto`.
STEPS_TO_SHOW_PROGRESS = {"auto": 30_000, "other": 250_000}
_FEWEST_REWARDS = 20
_COLLAPSED_STD, _COLLAPSED_SHARE = 0.05, 0.02

_STEPS_BETWEEN_CHECKS = 1000


class _Diagnosis:
    def __init__(self, trainer: Trainer) -> None:
        self.record = SceneRecord(trainer.spec)
        self.findings: dict[str, Finding] = {}  # By code.
        # A resumed run keeps its saved findings only until the first review, since the scene may have been mended.
        saved = trainer.resumed.state if trainer.resumed else {}
        self.earlier: list[dict[str, str]] | None = saved.get("findings")
        self.earlier_profile = saved.get("profile")
        self.passing: set[str] = set()  # Those that no longer hold once the score has risen.
        self.review_at = FEWEST_STEPS
        self.has_seen = False  # Under a delay, anything but zeros.
        self.cancelled = np.zeros(2, np.int64)  # Counts own rewards: those whose group's sum is not 0, and is 0.


class Diagnostics(Hook):
    """Reviews each behavior's experience at doubling steps, and says each thing once."""

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._diagnoses: dict[Trainer, _Diagnosis] = {}

    def on_trainer(self, trainer: Trainer) -> None:
        self._diagnoses[trainer] = _Diagnosis(trainer)
        trainer.scores.is_blind = _is_blind(self._findings(trainer))

    def _findings(self, trainer: Trainer) -> list[dict[str, str]]:
        diagnosis, is_unity = self._diagnoses[trainer], self.context.settings.is_unity
        if diagnosis.earlier:
            return diagnosis.earlier
        passed = diagnosis.passing if trainer.scores.has_learned else ()
        return [each.to_dict(trainer.name, is_unity) for code, each in diagnosis.findings.items() if code not in passed]

    def on_chunk(self, trainer: Trainer, chunk: Chunk) -> None:
        diagnosis = self._diagnoses[trainer]
        self._check_groups(trainer, diagnosis, chunk)
        self._check_delay(trainer, chunk)
        diagnosis.record.add(chunk)
        if (steps := diagnosis.record.steps) >= diagnosis.review_at:
            diagnosis.review_at = min(_REVIEW_GROWTH * steps, steps + _MOST_STEPS_BETWEEN_REVIEWS)
            self._review(trainer, diagnosis)

    def on_checkpoint(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        record, earlier = self._diagnoses[trainer].record, self._diagnoses[trainer].earlier_profile
        findings = checkpoint.state["findings"] = self._findings(trainer)
        self.context.store.manifest.outcome_of(trainer.name)["findings"] = findings
        is_too_short = earlier and record.steps < FEWEST_STEPS
        checkpoint.state["profile"] = earlier if is_too_short else profile_of(record, list(trainer.scores.rewards))

    def on_end(self) -> None:
        for trainer, diagnosis in self._diagnoses.items():
            if diagnosis.record.steps >= FEWEST_STEPS:
                self._review(trainer, diagnosis)
        for name in self.context.settings.behaviors if self.trainers else ():
            if name not in self.trainers:
                hint = suggest(name, self.trainers)
                log.warning(f"The config has settings for '{name}', which never appeared. {hint}")
        bodies = Counter(trainer.settings.shared_body for trainer in self.trainers.values())
        for body in (body for body, members in bodies.items() if body and members == 1):
            log.warning(f"Only one behavior has the shared_body '{body}', so nothing was shared.")

    def _review(self, trainer: Trainer, diagnosis: _Diagnosis) -> None:
        settings, curve = trainer.settings, trainer.scores.curve
        diagnosis.earlier = None
        if settings.action_limits and settings.action_limits.delay:  # Its records are late, and begin with zeros.
            return
        has_opponents = len(trainer.teams) > 1 or bool(settings.self_play)
        self._say(trainer, check_scene(diagnosis.record, settings, has_opponents))
        is_due = curve.end >= STEPS_TO_SHOW_PROGRESS["auto" if trainer.evidence else "other"]
        is_paid = "extrinsic" in settings.reward_signals and not settings.hindsight
        if is_due and is_paid and not has_opponents and not trainer.scores.has_learned:
            known, start = set(diagnosis.findings), curve.starts[-1] if curve.starts else curve.whole
            found = check_progress(diagnosis.record, start.reward, curve.latest.reward, "it began at", is_sure=False)
            self._say(trainer, found)
            self._say(trainer, _check_entropy(trainer))
            diagnosis.passing |= diagnosis.findings.keys() - known
        trainer.scores.is_blind = _is_blind(self._findings(trainer))

    def _say(self, trainer: Trainer, findings: Iterable[Finding]) -> None:
        said = self._diagnoses[trainer].findings
        for finding in findings:
            if finding.code not in said or (said[finding.code].severity, finding.severity) == ("note", "fault"):
                said[finding.code] = finding
                message = finding.to_dict(trainer.name, self.context.settings.is_unity)["message"]
                log.log(logging.WARNING if finding.severity == "fault" else logging.INFO, f"{trainer.name}: {message}")

    def _check_delay(self, trainer: Trainer, chunk: Chunk) -> None:
        limits, record = trainer.settings.action_limits, self._diagnoses[trainer].record
        if limits and limits.delay and len(rows := chunk.transitions):
            self._diagnoses[trainer].has_seen |= bool(chunk.columns["step"][rows].max() >= limits.delay)
            if record.steps >= FEWEST_STEPS and not self._diagnoses[trainer].has_seen:
                evidence = f"No episode has lasted longer than its delay of {limits.delay}, so it never sees the game."
                self._say(trainer, [Finding("delay_too_long", "fault", evidence, "settings", "Lower the delay.")])

    def _check_groups(self, trainer: Trainer, diagnosis: _Diagnosis, chunk: Chunk) -> None:
        if not trainer.settings.trains_teams:
            is_paid = chunk.columns["group_reward"][chunk.transitions].any()
            # `auto` takes up team returns by itself, once it has seen a group.
            if is_paid and (not trainer.evidence or trainer.evidence.situation.has_groups):
                evidence = f"Its agents get group rewards, which {trainer.settings.trainer_type} adds to their own."
                fix = "To train them as a team, use trainer_type: poca, or auto."
                self._say(trainer, [Finding("unshared_group_reward", "fault", evidence, "settings", fix)])
        elif diagnosis.record.steps < FEWEST_STEPS and len(chunk):
            is_paid = (chunk.columns["reward"] != 0) & (chunk.columns["next"] >= 0)
            diagnosis.cancelled += np.bincount(team_rewards(chunk)[is_paid] == 0, minlength=2)
            is_due = diagnosis.record.steps + len(chunk.transitions) >= FEWEST_STEPS
            if is_due and not diagnosis.cancelled[0] and diagnosis.cancelled[1] >= _FEWEST_REWARDS:
                raise InputError(
                    f"The rewards within each group of '{trainer.name}' cancel out, so its members are rivals, and "
                    "as a team they earn nothing. Give each side a team of its own: under pettingzoo_settings.roles, "
                    "or in Unity with a Team Id and a group."
                )


def _is_blind(findings: Iterable[dict[str, str]]) -> bool:
    return any((each["code"], each["severity"]) == ("not_learning", "fault") for each in findings)


def _check_entropy(trainer: Trainer) -> Iterable[Finding]:
    actions, entropy = trainer.spec.actions, trainer.statistics.latest.get(ENTROPY)
    continuous = 0.5 * math.log(2 * math.pi * math.e * _COLLAPSED_STD**2) if actions.continuous_size else 0
    if entropy is not None and entropy < continuous + _COLLAPSED_SHARE * sum(map(math.log, actions.branches)):
        evidence = "It has stopped trying new actions before it has found anything better."
        fix = f"Raise {trainer.settings.algorithm.entropy_setting}, or lower learning_rate."
        yield Finding("collapsed_entropy", "fault", evidence, "settings", fix)


class Examining(Hook):
    """Shows the doctor's brief training to its examinations, and ends it when they have seen enough."""

    def __init__(self, examinations: Mapping[str, Examination], session: Any) -> None:
        super().__init__(session)
        self._examinations = examinations
        self._checks: dict[Trainer, Interval] = {}

    def on_trainer(self, trainer: Trainer) -> None:
        self._checks[trainer] = Interval(_STEPS_BETWEEN_CHECKS, 0)
        examination = self._examinations.get(trainer.name)
        trainer.wants_stop = not (examination and examination.wants_training)

    def on_event(self, event: Any) -> None:
        if isinstance(event, Scored) and (examination := self._examinations.get(event.trainer.name)):
            examination.trained += event.episodes

    def on_chunk(self, trainer: Trainer, chunk: Chunk) -> None:
        if examination := self._examinations.get(trainer.name):
            examination.record.add(chunk)
            trainer.wants_stop |= examination.steps_left <= 0
            if self._checks[trainer].is_due(trainer.step):
                self._checks[trainer].last = trainer.step
                trainer.wants_stop |= examination.has_seen_enough()
