"""What a whole run says of itself, and when it stops."""

import numpy as np
import pytest

import drillyard
from drillyard.envs.scenes.scene import LockstepScene
from drillyard.envs.scenes.teams import Contest
from drillyard.metrics import verdicts
from drillyard.run.hooks import judging
from drillyard.specs import TERMINATED, TRUNCATED, Stat
from tests.helpers import ONE_NUMBER
from tests.run.tiny import Probe, saved, settings, status, stop_at, summaries, train

OPEN_ENDED = {"max_steps": "auto", "summary_freq": 1000}
RARE_UPDATES = {"batch_size": 512, "buffer_size": 2048}


@pytest.fixture(autouse=True)
def _short_patience(monkeypatch):
    monkeypatch.setattr(verdicts, "FEWEST_STEPS_TO_STOP", {"on-policy": 1500, "replay": 1500})
    monkeypatch.setattr(verdicts, "STEPS_TO_TELL", 500)
    monkeypatch.setattr(judging, "LOOK_STEPS", 100)


def levelling_off(at=300, last=3000):
    return Probe(reward=lambda step: min(step, at), on_step=stop_at(last))


def test_the_run_goes_on_while_the_score_rises_and_stops_once_it_is_flat(tmp_path):
    result = train(tmp_path / "a", levelling_off(1200, 6000), settings(**OPEN_ENDED))
    assert result.finished and result.verdicts == {"Probe": "learned"}
    assert 1800 < result.steps["Probe"] <= 2400


def test_a_flat_start_is_no_plateau(tmp_path):
    result = train(tmp_path / "a", Probe(reward=lambda _: 1, on_step=stop_at(2000)), settings(**OPEN_ENDED))
    assert result.interrupted and result.verdicts == {"Probe": "not_learning"}


@pytest.mark.parametrize(("threshold", "code"), [(10**6, "stuck"), (-1, "learned")])
def test_it_stops_only_in_its_last_lesson(tmp_path, threshold, code):
    first = {"name": "a", "value": 0, "completion_criteria": {"behavior": "Probe", "threshold": threshold}}
    config = {"environment_parameters": {"level": {"curriculum": [first, {"name": "b", "value": 1}]}}}
    result = train(tmp_path / "a", levelling_off(last=2000), settings(**OPEN_ENDED), config)
    assert (result.finished, result.verdicts["Probe"]) == (code == "learned", code)


def test_the_last_lesson_counts_also_where_the_verdict_is_a_fall(tmp_path):
    first = {"name": "a", "value": 0, "completion_criteria": {"behavior": "Probe", "threshold": 10**6}}
    config = {"environment_parameters": {"level": {"curriculum": [first, {"name": "b", "value": 1}]}}}
    game = Probe(reward=lambda step: 1 + 2 * (100 < step < 700), on_step=stop_at(2000))
    result = train(tmp_path / "a", game, settings(**OPEN_ENDED, score_window=20), config)
    assert (result.finished, result.verdicts["Probe"]) == (False, "fell")


@pytest.mark.parametrize("is_rare", [True, False])
def test_it_does_not_stop_while_it_explores_for_rare_rewards(tmp_path, is_rare):
    """Its first few penalties stop, which is a gain. With a reward besides, there is no bonus."""
    game = Probe(reward=lambda step: -float(step % 4 == 0) if step < 120 else float(not is_rare), on_step=stop_at(2000))
    own = {"trainer_type": "auto", "hyperparameters": {"num_epoch": 1}, "network_settings": {"hidden_units": 8}}
    result = train(tmp_path / "a", game, own)
    assert result.verdicts == {"Probe": "learned"}
    assert ("rnd" in saved(tmp_path / "a", "Probe").settings.reward_signals, result.finished) == (is_rare, not is_rare)


class Scripted(LockstepScene):
    """`outcome` gives each new episode's length and last reward, from a generator and the steps so far."""

    def __init__(self, outcome, agents, says_success=False):
        super().__init__(0, agents, ONE_NUMBER)
        self._outcome, self._plans, self._steps, self._says = outcome, np.zeros((agents, 2)), 0, says_success

    def begin(self, rows):
        self._plans[rows] = [self._outcome(self.rng, self._steps) for _ in rows]

    def observe(self):
        return [self.rng.random((self.count, 1))]

    def advance(self, actions):
        self._steps += self.count
        ends = self.ages >= self._plans[:, 0]
        self.stats += [Stat("Success", float(each > 0)) for each in self._plans[ends, 1] if self._says]
        return ends * self._plans[:, 1], ends * TERMINATED


class Two(Scripted):
    """Beside its own behavior, which soon levels off, a second one that rises until step 4,000."""

    def __init__(self):
        super().__init__(lambda _, step: (8, min(step, 400)), 8)
        self._other = type("Slow", (Scripted,), {})(lambda _, step: (8, min(step, 4000)), 8)
        self.specs |= self._other.specs

    def reset(self):
        return super().reset() | self._other.reset()

    def step(self, actions):
        return super().step(actions) | self._other.step(actions)


def test_behaviors_stop_together_once_all_are_flat(tmp_path):
    steps = train(tmp_path / "a", Two(), settings(None, RARE_UPDATES, **OPEN_ENDED)).steps
    assert 6000 < steps["Two"] == steps["Slow"] < 8100


def test_with_many_agents_the_lucky_first_episodes_fool_nothing(tmp_path):
    def outcome(rng, step):
        return (rng.integers(1, 4), 1) if rng.random() < min(0.2 + step / 40_000, 0.7) else (12, 0)

    behavior = settings(None, RARE_UPDATES, max_steps=36_000, summary_freq=20_000)
    result = train(tmp_path / "a", Scripted(outcome, 600, says_success=True), behavior, export_to=tmp_path / "Models")
    assert result.verdicts["Scripted"] in ("learned", "improving")
    assert "reward 0.2" in result.summaries["Scripted"] or "reward 0.1" in result.summaries["Scripted"]
    assert result.mean_rewards["Scripted"] == pytest.approx(0.7, abs=0.12)
    assert status(tmp_path / "a")["Scripted"]["outcome"]["success"] == pytest.approx(0.7, abs=0.12)
    latest = (tmp_path / "a/Scripted/Scripted-36000.onnx").read_bytes()
    assert result.models["Scripted"].read_bytes() == (tmp_path / "Models/Scripted.onnx").read_bytes() == latest


def test_with_many_agents_they_pass_no_lesson_either(tmp_path):
    criteria = {"behavior": "Scripted", "threshold": 0.8, "min_lesson_length": 50}
    lessons = [{"name": "a", "value": 0, "completion_criteria": criteria}, {"name": "b", "value": 1}]
    game = Scripted(lambda rng, _: (1, 1) if rng.random() < 0.3 else (8, 0), 400)
    game.set_parameters = lambda _: None
    train(
        tmp_path / "a",
        game,
        settings(None, RARE_UPDATES, max_steps=6000, summary_freq=6000),
        {"environment_parameters": {"level": {"curriculum": lessons}}},
    )
    assert status(tmp_path / "a")["level"]["lesson_num"] == 0


@pytest.mark.parametrize(("total", "code"), [(-1, "improving"), (1, "fell")])
def test_where_every_episode_totals_the_same_its_length_shows_learning(tmp_path, total, code):
    game = Scripted(lambda rng, step: (rng.integers(1, 4) + step // 500, total), 8)
    result = train(tmp_path / "a", game, settings(None, RARE_UPDATES, max_steps=6000, summary_freq=6000))
    assert result.verdicts["Scripted"] == code and "episode length" in result.summaries["Scripted"]


def test_a_solved_policy_that_was_loaded_has_learned_also_without_its_record(tmp_path):
    quick = {"learning_rate": 0.02, "num_epoch": 4, "buffer_size": 256}
    train(tmp_path / "a", behavior=settings(None, quick, max_steps=5000, summary_freq=5000))
    checkpoint = saved(tmp_path / "a")
    checkpoint.state = {}
    (tmp_path / "bare.pt").write_bytes(checkpoint.to_bytes())
    frozen = settings(None, {"learning_rate": 1e-9}, max_steps=1000, summary_freq=1000)
    for name, source in (("b", "a"), ("c", str(tmp_path / "bare.pt"))):
        assert train(tmp_path / name, behavior=frozen, initialize_from=source).verdicts == {"Match": "learned"}


class Duel(Contest):
    """`pay` gives both sides' rewards from the first one's lead in accuracy."""

    def __init__(self, pay, ending=TERMINATED):
        super().__init__(0)
        self._pay, self._ending = pay, ending

    def step(self, actions):
        first, second = (np.abs(actions[team].continuous - self._marks)[:, 0] for team in self._views)
        rewards, report = self._pay(second - first, self.rng), super().step(actions)
        for steps, own in zip(report.values(), rewards, strict=True):
            steps.rewards[: len(own)], steps.endings[: len(own)] = own, self._ending
        return report


def with_step_cost(lead, _):
    won = np.sign(lead) * (np.abs(lead) > 0.15)
    return won - 0.05, -won - 0.05


def win_only(lead, _):
    return lead > 0, lead < 0


def coin_that_favours_one_side(lead, rng):
    won = np.where(rng.random(len(lead)) < 0.7, 1, -1)
    return won, -won


def self_play(folder, game, rate, **flags):
    own = {"save_steps": 500, "team_change": 1500, "swap_steps": 100}
    behavior = settings(None, {"learning_rate": rate, "num_epoch": 3}, max_steps=4000, summary_freq=500, self_play=own)
    return train(folder, game, behavior, **flags), summaries(folder, "Contest")[-1]["values"]["Self-play/ELO"]


@pytest.mark.parametrize(("pay", "ending"), [(with_step_cost, TERMINATED), (win_only, TRUNCATED)])
def test_self_play_is_seen_to_learn_whatever_a_draw_or_a_loss_pays(tmp_path, pay, ending):
    result, elo = self_play(tmp_path / "a", Duel(pay, ending), 0.01)
    assert result.verdicts["Contest"] in ("learned", "improving") and elo > 1200
    assert result.models["Contest"].read_bytes() == (tmp_path / "a/Contest/Contest-4000.onnx").read_bytes()
    outcomes = drillyard.evaluate(result.run_folder, lambda: Duel(pay, ending), opponent=result.run_folder).outcomes
    assert outcomes["wins"] == pytest.approx(outcomes["losses"], abs=0.2)


@pytest.mark.parametrize("pay", [win_only, coin_that_favours_one_side])
def test_a_loaded_rival_has_learned_only_if_it_beats_random_play_in_this_game(tmp_path, pay):
    self_play(tmp_path / "a", Duel(win_only), 0.01)
    result, _ = self_play(tmp_path / "b", Duel(pay), 1e-9, initialize_from="a")
    assert (result.verdicts["Contest"] == "learned") == (pay is win_only)


@pytest.mark.parametrize(("pay", "rate"), [(win_only, 1e-12), (coin_that_favours_one_side, 0.01)])
def test_chance_is_not_learning_and_replaces_no_model_in_the_game(tmp_path, pay, rate):
    (old := tmp_path / "Contest.onnx").write_bytes(b"a good model")
    result, elo = self_play(tmp_path / "a", Duel(pay), rate, export_to=tmp_path)
    assert result.verdicts["Contest"] in ("not_learning", "too_early")
    assert old.read_bytes() == b"a good model"
    assert pay is not win_only or abs(elo - 1200) < 100
