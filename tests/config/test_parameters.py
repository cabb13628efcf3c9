import pytest

from drillyard.config.loader import load_settings
from drillyard.errors import InputError


def lessons_of(parameter):
    settings = load_settings({"behaviors": {"Ball": {}}, "environment_parameters": {"mass": parameter}})
    return settings.environment_parameters["mass"].curriculum


def sampler(kind, **values):
    return {"sampler_type": kind, "sampler_parameters": values}


def two_lessons(**criteria):
    first = {"name": "first", "value": 1, "completion_criteria": {"behavior": "Ball", **criteria}}
    return {"curriculum": [first, {"name": "last", "value": sampler("uniform", max_value=3)}]}


@pytest.mark.parametrize(
    ("written", "resolved"),
    [
        (0, sampler("constant", seed=-1, value=0)),
        ("2.5e-1", sampler("constant", seed=-1, value=0.25)),
        (sampler("uniform", seed=3), sampler("uniform", seed=3, min_value=0, max_value=1)),
        (sampler("gaussian"), sampler("gaussian", seed=-1, mean=1, st_dev=1)),
        (sampler("multirangeuniform", intervals=[[1, 2]]), sampler("multirangeuniform", seed=-1, intervals=[(1, 2)])),
    ],
)
def test_a_number_or_a_sampler_is_a_curriculum_of_one_lesson(written, resolved):
    (lesson,) = lessons_of(written)
    assert (lesson.name, lesson.value.model_dump()) == ("mass", resolved)


def test_a_lesson_can_wait_for_a_statistic_to_fall():
    first, last = lessons_of(two_lessons(measure="statistic", statistic="Falls", direction="falling", threshold=-2))
    criteria = first.completion_criteria
    assert (criteria.statistic, criteria.direction, criteria.threshold) == ("Falls", "falling", -2)
    assert last.value.sampler_parameters.max_value == 3


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("heavy", "valid number"),
        (sampler("normal"), "'gaussian'"),
        (sampler("uniform", min_value=2), r"min_value \(2.0\) is above max_value \(1.0\)"),
        (sampler("gaussian", stdev=2), "Did you mean 'st_dev'"),
        (sampler("multirangeuniform", intervals=[[3, 2]]), "starts above its end"),
        (sampler("multirangeuniform", intervals=[]), "at least 1 item"),
        ({"sampler_type": "uniform"}, "sampler_parameters: is required"),
        ({"curriculum": []}, "at least 1 item"),
        ({"curriculum": [{"name": "a", "value": 1}, {"name": "b", "value": 2}]}, "'a' is not the last"),
        (two_lessons(measure="progress", threshold=50), "from 0 to 1, not 50"),
        (two_lessons(measure="statistic"), "go together"),
    ],
)
def test_a_parameter_that_cannot_be_sampled_or_advanced_is_refused_by_name(written, message):
    with pytest.raises(InputError, match=rf"environment_parameters\.mass.*{message}"):
        lessons_of(written)


def test_a_lesson_that_waits_for_a_misspelt_behavior_gets_a_warning(caplog):
    lessons_of(two_lessons(behavior="Bal"))
    assert "will never end. Did you mean 'Ball'?" in caplog.text


def test_criteria_on_the_last_lesson_get_a_warning(caplog):
    lessons_of({"curriculum": two_lessons()["curriculum"][:1]})
    assert "the last lesson never ends" in caplog.text
