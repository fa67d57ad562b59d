"""The sizes of the units that were observed, and of those that were not.

A *size* is a numeric column that the weights were calibrated to, as u = d / mean d + 0.1, where d is the distance from
the short end of the sample's values. Sizes are rounded to a fine grid, so that their model costs little at any n.

The unobserved units come from the population's size bands, less the respondents. Without bands, the whole sample stands
in for the population: its nonrespondents too where their x is known, with the design weights calibrated to the total
of x. Either way the units of the top band are spread above its edge like exponential order statistics.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, Mask, divide, sums
from steelyard.numerics.variance.linearization import Linearization
from steelyard.numerics.weighting.bands import LEAST_UNITS, Bands

OFFSET = 0.1  # so that a unit whose x is 0 still has noise
# If errors grow with a size and still no unit holds this share of the variance, the design's estimate needs no model.
STANDS_OUT = 0.01
_STEPS = 256  # of the grid, for each factor of e
_ROUNDED = 0.999  # a sum of weights may fall this far short of a count by rounding
_ITSELF = 1.5  # a unit with a smaller weight stands for little more than itself, so it is not spread
_TAIL_POINTS = 40  # that stand for the units of the top band, at most


@dataclass(frozen=True)
class SizeColumn:
    values: Floats  # NaN where a row has none
    bands: Bands | None

    def placed(self, weights: Floats, design_weights: Floats) -> tuple[Floats, Floats, Floats] | None:
        """The rows' sizes less the offset, those of the unobserved units, and their counts, if any stands out."""
        known, values = np.isfinite(self.values) & (design_weights != 0), self.values
        if not known.all():
            values = np.where(known, values, values[(weights != 0).argmax()])
        centre = values @ weights / weights.sum()
        origin = min(values.min(), values.max(), key=lambda end: abs(end - centre))
        distances = np.abs(values - origin)
        weighted = weights * distances
        largest = max(weighted.max(), 0 if self.bands is None else self.bands.totals[-1] - origin)
        if largest**2 <= STANDS_OUT * (weighted @ weighted):
            return None
        if self.bands is None:
            complete = np.count_nonzero(known) == np.count_nonzero(design_weights)
            points, counts = _stand_in(distances, weights, design_weights if complete else weights)
        else:
            points, counts = _units_in(self.bands.without(values[known]))
            silent = distances[known & (weights == 0)]
            points = np.concatenate([np.abs(points - origin), silent])
            counts = np.concatenate([counts, np.ones(len(silent))])
        mean = abs(centre - origin) or 1.0
        return distances / mean, points / mean, counts


@dataclass(frozen=True)
class Sizes:
    """`place` has each row's place on the `grid`, and `unseen` the unobserved units at each place, one row a column.

    `replaced` is what sampling with replacement adds to (w - 1)^2, where no population counts were declared.
    """

    grid: Floats
    columns: list[SizeColumn]
    place: list[Ints]
    unseen: Floats
    weights: Floats
    replaced: Floats

    @classmethod
    def of(cls, columns: Sequence[SizeColumn], linearization: Linearization) -> Sizes | None:
        """None if no size matters, or the weights do not count units, as when they average 1."""
        weights, design_weights = linearization.weights, linearization.incoming[0]
        if not columns or weights.sum() < max(
            _ROUNDED * np.count_nonzero(design_weights), np.count_nonzero(weights) / _ROUNDED
        ):
            return None
        kept = [(column, found) for column in columns if (found := column.placed(weights, design_weights))]
        if not kept:
            return None
        steps = [_steps(part) for _, (rows, points, _) in kept for part in (rows, points)]
        present = np.zeros(max(part.max(initial=0) for part in steps) + 1, bool)
        for part in steps:
            present[part] = True
        place, grid = present.cumsum() - 1, OFFSET * np.exp(np.flatnonzero(present) / _STEPS)
        unseen = [sums(place[part], counts, len(grid)) for part, (_, (*_, counts)) in zip(steps[1::2], kept)]
        places = [place.take(part) for part in steps[::2]]
        replaced = np.abs(weights) * (linearization.design.fraction == 0)
        return cls(grid, [column for column, _ in kept], places, np.array(unseen), weights, replaced)

    @cached_property
    def others(self) -> Floats:
        """|w - 1|: the other units that each respondent stands for."""
        return np.abs(self.weights - (self.weights != 0))

    @cached_property
    def multipliers(self) -> tuple[Floats, Floats]:
        """Of each respondent's variance and third moment, in those of the error of a total."""
        squared = self.others * self.others
        return squared + self.replaced, squared * self.others

    @cached_property
    def exposure(self) -> list[Floats]:
        """Their sums at each place, with 1 for each unobserved unit."""
        return [self.sums(multiplier) + self.unseen for multiplier in self.multipliers]

    @cached_property
    def large(self) -> Floats:
        """How far each place counts as large: by its root, if it is above the respondents' median."""
        return np.sqrt(self.grid) * (self.ranks > self.ranks[0, -1] / 2)

    @cached_property
    def ranks(self) -> Floats:
        """The respondents up to each place."""
        return np.cumsum(self.sums(self.weights != 0), axis=1)

    @cached_property
    def imbalance(self) -> Floats:
        """The weights at each place, less the population's units there."""
        return self.sums(self.weights - (self.weights != 0)) - self.unseen

    def sums(self, values: Floats | Mask) -> Floats:
        """The rows' values summed at each place, one row a column."""
        return np.array([sums(place, values, len(self.grid)) for place in self.place])

    def by_row(self, functions: Floats) -> Floats:
        """For each row, the sum over the columns of a function of its size."""
        return sum(function.take(place) for function, place in zip(functions, self.place))  # type: ignore[return-value]


def _steps(sizes: Floats) -> Ints:
    return (_STEPS * np.log1p(sizes / OFFSET) + 0.5).astype(np.intp)


def _units_in(bands: Bands) -> tuple[Floats, Floats]:
    """Values, and the count of each."""
    means = divide(bands.totals, bands.counts)
    points, counts = _spread(bands.edges[-1] if len(means) > 1 else means[-1], means[-1], bands.counts[-1])
    points, counts = np.append(means[:-1], points), np.append(bands.counts[:-1], counts)
    return points[counts > 0], counts[counts > 0]


def _stand_in(values: Floats, weights: Floats, sampled: Floats) -> tuple[Floats, Floats]:
    size = weights.sum()
    sampled = counts = sampled * (size / sampled.sum())
    centred = values - counts @ values / size
    counts = counts * (1 + centred * divide(weights @ centred, counts @ centred**2))
    counts = np.maximum(counts - (weights != 0), 0)
    drawn = (counts > 0) & (sampled > _ITSELF)
    if drawn.sum() <= LEAST_UNITS:
        return values, counts
    edge = np.partition(values[drawn], -LEAST_UNITS - 1)[-LEAST_UNITS - 1]
    if not (top := np.flatnonzero(drawn & (values > edge))).size:
        return values, counts
    own = np.minimum(counts[top], weights[top] == 0)
    others = counts[top] - own
    points, spread = _spread(edge, float(divide(others @ values[top], others.sum())), others.sum())
    counts[top] = own
    return np.append(values, points), np.append(counts, spread)


def _spread(edge: float, mean: float, count: float) -> tuple[Floats, Floats]:
    """The k-th largest of m exponential variables has the mean 1 / k + ... + 1 / m."""
    points = int(np.clip(count.round(), 1, _TAIL_POINTS))  # type: ignore[attr-defined]
    excess = np.cumsum(1 / np.arange(points, 0, -1))
    return edge + (mean - edge) * excess, np.full(points, count / points)
