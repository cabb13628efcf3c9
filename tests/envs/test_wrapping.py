"""`wrappers` and `ignored_observations`."""

import gymnasium
import pytest

import drillyard
from drillyard.cli import main
from drillyard.config.loader import load_settings
from drillyard.errors import InputError
from tests.run.tiny import saved, settings, train

DOOR_KEY = "gym:minigrid:MiniGrid-DoorKey-5x5-v0"
WRAPPERS = [
    {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 3}},
    {"gymnasium.wrappers:FrameStackObservation": {"stack_size": 2}},
    "gymnasium.wrappers.FlattenObservation",
]


@pytest.mark.parametrize("subprocesses", [False, True])
def test_wrappers_apply_in_order_and_again_in_eval_also_on_another_task(tmp_path, subprocesses):
    run = train(tmp_path / "a", "gym:CartPole-v1", wrappers=WRAPPERS, subprocesses=subprocesses).run_folder
    assert saved(run, "CartPole").spec.observations[0].shape == (8,)
    assert drillyard.evaluate(run, episodes=4, subprocesses=False).episode_length == 3
    assert drillyard.evaluate(run / "CartPole.onnx", "gym:CartPole-v0", episodes=4).episode_length == 3
    assert drillyard.evaluate(run, episodes=4, wrappers=WRAPPERS[1:], subprocesses=False).episode_length > 3


def test_runs_with_different_wrappers_are_compared_only_behind_named_ones(tmp_path):
    runs = [
        train(tmp_path / name, "gym:CartPole-v1", wrappers=own).run_folder
        for name, own in (("a", WRAPPERS[:1]), ("b", []))
    ]
    with pytest.raises(InputError, match="different wrappers"):
        drillyard.compare(*runs, episodes=4)
    assert min(drillyard.compare(*runs, episodes=4, wrappers=[]).policies[0].scores) > 3


def test_a_pettingzoo_environment_takes_its_own_wrappers(tmp_path):
    wrappers = {"pettingzoo.utils.wrappers.MultiEpisodeParallelEnv": {"num_episodes": 2}}
    run = train(tmp_path / "a", "pettingzoo:mpe2.simple_v3", wrappers=wrappers).run_folder
    assert drillyard.evaluate(run, episodes=2).episode_length > 25


@pytest.mark.parametrize(
    ("wrappers", "words"),
    [
        ("os.system", "no wrapper class"),
        ("gymnasium.wrappers.vector.ClipAction", "no wrapper class"),
        ("gymnasium.wrappers.TimeLimt", "Did you mean 'TimeLimit'"),
        ("TimeLimit", "not an import path"),
        ("[{gymnasium.wrappers.TimeLimit: {steps: 3}}]", "Its arguments: max_episode_steps"),
        ("[{gymnasium.wrappers.TimeLimit: null, max_episode_steps: 3}]", "indented further"),
    ],
)
def test_a_wrong_wrapper_is_explained(tmp_path, wrappers, words):
    with pytest.raises(InputError, match=words):
        train(tmp_path / "a", "gym:CartPole-v1", wrappers=wrappers)


def test_text_is_an_obstacle_only_until_it_is_left_out(tmp_path, caplog):
    with pytest.raises(InputError, match="--ignored-observations mission"):
        train(tmp_path / "a", DOOR_KEY)
    model = train(tmp_path / "a", DOOR_KEY, ignored_observations=["mission", "direction", "imge"]).models.popitem()[1]
    assert "Did you mean 'image'" in caplog.text
    policy = drillyard.load_policy(model)
    assert [sensor.name for sensor in policy.backend.spec.observations] == ["image"]
    assert policy.act(gymnasium.make(DOOR_KEY[4:]).reset(seed=0)[0]) in range(7)
    assert drillyard.evaluate(model, episodes=1).episodes == 1


def test_the_flags_take_yaml_and_names(capsys):
    assert main(["check", "--wrappers", "[a.B, {c.D: {e: 1}}]", "--ignored-observations", "x", "y.z", "--json"]) == 0
    assert '"y.z"' in capsys.readouterr().out
    task = {"env_path": "gym:CartPole-v1"}
    config = {
        "default_settings": settings(),
        "env_settings": {"wrappers": "a.B"},
        "envs": [task, task | {"wrappers": []}],
    }
    assert [each.env_settings.wrappers for each, _ in load_settings(config).tasks()] == [["a.B"], []]
