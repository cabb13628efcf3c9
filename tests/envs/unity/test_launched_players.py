"""Builds that the trainer starts, as real processes."""

import shlex
import socket
import sys
import time
from collections import Counter

import psutil
import pytest

from drillyard.config.loader import load_settings
from drillyard.envs.pool import GENERATION_SHIFT, Disconnected
from drillyard.errors import InputError, RunError
from tests.envs.driving import answer, ends_soon, only_steps, patiently, play, play_on, play_until


@pytest.fixture
def settings_for(launcher, free_port):
    def make(arguments="", env=launcher, **flags):
        env_args = ["--scene", "balance", "--options", "{agents: 1}", *arguments.split()]
        return load_settings({"default_settings": {}}, env=env, base_port=free_port, env_args=env_args, **flags)

    return make


HEAD = """
import os, subprocess, sys
from pathlib import Path
os.chdir(Path(__file__).parent)

def note(name, *lines):
    Path(f"part{os.getpid()}").write_text("".join(f"{line}\\n" for line in lines), encoding="utf-8")
    os.replace(f"part{os.getpid()}", name)

def helper():
    return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])

def play():
    from drillyard.envs.scenes.player import main
    main()
"""


@pytest.fixture
def script(tmp_path):
    """Makes a build from Python statements, which run in `tmp_path` after `HEAD`."""

    def write(statements):
        (program := tmp_path / "build.py").write_text(f"{HEAD}\n{statements}\n", encoding="utf-8")
        if sys.platform == "win32":
            path, text = tmp_path / "Script.bat", f'@"{sys.executable}" "%~dp0build.py" %*\n'
        else:
            path, text = (
                tmp_path / "Script.x86_64",
                f'#!/bin/sh\nexec {shlex.join([sys.executable, str(program)])} "$@"\n',
            )
        path.write_text(text, encoding="utf-8")
        path.chmod(0o755)
        return path

    return write


def lines_once_written(path):
    for _ in patiently():
        if path.exists() and (text := path.read_text(encoding="utf-8")).endswith("\n"):
            break
        time.sleep(0.01)
    return text.splitlines()


def players_of(pool):
    return [psutil.Process(worker._child.process.pid) for worker in pool._adapters]


def lives_in(reports):
    return Counter(life for report in reports for life in (only_steps(report).agents >> GENERATION_SHIFT).tolist())


RECORD_ARGUMENTS = "note(sys.argv[sys.argv.index('--mlagents-port') + 1], *sys.argv[1:])"
NOTE_LOG = "note('logs/Player-0.log', os.getpid())"


def test_builds_get_unitys_arguments_and_only_the_monitor_renders(start_pool, script, free_port, tmp_path):
    build = script(RECORD_ARGUMENTS)
    start_pool(build, base_port=free_port, num_envs=2, no_graphics_monitor=True, env_args=["--level", "a b"])
    for index, graphics in enumerate([[], ["-nographics", "-batchmode"]]):
        port, log = str(free_port + index), str(tmp_path / "logs" / f"Player-{index}.log")
        assert lines_once_written(tmp_path / port) == [
            *graphics,
            "--mlagents-port",
            port,
            "-logFile",
            log,
            "--level",
            "a b",
        ]


def test_a_users_own_log_file_replaces_ours(start_pool, script, free_port, tmp_path):
    start_pool(script(RECORD_ARGUMENTS), base_port=free_port, no_graphics=True, env_args=["-LOGFILE", "-"])
    expected = ["-nographics", "-batchmode", "--mlagents-port", str(free_port), "-LOGFILE", "-"]
    assert lines_once_written(tmp_path / str(free_port)) == expected


@pytest.mark.parametrize(("given", "hosts"), [("", "localhost"), ("a.example", "a.example,localhost")])
def test_a_build_keeps_its_proxy_except_for_the_trainer(
    start_pool, script, free_port, tmp_path, monkeypatch, given, hosts
):
    proxy = f"http://127.0.0.1:{free_port + 1}"
    for name, value in {"http_proxy": proxy, "no_proxy": "", "no_grpc_proxy": "", "NO_PROXY": given}.items():
        monkeypatch.setenv(name, value)
    start_pool(
        script("note('seen', *map(os.getenv, ['http_proxy', 'no_proxy', 'no_grpc_proxy']))"), base_port=free_port
    )
    assert lines_once_written(tmp_path / "seen") == [proxy, hosts, hosts]


def test_a_hung_game_that_outlives_its_script_makes_room_for_the_next(start_pool, script, dial, free_port, tmp_path):
    build = script("import time\nwhile not os.path.exists('exit'): time.sleep(0.01)\nos.remove('exit')")
    pool = start_pool(build, base_port=free_port)
    answer(pool, dial(pool, free_port).connect().step())
    (tmp_path / "exit").touch()
    play_until(pool, lambda _: Disconnected("player 0") in pool.take_events())
    assert len(dial(pool, free_port).connect().step().ended_generations) == 1
    (tmp_path / "exit").touch()


def test_a_busy_port_is_skipped_unless_it_was_chosen(start_pool, settings_for, script, free_port, tmp_path):
    settings = settings_for(env=script(RECORD_ARGUMENTS))
    with socket.create_server(("127.0.0.1", free_port)):
        with pytest.raises(InputError, match=f"Port {free_port} is in use"):
            start_pool(settings=settings)
        settings.env_settings.model_fields_set.remove("base_port")  # As if this port were the default.
        start_pool(settings=settings)
    assert "--mlagents-port" in lines_once_written(tmp_path / str(free_port + 1))
    assert not (tmp_path / str(free_port)).exists()


def test_a_build_that_is_not_executable_says_how_to_make_it_so(start_pool, tmp_path, free_port):
    (build := tmp_path / "Other system.exe").write_bytes(b"\x7fELF")
    with pytest.raises(InputError, match=r"Cannot start .*chmod \+x"):
        start_pool(build, base_port=free_port)


def test_a_build_that_dies_at_once_is_not_reported_as_a_timeout(start_pool, script, free_port):
    with pytest.raises(RunError, match=r"Player 0 exited with status 3 before it connected. See .*Player-0\.log"):
        play_on(start_pool(script("sys.exit(3)"), base_port=free_port, timeout_wait=600))


def test_a_build_that_never_connects_is_killed_with_what_it_started(start_pool, script, free_port, tmp_path):
    pool = start_pool(
        script("child = helper(); note('helper', child.pid); child.wait()"), base_port=free_port, timeout_wait=1
    )
    processes = [*players_of(pool), psutil.Process(int(lines_once_written(tmp_path / "helper")[0]))]
    with pytest.raises(RunError, match=r"did not connect in 1 s.*Behavior Type.*--timeout-wait"):
        play_on(pool)
    assert all(list(map(ends_soon, processes)))


def test_players_are_told_to_quit_and_are_waited_for(start_pool, settings_for, tmp_path):
    settings = settings_for()
    settings.env_settings.env_args += ["--report", str(tmp_path / "report.json")]
    pool = start_pool(settings=settings)
    play(pool, 3)
    (player,) = players_of(pool)
    pool.close()
    assert not player.is_running()
    assert '"steps": 3' in (tmp_path / "report.json").read_text(encoding="utf-8")


def test_a_locked_log_does_not_prevent_a_restart(start_pool, settings_for, script, tmp_path, caplog):
    (tmp_path / "logs" / "Player-0-prev.log").mkdir(parents=True)  # Makes the renaming fail, as a lock does.
    build = script(f"{NOTE_LOG}; play()")
    assert len(lives_in(play(start_pool(settings=settings_for("--crash-after 2", build)), 3))) == 2
    assert "Cannot clear away" in caplog.text


def test_a_crashed_player_is_restarted_within_the_limits_and_leaves_only_its_log(
    start_pool, settings_for, script, tmp_path, caplog
):
    build = script(f"note('helper', helper().pid); {NOTE_LOG}; play()")
    pool = start_pool(settings=settings_for("--crash-after 5", build, max_lifetime_restarts=1, timeout_wait=600))
    first_log = lines_once_written(tmp_path / "logs/Player-0.log")
    helper = psutil.Process(int(lines_once_written(tmp_path / "helper")[0]))
    reports = play(pool, 6)
    second_helper = psutil.Process(int(lines_once_written(tmp_path / "helper")[0]))
    assert list(lives_in(reports).values()) == [5, 1]
    assert "Player 0 exited with status 139" in caplog.text
    assert lines_once_written(tmp_path / "logs/Player-0-prev.log") == first_log
    with pytest.raises(RunError, match="--max-lifetime-restarts"):
        play_on(pool)
    pool.close()
    assert [ends_soon(helper), ends_soon(second_helper)] == [True, True]


def set_timeout(pool, seconds):
    for player in pool._adapters:
        player._settings.env_settings.timeout_wait = seconds


def test_a_hung_player_is_killed_and_replaced(start_pool, settings_for, caplog):
    settings = settings_for("--hang-after 2")
    pool = start_pool(settings=settings)
    play(pool, 2)
    (hung,) = players_of(pool)
    set_timeout(pool, 0.1)  # Short only while it hangs, since a start may be slow.
    play_until(pool, lambda _: "Restarting" in caplog.text)
    set_timeout(pool, 60)
    assert "did not answer" in caplog.text
    assert not hung.is_running()
    assert len(play(pool, 1)[0].ended_generations) == 1


def test_a_stalled_player_holds_up_no_other_and_is_killed_if_it_will_not_quit(start_pool, settings_for):
    settings = settings_for(num_envs=2)
    pool = start_pool(settings=settings)
    play_until(pool, lambda reports: len(lives_in(reports[-20:])) == 2)
    stalled, *_ = players = players_of(pool)
    for process in (stalled, *stalled.children(recursive=True)):
        process.suspend()
    assert max(lives_in(play(pool, 100)).values()) >= 90
    set_timeout(pool, 0.5)
    pool.close()
    assert not any(player.is_running() for player in players)


def test_a_player_that_quits_on_purpose_is_not_restarted(start_pool, settings_for, caplog):
    pool = start_pool(settings=settings_for("--stop-after 3"))
    assert len(play_until(pool, lambda _: not pool.running)) == 3
    assert "Restarting" not in caplog.text
