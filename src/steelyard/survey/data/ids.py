"""The ids of units in two files, and which of them are the same."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError, Text, listing
from steelyard.numerics.core.arrays import Ints, Mask
from steelyard.survey.data.frame import Frame, rows_of
from steelyard.survey.data.levels import combine, spelling

WAVES = ("the earlier wave", "the later wave")
_LONG_NUMERALS = range(16, 300)  # the digits of whole numbers that a float holds, but not exactly
_EXACT_INTEGERS = 2**53  # a float holds every whole number up to this


class WaveError(SteelyardError):
    """A fault in the rows of one sample: 0 for the earlier wave's, and 1 for the later's."""

    def __init__(self, message: Text, wave: int = 0) -> None:
        super().__init__(message)
        self.wave = wave


@dataclass(frozen=True)
class Ids:
    """Each row's code among the `levels`, or -1 where it is blank. `where` names the file, as in a sentence."""

    codes: Ints
    levels: list[Any]
    columns: Sequence[str]
    where: str

    @classmethod
    def read(cls, frame: Frame, columns: Sequence[str], needed: Mask | bool, where: str) -> Ids:
        parts, blank = [], np.zeros(len(frame), bool)
        for name in columns:
            try:
                parts.append(coded := frame.coded(name))
            except SteelyardError as error:
                raise SteelyardError(t"In {where}: {error}") from None
            empty = frame.blank(name)
            if "" in coded.levels or any(map(str.isspace, _texts(coded.levels))):
                spaces = [isinstance(level, str) and not level.strip() for level in coded.levels]
                empty = empty | np.array(spaces)[coded.codes]
            if (empty & needed).any():
                raise WaveError(
                    t"In {where}, the id {name:column} is blank in {rows_of(empty & needed)}. Every unit needs one, "
                    t"even if it is in one wave only.",
                    WAVES.index(where),
                )
            blank |= empty
        coded = parts[0] if len(parts) == 1 else combine(parts)
        return cls(np.where(blank, -1, coded.codes), coded.levels, columns, where)

    def places_in(self, other: Ids) -> Ints:
        """By level: its code in the other file, or -1."""
        place = same_levels(self.levels, other.levels, (self.where, other.where), "id")
        self._check_digits(other)
        other._check_digits(self)
        return place

    def _check_digits(self, other: Ids) -> None:
        """Long ids that went through a float, as in a spreadsheet, have lost their last digits."""
        if len(self.columns) > 1 or not (own := _long_numbers(self.levels)):
            return
        rounded = {int(float(level)) for level in _long_numbers(other.levels) if int(float(level)) != level}
        if all(int(float(level)) == level for level in own) and (lost := rounded.intersection(own)):
            raise SteelyardError(
                t"The ids in {self.columns[0]:column} of {self.where} have lost their last digits, as in {min(lost)}. "
                t"They are too long for a floating-point number. Read them as text."
            )


def _texts(levels: list[Any]) -> list[str]:
    return [level for level in levels if isinstance(level, str)]


def _long_numbers(levels: list[Any]) -> list[int]:
    numbers = [level for level in levels if type(level) is int and level >= _EXACT_INTEGERS]
    numerals = (int(text) for text in _texts(levels) if len(text) in _LONG_NUMERALS and text.isdecimal())
    return numbers + [number for number in numerals if number >= _EXACT_INTEGERS]


def same_levels(first: Sequence[Any], second: Sequence[Any], where: tuple[str, str], what: str) -> Ints:
    """For each of the first levels, the position of its match among the second, or -1. No two have the same match.

    Those without an exact match go by their spelling, so that 7 is "007". But a file that has both "7" and "007"
    tells them apart: they then match exactly, or are refused if the other file's type cannot tell.
    """
    if all(type(levels[0]) is type(levels[-1]) is int for levels in (first, second)):
        own, known = np.array(first), np.array(second)
        if own.dtype.kind == known.dtype.kind == "i":
            order = np.argsort(known, kind="stable")
            place = order.take(np.searchsorted(known, own, sorter=order), mode="clip")
            return np.where(known[place] == own, place, -1)
    exact = dict(zip(second, range(len(second))))
    place = np.fromiter(map(exact.get, first, repeat(-1), strict=False), np.intp, len(first))
    left = np.ones(len(second), bool)
    left[place[place >= 0]] = False
    spelled = {spelling(second[index]): index for index in np.flatnonzero(left).tolist()}
    unmatched = np.flatnonzero(place < 0).tolist() if spelled else []
    loose = {index: key for index in unmatched if (key := spelling(first[index])) in spelled}
    counts = [Counter(map(spelling, levels)) for levels in (first, second)] if loose else []
    for index, key in loose.items():
        if counts[0][key] == counts[1][key] == 1:
            place[index] = spelled[key]
        elif _types(first[index]) != _types(second[spelled[key]]):
            side = int(counts[1][key] > 1)
            alike = listing(repr(level) for level in (first, second)[side] if spelling(level) == key)
            raise SteelyardError(
                t"The {what} {(second[spelled[key]], first[index])[side]!r} of {where[1 - side]} could be any of "
                t"{alike} in {where[side]}. Give them the same type in both."
            )
    return place


def _types(level: Any) -> list[type]:
    return [type(part) for part in (level if isinstance(level, tuple) else [level])]
