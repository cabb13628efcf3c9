"""`reward_signals`."""

from typing import Any

from drillyard.config.base import Float, Int, PathText, Settings, setting
from drillyard.config.network import NetworkSettings


class SignalSettings(Settings):
    gamma: Float = setting(0.99, "The discount of this signal's rewards.", ge=0, le=1)
    strength: Float = setting(1.0, "Multiplies this signal's rewards.")
    network_settings: NetworkSettings = setting(NetworkSettings, "The signal's own network, where it has one.")


class LearnedSignalSettings(SignalSettings):
    learning_rate: Float = setting(3e-4, "The step size for the signal's network. It never decays.", ge=0)
    encoding_size: Int | None = setting(None, "Deprecated: sets `hidden_units` if `network_settings` is absent.", gt=0)

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        if data.get("encoding_size") and data.get("network_settings") is None:
            data["network_settings"] = {"hidden_units": data["encoding_size"]}
        return data


class GAILSettings(LearnedSignalSettings):
    demo_path: PathText = setting(..., "A `.demo` file, or a folder of them.")
    use_actions: bool = setting(False, "Show the discriminator actions and episode ends too.")
    use_vail: bool = setting(False, "Put a variational bottleneck in the discriminator.")


class CuriositySettings(LearnedSignalSettings):
    pass


class RNDSettings(LearnedSignalSettings):
    learning_rate: Float = setting(1e-4, "The step size for the predictor. It never decays.", ge=0)


SIGNALS: dict[str, type[SignalSettings]] = {
    "extrinsic": SignalSettings,
    "gail": GAILSettings,
    "curiosity": CuriositySettings,
    "rnd": RNDSettings,
}
