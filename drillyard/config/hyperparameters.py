"""`hyperparameters`, which differ by algorithm."""

from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from drillyard.config.base import Float, Int, Settings, setting

Schedule = Literal["linear", "constant"]


class Hyperparameters(Settings):
    # Whether continuous actions pass through tanh, with a deviation that depends on the state, or are clipped.
    squashes_actions: ClassVar[bool] = False

    batch_size: Int = setting(1024, "Agent steps in each gradient step.", gt=0)
    buffer_size: Int = setting(10240, "Agent steps collected for each update.", gt=0)
    learning_rate: Float = setting(3e-4, "Adam's step size.", ge=0)
    learning_rate_schedule: Schedule = setting("linear", "`linear` falls to 1e-10 at `max_steps`.")
    max_grad_norm: Float | None = setting(None, "Scale each gradient down to at most this norm.", gt=0)


class OnPolicyHyperparameters(Hyperparameters):
    learning_rate_schedule: Literal["linear", "constant", "adaptive"] = setting(  # type: ignore[assignment]
        "linear",
        "`linear` falls to 1e-10 at `max_steps`. `adaptive` does too, scaled to aim at `target_kl`.",
    )
    target_kl: Float | None = setting(None, "End an update early once the policy has moved well beyond this.", gt=0)
    max_buffer_size: Int | None = setting(
        None, "Lets the buffer double, up to this size, as the run gets longer. Batches grow by the root.", gt=0
    )
    final_lambd: Float | None = setting(
        None, "What `lambd` moves to as the buffer grows to `max_buffer_size`.", ge=0, le=1
    )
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

    @model_validator(mode="after")
    def _adapts_to_a_target(self) -> Self:
        if self.learning_rate_schedule == "adaptive" and self.target_kl is None:
            raise ValueError("an adaptive learning rate needs target_kl to aim at. 0.02 is usual")
        if self.final_lambd is not None and self.max_buffer_size is None:
            raise ValueError("final_lambd is reached as the buffer grows, so it needs max_buffer_size")
        return self


class PPOHyperparameters(OnPolicyHyperparameters):
    shared_critic: bool = setting(False, "Put the value heads on the actor's body.")


class POCAHyperparameters(OnPolicyHyperparameters):
    pass


class PrioritizedReplaySettings(Settings):
    alpha: Float = setting(0.6, "Transitions are drawn in proportion to their error to this power.", ge=0, le=1)
    beta: Float = setting(0.4, "How much of the resulting bias is corrected. It rises to 1 at `max_steps`.", ge=0, le=1)


class OffPolicyHyperparameters(Hyperparameters):
    batch_size: Int = setting(128, "Agent steps in each gradient step.", gt=0)
    buffer_size: Int = setting(50000, "Records that the replay buffer holds.", gt=0)
    learning_rate_schedule: Schedule = setting("constant", "`linear` falls to 1e-10 at `max_steps`.")
    buffer_init_steps: Int = setting(0, "Agent steps collected before the first update.", ge=0)
    tau: Float = setting(0.005, "How far the target networks move after each update.", gt=0, le=1)
    steps_per_update: Float = setting(1.0, "Agent steps for each gradient step.", gt=0)
    reward_signal_steps_per_update: Float = setting(
        1.0, "Agent steps for each update of the reward signals. Follows `steps_per_update`.", gt=0
    )
    save_replay_buffer: bool = setting(False, "Save the buffer with each checkpoint, and load it on resume.")
    n_steps: Int = setting(1, "Real rewards in each target before it is bootstrapped.", gt=0, le=1000)
    burn_in: Int = setting(0, "With memory: steps before each sequence that only warm up its stored state.", ge=0)
    prioritized_replay: PrioritizedReplaySettings | None = setting(
        None, "Draw the transitions with large errors more often. `true` takes the defaults."
    )

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        if data.get("reward_signal_steps_per_update") is None:
            data["reward_signal_steps_per_update"] = data.get("steps_per_update")
        if isinstance(data.get("prioritized_replay"), bool):
            data["prioritized_replay"] = {} if data["prioritized_replay"] else None
        return data


class SACHyperparameters(OffPolicyHyperparameters):
    squashes_actions = True

    init_entcoef: Float = setting(1.0, "The starting value of every entropy coefficient.", gt=0)
    continuous_target_entropy_scale: Float = setting(
        1.0, "The continuous actions' target entropy is minus this times their number.", gt=-0.68
    )
    discrete_target_entropy_scale: Float = setting(
        0.2, "A branch's target entropy is this times the logarithm of its allowed choices.", ge=0, lt=1
    )
    critic_layer_norm: bool = setting(False, "Layer normalization in the critics, whether or not the actor has it.")


HYPERPARAMETERS: dict[str, type[Hyperparameters]] = {
    "ppo": PPOHyperparameters,
    "sac": SACHyperparameters,
    "poca": POCAHyperparameters,
    "auto": POCAHyperparameters,  # The keys that suit both of its algorithms.
}
