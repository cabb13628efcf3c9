"""Each `trainer_type` and its `hyperparameters`. They lie here, so that a config is checked without loading torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from drillyard.config.base import Float, Int, Settings, setting
from drillyard.config.hindsight import HindsightSettings
from drillyard.errors import suggest
from drillyard.system.plugins import import_object

Schedule = Literal["linear", "constant"]
# How an actor's outputs become actions. `clipped` and `squashed` sample them, and bound the continuous ones by clipping
# or by tanh. `greedy` takes the largest output of each branch, and tanh of the continuous outputs.
PolicyKind = Literal["clipped", "squashed", "greedy"]

AUTO = "auto"  # Stands for a row that is chosen when the behavior first reports. See auto.py.
_STEPS_PER_BUFFER = 32


class Hyperparameters(Settings):
    policy_kind: ClassVar[PolicyKind] = "clipped"

    batch_size: Int = setting(1024, "Agent steps in each gradient step.", gt=0)
    buffer_size: Int = setting(10240, "Agent steps collected for each update.", gt=0)
    learning_rate: Float = setting(3e-4, "Adam's step size.", ge=0)
    learning_rate_schedule: Schedule = setting("linear", "`linear` falls to 1e-10 at `max_steps`.")
    max_grad_norm: Float | None = setting(None, "Scale each gradient down to at most this norm.", gt=0)
    weight_decay: Float = setting(
        0.0, "Each step shrinks the layers' weights by this times the learning rate.", ge=0, le=10
    )


class MixingSettings(Settings):
    entropy: Float = setting(0.2, "A further entropy bonus for choices, as the mean over the action's parts.", ge=0)
    entropy_steps: Int = setting(100000, "That bonus is divided by the root of 1 + step / this.", gt=0)
    pull: Float = setting(1.0, "Weight of the KL divergence from the policy's own moving average.", ge=0)
    average_span: Float = setting(0.08, "The share of the run that the average, which is the model, spans.", gt=0, le=1)


class OnPolicyHyperparameters(Hyperparameters):
    learning_rate_schedule: Literal["linear", "constant", "adaptive"] = setting(  # type: ignore[assignment]
        "linear",
        "`linear` falls to 1e-10 at `max_steps`. `adaptive` does too, scaled to aim at `target_kl`.",
    )
    target_kl: Float | None = setting(None, "End an update early once the policy has moved well beyond this.", gt=0)
    max_buffer_size: Int | None = setting(
        None, "Lets the buffer double, up to this size, as the run gets longer. Batches grow by the root.", gt=0
    )
    steps_per_buffer: Int = setting(
        _STEPS_PER_BUFFER, "A growing buffer doubles once the run is this many times as long as its new size.", gt=0
    )
    final_lambd: Float | None = setting(
        None, "What `lambd` moves to as the buffer grows to `max_buffer_size`.", ge=0, le=1
    )
    min_advantage_std: Float = setting(
        0.0, "Advantages are divided by at least this, so that a buffer with no reward teaches little.", ge=0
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
    mixing: MixingSettings | None = setting(
        None, "Against rivals: settle on mixed play instead of circling. `{}` takes the defaults."
    )

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        if data.pop("hindsight", None) not in (None, False):
            raise ValueError("hindsight relabels a replay buffer, and this trainer has none. Use sac, td3 or dqn")
        if data.get("learning_rate_schedule") == "constant":
            for key in ("beta_schedule", "epsilon_schedule"):
                data[key] = data.get(key) or "constant"
        return data

    def _complete(self) -> None:
        if self.learning_rate_schedule == "adaptive" and self.target_kl is None:
            raise ValueError("an adaptive learning rate needs target_kl to aim at. 0.02 is usual")
        if self.final_lambd is not None and self.max_buffer_size is None:
            raise ValueError("final_lambd is reached as the buffer grows, so it needs max_buffer_size")
        if self.steps_per_buffer != _STEPS_PER_BUFFER and self.max_buffer_size is None:
            raise ValueError("steps_per_buffer says how fast the buffer grows, so it needs max_buffer_size")


class PPOHyperparameters(OnPolicyHyperparameters):
    shared_critic: bool = setting(False, "Put the value heads on the actor's body.")


class PrioritizedReplaySettings(Settings):
    alpha: Float = setting(0.6, "Transitions are drawn in proportion to their error to this power.", ge=0, le=1)
    beta: Float = setting(0.4, "How much of the resulting bias is corrected. It rises to 1 at `max_steps`.", ge=0, le=1)


class OffPolicyHyperparameters(Hyperparameters):
    policy_kind: ClassVar[PolicyKind] = "squashed"

    batch_size: Int = setting(128, "Agent steps in each gradient step.", gt=0)
    buffer_size: Int = setting(50000, "Records that the replay buffer holds.", gt=0)
    learning_rate_schedule: Schedule = setting("constant", "`linear` falls to 1e-10 at `max_steps`.")
    buffer_init_steps: Int = setting(0, "Agent steps collected before the first update.", ge=0)
    tau: Float = setting(0.005, "How far the target networks move after each update.", gt=0, le=1)
    steps_per_update: Float = setting(1.0, "Agent steps for each gradient step.", gt=0)
    reward_signal_steps_per_update: Float = setting(
        1.0, "Agent steps for each update of the reward signals. Follows `steps_per_update`.", gt=0
    )
    save_replay_buffer: bool = setting(
        False, "Save the buffer with each checkpoint, and load it on resume. True with `dataset_interval`."
    )
    n_steps: Int = setting(1, "Real rewards in each target before it is bootstrapped.", gt=0, le=1000)
    recency: Float = setting(
        1.0, "The newest share s of the buffer gives s to the power of 1 / this of a batch. 1 draws evenly.", ge=1, le=4
    )
    averaged_updates: Int = setting(
        0, "The model averages the actor's weights over about so many updates. 0 takes the latest.", ge=0
    )
    noise_hold: Int = setting(1, "In training, the most steps for which an agent keeps the noise in its actions.", gt=0)
    burn_in: Int = setting(0, "With memory: steps before each sequence that only warm up its stored state.", ge=0)
    team_returns: bool = setting(
        False, "A group's members share all rewards, and one that leaves is paid what the others earn afterwards."
    )
    prioritized_replay: PrioritizedReplaySettings | None = setting(
        None, "Draw the transitions with large errors more often. `true` takes the defaults."
    )
    hindsight: HindsightSettings | None = setting(
        None, "Replay episodes as if other goals had been set. `true` takes the defaults, and a text is its `mode`."
    )
    dataset_interval: Int | None = setting(
        None, "Steps between saves of the buffer as a data set. 25000 for a `td3` that only seeks novelty.", gt=0
    )

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        if data.get("reward_signal_steps_per_update") is None:
            data["reward_signal_steps_per_update"] = data.get("steps_per_update")
        for key in ("prioritized_replay", "hindsight"):
            if isinstance(data.get(key), bool):
                data[key] = {} if data[key] else None
        if isinstance(data.get("hindsight"), str):
            data["hindsight"] = {"mode": data["hindsight"]}
        return data

    def _complete(self) -> None:
        if self.prioritized_replay and self.recency != 1:
            raise ValueError("prioritized_replay and recency each decide what is drawn. Keep one of them")


class TwinCriticHyperparameters(OffPolicyHyperparameters):
    critic_layer_norm: bool = setting(False, "Layer normalization in the critics, whether or not the actor has it.")
    random_actions: Float = setting(0.0, "The chance of a uniformly random action.", ge=0, le=1)


class SACHyperparameters(TwinCriticHyperparameters):
    soft_targets: Literal["all", "continuous", "none"] = setting(
        "all", "The actions whose entropy bonus also counts in the critics' targets. A choice's pays for lingering."
    )
    shared_encoders: bool = setting(
        False, "The critics train the encoders of images and entities, and the actor reads their features."
    )
    twin_value: Literal["lower", "mean"] = setting("lower", "What an action is worth, given the two critics' values.")
    state_prediction: Float = setting(
        0.0, "Weighs the critics' error in predicting the state that a return ends in. For continuous actions.", ge=0
    )
    actor_rate_scale: Float = setting(1.0, "The actor's learning rate is this times the critics'.", gt=0)
    policy_delay: Int = setting(1, "Steps of the critics for each step of the actor and the coefficients.", gt=0)
    max_entcoef: Float | None = setting(None, "No entropy coefficient grows past this.", gt=0)
    init_entcoef: Float = setting(1.0, "The starting value of every entropy coefficient.", gt=0)
    continuous_target_entropy_scale: Float = setting(
        1.0, "The continuous actions' target entropy is minus this times their number.", gt=-0.68
    )
    discrete_target_entropy_scale: Float = setting(
        0.2, "A branch's target entropy is this times the logarithm of its allowed choices.", ge=0, lt=1
    )


class TD3Hyperparameters(TwinCriticHyperparameters):
    policy_kind: ClassVar[PolicyKind] = "greedy"

    buffer_init_steps: Int = setting(1000, "Agent steps of random actions before the first update.", ge=0)
    exploration_noise: Float = setting(0.1, "The deviation of the noise on actions, which span -1..1.", ge=0)
    policy_delay: Int = setting(2, "Steps of the critics for each step of the actor and the targets.", gt=0)
    target_noise: Float = setting(0.2, "The deviation of the noise on the actions in the critics' targets.", ge=0)
    target_noise_clip: Float = setting(0.5, "That noise is clipped to plus or minus this.", ge=0)
    action_penalty: Float = setting(0.0, "Weighs the squared outputs before tanh, so that they do not saturate.", ge=0)


class DQNHyperparameters(OffPolicyHyperparameters):
    policy_kind: ClassVar[PolicyKind] = "greedy"

    double: bool = setting(True, "Let the learning network choose the next action, and the target network value it.")
    loss: Literal["huber", "squared"] = setting("huber", "Of the error. `huber` is linear beyond 1.")
    target_update_interval: Int = setting(
        1, "Gradient steps between moves of the target network. Follows `tau`: 250 if that is 1, a hard update.", gt=0
    )
    exploration: Literal["epsilon_greedy", "boltzmann"] = setting(
        "epsilon_greedy", "Act at random with the chance epsilon, or sample from softmax(Q / temperature)."
    )
    exploration_start: Float = setting(1.0, "The first epsilon or temperature.", ge=0)
    exploration_end: Float = setting(0.05, "The last.", ge=0)
    exploration_fraction: Float = setting(0.2, "The share of `max_steps` over which one moves to the other.", gt=0)

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        if data.get("target_update_interval") is None and str(data.get("tau")) in ("1", "1.0"):
            data["target_update_interval"] = 250
        return super().prepare(data)

    def _complete(self) -> None:
        super()._complete()
        if self.exploration == "epsilon_greedy" and max(self.exploration_start, self.exploration_end) > 1:
            raise ValueError("epsilon is a chance, so exploration_start and exploration_end must be at most 1")


@dataclass(frozen=True)
class Algorithm:
    optimizer: str  # MODULE:CLASS
    hyperparameters: type[Hyperparameters] | None = None  # None: the class's own, which takes importing it.
    continuous: bool = True  # The kinds of action that it can learn.
    discrete: bool = True
    uses_groups: bool = False  # Whether it shares out a group's rewards.
    entropy_setting: str = "beta"  # What to raise when its policy's entropy has collapsed.
    is_explorer: bool = False  # Whether it saves data sets by default, when it seeks only novelty.


ALGORITHMS = {
    "ppo": Algorithm("drillyard.trainers.ppo:PPO", PPOHyperparameters),
    "sac": Algorithm("drillyard.trainers.sac:SAC", SACHyperparameters, entropy_setting="the target entropy"),
    "poca": Algorithm("drillyard.trainers.poca:POCA", OnPolicyHyperparameters, uses_groups=True),
    "dqn": Algorithm("drillyard.trainers.dqn:DQN", DQNHyperparameters, continuous=False),
    "td3": Algorithm("drillyard.trainers.td3:TD3", TD3Hyperparameters, discrete=False, is_explorer=True),
}


def algorithm_of(trainer_type: str) -> Algorithm:
    """A row of the table, or one for a user's import path."""
    if trainer_type not in ALGORITHMS and ":" not in trainer_type:
        hint = suggest(trainer_type, [*ALGORITHMS, AUTO])
        raise ValueError(f"unknown trainer '{trainer_type}'. {hint} Name one of your own as MODULE:CLASS")
    return ALGORITHMS.get(trainer_type) or Algorithm(trainer_type)


def hyperparameters_of(trainer_type: str, keys: Iterable[str] = ()) -> type[Hyperparameters]:
    """Under `auto`, the `keys` that are written tell whose they are."""
    if trainer_type == AUTO:
        only_sac = SACHyperparameters.model_fields.keys() - OnPolicyHyperparameters.model_fields.keys()
        return OnPolicyHyperparameters if only_sac.isdisjoint(keys) else SACHyperparameters
    algorithm = algorithm_of(trainer_type)
    model = algorithm.hyperparameters or getattr(
        import_object(algorithm.optimizer, "trainer_type"), "Hyperparameters", None
    )
    if not (isinstance(model, type) and issubclass(model, Hyperparameters)):
        raise ValueError(
            f"'{trainer_type}' must be a subclass of drillyard.OffPolicyOptimizer or OnPolicyOptimizer, and its "
            "Hyperparameters a subclass of theirs"
        )
    return model
