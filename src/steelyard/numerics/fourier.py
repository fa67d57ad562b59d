"""The conditional mean by Fourier inversion, for up to three constraints.

With phi_j the characteristic function of unit j and F(t) = exp(-i t'b) prod_j phi_j(a_j't),

    E[z_j | A z = b] = integral F(t) phi_j'(a_j't) / (i phi_j(a_j't)) dt / integral F(t) dt.

In whitened coordinates the trapezoid rule converges geometrically. Its step comes from a Chernoff bound on the
tails of A z, and its radius grows until two cut-offs agree. A *heavy* unit's phi comes from quadrature, which
on a lattice is a batched matrix product. The *light* units, which are nearly all in a large problem, enter
through their first six cumulants.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import factorial, prod
from typing import Any

import numpy as np
lazy from scipy.special import erfc

from steelyard.numerics.arrays import Floats, chunks
from steelyard.numerics.gamma import GammaUnits

ORDER = 6
_ALIASING = 18.0  # minus the log of the tail mass that may fold back
_LIGHT = 0.4  # a unit's scale times the highest frequency, below which the series serves
_WORK = 3e9  # complex multiplications allowed for one lattice
_SLAB = 1 << 19
_COUNTS = np.array([24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024])


@dataclass(frozen=True)
class _Problem:
    """Whitened: the columns and the noise, with covariance `blur`, give A z a covariance of I."""

    columns: Floats
    targets: Floats
    blur: Floats
    units: GammaUnits
    cumulants: Floats


def fourier_mean(
    columns: Floats,
    targets: Floats,
    blur: Floats,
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
    leaders = np.argpartition(-leverage, count - 1)[:count]
    turn = np.linalg.qr(columns[:, leaders[np.argsort(-leverage[leaders])]], mode="complete")[0].T
    problem = _Problem(turn @ columns, turn @ targets, turn @ blur @ turn.T, units, cumulants)

    best: tuple[Floats, float] = cumulants[0], np.inf
    radius = _first_radius(problem)
    while (result := _integrate(problem, radius, effort)) is not None:
        value, error, edges = result
        if error < best[1]:
            best = value, error
        if error <= tolerance or radius.max() > 1e5 or not edges.max() > 0:
            break
        radius = radius * np.where(edges > 1e-2 * edges.max(), 1.5 if error < 30 * tolerance else 2.0, 1.0)
    # Short of convergence, the gap between two cut-offs understates what lies beyond both.
    return best if best[1] <= tolerance else (best[0], 4 * best[1])


def _first_radius(problem: _Problem) -> Floats:
    """Where F would be negligible along each axis if the influential units were untruncated gammas."""
    mean, variance = problem.cumulants[:2]
    shares = problem.columns**2 * variance
    notable = shares.max(axis=0) > 1e-3
    shares, shape = shares[:, notable], np.minimum(mean**2 / variance, 2)[notable]
    radii = np.array([7.5, 9, 11, 13, 16, 20])[:, None]
    decay = np.log1p(radii[..., None] ** 2 * shares / shape) @ shape + radii**2 * (1 - shares.sum(axis=1))
    return radii[np.minimum((decay < 34).sum(axis=0), len(radii) - 1), 0]


def _integrate(problem: _Problem, radius: Floats, effort: float) -> tuple[Floats, float, Floats] | None:
    """The mean on one lattice, its error, and the size of F at the end of each axis."""
    mean, variance, third = problem.cumulants[:3]
    frequency = np.sqrt(np.maximum(radius, 10) ** 2 @ problem.columns**2)
    is_heavy = frequency * np.maximum(0.7 * np.sqrt(variance), np.abs(third) / (2 * variance)) > _LIGHT
    if is_heavy.sum() > len(mean) - 100:
        is_heavy[:] = True
    heavy, light = np.flatnonzero(is_heavy), np.flatnonzero(~is_heavy)
    units, columns = problem.units.take(heavy), problem.columns[:, heavy]
    low, high = units.window()
    needed = 20 + np.maximum(0.3 * frequency[heavy], 0.4 * np.abs(units.rate)) * (high - low)
    counts = _COUNTS[np.searchsorted(_COUNTS[:-1], needed)]
    if len(heavy) * counts.max(initial=0) < 4000:
        counts[:] = counts.max(initial=0)
    rules = []
    for count in np.unique(counts):
        group = np.flatnonzero(counts == count)
        z, mass = units.take(group).nodes(low[group], high[group], int(count))
        rules.append((group, z - mean[heavy[group], None], mass))

    # A unit with a tiny shape has a tiny mean, against which the folded mass must be small too.
    steps = _steps(columns, variance[heavy], rules, _ALIASING - np.log(units.shape.min(initial=1)))
    half = np.ceil(radius / steps)
    if (2 * half + 1).prod() / 2 * (
        (counts + 30).sum() + 100
    ) > effort * _WORK or half.max() * counts.sum() > 1e7:
        return None
    # Always three axes: a missing one is the single point 0. The first runs over t >= 0 only.
    pad = 3 - len(steps)
    steps, half = np.append(steps, [1.0] * pad), np.append(half, [0] * pad).astype(int)
    axes = [
        step * np.arange(-end if axis else 0, end + 1) for axis, (step, end) in enumerate(zip(steps, half))
    ]
    windows = [_windows(t) for t in axes]
    windows[0][:, 0] /= 2
    waves = [
        [
            _waves(z * (steps[axis] * row[group, None]), half[axis], axis > 0)
            for axis, row in enumerate(columns)
        ]
        for group, z, _ in rules
    ]
    series = _Series(problem, light, axes)

    total, moved = np.zeros(4), np.zeros((len(heavy), 4))
    edges, plane = np.zeros(3), len(axes[1]) * len(axes[2])
    load = max(len(heavy) * plane, int(counts.sum()) * len(axes[1]) * (pad == 0), plane)
    for part in chunks(len(axes[0]), max(1, _SLAB // load)):
        transform = np.exp(series.exponent(part))
        ratios = []
        for (_, z, mass), wave in zip(rules, waves):
            phi, slope = _characteristic(z, mass, wave, part)
            transform *= phi.prod(axis=0).reshape(transform.shape)
            ratios.append(np.divide(slope, phi, out=slope))
        weighted = transform * np.einsum("wa,wb,wc->wabc", windows[0][:, part], windows[1], windows[2])
        flat = weighted.reshape(4, -1)
        total += flat.real.sum(axis=1)
        for (group, _, _), ratio in zip(rules, ratios):
            moved[group] += (ratio @ flat.T).real
        series.gather(weighted, part)
        size = np.abs(transform)
        ends = size[-1].sum() * (part.stop > half[0]), size[:, [0, -1]].sum(), size[:, :, [0, -1]].sum()
        edges += ends

    with np.errstate(all="ignore"):
        shifts = moved / total
        scale = np.abs(mean[heavy, None] + shifts[:, ::2])
        gaps = (np.abs(shifts[:, ::2] - shifts[:, 1::2]) / scale).max(axis=0, initial=0)
        gaps = np.nan_to_num(gaps + 0.05 * np.abs(total[1::2] / total[::2] - 1), nan=np.inf, posinf=np.inf)
        chosen = 2 * int(gaps.argmin())
        value = mean.copy()
        value[heavy] += shifts[:, chosen]
        value[light] += series.shifts(chosen) / total[chosen]
    return value, float(gaps.min()) + 3e-7, edges[: len(radius)]


def _steps(columns: Floats, variance: Floats, rules: list, depth: float) -> Floats:
    """The step on each axis for which the images of the density of A z do not reach b."""
    s = np.array([0.02, 0.1, 0.4, 1, 2, 3.5, 5.5])
    s = np.concatenate([s, -s])
    log_mgf = np.maximum(1 - columns**2 @ variance, 0)[:, None] * s * s / 2
    for group, z, mass in rules:
        exponents = np.minimum((columns[:, group, None] * s)[..., None] * z[:, None, :], 500)
        log_mgf += np.log(np.maximum(np.exp(exponents) @ mass[..., None], 1)).sum(axis=1)[..., 0]
    reach = ((log_mgf + depth) / np.abs(s)).reshape(len(columns), 2, -1).min(axis=2).max(axis=1)
    return 2 * np.pi / reach


def _windows(t: Floats) -> Floats:
    """A sharp cut-off and a smooth one, each at the full radius and at a smaller one that checks it.

    The smooth one converges much faster where F decays slowly, as it does for few units.
    """
    r = np.abs(t) / (t[-1] or 1)
    return np.array([r <= 1, r <= 0.85, erfc((r - 0.55) / 0.125) / 2, erfc((r / 0.7 - 0.55) / 0.125) / 2])


def _waves(phase: Floats, end: int, both_signs: bool) -> np.ndarray:
    """exp(i m phase) for the lattice's m, shaped (unit, m, node)."""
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

    def __init__(self, problem: _Problem, light: np.ndarray, axes: list[Floats]) -> None:
        rank = len(problem.targets)
        self.columns, self.cumulants = problem.columns[:, light], problem.cumulants[:, light]
        self.powers = [(1j * t[:, None]) ** np.arange(ORDER + 1) for t in axes]
        self.coefficients = np.zeros((ORDER + 1,) * 3)
        self.integrals = np.zeros((4, *self.coefficients.shape))
        for part, exponents, monomial in self._monomials(ORDER):
            if sum(exponents) > 1:
                self.coefficients[exponents] += monomial @ self.cumulants[sum(exponents) - 1, part]
        unit = np.eye(3, dtype=int)
        miss = problem.columns @ problem.cumulants[0] - problem.targets
        for i in range(rank):
            self.coefficients[tuple(unit[i])] += miss[i]
            for j in range(rank):
                self.coefficients[tuple(unit[i] + unit[j])] += problem.blur[i, j] / 2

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

    def shifts(self, window: int) -> Floats:
        """Each light unit's conditional mean less its plain mean, times the integral of F."""
        out = np.zeros(self.columns.shape[1])
        for part, exponents, monomial in self._monomials(ORDER - 1):
            out[part] += self.integrals[window][exponents] * monomial * self.cumulants[sum(exponents), part]
        return out
