import subprocess
import sys

import numpy as np
import onnx
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from drillyard import InputError, load_policy
from drillyard.envs.spaces import ActionCodec, ObservationCodec
from drillyard.evaluation.policies import eval_policy_of
from drillyard.specs import Actions, ActionSpec
from tests.evaluation.toys import write_model
from tests.export.models import Model
from tests.networks.actors import decide, make_actor, observe, sensor
from tests.run.tiny import Pair, train

ROW = np.float32([0.3, -1, 2])
IMAGE = spaces.Box(0, 255, (20, 24, 3), np.uint8)


@pytest.fixture
def model(tmp_path):
    def write(sensors=None, actions=None, **network):
        actor = make_actor(sensors or [sensor(3)], actions or ActionSpec(2), **network)
        return write_model(tmp_path / "model.onnx", actor), actor

    return write


def test_a_model_acts_without_torch(model):
    code = "import sys, drillyard; drillyard.load_policy(sys.argv[1]).act([0, 0, 0]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, model()[0]], check=True)


def test_each_agent_has_its_own_memory_until_it_is_reset(model):
    policy = load_policy(model(memory={"memory_size": 4})[0], deterministic=True)
    first, second = policy.act(ROW), policy.act(ROW)
    assert not np.allclose(first, second, atol=1e-4)
    policy.reset()
    np.testing.assert_array_equal(policy.act(ROW), first)
    policy.act([ROW, ROW], agents=["a", "b"])
    policy.reset(["a"])
    np.testing.assert_allclose(policy.act([ROW] * 3, agents=["b", "a", "c"]), [second, first, first], atol=1e-6)


def test_choices_follow_the_networks_chances_the_mask_and_the_seed(model):
    path, actor = model(actions=ActionSpec(0, (4,)))
    rows, mask = np.tile(ROW, (4000, 1)), np.tile([True, False, True, True], (4000, 1))
    choices = load_policy(path, seed=1).act(rows, mask)
    chances = decide(actor, [rows[:1]], mask[:1])[0].discrete.log_probs.exp().ravel()
    np.testing.assert_allclose(np.bincount(choices) / 4000, chances, atol=0.025)
    assert 1 not in choices
    np.testing.assert_array_equal(load_policy(path, seed=1).act(rows, mask), choices)


def test_a_mask_may_come_by_branch_or_inside_the_observation(model):
    policy = load_policy(model([sensor(3, name="observation")], ActionSpec(0, (2, 3)))[0], seed=0)
    for _ in range(10):
        assert policy.act(ROW, (np.array([0, 1]), np.array([0, 0, 1]))).tolist() == [1, 2]
        assert policy.act({"observation": ROW, "action_mask": [1, 0, 0, 1, 0]}).tolist() == [0, 1]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-1, 1, (2, 3)),
        spaces.Discrete(5),
        IMAGE,
        spaces.Box(0, 255, (20, 24), np.uint8),
        spaces.Tuple((spaces.Discrete(4), spaces.Box(-1, 1, (2,)))),
        spaces.Dict(view=IMAGE, body=spaces.Dict(speed=spaces.Box(-1, 1, (1,)), gear=spaces.Discrete(3))),
        spaces.Box(0, 1, (20, 20, 20), bool),
        spaces.Box(0, 255, (2, 20, 24, 3), np.uint8),
        spaces.Box(0, 255, (20, 24, 3)),
        spaces.Box(-1, 1, (3, 20, 24)),
        spaces.MultiDiscrete([2, 3], start=[4, -1]),
    ],
    ids=["matrix", "discrete", "image", "grey", "tuple", "nested", "cube", "stack", "floats", "signed", "choices"],
)
def test_a_gymnasium_observation_is_read_as_in_training(model, space):
    space.seed(0)
    codec, batched = ObservationCodec(space), batch_space(space, 2)
    batch = batched.sample()
    path, actor = model(codec.specs)
    policy, observations = load_policy(path, deterministic=True), list(iterate(batched, batch))
    expected = decide(actor, codec.encode(observations))[0].continuous
    expected = expected.action_at(0 * expected.mean).detach()
    np.testing.assert_allclose(policy.act(observations[0]), expected[0], atol=1e-5)
    np.testing.assert_allclose(policy.act(batch), expected, atol=1e-5)


def test_a_mask_may_name_the_parts_of_the_action(model):
    space = spaces.Dict(move=spaces.Discrete(3), switches=spaces.MultiBinary(2))
    policy = load_policy(model(actions=ActionCodec(space).spec)[0], seed=0)
    assert policy.act(ROW, {"switches": np.int8([1, 0]), "move": np.int8([0, 0, 1])}).tolist() == [2, 1, 0]
    masks = {"switches": np.int8([[1, 0], [0, 1]]), "move": np.int8([[0, 0, 1], [1, 0, 0]])}
    assert policy.act([ROW, ROW], masks).tolist() == [[2, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    "space",
    [spaces.Box(np.float32([2, -8]), np.float32([3, 8])), spaces.Discrete(3, start=-5), spaces.MultiDiscrete([2, 4])],
    ids=["box", "discrete", "branches"],
)
def test_an_action_lies_in_the_environments_own_space(model, space):
    codec = ActionCodec(space)
    path, actor = model(actions=codec.spec)
    policy = load_policy(path, seed=0)
    assert all(space.contains(policy.act(ROW)) for _ in range(20))
    continuous, discrete = decide(actor, [ROW[None]])[0]
    likeliest = Actions(
        continuous.action_at(0 * continuous.mean).numpy(force=True) if continuous else np.zeros((1, 0)),
        discrete.log_probs.argmax(2).numpy() if discrete else np.zeros((1, 0), int),
    )
    np.testing.assert_allclose(load_policy(path, deterministic=True).act(ROW), codec.decode(likeliest)[0], atol=1e-5)


def test_unitys_list_of_sensors_is_a_batch_even_with_one_sensor(model):
    continuous, discrete = load_policy(model(actions=ActionSpec(2, (3, 5)))[0]).act([np.zeros((7, 3))])
    assert (continuous.shape, discrete.shape) == ((7, 2), (7, 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(4),), r"has the shape \(3,\), but the observation has \(4,\)"),
        (((ROW, {}),), r"\(observation, info\)"),
        (({"other": ROW},), r"has the sensors \['3'\]"),
        ((ROW, [1, 1]), "has 2 entries, but its discrete actions have 4"),
        ((ROW, None, ["a", "b"]), r"1 row\(s\) for 2 agent"),
    ],
)
def test_a_wrong_input_is_explained(model, arguments, message):
    with pytest.raises(InputError, match=message):
        load_policy(model(actions=ActionSpec(0, (4,)))[0]).act(*arguments)


def test_a_run_with_several_behaviors_needs_one_named(tmp_path):
    run = train(tmp_path / "run", lambda: Pair()).run_folder
    with pytest.raises(InputError, match="several behaviors"):
        load_policy(run)
    assert load_policy(run, behavior="Match").act([np.zeros(2), np.zeros(8)])[0].shape == (2,)


@pytest.mark.parametrize(("version", "message"), [(2, "before release 17"), (4, "version 4.*Upgrade")])
def test_a_model_of_another_version_is_explained(model, version, message):
    path, _ = model()
    content = onnx.load(path)
    (node,) = (node for node in content.graph.node if node.output == ["version_number"])
    value = onnx.numpy_helper.from_array(np.float32([version]))
    node.CopyFrom(onnx.helper.make_node("Constant", [], ["version_number"], value=value))
    onnx.save(content, path)
    with pytest.raises(InputError, match=message):
        load_policy(path)


@pytest.mark.parametrize(("name", "message"), [("a.onnx", "damaged"), ("a.pt", "damaged"), ("a.nn", "only Unity")])
def test_a_file_that_is_no_policy_is_explained(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"not a model")
    with pytest.raises(InputError, match=message):
        load_policy(tmp_path / name)


def test_every_real_model_acts_as_its_own_outputs_say(real_files):
    paths = sorted(real_files.rglob("*.onnx"))
    assert paths
    for path in paths:
        spec, raw = eval_policy_of(path).only_network(None).spec, Model(path)
        observations = observe(spec.observations, 5, np.random.default_rng(0))
        policy = load_policy(path, deterministic=True)
        action = policy.act(observations)
        continuous, discrete = action if isinstance(action, tuple) else (action, action)
        assert len(continuous) == 5
        inputs = {name: np.full((5, *shape), name == "action_masks") for name, shape in raw.shapes.items()}
        inputs |= {f"obs_{i}": each / 255 if each.dtype == np.uint8 else each for i, each in enumerate(observations)}
        expected = {} if any(each.is_entities for each in spec.observations) else raw(**inputs)
        if "deterministic_continuous_actions" in expected:
            np.testing.assert_allclose(continuous, expected["deterministic_continuous_actions"], atol=1e-5)
        if "deterministic_discrete_actions" in expected:
            np.testing.assert_array_equal(discrete.reshape(5, -1), expected["deterministic_discrete_actions"])
        load_policy(path, seed=0).act(observations)
