"""Stable-Baselines3's and SBX's side of speed.py, with RL Zoo's settings, and the limit: random actions, no learning.

It prints its result as `drillyard train` does.
"""

import argparse
import json
from importlib import import_module
from statistics import fmean
from typing import Any

import gymnasium

ENVIRONMENTS = {"cartpole_zoo": "CartPole-v1", "pendulum_zoo": "Pendulum-v1", "acrobot_zoo": "Acrobot-v1"}


def build(library: Any, config: str, seed: int) -> Any:
    from stable_baselines3.common.env_util import make_vec_env

    env = ENVIRONMENTS[config]
    if config == "cartpole_zoo":
        schedules = {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
        sizes = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
        return library.PPO("MlpPolicy", make_vec_env(env, 8), seed=seed, **sizes, **schedules)
    if config == "pendulum_zoo":
        return library.SAC("MlpPolicy", env, seed=seed, learning_rate=1e-3)
    sizes = {"batch_size": 128, "buffer_size": 50_000, "learning_starts": 0, "train_freq": 4, "gradient_steps": 4}
    rates = {"learning_rate": 6.3e-4, "exploration_fraction": 0.12, "exploration_final_eps": 0.1}
    networks = {"target_update_interval": 250, "policy_kwargs": {"net_arch": [256, 256]}}
    return library.DQN("MlpPolicy", env, seed=seed, **sizes, **rates, **networks)


def play_at_random(config: str, steps: int, seed: int) -> float:
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make(ENVIRONMENTS[config]))
    env.reset(seed=seed)
    env.action_space.seed(seed)
    for _ in range(steps):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    return fmean(env.return_queue)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=("stable_baselines3", "sbx", "random"))
    parser.add_argument("config", choices=ENVIRONMENTS)
    parser.add_argument("steps", type=int)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--json", action="store_true", required=True)
    options = parser.parse_args()
    if options.library == "random":
        steps, score = options.steps, play_at_random(options.config, options.steps, options.seed)
    else:
        model = build(import_module(options.library), options.config, options.seed).learn(options.steps)
        steps, score = model.num_timesteps, fmean(episode["r"] for episode in model.ep_info_buffer)
    print(json.dumps({"steps": {options.config: steps}, "mean_rewards": {options.config: score}}))


if __name__ == "__main__":
    main()
