"""The loss and the gradients of `learn`, against docs/trainers.md worked out one step at a time."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch.distributions import Categorical, Normal, kl_divergence

from tests.trainers.plain_networks import body, critic_state, dense, twin_dense, twin_hidden, twin_q, unroll
from tests.trainers.updates import (
    MAX_STEPS,
    SEQUENCE_LENGTH,
    SIGNALS,
    assert_descends,
    average,
    branches_of,
    by_observation,
    differentiable,
    learn_from_a_game,
    noise_at,
)

RATE, TAU, ALPHA = 0.01, 0.3, 0.8
STEP, BETA = MAX_STEPS // 2, 0.6  # Half of the way from 0.2 to 1.
PLAIN = {"learning_rate": RATE, "tau": TAU, "batch_size": 12, "buffer_init_steps": 0, "steps_per_update": 5}
PRIORITIZED = PLAIN | {"n_steps": 3, "prioritized_replay": {"alpha": ALPHA, "beta": 0.2}}
RECURRENT = PRIORITIZED | {"burn_in": 2, "batch_size": 18, "steps_per_update": 3.5}
AS_AUTO = PLAIN | {"n_steps": 3, "soft_targets": "none", "twin_value": "mean", "shared_encoders": True}
REPLAYS = pytest.mark.parametrize("own", [PLAIN, PRIORITIZED, RECURRENT], ids=["plain", "prioritized", "recurrent"])


class Sequence:
    """What is learned from one drawn record. Without memory, that is the one transition."""

    def __init__(self, start, own, played_with):
        self.start, self._n_steps, self._played_with = start, own.get("n_steps", 1), played_with
        length = own["burn_in"] + SEQUENCE_LENGTH if "burn_in" in own else 1
        self._burn_in = own.get("burn_in", 0) if start.step else 0  # An episode's first memory is exact.
        self._records = start.episode[start.step : start.step + length + self._n_steps]
        self.learned = [record for record in self._records[self._burn_in : length] if record.next]

    def outputs(self, network, weights, name, stored_by):
        """By record, starting from the memory that the network `stored_by` had when the game was played."""
        memory = unroll(network(self._played_with, stored_by), self.start.episode[: self.start.step + 1])[1][-1]
        outputs, _ = unroll(network(weights, name), self._records, memory, self._burn_in)
        return dict(zip(self._records, outputs, strict=True))

    def target(self, record, value_of, bonus_of=lambda record: 0, steps=None):
        """[signals]: up to n rewards, with the bonuses of the states between, and the value of the state after."""
        steps, after = steps or self._n_steps, record.next
        if steps > 1 and after.next:
            later = bonus_of(after) + self.target(after, value_of, bonus_of, steps - 1)
        else:
            later = value_of(after)
        return (record.rewards() + record.discounts() * later).detach()


def updates(trainer, actions, own):
    """Yields each recorded gradient step with its `sequences`, whose `errors` the caller fills in."""
    episodes, played_with, steps = learn_from_a_game(trainer, actions, STEP, "burn_in" in own, **own)
    records, priorities, importances = by_observation(episodes), {}, []
    assert len(steps) >= 4
    for taken in steps:
        seen = taken.tensors.observations[0]
        count = len(taken.tensors.get("memory", seen))
        assert count == own["batch_size"] // (SEQUENCE_LENGTH if "burn_in" in own else 1)
        starts = [records[tuple(row.tolist())] for row in seen[:: len(seen) // count]]
        sequences = [Sequence(start, own, played_with) for start in starts]
        drawn = [priorities.get(start, 1.0) for start in starts]
        for sequence, priority in zip(sequences, drawn, strict=True):
            assert sequence.learned
            sequence.importance, sequence.errors = (min(drawn) / priority) ** BETA, []
            importances.append(sequence.importance)
        yield taken, sequences
        if "prioritized_replay" in own:
            priorities |= {each.start: (max(each.errors) + 1e-6) ** ALPHA for each in sequences}
    assert (min(importances) < 0.8) == ("prioritized_replay" in own)


def assert_targets_follow(taken, sources, tau):
    """`sources` names the network that each target network follows."""
    for target, source in sources.items():
        names = [name for name in taken.before if name.startswith(f"{target}.")]
        assert names
        for name in names:
            followed = taken.after[name.replace(target, source, 1)]
            torch.testing.assert_close(taken.after[name], (1 - tau) * taken.before[name] + tau * followed)


def chosen(q, choices, branches):
    """[signals]: the mean over the branches of the choices' values."""
    if not branches:
        return q[:, 0]
    return average(part[:, choice] for part, choice in zip(q.split(branches, 1), choices, strict=True))


def twins(weights, name, state, action, own):
    x = torch.cat([state, action])
    return [twin_q(weights, name, twin, x, SIGNALS, own.get("critic_layer_norm")) for twin in (0, 1)]


def twin_cost(sequence, values, target):
    sequence.errors.append(average((value - target).abs().mean() for value in values).item())
    return sequence.importance * sum((value - target).square().mean() / 2 for value in values)


def sac_policy(weights, features, record, size, branches):
    """The continuous action, each branch's probabilities, the entropies, their targets, and the entropy bonus."""
    action, entropies, targets, shares, probabilities = torch.zeros(0), [], [], [], []
    if size:
        log_std = dense(weights, "actor.continuous.log_std", features).clamp(-20, 2)
        normal = Normal(dense(weights, "actor.continuous.mean", features), log_std.exp())
        draw = normal.mean + normal.stddev * noise_at(record.seen)
        action = draw.tanh()
        entropies, targets, shares = [-(normal.log_prob(draw) + 2 * draw.cosh().log()).sum()], [-0.7 * size], [1]
    if branches:
        for allowed, logits in branches_of(dense(weights, "actor.discrete.logits", features), record, branches):
            probabilities.append(logits.softmax(0))
            entropies.append(Categorical(logits=logits).entropy())
            targets.append(0.4 * math.log(len(allowed)))
            shares.append(1 / len(branches))
    entropies, coefficients = torch.stack(entropies), weights["log_coefficients"].detach().exp()
    bonus = (coefficients * torch.tensor(shares) * entropies).sum()
    surplus = entropies.detach() - torch.tensor(targets)
    continuous_bonus = coefficients[0] * entropies[0] if size else 0
    return SimpleNamespace(
        action=action, probabilities=probabilities, bonus=bonus, continuous_bonus=continuous_bonus, surplus=surplus
    )


def sac_divergence(weights, qs, policy, record, branches):
    """Of each branch from the softmax of its values, averaged over twins and signals."""
    coefficients = weights["log_coefficients"].detach().exp()[-len(branches) :]
    parts = zip(
        branches_of(average(qs).detach().mean(0), record, branches), policy.probabilities, coefficients, strict=True
    )
    return average(c * kl_divergence(Categorical(logits=q / c), Categorical(own)) for (_, q), own, c in parts)


def prediction_cost(weights, record, states, target_states, own):
    end = record
    for _ in range(own["n_steps"]):
        end = end.next or end
    wanted = (target_states[end] @ weights["predictor.projection"]).detach()
    x = torch.cat([states[record], record.continuous])
    hidden = [twin_hidden(weights, "critic", twin, x, own.get("critic_layer_norm")) for twin in (0, 1)]
    guesses = torch.stack([twin_dense(weights, "predictor.head", twin, hidden[twin]) for twin in (0, 1)])
    return own["state_prediction"] * (guesses - wanted).square().mean()


def sac_costs(weights, sequence, actions, own, critics_only=False):
    frozen, branches = {name: tensor.detach() for name, tensor in weights.items()}, actions[1]
    features = sequence.outputs(body, weights, "actor.body", "actor.body")
    states, target_states = (sequence.outputs(critic_state, weights, name, "critic") for name in ("critic", "target"))
    policies = {record: sac_policy(weights, x, record, *actions) for record, x in features.items()}

    def target_bonus(record):
        policy = policies[record]
        return {"all": policy.bonus, "continuous": policy.continuous_bonus, "none": 0}[own.get("soft_targets", "all")]

    def soft_value(record, name="target", states=target_states):
        policy, values = policies[record], []
        for q in twins(frozen, name, states[record].detach(), policy.action, own):
            pairs = zip(branches_of(q, record, branches), policy.probabilities, strict=True)
            values.append(average(allowed @ chances for (_, allowed), chances in pairs) if branches else q[:, 0])
        value = average(values) if "twin_value" in own else torch.minimum(*values)
        return value + (target_bonus(record) if name == "target" else policy.bonus)

    for record in sequence.learned:
        qs = twins(weights, "critic", states[record], record.continuous, own)
        target = sequence.target(record, soft_value, target_bonus)
        critic_cost = twin_cost(sequence, [chosen(q, record.choices, branches) for q in qs], target)
        if "state_prediction" in own:
            critic_cost = critic_cost + prediction_cost(weights, record, states, target_states, own)
        coefficient_cost = weights["log_coefficients"] @ policies[record].surplus
        cost = critic_cost - soft_value(record, "critic", states).mean() + coefficient_cost
        if branches:
            sampled = twins(frozen, "critic", states[record], policies[record].action, own)
            cost = cost + sac_divergence(weights, sampled, policies[record], record, branches)
        yield critic_cost if critics_only else cost


@pytest.mark.parametrize(
    ("actions", "own"),
    [
        ((2, ()), PLAIN),
        ((0, (3, 2)), PRIORITIZED),
        ((2, (3, 2)), PRIORITIZED),
        ((2, (3, 2)), RECURRENT),
        ((0, (3, 2)), AS_AUTO),
        ((2, (3, 2)), AS_AUTO),
        ((2, (3, 2)), AS_AUTO | {"soft_targets": "continuous"}),
        ((2, ()), AS_AUTO | {"state_prediction": 0.7}),
        ((2, (3, 2)), RECURRENT | {"state_prediction": 0.7}),
    ],
    ids=[
        "continuous",
        "discrete prioritized",
        "hybrid prioritized",
        "hybrid recurrent",
        "discrete auto",
        "hybrid auto",
        "hybrid with soft continuous targets",
        "state prediction",
        "recurrent state prediction",
    ],
)
def test_sac(actions, own):
    scales = {"continuous_target_entropy_scale": 0.7, "discrete_target_entropy_scale": 0.4}
    own = own | scales | {"init_entcoef": 0.5, "critic_layer_norm": own is RECURRENT}
    for taken, sequences in updates("sac", actions, own):
        weights = differentiable(taken.before)
        loss = average(cost for each in sequences for cost in sac_costs(weights, each, actions, own))
        assert taken.loss == pytest.approx(loss.item(), rel=1e-4)
        assert_descends(taken, loss, weights, RATE)
        assert_targets_follow(taken, {"target": "critic"}, TAU)


def test_sac_with_a_policy_delay_leaves_the_actor_and_its_moments_alone_between_turns():
    scales = {"continuous_target_entropy_scale": 0.7, "discrete_target_entropy_scale": 0.4}
    actions, own = (2, (3, 2)), AS_AUTO | scales | {"init_entcoef": 0.5, "policy_delay": 3, "state_prediction": 0.7}
    for number, (taken, sequences) in enumerate(updates("sac", actions, own)):
        weights, waits = differentiable(taken.before), number % 3 > 0
        loss = average(cost for each in sequences for cost in sac_costs(weights, each, actions, own, waits))
        assert taken.loss == pytest.approx(loss.item(), rel=1e-4)
        assert_descends(taken, loss, weights, RATE, ("critic.", "predictor.") if waits else "")
        assert_targets_follow(taken, {"target": "critic"}, TAU)
        of_policy = [name for name in taken.before if "actor" in name or "log_coefficients" in name]
        assert all(taken.after[name].equal(taken.before[name]) for name in of_policy) == waits


def td3_critic_costs(weights, sequence, own):
    features = sequence.outputs(body, weights, "target_body", "actor.body")
    states, target_states = (sequence.outputs(critic_state, weights, name, "critic") for name in ("critic", "target"))

    def value_of(record):
        """By the twin that expects less of all signals together."""
        noise = (0.4 * noise_at(record.seen)).clamp(-0.6, 0.6)
        action = (dense(weights, "target_head.mean", features[record]).tanh() + noise).clamp(-1, 1)
        return min(twins(weights, "target", target_states[record], action, own), key=torch.sum)[:, 0]

    for record in sequence.learned:
        values = [q[:, 0] for q in twins(weights, "critic", states[record], record.continuous, own)]
        yield twin_cost(sequence, values, sequence.target(record, value_of))


def td3_actor_costs(weights, sequence, own):
    features = sequence.outputs(body, weights, "actor.body", "actor.body")
    states = sequence.outputs(critic_state, weights, "critic", "critic")
    for record in sequence.learned:
        mean = dense(weights, "actor.continuous.mean", features[record])
        yield 0.3 * mean.square().mean() - twins(weights, "critic", states[record], mean.tanh(), own)[0].sum()


@REPLAYS
def test_td3(own):
    noise = {"target_noise": 0.4, "target_noise_clip": 0.6}
    own = own | noise | {"action_penalty": 0.3, "policy_delay": 2, "critic_layer_norm": own is PRIORITIZED}
    sources = {"target": "critic", "target_body": "actor.body", "target_head": "actor.continuous"}
    for number, (taken, sequences) in enumerate(updates("td3", (2, ()), own), 1):
        weights = differentiable(taken.before)
        loss = average(cost for each in sequences for cost in td3_critic_costs(weights, each, own))
        assert taken.loss == pytest.approx(loss.item(), rel=1e-4)
        assert_descends(taken, loss, weights, RATE, "critic.")
        assert_targets_follow(taken, sources, 0 if number % 2 else TAU)
        actor = {name: tensor for name, tensor in taken.before.items() if name.startswith("actor.")}
        if number % 2:
            assert all(taken.after[name].equal(tensor) for name, tensor in actor.items())
        else:
            weights = differentiable(taken.after | actor)  # The critics have already taken their step.
            loss = average(cost for each in sequences for cost in td3_actor_costs(weights, each, own))
            assert_descends(taken, loss, weights, RATE, "actor.")


DQN_BRANCHES = (4, 3)
DQN_SOURCES = {"target_body": "actor.body", "target_total": "actor.discrete.logits", "target_shares": "shares"}


def dqn_costs(weights, sequence, own):
    def q_values(body_name, total, shares):
        """By record, [signals, choices]. The first signal has what the second leaves of the total."""
        features = sequence.outputs(body, weights, body_name, "actor.body")
        drift = {record: dense(weights, f"{shares}.drift", x) for record, x in features.items()}
        return {r: torch.stack([dense(weights, total, x) - drift[r].detach(), drift[r]]) for r, x in features.items()}

    learning, target = q_values(*DQN_SOURCES.values()), q_values(*DQN_SOURCES)

    def value_of(record):
        totals = (learning if own["double"] else target)[record].sum(0)
        best = [allowed[values.argmax()] for allowed, values in branches_of(totals, record, DQN_BRANCHES)]
        return chosen(target[record], best, DQN_BRANCHES)

    for record in sequence.learned:
        errors = (chosen(learning[record], record.choices, DQN_BRANCHES) - sequence.target(record, value_of)).abs()
        sequence.errors.append(errors.mean().item())
        yield sequence.importance * sum(e - 0.5 if own["loss"] == "huber" and e > 1 else e**2 / 2 for e in errors)


@REPLAYS
def test_dqn(own):
    own = own | {"double": own is not PLAIN, "loss": "squared" if own is PRIORITIZED else "huber"}
    for number, (taken, sequences) in enumerate(
        updates("dqn", (0, DQN_BRANCHES), own | {"target_update_interval": 3}), 1
    ):
        weights = differentiable(taken.before)
        loss = average(cost for each in sequences for cost in dqn_costs(weights, each, own))
        assert taken.loss == pytest.approx(loss.item(), rel=1e-4)
        assert_descends(taken, loss, weights, RATE)
        assert_targets_follow(taken, DQN_SOURCES, 0 if number % 3 else TAU)
