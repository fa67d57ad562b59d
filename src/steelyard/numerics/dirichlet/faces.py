"""What only linear programming can tell about a polytope: forced bounds, idle rows, and why it is empty."""

from typing import Any

import numpy as np
lazy from scipy.optimize import linprog
lazy from scipy.sparse import csc_array

from steelyard.errors import SteelyardError, listing
from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.numerics.core.constraints import ConstraintMatrix
from steelyard.numerics.dirichlet.polytope import Empty, Polytope
lazy from steelyard.numerics.core.feasibility import Reach
lazy from steelyard.numerics.core.problem import Problem

_OFF = 1e-11  # the distance from a bound at which a unit counts as off it
_MAGNIFY = 10.0  # brings the solver's least tolerance down to that distance
_LEAST_TOLERANCE = 1e-10  # that HiGHS accepts
_LARGE_ENTRY = 100  # against a typical entry of 1
_ALL_STEPS = 0.01  # the sum of all the units' steps: small, so that most can be taken in one solution
_LEAST_STEP = 1e4 * _OFF  # clear of the solver's tolerance
_MOST_RANGES, _MOST_ENTRIES = 20, 1e5  # beyond these, looking for idle rows costs more than it saves
_MANY_UNITS = 5000  # above which a linear programme is slow enough to try pooling first
_NO_TILT = 1e-9  # the relative tilt below which a unit's bound takes no part in a conflict


def _minimise(cost: Floats, matrix: Any, targets: Floats, lower: Floats, upper: Floats) -> Floats | None:
    bounds = _MAGNIFY * np.column_stack([lower, upper])
    options = {"primal_feasibility_tolerance": _LEAST_TOLERANCE, "presolve": False}
    result = linprog(cost, A_eq=matrix, b_eq=_MAGNIFY * targets, bounds=bounds, options=options)
    return None if result.x is None else result.x / _MAGNIFY


def forced(matrix: Floats, targets: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Mask, Mask]:
    """A point in the relative interior of {A z = b} in a box, and the units forced to each bound.

    Each programme rewards a small step away from every bound that no earlier solution has left. When none can
    be left, those bounds are forced, and the average of the solutions is clear of all the others.
    """
    # Count a unit with large entries in small steps, since a little of it goes a long way.
    scale = 1 / np.maximum(np.abs(matrix).max(axis=0) / _LARGE_ENTRY, 1)
    columns, width = csc_array(matrix * scale), (upper - lower) / scale
    rest = targets - matrix @ lower
    step = np.minimum(width / 4, max(_ALL_STEPS / len(width), _LEAST_STEP))
    off = np.minimum(_OFF, step / 2)
    at_lower, at_upper = np.ones((2, len(width)), bool)
    solutions: list[Floats] = []
    while at_lower.any() or at_upper.any():
        # A unit is the sum of up to three parts: its first step, its last, and what lies between.
        parts = [np.flatnonzero(at_lower), np.flatnonzero(at_upper), np.arange(len(width))]
        units, cost = np.concatenate(parts), np.repeat([-1.0, 1.0, 0.0], [len(part) for part in parts])
        sizes = np.concatenate([step[at_lower], step[at_upper], width - step * at_lower - step * at_upper])
        solution = _minimise(cost, columns[:, units], rest, 0 * sizes, sizes)
        if solution is None:
            if not solutions:
                raise Empty
            break
        solutions.append(height := np.clip(np.bincount(units, solution), 0, width))
        left_lower, left_upper = at_lower & (height > off), at_upper & (width - height > off)
        if not (left_lower | left_upper).any():
            break
        at_lower, at_upper = at_lower & ~left_lower, at_upper & ~left_upper
    return lower + scale * np.mean(solutions, axis=0), at_lower, at_upper


def without_idle_rows(polytope: Polytope) -> Polytope:
    """Without the inequalities that the other rows keep from binding. It only saves work, so it is kept small."""
    ranges = np.flatnonzero(~polytope.equal)
    if (
        len(polytope.rows) < 3
        or len(ranges) > _MOST_RANGES
        or len(ranges) * polytope.rows.size > _MOST_ENTRIES
    ):
        return polytope
    for row in ranges[::-1]:
        others, values = polytope.keep(np.arange(len(polytope.rows)) != row), polytope.rows[row]
        count = len(others.rows)
        matrix, cost = np.hstack([others.rows, -np.eye(count)]), np.append(values, np.zeros(count))
        box = np.append(others.lower, others.low), np.append(others.upper, others.high)
        for sign, end in ((1, polytope.high[row]), (-1, polytope.low[row])):
            extreme = _minimise(-sign * cost, matrix, np.zeros(count), *box)
            if extreme is None or sign * (cost @ extreme - end) > polytope.rounding[row]:
                break
        else:
            polytope = others
    return polytope


def _reach(polytope: Polytope) -> Any:
    matrix, start = ConstraintMatrix(polytope.rows), np.ones(len(polytope.lower))
    return Reach(Problem(matrix, polytope.low, polytope.high, np.zeros(len(polytope.low)), True, start))


def check_reachable(polytope: Polytope) -> None:
    """Raise `Empty` for a large polytope that is clearly so, which pooled units show at little cost."""
    if (
        len(polytope.free) > _MANY_UNITS
        and _reach(polytope).separation(polytope.lower, polytope.upper) is not None
    ):
        raise Empty


def why_empty(polytope: Polytope, names: list[str]) -> SteelyardError:
    """The error that names the few rows and bounds that conflict, and what the last of those rows can reach."""
    lower, upper = polytope.lower, np.where(polytope.upper < 1, polytope.upper, np.inf)
    reach = _reach(polytope)
    rows = reach.conflict(lower, upper)
    if rows is None:
        return SteelyardError(
            "No point meets the constraints, though they miss by less than one part in a billion. "
            "Give the numbers with more digits, or loosen the constraints a little."
        )
    multipliers = reach.separation(lower, upper, np.isin(np.arange(len(names)), rows))
    tilt = multipliers @ polytope.rows
    least_tilt = _NO_TILT * (np.abs(multipliers) @ np.abs(polytope.rows))
    others = [names[row] for row in rows[:-1]]
    given = [listing(others)] if others else []
    for side, binds in (
        ("lower", (-tilt > least_tilt) & (lower > 0)),
        ("upper", (tilt > least_tilt) & (upper < 1)),
    ):
        if binds.any():
            given.append(f"the {side} bounds of components {listing(np.flatnonzero(binds))}")
    row = int(rows[-1])
    least, most = reach.span(lower, upper, row, rows[:-1])
    needed = "equal" if polytope.equal[row] else "be at most"
    wanted = polytope.high[row]
    reached = f"at least {least:.8g}" if multipliers[row] < 0 else f"at most {most:.8g}"
    return SteelyardError(
        t"No point meets the constraints: {names[row]} must {needed} {wanted:.10g}, but it is {reached} given "
        t"{', and '.join(given) or 'that no component is negative'}. Loosen or drop one of these."
    )
