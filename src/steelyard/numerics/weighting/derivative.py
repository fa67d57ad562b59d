"""The derivative of a step, in the one form that every step has.

Let u be how an estimate changes with each row's weight as it leaves the step. With the weight that enters, it is

    u_in = gain u + shift M' B,    B = (M diag(fit) M')^-1 M (fit u),

where M is the step's matrix of classes, predictors or constraints, and B the regression of u on them. For a
calibration, u_in is g times the residual of Deville and Särndal (1992).

A step that changes a column has the same form. There B is the regression of v, the change of the estimate with each
row's value, since it is through the values that the incoming weights act.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.numerics.core.constraints import ConstraintMatrix, whitening


@dataclass(frozen=True)
class ItemErrors:
    """What an imputation adds to an error even in a census, by row, in the letters of `imputation.py`."""

    imputed: Mask
    blind: Mask  # the rows imputed without predictors
    residual: Floats  # e
    variance: Floats  # s^2 + r^2
    leverage: Floats  # h
    excess: float  # what the reuse of nearest donors adds to f, for the donors
    mismatch: Floats  # x'b of a recipient's nearest donor, less its own
    deviation: Floats  # r


@dataclass(frozen=True)
class Derivative:
    matrix: ConstraintMatrix
    gain: Floats
    fit: Floats
    shift: Floats
    response_shift: Floats  # takes the place of `shift` for the change with a row's response
    curvature: Floats | None = None  # the weights inside the inverse, if they are not `fit`
    softness: Floats | None = None  # added to the diagonal inside the inverse, for soft targets
    disjoint: bool = False  # whether no unit is in two rows of the matrix, as with classes
    # For targets that were estimated from the sample: their rows, and the design weights that gave them.
    sample_targets: tuple[ConstraintMatrix, Floats] | None = None
    target_variance: Floats | None = None  # of targets that come from elsewhere
    row_matrix: ConstraintMatrix | None = None  # the M of M' B, if the regression's M holds household means
    numeric: Mask | None = None  # for a calibration: the constraints that are totals of numeric columns
    column: str | None = None  # the column that the step changes
    value_gain: Floats | float = 1.0  # how each of its new values changes with the old one
    passed: Mapping[str, Floats] = field(
        default_factory=dict
    )  # and with the row's value in other changed columns
    inverted: bool = False  # whether the regression's M has the inverse in it already
    errors: ItemErrors | None = None
    # For a calibration: the constraints that are totals of imputed columns. To first order a value acts by -w B.
    imputed_totals: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of_scaling(cls, gain: Floats) -> Derivative:
        """For a step that multiplies each weight by a fixed factor."""
        none = np.zeros(len(gain))
        return cls(ConstraintMatrix(none[None]), gain, none, none, none, disjoint=True)

    @property
    def predictors(self) -> ConstraintMatrix:
        return self.row_matrix or self.matrix

    @cached_property
    def basis(self) -> Floats:
        """W, with W W' the inverse."""
        gram = self.matrix.gram(self.fit if self.curvature is None else self.curvature)
        return whitening(gram if self.softness is None else gram + np.diag(self.softness))

    @cached_property
    def _class_totals(self) -> Floats:
        totals = self.matrix.dot(self.fit if self.curvature is None else self.curvature)
        return np.where(totals != 0, totals, np.inf)

    def solve(self, right: Floats) -> Floats:
        """The inverse, times a vector or the columns of a matrix."""
        if self.inverted:
            return right
        return (right.T / self._class_totals).T if self.disjoint else self.basis @ (self.basis.T @ right)

    def coefficients(self, u: Floats) -> Floats:
        """B."""
        return self.solve(self.matrix.dot(self.fit * u))
