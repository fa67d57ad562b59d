"""Linear, raking and logit calibration (Deville and Särndal 1992): three links for the one solver.

Let d be a unit's incoming weight, a its column of the constraints, l the Lagrange multipliers, and e = a'l / v its
tilt, where the penalty v is their 1 / q. The new weight is

    linear    d (1 + e)
    raking    d exp(e)
    logit     L + (U - L) / (1 + (U - d) / (d - L) exp(-K d e)),    K = (U - L) / ((d - L) (U - d)),

with L and U the bounds on the weight. Each passes through d with the slope d / v. The first two are cut off at any
bounds, which solves the bounded problem exactly.

A soft target, known with variance V, is missed by D times its multiplier, as in ridge calibration, with

    D = V sum(d / v) / sum(d^2).

For a variable with residual variance s^2 the sample's own total has a variance near s^2 sum(d^2), while its entry in
the Hessian is near s^2 sum(d / v). So this D weighs the target and the sample by their precisions.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from steelyard.numerics.core import newton
from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.core.constraints import ConstraintMatrix, whitening
from steelyard.numerics.core.problem import Calibrated, Problem, Unreachable

LEAST = {"linear": -np.inf, "raking": 0.0, "logit": -np.inf}  # the weight below which each link cannot go
_SHARED_STEPS = 40  # Newton steps with a shared Hessian, after which a set of weights is better raked alone
_TINY = 1e-300  # stands in for a divisor of 0
_TRACE = 1e-9  # of its slope is left to a unit on a bound, so the Hessian is regular even if a whole level is on one
_INSIDE = 0.02, 0.98  # where between its bounds the logit curve starts, for a weight that is not between them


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
        cell_weights = calibrate(_of_cells(problem, pooled), distance).weights
        weights = matrix.by_unit(divide(cell_weights, pooled))
        weights *= start
        return Calibrated(weights, slopes, softness)

    bounds = problem.bounds(LEAST[distance]) if problem.bounded else None
    multipliers = np.zeros(len(problem.low))
    if distance == "raking" and problem.sized and penalty is None and problem.low[0] > 0 < start.sum():
        multipliers[0] = np.log(problem.low[0] / start.sum())  # begin at the population size
    try:
        if bounds is not None and (bounds[0] > bounds[1]).any():
            raise newton.NoSolution
        link = _link(distance, start, slopes, penalty, bounds)
        solution = newton.solve(
            matrix, problem.low, link, softness=softness, start=multipliers, bounds=bounds
        )
    except newton.NoSolution:
        raise Unreachable(problem, *problem.bounds(LEAST[distance])) from None
    return Calibrated(solution.weights, slopes, softness)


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
        for _ in range(_SHARED_STEPS):
            miss = targets - weights @ matrix.table.T
            worst = (np.abs(miss) / np.maximum(targets, _TINY)).max(axis=1)
            converging = (worst > newton.GOOD / 2) & (worst < 1)
            if not converging.any():
                break
            change = (miss @ inverse) @ matrix.table
            weights *= np.exp(change, out=change)
        weights /= np.maximum(pooled, _TINY)
    return [
        start * matrix.by_unit(row) if met else None
        for start, row, met in zip(starts, weights, worst < newton.GOOD)
    ]


def _of_cells(problem: Problem, pooled: Floats) -> Problem:
    """The problem whose units are the cells, with these weights."""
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
        return inside, np.where(inside == weights, slope, _TRACE * slopes)

    return clipped


def _logit(start: Floats, slopes: Floats, lower: Floats, upper: Floats) -> newton.Link:
    width = upper - lower
    share = divide(start - lower, width)
    share = np.where((share > 0) & (share < 1), share, np.clip(share, *_INSIDE))
    odds_against = (1 - share) / share
    steepness = divide(slopes, width * share * (1 - share))

    def logit(tilt: Floats) -> tuple[Floats, Floats]:
        share = 1 / (1 + odds_against * np.exp(-steepness * tilt))
        rise = width * share
        return np.minimum(lower + rise, upper), rise * (1 - share) * steepness

    return logit
