import pytest
import torch

import drillyard

SOURCES = {
    "sac": {"target": "critic"},
    "td3": {"target": "critic", "target_body": "actor.body", "target_head": "actor.continuous"},
    "dqn": {"target_body": "actor.body", "target_total": "actor.discrete.logits"},
}


@pytest.mark.parametrize(("trainer", "scene"), [("sac", "Match"), ("td3", "Balance"), ("dqn", "Corridor")])
def test_a_run_that_is_initialized_from_another_starts_with_targets_equal_to_their_networks(tmp_path, trainer, scene):
    def targets_and_sources(run_id, steps, **flags):
        own = {"buffer_init_steps": 64, "batch_size": 8, "steps_per_update": 16}
        behavior = {"trainer_type": trainer, "hyperparameters": own, "network_settings": {"hidden_units": 8}}
        config = {"default_settings": behavior | {"max_steps": steps}}
        drillyard.train(config, env=f"builtin:{scene.lower()}", results_dir=tmp_path, run_id=run_id, **flags)
        tensors = torch.load(tmp_path / run_id / scene / "checkpoint.pt", weights_only=True)["tensors"]
        pairs = [(name, name.partition(".")) for name in tensors if name.startswith("target")]
        return (
            [tensors[name] for name, _ in pairs],
            [tensors[f"{SOURCES[trainer][target]}.{rest}"] for _, (target, _, rest) in pairs],
        )

    lagging, trained = targets_and_sources("first", 256, seed=1)
    assert not all(map(torch.equal, lagging, trained))
    for tensors in targets_and_sources("second", 1, seed=2, initialize_from="first"):
        torch.testing.assert_close(tensors, trained, rtol=0, atol=0)
