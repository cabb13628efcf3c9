"""Plays a random game that is also kept as plain lists, and records the gradient steps that `learn` takes on it."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch

import drillyard
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED, ActionSpec, BehaviorSpec, ObservationSpec, Steps
from tests.helpers import adam_moments, make_collector, make_optimizer, record_gradient_steps
from tests.trainers.plain_networks import MEMORY_SIZE

MAX_STEPS, SEQUENCE_LENGTH = 1000, 3
SIGNALS = {
    "extrinsic": {"gamma": 0.9, "strength": 1.5},
    "drift": {"type": f"{__name__}:Drift", "gamma": 0.6, "strength": 0.5},
}
GAMMAS, STRENGTHS = (
    torch.tensor([own[key] for own in SIGNALS.values()], dtype=torch.float64) for key in ("gamma", "strength")
)
# How the episodes of each group end, in turn: the length and the ending of each member's.
SOLO = [[[(8, TRUNCATED)], [(1, TERMINATED)]], [[(4, TERMINATED)], [(2, TRUNCATED)]], [[(7, TERMINATED)]]]
TEAMS = [[[(2, TERMINATED), (7, TRUNCATED), (4, TERMINATED)]], [[(5, TERMINATED), (1, TRUNCATED)]]]


class Drift(drillyard.RewardSignal):
    stops_at_termination = False

    def rewards(self, batch, noted=None):
        return batch.next.observations[0][:, 0] - batch.observations[0][:, 1]


@dataclass(eq=False)
class Record:
    """`reward`, `group_reward` and `ending` arrived with it, so they are the outcome of the action before."""

    episode: list = field(repr=False)
    step: int
    time: int
    group: int
    seen: torch.Tensor
    allowed: torch.Tensor
    reward: float
    group_reward: float
    ending: int
    continuous: torch.Tensor = None
    choices: list = None
    draws: torch.Tensor = None  # The Gaussian sample that was clipped to give `continuous`.

    @property
    def next(self):
        return self.episode[self.step + 1] if self.step + 1 < len(self.episode) else None

    def rewards(self, extrinsic=None):
        """[signals], for this record's action."""
        extrinsic = self.next.reward if extrinsic is None else extrinsic
        return STRENGTHS * torch.tensor([extrinsic, self.next.seen[0] - self.seen[1]])

    def discounts(self):
        return GAMMAS * torch.tensor([self.next.ending != TERMINATED, True])


def random_game(optimizer, actions, scripts, reports, has_groups):
    """Returns the episodes. Every agent that is playing reports at every step."""
    rng, collector = np.random.default_rng(0), make_collector(optimizer)
    collector.policy.exploration = replace(collector.policy.exploration, leftover_share=0)  # References start blank.
    episodes, playing, rounds = [], {}, [0] * len(scripts)

    def report(agent, time, group, ending):
        allowed = [rng.permutation(size) <= rng.integers(size + 1) for size in actions.branches]
        seen, (reward, group_reward) = torch.tensor(rng.normal(size=3).astype(np.float32)), rng.normal(size=2)
        episode, allowed = playing[agent][0], torch.tensor(np.concatenate([np.zeros(0, bool), *allowed]))
        episode.append(Record(episode, len(episode), time, group, seen.double(), allowed, reward, group_reward, ending))
        return agent, episode[-1]

    for time in range(reports):
        rows = []
        for group, script in enumerate(scripts, 1):
            for agent, (episode, length, ending) in list(playing.items()):
                if episode[0].group == group:
                    rows.append(report(agent, time, group, ending if len(episode) == length else GOES_ON))
                    if episode[-1].ending:
                        del playing[agent]
            if not any(episode[0].group == group for episode, *_ in playing.values()):
                for end in script[rounds[group - 1] % len(script)]:
                    episodes.append([])
                    playing[len(episodes)] = episodes[-1], *end
                    rows.append(report(len(episodes), time, group, GOES_ON))
                rounds[group - 1] += 1
        agents, records = zip(*sorted(rows, key=lambda row: not row[1].ending), strict=True)
        names = "seen", "reward", "ending", "allowed", "group", "group_reward"
        column = {name: np.array([getattr(each, name) for each in records]) for name in names}
        steps = Steps(
            np.array(agents), [np.float32(column["seen"])], np.float32(column["reward"]), np.int8(column["ending"])
        )
        steps.masks = column["allowed"] if actions.branches else None
        if has_groups:
            steps.groups, steps.group_rewards = column["group"], np.float32(column["group_reward"])
        collector.observe(steps)
        for record, continuous, choices in zip(records[steps.ended :], *collector.act(), strict=True):
            record.continuous, record.choices = torch.tensor(continuous).double(), choices.tolist()
        if time % 4 == 1 or time == reports - 1:
            chunk, stored = collector.flush(), by_observation(episodes)
            for seen, draws in zip(chunk.columns["obs_0"], chunk.columns.get("raw_actions", ()), strict=False):
                stored[tuple(seen.tolist())].draws = torch.tensor(draws).double()
            optimizer.add(chunk)
    return episodes


def by_observation(episodes):
    return {tuple(record.seen.tolist()): record for episode in episodes for record in episode}


def disturb(optimizer):
    """Parts target networks from their sources, and the policy that learns from the one that played."""
    with torch.no_grad():
        for parameter in optimizer.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))


def learn_from_a_game(trainer, actions, step, has_memory, has_groups=False, time_horizon=1000, **hyperparameters):
    """The episodes, the weights that played them, and the gradient steps of `learn(step)`."""
    memory = {"memory_size": MEMORY_SIZE, "sequence_length": SEQUENCE_LENGTH} if has_memory else None
    actions = ActionSpec(*actions)
    optimizer = make_optimizer(
        BehaviorSpec((ObservationSpec("x", (3,)),), actions),
        trainer_type=trainer,
        hyperparameters=hyperparameters,
        network_settings={"hidden_units": 8, "memory": memory},
        reward_signals=SIGNALS,
        max_steps=MAX_STEPS,
        time_horizon=time_horizon,
    )
    disturb(optimizer)
    played_with = {name: tensor.double() for name, tensor in optimizer.state_dict().items()}
    episodes = random_game(optimizer, actions, TEAMS if has_groups else SOLO, 12, has_groups)
    disturb(optimizer)
    return episodes, played_with, record_gradient_steps(optimizer, step, noise_at)


def noise_at(observations):
    """Stands in for the random noise of a batch, so that a reference need not know how its rows are laid out."""
    return 2 * (5 * observations[..., :2]).sin()


def differentiable(tensors):
    return {name: tensor.double().requires_grad_() for name, tensor in tensors.items()}


def average(values):
    values = list(values)
    return sum(values) / len(values)


def branches_of(values, record, sizes):
    """For each branch, the allowed choices and their entries of `values`, which is [..., choices of all branches]."""
    parts = zip(values.split(sizes, -1), record.allowed.split(sizes), strict=True) if sizes else ()
    return [(allowed.nonzero()[:, 0].tolist(), part[..., allowed]) for part, allowed in parts]


def assert_descends(taken, loss, weights, rate, trained=""):
    """The recorded step was one of Adam, down this loss, on all parameters whose names start with `trained`."""
    before, after = adam_moments(taken.before), adam_moments(taken.after)
    names = [name for name in taken.parameters if name.startswith(trained)]
    assert names
    gradients = torch.autograd.grad(loss, [weights[name] for name in names], materialize_grads=True)
    for name, gradient in zip(names, gradients, strict=True):
        count, first, second = after[name]
        found = (first - 0.9 * before[name][1]) / 0.1
        torch.testing.assert_close({name: found}, {name: gradient.float()}, rtol=1e-3, atol=2e-5)
        move = rate * first / (1 - 0.9**count) / ((second / (1 - 0.999**count)).sqrt() + 1e-8)
        torch.testing.assert_close({name: taken.after[name]}, {name: taken.before[name] - move})
