"""`eval --set`, `--vary`, `--fail-below`, `--explain` and `--report`."""

import json

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces

import drillyard
from drillyard.acting.episodes import Episode
from drillyard.cli import main
from drillyard.config.loader import load_settings
from drillyard.evaluation.explaining import _groups, split_by_outcome
from drillyard.evaluation.play_log import PlayLog
from drillyard.evaluation.results import Setting
from drillyard.evaluation.varying import sampler_lines
from drillyard.specs import ActionSpec, Stat
from tests.browser import needs_chromium, shown_by_chromium
from tests.evaluation.toys import constant, write_model
from tests.networks.actors import make_actor, sensor
from tests.run.tiny import Probe

ENV = ["--env", "python:tests.evaluation.test_checks:Aim"]
HOSTILE = '<script>document.title = "no"</script>'


class Aim(gymnasium.Env):
    """Point at entry 1 for three steps. Wind over 1 pushes the aim aside, and entries 0 and 2 mean nothing."""

    observation_space, action_space = spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1, (1,))
    parameters = {}  # noqa: RUF012

    def set_parameters(self, parameters):
        self.parameters = parameters

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.seen = 0, self.np_random.uniform(-0.5, 0.5, 3).astype(np.float32)
        self.gust = max(self.parameters.get("wind", 0) - 1, 0) + 0.3 * (self.np_random.random() < 0.2)
        return self.seen, {}

    def step(self, action):
        self.age += 1
        is_hit = abs(action[0] + self.gust - self.seen[1]) < 0.1
        is_over = self.age == 3
        info = {"is_success": is_hit, "stats": {"Gust": self.gust, HOSTILE: 1}} if is_over else {}
        return self.seen, 10.0 * is_hit, is_over and is_hit, is_over and not is_hit, info


@pytest.fixture
def marksman(tmp_path):
    actor = make_actor([sensor(3)], ActionSpec(1), activation="relu", num_layers=1)
    with torch.no_grad():
        for weights in actor.parameters():
            weights.zero_()
        layer, head = actor.body.trunk.layers[0], actor.continuous
        layer.weight[0, 1], layer.bias[0] = 1, 1
        head.mean.weight[0, 0], head.mean.bias[0], head.log_std[0] = 3, -3, -20
    return str(write_model(tmp_path / "Aim.onnx", actor, "Aim"))


def checked(capsys, *arguments):
    status = main(["eval", arguments[0], "--json", *ENV, *arguments[1:]])
    return status, json.loads(capsys.readouterr().out)


def test_set_changes_the_game_of_eval_and_compare(marksman, capsys):
    assert checked(capsys, marksman)[1]["success_rate"] == pytest.approx(0.8, abs=0.1)
    assert checked(capsys, marksman, "--set", "environment_parameters.wind=2")[1]["mean"] == 0
    main(["compare", marksman, marksman, "--json", "--set", "environment_parameters.wind=2", *ENV])
    assert [each["mean"] for each in json.loads(capsys.readouterr().out)["policies"]] == [0, 0]


def test_vary_names_the_weak_settings_and_lines_that_a_config_takes(marksman, capsys):
    _, found = checked(capsys, marksman, "--vary", "wind=0:2", "--vary", "paint=1:2:2", "--episodes", "40")
    assert len(found["vary"]) == 10
    for each in found["vary"]:
        assert each["is_weak"] == (each["mean"] == 0) == (each["parameters"]["wind"] > 1)
    parameters = load_settings(yaml.safe_load(found["sampler"])).environment_parameters
    intervals = {name: own.curriculum[0].value.sampler_parameters.intervals for name, own in parameters.items()}
    assert intervals == {"wind": [(0, 2), (1.25, 1.75), (1.75, 2)], "paint": [(1, 2)]}


def test_the_sampler_favours_the_worse_values_where_every_value_has_a_weak_setting():
    means = {(0, 0): 1.0, (0, 1): 0.1, (1, 0): 0.5, (1, 1): 0.1}
    settings = [Setting({"a": a, "b": b}, mean, 0.01, mean < 1) for (a, b), mean in means.items()]
    found = yaml.safe_load(sampler_lines({"a": [0, 1], "b": [0, 1]}, settings))["environment_parameters"]
    assert [own["sampler_parameters"]["intervals"] for own in found.values()] == [[[0, 1], [0.5, 1]]] * 2


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--fail-below 15", 0),
        ("--fail-below 29", 1),
        ("--fail-below 15 --vary wind=0:1:2", 0),
        ("--fail-below 15 --vary wind=0:2:2", 1),
        ("--fail-below 0.5 --score-by success", 0),
        ("--fail-below 0.97 --score-by success", 1),
        ("--fail-below 0.97 --score-by success --vary wind=0:1:2", 1),
    ],
)
def test_fail_below_goes_by_the_mean_or_the_weakest_setting(marksman, capsys, flags, status):
    assert checked(capsys, marksman, *flags.split())[0] == status


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vary wind", "grip=0.6:1.4"),
        ("--vary wind=0,6:1,4", "grip=0.6:1.4"),
        ("--vary wind=0:1 --vary wind=1:2", "once"),
        ("--vary wind=1", "use --set"),
        ("--vary wind=2:1", "LOW below HIGH"),
        ("--vary wind=0:nan", "LOW below HIGH"),
        ("--vary wind=0:1:0.1", "2 or more values"),
        ("--vary a=0:1:100 --vary b=0:1:100", "10,000 settings"),
        ("--set wind=2", "environment_parameters"),
        ("--fail-below 90 --score-by success", "from 0 to 1"),
        ("--report model.onnx", ".html"),
    ],
)
def test_a_check_that_cannot_be_meant_is_refused(marksman, capsys, flags, message):
    assert main(["eval", marksman, *ENV, *flags.split()]) == 2
    assert message in capsys.readouterr().err


def test_explain_finds_the_one_entry_that_matters_and_the_cause_of_failure(marksman, capsys):
    _, found = checked(capsys, marksman, "--explain")
    first, *others = found["observations"]
    assert (first["index"], first["is_clear"]) == (1, True) and first["loss"] > 15
    assert [(each["loss"], each["is_clear"]) for each in others] == [(0, False)] * 2
    splits = {each["name"]: (each["successes"], each["failures"]) for each in found["endings"] + found["statistics"]}
    assert splits["Gust"] == pytest.approx((0, 0.3))
    assert splits["Share cut off by the time limit"] == (0, 1)
    assert [sum(each["rewards"]) for each in found["worst_episodes"]] == [0, 0, 0]
    assert [len(each["actions"]) for each in found["worst_episodes"]] == [3, 3, 3]


def test_statistics_of_episodes_that_end_together_go_to_their_own_or_to_none():
    log, (lost, won) = PlayLog(True), (Episode([total], 0, 1, 0.5, total, True) for total in (-1.0, 1.0))
    named = ("Pit", 0), ("Success", 1), ("Left", 1), ("Pit", 1), ("Success", 0)
    log.ends = [([won, lost], [Stat(*each) for each in named]), ([won], [Stat("Success", 1), Stat("Left", 0)])]
    _, endings, statistics = split_by_outcome([log], None)
    splits = {each.name: (each.successes, each.failures) for each in endings + statistics}
    assert (splits["Episodes seen"], splits["Return"], splits["Pit"], splits["Left"]) == (
        (2, 1),
        (1, -1),
        (0, 1),
        (0, None),
    )


@pytest.mark.parametrize("shape", [(5,), (100,), (20, 7), (3, 84, 84), (6, 10, 10), (0,)])
def test_the_groups_of_a_sensor_cover_each_value_once(shape):
    counts, groups = np.zeros((2, *shape)), list(_groups(sensor(*shape)))
    for *_, part in groups:
        counts[part] += 1
    assert (counts == 1).all() and len(groups) <= 16


def test_eval_measures_changes_within_episodes_only():
    env = Probe(actions=spaces.Tuple((spaces.Box(-1, 1, (1,)), spaces.Discrete(4))))
    (found,) = drillyard.evaluate("random", env, episodes=50).steadiness.values()
    sticks, choices = (np.reshape(each, (50, 4)) for each in zip(*env.actions[:200], strict=True))
    changes = np.abs(np.diff(sticks))
    assert [*found.jitter, *found.largest_change] == pytest.approx([changes.mean(), changes.max()])
    assert found.toggles == pytest.approx([(np.diff(choices) != 0).mean()])


def test_without_successes_the_returns_are_split_and_nothing_is_scored_by_them(tmp_path):
    found = drillyard.evaluate("random", Probe(reward=lambda step: step % 16 == 0), explain=True, episodes=8)
    assert (found.split_by, found.endings[0].successes, found.endings[0].failures) == ("return", 2, 6)
    with pytest.raises(drillyard.InputError, match="no statistic 'Success'"):
        drillyard.evaluate("random", Probe, score_by="success", episodes=6)
    assert drillyard.evaluate(constant(tmp_path / "a.onnx", 0.5), "python:tests.evaluation.toys:Dial").score == 0.5


@needs_chromium
def test_a_browser_shows_the_report_and_runs_none_of_the_games_text(marksman, tmp_path):
    flags = ["--vary", "wind=0:2:2", "--fail-below", "15", "--set", "environment_parameters.rain=1"]
    assert main(["eval", marksman, *ENV, *flags, "--report", str(tmp_path / "check.html")]) == 1
    shown = shown_by_chromium(tmp_path / "check.html")
    assert "<title>Evaluation: " in shown and "<script>" not in shown
    assert '<td>&lt;script&gt;document.title = "no"' in shown
    assert "It is weakest at wind=2" in shown and "multirangeuniform" in shown and "within chance" in shown
    assert "<td>--fail-below 15</td><td>Failed</td>" in shown and "<td>environment_parameters.rain=1</td>" in shown
    assert shown.count("<svg") == 6
