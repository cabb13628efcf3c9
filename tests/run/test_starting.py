"""What happens to a run id that has, or lacks, results."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml

from drillyard import DrillyardError, InputError, RunError, StatsWriter
from tests.run.tiny import Probe, contents, lock, saved, settings, stop_at, summaries, train


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("results") / "run", Probe()).run_folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def test_a_run_id_with_results_is_refused_with_the_ways_out(run):
    before = contents(run)
    with pytest.raises(InputError, match=r"'run' is taken.*--resume.*--force.*--run-id"):
        train(run, Probe())
    assert contents(run) == before


def test_force_replaces_the_results_and_keeps_the_users_own_files(run):
    for name in ("notes.txt", "Probe/favourite.onnx"):
        (run / name).write_bytes(b"mine")
    train(run, force=True)
    assert [name for name in contents(run) if "Probe" in name] == ["Probe/favourite.onnx"]
    assert (run / "notes.txt").read_bytes() == b"mine"
    train(run, behavior=settings(max_steps=64), force=True)
    assert [line["step"] for line in summaries(run)] == [64]
    assert sorted(path.name for path in run.glob("Match/*.pt")) == ["Match-64.pt", "best.pt", "checkpoint.pt"]
    assert len(list(run.glob("Match/events.*"))) == 1


@pytest.mark.parametrize(
    "mistake",
    [
        {"env": "no/such/build"},
        {"env": "gym:NoSuchGame-v0"},
        {"env": "builtin:spot", "behavior": settings({"vis_encode_type": "nature_cnn"})},
        {"config": {"default_settings": None, "behaviors": {"Other": settings()}}},
        {"behavior": settings(hyperparameters={"buffer_size": 10**14})},
        {"initialize_from": "absent"},
        {"initialize_from": "run"},
        {"torch_device": "cuda:99"},
    ],
    ids=lambda mistake: "-".join(mistake),
)
def test_force_loses_nothing_when_the_run_cannot_start(run, mistake):
    before = contents(run)
    with pytest.raises(DrillyardError):
        train(run, force=True, **mistake)
    assert contents(run) == before


def test_force_keeps_the_old_run_aside_until_the_new_one_has_learned(run, caplog):
    before, aside = contents(run), run / "run_logs" / "replaced"
    for _ in range(2):
        with pytest.raises(RunError, match="ZeroDivisionError"):
            train(run, Probe(reward=lambda _: 1 / 0), force=True)
        assert contents(aside) == before
    assert f"still in {aside}" in caplog.text
    train(run, Probe(), resume=True)
    assert not aside.exists()


def test_force_goes_on_past_a_locked_events_file(run, monkeypatch, caplog):
    lock(monkeypatch, "events.out.*")
    assert train(run, Probe(), settings(max_steps=64), force=True).finished
    assert "Cannot clear away" in caplog.text
    assert [line["step"] for line in summaries(run, "Probe")] == [64]


def test_arguments_that_yaml_cannot_hold_are_recorded_as_their_repr(run):
    train(run, lambda grid, sizes: Probe(), env_kwargs={"grid": np.zeros(3), "sizes": (1, np.float64(2))}, force=True)
    recorded = yaml.safe_load((run / "configuration.yaml").read_bytes())["env_settings"]["env_kwargs"]
    assert recorded == {"grid": "<object> array([0., 0., 0.])", "sizes": [1, 2]}


class Listener(StatsWriter):
    def write_stats(self, category, values, step):
        raise ValueError(f"heard step {step}")


def test_a_writer_may_be_given_by_name_and_anything_else_is_refused_at_once(tmp_path, caplog):
    with pytest.raises(InputError, match="stats_writers takes instances"):
        train(tmp_path / "run", stats_writers=[Listener])
    assert not any(tmp_path.iterdir())
    train(tmp_path / "run", stats_writers=[f"{__name__}:Listener"])
    assert "heard step 64" in caplog.text


def test_a_network_that_cannot_be_allocated_is_wrong_input(tmp_path):
    with pytest.raises(InputError, match="Lower hidden_units"):
        train(tmp_path / "run", behavior=settings({"hidden_units": 10**15}))


def test_resume_or_start_starts_and_then_continues(tmp_path):
    run = tmp_path / "run"
    train(run, Probe(on_step=stop_at(71)), resume_or_start=True)
    assert saved(run, "Probe").step == 70
    assert train(run, env := Probe(), resume_or_start=True).finished
    assert len(env.actions) in (58, 59)


def test_resume_or_start_starts_over_after_a_kill_that_came_before_any_save(run):
    for path in [*run.rglob("*.pt"), *run.rglob("*.onnx"), run / "run_logs" / "training_status.json"]:
        path.unlink()
    train(run, Probe(), resume_or_start=True)
    assert [line["step"] for line in summaries(run, "Probe")] == [64, 128]


def test_resume_or_start_does_not_replace_a_model_whose_checkpoints_are_gone(run):
    for path in list(run.rglob("*.pt")):
        path.unlink()
    with pytest.raises(InputError, match="is taken"):
        train(run, Probe(), resume_or_start=True)


@pytest.mark.parametrize("flag", ["resume", "inference"])
def test_a_run_id_without_a_checkpoint_is_an_error_that_suggests_the_nearest(run, flag):
    with pytest.raises(InputError, match=r"no checkpoint.*Did you mean 'run'"):
        train(run.with_name("runs"), Probe(), **{flag: True})
    assert list(run.parent.iterdir()) == [run]


@pytest.mark.parametrize(
    ("run_id", "flags"),
    [("run", {}), ("run", {"resume": True}), ("run", {"force": True}), ("b", {"initialize_from": "run"})],
)
def test_inference_plays_past_max_steps_without_learning_or_writing(run, caplog, run_id, flags):
    before, env = contents(run.parent), Probe(lambda _: [1, 2, 3], on_step=stop_at(200))
    result = train(run.with_name(run_id), env, inference=True, deterministic=True, **flags)
    assert np.ptp(env.actions, axis=0).max() < 1e-5
    assert (len(env.actions), result.models) == (200, {})
    assert any(line.endswith("Not Training.") for line in caplog.messages)
    assert contents(run.parent) == before
    assert list(run.parent.iterdir()) == [run]


@pytest.mark.parametrize(("run_id", "flags"), [("run", {}), ("b", {"initialize_from": "run"})])
def test_inference_without_a_config_takes_the_network_from_the_checkpoint(run, run_id, flags):
    env = Probe(lambda _: [1, 2, 3], on_step=stop_at(20))
    train(run.with_name(run_id), env, config={"default_settings": None}, inference=True, deterministic=True, **flags)
    assert len(env.actions) == 20
    assert np.ptp(env.actions, axis=0).max() < 1e-5


def test_inference_does_not_play_a_random_policy_for_a_behavior_that_was_never_trained(run):
    with pytest.raises(InputError, match="no checkpoint for behavior 'Match'"):
        train(run, inference=True)


def test_a_second_trainer_is_kept_out_of_a_folder_in_use(tmp_path):
    run, refusals = tmp_path / "run", []

    def intrude(step):
        if step == 100:
            with pytest.raises(InputError, match="Another trainer") as refusal:
                train(run, Probe(), force=True)
            refusals.append(refusal)

    assert train(run, Probe(on_step=intrude)).finished
    assert len(refusals) == 1
    assert [line["step"] for line in summaries(run, "Probe")] == [64, 128]


def test_a_buffer_that_cannot_fit_is_refused_with_its_size_before_any_step(tmp_path):
    env = Probe(lambda _: [0] * 100_000)
    with pytest.raises(InputError, match=r"needs [45]\d\d,\d\d\d\.\d GB.*Lower buffer_size"):
        train(tmp_path / "run", env, settings(hyperparameters={"buffer_size": 10**9}))
    assert not env.actions
    assert not any(tmp_path.iterdir())


def test_the_memory_for_pixels_is_announced_at_a_byte_each(tmp_path, caplog):
    behavior = settings(hyperparameters={"buffer_size": 10_000}, max_steps=8)
    for floats in (False, True):
        train(tmp_path / str(floats), "builtin:spot", behavior, env_kwargs={"floats": floats})
    sizes = [float(line.split()[-4]) for line in caplog.messages if "will need" in line]
    assert 14.4 <= sizes[0] < 30
    assert sizes[1] / sizes[0] == pytest.approx(4, abs=0.3)


def test_a_player_is_launched_before_torch_loads(tmp_path, launcher, free_port):
    script = """
import sys
import drillyard
def audit(event, given):
    if event == "subprocess.Popen":
        print("--mlagents-port" in str(given[1]), "torch" in sys.modules)
sys.addaudithook(audit)
config = {"default_settings": {"max_steps": 16}}
drillyard.train(config, env=sys.argv[1], base_port=int(sys.argv[2]))
"""
    command = [sys.executable, "-c", script, launcher, str(free_port)]
    assert "True False" in subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
