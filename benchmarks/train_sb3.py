"""Stable-Baselines3's side of speed.py, with RL Zoo's settings. It prints its result as `drillyard train` does."""

import argparse
import json
from statistics import fmean

from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env


def cartpole_zoo(seed: int) -> BaseAlgorithm:
    schedules = {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
    sizes = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
    return PPO("MlpPolicy", make_vec_env("CartPole-v1", 8), seed=seed, **sizes, **schedules)


def pendulum_zoo(seed: int) -> BaseAlgorithm:
    return SAC("MlpPolicy", "Pendulum-v1", seed=seed, learning_rate=1e-3)


def acrobot_zoo(seed: int) -> BaseAlgorithm:
    sizes = {"batch_size": 128, "buffer_size": 50_000, "learning_starts": 0, "train_freq": 4, "gradient_steps": -1}
    rates = {"learning_rate": 6.3e-4, "exploration_fraction": 0.12, "exploration_final_eps": 0.1}
    networks = {"target_update_interval": 250, "policy_kwargs": {"net_arch": [256, 256]}}
    return DQN("MlpPolicy", "Acrobot-v1", seed=seed, **sizes, **rates, **networks)


def main() -> None:
    models = {build.__name__: build for build in (cartpole_zoo, pendulum_zoo, acrobot_zoo)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", choices=models)
    parser.add_argument("steps", type=int)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--json", action="store_true", required=True)
    options = parser.parse_args()
    model = models[options.config](options.seed).learn(options.steps)
    score = fmean(episode["r"] for episode in model.ep_info_buffer)
    print(json.dumps({"steps": {options.config: model.num_timesteps}, "mean_rewards": {options.config: score}}))


if __name__ == "__main__":
    main()
