import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
import yaml

from drillyard import RunError, export_onnx
from drillyard.run.interrupts import Interrupts
from drillyard.system.processes import Child
from tests.run.tiny import Probe, saved, settings, train

on_posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send another process SIGTERM")


@pytest.fixture
def main_thread():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread handles signals")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops_and_the_earlier_handler_returns(tmp_path, main_thread, number):
    run, handler = tmp_path / "run", signal.getsignal(number)
    result = train(run, Probe(on_step=lambda step: step == 70 and signal.raise_signal(number)))
    assert (result.interrupted, result.finished, result.steps) == (True, False, {"Probe": 70})
    assert saved(run, "Probe").step == 70
    assert result.models["Probe"].read_bytes() == export_onnx(run, tmp_path)["Probe"].read_bytes()
    assert signal.getsignal(number) is handler


def test_a_second_interrupt_breaks_off_a_stuck_step_and_still_saves(tmp_path, main_thread):
    def stick(step):
        for _ in range(3 if step == 70 else 0):
            signal.raise_signal(signal.SIGINT)

    assert train(tmp_path / "run", Probe(on_step=stick)).interrupted
    assert saved(tmp_path / "run", "Probe").step == 69


def test_one_signal_is_enough_for_a_stuck_step(tmp_path, main_thread, monkeypatch, caplog):
    def stick(step):
        if step == 70:
            signal.raise_signal(signal.SIGTERM)
            time.sleep(60)

    monkeypatch.setattr("drillyard.run.interrupts._STEP_PATIENCE_SECONDS", 0.1)
    assert train(tmp_path / "run", Probe(on_step=stick)).interrupted
    assert saved(tmp_path / "run", "Probe").step == 69
    assert "a second interrupt stops at once" in caplog.text


def test_an_interrupt_shortens_the_wait_for_a_child(main_thread, monkeypatch, caplog):
    monkeypatch.setattr("drillyard.run.interrupts._CHILD_PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr("drillyard.system.processes._QUIET_WAIT_SECONDS", 0)
    child = Child("player 0", [sys.executable, "-c", "import time; time.sleep(60)"])
    with Interrupts() as interrupts:
        interrupts.stand_down()
        signal.raise_signal(signal.SIGINT)
        child.end(patience=600)
    assert child.process.returncode != 0
    assert "for player 0 to quit" in caplog.text


def test_no_number_of_interrupts_breaks_off_a_save(tmp_path, main_thread, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: env.actions and signal.raise_signal(signal.SIGINT))
    result = train(tmp_path / "run", env := Probe(), settings(checkpoint_interval=64))
    assert result.interrupted
    assert saved(tmp_path / "run", "Probe").step == 64
    assert result.models["Probe"].is_file()


@on_posix
def test_a_hangup_that_nohup_ignores_stays_ignored(main_thread):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with Interrupts() as interrupts:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert not interrupts.requested


def test_training_works_outside_the_main_thread(tmp_path):
    thread = threading.Thread(target=train, args=[tmp_path / "run"])
    thread.start()
    thread.join()
    assert saved(tmp_path / "run").step == 128


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            {"observe": lambda step: [step, np.nan if step == 70 else 0]},
            "NaN.*'Probe', agent 0.*'observation'.*index 1",
        ),
        ({"reward": lambda step: np.inf if step == 70 else 0}, "infinity.*the reward"),
        ({"reward": lambda step: 1 / (70 - step)}, "ZeroDivisionError"),
    ],
)
def test_a_fault_of_the_environment_is_named_after_a_clean_save(tmp_path, fault, message):
    with pytest.raises(RunError, match=message):
        train(tmp_path / "run", Probe(**fault))
    checkpoint = saved(tmp_path / "run", "Probe")
    assert (checkpoint.step, checkpoint.is_finite) == (69, True)
    assert (tmp_path / "run" / "Probe.onnx").is_file()


@contextmanager
def endless_command(run, until):
    """A `drillyard train` that does little but save, once its log has `until`."""
    config, log = run.with_suffix(".yaml"), run.with_suffix(".log")
    behavior = settings(max_steps=10**9, checkpoint_interval=16, keep_checkpoints=1)
    config.write_text(yaml.safe_dump({"default_settings": behavior}), encoding="utf-8")
    command = [sys.executable, "-m", "drillyard", "train", config, "--env", "builtin:match", "--torch-device", "cpu"]
    command += ["--torch-compile", "never", "--results-dir", run.parent, "--run-id", run.name]
    with log.open("wb") as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process:
        try:
            while until not in (text := log.read_text(encoding="utf-8")):
                assert process.poll() is None, text
                time.sleep(0.05)
            yield process
        finally:
            process.kill()


@on_posix
def test_the_command_answers_sigterm_by_saving_and_saying_how_to_go_on(tmp_path):
    run = tmp_path / "run"
    with endless_command(run, until="\n[INFO] Match. Step: 64. Time Elapsed: ") as process:
        process.terminate()
        output = process.communicate()[0].decode()
    assert process.returncode == 0
    assert f"Match: {saved(run).step:,} steps" in output
    assert str(run / "Match.onnx") in output
    assert "--resume" in output
    assert all(line.startswith("[") for line in run.with_suffix(".log").read_text(encoding="utf-8").splitlines())


@on_posix
def test_ctrl_c_that_has_also_ended_the_reader_of_the_output_is_no_failure(tmp_path):
    run = tmp_path / "run"
    with endless_command(run, until="Match-96.onnx") as process:
        process.stdout.close()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert "BrokenPipeError" not in run.with_suffix(".log").read_text(encoding="utf-8")


def test_a_killed_command_can_be_resumed(tmp_path, caplog):
    run = tmp_path / "run"
    with endless_command(run, until="Match-96.onnx") as process:
        process.kill()
    assert train(run, behavior=settings(max_steps=1), resume=True).steps["Match"] >= 96
    assert "damaged" not in caplog.text
