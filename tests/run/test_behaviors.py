import pytest
import torch

from drillyard import InputError
from tests.run.tiny import Pair, saved, settings, summaries, train


def only(**behaviors):
    return {"default_settings": None, "behaviors": behaviors}


def test_each_behavior_has_its_own_settings_steps_and_model(tmp_path):
    run = tmp_path / "run"
    result = train(run, Pair(), config=only(Match=settings(), Obey=settings({"hidden_units": 5}, max_steps=256)))
    assert result.steps == {"Match": 128, "Obey": 256}
    assert sorted(run.glob("*.onnx")) == [result.models["Match"], result.models["Obey"]]
    assert [saved(run, name).build_actor().body.output_size for name in result.steps] == [8, 5]
    assert [len(summaries(run, name)) for name in result.steps] == [2, 4]


def test_a_behavior_that_is_done_stops_learning_while_another_goes_on(tmp_path):
    for steps in (128, 512):
        train(tmp_path / str(steps), Pair(), config=only(Match=settings(), Obey=settings(max_steps=steps)))
    torch.testing.assert_close(saved(tmp_path / "512").tensors, saved(tmp_path / "128").tensors, rtol=0, atol=0)


def test_saves_for_one_behavior_do_not_push_out_the_checkpoints_of_another(tmp_path):
    rare = settings(max_steps=256, checkpoint_interval=128, keep_checkpoints=2)
    train(tmp_path / "run", Pair(), config=only(Match=rare, Obey=settings(max_steps=256, checkpoint_interval=32)))
    assert sorted(path.name for path in tmp_path.glob("run/Match/Match-*.pt")) == ["Match-128.pt", "Match-256.pt"]


def test_a_behavior_that_appears_late_is_trained_to_its_own_max_steps(tmp_path):
    result = train(tmp_path / "run", "builtin:latecomer", env_kwargs={"arrival": 5})
    assert result.finished
    assert result.steps["Match"] == 128 <= result.steps["Churn"] == saved(tmp_path / "run", "Churn").step


def test_a_resumed_run_waits_for_a_late_behavior_that_has_steps_left(tmp_path):
    run = tmp_path / "run"
    train(run, Pair(arrival=3), config=only(Match=settings(), Obey=settings()))
    result = train(run, Pair(arrival=3), config=only(Match=settings(), Obey=settings(max_steps=192)), resume=True)
    assert result.steps == {"Match": 128, "Obey": 192}


def test_a_behavior_that_is_absent_for_one_resume_keeps_its_checkpoint(tmp_path):
    run = tmp_path / "run"
    train(run, Pair())
    train(run, Pair(arrival=10**6), config=only(Match=settings(max_steps=192)), resume=True)
    assert train(run, Pair(), settings(max_steps=1), resume=True).steps == {"Match": 192, "Obey": 128}


def test_a_behavior_missing_from_the_config_is_named_and_nothing_is_written(tmp_path):
    with pytest.raises(InputError, match=r"behavior 'Obey'.*only for 'Match', 'Obay'.*default_settings"):
        train(tmp_path / "run", Pair(), config=only(Match=settings(), Obay=settings()))
    assert not any(tmp_path.iterdir())


def test_a_late_behavior_missing_from_the_config_does_not_cost_the_others_their_work(tmp_path):
    with pytest.raises(InputError, match="behavior 'Obey'"):
        train(tmp_path / "run", Pair(arrival=6), config=only(Match=settings()))
    assert saved(tmp_path / "run").step == 80


def test_a_misspelt_behavior_beside_default_settings_is_pointed_out(tmp_path, caplog):
    train(tmp_path / "run", Pair(), config={"behaviors": {"Match": {}, "Obay": {}}})
    assert "'Obey' is not under behaviors, so it uses default_settings. Did you mean 'Obay'?" in caplog.messages
    assert "'Obay', which never appeared. Did you mean 'Obey'?" in caplog.text
