"""`trainer_type: auto`: settings chosen from what a behavior senses and does, under any that the user wrote."""

from collections.abc import Iterator
from typing import Any

from drillyard.config.behavior import BehaviorSettings, inherit
from drillyard.config.network import NetworkSettings
from drillyard.specs import BehaviorSpec

_FEWEST_STEPS_PER_AGENT = 16  # In each rollout. With fewer, returns lean almost wholly on an untrained critic.


def choices_for(spec: BehaviorSpec, agents: int, has_groups: bool) -> dict[str, Any]:
    """Small, frequent updates at first, held in check by KL. They grow larger and gentler as the run goes on."""
    inputs = sum(sensor.shape[0] for sensor in spec.observations if sensor.is_vector)
    has_images = any(sensor.is_image for sensor in spec.observations)
    buffer_size = max(256, 1 << (agents * _FEWEST_STEPS_PER_AGENT - 1).bit_length())
    return {
        "trainer_type": "poca" if has_groups else "ppo",
        "hyperparameters": {
            "buffer_size": buffer_size,
            "max_buffer_size": max(buffer_size, 8192),
            "batch_size": min(buffer_size // 4, 1024),
            "num_epoch": 8,
            "learning_rate": 1e-3 if has_images else 3e-3,
            "learning_rate_schedule": "adaptive",
            "target_kl": 0.03,
            "epsilon": 0.3,
            "epsilon_schedule": "linear",
            "beta": 0.003,
            "lambd": 0.9,
            "final_lambd": 0.98,
            "max_grad_norm": 1.0,
        },
        "network_settings": {
            "normalize": True,
            "hidden_units": 128 if inputs + spec.actions.encoded_size <= 128 else 256,
        },
        "reward_signals": {"extrinsic": {"reward_normalization": "return", "reward_clip": 100}},
        "time_horizon": 1000,
    }


def resolve(settings: BehaviorSettings, choices: dict[str, Any]) -> BehaviorSettings:
    written = settings.as_written()
    del written["trainer_type"]
    own, chosen = written.get("hyperparameters", {}), dict(choices["hyperparameters"])
    if "max_buffer_size" in chosen:  # A resumed run may be SAC's.
        if "buffer_size" in own or "batch_size" in own:  # It is then the size throughout.
            chosen["max_buffer_size"] = None
        if limit := own.get("buffer_size") or own.get("max_buffer_size"):
            chosen["buffer_size"] = min(chosen["buffer_size"], limit)
            chosen["batch_size"] = max(min(chosen["batch_size"], limit // 4), 1)
        if "lambd" in own or not own.get("max_buffer_size", chosen["max_buffer_size"]):
            chosen["final_lambd"] = None
    if "target_kl" in own and own["target_kl"] is None and chosen["learning_rate_schedule"] == "adaptive":
        chosen["learning_rate_schedule"] = "linear"
    network = inherit(choices, written)["network_settings"]  # A memory may come from the run that this starts from.
    if "batch_size" in own:
        chosen["buffer_size"] = max(chosen["buffer_size"], own["batch_size"])
    elif memory := NetworkSettings.model_validate(network).memory:
        sequences = max(chosen["batch_size"] // memory.sequence_length, 4)
        chosen["batch_size"] = sequences * memory.sequence_length
        chosen["buffer_size"] = max(chosen["buffer_size"], 2 * chosen["batch_size"])
    base = choices | {"hyperparameters": chosen}
    extrinsic = written.get("reward_signals", {"extrinsic": {}}).get("extrinsic")
    if len(settings.reward_signals) > 1 or extrinsic is None or "reward_normalization" in extrinsic:
        # Other signals' strengths are set against the game's own scale.
        base["reward_signals"] = {name: {} for name in settings.reward_signals}
    return BehaviorSettings.model_validate(inherit(base, written))


def describe(settings: BehaviorSettings, choices: dict[str, Any]) -> str:
    """What the chosen keys came to, with the user's own values where those won."""

    def pairs(chosen: dict[str, Any], final: dict[str, Any]) -> Iterator[str]:
        for key in [key for key in chosen if key in final]:
            yield from pairs(chosen[key], final[key]) if isinstance(chosen[key], dict) else [f"{key}: {final[key]}"]

    return ", ".join(pairs(choices, settings.as_written()))
