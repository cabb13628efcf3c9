"""Says in one line whether a behavior has learned, and keeps that in the manifest for `runs` and the report."""

import logging
from typing import Any, Literal, NamedTuple

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.errors import suggest
from drillyard.run.hooks import Hook
from drillyard.run.hooks.diagnostics import Diagnostics
from drillyard.run.hooks.summaries import SummaryDue
from drillyard.run.hooks.trend import Trend
from drillyard.run.trainer import Trainer

log = logging.getLogger(__name__)

_SUCCEEDING = 0.9


class Verdict(NamedTuple):
    code: Literal["learned", "improving", "not_learning"]
    sentence: str


class Verdicts(Hook):
    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._said: dict[Trainer, str] = {}

    def of(self, trainer: Trainer) -> Verdict:
        trend = self.session.find(Trend)
        curve, settings = trend.curve(trainer), trainer.settings
        start, latest = curve.start, curve.latest
        if settings.score_by == "success" and trainer.recent_scores and not start.episodes:
            return Verdict("not_learning", f"The game sends no statistic '{settings.success_statistic or 'Success'}'.")
        if not latest.episodes and not trend.has_learned(trainer):
            return Verdict("not_learning", "Too few episodes have been scored to tell whether it learns.")
        measure = "Elo" if settings.is_scored_by_elo else settings.score_by
        scores = f"{measure} {start.mean:.4g} at the start, and {(latest if latest.episodes else start).mean:.4g} now"
        if settings.score_by != "success" and trainer.success_rate is not None:
            scores += f"; success {trainer.success_rate:.3g}"
        if not trend.has_learned(trainer):
            return Verdict("not_learning", f"No better than at the start: {scores}.")
        is_blind = any(each["code"] == "not_learning" for each in self.session.find(Diagnostics).findings(trainer))
        if is_blind and (trainer.success_rate or 0) < _SUCCEEDING:
            return Verdict("not_learning", f"Not learning the task, only a blind search: {scores}.")
        if curve.is_rising and not curve.has_settled:
            return Verdict("improving", f"Still improving: {scores}.")
        return Verdict("learned", f"Learned, and now flat: {scores}.")

    def on_event(self, event: Any) -> None:
        if isinstance(event, SummaryDue) and event.trainer.step:
            self._report(event.trainer)

    def on_checkpoint(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        verdict = self.of(trainer)
        self.context.store.manifest.entries.setdefault(trainer.name, {})["outcome"] = {
            "verdict": verdict.code,
            "sentence": verdict.sentence,
            "success": trainer.success_rate,
            "findings": self.session.find(Diagnostics).findings(trainer),
        }

    def _report(self, trainer: Trainer) -> None:
        """When the verdict changes, for a log that has no live view."""
        verdict, settings = self.of(trainer), trainer.settings
        is_wanted = settings.success_statistic or settings.score_by == "success"
        if is_wanted and trainer.recent_scores and trainer.success_rate is None and trainer not in self._said:
            named = settings.success_statistic or "Success"
            log.warning(
                f"{trainer.name}: the game has sent no statistic '{named}'. {suggest(named, trainer.statistics.latest)}"
            )
            self._said[trainer] = verdict.code
        is_over = trainer.is_done or not self.session.source.running or self.context.interrupts.requested
        if verdict.code != self._said.get(trainer, "not_learning") and not is_over:  # The result says it then.
            self._said[trainer] = verdict.code
            log.info(f"{trainer.name}: {verdict.sentence}")
