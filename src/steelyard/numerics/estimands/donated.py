"""An estimand of a column with donors' values, as a variance method must see it.

What a donor passes on to a share, a quantile or a Gini index is not its y but a function t of it, such as whether it
lies below the median. So t is imputed beside y, and to first order the estimate moves with the mean of t.
"""

from dataclasses import dataclass

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.estimands.estimand import Estimand


@dataclass(frozen=True)
class Donated(Estimand):
    """`y` is t, which a replicate may move from `start`. `per_unit` is 1 over each domain's weight in the sample."""

    inner: Estimand
    start: Floats
    per_unit: Floats

    @classmethod
    def of(cls, inner: Estimand, weights: Floats, column: str) -> Donated:
        """`column` names t."""
        domains, value = inner.domains, inner.value(weights)
        size = domains.size(weights)
        t = inner.influence(weights, value) * domains.by_row(size)
        if inner.is_share:  # so that t is the 0 or 1 itself, and means the same in every domain
            t = (t + domains.by_row(value.clip(0, 1)) * domains.inside > 0.5) * 1.0
        return cls(domains, t, inner, t, divide(1.0, size), sources={"y": column})

    def value(self, weights: Floats) -> Floats:
        return self.inner.value(weights) + self.domains.dot(weights, self.y - self.start) * self.per_unit

    def influence(self, weights: Floats, value: Floats) -> Floats:
        return self.inner.influence(weights, value)

    def value_influence(self, name: str, weights: Floats, value: Floats) -> Floats:
        return weights * self.domains.by_row(self.per_unit)
