"""All that a run does besides playing and learning. To add to it, subclass `Hook` in a new file and list it here.

No hook knows another. They read the session and its trainers, and tell each other things by events.
"""

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from drillyard.acting.collector import Progress
from drillyard.acting.episodes import Episode
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.experience.chunk import Chunk
from drillyard.run.trainer import Trainer

if TYPE_CHECKING:
    from drillyard.run.loop import Session

# Modules of this package. They are called in this order, and `on_end` in the reverse one.
HOOKS = (
    "reporting:Tracking",
    "curriculum:Curriculum",
    "league:League",
    "evaluation:PeriodicEvaluation",
    "speed:Timing",
    "revisions:Revisions",
    "reporting:Summaries",
    "datasets:Datasets",
    "saving:Saving",
    "judging:Judging",
    "diagnostics:Diagnostics",
    "speed:Waiting",
    "reporting:LiveView",
)


class Scored(NamedTuple):
    """An event: episodes of the present task that began together, and whose turn in the fair order has come."""

    trainer: Trainer
    began: int  # The trainer's step.
    episodes: list[Episode]
    progress: Progress


class SummaryDue(NamedTuple):
    """An event: the last chance to add a statistic to this period."""

    trainer: Trainer


class Saved(NamedTuple):
    """An event: the checkpoint is on disk, so what is too large for it may be written beside it."""

    trainer: Trainer


class GameTimed(NamedTuple):
    """An event: the game's speed is known, before a replay learner's first update."""

    step_ms: float


class GameChanged(NamedTuple):
    """An event: the resumed policy no longer scores what it did."""

    trainer: Trainer


class Hook:
    """Each run builds one of each before its game starts. Every method is called from the loop's own thread."""

    needs_learning: ClassVar[bool] = True  # If so, it is left out with --inference.

    def __init__(self, session: "Session") -> None:
        self.session, self.context = session, session.context
        self.trainers = session.trainers  # By behavior. It grows as behaviors appear.

    def on_trainer(self, trainer: Trainer) -> None:
        """A behavior has appeared, and has its starting weights. On a resume, `trainer.resumed` is its checkpoint."""

    def on_revised(self, trainer: Trainer) -> None:
        """It has other settings now, and perhaps a new optimizer and actor."""

    def on_event(self, event: Any) -> None:
        """One of `ExperienceSource.receive`, before its steps are counted, or one that a hook has emitted."""

    def on_chunk(self, trainer: Trainer, chunk: Chunk) -> None:
        """Experience on its way to the optimizer. experience/chunk.py lists its columns."""

    def on_update(self, trainer: Trainer) -> None:
        """Once for each update, when the policy has its weights."""

    def before_send(self) -> None:
        """The last chance to change what the game is told in this step."""

    def after_send(self) -> None:
        """The game is stepping, so work here costs the least. Also called a few times a second while it is silent."""

    def on_checkpoint(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        """Adds plain values to `checkpoint.state`, or to `run_state` if they span behaviors. Also for a best model.

        After a resume, `on_trainer` finds them in `trainer.resumed.state`, or in `context.start.run_state`.
        """

    def on_end(self) -> None:
        """The run has ended, also if it failed or no behavior ever appeared."""
