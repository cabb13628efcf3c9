"""Environments in which a careless score or comparison is wrong, or never comes."""

from functools import partial

import numpy as np
import pytest

import drillyard
from drillyard import InputError, compare, evaluate
from drillyard.cli import main
from drillyard.envs.scenes.scene import Scene
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec, Steps, Team
from drillyard.testing import assert_no_worse
from tests.evaluation.toys import Dial, constant


def rows(agents, rewards, ending):
    zeros = np.zeros(len(agents), np.float32)
    return Steps(np.array(agents), [zeros[:, None]], zeros + np.float32(rewards), np.full(len(agents), ending, np.int8))


class Table(Scene):
    """One agent for each team. They act once, and `pay` gives their rewards from their actions and some noise."""

    def __init__(self, pay, teams=2):
        super().__init__(0)
        self.specs["Dial"] = BehaviorSpec((ObservationSpec("x", (1,)),), ActionSpec(1))
        self._pay, self._teams = pay, [Team("Dial", number) for number in range(teams)]

    def reset(self):
        return {team: rows([team.number], 0, 0) for team in self._teams}

    def step(self, actions):
        chosen = np.array([actions[team].continuous.item() for team in self._teams])
        rewards = self._pay(chosen, self.rng.normal(0, 0.1, len(chosen)))
        return {t: Steps.join([rows([t.number], rewards[t.number], 1), s]) for t, s in self.reset().items()}


def shared(actions, noise):
    return np.full(2, actions.sum() + noise[0])


def zero_sum(actions, noise):
    return actions + noise - np.mean(actions + noise)


@pytest.fixture
def models(tmp_path):
    return constant(tmp_path / "good.onnx", 0.8), constant(tmp_path / "bad.onnx", 0.2)


@pytest.mark.parametrize(
    ("pay", "is_match"),
    [
        (shared, False),
        (lambda actions, noise: actions.sum() * np.array([1, 0.5]) + noise, False),
        (lambda actions, noise: actions + noise, False),
        (lambda actions, noise: zero_sum(actions, noise) + 3, True),
    ],
)
def test_a_worse_policy_fails_whether_two_teams_are_partners_strangers_or_rivals(models, pay, is_match):
    good, bad = models
    with pytest.raises(AssertionError, match="is worse"):
        assert_no_worse(bad, good, partial(Table, pay), episodes=20)
    assert assert_no_worse(good, bad, partial(Table, pay), episodes=20).head_to_head == is_match


def test_a_verdict_that_depends_on_what_the_rewards_do_not_show_is_left_to_the_user(models):
    gifts = partial(Table, lambda actions, noise: actions[::-1] + noise)
    with pytest.raises(InputError, match="--no-head-to-head"):
        compare(*models, env=gifts, episodes=20)
    assert compare(*models, env=gifts, episodes=20, head_to_head=False).policies[1].is_worse


def test_a_comparison_that_could_not_fail_is_refused(models):
    with pytest.raises(InputError, match="cancel out"):
        compare(*models, env=partial(Table, zero_sum, teams=3), episodes=10)
    with pytest.raises(InputError, match="partners"):
        compare(*models, env=partial(Table, shared), episodes=10, head_to_head=True)


def test_partners_game_is_one_sample_of_the_interval():
    result = evaluate("random", partial(Table, shared), episodes=200)
    assert np.diff(result.interval) / 2 == pytest.approx(1.984 * result.std / np.sqrt(100), rel=0.01)


class Stayer(Scene):
    """Agent 0 earns 1 in each step and never ends. Agent 1 ends in each step, with nothing."""

    def __init__(self):
        super().__init__(0)
        self.specs["Dial"] = BehaviorSpec((ObservationSpec("x", (1,)),), ActionSpec(1))

    def reset(self):
        return {Team("Dial"): rows([0, 1], 0, 0)}

    def step(self, actions):
        return {Team("Dial"): Steps.join([rows([1], 0, 1), rows([0, 1], [1, 0], 0)])}


@pytest.fixture
def short_patience(monkeypatch):
    monkeypatch.setattr("drillyard.evaluation.tally.LONGEST_EPISODE", 50)


@pytest.mark.usefixtures("short_patience")
@pytest.mark.parametrize("env", [Stayer, partial(Dial, length=10**9)])
def test_endless_episodes_give_no_score(env):
    with pytest.raises(InputError, match="--max-episode-steps"):
        evaluate("random", env)
    with pytest.raises(InputError, match="--max-episode-steps"):
        compare("random", "random", env=env)


@pytest.mark.usefixtures("short_patience")
def test_a_limit_scores_so_many_decisions_and_lets_longer_episodes_end(models):
    assert evaluate("random", Stayer, episodes=6, max_episode_steps=7).returns == [7, 0] * 3
    result = evaluate(models[0], partial(Dial, length=80), episodes=2, max_episode_steps=200)
    assert result.returns == pytest.approx([64, 64])
    arguments = "--env", "python:tests.evaluation.test_verdicts:Stayer", "--episodes", "2", "--max-episode-steps", "3"
    assert not main(["compare", "random", "random", "--no-head-to-head", *arguments])


@pytest.mark.usefixtures("short_patience")
def test_agents_that_stop_coming_are_not_waited_for():
    class Deserted(Stayer):
        def step(self, actions):
            return {Team("Dial"): rows([0, 1], 0, 1)} if actions else {}

    with pytest.raises(InputError, match="do not end"):
        evaluate("random", Deserted)


@pytest.mark.usefixtures("short_patience")
def test_training_goes_on_past_an_endless_evaluation(tmp_path, caplog):
    settings = {"max_steps": 20, "evaluation": {"interval": 10, "episodes": 2}}
    assert drillyard.train({"default_settings": settings}, env=Stayer, results_dir=tmp_path).finished
    assert "had earned by then" in caplog.text
