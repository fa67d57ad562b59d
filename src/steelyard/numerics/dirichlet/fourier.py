"""The conditional mean by Fourier inversion, for up to three constraints.

With phi_j the characteristic function of unit j and F(t) = exp(-i t'b) prod_j phi_j(a_j't),

    E[z_j | A z = b] = integral F(t) phi_j'(a_j't) / (i phi_j(a_j't)) dt / integral F(t) dt,

which is Bartlett's (1938) formula for a conditional characteristic function, differentiated at 0.

In whitened coordinates the trapezoid rule converges geometrically (Trefethen and Weideman, 2014). Its step comes
from a Chernoff bound on the tails of A z, and its radius grows until two cut-offs agree. A *heavy* unit's phi
comes from quadrature, which on a lattice is a batched matrix product. The *light* units, which are nearly all in
a large problem, enter through their first six cumulants: log phi(s) = sum_r kappa_r (i s)^r / r!.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import factorial, prod
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import erfc

from steelyard.numerics.core.arrays import Floats, Ints, chunks
from steelyard.numerics.dirichlet.gamma import GammaUnits

ORDER = 6  # the cumulants of a light unit that are used

# The lattice.
_ALIASING = 18.0  # minus the log of the tail mass that may fold back
_CHERNOFF_TILTS = np.array([0.02, 0.1, 0.4, 1, 2, 3.5, 5.5])  # from a long tail's best to nearly a normal's
_LARGEST_EXPONENT = 500  # exp overflows a little above 700
_FIRST_RADII = np.array([7.5, 9, 11, 13, 16, 20])  # the first suits a normal A z
_NEGLIGIBLE = 34  # minus the log of |F|^2 at which the first lattice may end
_NOTABLE = 1e-3  # the share of an axis's variance below which a unit node_counts as normal in that guess
_SLOWEST_SHAPE = 2  # larger shapes count as this in that guess, since a cap slows the decay of phi
_LARGEST_RADIUS = 1e5
_OPEN_EDGE = 1e-2  # an axis grows if |F| at its end is at least this share of the largest
_NEARLY_THERE = 30  # times the tolerance: below this error, axes grow by a half instead of doubling

# The cut-offs, in shares of the radius.
_SHARP_CHECK, _SMOOTH_CHECK = 0.85, 0.7  # the smaller radii that check the full one
_TAPER_MIDDLE, _TAPER_WIDTH = (
    0.55,
    0.125,
)  # the smooth cut-off is within 2e-7 of 1 at 0, and of 0 at the radius

# The units.
_LIGHT = 0.4  # a unit's scale times the highest frequency, below which the series serves
_SCALE_PER_DEVIATION = 0.7  # the least scale of a unit, for one without skewness
_LEAST_FREQUENCY = 10  # the radius for which units are judged light, if the lattice is smaller
_FEWEST_LIGHT = 100  # fewer units than this are not worth the series
_NODE_COUNTS = np.array(
    [24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024]
)  # few, so that units share rules
_BASE_NODES, _NODES_PER_RADIAN, _NODES_PER_DECAY = (
    20,
    0.3,
    0.4,
)  # to follow exp((i s - rate) z) across a window
_ONE_RULE = 4000  # units times nodes, below which one rule for all is faster than several

# The error estimate.
_DENSITY_WEIGHT = 0.05  # of the gap in the integral of F, most of which cancels in the ratio
_ERROR_FLOOR = 3e-7  # for aliasing, quadrature and the series, which no cut-off shows
_UNCONVERGED = 4  # short of convergence, the gap between two cut-offs understates what lies beyond both

# Time and memory.
_WORK = 3e9  # complex multiplications allowed for one lattice
_UNIT_WORK, _POINT_WORK = 30, 100  # what a heavy unit and a lattice point cost beyond their nodes
_MOST_WAVES = 1e7  # complex numbers held for one axis
_SLAB = 1 << 19  # complex numbers worked on at a time


@dataclass(frozen=True)
class _Whitened:
    """Whitened: A z plus the soft targets' errors has a covariance of I. `columns` is A, shaped (axis, unit)."""

    columns: Floats
    targets: Floats
    soft_covariance: Floats
    units: GammaUnits
    cumulants: Floats


class _Rule(NamedTuple):
    """The quadrature of the heavy units that have the same number of nodes. The arrays are shaped (unit, node)."""

    members: Ints
    z: Floats  # less each unit's mean
    mass: Floats


def fourier_mean(
    columns: Floats,
    targets: Floats,
    soft_covariance: Floats,
    units: GammaUnits,
    cumulants: Floats,
    tolerance: float,
    effort: float,
) -> tuple[Floats, float]:
    """The mean and an estimate of its worst relative error, which is infinite if the work is too great."""
    variance, rank = cumulants[1], len(targets)
    # F decays slowest at right angles to the most influential units, so give each of them an axis.
    leverage = variance * np.einsum("ji,ji->i", columns, columns)
    count = min(rank, len(leverage))
    influential = np.argpartition(-leverage, count - 1)[:count]
    rotation = np.linalg.qr(columns[:, influential[np.argsort(-leverage[influential])]], mode="complete")[0].T
    problem = _Whitened(
        rotation @ columns, rotation @ targets, rotation @ soft_covariance @ rotation.T, units, cumulants
    )

    best: tuple[Floats, float] = cumulants[0], np.inf
    radius = _first_radius(problem)
    while (result := _integrate(problem, radius, effort)) is not None:
        value, error, edges = result
        if error < best[1]:
            best = value, error
        if error <= tolerance or radius.max() > _LARGEST_RADIUS or not edges.max() > 0:
            break
        growth = 1.5 if error < _NEARLY_THERE * tolerance else 2.0
        radius = radius * np.where(edges > _OPEN_EDGE * edges.max(), growth, 1.0)
    return best if best[1] <= tolerance else (best[0], _UNCONVERGED * best[1])


def _first_radius(problem: _Whitened) -> Floats:
    """Where F would be negligible along each axis if the influential units were untruncated gammas."""
    mean, variance = problem.cumulants[:2]
    shares = problem.columns**2 * variance
    notable = shares.max(axis=0) > _NOTABLE
    shares, shape = shares[:, notable], np.minimum(mean**2 / variance, _SLOWEST_SHAPE)[notable]
    radii = _FIRST_RADII[:, None]
    decay = np.log1p(radii[..., None] ** 2 * shares / shape) @ shape + radii**2 * (1 - shares.sum(axis=1))
    return radii[np.minimum((decay < _NEGLIGIBLE).sum(axis=0), len(radii) - 1), 0]


def _quadrature_rules(units: GammaUnits, mean: Floats, frequency: Floats) -> tuple[list[_Rule], Ints]:
    """Rules that give each unit's phi up to its highest frequency, and each unit's number of nodes."""
    low, high = units.window()
    density = np.maximum(_NODES_PER_RADIAN * frequency, _NODES_PER_DECAY * np.abs(units.rate))
    node_counts = _NODE_COUNTS[np.searchsorted(_NODE_COUNTS[:-1], _BASE_NODES + density * (high - low))]
    if len(mean) * node_counts.max(initial=0) < _ONE_RULE:
        node_counts[:] = node_counts.max(initial=0)
    rules = []
    for count in np.unique(node_counts):
        members = np.flatnonzero(node_counts == count)
        z, mass = units.take(members).nodes(low[members], high[members], int(count))
        rules.append(_Rule(members, z - mean[members, None], mass))
    return rules, node_counts


def _integrate(problem: _Whitened, radius: Floats, effort: float) -> tuple[Floats, float, Floats] | None:
    """The mean on one lattice, its error, and the size of F at the end of each axis. None if it costs too much."""
    mean, variance, third = problem.cumulants[:3]
    frequency = np.sqrt(np.maximum(radius, _LEAST_FREQUENCY) ** 2 @ problem.columns**2)
    scale = np.maximum(_SCALE_PER_DEVIATION * np.sqrt(variance), np.abs(third) / (2 * variance))
    is_heavy = frequency * scale > _LIGHT
    if (~is_heavy).sum() < _FEWEST_LIGHT:
        is_heavy[:] = True
    heavy, light = np.flatnonzero(is_heavy), np.flatnonzero(~is_heavy)
    units, columns = problem.units.take(heavy), problem.columns[:, heavy]
    rules, node_counts = _quadrature_rules(units, mean[heavy], frequency[heavy])

    # A unit with a tiny shape has a tiny mean, against which the folded mass must be small too.
    steps = _steps(columns, variance[heavy], rules, _ALIASING - np.log(units.shape.min(initial=1)))
    points = np.ceil(radius / steps)  # on each side of 0
    work = (2 * points + 1).prod() / 2 * ((node_counts + _UNIT_WORK).sum() + _POINT_WORK)
    if work > effort * _WORK or points.max() * node_counts.sum() > _MOST_WAVES:
        return None
    # Always three axes: a missing one is the single point 0. The first runs over t >= 0 only,
    # since F(-t) is the conjugate of F(t).
    missing_axes = 3 - len(steps)
    steps, points = np.append(steps, [1.0] * missing_axes), np.append(points, [0] * missing_axes).astype(int)
    axes = [
        step * np.arange(-end if axis else 0, end + 1) for axis, (step, end) in enumerate(zip(steps, points))
    ]
    cutoffs = [_cutoffs(t) for t in axes]
    cutoffs[0][:, 0] /= 2
    waves = [
        [
            _waves(z * (steps[axis] * row[members, None]), points[axis], axis > 0)
            for axis, row in enumerate(columns)
        ]
        for members, z, _ in rules
    ]
    series = _Series(problem, light, axes)

    # The two integrals of the formula, under each of the four cut-offs.
    denominators, numerators = np.zeros(4), np.zeros((len(heavy), 4))
    edges, plane = np.zeros(3), len(axes[1]) * len(axes[2])
    load = max(len(heavy) * plane, int(node_counts.sum()) * len(axes[1]) * (missing_axes == 0), plane)
    for part in chunks(len(axes[0]), max(1, _SLAB // load)):
        transform = np.exp(series.exponent(part))
        log_slopes = []
        for (_, z, mass), wave in zip(rules, waves):
            phi, slope = _characteristic(z, mass, wave, part)
            transform *= phi.prod(axis=0).reshape(transform.shape)
            log_slopes.append(np.divide(slope, phi, out=slope))
        weighted = transform * np.einsum("wa,wb,wc->wabc", cutoffs[0][:, part], cutoffs[1], cutoffs[2])
        flat = weighted.reshape(4, -1)
        denominators += flat.real.sum(axis=1)
        for (members, _, _), log_slope in zip(rules, log_slopes):
            numerators[members] += (log_slope @ flat.T).real
        series.gather(weighted, part)
        size = np.abs(transform)
        ends = size[-1].sum() * (part.stop > points[0]), size[:, [0, -1]].sum(), size[:, :, [0, -1]].sum()
        edges += ends

    with np.errstate(all="ignore"):
        shifts = numerators / denominators
        full, check = slice(0, None, 2), slice(1, None, 2)
        relative = np.abs(shifts[:, full] - shifts[:, check]) / np.abs(mean[heavy, None] + shifts[:, full])
        density_gaps = np.abs(denominators[check] / denominators[full] - 1)
        gaps = relative.max(axis=0, initial=0) + _DENSITY_WEIGHT * density_gaps
        gaps = np.nan_to_num(gaps, nan=np.inf, posinf=np.inf)
        chosen = 2 * int(gaps.argmin())  # the sharp cut-off or the smooth one, at the full radius
        value = mean.copy()
        value[heavy] += shifts[:, chosen]
        value[light] += series.shifts(chosen) / denominators[chosen]
    return value, float(gaps.min()) + _ERROR_FLOOR, edges[: len(radius)]


def _steps(columns: Floats, variance: Floats, rules: list[_Rule], depth: float) -> Floats:
    """The step on each axis for which the images of the density of A z do not reach b.

    A step h adds images 2 pi / h apart. By Chernoff's bound, the mass beyond (log M(s) + depth) / s is under
    exp(-depth) for any s, with M the moment generating function.
    """
    s = np.concatenate([_CHERNOFF_TILTS, -_CHERNOFF_TILTS])
    log_mgf = np.maximum(1 - columns**2 @ variance, 0)[:, None] * s * s / 2
    for members, z, mass in rules:
        exponents = np.minimum((columns[:, members, None] * s)[..., None] * z[:, None, :], _LARGEST_EXPONENT)
        log_mgf += np.log(np.maximum(np.exp(exponents) @ mass[..., None], 1)).sum(axis=1)[..., 0]
    tail = ((log_mgf + depth) / np.abs(s)).reshape(len(columns), 2, -1).min(axis=2).max(axis=1)
    return 2 * np.pi / tail


def _cutoffs(t: Floats) -> Floats:
    """A sharp cut-off and a smooth one, each at the full radius and at a smaller one that checks it.

    The smooth one converges much faster where F decays slowly, as it does for few units.
    """
    r = np.abs(t) / (t[-1] or 1)
    smooth = [erfc((r / end - _TAPER_MIDDLE) / _TAPER_WIDTH) / 2 for end in (1, _SMOOTH_CHECK)]
    return np.array([r <= 1, r <= _SHARP_CHECK, *smooth])


def _waves(phase: Floats, end: int, both_signs: bool) -> np.ndarray:
    """exp(i m phase) for the lattice's m, shaped (unit, m, node). Each pass doubles the m that are known."""
    out = np.empty((len(phase), 2 * end + 1 if both_signs else end + 1, phase.shape[1]), complex)
    ahead = out[:, -end - 1 :]
    ahead[:, 0] = 1
    ahead[:, 1].real, ahead[:, 1].imag = np.cos(phase), np.sin(phase)
    done = 1
    while done < end:
        more = min(done, end - done)
        np.multiply(ahead[:, 1 : more + 1], ahead[:, done, None], out=ahead[:, done + 1 : done + more + 1])
        done += more
    if both_signs:
        np.conjugate(ahead[:, :0:-1], out=out[:, :end])
    return out


def _characteristic(z: Floats, mass: Floats, waves: list, part: slice) -> tuple[np.ndarray, np.ndarray]:
    """E[exp(i s z)] and E[z exp(i s z)] of centred units on a slab of the lattice, one row a unit."""
    left = np.stack([mass, mass * z], axis=1)[:, :, None, :] * waves[0][:, None, part]
    if len(waves) == 3:
        left = left[:, :, :, None, :] * waves[1][:, None, None]
    left = left.reshape(len(z), -1, z.shape[1])
    both = left.sum(axis=2) if len(waves) == 1 else left @ waves[-1].transpose(0, 2, 1)
    both = both.reshape(len(z), 2, -1)
    return both[:, 0], both[:, 1]


class _Series:
    """The part of log F that is a polynomial in t: the miss, the soft targets and the light units."""

    def __init__(self, problem: _Whitened, light: np.ndarray, axes: list[Floats]) -> None:
        rank = len(problem.targets)
        self.columns, self.cumulants = problem.columns[:, light], problem.cumulants[:, light]
        self.powers = [(1j * t[:, None]) ** np.arange(ORDER + 1) for t in axes]
        self.coefficients = np.zeros((ORDER + 1,) * 3)
        self.integrals = np.zeros((4, *self.coefficients.shape))
        for part, exponents, monomial in self._monomials(ORDER):
            if sum(exponents) > 1:
                self.coefficients[exponents] += monomial @ self.cumulants[sum(exponents) - 1, part]
        axis_power = np.eye(3, dtype=int)
        miss = problem.columns @ problem.cumulants[0] - problem.targets
        for i in range(rank):
            self.coefficients[tuple(axis_power[i])] += miss[i]
            for j in range(rank):
                self.coefficients[tuple(axis_power[i] + axis_power[j])] += problem.soft_covariance[i, j] / 2

    def _monomials(self, degree: int) -> Iterator[tuple[slice, tuple[int, ...], Floats]]:
        """For each chunk of light units and each multi-index e up to the degree, a^e / e!."""
        rank = len(self.columns)
        for part in chunks(self.columns.shape[1]):
            known: dict[tuple[int, ...], Any] = {(0, 0, 0): 1.0}
            for exponents in product(*[range(degree + 1 if axis < rank else 1) for axis in range(3)]):
                if 0 < sum(exponents) <= degree:
                    axis = max(i for i in range(3) if exponents[i])
                    below = tuple(e - (i == axis) for i, e in enumerate(exponents))
                    known[exponents] = known[below] * self.columns[axis, part]
                    yield part, exponents, known[exponents] / prod(map(factorial, exponents))

    def exponent(self, part: slice) -> np.ndarray:
        first, second, third = self.powers
        inner = second @ self.coefficients @ third.T
        return (first[part] @ inner.reshape(ORDER + 1, -1)).reshape(-1, len(second), len(third))

    def gather(self, weighted: np.ndarray, part: slice) -> None:
        """Add a slab to the integrals of (i t)^e F(t)."""
        if self.columns.size:
            first, second, third = self.powers
            self.integrals += np.einsum("wabc,ai->wibc", second.T @ weighted @ third, first[part]).real

    def shifts(self, cutoff: int) -> Floats:
        """Each light unit's conditional mean less its plain mean, times the integral of F."""
        out = np.zeros(self.columns.shape[1])
        for part, exponents, monomial in self._monomials(ORDER - 1):
            out[part] += self.integrals[cutoff][exponents] * monomial * self.cumulants[sum(exponents), part]
        return out
