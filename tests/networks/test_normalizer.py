import numpy as np
import pytest
import torch

from drillyard.networks.normalizer import Moments, Normalizer
from tests.networks.actors import make_actor, observe, sensor


def test_moments_of_uneven_batches_equal_those_of_all_values():
    values = np.random.default_rng(0).normal((0, 5, -300), (1, 1e-3, 40), (9000, 3)).astype(np.float32)
    normalizer = Normalizer((3,), clip=5)
    for batch in np.split(values, [30, 30, 33, 4000]):
        normalizer.update(batch)
    moments, exact = normalizer.moments, values.astype(np.float64)
    assert moments.count.tolist() == [9000] * 3
    np.testing.assert_allclose(moments.mean, exact.mean(0), rtol=1e-11)
    np.testing.assert_allclose(moments.squares / 9000, exact.var(0), rtol=1e-9)


def test_small_changes_around_1800_come_out_at_unit_scale():
    values = np.random.default_rng(0).normal(1800, 0.5, (4000, 1)).astype(np.float32)
    normalizer = Normalizer((1,), clip=5)
    for batch in np.split(values, 400):
        normalizer.update(batch)
    normalized = normalizer(torch.from_numpy(values))
    assert normalized.mean().item() == pytest.approx(0, abs=1e-3)
    assert normalized.std().item() == pytest.approx(1, abs=1e-2)


def normalized(values, batch):
    normalizer = Normalizer(values.shape[1:], clip=5)
    for start in range(0, len(values), batch):
        normalizer.update(values[start : start + batch])
    return normalizer(torch.from_numpy(values)).numpy()


@pytest.mark.parametrize("scale", [1e-2, 1e-4, 1e-7])
def test_small_inputs_come_out_at_unit_scale(scale):
    values = np.random.default_rng(0).normal(0, scale, (300, 2)).astype(np.float32)
    assert normalized(values, 100).std(0) == pytest.approx(1, abs=1e-3)


def test_the_rounding_of_a_constant_is_not_magnified():
    values = np.float32(0.5) + np.spacing(np.float32(0.5)) * np.random.default_rng(0).integers(2, size=(300, 1))
    assert np.abs(normalized(values.astype(np.float32), 100)).max() < 0.15


@pytest.mark.parametrize("batch", [8, 256, 3000])
@pytest.mark.parametrize(("scale", "outlier"), [(1, 1e4), (1, -3e38), (1e-4, 1)])
@pytest.mark.parametrize(
    "rows", [slice(2, 3), slice(2000, 2001), slice(2000, 2008)], ids=["first", "late", "all agents"]
)
def test_an_outlier_leaves_the_scale_of_the_other_values(batch, scale, outlier, rows):
    values = np.random.default_rng(0).uniform(-scale, scale, (3000, 2)).astype(np.float32)
    values[rows, 0] = outlier
    others = np.delete(normalized(values, batch), rows, 0)
    assert others.std(0) == pytest.approx(1, abs=0.15)
    assert others.mean(0) == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("start", [0, 64, 200])
def test_an_outlier_that_many_agents_see_at_once_among_their_first_steps_is_one_too(start):
    values = np.random.default_rng(0).uniform(-1, 1, (20_000, 1)).astype(np.float32)
    values[start : start + 16] = 1e4
    assert normalized(values, 128)[300:].std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("agents", [1, 8, 512])
@pytest.mark.parametrize("step", [0, 1, 2, 5, 1000])
def test_an_outlier_that_fills_a_whole_batch_is_one_too(agents, step):
    values = np.random.default_rng(0).uniform(-1, 1, (4000 * min(agents, 2), agents)).astype(np.float32)
    values[step] = 1e20
    others = np.delete(normalized(values.reshape(-1, 1), agents).reshape(values.shape), step, 0)
    assert others.std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("agents", [8, 512])
def test_a_late_outlier_does_not_flatten_the_other_values_even_for_one_step(agents):
    values = np.random.default_rng(0).normal(size=(1000 * agents, 1)).astype(np.float32)
    normalizer = Normalizer((1,), clip=5)
    for batch in [*np.split(values, 10), np.full((agents, 1), 1e20, np.float32), *np.split(values[: 8 * agents], 8)]:
        normalizer.update(batch)
        assert normalizer.moments.std == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("batch", "batches"), [(1, 256), (64, 5), (2048, 5)])
@pytest.mark.parametrize(("shift", "scale"), [(1000, 1), (0, 1000)])
def test_a_new_range_counts_in_full_within_a_few_batches_however_long_the_history(batch, batches, shift, scale):
    rng, normalizer = np.random.default_rng(0), Normalizer((1,), clip=5)
    values = [*rng.normal(size=(5, 20_000, 1)), *rng.normal(shift, scale, (batches, batch, 1))]
    for each in values:
        normalizer.update(each)
    assert normalizer.moments.mean == pytest.approx(np.concatenate(values).mean())
    assert normalizer.moments.std == pytest.approx(np.concatenate(values).std())


def test_a_journal_gets_each_value_once_and_loading_ends_a_revision():
    normalizer, other = Normalizer((1,), clip=5), Normalizer((1,), clip=5)
    normalizer.moments.journal = Moments((1,))
    for value in (1.0, 2.0, 3.0):
        normalizer.update(np.full((4, 1), value))
    assert (normalizer.moments.journal.count, normalizer.moments.journal.mean) == (12, 2)
    other.update(np.full((4, 1), 5.0))
    normalizer.load_state_dict(other.state_dict())
    normalizer.update(np.full((4, 1), 7.0))
    assert (normalizer.moments.count, normalizer.moments.mean) == (8, 6)


def test_large_values_that_are_rare_but_keep_coming_set_the_scale():
    values = 1000 * (np.random.default_rng(0).random((40_000, 1)) < 0.1).astype(np.float32)
    assert normalized(values, 256).std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("batch", [8, 1000])
def test_a_range_that_really_grows_is_followed(batch):
    values = np.random.default_rng(0).normal(size=(6000, 1)).astype(np.float32)
    values[3000:] *= 1000
    assert normalized(values, batch)[3000:].std() == pytest.approx(2**0.5, rel=0.1)


def test_a_count_past_32_bits_stays_exact_and_still_moves_the_mean():
    moments = Moments((1,))
    moments.merge(2**31 - 1, np.array([0.0]), np.array([4.0 * 2**31]))
    moments.update(np.ones((3, 1), np.float32))
    assert moments.count.tolist() == [2**31 + 2]
    assert moments.mean[0] == pytest.approx(3 / 2**31)
    assert moments.std[0] == pytest.approx(2)


def test_an_entry_that_never_changed_becomes_zero_and_an_outlier_is_clipped():
    normalizer = Normalizer((1,), clip=2.5)
    normalizer.update(np.full((1000, 1), 7, np.float32))
    assert normalizer(torch.tensor([[7.0], [1e30], [-1e30]])).flatten().tolist() == [0, 2.5, -2.5]


def test_a_loaded_normalizer_is_the_saved_one_and_does_not_share_its_arrays():
    saved, loaded = Normalizer((2,), clip=5), Normalizer((2,), clip=5)
    saved.update(np.random.default_rng(0).normal(1800, 3, (100, 2)))
    saved.moments.count += 2**40
    saved.refresh()
    saved.update(np.full((1, 2), 1800.0))
    loaded.load_state_dict(saved.state_dict())
    for name in ("count", "mean", "squares"):
        np.testing.assert_array_equal(getattr(loaded.moments, name), getattr(saved.moments, name), strict=True)
        assert not np.shares_memory(getattr(loaded.moments, name), getattr(saved.moments, name))
    values = torch.tensor([[1799.0, 1802.0]])
    assert torch.equal(loaded(values), saved(values))


def test_only_vectors_are_normalized_and_bytes_become_fractions():
    sensors = [sensor(3), sensor(4, 2), sensor(1, 5, 5)]
    actor = make_actor(sensors, normalize=True, vis_encode_type="match3")
    raw = [torch.from_numpy(values) for values in observe(sensors, 4, np.random.default_rng(1))]
    raw[2][0, 0, 0, :3] = torch.tensor([0, 51, 255])
    vector, entities, image = actor.preprocessor(raw)
    assert not torch.allclose(vector, raw[0])
    assert torch.equal(entities, raw[1])
    assert image[0, 0, 0, :3].tolist() == pytest.approx([0, 0.2, 1])


def test_seeding_leaves_a_normalizer_with_history_alone():
    preprocessor = make_actor([sensor(3)], normalize=True).preprocessor
    before = preprocessor.state_dict()
    preprocessor.set_provisional([np.full((4, 3), 1000, np.float32)])
    torch.testing.assert_close(preprocessor.state_dict(), before, rtol=0, atol=0)


def test_small_batches_after_a_large_one_are_recounted_only_a_few_times(monkeypatch):
    normalizer, rng, counted = Normalizer((3,), 5), np.random.default_rng(0), []
    batches = [rng.normal(2, 3, (rows, 3)).astype(np.float32) for rows in (1000, *[20] * 250)]
    update = Moments.update
    monkeypatch.setattr(Moments, "update", lambda self, values: (counted.append(len(values)), update(self, values)))
    for batch in batches:
        normalizer.update(batch)
    assert sum(counted) < 5 * 6000
    assert normalizer.moments.count.tolist() == [6000] * 3
    np.testing.assert_allclose(normalizer.moments.std, np.concatenate(batches).std(0), rtol=1e-4)
