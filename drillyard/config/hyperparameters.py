"""`hyperparameters`, which differ by algorithm."""

from typing import Any, Literal

from drillyard.config.base import Float, Int, Settings, setting

Schedule = Literal["linear", "constant"]


class Hyperparameters(Settings):
    batch_size: Int = setting(1024, "Agent steps in each gradient step.", gt=0)
    buffer_size: Int = setting(10240, "Agent steps collected for each update.", gt=0)
    learning_rate: Float = setting(3e-4, "Adam's step size.", ge=0)
    learning_rate_schedule: Schedule = setting("linear", "`linear` falls to 1e-10 at `max_steps`.")
    max_grad_norm: Float | None = setting(None, "Scale each gradient down to at most this norm.", gt=0)


class OnPolicyHyperparameters(Hyperparameters):
    beta: Float = setting(0.005, "Weight of the entropy bonus.", ge=0)
    epsilon: Float = setting(0.2, "How far the probability ratio may move before it is clipped.", gt=0)
    lambd: Float = setting(0.95, "Trace decay of the returns.", ge=0, le=1)
    num_epoch: Int = setting(3, "Passes over the buffer in each update.", gt=0)
    beta_schedule: Schedule = setting("linear", "`linear` ends at 1e-5. Follows `learning_rate_schedule`.")
    epsilon_schedule: Schedule = setting("linear", "`linear` ends at 0.1. Follows `learning_rate_schedule`.")
    ratio: Literal["per_action", "joint"] = setting(
        "per_action", "Clip a ratio for each continuous action and branch, or one for the whole action."
    )

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        if data.get("learning_rate_schedule") == "constant":
            for key in ("beta_schedule", "epsilon_schedule"):
                data[key] = data.get(key) or "constant"
        return data


class PPOHyperparameters(OnPolicyHyperparameters):
    shared_critic: bool = setting(False, "Put the value heads on the actor's body.")


class POCAHyperparameters(OnPolicyHyperparameters):
    pass


class SACHyperparameters(Hyperparameters):
    batch_size: Int = setting(128, "Agent steps in each gradient step.", gt=0)
    buffer_size: Int = setting(50000, "Records that the replay buffer holds.", gt=0)
    learning_rate_schedule: Schedule = setting("constant", "`linear` falls to 1e-10 at `max_steps`.")
    buffer_init_steps: Int = setting(0, "Agent steps collected before the first update.", ge=0)
    tau: Float = setting(0.005, "How far the target critics move after each update.", gt=0, le=1)
    steps_per_update: Float = setting(1.0, "Agent steps for each gradient step.", gt=0)
    save_replay_buffer: bool = setting(False, "Save the buffer with each checkpoint, and load it on resume.")
    init_entcoef: Float = setting(1.0, "The starting value of every entropy coefficient.", gt=0)
    reward_signal_steps_per_update: Float = setting(
        1.0, "Agent steps for each update of the reward signals. Follows `steps_per_update`.", gt=0
    )

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        if data.get("reward_signal_steps_per_update") is None:
            data["reward_signal_steps_per_update"] = data.get("steps_per_update")
        return data


HYPERPARAMETERS: dict[str, type[Hyperparameters]] = {
    "ppo": PPOHyperparameters,
    "sac": SACHyperparameters,
    "poca": POCAHyperparameters,
}
