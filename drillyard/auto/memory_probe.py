"""Finds out whether a behavior would gain from a memory: by whether one predicts its rewards better."""

import math
from dataclasses import replace
from itertools import count

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.auto.rules import TRACE_DECAYS
from drillyard.config.network import NetworkSettings
from drillyard.experience.batch import Batch
from drillyard.experience.chunk import (
    Chunk,
    Columns,
    accumulate,
    keys,
    layout_of,
    observation_column,
    reverse,
    row_bytes,
)
from drillyard.experience.table import Table
from drillyard.networks.heads import encode_actions
from drillyard.networks.inputs import Traced, as_learned
from drillyard.networks.layers import MLP, linear
from drillyard.networks.normalizer import Preprocessor
from drillyard.optim.adam import Adam
from drillyard.specs import TERMINATED, BehaviorSpec, ObservationSpec

_MOST_ROWS, _MOST_BYTES = 30_000, 20_000_000
_GAMMA = 0.8  # Short, or the returns would be mostly luck that nothing predicts.
_UPDATES, _UPDATES_BETWEEN_LOOKS, _BATCH, _WIDTH, _RATE = 600, 50, 128, 64, 3e-3
_FOLDS, _SPAN_STEPS = 4, 200  # One in four spans of an episode is held out.
_LEAST_UNEXPLAINED = 0.05  # Of the returns' variance. Below that there is nothing left for a memory to explain.
_LEAST_SHARE, _CLEAR = 0.25, 3.0


class MemoryProbe:
    """Keeps the latest experience. Two small networks then predict its returns from the observation and the action.

    One of them also sees traces. If the observation tells all that matters, those can only distract it.
    """

    def __init__(self, spec: BehaviorSpec, image_side: int | None = None) -> None:
        """Of an image it keeps what traces would follow."""
        self._spec, settings = spec, NetworkSettings(image_side=image_side)
        sensors = as_learned(spec, settings).observations
        self._preprocessor, self._traced = Preprocessor(sensors, settings), Traced(sensors, with_images=True).parts
        self._vectors = [observation_column(int(index)) for index in self._traced]
        vectors = (ObservationSpec(each.name, (Traced([each], with_images=True).size,)) for each in sensors)
        stored = keys("continuous", "discrete", "next", "reward", "group_reward", "ending", "episode", "step")
        layout = layout_of(replace(spec, observations=tuple(vectors)), 0, stored)
        layout = {name: each for name, each in layout.items() if name in (*stored, *self._vectors)}
        self.table = Table(layout, max(min(_MOST_ROWS, _MOST_BYTES // row_bytes(layout)), 1))

    def add(self, chunk: Chunk) -> None:
        if any(sensor.is_image for sensor in self._spec.observations):
            names = map(observation_column, range(len(self._spec.observations)))
            inputs = self._preprocessor.forward([torch.from_numpy(chunk.columns[name]) for name in names])
            seen = {observation_column(int(i)): part(inputs[int(i)]).numpy() for i, part in self._traced.items()}
            chunk = replace(chunk, columns=chunk.columns | seen)
        if len(chunk) <= self.table.capacity:
            self.table.add(chunk)

    def memory_helps(self, seed: int) -> bool:
        share, error = self.explained_by_memory(seed)
        return share > max(_LEAST_SHARE, _CLEAR * error)

    def explained_by_memory(self, seed: int) -> tuple[float, float]:
        """The share of the held-out squared error that traces remove, and its standard error."""
        columns = self.table.filled()
        links, rng = columns["next"], np.random.default_rng(seed)
        rewards = np.where(links >= 0, columns["reward"] + columns["group_reward"], 0)
        returns = accumulate(rewards, np.array(_GAMMA), links)
        # How much of a return lies beyond what was played. Traces tell the time, and so would predict such a cut.
        is_cut = (links >= 0) & (links[links] < 0) & (columns["ending"] != TERMINATED)
        rows = np.flatnonzero((links >= 0) & (accumulate(is_cut, np.array(_GAMMA), links) < 0.05))
        pairs = np.stack([columns["episode"][rows], columns["step"][rows] // _SPAN_STEPS], 1)
        spans = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
        if len(rows) < 10 * _BATCH or spans.max() < 10 * _FOLDS or not returns[rows].std():
            return 0.0, math.inf
        is_held = torch.from_numpy((rng.permutation(spans.max() + 1) % _FOLDS == 0)[spans])
        targets = _standardized(returns[rows, None], clip=math.inf)
        inputs, plain = self._inputs(columns, rows)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            without, with_traces = (_errors(x, targets, is_held) for x in (inputs[:, :plain], inputs))
        if without.mean() < _LEAST_UNEXPLAINED:
            return 0.0, 0.0
        held = np.unique(spans[is_held.numpy()], return_inverse=True)[1]
        gains = np.bincount(held, without - with_traces)
        return float(gains.sum() / without.sum()), float(gains.std() * math.sqrt(len(gains)) / without.sum())

    def _inputs(self, columns: Columns, rows: np.ndarray) -> tuple[Tensor, int]:
        """Observations, actions, and traces as networks/inputs.py has them. Then how many come before the traces.

        They are filled in entry by entry, since copies of the whole would double the run's peak memory.
        """
        batch = Batch(columns, rows, torch.device("cpu"))
        actions = encode_actions(batch.get("continuous"), batch.get("discrete"), self._spec.actions.branches)
        entries = [entry for name in self._vectors for entry in columns[name].T]
        previous, size, plain = reverse(columns["next"]), len(entries), len(entries) + actions.shape[1]
        inputs = torch.empty(len(rows), plain + size * len(TRACE_DECAYS))
        inputs[:, size:plain] = actions
        for index, seen in enumerate(map(_standardized, entries)):
            inputs[:, index] = seen[rows]
            before = np.where(previous >= 0, seen.numpy()[previous], 0)
            for column, decay in zip(count(plain + index, size), TRACE_DECAYS, strict=False):
                inputs[:, column] = _standardized(accumulate(before, np.array(decay), previous)[rows])
        return inputs, plain


def _standardized(values: np.ndarray, clip: float = 5) -> Tensor:
    values = values.astype(np.float32)
    return torch.from_numpy(((values - values.mean(0)) / (values.std(0) + 1e-8)).clip(-clip, clip))


def _errors(inputs: Tensor, targets: Tensor, is_held: Tensor) -> np.ndarray:
    """The squared error on each held-out row, at the point of the training where their mean was least."""
    network = nn.Sequential(MLP(inputs.shape[1], [_WIDTH] * 2, NetworkSettings(activation="relu")), linear(_WIDTH, 1))
    adam, taught, looks = Adam(network.named_parameters()), torch.nonzero(~is_held)[:, 0], []
    held_inputs, held_targets = inputs[is_held], targets[is_held]
    for update in range(1, _UPDATES + 1):
        rows = taught[torch.randint(len(taught), (_BATCH,))]
        adam.step((network(inputs[rows]) - targets[rows]).square().mean(), _RATE * (1 - update / (_UPDATES + 1)))
        if update % _UPDATES_BETWEEN_LOOKS == 0:
            with torch.no_grad():
                looks.append((network(held_inputs) - held_targets).square()[:, 0].numpy())
    return min(looks, key=np.mean)
