"""An estimand of a column with donors' values, as a variance method must see it.

What a donor passes on to a share, a quantile or a Gini index is not its y but a function t of it, such as whether it
lies below the median. So t is imputed beside y, and to first order the estimate moves with the mean of t.
"""

from dataclasses import dataclass, replace

from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.estimands.estimand import Estimand, Influence
from steelyard.numerics.weighting.replicate import Values


@dataclass(frozen=True)
class Donated(Estimand):
    """By name: each function t in the sample, in a replicate, and how the estimate changes with a row's w t."""

    inner: Estimand
    start: Values
    now: Values
    slopes: Values

    @classmethod
    def of(cls, estimand: Estimand, proxy: Estimand, weights: Floats, name: str) -> Donated:
        value = proxy.value(weights)
        functions, slopes = proxy.passed_on(weights, value), proxy.passed_slopes(weights, value)
        if estimand.elsewhere is not None:
            rest = replace(estimand, domains=estimand.elsewhere[0], y=estimand.elsewhere[1])
            rest = rest.proxy(rest.value(weights))
            functions = [
                own + other for own, other in zip(functions, rest.passed_on(weights, rest.value(weights)))
            ]
        names = [f"{name} {place}" for place in range(len(functions))]
        start = dict(zip(names, functions))
        return cls(proxy.domains, proxy.y, proxy, start, start, dict(zip(names, slopes)))

    def value(self, weights: Floats) -> Floats:
        moves = sum(slope * (self.now[name] - self.start[name]) for name, slope in self.slopes.items())
        return self.inner.value(weights) + self.domains.sum(weights * moves)

    def influence(self, weights: Floats, value: Floats) -> Floats:
        return self.inner.influence(weights, value)

    def linearised(self, weights: Floats, value: Floats) -> Influence:
        return Influence(
            self.influence(weights, value), {name: weights * s for name, s in self.slopes.items()}
        )

    def given(self, values: Values) -> Donated:
        return replace(self, now={name: values[name] for name in self.start})
