"""Toplines and banner tables as results: each question's figures with their bases and letters."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from steelyard import presenters
from steelyard.numerics.core.arrays import Floats, Mask, divide
from steelyard.numerics.estimands.intervals import student
from steelyard.survey.banner.columns import Banner
from steelyard.survey.banner.comparing import Compared
from steelyard.survey.banner.questions import Question
from steelyard.survey.data.table import Table
from steelyard.survey.data.wording import label, rounded
from steelyard.survey.steps.pipeline import Pipeline

SMALL, TOO_SMALL = "*", "**"
_ROUNDING = 1e-9  # of a difference beside its two estimates, and of an effective base
_MOST_PRINTED = 10  # questions


@dataclass(frozen=True)
class Rules:
    """The limits on a column's base: two on the effective one, and one on its respondents."""

    confidence: float
    small_base: float
    least_base: float
    hide_below: int


@dataclass(frozen=True)
class Bases:
    """By column. The effective base is Kish's: (sum of w)^2 / sum of w^2."""

    unweighted: Floats
    weighted: Floats
    effective: Floats

    @classmethod
    def of(cls, banner: Banner, weights: Floats, base: Mask) -> Bases:
        count, size, squares = (banner.columns.members @ (base * each) for each in (1.0, weights, weights**2))
        return cls(count, size, divide(size**2, squares))

    def are_under(self, limit: float) -> Mask:
        return self.effective < limit * (1 - _ROUNDING)

    def flags(self, rules: Rules) -> list[str]:
        marks = np.select(
            [self.are_under(rules.least_base), self.are_under(rules.small_base)], [TOO_SMALL, SMALL], ""
        )
        return marks.tolist()


@dataclass(frozen=True)
class Line:
    """One row of a table. `higher_than` has, for each column, the letters of those that are significantly lower."""

    label: str
    kind: str
    estimate: Floats
    se: Floats
    higher_than: list[str]
    bases: Bases
    differences: Floats  # each pair's estimate, standard error and limits, or NaN if it is not tested
    significant: Mask

    @property
    def title(self) -> str:
        is_plain = self.kind != "net" or re.search(r"(?i)\bnet\b", self.label)
        return self.label if is_plain else f"Net: {self.label}"


def lines(
    question: Question,
    rows: Sequence[tuple[str, str]],
    found: Compared,
    bases: Bases,
    banner: Banner,
    rules: Rules,
) -> Iterator[Line]:
    """`rows` are the labels and kinds of the outcomes. A question is not tested against the columns that it defines."""
    first, second = banner.columns.first, banner.columns.second
    own = {column.name for column in question.columns}
    hidden = bases.unweighted < max(rules.hide_below, 1)
    untested = hidden | bases.are_under(rules.least_base)
    untested |= [len(own) == 1 and not own.isdisjoint(heading.sources) for heading in banner.under]
    estimate, se = (np.where(hidden, np.nan, each) for each in (found.estimate, found.se))
    value, spread = found.difference, found.spread
    differences = np.where(
        untested[first] | untested[second],
        np.nan,
        [value, spread.se, value + spread.below, value + spread.above],
    )
    least = _ROUNDING * (np.abs(estimate[:, first]) + np.abs(estimate[:, second]))
    beaten: list[dict[int, list[int]]] = [{} for _ in rows]
    # The robust limits lean with a share's skewness, and where a respondent or two gave an answer they can miss 0.
    significant = (differences[2] > least) | (differences[3] < -least)
    significant &= np.abs(value) >= student(spread.df, rules.confidence) * spread.se
    for row, pair in np.argwhere(significant).tolist():
        high, low = (first[pair], second[pair]) if value[row, pair] > 0 else (second[pair], first[pair])
        beaten[row].setdefault(high, []).append(low)
    gap = " " * (len(banner.letters[-1]) > 1)
    for row, (text, kind) in enumerate(rows):
        letters = [
            gap.join(banner.letters[low] for low in sorted(beaten[row].get(column, ())))
            for column in range(len(hidden))
        ]
        yield Line(text, kind, estimate[row], se[row], letters, bases, differences[:, row], significant[row])


@dataclass(frozen=True)
class Crosstab:
    """One question's table. `base` says in words who is in it."""

    name: str
    text: str
    base: str
    lines: Sequence[Line]
    notes: Sequence[str]

    @property
    def bases(self) -> Bases:
        """Those of its shares, or of its mean if it has none."""
        return self.lines[0].bases


class BannerTables(Table):
    """One row for each question, answer and column. `notes` say what was left out or pooled, and why.

    `estimate` is a share from 0 to 1, or a mean. `higher_than` holds the significance letters, and `flag` is * for a
    small base and ** for one that is too small to test.
    """

    def __init__(
        self,
        crosstabs: Sequence[Crosstab],
        *,
        banner: Banner,
        rules: Rules,
        pipeline: Pipeline,
        method: str,
        title: str,
        notes: Sequence[str],
        caveats: Sequence[str],
    ) -> None:
        self.crosstabs, self.layout, self.rules, self.pipeline = crosstabs, banner, rules, pipeline
        self.method, self.title, self.caveats, self.notes = method, title, caveats, [*notes, *caveats]
        every = [line for table in crosstabs for line in table.lines]
        flags = {
            id(line.bases): line.bases.flags(rules)
            for table in crosstabs
            for line in (table.lines[0], table.lines[-1])
        }
        super().__init__(
            self._subjects(len(banner.labels))
            | {
                "banner": [heading.name for heading in banner.under] * len(every),
                "column": banner.labels * len(every),
                "letter": banner.letters * len(every),
                "estimate": np.concatenate([line.estimate for line in every]),
                "se": np.concatenate([line.se for line in every]),
                "higher_than": [letters for line in every for letters in line.higher_than],
                "n": np.concatenate([line.bases.unweighted for line in every]).astype(int),
                "weighted_base": np.concatenate([line.bases.weighted for line in every]),
                "effective_base": np.concatenate([line.bases.effective for line in every]),
                "flag": [flag for line in every for flag in flags[id(line.bases)]],
            }
        )

    def _subjects(self, times: int) -> dict[str, Any]:
        subjects = [(table.name, line.label, line.kind) for table in self.crosstabs for line in table.lines]
        return {
            name: [each[place] for each in subjects for _ in range(times)]
            for place, name in enumerate(("question", "answer", "kind"))
        }

    def differences(self) -> Table:
        """The comparisons behind the letters: the first column less the second, with NaN where there was no test."""
        every, pairs = [line for table in self.crosstabs for line in table.lines], self.layout.columns
        letters = {
            name: [self.layout.letters[column] for column in columns] * len(every)
            for name, columns in (("first", pairs.first), ("second", pairs.second))
        }
        figures = dict(
            zip(("estimate", "se", "lower", "upper"), np.hstack([line.differences for line in every]))
        )
        significant = np.concatenate([line.significant for line in every])
        return Table(self._subjects(len(pairs.first)) | letters | figures | {"significant": significant})

    def to_excel(self, path: str | PathLike[str], *, title: str | None = None) -> None:
        """Write a workbook for readers: the contents and the method, the topline, and any banner tables."""
        presenters.banner_workbook(self, path, title)

    def to_text(self, most: int | None = None) -> str:
        """The first `most` questions, each as a grid."""
        shown = [self._grid(table) for table in self.crosstabs[:most]]
        if more := len(self.crosstabs) - len(shown):
            shown.append(f"{more:,} more questions: see to_text() or to_excel().")
        return "\n\n".join(shown)

    def _grid(self, table: Crosstab) -> str:
        def figure(line: Line, column: int) -> str:
            if np.isnan(value := line.estimate[column]):
                return "-"
            return f"{rounded(value) if line.kind == 'mean' else f'{value:z4.0%}'} {line.higher_than[column]}"

        grid = {"": [*(label(line.title, 40) for line in table.lines), "Unweighted base"]}
        for column, flag in enumerate(table.bases.flags(self.rules)):
            name = f"{self.layout.letters[column]} {label(self.layout.labels[column], 20)}".strip()
            cells = [figure(line, column) for line in table.lines]
            grid[name] = [*cells, f"{table.bases.unweighted[column]:4,.0f}{flag}"]
        return f"{label(table.text, 400)}\nBase: {label(table.base, 400)}\n{Table(grid).to_text()}"

    def __repr__(self) -> str:
        return self.to_text(_MOST_PRINTED)
