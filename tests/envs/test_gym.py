from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward
from gymnasium.wrappers.vector import DictInfoToList

from drillyard.errors import InputError, RunError
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED, Actions
from tests.envs.driving import next_report, only_steps, play, sampler
from tests.envs.toys import Counter, Informative, Tunable, stat_values


def vector(mode, *makers):
    return lambda: SyncVectorEnv(makers, copy=False, autoreset_mode=mode)


def alone_or_in_a_vector(mode, make):
    return vector(mode, make) if mode else make


def history(reports, agent=0):
    """(episode, step, reward, ending) for each record of a Counter."""
    return [
        (*steps.observations[0][row].tolist(), steps.rewards[row], steps.endings[row])
        for steps in map(only_steps, reports)
        for row in np.flatnonzero(steps.agents == agent)
    ]


in_every_mode = pytest.mark.parametrize("mode", [None, *AutoresetMode])


@in_every_mode
@pytest.mark.parametrize(
    ("terminates", "truncates", "ending"),
    [(False, True, TRUNCATED), (True, False, TERMINATED), (True, True, TERMINATED)],
)
def test_an_episode_ends_on_its_true_last_observation_and_termination_wins(
    start_pool, mode, terminates, truncates, ending
):
    pool = start_pool(alone_or_in_a_vector(mode, partial(Counter, 2, terminates, truncates)))
    assert history(play(pool, 6, choice=1))[:6] == [
        (0, 0, 0, GOES_ON),
        (0, 1, 2, GOES_ON),
        (0, 2, 2, ending),
        (1, 0, 0, GOES_ON),
        (1, 1, 2, GOES_ON),
        (1, 2, 2, ending),
    ]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_autoreset_invents_no_transition_and_each_action_reaches_its_own_copy(start_pool, mode):
    lengths = (1, 2, 5)
    pool = start_pool(vector(mode, *(partial(Counter, length) for length in lengths)))
    reports = []
    for _ in range(20):
        reports.append(next_report(pool))
        ((team, steps),) = reports[-1].steps.items()
        deciding = steps.agents[steps.ended :, None]
        pool.send({team: Actions(np.zeros((len(deciding), 0)), deciding)})
    for agent, length in enumerate(lengths):
        expected = [
            (episode, step, 1 + agent if step else 0, TRUNCATED if step == length else GOES_ON)
            for episode in range(10)
            for step in range(length + 1)
        ]
        assert history(reports, agent)[:20] == expected[:20]


@in_every_mode
def test_the_last_observation_of_a_dict_space_is_the_true_one(start_pool, mode):
    space = gymnasium.spaces.Dict(state=Counter.observation_space)
    make = partial(TransformObservation, Counter(length=1), lambda state: {"state": state}, space)
    assert history(play(start_pool(alone_or_in_a_vector(mode, make)), 3))[1:3] == [
        (0, 1, 1, TRUNCATED),
        (1, 0, 0, GOES_ON),
    ]


@pytest.mark.parametrize("mode", [None, AutoresetMode.DISABLED])
def test_the_last_observation_survives_an_environment_that_reuses_its_array(start_pool, mode):
    env = Counter(length=1)
    make = partial(TransformObservation, env, lambda _: env.state, None)
    assert history(play(start_pool(alone_or_in_a_vector(mode, make)), 2))[1] == (0, 1, 1, TRUNCATED)


def test_a_time_limit_wrapper_truncates(start_pool):
    reports = play(start_pool(lambda: TimeLimit(Counter(length=99), 3)), 4)
    assert history(reports)[3] == (0, 3, 1, TRUNCATED)


def test_a_reward_may_be_an_array_of_one(start_pool):
    pool = start_pool(lambda: TransformReward(Counter(), lambda reward: np.array([reward])))
    assert [reward for _, _, reward, _ in history(play(pool, 3))] == [0, 1, 1, 0]


@in_every_mode
def test_masks_and_statistics_come_from_the_info_of_their_own_step(start_pool, mode):
    reports = play(start_pool(alone_or_in_a_vector(mode, Informative)), 6)
    assert stat_values(reports, "Step")[:6] == [0, 1, 2, 0, 1, 2]
    for steps in map(only_steps, reports):
        assert np.argwhere(~steps.masks)[:, 1].tolist() == steps.observations[0][:, 1].tolist()


class Asked(Counter):
    def action_masks(self):
        return np.arange(3) != self.state[1]


class AskedInSingular(Counter):
    action_mask = Asked.action_masks


class Nested(Counter):
    def info(self):
        return {"rules": {"action_mask": np.arange(3) != self.state[1]}}


def shown():
    space = gymnasium.spaces.Dict(
        [("state", Counter.observation_space), ("action_mask", gymnasium.spaces.MultiBinary(3))]
    )
    return TransformObservation(Counter(), lambda x: {"state": x, "action_mask": np.int8(np.arange(3) != x[1])}, space)


class Unflagged(VectorWrapper):
    """Has no `_key` arrays, and a value that is not one for each copy."""

    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], self.info()

    def step(self, actions):
        return *self.env.step(actions)[:4], self.info()

    def info(self):
        return {"action_mask": np.array([np.arange(3) != env.state[1] for env in self.env.envs]), "frame": 7}


@pytest.mark.parametrize(
    "make",
    [
        lambda: TimeLimit(TimeLimit(Asked(), 9), 9),
        Nested,
        shown,
        AskedInSingular,
        lambda: gymnasium.wrappers.FlattenObservation(shown()),
        lambda: gymnasium.wrappers.FilterObservation(shown(), ["state"]),
        vector(AutoresetMode.SAME_STEP, *[lambda: gymnasium.wrappers.FlattenObservation(shown())] * 2),
        lambda: gymnasium.wrappers.vector.FlattenObservation(SyncVectorEnv([shown, shown])),
        vector(AutoresetMode.SAME_STEP, lambda: TimeLimit(Asked(), 9), Asked),
        vector(AutoresetMode.DISABLED, Nested, partial(Nested, 1)),
        lambda: DictInfoToList(vector(AutoresetMode.SAME_STEP, Informative, partial(Informative, 1))()),
        lambda: Unflagged(SyncVectorEnv([Counter, partial(Counter, 1)])),
    ],
)
def test_a_mask_is_found_wherever_it_is_offered(start_pool, make):
    for steps in map(only_steps, play(start_pool(make), 6)):
        going = steps.take(slice(steps.ended, None))
        assert np.argwhere(~going.masks)[:, 1].tolist() == going.observations[0][:, 1].tolist()


class Thrifty(Counter):
    """Keeps one mask and one dictionary of statistics, and says only of its even episodes that they succeeded."""

    def __init__(self):
        super().__init__()
        self.mask, self.stats = np.ones(3, bool), {"level": "cave", "path": [1, 2], "items": {}}

    def info(self):
        episode, self.stats["items"]["gold"] = self.state
        self.mask[:] = np.arange(3) != self.state[1]
        verdict = {"is_success": True} if self.state[1] == 2 and episode % 2 == 0 else {}
        return {"action_mask": self.mask, "stats": self.stats, **verdict}


def test_an_info_is_read_before_it_is_reused_and_a_missing_verdict_is_no_success(start_pool):
    reports = play(start_pool(Thrifty), 7)
    stats = [(stat.key, stat.value) for report in reports for stat in report.stats]
    assert stats[:4] == [("items/gold", step) for step in (0, 1, 2, 0)]
    ends = [steps for steps in map(only_steps, reports) if steps.ended]
    assert [steps.successes[0] for steps in ends] == [1, 0, 1]
    assert ends[0].masks.tolist() == [[1, 1, 0], [0, 1, 1]]


def test_only_the_environments_own_exception_is_blamed_on_it(start_pool):
    with pytest.raises(RunError, match="Drillyard, in handling the environment, raised"):
        play(start_pool(lambda: TransformReward(Counter(), lambda reward: [1, 2])), 2)


def test_a_seed_fixes_all_episodes_and_no_two_begin_alike(start_pool):
    def beginnings(seed):
        pool = start_pool("gym:CartPole-v1", num_envs=3, seed=seed, env_kwargs={"max_episode_steps": 1})
        return np.vstack([only_steps(report).observations[0][-3:] for report in play(pool, 4)])

    assert np.array_equal(beginnings(1), beginnings(1))
    assert len(np.unique(np.vstack([beginnings(1), beginnings(9)]), axis=0)) == 24


class TunableVector(SyncVectorEnv):
    def set_parameters(self, parameters):
        self.call("set_parameters", parameters)


@pytest.mark.parametrize("make", [lambda: TimeLimit(Tunable(), 99), lambda: TunableVector([Tunable])])
def test_parameters_arrive_before_the_first_episode_and_changes_before_the_next(start_pool, make):
    pool = start_pool(make, parameters={"mass": sampler("constant", value=2)})
    reports = play(pool, 1)
    pool.set_parameters({"mass": sampler("constant", value=5)})
    assert stat_values(reports + play(pool, 4), "Mass")[:5] == [2, 2, 2, 5, 5]


def test_a_sampler_is_drawn_anew_for_each_episode_of_each_copy(start_pool):
    mass = sampler("uniform", min_value=3, max_value=4, seed=1)
    pool = start_pool(partial(Tunable, length=1), num_envs=2, parameters={"mass": mass})
    masses = set(stat_values(play(pool, 5), "Mass"))
    assert len(masses) == 10
    assert 3 <= min(masses) < max(masses) <= 4


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP])
def test_parameters_for_an_environment_without_the_hook_are_refused(start_pool, mode):
    with pytest.raises(InputError, match=r"no set_parameters\(parameters\) method"):
        start_pool(alone_or_in_a_vector(mode, Counter), parameters={"mass": sampler("constant")})


def test_an_exception_in_the_environment_is_reported_with_its_place(start_pool):
    with pytest.raises(RunError, match=r"raised ZeroDivisionError: on purpose\nAt .*toys\.py, line \d+, in step"):
        play(start_pool(partial(Counter, fail_at=2)), 3)


def test_closing_the_pool_closes_every_copy(start_pool):
    envs = [Counter(), Counter()]
    unused = iter(envs)
    start_pool(lambda: next(unused), num_envs=2).close()
    assert [env.closed for env in envs] == [True, True]


@pytest.mark.parametrize(
    ("methods", "sign"),
    [
        ({"step": lambda self, action: (self.state, 0, False, {})}, "step returns 4 values"),
        ({"reset": lambda self, seed: self.state}, "reset returns only the observation"),
        ({"reset": lambda self: self.state}, "reset takes no seed"),
    ],
)
def test_the_old_gym_api_is_named(start_pool, methods, sign):
    for name, method in methods.items():
        method.__qualname__ = name
    with pytest.raises(InputError, match=f"old Gym API: its {sign}"):
        play(start_pool(type("Old", (Counter,), methods)), 2)


def test_a_wrong_call_within_reset_is_not_taken_for_the_old_api(start_pool):
    class Careless(Counter):
        def reset(self, seed=None, options=None):
            return super().reset(level=1)

    with pytest.raises(RunError, match="unexpected keyword argument 'level'"):
        play(start_pool(Careless), 2)
