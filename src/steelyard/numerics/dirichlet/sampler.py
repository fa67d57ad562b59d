"""The compiled Markov chain on {A z = b} in a box: Gibbs steps along the directions of a random basis.

The density is proportional to prod_i z_i^(a_i - 1), with a the shapes, and k is the number of rows of A.

Each sweep picks k *basic* units at random, favouring those that have room to move. Every other unit in turn is
then redrawn along the line on which only it and the basic units change, by slice sampling with shrinkage
(Neal, 2003). A step costs O(k), so a sweep is linear in the number of units. A unit with a shape a below 1 is
redrawn on the scale z^a, where its own density is flat.

A unit with a tiny shape is nearly always close to 0, where it would block every step as a basic unit, but
at times it is large and must be one. Choosing the basis from z would break the chain's balance. So half the
sweeps first draw counts N_i ~ Poisson(r_i z_i). Given these, unit i is again a gamma unit, with shape a + N_i
and rate r_i, and the basis is free to depend on the counts.

When all shapes are tiny the mass lies near the vertices, and Gibbs steps seldom leave one. Metropolis *swaps*
cross an edge in one jump, as the simplex method does.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit

from steelyard.numerics.core.arrays import Floats, Ints

_FLOOR = 1e-300  # stands for every value that is smaller
_TINY = 0.5  # the shape below which a unit gets a count
_VANISHING = 0.1  # the shape below which a unit takes part in swaps
_SHRINKS = 40  # of a slice's interval, after which the unit stays where it is
_SWAP_WORK = 40  # swaps tried in a sweep, times the rows
_MOST_INTENSITY = 30.0  # counts expected of a unit at its own scale, drawn log-uniformly from 1 up to this
_LEAST_LUCK = 0.1  # the random factor in a unit's merit is this plus a uniform, so that every basis can occur
_CANCELLED = 1e-12  # the relative size below which an entry of the tableau is only rounding
_UNNOTICED = 1e-6  # the share of its distance from a bound by which a unit may move to remove drift
_NEAR_ZERO = 0.25  # an interval that starts below this share of its end feels the pole of z^(a - 1)


def _compiled(**options: Any) -> Callable[[Callable], Any]:
    """Compile on first use, and keep the machine code on disk if there is anywhere to write it."""

    def decorate(function: Callable) -> Any:
        dispatcher = njit(**options)(function)
        with suppress(RuntimeError):  # neither the install nor the user's cache folder is writable
            dispatcher.enable_caching()
        return dispatcher

    return decorate


@_compiled(nogil=True)
def advance(
    matrix: Floats,
    targets: Floats,
    shape: Floats,
    lower: Floats,
    upper: Floats,
    deviation: Floats,
    z: Floats,
    records: int,
    thin: int,
    kept: Ints,
    average: bool,
    rng: np.random.Generator,
) -> Floats:
    """Move z on, and record the `kept` units after every `thin` sweeps, or their average over those sweeps.

    `deviation` is a rough standard deviation of each unit. It affects only how fast the chain mixes.
    """
    rows, count = matrix.shape
    out = np.zeros((records, len(kept)))
    tableau, basis = np.empty((rows, count + 1)), np.empty(rows, np.int64)
    shapes, rates, merit = np.empty(count), np.empty(count), np.empty(count)
    order, basic = np.arange(count), np.empty(count, np.bool_)
    moved, slopes = np.empty(rows, np.int64), np.empty(rows)
    vanishing = (shape < _VANISHING) & (lower == 0)
    candidates = np.flatnonzero(vanishing)
    for sweep in range(records * thin):
        if len(candidates) > 1:
            _swap(matrix, targets, shape, lower, upper, vanishing, candidates, z, tableau, basis, basic, rng)
        _draw_counts(shape, deviation, z, shapes, rates, merit, rng)
        _choose_basis(matrix, targets, z, merit, tableau, basis, basic)
        _remove_drift(tableau, basis, lower, upper, z)
        for place in range(count):
            other = place + int(rng.random() * (count - place))
            order[place], order[other] = order[other], order[place]
            unit, size = order[place], 0
            if basic[unit]:
                continue
            for row in range(rows):
                if tableau[row, unit] != 0:
                    moved[size], slopes[size] = basis[row], -tableau[row, unit]
                    size += 1
            _redraw(unit, moved, slopes, size, shapes, rates, lower, upper, z, rng)
        if average or sweep % thin == thin - 1:
            for column in range(len(kept)):
                out[sweep // thin, column] += z[kept[column]]
    return out / thin if average else out


@_compiled(error_model="numpy")
def _draw_counts(
    shape: Floats,
    deviation: Floats,
    z: Floats,
    shapes: Floats,
    rates: Floats,
    merit: Floats,
    rng: np.random.Generator,
) -> None:
    """Set each unit's shape and rate for this sweep, and its random merit as a basic unit."""
    intensity = 0.0 if rng.random() < 0.5 else _MOST_INTENSITY ** rng.random()
    for i in range(len(z)):
        shapes[i], rates[i], merit[i] = shape[i], 0.0, deviation[i] * min(shape[i], 1.0)
        if intensity > 0 and shape[i] < _TINY:
            scale = deviation[i] / np.sqrt(shape[i])
            rates[i] = intensity / scale
            count = rng.poisson(rates[i] * z[i])
            shapes[i] += count
            merit[i] = (np.sqrt(shapes[i]) if count else shape[i] ** 1.5) * scale / (1 + intensity)
        merit[i] *= _LEAST_LUCK + rng.random()


@_compiled(error_model="numpy")
def _choose_basis(
    matrix: Floats, targets: Floats, z: Floats, merit: Floats, tableau: Floats, basis: Ints, basic: np.ndarray
) -> None:
    """Gauss-Jordan elimination, pivoting on the largest entry times merit. The last column is the miss."""
    rows, count = matrix.shape
    basic[:] = False
    for row in range(rows):
        miss = targets[row]
        for i in range(count):
            tableau[row, i] = matrix[row, i]
            miss -= matrix[row, i] * z[i]
        tableau[row, count] = miss
    for row in range(rows):
        pivot, best, line = 0, -1.0, tableau[row]
        for i in range(count):
            if abs(line[i]) * merit[i] > best:
                pivot, best = i, abs(line[i]) * merit[i]
        basis[row], basic[pivot] = pivot, True
        line /= line[pivot]
        for other in range(rows):
            factor, entries = tableau[other, pivot], tableau[other]
            if other != row and factor != 0:
                for i in range(count + 1):
                    value = entries[i] - factor * line[i]
                    entries[i] = value if abs(value) > _CANCELLED * abs(entries[i]) else 0.0


@_compiled()
def _remove_drift(tableau: Floats, basis: Ints, lower: Floats, upper: Floats, z: Floats) -> None:
    """Take out the miss that rounding has built up, when the basic units can absorb it unnoticed."""
    for row, i in enumerate(basis):
        if not abs(tableau[row, -1]) < _UNNOTICED * min(z[i] - lower[i], upper[i] - z[i]):
            return
    for row, i in enumerate(basis):
        z[i] += tableau[row, -1]


@_compiled(error_model="numpy", inline="always")
def _redraw(
    unit: int,
    moved: Ints,
    slopes: Floats,
    size: int,
    shapes: Floats,
    rates: Floats,
    lower: Floats,
    upper: Floats,
    z: Floats,
    rng: np.random.Generator,
) -> None:
    """One slice step for a unit, with the first `size` of the `moved` units following at their slopes."""
    current, shape, rate = z[unit], shapes[unit], rates[unit]
    low, high = lower[unit], upper[unit]
    # The unit's range is where every unit that follows it stays within its bounds.
    for place in range(size):
        i, slope = moved[place], slopes[place]
        one, other = (lower[i] - z[i]) / slope, (upper[i] - z[i]) / slope
        low, high = max(low, current + min(one, other)), min(high, current + max(one, other))
        rate += slope * rates[i]
        if z[i] <= _FLOOR:
            high = low
    # The slice is sought between `left` and `right`, on the scale z^shape if `powered`.
    powered = shape < 1 and low < _NEAR_ZERO * high
    left, here, right = low, current, high
    if powered:
        left, here, right = low**shape if low > 0 else 0.0, current**shape, high**shape
        if current <= _FLOOR:
            here *= rng.random()
    log_slice = -rng.standard_exponential()
    for _ in range(_SHRINKS if low < high else 0):
        trial = left + (right - left) * rng.random()
        new = max(trial ** (1 / shape) if powered else trial, _FLOOR)
        step = new - current
        log_ratio = (
            -rate * step if powered or shape == 1 else (shape - 1) * np.log(new / current) - rate * step
        )
        for place in range(size):
            i = moved[place]
            value = z[i] + slopes[place] * step
            if not (value > max(lower[i], _FLOOR) and value < upper[i]):
                log_ratio = -np.inf
            elif shapes[i] != 1:
                log_ratio += (shapes[i] - 1) * np.log(value / z[i])
        if log_ratio > log_slice and lower[unit] < new < upper[unit]:
            z[unit] = new
            for place in range(size):
                z[moved[place]] += slopes[place] * step
            break
        if trial < here:
            left = trial
        else:
            right = trial


@_compiled(error_model="numpy")
def _swap(
    matrix: Floats,
    targets: Floats,
    shape: Floats,
    lower: Floats,
    upper: Floats,
    vanishing: np.ndarray,
    candidates: Ints,
    z: Floats,
    tableau: Floats,
    basis: Ints,
    basic: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Try to move a unit from near 0 to the far end of its line, where a basic unit nears 0 instead.

    The basis is that of the largest units. A swap counts only if the basis of the new point would propose its reverse.
    """
    _choose_basis(matrix, targets, z, z, tableau, basis, basic)
    new, new_tableau, new_basis, new_basic = z.copy(), np.empty_like(tableau), basis.copy(), basic.copy()
    for _ in range(1 + _SWAP_WORK // len(basis)):
        entering = candidates[int(rng.random() * len(candidates))]
        # The ratio test of the simplex method finds the basic unit that reaches its bound first.
        leaving, slope, room = -1, 0.0, np.inf
        for row, i in enumerate(basis):
            entry = tableau[row, entering]
            if entry > 0 and (z[i] - lower[i]) / entry < room:
                leaving, slope, room = i, entry, (z[i] - lower[i]) / entry
        if basic[entering] or leaving < 0 or not vanishing[leaving]:
            continue
        length = z[entering] + room
        remainder = max(slope * length * rng.random() ** (1 / shape[leaving]), _FLOOR)
        step = (z[leaving] - remainder) / slope
        entered = z[entering] + step
        # Each end's proposal has the power of the unit that vanishes there, so those two powers cancel.
        log_ratio = (shape[entering] - 1) * np.log(entered / length) + np.log(
            shape[entering] / shape[leaving]
        )
        log_ratio -= (shape[leaving] - 1) * np.log(z[leaving] / (slope * length))
        for row, i in enumerate(basis):
            new[i] = remainder if i == leaving else z[i] - tableau[row, entering] * step
            if not (lower[i] < new[i] < upper[i] and z[i] > _FLOOR):
                log_ratio = -np.inf
            elif i != leaving:
                log_ratio += (shape[i] - 1) * np.log(new[i] / z[i])
                # The reverse swap must find the entering unit to be the first that vanishes.
                if z[i] + tableau[row, entering] * z[entering] <= lower[i]:
                    log_ratio = -np.inf
        new[entering] = entered
        accepted = log_ratio > -rng.standard_exponential() and _FLOOR < entered < upper[entering]
        if accepted:
            _choose_basis(matrix, targets, new, new, new_tableau, new_basis, new_basic)
            accepted = (
                new_basic[entering] and not new_basic[leaving] and new_basic[basis].sum() == len(basis) - 1
            )
        if accepted:
            z[:], tableau[:], basis[:], basic[:] = new, new_tableau, new_basis, new_basic
        else:
            new[basis], new[entering] = z[basis], z[entering]
