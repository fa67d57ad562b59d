"""The Polya posterior: what a sample says about the unseen units of a finite population.

The urn starts with the sampled units, each with a mass. Every draw copies a unit, with probability proportional
to its mass, and adds 1 to that mass. The numbers of copies are Dirichlet-multinomial, so they are drawn at once:

    p ~ Dirichlet(masses),    copies - 1 ~ Multinomial(N - n, p).

See Ghosh and Meeden (1997), and Strief and Meeden (2014) for the weights that constraints on p give.
"""

from dataclasses import dataclass
from inspect import signature

import numpy as np
from numpy.typing import ArrayLike

from steelyard.errors import SteelyardError, listing, unknown
from steelyard.numerics.core.arrays import Floats, Ints
from steelyard.numerics.core.inputs import Seed, check_count, generator, numbers, vector
from steelyard.numerics.dirichlet.law import ConstrainedDirichlet

_LEAST_IN_TAILS = 2 - 1e-9  # one draw beyond each limit, but for rounding
_BATCH_VALUES = 10**7  # shares held at a time, or
_LEAST_BATCH = 1000  # this many draws, which repay the chains' warm-up


def polya_urn(masses: ArrayLike, population: int, *, size: int = 1, rng: Seed = None) -> Ints:
    """Complete a sample into `size` synthetic populations. Each row counts the copies of every sampled unit.

    Masses of 1 give the plain Polya posterior. Design weights w give the weighted one with masses in proportion
    to w - 1. A unit with no mass stands only for itself. `np.repeat(y, row)` writes a population out.
    """
    start, random = vector("masses", masses), generator(rng)
    check_count("population", population)
    check_count("size", size, len(start))
    if start.min() < 0:
        raise SteelyardError(
            t"`masses` is negative at {listing(np.flatnonzero(start < 0))}, counting from 0."
        )
    if population < len(start):
        raise SteelyardError(
            t"A population of {population:,} cannot hold the sample of {len(start):,} units."
        )
    copies = np.ones((size, len(start)), np.int64)
    if population > len(start):
        if not start.any():
            raise SteelyardError(
                "Every mass is 0, so no unit can be copied. Give at least one a positive mass."
            )
        copies[:, start > 0] += random.multinomial(
            population - len(start), random.dirichlet(start[start > 0], size)
        )
    return copies


@dataclass(frozen=True)
class PolyaMean:
    estimate: float  # the posterior mean, from the weights and not from the draws
    lower: float
    upper: float
    weights: Floats  # each unit's expected share of the population
    draws: Floats  # of the population mean


def polya_mean(
    y: ArrayLike,
    *,
    alpha: ArrayLike = 1.0,
    level: float = 0.95,
    size: int = 4000,
    rng: Seed = None,
    **constraints: ArrayLike | None,
) -> PolyaMean:
    """The constrained Polya posterior of the mean of y, for a sample that is a small part of its population.

    The `constraints` on the units' shares are those of `ConstrainedDirichlet`. With the default alphas, the
    weights times the population size are the Strief-Meeden weights.
    """
    known = signature(ConstrainedDirichlet).parameters
    if strange := [name for name in constraints if name not in known]:
        raise unknown("constraint", strange[0], known)
    values, shapes = vector("y", y), numbers("alpha", alpha)
    if shapes.shape not in ((), values.shape):
        raise SteelyardError(
            t"`alpha` must be one number or one for each of the {len(values):,} values of y."
        )
    if not 0 < level < 1:
        raise SteelyardError(t"`level` must be between 0 and 1, such as 0.95, not {level!r}.")
    check_count("size", size)
    if size * (1 - level) < _LEAST_IN_TAILS:
        raise SteelyardError(t"{size:,} draws are too few for a {100 * level:g}% interval. Raise `size`.")
    law, random = ConstrainedDirichlet(shapes + 0 * values, **constraints), generator(rng)
    batch = max(_LEAST_BATCH, _BATCH_VALUES // len(values))
    draws = np.concatenate(
        [law.sample(min(batch, size - done), rng=random) @ values for done in range(0, size, batch)]
    )
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2])
    weights = law.mean()
    return PolyaMean(float(weights @ values), float(lower), float(upper), weights, draws)
