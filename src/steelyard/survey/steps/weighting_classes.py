"""Forming weighting classes from columns or strata, and merging those with too few respondents."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from steelyard.errors import Message, SteelyardError, listing
from steelyard.numerics.core.arrays import Floats, Ints, Mask, compact, cross, sums
from steelyard.numerics.weighting.response import equal_counts, merge_thin
from steelyard.survey.data import checks
from steelyard.survey.data.frame import Frame, show
from steelyard.survey.data.levels import Coded, occurring
from steelyard.survey.data.sample_data import SampleData
from steelyard.survey.data.status import Status

_NAMED = 5  # the most classes that a message or a merged class's title names


@dataclass(frozen=True)
class ClassNames:
    """What the classes are called, such as "age up to 30, sex F + age up to 30, sex M"."""

    levels: Mapping[str, Sequence[Any]]  # by column, the level of each cell
    members: Sequence[Sequence[int]] | None = None  # the cells of each class, unless each cell is one
    least: int = 1  # the respondents for lack of which cells were merged

    @property
    def merged(self) -> bool:
        return any(len(group) > 1 for group in self.members or ())

    def titles(self, shown: Callable[[str], str] = str) -> list[str]:
        """`shown` gives the words for a column."""
        columns = [shown(name) for name in self.levels]
        words = [
            [f"{column} {level}" for level in levels] for column, levels in zip(columns, self.levels.values())
        ]
        cells = [", ".join(cell) for cell in zip(*words)] or ["all"]
        if self.members is None:
            return cells
        groups = ([cells[cell] for cell in group] for group in self.members)
        return [
            " + ".join(group) if len(group) <= _NAMED else f"{group[0]} + ... + {group[-1]}"
            for group in groups
        ]

    def notes(self, shown: Callable[[str], str] = str) -> tuple[str, ...]:
        """One on any merges."""
        if self.members is None:
            return ()
        joined = [f"[{title}]" for title, group in zip(self.titles(shown), self.members) if len(group) > 1]
        note = t"Classes with {too_few(self.least)} were merged with their neighbours: {listing(joined, _NAMED)}."
        return (Message(note),) if joined else ()


@dataclass(frozen=True)
class StratumNames(ClassNames):
    """`classes` are 2h for stratum h, and 2h + 1 for its certainty units."""

    classes: Sequence[int] = ()
    note: str = ""

    def titles(self, shown: Callable[[str], str] = str) -> list[str]:
        strata = super().titles(shown)
        return [strata[key // 2] + ", certainty units" * (key % 2) for key in self.classes]

    def notes(self, shown: Callable[[str], str] = str) -> tuple[str, ...]:
        return (self.note,)


@dataclass(frozen=True)
class Classes:
    """Each row's weighting class."""

    codes: Ints
    count: int
    names: ClassNames


def of_strata(data: SampleData) -> Classes:
    """A stratum's certainty units are a class of their own, unless they or the others have no respondent."""
    status, columns, certain = data.status, data.columns.strata, data.certain
    stratum, levels, count = np.zeros(len(data.frame), np.intp), {}, 1
    if columns:
        strata = data.frame.crossed(columns, data.weights != 0)
        stratum, levels, count = strata.codes, dict(zip(columns, zip(*strata.levels))), len(strata.levels)

    def has(rows: Mask) -> Mask:
        return sums(stratum, rows, count) > 0

    if (lacking := has(status.lost) & ~has(status.respondent)).any():
        titles = ClassNames(levels).titles()
        raise SteelyardError(
            t"A stratum has no respondents: {listing((titles[i] for i in np.flatnonzero(lacking)), _NAMED)}. Say who "
            t"stands for it: adjust for nonresponse in classes, with `min_respondents` to merge it with its "
            t"neighbour, or leave it to the calibration with `one_step`."
        )
    where = "within each stratum" if columns else "over the whole sample"
    note = (
        f"No nonresponse adjustment was named, so the nonrespondents' weight went to the respondents {where}."
    )
    if not certain.any():
        return Classes(stratum, count, StratumNames(levels, classes=range(0, 2 * count, 2), note=note))
    has_certain_respondent = has(status.respondent & certain)
    apart = has_certain_respondent & has(status.respondent & ~certain)
    present, codes = compact(2 * stratum + (certain & apart[stratum]), 2 * count)
    if apart.any():
        note += " Certainty units were adjusted among themselves."
    if (has(status.lost & certain) & ~has_certain_respondent).any():
        note += " Where no certainty unit responded, the rest of the stratum stands for them."
    return Classes(codes, len(present), StratumNames(levels, classes=present.tolist(), note=note))


def of_columns(
    frame: Frame, by: list[str], classes: int | Mapping[str, int] | None, needed: Mask
) -> dict[str, Coded]:
    """Each column's levels, or its groups of equal count if it is to be cut."""
    if isinstance(classes, Mapping):
        cuts = dict(classes)
        if stray := [name for name in cuts if name not in by]:
            raise SteelyardError(t"`classes` names {listing(stray)}, which `adjust_nonresponse.by` does not.")
    else:
        cuts = {name: classes for name in by if classes is not None and frame.is_numeric(name)}
        if classes is not None and not cuts:
            raise SteelyardError(
                t"`classes` cuts a numeric column, and `adjust_nonresponse.by` names none: "
                t"{listing(by) or 'it is empty'}."
            )
    return {
        name: cut(frame.numbers(name, needed), needed, checks.whole("classes", cuts[name]))
        if name in cuts
        else frame.complete(name, needed)
        for name in by
    }


def cut(values: Floats, sampled: Mask, count: int) -> Coded:
    """A numeric column in groups of equal count, titled by their limits."""
    limits = equal_counts(values, sampled, count)
    ends = [f"{limit:.6g}" if abs(limit) < 1e6 else show(limit) for limit in limits.tolist()]
    titles = [f"over {low} to {high}" for low, high in pairwise(ends)]
    titles = [f"up to {ends[0]}", *titles, f"over {ends[-1]}"] if ends else ["all"]
    return occurring(np.searchsorted(limits, values), titles)


def too_few(least: int) -> str:
    return "no respondents" if least == 1 else f"fewer than {least} respondents"


def crossed(columns: Mapping[str, Coded], status: Status, least: int, may_merge: bool) -> Classes:
    """The combinations of the columns' levels, merged until each has `least` respondents."""
    parts = list(columns.values()) or [Coded(np.zeros(len(status.respondent), np.intp), ["all"])]
    codes, levels = cross([part.codes for part in parts], [len(part.levels) for part in parts])
    count = len(levels[0])
    cells = ClassNames(
        {
            name: [part.levels[index] for index in level.tolist()]
            for name, part, level in zip(columns, parts, levels)
        }
    )
    respondents = sums(codes, status.respondent, count)
    if respondents.min() >= least:
        return Classes(codes, count, cells)

    # A class of only ineligible or weightless rows has nothing to adjust, and is nobody's neighbour.
    live = np.flatnonzero(sums(codes, status.respondent | status.lost, count))
    thin = live[respondents[live] < least]
    if len(thin) and not may_merge:
        titles = cells.titles()
        raise SteelyardError(
            t"A weighting class has no respondents: {listing((titles[i] for i in thin), _NAMED)}. Its weight would "
            t"vanish. Recode the column, cut a numeric one with `classes`, or set `min_respondents` to merge each thin "
            t"class with its neighbour."
        )
    if respondents.sum() < least:
        raise SteelyardError(
            t"There are too few respondents: {show(respondents.sum())}, and a class needs {least}."
        )
    new_class = np.full(count, -1)
    new_class[live] = merge_thin(np.column_stack(levels)[live], respondents[live], least)
    new_class[new_class < 0] = new_class.max() + 1 + np.arange(count - len(live))
    members: list[list[int]] = [[] for _ in range(new_class.max() + 1)]
    for cell, new in enumerate(new_class.tolist()):
        members[new].append(cell)
    return Classes(new_class[codes], len(members), ClassNames(cells.levels, members, least))
