"""What is known for certain, and the bounds that follow.

The population holds the respondents. So if y is never negative, its total is at least the sum observed, and if y is
0 or 1, its total is at most the number of units less those seen with 0. A variable is taken to be of that kind if it is
so for every respondent, in every domain. One that is never positive is the mirror image.
"""

from dataclasses import dataclass, field

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.numerics.estimands.domains import Domains

type Bounds = tuple[Floats, Floats]  # by domain, the least and the greatest that a figure can be

# A calibration puts a few expansion weights under 1. Weights that average 1 fall short of it as far as they pass it.
_MOST_SHORTFALL = 0.05
_LEAST_UNSEEN = 0.5  # units: weights that stand for fewer unseen ones are all 1 but for rounding


@dataclass(frozen=True)
class Known:
    """What is known of one estimand's population, by domain. By default, nothing.

    reported: y as it was reported, with NaN for a value that was not; or None if no step has changed y.
    expands: whether the weights are on the population's scale, so that a total is comparable with the sum observed.
    units: the most units that the domain can have.
    denominator: the most that the denominator of a ratio or a mean can be.
    exact: whether the denominator is known to be just that.
    others: the values of any respondents outside a subpopulation, which also show what kind of variable y is.
    """

    reported: Floats | None = None
    expands: Mask | bool = False
    units: Floats | float = np.inf
    denominator: Floats | float = np.inf
    exact: bool = False
    others: Floats = field(default_factory=lambda: np.zeros(0))

    def is_binary(self, y: Floats) -> bool:
        return is_binary(y) and (not len(self.others) or is_binary(self.others))

    def sign(self, y: Floats) -> int:
        """That of y, both as it was reported and as it is now."""
        y = np.append(y, self.others) if len(self.others) else y
        return sign_of(y if self.reported is None else np.append(y, np.nan_to_num(self.reported)))

    def total(self, domains: Domains, y: Floats) -> Bounds:
        """The bounds of the population's total of y."""
        unbounded = np.full(domains.count, np.inf)
        if not (sign := self.sign(y)):
            return -unbounded, unbounded
        reported = y if self.reported is None else self.reported
        observed = domains.sum(y if self.reported is None else np.nan_to_num(reported))
        if sign < 0:
            return -unbounded, observed
        if self.is_binary(y) and is_binary(np.nan_to_num(reported)):
            return observed, self.units - domains.dot(domains.ones, 1.0 * (reported == 0))
        return observed, unbounded


def within(bounds: Bounds, value: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """The limits cut short by the bounds. They hold the estimate, even if weights under 1 put it out of bounds."""
    no_width = lower == upper  # which rounding in the bounds must not turn into an interval
    lower, upper = (np.where(no_width, end, end.clip(*bounds)) for end in (lower, upper))
    return np.minimum(lower, value), np.maximum(upper, value)


def sign_of(values: Floats) -> int:
    """1 if they are never negative, -1 if they are never positive, and else 0."""
    return 1 if values.min() >= 0 else -1 if values.max() <= 0 else 0


def is_binary(y: Floats) -> bool:
    return y[0] in (0, 1) and bool(((y == 0) | (y == 1)).all())


def are_expansion_weights(weights: Floats) -> bool:
    """Whether these respondents' weights plainly count units: each itself, and between them some more."""
    beyond = weights - 1
    unseen = beyond.sum()
    return bool(unseen > _LEAST_UNSEEN and -np.minimum(beyond, 0).sum() <= _MOST_SHORTFALL * unseen)
