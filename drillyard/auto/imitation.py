"""What `demo_path` and `imitate` come to, as settings of cloning and GAIL. Those that the user wrote stay."""

from typing import Any

from drillyard.config.behavior import BehaviorSettings, CloningSettings
from drillyard.config.signals import GAILSettings

_HEAD_START_STEPS = 10_000  # Of cloning, where the demonstrations are only to help it win.
_EVEN_WEIGHT = 0.25  # Of cloning in SAC's loss, at an `imitate` of 0.5.
_GAIL_STRENGTH = 0.05  # Of standardized rewards, whose sums are then about a tenth of the largest value.
_ROLLOUT_SAMPLES = 2048


def cloning_weight(imitate: float, step: int) -> float:
    """SAC clones in its own loss, since a second Adam would pull against its first until the actor saturates."""
    return max(_EVEN_WEIGHT * imitate / max(1 - imitate, 0.1), 1 - step / _HEAD_START_STEPS)


def with_imitation(settings: BehaviorSettings) -> BehaviorSettings:
    """Cloning teaches the recorded actions, and GAIL draws the agent back to the states that were recorded."""
    path, share = settings.demo_path, settings.imitate
    if not path:
        return settings
    changes: dict[str, Any] = {}
    if not settings.behavioral_cloning and settings.trainer_type != "sac":
        weight = {"strength": 2 * share} if share else {"steps": _HEAD_START_STEPS}
        samples = settings.hyperparameters.batch_size if settings.replay else _ROLLOUT_SAMPLES
        own = {"demo_path": path, "num_epoch": 1, "samples_per_update": samples}
        changes["behavioral_cloning"] = CloningSettings.model_validate(own | weight)
    if share and "gail" not in settings.reward_signals:
        signals = {
            name: own.model_copy(update={"strength": (1 - share) * own.strength})
            for name, own in settings.reward_signals.items()
        }
        # Standardized, it pays neither for staying alive nor for ending soon.
        form = {
            "reward_form": "neutral",
            "reward_normalization": "standard",
            "strength": _GAIL_STRENGTH * share**2,
            "gradient_penalty": 0,
        }
        network = {"network_settings": {"normalize": True, "hidden_units": 64}, "gamma": 0.9}
        changes["reward_signals"] = signals | {
            "gail": GAILSettings.model_validate({"demo_path": path} | form | network)
        }
    return settings.model_copy(update=changes)
