"""From targets by name to the rows of the constraint matrix."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError, listing
from steelyard.numerics.arrays import Floats, Ints, Mask, sums
from steelyard.numerics.constraints import ConstraintMatrix, Margin
from steelyard.numerics.shape import balance_rows
from steelyard.survey.frame import Frame, names, rows_of, show
from steelyard.survey.labels import match
from steelyard.survey.targets import Targets

MOST_ROWS = 5_000


@dataclass(frozen=True)
class Row:
    """One constraint. Its kind is size, count, total, range, estimate, quantile or shape."""

    kind: str
    variable: str | None
    level: str | None
    low: float
    high: float
    variance: float = 0.0

    @property
    def title(self) -> str:
        if self.kind == "size":
            return "the population size"
        if self.kind in ("count", "quantile"):
            return f"the count of {self.variable} {'= ' * (self.kind == 'count')}{self.level}"
        return f"the total of {self.variable}" + (f" where {self.level}" if self.level else "")

    def __str__(self) -> str:
        return f"{self.title} ({show(self.low)}{f' to {show(self.high)}' if self.low < self.high else ''})"


def check_size(count: int, subject: str) -> None:
    if count > MOST_ROWS:
        raise SteelyardError(
            f"{subject.format(f'{count:,}')}, and the limit is {MOST_ROWS:,}. Merge some levels."
        )


def constraints(
    frame: Frame, targets: Targets, counted: Mask, shape: list[str], design: Floats
) -> tuple[ConstraintMatrix, list[Row]]:
    """The matrix on all the rows of the frame, and what each of its rows means. The size comes first.

    A column in `shape` that the targets have no distribution for takes that of the sample under `design`.
    """
    check_size(sum(map(len, [*targets.counts.values(), *targets.totals_by.values()])), "There are {} targets")
    margins, dense, rows = [], [], []

    def add(kind: str, variable: str | None, level: str | None, target: float, variance: float = 0.0) -> None:
        rows.append(Row(kind, variable, level, target, target, variance))

    if targets.size is not None:
        add("size", None, None, targets.size)
        if targets.counts or targets.totals_by:
            margins.append(Margin(np.zeros(len(frame), np.uint8), 1))
        else:
            dense.append(np.ones(len(frame)))
    for columns, counts in targets.counts.items():
        codes = _codes(frame, columns, counts, counted, counts=True)
        margins.append(Margin(codes, len(counts)))
        for level, count in counts.items():
            add("count", _joined(columns), _joined(level), count)
    for (name, group), totals in targets.totals_by.items():
        codes = _codes(frame, group, totals, counted, counts=False)
        margins.append(Margin(codes, len(totals), frame.numbers(name, counted)))
        for level, total in totals.items():
            add("total", name, f"{group} = {level}", total)
    for name, total in targets.totals.items():
        dense.append(frame.numbers(name, counted))
        error = targets.standard_errors.get(name, 0.0)
        add("estimate" if error else "total", name, None, total, error**2)
    for name, (low, high) in targets.ranges.items():
        dense.append(frame.numbers(name, counted))
        rows.append(Row("range", name, None, low, high))
    for name, known in targets.quantiles.items():
        assert targets.size is not None
        for share, value in known.items():
            dense.append((frame.numbers(name, counted) <= value).astype(float))
            add("quantile", name, f"<= {show(value)}", share * targets.size)
    for name in shape:
        assert targets.size is not None
        if name in targets.shape:
            values = frame.numbers(name, counted)
            points, sizes = np.array(sorted(targets.shape[name].items())).T
        else:
            values = frame.numbers(name, design > 0)
            points, sizes = values[design > 0], design[design > 0]
        balance = balance_rows(values, points, sizes, targets.size, int(counted.sum()))
        for function, knot, variance in zip(balance.rows, balance.knots, balance.variance):
            if not (math.isnan(knot) and name in targets.totals):
                dense.append(function)
                level = "mean" if math.isnan(knot) else f"bend at {knot:.4g}"
                add("shape", name, level, 0.0 if name in targets.shape else math.nan, variance)
    return ConstraintMatrix.from_margins(margins, np.array(dense).reshape(-1, len(frame))), rows


def _joined(key: Any) -> str:
    return " x ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def _codes(frame: Frame, columns: Any, known: Mapping[Any, float], counted: Mask, *, counts: bool) -> Ints:
    """Each row's position among the levels of the targets. Every level must be on both sides."""
    labels = (
        frame.complete(columns, counted)
        if not isinstance(columns, tuple)
        else frame.crossed(names(columns), counted)
    )
    title, keys = repr(_joined(columns)), list(known)
    found = match(labels.levels, keys, title)
    present = np.ones(len(found), bool) if counted.all() else sums(labels.codes, counted, len(found)) > 0

    def shown(levels: Any) -> str:
        return listing(repr(_joined(level)) for level in levels)

    if (stray := present & (found < 0)).any():
        raise SteelyardError(
            f"The column {title} has levels with no target: {shown(labels.levels[i] for i in np.flatnonzero(stray))} "
            f"({rows_of(stray[labels.codes] & counted)}). The targets are for {shown(keys)}. Add the missing "
            "targets, or recode those levels."
        )
    seen, figures = np.zeros(len(keys), bool), np.array(list(known.values()))
    seen[found[present]] = True
    if (empty := ~seen & (figures != 0)).any():
        wanted = listing(f"{_joined(keys[i])!r} ({show(figures[i])})" for i in np.flatnonzero(empty))
        raise SteelyardError(
            f"The targets for {title} have levels with no respondents: {wanted}. Merge each with another level, "
            "in the data and in the targets."
        )
    if counts and (void := seen & (figures == 0)).any():
        raise SteelyardError(
            f"The targets for {title} give a count of 0 to {shown(keys[i] for i in np.flatnonzero(void))}, but there "
            "are respondents there. Correct the target, or give those rows the weight 0."
        )
    return np.maximum(found, 0).astype(np.min_scalar_type(len(keys))).take(labels.codes)
