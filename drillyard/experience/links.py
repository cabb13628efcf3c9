"""Walks along `next` links, over all rows at once. A link of -1 leads nowhere."""

import numpy as np


def accumulate(values: np.ndarray, weights: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Solves x[i] = values[i] + weights[i] * x[links[i]] in float64, where x is 0 beyond a missing link.

    Each pass doubles the distance that every row has summed, so chains of length T take log2(T) passes.
    """
    totals = np.array(values, np.float64)
    weights = np.array(np.broadcast_to(weights, totals.shape), np.float64)
    links = links.copy()
    while len(rows := np.flatnonzero(links >= 0)):
        ahead = links[rows]
        totals[rows] += weights[rows] * totals[ahead]
        weights[rows] *= weights[ahead]
        links[rows] = links[ahead]
    return totals


def reverse(links: np.ndarray) -> np.ndarray:
    """For each row, the one that links to it."""
    previous = np.full(len(links), -1)
    rows = np.flatnonzero(links >= 0)
    previous[links[rows]] = rows
    return previous


def follow(links: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """[starts, length]: each start and the rows after it, then -1 from where its chain ends."""
    rows = np.empty((len(starts), length), np.int64)
    rows[:, 0] = starts
    for position in range(1, length):
        rows[:, position] = np.where(rows[:, position - 1] >= 0, links[rows[:, position - 1]], -1)
    return rows


def cut_sequences(links: np.ndarray, length: int) -> np.ndarray:
    """[sequences, length]: every transition once, in its agent's order, padded at the end with -1."""
    position = accumulate(np.ones(len(links)), np.ones(()), reverse(links)).astype(np.int64) - 1
    rows = follow(links, np.flatnonzero((links >= 0) & (position % length == 0)), length)
    return np.where((rows >= 0) & (links[rows] >= 0), rows, -1)
