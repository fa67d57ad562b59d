"""Calibration and trimming as functions of the weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from steelyard.numerics.core import newton
from steelyard.numerics.core.arrays import Floats, Ints, Mask, compact, divide, sums
from steelyard.numerics.core.constraints import ConstraintMatrix
from steelyard.numerics.core.problem import Calibrated, Problem, Unreachable, embed
from steelyard.numerics.weighting import distances
from steelyard.numerics.weighting.derivative import Derivative
from steelyard.numerics.weighting.replicate import FULL_SAMPLE, Replicate
from steelyard.numerics.weighting.weighted_dirichlet import Dirichlet

Pair = tuple[float, float]
FREE: Pair = (-np.inf, np.inf)


@dataclass(frozen=True)
class Calibration:
    """Only the `counted` rows are calibrated. Any other row gets the weight 0.

    The `estimated` rows have for targets their totals over the whole sample under the `design` weights. With
    `trims`, every target is the total that the incoming weights give, and `limits` are earlier bounds to keep.
    """

    matrix: ConstraintMatrix
    low: Floats
    high: Floats
    variance: Floats
    sized: bool
    counted: Mask
    method: str | Dirichlet
    design: Floats
    certain: Mask
    enumerated: Mask
    clustered: bool  # whether the design has clusters
    uncertainty: Floats  # the variance of each target about the true total
    estimated: Mask
    numeric: Mask  # the rows that are totals of numeric columns
    ratio_bounds: Pair = FREE
    weight_bounds: Pair = FREE
    penalty: Floats | None = None
    households: Ints | None = None
    keep_scale: bool = False  # whether soft targets are weighed against the incoming weights as they are
    trims: bool = False
    limits: tuple[Any, Any] | None = None

    def bounds(self, weights: Floats, replicate: Replicate) -> tuple[Floats | None, Floats | None]:
        """The bounds on each row's new weight, or None on a side that has none."""
        out = []
        for side, tighter in enumerate([np.maximum, np.minimum]):
            bound = None
            if np.isfinite(self.ratio_bounds[side]):
                bound = self.ratio_bounds[side] * weights
            if np.isfinite(self.weight_bounds[side]):
                flat = replicate.scaled(np.full(len(weights), self.weight_bounds[side]))
                bound = flat if bound is None else tighter(bound, flat)
            out.append(bound)
        if self.limits is None:
            return out[0], out[1]
        lower, upper = (FREE[side] if bound is None else bound for side, bound in enumerate(out))
        with np.errstate(invalid="ignore"):
            floor, ceiling = map(replicate.scaled, self.limits)
        # In a replicate the earlier bounds were others, which the incoming weights met.
        floor, ceiling = np.fmin(floor, weights), np.fmax(ceiling, weights)
        # Certainty units keep their weights, unless those are themselves outside the new bounds.
        held = self.certain & (lower <= weights) & (weights <= upper)
        return np.where(held, weights, np.maximum(floor, lower)), np.where(
            held, weights, np.minimum(ceiling, upper)
        )

    def burdened_by_certainty(self, weights: Floats) -> bool:
        """Whether holding the certainty units would leave the others more to make up than their sampling error.

        That happens when a take-all stratum's nonrespondents are unlike its respondents, as when a giant refuses.
        """
        if not self.certain.any():
            return False
        whole = self.design * (self.certain & ~self.enumerated)
        held, free = weights * (whole > 0), weights * ~self.certain
        if not (held.any() and free.any()):
            return False
        for values in self.matrix.dense[(self.numeric & (self.variance == 0))[self.matrix.split :]]:
            if values[(whole > 0) & (weights == 0)].any():  # the nonrespondents' values are known
                miss = whole @ values - held @ values * whole.sum() / held.sum()
                if miss**2 > free**2 @ (values - free @ values / free.sum()) ** 2:
                    return True
        return False

    @cached_property
    def _design_at_size(self) -> Floats:
        return self.design * (self.low[0] / self.design.sum())

    def sample_totals(self, replicate: Replicate) -> Floats:
        """Each row's total over the whole sample, with the design weights scaled to the population size."""
        return self.matrix.dot(replicate.scaled(self._design_at_size))

    def _problem(self, weights: Floats, replicate: Replicate) -> Problem:
        low, high = self.low, self.high
        if self.trims:
            low = high = self.matrix.dot(weights * self.counted)
            if weights.min() < 0:
                weights = np.where(weights < 0, 0.01 * weights.mean(), weights)
        if self.estimated.any():
            totals = self.sample_totals(replicate)
            low, high = np.where(self.estimated, totals, low), np.where(self.estimated, totals, high)
        if replicate.jitter and self.uncertainty.any():
            noise = replicate.noise(self.uncertainty)
            low, high = low + noise, high + noise
        return Problem(
            self.matrix, low, high, self.variance, self.sized, weights, *self.bounds(weights, replicate)
        )

    @cached_property
    def _matrix_counted(self) -> ConstraintMatrix:
        return self.matrix if self.counted.all() else self.matrix.take(self.counted)

    def solve(self, weights: Floats, replicate: Replicate) -> Calibrated:
        """Raises `Unreachable`."""
        problem = self._problem(weights, replicate)
        active = self.counted
        if isinstance(self.method, Dirichlet) or self.households is not None:
            weighted = active & (problem.start > 0)
            active = active if np.array_equal(weighted, active) else weighted
        problem = problem.given(active, matrix=self._matrix_counted if active is self.counted else None)

        def of_active(values: np.ndarray) -> np.ndarray:
            return values if len(problem.start) == len(active) else values[active]

        penalty = None if self.penalty is None else of_active(self.penalty)
        copies = None if replicate.factor is None else of_active(replicate.factor)
        certain, enumerated = of_active(self.certain), of_active(self.enumerated)
        groups = None
        if self.households is not None:
            groups = compact(of_active(self.households), len(active))[1]
            members = sums(groups, None, 0)
            # A replicate that counts the members of a household differently does so in their weights too.
            counts = of_active(replicate.responding(replicate.scaled(np.ones(len(active)))))
            shares = counts / (sums(groups, counts, 0) / members)[groups]
            problem = problem.pooled(groups, members, shares)
            # A household has the distance of all its members, and is certain if they all are.
            penalty = members if penalty is None else sums(groups, penalty, 0)
            copies = None if copies is None else sums(groups, copies, 0) / members
            certain, enumerated = (sums(groups, mask, 0) == members for mask in (certain, enumerated))

        if isinstance(self.method, Dirichlet):
            # Replicates are many, and their spread needs fewer digits.
            method = self.method if replicate is FULL_SAMPLE else replace(self.method, effort=0.02)
            result = method.calibrate(problem, copies, certain, enumerated)
        else:
            if problem.sized and problem.variance.any() and not self.keep_scale:
                problem = problem.at_size()
            result = distances.calibrate(problem, self.method, penalty)

        def by_row(values: Floats) -> Floats:
            return embed(values if groups is None else values[groups] * shares, active)

        slopes = by_row(result.slopes if groups is None else result.slopes * members)
        cap = None if result.cap is None else by_row(result.cap)
        return replace(result, weights=by_row(result.weights), slopes=slopes, cap=cap)

    def with_range_errors(self, result: Calibrated) -> Calibration:
        """With the doubt that each range leaves: its slack's variance, as far as the range narrows the sample's."""
        if not (ranged := self.low < self.high).any():
            return self
        gram = self.matrix.gram(result.slopes)
        own = gram.diagonal() - divide(gram[0] ** 2, gram[0, 0])
        return replace(self, uncertainty=np.where(ranged, np.minimum(result.softness, own), self.uncertainty))

    def apply(self, weights: Floats, replicate: Replicate) -> Floats:
        if (weights.min() < 0 and not self.trims) or not weights @ self.counted > 0:
            raise newton.NoSolution
        try:
            return self.solve(weights, replicate).weights
        except Unreachable:
            raise newton.NoSolution from None

    def apply_together(self, starts: Sequence[Floats]) -> list[Floats | None]:
        """A quicker way for many replicates of a plain raking. None stands for one that needs `apply`."""
        if self.method == "raking" and self.households is None and not self.trims and len(starts) > 1:
            problem = self._problem(starts[0], FULL_SAMPLE)
            if problem.by_cells and min(start.min() for start in starts) >= 0:
                counted = starts if self.counted.all() else [start * self.counted for start in starts]
                return distances.rake_together(problem, counted)
        return [None] * len(starts)

    def derivative(self, before: Floats, result: Calibrated) -> Derivative:
        """Residuals are from household means, as in R, unless the design takes the members as separate units."""
        matrix, gain = self.matrix, divide(result.weights, before)
        if self.households is not None:
            count = int(self.households.max()) + 1
            share = divide(self.counted, sums(self.households, self.counted, count)[self.households])
            matrix = matrix.grouped(self.households, count, share).spread(self.households)
        shift = self.counted - gain if self.trims else -gain
        direct = None
        if self.estimated.any():
            only = self.estimated[self.matrix.split :, None] * self.matrix.dense
            direct = ConstraintMatrix(only, 0 * self.matrix.table, self.matrix.cell), self._design_at_size
        ranged = self.low < self.high
        uncertainty = np.where(ranged, result.softness, self.uncertainty)
        return Derivative(
            matrix,
            gain,
            result.slopes,
            shift,
            shift,
            softness=result.softness,
            sample_targets=direct,
            target_variance=uncertainty if uncertainty.any() else None,
            numeric=None if self.trims else self.numeric,
            row_matrix=None if self.clustered else self.matrix,
        )
