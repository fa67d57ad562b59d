"""The dual Newton solver behind every calibration.

Each unit's weight is an increasing function of its tilt, w_i = g_i(a_i' l). The multipliers l solve

    A w(l) + D l = b,

the zero of the gradient of a convex function with Hessian H = A diag(g') A' + D. The diagonal D is 0 for a
hard target and the variance of a soft one. The methods differ only in g.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.core.constraints import ConstraintMatrix

Link = Callable[[Floats], tuple[Floats, Floats]]
"""From tilts to weights and their derivatives."""

EXACT = 1e-12  # the relative miss at which the solver stops
GOOD = 5e-11  # the most that it accepts when rounding stops it earlier
_RIDGE = 1e-13  # lets redundant constraints stay in the system
_ITERATIONS = 200


class NoSolution(Exception):
    """No weights that the link can give meet the targets.

    `closest` holds the last weights tried, if the targets may still lie on the edge of what the bounds allow.
    """

    def __init__(self, closest: Floats | None = None) -> None:
        self.closest = closest


@dataclass(frozen=True)
class Solution:
    multipliers: Floats
    tilt: Floats
    weights: Floats
    slopes: Floats


def solve(
    matrix: ConstraintMatrix,
    targets: Floats,
    link: Link,
    *,
    softness: Floats | None = None,
    start: Floats | None = None,
    decrement: float = 0.0,
    bounds: tuple[Floats, Floats] | None = None,
) -> Solution:
    """Meet the targets, or stop once the miss r has r' H^-1 r < `decrement`.

    Given the `bounds` within which the link stays, it gives up as soon as it has proof that there is no solution.
    """
    soft = np.zeros(len(targets)) if softness is None else softness

    def at(multipliers: Floats) -> tuple[Solution, Floats]:
        tilt = matrix.tilt(multipliers) if multipliers.any() else np.zeros(matrix.shape[1])
        weights, slopes = link(tilt)
        return Solution(multipliers, tilt, weights, slopes), targets - matrix.dot(
            weights
        ) - soft * multipliers

    with np.errstate(all="ignore"):
        point, miss = at(np.zeros(len(targets)) if start is None else start)
        size = _size(matrix, targets, point.weights, soft)
        worst, floor, history = np.inf, np.zeros(len(targets)), []
        for iteration in range(_ITERATIONS):
            if iteration % 8 == 7:
                size = _size(matrix, targets, point.weights, soft)
            previous, worst = worst, float((np.abs(miss) / size).max(initial=0))
            if worst < EXACT or previous / 2 < worst < GOOD:
                return point
            history.append(worst)
            if not np.isfinite(worst) or (iteration >= 30 and abs(worst / history[-15] - 1) < 0.05):
                break
            # Close to the solution the Hessian hardly changes, and it costs more than all the rest.
            if iteration == 0 or worst > min(1e-3, previous / 30):
                hessian = matrix.gram(point.slopes)
                hessian.flat[:: len(soft) + 1] += soft
                # A constraint whose units all sit on bounds has no curvature: give it a little.
                diagonal = np.maximum(hessian.diagonal(), floor)
                floor = 1e-30 * diagonal if iteration == 0 else floor
                scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, size * size + 1e-100))
                hessian *= scale * scale[:, None]
                hessian.flat[:: len(soft) + 1] += _RIDGE
            try:
                step = scale * np.linalg.solve(hessian, scale * miss)
            except np.linalg.LinAlgError:
                break
            descent = float(step @ miss)
            if abs(descent) < decrement:
                return point
            if bounds is not None and iteration >= 3 and worst > 1e-4:
                for direction in (step, point.multipliers):
                    if _separates(np.where(soft > 0, 0, direction), matrix, targets, size, bounds):
                        raise NoSolution
            moved = _search(at, point.multipliers, step, descent, overshoot=0.5 if iteration < 12 else 1e-3)
            if moved is None:
                break
            point, miss = moved
    if worst < GOOD:
        return point
    raise NoSolution(point.weights if worst < 1e-4 else None)


def _separates(
    direction: Floats, matrix: ConstraintMatrix, targets: Floats, size: Floats, bounds: tuple[Floats, Floats]
) -> bool:
    """Whether the targets lie further along a direction than any weights within the bounds can reach."""
    tilt = matrix.tilt(direction)
    reach = tilt @ np.where(tilt > 0, bounds[1], bounds[0])
    return bool(direction @ targets > reach + 1e-9 * (np.abs(direction) @ size))


def _size(matrix: ConstraintMatrix, targets: Floats, weights: Floats, soft: Floats) -> Floats:
    """The scale of each constraint. A target that is a small difference of large sums is judged by those."""
    size = np.maximum(np.abs(targets), 1e-2 * matrix.magnitude(weights))
    return np.where(size > 0, size, 1.0) * np.where(soft > 0, 1e3, 1)  # a soft target needs fewer digits


def _search(
    at: Callable[[Floats], tuple[Solution, Floats]],
    origin: Floats,
    step: Floats,
    descent: float,
    overshoot: float,
) -> tuple[Solution, Floats] | None:
    """Go along the step until the dual's slope, which falls from `descent`, has come near zero."""
    low, high, length, best = 0.0, 1.0, 1.0, None
    for trial in range(80):
        point, miss = at(origin + length * step)
        slope = step @ miss
        if np.isfinite(slope) and slope >= -overshoot * abs(descent):
            low, best = length, (point, miss)
            if trial == 0 or slope <= 0.7 * descent or high - low < 1e-3 * high:
                break
        else:
            high = length
        length = (low + high) / 2 if low or trial < 3 else high / 10
    return best
