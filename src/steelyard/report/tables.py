"""The report's tables, as text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import Any

import numpy as np

from steelyard.numerics.confidentiality.sensitivity import FEWEST
from steelyard.numerics.core.arrays import Floats
from steelyard.survey.data.table import figure
from steelyard.survey.data.wording import (
    Labels,
    columns,
    for_readers,
    label,
    named,
    opening,
    percent,
    rounded,
)
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.publication.disclosure import Reason, Withheld
from steelyard.survey.publication.published import unit_of
from steelyard.survey.steps import diagnostics
from steelyard.survey.steps.diagnostics import adjustment
from steelyard.survey.steps.pipeline import Pipeline

MOST_ROWS = 500
MOST_ESTIMATES = 2000
_LEAST_P = 0.001
_LONGEST_REPEATED = 30  # a longer label, such as a question, stands once above its rows
_REASONS = {
    Reason.ERROR: "The interval is withheld: with it, that of a withheld estimate could be worked out.",
    Reason.LIMIT: "The interval is withheld: it ends at the least or greatest answer, which it would reveal.",
    Reason.SECONDARY: "Withheld: with it, a withheld estimate could be worked out from the others on this page.",
    Reason.EXTREME: f"Withheld: fewer than {FEWEST} respondents lie at or beyond this quantile, so it would "
    "reveal an answer.",
    Reason.SENSITIVE: f"Withheld: an estimate from fewer than {FEWEST} respondents would reveal their answers.",
}


@dataclass(frozen=True)
class Grid:
    """The first `labels` columns are words, and the rest are figures. A row of one cell heads those below it."""

    headings: list[str]
    rows: list[list[str]]
    labels: int = 1
    notes: list[str] = field(default_factory=list)
    title: str = ""


def r_indicator_known(pipeline: Pipeline) -> bool:
    """One class gives everybody the same propensity, which says nothing of how representative they are."""
    step = adjustment(pipeline)
    return step is not None and (step.classes is None or len(step.classes) > 1)


def response(pipeline: Pipeline) -> Grid | None:
    if not pipeline.data.status.lost.any():
        return None
    rates, notes = diagnostics.response_rates(pipeline), []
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
    if r_indicator_known(pipeline):
        rows.append(["R-indicator", *(f"{value:.2f}" for value in rates["r_indicator"])])
        notes.append(
            "The R-indicator is 1 less twice the standard deviation of the fitted response propensities. It is 1 when "
            "all kinds of unit respond alike, and it sees only the variables of the nonresponse adjustment."
        )
    else:
        notes.append("There is no R-indicator, since no classes or model tell the units' propensities apart.")
    return Grid(["", "Unweighted", "Design-weighted"], rows, notes=notes)


def worst(badness: Floats, which: str) -> tuple[list[int], list[str]]:
    """The rows that fit on the page, in their own order, and a note if some do not."""
    kept = np.sort(np.argsort(-badness, kind="stable")[:MOST_ROWS]).tolist()
    return kept, [f"The table shows {MOST_ROWS} of {len(badness):,} {which}."] * (len(badness) > MOST_ROWS)


def classes(pipeline: Pipeline, labels: Labels) -> Grid | None:
    if (step := adjustment(pipeline)) is None or (table := step.classes) is None or step.class_names is None:
        return None

    def shown(name: str) -> str:
        return label(name) if named(name, labels) == label(name) else f"{label(named(name, labels), 60)}:"

    titles = step.class_names.titles(shown)
    kept, notes = worst(-table["response_rate"], "classes: those with the lowest response rates")
    rows = [
        [
            label(titles[i], 240),
            f"{table['sampled'][i]:,}",
            f"{table['respondents'][i]:,}",
            percent(table["response_rate"][i]),
        ]
        for i in kept
    ]
    merges = [label(for_readers(note), 2000) for note in step.class_names.notes(shown)]
    return Grid(["Class", "Sampled", "Respondents", "Weighted rate"], rows, notes=[*merges, *notes])


def of_steps(pipeline: Pipeline, labels: Labels) -> list[Grid]:
    """What the steps allow a report to show of their tables. Columns of words come first."""

    def cell(name: str, value: Any) -> str:
        if isinstance(value, float | int) and name in figures:
            return percent(value) if name.endswith("share") else figure(value)
        return "" if value is None else named(value, labels) if name == "variable" else label(value)

    grids = []
    for each in pipeline.tables:
        if (table := each.public) is None:
            continue
        figures = [name for name, column in table.columns.items() if isinstance(column, np.ndarray)]
        names = [*(name for name in table.columns if name not in figures), *figures]
        rows = [[cell(name, row[name]) for name in names] for row in islice(table.rows(), MOST_ROWS)]
        notes = [label(for_readers(note), 2000) for note in each.notes]
        if len(table) > MOST_ROWS:
            notes.append(f"The table shows the first {MOST_ROWS} of {len(table):,} rows.")
        headings = [opening(name.replace("_", " ")) for name in names]
        grids.append(Grid(headings, rows, len(names) - len(figures), notes, opening(label(each.title))))
    return grids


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


def estimates(table: Estimates, withheld: Withheld, most: int, labels: Labels) -> Grid:
    """The first `most` rows, each rounded as its standard error warrants."""
    names, by = list(takewhile(lambda name: name != "estimate", table.columns)), table.by
    own = names[: len(names) - len(by)]
    longest = max(len(named(name, labels)) for name in table["variable"][:most])
    headed, last = len(names) > 1 and longest > _LONGEST_REPEATED, None
    if headed:
        names, own = names[1:], own[1:]
    rows, footnotes, unit = [], dict[str, int](), unit_of(table)
    has_tests = "p_value" in table.columns
    has_imputed = "imputed_share" in table.columns and bool(table["imputed_share"].any())
    for row, hidden, reason in zip(table.rows(), withheld.estimate[:most], withheld.reasons.tolist()):
        figures = _figures(row, unit)
        if reason:  # the standard error would give the interval back
            figures = ["" if hidden else figures[0], "", ""]
        tested = ["" if reason else p_value(row["p_value"])] if has_tests else []
        if note := _REASONS.get(reason) or row["note"]:
            figures[2] += f" [{footnotes.setdefault(for_readers(note), len(footnotes) + 1)}]"
        if headed and row["variable"] != last:
            rows.append([named(last := row["variable"], labels)])
        words = [
            named(row[name], labels) if name in ("variable", "predictor") else label(row[name])
            for name in names
        ]
        rows.append([*words, *figures, *tested, f"{row['n']:,}"])
        if has_imputed:
            rows[-1].append("" if hidden else f"{row['imputed_share']:.0%}")
    notes = [f"[{number}] {label(note, 600)}" for note, number in footnotes.items()]
    if most < len(table):
        notes.append(f"The table shows the first {most:,} of {len(table):,} estimates.")
    if has_imputed:
        notes.append(
            "Imputed is the share of the total, or for a distribution of the weight, in imputed values."
        )
    if unit == "%":
        notes.append("The SE is in percentage points.")
    headings = [*(name.capitalize() for name in own), *(named(name, labels) for name in by)]
    headings += [
        "Estimate",
        "SE",
        f"{100 * table.confidence:g}% interval",
        *["p"] * has_tests,
        "n",
        *["Imputed"] * has_imputed,
    ]
    title = opening(table.title)
    title += f" by {columns(by, labels)}" * bool(by) + label(table.condition, 300)
    return Grid(headings, rows, len(names), notes, title)


def p_value(value: float) -> str:
    return "" if np.isnan(value) else "< 0.001" if value < _LEAST_P else f"{value:.3f}"


def _figures(row: dict[str, Any], unit: str) -> list[str]:
    """The estimate, its standard error and its interval. With a unit, they are out of 100."""
    factor, exact = 100 if unit else 1, not row["se"] > 1e-9 * abs(row["estimate"])
    estimate, se, lower, upper = (
        figure(factor * row[key]) if exact else rounded(factor * row[key], factor * row["se"], 2)
        for key in ("estimate", "se", "lower", "upper")
    )
    interval = lower and upper and f"{lower}{unit * (unit == '%')} to {upper}"
    return [text and text + unit for text in (estimate, se, interval)]
