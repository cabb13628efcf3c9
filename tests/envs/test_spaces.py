import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal

from drillyard.envs.spaces import ActionCodec, ObservationCodec
from drillyard.errors import InputError
from drillyard.specs import Actions

UNEVEN = spaces.Box(np.float32([0, -0.1]), np.float32([10, 0.7]))
ACTION_SPACES = [
    UNEVEN,
    spaces.Box(-2, 3, (2, 3), np.float64),
    spaces.Box(0, np.inf, (2,)),
    spaces.Box(-3, 3, (2,), np.int32),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [-2, 7]]),
    spaces.MultiBinary((2, 2)),
    spaces.Dict(move=UNEVEN, more=spaces.Tuple([spaces.Discrete(2, start=5), spaces.MultiBinary(3), UNEVEN])),
]


def decode(space, continuous=(), discrete=()):
    return ActionCodec(space).decode(Actions(np.float32([continuous]), np.int64([discrete])))[0]


def encode(space, observation):
    return [column[0] for column in ObservationCodec(space).encode([observation])]


@pytest.mark.parametrize("space", ACTION_SPACES, ids=range(len(ACTION_SPACES)))
def test_every_action_belongs_to_the_environments_space(space):
    codec, rng = ActionCodec(space), np.random.default_rng(0)
    continuous = rng.uniform(-2, 2, (50, codec.spec.continuous_size)).clip(-1, 1).astype(np.float32)
    discrete = (rng.random((50, len(codec.spec.branches))) * codec.spec.branches).astype(np.int64)
    actions = codec.decode(Actions(continuous, discrete))
    assert len(actions) == 50
    assert all(map(space.contains, actions))


def test_continuous_actions_span_the_box():
    assert decode(UNEVEN, [-1, 1]) == pytest.approx([0, 0.7])
    assert decode(UNEVEN, [0.5, 0]) == pytest.approx([7.5, 0.3])


def test_choices_count_from_the_spaces_start():
    assert [decode(spaces.Discrete(3, start=-1), discrete=[choice]) for choice in range(3)] == [-1, 0, 1]


def test_a_composite_action_is_recorded_in_the_order_in_which_it_is_decoded():
    space = spaces.Dict([("turn", spaces.Discrete(3)), ("speed", UNEVEN), ("fire", spaces.Discrete(2, start=4))])
    spec, action = ActionCodec(space).spec, decode(space, [1, 1], [2, 0])
    assert (spec.names, spec.branches, spec.starts) == (("speed", "turn", "fire"), (3, 2), (0, 4))
    assert (action["turn"], action["speed"][0], action["fire"]) == (2, 10, 4)


def test_an_unbounded_action_gets_a_range_and_a_warning(caplog):
    assert decode(spaces.Box(-np.inf, np.inf, (2,)), [-1, 0.5]).tolist() == [-1, 0.5]
    assert "unbounded" in caplog.text


def test_masks_may_be_flat_by_branch_or_absent():
    codec = ActionCodec(spaces.MultiDiscrete([2, 3]))
    masks = codec.masks([np.int8([1, 0, 0, 1, 1]), (np.int8([0, 1]), np.int8([1, 0, 0])), None])
    assert masks.tolist() == [[1, 0, 0, 1, 1], [0, 1, 1, 0, 0], [1, 1, 1, 1, 1]]
    assert codec.masks([None]) is None
    with pytest.raises(InputError, match="has 2 entries, but its discrete actions have 5"):
        codec.masks([[1, 0]])


def test_each_leaf_of_an_observation_is_a_named_sensor_and_choices_are_one_hot():
    inner = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3])])
    space = spaces.Dict(a=spaces.Box(-9, 9, (2, 2), np.float64), b=inner, c=spaces.MultiBinary(2))
    columns = encode(space, {"c": [1, 0], "b": (-1, [1, 2]), "a": [[1, 2], [3, 4]]})
    assert [spec.name for spec in ObservationCodec(space).specs] == ["a", "b.0", "b.1", "c"]
    assert [column.tolist() for column in columns] == [[1, 2, 3, 4], [1, 0, 0], [0, 1, 0, 0, 1], [1, 0]]
    assert all(column.dtype == np.float32 for column in columns)


@pytest.mark.parametrize(
    ("space", "channels_first"),
    [
        (spaces.Box(0, 255, (20, 24, 3), np.uint8), lambda image: np.moveaxis(image, 2, 0)),
        (spaces.Box(0, 255, (4, 20, 24), np.uint8), lambda image: image),
        (spaces.Box(0, 255, (20, 24), np.uint8), lambda image: image[None]),
        (spaces.Box(0, 1, (20, 24, 1)), lambda image: np.moveaxis(image, 2, 0)),
    ],
)
def test_an_image_comes_out_channels_first_in_its_own_type(space, channels_first):
    space.seed(0)
    image = space.sample()
    assert_array_equal(encode(space, image)[0], channels_first(image), strict=True)


@pytest.mark.parametrize("space", [spaces.Box(-5, 5, (6, 6, 3)), spaces.Box(0, 255, (128,), np.uint8)])
def test_a_box_that_is_no_picture_is_a_vector(space):
    assert ObservationCodec(space).specs[0].is_vector


@pytest.mark.parametrize(
    ("space", "observation"),
    [(UNEVEN, [1, 2, 3]), (spaces.Discrete(3), 3), (spaces.Discrete(3), -1), (spaces.Dict(a=UNEVEN), {"b": [0, 0]})],
)
def test_an_observation_outside_its_space_is_refused(space, observation):
    with pytest.raises(InputError, match="does not fit its observation_space"):
        encode(space, observation)


@pytest.mark.parametrize("codec", [ObservationCodec, ActionCodec])
def test_a_space_that_cannot_be_translated_is_refused_by_name(codec):
    with pytest.raises(InputError, match=r"'mission' is (a )?Text.*wrapper"):
        codec(spaces.Dict(mission=spaces.Text(9)))
