"""A checkpoint's critic, for `Policy.value`."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.config.algorithms import ALGORITHMS
from drillyard.config.signals import CustomSignalSettings
from drillyard.errors import InputError
from drillyard.experience.batch import Tensors
from drillyard.experience.chunk import observation_column
from drillyard.trainers.optimizer import Optimizer, Setup, build_optimizer

# Other signals only need to be there, so that each head is found. Their own code and files may be long gone.
_PLACEHOLDER = CustomSignalSettings(type="drillyard.reward_signals.signal:Extrinsic")
_BUFFER_STEPS = 4096


class SavedCritic:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    @cached_property
    def memory_size(self) -> int:
        """A critic with a memory of its own must see every step, and not only those that it is asked about."""
        settings, names = self._checkpoint.settings, self._checkpoint.tensors
        has_own = any(name.startswith("critic.") and ".memory." in name for name in names)
        if has_own and settings.trainer_type in ALGORITHMS:
            with suppress(InputError):  # Acting must work without values.
                return self._optimizer.actor.memory_size
        return 0

    @torch.no_grad()
    def run(self, observations: Sequence[np.ndarray], masks: Any, memory: Any, own_memory: Any) -> tuple[Any, Any]:
        optimizer = self._optimizer
        if optimizer.actor.traces is not None:
            observations, memory = [*observations, memory], None
        given = {observation_column(index): values for index, values in enumerate(observations)}
        given |= {"masks": masks, "memory": memory, "critic_memory": own_memory}
        values, after = optimizer.state_values(
            Tensors({name: torch.as_tensor(each) for name, each in given.items() if each is not None})
        )
        own = values[:, optimizer.signals.names.index("extrinsic")] / optimizer.signals.unit("extrinsic")
        return own.numpy(), None if after is None else after.numpy()

    @cached_property
    def _optimizer(self) -> Optimizer:
        checkpoint, settings = self._checkpoint, self._checkpoint.settings.model_copy(deep=True)
        if not getattr(settings.reward_signals.get("extrinsic"), "strength", 0):
            raise InputError(f"'{checkpoint.behavior}' has not learned from the game's rewards, so it has no value.")
        signals = settings.reward_signals.items()
        settings.reward_signals = {name: own if name == "extrinsic" else _PLACEHOLDER for name, own in signals}
        settings.behavioral_cloning = None
        if settings.replay:
            unused = {"hindsight": None, "buffer_size": min(settings.replay.buffer_size, _BUFFER_STEPS)}
            settings.hyperparameters = settings.replay.model_copy(update=unused)
        setup = Setup(checkpoint.spec, settings, torch.device("cpu"), np.random.default_rng(0), lambda *_: None)
        with torch.random.fork_rng(devices=[]):
            optimizer = build_optimizer(setup)
        own = optimizer.state_dict()
        saved = {
            name: each for name, each in checkpoint.tensors.items() if name in own and own[name].shape == each.shape
        }
        if any(name not in saved and name.startswith(("critic.", "values.")) for name in own):
            raise InputError(
                f"The checkpoint of '{checkpoint.behavior}' has no critic that Drillyard reads. Resume its run first."
            )
        optimizer.load_state_dict(own | saved)
        return optimizer.eval()
