"""Generalised linear models with the canonical link, fitted by pseudo-likelihood (Binder, 1983).

The coefficients b solve sum w x (y - m) = 0, where m is the mean at x'b. With v the variance function and
H = sum w v x x', they change with a row's weight by H^-1 x (y - m). No dispersion enters, so the binomial and Poisson
families are R's quasi families.

There is no solution if some direction raises the likelihood of every row that it moves: that is *separation* (Albert
and Anderson, 1984). Newton's steps then settle into such a direction, which proves it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.special import expit, logit

from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.numerics.core.constraints import ConstraintMatrix, whitening

MOST_STEPS = 50  # a solution takes about 6. Under separation each step moves x'b by 1, without end
_CONVERGED = 1e-8  # the last step's move in x'b. The error left is about its square
_UNMOVED = 1e-9  # a row that moves this little beside the others is not moved
_SAFE_MOVE = 0.5  # within this move of x'b, v changes so little that a full step raises the likelihood
_HALVINGS = 60
_LARGE, _STRIDE = 100_000, 17  # with more rows than the first, one in so many gives a start
_IN_SPAN = 1e-6  # a combination that leaves the span of the rows by less than this share is estimable
_CONSTANT = 1e-13  # a mean this near a column's first value is that value, but for rounding
_EXACT_FIT = 1e-12  # residuals this small beside y are rounding


@dataclass(frozen=True)
class Family:
    """`cumulant` is the function of x'b whose derivative is the mean. `possible` is the range of y."""

    name: str
    title: str
    link: Callable
    mean: Callable
    variance: Callable
    cumulant: Callable
    possible: tuple[float, float]

    def __reduce__(self) -> tuple:
        return _named, (self.name,)


def _named(name: str) -> Family:
    return FAMILIES[name]


GAUSSIAN = Family(
    "gaussian", "linear", np.positive, np.positive, np.ones_like, lambda eta: eta**2 / 2, (-np.inf, np.inf)
)
BINOMIAL = Family(
    "binomial",
    "logistic",
    lambda mean: logit(mean),
    lambda eta: expit(eta),
    lambda mean: mean * (1 - mean),
    lambda eta: np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))),
    (0, 1),
)
POISSON = Family("poisson", "Poisson", np.log, np.exp, np.positive, np.exp, (0, np.inf))
FAMILIES = {family.name: family for family in (GAUSSIAN, BINOMIAL, POISSON)}


@dataclass(frozen=True)
class Problem:
    """`x` has a row for each coefficient, the intercept first. The others have had their `centres` taken off.

    That keeps a predictor such as a date from passing for a constant.
    """

    family: Family
    y: Floats
    x: Floats
    centres: Floats

    @classmethod
    def of(cls, family: Family, y: Floats, x: Floats) -> Problem:
        """This centres `x` in place."""
        means = x.mean(axis=1)
        centres = np.where(np.abs(means - x[:, 0]) <= _CONSTANT * np.abs(means), x[:, 0], means)
        centres[0] = 0
        x -= centres[:, None]
        return cls(family, y, x, centres)

    @cached_property
    def uncentring(self) -> Floats:
        """The matrix that takes the coefficients of the centred predictors to those of the predictors."""
        matrix = np.eye(len(self.x))
        matrix[0] -= self.centres
        return matrix

    def gram(self, weights: Floats) -> Floats:
        return ConstraintMatrix(self.x).gram(weights)

    def fit(self, weights: Floats, start: Floats | None = None) -> Fit:
        """By Newton's method, from some centred coefficients or else from the mean."""
        family, x, y = self.family, self.x, self.y
        if (
            start is None
            and family is not GAUSSIAN
            and len(y) > _LARGE
            and (start := self._rough(weights)) is not None
        ):
            if (fit := self.fit(weights, start)).diverging is None:
                return fit
            start = None
        with np.errstate(all="ignore"):
            level = family.link(weights @ y / weights.sum())
            centred = np.append(level, np.zeros(len(x) - 1)) if start is None else start
            eta, step, rank = centred @ x, np.zeros(len(x)), None
            scale = np.abs(y).max() if family is GAUSSIAN else 1
            for _ in range(MOST_STEPS if np.isfinite(level) else 0):
                mean = family.mean(eta)
                if rank is None or family is not GAUSSIAN:
                    information = self.gram(weights * family.variance(mean))
                    basis = whitening(information)
                if basis.shape[1] < (rank := basis.shape[1] if rank is None else rank):
                    break
                step = basis @ (basis.T @ (x @ (weights * (y - mean))))
                move = step @ x
                if (np.abs(move) <= _CONVERGED * (scale + np.abs(eta))).all():
                    return Fit(self, weights, centred + step, eta + move, information, basis)
                if self._separates(weights, move):
                    break
                share = self._share_to_take(weights, eta, move)
                centred, eta = centred + share * step, eta + share * move
        none = np.zeros((len(x), len(x)))
        return Fit(self, weights, np.full(len(x), np.nan), eta, none, none, step)

    def _rough(self, weights: Floats) -> Floats | None:
        """The solution on a part of the rows, if that fixes every coefficient. It saves about two steps."""
        part = Problem(self.family, self.y[::_STRIDE], self.x[:, ::_STRIDE].copy(), self.centres)
        fit = part.fit(weights[::_STRIDE])
        return fit.centred if np.isfinite(fit.coefficients).all() else None

    def _separates(self, weights: Floats, move: Floats) -> bool:
        """Whether every row that moves has y at the end of its range towards which it moves."""
        if self.family is GAUSSIAN:
            return False
        (least, most), slight = self.family.possible, _UNMOVED * np.abs(move).max()
        against = ((move > slight) & (self.y < most)) | ((move < -slight) & (self.y > least))
        return not (against & (weights != 0)).any()

    def _share_to_take(self, weights: Floats, eta: Floats, move: Floats) -> float:
        def likelihood(eta: Floats) -> float:
            return float(weights @ (self.y * eta - self.family.cumulant(eta)))

        share, largest = 1.0, np.abs(move).max()
        if self.family is GAUSSIAN or largest <= _SAFE_MOVE:
            return share
        now = likelihood(eta)
        for _ in range(_HALVINGS):
            if share * largest <= _SAFE_MOVE or likelihood(eta + share * move) >= now:
                break
            share /= 2
        return share


@dataclass(frozen=True)
class Fit:
    """`basis` is W, with W W' an inverse of H. Without a solution, `diverging` is where the steps were heading."""

    problem: Problem
    weights: Floats
    centred: Floats
    eta: Floats
    information: Floats
    basis: Floats
    diverging: Floats | None = None

    @cached_property
    def variance(self) -> Floats:
        """v."""
        return self.problem.family.variance(self.problem.family.mean(self.eta))

    @cached_property
    def residuals(self) -> Floats:
        y = self.problem.y
        residuals = y - self.problem.family.mean(self.eta)
        return residuals * (np.abs(residuals).max() > _EXACT_FIT * np.abs(y).max())

    @cached_property
    def inverse(self) -> Floats:
        return self.basis @ self.basis.T

    @cached_property
    def spreads(self) -> Floats:
        """The size of each centred predictor, or 1 for a constant."""
        spreads = np.sqrt(np.abs(self.information.diagonal() / self.information[0, 0]))
        return np.where(spreads > 0, spreads, 1)

    @cached_property
    def aliases(self) -> Floats:
        """Columns that span the changes of the centred coefficients which change no fitted value."""
        return np.eye(len(self.basis)) - self.inverse @ self.information

    def is_estimable(self, combinations: Floats) -> Mask:
        """Whether the data fix each of some combinations of the centred coefficients, one a row."""
        if self.diverging is not None or self.basis.shape[1] == len(self.basis):
            return np.full(len(combinations), self.diverging is None)
        outside, whole = (
            np.abs(each / self.spreads).max(axis=1) for each in (combinations @ self.aliases, combinations)
        )
        return outside <= _IN_SPAN * whole

    @cached_property
    def coefficients(self) -> Floats:
        """NaN for those that the data do not fix."""
        uncentring = self.problem.uncentring
        return np.where(self.is_estimable(uncentring), uncentring @ self.centred, np.nan)
