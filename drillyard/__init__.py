"""Drillyard trains reinforcement-learning policies for games and simulations.

The names in `__all__`, here and in `drillyard.testing`, are the public interface. All else is internal.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from drillyard.system import protobuf_repair

__version__ = "0.3.0"

if TYPE_CHECKING:  # For editors and type checkers, to which `as` marks a name as exported.
    from drillyard.acting.policy import Policy as Policy
    from drillyard.envs.standard.gym import unity_env as unity_env, unity_vector_env as unity_vector_env
    from drillyard.envs.standard.parallel import unity_parallel_env as unity_parallel_env
    from drillyard.errors import DrillyardError as DrillyardError, InputError as InputError, RunError as RunError
    from drillyard.evaluation.api import evaluate as evaluate
    from drillyard.evaluation.comparison import Comparison as Comparison, compare as compare
    from drillyard.evaluation.policies import load_policy as load_policy
    from drillyard.evaluation.results import Evaluation as Evaluation
    from drillyard.export.api import export_onnx as export_onnx
    from drillyard.metrics.statistics import StatsWriter as StatsWriter
    from drillyard.networks.encoders import Encoder as Encoder
    from drillyard.reward_signals.signal import RewardSignal as RewardSignal
    from drillyard.run.api import TrainResult as TrainResult, train as train
    from drillyard.trainers.off_policy import OffPolicyOptimizer as OffPolicyOptimizer
    from drillyard.trainers.on_policy import OnPolicyOptimizer as OnPolicyOptimizer

protobuf_repair.install()
# ONNX Runtime reports to Microsoft unless it finds this as it loads. Child processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Imported on first use, so that `drillyard check` starts without torch.
_HOMES = {
    "Comparison": "evaluation.comparison",
    "Evaluation": "evaluation.results",
    "Policy": "acting.policy",
    "compare": "evaluation.comparison",
    "evaluate": "evaluation.api",
    "load_policy": "evaluation.policies",
    "DrillyardError": "errors",
    "Encoder": "networks.encoders",
    "InputError": "errors",
    "OffPolicyOptimizer": "trainers.off_policy",
    "OnPolicyOptimizer": "trainers.on_policy",
    "RewardSignal": "reward_signals.signal",
    "RunError": "errors",
    "StatsWriter": "metrics.statistics",
    "TrainResult": "run.api",
    "export_onnx": "export.api",
    "train": "run.api",
    "unity_env": "envs.standard.gym",
    "unity_parallel_env": "envs.standard.parallel",
    "unity_vector_env": "envs.standard.gym",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'drillyard' has no attribute {name!r}")
    return getattr(import_module(f"drillyard.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
