import math

import pytest
import torch

from drillyard.trainers import losses

BOUNDS = torch.tensor([0.8, 1.2])


def test_the_surrogate_matches_a_worked_example_and_clipping_stops_the_gradient():
    log_ratios = torch.tensor([[1.5, 0.5], [1.5, 0.5]]).log().requires_grad_()
    loss = losses.clipped_surrogate(log_ratios, torch.tensor([[2.0], [-1.0]]), BOUNDS, None)
    assert loss.item() == pytest.approx(-(1.2 * 2 + 0.5 * 2 - 1.5 - 0.8) / 4)
    loss.backward()
    torch.testing.assert_close(log_ratios.grad, torch.tensor([[0, -0.25], [0.375, 0]]))


def test_padding_changes_no_loss():
    real, weights = torch.tensor([[1.0, 3.0], [2.0, 2.0]]), torch.tensor([1.0, 1.0, 0.0])
    padded = torch.cat([real, torch.full((1, 2), 9.0)])
    assert losses.squared_error(padded, padded * 0, weights) == losses.squared_error(real, real * 0, None) == 4.5
    torch.testing.assert_close(
        losses.clipped_surrogate(padded, -padded[:, :1], BOUNDS, weights),
        losses.clipped_surrogate(real, -real[:, :1], BOUNDS, None),
    )


def test_approximate_kl_estimates_the_divergence_of_two_gaussians():
    draws = torch.randn(200_000, 2, generator=torch.Generator().manual_seed(0))
    log_ratios = (draws.square() - (draws - 0.3).square()) / 2
    assert math.isclose(losses.approximate_kl(log_ratios), 2 * 0.3**2 / 2, rel_tol=0.02)


@pytest.mark.parametrize("coefficient", [1e-4, 1e-14])
def test_a_sure_and_wrong_policy_is_pulled_back_however_small_its_coefficient(coefficient):
    logits, q = torch.tensor([[[30.0, -30.0]]], requires_grad=True), torch.tensor([[[0.0, 1.0]]])
    losses.divergence_from_best(q, logits.log_softmax(2), torch.tensor([coefficient])).backward()
    assert logits.grad.flatten().tolist() == pytest.approx([1e-3, -1e-3])
