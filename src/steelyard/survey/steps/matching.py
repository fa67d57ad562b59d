"""From targets by name to the rows of the constraint matrix."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError, listing
from steelyard.numerics.core.arrays import Floats, Ints, Mask, sums
from steelyard.numerics.core.constraints import ConstraintMatrix, Margin
from steelyard.numerics.weighting.shape import balance_rows
from steelyard.survey.data.frame import Frame, names, rows_of, show
from steelyard.survey.data.levels import match
from steelyard.survey.data.targets import Targets

MOST_ROWS = 5_000
# A column further from 0 than this many times its range, such as a date, is almost a multiple of the count.
_FAR_FROM_ZERO = 100


@dataclass(frozen=True)
class Constraint:
    """One constraint. Its kind is size, count, total, range, estimate, quantile or shape.

    The matrix holds the column less its `centre`, which the count in the row `anchor` makes up for.
    """

    kind: str
    variable: str | None
    level: str | None
    low: float
    high: float
    variance: float = 0.0
    centre: float = 0.0
    anchor: int = 0

    @property
    def title(self) -> str:
        if self.kind == "size":
            return "the population size"
        if self.kind in ("count", "quantile"):
            return f"the count of {self.variable} {'= ' * (self.kind == 'count')}{self.level}"
        return f"the total of {self.variable}" + (f" where {self.level}" if self.level else "")

    def __str__(self) -> str:
        return f"{self.title} ({show(self.low)}{f' to {show(self.high)}' if self.low < self.high else ''})"


def uncentred(constraints: Sequence[Constraint], totals: Floats) -> Floats:
    """The totals of the columns themselves, from those of the matrix."""
    return totals + [
        constraint.centre * totals[constraint.anchor] if constraint.centre else 0
        for constraint in constraints
    ]


def centred_targets(constraints: Sequence[Constraint]) -> Floats:
    """The lower and the upper targets of the matrix's rows."""
    shifts = [
        constraint.centre * constraints[constraint.anchor].low if constraint.centre else 0
        for constraint in constraints
    ]
    return np.array(
        [(constraint.low - shift, constraint.high - shift) for constraint, shift in zip(constraints, shifts)]
    ).T


def _centre(values: Floats) -> float:
    """What to take from a column so that rounding cannot blur it with the count. For most columns it is 0."""
    for part in (values[:16], values):  # the first few values usually settle it
        if not len(part) or np.abs(part).min() <= _FAR_FROM_ZERO * np.ptp(part):
            return 0.0
    return float(values.min() + values.max()) / 2 if np.ptp(values) else 0.0


def check_size(count: int, subject: str) -> None:
    if count > MOST_ROWS:
        raise SteelyardError(
            t"{subject.format(f'{count:,}')}, and the limit is {MOST_ROWS:,}. Merge some levels."
        )


def match_targets(
    frame: Frame, targets: Targets, counted: Mask, shape: list[str], design: Floats, *, tight: bool = False
) -> tuple[ConstraintMatrix, list[Constraint]]:
    """The matrix on all the rows of the frame, and what each of its rows means. The size comes first.

    A column in `shape` that the targets have no distribution for takes that of the sample under `design`.
    """
    check_size(sum(map(len, [*targets.counts.values(), *targets.totals_by.values()])), "There are {} targets")
    margins, dense, constraints = [], [], []

    def add(kind: str, variable: str | None, level: str | None, target: float, variance: float = 0.0) -> None:
        constraints.append(Constraint(kind, variable, level, target, target, variance))

    def add_column(name: str, constraint: Constraint) -> None:
        values = frame.numbers(name, counted)
        middle = _centre(values if counted.all() else values[counted]) if targets.size else 0.0
        dense.append(np.nan_to_num(frame.values(name) - middle, posinf=0, neginf=0) if middle else values)
        constraints.append(replace(constraint, centre=middle))

    counts_at: dict[Any, tuple[int, Ints]] = {}
    if targets.size is not None:
        add("size", None, None, targets.size)
        if targets.counts or targets.totals_by:
            margins.append(Margin(np.zeros(len(frame), np.uint8), 1))
        else:
            dense.append(np.ones(len(frame)))
    for columns, counts in targets.counts.items():
        codes = level_codes(frame, columns, counts, counted, counts=True)
        margins.append(Margin(codes, len(counts)))
        counts_at[columns] = len(constraints), codes
        for level, count in counts.items():
            add("count", _joined(columns), _joined(level), count)
    for (name, group), totals in targets.totals_by.items():
        codes = level_codes(frame, group, totals, counted, counts=False)
        values = frame.numbers(name, counted)
        middle = _centre(values[counted]) if group in counts_at else 0.0
        anchors = np.full(len(totals), -1)  # the row that counts each level, if the level has respondents
        if middle:
            first, counted_as = counts_at[group]
            anchors[codes[counted]] = first + counted_as[counted].astype(int)
        margins.append(Margin(codes, len(totals), values - middle))
        for (level, total), anchor in zip(totals.items(), anchors.tolist()):
            constraints.append(
                Constraint(
                    "total", name, f"{group} = {level}", total, total, 0.0, middle * (anchor >= 0), anchor
                )
            )
    for name, total in targets.totals.items():
        error = targets.standard_errors.get(name, 0.0)
        add_column(name, Constraint("estimate" if error else "total", name, None, total, total, error**2))
    for name, (low, high) in targets.ranges.items():
        add_column(name, Constraint("range", name, None, low, high))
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
        balance = balance_rows(values, points, sizes, targets.size, int(counted.sum()), tight=tight)
        for function, knot, variance in zip(balance.rows, balance.knots, balance.variance):
            if not (math.isnan(knot) and name in targets.totals):
                dense.append(function)
                level = "mean" if math.isnan(knot) else f"bend at {knot:.4g}"
                add("shape", name, level, 0.0 if name in targets.shape else math.nan, variance)
    return ConstraintMatrix.from_margins(margins, np.array(dense).reshape(-1, len(frame))), constraints


def _joined(key: Any) -> str:
    return " x ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def level_codes(
    frame: Frame, columns: Any, known: Mapping[Any, float], counted: Mask, *, counts: bool
) -> Ints:
    """Each row's position among the levels of the targets. Every level must be on both sides."""
    labels = (
        frame.complete(columns, counted)
        if not isinstance(columns, tuple)
        else frame.crossed(names(columns), counted)
    )
    title, keys = t"{_joined(columns):column}", list(known)
    found = match(labels.levels, keys, title)
    present = np.ones(len(found), bool) if counted.all() else sums(labels.codes, counted, len(found)) > 0

    def shown(levels: Any) -> str:
        return listing(repr(_joined(level)) for level in levels)

    if (stray := present & (found < 0)).any():
        raise SteelyardError(
            t"The column {title} has levels with no target: {shown(labels.levels[i] for i in np.flatnonzero(stray))} "
            t"({rows_of(stray[labels.codes] & counted)}). The targets are for {shown(keys)}. Add the missing "
            t"targets, or recode those levels."
        )
    seen, figures = np.zeros(len(keys), bool), np.array(list(known.values()))
    seen[found[present]] = True
    if (empty := ~seen & (figures != 0)).any():
        wanted = listing(f"{_joined(keys[i])!r} ({show(figures[i])})" for i in np.flatnonzero(empty))
        raise SteelyardError(
            t"The targets for {title} have levels with no respondents: {wanted}. Merge each with another level, "
            t"in the data and in the targets."
        )
    if counts and (void := seen & (figures == 0)).any():
        raise SteelyardError(
            t"The targets for {title} give a count of 0 to {shown(keys[i] for i in np.flatnonzero(void))}, but there "
            t"are respondents there. Correct the target, or give those rows the weight 0."
        )
    return np.maximum(found, 0).astype(np.min_scalar_type(len(keys))).take(labels.codes)
