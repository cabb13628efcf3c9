"""The Editor, and builds that someone else starts."""

import logging
from types import SimpleNamespace

import pytest

from drillyard.errors import RunError
from drillyard.system.processes import timeout_clock
from drillyard.system.seeds import child_seed
from tests.envs.driving import answer, only_steps, patiently, play_on
from tests.envs.unity.wire import KEY, brain, record, step_message


@pytest.fixture
def an_hour_passes(monkeypatch):
    later = SimpleNamespace(now=lambda: timeout_clock.now() + 3600)
    return lambda: monkeypatch.setattr("drillyard.envs.unity.connection.timeout_clock", later)


def test_an_editor_that_never_connects_ends_the_wait_with_advice(editor, free_port, an_hour_passes):
    game = editor()
    an_hour_passes()
    with pytest.raises(RunError, match=f"No player connected to port {free_port} in 60 s. Press Play"):
        play_on(game.pool)


def test_a_paused_editor_is_waited_for_past_the_timeout_with_one_notice(editor, an_hour_passes, caplog):
    caplog.set_level(logging.INFO, "drillyard")
    game = editor().connect()
    before = game.step()
    answer(game.pool, before)
    an_hour_passes()
    for _ in patiently():
        assert game.pool.receive() is None
        if "seems to be paused" in caplog.text:
            break
    assert game.pool.receive() is None
    assert caplog.text.count("seems to be paused") == 1
    assert only_steps(game.step()).agents == only_steps(before).agents


def test_stop_in_the_editor_is_answered_and_is_not_a_crash(editor, caplog):
    game = editor().connect()
    answer(game.pool, game.step())
    assert game.stop().header.status == 400
    assert not game.pool.running
    assert not [entry for entry in caplog.records if entry.levelno >= logging.WARNING]


def test_players_attach_on_consecutive_ports_whenever_they_like(start_pool, dial, free_port, an_hour_passes):
    pool = start_pool(attach=True, num_envs=2, base_port=free_port, seed=10)
    early = dial(pool, free_port + 1).connect()
    answer(pool, first := early.step())
    an_hour_passes()
    assert [pool.receive(), pool.receive()] == [None, None]
    late = dial(pool, free_port).connect()
    assert (late.greeting.seed, early.greeting.seed) == (child_seed(10, 0), child_seed(10, 0) + 1)
    assert only_steps(late.step()).agents != only_steps(first).agents


def test_an_attached_player_may_leave_and_come_back_with_new_ids_and_a_new_seed(start_pool, dial, free_port):
    pool = start_pool(attach=True, num_envs=2, base_port=free_port)
    game, other = (dial(pool, free_port + index).connect() for index in range(2))
    answer(pool, before := game.step())
    seeds = {game.greeting.seed, other.greeting.seed}
    game.stop()
    assert pool.running
    after = game.connect().step()
    assert game.greeting.seed not in seeds
    assert len(after.ended_generations) == 1
    assert only_steps(after).agents != only_steps(before).agents


def test_a_player_may_connect_again_and_again_while_its_step_is_unanswered(start_pool, dial, free_port):
    pool = start_pool(attach=True, num_envs=2, base_port=free_port)
    pool.lockstep = True  # So that a step waits for the other player's.
    for _ in range(6):  # More than the server has threads.
        game = dial(pool, free_port).connect()
        game.call(step_message({KEY: [record(1)]}, [brain(KEY)]))
        next(True for _ in patiently() if pool.receive() is None and pool._slots[0].message)
    again = dial(pool, free_port).connect()
    assert game.reply().header.status == 400
    pool.lockstep = False
    answer(pool, other := dial(pool, free_port + 1).connect().step())
    assert (len(only_steps(other)), len(other.ended_generations)) == (1, 6)
    answer(pool, again.step())
    assert len(again.orders().agent_actions[KEY].value) == 1
