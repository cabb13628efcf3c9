import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from drillyard.demos.demo_file import float_image_order, read_demo, write_demo
from drillyard.demos.demo_sources import load_demonstrations
from drillyard.envs.unity.encoding import varint
from drillyard.errors import InputError
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec
from tests.demos.recordings import CHOICE, TWO_EPISODES, unity_bytes, write_episodes

PAIRED = [(1, 1, 0.5, 0, 2), (2, 2, 1, 1, 3), (4, 4, 2, 2, 5)]


@pytest.fixture
def read(tmp_path):
    def read_bytes(data):
        (path := tmp_path / "a.demo").write_bytes(data)
        return read_demo(path)

    return read_bytes


def transitions(demo):
    """(observation, choice, reward, ending, next observation)"""
    columns, seen = demo.columns, demo.columns["obs_0"][:, 0]
    return [
        (
            seen[row],
            columns["discrete"][row, 0],
            columns["reward"][row],
            columns["ending"][row],
            seen[columns["next"][row]],
        )
        for row in demo.transitions
    ]


def picture_bytes(picture, package=(4, 1, 0)):
    spec = BehaviorSpec((ObservationSpec("camera", picture.shape, picture.dtype.name),), ActionSpec(0, (2,)))
    return unity_bytes([(picture, [0], 0, 0), (picture, [1], 1, 1)], spec, package=package)


def smooth_picture():
    return np.float32(np.array([0, 0.4, 0.8])[:, None, None] + np.linspace(0, 0.2, 48).reshape(6, 8))


def test_an_observation_is_paired_with_the_action_of_the_next_record(read):
    assert transitions(read(unity_bytes())) == PAIRED


def test_an_old_file_with_no_last_action_is_taken_as_already_aligned(read):
    records = [(1, [1], 0, 0), (2, [2], 0.5, 0), (4, [4], 1, 1), (5, [], 2, 0)]
    demo = read(unity_bytes(records, field="vector_actions_deprecated"))
    assert transitions(demo) == [(1, 1, 0.5, 0, 2), (2, 2, 1, 1, 2), (4, 4, 2, 0, 5)]


def test_the_deprecated_action_field_alone_does_not_mean_aligned(read):
    assert transitions(read(unity_bytes(field="vector_actions_deprecated"))) == PAIRED


def test_continuous_actions_keep_the_environments_scale(read):
    data = unity_bytes(
        [(1, [0], 0, 0), (2, [-0.75], 0, 1)], replace(CHOICE, actions=ActionSpec(1)), field="continuous_actions"
    )
    assert read(data).columns["continuous"][0].tolist() == [-0.75]


@pytest.mark.parametrize(("cut", "kept"), [(0, 3), (3, 2)])
def test_a_recording_that_was_never_closed_is_read_up_to_its_last_whole_record(read, cut, kept):
    data = unity_bytes(count=0)
    assert transitions(read(data[: len(data) - cut])) == PAIRED[:kept]


def test_bytes_after_the_last_record_are_ignored(read):
    data = unity_bytes()
    assert transitions(read(data + data[1:20])) == PAIRED


def test_an_episode_that_was_broken_off_is_counted_but_has_no_return(read):
    described = read(unity_bytes([*TWO_EPISODES, (6, [0], 0, 0), (7, [6], 9, 0)])).describe()
    assert [described[key] for key in ("transitions", "episodes", "returns")] == [4, 3, [1.5, 2]]


def test_episodes_do_not_run_on_from_one_file_of_a_folder_into_the_next(tmp_path):
    (tmp_path / "a.demo").write_bytes(unity_bytes(TWO_EPISODES[:2]))
    (tmp_path / "b.demo").write_bytes(unity_bytes(TWO_EPISODES[3:]))
    (tmp_path / "a.demo.meta").write_text("guid: 1", encoding="utf-8")
    assert transitions(load_demonstrations(str(tmp_path))) == [PAIRED[0], PAIRED[2]]


def test_branches_of_actuators_are_as_wide_as_any_file_of_a_folder_shows(tmp_path):
    for name, action in (("a", [1, 3, 0]), ("b", [1, 0, 2])):
        (tmp_path / f"{name}.demo").write_bytes(unity_bytes([(1, [0, 0, 0], 0, 0), (2, action, 0, 1)]))
    demo = load_demonstrations(str(tmp_path))
    assert demo.spec.actions.branches == (9, 4, 3)
    assert len(demo.fitted_to(replace(CHOICE, actions=ActionSpec(0, (9, 5, 5))), "it").transitions) == 2
    for branches in ((9, 3, 5), (10, 5, 5), (9, 5)):
        with pytest.raises(InputError):
            demo.fitted_to(replace(CHOICE, actions=ActionSpec(0, branches)), "it")


def test_a_folder_of_different_recordings_names_both(tmp_path):
    (tmp_path / "a.demo").write_bytes(unity_bytes())
    (tmp_path / "b.demo").write_bytes(picture_bytes(smooth_picture()))
    with pytest.raises(InputError, match=r"b\.demo has 3x6x8 observations.*a\.demo has 1 observation"):
        load_demonstrations(str(tmp_path))


@pytest.mark.parametrize(("name", "message"), [("", "holds no .demo file"), ("gone.demo", "does not exist")])
def test_a_path_without_recordings_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        load_demonstrations(str(tmp_path / name))


@pytest.mark.parametrize("package", [(2, 0, 1), (3, 0, 0), (4, 1, 0)])
@pytest.mark.parametrize("compressed", [False, True])
def test_an_image_comes_out_channels_first_from_any_package(read, package, compressed):
    picture = np.uint8(smooth_picture() * 255) if compressed else smooth_picture()
    np.testing.assert_array_equal(read(picture_bytes(picture, package)).columns["obs_0"][0], picture)


def test_the_order_of_an_image_that_we_wrote_is_not_guessed(tmp_path):
    misleading = smooth_picture().transpose(1, 2, 0).reshape(3, 6, 8)
    spec = BehaviorSpec((ObservationSpec("camera", (3, 6, 8)),), ActionSpec(0, (2,)))
    path = write_episodes(tmp_path / "a.demo", "Toy", spec, [[([misleading], [], [1])]])
    np.testing.assert_array_equal(load_demonstrations(path).columns["obs_0"][0], misleading)


@pytest.mark.parametrize(("order", "package"), [("hwc", (3, 0, 0)), ("chw", (4, 1, 0))])
def test_the_setting_overrules_the_guess_of_an_images_order(read, order, package):
    smooth = smooth_picture()
    misleading = (
        smooth.reshape(6, 8, 3).transpose(2, 0, 1) if order == "hwc" else smooth.transpose(1, 2, 0).reshape(3, 6, 8)
    )
    with float_image_order(order):
        np.testing.assert_array_equal(read(picture_bytes(misleading, package)).columns["obs_0"][0], misleading)
    assert (read(picture_bytes(misleading, package)).columns["obs_0"][0] != misleading).any()


def test_a_heuristics_actions_are_clipped_to_what_a_policy_can_do(read):
    records = [(0, [0], 0, 0), (1, [4], 0, 0), (2, [-0.5], 0, 0), (3, [-1.5], 0, 1)]
    demo = read(unity_bytes(records, replace(CHOICE, actions=ActionSpec(1)), field="continuous_actions"))
    assert demo.columns["continuous"][demo.transitions, 0].tolist() == [1, -0.5, -1]


def test_a_file_of_ours_without_a_spec_opens_and_one_with_a_wrong_spec_does_not(read):
    assert transitions(read(unity_bytes() + b"Drillyard")) == PAIRED
    other = json.dumps(replace(CHOICE, actions=ActionSpec(2)).to_dict()).encode()
    for text in (other, other[:-9], b"[]"):
        with pytest.raises(InputError, match=r"a\.demo is damaged.*its spec"):
            read(unity_bytes() + text + b"Drillyard")


def test_images_take_the_type_of_the_behaviors_sensor(read):
    floats = read(picture_bytes(smooth_picture()))
    as_bytes = floats.fitted_to(
        replace(floats.spec, observations=(ObservationSpec("camera", (3, 6, 8), "uint8"),)), "it"
    )
    assert as_bytes.columns["obs_0"].dtype == np.uint8
    np.testing.assert_allclose(as_bytes.fitted_to(floats.spec, "it").columns["obs_0"][0], smooth_picture(), atol=0.002)


def test_what_is_written_is_read_back(read, tmp_path):
    write_demo(path := tmp_path / "a name longer than the header has room for, é.demo", read(unity_bytes()))
    assert transitions(read_demo(path)) == PAIRED


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (unity_bytes()[:-5], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n" * 9, "not a Unity demonstration"),
        (bytes(500), "not a Unity demonstration"),
        (unity_bytes(TWO_EPISODES[:1]), "no step to learn from"),
        (unity_bytes([(np.nan, [0], 0, 0), (1, [0], 0, 1)]), "NaN"),
    ],
    ids=["empty", "cut", "text", "zeros", "one record", "nan"],
)
def test_an_unusable_file_is_named_with_the_reason(read, data, message):
    with pytest.raises(InputError, match=rf"a\.demo.*{message}"):
        read(data)


@pytest.mark.parametrize(
    "data",
    [
        varint(2**31) + bytes(99),
        unity_bytes()[:33] + varint(2**33),
        unity_bytes(count=2**31 - 1),
        unity_bytes(spec=replace(CHOICE, actions=ActionSpec(0, (2**31 - 1,)))),
        picture_bytes(np.zeros((3, 6, 8), np.uint8)).replace(b"\x0a\x03\x03\x06\x08", b"\x0a\x03\x7f\x7f\x7f"),
    ],
    ids=["metadata", "header", "count", "branch", "image"],
)
def test_a_size_that_the_file_claims_is_not_allocated(read, data):
    read(unity_bytes())  # Imports and caches are not the file's doing.
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            read(data)
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()


SAMPLES = {
    "vector": unity_bytes(),
    "never closed": unity_bytes(count=0),
    "floats": picture_bytes(smooth_picture()[:, :2, :2]),
    "png": picture_bytes(np.uint8(smooth_picture() * 255)),
}


@pytest.mark.parametrize("kind", ["vector", "png"])
def test_a_closed_file_cut_anywhere_is_refused(read, kind):
    for length in range(len(SAMPLES[kind])):
        with pytest.raises(InputError, match=r"a\.demo"):
            read(SAMPLES[kind][:length])


@pytest.mark.parametrize("kind", SAMPLES)
def test_an_altered_file_is_refused_by_name_or_gives_consistent_steps(read, kind):
    rng, refusals = np.random.default_rng(0), []
    for _ in range(500):
        data = bytearray(SAMPLES[kind])
        for position in rng.integers(len(data), size=rng.integers(1, 4)):
            data[position : position + rng.choice(3, p=[0.05, 0.9, 0.05])] = [
                rng.choice([0, 1, 127, 255, rng.integers(256)])
            ]
        try:
            demo = read(data)
        except InputError as error:
            refusals.append(str(error))
            continue
        assert {len(values) for values in demo.columns.values()} == {len(demo.columns["next"])}
        assert demo.columns["obs_0"].shape[1:] == demo.spec.observations[0].shape
        assert (demo.columns["discrete"] < demo.spec.actions.branches).all()
        assert demo.describe()["transitions"] > 0
    assert 0 < len(refusals) < 500
    assert all("a.demo" in message for message in refusals)


def test_every_real_demonstration_is_read(real_files):
    found = {path.name: read_demo(path).describe() for path in (real_files / "demos").rglob("*.demo")}
    assert all(each["transitions"] > 0 for each in found.values())
    assert found["ExpertBasic.demo"]["mean_return"] == pytest.approx(0.93)
    assert found["testhybridvis.demo"]["observations"][0]["shape"] == [3, 84, 84]
