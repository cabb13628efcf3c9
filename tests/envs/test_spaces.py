import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal

from drillyard.envs.spaces import ActionCodec, ObservationCodec
from drillyard.errors import InputError
from drillyard.specs import Actions, ActionSpec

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


@pytest.mark.parametrize(
    ("low", "high", "reach"),
    [
        (-np.inf, np.inf, [-3, 3]),
        (-1e30, 1e30, [-3, 3]),
        (-np.finfo(np.float32).max, np.finfo(np.float32).max, [-3, 3]),
        (0, 1e10, [0, 3]),
        (-50, np.inf, [-50, 50]),
        (-np.inf, -10, [-13, -10]),
        (0, 1e4, [0, 1e4]),
        (-1e6, 1e6, [-3, 3]),
        (-999_999, 999_999, [-3, 3]),
        (0, 1e5, [0, 3]),
        (2e5, 8e5, [2e5, 8e5]),
    ],
)
def test_a_bound_that_says_no_limit_does_not_scale_actions(low, high, reach):
    assert decode(spaces.Box(low, high, (2,)), [-1, 1]).tolist() == reach


def test_a_wide_range_is_named_and_a_stored_model_keeps_its_own(caplog):
    ActionCodec(spaces.Box(-1000, 1000, (1,)))
    assert caplog.messages == []
    ActionCodec(spaces.Box(0, 1e4, (1,)))
    assert "very wide, and the policy uses [0.] to [10000.]" in caplog.text
    stored = ActionSpec(1, low=(-1e6,), high=(1e6,))
    assert ActionCodec(spaces.Box(-1e6, 1e6, (1,)), stored).spec.high == (1e6,)


def test_actions_follow_the_record_by_name_and_stay_in_the_space():
    parts = {"gas": spaces.Box(0, 4, (1,)), "steer": spaces.Box(-2, 2, (1,)), "gear": spaces.Discrete(3)}
    record = ActionCodec(spaces.Dict([*parts.items(), ("horn", spaces.Discrete(2))])).spec
    parts["gas"] = spaces.Box(0, 2, (1,))
    codec = ActionCodec(spaces.Dict([("horn", spaces.Discrete(2)), *reversed(parts.items())]), record)
    actions = codec.decode(Actions(np.float32([[-0.5, 0.25], [1, 1]]), np.int64([[2, 1], [0, 0]])))
    assert actions == [{"gas": 1, "steer": 0.5, "gear": 2, "horn": 1}, {"gas": 2, "steer": 2, "gear": 0, "horn": 0}]
    assert codec.mask([0, 1, 1, 0, 0]).tolist() == [1, 0, 0, 0, 1]  # The horn comes first in the environment.


ORDERS = spaces.Dict(aim=UNEVEN, move=spaces.MultiDiscrete([2, 3]), tools=spaces.Tuple([spaces.MultiBinary(3)]))


@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (ORDERS["move"], np.int8([1, 0, 0, 1, 1]), "10011"),
        (ORDERS["move"], (np.int8([0, 1]), [1, 0, 0]), "01100"),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), "100111"),
        (spaces.MultiBinary(2), [False, True], "1011"),
        (spaces.Discrete(3), np.int8([[1, 1, 1], [0, 1, 0]]), "010"),
        (ORDERS, {"tools": ([2, 0, 1],), "move": ([0, 1], [1, 0, 0]), "aim": None}, "01100111001"),
        (ORDERS, {"move": [0, 1, 1, 0, 0]}, "01100111111"),
        (spaces.Tuple([spaces.Discrete(2), UNEVEN, spaces.Discrete(3)]), (None, None, [0, 0, 1]), "11001"),
    ],
)
def test_a_mask_is_flat_or_by_branch_or_what_the_space_samples_with(space, mask, allowed):
    assert ActionCodec(space).mask(mask).tolist() == list(map(int, allowed))


@pytest.mark.parametrize(
    ("mask", "message"),
    [([1, 0], "has 2 entries, but its discrete actions have 11"), ({"walk": [1]}, r"keys \['walk'\]")],
)
def test_a_mask_that_does_not_fit_is_refused(mask, message):
    with pytest.raises(InputError, match=message):
        ActionCodec(ORDERS).mask(mask)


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
        (spaces.Box(0, 255, (4, 20, 24, 3), np.uint8), lambda frames: np.vstack(np.moveaxis(frames, 3, 1))),
        (spaces.Box(0, 255, (2, 3, 20, 24), np.uint8), np.vstack),
        (spaces.Box(0, 255, (8, 8, 8, 3), np.uint8), lambda frames: np.vstack(np.moveaxis(frames, 3, 1))),
        (spaces.Box(0, 255, (20, 20, 3)), lambda image: np.moveaxis(image, 2, 0) / 255),
        (spaces.Box(-1, 1, (3, 20, 20)), lambda image: (image + 1) / 2),
        (spaces.Box(0, 1, (28, 28)), lambda image: image[None]),
        (spaces.Box(-np.inf, np.inf, (20, 20, 2)), lambda image: np.moveaxis(image, 2, 0)),
        (spaces.Box(0, 1, (8, 8, 111)), lambda board: np.moveaxis(board, 2, 0)),
        (spaces.Box(0, 1, (6, 7, 17)), lambda board: np.moveaxis(board, 2, 0)),
        (spaces.Box(0, 1, (6, 6, 6)), lambda board: np.moveaxis(board, 2, 0)),
        (spaces.Box(0, 1, (17, 8, 8)), lambda board: board),
        (spaces.Box(-1, 1, (3, 6, 7)), lambda board: (board + 1) / 2),
        (spaces.Box(0, 6, (12, 8, 8), np.int8), np.float32),
        (spaces.MultiBinary((8, 8, 12)), lambda board: np.float32(np.moveaxis(board, 2, 0))),
        (spaces.Box(-np.inf, np.inf, (16, 16, 3)), lambda board: np.moveaxis(board, 2, 0)),
    ],
)
def test_an_image_comes_out_channels_first_in_its_own_type(space, channels_first):
    space.seed(0)
    image = space.sample()
    assert_array_equal(encode(space, image)[0], channels_first(image), strict=True)


@pytest.mark.parametrize(
    ("space", "normalized"),
    [
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), True),
        (spaces.Box(0, 12, (50, 50, 2), np.uint8), True),
        (spaces.Box(0, 255, (84, 84, 3), np.uint8), False),
        (spaces.Box(0, 1, (8, 8, 3), bool), False),
    ],
)
def test_networks_find_the_scale_of_a_grid_that_may_hold_codes(space, normalized):
    (sensor,) = ObservationCodec(space).specs
    assert (sensor.is_image, sensor.normalized) == (True, normalized)


def test_an_unclear_layout_is_refused_until_the_setting_or_a_record_settles_it():
    space = spaces.Dict(well=spaces.Box(0, 1, (20, 10, 7)))
    with pytest.raises(InputError, match=r"observation_layouts to \{well: hwc\} or \{well: chw\}"):
        ObservationCodec(space)
    for layout, shape in {"hwc": (7, 20, 10), "chw": (20, 10, 7), "flat": (1400,)}.items():
        specs = ObservationCodec(space, layouts={"well": layout}).specs
        assert specs[0].shape == shape
        assert ObservationCodec(space, specs).specs == specs
    with pytest.raises(InputError, match="needs 3 letters"):
        ObservationCodec(space, layouts={"well": "hw"})


def test_leaves_without_entries_are_passed_over():
    space = spaces.Dict(a=spaces.Box(0, 1, (0,)), b=spaces.Box(-2, 2, (1,)), c=spaces.Box(0, 1, (0, 3), np.uint8))
    assert encode(space, {"a": [], "b": [2], "c": []}) == [2]
    assert space.contains(decode(space, [1]))


@pytest.mark.parametrize(
    "space", [spaces.Box(-5, 5, (6, 7, 3)), spaces.Box(-5, 5, (4, 4, 3)), spaces.Box(0, 255, (128,), np.uint8)]
)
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
