"""Shrunk images and pooled entities, against what they are meant to keep."""

import numpy as np
import pytest
import torch

from drillyard.networks.pooling import slots_in_use
from tests.networks.actors import decide, make_actor, observe, sensor


def shrinker(*shape, side):
    return make_actor([sensor(*shape)], vis_encode_type="small", image_side=side).preprocessor


def test_a_cell_holds_its_mean_and_its_contrast():
    images = np.random.default_rng(0).random((2, 3, 12, 8), np.float32)
    cells = images.reshape(2, 3, 3, 4, 2, 4)
    expected = np.concatenate([cells.mean((3, 5)), np.ptp(cells, axis=(3, 5))], 1)
    np.testing.assert_allclose(shrinker(3, 12, 8, side=3).as_stored(0, images), expected, rtol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_one_pixel_anywhere_keeps_its_whole_contrast(seed):
    rng = np.random.default_rng(seed)
    (height, width), (ground, dot) = rng.integers(9, 40, 2).tolist(), rng.permutation([30, 230])
    images = np.where(np.eye(height * width, dtype=bool), dot, ground).astype(np.uint8).reshape(-1, 1, height, width)
    stored = shrinker(1, height, width, side=8).as_stored(0, images)
    assert stored.dtype == np.uint8 and max(stored.shape[2:]) <= 8
    assert (stored[:, 1].max((1, 2)) == 200).all()


def test_what_is_stored_gives_the_policy_that_acted():
    actor = make_actor([sensor(3, 50, 41)], vis_encode_type="small", image_side=12)
    (sent,) = observe(actor.spec.observations, 5, np.random.default_rng(0))
    acted, learned = (decide(actor, [each])[0] for each in (sent, actor.preprocessor.as_stored(0, sent)))
    torch.testing.assert_close(learned.discrete.log_probs, acted.discrete.log_probs, atol=0.02, rtol=0)


def choices(actor, entities):
    return decide(actor, [entities])[0].discrete.log_probs


def test_pooled_entities_have_no_order_and_padding_counts_for_nothing():
    actor = make_actor([sensor(40, 3)], entity_encoder="pooled", normalize=True)
    rng = np.random.default_rng(0)
    (entities,) = observe(actor.sensors, 6, rng)
    entities[:, 11:] = entities[0] = 0
    assert slots_in_use([torch.from_numpy(entities)]) == 16
    for other in (entities[:, :16], entities[:, rng.permutation(40)]):
        torch.testing.assert_close(choices(actor, other), choices(actor, entities))
    assert not torch.allclose(choices(actor, entities[:, :5]), choices(actor, entities))


def test_pooled_entities_may_come_in_any_units():
    (entities,) = observe([sensor(6, 3)], 200, np.random.default_rng(0))
    results = []
    for seen in (entities, entities * np.float32([1000, 1, 0.001])):
        actor = make_actor([sensor(6, 3)], entity_encoder="pooled", normalize=True)
        actor.preprocessor.normalizers["0"].moments.is_provisional = True
        actor.preprocessor.normalizers["0"].refresh()
        actor.preprocessor.update([seen])
        results.append(choices(actor, seen))
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)
