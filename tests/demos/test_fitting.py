"""A recording holds its spec, and is brought to the behavior's."""

from dataclasses import replace
from itertools import permutations

import gymnasium
import numpy as np
import pytest

from drillyard.demos.demo_sources import load_demonstrations
from drillyard.envs.spaces import ObservationCodec
from drillyard.errors import InputError
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec
from tests.demos.recordings import write_episodes

STEER = ActionSpec(1, (3,), (0.0,), (10.0,), (-1,), ("steer", "gear"))


def spec_of(sensors="abc", actions=STEER):
    return BehaviorSpec(tuple(ObservationSpec(name, (1,)) for name in sensors), actions)


@pytest.fixture
def recorded(tmp_path):
    """One step, in which sensor n shows n."""

    def record(spec, continuous=(0.5,), discrete=(2,), name="a.demo"):
        seen = [[index] for index in range(len(spec.observations))]
        return load_demonstrations(write_episodes(tmp_path / name, "Toy", spec, [[(seen, continuous, discrete)]]))

    return record


def test_a_recording_holds_its_whole_spec(recorded):
    assert recorded(spec_of()).spec == spec_of()


@pytest.mark.parametrize(
    ("own", "wanted", "seen"),
    [("abc", "bca", [1, 2, 0]), ("aba", "baa", [1, 0, 2]), (["", ""], "ba", [0, 1]), ("a", "z", [0])],
)
def test_sensors_are_matched_by_name(recorded, own, wanted, seen):
    columns = recorded(spec_of(own)).fitted_to(spec_of(wanted), "it").columns
    assert [columns[f"obs_{index}"][0, 0] for index in range(len(seen))] == seen


def test_another_sensor_of_the_same_shape_is_refused(recorded):
    with pytest.raises(InputError, match=r"named \['a', 'b'\], not \['a', 'z'\]"):
        recorded(spec_of("ab")).fitted_to(spec_of("az"), "it")


@pytest.mark.parametrize(("low", "high", "expected"), [((0,), (30,), -0.5), ((0,), (5,), 1), ((), (), 0.5)])
def test_actions_keep_their_value_in_another_range(recorded, low, high, expected):
    fitted = recorded(spec_of()).fitted_to(spec_of(actions=replace(STEER, low=low, high=high)), "it")
    assert fitted.columns["continuous"][0, 0] == expected  # The expert steered by 7.5.


def test_choices_keep_their_value_from_another_start(recorded):
    demo = recorded(spec_of())
    assert demo.fitted_to(spec_of(actions=replace(STEER, starts=(0,))), "it").columns["discrete"][0, 0] == 1
    with pytest.raises(InputError, match=r"start at \[-1\], not at \[2\]"):
        demo.fitted_to(spec_of(actions=replace(STEER, starts=(2,))), "it")


def test_the_parts_of_an_action_are_matched_by_name(recorded):
    own = ActionSpec(2, (2, 3, 4), (-1, 0), (1, 4), (0, 0, 0), ("x", "y", "fire", "gear"), (1, 1, 1, 2))
    wanted = ActionSpec(2, (3, 4, 2), (0, -1), (4, 1), (0, 0, 0), ("y", "x", "gear", "fire"), (1, 1, 2, 1))
    demo = recorded(spec_of(actions=own), (0.5, -0.25), (1, 2, 3))
    columns = demo.fitted_to(spec_of(actions=wanted), "it").columns
    assert (columns["continuous"][0].tolist(), columns["discrete"][0].tolist()) == ([-0.25, 0.5], [2, 3, 1])
    with pytest.raises(InputError, match="Its actions are named"):
        demo.fitted_to(spec_of(actions=replace(own, names=("x", "z", "fire", "gear"))), "it")


def test_a_folder_takes_a_range_that_holds_all_its_recordings(recorded, tmp_path):
    recorded(spec_of())
    recorded(spec_of(actions=replace(STEER, high=(20.0,))), name="b.demo")
    joined = load_demonstrations(str(tmp_path))
    assert joined.spec.actions.to_own_range(joined.columns["continuous"])[joined.transitions, 0].tolist() == [7.5, 15]


@pytest.mark.parametrize(("own", "wanted"), list(permutations(["chwc", "hwcc", "flat"], 2)))
def test_an_observation_is_read_again_in_the_behaviors_layout(tmp_path, own, wanted):
    space = gymnasium.spaces.Box(-1, 1, (6, 6, 6, 3), seed=0)
    frames = [space.sample()]
    first, second = (ObservationCodec(space, layouts={"observation": layout}) for layout in (own, wanted))
    step = ([first.encode(frames)[0][0]], (0.5,), (2,))
    demo = load_demonstrations(write_episodes(tmp_path / "a.demo", "Toy", BehaviorSpec(first.specs, STEER), [[step]]))
    fitted = demo.fitted_to(BehaviorSpec(second.specs, STEER), "it")
    np.testing.assert_allclose(fitted.columns["obs_0"][:1], second.encode(frames)[0], atol=1e-6)
