import re
import shlex

import pytest

from drillyard.cli import arguments
from drillyard.config.run import FLAGS

FLAGS_OF_MLAGENTS = [
    ("--env Game", "env_settings.env_path", "Game"),
    ("--base-port 6000", "env_settings.base_port", 6000),
    ("--num-envs 3 --env Game", "env_settings.num_envs", 3),
    ("--num-areas=4", "env_settings.num_areas", 4),
    ("--seed 0", "env_settings.seed", 0),
    ("--timeout-wait 5", "env_settings.timeout_wait", 5),
    ("--max-lifetime-restarts -1", "env_settings.max_lifetime_restarts", -1),
    ("--restarts-rate-limit-n 7", "env_settings.restarts_rate_limit_n", 7),
    ("--restarts-rate-limit-period-s 9", "env_settings.restarts_rate_limit_period_s", 9),
    ("--width 640", "engine_settings.width", 640),
    ("--height 480", "engine_settings.height", 480),
    ("--quality-level 0", "engine_settings.quality_level", 0),
    ("--time-scale 1.5", "engine_settings.time_scale", 1.5),
    ("--target-frame-rate 30", "engine_settings.target_frame_rate", 30),
    ("--capture-frame-rate 0", "engine_settings.capture_frame_rate", 0),
    ("--no-graphics", "engine_settings.no_graphics", True),
    ("--no-graphics-monitor", "engine_settings.no_graphics_monitor", True),
    ("--run-id 1e5", "checkpoint_settings.run_id", "1e5"),
    ("--results-dir out", "checkpoint_settings.results_dir", "out"),
    ("--resume", "checkpoint_settings.resume", True),
    ("--force", "checkpoint_settings.force", True),
    ("--initialize-from old", "checkpoint_settings.initialize_from", "old"),
    ("--inference", "checkpoint_settings.inference", True),
    ("--torch-device cuda:1", "torch_settings.device", "cuda:1"),
]
PREFIXES_OF_MLAGENTS = [
    ("--run a", "checkpoint_settings.run_id", "a"),
    ("--resum", "checkpoint_settings.resume", True),
    ("--f", "checkpoint_settings.force", True),
    ("--s 3", "env_settings.seed", 3),
    ("--torch- cpu", "torch_settings.device", "cpu"),
    ("--env- a b", "env_settings.env_args", ["a", "b"]),
]
OUR_OWN = [
    ("--observation-layouts '{eye: hwc}'", "env_settings.observation_layouts", {"eye": "hwc"}),
    ("--resume-or", "checkpoint_settings.resume_or_start", True),
    ("--env-kwargs '{size: 3}'", "env_settings.env_kwargs", {"size": 3}),
    ("--side-channels a:A b:B", "env_settings.side_channels", ["a:A", "b:B"]),
]


@pytest.mark.parametrize(("typed", "path", "value"), FLAGS_OF_MLAGENTS + PREFIXES_OF_MLAGENTS + OUR_OWN)
def test_a_flag_or_its_prefix_sets_its_key(resolve, typed, path, value):
    block, key = path.split(".")
    assert resolve(*shlex.split(typed))[block][key] == value


def test_every_flag_that_mlagents_lacks_is_marked_as_added():
    theirs = {re.match(r"--([\w-]+)", typed)[1].replace("-", "_") for typed, *_ in FLAGS_OF_MLAGENTS}
    assert FLAGS.keys() - arguments._ADDED == theirs | {"env_args", "load", "train"}


def test_a_flag_that_is_not_typed_leaves_the_file_alone(resolve, tmp_path):
    (tmp_path / "a.yaml").write_text("engine_settings: {no_graphics: true, width: 9}\ndebug: true", encoding="utf-8")
    settings = resolve("--height", "7", "a.yaml")
    assert [settings["engine_settings"][key] for key in ("no_graphics", "width", "height")] == [True, 9, 7]
    assert settings["debug"] is True


def test_env_args_takes_the_rest_of_the_line_even_our_own_flags(resolve):
    rest = ["--seed", "3", "-logFile", "a b.log", "--re", "--help"]
    env = resolve("--env", "Game", "--env-args", *rest)["env_settings"]
    assert (env["env_args"], env["seed"]) == (rest, -1)


def test_set_may_be_repeated_and_the_last_wins(resolve):
    steps, horizon = "behaviors.CartPole.max_steps", "behaviors.CartPole.time_horizon"
    settings = resolve("cartpole", "--set", f"{steps}=7", "--set", f"{horizon}=3", "--set", f"{steps}=1e5")
    assert [settings["behaviors"]["CartPole"][key] for key in ("max_steps", "time_horizon")] == [100000, 3]


@pytest.mark.parametrize("flag", ["--torch", "--tensorflow", "--train", "--load"])
def test_a_flag_that_mlagents_retired_only_warns(command, flag):
    outcome = command("check", "cartpole", flag)
    assert outcome.status == 0
    assert outcome.err.startswith(f"[WARNING] {flag} ")


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("train --run_id a", "Did you mean '--run-id'?"),
        ("train --numenvs=2", "Did you mean '--num-envs'?"),
        ("train --num 2", "Ambiguous option: --num"),
        ("train --seed", "--seed: expected one argument"),
        ("train a.yaml b.yaml", "Unknown argument 'b.yaml'"),
        ("tarin", "invalid choice"),
        ("", "COMMAND"),
    ],
)
def test_a_wrong_argument_gets_one_line_and_status_2(command, typed, message):
    status, out, err = command(*typed.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_help_shows_flags_with_their_defaults_and_hides_retired_ones(command):
    status, out, _ = command("train", "--help")
    words = " ".join(out.split())
    assert status == 0
    assert "--time-scale TIME_SCALE Game seconds for each real second. Default: 20.0." in words
    assert "--tensorflow" not in words
