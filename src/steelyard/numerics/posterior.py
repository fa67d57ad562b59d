"""The weighted Dirichlet posterior of Meeden, Almquist and Geyer.

The respondents' shares p of the population are Dirichlet with alpha = n w / N, where N = sum(w). The targets no
longer bind, and the design plays no part.
"""

from collections.abc import Iterator

import numpy as np
lazy from scipy.special import betainc

from steelyard.numerics.arrays import Floats, divide, sums
from steelyard.numerics.estimands import Estimand, Mean, Quantile, Total
from steelyard.numerics.intervals import Spread

DRAWS = 4000
_FEWEST = 200
_WORK = 5e7  # random numbers for one estimate


def draw_weights(weights: Floats, count: int, rng: np.random.Generator) -> Iterator[Floats]:
    """Draws of N p."""
    size = weights.sum()
    alpha = weights * (np.count_nonzero(weights) / size)
    for _ in range(count):
        gammas = rng.standard_gamma(alpha)
        yield gammas * (size / gammas.sum())


def posterior_spread(estimand: Estimand, weights: Floats, value: Floats, confidence: float) -> Spread:
    """In closed form for totals, means (both with a normal interval) and quantiles, and by simulation otherwise."""
    scope, size, count = estimand.scope, weights.sum(), np.count_nonzero(weights)
    df = np.full(scope.count, np.inf)
    if isinstance(estimand, Total):
        own = scope.dot(weights, scope.ones)
        deviation = (estimand.y - scope.by_row(value / size)) * scope.ones
        squares = scope.dot(weights, deviation**2) + np.maximum(size - own, 0) * (value / size) ** 2
        return Spread.symmetric(size * squares / (count + 1), df, confidence)
    if isinstance(estimand, Mean):
        own = scope.dot(weights, scope.ones)
        squares = scope.dot(weights, estimand.influence(weights, value) ** 2)
        return Spread.symmetric(divide(own * squares, count * own / size + 1), df, confidence)

    if isinstance(estimand, Quantile):
        return _quantile_spread(estimand, weights * (count / size), value, confidence)

    # A large sample gets fewer draws. Its posterior is close to normal, so their spread is enough.
    draws = int(np.clip(_WORK / len(weights), _FEWEST, DRAWS))
    values = (
        np.array([estimand.value(w) for w in draw_weights(weights, draws, np.random.default_rng(0))]) - value
    )
    variance = values.var(axis=0, ddof=1)
    if draws < 1000:
        return Spread.symmetric(variance, df, confidence)
    below, above = np.quantile(values, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
    return Spread(np.sqrt(variance), df, below, above)


def _quantile_spread(estimand: Quantile, alpha: Floats, value: Floats, confidence: float) -> Spread:
    """The quantile is at most y when the share at or below y, which is a beta variable, reaches q."""
    ranking, count = estimand.ranking, estimand.scope.count
    running = ranking.running(alpha[ranking.order])
    below = np.maximum(running[1:] - ranking.by_row(running[ranking.starts]), 1e-300)
    above = np.maximum(ranking.by_row(running[ranking.ends]) - running[1:], 1e-300)
    # Far from the quantile the probability is 0 or 1 to within exp(-50), by Hoeffding's bound for a beta.
    gap = below / (below + above) - estimand.share
    reached, near = (gap >= 0) * 1.0, gap * gap * (below + above) < 25
    reached[near] = betainc(above[near], below[near], np.clip(1 - estimand.share, 1e-300, 1 - 1e-16))
    domain = ranking.by_row(np.arange(count))
    reached[np.diff(domain, append=count) > 0] = 1
    chance = np.where(np.diff(domain, prepend=-1) > 0, reached, np.maximum(np.diff(reached, prepend=0), 0))
    deviation = ranking.y - value[domain]
    mean, square = (sums(domain, chance * deviation**power, count) for power in (1, 2))
    weights = np.zeros(len(alpha))
    weights[ranking.order] = chance
    low, high = (ranking.quantile(weights, (1 + side * confidence) / 2) - value for side in (-1, 1))
    return Spread(np.sqrt(np.maximum(square - mean**2, 0)), np.full(count, np.inf), low, high)
