"""What `--env` can name."""

import pytest

from drillyard.config.loader import load_settings
from drillyard.errors import InputError
from tests.envs.driving import only_steps, play
from tests.envs.toys import Counter


@pytest.mark.parametrize(
    ("listed", "named"), [(["Pole"], "Pole"), (["Pole", "Other"], "CartPole"), ([], "CartPole")], ids=len
)
def test_a_gymnasium_environment_takes_the_name_of_the_configs_only_behavior(start_pool, listed, named):
    pool = start_pool(settings=load_settings({"behaviors": dict.fromkeys(listed)}, env="gym:CartPole-v1"))
    play(pool, 1)
    assert list(pool.specs) == [named]


def test_a_factory_is_imported_and_called_with_env_kwargs_for_each_copy(start_pool):
    pool = start_pool("python:tests.envs.toys:Counter", num_envs=3, env_kwargs={"length": 1})
    assert only_steps(play(pool, 2)[1]).agents.tolist() == [0, 1, 2, 0, 1, 2]


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("gim:CartPole-v1", {}, "Did you mean 'gym'"),
        ("gym:CartPol-v1", {}, "Gymnasium cannot make 'CartPol-v1'.*CartPole"),
        ("gym:CartPole-v1", {"wind": 1}, "Gymnasium cannot make.*wind"),
        ("builtin:mach", {}, "Did you mean 'match'"),
        ("builtin:match", {"agent": 3}, "Did you mean 'agents'"),
        ("python:tests.envs.toys", {}, "as MODULE:NAME"),
        ("python:tests.envs.toys:Counter", {"size": 3}, "Cannot call .* with env_kwargs.*size"),
        (lambda: "a game", {}, "returned a str"),
        (r"Q:\no\Game.exe", {}, "No Unity build"),
    ],
)
def test_an_environment_that_cannot_be_made_says_why(start_pool, env, arguments, message):
    with pytest.raises(InputError, match=message):
        start_pool(env, env_kwargs=arguments)


def test_one_object_cannot_be_several_copies(start_pool):
    env = Counter()
    with pytest.raises(InputError, match="there is one environment object"):
        start_pool(lambda: env, num_envs=2)


def test_settings_for_another_kind_of_environment_get_a_warning(start_pool, caplog):
    start_pool(Counter, no_graphics=True, num_areas=2)
    assert "no effect on a Python environment: no_graphics, num_areas." in caplog.text
