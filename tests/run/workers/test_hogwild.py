import pickle

import numpy as np
import pytest
import torch

import drillyard
from drillyard.run.workers.hogwild import SharedMemory, adopt_moments, journals_of, merge_journals, moments_of
from tests.helpers import ONE_NUMBER, make_optimizer
from tests.run.workers.runs import OFF_POLICY, PPO, SMALL, Gauge, run


def descend(optimizer, number):
    loss = sum(((each - number) ** 2).sum() for each in optimizer.adam.trained)
    optimizer.adam.step(loss, 0.1)


@pytest.mark.parametrize("keeps_local_weights", [False, True])
def test_learners_that_take_turns_equal_one_learner_with_one_adam(tmp_path, keeps_local_weights):
    keeper, alone, *learners = (make_optimizer(ONE_NUMBER, seed) for seed in (0, 0, 1, 2))
    memory = SharedMemory(keeper, tmp_path / "common", create=True)
    attached = [SharedMemory(each, tmp_path / "common", create=False) for each in learners]
    for each in attached:
        each.attach(keeps_local_weights)
    alone.adam.share(None)
    for turn in range(6):
        is_stale = not learners[turn % 2].values["extrinsic"].bias.equal(alone.values["extrinsic"].bias)
        assert is_stale == (keeps_local_weights and turn > 0)
        attached[turn % 2].pull()
        descend(learners[turn % 2], turn + 1)
        descend(alone, turn + 1)
        torch.testing.assert_close(learners[turn % 2].state_dict(), alone.state_dict())
    assert keeper.adam.steps == 0
    memory.pull()
    torch.testing.assert_close(keeper.state_dict(), alone.state_dict())


def test_merged_statistics_equal_those_of_all_the_data():
    keeper, *learners = (make_optimizer(ONE_NUMBER, network_settings={"normalize": True}) for _ in range(4))
    rng, seen = np.random.default_rng(0), []
    keeper.actor.preprocessor.set_provisional([np.float32([[-5]])])
    for turn in range(60):
        learner = learners[rng.integers(3)]
        adopt_moments(learner, pickle.loads(pickle.dumps(moments_of(keeper))))
        for _ in range(rng.integers(3)):
            seen.append(rng.normal(1800 + turn / 100, 0.1, (rng.integers(50), 1)).astype(np.float32))
            learner.actor.preprocessor.update([seen[-1]])
        merge_journals(keeper, journals_of(learner))
    merged, data = keeper.actor.preprocessor.normalizers["0"].moments, np.concatenate(seen).astype(np.float64)
    assert merged.count == len(data)
    np.testing.assert_allclose([merged.mean, merged.squares / len(data)], [data.mean(0), data.var(0)], rtol=1e-9)


@pytest.mark.parametrize(
    ("mode", "behavior"),
    [("shared", PPO), ("synced", SMALL | {"trainer_type": "dqn", "hyperparameters": OFF_POLICY})],
)
def test_processes_learn_one_model_survive_a_death_and_resume(tmp_path, caplog, mode, behavior):
    (fuse := tmp_path / "fuse").touch()
    behavior = behavior | {"max_steps": 6000, "network_settings": {"normalize": True, "hidden_units": 16}}
    behavior["reward_signals"] = {"extrinsic": {"strength": 1e-3, "gamma": 0.5}}
    blocks = {"hogwild": {"learners": 2, "mode": mode}}
    result, logged = run(tmp_path, Gauge, behavior, blocks, env_kwargs={"fuse": str(fuse)})
    assert "its process exited with status 9. Replacing it" in caplog.text
    assert logged["Losses/Value Loss"]
    assert drillyard.evaluate(result.run_folder, env=Gauge, episodes=20).mean > 6.5 * 1800
    assert run(tmp_path, Gauge, behavior | {"max_steps": 6500}, {}, resume=True)[0].mean_rewards["Gauge"] > 6 * 1800


@pytest.mark.parametrize(
    ("behavior", "flags", "message"),
    [
        ({"trainer_type": "sac", "hyperparameters": {"save_replay_buffer": True}}, {}, "Turn off save_replay_buffer"),
        ({"shared_body": "all"}, {}, "Remove threaded and hogwild"),
        ({}, {"torch_device": "cuda"}, "share the CPU's memory"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, behavior, flags, message):
    with pytest.raises(drillyard.InputError, match=message):
        run(tmp_path, Gauge, behavior, {"hogwild": {"learners": 2}}, **flags)
