import numpy as np
import pytest
import torch

from drillyard import InputError
from drillyard.config.network import NetworkSettings
from drillyard.networks.body import Body
from drillyard.networks.encoders import Convolution
from tests.networks.actors import decide, make_actor, observe, sensor


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_whole_sequences_give_what_single_steps_give(cell):
    actor = make_actor([sensor(3)], memory={"memory_size": 6, "type": cell})
    sequences = torch.from_numpy(observe([sensor(3)], 8, np.random.default_rng(1))[0]).view(2, 4, 3)
    start = memory = torch.linspace(-1, 1, 12).view(2, 6)
    means = []
    for step in range(4):
        distribution, memory = decide(actor, [sequences[:, step]], memory=memory)
        means.append(distribution.continuous.mean)
    whole, after = decide(actor, [sequences.flatten(0, 1)], memory=start)
    torch.testing.assert_close(whole.continuous.mean.view(2, 4, 2), torch.stack(means, 1))
    torch.testing.assert_close(after, memory)
    assert not torch.allclose(decide(actor, [sequences[:, 0]], memory=0 * start)[0].continuous.mean, means[0])


@pytest.mark.parametrize(
    ("kind", "side"),
    [("simple", 20), ("nature_cnn", 36), ("resnet", 15), ("match3", 5), ("fully_connected", 2)],
)
def test_an_image_encoder_takes_its_smallest_image_and_advises_on_a_smaller_one(kind, side):
    body = make_actor([sensor(2, side, side + 3)], vis_encode_type=kind).body
    assert body.sensors([torch.zeros(3, 2, side, side + 3)])[0].shape == (3, 8)
    if kind not in ("simple", "fully_connected"):
        with pytest.raises(InputError, match=rf"'eye' is 50 by {side - 1}.*at least {side}.*fully_connected"):
            make_actor([sensor(2, 50, side - 1, name="eye")], vis_encode_type=kind)


def test_the_default_encoder_suits_each_images_size():
    encoders = make_actor([sensor(2, side, 30) for side in (20, 19, 4)]).body.sensors.encoders
    kernels = [[m.kernel_size[0] for m in own.modules() if isinstance(m, torch.nn.Conv2d)] for own in encoders.values()]
    assert kernels == [[8, 4], [3, 3], []]


@pytest.mark.parametrize(
    ("network", "widths"),
    [({"hidden_units": [7, 5, 3]}, [7, 5, 3]), ({"num_layers": 3}, [8, 8, 8]), ({"num_layers": 0}, [8])],
)
def test_the_hidden_layers_have_the_widths_asked_for(network, widths):
    assert [layer.out_features for layer in make_actor([sensor(3)], **network).body.trunk.layers] == widths


def starting_weight(init):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return Body([sensor(400)], NetworkSettings(hidden_units=200, weight_init=init)).trunk.layers[0].weight.detach()


def test_weights_start_as_their_scheme_says():
    assert starting_weight("lecun").std().item() == pytest.approx(0.05, rel=0.02)
    assert starting_weight("xavier").abs().max().item() == pytest.approx(0.1, rel=0.02)
    orthogonal = starting_weight("orthogonal")
    torch.testing.assert_close(orthogonal @ orthogonal.T, 2 * torch.eye(200), atol=1e-4, rtol=0)


def test_a_behavior_without_observations_is_refused():
    with pytest.raises(InputError, match="no observations"):
        make_actor([sensor(0)])


def test_a_kernel_that_covers_the_image_gives_what_a_convolution_does():
    layer, images = Convolution(3, 5, 4, 2), torch.randn(6, 3, 4, 4)
    torch.testing.assert_close(layer(images), torch.conv2d(images, layer.weight, layer.bias, 2))
