import shutil

import numpy as np
import pytest
import torch

from drillyard import InputError
from tests.run.tiny import Probe, contents, saved, settings, summaries, train

MEMORY = {"memory": {"memory_size": 4, "sequence_length": 4}}


@pytest.mark.parametrize(
    ("scene", "network"), [("match", {}), ("remember", MEMORY), ("spot", {}), ("crowd", {}), ("obey", {})]
)
def test_loading_and_saving_again_changes_no_tensor_and_no_model(tmp_path, scene, network):
    run, name = tmp_path / "run", scene.title()
    first = train(run, f"builtin:{scene}", settings(network))
    before, model = saved(run, name), first.models[name].read_bytes()
    second = train(run, f"builtin:{scene}", settings(network), resume=True, seed=99)
    assert any("adam" in name and tensor.any() for name, tensor in before.tensors.items())
    assert saved(run, name).save > before.save
    torch.testing.assert_close(saved(run, name).tensors, before.tensors, rtol=0, atol=0)
    assert (second.steps, second.mean_rewards) == (first.steps, first.mean_rewards)
    assert second.models[name].read_bytes() == model


def test_observation_statistics_go_on_from_where_they_were(tmp_path):
    run = tmp_path / "run"
    train(run, Probe(lambda _: [100]))
    train(run, Probe(lambda _: [200]), settings(max_steps=256), resume=True)
    assert saved(run, "Probe").build_actor().preprocessor.normalizers["0"].moments.mean == pytest.approx([150], abs=1)


def test_schedules_go_on_from_the_saved_step(tmp_path):
    run, rate = tmp_path / "run", {"learning_rate": 0.004}
    train(run, behavior=settings(hyperparameters=rate))
    train(run, behavior=settings(hyperparameters=rate, max_steps=256), resume=True)
    assert summaries(run)[2]["values"]["Policy/Learning Rate"] == pytest.approx(0.001)


def test_a_resumed_run_repeats_neither_its_noise_nor_its_episodes_and_is_itself_repeatable(tmp_path):
    def play(run, max_steps):
        seen = []
        env = Probe(lambda _: [0], on_step=lambda _: seen.append(env.np_random.random()))
        train(run, env, settings(hyperparameters={"learning_rate": 0}, max_steps=max_steps), resume_or_start=True)
        return np.column_stack([env.actions, seen])[:8]

    first = play(tmp_path / "run", 16)
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy")
    second = play(tmp_path / "run", 32)
    assert not np.isclose(second, first).any()
    np.testing.assert_array_equal(play(copy, 32), second)


def test_a_step_count_past_32_bits_goes_on(tmp_path):
    run = tmp_path / "run"
    train(run)
    checkpoint = saved(run)
    checkpoint.step = 2**31 - 64
    (run / "Match" / "checkpoint.pt").write_bytes(checkpoint.to_bytes())
    train(run, behavior=settings(max_steps=2**31 + 64), resume=True)
    assert saved(run).step == summaries(run)[-1]["step"] == 2**31 + 64


def test_copying_an_earlier_checkpoint_over_the_latest_rolls_the_run_back(tmp_path):
    run = tmp_path / "run"
    train(run, behavior=settings(checkpoint_interval=64))
    shutil.copy(run / "Match" / "Match-64.pt", run / "Match" / "checkpoint.pt")
    assert train(run, behavior=settings(max_steps=80), resume=True).steps == {"Match": 80}


def test_after_a_rollback_the_abandoned_checkpoints_are_pruned_first(tmp_path):
    run, saving = tmp_path / "run", {"checkpoint_interval": 32, "keep_checkpoints": 4}
    train(run, behavior=settings(**saving))
    shutil.copy(run / "Match" / "Match-32.pt", run / "Match" / "checkpoint.pt")
    train(run, behavior=settings(max_steps=48, **saving), resume=True)
    assert {path.stem for path in run.glob("Match/Match-*.pt")} == {f"Match-{step}" for step in (32, 48, 96, 128)}


def test_changed_settings_and_a_finished_run_are_pointed_out(tmp_path, caplog):
    train(tmp_path / "run")
    train(tmp_path / "run", behavior=settings(hyperparameters={"beta": 0.5}), resume=True)
    assert "hyperparameters.beta was 0.005, and is 0.5" in caplog.text
    assert "already reached max_steps" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"behavior": settings({"hidden_units": 9})}, "hidden_units was 8, and is 9"),
        ({"behavior": settings({"num_layers": 1})}, "num_layers was 2, and is 1"),
        ({"behavior": settings({"normalize": False})}, "normalize was True, and is False"),
        ({"behavior": settings({"activation": "relu"})}, "activation was swish, and is relu"),
        ({"behavior": settings(MEMORY)}, "memory was None"),
        ({"env": Probe(lambda _: [0] * 4)}, r"3 observations.*4 observations.*--initialize-from"),
    ],
)
def test_a_different_network_is_refused_and_the_run_is_left_as_it_was(tmp_path, change, message):
    run = tmp_path / "run"
    train(run, Probe(), settings(max_steps=8))
    before = contents(run)
    with pytest.raises(InputError, match=message):
        train(run, **{"env": Probe(), **change}, resume=True)
    assert contents(run) == before


def test_statistics_do_not_double_back_after_a_resume_from_an_earlier_step(tmp_path):
    run = tmp_path / "run"
    train(run, behavior=settings(checkpoint_interval=64))
    shutil.copy(run / "Match" / "Match-64.pt", run / "Match" / "checkpoint.pt")
    train(run, resume=True)
    assert [line["step"] for line in summaries(run)] == [64, 128]
