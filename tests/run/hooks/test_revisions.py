"""What `auto` decides during a run."""

import logging

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from gymnasium.wrappers import TimeLimit

import drillyard
from drillyard.envs.scenes.basics import Match
from drillyard.envs.scenes.teams import Contest
from drillyard.experience.replay import Replay
from drillyard.optim.adam import Adam
from drillyard.run.hooks import revisions
from drillyard.run.loop import Session
from drillyard.specs import Team
from tests.run.tiny import Probe, saved, summaries, train

SMALL = {"trainer_type": "auto", "network_settings": {"hidden_units": 32}}


def auto(max_steps, **more):
    return SMALL | {"max_steps": max_steps} | more


@pytest.fixture
def early_probe(monkeypatch):
    monkeypatch.setattr(revisions, "FIRST_PROBE_STEP", 2500)


@pytest.mark.usefixtures("early_probe")
def test_a_task_that_needs_memory_gets_one_and_is_not_solved_without(tmp_path):
    result = train(tmp_path / "a", "builtin:remember", auto(7000))
    assert drillyard.evaluate(result.run_folder, deterministic=True).mean > 0.95
    chosen = yaml.safe_load((tmp_path / "a/Remember/chosen_settings.yaml").read_bytes())
    assert chosen["behaviors"]["Remember"]["network_settings"]["traces"]
    resumed = train(tmp_path / "a", "builtin:remember", auto(7500), resume=True)
    assert resumed.mean_rewards["Remember"] > 0.8
    without = auto(7000, network_settings={"hidden_units": 32, "traces": []})
    assert train(tmp_path / "b", "builtin:remember", without).mean_rewards["Remember"] < 0.55


@pytest.mark.usefixtures("early_probe")
def test_adding_the_memory_keeps_the_policy_the_values_and_the_experience(tmp_path, monkeypatch):
    revise, seen = Session.revise, []

    def outputs(optimizer):
        columns = optimizer.replay.table.filled()
        inputs = [torch.tensor(columns[name]) for name in ("obs_0", "obs_1") if name in columns]
        state = torch.cat(optimizer.actor.preprocessor(inputs), 1)
        return optimizer.actor(inputs)[0].discrete.log_probs[:2000], optimizer.target(state, None)[:, :2000]

    def watched(session, trainer, settings):
        trainer.join()
        before = outputs(trainer.optimizer)
        revise(session, trainer, settings)
        if settings.network_settings.traces:
            seen.append((before, outputs(trainer.optimizer), trainer.optimizer.replay.table))

    monkeypatch.setattr(Session, "revise", watched)
    # With an average it goes on from that, and not from the latest weights.
    train(tmp_path / "a", "builtin:remember", auto(3500, hyperparameters={"averaged_updates": 0}))
    ((before, after, table),) = seen
    torch.testing.assert_close(after, before)
    # Rows from before and after the change agree on what the traces are at an episode's second step.
    columns = table.filled()
    starts_blank = (columns["step"] == 0) & ~columns["obs_1"].any(1)
    first = np.flatnonzero(starts_blank & (columns["next"] >= 0) & (columns["obs_0"][:, 0] == 1))
    traces = columns["obs_1"][columns["next"][first]]
    assert first.min() < 100 and first.max() > len(table) - 200
    np.testing.assert_allclose(traces, np.broadcast_to(traces[-1], traces.shape), rtol=0.1)
    assert np.abs(traces).min() > 0


@pytest.mark.usefixtures("early_probe")
def test_a_task_that_shows_everything_gets_no_memory(tmp_path):
    noisy = Probe(reward=lambda step: np.random.default_rng(step).normal(), length=20)
    train(tmp_path / "a", noisy, auto(4000, hyperparameters={"steps_per_update": 100}))
    assert not saved(tmp_path / "a", "Probe").settings.network_settings.traces


@pytest.mark.usefixtures("early_probe")
def test_where_the_memory_cannot_be_added_it_gives_lines_that_work(tmp_path, caplog):
    train(tmp_path / "a", "builtin:remember", auto(3000, shared_body="one"))
    (advice,) = (record.getMessage() for record in caplog.records if "cannot take up" in record.getMessage())
    train(tmp_path / "b", "builtin:remember", auto(100) | yaml.safe_load(advice.splitlines()[-1]))
    assert saved(tmp_path / "b", "Remember").settings.network_settings.memory


def test_the_bonus_finds_a_distant_reward_and_then_goes(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    corridor = {"env_kwargs": {"agents": 4, "rooms": 16}}
    result = train(tmp_path / "a", "builtin:corridor", auto(9000, network_settings={}), **corridor)
    assert result.mean_rewards["Corridor"] > 0.7
    assert "with a bonus for exploring" in caplog.text
    assert list(saved(tmp_path / "a", "Corridor").settings.reward_signals) == ["extrinsic"]
    without = auto(9000, network_settings={}, reward_signals={"extrinsic": {}})
    assert train(tmp_path / "b", "builtin:corridor", without, **corridor).mean_rewards["Corridor"] < 0.1
    assert "Without your reward_signals" in caplog.text


def test_the_bonus_is_no_part_of_the_score_and_outlives_a_resume(tmp_path):
    for steps in (1500, 1700):
        result = train(tmp_path / "a", Probe(reward=lambda _: 0), auto(steps), resume_or_start=True)
        assert result.mean_rewards == {"Probe": 0}
        assert "rnd" in saved(tmp_path / "a", "Probe").settings.reward_signals


class Buttons(gymnasium.Env):
    """Moving shows new places, and the other buttons do nothing so far."""

    observation_space, action_space = gymnasium.spaces.Box(-99, 99, (1,)), gymnasium.spaces.Discrete(6)

    def __init__(self, reward=0):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        self.place = self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place, self.steps = self.place + (action == 0), self.steps + 1
        return np.array([self.place], np.float32), self.reward, False, self.steps == 50, {}


def test_under_the_bonus_ppo_keeps_trying_actions_that_seem_useless(tmp_path):
    def entropy(name, **own):
        ppo = {"num_epoch": 8, "beta_schedule": "constant", **own}
        train(tmp_path / name, Buttons, auto(4000, hyperparameters=ppo, summary_freq=500))
        return summaries(tmp_path / name, "Buttons")[-1]["values"]["Policy/Entropy"]

    assert entropy("a") > entropy("b", beta=0.003) + 0.1
    train(tmp_path / "a", Buttons(reward=1), auto(6000, hyperparameters={"num_epoch": 8}), resume=True)
    after = saved(tmp_path / "a", "Buttons").settings.hyperparameters
    assert (after.beta, after.min_advantage_std) == (0.003, 0.3)


def test_the_bonus_also_goes_after_a_resume_that_writes_the_signals(tmp_path):
    train(tmp_path / "a", Probe(reward=lambda _: 0), auto(1200))
    written = auto(3500, reward_signals={"extrinsic": {"gamma": 0.9}})
    train(tmp_path / "a", Probe(reward=lambda _: 1), written, resume=True)
    settings = saved(tmp_path / "a", "Probe").settings
    assert (list(settings.reward_signals), settings.hyperparameters.random_actions) == (["extrinsic"], 0)


def test_a_change_before_the_first_update_leaves_the_normalizer_right(tmp_path):
    game = Probe(observe=lambda step: [1e-3 * np.sin(step)], reward=lambda _: 0)
    train(tmp_path / "a", game, auto(1100, summary_freq=1000))
    checkpoint = saved(tmp_path / "a", "Probe")
    assert "rnd" in checkpoint.settings.reward_signals
    assert checkpoint.build_actor().preprocessor.normalizers["0"].moments.std == pytest.approx(7e-4, rel=0.05)


class LateGroups(Match):
    steps = 0

    def step(self, actions):
        self.steps += 1
        (steps,) = (report := super().step(actions)).values()
        if self.steps > 80:
            steps.groups, steps.group_rewards = steps.agents // 2 + 1, np.zeros(len(steps), np.float32)
        return report


def test_groups_that_form_late_bring_team_returns_and_a_resume_keeps_them(tmp_path):
    train(tmp_path / "a", lambda: LateGroups(0), auto(1200))
    assert not saved(tmp_path / "a", "LateGroups").settings.trains_teams
    result = train(tmp_path / "b", lambda: LateGroups(0), auto(7000))
    assert result.mean_rewards["LateGroups"] > 0.8
    train(tmp_path / "b", lambda: LateGroups(0), auto(7100), resume=True)
    assert saved(tmp_path / "b", "LateGroups").settings.trains_teams


class SecondPlayer(Contest):
    """The first report has one team only, as in a board game."""

    has_begun = False

    def reset(self):
        report = super().reset()
        return report if self.has_begun else {Team("Contest", 0): report[Team("Contest", 0)]}

    def step(self, actions):
        self.has_begun = True
        return super().step({Team("Contest", 1): actions[Team("Contest", 0)], **actions})


@pytest.mark.parametrize("scene", [Contest, SecondPlayer])
def test_opposing_teams_bring_self_play(tmp_path, scene):
    train(tmp_path / "a", lambda: scene(0), auto(3000))
    checkpoint = saved(tmp_path / "a", "Contest")
    assert checkpoint.settings.trainer_type == "ppo"
    assert checkpoint.state["self_play"]["rating"] > 1200


@pytest.mark.parametrize(
    ("written", "gamma"),
    [
        ({}, 0.995),
        ({"reward_signals": {"extrinsic": {"gamma": 0.9}}}, 0.9),
        ({"reward_signals": {"extrinsic": {}, "rnd": {}}}, 0.995),
    ],
)
def test_long_episodes_raise_gamma_unless_it_is_written(tmp_path, written, gamma):
    train(tmp_path / "a", Probe(length=5000), auto(1400, **written))
    assert saved(tmp_path / "a", "Probe").settings.reward_signals["extrinsic"].gamma == gamma


@pytest.mark.parametrize(
    ("length", "reward", "n_steps"), [(100, np.sin, 1), (7, np.sin, 5), (100, lambda step: step % 9 == 0, 5)]
)
def test_returns_shorten_where_rewards_are_dense_and_nothing_ends_early(tmp_path, length, reward, n_steps):
    train(tmp_path / "a", TimeLimit(Probe(reward=reward, length=length), 20), auto(1200))
    assert saved(tmp_path / "a", "Probe").settings.hyperparameters.n_steps == n_steps


def test_returns_lengthen_again_once_an_episode_ends_early(tmp_path, caplog):
    def shorten(step):
        env._length = 7 if step > 1100 else 100

    env = Probe(reward=np.sin, length=100, on_step=shorten)
    train(tmp_path / "a", TimeLimit(env, 20), auto(1200))
    assert "with a shorter look ahead" in caplog.text
    assert saved(tmp_path / "a", "Probe").settings.hyperparameters.n_steps == 5


@pytest.mark.parametrize(
    ("reward", "written", "recency", "changes"),
    [
        (lambda step: 1 + np.sin(step / 9), {}, 2, 1),
        (lambda step: 1 + np.sin(step / 9), {"prioritized_replay": True}, 1, 1),
        (lambda step: 1.0, {}, 1, 0),
        (lambda step: step / 100 + np.sin(step / 9), {}, 1, 0),
        (lambda step: 1 + np.sin(step / 9) * (step < 1100), {}, 1, 2),
    ],
    ids=["stalled", "with priorities", "mastered", "rising", "stalled and then mastered"],
)
def test_a_stalled_run_draws_more_of_its_recent_steps(tmp_path, monkeypatch, caplog, reward, written, recency, changes):
    powers, scales = [], []
    monkeypatch.setattr(Adam, "scale_rates", lambda _, by_name: scales.append(max(by_name.values())))
    monkeypatch.setattr(revisions, "FIRST_STALL_STEP", 1100)
    monkeypatch.setattr(Replay, "set_recency", lambda _, power: powers.append(power))
    with caplog.at_level(logging.INFO, "drillyard"):
        train(tmp_path / "a", Probe(reward=reward), auto(1900, hyperparameters={"steps_per_update": 20} | written))
    assert powers[-1] == saved(tmp_path / "a", "Probe").settings.hyperparameters.recency == recency
    assert caplog.text.count("no clear gain") + caplog.text.count("score alike") == changes
    assert scales[-1] == (1 if changes == 1 else 0.25)


def test_a_run_that_auto_did_not_start_is_left_as_it_is(tmp_path):
    train(tmp_path / "a", Probe(length=5000))
    train(tmp_path / "a", Probe(length=5000), {"trainer_type": "auto", "max_steps": 1500}, resume=True)
    settings = saved(tmp_path / "a", "Probe").settings
    assert (settings.trainer_type, settings.reward_signals["extrinsic"].gamma) == ("ppo", 0.99)
