import numpy as np
import pytest

from drillyard.experience.chunk import accumulate, cut_sequences, follow, reverse


def random_chains(rng, rows):
    links = np.full(rows, -1)
    for chain in np.split(rng.permutation(rows), np.sort(rng.integers(rows, size=4))):
        links[chain[:-1]] = chain[1:]
    return links


def test_accumulate_matches_a_worked_example():
    totals = accumulate(np.array([1.0, 10, 2, 4]), np.array([0.5, 9, 0.25, 9]), np.array([2, -1, 3, -1]))
    assert totals.tolist() == [1 + 0.5 * (2 + 0.25 * 4), 10, 2 + 0.25 * 4, 4]


@pytest.mark.parametrize("seed", range(10))
def test_accumulate_matches_recursion_on_random_chains(seed):
    rng = np.random.default_rng(seed)
    links, values, weights = random_chains(rng, 150), rng.normal(size=(150, 2)), rng.random((150, 2))

    def slow(row):
        return values[row] + (weights[row] * slow(links[row]) if links[row] >= 0 else 0)

    np.testing.assert_allclose(accumulate(values, weights, links), [slow(row) for row in range(150)], atol=1e-12)


def test_reverse_and_follow_walk_the_same_chains():
    links = np.array([2, -1, 3, -1])
    assert reverse(links).tolist() == [-1, -1, 0, 2]
    assert follow(links, np.array([0, 1]), 4).tolist() == [[0, 2, 3, -1], [1, -1, -1, -1]]


@pytest.mark.parametrize("seed", range(10))
def test_sequences_hold_every_transition_once_in_order_and_pad_at_the_end(seed):
    rng = np.random.default_rng(seed)
    links, length = random_chains(rng, 60), int(rng.integers(1, 9))
    sequences = cut_sequences(links, length)
    assert sorted(sequences[sequences >= 0]) == np.flatnonzero(links >= 0).tolist()
    for sequence in sequences:
        real = sequence[sequence >= 0]
        assert (sequence[: len(real)] == real).all()
        assert (links[real[:-1]] == real[1:]).all()
        assert len(real) == length or links[links[real[-1]]] < 0
