"""Drillyard trains reinforcement-learning policies for games and simulations.

The names in `__all__` are the public interface. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from drillyard import protobuf_repair

__version__ = "0.1.0"

__all__ = [
    "DrillyardError",
    "Encoder",
    "InputError",
    "RunError",
    "StatsWriter",
    "TrainResult",
    "export_onnx",
    "train",
]

if TYPE_CHECKING:
    from drillyard.errors import DrillyardError, InputError, RunError
    from drillyard.export.api import export_onnx
    from drillyard.networks.encoders import Encoder
    from drillyard.run.api import train
    from drillyard.run.result import TrainResult
    from drillyard.run.statistics import StatsWriter

protobuf_repair.install()

# Imported on first use, so that `drillyard check` starts without torch.
_HOMES = {
    "DrillyardError": "errors",
    "Encoder": "networks.encoders",
    "InputError": "errors",
    "RunError": "errors",
    "StatsWriter": "run.statistics",
    "TrainResult": "run.result",
    "export_onnx": "export.api",
    "train": "run.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'drillyard' has no attribute {name!r}")
    return getattr(import_module(f"drillyard.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
