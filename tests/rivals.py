"""A game with no best move, whose equilibrium is known, and bots for it."""

import numpy as np
import torch

from drillyard.config.network import NetworkSettings
from drillyard.envs.scenes.scene import Scene
from drillyard.export.model import build_model
from drillyard.networks.actor import Actor
from drillyard.specs import GOES_ON, TERMINATED, ActionSpec, BehaviorSpec, ObservationSpec, Steps, Team

SPEC = BehaviorSpec((ObservationSpec("round", (1,)),), ActionSpec(0, (3,)))
PAYOFFS = np.array([[0, -1, 2], [1, 0, -1], [-2, 1, 0]])  # Rock, paper, scissors. Rock wins double.
EQUILIBRIUM = np.array([0.25, 0.5, 0.25])


class Throws(Scene):
    """The last of `rounds` throws is paid. From `paid_from` on, the first team also wins 1 at each.

    With `rival`, the second team is a behavior of that name.
    With `is_grouped` each team is one group, whose members end at different times.
    """

    def __init__(self, seed, pairs=16, rounds=1, rival="Throws", is_shared=False, is_grouped=False, paid_from=None):
        super().__init__(seed)
        self.is_grouped, self.paid_from = is_grouped, paid_from or rounds
        self.teams, self.rounds, self.is_shared = (Team("Throws", 0), Team(rival, 1)), rounds, is_shared
        self.specs = {team.behavior: SPEC for team in self.teams}
        self.ages, self.resets, self.thrown = np.arange(pairs) % rounds, 0, []

    def reset(self):
        self.resets += 1
        return {team: self.rows(team, self.ages >= 0, 0 * self.ages, GOES_ON) for team in self.teams}

    def step(self, actions):
        self.thrown.append([actions[team].discrete[:, 0] for team in self.teams])
        paid, self.ages = PAYOFFS[tuple(self.thrown[-1])], (self.ages + 1) % self.rounds
        ends = [
            self.rows(team, self.ages == 0, paid if self.is_shared or not team.number else -paid, TERMINATED)
            for team in self.teams
        ]
        paid = self.ages >= self.paid_from
        going = [self.rows(team, self.ages >= 0, paid * (1 - 2 * team.number), GOES_ON) for team in self.teams]
        return {team: Steps.join(parts) for team, *parts in zip(self.teams, ends, going, strict=True)}

    def rows(self, team, chosen, rewards, ending):
        agents = np.flatnonzero(chosen) + team.number * len(chosen)
        seen = 1 + self.ages[chosen, None].astype(np.float32)
        steps = Steps(agents, [seen], rewards[chosen].astype(np.float32), np.full(len(agents), ending, np.int8))
        if self.is_grouped:
            steps.groups, steps.group_rewards = np.full(len(agents), 1 + team.number), 0 * steps.rewards
        return steps


def serve(monkeypatch, **options):
    """Makes it `builtin:throws`. Gives the list of the games that are made."""
    from drillyard.envs.scenes import SCENES

    games = []
    monkeypatch.setitem(SCENES, "throws", lambda seed: games.append(Throws(seed, **options)) or games[-1])
    return games


def write_bot(path, chances, behavior="Throws", spec=SPEC):
    actor = Actor(spec, NetworkSettings(hidden_units=4))
    with torch.no_grad():
        actor.discrete.logits.weight.zero_()
        actor.discrete.logits.bias.copy_(torch.tensor(chances).clamp(min=1e-9).log())
    path.write_bytes(build_model(actor, behavior, "sentis").SerializeToString())
    return path
