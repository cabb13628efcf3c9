import pytest

from drillyard.sweep.plan import PruningSettings
from drillyard.sweep.ranking import efficiency, is_poor, rank, score, stability, table
from drillyard.sweep.trial import SeedRecord, Trial

DIPS = [(10, 0.0), (20, 8.0), (40, 4.0), (95, 10.0), (100, 6.0)]


def trial(number, *curves, status="finished", **fields):
    seeds = {
        seed: SeedRecord(curve=[(10 * at, y) for at, y in enumerate(curve, 1)], is_finished=status == "finished")
        for seed, curve in enumerate(curves, 1)
    }
    return Trial(number=number, status=status, seeds=seeds, **{"values": {}, **fields})


def test_the_measures_of_a_curve_worked_by_hand():
    assert score(DIPS) == (10 + 6) / 2  # The points after step 90.
    area = 10 * 0 + 10 * 8 + 20 * 4 + 55 * 10 + 5 * 6
    assert efficiency(DIPS, horizon=100) == pytest.approx(area / 100)
    assert efficiency(DIPS, horizon=200) == pytest.approx((area + 100 * 8) / 200)
    assert stability(DIPS) == pytest.approx(1 - (20 * 4 + 5 * 4) / 100 / 10)


def test_stability_ignores_the_scale_of_rewards_and_is_whole_without_a_fall():
    assert stability([(step, 3 * value - 500) for step, value in DIPS]) == pytest.approx(stability(DIPS))
    assert stability([(1, -5.0), (2, -5.0)]) == stability([(1, -5.0), (2, 7.0)]) == stability([(1, 3.0)]) == 1


def test_a_row_worked_by_hand():
    (row,) = rank([trial(0, [0, 2], [4, 6], [8, 4])])
    assert (row.scores, row.score, row.spread, row.steps) == ({1: 2, 2: 6, 3: 4}, 4, 2, 20)
    assert row.efficiency == (1 + 5 + 6) / 3
    assert row.stability == pytest.approx((1 + 1 + 0.5) / 3)


def test_the_order_is_status_then_score_then_efficiency():
    trials = [
        trial(0, [99, 99], status="failed"),
        trial(1, [50, 99], status="pruned", pruned_at=10),
        trial(2, [-9, -5]),
        trial(3, [-6, -5]),
        trial(4, [-9, -1]),
        trial(5, [1, 2], status="pruned", pruned_at=20),
    ]
    rows = rank(trials)
    assert [row.trial[-1] for row in rows] == list("432510")
    assert [row.score for row in rows] == [-1, -5, -5, 2, 50, None]


def test_a_run_that_reached_its_target_and_stopped_is_the_more_efficient():
    assert [row.efficiency for row in rank([trial(0, [0, 4, 4, 8]), trial(1, [0, 8])])] == [6, 4]


def test_columns_have_the_shortest_names_that_tell_them_apart():
    values = {"a.gail.strength": 0.123456789, "a.rnd.strength": None, "a.hidden_units": [8, 4]}
    headings, line = table(rank([trial(0, [1, 2], values=values)]))
    assert headings[-3:] == ["gail.strength", "rnd.strength", "hidden_units"]
    assert line == ["trial-000", "finished", "2", "-", "1.5", "1.00", "1", "20", "0.12346", "null", "[8, 4]"]


@pytest.mark.parametrize(
    ("curves", "settings", "expected"),
    [
        ([[1.9, 99]], {}, True),  # The others' median at step 10 is 2, whatever comes later.
        ([[2]], {}, False),
        ([[1], [3], []], {}, False),  # The mean of the seeds that have got there.
        ([[2.5]], {"keep": 0.25}, True),  # The bar is halfway from 2 to 4.
        ([[1.6]], {"keep": 0.75}, False),
        ([[0]], {"min_trials": 4}, False),  # Neither the failed trial nor the one that has not got there counts.
    ],
)
def test_a_trial_is_poor_below_a_quantile_of_the_others(curves, settings, expected):
    own = trial(9, *curves, status="unfinished")
    others = [trial(0, [4, 0]), trial(1, [1, 9], [3, 9]), trial(2, [1], status="pruned", pruned_at=10)]
    others += [trial(3, [50], status="failed"), trial(4, [], status="unfinished")]
    assert is_poor(own, 10, [own, *others], PruningSettings(at_steps=[10], **settings)) is expected
