"""Images: both layouts, the order of floats, and PNG planes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from drillyard.envs.unity.sensors import ImageConventions, MalformedError, SensorDecoder, parse_version
from drillyard.errors import InputError
from drillyard.specs import ObservationSpec
from tests.envs.unity.wire import CHANNELS_FIRST, CHANNELS_LAST, floats, pngs

PLANES = np.random.default_rng(0).integers(1, 256, (12, 4, 5), np.uint8)
RGB = PLANES[:3]
IMAGE = (RGB / 255).astype(np.float32)
INTERLEAVED = np.moveaxis(IMAGE, 0, 2)


def decode(observation, package="4.0.0", **conventions):
    blob = observation.SerializeToString()
    decoder = SensorDecoder(blob, ImageConventions(parse_version(package), **conventions))
    (values,) = decoder.decode([blob])
    assert (values.shape, values.dtype.name) == (decoder.spec.shape, decoder.spec.dtype)
    return values


def flat(*levels):
    return np.broadcast_to(np.uint8(levels)[:, None, None], (len(levels), 4, 5))


@pytest.mark.parametrize("package", ["2.0.1", "4.0.0", ""])
@pytest.mark.parametrize(
    ("shape", "labels"),
    [((4, 5, 3), CHANNELS_LAST), ((3, 4, 5), CHANNELS_FIRST), ((4, 5, 3), ()), ((3, 4, 5), (0, 0, 0))],
)
def test_a_png_in_either_layout_comes_out_as_the_same_bytes(shape, labels, package):
    assert_array_equal(decode(pngs(RGB, shape, labels), package), RGB, strict=True)


@pytest.mark.parametrize(
    ("package", "shape", "labels", "sent"),
    [
        ("2.0.1", (4, 5, 3), CHANNELS_LAST, INTERLEAVED),
        ("2.3.0-exp.3", (4, 5, 3), (), INTERLEAVED),
        ("3.0.0-exp.1", (3, 4, 5), CHANNELS_FIRST, INTERLEAVED),
        ("3.0.0", (3, 4, 5), (), INTERLEAVED),
        ("4.0.0", (3, 4, 5), CHANNELS_FIRST, INTERLEAVED),
        ("4.0.1", (3, 4, 5), CHANNELS_FIRST, IMAGE),
        ("4.1.0", (3, 4, 5), (), IMAGE),
    ],
)
def test_float_images_are_read_in_the_order_that_their_package_sends(package, shape, labels, sent):
    assert_array_equal(decode(floats(sent, shape, labels), package), IMAGE)


@pytest.mark.parametrize(("package", "order", "sent"), [("4.0.0", "chw", IMAGE), ("4.1.0", "hwc", INTERLEAVED)])
def test_the_float_order_can_be_overridden(package, order, sent):
    assert_array_equal(decode(floats(sent, (3, 4, 5), CHANNELS_FIRST), package, float_order=order), IMAGE)


def board(seed):
    """One kind of thing in each cell: a few blocks or walls, and scattered points."""
    rng = np.random.default_rng(seed)
    channels, height, width = rng.integers([2, 5, 5], [9, 21, 21])
    kinds = np.where(rng.random((height, width)) < rng.random() / 5, rng.integers(channels, size=(height, width)), -1)
    for _ in range(rng.integers(4)):
        (top, bottom), (left, right) = np.sort(rng.integers(height, size=2)), np.sort(rng.integers(width, size=2))
        kinds[top : bottom + 1, left : right + 1] = rng.integers(channels)
    return np.float32(kinds == np.arange(channels)[:, None, None])


def test_a_picture_that_is_clearly_channels_first_overrules_its_package_but_not_the_flag():
    image = np.zeros((6, 10, 10), np.float32)
    image[1, :4, 3:8] = image[0, 9, 5] = 1
    sent = floats(image, labels=CHANNELS_FIRST)
    assert_array_equal(decode(sent, "4.0.0"), image)
    assert_array_equal(decode(sent, "4.0.0", float_order="hwc"), np.moveaxis(image.reshape(10, 10, 6), 2, 0))


def with_alike_channels():
    rng = np.random.default_rng(0)
    floor = np.repeat([0.3 + 0.4 * ((np.indices((84, 84)) // 7).sum(0) % 2)], 3, 0)
    floor[:, 10:13, 10:13] = np.reshape([0, 0, 1], (3, 1, 1))
    yield floor
    for _ in range(100):
        yield np.repeat(rng.random((1, 9, 9)) < 0.3, 16, 0)  # A history that is filled with its first frame.
        maze = np.repeat(rng.random((1, 6, 6)) < 0.3, 3, 0)
        maze[:, rng.integers(6), rng.integers(6)] = 0, 0, 1
        yield maze


def test_pictures_that_come_as_their_package_sends_them_are_not_overruled():
    corner = np.zeros((3, 8, 8))
    corner[:2, 0, 0] = 1
    for image in map(np.float32, [corner, *map(board, range(500)), *with_alike_channels()]):
        assert_array_equal(decode(floats(np.moveaxis(image, 0, 2), image.shape, CHANNELS_FIRST), "4.0.0"), image)


def test_float_images_become_bytes_on_request_if_they_lie_in_the_unit_range():
    assert_array_equal(decode(floats(IMAGE, labels=CHANNELS_FIRST), "4.1.0", floats_as_bytes=True), RGB, strict=True)
    assert decode(floats([-3, 9]), floats_as_bytes=True).tolist() == [-3, 9]
    with pytest.raises(InputError, match="keeps only 0 to 1"):
        decode(floats(IMAGE + 1, labels=CHANNELS_FIRST), floats_as_bytes=True)


@pytest.mark.parametrize(
    ("planes", "mapping", "expected"),
    [
        (flat(10, 20, 62), (), flat(31)),
        (PLANES[:6], (), PLANES[:5]),
        (flat(10, 20, 60, 1, 2, 3), (0, 0, 0, 1, 1, 1), flat(30, 2)),
        (PLANES[:6], (0, 1, -1, 2, 3, -1), PLANES[[0, 1, 3, 4]]),
        (RGB, (2, 0, 1), PLANES[[1, 2, 0]]),
    ],
    ids=["grey", "five channels", "stacked grey", "stacked and padded", "reordered"],
)
def test_planes_are_dropped_averaged_and_ordered_by_the_mapping(planes, mapping, expected):
    assert_array_equal(decode(pngs(planes, expected.shape, CHANNELS_FIRST, mapping)), expected)


def test_a_blank_frame_that_is_sent_as_too_few_files_is_filled_in():
    planes, mapping = np.concatenate([flat(0, 0, 0), PLANES[:6]]), (0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1)
    expected = np.concatenate([flat(0, 0, 0, 0), PLANES[:4]])
    assert_array_equal(decode(pngs(planes, (8, 4, 5), CHANNELS_FIRST, mapping), "3.0.0"), expected)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (pngs(RGB, (3, 5, 4), CHANNELS_FIRST), r"sent a \(4, 5\) PNG"),
        (pngs(RGB, (6, 4, 5), CHANNELS_FIRST), "3 planes where 6 are needed"),
        (pngs(RGB, (3, 4, 5), CHANNELS_FIRST, (0, 0, 2)), "does not cover its 3 channels"),
        (pngs(RGB, (60,)), "is not an image"),
        (floats([1], shape=(1, 1, 1, 1)), "has the shape"),
        (floats([1], shape=(-1,)), "has the shape"),
    ],
)
def test_an_observation_that_contradicts_itself_is_refused(observation, message):
    with pytest.raises(MalformedError, match=message):
        decode(observation)


def test_a_png_that_is_cut_anywhere_is_refused():
    observation = pngs(RGB, (3, 4, 5), CHANNELS_FIRST)
    while observation.compressed_data:
        observation.compressed_data = observation.compressed_data[:-1]
        with pytest.raises(MalformedError, match="PNG"):
            decode(observation)


def test_a_sensor_keeps_its_name_and_is_known_as_a_goal():
    blob = floats([0, 1], name="order", observation_type=1).SerializeToString()
    assert SensorDecoder(blob, ImageConventions()).spec == ObservationSpec("order", (2,), is_goal=True)
