"""Rows that older weights have acted in."""

import copy

import numpy as np
import pytest
import torch

from tests.helpers import play, record_gradient_steps


@pytest.mark.parametrize("scene", ["match", "remember"])
def test_late_rows_are_clipped_around_the_present_policy_and_weighted_by_their_importance(scene):
    memory = {"memory": {"sequence_length": 4, "memory_size": 4}} if scene == "remember" else {}
    settings = {"hyperparameters": {"batch_size": 10_000, "buffer_size": 10_000, "num_epoch": 1}}
    batches = []
    for lag in (0, 1):
        optimizer = play(scene, 12, network_settings={"hidden_units": 8, **memory}, **settings)
        with torch.no_grad():  # The update that has come between.
            for layer in optimizer.actor.output_layers.values():
                layer.bias += 3 * torch.randn(layer.bias.shape, generator=torch.Generator().manual_seed(1))
        present = copy.deepcopy(optimizer.actor)
        optimizer.table.columns["lag"][:] = lag
        (step,) = record_gradient_steps(optimizer, 0)
        batches.append(step.tensors)

    plain, late = batches
    real = plain["weights"] > 0 if memory else slice(None)
    distribution, _ = present(plain.observations, plain.get("masks"), plain.get("memory"))
    log_probs = distribution.log_prob(plain.get("raw_actions"), plain["discrete"]).detach()
    importance = (log_probs - plain["log_probs"]).sum(1, keepdim=True).exp()[real]
    assert importance.min() < 0.5 < 2 < importance.max()
    np.testing.assert_allclose(late["log_probs"][real], log_probs[real], atol=1e-5)
    np.testing.assert_allclose(late["advantages"][real], plain["advantages"][real] * importance.clamp(max=2), atol=1e-4)
    assert torch.equal(late["returns"], plain["returns"])


def test_an_update_learns_under_the_statistics_that_the_policy_will_act_under():
    settings = {"hyperparameters": {"batch_size": 10_000, "buffer_size": 10_000, "num_epoch": 1}}
    optimizer = play("balance", 12, network_settings={"hidden_units": 8, "normalize": True}, **settings)
    played = copy.deepcopy(optimizer.actor)
    (step,) = record_gradient_steps(optimizer, 0)
    observations, actions = step.tensors.observations, step.tensors["raw_actions"]
    acted = played(observations)[0].log_prob(actions, None)
    played.preprocessor.load_state_dict(optimizer.actor.preprocessor.state_dict())
    torch.testing.assert_close(step.tensors["log_probs"], played(observations)[0].log_prob(actions, None))
    assert (step.tensors["log_probs"] - acted).abs().max() > 0.05
