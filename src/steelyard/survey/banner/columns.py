"""A banner's columns: who is in each, its letter, and which are compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from string import ascii_uppercase
from typing import Literal

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.core.arrays import Mask, cross
from steelyard.numerics.estimands.crossed import Columns
from steelyard.numerics.estimands.domains import Domains
from steelyard.survey.banner.answers import Answers
from steelyard.survey.banner.questions import Question

type Compare = Literal["within", "total", "all"]

TOTAL = "Total"
MOST_COLUMNS = 200


@dataclass(frozen=True)
class Heading:
    """Columns under one heading. Each of the `parts` has no overlap. `sources` are the frame's columns."""

    name: str
    text: str
    labels: Sequence[str]
    parts: Sequence[Domains]
    sources: Sequence[str] = ()

    @classmethod
    def of_answers(cls, name: str, text: str, columns: Sequence[Answers]) -> Heading:
        """A column for each combination of answers that occurs. "Don't know" gets none."""
        real = [
            [each.kind == "answer" and not each.declared for each in column.answers] for column in columns
        ]
        inside = np.logical_and.reduce([column.rows_with(marks) for column, marks in zip(columns, real)])
        if not inside.any():
            raise SteelyardError(t"The banner's column {name:column} has no answer from any respondent.")
        cell, levels = cross(
            [each.index[inside] for each in columns], [len(each.answers) for each in columns]
        )
        labels = [
            ", ".join(column.answers[place].label for column, place in zip(columns, places))
            for places in zip(*levels)
        ]
        codes = np.full(len(inside), cell[0])
        codes[inside] = cell
        return cls(name, text, labels, [Domains(inside, codes, len(labels))], [each.name for each in columns])

    @classmethod
    def of_set(cls, question: Question, text: str) -> Heading:
        """A column for each answer of a multiple-response set. They overlap."""
        rows = [row for row in question.rows if row.kind != "no answer"]
        parts = [Domains(inside.copy(), None, 1) for inside in question.marked(rows).T]
        return cls(
            question.name, text, [row.label for row in rows], parts, [each.name for each in question.columns]
        )


@dataclass(frozen=True)
class Banner:
    """The first heading is the total."""

    headings: Sequence[Heading]
    compare: Compare

    @classmethod
    def of(cls, rows: Mask, headings: Sequence[Heading], compare: Compare) -> Banner:
        if (count := sum(len(each.labels) for each in headings)) > MOST_COLUMNS:
            widest = max(headings, key=lambda each: len(each.labels))
            raise SteelyardError(
                t"The banner would have {count:,} columns, {len(widest.labels):,} of them from {widest.name:column}, "
                t"and the limit is {MOST_COLUMNS}. Put its values in bands, or make several banners."
            )
        return cls([Heading(TOTAL, "", [TOTAL], [Domains(rows, None, 1)]), *headings], compare)

    @cached_property
    def labels(self) -> list[str]:
        return [label for heading in self.headings for label in heading.labels]

    @cached_property
    def under(self) -> list[Heading]:
        """Each column's heading."""
        return [heading for heading in self.headings for _ in heading.labels]

    @cached_property
    def letters(self) -> list[str]:
        """A to Z, then AA, AB and so on. The total has one only if it is compared."""
        letters = [first + second for first in ["", *ascii_uppercase] for second in ascii_uppercase]
        return [*[""] * (self.compare == "within" or len(self.headings) == 1), *letters][: len(self.labels)]

    @cached_property
    def columns(self) -> Columns:
        pairs = [
            (first, second)
            for first, second in combinations(range(len(self.labels)), 2)
            if self.under[first] is self.under[second]
            or self.compare == "all"
            or (self.compare == "total" and not first)
        ]
        first, second = np.array(pairs, np.intp).reshape(-1, 2).T
        return Columns([part for heading in self.headings for part in heading.parts], first, second)
