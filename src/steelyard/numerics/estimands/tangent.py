"""The tangent of an estimand that moves in jumps, for the replication methods.

The jackknife is inconsistent for such an estimand, as for a median. So each replicate gives the estimate plus the sums
of u (w' - w) and v (y' - y), where u and v are the influences of the weights and of the values.
"""

from dataclasses import dataclass

from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.estimands.estimand import Estimand, Influence
from steelyard.numerics.weighting.replicate import Values


@dataclass(frozen=True)
class Tangent(Estimand):
    """That of `inner` at the sample's `weights`, where it has the value `centre`. `moved` is the sum of v (y' - y)."""

    inner: Estimand
    weights: Floats
    centre: Floats
    slopes: Influence
    moved: Floats | float = 0.0

    @classmethod
    def of(cls, inner: Estimand, weights: Floats, value: Floats) -> Tangent:
        return cls(inner.domains, inner.y, inner, weights, value, inner.linearised(weights, value))

    @property
    def is_share(self) -> bool:  # type: ignore[override]
        return self.inner.is_share

    def value(self, weights: Floats) -> Floats:
        return self.centre + self.domains.dot(weights - self.weights, self.slopes.weight) + self.moved

    def influence(self, weights: Floats, value: Floats) -> Floats:
        return self.slopes.weight

    def linearised(self, weights: Floats, value: Floats) -> Influence:
        return self.slopes

    def given(self, values: Values) -> Tangent:
        change = self.inner.given(values).y - self.y
        moved = sum(self.domains.dot(slope, change) for slope in self.slopes.values.values())
        return Tangent(self.domains, self.y, self.inner, self.weights, self.centre, self.slopes, moved)

    def leverage(self, weights: Floats) -> Floats | None:
        return self.inner.leverage(weights)

    def in_terms_of_total(self, weights: Floats, value: Floats) -> Floats | None:
        return self.inner.in_terms_of_total(weights, value)

    def passed_on(self, weights: Floats, value: Floats) -> list[Floats]:
        return self.inner.passed_on(weights, value)

    def passed_slopes(self, weights: Floats, value: Floats) -> list[Floats]:
        return self.inner.passed_slopes(weights, value)
