"""What an explorer produces: its replay buffer as a data set, and a picture of what it finds novel."""

import io
import logging
from typing import Any

import numpy as np
from PIL import Image

from drillyard.checkpoints.store import Store
from drillyard.demos.demo_sources import write_dataset
from drillyard.experience.chunk import observation_column
from drillyard.metrics.writers import TensorBoardWriter
from drillyard.run.hooks import Hook
from drillyard.run.trainer import Interval, Trainer
from drillyard.system.files import write_atomically
from drillyard.trainers.off_policy import OffPolicyOptimizer

log = logging.getLogger(__name__)

GRID_SIDE = 10


class Datasets(Hook):
    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._intervals: dict[Trainer, Interval] = {}

    def on_trainer(self, trainer: Trainer) -> None:
        if trainer.settings.replay and (steps := trainer.settings.replay.dataset_interval):
            self._intervals[trainer] = Interval(steps, trainer.step)
            trainer.deadlines.append(self._intervals[trainer])

    def after_send(self) -> None:
        for trainer, interval in self._intervals.items():
            if interval.is_due(trainer.step):
                interval.last = trainer.step
                with self.context.interrupts.shielded():
                    _save(trainer, self.context.store)

    def on_end(self) -> None:
        for trainer, interval in self._intervals.items():
            if trainer.step > interval.last:
                _save(trainer, self.context.store)


def _save(trainer: Trainer, store: Store) -> None:
    trainer.join()
    optimizer = trainer.optimizer
    assert isinstance(optimizer, OffPolicyOptimizer)
    if not len(table := optimizer.replay.table):
        return
    write_dataset(table, trainer.name, trainer.spec, path := store.claim(trainer.name, f"dataset-{trainer.step}.npz"))
    log.info(f"Saved {len(table):,} records as {path}")
    if table.written >= min(trainer.step // 2, table.capacity):  # Not while a resumed run refills an emptied buffer.
        _prune(store, trainer.name, trainer.step, trainer.settings.keep_checkpoints)
    camera = next((index for index, sensor in enumerate(trainer.spec.observations) if sensor.is_image), None)
    if camera is not None and "rnd" in optimizer.signals.names:
        novelty = optimizer.signals.novelty(table.columns, np.arange(len(table)), optimizer.setup.device)
        picture = Image.fromarray(novelty_grid(table.columns[observation_column(camera)], novelty))
        png = io.BytesIO()
        picture.save(png, "PNG")
        write_atomically(store.claim(trainer.name, f"novelty-{trainer.step}.png"), png.getvalue())
        for writer in trainer.statistics.writers:
            if isinstance(writer, TensorBoardWriter):
                writer.write_image("Exploration/Least to Most Novel", png.getvalue(), picture.size, trainer.step)


def novelty_grid(frames: np.ndarray, novelty: np.ndarray) -> np.ndarray:
    """RGB bytes: frames at evenly spaced ranks, row by row from the least novel. Of a stack, the newest is shown."""
    ranks = np.linspace(0, len(novelty) - 1, GRID_SIDE**2).round().astype(np.int64)
    chosen = frames[np.argsort(novelty, kind="stable")[ranks]]
    if chosen.dtype != np.uint8:
        chosen = (chosen.clip(0, 1) * 255).round().astype(np.uint8)
    chosen = chosen[:, -3:] if chosen.shape[1] % 3 == 0 else chosen[:, -1:].repeat(3, 1)
    height, width = chosen.shape[2:]
    tiles = chosen.reshape(GRID_SIDE, GRID_SIDE, 3, height, width).transpose(0, 3, 1, 4, 2)
    return tiles.reshape(GRID_SIDE * height, GRID_SIDE * width, 3)


def _prune(store: Store, behavior: str, latest: int, keep: int) -> None:
    """Each holds the whole buffer, so a night of them could fill the disk."""
    by_step = {
        int(path.stem.removeprefix("dataset-")): path for path in store.manifest.files(behavior, "dataset-*.npz")
    }
    for step in sorted(step for step in by_step if step <= latest)[:-keep] if keep > 0 else ():
        store.remove(behavior, by_step[step])
