"""Whether a trained SAC run keeps its score when it is stopped and resumed, with a saved buffer and without.

    python benchmarks/resume.py

Exits with 1 if a score falls by more than 5%.
"""

import logging
import shutil
import sys
import tempfile
from pathlib import Path

import drillyard

CONFIG = Path(__file__).parent / "configs" / "ball_sac.yaml"


def train_to(steps: int, run: Path, keeps_buffer: bool) -> float:
    own = {"max_steps": steps, "hyperparameters.save_replay_buffer": keeps_buffer}
    overrides = {f"behaviors.Balance.{key}": value for key, value in own.items()}
    where = {"results_dir": run.parent, "run_id": run.name, "resume_or_start": True}
    drillyard.train(CONFIG, env="builtin:balance", overrides=overrides, seed=1, **where)
    return drillyard.evaluate(run, episodes=48).mean


def main() -> None:
    logging.getLogger("drillyard").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        before, lowest = train_to(70_000, first := Path(scratch, "first"), keeps_buffer=True), []
        for keeps_buffer in (True, False):
            run = shutil.copytree(first, Path(scratch, str(keeps_buffer)))
            after = [train_to(70_000 + more, run, keeps_buffer) for more in (12_000, 32_000)]
            print(f"saved buffer: {keeps_buffer}; {before:.2f}, then {after[0]:.2f} and {after[1]:.2f}", flush=True)
            lowest.append(min(after))
    sys.exit(min(lowest) < 0.95 * before)


if __name__ == "__main__":
    main()
