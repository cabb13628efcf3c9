"""All the reward signals of one behavior, as the algorithms use them."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.config.signals import CustomSignalSettings, SignalSettings
from drillyard.errors import InputError, RunError
from drillyard.experience.batch import Batch, in_blocks
from drillyard.experience.chunk import Chunk, Columns, Layout
from drillyard.reward_signals.gail import GAIL
from drillyard.reward_signals.novelty import NGU, RND, Curiosity
from drillyard.reward_signals.scales import SCALES, BoundedScale
from drillyard.reward_signals.signal import Extrinsic, RewardSignal
from drillyard.specs import GOES_ON, TERMINATED, BehaviorSpec
from drillyard.system.plugins import import_subclass, user_errors

SIGNALS: dict[str, type[RewardSignal]] = {
    "extrinsic": Extrinsic,
    "gail": GAIL,
    "curiosity": Curiosity,
    "rnd": RND,
    "ngu": NGU,
}


def _class_of(name: str, settings: SignalSettings) -> type[RewardSignal]:
    if isinstance(settings, CustomSignalSettings):
        return import_subclass(settings.type, RewardSignal, f"the reward signal '{name}'")
    return SIGNALS[name]


def notes_layout(settings: Mapping[str, SignalSettings]) -> Layout:
    """The columns that a table needs so that these signals can score its rows again."""
    return {f"note_{name}": ((), "float32") for name, own in settings.items() if _class_of(name, own).takes_notes}


class RewardSignals(nn.Module):
    """Arrays have one column for each signal, in the order of `names`."""

    def __init__(self, spec: BehaviorSpec, settings: Mapping[str, SignalSettings], generator: torch.Generator) -> None:
        super().__init__()
        self.names = list(settings)
        if taken := next((name for name in settings if hasattr(nn.ModuleDict(), name)), None):
            raise InputError(f"PyTorch reserves the name '{taken}'. Give that reward signal another.")
        with user_errors("a reward signal"):
            self._signals = {name: _class_of(name, own)(spec, own) for name, own in settings.items()}
        for signal in self._signals.values():
            signal.generator = generator
        self._scales = {
            name: SCALES[own.reward_normalization](own)
            for name, own in settings.items()
            if own.reward_normalization in SCALES
        }
        self._joint = [name for name, own in settings.items() if own.reward_normalization == "joint"]
        self.joint_scale = BoundedScale(settings[self._joint[0]]) if self._joint else None
        self.by_name, self.scales = nn.ModuleDict(self._signals), nn.ModuleDict(self._scales)
        self.can_learn = any(type(signal).update is not RewardSignal.update for signal in self._signals.values())
        self.retune(settings)
        self._stops = np.array([signal.stops_at_termination for signal in self._signals.values()])
        self._open_totals: dict[int, np.ndarray] = {}  # By stream: the episodes' sums so far, for its held rows.

    def retune(self, settings: Mapping[str, SignalSettings]) -> None:
        self._strengths = {name: settings[name].strength for name in self.names}
        self._gammas = np.array([settings[name].gamma for name in self.names], np.float32)
        for name, scale in self._scales.items():
            scale.gamma = settings[name].gamma
        if self.joint_scale:
            self.joint_scale.gamma = settings[self._joint[0]].gamma

    def tags(self, template: str) -> Iterator[str]:
        return (template.format(name.capitalize()) for name in self.names)

    def discounts(self, endings: np.ndarray) -> np.ndarray:
        """[..., signals]: gamma, or 0 after a termination for the signals that stop there. A time limit keeps gamma."""
        return np.where((endings == TERMINATED)[..., None] & self._stops, np.float32(0), self._gammas)

    def unit(self, name: str) -> float:
        """What one more of this signal's raw reward comes to, as the critics have learned it."""
        scale = self.joint_scale if name in self._joint else self._scales.get(name)
        return self._strengths[name] * (scale.slope if scale else 1)

    @torch.no_grad()
    def rewards(self, batch: Batch) -> Tensor:
        """[transitions, signals]: normalized where that is asked for, and times `strength`."""
        with user_errors("a reward signal"):
            return torch.stack([self._scaled(name, self._raw(name, batch)) for name in self.names], 1)

    @torch.no_grad()
    def score(self, chunk: Chunk, device: torch.device, report: Callable[[str, list[float]], None]) -> None:
        """Shows the signals a new chunk, gives it `signal_rewards` and any notes, and reports episodes' sums."""
        raw, rewards = np.zeros((2, len(chunk), len(self.names)), np.float32)
        batches = list(in_blocks(chunk.columns, chunk.transitions, device))
        for index, (name, signal) in enumerate(self._signals.items()):
            if signal.takes_notes:
                chunk.columns[f"note_{name}"] = np.zeros(len(chunk), np.float32)
            with user_errors(f"the reward signal '{name}'"):
                for batch in batches:
                    if (noted := signal.observe(batch)) is not None:
                        chunk.columns[f"note_{name}"][batch.rows] = noted.numpy(force=True)
                    raw[batch.rows, index] = self._raw(name, batch).numpy(force=True)
            if not np.isfinite(raw[:, index]).all():
                raise RunError(
                    f"The reward signal '{name}' gave NaN or infinity. Lower its learning_rate, or normalize."
                )
            if name in self._scales:
                self._scales[name].update(chunk, raw[:, index])
        weighted = raw * list(self._strengths.values())
        if self.joint_scale:
            self.joint_scale.update(chunk, weighted[:, np.isin(self.names, self._joint)].sum(1))
        for index, name in enumerate(self.names):
            rewards[:, index] = self._scaled(name, torch.from_numpy(raw[:, index])).numpy()
        chunk.columns["signal_rewards"] = rewards
        self._close_episodes(chunk, weighted, report)

    @torch.no_grad()
    def novelty(self, columns: Columns, rows: np.ndarray, device: torch.device) -> np.ndarray:
        """RND's error on the observations of these rows, whatever its `strength`."""
        return torch.cat([self._raw("rnd", batch) for batch in in_blocks(columns, rows, device)]).numpy(force=True)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        if not self.can_learn:
            return {}
        batch = batch.without_padding()
        logged: dict[str, Tensor] = {}
        with user_errors("a reward signal"):
            for signal in self._signals.values():
                logged |= {tag: torch.as_tensor(value) for tag, value in signal.update(batch).items()}
        return logged

    def _raw(self, name: str, batch: Batch) -> Tensor:
        signal = self._signals[name]
        rewards = signal.rewards(batch, batch[f"note_{name}"]) if signal.takes_notes else signal.rewards(batch)
        if not isinstance(rewards, Tensor) or rewards.shape != (len(batch),):
            given = f"shape {list(rewards.shape)}" if isinstance(rewards, Tensor) else f"a {type(rewards).__name__}"
            raise RunError(f"The reward signal '{name}' must return a tensor of shape [{len(batch)}], not {given}.")
        return rewards.float()

    def _scaled(self, name: str, raw: Tensor) -> Tensor:
        if self.joint_scale and name in self._joint:
            return self.joint_scale.forward(raw * self._strengths[name])
        return (self._scales[name].forward(raw) if name in self._scales else raw) * self._strengths[name]

    def _close_episodes(self, chunk: Chunk, rewards: np.ndarray, report: Callable[[str, list[float]], None]) -> None:
        episodes, episode_of_row = np.unique(chunk.columns["episode"], return_inverse=True)
        totals = np.zeros((len(episodes), len(self.names)))
        totals[episode_of_row[: chunk.carried]] = self._open_totals.get(chunk.stream, 0) if chunk.carried else 0
        np.add.at(totals, episode_of_row, rewards)
        self._open_totals[chunk.stream] = totals[episode_of_row[chunk.held]]
        transitions = chunk.transitions
        ends = transitions[chunk.columns["ending"][transitions] != GOES_ON]
        if len(ends):
            for tag, sums in zip(self.tags("Policy/{} Reward"), totals[episode_of_row[ends]].T, strict=True):
                report(tag, sums.tolist())
        if len(episodes) > len(chunk.held):
            closed = np.delete(episodes, episode_of_row[chunk.held]).tolist()
            for signal in self._signals.values():
                signal.forget(closed)
