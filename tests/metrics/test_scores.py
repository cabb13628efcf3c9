"""The comparison, the curve, the ratings and the record, each against what is known to be true."""

import math

import numpy as np
import pytest

from drillyard.acting.collector import Progress
from drillyard.acting.episodes import Episode
from drillyard.config.behavior import BehaviorSettings
from drillyard.metrics.ratings import Opponent, Ratings
from drillyard.metrics.score_tracker import ScoreTracker
from drillyard.metrics.scores import CLEAR, LIKELY, Scores
from drillyard.metrics.verdicts import LessonStage, verdict_of
from drillyard.specs import Team


def tracker(**settings):
    return ScoreTracker(BehaviorSettings.model_validate(settings))


def play(scores, totals, first_step=0, length=10, successes=None):
    """One agent's episodes, one after the other. Returns the step after the last."""
    for index, total in enumerate(totals):
        step, success = first_step + index * length, math.nan if successes is None else float(successes[index])
        episode = Episode([float(total)], 0, length, success, total, True, step, step + length)
        scores.add(Progress(Team("A"), None, length, step, scored=[episode], has_begun=True), step)
        if scores.is_due(step):
            scores.look(step, lambda: "weights")
    return first_step + len(totals) * length


def reloaded(scores, step):
    again = ScoreTracker(scores.settings)
    again.load_state_dict(scores.state_dict(), step)
    return again


def verdict(scores, **stage):
    return verdict_of(scores, LessonStage(**stage))


def test_joined_scores_are_those_of_the_whole_sample():
    values = np.random.default_rng(0).normal(1e4, 3, 50)
    joined = Scores.of(values[:7]).join(Scores()).join(Scores.of([*values[7:], math.nan]))
    assert (joined.episodes, joined.mean, joined.variance) == pytest.approx((50, values.mean(), values.var(ddof=1)))


@pytest.mark.parametrize(("chance", "sizes"), [(0.5, (3, 3)), (0.5, (10, 500)), (0.002, (20, 3000)), (0.98, (10, 100))])
def test_small_or_lopsided_samples_of_one_coin_never_differ_clearly(chance, sizes):
    rng = np.random.default_rng(0)
    for _ in range(200):
        first, second = (Scores.of(rng.random(size) < chance) for size in sizes)
        assert not first.compare(second).exceeds(CLEAR) and not second.compare(first).exceeds(CLEAR)


def test_the_start_is_frozen_however_long_the_run():
    scores, rng = tracker(), np.random.default_rng(0)
    step = play(scores, np.minimum(0.2 + np.arange(2000) / 300, 1) + rng.normal(0, 0.3, 2000))
    start = scores.gain.start
    play(scores, rng.normal(1, 0.3, 8000), step, length=100)
    assert scores.gain.start.reward.episodes <= start.reward.episodes
    assert reloaded(scores, 10**6).gain.start.reward.mean < 0.4
    assert len(scores.curve.periods) < 400


@pytest.mark.parametrize(("later", "code"), [(1.0, "learned"), (2.0, "learned"), (0.2, "not_learning")])
def test_a_child_run_inherits_the_start_if_it_keeps_the_gain(later, code):
    parent, rng = tracker(), np.random.default_rng(0)
    child = reloaded(parent, play(parent, np.minimum(np.arange(900) / 300, 1) + rng.normal(0, 0.1, 900)))
    child.begin_run()
    play(child, rng.normal(later, 0.1, 700))
    assert verdict(child).code == code


def test_a_fall_is_named_with_the_figures_that_show_it():
    scores, rng = tracker(), np.random.default_rng(0)
    play(scores, np.repeat([0, 4, 1.6], [100, 1000, 1000]) + rng.normal(0, 0.01, 2100))
    code, sentence = verdict(scores)
    assert code == "fell" and "reward 4" in sentence and "and 1.59" in sentence
    assert 1000 < scores.best.step < 11_000 and scores.has_learned


def test_a_gain_that_few_episodes_cannot_prove_is_too_early_to_tell():
    scores = tracker()
    play(scores, [0] * 9 + [1] + [0, 0, 1, 0, 0] * 2 + [1, 0, 1] * 5, length=1000)
    assert verdict(scores).code == "too_early"
    play(scores, [1, 0, 1] * 200, 35_000, length=1000)
    assert verdict(scores).code == "learned"


@pytest.mark.parametrize(("rate", "code"), [(0.02, "not_learning"), (0.6, "learned")])
def test_a_reward_that_has_risen_is_no_success_where_the_game_says_otherwise(rate, code):
    scores, wins = tracker(), np.random.default_rng(0).random(3000) < rate
    play(scores, np.repeat([-10, 0], [100, 2900]) + wins, successes=wins)
    assert verdict(scores).code == code


def test_a_lesson_that_is_never_solved_is_not_learned():
    scores = tracker()
    step = play(scores, np.repeat([0, 1], [100, 900]))
    assert verdict(scores, is_last=False, has_threshold=True).code == "stuck"
    scores.begin_task(step)
    play(scores, np.zeros(900), step)
    assert verdict(scores, is_later=True) == (
        "stuck",
        "Stuck in this lesson: reward 0 at the lesson's start, and 0 now.",
    )


@pytest.mark.parametrize(("gain", "stops"), [(0.4, False), (0.1, True)])
def test_small_gains_count_once_they_add_up_to_min_improvement(gain, stops):
    scores = tracker(summary_freq=50, score_window=1, early_stopping={"patience": 50, "min_improvement": 1})
    reasons = [play(scores, [index * gain], 10 * index) and scores.stop_reason for index in range(20)]
    assert any(reasons) == stops


def test_patience_goes_on_counting_after_a_resume():
    first = tracker(summary_freq=50, score_window=1, early_stopping={"patience": 100})
    second = reloaded(first, step := play(first, [4, 5, 4, 4, 4, 4, 4]))
    play(second, [4] * 5, step)
    assert second.stop_reason == "its training reward has not improved since step 10"


def is_void_after(before, since, frozen=100):
    first = tracker()
    second = reloaded(first, step := play(first, before))
    for index in range(0, len(since), 5):
        step = play(second, since[index : index + 5], step)
        if second.finds_game_changed(step, updated_at=step if index >= frozen else 0):
            return True
    return False


@pytest.mark.parametrize(("episodes", "spread"), [(10, 0), (100, 0), (100, 1)])
def test_a_record_is_void_once_the_same_policy_scores_less(episodes, spread):
    noise = np.random.default_rng(0).normal(0, spread, (2, episodes))
    assert is_void_after(10 + noise[0], 9 + noise[1])


def test_a_record_outlives_a_resume_of_a_noisy_game_that_is_as_it_was():
    runs = np.random.default_rng(0).normal(10, 3, (100, 2, 120))
    assert not any(is_void_after(*run) for run in runs)


def test_a_collapse_soon_after_a_resume_is_not_taken_for_another_game():
    assert not is_void_after(np.ones(200), np.repeat([1, 0], [20, 80]), frozen=0)


def rated(strength, rival_strength=None, advantage=0.0, seed=0):
    """After 4,000 games against the snapshots of every 5,000th step."""
    ratings, rng = Ratings(1200), np.random.default_rng(seed)
    for step in range(0, 40_000, 10):
        side, other = step // 10_000 % 2, 5000 * int(rng.integers(step // 5000 + 1))
        chance = 0.5 + strength(step) - (rival_strength or strength)(other) + advantage * (1 - 2 * side)
        ratings.add(step, side, Opponent(other, rival_strength is None), [float(rng.random() < chance)])
    return ratings


def test_ratings_find_a_known_gain_whatever_the_sides_advantage():
    ratings, again = rated(lambda step: min(step / 50_000, 0.3), advantage=0.15), Ratings(1200)
    again.load_state_dict(ratings.state_dict())
    gain, error = again.compare(36_000, 0)
    assert abs(gain - 0.3 * 695) < LIKELY * error < 60


def test_a_rival_behaviors_progress_is_not_taken_for_ones_own():
    ratings = rated(lambda _: 0, rival_strength=lambda step: -step / 100_000)
    assert not ratings.compare(36_000, 2000).exceeds(LIKELY)


def test_winning_less_from_a_beginner_is_no_fall_but_losing_to_the_earlier_model_is():
    def fitted(against_earlier):
        ratings = Ratings(1200)
        for step, met, result in ((20_000, 0, 0.9), (80_000, 0, 0.6), (80_000, 20_000, against_earlier)):
            for game in range(2000):
                ratings.add(step, game % 2, Opponent(met), [float(game // 2 % 20 < 20 * result)])
                ratings.add(step, game % 2, Opponent(step), [game // 2 % 2])
        return ratings.compare(20_000, 80_000)

    assert fitted(0.55).gain == 0
    assert fitted(0.3).exceeds(CLEAR)


def test_the_table_shows_a_circle_and_the_tricks_that_do_best():
    ratings = Ratings(1200)
    for step, met, result in ((1000, 0, 1), (64_000, 0, 0.25), (64_000, 16_000, 1)):
        ratings.add(step, 0, Opponent(met), [result])
    for number in range(8):
        ratings.add(64_000, 0, Opponent(64_000, name=f"trick {number}"), [1 - number / 8])
    table = ratings.table()
    columns = dict(table["opponents"])
    assert list(columns) == ["1,000", "16,000", *(f"trick {number}" for number in (7, 6, 5, 4, 3))]
    assert columns["1,000"] == [1, *[None] * 6, -0.5]
    assert table["steps"][-1] == 64_000
