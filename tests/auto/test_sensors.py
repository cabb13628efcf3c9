"""`auto`'s replay learner on images and entities."""

import numpy as np
import pytest
import torch

import drillyard
from drillyard.envs.scenes.basics import Crowd, Remember
from drillyard.envs.scenes.scene import LockstepScene
from drillyard.run.hooks import revisions
from drillyard.specs import TERMINATED, ActionSpec, BehaviorSpec, ObservationSpec
from tests.helpers import batch_at, play
from tests.run.tiny import saved, train

AUTO = {"trainer_type": "auto", "network_settings": {"hidden_units": 32}}


class Speck(LockstepScene):
    """Say which half of a large picture has one dark pixel, under light that varies. Best 1, chance 1/2."""

    def __init__(self):
        super().__init__(0, 16, BehaviorSpec((ObservationSpec("camera", (1, 96, 96), "uint8"),), ActionSpec(0, (2,))))
        self.places, self.light = np.zeros((16, 2), int), np.zeros(16, np.uint8)

    def begin(self, rows):
        self.places[rows] = self.rng.integers(96, size=(len(rows), 2))
        self.light[rows] = self.rng.integers(150, 256, len(rows))

    def observe(self):
        images = np.tile(self.light[:, None, None, None], (1, 1, 96, 96))
        images[np.arange(16), 0, *self.places.T] = 0
        return [images]

    def advance(self, actions):
        return actions.discrete[:, 0] == self.places[:, 1] // 48, np.full(16, TERMINATED)


def test_one_pixel_of_a_large_picture_is_learned_from_and_the_buffer_holds_it_shrunk(tmp_path):
    result = train(tmp_path / "a", Speck(), AUTO | {"max_steps": 3000, "network_settings": {"image_side": 8}})
    assert drillyard.evaluate(result.run_folder, env=Speck, deterministic=True).mean > 0.9
    with np.load(tmp_path / "a/Speck/replay_buffer.npz") as stored:
        (images,) = (stored[name] for name in stored if name.endswith("obs_0"))
    assert (images.shape[1:], images.dtype) == ((2, 8, 8), np.uint8)


class FarCrowd(Crowd):
    """In large units, and in a list that is mostly padding."""

    def __init__(self):
        super().__init__(0)
        sensors = (ObservationSpec("neighbours", (60, 4)), ObservationSpec("noise", (1,)))
        self.specs[self.team.behavior] = BehaviorSpec(sensors, ActionSpec(0, (3,)))

    def observe(self):
        entities, noise = super().observe()
        return [np.pad(entities * [500, 500, 500, 1], ((0, 0), (0, 55), (0, 0))), noise]


def test_entities_in_any_units_are_learned_from(tmp_path):
    result = train(tmp_path / "a", FarCrowd(), AUTO | {"max_steps": 3500})
    assert drillyard.evaluate(result.run_folder, env=FarCrowd, deterministic=True).mean > 0.9


class PaintedSigns(Remember):
    """Only a picture shows the sign, as a bright quarter, and when to answer."""

    def __init__(self):
        super().__init__(0)
        self.specs[self.team.behavior] = BehaviorSpec((ObservationSpec("camera", (1, 8, 8)),), ActionSpec(0, (3,)))

    def observe(self):
        return [np.kron(super().observe()[0].reshape(-1, 1, 2, 2), np.ones((4, 4)))]


def test_what_only_a_picture_showed_is_remembered_and_not_without_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(revisions, "FIRST_PROBE_STEP", 2500)
    behavior = AUTO | {"max_steps": 6000, "hyperparameters": {"steps_per_update": 4}}
    result = train(tmp_path / "a", PaintedSigns(), behavior)
    assert saved(tmp_path / "a", "PaintedSigns").settings.network_settings.trace_images
    assert drillyard.evaluate(result.run_folder, env=PaintedSigns, deterministic=True).mean > 0.9
    without = train(tmp_path / "b", PaintedSigns(), behavior | {"network_settings": {"hidden_units": 32, "traces": []}})
    assert without.mean_rewards["PaintedSigns"] < 0.55


@pytest.mark.parametrize("scene", ["spot", "crowd"])
def test_shared_encoders_get_the_critics_gradient_and_no_other(scene):
    network = {"hidden_units": 16, "vis_encode_type": "small", "entity_encoder": "pooled"}
    sac = play(scene, 4, trainer_type="sac", hyperparameters={"shared_encoders": True}, network_settings=network)
    tensors = sac.tensors(batch_at(sac, np.flatnonzero(sac.replay.table.filled()["next"] >= 0)))
    encoders = list(sac.actor.body.sensors.parameters())
    whole = torch.autograd.grad(sac.forward(tensors)[0], encoders)
    tensors["critics_only"] = sac.updates
    torch.testing.assert_close(whole, torch.autograd.grad(sac.forward(tensors)[0], encoders))
    assert all(each.any() for each in whole) and sac.critic.sensors is None
