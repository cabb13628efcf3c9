"""A player's `ball` through `unity_vector_env`: its speed, and what Stable-Baselines3 learns and exports from it."""

import argparse
import subprocess
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from common import HERE, Figures, add_arguments, record

import drillyard

SCENE = ["--scene", "ball"]
EPISODES = 60


def vector_speed(options: argparse.Namespace, seed: int, _: Path) -> Figures:
    steps, rng = options.steps or 120_000, np.random.default_rng(seed)
    with closing(drillyard.unity_vector_env(options.player, env_args=SCENE, seed=seed)) as env:
        env.reset()
        started = time.perf_counter()
        for _step in range(steps // env.num_envs):
            env.step(rng.uniform(-1, 1, env.action_space.shape))
        ours = steps / (time.perf_counter() - started)
    command = [options.other, HERE / "step_mlagents_envs.py", str(steps), options.player.absolute(), *SCENE]
    theirs = float(subprocess.check_output(command).split()[-1])
    return {"Times as fast": ours / theirs, "Agent steps a second": [ours, theirs]}


def sb3(name: str, options: argparse.Namespace, seed: int, folder: Path) -> Figures:
    """Both scores are of sampled actions: in Stable-Baselines3, and from the exported file in the player alone."""
    import torch
    from stable_baselines3 import PPO, SAC
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

    torch.set_num_threads(1)
    with closing(drillyard.unity_vector_env(options.player, env_args=SCENE, seed=seed)) as scene:
        env = VecNormalize(VecMonitor(scene.to_sb3()))
        own = {"n_steps": 256, "batch_size": 256} if name == "ppo" else {"gradient_steps": 2, "learning_rate": 1e-3}
        model = (PPO if name == "ppo" else SAC)(
            "MlpPolicy", env, seed=seed, policy_kwargs={"net_arch": [64, 64]}, **own
        )
        model.learn(options.steps or 100_000).save(folder / "Ball.zip")
        env.training = False
        score, _ = evaluate_policy(model, env, EPISODES, deterministic=False)
    (exported,) = drillyard.export_onnx(folder / "Ball.zip", normalization=env).values()
    played = subprocess.check_output(
        [options.player.absolute(), *SCENE, "--onnx", exported, "--episodes", str(EPISODES)]
    )
    return {"Steps": model.num_timesteps, "Score": [float(score), float(played)]}


def main() -> None:
    cases = {"vector_speed": vector_speed, "sb3_ppo": partial(sb3, "ppo"), "sb3_sac": partial(sb3, "sac")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--player", type=Path, required=True, help="a stand-in that also plays a model, with --onnx")
    parser.add_argument("--other", help="for vector_speed: the Python that has mlagents_envs 1.1.0")
    add_arguments(parser, cases, seeds=3)
    options = parser.parse_args()
    if "vector_speed" in options.cases and not options.other:
        parser.error("vector_speed needs --other")
    for name in options.cases:
        record(name.partition("_")[0] + "_interface", name, {"scene": "ball"}, partial(cases[name], options), options)


if __name__ == "__main__":
    main()
