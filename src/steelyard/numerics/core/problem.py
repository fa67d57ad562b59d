"""A calibration problem in arrays, and what a method returns for it."""

from dataclasses import dataclass, replace

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, Mask
from steelyard.numerics.core.constraints import ConstraintMatrix

_ROUNDING = 1e-11  # what is left of a target counts as 0 below this share of what was taken from it


@dataclass(frozen=True)
class Problem:
    """Find weights near `start` with low <= A w <= high and lower <= w <= upper.

    A row with a variance is soft: its target is known with a normal error. If `sized`, row 0 counts the units.
    """

    matrix: ConstraintMatrix
    low: Floats
    high: Floats
    variance: Floats
    sized: bool
    start: Floats
    lower: Floats | None = None
    upper: Floats | None = None

    @property
    def bounded(self) -> bool:
        return self.lower is not None or self.upper is not None

    @property
    def by_cells(self) -> bool:
        """Whether nothing but its weight tells a unit from the others in its cell."""
        return self.matrix.cell is not None and not len(self.matrix.dense) and not self.bounded

    def bounds(self, least: float) -> tuple[Floats, Floats]:
        """The bounds as arrays, for a method that gives no weight below `least`."""
        count = len(self.start)
        lower = np.full(count, least) if self.lower is None else np.maximum(self.lower, least)
        return lower, np.full(count, np.inf) if self.upper is None else self.upper

    def at_size(self) -> Problem:
        """With the incoming weights scaled to the population size."""
        return replace(self, start=self.start * (self.low[0] / self.matrix.dot(self.start)[0]))

    def rows(self, keep: Mask) -> Problem:
        if keep.all():
            return self
        kept = {name: getattr(self, name)[keep] for name in ("low", "high", "variance")}
        return replace(self, matrix=self.matrix.rows(keep), sized=self.sized and bool(keep[0]), **kept)

    def given(
        self, free: Mask, weights: Floats | None = None, *, matrix: ConstraintMatrix | None = None
    ) -> Problem:
        """The problem that is left for the free units once the others have these weights, or none.

        `matrix` is the free units' part of the matrix, if it is at hand.
        """
        if free.all():
            return self
        units = np.flatnonzero(free)
        low, high = self.low, self.high
        if weights is not None:
            used = self.matrix.dot(np.where(free, 0, weights))
            low, high = (
                np.where(np.abs(end - used) < _ROUNDING * np.abs(used), 0, end - used) for end in (low, high)
            )
        lower, upper = (None if bound is None else bound[units] for bound in (self.lower, self.upper))
        return Problem(
            matrix or self.matrix.take(units),
            low,
            high,
            self.variance,
            self.sized,
            self.start[units],
            lower,
            upper,
        )

    def pooled(self, groups: Ints, members: Floats, shares: Floats) -> Problem:
        """The problem with one weight a group, of which each unit has its share. `members` counts the units."""
        count = len(members)
        lower = upper = None
        if self.lower is not None:
            np.maximum.at(lower := np.full(count, -np.inf), groups, self.lower / shares)
        if self.upper is not None:
            np.minimum.at(upper := np.full(count, np.inf), groups, self.upper / shares)
        matrix = self.matrix.grouped(groups, count, shares)
        return replace(
            self, matrix=matrix, start=np.bincount(groups, self.start) / members, lower=lower, upper=upper
        )


@dataclass(frozen=True)
class Calibrated:
    """The weights, and what their linearisation needs.

    A change in the targets moves the weights by diag(slopes) A' (A diag(slopes) A' + diag(softness))^-1 times
    that change.
    """

    weights: Floats
    slopes: Floats
    softness: Floats
    route: str | None = None  # how a Dirichlet mean was computed
    error: float | None = None  # and its estimated error
    widened: float = 1.0  # the factor by which a default cap had to grow
    released: bool = False  # whether certainty units had to move
    cap: Floats | None = None  # the caps that the user asked for


class Unreachable(Exception):
    """No weights meet the problem. `lower` and `upper` are the bounds that the method held them to."""

    def __init__(self, problem: Problem, lower: Floats, upper: Floats, cap: Floats | None = None) -> None:
        self.problem, self.lower, self.upper, self.cap = problem, lower, upper, cap


def embed(part: Floats, free: Mask, rest: Floats | None = None) -> Floats:
    """The free units' values among those of all units."""
    if len(part) == len(free):
        return part
    out = np.zeros(len(free)) if rest is None else rest.copy()
    out[free] = part
    return out
