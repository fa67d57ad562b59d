"""The ratio estimator as a calibration (Cochran 1977, chapter 6).

Each weight d in a group is multiplied by

    g = X / sum d x,

where X is the group's known total of x. One group gives the combined estimator, and a group a stratum the separate
one. It is linear calibration to X alone with the penalty x, and stays defined where x is 0. Its linearised values are
g (y - R x), with R = sum d y / sum d x in the group.

Units that are *held* keep their weight. Their x is taken from X, and they have no part in the sums.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, Mask, divide, sums
from steelyard.numerics.core.constraints import ConstraintMatrix, Margin
from steelyard.numerics.core.newton import NoSolution
from steelyard.numerics.core.problem import Calibrated
from steelyard.numerics.weighting.calibration import Calibration
from steelyard.numerics.weighting.derivative import Derivative
from steelyard.numerics.weighting.replicate import Replicate

# R is the regression of y on x with the weights d / x. So that a y whose x is 0 counts in it, that x is taken to be
# this share of its group's mean, which is lost in the rounding of every sum.
_NEXT_TO_NOTHING = 1e-18


@dataclass(frozen=True, kw_only=True)
class RatioCalibration(Calibration):
    """`low` has each group's X. A group whose X is 0 has no x either, and keeps its weights."""

    x: Floats  # 0 in the rows that are not counted
    groups: Ints
    held: Mask

    @cached_property
    def _moves(self) -> Mask:
        return self.counted & ~self.held & (self.low != 0).take(self.groups)

    @cached_property
    def _floored(self) -> Floats:
        count = len(self.low)
        means = divide(sums(self.groups, self.x, count), sums(self.groups, self.counted, count))
        return np.maximum(self.x, _NEXT_TO_NOTHING * means.take(self.groups))

    def sides(self, weights: Floats) -> tuple[Floats, Floats]:
        """By group: what is left of X for the units that move, and what their weights give."""
        count, weighted = len(self.low), weights * self.x
        if not self.held.any():
            return self.low, sums(self.groups, weighted, count)
        kept, moving = (sums(self.groups, weighted * part, count) for part in (self.held, ~self.held))
        return self.low - kept, moving

    def _scaled(self, weights: Floats) -> Floats:
        left, found = self.sides(weights)
        if ((self.low != 0) & ((left <= 0) | (found <= 0))).any():
            raise NoSolution
        return weights * np.where(self._moves, divide(left, found).take(self.groups), self.counted)

    def solve(self, weights: Floats, replicate: Replicate) -> Calibrated:
        slopes = divide(weights * self._moves, self._floored)
        return Calibrated(self._scaled(weights), slopes, np.zeros(len(self.low)))

    def apply(self, weights: Floats, replicate: Replicate) -> Floats:
        return self._scaled(weights)

    def derivative(self, before: Floats, result: Calibrated) -> Derivative:
        count = len(self.low)
        matrix = ConstraintMatrix(self._floored[None])
        if self.matrix.split:
            margin = Margin(self.groups, count, self._floored)
            matrix = ConstraintMatrix.from_margins([margin], np.zeros((0, len(before))))
        return replace(super().derivative(before, result), matrix=matrix, row_matrix=None)
