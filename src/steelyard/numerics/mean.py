"""The mean of independent truncated gamma units given A z = b, which is a constrained Dirichlet's mean.

The units are first tilted to the saddlepoint, where their plain means meet the constraints. A route then adds
what conditioning changes: Fourier inversion for up to three constraints, expectation propagation otherwise.
"""

from dataclasses import dataclass, replace

import numpy as np

from steelyard.numerics import newton
from steelyard.numerics.arrays import Floats, Ints
from steelyard.numerics.constraints import ConstraintMatrix, whitening
from steelyard.numerics.fourier import ORDER, fourier_mean
from steelyard.numerics.gamma import GammaUnits
from steelyard.numerics.problem import Problem, embed
from steelyard.numerics.propagation import propagated_mean

FEW = 3
_HOPELESS = 10.0  # the error estimate beyond which the saddlepoint itself is the better guess


@dataclass(frozen=True)
class ConditionalMean:
    value: Floats
    route: str
    error: float  # an estimate of the worst relative error of a component
    slopes: Floats | None = None  # each component's variance at the saddlepoint


def tolerance(constraints: int) -> float:
    """The worst relative error that is aimed at."""
    return 1e-6 if constraints <= FEW else 1e-2


def saddlepoint(
    matrix: ConstraintMatrix, targets: Floats, units: GammaUnits, softness: Floats | None = None
) -> newton.Solution:
    """The tilt under which the units' plain means nearly meet the targets."""
    # On the way to a boundary the decrement stays above the shape of the units that vanish there.
    close = 1e-4 * min(1.0, float(units.shape.min()))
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
    directions = basis if hard.all() else whitening(gram * (hard & hard[:, None]))

    def settled(value: Floats) -> Floats | None:
        """The value with its last small miss of the hard targets removed, if that is inside the bounds."""
        size = matrix.magnitude(value)
        for _ in range(4):
            miss = np.where(hard, targets - matrix.dot(value), 0)
            if (np.abs(miss) <= 1e-13 * size).all():
                break
            value = value + saddle.slopes * matrix.tilt(directions @ (miss @ directions))
        met = (np.abs(miss) <= newton.GOOD * size).all()
        return value if met and (value > units.lower).all() and (value < units.upper).all() else None

    rank, best = basis.shape[1], None
    leverage = matrix.norms(basis) * saddle.slopes if rank < 2 * FEW else np.zeros(1)
    if (forced := leverage > 1 - 1e-9).any() and (point := settled(saddle.weights)) is not None:
        # The targets leave these units no freedom, and the others' problem has fewer constraints.
        if forced.all():
            return ConditionalMean(point, "closed form", 0.0, saddle.slopes)
        left = Problem(matrix, targets, targets, soft, False, point).given(~forced, point)
        rest = conditional_mean(left.matrix, left.low, units.take(~forced), softness=soft, effort=effort)
        return ConditionalMean(embed(rest.value, ~forced, point), rest.route, rest.error, saddle.slopes)
    dominant = np.flatnonzero((leverage > 0.9) & ~forced)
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
            columns, blur = np.ascontiguousarray(matrix.tilt(basis).T), (basis.T * soft) @ basis
            value, error = fourier_mean(
                columns, targets @ basis, blur, units, cumulants, tolerance(rank), effort
            )
            if error < 1 and (exact := settled(value)) is not None:
                best = ConditionalMean(exact, "fourier", error)
        if best is None or best.error > 1e-3:
            try:
                value, error = propagated_mean(matrix, targets, soft, basis, units, cumulants)
            except np.linalg.LinAlgError:
                error = np.inf
            if error < (_HOPELESS if best is None else best.error) and (exact := settled(value)) is not None:
                best = ConditionalMean(exact, "propagation", error)
        if best is None and (exact := settled(saddle.weights)) is not None:
            best = ConditionalMean(exact, "saddlepoint", 1.0)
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

    A Fourier lattice grows with the widths. The cut follows from Bernstein's inequality, and loses about 1e-9.
    """
    if not len(dominant):
        return None
    lower, upper = units.lower.copy(), units.upper.copy()
    for unit in dominant:
        image = matrix.take(np.array([unit])).tilt(basis)[0]
        direction = basis @ image / (image @ image)
        loadings = np.abs(matrix.tilt(direction))
        loadings[unit] = 0
        _, variance, third = units.cumulants(3)
        jump = loadings * np.maximum(np.sqrt(variance), np.abs(third) / (2 * variance))
        reach = 7 * np.sqrt(loadings**2 @ variance + direction**2 @ softness) + 25 * jump.max()
        reach += 2 * abs(direction @ (targets - matrix.dot(saddle.weights)))  # the saddlepoint is not exact
        low = max(lower[unit], saddle.weights[unit] - reach)
        high = min(upper[unit], saddle.weights[unit] + reach)
        start, end = units.take(slice(unit, unit + 1)).window()
        if 1e-9 * high < high - low < (end[0] - start[0]) / 2:
            lower[unit], upper[unit] = low, high
    return (
        replace(units, lower=lower, upper=upper)
        if (upper - lower < units.upper - units.lower).any()
        else None
    )
