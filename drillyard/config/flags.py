"""The flags of `drillyard train`, which are also the keyword arguments of `drillyard.train`."""

from drillyard.config.base import Settings
from drillyard.config.run import CheckpointSettings, EngineSettings, EnvSettings, TorchSettings

BLOCKS: dict[str, type[Settings]] = {
    "env_settings": EnvSettings,
    "engine_settings": EngineSettings,
    "checkpoint_settings": CheckpointSettings,
    "torch_settings": TorchSettings,
}
_RENAMED = {
    "env_path": "env",
    "load_model": "load",
    "train_model": "train",
    "device": "torch_device",
    "threads": "torch_threads",
    "compile": "torch_compile",
}

# Flag name, with underscores, to its block and key.
FLAGS: dict[str, tuple[str, str]] = {
    _RENAMED.get(key, key): (block, key) for block, model in BLOCKS.items() for key in model.model_fields
}
