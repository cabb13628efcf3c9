"""`train --demos` and `--imitate`."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import drillyard
from drillyard.cli import main
from drillyard.config.loader import load_settings
from drillyard.demos.demo_file import write_demo
from drillyard.demos.demo_sources import load_demonstrations
from drillyard.evaluation.recording import record
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec
from drillyard.trainers.demo_experience import as_chunk, as_experience
from tests.demos.recordings import random_demo, write_episodes
from tests.helpers import ONE_NUMBER, feed, make_collector, make_optimizer
from tests.run.tiny import Pair, saved, settings, train

ROOMS = 12
DOORS = np.random.default_rng(0).integers(4, size=ROOMS)


class Lock(gymnasium.Env):
    """One wrong door of four ends the episode, and only the last room pays."""

    observation_space, action_space = spaces.Discrete(ROOMS + 1), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.room = 0
        return 0, {}

    def step(self, action):
        is_right = action == DOORS[self.room]
        self.room += int(is_right)
        return self.room, float(self.room == ROOMS), self.room == ROOMS or not is_right, False, {}


class Stick(gymnasium.Env):
    """Right pays, and the recorded person goes left."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.float32(action), float(action[0]), True, False, {}


def lock_demo(path):
    spec = BehaviorSpec((ObservationSpec("", (ROOMS + 1,)),), ActionSpec(0, (4,)))
    write_episodes(path, "Lock", spec, [[([np.eye(ROOMS + 1)[room]], [], [DOORS[room]]) for room in range(ROOMS)]])
    demonstrations = load_demonstrations(str(path))
    demonstrations.columns["reward"][ROOMS - 1] = 1
    write_demo(path, demonstrations)
    return str(path)


@pytest.mark.parametrize("has_demos", [True, False])
def test_replayed_demonstrations_open_a_lock_without_any_cloning(tmp_path, monkeypatch, has_demos):
    demo, own = lock_demo(tmp_path / "a.demo"), {"trainer_type": "sac", "max_steps": 2000}
    own |= {"demo_path": demo} if has_demos else {}
    monkeypatch.setattr("drillyard.trainers.sac.cloning_weight", lambda *_: 0.0)
    own["network_settings"] = {"hidden_units": 32, "activation": "relu"}
    own["hyperparameters"] = {
        "batch_size": 32,
        "learning_rate": 3e-3,
        "tau": 0.05,
        "init_entcoef": 0.01,
        "steps_per_update": 2,
        "n_steps": 3,
    }
    run = train(tmp_path / "a", Lock, own).run_folder
    assert drillyard.evaluate(run, Lock, episodes=5, deterministic=True).mean == has_demos


def test_the_dial_goes_from_winning_to_playing_as_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr("drillyard.auto.imitation._HEAD_START_STEPS", 1)
    spec = BehaviorSpec(ONE_NUMBER.observations, ActionSpec(1))
    demo = write_episodes(tmp_path / "a.demo", "Stick", spec, [[([[0]], [-0.6], [])]] * 64)
    own = {"trainer_type": "auto", "max_steps": 3400, "network_settings": {"hidden_units": 32}}
    actions = []
    for share in (0, 1):
        run = train(tmp_path / f"run{share}", Stick, own, demos=demo, imitate=share, step_ms=1.7).run_folder
        assert saved(run, "Stick").settings.trainer_type == "sac"
        actions.append(drillyard.load_policy(run, deterministic=True).act([0.0])[0])
    assert actions[0] > 0.5 and actions[1] == pytest.approx(-0.6, abs=0.15)


def test_the_ring_never_loses_them_and_they_earn_no_updates(tmp_path):
    spec = ONE_NUMBER
    taken = [0.0] * spec.actions.continuous_size, [0] * len(spec.actions.branches)
    demo = write_episodes(tmp_path / "a.demo", "Toy", spec, [[([[-7]], *taken)] * 5])
    sizes = {"buffer_size": 40, "batch_size": 20, "buffer_init_steps": 1000}
    optimizer = make_optimizer(spec, trainer_type="sac", hyperparameters=sizes, demo_path=demo)
    collector, optimizer.replay.favoured_share = make_collector(optimizer), 0.5
    for step in range(30):
        feed(collector, *[[(0, 1, 0, 0)]] * 7)
        optimizer.add(collector.flush())
        draw = optimizer.replay.draw(20, 0)
        assert (draw.columns["obs_0"][draw.starts[:10]] == -7).all()
        assert (draw.columns["obs_0"][draw.columns["next"][draw.starts[:10]]] == -7).all()
        assert optimizer.schedule.steps_to_fill == 1000 - (7 * step + 6)


def test_under_limits_they_become_what_the_policy_would_have_seen_and_wanted(tmp_path):
    spec = BehaviorSpec(ONE_NUMBER.observations, ActionSpec(1, (2,)))
    steps = [([[seen]], [stick], [seen % 2]) for seen, stick in enumerate([0, 0.1, 0.2, -1, 0], 1)]
    demo = write_episodes(tmp_path / "a.demo", "Toy", spec, [steps, steps[:2]])
    actor = make_optimizer(spec, action_limits={"max_change": 0.25, "min_hold": 2, "delay": 1}).actor
    columns = as_experience(actor, load_demonstrations(demo))
    assert columns["obs_0"][:, 0].tolist() == [0, 1, 2, 3, 4, 5, 0, 1, 2]
    assert columns["discrete"][:5, 0].tolist() == [1, 1, 1, 0, 0]
    assert columns["obs_1"][1:6, 2] == pytest.approx([0, 0.1, 0.2, -0.05, 0], abs=1e-6)


def test_a_groups_reward_is_recorded_and_a_member_that_left_before_it_teaches_no_value(tmp_path):
    write_demo(tmp_path / "a.demo", record("random", "builtin:sacrifice", 200, False, 0, None))
    columns = load_demonstrations(str(tmp_path / "a.demo")).columns
    is_last = (columns["next"] >= 0) & (columns["ending"] == 1)
    is_paid = columns["group_reward"][is_last] != 0
    assert 0 < is_paid.mean() < 1
    np.testing.assert_array_equal(as_chunk(columns, 10**6).columns["next"][is_last] >= 0, is_paid)


@pytest.mark.parametrize("trainer", ["ppo", "dqn", "sac"])
def test_a_written_trainer_takes_them_too_and_resumes(tmp_path, trainer):
    demo, own = lock_demo(tmp_path / "a.demo"), {"trainer_type": trainer, "max_steps": 150}
    own["hyperparameters"] = {
        "batch_size": 16,
        "buffer_size": 64,
        **({} if trainer == "ppo" else {"buffer_init_steps": 32}),
    }
    run = train(tmp_path / "a", Lock, own, demos=demo, imitate=0.5).run_folder
    train(run, Lock, own | {"max_steps": 250}, demos=demo, imitate=0.5, resume=True)
    tensors = saved(run, "Lock").tensors
    assert any(name.startswith("cloning.") for name in tensors) == (trainer != "sac")
    assert any(".gail." in name for name in tensors)


def test_a_resume_replays_only_the_recordings_that_it_is_given(tmp_path):
    own = {"trainer_type": "auto", "max_steps": 1100, "action_limits": {"max_change": 0.5, "delay": 1}}
    spec = BehaviorSpec(ONE_NUMBER.observations, ActionSpec(1))
    old, new = (write_episodes(tmp_path / f"{n}.demo", "Stick", spec, [[([[0]], [0], [])]] * n) for n in (30, 7))
    run = train(tmp_path / "a", Stick, own, demos=old, imitate=0.5, step_ms=1.7).run_folder
    train(run, Stick, own | {"max_steps": 1200}, demos=new, resume=True)
    train(run, Stick, own | {"max_steps": 1300}, imitate=0.9, resume=True)
    with np.load(run / "Stick/replay_buffer.npz") as buffer:
        assert np.count_nonzero((buffer["episode"] < 0) & (buffer["next"] >= 0)) == 7
    assert saved(run, "Stick").settings.imitate == 0.9


def test_recorded_masks_reach_the_replay_buffer(tmp_path):
    recorded = record("random", "builtin:match", 20, False, 0, None)
    write_demo(tmp_path / "a.demo", recorded)
    columns = as_experience(make_optimizer(recorded.spec).actor, load_demonstrations(str(tmp_path / "a.demo")))
    masks = columns["masks"][recorded.transitions]
    assert not masks.all()
    np.testing.assert_array_equal(masks, recorded.columns["masks"][recorded.transitions])


def test_a_folder_of_several_behaviors_is_named_as_the_cause(tmp_path):
    for scene in ("match", "obey"):
        random_demo(tmp_path / f"{scene}.demo", scene)
    with pytest.raises(drillyard.InputError, match="mixes recordings of 'Match' and 'Obey'"):
        load_demonstrations(str(tmp_path))


def test_among_several_behaviors_only_the_recorded_one_gets_them(tmp_path):
    run = train(tmp_path / "a", Pair, settings(), demos=random_demo(tmp_path / "a.demo", "obey")).run_folder
    assert [bool(saved(run, name).settings.behavioral_cloning) for name in ("Match", "Obey")] == [False, True]


def test_the_flags_reach_every_behavior_of_a_config():
    loaded = load_settings({"behaviors": {"A": {}, "B": {}}}, demos="a.demo", imitate="0.5")
    assert [(own.demo_path, own.imitate) for own in loaded.behaviors.values()] == [("a.demo", 0.5)] * 2
    assert load_settings({"env_settings": {}}, demos="a.demo").default_settings.is_auto


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--imitate", "0.5"], "needs demonstrations"),
        (["--demos", "missing.demo"], "does not exist"),
        (["--demos", "builtin:pendulum", "--imitate", "50"], "imitate"),
        (["--demos", "builtin:pendulum"], "Record it again"),
    ],
)
def test_demonstrations_that_cannot_be_used_stop_the_run_before_it_writes(tmp_path, capsys, flags, message):
    assert main(["train", "--env", "builtin:match", "--results-dir", str(tmp_path), *flags]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.pt"))
