"""W&B in its offline mode, MLflow on a local database, and trackers that fail."""

import json
import threading
import time

import pytest

from drillyard.config.loader import load_settings
from drillyard.errors import InputError, RunError
from drillyard.metrics import trackers
from drillyard.metrics.statistics import REWARD
from drillyard.report.listing import list_runs
from tests.run.tiny import Probe, saved, settings, summaries, train


@pytest.fixture(autouse=True)
def local_only(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


def train_and_resume(run, config):
    train(run, config=config, note="A note")
    train(run, behavior=settings(max_steps=256), config=config, resume=True)
    return [(line["step"], line["values"][REWARD]) for line in summaries(run)]


def wandb_records(path):
    """Its log is in blocks of 32 KiB. A record may come in pieces, each with its length and whether it is the last."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pieces, at = pieces + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""
        at += left if (left := -at % 32768) < 7 else 0


def test_wandb_gets_settings_curves_and_the_model_in_one_record(tmp_path):
    curve = train_and_resume(tmp_path / "a", {"wandb": {"mode": "offline", "project": "games", "tags": ["t"]}})
    records = [
        each for path in sorted(tmp_path.glob("a/run_logs/wandb/offline-*/*.wandb")) for each in wandb_records(path)
    ]
    ((_, project, name),) = {
        (each.run.run_id, each.run.project, each.run.display_name) for each in records if each.HasField("run")
    }
    assert (project, name) == ("games", "a")
    rows = [
        {"".join(item.nested_key) or item.key: json.loads(item.value_json) for item in each.history.item}
        for each in records
    ]
    assert [(row["Match/Step"], row[f"Match/{REWARD}"]) for row in rows if row] == curve
    updates = [item for each in records for item in each.config.update]
    assert [item.value_json for item in updates if item.key == "behaviors.Match.max_steps"] == ["128", "256"]
    assert [entry.path for each in records for entry in each.artifact.manifest.contents] == ["Match.onnx"] * 2
    assert not any(each.HasField("output_raw") or each.HasField("environment") for each in records)


def test_mlflow_gets_settings_curves_and_the_model_in_one_record(tmp_path):
    curve = train_and_resume(tmp_path / "a", {"mlflow": {"tags": {"level": "1"}}})
    from mlflow import MlflowClient

    client = MlflowClient()
    experiments = [client.get_experiment_by_name("drillyard").experiment_id]
    (record,) = client.search_runs(experiments)
    assert (record.info.run_name, record.info.status, record.data.tags["level"]) == ("a", "FINISHED", "1")
    assert record.data.params["behaviors.Match.max_steps"] == "128"
    assert record.data.tags["latest.behaviors.Match.max_steps"] == "256"
    assert [
        (each.step, each.value) for each in client.get_metric_history(record.info.run_id, f"Match/{REWARD}")
    ] == curve
    (model,) = tmp_path.glob("mlruns/*/*/artifacts/Match.onnx")
    assert model.read_bytes() == (tmp_path / "a/Match.onnx").read_bytes()

    odd = Probe(info=lambda _: {"stats": {"Wins (%)//..": 1}}, on_step=lambda step: 1 / (100 - step))
    with pytest.raises(RunError, match="ZeroDivisionError"):
        train(tmp_path / "a", odd, config={"mlflow": {}}, force=True)
    latest, _ = client.search_runs(experiments)
    assert (latest.info.status, latest.data.metrics["Probe/Wins ___/_/_."]) == ("FAILED", 1)
    assert [run.run_id for run in list_runs(tmp_path)] == ["a"]


def test_mlflows_latest_tags_follow_every_resume_and_retry(tmp_path, monkeypatch):
    def start(*behaviors):
        (tracker := trackers.Mlflow(load_settings({"mlflow": {}}), tmp_path, "one")).open()
        for behavior in behaviors:
            tracker.log_settings(behavior)
        tags = tracker._client.get_run(tracker._id).data.tags
        return {key.removeprefix("latest.behaviors."): text for key, text in tags.items() if "latest." in key}

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path.as_posix()}/tags.db")
    first = {"behaviors.A.max_steps": 1, "behaviors.A.threaded": True, "behaviors.A.self_play.window": 5}
    second = {"behaviors.A.max_steps": 2, "behaviors.A.threaded": True}
    assert start({"debug": True, "envs": []}, first, {"behaviors.A.b.max_steps": 1, "behaviors.A.b.threaded": 1}) == {}
    assert start(second) == {"A.max_steps": "2", "A.self_play.window": "None"}
    assert start(first) == {"A.max_steps": "1", "A.self_play.window": "5"}
    assert start(first, second, first)["A.max_steps"] == "2"  # The third is the first again, as after an outage.


class Flaky(trackers.Tracker):
    title, steps, trouble = "Flaky", None, None

    def open(self, *_):
        self.trouble()

    log_settings = log_model = finish = open

    def log_values(self, behavior, values, step):
        self.trouble()
        self.steps.append(step)


@pytest.fixture
def flaky(monkeypatch):
    monkeypatch.setitem(trackers.TRACKERS, "mlflow", Flaky)
    monkeypatch.setattr(Flaky, "steps", [])
    monkeypatch.setattr(trackers, "PATIENCE_SECONDS", 0.1)
    return lambda trouble: monkeypatch.setattr(Flaky, "trouble", staticmethod(trouble))


@pytest.mark.parametrize("outage", [(0, 100), (70, 200)])
def test_an_outage_costs_one_warning_and_no_point_of_the_curve(tmp_path, flaky, caplog, outage):
    game = Probe(on_step=lambda _: time.sleep(0.001))

    def trouble():
        if outage[0] <= len(game.actions) < outage[1]:
            raise ConnectionError("no route")

    flaky(trouble)
    assert train(tmp_path / "a", game, settings(max_steps=256), {"mlflow": {}}).finished
    assert sorted(Flaky.steps) == [64, 128, 192, 256]
    assert caplog.text.count("Flaky failed: ConnectionError: no route") == 1


def test_a_tracker_that_hangs_holds_up_nothing(tmp_path, flaky, caplog):
    flaky((released := threading.Event()).wait)
    assert train(tmp_path / "a", config={"mlflow": {}}).finished
    released.set()
    assert saved(tmp_path / "a").step == 128
    assert "Flaky has not taken all of this run" in caplog.text


def test_a_missing_extra_is_named_before_the_game_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(trackers, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="`wandb` extra"):
        train(tmp_path / "a", config={"wandb": {}})
