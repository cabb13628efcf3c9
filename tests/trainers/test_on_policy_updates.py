"""The loss and the gradients of `learn`, against docs/trainers.md and docs/teams.md worked out step by step."""

from functools import cache

import pytest
import torch
from torch.distributions import Categorical, Normal
from torch.nn.functional import one_hot

from tests.helpers import play, record_gradient_steps
from tests.trainers.plain_networks import body, dense, group_body, unroll
from tests.trainers.updates import (
    MAX_STEPS,
    SEQUENCE_LENGTH,
    SIGNALS,
    assert_descends,
    average,
    branches_of,
    differentiable,
    learn_from_a_game,
)

BRANCHES, HORIZON, LAMBD = (3, 2), 5, 0.7
ONE_BATCH = {"batch_size": 600, "buffer_size": 600, "num_epoch": 1}
STARTS = {"learning_rate": 0.01, "epsilon": 0.4, "beta": 0.2, "lambd": LAMBD}
# Three quarters of the way to 1e-10, 0.1 and 1e-5.
STEP, RATE, EPSILON, BETA = MAX_STEPS * 3 // 4, 0.0025, 0.175, 0.0500075


def learned(trainer, has_memory, **own):
    episodes, played_with, (taken,) = learn_from_a_game(
        trainer, (2, BRANCHES), STEP, has_memory, trainer == "poca", HORIZON, **ONE_BATCH | STARTS | own
    )
    return episodes, played_with, taken, differentiable(taken.before)


def in_sequences(advance, episodes, stored_by):
    """The output at every record. Each sequence starts from the memory that `stored_by` had there."""
    outputs = {}
    for episode in episodes:
        _, memories = unroll(stored_by, episode)
        for start in range(0, len(episode), SEQUENCE_LENGTH):
            records = episode[start : start + SEQUENCE_LENGTH]
            outputs |= zip(records, unroll(advance, records, memories[start])[0], strict=True)
    return outputs


def log_probs_and_entropy(weights, features, record):
    """A log-probability for each continuous action and each branch."""
    normal = Normal(dense(weights, "actor.continuous.mean", features), weights["actor.continuous.log_std"].exp())
    torch.testing.assert_close(record.continuous.float(), record.draws.float().clamp(-3, 3) / 3)
    log_probs, entropy = [*normal.log_prob(record.draws)], normal.entropy().mean()
    branches = branches_of(dense(weights, "actor.discrete.logits", features), record, BRANCHES)
    for (allowed, logits), choice in zip(branches, record.choices, strict=True):
        log_probs.append(logits.log_softmax(0)[allowed.index(choice)])
        entropy = entropy + Categorical(logits=logits).entropy()
    return torch.stack(log_probs), entropy


def policy_loss(weights, played_with, episodes, advantages, is_joint=False, least_std=0):
    """The clipped objective, negated, less the entropy bonus."""
    played = body(played_with, "actor.body")
    old, new = in_sequences(played, episodes, played), in_sequences(body(weights, "actor.body"), episodes, played)
    spread = torch.stack(list(advantages.values())).detach()
    standardized = (spread - spread.mean()) / max(spread.std(correction=0), least_std)
    costs, clipped = [], 0
    for record, advantage in zip(advantages, standardized, strict=True):
        log_probs, entropy = log_probs_and_entropy(weights, new[record], record)
        ratios = (log_probs - log_probs_and_entropy(played_with, old[record], record)[0]).exp()
        gains = []
        for ratio in [ratios.prod()] if is_joint else ratios:
            gains.append(min(ratio * advantage, ratio.clamp(1 - EPSILON, 1 + EPSILON) * advantage))
            clipped += gains[-1] < ratio * advantage
        costs.append(-average(gains) - BETA * entropy)
    assert clipped > 2
    return average(costs)


def lambda_return(record, rewards, values, return_of, lambd=LAMBD):
    """[signals]. The trace ends with the episode or the buffer, and at each multiple of the time horizon."""
    later = values[record.next].detach()
    if record.next.next and record.next.step % HORIZON:
        later = (1 - lambd) * later + lambd * return_of(record.next)
    return rewards + record.discounts() * later


def squared_error(estimates, returns):
    return average((estimates[record] - target).square().mean() for record, target in returns.items())


def heads(weights, name, features):
    return torch.cat([dense(weights, f"{name}.{signal}", features) for signal in SIGNALS])


@pytest.mark.parametrize(
    ("has_memory", "own"),
    [(True, {}), (False, {"ratio": "joint"}), (True, {"shared_critic": True}), (False, {"min_advantage_std": 9})],
    ids=["memory", "joint ratio", "shared critic", "advantages below their floor"],
)
def test_ppo(has_memory, own):
    episodes, played_with, taken, weights = learned("ppo", has_memory, **own)
    critic = body(weights, "actor.body" if own.get("shared_critic") else "critic")
    values = {key: heads(weights, "values", x) for key, x in in_sequences(critic, episodes, critic).items()}

    @cache
    def return_of(record):
        return lambda_return(record, record.rewards(), values, return_of)

    returns = {record: return_of(record) for record in values if record.next}
    advantages = {record: (returns[record] - values[record]).mean() for record in returns}
    if own.get("shared_critic"):  # It is trained as a part of the actor, and so from the actor's stored memory.
        features = in_sequences(critic, episodes, body(played_with, "actor.body"))
        values = {key: heads(weights, "values", x) for key, x in features.items()}
    loss = policy_loss(weights, played_with, episodes, advantages, "ratio" in own, own.get("min_advantage_std", 0))
    loss = loss + squared_error(values, returns) / 2
    assert taken.loss == pytest.approx(loss.item(), rel=1e-4)
    assert_descends(taken, loss, weights, RATE)


@pytest.mark.parametrize("has_memory", [True, False])
def test_poca(has_memory):
    episodes, played_with, taken, weights = learned("poca", has_memory)

    def instant(record):  # A report's ends come before its decisions.
        return record.time, not record.ending

    @cache
    def roster(record):
        """The latest record of each living member."""
        so_far = ([each for each in episode if instant(each) <= instant(record)] for episode in episodes)
        latest = [records[-1] for records in so_far if records and records[0].group == record.group]
        return [each for each in latest if not each.ending or instant(each) == instant(record)]

    def observed(record):
        return [("observed", member.seen) for member in roster(record)]

    def with_mates_actions(record):
        tokens = [("observed", record.seen)]
        for mate in roster(record):
            if mate is not record and not record.ending:
                choices = [one_hot(torch.tensor(c), size) for c, size in zip(mate.choices, BRANCHES, strict=True)]
                tokens.append(("acted", torch.cat([mate.seen, mate.continuous, *choices])))
        return tokens

    def estimates(tokens_of):
        critic, most = group_body(weights, tokens_of), max(len(roster(episode[0])) for episode in episodes)
        return {
            record: heads(weights, "critic.heads", torch.cat([x, torch.tensor([2 * len(roster(record)) / most - 1])]))
            for record, x in in_sequences(critic, episodes, critic).items()
        }

    values, baselines = estimates(observed), estimates(with_mates_actions)

    @cache
    def return_of(record):
        paid = record.next.group_reward + sum(member.next.reward for member in roster(record))
        own = lambda_return(record, record.rewards(paid), values, return_of)
        survivors = [mate for mate in roster(record) if record.next.ending and not mate.next.ending]
        return torch.stack([return_of(survivors[0])[0], own[1]]) if survivors else own

    returns = {record: return_of(record) for record in values if record.next}
    advantages = {record: (returns[record] - baselines[record]).mean() for record in returns}
    critic_loss = squared_error(values, returns) / 2 + squared_error(baselines, returns) / 4
    loss = policy_loss(weights, played_with, episodes, advantages) + critic_loss
    assert taken.loss == pytest.approx(loss.item(), rel=1e-4)
    assert_descends(taken, loss, weights, RATE)


@pytest.mark.parametrize(("step", "batch_size"), [(0, 8), (1024, 8), (2048, 16), (8192, 32)])
def test_batches_grow_by_the_root_of_the_buffers_growth_and_each_pass_takes_a_row_once(step, batch_size):
    own = {"buffer_size": 16, "batch_size": 8, "max_buffer_size": 256, "num_epoch": 1}
    ppo = play("match", 2, hyperparameters=own)
    ppo.learn(step)
    ppo.play_on(4)
    batches = [taken.tensors.observations[0] for taken in record_gradient_steps(ppo, step)]
    assert [len(batch) for batch in batches] == [batch_size] * (64 // batch_size)
    assert len(torch.cat(batches).unique(dim=0)) == 64
