"""The Dirichlet distribution restricted to a polytope.

Its density is proportional to prod_i p_i^(alpha_i - 1) where the constraints hold. It is the posterior of Meeden,
Almquist and Geyer ("Better adjusted weights for respondents in skewed populations", section 3.2).
"""

import warnings
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from steelyard.errors import SteelyardError, SteelyardWarning, listing
from steelyard.numerics.core import newton
from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.core.constraints import ConstraintMatrix
from steelyard.numerics.core.inputs import Seed, check_count, generator, numbers, positive
from steelyard.numerics.dirichlet import faces
from steelyard.numerics.dirichlet.chains import Chains
from steelyard.numerics.dirichlet.cubature import cubature_mean
from steelyard.numerics.dirichlet.mean import FEW, ConditionalMean, conditional_mean, tolerance
from steelyard.numerics.dirichlet.mixing import PIECES, Mixing, mixing
from steelyard.numerics.dirichlet.polytope import Empty, Polytope
from steelyard.numerics.dirichlet.standard import StandardForm, standard_form

_MOST_ROWS = 5000  # the rows are held dense, and their factorisation is cubic
_ROUGH = 0.01  # the loosest aim of any route; a mean that misses it comes with a warning
_CUBATURE_FIRST = 3  # up to this dimension cubature is the fastest route
# Fourier inversion is tried again with this many times the usual work, if it is close and the dimension is low.
_PATIENCE, _CLOSE, _LOW_DIMENSION = 25.0, 1e-2, 10
_LEAST_DRAWS = 4 * PIECES  # two pairs of autocorrelations from each piece
_BOUND_ROUNDING, _SUM_ROUNDING = 1e-15, 1e-12  # by which one bound, and the sum of many, may miss


class ConstrainedDirichlet:
    """Dirichlet(alpha) given A_eq p = b_eq, A_ub p <= b_ub and lower <= p <= upper. The sum to one is implied.

    A bound is a number or one number a component. Rows may be redundant, and components that the constraints
    force to a value keep it. If no point meets the constraints, the error names those that conflict.
    """

    def __init__(
        self,
        alpha: ArrayLike,
        *,
        A_eq: ArrayLike | None = None,
        b_eq: ArrayLike | None = None,
        A_ub: ArrayLike | None = None,
        b_ub: ArrayLike | None = None,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
    ) -> None:
        shapes = positive("alpha", alpha)
        count = len(shapes)
        (equal, values), (under, limits) = _rows("eq", A_eq, b_eq, count), _rows("ub", A_ub, b_ub, count)
        polytope = Polytope.of(
            np.concatenate([np.ones((1, count)), equal, under]),
            np.concatenate([[1], values, limits - np.inf]),
            np.concatenate([[1], values, limits]),
            *_bounds(lower, upper, count),
        )
        try:
            self._polytope, self._reduced = standard_form(polytope, shapes)
        except Empty:
            names = [f"A_eq row {i}" for i in range(len(values))] + [
                f"A_ub row {i}" for i in range(len(limits))
            ]
            raise faces.why_empty(polytope, ["the sum to one", *names]) from None

    def __repr__(self) -> str:
        return f"ConstrainedDirichlet(components={len(self._polytope.fixed)}, dimension={self.dimension})"

    @property
    def dimension(self) -> int:
        """The dimension of the polytope, which is 0 for a single point."""
        return self._reduced.dimension

    @property
    def route(self) -> str:
        """How the mean is found: "closed form", "fourier", "propagation", "cubature" or "sampler"."""
        return self._mean.route

    @property
    def error(self) -> float:
        """An estimate of the worst relative error of a component of the mean."""
        return self._mean.error

    def mean(self) -> Floats:
        """The mean, which is the same on every call. It meets the constraints, strictly inside unforced bounds."""
        if self.error > _ROUGH:
            warnings.warn(
                f"The mean is rough: its worst component may be off by {self.error:.1%}. This happens when alphas "
                "are very small, or a few components carry a constraint.",
                SteelyardWarning,
                stacklevel=2,
            )
        return self._shares(self._mean.value)

    def interior_point(self) -> Floats:
        """A point that meets the constraints and touches no bound or inequality that it is not forced to."""
        return self._shares(self._reduced.inside)

    def sample(self, size: int, *, rng: Seed = None) -> Floats:
        """Nearly independent draws, one a row. Chains that do not mix are refused."""
        count, random = len(self._polytope.free), generator(rng)
        check_count("size", size, len(self._polytope.fixed))
        if not self.dimension or not size:
            return np.tile(self.interior_point(), (size, 1))
        if self._unconstrained:
            return self._shares(self._reduced.targets[0] * random.dirichlet(self._reduced.units.shape, size))
        return self._shares(self._chains.draw(size, count, random))

    def diagnose(self, draws: ArrayLike) -> Mixing:
        """The effective sample size, R-hat and Monte Carlo error of each column.

        `draws` comes from `sample`, or holds functions of its rows, in their order.
        """
        values = numbers("draws", draws)
        if values.ndim not in (1, 2) or len(values) < _LEAST_DRAWS or not values.size:
            raise SteelyardError(
                t"Diagnosing needs at least {_LEAST_DRAWS} draws, one a row, but `draws` has shape {values.shape}."
            )
        return mixing(values.reshape(len(values), -1))

    def _shares(self, free: Floats) -> Floats:
        """All the components, from the values of the standard form's units."""
        polytope = self._polytope
        if free.shape[-1] == len(polytope.free) == len(polytope.fixed):
            return free.copy() if free.ndim == 1 else free
        out = np.tile(polytope.fixed, (*free.shape[:-1], 1))
        out[..., polytope.free] = free[..., : len(polytope.free)]
        return out

    @property
    def _unconstrained(self) -> bool:
        form = self._reduced
        return (
            len(form.targets) == 1
            and not form.units.lower.any()
            and form.units.upper.min() >= form.targets[0]
        )

    @cached_property
    def _centred(self) -> StandardForm:
        """The standard form, at its saddlepoint if that can be found."""
        form = self._reduced
        return form if form.centred else form.at_saddlepoint() or form.rotated().at_saddlepoint() or form

    @cached_property
    def _chains(self) -> Chains:
        return Chains(self._centred)

    @cached_property
    def _mean(self) -> ConditionalMean:
        form = self._reduced
        if not self.dimension:
            return ConditionalMean(form.inside, "closed form", 0.0)
        if self._unconstrained:
            return ConditionalMean(
                form.targets[0] * form.units.shape / form.units.shape.sum(), "closed form", 0.0
            )
        wanted, best = tolerance(len(form.targets)), self._deterministic_mean()
        if best is None or best.error > wanted:
            best = _better(best, self._chains.mean(wanted, np.inf if best is None else best.error))
        if best is None:
            raise SteelyardError(
                "The mean cannot be computed: no route converges, and the sampler does not mix. "
                "Loosen the constraints that can only just be met, or raise the smallest alphas."
            )
        return best

    def _deterministic_mean(self) -> ConditionalMean | None:
        """The best result of the routes that apply, taken from the cheapest until one is as good as exact."""
        form, exact = self._centred, tolerance(FEW)

        def from_saddlepoint(effort: float = 1.0) -> ConditionalMean | None:
            try:
                found = conditional_mean(
                    ConstraintMatrix(form.matrix), form.targets, form.units, effort=effort
                )
            except newton.NoSolution:
                return None
            return None if found.route == "saddlepoint" else found

        def cubature() -> ConditionalMean | None:
            return cubature_mean(form, exact)

        def patient() -> ConditionalMean | None:
            """Few units make Fourier inversion converge slowly, so give it longer if it is nearly there."""
            close = best is not None and best.error < _CLOSE
            return (
                from_saddlepoint(_PATIENCE)
                if close and len(form.targets) <= FEW and self.dimension <= _LOW_DIMENSION
                else None
            )

        best: ConditionalMean | None = None
        for route in (
            (cubature, from_saddlepoint, patient)
            if self.dimension <= _CUBATURE_FIRST
            else (from_saddlepoint, cubature, patient)
        ):
            best = _better(best, route())
            if best is not None and best.error <= exact:
                break
        return best


def _better(best: ConditionalMean | None, found: ConditionalMean | None) -> ConditionalMean | None:
    return found if found is not None and found.error < (np.inf if best is None else best.error) else best


def _rows(kind: str, matrix: ArrayLike | None, ends: ArrayLike | None, count: int) -> tuple[Floats, Floats]:
    left, right = f"A_{kind}", f"b_{kind}"
    if matrix is None and ends is None:
        return np.zeros((0, count)), np.zeros(0)
    if matrix is None or ends is None:
        raise SteelyardError(t"Give both `{left}` and `{right}`, or neither.")
    rows, values = numbers(left, matrix), np.atleast_1d(numbers(right, ends))
    rows = np.atleast_2d(rows) if rows.size else rows.reshape(0, count)
    if values.ndim != 1 or rows.shape != (len(values), count):
        raise SteelyardError(
            t"`{left}` needs a row for each number in the list `{right}` and a column for each of the {count:,} "
            t"alphas, but its shape is {rows.shape} and that of `{right}` is {values.shape}."
        )
    if len(rows) > _MOST_ROWS:
        raise SteelyardError(
            t"`{left}` has {len(rows):,} rows, and the limit is {_MOST_ROWS:,}. "
            t"Give limits on single components as `lower` and `upper`."
        )
    return rows, values


def _bounds(lower: ArrayLike | None, upper: ArrayLike | None, count: int) -> tuple[Floats, Floats]:
    ends = []
    for name, given, default in (("lower", lower, 0.0), ("upper", upper, 1.0)):
        values = np.array(default) if given is None else numbers(name, given, infinite=True)
        if values.shape not in ((), (count,)):
            raise SteelyardError(
                t"`{name}` must be one number or one for each of the {count:,} alphas, but has shape {values.shape}."
            )
        ends.append(values)
    low, high = np.maximum(ends[0], np.zeros(count)), np.minimum(ends[1], np.ones(count))
    if len(crossed := np.flatnonzero(low > high + _BOUND_ROUNDING)):
        raise SteelyardError(
            t"No point meets the bounds of components {listing(crossed)}: component {crossed[0]} must be at least "
            t"{low[crossed[0]]:.10g} and at most {high[crossed[0]]:.10g}. Bounds are shares, between 0 and 1."
        )
    if not low.sum() - _SUM_ROUNDING <= 1 <= high.sum() + _SUM_ROUNDING:
        raise SteelyardError(
            t"No point meets the bounds: the components sum to 1, but the lower bounds sum to {low.sum():.13g} "
            t"and the upper bounds to {high.sum():.13g}. Widen them."
        )
    return low, high
