"""A polytope of shares, low <= A p <= high and lower <= p <= upper, and the simplifications that need no solver.

Row 0 is always the sum of the shares. An equality is a row whose two ends agree. Since the sum is known, a
constant can be taken off any other row: taking off its median keeps a sparse row sparse, and shows when a row
is only a bound.
"""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.linalg import qr, solve_triangular

from steelyard.numerics.core.arrays import Floats, Ints, Mask

ROUNDING = 1e-13  # the relative error that the given numbers are assumed to carry
_DEPENDENT = 1e-11  # the angle below which a row lies in the span of others
_CLEARLY_INDEPENDENT = 1e-10  # the least eigenvalue of the rows' cosines that makes pivoting needless,
_FEW_ROWS = 100  # which is the cheaper check for up to this many rows
_PASSES = 3  # of tightening; linear programming finds whatever they leave
_TARGET_SHARE = 0.001  # the target's part in choosing a row's sign, which only breaks ties
_TIE_BREAK = 1e-4  # the most by which an earlier row is preferred as a pivot
_SAME_ENTRY = 1e-2 * ROUNDING  # the relative gap from its row's median at which an entry equals it

# A miss proves the polytope empty only if it is this many times the rounding. The more arithmetic lies behind
# a comparison, the wider its margin.
_BOUND_MARGIN = 10  # between a component's two bounds
_ROW_MARGIN = 30  # between a row's ends, or between an end and what the box allows
_COMBINATION_MARGIN = 100  # between a row and a combination of others
_POINT_MARGIN = 300  # at the one point that is left when every component is fixed


class Empty(Exception):
    """No point meets the constraints."""


@dataclass(frozen=True)
class Polytope:
    rows: Floats
    low: Floats
    high: Floats
    rounding: Floats  # how far rounding may have moved each row's ends
    lower: Floats
    upper: Floats
    free: Ints  # the components that the columns stand for
    fixed: Floats  # the values of all the others, and 0 for these

    @classmethod
    def of(cls, rows: Floats, low: Floats, high: Floats, lower: Floats, upper: Floats) -> Polytope:
        ends = np.maximum(np.abs(np.where(low > -np.inf, low, 0)), np.abs(high))
        return cls(
            rows, low, high, ROUNDING * ends, lower, upper, np.arange(len(lower)), np.zeros(len(lower))
        )

    @property
    def equal(self) -> Mask:
        return self.low == self.high

    def simplified(self) -> Polytope:
        """The same set with independent equalities and finite, distinct ranges. Raises `Empty` if it sees why."""
        polytope = self._normalised()
        for _ in range(_PASSES):
            if not len(polytope.free):
                break
            tighter = polytope._tightened()
            if len(tighter.rows) == len(polytope.rows) and (tighter.upper > tighter.lower).all():
                polytope = tighter
                break
            polytope = tighter._normalised()
        return polytope._independent()._merged() if len(polytope.free) else polytope

    def keep(self, rows: Mask | Ints) -> Polytope:
        return replace(
            self, rows=self.rows[rows], low=self.low[rows], high=self.high[rows], rounding=self.rounding[rows]
        )

    def _between(self, low: Floats, high: Floats) -> Polytope:
        """The rows with new ends. Ends that differ only by rounding make an equality."""
        if (low > high + _ROW_MARGIN * self.rounding).any():
            raise Empty
        equal = high - low <= self.rounding
        return replace(self, low=np.where(equal, high, low), high=high)

    def _normalised(self) -> Polytope:
        """Without fixed components, and with each row centred and its typical entry of size 1."""
        rows, lower, upper, free, fixed = self.rows, self.lower, self.upper, self.free, self.fixed
        low, high, rounding = self.low, self.high, self.rounding
        pinned = upper - lower <= ROUNDING * upper
        if pinned.any():
            if (lower > upper + _BOUND_MARGIN * ROUNDING).any():
                raise Empty
            fixed = fixed.copy()
            fixed[free[pinned]] = values = np.maximum(np.minimum(lower, upper)[pinned], 0)
            used = rows[:, pinned] * values
            low, high = low - used.sum(axis=1), high - used.sum(axis=1)
            rounding = rounding + ROUNDING * np.abs(used).sum(axis=1)
            rows, lower, upper, free = rows[:, ~pinned], lower[~pinned], upper[~pinned], free[~pinned]
        if not len(free):
            if (low > _POINT_MARGIN * rounding).any() or (high < -_POINT_MARGIN * rounding).any():
                raise Empty
            return Polytope(rows, low, high, rounding, lower, upper, free, fixed).keep(np.arange(0))

        # An equality can be negated, so give it one sign: skewed upwards or, failing that, with its target above.
        middle = [(len(free) - 1) // 2, len(free) // 2]
        below, above = np.partition(rows, middle, axis=1)[:, middle].T
        target = high / max(high[0], ROUNDING)
        skew = (
            (1 - _TARGET_SHARE) * rows.sum(axis=1) / len(free) + _TARGET_SHARE * target - (below + above) / 2
        )
        negated = (low == high) & (skew < 0)
        centre = np.asarray(np.where(negated, below, above))
        centre[0], negated[0] = 0, False
        rows = rows - centre[:, None]
        sizes = np.abs(rows)
        sizes[sizes <= _SAME_ENTRY * np.abs(centre)[:, None]] = 0
        rows[sizes == 0] = 0
        sizes.sort(axis=1)
        scale = sizes[np.arange(len(rows)), -1 - np.count_nonzero(sizes, axis=1) // 2]
        scale[scale == 0] = 1
        scale[negated] *= -1
        rows /= scale[:, None]
        low, high = (low - centre * high[0]) / scale, (high - centre * high[0]) / scale
        rounding = (rounding + np.abs(centre) * rounding[0]) / np.abs(scale)
        return Polytope(rows, low, high, rounding, lower, upper, free, fixed)

    def _tightened(self) -> Polytope:
        """What each row implies on its own: it may be a bound, never bind, or hold only on a face of the box."""
        entries = np.count_nonzero(self.rows, axis=1)
        entries[0] = 2
        if (entries < 2).any():
            return self._as_bounds(entries)._tightened()
        lower, upper, mass = self.lower, self.upper, self.high[0]
        spare, excess = mass - lower.sum(), upper.sum() - mass
        if (
            min(spare, excess) < -_ROW_MARGIN * self.rounding[0]
            or (lower > upper + _BOUND_MARGIN * ROUNDING).any()
        ):
            raise Empty
        if min(spare, excess) <= self.rounding[0]:
            corner = lower if spare < excess else upper
            return replace(self, lower=corner, upper=corner)
        upper = np.minimum(upper, lower + spare)

        # A row is greatest when the components with the largest entries are filled first.
        order = np.argsort(self.rows, axis=1)
        index, widths, ends = np.arange(len(order)), (upper - lower)[order], []
        rounding = self.rounding + ROUNDING * mass / len(lower)
        floor, ceiling = lower.copy(), upper.copy()
        for sign, wanted in ((1, self.high), (-1, self.low)):
            last = (np.cumsum(widths[:, ::sign], axis=1)[:, :-1] < spare).sum(axis=1)
            marginal = self.rows[index, order[:, ::sign][index, last]]
            gain = sign * (marginal[:, None] - self.rows)
            ends.append(marginal * mass - sign * (gain * np.where(gain > 0, upper, lower)).sum(axis=1))
            gap = sign * (wanted - ends[-1])
            if gap.min() < 0 and (gap < -_ROW_MARGIN * rounding).any():
                raise Empty
            if len(forcing := gain[1:][(gap <= rounding)[1:]]):
                floor = np.where((forcing > 0).any(axis=0), upper, floor)
                ceiling = np.where((forcing < 0).any(axis=0), lower, ceiling)
        least, most = ends
        binds = self.equal | (self.low > least + rounding) | (self.high < most - rounding)
        low = np.where(self.low > -np.inf, self.low, np.minimum(least, self.high))
        tighter = replace(self, rounding=rounding, lower=floor, upper=ceiling)._between(low, self.high)
        return tighter if binds.all() else tighter.keep(binds)

    def _as_bounds(self, entries: Ints) -> Polytope:
        """Without the rows that have one entry, which become bounds, or none."""
        if (
            (entries == 0)
            & ((self.low > _ROW_MARGIN * self.rounding) | (self.high < -_ROW_MARGIN * self.rounding))
        ).any():
            raise Empty
        single = self.keep(entries == 1)
        rows, columns = np.nonzero(single.rows)
        ends = np.sort(np.array([single.low, single.high]) / single.rows[rows, columns], axis=0)
        lower, upper = self.lower.copy(), self.upper.copy()
        np.maximum.at(lower, columns, ends[0])
        np.minimum.at(upper, columns, ends[1])
        return replace(self.keep(entries > 1), lower=lower, upper=upper)

    def _independent(self) -> Polytope:
        """Without the equalities that follow from the others."""
        equalities = np.flatnonzero(self.equal)
        rows = self.rows[equalities]
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        rows /= np.where(lengths > 0, lengths, 1)[:, None]
        if (
            len(rows) <= min(_FEW_ROWS, len(self.free))
            and np.linalg.eigvalsh(rows @ rows.T)[0] > _CLEARLY_INDEPENDENT
        ):
            return self
        # The sum goes first, and other ties go to the earlier row.
        priority = 1 - _TIE_BREAK * np.arange(len(rows)) / len(rows)
        priority[0] = 2
        triangle, order = qr(rows.T * priority, mode="raw", pivoting=True, check_finite=False)[1:]
        rank = int((np.abs(triangle.diagonal()) > _DEPENDENT).sum())
        triangle = triangle[:rank] * (lengths / priority)[order]
        coefficients = solve_triangular(triangle[:, :rank], triangle[:, rank:]).T
        kept, implied = equalities[order[:rank]], equalities[order[rank:]]
        rounding = self.rounding + ROUNDING * np.abs(self.high)
        allowed = _COMBINATION_MARGIN * (rounding[implied] + np.abs(coefficients) @ rounding[kept])
        if (np.abs(coefficients @ self.high[kept] - self.high[implied]) > allowed).any():
            raise Empty
        return self.keep(~np.isin(np.arange(len(self.rows)), implied))

    def _merged(self) -> Polytope:
        """With one range for each set of inequalities that are parallel once the equalities hold."""
        ranges = np.flatnonzero(~self.equal)
        if not len(ranges):
            return self
        span, triangle = np.linalg.qr(self.rows[self.equal].T)
        point = span @ np.linalg.solve(triangle.T, self.high[self.equal])
        rows = self.rows[ranges]
        across, at_point = rows - (rows @ span) @ span.T, rows @ point
        lengths = np.linalg.norm(across, axis=1)
        low, high = self.low[ranges] - at_point, self.high[ranges] - at_point
        rounding = self.rounding.copy()
        rounding[ranges] += ROUNDING * (np.abs(rows) @ np.abs(point))

        implied = lengths <= _DEPENDENT * np.linalg.norm(rows, axis=1)
        if (implied & (np.maximum(low, -high) > _COMBINATION_MARGIN * rounding[ranges])).any():
            raise Empty
        across /= np.where(implied, np.inf, lengths)[:, None]
        # Parallel rows have the same length along any direction, so sorting by that brings them together.
        # This direction is fixed, and irregular enough that other rows seldom tie.
        key = across @ np.cos(np.arange(len(point)) ** 1.5)
        order = np.flatnonzero(~implied)[np.argsort(np.abs(key[~implied]))]
        new_low, new_high = self.low.copy(), self.high.copy()
        for place in range(1, len(order)):
            first, second = sorted(order[place - 1 : place + 1])
            sign = np.sign(key[first] * key[second])
            if np.linalg.norm(across[first] - sign * across[second]) < _DEPENDENT:
                factor, row = sign * lengths[first] / lengths[second], ranges[first]
                ends = sorted([factor * low[second], factor * high[second]])
                low[first], high[first] = max(low[first], ends[0]), min(high[first], ends[1])
                new_low[row], new_high[row] = low[first] + at_point[first], high[first] + at_point[first]
                rounding[row] += abs(factor) * rounding[ranges[second]]
                implied[second], order[place] = True, first
        merged = replace(self, rounding=rounding)._between(new_low, new_high)
        merged = merged.keep(~np.isin(np.arange(len(rounding)), ranges[implied]))
        return merged._independent()._merged() if merged.equal.sum() > self.equal.sum() else merged
