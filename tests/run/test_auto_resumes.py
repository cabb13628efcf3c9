"""A resume loses nothing that `auto` has gathered, and a change during the run loses nothing either."""

import copy

import numpy as np
import pytest
import torch
import yaml

from drillyard.auto import rules
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.config.behavior import BehaviorSettings, inherit
from drillyard.run.hooks import revisions
from drillyard.run.loop import Session
from drillyard.run.start.plan import StartPlan, carry_over
from drillyard.specs import BehaviorSpec, ObservationSpec
from drillyard.trainers.optimizer import optimizer_class
from tests.helpers import ONE_NUMBER, feed, make_collector, make_optimizer, random_reports
from tests.run.tiny import Probe, saved, train

SLOW_SAC = {"steps_per_update": 200}


def auto(max_steps, **hyperparameters):
    network = {"hidden_units": 16}
    return {
        "trainer_type": "auto",
        "network_settings": network,
        "max_steps": max_steps,
        "hyperparameters": hyperparameters,
    }


def stored_rewards(run, behavior="Probe"):
    with np.load(run / behavior / "replay_buffer.npz") as buffer:
        return buffer["reward"][buffer["next"] >= 0]


@pytest.mark.parametrize(("later", "kept"), [(1, 2400), (0.2, 0)])
def test_the_replay_buffer_is_kept_unless_the_rewards_have_been_edited(tmp_path, caplog, later, kept):
    train(tmp_path / "a", Probe(reward=lambda _: 1), auto(1200, **SLOW_SAC))
    train(tmp_path / "a", Probe(reward=lambda _: later), auto(2400), resume=True)
    assert (stored_rewards(tmp_path / "a") == 1).sum() == kept
    assert "save_replay_buffer" not in caplog.text


def test_what_a_step_usually_costs_and_that_the_game_pays_are_remembered(tmp_path):
    """Otherwise an early death would count as a reward, and wear the bonus down."""
    train(tmp_path / "a", Probe(reward=lambda step: 1 if step == 50 else -0.01, length=50), auto(1200, **SLOW_SAC))
    train(tmp_path / "a", Probe(reward=lambda _: -0.01, length=5), auto(3000), resume=True)
    assert saved(tmp_path / "a", "Probe").settings.reward_signals["rnd"].strength == 3
    chosen = yaml.safe_load((tmp_path / "a/Probe/chosen_settings.yaml").read_bytes())["behaviors"]["Probe"]
    assert (list(chosen["reward_signals"]), chosen["hyperparameters"]["random_actions"]) == (["extrinsic"], 0)


def test_the_evidence_for_a_memory_adds_up_over_short_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(revisions, "FIRST_PROBE_STEP", 2800)
    for steps in (1000, 2000, 3200):
        assert (tmp_path / "a/Remember/memory_probe.npz").exists() == (steps > 1000)
        train(tmp_path / "a", "builtin:remember", auto(steps, num_epoch=1), resume_or_start=True)
    assert saved(tmp_path / "a", "Remember").settings.network_settings.traces
    assert not (tmp_path / "a/Remember/memory_probe.npz").exists()


def test_traces_keep_the_buffer_within_its_bytes():
    spec = BehaviorSpec((ObservationSpec("wide", (120,)),), ONE_NUMBER.actions)
    written, situation = BehaviorSettings.model_validate({"trainer_type": "auto"}), rules.Situation(8)
    evidence = rules.Evidence(written.as_written(), rules.choices_for(spec, situation, written), situation)
    with_traces = rules.choose(spec, rules.Evidence(**vars(evidence) | {"needs_memory": True}))
    sizes = [optimizer_class(each).buffer_bytes(spec, each) for each in (rules.choose(spec, evidence), with_traces)]
    assert with_traces.network_settings.traces and max(sizes) < 280e6


def test_a_smaller_buffer_inherits_the_newest_rows_and_goes_on_with_its_open_episodes():
    def sac(size):
        return make_optimizer(ONE_NUMBER, trainer_type="sac", hyperparameters={"buffer_size": size, "batch_size": 8})

    def transitions(table):
        columns = table.filled()
        rows = np.flatnonzero(columns["next"] >= 0)
        return set(
            zip(columns["obs_0"][rows, 0].tolist(), columns["obs_0"][columns["next"][rows], 0].tolist(), strict=True)
        )

    large, small, direct = sac(150), sac(60), sac(2000)
    collector = make_collector(large)
    for index, (rows, _) in enumerate(random_reports(np.random.default_rng(0), 105)):
        feed(collector, rows)
        chunk = collector.flush()
        if index == 100:
            small.inherit_experience(large, 0)
        for each in (large if index < 100 else small, direct):
            each.add(copy.deepcopy(chunk))
    assert small.replay.table.capacity == 60
    kept, every = transitions(small.replay.table), transitions(direct.replay.table)
    assert set(sorted(every, key=max)[-20:]) <= kept <= every


def test_numbers_that_change_in_place_give_the_update_of_a_new_optimizer():
    before = {
        "trainer_type": "sac",
        "hyperparameters": {"n_steps": 3, "batch_size": 16, "buffer_init_steps": 0, "steps_per_update": 20},
        "reward_signals": {"extrinsic": {"reward_normalization": "bounded"}},
    }
    after = inherit(
        before, {"hyperparameters": {"n_steps": 1}, "reward_signals": {"extrinsic": {"gamma": 0.5, "strength": 2}}}
    )
    weights = []
    for first, then in ((before, after), (after, None), (before, None)):
        optimizer = make_optimizer(ONE_NUMBER, **first)
        if then:
            optimizer.retune(BehaviorSettings.model_validate(then))
        feed(
            collector := make_collector(optimizer), *(rows for rows, _ in random_reports(np.random.default_rng(0), 60))
        )
        optimizer.add(collector.flush())
        optimizer.learn(200)
        weights.append(torch.cat([each.flatten() for each in optimizer.critic.parameters()]))
    assert torch.equal(weights[0], weights[1]) and not torch.equal(weights[0], weights[2])


def test_a_new_gamma_keeps_ppos_rollout(tmp_path, monkeypatch):
    revise, kept = Session.revise, []

    def watched(session, trainer, settings):
        revise(session, trainer, settings)
        kept.append(len(trainer.optimizer.table))

    monkeypatch.setattr(Session, "revise", watched)
    train(tmp_path / "a", Probe(length=5000), auto(1400, buffer_size=2048))
    assert kept and min(kept) > 1000


def test_a_change_from_sac_to_ppo_keeps_actions_at_full_strength():
    sac = make_optimizer(ONE_NUMBER, trainer_type="sac")
    torch.nn.init.constant_(sac.actor.continuous.mean.bias, 0.8)
    feed(collector := make_collector(sac), *(rows for rows, _ in random_reports(np.random.default_rng(0), 8)))
    sac.add(chunk := collector.flush())
    ppo, checkpoint = (
        make_optimizer(ONE_NUMBER),
        Checkpoint("A", ONE_NUMBER, sac.setup.settings, "sentis", 9, sac.state_dict()),
    )
    carry_over(StartPlan(checkpoint, experience=sac), ppo)
    seen = [torch.from_numpy(chunk.columns["obs_0"][chunk.transitions])]
    was, now = (each.actor(seen)[0].continuous.mean for each in (sac, ppo))
    torch.testing.assert_close(now / 3, was.tanh(), atol=0.02, rtol=0)


def test_an_update_draws_nothing_from_torchs_shared_generator(tmp_path):
    def weights(name, on_step):
        behavior = auto(1200, steps_per_update=20)
        train(tmp_path / name, Probe(on_step=on_step), behavior)
        return saved(tmp_path / name, "Probe").tensors

    torch.testing.assert_close(weights("a", None), weights("b", lambda _: torch.rand(1)), rtol=0, atol=0)
