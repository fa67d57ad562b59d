"""The conditional mean by expectation propagation, for any number of constraints.

Each unit's density is replaced by a Gaussian *site*. Given A z = b the others then act on unit i as a Gaussian
cavity of precision q / (1 - h), where q = a_i' H^-1 a_i and h is q times the site's variance. The sites are
adjusted until each has, in its cavity, the mean and variance that the true density has there.

For a *light* unit one term of the expansion in q is enough: its site has the mean m - c q / 2 and the variance
v, with m, v and c its cumulants. With no heavy unit this is the first Edgeworth correction of the saddlepoint.

The third and higher cumulants that the sites leave out give a last correction over pairs of units (the cumulant
expansion of Opper, Paquet and Winther). Its size is the error estimate.
"""

import numpy as np

from steelyard.numerics.arrays import Floats, Ints, chunks
from steelyard.numerics.constraints import ConstraintMatrix, whitening
from steelyard.numerics.gamma import GammaUnits

_LIGHT = 0.012  # the squared scale of a unit, in whitened terms, below which one term serves
_SETTLED = 1e-5
_PAIRS = 400  # the units of highest leverage that enter the last correction


def propagated_mean(
    matrix: ConstraintMatrix,
    targets: Floats,
    softness: Floats,
    basis: Floats,
    units: GammaUnits,
    cumulants: Floats,
) -> tuple[Floats, float]:
    """The mean and an estimate of its worst relative error. `units` are tilted to the saddlepoint."""
    mean, variance, third = cumulants[:3]
    q = matrix.norms(basis)
    forced = q * variance > 1 - 1e-9
    reach = np.where(forced, 0, q * np.maximum(variance / 2, (third / (2 * variance)) ** 2))
    heavy = np.flatnonzero(reach > _LIGHT)
    centre, spread = np.where(forced, mean, mean - third * q / 2), variance.copy()
    centre[heavy] = spread[heavy] = reach[heavy] = 0
    error = 3 * float(reach.max()) ** 2

    rest = targets - matrix.dot(centre)
    if not len(heavy):
        return centre + spread * matrix.tilt(basis @ (rest @ basis)), error
    background = matrix.gram(spread) + np.diag(softness)
    sites = _Sites(matrix.take(heavy), rest, background, units.take(heavy), mean[heavy], variance[heavy])
    error += sites.settle()
    push = sites.correction()
    centre[heavy], spread[heavy] = sites.centre, sites.spread

    def conditioned(centre: Floats) -> Floats:
        return centre + spread * matrix.tilt(sites.basis @ ((targets - matrix.dot(centre)) @ sites.basis))

    plain = conditioned(centre)
    centre[heavy] += push
    if sites.free.min() < 0.5:
        # A dominant unit's site can be far from its variance, which changes the light units' cavities.
        centre -= np.where(reach > 0, third * (matrix.norms(sites.basis) - q) / 2, 0)
    # A site that could not be made wide enough moves the others through their skewness.
    clipped, directions = sites.unmatched()
    if len(clipped):
        shift = third * matrix.norms(directions) / 2
        shift[heavy[clipped]] = 0
        centre += shift
    corrected = conditioned(centre)
    change = float(np.abs(corrected / plain - 1).max())
    # The corrections are only a first term, and more is left beyond it where one unit dominates.
    return (corrected if change < 0.1 else plain), (error + change) * (3 if sites.free.min() < 0.15 else 1)


class _Sites:
    """The heavy units' sites, against the fixed Gaussian background of the light units and soft targets."""

    def __init__(
        self,
        matrix: ConstraintMatrix,
        targets: Floats,
        background: Floats,
        units: GammaUnits,
        centre: Floats,
        spread: Floats,
    ) -> None:
        self.matrix, self.targets, self.background, self.units = matrix, targets, background, units
        self.centre, self.spread = centre, spread
        self._condition()

    def _condition(self) -> None:
        """Find each unit's Gaussian posterior mean, and the slope and precision of its cavity there."""
        self.basis = whitening(self.background + self.matrix.gram(self.spread))
        q = self.matrix.norms(self.basis)
        self.free = np.maximum(1 - q * self.spread, 1e-10)
        self.precision = q / self.free
        miss = self.targets - self.matrix.dot(self.centre)
        self.slope = self.matrix.tilt(self.basis @ (miss @ self.basis))
        self.mean = self.centre + self.spread * self.slope

    def _in_cavity(self, order: int) -> Floats:
        units = self.units.tilted(self.slope + self.precision * self.mean)
        parts = chunks(len(self.mean), 2048)
        return np.hstack([units.take(part).by_quadrature(order, self.precision[part]) for part in parts])

    def settle(self) -> float:
        """Iterate to the fixed point, and return the relative gap that is left."""
        gap, pace = np.inf, 1.0
        for _ in range(60):
            mean, variance = self._in_cavity(2)
            self.variance = variance
            previous, gap = gap, float(np.abs(self.mean / mean - 1).max())
            if gap < _SETTLED or not np.isfinite(gap):
                break
            pace = max(pace * 0.6, 0.15) if gap > 0.8 * previous else pace
            # A density that is not log-concave can ask for a negative precision. Match its mean alone.
            least = np.clip(0.02 / self.spread, 1e-3 / variance, 0.02 / variance)
            precision = np.maximum(1 / variance - self.precision, least)
            shift = mean * precision - self.slope + self.precision * (mean - self.mean)
            spread = 1 / (pace * precision + (1 - pace) / self.spread)
            self.centre = spread * (pace * shift + (1 - pace) * self.centre / self.spread)
            self.spread = spread
            self._condition()
        return gap if np.isfinite(gap) else np.inf

    def unmatched(self) -> tuple[Ints, Floats]:
        """The sites that are too narrow, and how the multipliers move with the deviation that each leaves out."""
        excess = self.variance - self.spread * self.free
        clipped = np.flatnonzero(excess > 0.01 * self.variance)
        image = self.matrix.take(clipped).tilt(self.basis).T if len(clipped) else self.basis.T[:, :0]
        return clipped, self.basis @ image * np.sqrt(excess[clipped]) / self.free[clipped]

    def correction(self) -> Floats:
        """How far the cumulants that the sites leave out move their centres."""
        top = np.argsort(self.free)[:_PAIRS]
        cumulants = self._in_cavity(5)[:, top]
        third, fourth, fifth = (cumulants[r] / cumulants[1] ** ((r + 1) / 2) for r in (2, 3, 4))
        image = self.matrix.take(top).tilt(self.basis) * np.sqrt(self.spread / self.free)[top, None]
        correlation = np.clip(-image @ image.T, -1, 1)
        np.fill_diagonal(correlation, 0)
        cubed = correlation * correlation * correlation
        pull = fourth * (cubed @ third) / 6 + fifth * ((cubed * correlation) @ fourth) / 24
        push = np.zeros(len(self.free))
        push[top] = pull * np.sqrt(self.spread / self.free)[top]
        return push
