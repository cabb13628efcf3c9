"""Each check on experience that is played by chance or by a script, so that no training is needed."""

import numpy as np
import pytest

from drillyard.acting.collector import Collector
from drillyard.acting.policy import Policy, RandomBackend
from drillyard.config.behavior import BehaviorSettings
from drillyard.diagnosis.actions import SingleActionBackend, check_actions
from drillyard.diagnosis.checks import check_scene
from drillyard.diagnosis.record import SceneRecord
from drillyard.diagnosis.rewards import check_rarity
from drillyard.envs.scenes import make_scene
from tests.diagnosis.games import Reach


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
    monkeypatch.setattr("drillyard.diagnosis.observations._share_won_nearby", lambda *_: share)
    assert faults(record_of(Reach("fixed"), (4000, RandomBackend))) == [code]


@pytest.mark.parametrize(("mistakes", "codes"), [(("farm",), ["stalling_pays"]), (("shaped",), []), ((), [])])
def test_hovering_by_the_goal_is_a_fault_only_where_it_pays(mistakes, codes):
    assert faults(record_of(Reach(*mistakes), (3000, RandomBackend), (1000, Hovering))) == codes


@pytest.mark.parametrize(("steps", "codes"), [(3200, ["no_episode_end"]), (1500, [])])
def test_a_long_episode_is_not_yet_an_endless_one(steps, codes):
    assert faults(record_of(Reach("endless", agents=1), (steps, RandomBackend))) == codes


def dead_actions(scene):
    singly = play(scene, 1500, lambda spec: SingleActionBackend(spec, np.random.default_rng(0)))
    return [
        each.evidence.split(" changed")[0] for each in check_actions(*scene.specs.values(), play(scene, 3500), singly)
    ]


@pytest.mark.parametrize(
    ("mistakes", "names"), [((), []), (("deaf",), ["Continuous action 1"]), (("unwired",), ["Discrete branch 0"])]
)
def test_the_action_that_changes_nothing_is_named(mistakes, names):
    assert dead_actions(Reach(*mistakes)) == names


@pytest.mark.parametrize("name", ["match", "spot", "obey", "corridor", "balance"])
def test_an_action_that_counts_only_together_with_an_observation_is_alive(name):
    assert dead_actions(make_scene(name, 0, {})) == []
