"""Levels of a column: coding them, crossing them, and matching them by name."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError, Text, listing
from steelyard.numerics.core.arrays import WIDEST_SPAN, Ints, compact, cross

_EXACT_INTEGERS = 2**53  # a float holds every whole number up to this


@dataclass(frozen=True)
class Coded:
    """A column as codes into its sorted levels. The level None stands for a missing value, and is last."""

    codes: Ints
    levels: list[Any]


def spelling(level: Any) -> Hashable:
    """What is left of a level when letter case, stray spaces and the type of a number are ignored."""
    if isinstance(level, tuple):
        return tuple(map(spelling, level))
    if level is None:
        return ""
    text = " ".join(str(level).split()).casefold().removesuffix(" 00:00:00")
    try:
        if text.isdigit():
            return int(text)
        number = float(text)
        return number if math.isfinite(number) else text
    except ValueError:
        return {"true": 1, "false": 0}.get(text, text)


def match(levels: Sequence[Any], known: Sequence[Any], what: Text) -> Ints:
    """Each level's position among the known ones, or -1. An exact match comes first, then one by spelling."""
    exact = {level: index for index, level in enumerate(known)}
    found = np.array([exact.get(level, -1) for level in levels], dtype=np.intp)
    if (found >= 0).all():
        return found
    loose: dict[Hashable, list[int]] = {}
    for index, level in enumerate(known):
        loose.setdefault(spelling(level), []).append(index)
    for position in np.flatnonzero(found < 0).tolist():
        candidates = loose.get(spelling(levels[position]), [-1])
        if len(candidates) > 1:
            choices = listing(repr(known[index]) for index in candidates)
            raise SteelyardError(t"The level {levels[position]!r} of {what} could be any of {choices}.")
        found[position] = candidates[0]
    return found


def combine(parts: Sequence[Coded]) -> Coded:
    """The combinations of several columns that occur, with tuples for levels."""
    if len(parts) == 1:
        return Coded(parts[0].codes, [(level,) for level in parts[0].levels])
    cell, codes = cross([part.codes for part in parts], [len(part.levels) for part in parts])
    return Coded(cell, list(zip(*([part.levels[i] for i in code] for part, code in zip(parts, codes)))))


def occurring(codes: Ints, levels: Sequence[Any]) -> Coded:
    """Labels with only the levels that occur."""
    present, codes = compact(codes.astype(np.intp, copy=False), len(levels))
    return Coded(codes, [levels[index] for index in present.tolist()])


def label_numbers(values: np.ndarray) -> Coded:
    """Labels of an array of booleans, integers or floats."""
    if values.dtype.kind == "b":
        return occurring(values, [False, True])
    if values.dtype.kind == "f" and _all_whole(values):
        values = values.astype(np.int64)
    if values.dtype.kind in "iu":
        least = int(values.min())
        span = int(values.max()) - least + 1
        if span < WIDEST_SPAN:
            wide = values if values.dtype.itemsize == 8 else values.astype(np.intp)
            present, codes = compact((wide - least if least else wide).astype(np.intp, copy=False), span)
            return Coded(
                codes, [least + offset for offset in present.tolist()] if least else present.tolist()
            )
    distinct, codes = np.unique(values, return_inverse=True)
    return Coded(codes, float_levels(distinct) if distinct.dtype.kind == "f" else distinct.tolist())


def _all_whole(values: np.ndarray) -> bool:
    return float(np.abs(values).max()) < _EXACT_INTEGERS and bool((values == np.rint(values)).all())


def float_levels(values: np.ndarray) -> list[Any]:
    """Floats as they would be typed: 2.0 is the level 2, a single-precision 0.1 is 0.1, and NaN is missing."""
    if values.dtype.itemsize < 8:
        values = values.astype(str).astype(float)
    return [None if math.isnan(v) else int(v) if v.is_integer() else v for v in values.tolist()]
