"""A proportion: the mean of a variable that is 0 or 1, with limits that stay between those.

The default limits follow Korn and Graubard (1998): Clopper and Pearson's, on the effective sample size
p (1 - p) / se^2. The other methods work on the logit scale. A proportion of 0 or 1 has no standard error, and gets
Clopper and Pearson's limits on Kish's effective size.

Of N units, with a seen to have the trait and b seen not to, the proportion lies between a / N and 1 - b / N.
"""

from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.numerics.estimands.estimand import Evidence, Limits
from steelyard.numerics.estimands.intervals import NEGLIGIBLE, binomial_limits, binomial_sizes, logit_limits
from steelyard.numerics.estimands.known import Bounds
from steelyard.numerics.estimands.ratio import Mean


def is_extreme(share: Floats) -> Mask:
    """Whether it is 0 or 1."""
    return (share <= NEGLIGIBLE) | (share >= 1 - NEGLIGIBLE)


@dataclass(frozen=True)
class Proportion(Mean):
    title = "proportion"
    possible = (0, 1)
    is_share = True

    def limits(self, evidence: Evidence) -> Limits:
        share, spread, confidence = evidence.value, evidence.spread, evidence.confidence
        extreme = is_extreme(share) & ~evidence.census
        size = np.where(
            extreme, self.domains.effective_size(evidence.weights), binomial_sizes(share, spread, confidence)
        )
        binomial = usual = binomial_limits(share, size, confidence)
        if evidence.method == "posterior":
            usual = share + spread.below, share + spread.above
        elif evidence.method != "robust":
            usual = logit_limits(share, spread)
        known = spread.se < NEGLIGIBLE
        lower, upper = np.where(extreme, binomial, np.where(known, share, usual)).clip(0, 1)
        return spread.se.copy(), lower, upper

    def bounds(self, evidence: Evidence) -> Bounds:
        reported = self.y if self.known.reported is None else self.known.reported
        having, lacking = (self.domains.dot(self.domains.ones, 1.0 * (reported == value)) for value in (1, 0))
        return having / self.known.units, 1 - lacking / self.known.units

    def limits_described(self, method: str) -> str:
        if method == "robust":
            return "Intervals for proportions were Korn and Graubard's, from that standard error."
        return "Intervals for proportions were formed on the logit scale, or at 0 and 1 from the binomial distribution."
