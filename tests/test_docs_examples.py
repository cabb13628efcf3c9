"""The manual's examples run as they are written, only for fewer steps."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from mlagents_envs.side_channel import IncomingMessage, SideChannel

import drillyard
import drillyard.testing
from drillyard.cli import main
from tests.helpers import last_statistics
from tests.test_docs import examples

PYTHON, YAML, SHELL = ([example.values[0] for example in examples(kind)] for kind in ("python", "yaml", "sh"))
COMMANDS = [shlex.split(line, comments=True) for example in SHELL for line in example.splitlines() if "\\" not in line]
FILES = {named[1]: example for example in PYTHON + YAML if (named := re.match(r"# (\S+\.(py|yaml))\n", example))}
TINY = {"max_steps": 96, "summary_freq": 96, "hyperparameters": {"batch_size": 16, "buffer_size": 64}}
CLAIMED = []


def only(candidates, text):
    (found,) = [each for each in candidates if text in each]
    return found


def runs(text):
    """Gives a test the Python example that has this text, as `code`."""
    CLAIMED.append(text)
    return pytest.mark.parametrize("code", [each for each in PYTHON if text in each] or [None], ids=[text])


def run(code, **names):
    """Also calls the tests that it defines."""
    exec(code, names)
    for name in [name for name in names if name.startswith("test_")]:
        names[name]()
    return names


def shorter(behavior, steps, **hyperparameters):
    changes = {"max_steps": steps, "summary_freq": steps}
    changes |= {f"hyperparameters.{key}": value for key, value in hyperparameters.items()}
    return [word for key, value in changes.items() for word in ("--set", f"behaviors.{behavior}.{key}={value}")]


def run_command(text, *more):
    assert main([*only(COMMANDS, text)[1:], "--seed", "1", *more]) == 0


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working directory with each example that names its file."""
    for name, example in FILES.items():
        (tmp_path / name).write_text(example, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder in which train_cartpole.py has run."""
    folder, train = tmp_path_factory.mktemp("trained"), drillyard.train

    def briefly(*arguments, overrides, **flags):
        return train(*arguments, overrides=dict.fromkeys(overrides, 10_000), **flags)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(drillyard, "train", briefly)
        run(FILES["train_cartpole.py"])
    return folder


@pytest.fixture
def results(trained):
    return shutil.copytree(trained / "results", Path("results"))


def test_every_python_example_has_a_test_here():
    assert [code for code in PYTHON if not any(text in code for text in CLAIMED)] == []


@runs("# train_cartpole.py")
def test_training_from_a_script(code, results):
    assert (results / "script/CartPole.onnx").exists()


@runs("# act_cartpole.py")
def test_acting(code, results):
    assert run(code)["reward"] == 1


@runs("# play_cartpole.py")
def test_playing_with_onnx_runtime_alone(code, results):
    assert run(code)["score"] > 50  # Always pushing one way scores 10.


@runs("# test_cartpole.py")
def test_scoring(code, results, capsys):
    run(code)
    assert "better" in capsys.readouterr().out


@runs("class DDPG")
def test_an_algorithm(code):
    """tests/trainers/test_own_algorithms.py sees it learn."""
    Path("ddpg.py").write_text(code, encoding="utf-8")
    own = {"noise": 0.2, "batch_size": 16, "steps_per_update": 8, "prioritized_replay": True}
    config = {"default_settings": TINY | {"trainer_type": "ddpg:DDPG", "hyperparameters": own}}
    assert last_statistics(drillyard.train(config, env="builtin:balance", seed=1).run_folder)["Losses/Value Loss"] > 0


@runs("# corridor.py")
def test_an_environment(code):
    run_command("corridor.yaml", *shorter("Corridor", 1100))
    statistics = last_statistics(Path("results/corridor"))
    assert 0 < statistics["Corridor/Arrived"] < 1
    assert statistics["Environment/Episode Length"] > 8


@runs("# encoders.py")
@pytest.mark.parametrize("name", ["Centered", "Pooled"])
def test_an_encoder(code, name):
    Path("encoder.yaml").write_text(FILES["encoder.yaml"].replace("Centered", name), encoding="utf-8")
    run_command("encoder.yaml", *shorter("Spot", 520))
    drillyard.testing.assert_same_policy("results/encoder/Spot.onnx", "results/encoder/Spot/checkpoint.pt")
    assert b"AveragePool" in Path("results/encoder/Spot.onnx").read_bytes()


@runs("# writers.py")
def test_a_writer(code, capsys):
    run_command("stats_writers=[writers:Printer]", *shorter("CartPole", 2000))
    assert re.search(r"^CartPole at 2000: \d+\.\d over \d+ episodes$", capsys.readouterr().out, re.MULTILINE)


@runs("# effort.py")
def test_a_reward_signal(code):
    config = yaml.safe_load(only(YAML, "effort:Effort"))
    config["behaviors"]["Balance"] |= TINY | {"max_steps": 800, "summary_freq": 800}
    statistics = last_statistics(drillyard.train(config, env="builtin:balance", seed=1).run_folder)
    # An untrained policy's actions have a deviation of a third.
    each_step = statistics["Policy/Effort Reward"] / statistics["Environment/Episode Length"]
    assert -0.01 * 4 / 9 < each_step < -0.01 / 18


@pytest.fixture
def build(launcher, free_port, monkeypatch):
    """Stands for Builds/Game."""
    make, flags = drillyard.unity_vector_env, {"env_args": ["--scene", "balance"], "base_port": free_port}
    monkeypatch.setattr(drillyard, "unity_vector_env", lambda _, **own: make(launcher, **flags, **own), raising=False)


@runs("# random_play.py")
def test_a_scene_as_a_vector_environment(code, build):
    assert run(code)["rewards"].shape == (12,)


@runs("# train_sb3.py")
def test_stable_baselines(code, build):
    run(code.replace("100_000", "1").replace("256", "16"))
    assert drillyard.evaluate("Assets/Models/Ball.onnx", "builtin:balance", episodes=2).episodes == 2


@runs("# channels.py")
def test_a_side_channel(code, launcher, free_port, monkeypatch, capsys):
    queue, queued = SideChannel.queue_message_to_send, []
    monkeypatch.setattr(SideChannel, "queue_message_to_send", lambda *pair: (queued.append(pair), queue(*pair)))
    Path("config.yaml").write_text(yaml.safe_dump({"default_settings": TINY}), encoding="utf-8")
    run_command("channels:Chat", "--env", str(launcher), "--base-port", str(free_port))
    *_, (channel, greeting) = (pair for pair in queued if type(pair[0]).__name__ == "Chat")
    assert channel.message_queue == []
    channel.on_message_received(IncomingMessage(bytes(greeting.buffer)))
    assert capsys.readouterr().out.endswith("Training starts.\n")


@pytest.mark.parametrize(
    "command",
    [
        words
        for words in COMMANDS
        if words[1:2] == ["train"] and words[2] in FILES and "builtin:" in "".join(words) and "--opponent" not in words
    ],
    ids=lambda words: words[2],
)
def test_a_config_for_a_built_in_scene_trains(command):
    ((name, behavior),) = yaml.safe_load(FILES[command[2]])["behaviors"].items()
    own = {"buffer_init_steps": 200} if behavior.get("trainer_type") == "sac" else {"buffer_size": 128}
    assert main([*command[1:], "--seed", "1", *shorter(name, 600, batch_size=32, **own)]) == 0
    assert "Losses/Policy Loss" in last_statistics(*Path("results").iterdir())


def test_a_counter_becomes_an_opponent():
    brief = shorter("Contest", 600)
    assert main([*next(words for words in COMMANDS if words[-1] == "contest")[1:], *brief]) == 0
    run_command("exploit", "--steps", "2000")
    run_command("Contest-counter.onnx", *brief)
    assert "Contest-counter.onnx" in Path("results/harder/run_logs/training_status.json").read_text(encoding="utf-8")
