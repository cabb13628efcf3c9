"""The report, from run folders that these tests write to the page."""

import json
import math
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import yaml
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from drillyard.cli import main
from drillyard.errors import InputError
from drillyard.metrics.statistics import Summary
from drillyard.metrics.stopwatch import Stopwatch
from drillyard.metrics.writers import TensorBoardWriter
from drillyard.report import page as page_module
from drillyard.report.events import History, Series, read_history
from drillyard.report.groups import RunGroup, differences, group_runs
from drillyard.report.listing import find_runs
from drillyard.report.page import Line, combine, draw_chart, write_report
from drillyard.report.runs import RunLogs, read_run, read_timers
from drillyard.report.topics import ELO, GROUP_REWARD, REWARD, Topic, arrange
from drillyard.specs import Aggregation
from drillyard.system.files import file_name


def write_events(folder, values, *, tags=(REWARD,), started=0, resumed_at=None, name=None):
    """`values` are by step, and come ten seconds apart."""
    events = [Event(wall_time=started, file_version="brain.Event:2")]
    if resumed_at is not None:
        events.append(Event(wall_time=started, step=resumed_at + 1, session_log={"status": SessionLog.START}))
    for number, (step, value) in enumerate(values.items(), start=1):
        summary = {"value": [{"tag": tag, "simple_value": value} for tag in tags]}
        events.append(Event(wall_time=started + 10 * number, step=step, summary=summary))
    folder.mkdir(parents=True, exist_ok=True)
    with (path := folder / f"events.out.tfevents.{name or started}").open("wb") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())
    return path


def configuration(run_id="run", seed=1, env_args=None, behavior="Ball", **settings):
    return {
        "behaviors": {behavior: {"trainer_type": "ppo", **settings}},
        "env_settings": {"seed": seed, "env_args": env_args, "base_port": 5005 + seed},
        "checkpoint_settings": {"run_id": run_id},
    }


def write_run(folder, values=None, *, behavior="Ball", tags=(REWARD,), **settings):
    write_events(folder / file_name(behavior), values or {100: 1, 200: 2}, tags=tags)
    saved = configuration(folder.name, behavior=behavior, **settings)
    (folder / "configuration.yaml").write_text(yaml.safe_dump(saved), encoding="utf-8")
    (folder / "run_logs").mkdir()
    timers = {"total": 20, "children": {"game": {"total": 15}, "learning": {"total": 5}}}
    (folder / "run_logs" / "timers.json").write_text(json.dumps(timers), encoding="utf-8")
    return folder


def run_with(name, **settings):
    return RunLogs(name, {}, configuration(name, **settings), None, [])


def logged(folder):
    series = read_history(folder).series[REWARD]
    return dict(zip(series.steps, series.values, strict=True))


def line(x, y):
    return Line(np.array(x, dtype=float), np.array(y, dtype=float))


class Page(HTMLParser):
    """The elements, attributes and pieces of text that a browser would find."""

    def __init__(self, path):
        super().__init__()
        self.elements, self.attributes, self.texts = [], [], []
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.elements.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_what_the_trainer_writes_is_read_back(tmp_path):
    for first_step, rewards in [(0, {100: 1, 200: 2, 300: 3}), (100, {200: 5})]:
        writer = TensorBoardWriter(tmp_path.joinpath, first_step, "trainer_type: ppo")
        for step, reward in rewards.items():
            writer.write_stats("Ball", {REWARD: Summary(Aggregation.HISTOGRAM, [reward - 1, reward + 1])}, step)
    assert list(read_history(tmp_path).series) == [REWARD]
    assert logged(tmp_path) == {100: 1, 200: 5}

    stopwatch = Stopwatch()
    stopwatch.seconds.update(game=3.0, acting=2.0, learning=1.0)
    (path := tmp_path / "timers.json").write_text(json.dumps(stopwatch.to_tree()), encoding="utf-8")
    assert read_timers(path) == {"game": 3, "acting": 2, "learning": 1, "other": 0}


def test_a_resume_hides_what_came_after_its_checkpoint_before_it_logs_anything(tmp_path):
    write_events(tmp_path, {100: 1, 200: 2, 300: 3})
    write_events(tmp_path, {}, started=500, resumed_at=200)
    assert logged(tmp_path) == {100: 1, 200: 2}


def test_a_resume_of_mlagents_replaces_the_steps_it_repeats_and_the_pause_is_not_training_time(tmp_path):
    write_events(tmp_path, {100: 1, 200: 2, 300: 3, 400: 4}, name="sorts-last")
    write_events(tmp_path, {200: 7, 300: 8}, started=9000)
    assert logged(tmp_path) == {100: 1, 200: 7, 300: 8}
    assert read_history(tmp_path).series[REWARD].seconds.tolist() == [10, 20, 30]


def test_an_event_file_cut_at_any_byte_gives_the_records_before_the_cut(tmp_path):
    two_records = len(write_events(tmp_path, {100: 1, 200: 2}).read_bytes())
    path = write_events(tmp_path, {100: 1, 200: 2, 300: 3})
    whole = path.read_bytes()
    cuts = [whole[:length] for length in range(two_records + 1, len(whole))]
    for content in [*cuts, whole[:two_records] + bytes(64), whole[:two_records] + b"\xff" * 64]:
        path.write_bytes(content)
        assert logged(tmp_path) == {100: 1, 200: 2}
        assert read_history(tmp_path).cut_files == [path.name]


def test_values_that_are_not_finite_are_left_out_with_a_note(tmp_path):
    run = read_run("run", write_run(tmp_path / "run", {100: 1, 200: math.nan, 300: math.inf}))
    assert run.histories["Ball"].series[REWARD].values.tolist() == [1]
    assert len(run.notes) == 1
    assert "not finite" in run.notes[0]
    assert REWARD in run.notes[0]


def test_nested_timers_of_mlagents_count_each_second_once(tmp_path):
    step = {"TorchPolicy.evaluate": {"total": 10}, "worker_root": {"total": 90, "is_parallel": True}}
    trainer = {"_update_policy": {"total": 20}, "RLTrainer._checkpoint": {"total": 2}}
    advance = {"env_step": {"total": 60, "children": step}, "trainer_advance": {"total": 30, "children": trainer}}
    tree = {"total": 100, "children": {"TrainerController.advance": {"total": 95, "children": advance}}}
    (path := tmp_path / "timers.json").write_text(json.dumps(tree), encoding="utf-8")
    assert read_timers(path) == {"game": 50, "acting": 10, "learning": 28, "other": 12}


@pytest.mark.parametrize("content", ["", "{", "[1]", '{"total": "long"}', '{"total": NaN}'])
def test_damaged_timers_and_settings_cost_only_their_own_parts(tmp_path, content):
    folder = write_run(tmp_path / "run")
    (folder / "run_logs" / "timers.json").write_text(content, encoding="utf-8")
    (folder / "configuration.yaml").write_text("behaviors: [", encoding="utf-8")
    run = read_run("run", folder)
    assert (run.configuration, run.seconds_by_activity, list(run.histories)) == (None, None, ["Ball"])
    assert ["cannot be read" in note for note in run.notes] == [True, True]


def test_runs_that_differ_only_in_seed_and_bookkeeping_form_a_group():
    runs = [run_with("a-1"), run_with("b", max_steps=5), run_with("a-12", seed=2, summary_freq=7)]
    unknown = [RunLogs(name, {}, None, None, []) for name in "cd"]
    groups = {group.label: [run.name for run in group.runs] for group in group_runs(runs + unknown)}
    assert groups == {"a-*": ["a-1", "a-12"], "b": ["b"], "c": ["c"], "d": ["d"]}


@pytest.mark.parametrize("change", [None, "spec", "choices", "version", "flag"])
def test_runs_with_one_config_are_parted_by_their_spec_choices_and_version(tmp_path, change):
    stored = Path(__file__).parents[1] / "stored/v1/runs"
    folders = [shutil.copytree(stored / "auto", tmp_path / name) for name in "ab"]
    edits = {
        "choices": ("Scales/chosen_settings.yaml", b"num_epoch: 8", b"num_epoch: 3"),
        "version": ("run_logs/run_record.json", b'"0.1.0"', b'"0.2.0"'),
    }
    if change in edits:
        path, *texts = edits[change]
        (folders[1] / path).write_bytes((folders[1] / path).read_bytes().replace(*texts))
    if change == "spec":
        model = folders[1] / "Scales.onnx"
        model.write_bytes(model.read_bytes().replace(b"readings", b"bearings"))
    groups = group_runs([read_run(folder.name, folder) for folder in folders], join_repeats=change != "flag")
    assert len(groups) == (2 if change else 1)
    shown = {"spec": ["sensors"], "choices": ["hyperparameters.num_epoch"], "version": ["trained with"]}
    assert [one.setting for one in differences([group.runs for group in groups], "Scales")] == shown.get(change, [])


def test_a_label_is_a_pattern_only_if_it_fits_no_other_run():
    runs = [run_with("a-1"), run_with("a-2"), run_with("a-3", max_steps=5)]
    assert [group.label for group in group_runs(runs)] == ["a-1 and 1 more", "a-3"]


@pytest.mark.parametrize(
    ("first", "second", "group_count"),
    [
        ("--seed 1", "--seed 2", 1),
        ("--log v1/ball1.json", "--log v1/ball2.json", 1),
        ("-logFile first.log", "-logFile second.log", 1),
        ("--level 1", "--level 2", 2),
        ("--map maps/3.json", "--map maps/4.json", 2),
        ("--hard", "", 2),
    ],
)
def test_a_builds_arguments_part_runs_unless_they_only_carry_the_seed_or_run_id(first, second, group_count):
    runs = [run_with("first", seed=1, env_args=first.split()), run_with("second", seed=2, env_args=second.split())]
    assert len(group_runs(runs)) == group_count


def test_only_settings_that_differ_are_listed_and_a_missing_block_is_not_minor():
    plain = run_with("plain", hyperparameters={"beta": 0.1, "batch_size": 64, "epsilon": 0.2})
    curious = run_with("curious", seed=2, hyperparameters={"beta": 0.5, "batch_size": 64}, curiosity={"strength": 1})
    assert {one.setting: (one.values, one.is_minor) for one in differences([[plain], [curious]], "Ball")} == {
        "hyperparameters.beta": ([["0.1"], ["0.5"]], False),
        "hyperparameters.epsilon": ([["0.2"], []], True),
        "curiosity.strength": ([[], ["1"]], False),
    }


def test_a_mean_and_its_band_end_where_the_first_run_does():
    curve = combine([line([0, 10, 20, 30], [0, 10, 20, 30]), line([0, 20], [4, 4])], max_points=10)
    assert (curve.mean.x.tolist(), curve.mean.y.tolist()) == ([0, 10, 20], [2, 7, 12])
    assert (curve.lowest.tolist(), curve.highest.tolist()) == ([0, 4, 4], [4, 10, 20])
    assert [(end.x.tolist(), end.y.tolist()) for end in curve.tails] == [([20, 30], [20, 30])]


def test_runs_with_no_steps_in_common_are_drawn_singly():
    curve = combine([line([1, 2], [5, 6]), line([3], [7])], max_points=10)
    assert len(curve.mean.x) == 0
    assert [end.y.tolist() for end in curve.tails] == [[5, 6], [7]]


def test_a_long_curve_is_averaged_but_lessons_stay_whole():
    alternating = line(range(1000), np.arange(1000) % 2)
    assert combine([alternating], max_points=10).mean.y.tolist() == [0.5] * 10
    assert set(combine([alternating], max_points=10, is_stepwise=True).mean.y) == {0, 1}


def test_a_chart_of_long_runs_is_small():
    steps, noise = np.arange(200_000.0), np.random.default_rng(0).normal(size=(5, 200_000))
    histories = [History({REWARD: Series(steps, steps, values)}, [], []) for values in noise]
    group = RunGroup(0, "long", [RunLogs("long", {"Ball": history}, None, None, []) for history in histories])
    assert 3_000 < len(draw_chart([group], "Ball", Topic(REWARD, "Reward"), is_large=True)) < 20_000


def test_every_statistic_has_a_place():
    tags = [REWARD, GROUP_REWARD, ELO, "Environment/Lesson Number/gap", "Losses/Own", "Policy/Entropy", "Policy/Beta"]
    assert {panel.title: [topic.title for topic in panel.topics] for panel in arrange([*tags, "Game/Coins"])} == {
        "Learning curves": ["Reward", "Group reward", "Elo", "Elo by training time"],
        "How it plays": ["Entropy", "Lesson: gap", "Game/Coins"],
        "Losses": ["Own"],
        "More from the algorithm": ["Beta"],
    }


def test_the_command_sums_up_each_group_and_behavior_on_a_page_that_needs_nothing_else(tmp_path, capsys):
    write_run(tmp_path / "ball-1", {100: 0, 950: 2, 1000: 4}, seed=1, max_steps=1111)
    write_run(tmp_path / "ball-2", {100: 0, 1000: 7}, seed=2, max_steps=1111)
    write_run(tmp_path / "short", max_steps=2222)
    write_events(tmp_path / "short" / "Keeper", {100: 1200}, tags=["Game/Saves"])
    out = tmp_path / "pages" / "report.html"
    assert main(["report", str(tmp_path), "--out", str(out), "--json"]) == 0

    result = json.loads(capsys.readouterr().out)
    assert (result["path"], result["notes"]) == (str(out), [])
    rows = [(row["behavior"], row["group"], row["runs"]) for row in result["summary"]]
    assert rows == [
        ("Ball", "ball-*", ["ball-1", "ball-2"]),
        ("Ball", "short", ["short"]),
        ("Keeper", "short", ["short"]),
    ]
    assert result["summary"][0]["reward"] == {"mean": 5, "lowest": 3, "highest": 7}

    page = Page(out)
    assert {"3 to 7", "Reward", "Game/Saves", "max_steps", "1111", "2222", "75%", "25%"} <= set(page.texts)
    assert page.elements.count("figure") == 3
    assert not {"script", "link", "img", "image", "iframe"} & set(page.elements)
    assert all(value.startswith("#") for name, value in page.attributes if name.endswith(("href", "src")))
    assert not re.search(r"://|@import|url\((?!#)", page.source)


def test_names_from_users_stay_text(tmp_path):
    name, folder_name = '</style></svg><script>$\\frac{$ {{ 1 }} " onload="x 球', "_a&amp;b $^$ 'é'"
    write_run(tmp_path / folder_name, behavior=name, tags=[f"tag {name}"], **{f"key {name}": f"value {name}"})
    write_run(tmp_path / "other", behavior=name, tags=[f"tag {name}"], **{f"key {name}": 0})
    page = Page(write_report([tmp_path], tmp_path / "report.html").path)
    assert {name, folder_name, f"tag {name}", f"key {name}", f"value {name}"} <= set(page.texts)
    assert "script" not in page.elements
    assert "onload" not in dict(page.attributes)


def test_statistics_beyond_the_limit_are_counted_and_not_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr(page_module, "MAX_CHARTS_PER_PANEL", 1)
    write_run(tmp_path / "run", tags=["Level/1", "Level/2", "Level/3"])
    page = Page(write_report([tmp_path], tmp_path / "report.html").path)
    assert page.elements.count("figure") == 1
    assert "2 more, from Level/2 on" in page.source


def test_a_run_with_no_events_gets_a_note(tmp_path):
    (tmp_path / "copied" / "run_logs").mkdir(parents=True)
    report = write_report([tmp_path / "copied"], tmp_path / "report.html")
    assert report.summary == []
    assert report.notes[0].startswith("copied: It has no statistics to draw.")
    assert set(report.notes) <= set(Page(report.path).texts)


def test_patterns_are_expanded_and_each_run_is_found_once_under_its_own_name(tmp_path, caplog):
    old, new, odd = (write_run(tmp_path / name) for name in ["old/ppo", "new/ppo", "new/try[1]"])
    (tmp_path / "new" / "ppo.log").touch()
    assert find_runs([odd, f"{tmp_path}/*/pp*", old / "Ball"]) == {"try[1]": odd, "new/ppo": new, "old/ppo": old}
    assert "ppo.log is not a run's folder" in caplog.text


@pytest.mark.parametrize(
    ("source", "out", "message"),
    [
        ("bal", "report.html", "does not exist. Did you mean 'ball'"),
        ("walker-*", "report.html", "Nothing matches"),
        ("ball/run_logs", "report.html", "There is no run in .* Give a run's folder"),
        ("ball/configuration.yaml", "report.html", "There is no run in"),
        ("ball", "ball/configuration.yaml", "Give --out a file that ends in .html"),
        ("ball", "ball/configuration.yaml/report.html", "Cannot write .* Choose another place"),
    ],
)
def test_bad_input_gets_its_cause_and_a_fix(tmp_path, source, out, message):
    write_run(tmp_path / "ball", {100: math.nan})  # Nothing to draw, which keeps this quick.
    with pytest.raises(InputError, match=message):
        write_report([tmp_path / source], tmp_path / out)
    assert list(tmp_path.rglob("*.html")) == []


def test_a_report_does_not_import_torch(tmp_path):
    write_run(tmp_path / "run", tags=["Game/Coins"])
    code = "import sys, drillyard.report.page as r; r.write_report(['run']); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert "Game/Coins" in Page(tmp_path / "report.html").texts
