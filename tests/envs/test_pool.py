"""The pool's rules, with workers that report and fail exactly when the test says."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from drillyard.config.run import EnvSettings
from drillyard.envs.adapter import EnvAdapter, EnvLostError, EnvQuitError, EnvStep
from drillyard.envs.pool import GENERATION_SHIFT, EnvPool
from drillyard.errors import InputError, RunError
from drillyard.specs import Actions, ActionSpec, Aggregation, BehaviorSpec, ObservationSpec, Stat, Steps, Team
from tests.envs.driving import answer, only_steps

TEAM = Team("Ball")
SPEC = BehaviorSpec((ObservationSpec("eyes", (2,)), ObservationSpec("rays", (2, 3))), ActionSpec(0, (9,)))


def steps_of(agents, endings=0):
    count = len(agents)
    observations = [np.zeros((count, *sensor.shape), np.float32) for sensor in SPEC.observations]
    rewards = np.zeros(count, np.float32)
    endings = np.broadcast_to(np.int8(endings), count)
    return Steps(np.int64(agents), observations, rewards, endings, None, np.int64(agents), rewards.copy())


class Puppet(EnvAdapter):
    def __init__(self, name):
        self.name, self.calls = name, []

    def report(self, steps=None, stats=(), spec=SPEC):
        self.post(EnvStep({TEAM: steps or steps_of([1])}, list(stats), {TEAM: spec}, self.fresh))
        self.fresh = False

    def start(self, post):
        self.post, self.fresh = post, True
        self.calls.append("start")

    def read(self, posted):
        if isinstance(posted, Exception):
            raise posted
        return posted

    def send(self, actions):
        self.calls.append(actions[TEAM].discrete.ravel().tolist() if actions else [])

    def reset(self):
        self.fresh = True
        self.calls.append("reset")

    def set_parameters(self, parameters):
        self.calls.append(parameters)

    def ask_to_quit(self):
        self.calls.append("ask")

    def close(self):
        self.calls.append("close")


def started(lockstep=False, **limits):
    workers = [Puppet("player 0"), Puppet("player 1")]
    pool = EnvPool(workers, EnvSettings(**limits), lockstep)
    pool.start()
    return pool, *workers


def round_with(pool, *workers):
    for worker in workers:
        worker.report()
    report = pool.receive()
    answer(pool, report)
    return report


def crash(pool, worker):
    round_with(pool, worker)
    worker.post(EnvLostError("It fell over."))
    pool.receive()


def test_ready_workers_form_one_batch_with_ends_first_and_get_their_own_actions_back():
    pool, first, second = started()
    first.report(steps_of([0, 0, 1], endings=[1, 0, 0]))
    second.report(steps_of([1, 0], endings=[2, 0]))
    steps, other = only_steps(pool.receive()), 1 << GENERATION_SHIFT
    assert steps.agents.tolist() == [0, other + 1, 0, 1, other]
    assert steps.groups.tolist() == [0, other + 1, 0, 1, 0]
    pool.send({TEAM: Actions(np.zeros((3, 0)), np.int64([[5], [6], [7]]))})
    assert (first.calls[-1], second.calls[-1]) == ([5, 6], [7])


def test_a_worker_that_sent_only_ends_is_answered_without_actions():
    pool, first, _ = started()
    first.report(steps_of([0], endings=1))
    pool.receive()
    pool.send({})
    assert first.calls == ["start", []]


def test_a_silent_worker_holds_up_the_others_only_in_lockstep():
    pool, first, _ = started()
    assert [len(only_steps(round_with(pool, first))) for _ in range(3)] == [1, 1, 1]
    pool, first, second = started(lockstep=True)
    first.report()
    assert pool.receive() is None
    assert len(only_steps(round_with(pool, second))) == 2


def test_a_reset_replaces_the_next_step_and_gives_agents_new_ids():
    pool, first, _ = started()
    before = round_with(pool, first)
    pool.set_parameters({"mass": 1}, reset=True)
    round_with(pool, first)
    after = round_with(pool, first)
    assert first.calls == ["start", [0], {"mass": 1}, "reset", [0]]
    assert after.ended_generations == [only_steps(before).agents[0] >> GENERATION_SHIFT]
    assert only_steps(after).agents[0] != only_steps(before).agents[0]


def test_a_crash_costs_only_that_workers_episodes(caplog):
    pool, first, second = started()
    before = only_steps(round_with(pool, first, second)).agents
    crash(pool, second)
    report = round_with(pool, first, second)
    assert (only_steps(report).agents == before).tolist() == [True, False]
    assert report.ended_generations == [before[1] >> GENERATION_SHIFT]
    assert (first.calls.count("start"), second.calls.count("start"), "reset" in first.calls) == (1, 2, False)
    assert "It fell over.\nRestarting it" in caplog.text


@pytest.mark.parametrize(
    ("limits", "flag"),
    [
        ({"max_lifetime_restarts": 2, "restarts_rate_limit_n": -1}, "--max-lifetime-restarts"),
        ({"max_lifetime_restarts": -1, "restarts_rate_limit_n": 2}, "--restarts-rate-limit-n"),
    ],
)
def test_each_worker_has_its_own_restarts_and_the_limit_names_its_flag(limits, flag):
    pool, first, second = started(restarts_rate_limit_period_s=3600, **limits)
    for worker in (first, second, first, second):
        crash(pool, worker)
    with pytest.raises(RunError, match=f"It fell over.\nIt has used its 2 restart.*{flag}"):
        crash(pool, first)


def test_the_rate_limit_forgets_restarts_that_are_older_than_its_period(monkeypatch):
    pool, first, _ = started()
    crash(pool, first)
    monkeypatch.setattr("drillyard.envs.pool.time", SimpleNamespace(monotonic=lambda: time.monotonic() + 61))
    crash(pool, first)
    assert first.calls.count("start") == 3


def test_a_worker_that_never_reported_is_not_restarted():
    pool, first, _ = started()
    first.post(EnvLostError("It fell over."))
    with pytest.raises(RunError, match=r"^It fell over\.$"):
        pool.receive()


def test_the_pool_runs_until_its_last_worker_has_quit():
    pool, *workers = started()
    for worker in workers:
        assert pool.running
        worker.post(EnvQuitError("Stopped."))
        assert pool.receive() is None
    assert not pool.running


def test_most_recent_statistics_come_from_one_worker_and_the_rest_from_all():
    pool, *workers = started()
    for index, worker in enumerate(workers):
        worker.report(stats=[Stat("Level", index, Aggregation.MOST_RECENT), Stat("Hits", index, Aggregation.SUM)])
    assert [stat[:2] for stat in pool.receive().stats] == [("Level", 0), ("Hits", 0), ("Hits", 1)]


def test_agents_that_differ_under_one_behavior_name_are_refused_with_both_shapes():
    pool, first, second = started()
    first.report()
    second.report(spec=BehaviorSpec(SPEC.observations[:1], SPEC.actions))
    with pytest.raises(InputError, match=r"'Ball' differ.*2 \+ 2x3 observations.*player 1 have 2 observations"):
        pool.receive()


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize(
    ("column", "index", "place"),
    [
        (0, (1, 1), "sensor 'eyes' (obs_0), index 1"),
        (1, (1, 0, 2), "sensor 'rays' (obs_1), index 0, 2"),
        (2, 1, "the reward"),
        (3, 1, "the group reward"),
    ],
)
def test_a_non_finite_number_is_traced_to_its_behavior_agent_sensor_and_index(value, word, column, index, place):
    pool, first, second = started()
    steps = steps_of([4, 17])
    [*steps.observations, steps.rewards, steps.group_rewards][column][index] = value
    first.report()
    second.report(steps)
    with pytest.raises(RunError) as failure:
        pool.receive()
    assert f"sent {word}: behavior 'Ball', agent 17 of player 1, {place}." in str(failure.value)


def test_all_workers_are_asked_to_quit_before_any_is_awaited_and_one_failure_skips_none():
    pool, first, second = started()
    first.calls = second.calls = calls = []
    second.close = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        pool.close()
    assert calls == ["ask", "ask", "close"]
