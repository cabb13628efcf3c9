"""The Editor, and builds that someone else starts."""

import logging
from types import SimpleNamespace

import grpc
import pytest

from drillyard.envs.pool import Connected, Disconnected
from drillyard.errors import RunError
from drillyard.system.processes import timeout_clock
from drillyard.system.seeds import child_seed
from tests.envs.driving import answer, only_steps, patiently, play_on, play_until
from tests.envs.unity.wire import KEY, brain, floats, record, step_message


@pytest.fixture
def an_hour_passes(monkeypatch):
    later = SimpleNamespace(now=lambda: timeout_clock.now() + 3600)
    return lambda: monkeypatch.setattr("drillyard.envs.unity.connection.timeout_clock", later)


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr("drillyard.envs.unity.server.RECONNECT_SECONDS", 0.05)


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
    again = dial(pool, free_port).connect()
    for _ in range(6):  # More than the server has threads.
        again.call(step_message({KEY: [record(1)]}, [brain(KEY)]))
        next(True for _ in patiently() if pool.receive() is None and pool._slots[0].message)
        unanswered = again._call
        again.connect()
        assert unanswered.result(20).header.status == 400
    pool.lockstep = False
    answer(pool, other := dial(pool, free_port + 1).connect().step())
    assert (len(only_steps(other)), len(other.ended_generations)) == (1, 6)
    answer(pool, again.step())
    assert len(again.orders().agent_actions[KEY].value) == 1


def crash(game):
    answer(game.pool, game.step())
    game.reply()
    game.channel.close()


def test_a_crashed_editor_fails_the_run_and_is_not_taken_for_paused(editor, short_grace):
    crash(game := editor().connect())
    with pytest.raises(RunError, match="Lost the connection to the Editor, which has probably crashed"):
        play_on(game.pool)


def test_with_keep_open_a_crash_ends_only_its_play(editor, short_grace, caplog):
    crash(game := editor(keep_open=True).connect())
    play_until(game.pool, lambda _: not game.pool.running)
    assert [type(event) for event in game.pool.take_events()] == [Connected, Disconnected]
    assert caplog.text.count("Lost the connection to the Editor") == 1
    game.open_connection()
    assert len(game.connect().step().ended_generations) == 1


def test_a_crash_of_one_attached_player_fails_the_run_only_if_it_was_the_last(start_pool, dial, free_port, short_grace):
    pool = start_pool(attach=True, num_envs=2, base_port=free_port)
    first, second = (dial(pool, free_port + index).connect() for index in range(2))
    crash(first)
    play_until(pool, lambda _: Disconnected("player 0") in pool.take_events())
    crash(second)
    with pytest.raises(RunError, match="Lost the connection to player 1"):
        play_on(pool)


def test_a_player_goes_on_over_a_new_connection_with_a_large_step(editor):
    game, records = editor().connect(), {KEY: [record(observations=[floats(range(50_000))])]}
    answer(game.pool, game.step(records))
    game.reply()
    game.channel.close()
    next(True for _ in patiently() if game.pool._adapters[0]._server._left_at)
    game.open_connection()
    assert game.step(records).ended_generations == []


def test_play_right_after_stop_works_while_the_old_connection_is_open(editor, dial, free_port):
    game = editor(keep_open=True).connect()
    answer(game.pool, game.step())
    game.stop()
    assert len(dial(game.pool, free_port).connect().step().ended_generations) == 1


@pytest.mark.parametrize("move", ["greet", "stop"])
def test_a_second_project_neither_takes_over_nor_ends_the_run(editor, dial, free_port, short_grace, caplog, move):
    game = editor().connect()
    answer(game.pool, game.step())
    with pytest.raises(grpc.RpcError):
        getattr(dial(game.pool, free_port), move)()
    assert f"port {free_port}: another game is playing there" in caplog.text
    assert game.step().ended_generations == []
