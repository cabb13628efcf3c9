"""A model reads an environment as it did in training, whoever plays it."""

import json
import shutil
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from pettingzoo import ParallelEnv

import drillyard
from drillyard.config.loader import load_settings
from drillyard.envs.sources import create_pool
from drillyard.envs.spaces import ActionCodec, ObservationCodec
from drillyard.testing import assert_same_policy
from tests.envs.driving import next_report, only_steps
from tests.evaluation import readings
from tests.evaluation.readings import STEPS, Tape
from tests.evaluation.toys import write_model
from tests.networks.actors import make_actor

STORED = Path(__file__).parents[1] / "stored" / "spaces"
NUMBER = spaces.Box(0, 1, (1,))


def train(folder, env, steps=16, more=None, **flags):
    behavior = {
        "trainer_type": "ppo",
        "max_steps": steps,
        "hyperparameters": {"batch_size": 8, "buffer_size": 16, "learning_rate": 0.001},
        "network_settings": {"hidden_units": 2, "num_layers": 1, "vis_encode_type": "fully_connected"},
    }
    config = {"behaviors": {"Tape": behavior | (more or {})}}
    return drillyard.train(config, env=env, results_dir=folder.parent, run_id=folder.name, seed=3, **flags).run_folder


def evaluated(run, env):
    drillyard.evaluate(run, env, episodes=1, deterministic=True)
    return env.unwrapped.taken[:STEPS]


def resumed(run, env):
    train(run, env, 24, resume=True, deterministic=True)
    return env.unwrapped.taken[:STEPS]


def loaded(run, env):
    policy, observation = drillyard.load_policy(run, deterministic=True), env.reset()[0]
    for _ in range(STEPS):
        observation = env.step(policy.act(observation))[0]
    return env.unwrapped.taken


@pytest.mark.parametrize("name", ["pictures", "cube", "wrapped"])
def test_a_run_of_the_first_release_acts_as_it_did(tmp_path, name):
    expected, make = json.loads((STORED / "actions.json").read_text())[name], getattr(readings, name)
    run = shutil.copytree(STORED / name, tmp_path / name)
    for actions in (evaluated(run, make()), loaded(run, make()), resumed(run, make())):
        assert_allclose(actions, expected, rtol=1e-4, atol=1e-7)


def test_it_still_does_once_it_has_been_saved_again(tmp_path):
    run = shutil.copytree(STORED / "wrapped", tmp_path / "run")
    resumed(run, readings.wrapped())
    assert_allclose(evaluated(run, readings.wrapped()), loaded(run, readings.wrapped()), rtol=1e-5)


@pytest.mark.parametrize("name", ["pictures", "cube", "wrapped"])
def test_every_reader_gives_a_new_model_the_same_inputs(tmp_path, name):
    make = getattr(readings, name)
    run = train(tmp_path / "run", make())
    expected = loaded(run, make().unwrapped)
    assert np.ptp(expected, axis=0).max() > 1e-4
    for actions in (evaluated(run, make()), evaluated(run, make().unwrapped), resumed(run, make())):
        assert_allclose(actions, expected, atol=1e-5)


def keyed(step=1):
    senses = spaces.Dict([("a", NUMBER), ("in", spaces.Dict([("b", NUMBER), ("c", NUMBER)][::step]))][::step])
    return Tape(senses, spaces.Dict([("gas", spaces.Box(0, 9, (1,))), ("steer", NUMBER)][::step]))


def test_keys_in_another_order_are_matched_by_name(tmp_path):
    run = train(tmp_path / "run", keyed())
    expected = evaluated(run, keyed())
    for actions in (evaluated(run, keyed(-1)), resumed(run, keyed(-1))):
        assert_allclose(*([[a["gas"], a["steer"]] for a in each] for each in (actions, expected)), atol=1e-5)


def test_other_keys_are_refused(tmp_path):
    run = train(tmp_path / "run", Tape(spaces.Dict(mine=NUMBER, theirs=NUMBER), NUMBER), 4)
    with pytest.raises(drillyard.InputError, match=r"keys \['mine', 'theirs'\]"):
        evaluated(run, Tape(spaces.Dict(left=NUMBER, right=NUMBER), NUMBER))


def test_tasks_of_one_behavior_share_the_order_of_keys(tmp_path):
    tasks = [{"env_path": f"python:{__name__}:keyed", "env_kwargs": {"step": step}} for step in (1, -1)]
    with closing(create_pool(load_settings({"default_settings": {}, "envs": tasks}), 0, tmp_path)) as pool:
        pool.start()
        observations = only_steps(next_report(pool)).observations
    assert all(first == second for first, second in observations)


def test_evaluation_during_training_reads_as_the_resumed_run_does(tmp_path):
    run, envs = shutil.copytree(STORED / "pictures", tmp_path / "run"), []
    more = {"evaluation": {"episodes": 1, "interval": 8}}
    train(run, lambda: envs.append(readings.pictures()) or envs[-1], 24, more, resume=True)
    assert len(envs) > 1
    assert np.abs(envs[-1].unwrapped.taken).max() <= 1  # A new model would use -2..2.


class Duel(ParallelEnv):
    """Each side is paid its action."""

    possible_agents = ("red", "blue")

    def observation_space(self, agent):
        return spaces.Box(0, 1, (5, 5, 6))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.board = list(self.possible_agents), np.linspace(0, 1, 150).reshape(5, 5, 6)
        return dict.fromkeys(self.agents, self.board), {}

    def step(self, actions):
        self.agents, rewards = [], {agent: action[0] for agent, action in actions.items()}
        return dict.fromkeys(actions, self.board), rewards, dict.fromkeys(actions, True), {}, {}


def test_two_models_in_one_match_each_read_the_board_their_own_way(tmp_path):
    game, paths = Duel(), []
    for layout in ("hwc", "flat"):
        sensors = ObservationCodec(game.observation_space("red"), layouts={"observation": layout}).specs
        actor = make_actor(sensors, ActionCodec(game.action_space("red")).spec, vis_encode_type="fully_connected")
        paths.append(write_model(tmp_path / f"{layout}.onnx", actor))
    alone = [drillyard.load_policy(path, deterministic=True).act(game.reset()[0]["red"]).item() for path in paths]
    comparison = drillyard.compare(*paths, env=Duel, episodes=2, deterministic=True)
    assert [policy.mean for policy in comparison.policies] == pytest.approx(alone, abs=1e-5)


def test_policies_with_the_same_weights_for_other_keys_differ(tmp_path):
    def model(step):
        sensors = ObservationCodec(keyed(step).observation_space).specs
        return write_model(tmp_path / f"{step}.onnx", make_actor(sensors, ActionCodec(NUMBER).spec))

    assert_same_policy(model(1), model(1))
    with pytest.raises(AssertionError, match="differ"):
        assert_same_policy(model(1), model(-1))


def prize(amount=1.0, unit=1):
    return Tape(NUMBER, NUMBER, amount * float(unit))


def test_the_keywords_of_a_partial_are_those_of_its_run(tmp_path):
    run = train(tmp_path / "run", partial(prize, amount=7))
    assert drillyard.evaluate(run, episodes=1).mean == 7 * STEPS
    assert drillyard.evaluate(run, partial(prize, amount=2), episodes=1).mean == 2 * STEPS


@pytest.mark.parametrize("env", [prize(7), lambda: prize(7), partial(prize, 7), partial(prize, unit=np.float32(7))])
def test_an_environment_that_cannot_be_made_again_gets_no_score(tmp_path, env):
    run = train(tmp_path / "run", env, 4)
    with pytest.raises(drillyard.InputError, match=r"object.*--env"):
        drillyard.evaluate(run, episodes=1)
    assert drillyard.evaluate(run, env, episodes=1).mean == 7 * STEPS
