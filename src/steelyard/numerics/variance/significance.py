"""P-values of single estimates, and Wald's test of several.

An estimate's p-value inverts its interval. Where the limits are not symmetric, the one on the side of the null value
sets the scale. So p is under 1 less the confidence level exactly when the interval leaves the null value out.
"""

from dataclasses import dataclass

import numpy as np
lazy from scipy.special import chdtrc, fdtrc

from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.core.constraints import whitening
from steelyard.numerics.estimands.intervals import student

_MOST_RECOVERED = 2  # beyond this times a test's degrees of freedom, the design's clusters play no part in it


def f_tail(statistic: Floats | float, first: Floats | float, second: Floats | float) -> Floats:
    """The chance that F exceeds the statistic. Its second degrees of freedom may be infinite."""
    return np.where(np.isinf(second), chdtrc(first, first * statistic), fdtrc(first, second, statistic))


def t_statistics(distance: Floats, reach: Floats, df: Floats, confidence: float) -> Floats:
    """|t|, from the estimate's distances to the null value and to its limit on that side."""
    with np.errstate(all="ignore"):
        return np.where(distance == 0, 0 * reach, student(df, confidence) * np.abs(distance / reach))


def p_values(t: Floats, df: Floats) -> Floats:
    """Two-sided. As for an interval, fewer than one degree of freedom count as one."""
    return f_tail(t**2, 1, np.maximum(df, 1))


@dataclass(frozen=True)
class FTest:
    statistic: float = np.nan
    df1: float = np.nan
    df2: float = np.nan

    @property
    def p_value(self) -> float:
        return float(f_tail(self.statistic, self.df1, self.df2))


def joint_df(of_wishart: float, of_design: float, q: int) -> float:
    """The degrees of freedom for Hotelling's test of q estimates, from those that match their covariance's variance.

    For samples of clusters only. A large cluster swells the estimates along with their covariance, so unequal clusters
    cost less than that match says: with 30, its 5% test rejects 1 to 3%. So only (q + 1) / 2q of the loss against the
    design counts. That share and its limit were chosen by simulation, for q from 2 to 8. benchmarks/rejections.py
    checks them on other samples.
    """
    share, most = (q + 1) / (2 * q), min(max(of_design, 1), _MOST_RECOVERED * of_wishart)
    return 1 / (share / of_wishart + (1 - share) / most)


def wald(estimates: Floats, covariance: Floats, df: float, *, hotelling: bool) -> FTest | None:
    """The test that q estimates are all 0, or None if the covariance has too few degrees of freedom for so many.

    With W the Wald statistic, F = W / q on q and df. With `hotelling`, the covariance is taken as Wishart on df, so
    that F = W (df - q + 1) / (q df) on q and df - q + 1.
    """
    basis, q = whitening(covariance), len(estimates)
    second = df - q + 1 if hotelling else df
    if basis.shape[1] < q or second <= 0:
        return None
    statistic = float(((estimates @ basis) ** 2).mean())
    return FTest(statistic * second / df if hotelling else statistic, q, second)
