"""The model behind every imputation, and what imputing adds to an error.

In each class the *donors*, who reported y, give the coefficients b that solve sum w z (y - x'b) = 0:

    ratio         x is one column, and z = 1, so that b = sum w y / sum w x
    regression    x holds 1 and any columns, and z = x. With no columns, b is the mean

A *recipient* gets x'b, or a donor's value. In a replicate that value moves as x'b does, which for random donors is the
adjustment of Rao and Shao (1992). To first order, then, a donor with the residual e adds a w e to a total, where

    a = (sum over recipients of w x)' (sum over donors of w z x')^-1 z.

The design's variance of those scores carries a finite population correction, but imputing errs even in a census. With f
the chance of being sampled and responding, the second term of Shao and Steel (1999) puts back

    sum over donors of f (a w e)^2 / (1 - h) + sum over recipients of f w^2 (s^2 + r^2).

Here h is a donor's leverage, r the recipient's value less x'b, and s^2 its variance about x'b. That grows with the size
of x'b, and is scaled to the donors' residuals in the class. So a blank giant adds a giant's variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, Mask, divide, sums
from steelyard.numerics.core.constraints import ConstraintMatrix, assemble
from steelyard.numerics.weighting.derivative import Derivative, ItemErrors
from steelyard.numerics.weighting.replicate import Values

GROWTH = 1.5  # the power of size in s^2: between that of a sum of small parts, 1, and of a relative error, 2
OFFSET = 0.1  # of the class's mean size, so that a unit predicted to have 0 still has noise
MOST_LEVERAGE = 0.95  # beyond which a residual says nothing of its variance
_COLLINEAR = 1e-10  # an eigenvalue of the predictors' correlations that is rounding
_CONSTANT = 1e-24  # a predictor whose variance is this small beside its mean square has none


@dataclass(frozen=True)
class Pool:
    """Classes of donors and recipients under one model. Arrays run over the donors, and then the recipients.

    `x` has a row for each predictor, and `names` has its column, or "" for the indicator of a level.
    """

    donors: Ints
    recipients: Ints
    classes: Ints
    count: int
    x: Floats
    names: Sequence[str]
    is_ratio: bool

    @cached_property
    def rows(self) -> Ints:
        return np.concatenate([self.donors, self.recipients])

    @property
    def giving(self) -> slice:
        return slice(len(self.donors))

    @property
    def taking(self) -> slice:
        return slice(len(self.donors), None)

    def serving(self, rows: Mask) -> Pool:
        """With only the recipients among these rows."""
        kept = np.append(np.ones(len(self.donors), bool), rows.take(self.recipients))
        return replace(
            self, recipients=self.recipients[kept[self.taking]], classes=self.classes[kept], x=self.x[:, kept]
        )

    def given(self, values: Values) -> Pool:
        """With a replicate's predictors."""
        if not any(name in values for name in self.names):
            return self
        x = [values[name].take(self.rows) if name in values else old for name, old in zip(self.names, self.x)]
        return replace(self, x=np.array(x))

    def total(self, values: Floats) -> Floats:
        """By class, from values by donor."""
        return sums(self.classes[self.giving], values, self.count)

    def fit(self, weights: Floats, y: Floats) -> Fit:
        """`weights` and `y` run over all the sample's rows."""
        w, y, giving = weights.take(self.donors), y.take(self.donors), self.giving
        ones = np.ones((1, len(self.classes)))
        if self.is_ratio or not len(self.x):
            x, z = self.x if self.is_ratio else ones, ones[:, giving]
            totals = self.total(w * x[0, giving])
            inverse, rank = divide(1.0, totals)[:, None, None], 1 * (totals > 0)
        else:
            x = np.vstack([ones, *(self._centred(column, w) for column in self.x)])
            z = x[:, giving]
            inverse, rank = self._inverse(z, w)
        coefficients = np.matvec(inverse, np.column_stack([self.total(w * y * each) for each in z]))
        return Fit(self, w, y, x, z, inverse, rank, coefficients)

    def _centred(self, column: Floats, w: Floats) -> Floats:
        """A predictor that the donors of a class all share says nothing there, and becomes 0."""
        own = column[self.giving]
        centred = column - divide(self.total(w * own), self.total(w)).take(self.classes)
        varies = self.total(w * centred[self.giving] ** 2) > _CONSTANT * self.total(w * own * own)
        return centred * varies.take(self.classes)

    def _inverse(self, z: Floats, w: Floats) -> tuple[Floats, Ints]:
        gram = np.empty((self.count, len(z), len(z)))
        for i, j in zip(*np.tril_indices(len(z))):
            gram[:, i, j] = gram[:, j, i] = self.total(w * z[i] * z[j])
        scale = divide(1.0, np.sqrt(np.abs(np.linalg.diagonal(gram))))
        scale = scale[:, :, None] * scale[:, None]
        inverse = np.linalg.pinv(gram * scale, hermitian=True, rtol=_COLLINEAR) * scale
        return inverse, np.linalg.trace(inverse @ gram).round().astype(int)


@dataclass(frozen=True)
class Fit:
    """`w`, `y` and `z` are the donors'. `inverse`, `rank` and `coefficients` are by class."""

    pool: Pool
    w: Floats
    y: Floats
    x: Floats
    z: Floats
    inverse: Floats
    rank: Ints
    coefficients: Floats

    def _line(self, coefficients: Floats, terms: Floats, part: slice) -> Floats:
        classes = self.pool.classes[part]
        return sum(each.take(classes) * term for each, term in zip(coefficients.T, terms))  # type: ignore[return-value]

    def predicted(self, part: slice) -> Floats:
        return self._line(self.coefficients, self.x[:, part], part)

    @cached_property
    def residuals(self) -> Floats:
        return self.y - self.predicted(self.pool.giving)

    def solved(self, part: slice) -> Floats:
        """The inverse times x, with a row for each term."""
        return np.array([self._line(row, self.x[:, part], part) for row in self.inverse.swapaxes(0, 1)])

    @cached_property
    def leverage(self) -> Floats:
        return np.minimum(self.w * (self.solved(self.pool.giving) * self.z).sum(axis=0), MOST_LEVERAGE)

    def lent(self, weights: Floats) -> Floats:
        """a."""
        pool = self.pool
        w, classes = weights.take(pool.recipients), pool.classes[pool.taking]
        totals = np.column_stack([sums(classes, w * term, pool.count) for term in self.x[:, pool.taking]])
        return self._line(np.matvec(self.inverse, totals), self.z, pool.giving)

    def spread(self) -> Floats:
        """s^2."""
        pool, size = self.pool, np.abs(self.predicted(slice(None)))
        mean = divide(pool.total(self.w * size[pool.giving]), pool.total(self.w)).take(pool.classes)
        relative = (divide(size, mean) + OFFSET) ** GROWTH
        squares = pool.total(self.w * self.residuals**2 / (1 - self.leverage))
        scale = divide(squares, pool.total(self.w * relative[pool.giving]))
        return scale.take(pool.classes[pool.taking]) * relative[pool.taking]

    def slopes(self) -> Floats:
        """By predictor and recipient."""
        return self.coefficients.T[0 if self.pool.is_ratio else 1 :, self.pool.classes[self.pool.taking]]


def derivative(
    column: str, fits: Sequence[Fit], weights: Floats, filled: Floats, donor: Ints | None, changed: Values
) -> Derivative:
    """`donor` has each row's nearest donor, if those were used. `changed` are the columns of earlier steps."""
    rows, start = len(weights), 0
    takers, givers, passed = [], [], dict[str, Floats]()
    (own, residual, leverage, lent, mismatch, deviation), (imputed, blind) = (
        np.zeros((6, rows)),
        np.zeros((2, rows), bool),
    )
    for fit in reversed(fits):  # so that a donor to several is left with the residual from its own class
        pool = fit.pool
        for solved, z in zip(fit.solved(pool.taking), fit.z):
            takers.append((start + pool.classes[pool.taking], pool.recipients, solved))
            givers.append((start + pool.classes[pool.giving], pool.donors, z * fit.residuals))
            start += pool.count
        predicted = fit.predicted(pool.taking)
        deviation[pool.recipients] = filled.take(pool.recipients) - predicted
        own[pool.recipients] = fit.spread() + deviation[pool.recipients] ** 2
        residual[pool.donors], leverage[pool.donors] = fit.residuals, fit.leverage
        lent[pool.donors] += fit.lent(weights)
        imputed[pool.recipients], blind[pool.recipients] = True, not len(pool.x)
        if donor is not None:
            line = np.zeros(rows)
            line[pool.donors] = fit.predicted(pool.giving)
            mismatch[pool.recipients] = line.take(donor.take(pool.recipients)) - predicted
        for name, slope in zip(pool.names, fit.slopes()) if changed else ():
            if name in changed:
                passed.setdefault(name, np.zeros(rows))[pool.recipients] = slope

    def matrix(entries: list[tuple[Ints, Ints, Floats]]) -> ConstraintMatrix:
        terms, units, values = map(np.concatenate, zip(*entries))
        return ConstraintMatrix(np.zeros((0, rows)), assemble(terms, units, values, (start, rows)))

    ones = np.ones(rows)
    excess = 0.0 if donor is None else _excess(weights, np.flatnonzero(imputed), donor, lent)
    return Derivative(
        matrix(takers),
        gain=ones,
        fit=ones,
        shift=ones,
        response_shift=ones,
        row_matrix=matrix(givers),
        inverted=True,
        column=column,
        value_gain=~imputed + lent,
        passed=passed,
        errors=ItemErrors(imputed, blind, residual, own, leverage, excess, mismatch, deviation),
    )


def _excess(weights: Floats, recipients: Ints, donor: Ints, lent: Floats) -> float:
    """How much more often two recipients share their nearest donor than they would share a random one."""
    taken = weights.take(recipients)
    given = sums(donor.take(recipients), taken, len(weights))
    return max(float(divide(given @ given - taken @ taken, ((lent * weights) ** 2).sum())) - 1, 0)
