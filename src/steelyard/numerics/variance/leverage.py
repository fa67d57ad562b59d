"""How much of each respondent's variance the residuals still show.

Linearisation sums a e^2, where a is a row's squared weight with its finite population correction and e its residual.
Residuals are too small, since each step was fitted to them. If the rows have independent errors of variance v, the sum
has the mean sum m v in place of sum a v (Bell and McCaffrey, 2002). For a calibration with the hat matrix H,

    m_j = sum_i a_i (I - H)_ij^2,

which is a_j (1 - h_j) when the weights are equal. The design's factor n / (n - 1) already makes up for the means of the
strata, so their part of the leverage is left out. That is why a simple random sample needs no correction. A Poisson
sample has no such factor, so its whole leverage counts.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, Mask, divide, sums
from steelyard.numerics.core.constraints import ConstraintMatrix
from steelyard.numerics.variance.linearization import Linearization
from steelyard.numerics.weighting.derivative import Derivative

_SLIGHT = 0.02  # up to this leverage, a (1 - h) is as good as the exact m
_MOST_EXACT = 200  # constraints. The exact m costs their cube, and with so many they are mostly cells
_WHOLE = 1 - 1e-9  # a leverage that is 1 but for rounding


@dataclass(frozen=True)
class Leverage:
    linearization: Linearization

    @cached_property
    def correction(self) -> Floats:
        """Each row's finite population correction, with the variance of its responding put back."""
        response = self.linearization.response_variance
        return 1 - self.linearization.design.fraction + (0 if response is None else response)

    @cached_property
    def due(self) -> Floats:
        """a."""
        return self.correction * self.linearization.weights**2

    @cached_property
    def calibration(self) -> Derivative | None:
        """The last one."""
        return next((step for step in reversed(self.linearization.steps) if step.numeric is not None), None)

    @cached_property
    def _classes(self) -> list[tuple[Derivative, Floats]]:
        """The steps that work in classes, with each row's share in its class's mean."""
        return [
            (step, step.fit * step.matrix.tilt(step.solve(np.ones(step.matrix.shape[0]))))
            for step in self.linearization.steps
            if step.disjoint and step.column is None
        ]

    @cached_property
    def _hat(self) -> Floats:
        step = self.calibration
        assert step is not None
        return np.minimum(step.fit * step.matrix.norms(step.basis), 1)

    @cached_property
    def shown(self) -> Floats:
        """m."""
        shown = due = self.due
        if (step := self.calibration) is not None:
            if self._hat.max() > _SLIGHT and step.basis.shape[1] <= _MOST_EXACT:
                values, vectors = np.linalg.eigh(step.basis.T @ step.matrix.gram(due) @ step.basis)
                passed_on = step.matrix.norms(step.basis @ (vectors * np.sqrt(np.abs(values))))
                shown = np.maximum(due * (1 - 2 * self._hat) + step.fit**2 * passed_on, 0)
            else:
                shown = due * (1 - self._hat)
            shown = _over(shown, 1 - step.fit * self._fitted_of_strata)
        for step, share in self._classes:
            # Of a class's mean, only the part that stands for its nonrespondents is fitted.
            shown = shown * (1 - share * (1 - 1 / np.maximum(step.gain, 1)))
        return shown

    def _of_groups(self, groups: Ints, count: int) -> tuple[Floats, Floats]:
        """Each group's leverage in the calibration, for an error that its rows share, and its weight there."""
        step = self.calibration
        assert step is not None
        totals = sums(groups, step.fit, count)
        grouped = (
            ConstraintMatrix(step.matrix.dot(step.fit)[:, None])
            if count == 1
            else step.matrix.grouped(groups, count, step.fit)
        )
        return np.minimum(divide(grouped.norms(step.basis), totals), 1), totals

    @cached_property
    def _fitted_of_strata(self) -> Floats:
        """The leverage of each row's stratum, for each unit of weight."""
        if not self.linearization.design.centred:
            return np.zeros(1)
        stratum, strata = self.linearization.design.sampled_units[1]
        assert stratum is not None
        by_stratum = divide(*self._of_groups(stratum, strata))
        return by_stratum if strata == 1 else by_stratum.take(stratum)

    @cached_property
    def of_clusters(self) -> float:
        """sum a / sum m, for errors that the rows of a cluster share."""
        cluster, clusters = self.linearization.design.sampled_units[0]
        if cluster is None or self.calibration is None:
            return 1.0
        due = sums(cluster, np.sqrt(self.due), clusters) ** 2
        made_up = sums(cluster, self.calibration.fit * self._fitted_of_strata, clusters)
        shown = _over(due * (1 - self._of_groups(cluster, clusters)[0]), 1 - made_up)
        return float(divide(due.sum(), shown.sum()))

    @cached_property
    def lone(self) -> Mask:
        """The respondents that are alone in a cell or a class, and so have the residual 0."""
        lone = np.zeros(len(self.due), bool)
        for step, share in self._classes:
            lone |= (share > _WHOLE) & (step.gain > 1)
        if self.calibration is not None and self.calibration.matrix.split:
            lone |= self._hat > _WHOLE
        return lone & (self.due > 0)

    @cached_property
    def lost(self) -> Floats:
        """a - m for the lone respondents."""
        return np.maximum(self.due - self.shown, 0) * self.lone

    @cached_property
    def residual_df(self) -> float:
        """The respondents, less the parameters that the steps fitted."""
        fitted = [np.count_nonzero(step.matrix.dot(step.fit * (step.gain > 1))) for step, _ in self._classes]
        constraints = 1 if self.calibration is None else self.calibration.basis.shape[1]
        return float(np.count_nonzero(self.linearization.weights) - max([constraints, *fitted]))


def _over(values: Floats, kept: Floats) -> Floats:
    """A unit that is its whole stratum has nothing made up."""
    return values / np.where(kept > 1 - _WHOLE, kept, 1)
