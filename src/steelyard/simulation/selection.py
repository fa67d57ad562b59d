"""Selecting units without replacement.

In proportion to a size x, a unit's inclusion probability is n x / sum(x). Units for which that reaches 1 are taken
with certainty, and the rest share what is left of n (Tillé 2006). They are drawn by systematic sampling from a list
in random order (Hartley and Rao 1962).

In Poisson sampling, a unit is drawn if its random number lies less than its probability beyond a starting point, on a
circle of length 1. If the numbers are permanent, samples from one starting point overlap as far as their
probabilities allow, and moving it rotates them (Brewer, Early and Joyce 1972).
"""

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, Mask

_CERTAIN = 1 - 1e-12  # a probability that is 1 but for rounding
_BISECTIONS = 80  # enough to reach the last digit of a sampling rate
_ROUNDING = 1e-9  # an allocation this little below a whole number is that number


def inclusion_probabilities(sizes: Floats, count: int) -> Floats:
    """Probabilities that sum to `count`, in proportion to size except where that would exceed 1."""
    certain = np.zeros(len(sizes), bool)
    while not certain.all():
        probability = sizes * (count - certain.sum()) / sizes[~certain].sum()
        if not (more := ~certain & (probability > _CERTAIN)).any():
            return np.where(certain, 1.0, probability)
        certain |= more
    return np.ones(len(sizes))


def allocate(count: int, available: Floats, sizes: Floats) -> Ints:
    """Share a sample among strata in proportion to their sizes, with at least two units in each that has two."""
    least, low, high = np.minimum(available, 2), 0.0, float((available / sizes).max())
    for _ in range(_BISECTIONS):
        rate = (low + high) / 2
        low, high = (rate, high) if np.clip(rate * sizes, least, available).sum() < count else (low, rate)
    exact = np.clip(high * sizes, least, available)
    drawn = np.floor(exact + _ROUNDING).astype(int)
    largest_remainders = np.argsort(drawn - exact, kind="stable")
    drawn[largest_remainders[: count - drawn.sum()]] += 1
    return drawn


def poisson(probability: Floats, numbers: Floats, start: float) -> Mask:
    """The units of the Poisson sample that these random numbers give."""
    return ((numbers - start) % 1 < probability) | (probability == 1)


def select(probability: Floats, rng: np.random.Generator) -> Ints:
    """A sample with these inclusion probabilities: simple random, or systematic from a shuffled list."""
    count = round(float(probability.sum()))
    if probability.min() == probability.max():
        return rng.choice(len(probability), count, replace=False)
    order = rng.permutation(len(probability))
    cumulative, points = np.cumsum(probability[order]), rng.random() + np.arange(count)
    return order[np.searchsorted(cumulative[:-1], points, side="right")]
