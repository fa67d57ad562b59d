"""The conditional mean by expectation propagation (Minka, 2001), for any number of constraints.

Each unit's density is replaced by a Gaussian *site*. With H the covariance of A z under the sites, unit i has

    q = a_i' H^-1 a_i,    leverage h = q times the site's variance,

and given A z = b the other units act on it as a Gaussian *cavity* of precision q / (1 - h). The true density
times the cavity is the *tilted* distribution. The sites are adjusted until each, times its cavity, has the tilted
mean and variance.

For a *light* unit one term of the expansion in q is enough: its site has the mean m - c q / 2 and the variance
v, with m, v and c its cumulants. With no *heavy* unit this is the first Edgeworth correction of the saddlepoint.

The third and higher cumulants that the sites leave out give a last correction over pairs of units (the cumulant
expansion of Opper, Paquet and Winther, 2013). Its size is the error estimate.
"""

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, chunks
from steelyard.numerics.core.constraints import ConstraintMatrix, whitening
from steelyard.numerics.dirichlet.gamma import GammaUnits

FULL_LEVERAGE = 1 - 1e-9  # 1 but for rounding: the constraints fix such a unit

_LIGHT = 0.012  # the influence up to which one term serves, since the next is then under 0.05%
_NEXT_TERM = 3  # the term left out for a light unit, in multiples of its influence squared
_PAIRED_UNITS = 400  # those of highest leverage enter the last correction, whose cost is their number squared
_LARGEST_CORRECTION = 0.1  # beyond this relative size, the first term of an expansion is not to be trusted
_HIGH_LEVERAGE = 0.5  # above it, a site's variance changes the light units' cavities noticeably
_DOMINANT_LEVERAGE = 0.85  # above it, the terms after the first matter,
_DOMINANT_ERROR = 3  # and the error estimate is multiplied by this

_CONVERGED = 1e-5  # the relative gap between the two means of a unit, far below the method's own error
_ITERATIONS = 60
_STALLED = 0.8  # a gap that keeps this share of the last one calls for damping:
_DAMPING, _LEAST_STEP = 0.6, 0.15  # the step is multiplied by the first, down to the second
_WIDEST_SITE = 1e-3, 0.02  # the range of a site's least precision, as a share of the tilted precision
_UNMATCHED = 0.01  # the share of its tilted variance that a site may miss before that is corrected for
_LEAST_RESIDUAL = 1e-10  # keeps 1 - h positive under rounding
_QUADRATURE_UNITS = 2048  # at a time, so that their nodes stay in the processor's cache


def propagated_mean(
    matrix: ConstraintMatrix,
    targets: Floats,
    softness: Floats,
    basis: Floats,
    units: GammaUnits,
    cumulants: Floats,
) -> tuple[Floats, float]:
    """The mean and an estimate of its worst relative error.

    `units` are tilted to the saddlepoint, and `basis` whitens A z there.
    """
    mean, variance, third = cumulants[:3]
    q = matrix.norms(basis)
    forced = q * variance > FULL_LEVERAGE
    # A unit's influence is its squared scale, in whitened terms. For a gamma, third / (2 variance) is 1 / rate.
    influence = np.where(forced, 0, q * np.maximum(variance / 2, (third / (2 * variance)) ** 2))
    heavy = np.flatnonzero(influence > _LIGHT)
    site_mean, site_variance = np.where(forced, mean, mean - third * q / 2), variance.copy()
    site_mean[heavy] = site_variance[heavy] = influence[heavy] = 0
    error = _NEXT_TERM * float(influence.max()) ** 2

    def conditioned(whitener: Floats) -> Floats:
        """The mean of the sites given A z = b, which for Gaussians is a regression."""
        miss = targets - matrix.dot(site_mean)
        return site_mean + site_variance * matrix.tilt(whitener @ (miss @ whitener))

    if not len(heavy):
        return conditioned(basis), error
    left_to_heavy = targets - matrix.dot(site_mean)
    background = matrix.gram(site_variance) + np.diag(softness)
    sites = _Sites(
        matrix.take(heavy), left_to_heavy, background, units.take(heavy), mean[heavy], variance[heavy]
    )
    error += sites.converge()
    site_mean[heavy], site_variance[heavy] = sites.mean, sites.variance
    uncorrected = conditioned(sites.basis)

    site_mean[heavy] += sites.cumulant_correction()
    highest_leverage = 1 - sites.residual.min()
    if highest_leverage > _HIGH_LEVERAGE:
        site_mean -= np.where(influence > 0, third * (matrix.norms(sites.basis) - q) / 2, 0)
    # A site that could not be made wide enough moves the others through their skewness.
    narrow, directions = sites.too_narrow()
    if len(narrow):
        shift = third * matrix.norms(directions) / 2
        shift[heavy[narrow]] = 0
        site_mean += shift
    corrected = conditioned(sites.basis)

    correction = float(np.abs(corrected / uncorrected - 1).max())
    error = (error + correction) * (_DOMINANT_ERROR if highest_leverage > _DOMINANT_LEVERAGE else 1)
    return corrected if correction < _LARGEST_CORRECTION else uncorrected, error


class _Sites:
    """The heavy units' sites, against the fixed Gaussian background of the light units and soft targets."""

    def __init__(
        self,
        matrix: ConstraintMatrix,
        targets: Floats,
        background: Floats,
        units: GammaUnits,
        mean: Floats,
        variance: Floats,
    ) -> None:
        self.matrix, self.targets, self.background, self.units = matrix, targets, background, units
        self.mean, self.variance = mean, variance
        self._condition()

    def _condition(self) -> None:
        """Find each site's mean given A z = b, and the precision of its cavity and the slope of its log there."""
        self.basis = whitening(self.background + self.matrix.gram(self.variance))
        q = self.matrix.norms(self.basis)
        self.residual = np.maximum(1 - q * self.variance, _LEAST_RESIDUAL)  # 1 - h
        self.cavity_precision = q / self.residual
        miss = self.targets - self.matrix.dot(self.mean)
        self.cavity_slope = self.matrix.tilt(self.basis @ (miss @ self.basis))
        self.conditional_mean = self.mean + self.variance * self.cavity_slope

    def _tilted_cumulants(self, order: int) -> Floats:
        units = self.units.tilted(self.cavity_slope + self.cavity_precision * self.conditional_mean)
        parts = chunks(len(self.mean), _QUADRATURE_UNITS)
        return np.hstack(
            [units.take(part).by_quadrature(order, self.cavity_precision[part]) for part in parts]
        )

    def converge(self) -> float:
        """Update all the sites together until they reach the fixed point. Returns the relative gap that is left."""
        gap, step = np.inf, 1.0
        for _ in range(_ITERATIONS):
            tilted_mean, self.tilted_variance = self._tilted_cumulants(2)
            previous, gap = gap, float(np.abs(self.conditional_mean / tilted_mean - 1).max())
            if gap < _CONVERGED or not np.isfinite(gap):
                break
            if gap > _STALLED * previous:
                step = max(step * _DAMPING, _LEAST_STEP)
            self._update(tilted_mean, step)
        return gap if np.isfinite(gap) else np.inf

    def _update(self, tilted_mean: Floats, step: float) -> None:
        """Move the natural parameters a step towards those of the tilted distribution less those of the cavity."""
        # A density that is not log-concave can ask for a negative precision. Match its mean alone.
        low, high = _WIDEST_SITE
        least = np.clip(high / self.variance, low / self.tilted_variance, high / self.tilted_variance)
        precision = np.maximum(1 / self.tilted_variance - self.cavity_precision, least)
        gap = tilted_mean - self.conditional_mean
        precision_times_mean = tilted_mean * precision - self.cavity_slope + self.cavity_precision * gap
        variance = 1 / (step * precision + (1 - step) / self.variance)
        self.mean = variance * (step * precision_times_mean + (1 - step) * self.mean / self.variance)
        self.variance = variance
        self._condition()

    def too_narrow(self) -> tuple[Ints, Floats]:
        """The sites that are too narrow, and how the multipliers move with the deviation that each leaves out."""
        excess = self.tilted_variance - self.variance * self.residual
        narrow = np.flatnonzero(excess > _UNMATCHED * self.tilted_variance)
        columns = self.matrix.take(narrow).tilt(self.basis).T if len(narrow) else self.basis.T[:, :0]
        return narrow, self.basis @ columns * np.sqrt(excess[narrow]) / self.residual[narrow]

    def cumulant_correction(self) -> Floats:
        """How far the cumulants that the sites leave out move their means.

        With k_r the standardised tilted cumulants and R the correlations given A z = b, site i moves in
        proportion to the sum over r = 3, 4 and j != i of k_(r+1),i k_r,j R_ij^r / r!.
        """
        paired = np.argsort(self.residual)[:_PAIRED_UNITS]
        cumulants = self._tilted_cumulants(5)[:, paired]
        third, fourth, fifth = (cumulants[r - 1] / cumulants[1] ** (r / 2) for r in (3, 4, 5))
        scale = np.sqrt(self.variance / self.residual)[paired]
        columns = self.matrix.take(paired).tilt(self.basis) * scale[:, None]
        correlation = np.clip(-columns @ columns.T, -1, 1)
        np.fill_diagonal(correlation, 0)
        cubed = correlation * correlation * correlation
        standardised = fourth * (cubed @ third) / 6 + fifth * ((cubed * correlation) @ fourth) / 24
        shift = np.zeros(len(self.mean))
        shift[paired] = standardised * scale
        return shift
