"""Shows the doctor's brief training to its examinations, and ends it when they have seen enough."""

from collections.abc import Mapping
from typing import Any

from drillyard.diagnosis.examination import Examination
from drillyard.experience.chunk import Chunk
from drillyard.run.hooks import Hook, Scored
from drillyard.run.trainer import Interval, Trainer

_LOOK_STEPS = 1000


class Examining(Hook):
    def __init__(self, examinations: Mapping[str, Examination], session: Any) -> None:
        super().__init__(session)
        self._examinations = examinations
        self._looks: dict[Trainer, Interval] = {}

    def on_trainer(self, trainer: Trainer) -> None:
        self._looks[trainer] = Interval(_LOOK_STEPS, 0)
        examination = self._examinations.get(trainer.name)
        trainer.wants_stop = not (examination and examination.wants_training)

    def on_event(self, event: Any) -> None:
        if isinstance(event, Scored) and (examination := self._examinations.get(event.trainer.name)):
            examination.trained += event.episodes

    def on_chunk(self, trainer: Trainer, chunk: Chunk) -> None:
        if examination := self._examinations.get(trainer.name):
            examination.record.add(chunk)
            trainer.wants_stop |= examination.steps_left <= 0
            if self._looks[trainer].is_due(trainer.step):
                self._looks[trainer].last = trainer.step
                trainer.wants_stop |= examination.has_seen_enough()
