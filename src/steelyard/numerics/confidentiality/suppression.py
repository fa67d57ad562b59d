"""Secondary suppression: few further cells, such that no sensitive cell can be worked out from those that are left.

The cells, margins among them, are sums A x of parts x. A reader knows the published cells, which parts are empty, and
how far each other part can fall. A sensitive cell s with the range r is safe on its upper side if there is a shift d of
the parts that the reader cannot rule out:

    (A d)_c = 0 in every published cell,    d >= -room,    (A d)_s >= r,

and likewise below. A contributor who is alone in a part knows that part too, so for each such contributor there must
also be a shift that leaves their parts alone. Contributors are not taken to collude.

Each shift comes from a linear program that minimises the cost of the published cells that it moves, which are then
suppressed: the sequential method of Kelly, Golden and Assad (1992). Suppressing more never spoils a shift, and one
shift, stretched or reversed, often serves many cells. At the end each secondary cell is published again if other shifts
can do without it. So the pattern is always safe, but it need not be the smallest.
"""

from dataclasses import dataclass, field, replace

import numpy as np
lazy from scipy import optimize, sparse

from steelyard.numerics.core.arrays import Floats, Ints, Mask

NOBODY = -1
_STILL = 1e-9  # a move this small beside the range is the solver's rounding
_ENOUGH = 1 - 1e-7
_FAR = 1e4  # no part need move by more than this many ranges, and wider bounds would upset the solver
# Beside the cells' costs, which are 1 or more. They keep a shift small, and away from parts that someone knows.
_COST_OF_PART, _COST_OF_KNOWN_PART = 1e-3, 2e-2
_TWO_WAY_DEPTH = (
    4  # the cells that hold each part of a two-way table: itself, its row, its column and the total
)
_RELEASING_EFFORT = 2  # the search for needless cells may solve this many times the programs that found them,
_LEAST_EFFORT = 100  # and this many more


@dataclass(frozen=True)
class Problem:
    """By cell: `above` and `below` are the ranges, and `cost` is 0 for a cell that is not published anyway.

    `known` cells are known from elsewhere, so suppressing them is no use. By part: `room` is how far it can fall,
    `rises` whether it can rise, and `owner` its only contributor, or `NOBODY`.
    """

    cells: sparse.csr_array
    above: Floats
    below: Floats
    cost: Floats
    known: Mask
    room: Floats
    rises: Mask
    owner: Ints

    @property
    def sensitive(self) -> Mask:
        return (self.above > 0) | (self.below > 0)

    @property
    def is_linked(self) -> bool:
        """Whether any published cell shares a part with a sensitive one."""
        return bool(self.overlapping().any())

    @property
    def work(self) -> int:
        """About the number of linear programs times their size. Those of three-way tables take four times as long."""
        depth = max(self.cells.nnz / self.cells.shape[1] / _TWO_WAY_DEPTH, 1)
        return round(self.sensitive.sum() * self.cells.nnz * depth**2) * self.is_linked

    def overlapping(self) -> Mask:
        """The other published cells that share a part with a sensitive one. Suppressing them all is safe too."""
        touched = self.cells @ (self.sensitive @ self.cells) > 0
        return touched & ~self.sensitive & ((self.cost > 0) | self.known)


@dataclass(frozen=True)
class _Shift:
    """The cells that it moves, and the contributors who could rule it out.

    One that goes just as far as a contributor's own share of the cell allows is `only_for` that contributor.
    """

    moved: frozenset[int]
    owners: frozenset[int]
    only_for: int | None = None


@dataclass
class _Need:
    """That a cell can move by `reach`, up or down. `owner` is its only contributor, from whom it has no secret."""

    cell: int
    reach: float
    owner: int
    shifts: list[_Shift] = field(default_factory=list)
    excused: set[int] = field(default_factory=set)  # contributors who know that it cannot move this way

    def unmet_for(self) -> int | None:
        """A contributor who can still rule out every shift, or `NOBODY` if there is no shift, or else None."""
        if not (owners := [shift.owners for shift in self.shifts if shift.only_for is None]):
            return None if NOBODY in self.excused else NOBODY
        met = {self.owner, *self.excused, *(shift.only_for for shift in self.shifts)}
        return min(frozenset.intersection(*owners) - met, default=None)


def suppressed(problem: Problem) -> Mask:
    """The sensitive cells, with the secondary ones."""
    if not problem.is_linked:
        return problem.sensitive
    search = _Search(problem)
    for need in search.needs:
        search.meet(need, may_suppress=True)
    search.release()
    return search.hidden


class _Search:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.hidden, self.programs = problem, problem.sensitive.copy(), 0
        cells = problem.cells
        self.size, self.is_part = cells @ problem.room, np.diff(cells.indptr) == 1
        self.part = np.append(cells.indices, 0)[cells.indptr[:-1]]
        self.by_column, self.needs = cells.tocsc(), list[_Need]()
        for cell in np.flatnonzero(self.hidden).tolist():
            owners = np.unique(problem.owner[self._parts(cell)])
            for reach in (problem.above[cell], -min(problem.below[cell], self.size[cell])):
                if reach:
                    self.needs.append(_Need(cell, reach, int(owners[0]) if len(owners) == 1 else NOBODY))
        # The widest ranges first, since their shifts tend to serve the others.
        self.needs.sort(key=lambda need: -abs(need.reach))
        self.cell = np.array([need.cell for need in self.needs], int)
        self.reach = np.array([need.reach for need in self.needs])

    def _parts(self, cell: int) -> Ints:
        cells = self.problem.cells
        return cells.indices[cells.indptr[cell] : cells.indptr[cell + 1]]

    def meet(self, need: _Need, *, may_suppress: bool) -> bool:
        """Find shifts until nobody can rule them all out. False if that takes a cell that is published."""
        problem = self.problem
        while (reader := need.unmet_for()) is not None:
            free = (problem.owner != reader) | (reader == NOBODY)
            parts = self._parts(need.cell)
            # A contributor's own share of the cell leaves the rest less room to fall.
            reach = max(need.reach, -float(problem.room[parts] @ free[parts]))
            if reach == 0 or (reach > 0 and not (problem.rises & free)[parts].any()):
                need.excused.add(reader)
                continue
            # The first program is far the smallest. The last is for a cell that known cells alone give away: that
            # cannot be helped, but the published cells must add nothing to it.
            tries = [problem.known | self._open, *[problem.known, problem.known & False] * may_suppress]
            shift = next(
                (d for fixed in tries if (d := self._solve(need, reach, free, fixed)) is not None), None
            )
            if shift is None and not may_suppress:
                return False
            if shift is None:  # the solver failed, but moving just the cell's own parts is always a shift
                shift = np.zeros(len(free))
                shift[parts] = (free * (problem.rises if reach > 0 else -problem.room / abs(reach)))[parts]
            self._record(
                shift, need, reader if abs(reach) < _ENOUGH * abs(need.reach) and reader != NOBODY else None
            )
        return True

    @property
    def _open(self) -> Mask:
        return ~self.hidden & (self.problem.cost > 0)

    def _solve(self, need: _Need, reach: float, free: Mask, fixed: Mask) -> Floats | None:
        """The cheapest shift, in units of the reach. Its variables are the rises and the falls of parts and of sums."""
        problem, unit = self.problem, abs(reach)
        self.programs += 1
        # A cell that can take only some of the move costs as much to suppress as one that can take it all.
        price = self._open * problem.cost / np.clip(self.size / unit, 1 / _FAR, 1)
        free = free.copy()
        free[self.part[fixed & self.is_part]] = False
        parts = np.flatnonzero(free & (problem.rises | (problem.room > 0)))
        by_part = np.where(problem.owner == NOBODY, _COST_OF_PART, _COST_OF_KNOWN_PART)
        np.add.at(by_part, self.part[self.is_part], price[self.is_part])
        sums = np.flatnonzero((self._open | fixed) & ~self.is_part)
        if not np.isin(self._parts(need.cell), parts).any():
            return None
        rows = self.by_column[:, parts].tocsr()
        sums = sums[np.diff(rows.indptr)[sums] > 0]
        rows = rows[np.append(sums, need.cell)]
        movable = np.flatnonzero(~fixed[sums])
        slack = sparse.eye_array(len(sums) + 1, format="csc")[:, movable]
        goal = np.append(np.zeros(len(sums)), np.sign(reach))
        most = [_FAR * problem.rises[parts], np.minimum(problem.room[parts] / unit, _FAR)]
        found = optimize.milp(
            np.concatenate([by_part[parts], by_part[parts], price[sums[movable]], price[sums[movable]]]),
            constraints=optimize.LinearConstraint(sparse.hstack([rows, -rows, slack, -slack]), goal, goal),
            bounds=optimize.Bounds(0, np.concatenate([*most, np.full(2 * len(movable), np.inf)])),
        )
        if not found.success:
            return None
        shift = np.zeros(len(free))
        shift[parts] = found.x[: len(parts)] - found.x[len(parts) : 2 * len(parts)]
        return np.where(np.abs(shift) > _STILL, shift, 0)

    def _record(self, shift: Floats, need: _Need, only_for: int | None) -> None:
        """Suppress what it moves, and credit it to each need that it meets when stretched either way."""
        problem = self.problem
        moves = problem.cells @ shift
        moved = np.abs(moves) > _STILL
        self.hidden |= moved & (problem.cost > 0)
        meets = np.zeros(len(self.needs), bool)
        for sign in (1, -1):
            falling, rising = sign * shift < 0, sign * shift > 0
            if problem.rises[rising].all() and not (moved & problem.known).any():
                stretch = np.min(problem.room[falling] / np.abs(shift[falling]), initial=np.inf)
                progress = sign * (moves * moved)[self.cell] / self.reach
                meets |= progress * min(stretch, np.finfo(float).max ** 0.5) >= _ENOUGH
        owners = frozenset(problem.owner[shift != 0].tolist()) - {NOBODY}
        found = _Shift(frozenset(np.flatnonzero(moved).tolist()), owners)
        need.shifts.append(replace(found, only_for=only_for))
        for place in np.flatnonzero(meets).tolist():
            if self.needs[place] is not need:
                self.needs[place].shifts.append(found)

    def release(self) -> None:
        """Publish again each secondary cell that proves needless, the dearest first."""
        budget = (1 + _RELEASING_EFFORT) * self.programs + _LEAST_EFFORT
        secondary = np.flatnonzero(self.hidden & ~self.problem.sensitive)
        for cell in secondary[np.argsort(-self.problem.cost[secondary], kind="stable")].tolist():
            if self.programs > budget:
                return
            self.hidden[cell] = False
            dropped = [[shift for shift in need.shifts if cell in shift.moved] for need in self.needs]
            affected = [(need, shifts) for need, shifts in zip(self.needs, dropped) if shifts]
            for need, _ in affected:
                need.shifts = [shift for shift in need.shifts if cell not in shift.moved]
            if not all(self.meet(need, may_suppress=False) for need, _ in affected):
                self.hidden[cell] = True
                for need, shifts in affected:
                    need.shifts += shifts
