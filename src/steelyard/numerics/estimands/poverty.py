"""The poverty rate and the poverty gap: the means of 1 and of 1 - y / z where y is under the line z, and else of 0.

They are the measures of order 0 and 1 of Foster, Greer and Thorbecke (1984). The line is fixed, or is a fraction of the
whole population's median m. Then every row has an influence on a domain's measure P, through the line (Osier, 2009):

    u = [in the domain] (p - P) / N_d  -  (dP / dm) ([y <= m] - F(m)) / (N f(m)),

where p is the row's own poverty and f the density. For the rate, dP / dz is the domain's density at z.

Densities come from a Gaussian kernel on log y, which suits a long tail, with half Silverman's (1986) bandwidth on
Kish's effective size. The textbook's kernel is on y itself, with the bandwidth sd / N^(1/5), as in R's convey.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask, divide
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.estimand import Estimand, Evidence, Influence, Limits
from steelyard.numerics.estimands.proportion import Proportion
from steelyard.numerics.estimands.ranking import Ranking
from steelyard.numerics.estimands.ratio import Mean
from steelyard.numerics.estimands.tangent import Tangent
from steelyard.numerics.weighting.replicate import Values

# Half of Silverman's 0.9, which is for drawing a density. That made standard errors on real populations a tenth low.
_BANDWIDTH = 0.45
_NORMAL_IQR = 1.349


@dataclass(frozen=True)
class Line:
    """The line is `amount`, or if `relative` that fraction of the median. `y` and `weights` are the whole sample's."""

    whole: Domains
    y: Floats
    weights: Floats
    amount: float
    relative: bool
    textbook: bool

    @cached_property
    def _ranking(self) -> Ranking:
        return Ranking.of(self.whole, self.y)

    @cached_property
    def median(self) -> float:
        return float(self._ranking.quantile(self.weights, 0.5)[0])

    def at(self, weights: Floats) -> float:
        if not self.relative:
            return self.amount
        return self.amount * (
            self.median if weights is self.weights else self._ranking.quantile(weights, 0.5)[0]
        )

    @cached_property
    def _smoothing(self) -> tuple[Floats, Mask, float]:
        """The values on the kernel's scale, the rows that have one, and the bandwidth."""
        rows = self.whole.inside if self.textbook else self.whole.inside & (self.y > 0)
        scaled = self.y if self.textbook else np.log(np.where(rows, self.y, 1))
        weights, domains = np.abs(self.weights) * rows, Domains(rows, None, 1)
        if not weights.any():
            return scaled, rows, 0.0
        sd = np.sqrt(np.average((scaled - np.average(scaled, weights=weights)) ** 2, weights=weights))
        if self.textbook:
            return scaled, rows, sd / weights.sum() ** 0.2
        ranking = Ranking.of(domains, scaled)
        between = (ranking.quantile(weights, 0.75) - ranking.quantile(weights, 0.25))[0] / _NORMAL_IQR
        return scaled, rows, _BANDWIDTH * min(sd, between or sd) / domains.effective_size(weights)[0] ** 0.2

    def _kernel(self, point: float) -> Floats:
        """Each row's part in the density of y at a point."""
        scaled, rows, width = self._smoothing
        if not (width > 0 and point > 0):
            return np.zeros(len(rows))
        centre, stretch = (point, 1) if self.textbook else (np.log(point), point)
        return rows * np.exp(-0.5 * ((scaled - centre) / width) ** 2) / (np.sqrt(2 * np.pi) * width * stretch)

    @cached_property
    def near_line(self) -> Floats:
        return self._kernel(self.at(self.weights))

    @cached_property
    def lower_half(self) -> Floats:
        return self.whole.ones * (self.y <= self.median)

    @cached_property
    def per_weight(self) -> float:
        """How far the line falls for each unit of weight that moves to the lower half."""
        return float(divide(self.amount, self.weights @ self._kernel(self.median)))

    @cached_property
    def influence(self) -> Floats:
        share = self.weights @ self.lower_half / self.whole.size(self.weights)
        return -self.per_weight * (self.lower_half - share * self.whole.ones)

    @cached_property
    def value_influence(self) -> Floats:
        return self.per_weight * self.weights * self._kernel(self.median)


@dataclass(frozen=True)
class PovertyRate(Estimand):
    """`y` is the whole sample's. With a relative line there is one domain, since each row counts in all of them."""

    line: Line

    title = "poverty rate"
    possible: ClassVar[tuple[float, float]] = (0, 1)
    is_share = True

    def _poverty(self, line: float) -> Floats:
        """p, for every row with a value."""
        return self.line.whole.ones * (self.y < line)

    def _slopes(self, line: float) -> tuple[Floats, Floats]:
        """dp / dy and dp / dz."""
        return -self.line.near_line, self.line.near_line

    def _mean(self, weights: Floats) -> Mean:
        return Mean(self.domains, self.domains.ones * self._poverty(self.line.at(weights)))

    def _per_unit(self, weights: Floats) -> Floats:
        return self.domains.ones * self.domains.by_row(divide(1.0, self.domains.size(weights)))

    def _with_line(self, weights: Floats) -> float:
        """dP / dz."""
        return float((weights * self._per_unit(weights)) @ self._slopes(self.line.at(weights))[1])

    def value(self, weights: Floats) -> Floats:
        return self._mean(weights).value(weights)

    def influence(self, weights: Floats, value: Floats) -> Floats:
        own = self._mean(weights).influence(weights, value)
        return own + self._with_line(weights) * self.line.influence if self.line.relative else own

    def linearised(self, weights: Floats, value: Floats) -> Influence:
        if not self.sources:
            return Influence(self.influence(weights, value))
        own = weights * self._per_unit(weights) * self._slopes(self.line.at(weights))[0]
        if self.line.relative:
            own = own + self._with_line(weights) * self.line.value_influence
        return Influence(self.influence(weights, value), {self.sources["y"]: own})

    def given(self, values: Values) -> Self:
        if not self.sources:
            return self
        y = np.where(self.line.whole.inside, values[self.sources["y"]], 0)
        return replace(self, y=y, line=replace(self.line, y=y))

    def passed_on(self, weights: Floats, value: Floats) -> list[Floats]:
        return [self._poverty(self.line.at(weights)), *[self.line.lower_half] * self.line.relative]

    def passed_slopes(self, weights: Floats, value: Floats) -> list[Floats]:
        if not self.line.relative:
            return [self._per_unit(weights)]
        return [
            self._per_unit(weights),
            -self._with_line(weights) * self.line.per_weight * self.line.whole.ones,
        ]

    def proxy(self, value: Floats) -> Estimand:
        return Tangent.of(self, self.line.weights, value)

    def leverage(self, weights: Floats) -> Floats:
        return np.abs(weights) * self._per_unit(np.abs(weights))

    def limits(self, evidence: Evidence) -> Limits:
        return Proportion(self.domains, self._mean(evidence.weights).y).limits(evidence)

    def limits_described(self, method: str) -> str:
        if not self.line.relative:
            return f"The poverty line was fixed at {self.line.amount:,.10g}."
        return (
            f"The poverty line was {100 * self.line.amount:g}% of the whole population's median, in every domain, and "
            "the standard errors allow for its being estimated."
        )


@dataclass(frozen=True)
class PovertyGap(PovertyRate):
    title = "poverty gap"
    possible = (0, np.inf)  # a negative income falls short by more than the line
    is_share = False

    def _poverty(self, line: float) -> Floats:
        return self.line.whole.ones * np.maximum(1 - self.y / line, 0) if line > 0 else 0 * self.y

    def _slopes(self, line: float) -> tuple[Floats, Floats]:
        poor = super()._poverty(line)
        return -poor / line, poor * self.y / line**2

    def limits(self, evidence: Evidence) -> Limits:
        """Where no income is negative, the gap is a share too: that of the line which is lacking."""
        return super().limits(evidence) if self.y.min() >= 0 else Estimand.limits(self, evidence)
