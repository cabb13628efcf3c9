import numpy as np
import pytest
from mlagents_envs import base_env as official
from numpy.testing import assert_array_equal

from drillyard.errors import InputError
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED, Actions, ActionSpec, ObservationSpec, Team
from tests.envs.driving import next_report, only_steps, play, sampler

KEY, TEAM = "Seeker?team=1", Team("Seeker", 1)
PICTURES = np.random.default_rng(0).random((4, 5, 6, 3), np.float32)


class Scripted(official.BaseEnv):
    """Silent after a reset. After each step agents 7 and 8 end, and 7 and 9 ask for a decision."""

    def __init__(self):
        self.actions, self.has_stepped, self.closed = [], False, False

    @property
    def behavior_specs(self):
        labels = tuple(map(official.DimensionProperty, (2, 2, 1)))
        camera = official.ObservationSpec((5, 6, 3), labels, official.ObservationType.GOAL_SIGNAL, "camera")
        return {KEY: official.BehaviorSpec([camera], official.ActionSpec(1, (2, 3)))} if self.has_stepped else {}

    def get_steps(self, behavior_name):
        forbidden = [np.array([[1, 0], [0, 0]], bool), np.array([[0, 0, 0], [0, 1, 1]], bool)]
        return (
            official.DecisionSteps([PICTURES[2:]], [0, 3], np.int32([7, 9]), forbidden, [0, 4], [0, 0.5]),
            official.TerminalSteps([PICTURES[:2]], [1, 2], np.array([True, False]), np.int32([7, 8]), [0, 0], [0, 0]),
        )

    def set_actions(self, behavior_name, action):
        self.actions.append((behavior_name, action.continuous.tolist(), action.discrete.tolist()))

    def set_action_for_agent(self, behavior_name, agent_id, action):
        raise NotImplementedError

    def step(self):
        self.has_stepped = True

    def reset(self):
        self.has_stepped = False

    def close(self):
        self.closed = True


def test_a_behavior_that_appears_late_is_translated_column_by_column(start_pool):
    pool = start_pool(Scripted)
    silent, report = play(pool, 2)
    assert silent.steps == {}
    assert pool.specs["Seeker"].observations == (
        ObservationSpec("camera", (3, 5, 6), is_goal=True, layout="hwc", source_shape=(5, 6, 3)),
    )
    assert pool.specs["Seeker"].actions == ActionSpec(1, (2, 3))
    steps = report.steps[TEAM]
    assert steps.agents.tolist() == [7, 8, 7, 9]
    assert steps.endings.tolist() == [TRUNCATED, TERMINATED, GOES_ON, GOES_ON]
    assert steps.rewards.tolist() == [1, 2, 0, 3]
    assert (steps.groups.tolist(), steps.group_rewards.tolist()) == ([0, 0, 0, 4], [0, 0, 0, 0.5])
    assert steps.masks[2:].tolist() == [[0, 1, 1, 1, 1], [1, 1, 1, 0, 0]]
    assert_array_equal(steps.observations[0], np.moveaxis(PICTURES, 3, 1))


def test_actions_go_to_the_full_behavior_key_and_the_environment_is_closed(start_pool):
    env = Scripted()
    pool = start_pool(lambda: env)
    play(pool, 1)
    next_report(pool)
    pool.send({TEAM: Actions(np.float32([[0.5], [-1]]), np.int64([[1, 2], [0, 0]]))})
    assert len(only_steps(next_report(pool))) == 4
    pool.close()
    assert env.actions == [(KEY, [[0.5], [-1]], [[1, 2], [0, 0]])]
    assert env.closed


def test_parameters_need_the_hook_and_reach_it_before_the_first_reset(start_pool):
    env, received, parameters = Scripted(), [], {"mass": sampler("constant", value=2)}
    with pytest.raises(InputError, match="no set_parameters"):
        start_pool(lambda: env, parameters=parameters)
    env.set_parameters = received.append
    start_pool(lambda: env, parameters=parameters)
    assert received == [{"mass": 2}]
