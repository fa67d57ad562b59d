"""What a set of bounds lets the targets reach: which targets conflict, and what would resolve it.

Everything rests on one linear programme, the least total miss of the targets. It is solved on *groups* of units
that move together between their bounds. Groups that its multipliers pull both ways are split, and when none is,
the answer is exact. So a million units cost a few small programmes.

If the least miss is above 0, its multipliers l prove it (Farkas' lemma): l'b exceeds l'A w for all weights w within
the bounds. A conflict is then pared down by leaving out one target at a time (Chinneck and Dravnieks 1991).
"""

from typing import Any

import numpy as np
lazy from scipy import sparse
lazy from scipy.optimize import linprog

from steelyard.numerics.core.arrays import Floats, Ints, Mask, compact, divide, sums
from steelyard.numerics.core.problem import Problem

_MET = 1e-9  # a relative miss below this counts as none
_FAR = 1e4  # times the sum of the weights: the stand-in for an infinite bound
_UNGROUPED = 2000  # so few units make a small programme as they are
_SPLITS = 200  # the most rounds of splitting
_ROUGH, _FINE = (
    0.05,
    1e-13,
)  # the relative precision of a least miss: to prove that it is not 0, and to report it
_LP_TOLERANCE = 1e-10  # the least that the solver takes
_SUSPECTS = 6  # the rows with the largest multipliers, and as many totals, are tried against the size alone
_MOST_PARED = 30  # rows that are tried for leaving out, at one programme each
_YIELDING = 1e-5  # the cost of missing a row that must give way to all the others
_DIGITS = 9  # of a reachable value that are free of the programme's rounding
_WITHIN_DATA = (
    1.5  # a value further than this many times its row's size from the target comes of the stand-in bound
)
_PROOFS = 40  # the most that are followed in stretching a bound
_STRETCH_SETTLED = 1e-4  # a bound that moves by less than this share has the four digits that are shown
_BISECTED, _NEAR_ZERO = 1e-11, 1e-15  # the relative and absolute precision of the point where a proof fails


class Reach:
    """Questions about one problem under different bounds. The groups found for one serve the next."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.hard = problem, problem.variance == 0
        count = len(problem.start)
        self.total = float(problem.low[0] if problem.sized and problem.low[0] > 0 else problem.start.sum())
        size = problem.matrix.magnitude(problem.start) * self.total / problem.start.sum()
        self.size = np.where(size > 0, size, self.total)
        self.groups: Ints = np.arange(count) if count <= _UNGROUPED else np.zeros(count, np.intp)

    def _finite(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        far = self.total * (2 if self.problem.sized and lower.min() >= 0 else _FAR)
        return np.maximum(lower, -far), np.minimum(upper, np.maximum(far, lower))

    def _least_miss(
        self, lower: Floats, upper: Floats, cost: Floats, low: Floats, high: Floats, precision: float
    ) -> tuple[Floats, Floats]:
        """Each row's shortfall, and the multipliers, at the least cost of the relative misses.

        That cost is found to a relative `precision`. A proof that it is not 0 needs little.
        """
        matrix, rows = self.problem.matrix, np.flatnonzero(cost)
        lower, upper = self._finite(lower, upper)
        width, size = upper - lower, self.size[rows]
        ends = np.column_stack([low[rows], high[rows]]) / size[:, None]
        for _ in range(_SPLITS):
            # A group's variable is the sum of its weights, as a share of all the weights.
            groups = int(self.groups.max()) + 1
            least, room = sums(self.groups, lower, groups), sums(self.groups, width, groups)
            pooled = matrix.grouped(self.groups, groups, divide(width, room[self.groups]))
            offset = (matrix.dot(lower) - pooled.dot(least))[rows] / size
            columns = pooled.tosparse()[rows] * (self.total / size)[:, None]
            shares = np.column_stack([least, least + room]) / self.total
            result = _elastic(columns, shares, ends - offset[:, None], cost[rows])
            short, multipliers = np.zeros(len(cost)), np.zeros(len(cost))
            if result.x is None:
                break
            under, over = result.x[-2 * len(rows) :].reshape(2, -1)
            short[rows], multipliers[rows] = (under - over) * size, result.eqlin.marginals / size
            tilt = matrix.tilt(multipliers)
            # Splitting can lower the cost by no more than this.
            gain = np.maximum(tilt, 0) @ width - np.maximum(sums(self.groups, tilt * width, groups), 0).sum()
            halves, regrouped = compact(2 * self.groups + (tilt > 0), 2 * groups)
            if result.fun < _MET / 10 or gain < precision * result.fun or len(halves) == groups:
                break
            self.groups = regrouped
        return short, multipliers

    def separation(self, lower: Floats, upper: Floats, rows: Mask | None = None) -> Floats | None:
        """Multipliers that prove the rows (by default all the hard ones) unreachable, or None if they are not."""
        cost = (self.hard if rows is None else rows).astype(float)
        if not cost.any():
            return None
        short, multipliers = self._least_miss(lower, upper, cost, self.problem.low, self.problem.high, _ROUGH)
        return multipliers if np.abs(short / self.size).sum() > _MET else None

    def conflict(self, lower: Floats, upper: Floats) -> Ints | None:
        """A few rows that cannot be met together, none of which can be left out. None if all can be met."""
        multipliers = self.separation(lower, upper)
        if multipliers is None:
            return None
        force = np.abs(multipliers * self.size)
        order = np.argsort(-force, kind="stable")[: int((force > _MET * force.max()).sum())]
        index = np.arange(len(force))
        # Margins imply each other's rows, so the multipliers may go the long way round. Try the short ways.
        suspects = [*order[:_SUSPECTS], *index[self.problem.matrix.split :][:_SUSPECTS]]
        short_ways = [[0, row] for row in suspects if self.hard[row]]
        for rows in short_ways if self.problem.sized else []:
            if self.separation(lower, upper, np.isin(index, rows)) is not None:
                order = np.unique(rows)
                break
        chosen = np.isin(index, order)
        for row in order[::-1][:_MOST_PARED]:
            if self.separation(lower, upper, chosen & (index != row)) is not None:
                chosen[row] = False
        return np.flatnonzero(chosen)

    def span(self, lower: Floats, upper: Floats, row: int, others: Ints) -> tuple[float, float]:
        """The least and the greatest value that a row can take while the others are met."""
        cost = np.zeros(len(self.size))
        cost[others], cost[row] = 1.0, _YIELDING
        reached = []
        for far in (-_FAR * self.size[row], _FAR * self.size[row]):
            low, high = self.problem.low.copy(), self.problem.high.copy()
            low[row] = high[row] = far
            value = far - self._least_miss(lower, upper, cost, low, high, _FINE)[0][row]
            reached.append(float(np.round(value / self.size[row], _DIGITS) * self.size[row]))
        held_by_size = self.problem.sized and 0 in others and lower.min() >= 0
        unbounded = not (held_by_size or np.isfinite(upper).all())
        plausible = _WITHIN_DATA * self.size[row] + abs(self.problem.low[row])
        least, most = (end * np.inf if unbounded and abs(end) > plausible else end for end in reached)
        return least, most

    def stretch(self, lower: Floats, upper: Floats, unit: Floats, side: int) -> float | None:
        """The tightest t with which the targets can be met above t * unit (side 0), or below it (side 1).

        The weights also stay within `lower` and `upper`. None if no t will do.
        """
        if self.separation(lower, upper) is not None:
            return None
        ends = self._finite(lower, upper)
        movable = np.isfinite(unit) & (unit > 0)
        unit, extreme = np.where(movable, unit, 1), np.max if side else np.min
        t, widest = (float(extreme((ends[end] / unit)[movable])) for end in (1 - side, side))

        def box(t: float) -> tuple[Floats, Floats]:
            moved = np.where(movable, np.clip(t * unit, *ends), ends[side])
            return (ends[0], moved) if side else (moved, ends[1])

        # Each proof that t is too tight says how far t must go before that proof fails.
        for _ in range(_PROOFS):
            multipliers = self.separation(*box(t))
            if multipliers is None:
                break
            tilt, wide = self.problem.matrix.tilt(multipliers), widest
            used = multipliers != 0
            needed = multipliers[used] @ np.where(multipliers > 0, self.problem.low, self.problem.high)[used]
            tight = t
            while abs(wide - t) > _BISECTED * abs(wide) + _NEAR_ZERO:
                middle = (t + wide) / 2
                low, high = box(middle)
                t, wide = (t, middle) if tilt @ np.where(tilt > 0, high, low) >= needed else (middle, wide)
            t = wide
            if abs(t - tight) < _STRETCH_SETTLED * abs(t):
                break
        return t


def _elastic(columns: Any, bounds: Floats, ends: Floats, cost: Floats) -> Any:
    """Minimise the cost of the amounts by which `columns` @ x, for x within its bounds, falls outside the ends."""
    count, eye = len(ends), sparse.eye_array(len(ends))
    return linprog(
        np.concatenate([np.zeros(len(bounds) + count), cost, cost]),
        A_eq=sparse.hstack([columns, -eye, eye, -eye]),
        b_eq=np.zeros(count),
        bounds=np.vstack([bounds, ends, [[0, np.inf]] * 2 * count]),
        options={
            "presolve": False,
            "primal_feasibility_tolerance": _LP_TOLERANCE,
            "dual_feasibility_tolerance": _LP_TOLERANCE,
        },
    )
