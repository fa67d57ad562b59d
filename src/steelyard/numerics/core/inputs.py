"""Checks of the arrays, counts and seeds that users give."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from steelyard.errors import Option, SteelyardError, listing
from steelyard.numerics.core.arrays import Floats

type Seed = int | np.random.Generator | None
_MOST_VALUES = 10**9  # 8 GB of draws


def numbers(name: str, given: Any, *, infinite: bool = False) -> Floats:
    """An array of real numbers, none missing. A sparse matrix is filled in."""
    try:
        values = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
        values = values.astype(float, casting="unsafe" if values.dtype == object else "same_kind", copy=False)
    except TypeError, ValueError:
        raise SteelyardError(t"`{name}` must hold only real numbers, in rows of equal length.") from None
    bad = np.isnan(values) if infinite else ~np.isfinite(values)
    if bad.any():
        places = [
            tuple(place) if len(place) > 1 else place[0] for place in np.argwhere(np.atleast_1d(bad)).tolist()
        ]
        kind = "missing" if infinite else "missing or infinite"
        raise SteelyardError(
            t"`{name}` is {kind} at {listing(places)}, counting from 0. Give a number there."
        )
    return values


def vector(name: str, given: Any) -> Floats:
    values = numbers(name, given)
    if values.ndim != 1 or not len(values):
        raise SteelyardError(t"`{name}` must be a list of at least one number, but has shape {values.shape}.")
    return values


def positive(name: str, given: Any) -> Floats:
    values = vector(name, given)
    if values.min() <= 0:
        raise SteelyardError(
            t"`{name}` must be positive, but is not at {listing(np.flatnonzero(values <= 0))}, counting from 0 "
            t"(the least is {values.min():g}). Leave those out."
        )
    return values


def whole(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        limit = f"{least} or more" if most == math.inf else f"from {least} to {most:,}"
        raise SteelyardError(t"{Option(name)} is {value!r}. It must be a whole number, {limit}.")
    return int(value)


def check_count(name: str, count: Any, width: int = 0) -> None:
    """Refuse what is not a count, or is too many rows of this width to hold."""
    if whole(name, count, 0) * width > _MOST_VALUES:
        raise SteelyardError(
            t"{count:,} draws of {width:,} values each are over the limit of {_MOST_VALUES:,} values. "
            t"Ask for a smaller `{name}` several times."
        )


def generator(rng: Seed) -> np.random.Generator:
    """A generator from a seed, from anything else that NumPy takes for one, or from None (fresh randomness)."""
    try:
        return np.random.default_rng(rng)
    except TypeError, ValueError:
        return np.random.default_rng(seed(rng))  # which says what is wrong with it


def seed(rng: Any) -> int:
    """One seed for a whole job, from a seed, a NumPy generator or None (fresh randomness)."""
    if rng is None or isinstance(rng, np.random.Generator):
        return int(np.random.default_rng(rng).integers(2**63))
    return whole("rng", rng, 0)
