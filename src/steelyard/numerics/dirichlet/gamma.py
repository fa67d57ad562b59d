"""Independent units with density proportional to z^(shape - 1) exp(-rate z) between two bounds.

A Dirichlet on {A z = b} is the law of such units given A z = b, whatever multiple of A's rows is added to
their rates. On [0, u], with x = rate u and S_a = M(1, a + 1, x) a Kummer function, the moments are

    E[z^(r+1)] / E[z^r] = u (a + r) S_(a+r+1) / ((a + r + 1) S_(a+r)),    S_a = 1 + x S_(a+1) / (a + 1),

so one Kummer function gives them all (Abramowitz and Stegun, 6.5.12). Where that loses digits, and above a lower
bound, they come from quadrature over the *window* that holds the mass. Far below its cap a unit is a plain gamma,
whose r-th cumulant is (r - 1)! a / rate^r.
"""

from dataclasses import dataclass
from functools import cache
from math import comb, factorial

import numpy as np
lazy from scipy.special import hyp1f1

from steelyard.numerics.core.arrays import Floats, Ints, Mask, chunks

_DEPTH = 34.0  # the window ends where the density has fallen by exp(-_DEPTH)
_NODES = 40  # enough for a density that falls that far across its window
# A cap is out of reach beyond the gamma's mean plus this many standard deviations plus this many scales.
_FAR_DEVIATIONS, _FAR_SCALES = 9, 55
# Beyond these the mass is narrow for its distance from 0, and raw moments cancel in the higher cumulants.
_KUMMER_LEAST_X, _KUMMER_MOST_SHAPE = -6, 100
_LOG_SCALE = 4  # the ratio of a window's ends above which the power of z is smoother on the log scale


@dataclass(frozen=True)
class GammaUnits:
    """The solver starts from these rates, so they should give means of about the right size."""

    shape: Floats
    rate: Floats
    lower: Floats
    upper: Floats

    def take(self, units: Ints | Mask | slice) -> GammaUnits:
        return GammaUnits(self.shape[units], self.rate[units], self.lower[units], self.upper[units])

    def tilted(self, tilt: Floats) -> GammaUnits:
        """The units with their densities multiplied by exp(tilt z)."""
        return GammaUnits(self.shape, self.rate - tilt, self.lower, self.upper)

    def link(self, tilt: Floats) -> tuple[Floats, Floats]:
        """The weights and their derivatives, for the Newton solver: the tilted means and variances."""
        mean, variance = self.tilted(tilt).cumulants(2)
        return mean, variance

    def cumulants(self, order: int) -> Floats:
        """The first few cumulants, one row each."""
        out = np.empty((order, len(self.shape)))
        for part in chunks(len(self.shape)):
            units, block = self.take(part), out[:, part]
            a, x = units.shape, units.rate * units.upper
            from_zero = units.lower <= 0
            uncapped = from_zero & (x > a + _FAR_DEVIATIONS * np.sqrt(a) + _FAR_SCALES)
            kummer = from_zero & ~uncapped & (x > _KUMMER_LEAST_X) & (a < _KUMMER_MOST_SHAPE)
            if kummer.all():
                block[:] = units._by_kummer(order)
                continue
            for chosen, rule in (
                (uncapped, GammaUnits._uncapped),
                (kummer, GammaUnits._by_kummer),
                (~(uncapped | kummer), GammaUnits.by_quadrature),
            ):
                if chosen.any():
                    block[:, chosen] = rule(units.take(chosen), order)
        return out

    def _uncapped(self, order: int) -> list[Floats]:
        return [factorial(r) * self.shape / self.rate ** (r + 1) for r in range(order)]

    def _by_kummer(self, order: int) -> list[Floats]:
        a, x = self.shape, self.rate * self.upper
        kummer, ratios = hyp1f1(1.0, a + (order + 1), x), []
        for r in reversed(range(order)):
            scaled = kummer / (a + (r + 1))
            kummer = 1 + x * scaled
            ratios.append(self.upper * (a + r) * scaled / kummer)
        moments = [ratios.pop()]
        while ratios:
            moments.append(moments[-1] * ratios.pop())
        return _cumulants(moments)

    def by_quadrature(self, order: int, precision: Floats | float = 0.0) -> list[Floats]:
        """Cumulants of the densities multiplied by exp(-precision z^2 / 2)."""
        z, mass = self.nodes(*self.window(precision), _NODES, precision)
        mean = np.einsum("ij,ij->i", mass, z)
        z -= mean[:, None]
        moments = [np.zeros_like(mean)]
        mass *= z
        for _ in range(1, order):
            mass *= z
            moments.append(mass.sum(axis=1))
        return [mean, *_cumulants(moments)[1:]]

    def window(self, precision: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """The interval outside which the mass is negligible, from g = shape log z - rate z - precision z^2/2."""
        a, rate = self.shape, self.rate
        with np.errstate(all="ignore"):
            root = np.sqrt(rate * rate + 4 * a * precision)
            peak = np.where(rate >= 0, 2 * a / (rate + root), (root - rate) / (2 * precision))
            peak = np.clip(peak, self.lower, self.upper)
            depth = _DEPTH + np.maximum(-np.log(a), 0)
            slope, curvature = a / peak - rate - precision * peak, a / peak**2 + precision
            # g is concave with its curvature falling in z. So a parabola bounds it on the left, and
            # on the right Newton's method comes in from outside.
            gap = 2 * depth / (np.abs(slope) + np.sqrt(slope * slope + 2 * depth * curvature))
            high = peak + gap
            for _ in range(2):
                fall = a * np.log(high / peak) - (high - peak) * (rate + precision * (high + peak) / 2)
                high = high - (fall + depth) / (a / high - rate - precision * high)
            high = np.where((peak < self.upper) & (high > peak), np.minimum(high, self.upper), self.upper)
            binds = self.lower > peak * np.exp(-1 - depth / a)
            return np.maximum(peak - gap, np.where(binds, self.lower, 0.0)), high

    def nodes(
        self, low: Floats, high: Floats, count: int, precision: Floats | float = 0.0
    ) -> tuple[Floats, Floats]:
        """Quadrature nodes and probabilities, one row a unit, with at least `count` nodes in each window.

        The nodes are Gauss-Legendre's. From 0, the weights integrate the fractional power of z exactly.
        From a lower bound close to 0, the nodes are spread on the log scale.
        """
        on_log_scale = (low > 0) & (low <= self.lower) & (high > _LOG_SCALE * low)
        spans = np.log(high[on_log_scale] / low[on_log_scale])
        if len(spans):
            # Up to half as many again for each unit of sqrt(span), in eights so that few rules are built.
            count += 8 * int(count * np.sqrt(spans.max()) / 16)
        t, weights, legendre = _legendre(count)
        z = low[:, None] + (high - low)[:, None] * t
        z[on_log_scale] = low[on_log_scale, None] * np.exp(spans[:, None] * t)
        power = np.where(low > 0, 1.0, self.shape - np.maximum(np.rint(self.shape) - 1, 0))[:, None]
        # The Legendre moments of t^(power - 1) are the running products of these factors.
        degree = np.arange(count)
        factors = (power - degree) / (power + degree)
        factors[:, 0] = 1.0
        rule = np.cumprod(factors, axis=1) @ legendre
        rule[low > 0] = weights
        top = high[:, None]
        exponent = (self.shape[:, None] - power + on_log_scale[:, None]) * np.log(z / top)
        exponent -= (z - top) * (self.rate[:, None] + np.reshape(precision, (-1, 1)) * (z + top) / 2)
        exponent -= exponent.max(axis=1, keepdims=True)
        rule *= np.exp(exponent, out=exponent)
        return z, rule / rule.sum(axis=1, keepdims=True)


def _cumulants(moments: list[Floats]) -> list[Floats]:
    """From raw moments, by kappa_n = m_n - sum_(j < n) C(n - 1, j - 1) kappa_j m_(n - j)."""
    out: list[Floats] = []
    for r, value in enumerate(moments):
        for j in range(r):
            value = value - comb(r, j) * out[j] * moments[r - 1 - j]
        out.append(value)
    return out


@cache
def _legendre(count: int) -> tuple[Floats, Floats, Floats]:
    """Nodes and weights on [0, 1], and the map from a density's Legendre moments to its weights."""
    x, weights = np.polynomial.legendre.leggauss(count)
    values = np.polynomial.legendre.legvander(x, count - 1).T
    return (x + 1) / 2, weights / 2, (2 * np.arange(count)[:, None] + 1) * values * weights / 2
