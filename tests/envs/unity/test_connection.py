"""The protocol, call by call."""

import numpy as np
import pytest

from drillyard.errors import InputError, RunError
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED, Actions, Team
from drillyard.system.seeds import child_seed
from tests.envs.driving import answer, next_report, only_steps
from tests.envs.unity.wire import CHANNELS_FIRST, KEY, floats, record, step_message

BALL = Team("Ball")


def test_the_handshake_gives_the_seed_the_areas_and_what_we_can_read(editor):
    greeting = editor(seed=42, num_areas=3).connect().greeting
    assert (greeting.seed, greeting.num_areas, greeting.communication_version) == (child_seed(42, 0), 3, "1.5.0")
    lacking = [
        field.name
        for field in greeting.capabilities.DESCRIPTOR.fields
        if not getattr(greeting.capabilities, field.name)
    ]
    assert lacking == ["trainingAnalytics"]


@pytest.mark.parametrize("protocol", ["0.15.0", "1.0.0", "1.4.0", "2.0.0", "API-13"])
def test_another_version_of_the_protocol_is_refused(editor, protocol):
    with pytest.raises(InputError, match=f"The game speaks protocol {protocol}"):
        editor().greet(protocol)


@pytest.mark.parametrize(("package", "protocol"), [("1.0.8", "1.0.0"), ("1.9.1-preview", "1.5.0")])
def test_a_package_that_would_receive_only_zeros_is_refused(editor, package, protocol):
    with pytest.raises(InputError, match=f"uses com.unity.ml-agents {package}.*2.0 to 4.x in Unity's Package Manager"):
        editor().greet(protocol, package)


@pytest.mark.parametrize(("package", "runtime"), [("2.0.0-exp.1", "barracuda"), ("3.0.0", "sentis")])
def test_the_package_version_tells_the_runtime(editor, package, runtime):
    game = editor().connect(package=package)
    game.step()
    assert game.pool.runtime == runtime


@pytest.mark.parametrize(("order", "first_channel"), [("auto", [0, 2]), ("chw", [0, 1])])
def test_the_package_version_and_the_flag_decide_the_order_of_float_images(editor, order, first_channel):
    game = editor(float_image_order=order).connect(package="3.0.0")
    report = game.step({KEY: [record(observations=[floats(range(4), (2, 1, 2), CHANNELS_FIRST)])]})
    assert only_steps(report).observations[0][0, 0, 0].tolist() == first_channel


def test_ends_come_first_and_only_decisions_get_actions_in_the_order_they_were_sent(editor):
    game = editor().connect()
    records = [record(5), record(3, done=True, reward=1), record(3), record(4, done=True, max_step_reached=True)]
    steps = only_steps(game.step({KEY: records}))
    assert steps.agents.tolist() == steps.observations[0][:, 0].tolist() == [3, 4, 5, 3]
    assert steps.endings.tolist() == [TERMINATED, TRUNCATED, GOES_ON, GOES_ON]
    game.pool.send({BALL: Actions(np.float32([[0.5], [0.25]]), np.zeros((2, 0), np.int64))})
    assert [list(row.continuous_actions) for row in game.orders().agent_actions[KEY].value] == [[0.5], [0.25]]


def test_empty_steps_lone_ends_and_behaviors_that_appear_late_are_all_answered(editor):
    game, late = editor().connect(), "Late One?team=2"
    for records, teams, answered in [
        ({}, [], []),
        ({KEY: [record()], late: []}, [BALL], [KEY]),
        ({KEY: [], late: [record(1, done=True)]}, [Team("Late One", 2)], []),
        ({KEY: [record()], late: [record(1)]}, [BALL, Team("Late One", 2)], [KEY, late]),
    ]:
        report = game.step(records)
        answer(game.pool, report)
        assert list(report.steps) == teams
        assert game.reply().unity_input.HasField("rl_input")
        assert sorted(game.orders().agent_actions) == answered
    assert list(game.pool.specs) == ["Ball", "Late One"]


def test_after_a_reset_the_same_agent_has_a_new_id(editor):
    game = editor().connect()
    before = game.step()
    game.pool.reset()
    answer(game.pool, before)
    assert (game.orders().command, len(game.orders().agent_actions)) == (1, 0)
    after = game.step()
    assert len(after.ended_generations) == 1
    assert only_steps(after).agents[0] != only_steps(before).agents[0]


def test_a_step_above_four_mebibytes_arrives(editor):
    observation = floats(np.arange(65536))
    steps = only_steps(editor().connect().step({KEY: [record(n, observations=[observation]) for n in range(20)]}))
    assert steps.observations[0].nbytes > 4 * 2**20
    assert (steps.observations[0] == np.arange(65536)).all()


def test_actions_that_unity_could_not_receive_are_reported_plainly(editor):
    game = editor().connect()
    with pytest.raises(RunError, match="Unity accepts at most 4 MiB"):
        answer(game.pool, game.step(continuous=2**20))


def test_a_branch_without_choices_is_refused_with_its_behavior(editor):
    with pytest.raises(InputError, match=r"'Ball'.*\[3, 0\].*Behavior Parameters"):
        editor().connect().step(branches=(3, 0))


@pytest.mark.parametrize(
    ("message", "reason"), [(b"\xff\xff\xff", ""), (step_message({KEY: [record()]}), "before its BrainParameters")]
)
def test_a_message_that_breaks_the_protocol_is_blamed_on_its_player(editor, message, reason):
    game = editor().connect()
    game.call(message)
    with pytest.raises(RunError, match=f"Cannot read a message from the Editor: .*{reason}"):
        next_report(game.pool)


def test_closing_tells_a_waiting_player_to_quit(editor):
    game = editor().connect()
    game.step()
    game.pool.close()
    assert game.reply().header.status == 400
