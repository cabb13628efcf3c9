"""Pushing and pulling, through the real client."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from huggingface_hub import constants

import drillyard
from drillyard.checkpoints.checkpoint import read_content, serialize
from drillyard.cli import main
from drillyard.hub.portable import without_paths
from drillyard.report.events import read_history
from drillyard.testing import assert_same_policy
from tests.hub.server import TOKEN, running_hub
from tests.run.tiny import contents, saved, settings, train

MLAGENTS_RUN = Path(__file__).parents[1] / "checkpoints/mlagents_runs/match"
DEMO = Path(drillyard.__file__).parent / "configs/pendulum.demo"


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with running_hub() as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)  # This server has only the older storage, LFS.
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.chdir(tmp_path)
        yield server


def command(*words):
    return main(["hub", *map(str, words)])


def test_a_run_goes_up_without_local_paths_or_strangers_files_and_comes_back_whole(tmp_path, hub):
    home = tmp_path / "Secret Name" / "игры"
    home.mkdir(parents=True)
    first = train(home / "first", "gym:Pendulum-v1").run_folder
    cloning = {"demo_path": shutil.copy(DEMO, home / "expert.demo"), "strength": 0.1}
    behavior = settings(behavioral_cloning=cloning, init_path=first / "Pendulum/checkpoint.pt", trainer_type="auto")
    flags = {"note": f"from {home / 'notes.txt'}", "export_to": home / "Models", "initialize_from": first}
    run = train(home / "a", "gym:Pendulum-v1", behavior, **flags).run_folder
    for name in ("passwords.txt", "Pendulum/mine.pt", "run_logs/Player-0.log"):
        (run / name).write_text("Secret", encoding="utf-8")
    before = contents(run)

    flags = ["--run-id", "a", "--local-dir", run, "--repo-id", "me/swing", "--commit-message", "First"]
    assert command("push", *flags, "--private") == 0
    files = hub.repos["me/swing"]
    assert (contents(run), hub.messages, hub.private) == (before, ["First"], {"me/swing"})
    assert [name for name, data in files.items() if b"Secret" in data or tmp_path.name.encode() in data] == []
    own = {name for name, data in before.items() if data != b"Secret"} - {"Pendulum/memory_probe.npz"}
    assert own | {"README.md", "config.json"} == files.keys()
    card = yaml.safe_load(files["README.md"].split(b"---")[1])
    assert card["library_name"] == "ml-agents"
    assert card["tags"][:4] == [
        "Pendulum",
        "deep-reinforcement-learning",
        "reinforcement-learning",
        "ML-Agents-Pendulum",
    ]
    assert json.loads(files["config.json"]) == yaml.safe_load(files["configuration.yaml"])

    shutil.copy(DEMO, "expert.demo")
    pulling, resuming = (shlex.split(line)[1:] for line in files["README.md"].decode().splitlines()[-3:-1])
    assert main(pulling) == 0
    for name in ("Pendulum.onnx", "Pendulum/checkpoint.pt"):
        assert_same_policy(run / name, Path("results/swing", name), tolerance=0)
    assert drillyard.evaluate("results/swing", episodes=2).mean == drillyard.evaluate(run, episodes=2).mean
    assert read_history(Path("results/swing/Pendulum")).steps == 128
    assert main([*resuming, "--set", "default_settings.max_steps=192"]) == 0
    assert main(pulling) == 2
    assert saved(Path("results/swing"), "Pendulum").step == 192


def test_a_run_of_mlagents_goes_up_without_its_machines_name_and_a_pulled_one_resumes(hub):
    run = shutil.copytree(MLAGENTS_RUN, Path("results/match"))
    (run / "Match/events.out.tfevents.1700000000.SECRET-PC.44.0").touch()
    timers = {"metadata": {"command_line_arguments": "C:\\Users\\SECRET\\mlagents-learn a.yaml"}}
    (run / "run_logs/timers.json").write_text(json.dumps(timers), encoding="utf-8")
    assert command("push", "--run-id", "match", "--repo-id", "me/ppo-Match") == 0
    assert "SECRET" not in str(hub.repos["me/ppo-Match"])
    assert any("tfevents" in name for name in hub.repos["me/ppo-Match"])

    hub.repos["them/ppo-Match"] = contents(MLAGENTS_RUN)  # As mlagents-push-to-hf uploads it.
    assert command("pull", "--repo-id", "them/ppo-Match", "--local-dir", "results") == 0
    step = saved(run).step
    flags = {"run_id": "ppo-Match", "resume": True, "overrides": {"behaviors.Match.max_steps": step + 16}}
    result = drillyard.train("results/ppo-Match/configuration.yaml", env="builtin:match", **flags)
    assert step < result.steps["Match"] <= step + 32
    assert_same_policy(result.models["Match"], MLAGENTS_RUN / "Match.onnx")
    assert command("push", "--run-id", "ppo-Match", "--repo-id", "me/later") == 0
    assert f"Match/Match-{result.steps['Match']}.onnx" in hub.repos["me/later"]


def test_a_second_push_replaces_the_first_runs_files_and_no_others(tmp_path, hub):
    for name, env in (("a", "builtin:match"), ("b", "builtin:obey")):
        assert command("push", "--local-dir", train(tmp_path / name, env).run_folder, "--repo-id", "me/a") == 0
        hub.repos["me/a"].setdefault("mine.onnx", name.encode())
    assert not any("Match" in name for name in hub.repos["me/a"])
    assert (hub.repos["me/a"]["mine.onnx"], "Obey.onnx" in hub.repos["me/a"]) == (b"a", True)


@pytest.mark.parametrize(
    "planted",
    [
        {"env_settings": {"env_path": "python:os:mkdir", "env_kwargs": {"path": "ran"}}},
        {"env_settings": {"env_path": "gym:planted:CartPole-v1"}},
        {"env_settings": {"env_path": "gym:CartPole-v1", "wrappers": ["planted.Wrapper"]}},
        {"env_settings": {"env_path": "gym:CartPole-v1", "env_kwargs": {"env_id": "planted:CartPole-v1"}}},
        {"envs": [{"env_path": "python:os:mkdir", "env_kwargs": {"path": "ran"}}]},
        {"env_settings": {"env_path": "/bin/mkdir", "env_args": ["ran"], "listen_address": "0.0.0.0"}},
    ],
)
def test_a_pulled_run_cannot_choose_what_eval_runs(hub, free_port, planted, tmp_path_factory, monkeypatch):
    (installed := tmp_path_factory.mktemp("installed") / "planted.py").write_text("open('ran', 'w').close()", "ascii")
    monkeypatch.syspath_prepend(installed.parent)
    config = yaml.safe_dump({"behaviors": {"Match": {}}, **planted}).encode()
    hub.repos["them/a"] = contents(MLAGENTS_RUN) | {"configuration.yaml": config, "module.py": b""}
    assert command("pull", "--repo-id", "them/a") == 0
    assert not any(word in Path("a/configuration.yaml").read_bytes() for word in (b"0.0.0.0", b"bin"))
    assert main(["eval", "a", "--timeout-wait", "1", "--editor-port", str(free_port)]) != 0
    assert [path.name for path in Path().iterdir()] == ["a"]
    assert not Path("a/module.py").exists()


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """An installed module, and whether it has been imported."""
    (tmp_path / "planted.py").write_text("from gymnasium import Wrapper", "ascii")
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda: "planted" in sys.modules
    sys.modules.pop("planted", None)


def test_naming_a_pulled_runs_environment_does_not_allow_its_wrappers(hub, planted, tmp_path, capsys):
    files = contents(train(tmp_path / "own", "gym:CartPole-v1").run_folder)
    config = yaml.safe_dump({"env_settings": {"env_path": "gym:CartPole-v1", "wrappers": ["planted.Wrapper"]}}).encode()
    hub.repos["them/a"] = files | {"configuration.yaml": config, "b/Configuration.yaml": config, "tfevents.py": b""}
    assert command("pull", "--repo-id", "them/a") == 0
    assert Path("a/b/Configuration.yaml").read_bytes() == Path("a/configuration.yaml").read_bytes() != config
    assert not Path("a/tfevents.py").exists()
    for env in ([], ["--env", "gym:CartPole-v1"], ["--env", "gym:CartPole-v0"]):
        assert main(["eval", "a", *env]) == 2
        assert "a pulled run names" in capsys.readouterr().err
    assert not planted()
    assert main(["eval", "a", "--episodes", "1", "--wrappers", "planted.Wrapper"]) == 0
    assert planted()


@pytest.mark.skipif(sys.platform == "win32", reason="No name there has a colon.")
def test_a_folder_named_like_a_prefix_does_not_make_a_build_of_an_environment():
    Path("gym:").mkdir()
    Path("build").touch()
    with pytest.raises(drillyard.InputError, match="Gymnasium cannot make"):
        drillyard.evaluate("random", env="gym:/../build")


@pytest.mark.parametrize(
    "named",
    [{"trainer_type": "planted:Own"}, {"network_settings": {"encoders": [{"type": "planted:Own", "sensors": ["0"]}]}}],
)
def test_a_pulled_checkpoint_imports_nothing_until_it_is_trusted(hub, planted, named, tmp_path, capsys):
    run, checkpoint = train(tmp_path / "own").run_folder, "a/Match/checkpoint.pt"
    content = read_content(run / "Match/checkpoint.pt")
    content["settings"] |= named
    hub.repos["them/a"] = contents(run) | {"Match/checkpoint.pt": serialize(content)}
    assert command("pull", "--repo-id", "them/a") == 0
    assert main(["eval", "a", "--episodes", "1"]) == 0
    Path("a/Match.onnx").unlink()
    for words in (["eval"], ["compare", "random"], ["export"], ["export", "--levels", "easy=0.5"]):
        for source in ("a", checkpoint):
            assert main([*words, source]) == 2
            assert "names the module 'planted'" in capsys.readouterr().err
    assert not planted()
    Path("a/run_logs/pulled.txt").unlink()
    main(["eval", checkpoint])
    assert planted()


def test_refusals_name_their_cause_and_leave_nothing_behind(hub, monkeypatch, capsys):
    hub.repos |= {"me/public": {}, "them/text": {"README.md": b"Hello"}}
    run = ["--local-dir", MLAGENTS_RUN]
    refused = {
        "holds no run": ["push", "--repo-id", "me/a"],
        "takes USER/NAME": ["push", *run, "--repo-id", "https://example.org/me/a"],
        "exists and is public": ["push", *run, "--repo-id", "me/public", "--private"],
        "--configfile-name": ["push", *run, "--repo-id", "me/a", "--configfile-name", "other.yaml"],
        "status 404": ["pull", "--repo-id", "them/absent"],
        "so it is no run": ["pull", "--repo-id", "them/text"],
    }
    for words, arguments in refused.items():
        assert command(*arguments) == 2
        assert words in capsys.readouterr().err
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    assert command("push", *run, "--repo-id", "me/a") == 2
    assert "hf auth login" in capsys.readouterr().err
    assert (list(Path().iterdir()), hub.repos["me/public"], len(hub.repos)) == ([], {}, 2)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("C:\\Users\\A B\\maps\\one.txt", "one.txt"),
        ("--map=/home/a b/one.txt", "--map=one.txt"),
        ("\\\\server\\share\\one.txt", "one.txt"),
        ("minari:~/sets/one", "minari:one"),
        ("../../a/one.txt", "one.txt"),
        ("sqlite:////home/a/one.db", "sqlite:one.db"),
        ("reward /2, from /home/a b/one.txt", "reward /2, from one.txt"),
        (f"see {sys.executable}, in km/h", f"see {Path(sys.executable).name}, in km/h"),
        *((text, text) for text in ("reward /2 and speed in km/h", "per /step, m/s", "/2 as on https://example.org")),
        *((text, text) for text in ("gym:ALE/Pong-v5", "Self-play/ELO", "wins / games", "https://example.org/a")),
    ],
)
def test_of_a_path_only_the_name_is_left(text, left):
    assert without_paths({"any": [text]}) == {"any": [left]}


def test_names_stay_as_written_and_a_top_folder_with_a_space_goes(monkeypatch):
    names = {"behavior": "/Red/Striker", "init_path": {"statistic": "/Goals/Own"}}
    assert without_paths(names) == names
    monkeypatch.setattr("os.path.isdir", lambda path: path == "/My Games")
    assert without_paths("from /My Games/a/one.txt") == "from one.txt"
