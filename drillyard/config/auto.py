"""`trainer_type: auto`: settings chosen from what a behavior senses and does, under any that the user wrote."""

from collections.abc import Iterator
from typing import Any

from drillyard.config.behavior import BehaviorSettings, inherit
from drillyard.specs import BehaviorSpec

_FEWEST_STEPS_PER_AGENT = 16  # In each rollout. With fewer, returns lean almost wholly on an untrained critic.


def choices_for(spec: BehaviorSpec, agents: int, has_groups: bool) -> dict[str, Any]:
    """Small, frequent updates at first, held in check by KL. They grow larger and gentler as the run goes on."""
    inputs = sum(sensor.shape[0] for sensor in spec.observations if sensor.is_vector)
    sides = [min(sensor.shape[1:]) for sensor in spec.observations if sensor.is_image]
    buffer_size = max(256, 1 << (agents * _FEWEST_STEPS_PER_AGENT - 1).bit_length())
    side = min(sides, default=20)
    return {
        "trainer_type": "poca" if has_groups else "ppo",
        "hyperparameters": {
            "buffer_size": buffer_size,
            "max_buffer_size": max(buffer_size, 8192),
            "batch_size": min(buffer_size // 4, 1024),
            "num_epoch": 8,
            "learning_rate": 1e-3 if sides else 3e-3,
            "learning_rate_schedule": "adaptive",
            "target_kl": 0.03,
            "epsilon": 0.3,
            "epsilon_schedule": "linear",
            "beta": 0.003,
            "lambd": 0.9,
            "max_grad_norm": 1.0,
        },
        "network_settings": {
            "normalize": True,
            "hidden_units": 128 if inputs + spec.actions.encoded_size <= 128 else 256,
            "vis_encode_type": "simple" if side >= 20 else "match3" if side >= 5 else "fully_connected",
        },
        "reward_signals": {"extrinsic": {"reward_normalization": "return", "reward_clip": 100}},
        "time_horizon": 1000,
    }


def resolve(settings: BehaviorSettings, choices: dict[str, Any]) -> BehaviorSettings:
    written = settings.as_written()
    del written["trainer_type"]
    own, chosen = written.get("hyperparameters", {}), dict(choices["hyperparameters"])
    if (
        "buffer_size" in own and "max_buffer_size" in chosen
    ):  # It is then the size throughout, and batches must fit in it.
        chosen |= {"max_buffer_size": None, "batch_size": max(min(chosen["batch_size"], own["buffer_size"] // 4), 1)}
    elif "batch_size" in own:
        chosen["buffer_size"] = max(chosen["buffer_size"], own["batch_size"])
    if "batch_size" not in own and (memory := settings.network_settings.memory):
        chosen["batch_size"] = max(chosen["batch_size"], 4 * memory.sequence_length)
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
