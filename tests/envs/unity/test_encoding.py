"""Our replies, as protobuf's own parser reads them."""

import numpy as np
import pytest

from drillyard.envs.unity.encoding import CLOSE_REPLY, RESET, STEP, ActionEncoder, step_reply
from drillyard.specs import Actions, ActionSpec
from tests.envs.unity.wire import UnityMessage


@pytest.mark.parametrize("agents", [1, 300])
@pytest.mark.parametrize(
    ("continuous_size", "branches"), [(2, ()), (0, (1,)), (0, (128, 3)), (0, (2, 129)), (39, (3, 20000, 5)), (0, ())]
)
def test_each_agent_gets_exactly_its_actions(agents, continuous_size, branches):
    rng = np.random.default_rng(0)
    continuous = np.asfortranarray(rng.uniform(-1, 1, (agents, continuous_size)), np.float32)
    discrete = (rng.random((agents, len(branches))) * branches).astype(np.int64)
    discrete[-1] = np.int64(branches) - 1
    keys = ["Bälle?team=0", "A long name " * 20]
    spec, actions = ActionSpec(continuous_size, branches), Actions(continuous, discrete)
    reply = UnityMessage.FromString(step_reply(STEP, [ActionEncoder(key, spec).encode(actions) for key in keys], b""))
    sent = reply.unity_input.rl_input.agent_actions
    assert set(sent) == set(keys)
    for key in keys:
        assert [list(row.continuous_actions) for row in sent[key].value] == continuous.tolist()
        assert [list(row.discrete_actions) for row in sent[key].value] == discrete.tolist()


def test_a_reply_without_actions_still_has_the_input_that_unity_needs():
    reply = UnityMessage.FromString(step_reply(STEP, [], b""))
    assert reply.header.status == 200
    assert reply.unity_input.HasField("rl_input")


def test_a_reset_carries_its_side_channel_data():
    orders = UnityMessage.FromString(step_reply(RESET, [], b"data" * 100)).unity_input.rl_input
    assert (orders.command, orders.side_channel) == (1, b"data" * 100)


def test_the_farewell_is_status_400():
    assert UnityMessage.FromString(CLOSE_REPLY) == UnityMessage(header={"status": 400})
