"""The dual Newton solver behind every calibration.

Each unit's weight is an increasing function of its tilt, w_i = g_i(a_i' l). The multipliers l solve

    A w(l) + D l = b,

the zero of the gradient of a convex function with Hessian H = A diag(g') A' + D. The diagonal D is 0 for a
hard target and the variance of a soft one. The methods differ only in g (Deville and Särndal 1992).

Each step solves H s = r, for the miss r = b - A w - D l, and a line search shortens it if it overshoots. A miss is
judged relative to the size of its target.
"""

import math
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
_NEAR = 1e-4  # a miss below this may be that of targets on the very edge of the bounds
_RESIZE_EVERY = 8  # iterations between updates of the constraints' sizes, which cost a pass over the units
# The solver has stalled if, after this many iterations, the miss has changed by less than this share over so many.
_STALL_AFTER, _STALL_CHANGE, _STALL_WINDOW = 30, 0.05, 15
# The Hessian costs more than all the rest, so it is kept while the miss is this small and falls by this factor.
_KEEP_BELOW, _KEEP_FALL = 1e-3, 30
_LEAST_CURVATURE = 1e-30  # of its first value, for a constraint whose units all sit on bounds
_TINY = 1e-100  # stands in for a curvature of 0
_PROOF_AFTER = (
    3  # iterations before looking for proof that there is no solution; most problems are nearly solved
)
_PROOF_MARGIN = 1e-9  # the relative gap that a proof must show, to be clear of rounding
# How far a step may overshoot, as a share of the first slope: freely at first, and hardly at all if that is slow.
_BOLD_ITERATIONS, _BOLD, _CAUTIOUS = 12, 0.5, 1e-3
_TRIALS = 80  # of step lengths in one line search
_FLATTENED = 0.7  # a shortened step is long enough once the slope has fallen to this share
_BRACKET = 1e-3  # or once its length is known this closely
_CANCELLATION = 1e-2  # a target counts as at least this share of the sum of its terms' sizes
_SOFT_LATITUDE = 1e3  # a soft target needs three digits fewer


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
        miss = targets - matrix.dot(weights) - soft * multipliers
        return Solution(multipliers, tilt, weights, slopes), miss

    with np.errstate(all="ignore"):
        point, miss = at(np.zeros(len(targets)) if start is None else start)
        size = _size(matrix, targets, point.weights, soft)
        worst, floor, history = np.inf, np.zeros(len(targets)), []
        for iteration in range(_ITERATIONS):
            if (iteration + 1) % _RESIZE_EVERY == 0:
                size = _size(matrix, targets, point.weights, soft)
            previous, worst = worst, float((np.abs(miss) / size).max(initial=0))
            at_rounding = previous / 2 < worst < GOOD
            if worst < EXACT or at_rounding:
                return point
            history.append(worst)
            stalled = iteration >= _STALL_AFTER and abs(worst / history[-_STALL_WINDOW] - 1) < _STALL_CHANGE
            if stalled or not math.isfinite(worst):
                break
            if iteration == 0 or worst > min(_KEEP_BELOW, previous / _KEEP_FALL):
                hessian = matrix.gram(point.slopes)
                hessian.flat[:: len(soft) + 1] += soft
                diagonal = np.maximum(hessian.diagonal(), floor)
                floor = _LEAST_CURVATURE * diagonal if iteration == 0 else floor
                scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, size * size + _TINY))
                hessian *= scale * scale[:, None]
                hessian.flat[:: len(soft) + 1] += _RIDGE
            try:
                step = scale * np.linalg.solve(hessian, scale * miss)
            except np.linalg.LinAlgError:
                break
            descent = float(step @ miss)
            if abs(descent) < decrement:
                return point
            if bounds is not None and iteration >= _PROOF_AFTER and worst > _NEAR:
                for direction in (step, point.multipliers):
                    if _separates(np.where(soft > 0, 0, direction), matrix, targets, size, bounds):
                        raise NoSolution
            overshoot = _BOLD if iteration < _BOLD_ITERATIONS else _CAUTIOUS
            moved = _search(at, point.multipliers, step, descent, overshoot)
            if moved is None:
                break
            point, miss = moved
    if worst < GOOD:
        return point
    raise NoSolution(point.weights if worst < _NEAR else None)


def _separates(
    direction: Floats, matrix: ConstraintMatrix, targets: Floats, size: Floats, bounds: tuple[Floats, Floats]
) -> bool:
    """Whether the targets lie further along a direction than any weights within the bounds can reach."""
    tilt = matrix.tilt(direction)
    reach = tilt @ np.where(tilt > 0, bounds[1], bounds[0])
    return bool(direction @ targets > reach + _PROOF_MARGIN * (np.abs(direction) @ size))


def _size(matrix: ConstraintMatrix, targets: Floats, weights: Floats, soft: Floats) -> Floats:
    """The scale of each constraint. A target that is a small difference of large sums is judged by those."""
    size = np.maximum(np.abs(targets), _CANCELLATION * matrix.magnitude(weights))
    return np.where(size > 0, size, 1.0) * np.where(soft > 0, _SOFT_LATITUDE, 1)


def _search(
    at: Callable[[Floats], tuple[Solution, Floats]],
    origin: Floats,
    step: Floats,
    descent: float,
    overshoot: float,
) -> tuple[Solution, Floats] | None:
    """Go along the step until the dual's slope, which falls from `descent`, has come near zero."""
    low, high, length, best = 0.0, 1.0, 1.0, None
    for trial in range(_TRIALS):
        point, miss = at(origin + length * step)
        slope = step @ miss
        if math.isfinite(slope) and slope >= -overshoot * abs(descent):
            low, best = length, (point, miss)
            if trial == 0 or slope <= _FLATTENED * descent or high - low < _BRACKET * high:
                break
        else:
            high = length
        # Halve a few times. If even that overshoots, the step is wrong by orders of magnitude.
        length = (low + high) / 2 if low or trial < 3 else high / 10
    return best
