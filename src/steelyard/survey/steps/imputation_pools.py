"""Which donors and which predictors serve each blank.

A blank gets the best model that its own predictors allow, in the narrowest class that has enough donors. A class is
widened by leaving out its last column, and in the end is the whole sample. Failing that, the next model is tried, and
the last has no predictors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.errors import SteelyardError, listing
from steelyard.numerics.core.arrays import Floats, Ints, Mask, compact, cross, per, sums
from steelyard.numerics.weighting.imputation import Pool
from steelyard.survey.data.frame import Frame, rows_of
from steelyard.survey.data.wording import Labels, named
from steelyard.survey.steps.pipeline import Pipeline

MOST_TERMS = 50  # of a regression, whose cost in each class is their square
MOST_PATTERNS = 64  # of blanks among the predictors, each of which has its own model
FEWEST_DONORS = 2  # one donor shows no variance
_DONORS_A_PREDICTOR = 2  # that a regression needs beyond those of a mean


@dataclass(frozen=True)
class Source:
    """A pool with the columns behind it. `levels` has each class's level in each column of `by`."""

    pool: Pool
    using: Sequence[str]
    by: Sequence[str]
    levels: Sequence[tuple]

    def titles(self, labels: Labels | None = None) -> list[str]:
        names = [named(name, labels) for name in self.by]
        return [
            ", ".join(f"{name} {level}" for name, level in zip(names, cell)) or "all" for cell in self.levels
        ]


@dataclass(frozen=True)
class Search:
    """`order` lists the rows, if the donors and recipients are to be in another order than the frame's."""

    pipeline: Pipeline
    weights: Floats
    by: Sequence[str]
    least: int
    order: Ints | None = None

    @cached_property
    def _frame(self) -> Frame:
        return self.pipeline.frame

    def _rows(self, mask: Mask) -> Ints:
        return np.flatnonzero(mask) if self.order is None else self.order[mask.take(self.order)]

    def sources(
        self, y: Sequence[str], using: Sequence[str], blank: Mask, *, is_ratio: bool
    ) -> Iterator[Source]:
        """For the rows that are `blank` in any of `y`. Ratios take the first of `using` that a row has."""
        reported = self.pipeline.data.status.respondent & ~blank & (self.weights > 0)
        has, waiting = {name: self._has(name, is_ratio) for name in using}, blank.copy()
        for model in [*([[name] for name in using] if is_ratio else _patterns(has, blank)), []]:
            donors, able = reported, waiting
            for name in model:
                donors, able = (
                    donors & has[name] & ~self.pipeline.imputed.get(name, np.False_),
                    able & has[name],
                )
            for depth in reversed(range(len(self.by) + 1)):
                if (able := able & waiting).any() and (
                    source := self._source(model, self.by[:depth], donors, able, is_ratio and bool(model))
                ):
                    waiting[source.pool.recipients] = False
                    yield source
        if waiting.any():
            raise SteelyardError(
                t"Cannot impute {listing(map(repr, y))}: that takes {FEWEST_DONORS} respondents with "
                t"{'a value' if len(y) == 1 else 'all those values'}, and the sample has {int(reported.sum())}."
            )

    def _has(self, name: str, is_ratio: bool) -> Mask:
        """A ratio to a negative value means nothing, so that counts as a blank."""
        present = ~blanks(self._frame, name, self.pipeline.data.status.respondent)
        return present & (self._frame.values(name) >= 0) if is_ratio else present

    def _source(
        self, model: Sequence[str], by: Sequence[str], donors: Mask, able: Mask, is_ratio: bool
    ) -> Source | None:
        """The classes that have both recipients and enough donors."""
        frame, parts = self._frame, [self._frame.coded(name) for name in by]
        classes, levels = np.zeros(len(able), np.intp), list[Ints]()
        if parts:
            classes, levels = cross([part.codes for part in parts], [len(part.levels) for part in parts])
        count = len(levels[0]) if parts else 1
        terms = self._terms(model, donors)
        least = (self.least if by else FEWEST_DONORS) + _DONORS_A_PREDICTOR * len(terms) * (not is_ratio)
        counted = donors & (frame.values(model[0]) > 0) if is_ratio else donors
        served = (sums(classes, counted, count) >= least) & (sums(classes, able, count) > 0)
        for part, level in zip(parts, levels):
            if part.levels[-1] is None:  # a blank is no class
                served &= level != len(part.levels) - 1
        if not served.any():
            return None
        inside = served.take(classes)
        giving, taking = self._rows(donors & inside), self._rows(able & inside)
        rows = np.concatenate([giving, taking])
        present, codes = compact(classes.take(rows), count)
        x = [
            frame.values(name).take(rows) if level is None else frame.coded(name).codes.take(rows) == level
            for name, level in terms
        ]
        names = [name if level is None else "" for name, level in terms]
        pool = Pool(
            giving, taking, codes, len(present), np.array(x, float).reshape(-1, len(rows)), names, is_ratio
        )
        cells = zip(*([part.levels[i] for i in level[present]] for part, level in zip(parts, levels)))
        return Source(pool, model, by, list(cells) or [()])

    def _terms(self, model: Sequence[str], donors: Mask) -> list[tuple[str, int | None]]:
        """Each numeric column, and the donors' levels of each other column but for the first."""
        terms: list[tuple[str, int | None]] = []
        for name in model:
            if self._frame.is_numeric(name):
                terms.append((name, None))
            else:
                seen = np.flatnonzero(sums(self._frame.coded(name).codes, donors, 0))
                terms += [(name, level) for level in seen[1:].tolist()]
        if len(terms) > MOST_TERMS:
            raise SteelyardError(
                t"The model on {listing(model)} has {len(terms):,} terms, and the limit is {MOST_TERMS}. "
                t"Name a column of many levels in `impute.by`."
            )
        return terms


def blanks(frame: Frame, name: str, needed: Mask) -> Mask:
    if not frame.is_numeric(name):
        return frame.blank(name)
    values = frame.values(name)
    if (infinite := np.isinf(values) & needed).any():
        raise SteelyardError(t"The column {name:column} is infinite in {rows_of(infinite)}. Correct it.")
    return np.isnan(values)


def _patterns(has: dict[str, Mask], blank: Mask) -> list[list[str]]:
    """The sets of predictors that the blank rows have, with the fullest first."""
    if not has:
        return []
    held = [present[blank].astype(np.intp) for present in has.values()]
    pattern = cross(held, [2] * len(has))[0]
    found = [
        [name for name, kept in zip(has, row) if kept] for row in zip(*(per(pattern, each) for each in held))
    ]
    if len(found) > MOST_PATTERNS:
        raise SteelyardError(
            t"The blanks in {listing(has)} come in {len(found):,} patterns, and the limit is {MOST_PATTERNS}. "
            t"Impute those columns first, or use fewer."
        )
    return sorted(filter(None, found), key=len, reverse=True)
