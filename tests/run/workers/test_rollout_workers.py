import logging
import sys
import time

import numpy as np
import pytest

import drillyard
from drillyard.checkpoints.store import open_checkpoint
from drillyard.trainers.optimizer import Optimizer
from drillyard.trainers.ppo import PPO as PPOOptimizer
from tests.run.workers.runs import OFF_POLICY, PPO, SMALL, Gauge, run

THREE = {"ray": {"workers": 3}}
RECURRENT = PPO | {
    "hyperparameters": PPO["hyperparameters"] | {"learning_rate": 0.003},  # At 0.01 so small an LSTM may collapse.
    "network_settings": {"memory": {"sequence_length": 8, "memory_size": 16}},
}


@pytest.fixture
def absorbed(monkeypatch):
    """Each chunk that PPO is given, with the number of updates that it had done by then."""
    chunks, updates, (add, learn) = [], [], (PPOOptimizer.add, PPOOptimizer.learn)
    monkeypatch.setattr(PPOOptimizer, "add", lambda self, c: chunks.append((c, len(updates))) or add(self, c))
    monkeypatch.setattr(PPOOptimizer, "learn", lambda self, step: updates.append(len(chunks)) or learn(self, step))
    return chunks, updates


@pytest.mark.parametrize(
    ("scene", "behavior", "steps"),
    [
        ("match", PPO, 20000),
        ("remember", RECURRENT, 16000),
        ("sacrifice", PPO | {"trainer_type": "poca"}, 16000),
        ("match", SMALL | {"trainer_type": "sac", "hyperparameters": OFF_POLICY | {"init_entcoef": 0.01}}, 10000),
        ("crowd", SMALL | {"trainer_type": "dqn", "hyperparameters": OFF_POLICY | {"exploration_end": 0}}, 6000),
    ],
)
def test_every_kind_of_algorithm_learns_from_workers(tmp_path, hosts, scene, behavior, steps):
    _, logged = run(tmp_path, f"builtin:{scene}", behavior | {"max_steps": steps}, THREE)
    assert np.mean(logged.get("Sacrifice/Won", logged["Environment/Cumulative Reward"])[-100:]) > 0.8
    assert min(host.calls for host in hosts) > 5


@pytest.mark.parametrize("max_lag", [0, 1, 3])
def test_lag_is_bounded_and_logged_however_slow_one_worker_is(tmp_path, hosts, absorbed, max_lag):
    def wait_until(is_due):
        deadline = time.monotonic() + 3
        while not is_due() and time.monotonic() < deadline:
            time.sleep(0.01)

    def dawdle(number, _):
        """By counts, since a busy machine does less in the same time. The others wait for the slow one to join."""
        calls[number] += 1
        awaited = len(updates) + max_lag
        if number:
            wait_until(lambda: calls[0] > 2 or calls[number] <= 2)
        elif calls[0] > 2:
            wait_until(lambda: len(updates) >= awaited)
            time.sleep(0.3)

    calls = [0, 0, 0]
    (chunks, updates), hosts.before_call = absorbed, dawdle
    _, logged = run(tmp_path, "builtin:balance", PPO | {"max_steps": 8000}, {"ray": {"workers": 3, "max_lag": max_lag}})
    lags = [done - chunk.columns["version"][chunk.transitions].min() for chunk, done in chunks]
    assert max(lags) == max(logged["Policy/Lag"]) == max_lag
    rollouts = np.diff([0, *np.cumsum([len(chunk.transitions) for chunk, _ in chunks])[np.array(updates) - 1]])
    assert rollouts.max() < 2.3 * 512


def test_statistics_equal_those_of_all_the_workers_data_taken_together(tmp_path, hosts, absorbed):
    behavior = PPO | {"max_steps": 3000, "network_settings": {"normalize": True}}
    behavior["reward_signals"] = {"extrinsic": {"reward_normalization": "standard"}}
    result, _ = run(tmp_path, Gauge, behavior, THREE, num_envs=2)
    chunks, updates = absorbed
    assert len({chunk.stream for chunk, _ in chunks}) == 3
    saved = open_checkpoint(result.run_folder / "Gauge" / "checkpoint.pt").tensors
    for prefix, column, learned in (
        ("actor.preprocessor.normalizers.0.", "obs_0", chunks[: updates[-1]]),
        ("signals.scales.extrinsic.", "reward", chunks),
    ):
        data = np.concatenate([chunk.columns[column][chunk.transitions] for chunk, _ in learned]).astype(np.float64)
        assert (saved[prefix + "count"] == len(data)).all()
        np.testing.assert_allclose(saved[prefix + "mean"], data.mean(0), rtol=1e-9)
        np.testing.assert_allclose(saved[prefix + "squares"] / len(data), data.var(0), rtol=1e-9)


def test_a_lost_worker_is_replaced_and_its_open_decisions_are_forgotten(tmp_path, hosts, monkeypatch, caplog):
    def fail_once(number, host):
        if number == 1 and host.calls == 5:
            raise OSError("the node is gone")

    hosts.before_call, optimizers, prepare = fail_once, [], Optimizer.prepare
    monkeypatch.setattr(Optimizer, "prepare", lambda self: optimizers.append(self) or prepare(self))
    result, _ = run(tmp_path, "builtin:balance", PPO | {"max_steps": 8000}, THREE)
    assert result.finished
    assert "Lost worker 1: the node is gone. Replacing it." in caplog.text
    assert hosts[3].calls > 3
    assert len(optimizers[0].table.held_slots) == 3 * 12


def test_a_silent_worker_is_replaced(tmp_path, hosts, caplog):
    hosts.before_call = lambda number, host: time.sleep(3 * (number == 0 and host.calls == 3))
    assert run(tmp_path, "builtin:balance", PPO | {"max_steps": 6000}, THREE, timeout_wait=1)[0].finished
    assert "Lost worker 0: it has not answered" in caplog.text


def test_a_worker_that_never_works_ends_the_run(tmp_path, hosts):
    hosts.before_call = lambda number, host: 1 / 0
    with pytest.raises(drillyard.RunError, match="3 times before it brought a step: division by zero"):
        run(tmp_path, "builtin:balance", PPO, {"ray": {"workers": 1}})


def test_a_mistake_found_in_a_worker_is_reported_as_it_would_be_here(tmp_path, hosts):
    with pytest.raises(drillyard.InputError, match=r"In worker \d: There is no built-in scene 'balanse'"):
        run(tmp_path, "builtin:balanse", PPO, THREE)


def test_lessons_reach_the_workers(tmp_path, hosts):
    criteria = {"measure": "progress", "behavior": "Match", "threshold": 0.5, "require_reset": True}
    lessons = [{"name": "a", "value": 0, "completion_criteria": criteria}, {"name": "b", "value": 100}]
    blocks = THREE | {"environment_parameters": {"bonus": {"curriculum": lessons}}}
    scores = run(tmp_path, "builtin:match", PPO | {"max_steps": 6000}, blocks)[1]["Environment/Cumulative Reward"]
    assert max(scores[:2500]) <= 1
    assert min(scores[-1000:]) > 99


def test_the_scores_of_an_easy_lesson_do_not_pass_the_next(tmp_path, hosts, caplog):
    criteria = {
        "measure": "reward",
        "behavior": "Match",
        "threshold": 50,
        "min_lesson_length": 100,
        "require_reset": True,
    }
    lessons = [{"name": str(n), "value": 100 * (n == 0), "completion_criteria": criteria} for n in range(4)]
    blocks = THREE | {"environment_parameters": {"bonus": {"curriculum": lessons}}}
    _, logged = run(tmp_path, "builtin:match", PPO | {"max_steps": 3000}, blocks)
    assert max(logged["Environment/Lesson Number/bonus"]) == 1
    assert "base_port" not in caplog.text


@pytest.mark.parametrize("blocks", [THREE, {"hogwild": {"learners": 2}}])
def test_self_play_changes_sides_sends_opponents_and_rates_games(tmp_path, hosts, caplog, blocks):
    caplog.set_level(logging.INFO)
    self_play = {"save_steps": 2000, "team_change": 3000, "swap_steps": 500, "play_against_latest_model_ratio": 0}
    result, logged = run(tmp_path, "builtin:contest", PPO | {"max_steps": 12000, "self_play": self_play}, blocks)
    assert caplog.text.count("learns now") >= 2
    assert logged["Self-play/ELO"][-1] > 1230
    assert drillyard.evaluate(result.run_folder, opponent="random", episodes=200).outcomes["wins"] > 0.7


def test_workers_propose_their_own_goals_from_what_the_learner_sends(tmp_path, hosts):
    own = OFF_POLICY | {"buffer_init_steps": 400, "hindsight": {"self_chosen_goals": True}}
    behavior = SMALL | {"trainer_type": "td3", "hyperparameters": own, "max_steps": 3000}
    _, logged = run(tmp_path, "builtin:maze", behavior, THREE, env_kwargs={"steps": 10})
    assert np.mean(logged["Policy/Own Goal Success Rate"]) > 0.05
    assert not any(logged["Environment/Success Rate"])


def test_unity_builds_get_ports_and_logs_of_their_own(tmp_path, hosts, launcher, free_port):
    flags = {"num_envs": 2, "base_port": free_port, "env_args": ["--scene", "match"]}
    result, _ = run(tmp_path, launcher, PPO | {"max_steps": 16000}, {"ray": {"workers": 2}}, **flags)
    assert result.mean_rewards["Match"] > 0.7
    assert sorted(path.name for path in result.run_folder.glob("run_logs/worker-*")) == ["worker-0", "worker-1"]


def test_pettingzoo_plays_in_workers(tmp_path, hosts):
    pytest.importorskip("pettingzoo")
    overrides = {"ray.workers": 2, "behaviors.Spread.max_steps": 2000}
    assert drillyard.train("simple_spread_poca", overrides=overrides, results_dir=tmp_path).mean_rewards["Spread"] < 0


@pytest.mark.parametrize(
    ("env", "blocks", "message"),
    [
        (None, THREE, "need --env with a build"),
        (Gauge(), THREE, "need --env with a build"),
        (Gauge, THREE | {"hogwild": {"learners": 2}}, "Keep one of the two"),
        (Gauge, THREE, "Install Drillyard with its `ray` extra"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, monkeypatch, env, blocks, message):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(drillyard.InputError, match=message):
        run(tmp_path, env, PPO, blocks)
