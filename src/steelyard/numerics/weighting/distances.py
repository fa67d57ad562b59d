"""Linear, raking and logit calibration: three links for the one solver.

With d the incoming weight, v the penalty and e = a'l / v, the new weight is d (1 + e), d exp(e), or a logistic
curve between the bounds that passes through d with slope d. The first two are cut off at any bounds, which
solves the bounded problem exactly.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from steelyard.numerics.core import newton
from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.core.constraints import ConstraintMatrix, whitening
from steelyard.numerics.core.problem import Calibrated, Problem, Unreachable

LEAST = {"linear": -np.inf, "raking": 0.0, "logit": -np.inf}


def calibrate(problem: Problem, distance: str, penalty: Floats | None = None) -> Calibrated:
    """The weights closest to the incoming ones. A soft target counts as much as data of its variance would."""
    matrix, start = problem.matrix, problem.start
    slopes = start if penalty is None else start / penalty
    softness = problem.variance
    if softness.any():
        softness = softness * slopes.sum() / (start @ start)
    if problem.by_cells and penalty is None:
        # The units of a cell all move by one ratio, so solve for the cells.
        pooled = matrix.by_cell(start)
        weights = matrix.by_unit(divide(calibrate(_of_cells(problem, pooled), distance).weights, pooled))
        weights *= start
        return Calibrated(weights, slopes, softness)

    bounds = problem.bounds(LEAST[distance]) if problem.bounded else None
    first = np.zeros(len(problem.low))
    if distance == "raking" and problem.sized and penalty is None and problem.low[0] > 0 < start.sum():
        first[0] = np.log(problem.low[0] / start.sum())
    try:
        if bounds is not None and (bounds[0] > bounds[1]).any():
            raise newton.NoSolution
        link = _link(distance, start, slopes, penalty, bounds)
        weights = newton.solve(
            matrix, problem.low, link, softness=softness, start=first, bounds=bounds
        ).weights
    except newton.NoSolution:
        raise Unreachable(problem, *problem.bounds(LEAST[distance])) from None
    return Calibrated(weights, slopes, softness)


def rake_together(problem: Problem, starts: Sequence[Floats]) -> list[Floats | None]:
    """Rake several similar sets of weights to the problem's margins. None stands for one that did not settle.

    They start from the solution for their average and share its Hessian, so a Newton step for all of them is
    two matrix products.
    """
    matrix, targets = problem.matrix, problem.low
    pooled = np.array([matrix.by_cell(start) for start in starts])
    cells = _of_cells(problem, pooled.mean(axis=0))
    try:
        average = calibrate(cells, "raking").weights
    except Unreachable:
        return [None] * len(starts)
    basis = whitening(cells.matrix.gram(average))
    weights, inverse = pooled * divide(average, cells.start), basis @ basis.T
    with np.errstate(all="ignore"):
        for _ in range(40):
            miss = targets - weights @ matrix.table.T
            worst = (np.abs(miss) / np.maximum(targets, 1e-300)).max(axis=1)
            if not ((worst > newton.GOOD / 2) & (worst < 1)).any():
                break
            change = (miss @ inverse) @ matrix.table
            weights *= np.exp(change, out=change)
        weights /= np.maximum(pooled, 1e-300)
    return [
        start * matrix.by_unit(row) if met else None
        for start, row, met in zip(starts, weights, worst < newton.GOOD)
    ]


def _of_cells(problem: Problem, pooled: Floats) -> Problem:
    return replace(
        problem, matrix=ConstraintMatrix(np.zeros((0, len(pooled))), problem.matrix.table), start=pooled
    )


def _link(
    distance: str, start: Floats, slopes: Floats, penalty: Floats | None, bounds: tuple[Floats, Floats] | None
) -> newton.Link:
    def linear(tilt: Floats) -> tuple[Floats, Floats]:
        weights = slopes * tilt
        weights += start
        return weights, slopes

    def raking(tilt: Floats) -> tuple[Floats, Floats]:
        weights = np.exp(tilt if penalty is None else tilt / penalty)
        weights *= start
        return weights, weights if penalty is None else weights / penalty

    plain = linear if distance == "linear" else raking
    if bounds is None:
        return plain
    lower, upper = bounds
    if distance == "logit":
        return _logit(start, slopes, lower, upper)

    def clipped(tilt: Floats) -> tuple[Floats, Floats]:
        weights, slope = plain(tilt)
        inside = np.clip(weights, lower, upper)
        # A trace of slope keeps the Hessian regular when all the units of a level sit on a bound.
        return inside, np.where(inside == weights, slope, 1e-9 * slopes)

    return clipped


def _logit(start: Floats, slopes: Floats, lower: Floats, upper: Floats) -> newton.Link:
    width = upper - lower
    share = divide(start - lower, width)
    share = np.where((share > 0) & (share < 1), share, np.clip(share, 0.02, 0.98))
    odds_against = (1 - share) / share
    steepness = divide(slopes, width * share * (1 - share))

    def logit(tilt: Floats) -> tuple[Floats, Floats]:
        share = 1 / (1 + odds_against * np.exp(-steepness * tilt))
        rise = width * share
        return np.minimum(lower + rise, upper), rise * (1 - share) * steepness

    return logit
