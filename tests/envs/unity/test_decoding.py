"""Our decoder against the official client's, on random messages."""

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from mlagents_envs.exception import UnityObservationException
from mlagents_envs.rpc_utils import behavior_spec_from_proto, steps_from_proto
from numpy.testing import assert_allclose, assert_array_equal

from drillyard.envs.unity.decoding import BehaviorDecoder, action_spec_of, parse_message, parse_team
from drillyard.envs.unity.sensors import ImageConventions, MalformedError
from drillyard.specs import TRUNCATED, ActionSpec, Team
from tests.envs.unity.wire import CHANNELS_LAST, KEY, UnityMessage, brain, floats, pngs, record, step_message

pytestmark = pytest.mark.skipif(not hasattr(np, "bool"), reason="the official decoder needs numpy.bool")


def random_sensor(rng):
    """A function that gives an observation. Images are channels last, the one layout that this client reads."""
    kind, size = rng.integers(5), tuple(rng.integers(1, 7, 2).tolist())
    if kind < 3:
        shape = [(int(rng.choice([0, 1, 8, 31, 32, 200])),), size, (*size, 3)][kind]
        labels, name = [(1,), (4, 1), CHANNELS_LAST][kind], "s" * rng.integers(3)
        return lambda: floats(rng.normal(size=shape), shape, labels, name=name)
    channels = int(rng.integers(1, 8))
    planes, mapping = -(-channels // 3) * 3, []
    if kind == 4:
        planes += 3
        mapping = rng.permutation([*range(channels), *rng.integers(-1, channels, planes - channels)]).tolist()
    return lambda: pngs(
        rng.integers(256, size=(planes, *size), dtype=np.uint8), (*size, channels), CHANNELS_LAST, mapping
    )


def random_message(rng):
    sensors = [random_sensor(rng) for _ in range(rng.integers(1, 4))]
    branches, grouped = rng.integers(1, 5, rng.integers(3)).tolist(), int(rng.integers(2))
    records = [
        {
            "id": int(rng.choice([0, 127, 128, 70000, 2**31 - 1])),
            "reward": rng.choice([0, rng.normal()]),
            "done": bool(rng.random() < 0.3),
            "max_step_reached": bool(rng.random() < 0.3),
            "action_mask": (rng.random(rng.choice([0, 1, sum(branches)])) < 0.5).tolist(),
            "group_id": grouped * int(rng.integers(1, 300)),
            "group_reward": grouped * rng.normal(),
            "observations": [observe() for observe in sensors],
        }
        for _ in range(rng.integers(1, 6))
    ]
    return step_message({KEY: records}, [brain(branches=branches)]).SerializeToString()


def parts_of(message):
    output = message.unity_output
    return output.rl_initialization_output.brain_parameters, output.rl_output.agentInfos[KEY].value


def ours(data):
    """None for a message that no longer has the behavior."""
    brains, records = parts_of(parse_message(data))
    if not (brains and records):
        return None
    decoder = BehaviorDecoder(action_spec_of(brains[0]), records[0], ImageConventions((2, 0, 1)))
    return decoder.decode(records).ends_first()


def official(data):
    brains, records = parts_of(UnityMessage.FromString(data))
    return steps_from_proto(records, behavior_spec_from_proto(brains[0], records[0]))


def assert_same(steps, decisions, ends):
    def both(column):
        return np.concatenate([getattr(ends, column), getattr(decisions, column)])

    assert_array_equal(steps.agents, both("agent_id").astype(np.uint32))
    assert_array_equal(steps.rewards, both("reward"))
    assert_array_equal(steps.endings[: steps.ended] == TRUNCATED, ends.interrupted)
    assert_array_equal(0 if steps.groups is None else steps.groups, both("group_id"))
    if steps.groups is not None:
        assert_array_equal(steps.group_rewards, both("group_reward"))
    if decisions.action_mask:
        assert_array_equal(
            True if steps.masks is None else steps.masks[steps.ended :], ~np.hstack(decisions.action_mask)
        )
    for values, *halves in zip(steps.observations, ends.obs, decisions.obs, strict=True):
        expected = np.concatenate(halves)
        expected = np.moveaxis(expected, 3, 1) if expected.ndim == 4 else expected
        if values.dtype == np.uint8:  # A mean of planes is rounded to the nearest byte.
            assert_allclose(values, expected * 255, atol=0.501)
        else:
            assert_array_equal(values, expected, strict=True)


def test_random_messages_decode_as_the_official_client_reads_them():
    for seed in range(150):
        data = random_message(np.random.default_rng(seed))
        assert_same(ours(data), *official(data))


def cut(data, rng):
    start = rng.integers(len(data))
    return data[:start] + data[start + rng.choice([1, 4, len(data)]) :]


def altered(data, rng):
    position = rng.integers(len(data))
    return data[:position] + bytes([rng.integers(256)]) + data[position + 1 :]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_cut_and_altered_bytes_are_refused_or_read_as_the_official_client_reads_them():
    refused = compared = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        whole = random_message(rng)
        for damage in [cut] * 5 + [altered] * 25:
            data = damage(whole, rng)
            try:
                steps = ours(data)
            except (MalformedError, DecodeError):
                refused += 1
                continue
            try:
                expected = official(data)
            except (UnityObservationException, DecodeError, RuntimeError, ValueError, IndexError):
                continue  # It also refuses NaN, which the pool looks for, and damaged names and labels.
            assert_same(steps, *expected)
            compared += 1
    assert min(refused, compared) > 400


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ([], "different numbers of sensors"),
        ([floats([1, 2, 3])], r"differs in shape .* \(2,\) and \(3,\)"),
        ([floats([1, 2], shape=(3,))], "differs in shape"),
        ([floats([1], shape=(2,))], "sent 1 values"),
    ],
)
def test_agents_of_one_behavior_must_have_the_same_sensors(other, message):
    with pytest.raises(MalformedError, match=message):
        ours(step_message({KEY: [record(), record(observations=other)]}, [brain()]).SerializeToString())


@pytest.mark.parametrize(("space", "sizes", "spec"), [(1, [3], ActionSpec(3)), (0, [2, 5], ActionSpec(0, (2, 5)))])
def test_action_sizes_fall_back_to_the_fields_of_old_players(space, sizes, spec):
    old = {"vector_action_space_type_deprecated": space, "vector_action_size_deprecated": sizes}
    assert action_spec_of(parts_of(step_message({}, [old]))[0][0]) == spec


@pytest.mark.parametrize(
    ("key", "team"),
    [("My Ball?team=2", Team("My Ball", 2)), ("Why?#1?team=-1", Team("Why?#1", -1)), ("Old", Team("Old", 0))],
)
def test_a_behavior_key_is_a_name_and_a_team(key, team):
    assert parse_team(key) == team
