"""Turns stored observations into network inputs."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.config.network import NetworkSettings
from drillyard.errors import InputError
from drillyard.networks.inputs import Shrinking, ShrunkImage
from drillyard.networks.limits import OWN_ACTIONS
from drillyard.specs import ObservationSpec, find_sensor

_SAVED_MOMENTS = ("count", "mean", "squares")
_ROUNDING = 1e-6  # Of a float32 that has been through some arithmetic, as a share of itself.
_OUTLIER_STDS = 10
_OUTLIER_QUARTILES = 8  # About as far, in units of the distance that a quarter of the values exceed.
_WINDOW_BATCHES = 5  # So that a batch in which every agent sends a glitch is less than a quarter of its window.
_FEWEST_WINDOW_ROWS = 256


class Moments:
    """A running count, mean and sum of squared deviations for each entry, in float64 (Chan et al. 1979)."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        # A count for each entry, because a sensor that has grown has entries with no history.
        self.count = np.zeros(shape, np.int64)
        self.mean, self.squares = np.zeros(shape), np.zeros(shape)
        self.is_provisional = False  # Then the next values replace these, and do not join them.
        self.journal: Moments | None = None  # Gets all that these get, for another process to merge.

    def forget(self) -> None:
        self.count, self.squares = 0 * self.count, 0 * self.squares
        self.is_provisional = False

    def restore(self, earlier: "Moments") -> None:
        """Goes back to a copy made earlier, and so does the journal."""
        vars(self).update(vars(deepcopy(earlier)))

    def update(self, values: np.ndarray) -> None:
        if len(values):
            mean = values.mean(0, np.float64)
            self.merge(len(values), mean, np.square(values - mean).sum(0))

    def merge(self, count: int | np.ndarray, mean: np.ndarray, squares: np.ndarray) -> None:
        if self.journal is not None:
            self.journal.merge(count, mean, squares)
        if self.is_provisional:
            self.forget()
        total = self.count + count
        shift, share = mean - self.mean, count / np.maximum(total, 1)
        self.squares = self.squares + squares + np.square(shift) * self.count * share
        self.mean = self.mean + shift * share
        self.count = total

    @property
    def std(self) -> np.ndarray:
        """1 while the values have all been the same, and never so small that it would magnify their rounding."""
        measured = np.sqrt(self.squares / np.maximum(self.count, 1))
        return np.where(self.squares == 0, 1, np.maximum(measured, _ROUNDING * np.abs(self.mean) + 1e-30))

    def are_far(self, values: np.ndarray) -> np.ndarray:
        """Which values lie outside the range so far. With no history all do."""
        return (np.abs(values - self.mean) > _OUTLIER_STDS * self.std) | (self.count == 0)

    def winsorized(self, values: np.ndarray, planned: int = 0) -> np.ndarray:
        """Pulls outliers in, since a single one could raise the std until all other values look alike.

        An outlier lies far from the values so far, and much farther out than the outer quarter of these. So a range
        that has really grown is followed at once if many values show it, and else step by step. If these are the first
        of `planned` values, the quarter is of all of those, unless the whole history is shorter.
        """
        if not self.are_far(values).any():
            return values
        is_known = self.count > 0
        centre = (
            self.mean if is_known.all() else np.where(is_known, self.mean, np.quantile(values, 0.5, 0, method="lower"))
        )
        reach = np.where(is_known, _OUTLIER_STDS * self.std, 0)
        quarter = math.ceil(min(max(planned, len(values)), int(self.count.max()) + len(values)) / 4)
        if quarter <= len(values):
            reach = np.maximum(reach, _OUTLIER_QUARTILES * np.partition(np.abs(values - centre), -quarter, 0)[-quarter])
        reach = np.where(reach > 0, reach, _OUTLIER_STDS)  # As for any entry that has never changed.
        return np.clip(values, centre - reach, centre + reach)


@dataclass
class _Window:
    """The values from a surprising batch on. Only the batches after it tell a glitch from a new range."""

    before: Moments
    planned: int  # The rows to collect before deciding.
    values: np.ndarray
    counted: int = 0  # The rows that it had when it was last counted afresh.


class RunningMoments(nn.Module):
    """Moments that are saved with a module. They stay on the CPU, since not every device has float64."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.moments = Moments(shape)

    def refresh(self) -> None:
        """Called after the moments have changed."""

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: torch.tensor(getattr(self.moments, name)) for name in _SAVED_MOMENTS})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        for name in _SAVED_MOMENTS:
            setattr(self.moments, name, state_dict[prefix + name].cpu().numpy().copy())
        self.refresh()


class Normalizer(RunningMoments):
    """clip((x - mean) / std, -clip, clip) for each entry of [batch, *shape]."""

    shift: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...], clip: float) -> None:
        super().__init__(shape)
        self.clip = clip
        self._block_rows = max(1_000_000 // max(math.prod(shape), 1), 1)  # Bounds the float64 copy, and the window.
        self._window: _Window | None = None
        self.register_buffer("shift", torch.zeros(shape), persistent=False)
        self.register_buffer("scale", torch.ones(shape), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.shift) * self.scale).clamp(-self.clip, self.clip)

    def update(self, values: np.ndarray) -> None:
        if self.moments.is_provisional and len(values):
            self.moments.forget()
        for start in range(0, len(values), self._block_rows):
            self._add(values[start : start + self._block_rows])
        self._set_buffers()

    def refresh(self) -> None:
        self._window = None  # Recounting an open window would restore the moments from before the change.
        self._set_buffers()

    def _add(self, block: np.ndarray) -> None:
        if block.dtype == np.uint8:
            self.moments.update(block / 255)
        elif self._window:
            self._revise(self._window, block)
        elif (self.moments.are_far(block).mean(0) >= 0.25).any():
            planned = max(_WINDOW_BATCHES * len(block), _FEWEST_WINDOW_ROWS)
            self._revise(_Window(deepcopy(self.moments), planned, block[:0]), block)
        else:
            self.moments.update(self.moments.winsorized(block))

    def _revise(self, window: _Window, block: np.ndarray) -> None:
        """Counts the whole window afresh, which takes back a glitch, or gives a new range its full weight.

        It waits until the window has grown by a quarter, or small blocks after a large one would each cost as much.
        """
        window.values = np.concatenate([window.values, block])
        self._window = window if len(window.values) < min(window.planned, self._block_rows) else None
        if self._window and 4 * len(window.values) < 5 * window.counted:
            self.moments.update(self.moments.winsorized(block))
            return
        window.counted = len(window.values)
        self.moments.restore(window.before)
        self.moments.update(window.before.winsorized(window.values, window.planned))

    def _set_buffers(self) -> None:
        self.shift.copy_(torch.as_tensor(self.moments.mean, dtype=torch.float32))
        self.scale.copy_(torch.as_tensor(1 / self.moments.std, dtype=torch.float32))


class EntityScale(Normalizer):
    """Divides each feature by its root mean square over the entities. With no shift, padding stays zero."""

    def update(self, values: np.ndarray) -> None:
        super().update(values[values.any(2)])

    def _set_buffers(self) -> None:
        size = np.sqrt(self.moments.mean**2 + self.moments.squares / np.maximum(self.moments.count, 1))
        self.scale.copy_(torch.as_tensor(1 / np.where(size > 0, size, 1), dtype=torch.float32))


class ObservationMask(nn.Module):
    """Zeroes all but the chosen entries of a sensor. A model's inputs keep the sizes that the game sends."""

    shown: Tensor

    def __init__(self, sensor: ObservationSpec, entries: Sequence[int]) -> None:
        super().__init__()
        if entries and not (sensor.is_vector and max(entries) < sensor.shape[0]):
            raise InputError(
                f"network_settings.entries asks for entry {max(entries)} of sensor '{sensor.name}', whose shape is "
                f"{list(sensor.shape)}. Entries count from 0, and only a vector can be shown in part."
            )
        self.register_buffer("shown", torch.zeros(sensor.shape if entries else ()), persistent=False)
        if entries:
            self.shown[list(entries)] = 1

    def forward(self, values: Tensor) -> Tensor:
        return values * self.shown


class Preprocessor(nn.Module):
    """Shrinks images, scales bytes to 0..1, normalizes vectors and hides entries, for an actor and its critics."""

    def __init__(self, sensors: Sequence[ObservationSpec], settings: NetworkSettings, always: bool = False) -> None:
        """With `always` it normalizes whatever the settings say, and images too. Entities need their zero padding."""
        super().__init__()
        shrunk = {str(index): Shrinking(each) for index, each in enumerate(sensors) if isinstance(each, ShrunkImage)}
        self.shrinking = nn.ModuleDict(shrunk)
        self._by_sensor = {
            index: Normalizer(sensor.shape, settings.normalize_clip)
            for index, sensor in enumerate(sensors)
            if sensor.normalized or (not sensor.is_entities if always else settings.normalize and sensor.is_vector)
            if sensor.name != OWN_ACTIONS
        }
        self.skips_zeros = False  # Under a delay an episode begins with zeros, which say nothing of a sensor's range.
        if settings.normalize and settings.entity_encoder == "pooled":
            lists = {index: sensor for index, sensor in enumerate(sensors) if sensor.is_entities}
            self._by_sensor |= {i: EntityScale(each.shape[1:], settings.normalize_clip) for i, each in lists.items()}
        self.normalizers = nn.ModuleDict({str(index): module for index, module in self._by_sensor.items()})
        chosen = {find_sensor(sensors, name, "`entries`"): entries for name, entries in settings.entries.items()}
        masks = {index: ObservationMask(sensors[index], entries) for index, entries in chosen.items()}
        self.masks = nn.ModuleList(masks.values())
        self._hidden = {index for index, entries in chosen.items() if not entries}
        self.stages = [*self._by_sensor.items(), *masks.items()]  # Each with its sensor's position, in order of use.

    def forward(self, observations: Sequence[Tensor]) -> list[Tensor]:
        inputs = [values / 255 if values.dtype == torch.uint8 else values for values in observations]
        for key, shrinking in self.shrinking.items():
            inputs[int(key)] = shrinking.forward(inputs[int(key)])
        for index, stage in self.stages:
            inputs[index] = stage.forward(inputs[index])
        return inputs

    def update(self, observations: Sequence[np.ndarray], rows: np.ndarray | slice = slice(None)) -> None:
        for index in self._by_sensor:
            self.update_sensor(index, observations[index][rows])

    def as_stored(self, index: int, values: np.ndarray) -> np.ndarray:
        """A sensor's values as experience keeps them."""
        if str(index) not in self.shrinking:
            return values
        stored: np.ndarray = self.shrinking[str(index)](torch.from_numpy(values)).numpy()
        return stored

    def continue_from(self, earlier: "Preprocessor") -> None:
        """Takes over what a checkpoint does not hold: which moments are provisional."""
        for index in self._by_sensor.keys() & earlier._by_sensor.keys():
            self._by_sensor[index].moments.is_provisional = earlier._by_sensor[index].moments.is_provisional

    def hides(self, index: int) -> bool:
        return index in self._hidden

    def update_sensor(self, index: int, values: np.ndarray) -> None:
        if self.skips_zeros:
            values = values[values.any(tuple(range(1, values.ndim)))]
        if index in self._by_sensor and len(values):
            self._by_sensor[index].update(self.as_stored(index, values))

    def set_provisional(self, observations: Sequence[np.ndarray]) -> None:
        """Gives each normalizer that has seen nothing provisional moments, which its first `update` replaces."""
        for index, normalizer in self._by_sensor.items():
            if index < len(observations) and not normalizer.moments.count.any():  # The game sends no traces.
                self.update_sensor(index, observations[index])
                normalizer.moments.squares += 1  # Episodes start alike, so their first steps understate the range.
                normalizer.moments.is_provisional = True
                normalizer.refresh()
