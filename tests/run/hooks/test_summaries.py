import math
import re

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from drillyard import InputError, StatsWriter
from drillyard.metrics.statistics import Statistics
from drillyard.specs import Aggregation
from tests.run.tiny import Probe, saved, settings, summaries, train

REWARD = "Environment/Cumulative Reward"


class Recorder(StatsWriter):
    def __init__(self):
        self.written, self.closings = [], 0

    def write_stats(self, category, values, step):
        self.written.append((category, step, values))

    def close(self):
        self.closings += 1


class Failing(StatsWriter):
    def write_stats(self, category, values, step):
        raise ConnectionError(f"no dashboard at step {step}")


def alternating():
    """Episodes of four steps that score 1 and 3 in turn."""
    return Probe(reward=lambda step: 0.25 + (step - 1) // 4 % 2 / 2, info=lambda step: {"stats": {"Game/Step": step}})


def events(folder):
    return EventAccumulator(str(folder)).Reload()


def test_tensorboard_has_the_tags_of_ml_agents_and_the_json_lines_have_the_same_numbers(tmp_path):
    run = tmp_path / "run"
    train(run, alternating(), config={"environment_parameters": {"wind": 2}})
    board = events(run / "Probe")
    assert set(board.Tags()["scalars"]) >= {
        *(REWARD, "Environment/Episode Length", "Environment/Lesson Number/wind", "Game/Step"),
        *("Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy", "Policy/Approx KL"),
        *("Policy/Extrinsic Reward", "Policy/Extrinsic Value Estimate", "Policy/Extrinsic Explained Variance"),
        *("Policy/Learning Rate", "Policy/Epsilon", "Policy/Beta"),
    }
    assert [(event.step, event.value) for event in board.Scalars(REWARD)] == [(64, 2), (128, 2)]
    assert board.Scalars("Game/Step")[0].value == 32.5
    assert board.Scalars("Policy/Entropy")[0].value == pytest.approx(1.419, abs=0.002)
    histogram = board.Histograms(f"{REWARD}_hist")[0].histogram_value
    assert (histogram.min, histogram.max, histogram.num, sum(histogram.bucket)) == (1, 3, 16, 16)
    assert b"max_steps: 128" in board.Tensors("Hyperparameters/text_summary")[0].tensor_proto.string_val[0]
    last = summaries(run, "Probe")[-1]
    assert (last["behavior"], last["step"]) == ("Probe", 128)
    assert last["values"] == pytest.approx({tag: board.Scalars(tag)[-1].value for tag in board.Tags()["scalars"]})


def test_a_resumed_run_adds_to_its_logs(tmp_path):
    run = tmp_path / "run"
    train(run)
    train(run, behavior=settings(max_steps=256), resume=True)
    assert [line["step"] for line in summaries(run)] == [64, 128, 192, 256]
    assert [event.step for event in events(run / "Match").Scalars(REWARD)] == [64, 128, 192, 256]


@pytest.mark.parametrize(
    ("make", "middle"),
    [
        (alternating, r"Mean Reward: 2\.000\. Std of Reward: 1\.000"),
        (lambda: Probe(length=math.inf), "No episode was completed since last summary"),
    ],
)
def test_console_lines_have_the_form_that_scripts_parse(tmp_path, caplog, make, middle):
    train(tmp_path / "run", make())
    pattern = rf"Probe\. Step: (\d+)\. Time Elapsed: \d+\.\d\d\d s\. {middle}\. Training\."
    assert [found[1] for line in caplog.messages if (found := re.fullmatch(pattern, line))] == ["64", "128"]


def test_a_users_writer_gets_each_summary_and_is_closed_once(tmp_path):
    writer = Recorder()
    train(tmp_path / "run", alternating(), stats_writers=[writer])
    assert [(category, step) for category, step, _ in writer.written] == [("Probe", 64), ("Probe", 128)]
    rewards = writer.written[0][2][REWARD]
    assert (rewards.full_dist, rewards.num, rewards.sum, rewards.mean, rewards.std) == ([1, 3] * 8, 16, 32, 2, 1)
    assert writer.closings == 1


def test_a_writer_named_in_the_config_that_fails_is_blamed_once_and_training_goes_on(tmp_path, caplog):
    assert train(tmp_path / "run", config={"stats_writers": [f"{__name__}:Failing"]}).finished
    assert caplog.text.count("writer Failing raised ConnectionError: no dashboard at step") == 1
    assert saved(tmp_path / "run").step == 128


def test_a_class_that_is_no_writer_is_refused(tmp_path):
    with pytest.raises(InputError, match="subclass of StatsWriter"):
        train(tmp_path / "run", config={"stats_writers": ["collections:Counter"]})


@pytest.mark.parametrize(
    ("aggregation", "expected"),
    [(Aggregation.AVERAGE, 3), (Aggregation.HISTOGRAM, 3), (Aggregation.SUM, 9), (Aggregation.MOST_RECENT, 2)],
)
def test_a_period_is_aggregated_as_asked_without_values_that_are_not_finite(aggregation, expected):
    statistics, writer = Statistics("Agent"), Recorder()
    statistics.writers = [writer]
    for values in ([1, math.nan], np.float32([6, 2]), [math.inf]):
        statistics.add("tag", values, aggregation)
    statistics.summarize(10)
    statistics.summarize(20)
    assert writer.written[0][2]["tag"].aggregated_value == expected
    assert all(type(value) is float for value in writer.written[0][2]["tag"].full_dist)
    assert writer.written[1][2] == {}
