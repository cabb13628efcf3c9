import pytest

from drillyard.config.parameters import ParameterSettings
from drillyard.run.lessons import Lessons
from tests.run.tiny import Probe, saved, settings, status, stop_at, summaries, train

REWARD = "Environment/Cumulative Reward"


def lessons(*criteria, last=None):
    """Lesson i has the value i."""
    completions = [
        each and {"behavior": "Probe", "signal_smoothing": False, "min_lesson_length": 0, **each}
        for each in (*criteria, last)
    ]
    listed = [{"name": f"L{i}", "value": i, "completion_criteria": each} for i, each in enumerate(completions)]
    return {"curriculum": listed}


def curriculum(**parameters):
    return Lessons({name: ParameterSettings.model_validate(value) for name, value in parameters.items()}, 0, {})


def lessons_after(scores, taught):
    reached = []
    for score in scores:
        taught.observe("Probe", REWARD, [score])
        taught.advance({"Probe": 0})
        reached.append(taught.numbers["level"])
    return reached


def first_steps(env):
    """By the parameter's value, the step at which the first episode with it began."""
    return {parameters["level"]: step for step, parameters in reversed(env.episode_parameters)}


def train_with(run, env, level, max_steps=128, **flags):
    return train(run, env, settings(max_steps=max_steps), {"environment_parameters": {"level": level}}, **flags)


@pytest.mark.parametrize(("threshold", "last_step"), [(0.1, 100), (0.29, 290), (0.3, 300), (0.57, 570)])
def test_a_progress_threshold_is_exact(threshold, last_step):
    taught = curriculum(level=lessons({"measure": "progress", "threshold": threshold}))
    assert not taught.advance({"Probe": last_step / 1000})
    assert taught.advance({"Probe": (last_step + 1) / 1000})


def test_a_reward_lesson_needs_enough_episodes_of_its_own_with_a_mean_above_the_threshold():
    criteria = {"threshold": 1, "min_lesson_length": 3}
    taught = curriculum(level=lessons(criteria, criteria))
    assert lessons_after([9, 9, 9, 1, 1, 1, 0, 3], taught) == [0, 0, 1, 1, 1, 1, 1, 2]


def test_smoothing_holds_back_one_lucky_episode_and_does_not_start_from_zero():
    smoothed = {"threshold": -1, "signal_smoothing": True}
    assert lessons_after([-1.2, -8, 0, 0], curriculum(level=lessons(smoothed))) == [0, 0, 0, 1]


def test_by_default_one_lucky_episode_ends_no_lesson():
    level = lessons({"threshold": 0.5})
    del level["curriculum"][0]["completion_criteria"]["min_lesson_length"]
    assert lessons_after([1, *[0] * 30, *[1] * 11], curriculum(level=level)) == [0] * 41 + [1]


def test_another_behaviors_rewards_do_not_count():
    taught = curriculum(level=lessons({"threshold": 1}))
    taught.observe("Other", REWARD, [9])
    assert not taught.advance({"Probe": 0, "Other": 1})


def test_a_saved_lesson_beyond_a_shortened_curriculum_becomes_its_last():
    long, short = curriculum(level=lessons(*[{"threshold": 0}] * 3)), curriculum(level=lessons({"threshold": 0}))
    assert lessons_after([1, 1, 1], long) == [1, 2, 3]
    short._load(long.state_dict())
    assert short.samplers()["level"].sampler_parameters.value == 1


def test_a_run_sends_and_logs_each_lesson_and_stays_in_the_last(tmp_path):
    run, env = tmp_path / "run", Probe()
    early, late, spare = ({"measure": "progress", "threshold": share} for share in (0.25, 0.75, 0.8))
    train_with(run, env, lessons(early, late, last=spare))
    assert first_steps(env) == {0: 0, 1: 36, 2: 100}
    assert [line["values"]["Environment/Lesson Number/level"] for line in summaries(run, "Probe")] == [1, 2]
    assert status(run)["level"] == {"lesson_num": 2}


@pytest.mark.parametrize(("direction", "sign"), [("rising", 1), ("falling", -1)])
def test_a_lesson_can_wait_for_a_statistic_of_the_game(tmp_path, direction, sign):
    env = Probe(info=lambda step: {"stats": {"Game/Height": sign * step}}, length=1)
    criteria = {"measure": "statistic", "statistic": "Game/Height", "direction": direction, "threshold": sign * 50}
    train_with(tmp_path / "run", env, lessons(criteria))
    assert first_steps(env) == {0: 0, 1: 52}


@pytest.mark.parametrize(("require_reset", "step"), [(False, 50), (True, 33)])
def test_require_reset_starts_the_next_lesson_at_once(tmp_path, require_reset, step):
    env, criteria = Probe(length=50), {"measure": "progress", "threshold": 0.25, "require_reset": require_reset}
    assert train_with(tmp_path / "run", env, lessons(criteria)).finished
    assert first_steps(env) == {0: 0, 1: step}


def test_a_resumed_run_begins_in_its_lesson_and_counts_the_episodes_from_before(tmp_path):
    run, level = tmp_path / "run", lessons(*[{"threshold": 0, "min_lesson_length": 10}] * 2)
    train_with(run, Probe(on_step=stop_at(69)), level)
    train_with(run, env := Probe(), level, resume=True)
    assert first_steps(env) == {1: 0, 2: 16}


def test_inference_stays_in_the_saved_lesson_and_a_new_run_from_it_begins_at_the_first(tmp_path):
    level = lessons(*[{"threshold": 0, "min_lesson_length": 10}] * 2)
    train_with(tmp_path / "run", Probe(), level, max_steps=64)
    train_with(tmp_path / "run", played := Probe(on_step=stop_at(100)), level, inference=True)
    train_with(tmp_path / "next", fresh := Probe(), level, max_steps=8, initialize_from="run")
    assert (first_steps(played), first_steps(fresh)) == ({1: 0}, {0: 0})
    assert saved(tmp_path / "next", "Probe").step == 8


@pytest.mark.parametrize("tag", [REWARD, "Environment/Episode Length", "Policy/Extrinsic Explained Variance"])
def test_a_lesson_that_waits_for_a_statistic_of_the_trainer_survives_a_save(tmp_path, tag):
    run, level = tmp_path / "run", lessons({"measure": "statistic", "statistic": tag, "threshold": 1e9})
    train_with(run, Probe(), level)
    assert train_with(run, Probe(), level, max_steps=1, resume=True).steps == {"Probe": 128}


@pytest.mark.parametrize(
    ("criteria", "hint"),
    [({"measure": "statistic", "statistic": "Policy/Entrpy"}, "Policy/Entropy"), ({"behavior": "Prob"}, "Probe")],
)
def test_a_lesson_that_can_never_end_is_pointed_out_once(tmp_path, caplog, criteria, hint):
    train_with(tmp_path / "run", Probe(), lessons(criteria), max_steps=192)
    (warning,) = [line for line in caplog.messages if "waits for" in line]
    assert warning.endswith(f"Did you mean '{hint}'?")
