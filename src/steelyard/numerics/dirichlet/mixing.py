"""How well Markov chains have mixed: effective sample size, R-hat and Monte Carlo error.

The chains are cut into pieces. With W the variance within pieces, V the pooled variance, and c_t the pieces' mean
autocovariance at lag t (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021, without their rank normalisation),

    R-hat = sqrt(V / W),    rho_t = 1 - (W - c_t) / V,    effective size = draws / (1 + 2 sum_(t > 0) rho_t).

The sum is cut by Geyer's (1992) initial monotone sequence. The effective size is at most the number of draws.
"""

from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, chunks, divide

PIECES = 8  # the halves of four chains, so that a drift within a chain shows too
_VALUES_AT_A_TIME = 1 << 20  # bounds the memory of the transforms
_NO_VARIANCE = 1e-30  # stands for 0 in pieces that are each constant


@dataclass(frozen=True)
class Mixing:
    """One value for each component. A component that never moves has full size, an R-hat of 1 and no error."""

    ess: Floats
    rhat: Floats
    mc_error: Floats  # the standard error of the mean of the draws


def mixing(draws: Floats) -> Mixing:
    """Diagnose draws that hold one chain after another, one row a draw."""
    length = len(draws) // PIECES
    parts = chunks(draws.shape[1], max(1, _VALUES_AT_A_TIME // len(draws)))
    pieces = draws[: length * PIECES].reshape(PIECES, length, -1)
    time, rhat, deviation = np.hstack([_diagnose(pieces[..., part]) for part in parts])
    return Mixing(len(draws) / time, rhat, deviation * np.sqrt(time / len(draws)))


def _diagnose(pieces: Floats) -> Floats:
    """The autocorrelation time, R-hat and standard deviation of each component."""
    length = pieces.shape[1]
    # Shifted and scaled, so that the squares of tiny shares do not underflow.
    pieces = pieces - pieces[0, 0]
    scale = np.abs(pieces).max(axis=(0, 1))
    pieces = np.ascontiguousarray(divide(pieces, scale).transpose(2, 0, 1))
    means = pieces.mean(axis=2)
    spectrum = np.fft.rfft(pieces - means[..., None], 2 * length)
    covariance = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1))[:, :length] / length
    within = covariance[:, 0] * length / (length - 1)
    pooled = covariance[:, 0] + means.var(axis=1, ddof=1)
    correlation = 1 - divide(within[:, None] - covariance, pooled[:, None])
    correlation[:, 0] = 1
    pairs = correlation[:, : length - length % 2].reshape(len(scale), -1, 2).sum(axis=2)
    monotone = np.minimum.accumulate(np.maximum(pairs, 0), axis=1)
    time = np.maximum(2 * monotone.sum(axis=1) - 1, 1)
    rhat = np.sqrt(pooled / np.maximum(within, _NO_VARIANCE))
    return np.array([np.where(scale > 0, time, 1), np.where(scale > 0, rhat, 1), scale * np.sqrt(pooled)])
