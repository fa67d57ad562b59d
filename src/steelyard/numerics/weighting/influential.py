"""How far to treat influential units.

A respondent's conditional bias is B = (w - 1) r, where r is its residual: what its being in the sample adds to the
error of the total (Beaumont, Haziza and Ruiz-Gazen, 2013). Any B beyond a threshold c, on either side, is cut to c.
The unit still counts in full for itself, so its value becomes y - (B - c) / w, the form of Dalén and Tambay.

The threshold is 0.4 S, where S^2 is the sum of (w - 1)^2 sigma^2 s^2: the variance that the total would have without
outliers. S grows with the sample and B does not, so a large, well-behaved sample is left as it is. The 0.4 was chosen
on the populations of benchmarks/winsorize.py. Two guards raise the threshold where large residuals are many, and so
are no accident of the sample: at most the root of n units are treated, and the net cut is at most 1.5 times the
largest B.

A domain has its own threshold, for the units that are outliers within it. These are raised together until their cuts
add little bias to the overall total.
"""

from collections.abc import Callable

import numpy as np
lazy from scipy.optimize import brentq

from steelyard.numerics.core.arrays import Floats, Ints, Mask, divide, sums
from steelyard.numerics.weighting.huber import NORMAL_MAD

THRESHOLD = 0.4
MOST_CUT = 1.5
OUTLYING = 2.5  # standard deviations from which a unit may be treated for the sake of its domain
DOMAINS_BIAS = 0.5  # times S: the net cut up to which the domains may take the overall total
ENOUGH = 10  # respondents, for a domain to have its own level and spread


def excess(bias: Floats, threshold: Floats | float) -> Floats:
    return bias - np.clip(bias, -threshold, threshold)


def overall_threshold(bias: Floats, spread: Floats) -> float:
    """`spread` holds each unit's (w - 1) sigma s."""
    sizes, threshold = np.abs(bias), THRESHOLD * np.linalg.norm(spread)
    beyond, most = bias[sizes > threshold], int(np.count_nonzero(spread) ** 0.5)
    if len(beyond) > most:
        threshold = np.sort(np.abs(beyond))[-most - 1]
    return _raised(lambda c: excess(beyond, c).sum(), float(threshold), sizes.max(), MOST_CUT * sizes.max())


def with_domains(
    residuals: Floats, others: Floats, deviation: Floats, domain: Ints, overall: Floats, present: Mask
) -> Floats:
    """Each unit's cut: its domain's, or the `overall` one if that is greater. `others` is w - 1."""
    domain = np.where(present, domain, domain.max() + 1)  # blanks are no part of a domain's median
    counts, standard = sums(domain, None, 0), divide(residuals, deviation)
    own = counts >= ENOUGH
    standard -= (_medians(standard, domain, counts) * own)[domain]
    ratios = NORMAL_MAD * _medians(np.abs(standard), domain, counts)
    # A domain's residuals are never taken to be smaller than the rest's: they may be few, or tied.
    spread = others * deviation * np.where(own, np.maximum(ratios, 1), 1)[domain]
    bias = others * deviation * standard
    threshold = np.maximum(THRESHOLD * np.sqrt(sums(domain, spread**2, 0))[domain], OUTLYING * spread)
    beyond = np.flatnonzero((np.abs(bias) > threshold) & (bias * residuals > 0))
    if not len(beyond):
        return overall
    bias, threshold, already = bias[beyond], threshold[beyond], overall[beyond]

    def cuts(factor: float) -> Floats:
        found = excess(bias, factor * threshold)
        return np.where(np.abs(found) > np.abs(already), found, already)

    limit = max(DOMAINS_BIAS * float(np.linalg.norm(others * deviation)) - abs(overall.sum()), 0)
    factor = _raised(lambda factor: (cuts(factor) - already).sum(), 1, np.abs(bias / threshold).max(), limit)
    out = overall.copy()
    out[beyond] = cuts(factor)
    return out


def _raised(net_cut: Callable[[float], float], least: float, most: float, limit: float) -> float:
    """The least threshold at which the net cut is within the limit. At `most` it is 0."""
    if abs(first := net_cut(least)) <= limit:
        return least
    if np.sign(first) * net_cut(most) >= limit:  # by rounding
        return most
    return float(brentq(lambda c: np.sign(first) * net_cut(c) - limit, least, most, xtol=1e-14 * most))


def _medians(values: Floats, groups: Ints, counts: Floats) -> Floats:
    ordered, ends = values[np.lexsort((values, groups))], counts.cumsum().astype(int)
    middle = np.clip(2 * ends - counts.astype(int) - 1, 0, 2 * len(values) - 2)
    return (ordered[middle // 2] + ordered[(middle + 1) // 2]) / 2
