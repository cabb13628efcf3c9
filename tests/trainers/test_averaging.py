import pytest
import torch

from drillyard.trainers.sac import SAC
from tests.helpers import ONE_NUMBER, make_optimizer
from tests.run.tiny import saved, train

BIAS = "actor.discrete.logits.bias"


def behavior(max_steps, **own):
    own = {"batch_size": 16, "steps_per_update": 1, "learning_rate": 0.003, "save_replay_buffer": True} | own
    return {"trainer_type": "sac", "hyperparameters": own, "max_steps": max_steps}


def test_the_average_spans_a_twentieth_of_the_updates_up_to_its_limit():
    sac = make_optimizer(ONE_NUMBER, trainer_type="sac", hyperparameters={"averaged_updates": 50})
    bias, found = sac.actor.continuous.mean.bias, []
    assert sac.model_weights() == {}
    for updates, value in ((190, 2.0), (200, 4.0), (1990, 0.0), (2000, 5.0), (2000, 9.0)):
        sac.updates.fill_(updates), bias.data.fill_(value)
        sac.advance_average()
        found.append(sac.model_weights()["continuous.mean.bias"].item())
    assert found == pytest.approx([2, 4, 0, 1, 1])


def test_the_checkpoint_has_the_average_and_a_resume_learns_on_from_the_latest(tmp_path, monkeypatch):
    seen, learn = [], SAC.learn

    def noting(sac, step):
        before = sac.actor.discrete.logits.bias.detach().clone()
        learn(sac, step)
        seen.append((before, sac.actor.discrete.logits.bias.detach().clone(), sac.model_weights()))

    monkeypatch.setattr(SAC, "learn", noting)
    train(tmp_path / "a", behavior=behavior(1200, averaged_updates=500))
    _, latest, averaged = seen[-1]
    assert torch.equal(saved(tmp_path / "a").tensors[BIAS], averaged["discrete.logits.bias"])
    assert not torch.equal(averaged["discrete.logits.bias"], latest)
    seen.clear()
    train(tmp_path / "a", behavior=behavior(1600, averaged_updates=500), resume=True)
    assert torch.equal(seen[0][0], latest)


def test_averaging_changes_the_model_and_not_what_is_learned(tmp_path):
    for name, span in (("plain", 0), ("averaged", 500)):
        train(tmp_path / name, behavior=behavior(1200, averaged_updates=span))
    plain, averaged = (saved(tmp_path / name).tensors for name in ("plain", "averaged"))
    assert all(torch.equal(plain[name], averaged[name]) for name in plain if name.startswith("critic."))
    assert not torch.equal(plain[BIAS], averaged[BIAS])


def test_a_resume_under_hogwild_does_not_deliver_the_average_that_it_began_with(tmp_path):
    own = {"averaged_updates": 20, "save_replay_buffer": False}
    train(tmp_path / "a", behavior=behavior(100, **own))
    before = saved(tmp_path / "a").tensors[BIAS]
    train(tmp_path / "a", behavior=behavior(900, **own), resume=True, overrides={"hogwild.learners": 2})
    assert not torch.equal(saved(tmp_path / "a").tensors[BIAS], before)
