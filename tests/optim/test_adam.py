import copy

import pytest
import torch

from drillyard.optim.adam import Adam


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2))


@pytest.mark.parametrize("max_norm", [None, 0.5])
def test_it_takes_the_steps_of_torchs_adam(max_norm):
    ours, theirs = network(), network()
    adam, reference = Adam(ours.named_parameters(), max_norm), torch.optim.Adam(theirs.parameters(), 0.01)
    for scale in (0.1, 30, 1, 5):
        inputs = torch.randn(4, 3)
        adam.step(ours(inputs).square().mean() * scale, 0.01)
        reference.zero_grad()
        (theirs(inputs).square().mean() * scale).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), max_norm or torch.inf)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_gradient_that_is_not_finite_changes_nothing_and_is_counted(bad):
    model = network()
    adam = Adam(model.named_parameters())
    before = copy.deepcopy((model.state_dict(), adam.state_dict()))
    adam.step(model(torch.ones(1, 3)).sum() * bad, 0.01)
    torch.testing.assert_close((model.state_dict(), adam.state_dict()), before)
    assert (adam.take_skipped(), adam.take_skipped()) == (1, 0)


@pytest.mark.parametrize("scale", [1, 0.25])
def test_weight_decay_spares_biases_and_a_scaled_rate_is_that_of_adamws_group(scale):
    ours = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Linear(2, 1))
    theirs = copy.deepcopy(ours)
    adam = Adam(ours.named_parameters(), weight_decay=0.5)
    adam.scale_rates({"1.weight": scale})
    groups = [{"params": [theirs[0].bias, theirs[1].bias], "weight_decay": 0}, {"params": [theirs[0].weight]}]
    reference = torch.optim.AdamW(
        [*groups, {"params": [theirs[1].weight], "lr": 0.1 * scale}], lr=0.1, weight_decay=0.5
    )
    for inputs in torch.randn(5, 4, 3):
        adam.step(ours(inputs).square().mean(), 0.1)
        reference.zero_grad()
        theirs(inputs).square().mean().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
