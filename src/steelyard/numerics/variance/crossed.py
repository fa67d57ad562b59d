"""The linearised covariances of many means in overlapping columns, in a few matrix products.

The mean p of an outcome y in a column whose weights sum to N has the influence u = m (y - p) / N, where m marks the
rows that are in both the column and the question's base. So any sum of u over a group of rows follows from that
group's sums of y and of the base, and one sparse product gives those for all outcomes and columns.

`linearization.py` writes the scores as S + L B, with S = w u, and the variance as sums of squares with coefficients C.
The covariance of two means is then

    S_1' C S_2 + B_1' H_2 + H_1' B_2,    H = L' C S + L' C L B / 2,

and that of any estimated targets. Only the pairs that are compared are worked out.
"""

from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask, chunks, divide
from steelyard.numerics.core.constraints import ConstraintMatrix
from steelyard.numerics.estimands.crossed import Columns
from steelyard.numerics.estimands.estimand import Influence
from steelyard.numerics.variance.covariance import Covariance
from steelyard.numerics.variance.linearization import Level, Linearization

_MOST_AT_ONCE = 20_000_000  # rows times columns times outcomes, which bounds every array here
_CANCELLED = 1e-11  # a variance this small beside the sums of squares that cancelled in it is 0


@dataclass(frozen=True)
class PairCovariance(Covariance):
    """The covariance matrices of many pairs of estimates. Each combination is of its own pair."""

    variances: Floats  # 2 by pairs
    between: Floats

    def times(self, combinations: Floats) -> Floats:
        return self.variances * combinations + self.between * combinations[::-1]


def crossed_covariances(
    linearization: Linearization, columns: Columns, y: Floats, base: Mask, means: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each mean's variance, the part of it that comes from targets, and each pair's covariance: a row an outcome.

    `y` is rows by outcomes, and holds no column that a step changed. `means` is outcomes by columns.
    """
    at_once = max(_MOST_AT_ONCE // (len(base) * columns.count), 1)
    parts = [
        _Influences.of(columns, linearization.weights, y[:, part], base, means[part]).covariances(
            linearization
        )
        for part in chunks(len(means), at_once)
    ]
    variance, of_targets, between = (np.hstack(each).T for each in zip(*parts))
    return variance, of_targets, between


@dataclass(frozen=True)
class _Influences:
    """The u of some outcomes. Results have a row for each column or pair, and a column for each outcome."""

    columns: Columns
    values: Floats  # by row: the outcomes, and then the base
    means: Floats
    per_size: Floats  # 1 / N

    @classmethod
    def of(cls, columns: Columns, weights: Floats, y: Floats, base: Mask, means: Floats) -> _Influences:
        """The outcomes are centred on the first column's means, so that large amounts lose no digits."""
        means = np.nan_to_num(means.T)
        values = np.empty((len(base), y.shape[1] + 1))
        values[:, :-1], values[:, -1] = y - means[0], 1
        values *= base[:, None]
        return cls(
            columns, values, means - means[0], divide(1.0, columns.members @ (weights * base))[:, None]
        )

    def _from_totals(self, totals: Floats) -> Floats:
        return (totals[..., :-1] - self.means * totals[..., -1:]) * self.per_size

    def projected(self, matrix: ConstraintMatrix, multiplier: Floats) -> Floats:
        """M diag(multiplier) U, with the estimates end to end."""
        values, parts = self.values * multiplier[:, None], []
        if matrix.split:
            cells = self.columns.each_row if matrix.cell is None else matrix.cell
            by_cell = self.columns.totals(values, cells, matrix.table.shape[1])
            parts.append(matrix.table @ by_cell.reshape(len(by_cell), -1))
        parts += [(self.columns.members @ (values * row[:, None])).reshape(1, -1) for row in matrix.dense]
        totals = np.vstack(parts).reshape(matrix.shape[0], self.columns.count, -1)
        return self._from_totals(totals).reshape(len(totals), -1)

    def _products(self, left: Floats, right: Floats) -> tuple[Floats, Floats]:
        """The entries of left' right for each column with itself, and for each pair."""
        left, right = (
            np.ascontiguousarray(each.reshape(-1, *self.means.shape).transpose(2, 1, 0))
            for each in (left, right)
        )
        matrices = left @ right.mT
        first, second = self.columns.first, self.columns.second
        between = (matrices[:, first, second] + matrices[:, second, first]) / 2
        return matrices.diagonal(axis1=1, axis2=2).T, between.T

    def _row_squares(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """U' diag(coefficients) U as in `_products`, and the size of what cancelled in the first."""
        weighted = self.values * coefficients[:, None]
        squared, columns, per_size = weighted[:, :-1] * self.values[:, :-1], self.columns, self.per_size

        def moments(members: Floats, one: Floats, other: Floats) -> tuple[Floats, Floats]:
            plain, squares = members @ weighted, members @ squared
            return squares - (one + other) * plain[:, :-1] + one * other * plain[:, -1:], squares

        own, magnitude = moments(columns.members, self.means, self.means)
        between = moments(columns.shared, self.means[columns.first], self.means[columns.second])[0]
        between *= per_size[columns.first] * per_size[columns.second]
        return own * per_size**2, between, np.abs(magnitude) * per_size**2

    def _direct(self, level: Level, weights: Floats) -> tuple[Floats, Floats, Floats, list[Floats]]:
        """S' C S and its size as in `_row_squares`, and each term's part of L' C S."""
        squares = level.squares
        weights = weights if squares.multiplier is None else weights * squares.multiplier
        if squares.codes is None:
            scaled = weights * squares.coefficients
            crossed = [self.projected(m, scaled * v) for m, v in zip(level.matrices, level.multipliers)]
            return *self._row_squares(scaled * weights), crossed
        count = len(squares.coefficients)
        totals = self.columns.totals(self.values * weights[:, None], squares.codes, count)
        scores = self._from_totals(totals).reshape(count, -1)
        scaled = scores * squares.coefficients[:, None]
        own, between = self._products(scores, scaled)
        uncentred = np.tensordot(np.abs(squares.coefficients), totals[..., :-1] ** 2, 1) * self.per_size**2
        crossed = [
            np.vstack([m.table @ scaled, m.dense @ scaled]) if m.split else m.dense @ scaled
            for m in level.matrices
        ]
        return own, between, np.abs(own) + uncentred, crossed

    def covariances(self, linearization: Linearization) -> tuple[Floats, Floats, Floats]:
        coefficients = linearization.many_coefficients(Influence(np.ones(len(self.values))), self.projected)
        none = np.zeros((0, self.means.size))
        stacked = np.vstack([none, *(coefficients[term.step] for term in linearization.terms)])
        variance, magnitude, of_targets = np.zeros((3, *self.means.shape))
        between, halfway = np.zeros((len(self.columns.first), self.means.shape[1])), np.zeros(stacked.shape)
        for level in linearization.levels:
            own, shared, size, crossed = self._direct(level, linearization.weights)
            variance, between, magnitude = variance + own, between + shared, magnitude + size
            if crossed:
                halfway += np.vstack(crossed) + level.gram @ stacked / 2
        own, shared = self._products(stacked, 2 * halfway)
        variance, between = variance + own, between + shared
        for index, step in enumerate(linearization.steps):
            if step.target_variance is not None:
                own, shared = self._products(
                    coefficients[index], step.target_variance[:, None] * coefficients[index]
                )
                variance, between, of_targets = variance + own, between + shared, of_targets + own
        variance[variance < _CANCELLED * magnitude] = 0
        return variance, np.minimum(of_targets, variance), between
