"""A constrained Dirichlet in standard form: gamma units given A z = b, with full row rank and an interior.

Each inequality gets a slack, a unit of flat density that follows the components. Most polytopes have an
interior, and the saddlepoint, which the mean needs anyway, proves it. Only the others go to linear programming.
"""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.linalg import qr

from steelyard.numerics.core import newton
from steelyard.numerics.core.arrays import Floats, Ints
from steelyard.numerics.core.constraints import ConstraintMatrix, whitening
from steelyard.numerics.dirichlet import faces
from steelyard.numerics.dirichlet.gamma import GammaUnits
from steelyard.numerics.dirichlet.mean import saddlepoint
from steelyard.numerics.dirichlet.polytope import ROUNDING, Polytope

_CANCELLED = 1e-15  # the relative size below which a rotated entry is only rounding
_CHEAP_GRAM = 10_000  # entries of A A' that cost little, however few the units
_SOLVER_ROUNDING = 10  # the factor by which rounding grows once a linear programme has fixed some units


@dataclass(frozen=True)
class StandardForm:
    matrix: Floats
    targets: Floats
    rounding: Floats  # how far rounding may have moved each target
    units: GammaUnits
    inside: Floats  # a point that meets the targets strictly inside the bounds
    centred: bool = False  # whether the units are tilted to the saddlepoint

    @property
    def dimension(self) -> int:
        return self.matrix.shape[1] - self.matrix.shape[0]

    def room(self, point: Floats) -> Floats:
        """The distance of each unit from its nearer bound."""
        return np.minimum(point - self.units.lower, self.units.upper - point)

    def take(self, units: Ints) -> StandardForm:
        matrix = np.ascontiguousarray(self.matrix[:, units])
        return replace(self, matrix=matrix, units=self.units.take(units), inside=self.inside[units])

    def at_saddlepoint(self) -> StandardForm | None:
        """The form tilted to its saddlepoint, if that lies further inside the bounds than rounding could move it."""
        matrix = ConstraintMatrix(self.matrix)
        try:
            saddle = saddlepoint(matrix, self.targets, self.units)
        except newton.NoSolution:
            return None
        basis = whitening(matrix.gram(saddle.slopes))
        step = saddle.slopes * matrix.tilt(basis @ ((self.targets - matrix.dot(saddle.weights)) @ basis))
        whitened_rounding = np.linalg.norm(
            (self.rounding + ROUNDING * matrix.magnitude(saddle.weights)) @ np.abs(basis)
        )
        safe = (
            np.abs(step) + whitened_rounding * np.sqrt(np.abs(saddle.slopes)) < self.room(saddle.weights) / 2
        )
        if basis.shape[1] < len(self.targets) or not safe.all():
            return None
        inside = saddle.weights + step
        return replace(self, units=self.units.tilted(saddle.tilt), inside=inside, centred=True)

    def rotated(self) -> StandardForm:
        """The same constraints, combined so that each direction in which the polytope is thin is a row."""
        rotation = qr(self.matrix * self.room(self.inside), mode="economic", pivoting=True)[0].T
        matrix = rotation @ self.matrix
        matrix[np.abs(matrix) < _CANCELLED * (np.abs(rotation) @ np.abs(self.matrix))] = 0
        return replace(self, matrix=matrix, targets=rotation @ self.targets, rounding=0 * self.rounding)


def standard_form(polytope: Polytope, alpha: Floats) -> tuple[Polytope, StandardForm]:
    """The polytope without its forced components and spare rows, and the law on it. Raises `Empty`."""
    point = None
    while True:
        polytope = faces.without_idle_rows(polytope.simplified())
        form = _with_slacks(polytope, alpha)
        rows, columns = form.matrix.shape
        if not columns:
            return polytope, form
        if point is not None:
            shares = point[polytope.free]
            slacks = (polytope.high - polytope.rows @ shares)[~polytope.equal]
            form = replace(form, inside=np.concatenate([shares, slacks]))
            if (form.room(form.inside) > 0).all():
                return polytope, form
        # With very many rows, one step of Newton's method costs more than a linear programme.
        if rows < columns and rows * rows < max(columns, _CHEAP_GRAM) and (centred := form.at_saddlepoint()):
            return polytope, centred

        faces.check_reachable(polytope)
        inside, at_lower, at_upper = faces.forced(
            form.matrix, form.targets, form.units.lower, form.units.upper
        )
        if not (at_lower | at_upper).any():
            return polytope, replace(form, inside=inside)
        count = len(polytope.free)
        point = polytope.fixed.copy()
        point[polytope.free] = inside[:count]
        ranges, low, high = np.flatnonzero(~polytope.equal), polytope.low.copy(), polytope.high.copy()
        low[ranges[at_lower[count:]]] = high[ranges[at_lower[count:]]]
        high[ranges[at_upper[count:]]] = low[ranges[at_upper[count:]]]
        lower = np.where((at_upper & ~at_lower)[:count], polytope.upper, polytope.lower)
        upper = np.where(at_lower[:count], polytope.lower, polytope.upper)
        polytope = replace(
            polytope,
            low=low,
            high=high,
            rounding=_SOLVER_ROUNDING * polytope.rounding,
            lower=lower,
            upper=upper,
        )


def _with_slacks(polytope: Polytope, alpha: Floats) -> StandardForm:
    matrix, shape, lower, upper = polytope.rows, alpha[polytope.free], polytope.lower, polytope.upper
    rate = np.full(len(shape), shape.sum() / polytope.high[0] if len(shape) else 0)
    if len(shape):
        # Where the sum implies an upper bound, move it out of reach: the jump in density there would slow the routes.
        spare = polytope.high[0] - lower.sum()
        upper = np.where(upper >= lower + spare * (1 - ROUNDING), lower + 2 * spare, upper)
    if len(ranges := np.flatnonzero(~polytope.equal)):
        none = np.zeros(len(ranges))
        matrix = np.hstack([matrix, np.arange(len(matrix))[:, None] == ranges])
        shape, rate, lower = np.append(shape, none + 1), np.append(rate, none), np.append(lower, none)
        upper = np.append(upper, (polytope.high - polytope.low)[ranges])
    return StandardForm(
        matrix, polytope.high, polytope.rounding, GammaUnits(shape, rate, lower, upper), lower
    )
