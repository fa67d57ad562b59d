"""Rao and Scott's (1984) test of independence, with the second-order correction, as an F.

Pearson's statistic over n is X = sum (p - e)^2 / e, where p is a cell's share and e the product of its margins. Give
each cell k = (r - 1)(c - 1) scores for the interactions, uncorrelated and of variance 1. With V the design's covariance
of their means,

    F = X / tr V,  on  d = (tr V)^2 / tr V^2  and  d times the design's degrees of freedom.

R's survey package makes the scores uncorrelated under p. They then grow without bound as a cell empties. The robust
method does so under e, as the null hypothesis has it, and X is then exactly the sum of their squared means.
It also takes off the bias of tr V^2, which for a Wishart V on m degrees of freedom is ((tr V)^2 + tr V^2) / m.
"""

import numpy as np
lazy from scipy.linalg import helmert

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.core.constraints import whitening
from steelyard.numerics.variance.significance import FTest


def interaction_scores(shares: Floats, *, under_null: bool) -> Floats:
    """One row a score and one column a cell, for a table of shares with no empty margin."""
    cells = (_expected(shares) if under_null else shares).ravel()
    contrasts = np.kron(*map(helmert, shares.shape))
    scores = divide(contrasts, cells)
    return whitening(scores @ contrasts.T).T @ scores


def _expected(shares: Floats) -> Floats:
    return np.outer(shares.sum(axis=1), shares.sum(axis=0))


def rao_scott(shares: Floats, covariance: Floats, df: float, *, unbiased: bool) -> FTest:
    expected, trace = _expected(shares), float(covariance.trace())
    first = trace**2 / float((covariance**2).sum())
    if unbiased and df > 1:
        first = (
            float(np.clip(((df + 1) * first - 2) / (df - first), 1, len(covariance)))
            if first < df
            else len(covariance)
        )
    return FTest(float(((shares - expected) ** 2 / expected).sum()) / trace, first, first * max(df, 1))
