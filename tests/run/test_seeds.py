import pytest
import torch

from tests.run.tiny import Pair, Probe, saved, settings, train


def same(first, second):
    return all(torch.equal(tensor, second[name]) for name, tensor in first.items())


def test_a_seed_decides_the_weights_whether_or_not_gymnasium_runs_in_subprocesses(tmp_path):
    def weights(run_id, **flags):
        torch.rand(1)  # The caller's random state must not matter.
        train(tmp_path / run_id, "gym:CartPole-v1", settings(threaded=False), num_envs=2, **flags)
        return saved(tmp_path / run_id, "CartPole").tensors

    first = weights("first")
    assert same(first, weights("again"))
    assert same(first, weights("apart", subprocesses=True))
    assert not same(first, weights("other", seed=2))


def test_neighbouring_seeds_and_a_resume_share_no_environment_seed(tmp_path):
    seeds = []

    class Noting(Probe):
        def reset(self, *, seed=None, options=None):
            seeds.extend([] if seed is None else [seed])
            return super().reset(seed=seed)

    for seed, steps in ((1, 8), (2, 8), (2, 16)):
        train(tmp_path / str(seed), Noting, settings(max_steps=steps), seed=seed, num_envs=8, resume_or_start=True)
    assert len(set(seeds)) == len(seeds) == 24


def test_a_seed_decides_the_weights_with_one_player_and_sampled_parameters(tmp_path, launcher, free_port):
    sampler = {"sampler_type": "uniform", "sampler_parameters": {"min_value": 0, "max_value": 1}}
    config = {"environment_parameters": {"bonus": sampler}}
    for run_id in ("first", "again"):
        train(tmp_path / run_id, launcher, config=config, env_args=["--scene", "match"], base_port=free_port)
    assert same(saved(tmp_path / "first").tensors, saved(tmp_path / "again").tensors)


@pytest.mark.parametrize("scene", ["remember", "churn"])
def test_saving_does_not_change_what_is_learned(tmp_path, scene):
    network = {"memory": {"memory_size": 4, "sequence_length": 4}}
    for run_id, interval in (("rarely", 1000), ("often", 48)):
        behavior = settings(network, max_steps=256, checkpoint_interval=interval, summary_freq=1000)
        train(tmp_path / run_id, f"builtin:{scene}", behavior)
    assert same(*(saved(tmp_path / run_id, scene.title()).tensors for run_id in ("rarely", "often")))


def test_a_behavior_learns_the_same_whichever_others_there_are(tmp_path):
    train(tmp_path / "together", Pair())
    train(tmp_path / "alone", Pair(arrival=1000))
    assert same(saved(tmp_path / "together").tensors, saved(tmp_path / "alone").tensors)
