"""Weighted Dirichlet calibration (Meeden, Almquist and Geyer).

The weights are N times the mean of a Dirichlet with alpha = n d / sum(d), held to the targets and to a cap. As
published the cap is `cap` times the mean weight. The default adds four safeguards for unequal designs:

- certainty units keep their weight and are subtracted from the targets;
- the weights are raked to the categorical margins first, so that a large adjustment is spread evenly;
- no shape is below 1/2: a unit with a smaller alpha gets the shape 1 - alpha, scaled back to its own mean;
- the cap is the even cap, which shrinks every unit alike.

A Dirichlet is a set of independent gamma variables given their sum. So each weight is a gamma *unit*, cut off at its
bounds, and the answer is the mean of the units given all the targets, the population size among them.
"""

from dataclasses import dataclass, replace

import numpy as np

from steelyard.numerics.core import newton
from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.numerics.core.feasibility import Reach
from steelyard.numerics.core.problem import Calibrated, Problem, Unreachable, embed
from steelyard.numerics.dirichlet.gamma import GammaUnits
from steelyard.numerics.dirichlet.mean import ConditionalMean, conditional_mean
from steelyard.numerics.weighting import distances
from steelyard.numerics.weighting.caps import even_caps

CAP = 5.0  # the paper's
HEADROOM = 1.5  # a default cap that is too tight becomes this multiple of the smallest that would do
_BEYOND_SIZE = 1 + 1e-3  # no weight can exceed the population size, so a bound this far out never binds
_ON_BOUND = (
    1e-5  # a weight this close to a bound, for its range or the mean weight, is taken to be forced there
)


@dataclass(frozen=True)
class Dirichlet:
    """`cap` None is the default cap, which may widen. `margins` marks the rows that count units by level."""

    cap: float | None
    paper: bool
    margins: Mask
    keep_scale: bool = False
    effort: float = 0.3  # the share of its usual work that Fourier inversion may take

    def calibrate(
        self, problem: Problem, copies: Floats | None, certain: Mask, enumerated: Mask
    ) -> Calibrated:
        """`copies` says how many sampled units each one stands for in a replicate.

        `enumerated` marks the certainty units whose strata all responded. The other certainty units have the
        nonrespondents of their strata to stand for, so they move too if the targets cannot be met otherwise.
        """
        if self.paper or not certain.any():
            return self._holding(problem, np.zeros_like(certain), copies, widen=True)
        if (enumerated == certain).all():
            return self._holding(problem, certain, copies, widen=True)
        try:
            return self._holding(problem, certain, copies, widen=False)
        except Unreachable:
            return replace(self._holding(problem, enumerated, copies, widen=True), released=True)

    def _holding(self, whole: Problem, fixed: Mask, copies: Floats | None, *, widen: bool) -> Calibrated:
        """Calibrate the units that are not fixed, which keep their weight as far as the bounds allow."""
        lower, upper = whole.bounds(0.0)
        if (lower > upper).any():
            raise Unreachable(whole, lower, upper)
        free, kept = ~fixed & (lower < upper), np.clip(whole.start, lower, upper)
        lower, upper = np.where(free, lower, kept), np.where(free, upper, kept)
        problem = whole.given(free, kept)
        if not free.any() or problem.low[0] <= 0:
            if free.any() or not _met(problem):
                raise Unreachable(whole, lower, upper)
            return Calibrated(kept, 0 * kept, whole.variance, "fixed", 0.0)

        try:
            start = self._start(problem)
        except Unreachable:
            raise Unreachable(whole, lower, upper) from None
        if self._only_scales(problem):
            weights = embed(start, free, kept)
            return Calibrated(weights, weights * free, whole.variance, "closed form", 0.0)

        units, cap = self._units(problem, start, np.ones(len(start)) if copies is None else copies[free])

        def mean_below(ceiling: Floats) -> ConditionalMean | None:
            return _mean(problem, replace(units, upper=np.minimum(units.upper, ceiling)), self.effort)

        mean, widened = mean_below(cap), 1.0
        if mean is None and widen and self.cap is None:
            needed = Reach(problem).stretch(units.lower, units.upper, cap, 1)
            if needed is not None:
                widened = HEADROOM * max(needed, 1.0)
                mean = mean_below(widened * cap)
        stated_cap = None if self.cap is None else embed(cap, free, np.full(len(free), np.inf))
        if mean is None:
            raise Unreachable(whole, lower, upper, stated_cap)

        assert mean.slopes is not None
        count, softness = len(problem.start), problem.variance.copy()
        softness[problem.low < problem.high] = mean.slopes[count:]
        weights, slopes = embed(mean.value[:count], free, kept), embed(mean.slopes[:count], free)
        return Calibrated(weights, slopes, softness, mean.route, mean.error, widened, cap=stated_cap)

    def _start(self, problem: Problem) -> Floats:
        """The weights from which alpha is taken, scaled to the population size."""
        start = problem.start
        if self.margins[1:].any() and not self.paper:
            margins = replace(problem.rows(self.margins), lower=None, upper=None)
            # Raking moves large households most, so it must not be what brings the weights to size.
            return distances.calibrate(margins if self.keep_scale else margins.at_size(), "raking").weights
        return start * (problem.low[0] / (_people(problem) @ start))

    def _only_scales(self, problem: Problem) -> bool:
        """Whether this is post-stratification with no limit asked for.

        The mean of a Dirichlet given the sums of some cells is proportional to alpha in each, and the even cap
        exists to keep it so.
        """
        matrix, plain = problem.matrix, self.cap is None and not problem.bounded
        if self.paper or not (plain and self.margins.all()) or (_people(problem) != 1).any():
            return False
        return bool(matrix.tilt(np.ones(matrix.shape[0])).max() <= 2)  # the size, and at most one margin

    def _units(self, problem: Problem, start: Floats, copies: Floats) -> tuple[GammaUnits, Floats]:
        """The units on the scale of weights, within the user's bounds, and their caps."""
        cap = CAP if self.cap is None else self.cap
        average = start.sum() / copies.sum()
        alpha = start / average
        lower, upper = problem.bounds(0.0)
        upper = np.minimum(upper, problem.low[0] * _BEYOND_SIZE / _people(problem))
        if self.paper:
            rates = np.full(len(start), 1 / average)
            return GammaUnits(alpha, rates, lower, upper), cap * average * copies
        shape = np.maximum(alpha, 1 - alpha)
        rate, caps = even_caps(shape, cap)
        scale = start / shape
        return GammaUnits(shape, rate / scale, lower, upper), caps * scale


def _people(problem: Problem) -> Floats:
    """The number of people behind each unit's weight."""
    return problem.matrix.tilt(np.eye(1, len(problem.low))[0])


def _met(problem: Problem) -> bool:
    """Whether a problem with no units left has no hard target left either."""
    return bool((((problem.low <= 0) & (problem.high >= 0)) | (problem.variance > 0)).all())


def _mean(problem: Problem, units: GammaUnits, effort: float) -> ConditionalMean | None:
    """The mean of the units, followed by one flat slack for each range. None if the targets are out of reach."""
    if (units.lower > units.upper).any():
        return None
    matrix, targets = problem.matrix, problem.low
    ranged = np.flatnonzero(problem.low < problem.high)
    if len(ranged):
        values = matrix.dense[ranged - matrix.split]
        # With at least one person a unit, the total lies well within this.
        far = 2 * np.abs(values).max(axis=1) * targets[0]
        low, high = np.maximum(problem.low[ranged], -far), np.minimum(problem.high[ranged], far)
        if (low > high).any():
            return None
        matrix, targets = matrix.with_slacks(ranged), targets.copy()
        targets[ranged] = low
        # A gamma variable of shape 1 and rate 0 is flat between its bounds.
        zeros = np.zeros(len(ranged))
        units = GammaUnits(
            np.append(units.shape, zeros + 1),
            np.append(units.rate, zeros),
            np.append(units.lower, zeros),
            np.append(units.upper, high - low),
        )
    whole = Problem(matrix, targets, targets, problem.variance, False, units.lower)
    return _on_face(whole, units, units.upper > units.lower, units.lower, effort)


def _on_face(
    whole: Problem, units: GammaUnits, free: Mask, held: Floats, effort: float
) -> ConditionalMean | None:
    """The mean with some units held, and with those held too that the targets turn out to force to a bound."""
    rest = whole.given(free, held)
    if not free.any():
        return ConditionalMean(held, "fixed", 0.0, held * held) if _met(rest) else None
    try:
        moving = units if free.all() else units.take(free)
        mean = conditional_mean(rest.matrix, rest.low, moving, softness=rest.variance, effort=effort)
    except newton.NoSolution as failure:
        if failure.closest is None:
            return None
        closest = embed(failure.closest, free, held)
        near = _ON_BOUND * np.minimum(units.upper - units.lower, np.abs(closest).mean())
        at_upper, at_lower = units.upper - closest < near, closest - units.lower < near
        if not (free & (at_upper | at_lower)).any():
            return None
        held = np.where(free, np.where(at_upper, units.upper, units.lower), held)
        return _on_face(whole, units, free & ~(at_upper | at_lower), held, effort)
    assert mean.slopes is not None
    # A unit that the targets hold still moves with them.
    return ConditionalMean(
        embed(mean.value, free, held), mean.route, mean.error, embed(mean.slopes, free, held * held)
    )
