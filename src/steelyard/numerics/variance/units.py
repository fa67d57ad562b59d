"""The rows of each domain by sampled unit and by stratum."""

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, compact, divide, per, sums
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.variance.stages import Design

_MOST_SHORTFALL = (
    20  # that of a leverage of 0.95. Beyond it, the variance that is left is not from the residuals
)
_CANCELLED = 1e-9  # squared deviations this small beside the squares are rounding
# The limits take a sample's skewness at about three times its Edgeworth term, since the tail is often missed. The part
# that comes from a Poisson sample's random number of units is not missed, so only this share of it counts.
_NUMBER_SKEW = 1 / 3


class Units:
    """A *piece* is a domain's part of a sampled unit, and a *block* its part of a stratum."""

    def __init__(self, design: Design, domains: Domains) -> None:
        (cluster, clusters), (stratum, strata) = design.sampled_units
        assert stratum is not None
        self.count, self.centred = domains.count, design.centred
        self.piece = None if cluster is None else _pairs(domains, cluster, clusters)[1]
        blocks, block = _pairs(domains, stratum, strata)
        self.block = block if self.piece is None else per(self.piece, block)
        self.domain, self.drawn = blocks // strata, design.units_drawn[blocks % strata]

    def by_piece(self, values: Floats) -> Floats:
        return values if self.piece is None else sums(self.piece, values, len(self.block))

    def by_block(self, values: Floats) -> Floats:
        """From values by piece."""
        return (
            values.sum(keepdims=True) if len(self.drawn) == 1 else sums(self.block, values, len(self.drawn))
        )

    def by_domain(self, values: Floats) -> Floats:
        """From values by block."""
        return sums(self.domain, values, self.count)

    def skewness(self, scores: Floats) -> Floats:
        """That of the sum of the units' totals. A sampled unit with no row in the domain has the total 0."""
        totals = self.by_piece(scores)
        squared = totals * totals
        first, second, third = map(self.by_block, (totals, squared, squared * totals))
        mean = first / self.drawn
        squares = second - first * mean
        real = squares > _CANCELLED * second
        squares, cubes = squares * real, (third - 3 * mean * second + 2 * first * mean * mean) * real
        if not self.centred:
            mean = divide(first, self.by_block(1.0 * (totals != 0)))
            of_number = (3 * second - 2 * first * mean) * mean
            cubes = cubes - (1 - _NUMBER_SKEW) * of_number
        return np.clip(divide(self.by_domain(cubes), self.by_domain(squares) ** 1.5), -1, 1)

    def shortfall(self, leverage: Floats, weights: Floats) -> Floats:
        """The true variance of a weighted mean over the mean of its estimate, given each row's share in that mean.

        A piece with the share h, in a stratum of n units with the share o, shows (1 - h - (1 - o) / n) n / (n - 1).
        For a Poisson sample n is infinite.
        """
        share, due = self.by_piece(leverage), self.by_piece(weights) ** 2
        due, hidden, of_stratum = map(self.by_block, (due, due * share, share))
        shown = divide(due * (1 - (1 - of_stratum) / self.drawn) - hidden, 1 - 1 / self.drawn)
        due, shown = self.by_domain(np.where(self.drawn > 1, due, 0)), self.by_domain(shown)
        return np.where(shown > _CANCELLED * due, np.minimum(divide(due, shown), _MOST_SHORTFALL), 1)

    def effective(self, variances: Floats) -> Floats:
        """Satterthwaite's degrees of freedom for a sum of squares, if the rows of a piece share an error."""
        squares = variances if self.piece is None else self.by_piece(np.sqrt(variances)) ** 2
        second, fourth = (self.by_domain(self.by_block(power)) for power in (squares, squares * squares))
        return np.where(fourth > 0, divide(second**2, fourth), np.inf)


def _pairs(domains: Domains, codes: Ints, span: int) -> tuple[Ints, Ints]:
    return compact(codes if domains.codes is None else domains.codes * span + codes, domains.count * span)
