"""Ways to read and continue stored runs. The working directory is a copy of one release's folder."""

import json
from pathlib import Path

import numpy as np
import torch

import drillyard


def original(path):
    """Where the repository has this file of the copy."""
    return Path(__file__).parent / Path.cwd().name / path


def behavior_folder(run):
    (statistics,) = Path("runs", run).glob("*/statistics.jsonl")
    return statistics.parent


def assert_acts_as_stored(source, run):
    policy = drillyard.load_policy(source, deterministic=True)
    with np.load(original(f"actions/{run}.npz")) as stored:
        keys = {name.partition(".")[2]: stored[name] for name in stored if name.startswith("observation.")}
        for row, expected in enumerate(stored["actions"]):
            observation = {key: keys[key][row] for key in keys} or stored["observation"][row]
            if "probabilities" in stored:  # A few choices alone could agree by chance.
                chances = np.hstack(policy.probabilities(observation))
                np.testing.assert_allclose(chances, stored["probabilities"][row], atol=1e-4)
            action = policy.act(observation)
            np.testing.assert_allclose(
                np.hstack(action if isinstance(action, tuple) else [action]), expected, atol=1e-5
            )


def resume(run, max_steps, **settings):
    """With the saved config. Returns the step that it ends at."""
    behavior = behavior_folder(run).name
    overrides = {f"behaviors.{behavior}.{key}": value for key, value in {"max_steps": max_steps, **settings}.items()}
    return drillyard.train(f"runs/{run}/configuration.yaml", resume=True, overrides=overrides).steps[behavior]


def summaries(run):
    return [json.loads(line) for line in (behavior_folder(run) / "statistics.jsonl").read_bytes().splitlines()]


def tensors_in(content):
    if isinstance(content, dict):
        content = list(content.values())
    if isinstance(content, list | tuple):
        return [tensor for part in content for tensor in tensors_in(part)]
    return [content] if isinstance(content, torch.Tensor) else []


def assert_saved_again(run, tensors):
    """By value, in any torch file that was written since, so that names and places may change."""
    files = [path for path in behavior_folder(run).rglob("*.pt") if not is_as_stored(path)]
    saved = tensors_in([torch.load(path, weights_only=True) for path in files])
    assert tensors
    for tensor in tensors:
        assert any(torch.equal(tensor, other) for other in saved)


def is_as_stored(path):
    return original(path).exists() and original(path).read_bytes() == path.read_bytes()
