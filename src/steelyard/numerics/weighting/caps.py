"""The even cap: an upper bound that shrinks every unit alike.

A gamma unit of shape 1, cut off at `cap`, keeps the mean 1 at some rate s. The even cap of a unit of shape a is
the point c at which, with that same rate, it keeps the mean a. Under these caps a sample that already meets its
targets is left as it is, however unequal its weights. With equal weights it is the paper's cap.

With P the regularised incomplete gamma function and s > 0, c solves (a / s) P(a + 1, s c) / P(a, s c) = a. It is
tabulated once for each `cap`, and interpolated in log a.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.dirichlet.gamma import GammaUnits

FLOOR = 0.5  # the least shape that a unit is given
_PER_OCTAVE = 16  # tabulated shapes for each doubling, which keeps a mean to about five digits
_OCTAVES = 14  # beyond these, the cap stays as far above the mean as it is at the last
_SHAPES = FLOOR * 2 ** (np.arange(_OCTAVES * _PER_OCTAVE + 1) / _PER_OCTAVE)
_UNFELT = 16  # a cap above this lowers the mean of a unit by less than 2e-6, so the rate stays 1
_BISECTIONS = 30  # nine digits


def even_caps(shapes: Floats, cap: float) -> tuple[float, Floats]:
    """The common rate, and the cap of each shape. `cap` is above 1, and no shape is below FLOOR."""
    if cap > _UNFELT:
        return 1.0, shapes + (cap - 1) * np.sqrt(np.maximum(shapes, 1))
    rate, room = _table(cap)
    position = np.minimum(np.log2(shapes / FLOOR) * _PER_OCTAVE, len(room) - 1)
    below = np.minimum(position.astype(np.intp), len(room) - 2)
    return rate, shapes + room.take(below) + (position - below) * np.diff(room).take(below)


@lru_cache(maxsize=64)
def _table(cap: float) -> tuple[float, Floats]:
    """The rate, and how far the cap lies above the mean at each of the tabulated shapes."""

    def mean(shape: Floats, rate: Floats, upper: Floats) -> Floats:
        return GammaUnits(shape, rate, np.zeros(len(shape)), upper).cumulants(1)[0]

    one = np.ones(1)
    rate = _root(lambda s: 1 - mean(one, s, cap * one), -one - 2 / (cap - 1), one)
    rates = np.full(len(_SHAPES), rate[0])
    widest = 2 * cap * np.sqrt(_SHAPES + 1) + 2
    room = _root(lambda room: mean(_SHAPES, rates, _SHAPES + room) - _SHAPES, 0 * widest, widest)
    return float(rate[0]), np.where(_SHAPES == 1, cap - 1, room)


def _root(rising: Callable[[Floats], Floats], low: Floats, high: Floats) -> Floats:
    """The zeros of many increasing functions at once, by bisection."""
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        above = rising(middle) > 0
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return (low + high) / 2
