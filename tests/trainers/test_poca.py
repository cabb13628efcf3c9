import json

import numpy as np
import pytest
import torch

from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED
from tests.helpers import ONE_NUMBER, feed, final_score, make_collector, make_optimizer, play


def absorbed(*reports, **settings):
    poca = make_optimizer(ONE_NUMBER, trainer_type="poca", **settings)
    feed(collector := make_collector(poca), *reports)
    chunk = collector.flush()
    chunk.columns["continuous"], chunk.columns["discrete"] = (
        np.sin(chunk.columns["obs_0"]),
        (chunk.columns["obs_0"] > 1) * 1,
    )
    poca.add(chunk)
    return poca


@torch.no_grad()
def baselines(poca):
    poca.critic.most_agents.fill_(9)
    estimated = poca.estimate(poca.table.filled())
    return estimated["returns"][:, 0] - estimated["advantages"]


def group(observations, number=1):
    return [[(number * 100 + i, x, 0, ending, number, 0) for i, x in enumerate(observations)] for ending in (0, 1)]


def test_reordering_groupmates_changes_nothing():
    forward, backward = (baselines(absorbed(*group(order)))[:3] for order in ([1, -2, 3], [3, -2, 1]))
    np.testing.assert_allclose(forward, backward[::-1], atol=1e-6)
    assert np.ptp(forward) > 0


def test_padding_to_a_larger_group_changes_nothing():
    beside = [small + large for small, large in zip(group([1, -2]), group([5, 6, 7, 8, 9], 2), strict=True)]
    np.testing.assert_allclose(baselines(absorbed(*beside))[:2], baselines(absorbed(*group([1, -2])))[:2], atol=1e-6)


@pytest.mark.parametrize("column", ["continuous", "discrete"])
def test_a_baseline_depends_on_the_groupmates_actions_and_not_on_the_agents_own(column):
    poca = absorbed(*group([1, -2, 3]))
    before = baselines(poca)
    poca.table.columns[column][0] = 1
    changed = np.abs(baselines(poca) - before)[:3] > 1e-6
    assert changed.tolist() == [False, True, True]


def test_a_group_larger_than_any_before_trains_and_storage_grows_linearly():
    poca = play("sacrifice", 4, trainer_type="poca")
    poca.learn(0)
    feed(collector := make_collector(large := make_optimizer(ONE_NUMBER, trainer_type="poca")), *group([1, 2]))
    for size in (2, 40):
        feed(collector, *group(range(size)))
        large.add(collector.flush())
        rows = len(large.table)
        large.learn(0)
    assert (rows, large.critic.most_agents, poca.critic.most_agents) == (80, 40, 4)
    assert np.isfinite(large.reported["Losses/Baseline Loss"]).all()


@pytest.mark.parametrize("is_apart", [False, True])
@pytest.mark.parametrize(("ending", "future"), [(TERMINATED, 0), (TRUNCATED, 8)])
def test_an_agent_that_leaves_is_credited_with_what_its_team_earns_later(is_apart, ending, future):
    leaves, goes_on = [(0, 0, -1, TERMINATED, 1, 0)], [(1, 0, 3, GOES_ON, 1, 0)]
    middle = [leaves, goes_on] if is_apart else [leaves + goes_on]
    settings = {"hyperparameters": {"lambd": 1}, "reward_signals": {"extrinsic": {"gamma": 0.5}}}
    poca = absorbed([(i, 0, 0, GOES_ON, 1, 0) for i in (0, 1)], *middle, [(1, 0, 0, ending, 1, 10)], **settings)
    torch.nn.init.zeros_(poca.critic.heads["extrinsic"].weight)
    torch.nn.init.constant_(poca.critic.heads["extrinsic"].bias, 8)
    with torch.no_grad():
        estimated = poca.estimate(poca.table.filled())
    expected = (3 - 1) + 0.5 * (10 + 0.5 * future)
    assert estimated["returns"][:2, 0].tolist() == [expected] * 2
    assert estimated["advantages"][:2].tolist() == [expected - 8] * 2


@pytest.mark.parametrize("scene", ["sacrifice", "match", "remember", "spot", "crowd", "obey"])
def test_every_sensor_trains_with_memory_from_a_ratio_of_one(scene):
    network = {"hidden_units": 6, "memory": {"sequence_length": 2, "memory_size": 4}, "normalize": True}
    poca = play(scene, 6, trainer_type="poca", hyperparameters={"num_epoch": 1}, network_settings=network)
    before = {name: tensor.clone() for name, tensor in poca.named_parameters()}
    poca.learn(0)
    assert poca.reported["Policy/Approx KL"][0] < 1e-9
    unchanged = [
        name for name, tensor in poca.named_parameters() if name.endswith("weight") and tensor.equal(before[name])
    ]
    assert set(unchanged) <= {f"critic.{part}.weight" for part in ("acted", "attention.query", "attention.key")}


def test_poca_teaches_an_agent_to_leave_for_its_team_and_ppo_does_not(tmp_path, caplog):
    def share_won(trainer):
        own = {"batch_size": 128, "buffer_size": 256, "learning_rate": 0.005, "beta": 0.001}
        final_score(
            tmp_path,
            "sacrifice",
            8000,
            trainer_type=trainer,
            hyperparameters=own,
            summary_freq=2000,
            network_settings={"hidden_units": 32},
        )
        last = (tmp_path / "ppo/Sacrifice/statistics.jsonl").read_text(encoding="utf-8").splitlines()[-1]
        return json.loads(last)["values"]["Sacrifice/Won"]

    assert share_won("poca") > 0.9
    assert "trainer_type: poca" not in caplog.text
    assert share_won("ppo") < 0.4
    assert "trainer_type: poca" in caplog.text
