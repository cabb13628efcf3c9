"""`reward_signals`."""

from pathlib import Path
from typing import Any, Literal

from drillyard.config.base import Float, Int, PathText, Settings, setting
from drillyard.config.network import NetworkSettings
from drillyard.system.files import user_path

SHIPPED = Path(__file__).parent.parent / "configs"
MINARI_PREFIX, _SHIPPED_PREFIX = "minari:", "builtin:"
DEMO_PATH = "A `.demo` file, a folder of them, a data set (`.npz`), a Minari dataset's folder, or `minari:ID`."


def demo_location(demo_path: str) -> Path:
    if demo_path.startswith(_SHIPPED_PREFIX):
        return SHIPPED / f"{demo_path.removeprefix(_SHIPPED_PREFIX)}.demo"
    return user_path(demo_path)


class SignalSettings(Settings):
    gamma: Float = setting(0.99, "The discount of this signal's rewards.", ge=0, le=1)
    strength: Float = setting(1.0, "Multiplies this signal's rewards.")
    network_settings: NetworkSettings = setting(NetworkSettings, "The signal's own network, where it has one.")
    reward_normalization: Literal["none", "standard", "return", "bounded", "joint", "recent"] = setting(
        "none",
        "`standard`: by their mean and deviation. `return`: divide by the deviation of their discounted sums. "
        "`bounded`: or by a fifth of the largest sum, if that is more. `joint`: `bounded`, of the sum of all signals "
        "that say so, which keeps their proportions. `recent`: so that the latest would sum to 1.",
    )
    reward_clip: Float = setting(10.0, "Normalized rewards are clipped to plus or minus this, before `strength`.", gt=0)

    def _complete(self) -> None:
        if self.reward_normalization == "none" and "reward_clip" in self.changed_keys():
            raise ValueError("reward_clip applies to normalized rewards. Set reward_normalization too, or remove it")


class LearnedSignalSettings(SignalSettings):
    learning_rate: Float = setting(3e-4, "The step size for the signal's network. It never decays.", ge=0)
    encoding_size: Int | None = setting(None, "Deprecated: sets `hidden_units` if `network_settings` is absent.", gt=0)

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        if data.get("encoding_size") and data.get("network_settings") is None:
            data["network_settings"] = {"hidden_units": data["encoding_size"]}
        return data


class GAILSettings(LearnedSignalSettings):
    demo_path: PathText = setting(..., DEMO_PATH)
    use_actions: bool = setting(False, "Show the discriminator actions and episode ends too.")
    use_vail: bool = setting(False, "Put a variational bottleneck in the discriminator.")
    reward_form: Literal["positive", "neutral", "negative"] = setting(
        "positive",
        "-ln(1 - D), which also pays for staying alive; ln D - ln(1 - D); or ln D, which pays for finishing.",
    )
    gradient_penalty: Float = setting(10.0, "The weight of the penalty that keeps the discriminator smooth.", ge=0)


class CuriositySettings(LearnedSignalSettings):
    pass


class RNDSettings(LearnedSignalSettings):
    learning_rate: Float = setting(1e-4, "The step size for the predictor. It never decays.", ge=0)
    episodic: bool = setting(False, "Let the bonus stop at a real end. Otherwise a way to fail may itself look novel.")


class NGUSettings(LearnedSignalSettings):
    embedding_size: Int = setting(32, "Features of a state in the episodic memory.", gt=0)
    memory_capacity: Int = setting(30000, "The latest states of an episode that each agent remembers.", gt=0)
    neighbours: Int = setting(10, "k: the nearest states that a new one is compared with.", gt=0)
    kernel_epsilon: Float = setting(1e-4, "epsilon: the width of the similarity kernel.", gt=0)
    cluster_distance: Float = setting(0.008, "xi: nearer than this share of the mean, two states are the same.", ge=0)
    pseudo_count: Float = setting(0.001, "c: added to the similarity, so the episodic reward is at most 1 / c.", gt=0)
    max_similarity: Float = setting(8.0, "Above this similarity the episodic reward is 0.", gt=0)
    max_multiplier: Float = setting(5.0, "L: the most that RND multiplies the episodic reward by.", ge=1)


class CustomSignalSettings(SignalSettings):
    type: str = setting(..., "A subclass of `drillyard.RewardSignal`, as MODULE:CLASS.")
    options: dict[str, Any] = setting(dict, "Its own settings.")


SIGNALS: dict[str, type[SignalSettings]] = {
    "extrinsic": SignalSettings,
    "gail": GAILSettings,
    "curiosity": CuriositySettings,
    "rnd": RNDSettings,
    "ngu": NGUSettings,
}
