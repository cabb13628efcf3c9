"""Prints a digest of the weights that short seeded runs end with, one line for each algorithm and feature.

A change that is meant to leave learning alone must leave this output alone, on the same machine:

    python benchmarks/weights.py > before.txt    # then make the change
    python benchmarks/weights.py | diff before.txt -
"""

import hashlib
import logging
import sys
import tempfile
from pathlib import Path

import torch

import drillyard

ON = {"batch_size": 32, "buffer_size": 128}
OFF = {"batch_size": 32, "buffer_size": 400, "steps_per_update": 12, "buffer_init_steps": 64}
MEMORY = {"network_settings": {"hidden_units": 16, "memory": {"memory_size": 8, "sequence_length": 4}}}
SELF_PLAY = {"save_steps": 100, "team_change": 250, "swap_steps": 60, "window": 3}
SIGNALS = {"extrinsic": {}, "curiosity": {"strength": 0.1}, "ngu": {"strength": 0.1}}
GAIL = {"gail": {"demo_path": "builtin:pendulum", "use_vail": True}}
CLONING = {"demo_path": "builtin:pendulum", "samples_per_update": 64}
GOALS = {"tolerance": 0.5, "self_chosen_goals": {"candidates": 4}}
LESSON = {"behavior": "Match", "threshold": -9, "min_lesson_length": 200, "require_reset": True}
LESSONS = {
    "bonus": {"curriculum": [{"name": "a", "value": 0, "completion_criteria": LESSON}, {"name": "b", "value": 1}]}
}

# By name: the environment, the algorithm, its hyperparameters, and the behavior's other settings.
CASES = {
    "ppo": ("builtin:match", "ppo", ON, {}),
    "ppo, memory": ("builtin:remember", "ppo", ON, MEMORY),
    "ppo, camera": ("builtin:spot", "ppo", ON, {}),
    "ppo, late agents": ("builtin:latecomer", "ppo", ON, {}),
    "ppo, novelty": ("builtin:churn", "ppo", ON, {"reward_signals": SIGNALS}),
    "ppo, imitation": ("gym:Pendulum-v1", "ppo", ON, {"reward_signals": GAIL, "behavioral_cloning": CLONING}),
    "ppo, self-play": ("builtin:contest", "ppo", ON, {"self_play": SELF_PLAY}),
    "ppo, turns": ("pettingzoo:classic/tictactoe-v3", "ppo", ON, {"self_play": SELF_PLAY}),
    "ppo, evaluation": ("gym:CartPole-v1", "ppo", ON, {"evaluation": {"interval": 300, "episodes": 2}}),
    "auto": ("builtin:balance", "auto", {}, {}),
    "poca": ("builtin:sacrifice", "poca", ON, {}),
    "poca, memory": ("builtin:sacrifice", "poca", ON, MEMORY),
    "sac": ("builtin:match", "sac", OFF | {"n_steps": 2, "prioritized_replay": True}, {}),
    "sac, memory": ("builtin:remember", "sac", OFF | {"burn_in": 2, "n_steps": 2}, MEMORY),
    "sac, self-play": ("builtin:contest", "sac", OFF | {"save_replay_buffer": True}, {"self_play": SELF_PLAY}),
    "td3": ("gym:Pendulum-v1", "td3", OFF | {"dataset_interval": 250}, {"reward_signals": {"rnd": {}}}),
    "td3, own goals": ("builtin:maze", "td3", OFF | {"hindsight": GOALS}, {}),
    "dqn": ("gym:CartPole-v1", "dqn", OFF, {}),
    "dqn, hindsight": ("builtin:bits", "dqn", OFF | {"hindsight": {"tolerance": 0}, "prioritized_replay": True}, {}),
}


def digest(env, trainer, hyperparameters, own):
    """Of a run that is stopped halfway and resumed."""
    with tempfile.TemporaryDirectory() as folder:
        for max_steps in (700, 1200):
            behavior = {"trainer_type": trainer, "hyperparameters": hyperparameters, "max_steps": max_steps}
            behavior |= {"summary_freq": 330, "network_settings": {"hidden_units": 16, "normalize": True}} | own
            config = {"default_settings": behavior, "environment_parameters": LESSONS if env == "builtin:match" else {}}
            drillyard.train(config, env=env, results_dir=folder, seed=1, resume_or_start=True, torch_device="cpu")
        saved = [torch.load(path, weights_only=True)["tensors"] for path in sorted(Path(folder).rglob("checkpoint.pt"))]
    return hashlib.sha256(b"".join(each[name].numpy().tobytes() for each in saved for name in sorted(each))).hexdigest()


if __name__ == "__main__":
    logging.getLogger("drillyard").setLevel(logging.ERROR)
    for name in sys.argv[1:] or CASES:
        print(f"{name:20} {digest(*CASES[name])[:16]}", flush=True)
