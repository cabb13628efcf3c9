"""Each check on experience that is played by chance or by a script, so that no training is needed."""

import numpy as np
import pytest

from drillyard.acting.collector import Collector
from drillyard.acting.policy import Policy, RandomBackend
from drillyard.config.behavior import BehaviorSettings
from drillyard.diagnosis.actions import SingleActionBackend, check_actions
from drillyard.diagnosis.checks import check_progress, check_scene
from drillyard.diagnosis.record import SceneRecord
from drillyard.diagnosis.scene import check_rarity
from drillyard.envs.scenes import make_scene
from drillyard.metrics.scores import Scores
from tests.diagnosis.games import Field, Fog, Garden, Paid, Reach, Riddle, Road


class Hovering(RandomBackend):
    """Keeps near the mark, and short of it."""

    def run(self, observations, masks, memory, noise):
        outputs, (at, mark) = super().run(observations, masks, memory, noise), observations[0].T[:2]
        outputs["continuous"][:, 0] = np.clip(4 * (mark - 0.2 * np.sign(mark) - at), -1, 1)
        return outputs


def play(scene, steps, backend=RandomBackend, stream=0):
    (spec,) = scene.specs.values()
    collector, report = Collector(Policy(backend(spec), np.random.default_rng(stream)), stream), scene.reset()
    while collector.transitions < steps:
        for each in report.values():
            collector.observe(each)
        report = scene.step(dict.fromkeys(report, collector.act()))
    return collector.flush()


def record_of(scene, *plays):
    record = SceneRecord(*scene.specs.values())
    for stream, (steps, backend) in enumerate(plays):
        record.add(play(scene, steps, backend, stream))
    return record


def faults(record):
    found = [*check_scene(record, BehaviorSettings(), False), *check_rarity(record)]
    return [each.code for each in found if each.severity == "fault"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("mistakes", "codes"),
    [
        ((), []),
        (("shaped", "timed"), []),
        (("late",), []),
        (("fixed",), ["same_start"]),
        (("world",), ["world_position"]),
        (("world", "fixed"), ["world_position", "same_start"]),
        (("stale",), ["not_learning"]),
        (("costly",), ["quitting_pays"]),
        (("tiny",), ["rare_reward"]),
        (("tiny", "timed"), ["rare_reward"]),
    ],
)
def test_random_play_shows_each_mistake_and_no_other(mistakes, codes, seed):
    assert faults(record_of(Reach(*mistakes, seed=seed), (4000, RandomBackend))) == codes


@pytest.mark.parametrize(("share", "code"), [(0.05, "not_learning"), (0.27, "same_start"), (0.44, "same_start")])
def test_equal_starts_are_named_however_clumsily_the_goal_is_reached(monkeypatch, share, code):
    monkeypatch.setattr("drillyard.diagnosis.scene._share_won_nearby", lambda *_: share)
    assert faults(record_of(Reach("fixed"), (4000, RandomBackend))) == [code]


@pytest.mark.parametrize(("mistakes", "codes"), [(("farm",), ["stalling_pays"]), (("shaped",), []), ((), [])])
def test_hovering_by_the_goal_is_a_fault_only_where_it_pays(mistakes, codes):
    assert faults(record_of(Reach(*mistakes), (3000, RandomBackend), (1000, Hovering))) == codes


@pytest.mark.parametrize(("steps", "codes"), [(3200, ["no_episode_end"]), (1500, [])])
def test_a_long_episode_is_not_yet_an_endless_one(steps, codes):
    assert faults(record_of(Reach("endless", agents=1), (steps, RandomBackend))) == codes


def dead_actions(scene, severities=("fault",)):
    singly = play(scene, 1500, lambda spec: SingleActionBackend(spec, np.random.default_rng(0)))
    found = check_actions(*scene.specs.values(), play(scene, 3500), singly)
    return [each.evidence.split(" changed")[0] for each in found if each.severity in severities]


@pytest.mark.parametrize(
    ("mistakes", "names"), [((), []), (("deaf",), ["Continuous action 1"]), (("unwired",), ["Discrete branch 0"])]
)
def test_the_action_that_changes_nothing_is_named(mistakes, names):
    assert dead_actions(Reach(*mistakes)) == names


@pytest.mark.parametrize("name", ["match", "spot", "obey", "corridor", "balance"])
def test_an_action_that_counts_only_together_with_an_observation_is_alive(name):
    assert dead_actions(make_scene(name, 0, {}), ("fault", "note")) == []


@pytest.mark.parametrize("seed", range(2))
def test_an_action_that_pays_later_is_alive(seed):
    for delay in (10, 40):
        assert dead_actions(Garden([delay], seed=seed), ("fault", "note")) == []
    assert dead_actions(Garden(range(10, 50), seed=seed)) == []
    assert dead_actions(Garden([10], "unwired", seed=seed)) == ["Discrete branch 0"]


def faults_at_random(scene):
    return faults(record_of(scene, (3000, RandomBackend)))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("options", "is_late"),
    [
        ({"goal": (0, 1)}, True),
        ({"goal": (0, 1), "to_group": True}, True),
        ({"goal": (0, 1), "fall": (-1, 0)}, True),
        ({"goal": (0, 1), "bonus": lambda _: 0.5}, True),
        ({"fall": (0, -1)}, True),
        ({"goal": (0, 1), "fall": (0, -1), "agents": 1}, True),
        ({"fall": (-1, 0)}, False),
        ({"bonus": lambda _: 0.5, "agents": 1}, False),
        ({"bonus": lambda rng: rng.choice([0, -0.5], 8), "to_group": True}, False),  # As when it moves second.
    ],
)
def test_a_reward_is_late_only_if_the_episode_before_earned_it(options, is_late, seed):
    assert ("reward_after_end" in faults_at_random(Paid(seed=seed, **options))) == is_late


def test_episodes_that_end_at_once_get_no_other_fault():
    scene = Riddle(lambda mark, _: 0 * mark - 1, "fixed")
    found = check_scene(record_of(scene, (500, RandomBackend)), BehaviorSettings(), False)
    assert [each.code for each in found if each.severity == "fault"] == ["ends_at_once"]
    assert dead_actions(scene, ("fault", "note")) == []


@pytest.mark.parametrize("mistakes", [(), ("fixed",)])
def test_a_quiz_or_a_bandit_is_sound(mistakes):
    assert faults_at_random(Riddle(lambda mark, action: np.sign(mark * action), *mistakes)) == []


def progress(scene, is_sure):
    scores = Scores.of(np.arange(30))
    (found,) = check_progress(record_of(scene, (3000, RandomBackend)), scores, scores, "it began at", is_sure)
    return found.to_dict("Game", True)


@pytest.mark.parametrize("pay", [lambda mark, _: mark, lambda mark, _: 0 * mark + 1])  # A mastered quiz also pays 1.
def test_one_decision_is_named_when_training_finds_that_the_reward_ignores_it(pay):
    scene = Riddle(pay)
    assert (faults_at_random(scene), dead_actions(scene)) == ([], [])
    assert "first decision" in progress(scene, True)["message"]


@pytest.mark.parametrize("mistakes", [(), ("tiny",)])
def test_a_run_that_may_only_be_slow_gets_a_note_that_blames_nothing(mistakes):
    sure, unsure = progress(Reach(*mistakes), True), progress(Reach(*mistakes), False)
    assert (sure["severity"], unsure["severity"], unsure["code"]) == ("fault", "note", sure["code"])
    assert unsure["message"].endswith(". It may only need more steps. `drillyard doctor` can tell more.")
    assert "cannot see" not in unsure["message"]


def both_places(at, flag):
    return flag, at, np.full(len(at), 0.5)


def offset(at, flag):
    return flag - at, np.linalg.norm(flag - at, axis=1), np.full((len(at), 3), [0, 0.2, 0.25])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("place", "view", "codes"),
    [
        (lambda _: [0.6, -0.5], both_places, ["fixed_goal"]),
        (lambda _: [0.0, 0.7], both_places, ["fixed_goal"]),
        (lambda drawn: drawn, both_places, []),
        (lambda drawn: drawn * [1, 0] + [0, 0.7], both_places, []),
        (lambda drawn: drawn, offset, []),
    ],
)
def test_a_goal_is_fixed_if_constant_entries_hold_the_place_of_every_win(place, view, codes, seed):
    assert faults_at_random(Field(place, view, seed)) == codes


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("sight", [2, 8])
def test_barriers_that_show_later_are_a_fault_only_if_they_never_move(sight, seed):
    assert faults_at_random(Road(sight, seed=seed)) == []
    assert faults_at_random(Road(sight, True, seed)) == ["same_start"]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("shown", "codes"), [([1, 1, 1], []), ([0, 0, 1], []), ([0, 0, 0], ["not_learning"])])
def test_a_goal_that_comes_into_sight_is_no_blind_search(shown, codes, seed):
    def view(at, flag):
        is_near = np.linalg.norm(flag - at, axis=1, keepdims=True) < 0.4
        return at, np.column_stack([flag - at, is_near]) * is_near * shown

    assert faults_at_random(Fog(lambda drawn: drawn, view, seed)) == codes
