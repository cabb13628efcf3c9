import io
import json
from collections import defaultdict

import numpy as np
import pytest
import torch

import drillyard
from drillyard.experience.batch import Batch
from drillyard.specs import BehaviorSpec, ObservationSpec, Steps
from tests.demos.recordings import random_demo
from tests.helpers import CPU, ONE_NUMBER, feed, make_collector, make_optimizer, play
from tests.reward_signals.building import SMALL, ignore, random_chunks, signals_of

OWN = "tests.reward_signals.building"
LEARNED = ("gail", "curiosity", "rnd", "ngu")
TAGS = {
    *(f"Policy/{name.capitalize()} Reward" for name in LEARNED),
    *(f"Policy/GAIL {name}" for name in ("Expert Estimate", "Policy Estimate", "Grad Mag Loss", "Beta")),
    *(f"Losses/{name} Loss" for name in ("GAIL", "GAIL KL", "Curiosity Forward", "Curiosity Inverse", "RND")),
    *(f"Losses/{name} Loss" for name in ("NGU Inverse", "NGU RND", "Pretraining")),
}
HYPERPARAMETERS = {
    "ppo": {"batch_size": 8, "buffer_size": 16, "num_epoch": 1},
    "poca": {"batch_size": 8, "buffer_size": 16, "num_epoch": 1},
    "sac": {"batch_size": 8, "buffer_size": 200, "steps_per_update": 8},
}


def all_signals(demo):
    own = {"network_settings": {"hidden_units": 8, "normalize": True}, "reward_normalization": "standard"}
    blocks = dict.fromkeys(LEARNED, own) | {"extrinsic": {"reward_normalization": "return"}}
    return blocks | {"gail": own | {"demo_path": demo, "use_actions": True, "use_vail": True}}


def with_everything(tmp_path, scene, trainer, seed=0, memory=None):
    demo = random_demo(tmp_path / "a.demo", scene, 2)
    return play(
        scene,
        7,
        seed,
        {"groups": 2} if scene == "sacrifice" else {"agents": 4},
        trainer_type=trainer,
        hyperparameters=HYPERPARAMETERS[trainer],
        network_settings={"hidden_units": 8, "memory": memory},
        reward_signals=all_signals(demo),
        behavioral_cloning={"demo_path": demo, "num_epoch": 1},
    )


@pytest.mark.parametrize("trainer", HYPERPARAMETERS)
@pytest.mark.parametrize("scene", ["match", "spot", "crowd", "obey", "remember", "sacrifice"])
def test_every_signal_learns_and_logs_with_every_trainer_and_sensor(tmp_path, scene, trainer):
    memory = {"sequence_length": 4, "memory_size": 8} if scene == "remember" else None
    optimizer = with_everything(tmp_path, scene, trainer, memory=memory)
    optimizer.learn(0)
    value = "Value" if trainer == "sac" else "Value Estimate"
    assert TAGS | {f"Policy/{name.capitalize()} {value}" for name in LEARNED} <= set(optimizer.reported)
    assert all(np.isfinite(optimizer.reported[tag]).all() for tag in TAGS)
    assert all(optimizer.signals.by_name[name].adam.steps > 0 for name in LEARNED)


def test_every_signal_gives_the_same_rewards_and_learns_alike_after_saving_and_loading(tmp_path):
    saved, loaded = (with_everything(tmp_path, "match", "sac", seed) for seed in (0, 1))
    saved.learn(0)
    columns = saved.replay.table.filled()
    batch = Batch(columns, np.flatnonzero(columns["next"] >= 0), CPU)
    assert (loaded.signals.rewards(batch) != saved.signals.rewards(batch)).any(0).all()
    torch.save(saved.state_dict(), file := io.BytesIO())
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(loaded.signals.rewards(batch), saved.signals.rewards(batch))
    for each in (saved, loaded):
        torch.manual_seed(0)
        each.signals.update(batch)
    assert torch.equal(loaded.signals.rewards(batch), saved.signals.rewards(batch))


def test_asking_for_rewards_changes_no_statistic(tmp_path):
    sac = with_everything(tmp_path, "match", "sac")
    columns, before = sac.replay.table.filled(), {name: each.clone() for name, each in sac.signals.state_dict().items()}
    sac.signals.rewards(Batch(columns, np.flatnonzero(columns["next"] >= 0), CPU))
    torch.testing.assert_close(dict(sac.signals.state_dict()), before, rtol=0, atol=0)


def test_every_signal_takes_a_chunk_without_transitions():
    ppo = make_optimizer(
        ONE_NUMBER, reward_signals=dict.fromkeys(LEARNED[1:], SMALL | {"reward_normalization": "return"})
    )
    collector = make_collector(ppo)
    for reports in ([], [[(1, 0, 0, 0)]], [], [[(1, 1, 0, 1)]], []):
        feed(collector, *reports)
        ppo.add(collector.flush())
    assert [len(ppo.reported[f"Policy/{name.capitalize()} Reward"]) for name in LEARNED[1:]] == [1, 1, 1]


def test_novelty_outlives_an_episodes_end_and_each_signal_has_its_own_discount():
    signals = signals_of(extrinsic={"gamma": 0.5}, rnd=SMALL | {"gamma": 0.25})
    assert signals.discounts(np.array([0, 1, 2])).tolist() == [[0.5, 0.25], [0, 0.25], [0.5, 0.25]]


@pytest.mark.parametrize("kind", ["none", "standard", "return"])
def test_normalization_matches_a_slow_reference_across_chunks_and_logs_stay_raw(kind):
    clip = {} if kind == "none" else {"reward_clip": 1.5}
    signals = signals_of(extrinsic={"gamma": 0.9, "strength": 2, "reward_normalization": kind, **clip})
    samples, totals, logged, running = [], [], defaultdict(list), ({}, {})
    for pair in zip(random_chunks(0), random_chunks(1), strict=False):
        for (chunk, finished), sums in zip(pair, running, strict=True):
            signals.score(chunk, CPU, lambda tag, values: logged[tag].extend(values))
            for before, reward, ending, after in finished:
                discounted, total = sums.pop(before, (0, 0))
                sums[after] = 0.9 * discounted + reward, total + reward
                samples.append(sums[after][0] if kind == "return" else reward)
                totals += [2 * sums[after][1]] if ending else []
            expected = chunk.columns["reward"][chunk.transitions]
            if kind != "none" and finished:
                shift = np.mean(samples) if kind == "standard" else 0
                expected = np.clip((expected - shift) / (np.std(samples) or 1), -1.5, 1.5)
            np.testing.assert_allclose(chunk.columns["signal_rewards"][chunk.transitions, 0], 2 * expected, atol=1e-5)
    assert len(totals) > 50
    assert sorted(logged["Policy/Extrinsic Reward"]) == sorted(totals)


def test_a_users_signal_is_followed_and_resumes_beside_all_the_others(tmp_path):
    demo = random_demo(tmp_path / "a.demo", "obey")
    weak = {name: block | {"strength": 0.001} for name, block in all_signals(demo).items()}
    settings = {
        "hyperparameters": {"batch_size": 256, "buffer_size": 256, "learning_rate": 0.03, "num_epoch": 2},
        "network_settings": {"hidden_units": 8},
        "reward_signals": weak | {"leaning": {"type": f"{OWN}:Leaning", "options": {"target": 0.7}}},
        "behavioral_cloning": {"demo_path": demo, "strength": 0.001},
        "summary_freq": 256,
    }
    flags = {"env": "builtin:obey", "results_dir": tmp_path, "seed": 0}
    for steps, resume in ((1536, False), (2048, True)):
        result = drillyard.train({"default_settings": settings | {"max_steps": steps}}, resume=resume, **flags)
    lines = [
        json.loads(line)["values"]
        for path in result.run_folder.rglob("*.jsonl")
        for line in path.read_text("utf-8").splitlines()
    ]
    updates = [line["Leaning/Updates"] for line in lines if "Leaning/Updates" in line]
    assert updates == sorted(updates)
    assert updates[-1] > 12
    policy = drillyard.load_policy(result.models["Obey"], deterministic=True)
    assert policy.act([np.float32([0]), np.float32([1, 0])])[0] > 0.35


@pytest.mark.parametrize(
    ("fault", "message"),
    [("nan", "NaN"), ("column", r"not shape \[\d+, 1\]"), ("number", "not a float"), ("?", "KeyError")],
)
def test_a_users_faulty_signal_is_named(fault, message):
    signals = signals_of(mine={"type": f"{OWN}:Faulty", "options": {"fault": fault}})
    with pytest.raises(drillyard.RunError, match=f"'mine'.*{message}"):
        for chunk, _ in random_chunks(0):
            signals.score(chunk, CPU, ignore)


def test_a_name_that_a_module_cannot_have_is_refused():
    with pytest.raises(drillyard.InputError, match="'forward'"):
        signals_of(forward={"type": f"{OWN}:Leaning", "options": {"target": 0}})


@pytest.mark.parametrize(("huge_at", "is_kept"), [([0], True), ([20, 21], True), ([10, 20, 30], False)])
def test_one_glitch_does_not_set_the_bounded_scale_but_a_prize_that_recurs_does(huge_at, is_kept):
    def worth_of_one(huge_at):
        signals, collector = (
            signals_of(extrinsic={"reward_normalization": "bounded"}),
            make_collector(make_optimizer(ONE_NUMBER)),
        )
        for index in range(40):
            rewards = [1e6 if index in huge_at and step == 5 else 1 for step in range(10)]
            feed(collector, *([(agent, 0, reward, 0) for agent in range(12)] for reward in rewards))
            signals.score(collector.flush(), CPU, lambda *_: None)
        return signals.unit("extrinsic")

    assert (worth_of_one(huge_at) == pytest.approx(worth_of_one([]), rel=0.1)) == is_kept


def test_joint_signals_keep_their_proportions_and_their_sum_is_bounded_in_any_units():
    def scored(unit, normalization):
        own = {"reward_normalization": normalization}
        drift = own | {"type": "tests.trainers.updates:Drift", "strength": 0.5 * unit}
        spec = BehaviorSpec((ObservationSpec("x", (2,)),), ONE_NUMBER.actions)
        signals = {"extrinsic": own | {"strength": 3 * unit}, "drift": drift}
        optimizer, rng = make_optimizer(spec, trainer_type="sac", reward_signals=signals), np.random.default_rng(0)
        collector = make_collector(optimizer)
        for _ in range(50):
            seen, rewards = rng.random((4, 2), np.float32), rng.random(4, np.float32)
            collector.observe(Steps(np.arange(4), [seen], rewards, np.zeros(4, np.int8)))
            collector.act()
        optimizer.add(chunk := collector.flush())
        return chunk.columns["signal_rewards"][chunk.transitions]

    raw, joint = scored(1, "none"), scored(1, "joint")
    np.testing.assert_allclose(joint, raw * joint.sum() / raw.sum(), rtol=1e-4)
    np.testing.assert_allclose(scored(1000, "joint"), joint, rtol=1e-4)
    assert 0.01 < joint.sum(1).mean() < 5 / 30
