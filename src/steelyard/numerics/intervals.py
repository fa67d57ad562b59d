"""From a standard error to an interval."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.special import betaincinv, stdtrit

from steelyard.numerics.arrays import Floats


@dataclass(frozen=True)
class Spread:
    """By domain: the standard error, its degrees of freedom, and the interval's ends less the estimate."""

    se: Floats
    df: Floats
    below: Floats
    above: Floats

    @classmethod
    def symmetric(cls, variance: Floats, df: Floats, confidence: float) -> Spread:
        se = np.sqrt(variance)
        half = student(df, confidence) * se
        return cls(se, df, -half, half)


def student(df: Floats, confidence: float) -> Floats:
    """The multiplier of a two-sided t interval. Fewer than one degree of freedom count as one."""
    return stdtrit(np.clip(df, 1, 1e10), (1 + confidence) / 2)


def logit_limits(share: Floats, spread: Spread) -> tuple[Floats, Floats]:
    """The interval carried to the logit scale and back, so that it stays inside (0, 1)."""
    with np.errstate(all="ignore"):
        odds = (1 - share) / share
        low, high = (
            1 / (1 + odds * np.exp(-end / (share * (1 - share)))) for end in (spread.below, spread.above)
        )
    return low, high


def binomial_limits(share: Floats, size: Floats, confidence: float) -> tuple[Floats, Floats]:
    """Clopper and Pearson's limits for a share of an effective sample size, as Korn and Graubard use them."""
    share, tail = np.clip(share, 0, 1), (1 - confidence) / 2
    hits, misses = share * size, (1 - share) * size
    low = np.where(share > 0, betaincinv(np.maximum(hits, 1e-12), misses + 1, tail), 0.0)
    return low, np.where(share < 1, betaincinv(hits + 1, np.maximum(misses, 1e-12), 1 - tail), 1.0)
