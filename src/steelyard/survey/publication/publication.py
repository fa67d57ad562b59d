"""A set of tables that are protected together, and may then leave the office."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Annotated, Any, Literal

import numpy as np

from steelyard import presenters
from steelyard.errors import Option, SteelyardError, unknown
from steelyard.numerics.confidentiality.sensitivity import FEWEST, Rules
from steelyard.survey.data import checks
from steelyard.survey.data.declarations import IdColumns, Key, Names, PythonOnly, check_choices
from steelyard.survey.data.frame import names
from steelyard.survey.data.wording import Labels, counted, display_names, opening
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.publication import disclosure
from steelyard.survey.publication.disclosure import Reason, Withheld
from steelyard.survey.publication.published import Published
from steelyard.survey.publication.quality import Limits, Quality
from steelyard.survey.publication.quantities import terms_of

_FIGURES = ("se", "cv", "interval", "p", "n")
_MOST_CV = 2  # a greater limit was surely meant as a percentage
_MOST_DECIMALS = 12


@dataclass(frozen=True, repr=False)
class Publication:
    """`tables` hold only what may be published. `notes` are for whoever made it, and are in no file."""

    title: str
    tables: list[Published]
    labels: Labels
    footnotes: list[str]
    column_notes: Mapping[str, str]
    notes: list[str]
    _estimates: list[Estimates] = field(compare=False)
    _withheld: list[Withheld] = field(compare=False)

    @property
    def withholds(self) -> bool:
        """Whether any figure is withheld as confidential."""
        return any(each.error.any() for each in self._withheld)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a formatted .xlsx workbook, with a sheet of contents and one for each table."""
        presenters.workbook(self, path)

    def __repr__(self) -> str:
        return "\n\n".join(f"{opening(table.title)}{table.condition}\n{table!r}" for table in self.tables)


def publish(
    estimates: Estimates | Sequence[Estimates],
    *,
    title: PythonOnly[str] = "Tables",
    labels: Mapping[str, str] | None = None,
    footnotes: Names = (),
    column_notes: Mapping[str, str] | None = None,
    show: Names = ("se",),
    decimals: int | None = None,
    least_count: int = FEWEST,
    p_percent: float = 10,
    dominance: Annotated[Sequence[Any] | None, Key(written=list[float])] = None,
    protection: float = 10,
    contributor: IdColumns | None = None,
    quality: Literal["nchs"] | None = None,
    caution_cv: float = 0.3,
    caution_n: int = 30,
    unreliable_cv: float | None = None,
    unreliable_n: int | None = None,
) -> Publication:
    """Tables for publication. Give all that will be published in one call, since one can be subtracted from another.

    title: The title of the workbook.
    labels: The words that stand for columns, as in sales="Turnover, in euros".
    footnotes: Lines to stand under every table, such as the source.
    column_notes: A footnote for each table that uses a column, as in sales="Without tax."
    show: The figures beside each estimate: any of se, cv, interval, p and n, or only estimate for none.
    decimals: The decimal places, where -3 rounds to thousands. By default the standard errors decide.
    least_count: Withhold a cell with fewer contributors than this.
    p_percent: Withhold a cell whose second largest contributor could tell the largest to within this percentage. 0
        turns the rule off.
    dominance: n and k, as in 2 85: withhold a cell whose n largest contributors have over k% of it. It may be several
        pairs.
    protection: A withheld sensitive cell stays uncertain by at least this percentage on each side.
    contributor: The column that names the enterprise or household whose rows count as one contributor.
    quality: Judge proportions by the standard of the US National Center for Health Statistics, in place of the limits
        on the CV and n.
    caution_cv: Flag an estimate whose coefficient of variation is over this. inf turns the flag off.
    caution_n: Flag an estimate from fewer respondents than this.
    unreliable_cv: Do not show an estimate whose coefficient of variation is over this.
    unreliable_n: Do not show an estimate from fewer respondents than this.
    """
    check_choices(publish, {"quality": quality})
    tables = _tables(estimates)
    columns = [name for table in tables for name in table.basis.request.pipeline.frame.columns]
    labels, column_notes = texts("labels", labels), texts("column_notes", column_notes)
    for name in column_notes.keys() - columns:
        raise unknown("column", name, columns)
    figures = [checks.choice("show", name, ("estimate", *_FIGURES)) for name in names(show)]
    figures = [name for name in dict.fromkeys(figures) if name != "estimate"]
    if decimals is not None and _whole("decimals", decimals, -_MOST_DECIMALS) > _MOST_DECIMALS:
        raise SteelyardError(t"`decimals` is {decimals}. It must be at most {_MOST_DECIMALS}.")
    rules = Rules(
        _whole("least_count", least_count, 1),
        _dominance(dominance),
        0 if p_percent == 0 else _percentage("p_percent", p_percent),
        _percentage("protection", protection),
    )
    judge = Quality(
        _limits("caution", caution_cv, caution_n),
        _limits("unreliable", unreliable_cv, unreliable_n),
        bool(quality),
    )
    withheld = disclosure.withheld(tables, rules, names(contributor))
    notes = _account(withheld)
    if "n" in figures and any(_n_would_tell(*each, rules) for each in zip(tables, withheld)):
        figures.remove("n")
        notes.append("No table shows n, since the numbers of respondents would give withheld cells away.")
    return Publication(
        str(title),
        [
            Published(table, own, judge.flags(table), figures, decimals)
            for table, own in zip(tables, withheld)
        ],
        display_names(dict.fromkeys(columns), labels),
        list(map(str, names(footnotes))),
        column_notes,
        notes,
        tables,
        withheld,
    )


def _tables(estimates: Any) -> list[Estimates]:
    tables = list(estimates) if isinstance(estimates, list | tuple) else [estimates]
    if not tables:
        raise SteelyardError("There is nothing to publish: give some estimates.")
    for table in tables:
        if not isinstance(table, Estimates):
            raise SteelyardError(
                t'A publication takes results such as fit.total("y"), not {type(table).__name__}.'
            )
    first = tables[0].basis.request.pipeline
    for number, table in enumerate(tables, 1):
        own = table.basis.request.pipeline
        if own.data.design is not first.data.design or not np.array_equal(own.weights, first.weights):
            raise SteelyardError(
                t"Table {number} was made from another sample, or with other weights, than the first. Tables can be "
                t"protected together only if they come from one weighted sample."
            )
    seen: dict[str, Any] = {}
    for term in terms_of(tables):
        frame = term.pipeline.frame
        if term.name in frame.columns and frame.is_numeric(term.name):
            values = frame.values(term.name)
            if not np.array_equal(seen.setdefault(term.name, values), values, equal_nan=True):
                raise SteelyardError(
                    t"{term.name:column} has other values in one table than in another, and their difference could "
                    t"give a respondent away. Publish one version, or give unrelated columns different names."
                )
    return tables


def texts(option: str, given: Any) -> dict[str, str]:
    if given is not None and not (
        isinstance(given, Mapping) and all(isinstance(text, str | None) for text in given.values())
    ):
        raise SteelyardError(
            t'{Option(option)} takes a text for each column, as in {{"q1": "Approves of the mayor"}}.'
        )
    return {name: text for name, text in (given or {}).items() if text}


def _whole(option: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise SteelyardError(t"{Option(option)} is {value!r}. It must be a whole number, {least} or more.")
    return int(value)


def _percentage(option: str, value: Any) -> float:
    """0.1 for 10% would quietly protect next to nothing, so it is refused."""
    if not isinstance(value, int | float | np.number) or not 1 <= value < 100:
        raise SteelyardError(
            t"{Option(option)} has {value!r} for a percentage. It must be from 1 to under 100."
        )
    return float(value)


def _dominance(given: Any) -> tuple[tuple[int, float], ...]:
    try:
        pairs = np.array([] if given is None else given, float).reshape(-1, 2).tolist()
    except TypeError, ValueError:
        pairs = [(0, 0)]
    if not all(n >= 1 and n.is_integer() and n < k for n, k in pairs if not 0 < k < 1):
        raise SteelyardError(
            t"`dominance` is {given!r}. It takes pairs of a number of contributors and a percentage, such as 2 and 85."
        )
    return tuple((int(n), _percentage("dominance", k)) for n, k in pairs)


def _limits(level: str, cv: Any, n: Any) -> Limits:
    if cv not in (None, math.inf):
        checks.between(f"{level}_cv", cv, 0, _MOST_CV)
    return Limits(cv or math.inf, 0 if n is None else _whole(f"{level}_n", n, 0))


def _n_would_tell(table: Estimates, withheld: Withheld, rules: Rules) -> bool:
    """The numbers of respondents add up too. They are harmless only as the bases of shares, if none is small."""
    are_shares = all(item.estimand.is_share for item in table.basis.items)
    return bool((withheld.estimate & ((table["n"] < rules.least_count) | (not are_shares))).any())


def _account(withheld: Sequence[Withheld]) -> list[str]:
    reasons = np.concatenate([each.reasons for each in withheld])
    if not reasons.any():
        return []
    sensitive, secondary = (reasons > Reason.SECONDARY).sum(), (reasons == Reason.SECONDARY).sum()
    errors = np.count_nonzero(reasons) - sensitive - secondary
    return [
        f"Of {counted(len(reasons), 'estimate')}, {sensitive:,} {'is' if sensitive == 1 else 'are'} withheld as "
        f"sensitive, and {secondary:,} more to protect {'it' if sensitive == 1 else 'them'}."
        + f" The standard error is withheld for {errors:,} more."
        * bool(errors)
    ]
