"""Signals and batches for tests, and signals such as a user would write."""

import numpy as np
import torch

import drillyard
from drillyard.config.behavior import BehaviorSettings
from drillyard.experience.batch import Batch
from drillyard.reward_signals.signals import RewardSignals
from tests.helpers import CPU, ONE_NUMBER, feed, make_collector, make_optimizer, random_reports

SMALL = {"network_settings": {"hidden_units": 8}}


def signals_of(**blocks):
    torch.manual_seed(0)
    settings = BehaviorSettings.model_validate({"reward_signals": blocks})
    return RewardSignals(ONE_NUMBER, settings.reward_signals, torch.default_generator)


def signal_of(name, **settings):
    return signals_of(**{name: SMALL | settings}).by_name[name]


def walk(*observations, continuous=0.5, ending=0):
    """The transitions of one episode of ONE_NUMBER."""
    count = len(observations)
    columns = {
        "obs_0": np.float32(observations)[:, None],
        "continuous": np.full((count, 1), continuous, np.float32),
        "discrete": np.ones((count, 1), np.int64),
        "ending": np.full(count, ending, np.int8),
        "episode": np.zeros(count, np.int64),
        "step": np.arange(count),
        "next": np.append(np.arange(1, count), -1),
    }
    return Batch(columns, np.arange(count - 1), CPU)


def random_chunks(seed, reports=120):
    """Of agents that decide and end at different times. Yields each chunk and the transitions that it finishes."""
    rng, collector, finished = np.random.default_rng(seed), make_collector(make_optimizer(ONE_NUMBER), seed), []
    for rows, done in random_reports(rng, reports):
        feed(collector, rows)
        finished += done
        if rng.random() < 0.2:
            yield collector.flush(), finished
            finished = []


def ignore(tag, values):
    pass


@torch.no_grad()
def make_constant(module, output):
    """Its last bias becomes its output before any activation."""
    for parameter in module.parameters():
        parameter.zero_()
    [parameter for name, parameter in module.named_parameters() if name.endswith("bias")][-1].fill_(output)


class Leaning(drillyard.RewardSignal):
    """Pays for a first action near `target`, and counts its updates."""

    def __init__(self, spec, settings):
        super().__init__(spec, settings)
        self.target = settings.options["target"]
        self.register_buffer("updates", torch.zeros(()))

    def rewards(self, batch, noted=None):
        return -(batch["continuous"][:, 0] - self.target).abs()

    def update(self, batch):
        self.updates += 1
        return {"Leaning/Updates": self.updates.clone()}


class Faulty(drillyard.RewardSignal):
    def __init__(self, spec, settings):
        super().__init__(spec, settings)
        self.fault = settings.options["fault"]

    def rewards(self, batch, noted=None):
        return {"nan": batch["reward"] * torch.nan, "column": batch["reward"][:, None], "number": 1.0}[self.fault]
