"""From a column's answers, or those of a set of columns, to the rows of a table and their base."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Literal

import numpy as np

from steelyard.errors import SteelyardError, unknown
from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.survey.banner.answers import Answer, Answers
from steelyard.survey.banner.comparing import Outcomes
from steelyard.survey.data.frame import names, rows_of
from steelyard.survey.data.levels import spelling
from steelyard.survey.data.wording import series

type DontKnow = Literal["declared", "show", "skip"]

_YES = re.compile(r"1|true|y|yes|selected|checked|mentioned|chosen|ja|oui|s[ií]|sim", re.IGNORECASE)
_NO = re.compile(
    r"0|false|n|no|no to:.*|(?:not |un)(?:selected|checked|mentioned|chosen)|nein|non|não|ne[ej]",
    re.IGNORECASE,
)
_END_OF_STEM = re.compile(
    r".*(?:[?:.]\s+|\s[-–—]\s+|\[)", re.DOTALL
)  # of a question, before each item's own words


@dataclass(frozen=True)
class Row:
    """`marks` has, for each of the question's columns, which of its answers count in this row."""

    label: str
    kind: Literal["answer", "no answer", "net", "mean"]
    marks: Mapping[str, Mask]
    codes: tuple[Any, ...] = ()  # by which a net can name it, as by its label


@dataclass(frozen=True)
class Question:
    """`base` is that of the shares. `scores` are what the mean is of, with NaN where a row is not in its base."""

    name: str
    text: str
    columns: Sequence[Answers]
    rows: Sequence[Row]
    base: Mask
    scores: Floats | None = None
    left_out: Sequence[str] = ()  # in words, the answers that are not in the base
    notes: Sequence[str] = ()

    def marked(self, rows: Sequence[Row]) -> Mask:
        """The frame's rows by these."""
        found = np.zeros((len(self.base), len(rows)), bool)
        for column in self.columns:
            places = [place for place, row in enumerate(rows) if column.name in row.marks]
            if places:
                marks = column.rows_with(
                    np.column_stack([rows[place].marks[column.name] for place in places])
                )
                found[:, slice(None) if len(places) == len(rows) else places] |= marks
        return found & self.base[:, None]

    def outcomes(self) -> Iterator[Outcomes]:
        """The shares, and then any mean."""
        if self.rows:
            sources = [next(iter(row.marks)) for row in self.rows]
            yield Outcomes(self.marked(self.rows), self.base, sources)
        if self.scores is not None:
            yield Outcomes(
                np.nan_to_num(self.scores)[:, None], ~np.isnan(self.scores), [self.name], is_share=False
            )

    def with_net(self, label: str, members: Any) -> Question:
        """With a row for those who gave any of some answers, each named by its label or its code."""
        rows = [row for row in self.rows if row.kind != "net"]
        by_label = {spelling(row.label): row for row in rows}
        by_code = {spelling(code): row for row in rows for code in row.codes}
        if not (wanted := names(members)):
            raise SteelyardError(t"The net {label!r} of {self.name:column} has no answers.")
        # Labels can be numbers themselves, so the answers are taken together: as labels, unless only codes fit.
        known = by_label if all(spelling(each) in by_label for each in wanted) else by_label | by_code
        marks: dict[str, Mask] = {}
        for each in wanted:
            if spelling(each) not in known:
                raise unknown(
                    t"answer to {self.name:column} in the net {label!r}:", each, [r.label for r in rows]
                )
            marks |= {name: marks.get(name, False) | own for name, own in known[spelling(each)].marks.items()}
        return replace(self, rows=[*self.rows, Row(str(label), "net", marks)])


def _is_in_base(answer: Answer, dont_know: DontKnow) -> bool:
    if answer.kind == "no answer":
        return dont_know == "show" or (dont_know == "declared" and not answer.declared)
    return answer.kind != "not asked" and not answer.declared


def _based(columns: Sequence[Answers], dont_know: DontKnow) -> tuple[Mask, list[str]]:
    """The rows with an answer in any column, and the labels of the codes that do not count as one."""
    base = np.logical_or.reduce(
        [c.rows_with([_is_in_base(a, dont_know) for a in c.answers]) for c in columns]
    )
    left_out = (
        f"“{answer.label}”"
        for column in columns
        for answer, count in zip(column.answers, column.counts)
        if count and not _is_in_base(answer, dont_know)
    )
    return base, list(dict.fromkeys(left_out))


def _rows(found: Answers, dont_know: DontKnow) -> list[Row]:
    places = np.arange(len(found.answers))
    return [
        Row(
            each.label,
            "answer" if each.kind == "answer" else "no answer",
            {found.name: places == place},
            (each.code,),
        )
        for place, each in enumerate(found.answers)
        if each.kind != "amount" and _is_in_base(each, dont_know)
    ]


def single(found: Answers, text: str, dont_know: DontKnow, *, with_mean: bool) -> Question:
    """A question with one answer a respondent. One of amounts has a mean, and rows only for its other codes."""
    rows, scores = _rows(found, dont_know), found.amounts
    if scores is None and with_mean:
        scores = _scores(found)
    notes = []
    if scores is not None:
        if np.isinf(scores).any():
            raise SteelyardError(
                t"The column {found.name:column} is infinite in {rows_of(np.isinf(scores))}. Correct it."
            )
        if apart := [row.label for row in rows if found.amounts is not None or row.kind != "answer"]:
            notes.append(f"The mean leaves out {series(apart)}.")
    base, left_out = _based([found], dont_know)
    return Question(found.name, text, [found], rows, base, scores, left_out, notes)


def _scores(found: Answers) -> Floats:
    """The codes of the answers."""
    counted = [answer.kind == "answer" and not answer.declared for answer in found.answers]
    for answer, counts in zip(found.answers, counted):
        if counts and answer.number is None:
            raise SteelyardError(
                t"{found.name:column} has no mean, since its answer {answer.label!r} has no number. "
                t"Give its answers codes, or take it out of `banner.means`."
            )
    numbers = [answer.number if counts else None for answer, counts in zip(found.answers, counted)]
    return np.array([*numbers, None], float)[found.index]


def multiple(
    name: str,
    text: str,
    columns: Sequence[Answers],
    texts: Mapping[str, str],
    counted: Any,
    dont_know: DontKnow,
) -> Question:
    """A set with a yes-or-no column for each answer, or with columns for the first mention, the second and so on."""
    base, left_out = _based(columns, dont_know)
    notes = ["Respondents could give several answers, so the shares need not add up to 100%."]
    stem, items = _stem([" ".join(texts.get(column.name, "").split()) for column in columns])
    if (yes := _yeses(columns, counted)) is not None:
        rows = []
        for column, marks, item in zip(columns, yes, items):
            own = [
                each.label
                for each, mark in zip(column.answers, marks)
                if mark and not _YES.fullmatch(each.label)
            ]
            rows.append(
                Row(
                    item or "".join(own[:1]) or str(column.name),
                    "answer",
                    {column.name: marks},
                    (column.name,),
                )
            )
        if base.any() and all(c.rows_with(marks).sum() == c.counts.sum() for c, marks in zip(columns, yes)):
            notes.append(
                "The data mark only what was chosen, so those who chose nothing are not in the base."
            )
    else:
        merged: dict[Any, Row] = {}
        for row in (row for column in columns for row in _rows(column, dont_know)):
            earlier = merged.get(spelling(row.label), row)
            merged[spelling(row.label)] = replace(earlier, marks={**earlier.marks, **row.marks})
        rows = sorted(merged.values(), key=lambda row: row.kind != "answer")
    return Question(name, text or stem or str(name), columns, rows, base, None, left_out, notes)


def _yeses(columns: Sequence[Answers], counted: Any) -> list[Mask] | None:
    """For each column, which of its answers says yes. None if the columns are mentions."""

    def marks(says_yes: Any) -> list[Mask]:
        return [
            np.array([a.kind == "answer" and bool(says_yes(a)) for a in c.answers], bool) for c in columns
        ]

    if counted is not None:
        return marks(lambda answer: spelling(answer.code) == spelling(counted))
    others = marks(lambda answer: not (answer.declared or _NO.fullmatch(answer.label)))
    if all(each.sum() <= 1 for each in others):
        return others
    real = [a for column in columns for a in column.answers if a.kind == "answer" and not a.declared]
    if {a.number for a in real} <= {0, 1} or ({a.label for a in real} <= {"1", "2"}):
        return marks(lambda answer: answer.number == 1)
    if any(_YES.fullmatch(a.label) and not a.label.isdigit() for a in real):
        return marks(lambda answer: _YES.fullmatch(answer.label))
    return None


def _stem(texts: list[str]) -> tuple[str, list[str]]:
    """The question with which all the labels start, and what is left of each."""
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts))
    found = _END_OF_STEM.match("".join(letters[0] for letters in shared))
    if not found:
        return "", texts
    closing = "]" * found[0].endswith("[")
    return found[0].rstrip(" -–—:["), [text[found.end() :].removesuffix(closing) for text in texts]


def described_base(question: Question, rows: Mask, earlier: Sequence[Question], where: str) -> str:
    """Who is in the base. If those are just the respondents with certain answers to an earlier question, it says so."""
    base, everyone = question.base, int(rows.sum())
    if (count := int(base.sum())) == everyone:
        return f"all respondents{where}"
    asked = np.logical_or.reduce(
        [c.rows_with([a.kind != "not asked" for a in c.answers]) for c in question.columns]
    )
    who = "all respondents" if asked.sum() == everyone else "those who were asked and answered"
    for other in reversed(earlier) if asked.sum() < everyone else ():
        column = other.columns[0]
        if len(other.columns) == 1 and column.amounts is None and (column.index[asked] >= 0).all():
            having = np.bincount(column.index[asked], minlength=len(column.answers)) > 0
            if column.counts[having].sum() == asked.sum():
                labels = [answer.label for answer, has in zip(column.answers, having) if has]
                everyone_asked = having.sum() == np.count_nonzero(column.counts)
                who = f"those who answered {'' if everyone_asked else _any_of(labels) + ' at '}{other.name}"
                break
    but = f", leaving out {series(question.left_out)}" * bool(question.left_out)
    return f"{who}{where}{but} ({count:,} of {everyone:,})"


def _any_of(labels: Sequence[str], most: int = 6) -> str:
    return (
        " or ".join(f"“{label}”" for label in labels)
        if len(labels) <= most
        else f"in one of {len(labels)} ways"
    )
