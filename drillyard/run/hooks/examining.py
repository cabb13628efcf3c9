"""Shows the doctor's brief training to its examinations, and ends it when they have seen enough."""

from typing import Any

from drillyard.diagnosis.examination import Examination
from drillyard.experience.chunk import Chunk
from drillyard.run.hooks import Hook
from drillyard.run.trainer import Interval, Trainer

_LOOK_STEPS = 1000


class Examining(Hook):
    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self.examinations: dict[str, Examination] = {}
        self._looks: dict[Trainer, Interval] = {}

    def on_trainer(self, trainer: Trainer) -> None:
        self._looks[trainer] = Interval(_LOOK_STEPS, 0)
        trainer.wants_stop = trainer.name not in self.examinations or not self.examinations[trainer.name].wants_training

    def on_chunk(self, trainer: Trainer, chunk: Chunk) -> None:
        if examination := self.examinations.get(trainer.name):
            examination.record.add(chunk)
            trainer.wants_stop |= examination.steps_left <= 0
            if self._looks[trainer].is_due(trainer.step):
                self._looks[trainer].last = trainer.step
                trainer.wants_stop |= examination.has_seen_enough()
