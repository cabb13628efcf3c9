import math

import numpy as np
import pytest
import torch

import drillyard
from drillyard.demos.demo_sources import load_demonstrations
from drillyard.experience.batch import Batch
from drillyard.optim.adam import Adam
from drillyard.specs import ActionSpec, BehaviorSpec
from drillyard.trainers.cloning import cloning_loss, imitate
from tests.demos.recordings import write_episodes
from tests.helpers import CPU, ONE_NUMBER, final_score, make_optimizer

SPEC = BehaviorSpec(ONE_NUMBER.observations, ActionSpec(0, (2, 4)))


@pytest.fixture
def ten_steps(tmp_path):
    return write_episodes(tmp_path / "a.demo", "Toy", SPEC, [[([[1]], [], [1, 3])] * 10])


@pytest.fixture
def rates(monkeypatch):
    seen = []
    monkeypatch.setattr(Adam, "step", lambda self, loss, rate: seen.append(rate))
    return seen


def everything_in(path):
    demo = load_demonstrations(path)
    return Batch(demo.columns, demo.transitions, CPU)


def test_the_discrete_loss_is_the_mean_cross_entropy_of_the_branches(ten_steps):
    actor, batch = make_optimizer(SPEC).actor.requires_grad_(False), everything_in(ten_steps)
    for parameter in actor.parameters():
        parameter.zero_()
    assert cloning_loss(imitate(actor, batch), batch).item() == pytest.approx((math.log(2) + math.log(4)) / 2, 1e-4)


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_the_cloned_action_is_the_experts_on_the_environments_scale(tmp_path, trainer):
    spec = BehaviorSpec(ONE_NUMBER.observations, ActionSpec(1))
    path = write_episodes(tmp_path / "a.demo", "Toy", spec, [[([[1]], [0.6], [])] * 64])
    cloning = {"demo_path": path, "num_epoch": 100}
    own = make_optimizer(
        spec, trainer_type=trainer, hyperparameters={"learning_rate": 0.01}, behavioral_cloning=cloning
    )
    own.bc_update(0)
    continuous, _ = imitate(own.actor, everything_in(path))
    assert continuous.action_at(torch.zeros(64, 1))[0].item() == pytest.approx(0.6, abs=0.06)


@pytest.mark.parametrize(("steps", "expected"), [(100, [0.05, 0.025]), (0, [0.05] * 4)])
def test_the_rate_falls_in_a_line_and_cloning_then_stops(ten_steps, rates, steps, expected):
    cloning = {"demo_path": ten_steps, "steps": steps, "strength": 0.5, "num_epoch": 1}
    ppo = make_optimizer(SPEC, hyperparameters={"learning_rate": 0.1}, behavioral_cloning=cloning)
    for step in (0, 50, 100, 150):
        ppo.bc_update(step)
    assert rates == pytest.approx(expected)


@pytest.mark.parametrize(
    ("batch_size", "samples", "batches"), [(2, 0, 5), (2, 4, 2), (2, 1, 1), (64, 0, 1), (64, 999, 1)]
)
def test_an_epoch_takes_at_least_one_batch_and_at_most_samples_per_update(
    ten_steps, rates, batch_size, samples, batches
):
    cloning = {"demo_path": ten_steps, "batch_size": batch_size, "samples_per_update": samples}
    make_optimizer(SPEC, behavioral_cloning=cloning).bc_update(0)
    assert len(rates) == 3 * batches


def test_an_actor_with_memory_learns_to_recall_from_a_demo_shorter_than_a_batch(tmp_path):
    episodes = [
        [([[sign]], [], [0, 0]), *[([[0]], [], [sign > 0, 0])] * length] for sign in (-1, 1) for length in (1, 2)
    ]
    path = write_episodes(tmp_path / "a.demo", "Toy", SPEC, episodes)
    ppo = make_optimizer(
        SPEC,
        hyperparameters={"learning_rate": 0.02},
        network_settings={"hidden_units": 16, "memory": {"sequence_length": 4, "memory_size": 16}},
        behavioral_cloning={"demo_path": path, "num_epoch": 60},
    )
    ppo.bc_update(0)
    _, discrete = imitate(ppo.actor, Batch(load_demonstrations(path).columns, np.array([[3, 4, 5], [10, 11, 12]]), CPU))
    assert discrete.log_probs.argmax(2)[:, 0].tolist() == [0, 0, 0, 0, 1, 1]


def test_cloning_goes_on_identically_after_saving_and_loading(ten_steps):
    saved, loaded = (make_optimizer(SPEC, seed, behavioral_cloning={"demo_path": ten_steps}) for seed in (0, 1))
    saved.bc_update(0)
    loaded.load_state_dict(saved.state_dict())
    for each in (saved, loaded):
        each.bc_update(1)
    torch.testing.assert_close(loaded.actor.state_dict(), saved.actor.state_dict())
    assert loaded.cloning.adam.steps == 6


@pytest.mark.parametrize("key", ["behavioral_cloning", "reward_signals"])
def test_a_demo_of_other_sensors_stops_the_run_naming_the_file_and_both_shapes(tmp_path, ten_steps, key):
    block = {"demo_path": ten_steps}
    with pytest.raises(drillyard.InputError, match=r"a\.demo has 1 observation.*has 2 \+ 8 observations"):
        final_score(tmp_path, "match", 100, **{key: {"gail": block} if key == "reward_signals" else block})
    assert not list(tmp_path.rglob("*.pt"))


@pytest.mark.parametrize(
    ("trainer", "hyperparameters", "cloning"),
    [
        ("ppo", {"buffer_size": 128}, {"num_epoch": 4}),
        ("sac", {"buffer_size": 1000, "steps_per_update": 16}, {"num_epoch": 1, "samples_per_update": 128}),
    ],
)
def test_cloning_teaches_what_no_reward_does(tmp_path, expert, trainer, hyperparameters, cloning):
    settings = {
        "trainer_type": trainer,
        "hyperparameters": {"batch_size": 64, "learning_rate": 0.01, **hyperparameters},
        "network_settings": {"hidden_units": 32},
        "reward_signals": {"extrinsic": {"strength": 0}},
    }
    assert final_score(tmp_path, "match", 800, **settings) < 0.65
    assert final_score(tmp_path, "match", 800, behavioral_cloning={"demo_path": expert, **cloning}, **settings) > 0.8
