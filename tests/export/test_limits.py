"""`action_limits`: the model, the trainer's limiter and the limits themselves must agree."""

from itertools import groupby

import numpy as np
import pytest

from drillyard.acting.actor_backend import ActorBackend
from drillyard.acting.onnx_backend import OnnxBackend
from drillyard.acting.policy import Policy
from drillyard.export.handicap import Handicap
from drillyard.export.model import build_model
from drillyard.specs import ActionSpec
from drillyard.testing import assert_same_policy
from tests.export.contract import assert_unity_loads
from tests.export.models import Model, as_unity_fills
from tests.networks.actors import HYBRID, make_actor, observe, sensor

LIMITS = {"max_change": 0.15, "min_hold": 4, "delay": 2}
AGENTS = 40


def play(model, actor, steps, prefix="", state=None, masks=None, seed=0, changed_at=None):
    """The continuous actions and the choices, [steps, agents, ...], as Unity would get them."""
    rng, taken = np.random.default_rng(seed), []
    state = np.zeros((AGENTS, *model.shapes["recurrent_in"])) if state is None else state
    for step in range(steps):
        seen = [each * (1 + (step == changed_at)) for each in observe(actor.spec.observations, AGENTS, rng)]
        allowed = np.ones((AGENTS, 8)) if masks is None else masks[step]
        outputs = model(**as_unity_fills(seen), action_masks=allowed, recurrent_in=state)
        state = outputs["recurrent_out"]
        taken.append([outputs[f"{prefix}{kind}_actions"] for kind in ("continuous", "discrete")])
    return tuple(map(np.array, zip(*taken, strict=True)))


def holds(choices):
    """The lengths of all holds that have ended."""
    series = choices.reshape(len(choices), -1).T
    return [length for own in series for length in [len(list(run)) for _, run in groupby(own)][:-1]]


@pytest.mark.parametrize("handicap", [None, Handicap(0.6, 0.1, (0.5, 0.5))])
@pytest.mark.parametrize("leftover", [None, "zeros", "last observation"])
@pytest.mark.parametrize("prefix", ["", "deterministic_"])
def test_both_outputs_keep_the_limits_also_from_the_memory_that_unity_leaves(prefix, leftover, handicap):
    actor = make_actor([sensor(5)], limits=LIMITS)
    model, state = Model(build_model(actor, "Agent", "sentis", handicap=handicap)), None
    if leftover:
        inputs = {name: np.zeros((AGENTS, *shape)) for name, shape in model.shapes.items()}
        state = model(
            **inputs | {"obs_0": inputs["obs_0"] + (leftover != "zeros"), "action_masks": np.ones((AGENTS, 8))}
        )
        state = state["recurrent_out"]
    continuous, choices = play(model, actor, 40, prefix, state)
    changes = np.abs(np.diff(continuous, axis=0, prepend=0))
    assert 0.05 < changes.max() <= 0.15 + 1e-6
    assert min(holds(choices)) == 4


@pytest.mark.parametrize("changed_at", [0, 5])
def test_an_observation_first_shows_in_the_action_two_decisions_later(changed_at):
    actor = make_actor([sensor(5)], limits={"delay": 2})
    model = Model(build_model(actor, "Agent", "sentis"))
    plain, changed = (play(model, actor, 9, "deterministic_", changed_at=at)[0] for at in (None, changed_at))
    assert np.flatnonzero((plain != changed).any((1, 2)))[0] == changed_at + 2


def test_a_mask_ends_a_hold():
    actor, rng = make_actor([sensor(5)], limits={"min_hold": 50}), np.random.default_rng(0)
    masks = rng.random((30, AGENTS, 8)) < 0.7
    masks[..., [0, 3]] |= ~np.stack([masks[..., :3].any(2), masks[..., 3:].any(2)], 2)
    _, choices = play(Model(build_model(actor, "Agent", "sentis")), actor, 30, masks=masks)
    assert np.take_along_axis(masks, choices + np.array([0, 3]), 2).all()
    could_stay = np.take_along_axis(masks[1:], choices[:-1] + np.array([0, 3]), 2)
    np.testing.assert_array_equal(choices[1:] == choices[:-1], could_stay)


@pytest.mark.parametrize(
    ("sensors", "actions", "kind", "limits", "network"),
    [
        ([sensor(5)], HYBRID, "clipped", LIMITS, {"normalize": True}),
        ([sensor(5)], ActionSpec(2), "squashed", LIMITS, {"traces": [0.5], "normalize": True}),
        ([sensor(5)], ActionSpec(0, (4,)), "greedy", LIMITS, {}),
        ([sensor(5)], ActionSpec(0, (4, 2)), "squashed", {"min_hold": 2}, {"memory": {"memory_size": 4}}),
        ([sensor(5)], HYBRID, "squashed", {"max_change": 0.7}, {}),
        ([sensor(3, 30, 30), sensor(4, 3), sensor(2)], HYBRID, "squashed", {"delay": 1}, {"image_side": 10}),
    ],
)
def test_the_model_acts_as_the_policy_that_was_trained(tmp_path, sensors, actions, kind, limits, network):
    actor = make_actor(sensors, actions, kind=kind, limits=limits, **network)
    model = build_model(actor, "Agent", "sentis")
    backends = ActorBackend(actor), OnnxBackend(tmp_path / "Agent.onnx", model.SerializeToString())
    assert_unity_loads(model, actor.spec, backends[1].memory_size)
    policies, rng = [Policy(each, np.random.default_rng(1)) for each in backends], np.random.default_rng(0)
    for _ in range(15):
        seen, allowed = observe(sensors, AGENTS, rng), rng.random((AGENTS, sum(actions.branches))) < 0.8
        for branch in actions.by_branch(allowed):
            branch[:, 0] |= ~branch.any(1)
        acted = [policy.act(seen, allowed if actions.branches else None) for policy in policies]
        np.testing.assert_allclose(*(np.hstack(each) if isinstance(each, tuple) else each for each in acted), atol=2e-5)
    assert_same_policy(*policies, tolerance=1e-4)


def test_policies_with_other_limits_are_not_the_same():
    actors = (make_actor([sensor(5)], limits=LIMITS | {"max_change": most}) for most in (0.15, 0.2))
    with pytest.raises(AssertionError, match="continuous action"):
        assert_same_policy(*(Policy(ActorBackend(actor), np.random.default_rng(0)) for actor in actors))


def test_the_two_pasts_of_a_model_share_their_weights():
    plain, limited = (make_actor([sensor(5)], hidden_units=256, limits=each) for each in (None, LIMITS))
    sizes = [build_model(actor, "Agent", "sentis").ByteSize() for actor in (plain, limited)]
    assert sizes[1] < 1.2 * sizes[0]
