"""Times Stable-Baselines3 and Drillyard with RL Zoo's settings, each as a whole process on one thread.

    python benchmarks/versus_sb3.py [cartpole] [pendulum] [acrobot] [--no-eager]

Needs stable-baselines3. Drillyard's compile cache is filled first. Exits with 1 if a target was missed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

CONFIGS = Path(__file__).parent / "configs"
# The steps, the training score that counts as having learned, and the target.
CASES = {"cartpole": (300_000, 450, 3.0), "pendulum": (20_000, -400, 1.5), "acrobot": (100_000, -120, 2.0)}


def train_sb3(case: str) -> None:
    from stable_baselines3 import DQN, PPO, SAC
    from stable_baselines3.common.env_util import make_vec_env

    if case == "cartpole":
        schedules = {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
        sizes = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
        model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 8), seed=1, device="cpu", **sizes, **schedules)
    elif case == "acrobot":
        sizes = {"batch_size": 128, "buffer_size": 50_000, "learning_starts": 0, "train_freq": 4, "gradient_steps": -1}
        rates = {"learning_rate": 6.3e-4, "exploration_fraction": 0.12, "exploration_final_eps": 0.1}
        rest = {"target_update_interval": 250, "policy_kwargs": {"net_arch": [256, 256]}}
        model = DQN("MlpPolicy", "Acrobot-v1", seed=1, device="cpu", **sizes, **rates, **rest)
    else:
        model = SAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, seed=1, device="cpu")
    model.learn(CASES[case][0])
    print(json.dumps({"mean_rewards": {case: fmean(episode["r"] for episode in model.ep_info_buffer)}}))


def timed(command: list[str]) -> tuple[float, float]:
    """Seconds, and the mean of the last 100 training episodes."""
    with tempfile.TemporaryDirectory() as folder:
        started, environment = time.perf_counter(), os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run([sys.executable, *command], cwd=folder, env=environment, capture_output=True, check=True)
        (score,) = json.loads(done.stdout)["mean_rewards"].values()
        return time.perf_counter() - started, score


def compare(case: str, with_eager: bool) -> bool:
    _, least_score, target = CASES[case]
    ours = ["-m", "drillyard", "train", str(CONFIGS.absolute() / f"{case}_zoo.yaml"), "--json", "--torch-threads", "1"]
    timed([*ours, "--torch-compile", "always", "--set", "default_settings.max_steps=2000"])
    runs = {
        "sb3": timed([str(Path(__file__).absolute()), "--sb3", case]),
        "warm": timed([*ours, "--torch-compile", "always"]),
    }
    if with_eager:
        runs["eager"] = timed([*ours, "--torch-compile", "never"])
    for name, (seconds, score) in runs.items():
        print(f"{case:<10}{name:<7}{seconds:7.1f} s  {runs['sb3'][0] / seconds:5.2f}x  score {score:.1f}", flush=True)
    return runs["sb3"][0] / runs["warm"][0] >= target and all(score >= least_score for _, score in runs.values())


if __name__ == "__main__":
    if sys.argv[1:2] == ["--sb3"]:
        train_sb3(sys.argv[2])
    else:
        named = [word for word in sys.argv[1:] if word != "--no-eager"]
        sys.exit(False in [compare(case, "--no-eager" not in sys.argv) for case in named or CASES])
