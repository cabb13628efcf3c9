"""Acting: from numpy observations to numpy actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from drillyard.acting.exploration import Exploration
from drillyard.acting.sampling import CategoricalSampler, clipped_gaussian, noisy_tanh, squashed_gaussian
from drillyard.experience.chunk import Columns
from drillyard.export.format import open_session
from drillyard.export.model import build_acting_model
from drillyard.networks.actor import Actor
from drillyard.networks.heads import GaussianHead

# ONNX Runtime runs a small network in a third of torch's time, but must be set up again for new weights.
# That costs about as much as it saves over this many calls, plus one for each so many weights.
_CALLS_TO_REPAY, _WEIGHTS_PER_CALL = 20, 20_000


class Policy:
    """Whoever changes the actor's weights or normalizers calls `refresh` before the next `act`."""

    def __init__(self, actor: Actor, rng: np.random.Generator, deterministic: bool = False) -> None:
        self.actor, self.rng = actor, rng
        self.version = 0  # The updates that its weights have seen.
        self.exploration = Exploration()
        self._deterministic = deterministic
        self._device = next(actor.parameters()).device
        self._choices = CategoricalSampler(actor.discrete.branches) if actor.discrete else None
        self._calls_to_repay = _CALLS_TO_REPAY + sum(map(torch.numel, actor.parameters())) // _WEIGHTS_PER_CALL
        self._calls = 0
        self.refresh()

    def refresh(self) -> None:
        self._session: Any = None
        self._calls_before, self._calls = self._calls, 0
        head = self.actor.continuous
        self._log_std = head.log_std.numpy(force=True).copy() if isinstance(head, GaussianHead) else None

    def act(
        self,
        observations: Sequence[np.ndarray],
        masks: np.ndarray | None,
        memory: np.ndarray | None,
        restlessness: np.ndarray | None = None,
    ) -> Columns:
        """The columns of experience that a decision fills in, and `memory_after`.

        `restlessness` adds to each row's chance of a random action.
        """
        outputs, is_greedy = self._raw_outputs(observations, memory), self.actor.kind == "greedy"
        decided = {}
        if (mean := outputs.pop("mean", None)) is not None:
            noise = np.zeros_like(mean) if self._deterministic else self.rng.standard_normal(mean.shape, np.float32)
            if is_greedy:
                decided = noisy_tanh(mean, self.exploration.noise * noise)
            elif self._log_std is None:
                decided = squashed_gaussian(mean, outputs.pop("log_std"), noise)
            else:
                decided = clipped_gaussian(mean, self._log_std, noise)
        if self._choices:
            logits, temperature = outputs.pop("logits"), self.exploration.temperature
            rng = None if self._deterministic or (is_greedy and not temperature) else self.rng
            decided["discrete"], log_probs = self._choices.draw(logits / (temperature or 1), masks, rng)
            if mean is not None:  # Only on-policy losses read them, so squashed actions leave theirs at 0.
                log_probs = np.concatenate([decided.get("log_probs", np.zeros_like(mean)), log_probs], 1)
            decided["log_probs"] = log_probs
        if not self._deterministic and (self.exploration.random_share or restlessness is not None):
            chances = self.exploration.random_share + (0 if restlessness is None else restlessness)
            self._randomize(decided, np.flatnonzero(self.rng.random(len(observations[0])) < chances), masks)
        return decided | outputs

    def _randomize(self, decided: Columns, rows: np.ndarray, masks: np.ndarray | None) -> None:
        actions = self.actor.spec.actions
        if len(rows) and actions.continuous_size:
            decided["continuous"][rows] = self.rng.uniform(-1, 1, (len(rows), actions.continuous_size))
        if len(rows) and self._choices:
            even = np.zeros((len(rows), sum(actions.branches)), np.float32)
            decided["discrete"][rows], _ = self._choices.draw(even, None if masks is None else masks[rows], self.rng)

    def _raw_outputs(self, observations: Sequence[np.ndarray], memory: np.ndarray | None) -> Columns:
        # Decided by counts and not by the clock, since the two ways round differently and runs must repeat.
        self._calls += 1
        if (
            self._session is None
            and self._device.type == "cpu"
            and max(self._calls, self._calls_before) > self._calls_to_repay
        ):
            self._session = open_session(build_acting_model(self.actor))
            self._output_names = [output.name for output in self._session.get_outputs()]
        if self._session is None:
            with torch.inference_mode():
                tensors = [torch.as_tensor(values, device=self._device) for values in observations]
                outputs = self.actor.raw_outputs(
                    tensors, None if memory is None else torch.as_tensor(memory, device=self._device)
                )
                return {name: values.numpy(force=True) for name, values in outputs.items()}
        feed = {
            f"obs_{i}": values / np.float32(255) if values.dtype == np.uint8 else values
            for i, values in enumerate(observations)
        }
        if memory is not None:
            feed["recurrent_in"] = memory[:, None]
        return dict(zip(self._output_names, self._session.run(self._output_names, feed), strict=True))
