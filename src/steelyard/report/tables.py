"""The report's tables, as text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np

from steelyard.numerics.arrays import Floats, Mask, divide
from steelyard.numerics.estimands import Difference
from steelyard.report.wording import columns, label, opening, percent, quantity, rounded
from steelyard.survey import diagnostics
from steelyard.survey.estimation import Estimates
from steelyard.survey.matching import Row
from steelyard.survey.state import State
from steelyard.survey.table import figure

MOST_ROWS = 500
MOST_ESTIMATES = 2000
FEWEST = 3  # an estimate from fewer respondents would give their answers away


@dataclass(frozen=True)
class Grid:
    """The first `labels` columns are words, and the rest are figures."""

    headings: list[str]
    rows: list[list[str]]
    labels: int = 1
    notes: list[str] = field(default_factory=list)
    title: str = ""


def r_indicator_known(state: State) -> bool:
    """One class gives everybody the same propensity, which says nothing of how representative they are."""
    return state.response is not None and (state.response.classes is None or len(state.response.classes) > 1)


def response(state: State) -> Grid | None:
    if not state.origin.status.lost.any():
        return None
    rates, notes = diagnostics.response_rates(state), []
    outcomes = {
        "respondent": "Respondents",
        "nonrespondent": "Nonrespondents",
        "ineligible": "Ineligible",
        "unknown": "Eligibility unknown",
    }
    rows = [
        [title, f"{rates[key][0]:,.0f}", rounded(rates[key][1])]
        for key, title in outcomes.items()
        if rates[key].any()
    ]
    kinds = {"rr1": "Response rate"}
    if rates["unknown"].any():
        kinds = {key: f"Response rate {key.upper()}" for key in ("rr1", "rr3", "rr5")}
        notes.append(
            "The rates are AAPOR's. RR1 counts every unit of unknown eligibility as eligible, RR5 none, and RR3 the "
            "share that was found among the others."
        )
    rows += [[title, *map(percent, rates[key])] for key, title in kinds.items()]
    if r_indicator_known(state):
        rows.append(["R-indicator", *(f"{value:.2f}" for value in rates["r_indicator"])])
        notes.append(
            "The R-indicator is 1 less twice the standard deviation of the fitted response propensities. It is 1 when "
            "all kinds of unit respond alike, and it sees only the variables of the nonresponse adjustment."
        )
    else:
        notes.append("There is no R-indicator, since no classes or model tell the units' propensities apart.")
    return Grid(["", "Unweighted", "Design-weighted"], rows, notes=notes)


def _worst(badness: Floats, which: str) -> tuple[list[int], list[str]]:
    """The rows that fit on the page, in their own order, and a note if some do not."""
    kept = np.sort(np.argsort(-badness, kind="stable")[:MOST_ROWS]).tolist()
    return kept, [f"The table shows {MOST_ROWS} of {len(badness):,} {which}."] * (len(badness) > MOST_ROWS)


def classes(state: State) -> Grid | None:
    if state.response is None or (table := state.response.classes) is None:
        return None
    kept, notes = _worst(-table["response_rate"], "classes: those with the lowest response rates")
    rows = [
        [
            label(table["class"][i]),
            f"{table['sampled'][i]:,}",
            f"{table['respondents'][i]:,}",
            percent(table["response_rate"][i]),
        ]
        for i in kept
    ]
    merges = [label(note, 2000) for note in state.response.notes]
    return Grid(["Class", "Sampled", "Respondents", "Weighted rate"], rows, notes=[*merges, *notes])


def targets(state: State) -> list[Grid]:
    """One table for each calibration."""
    steps = [step for step in state.calibrations if not step.operation.trims]
    if not steps:
        return []
    balance, grids, start = diagnostics.balance(state), [], 0
    for number, step in enumerate(steps, 1):
        target, before, after = (
            balance[key][start : start + len(step.rows)] for key in ("target", "before", "after")
        )
        start += len(step.rows)
        shape = np.array([row.kind == "shape" for row in step.rows])
        low, high = np.array([(row.low, row.high) for row in step.rows]).T
        gaps = [divide(values - np.clip(values, low, high), np.abs(target)) for values in (before, after)]
        hard = np.flatnonzero(~shape)
        kept, notes = _worst(np.abs(gaps[0][hard]), "targets: those that were furthest off before")
        rows = []
        for i in hard[kept].tolist():
            row, scale = step.rows[i], max(abs(target[i]), abs(before[i]))
            wanted = _range(row.low, row.high) if row.kind == "range" else rounded(target[i], scale, 4)
            figures = [
                [rounded(values[i], scale, 4), percent(gap[i]) if target[i] else ""]
                for values, gap in zip((before, after), gaps)
            ]
            rows.append([_target_title(row), wanted, *figures[0], *figures[1]])
        if any(row.kind == "estimate" for row in step.rows):
            notes.append(
                "A target that is itself an estimate is met only as closely as its standard error warrants."
            )
        if shape.any():
            names = columns(row.variable for row in step.rows if row.kind == "shape")
            was, left = (np.linalg.norm((values - target)[shape]) for values in (before, after))
            change = f" The imbalance is {left / was:.0%} of what it was." if was > 1e-9 * target[0] else ""
            notes.append(f"The weights were also softly balanced on the distribution of {names}.{change}")
        headings = ["", "Target", "Before", "Gap", "Final", "Gap"]
        grids.append(Grid(headings, rows, notes=notes, title=f"Calibration {number}" * (len(steps) > 1)))
    return grids


def _range(low: float, high: float) -> str:
    if np.isinf(low) or np.isinf(high):
        return f"at most {figure(high)}" if np.isinf(low) else f"at least {figure(low)}"
    return f"{figure(low)} to {figure(high)}"


def _target_title(row: Row) -> str:
    if row.kind == "count":
        return label(f"{row.variable}: {row.level}")
    return label(opening(row.title.removeprefix("the "))) + " (an estimate)" * (row.kind == "estimate")


def weights(summary: Sequence[dict[str, Any]]) -> Grid:
    """From the rows of `weight_summary`."""
    keys = {"Sum": "sum", "Least": "min", "Median": "median", "Greatest": "max", "Kish effect": "kish_effect"}
    rows = [
        [
            row["step"].capitalize(),
            *(rounded(row[key]) for key in keys.values()),
            f"{row['effective_n']:,.0f}",
        ]
        for row in summary
    ]
    note = (
        "The figures are for the respondents. Kish's effect is the factor by which unequal weights inflate a variance "
        "when they are unrelated to the answers. The effective size is the number of respondents divided by it."
    )
    return Grid(["Step", *keys, "Effective size"], rows, notes=[note])


def revealing(table: Estimates) -> Mask:
    """The rows that rest on too few respondents to show. A difference rests on the smaller of its domains."""
    counts = np.concatenate(
        [
            e.estimand.scope.rows[e.signs != 0].min(keepdims=True)
            if isinstance(e, Difference)
            else e.scope.rows
            for e in (item.estimand for item in table._items)
        ]
    )
    return (counts > 0) & (counts < FEWEST)


def estimates(table: Estimates, most: int) -> Grid:
    """The first `most` rows, each rounded as its standard error warrants."""
    names = list(takewhile(lambda name: name != "estimate", table.columns))
    rows, footnotes = [], dict[str, int]()
    for row, hidden in zip(table.rows(), revealing(table)[:most]):
        figures, note = ["", "", ""], row["note"]
        if hidden:
            note = f"Withheld: an estimate from fewer than {FEWEST} respondents would reveal their answers."
        else:
            exact = not row["se"] > 1e-9 * abs(row["estimate"])
            estimate, se, lower, upper = (
                figure(row[key]) if exact else rounded(row[key], row["se"], 2)
                for key in ("estimate", "se", "lower", "upper")
            )
            figures = [estimate, se, f"{lower} to {upper}" if lower and upper else ""]
        if note:
            figures[2] += f" [{footnotes.setdefault(note, len(footnotes) + 1)}]"
        rows.append([*(label(row[name]) for name in names), *figures, f"{row['n']:,}"])
    notes = [f"[{number}] {label(note, 600)}" for note, number in footnotes.items()]
    if len(rows) < len(table):
        notes.append(f"The table shows the first {len(rows):,} of {len(table):,} estimates.")
    own = ("variable", "level", "share", "difference")
    headings = [name.capitalize() if name in own else label(name) for name in names]
    headings += ["Estimate", "SE", f"{100 * table.confidence:g}% interval", "n"]
    title = opening(quantity(table.kind))
    by = table._request.by
    return Grid(headings, rows, len(names), notes, f"{title} by {columns(by)}" if by else title)
