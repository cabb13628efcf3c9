"""Drillyard trains reinforcement-learning policies for games and simulations.

The names in `__all__`, here and in `drillyard.testing`, are the public interface. All else is internal.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from drillyard.system import protobuf_repair

__version__ = "0.2.0"

__all__ = [
    "Comparison",
    "DrillyardError",
    "Encoder",
    "Evaluation",
    "InputError",
    "OffPolicyOptimizer",
    "OnPolicyOptimizer",
    "Policy",
    "RewardSignal",
    "RunError",
    "StatsWriter",
    "TrainResult",
    "compare",
    "evaluate",
    "export_onnx",
    "load_policy",
    "train",
    "unity_env",
    "unity_parallel_env",
    "unity_vector_env",
]

if TYPE_CHECKING:
    from drillyard.acting.policy import Policy
    from drillyard.envs.standard.gym import unity_env, unity_vector_env
    from drillyard.envs.standard.parallel import unity_parallel_env
    from drillyard.errors import DrillyardError, InputError, RunError
    from drillyard.evaluation.comparison import Comparison, compare
    from drillyard.evaluation.policies import load_policy
    from drillyard.evaluation.scoring import Evaluation, evaluate
    from drillyard.export.api import export_onnx
    from drillyard.metrics.statistics import StatsWriter
    from drillyard.networks.encoders import Encoder
    from drillyard.reward_signals.signal import RewardSignal
    from drillyard.run.api import train
    from drillyard.run.assembly import TrainResult
    from drillyard.trainers.off_policy import OffPolicyOptimizer
    from drillyard.trainers.on_policy import OnPolicyOptimizer

protobuf_repair.install()
# ONNX Runtime reports to Microsoft unless it finds this as it loads. Child processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Imported on first use, so that `drillyard check` starts without torch.
_HOMES = {
    "Comparison": "evaluation.comparison",
    "Evaluation": "evaluation.scoring",
    "Policy": "acting.policy",
    "compare": "evaluation.comparison",
    "evaluate": "evaluation.scoring",
    "load_policy": "evaluation.policies",
    "DrillyardError": "errors",
    "Encoder": "networks.encoders",
    "InputError": "errors",
    "OffPolicyOptimizer": "trainers.off_policy",
    "OnPolicyOptimizer": "trainers.on_policy",
    "RewardSignal": "reward_signals.signal",
    "RunError": "errors",
    "StatsWriter": "metrics.statistics",
    "TrainResult": "run.assembly",
    "export_onnx": "export.api",
    "train": "run.api",
    "unity_env": "envs.standard.gym",
    "unity_parallel_env": "envs.standard.parallel",
    "unity_vector_env": "envs.standard.gym",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'drillyard' has no attribute {name!r}")
    return getattr(import_module(f"drillyard.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
