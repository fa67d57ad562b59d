"""The weighted Dirichlet posterior of Meeden, Almquist and Geyer.

The respondents' shares p of the population are Dirichlet with alpha = n w / N, where N = sum(w). The targets no
longer bind, and the design plays no part.
"""

from collections.abc import Iterator

import numpy as np

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.estimand import Estimand, Influence
from steelyard.numerics.estimands.intervals import Spread
from steelyard.numerics.variance.linearization import Linearization
from steelyard.numerics.variance.stages import Design, Stage
from steelyard.numerics.weighting.derivative import Derivative

DRAWS = 4000
# A large sample gets fewer draws. Its posterior is close to normal, so their variance is enough.
_FEWEST, _ENOUGH_FOR_TAILS = 200, 1000
_WORK = 5e7  # random numbers for one estimate


def draw_weights(weights: Floats, count: int, rng: np.random.Generator) -> Iterator[Floats]:
    """Draws of N p."""
    size = weights.sum()
    alpha = weights * (np.count_nonzero(weights) / size)
    for _ in range(count):
        gammas = rng.standard_gamma(alpha)
        yield gammas * (size / gammas.sum())


def posterior_spread(estimand: Estimand, weights: Floats, value: Floats, confidence: float) -> Spread:
    """The estimand's closed form, or else a simulation."""
    if (spread := estimand.posterior(weights, value, confidence)) is not None:
        return spread
    draws = int(np.clip(_WORK / len(weights), _FEWEST, DRAWS))
    deviations = (
        np.array([estimand.value(w) for w in draw_weights(weights, draws, np.random.default_rng(0))]) - value
    )
    variance = deviations.var(axis=0, ddof=1)
    if draws < _ENOUGH_FOR_TAILS:
        return Spread.normal(variance, confidence)
    below, above = np.quantile(deviations, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
    return Spread(np.sqrt(variance), np.full(len(value), np.inf), below, above)


def with_imputation(
    spread: Spread, linearization: Linearization, influence: Influence, domains: Domains
) -> Spread:
    """The spread, stretched by what imputing adds to the variance of independent draws of the respondents."""
    rows = len(linearization.weights)
    draws = Design(
        (Stage(None, np.zeros(rows, np.intp), np.array([float(rows)]), np.zeros(1), np.ones(1)),), None
    )
    steps = [
        Derivative.of_scaling(step.gain) if step.errors is None and not step.passed else step
        for step in linearization.steps
    ]
    independent = Linearization(draws, linearization.incoming[0], steps, None)
    imputed, observed = (
        independent.scores(each, domains).variance for each in (influence, Influence(influence.weight))
    )
    stretch = np.sqrt(1 + divide(np.maximum(imputed - observed, 0), spread.se**2))
    return Spread(stretch * spread.se, spread.df, stretch * spread.below, stretch * spread.above)


def posterior_response(weights: Floats, influence: Floats) -> Floats:
    """The covariance of each drawn weight with the sum of the drawn weights times `influence`."""
    size = weights.sum()
    return weights * (influence - weights @ influence / size) * size / (np.count_nonzero(weights) + 1)
