"""The mean of independent truncated gamma units given A z = b, which is a constrained Dirichlet's mean.

The weighted Dirichlet weights of Meeden, Almquist and Geyer ("Better adjusted weights for respondents in skewed
populations", section 3.2) are N times this mean, which the paper estimates by a Markov chain.

Multiplying the density of unit i by exp(lambda'a_i z) leaves the law given A z = b as it is. The *saddlepoint*
(Daniels, 1954) is the lambda at which the units' plain means m meet the constraints, A m = b. With v their
variances there and H = A diag(v) A', the *leverage* of unit i is v_i a_i' H^-1 a_i. A *route* then adds what
conditioning changes: Fourier inversion for up to three constraints, expectation propagation otherwise.
"""

from dataclasses import dataclass, replace

import numpy as np

from steelyard.numerics.core import newton
from steelyard.numerics.core.arrays import Floats, Ints
from steelyard.numerics.core.constraints import ConstraintMatrix, whitening
from steelyard.numerics.core.problem import Problem, embed
from steelyard.numerics.dirichlet.fourier import ORDER, fourier_mean
from steelyard.numerics.dirichlet.gamma import GammaUnits
from steelyard.numerics.dirichlet.propagation import FULL_LEVERAGE, propagated_mean

FEW = 3  # constraints, the most for Fourier inversion, whose lattice has an axis for each
_FOURIER_AIM, _PROPAGATION_AIM = 1e-6, 1e-2  # the relative errors that these routes can usually reach
_SECOND_OPINION = 1e-3  # the error of Fourier inversion above which propagation may do better
_HOPELESS = 10.0  # the error estimate beyond which the saddlepoint itself is the better guess
_NEAR_SADDLEPOINT = (
    1e-4  # Newton's decrement, for a miss of 0.01 standard deviations, which the routes allow for
)
_MET = 1e-13  # the relative miss of a target that is only rounding
_PROJECTIONS = 4  # one is exact but for rounding, which the others remove
_DOMINANT = 0.9  # the leverage above which a unit is much wider than the others can balance
# Bernstein's inequality leaves about 1e-9 beyond this many standard deviations plus this many of the largest scale.
_DEVIATIONS, _SCALES = 7, 25
_NARROWEST = 1e-9  # the relative width below which a range is lost to rounding


@dataclass(frozen=True)
class ConditionalMean:
    value: Floats
    route: str  # the method that gave the value
    error: float  # an estimate of the worst relative error of a component
    slopes: Floats | None = None  # each component's variance at the saddlepoint


def tolerance(constraints: int) -> float:
    """The worst relative error that is aimed at."""
    return _FOURIER_AIM if constraints <= FEW else _PROPAGATION_AIM


def saddlepoint(
    matrix: ConstraintMatrix, targets: Floats, units: GammaUnits, softness: Floats | None = None
) -> newton.Solution:
    """The tilt under which the units' plain means nearly meet the targets."""
    # On the way to a boundary the decrement stays above the shape of the units that vanish there.
    close = _NEAR_SADDLEPOINT * min(1.0, float(units.shape.min()))
    return newton.solve(
        matrix, targets, units.link, softness=softness, decrement=close, bounds=(units.lower, units.upper)
    )


def conditional_mean(
    matrix: ConstraintMatrix,
    targets: Floats,
    units: GammaUnits,
    *,
    softness: Floats | None = None,
    effort: float = 1.0,
) -> ConditionalMean:
    """The mean, which meets the hard targets and lies strictly inside the bounds.

    A target with a `softness` is known with a normal error of that variance. Raises `NoSolution` unless
    the targets can be met strictly inside the bounds. `effort` multiplies the work that Fourier inversion may take.
    """
    soft = np.zeros(len(targets)) if softness is None else softness
    saddle = saddlepoint(matrix, targets, units, soft)
    units, targets = units.tilted(saddle.tilt), targets - soft * saddle.multipliers
    gram, hard = matrix.gram(saddle.slopes), soft == 0
    basis = whitening(gram + np.diag(soft))
    hard_basis = basis if hard.all() else whitening(gram * (hard & hard[:, None]))

    def projected(value: Floats) -> Floats | None:
        """The value with its last small miss of the hard targets removed, if that is inside the bounds."""
        size = matrix.magnitude(value)
        for _ in range(_PROJECTIONS):
            miss = np.where(hard, targets - matrix.dot(value), 0)
            if (np.abs(miss) <= _MET * size).all():
                break
            value = value + saddle.slopes * matrix.tilt(hard_basis @ (miss @ hard_basis))
        met = (np.abs(miss) <= newton.GOOD * size).all()
        return value if met and (value > units.lower).all() and (value < units.upper).all() else None

    rank, best = basis.shape[1], None
    # Leverages cost rank^2 a unit, so they are found only where dropping units could leave few constraints.
    leverage = matrix.norms(basis) * saddle.slopes if rank < 2 * FEW else np.zeros(1)
    forced = leverage > FULL_LEVERAGE
    for unit in np.flatnonzero(forced):
        # A unit that is only far wider than the others looks the same, but they keep all the constraints without it.
        without = matrix.gram(np.where(np.arange(len(forced)) == unit, 0, saddle.slopes))
        forced[unit] = whitening(without + np.diag(soft)).shape[1] < rank
    if forced.any() and (point := projected(saddle.weights)) is not None:
        # The targets leave these units no freedom, and the others' problem has fewer constraints.
        if forced.all():
            return ConditionalMean(point, "closed form", 0.0, saddle.slopes)
        left = Problem(matrix, targets, targets, soft, False, point).given(~forced, point)
        rest = conditional_mean(left.matrix, left.low, units.take(~forced), softness=soft, effort=effort)
        return ConditionalMean(embed(rest.value, ~forced, point), rest.route, rest.error, saddle.slopes)
    dominant = np.flatnonzero((leverage > _DOMINANT) & ~forced)
    if (
        rank <= FEW
        and (narrowed := _narrowed(matrix, targets, soft, basis, units, saddle, dominant)) is not None
    ):
        return replace(
            conditional_mean(matrix, targets, narrowed, softness=soft, effort=effort), slopes=saddle.slopes
        )
    with np.errstate(all="ignore"):
        cumulants = units.cumulants(ORDER if rank <= FEW else 3)
        if 0 < rank <= FEW:
            columns = np.ascontiguousarray(matrix.tilt(basis).T)
            soft_covariance = (basis.T * soft) @ basis
            value, error = fourier_mean(
                columns, targets @ basis, soft_covariance, units, cumulants, tolerance(rank), effort
            )
            if error < 1 and (feasible := projected(value)) is not None:
                best = ConditionalMean(feasible, "fourier", error)
        if best is None or best.error > _SECOND_OPINION:
            try:
                value, error = propagated_mean(matrix, targets, soft, basis, units, cumulants)
            except np.linalg.LinAlgError:
                error = np.inf
            if (
                error < (_HOPELESS if best is None else best.error)
                and (feasible := projected(value)) is not None
            ):
                best = ConditionalMean(feasible, "propagation", error)
        if best is None and (feasible := projected(saddle.weights)) is not None:
            best = ConditionalMean(feasible, "saddlepoint", 1.0)
    if best is None:
        raise newton.NoSolution(saddle.weights)
    return replace(best, slopes=saddle.slopes)


def _narrowed(
    matrix: ConstraintMatrix,
    targets: Floats,
    softness: Floats,
    basis: Floats,
    units: GammaUnits,
    saddle: newton.Solution,
    dominant: Ints,
) -> GammaUnits | None:
    """The units with each dominant one, such as a slack, cut to where the others can take it. None if none is cut.

    A Fourier lattice grows with the widths. A cut is made only if it at least halves the unit's window.
    """
    if not len(dominant):
        return None
    lower, upper = units.lower.copy(), units.upper.copy()
    for unit in dominant:
        # Along `direction`, the constraints say that this unit is a constant less a sum of the others.
        column = matrix.take(np.array([unit])).tilt(basis)[0]
        direction = basis @ column / (column @ column)
        loadings = np.abs(matrix.tilt(direction))
        loadings[unit] = 0
        _, variance, third = units.cumulants(3)
        scales = loadings * np.maximum(np.sqrt(variance), np.abs(third) / (2 * variance))
        deviation = np.sqrt(loadings**2 @ variance + direction**2 @ softness)
        half_width = _DEVIATIONS * deviation + _SCALES * scales.max()
        half_width += 2 * abs(
            direction @ (targets - matrix.dot(saddle.weights))
        )  # the saddlepoint is not exact
        low = max(lower[unit], saddle.weights[unit] - half_width)
        high = min(upper[unit], saddle.weights[unit] + half_width)
        start, end = units.take(slice(unit, unit + 1)).window()
        if _NARROWEST * high < high - low < (end[0] - start[0]) / 2:
            lower[unit], upper[unit] = low, high
    was_cut = upper - lower < units.upper - units.lower
    return replace(units, lower=lower, upper=upper) if was_cut.any() else None
