"""From a spread to limits, on the scale that suits the estimand: Woodruff's for a quantile, bounded for a share."""

import numpy as np

from steelyard.numerics.arrays import Floats, Mask, divide
from steelyard.numerics.estimands import Estimand, Gini, Proportion, Quantile
from steelyard.numerics.intervals import Spread, binomial_limits, logit_limits, student


def limits(
    estimand: Estimand,
    value: Floats,
    centre: Floats,
    spread: Spread,
    weights: Floats,
    method: str,
    confidence: float,
    exact: Mask,
) -> tuple[Floats, Floats, Floats]:
    """The standard error and the limits. `centre` is the value that `spread` belongs to, and `exact` marks a census."""
    lower, upper = centre + spread.below, centre + spread.above
    if isinstance(estimand, Quantile) and method != "posterior":
        if method == "robust":
            lower, upper = _quantile_shares(estimand, centre, spread, weights, confidence, exact)
        # Where calibration fixes the share at or below the estimate, the quantile lies before the next value.
        fixed = (spread.se == 0) & ~exact
        upper = np.where(fixed, centre + 1e-9, upper)
        lower, upper = (estimand.ranking.quantile(weights, share) for share in (lower, upper))
        lower, upper = np.minimum(lower, value), np.maximum(upper, value)
        return (upper - lower) / (2 * student(spread.df, confidence)), lower, upper
    if isinstance(estimand, Proportion):
        if method not in ("posterior", "robust"):
            lower, upper = logit_limits(value, spread)
        edge = ((value <= 1e-12) | (value >= 1 - 1e-12)) & ~exact
        binomial = edge | ((spread.se > 0) & (method == "robust"))
        size = np.where(edge, _kish(estimand, weights), _effective(value, spread, confidence))
        low, high = binomial_limits(value, size, confidence)
        flat = (spread.se < 1e-12) & ~edge
        lower, upper = (
            np.where(flat, value, np.where(binomial, b, a)) for a, b in ((lower, low), (upper, high))
        )
    elif not isinstance(estimand, Gini):
        return spread.se.copy(), value + spread.below, value + spread.above
    return spread.se.copy(), np.clip(lower, 0, 1), np.clip(upper, 0, 1)


def _kish(estimand: Estimand, weights: Floats) -> Floats:
    scope = estimand.scope
    return divide(scope.dot(weights, scope.ones) ** 2, scope.dot(weights**2, scope.ones))


def _effective(share: Floats, spread: Spread, confidence: float) -> Floats:
    """The size of a binomial sample with this standard error, less an allowance for its degrees of freedom."""
    allowance = (student(np.full(1, np.inf), confidence) / student(spread.df, confidence)) ** 2
    return divide(np.abs(share * (1 - share)), spread.se**2) * allowance


def _quantile_shares(
    estimand: Quantile, below: Floats, spread: Spread, weights: Floats, confidence: float, exact: Mask
) -> tuple[Floats, Floats]:
    """The shares whose quantiles are the limits: centred on the share asked for, which ties do not move."""
    share = estimand.share
    size = np.where(
        (below < 1 - 1e-12) & (spread.se > 0), _effective(below, spread, confidence), _kish(estimand, weights)
    )
    low, high = binomial_limits(np.full(len(size), share), size, confidence)
    known = exact | ((spread.se == 0) & (below < 1 - 1e-12))
    return np.where(known, share, low), np.where(known, share, high)
