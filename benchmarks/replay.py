"""What drawing and gathering a batch costs as the replay buffer grows, and what a row takes beside its data.

    python benchmarks/replay.py

Exits with 1 if a million rows cost more than twice as much as 100,000, or a row's overhead is above 48 bytes.
"""

import sys
import timeit

import numpy as np
import torch

from drillyard.config.behavior import BehaviorSettings
from drillyard.experience.chunk import row_bytes
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec
from drillyard.trainers.optimizer import Setup
from drillyard.trainers.sac import SAC

SPEC = BehaviorSpec((ObservationSpec("x", (8,)),), ActionSpec(2))
DATA, BATCH, EPISODE = ("obs_0", "continuous", "reward"), 64, 100


def measure(rows: int, prioritized: bool) -> tuple[float, float]:
    """Seconds for a batch, and bytes beside the data for a row."""
    own = {"buffer_size": rows, "prioritized_replay": prioritized}
    settings = BehaviorSettings.model_validate({"trainer_type": "sac", "hyperparameters": own})
    rng = np.random.default_rng(0)
    sac = SAC(Setup(SPEC, settings, torch.device("cpu"), rng, lambda *_: None))
    replay, columns = sac.replay, sac.replay.table.columns
    for name, column in columns.items():
        column[:] = rng.random(column.shape) if name in DATA else 0
    columns["next"][:] = np.where(np.arange(rows) % EPISODE < EPISODE - 1, np.arange(rows) + 1, -1)
    replay.table.written = rows
    replay.loaded()

    def draw() -> None:
        starts, _ = replay.draw(BATCH, 0)
        sample = sac.sampler.sample(columns, starts)
        assert len(sample.batch.observations + sample.later.observations) == 2
        replay.set_errors(starts, sample.batch["continuous"][:, 0].numpy())

    data = row_bytes({name: replay.table.layout[name] for name in DATA})
    return min(timeit.repeat(draw, number=500, repeat=5)) / 500, SAC.buffer_bytes(SPEC, settings) / rows - data


def main() -> None:
    torch.set_num_threads(1)
    has_missed = False
    for prioritized in (False, True):
        (small, _), (large, overhead) = measure(100_000, prioritized), measure(1_000_000, prioritized)
        kind = "prioritized" if prioritized else "uniform"
        print(
            f"{kind:<12}{small * 1e6:5.0f} us, {large * 1e6:5.0f} us: {large / small:.2f}x; {overhead:.0f} bytes a row"
        )
        has_missed |= large > 2 * small or overhead > 48
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
