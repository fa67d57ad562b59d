"""The change in a table of estimates between two waves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from steelyard.errors import Message, Option, SteelyardError
from steelyard.numerics.core.arrays import Floats, Ints, Mask, sums
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.intervals import Spread
from steelyard.numerics.estimands.known import within
from steelyard.numerics.estimands.total import Total
from steelyard.numerics.variance.covariance import Combined, Covariance, Rescaled
from steelyard.numerics.variance.waves import change_spread, on_log_scale
from steelyard.survey.data.ids import WAVES
from steelyard.survey.data.linking import Links, linked
from steelyard.survey.data.wording import counted
from steelyard.survey.estimates import functions
from steelyard.survey.estimates.estimates import Estimates, label_columns
from steelyard.survey.estimates.joining import Side, joined
from steelyard.survey.estimates.pairing import Pairing
from steelyard.survey.estimates.uncertainty import DO_NOT_VARY, Figures

_OWN_COLUMNS = ("before", "after", "n_both")
# What stands for an estimate that a wave lacks, if that is 0.
_ABSENT = {"df": np.inf, "notes": None}


def change(
    before: Estimates,
    after: Estimates,
    id: str | Sequence[str] | Mapping[str, str] | None = None,
    *,
    relative: bool = False,
    registers: Sequence[Any] | None = None,
) -> Change:
    """The later wave's estimates less the earlier's, allowing for the units that both samples have.

    id: The column that names each unit in both waves, several that do so together, or {earlier name: later name}.
        Without it the samples are taken as independent, unless both tables come from one `Sample`.
    relative: Give after / before - 1.
    registers: The frames of the two populations, with the id. They tell births and deaths from rotation, which
        shortens the intervals where sampling fractions are large.
    """
    _check(before, after, relative)
    pairing = Pairing.of(before, after)
    links = linked((before.basis.request.pipeline.data, after.basis.request.pipeline.data), id, registers)
    unit = np.ones(len(pairing.subjects) * len(pairing.levels))
    sides = [Side(table, pairing.rows(wave), unit) for wave, table in enumerate((before, after))]
    first, second = parts = [_figures_of(side, pairing.domain[wave]) for wave, side in enumerate(sides)]
    if relative:
        base = np.where(first.estimate != 0, first.estimate, np.nan)
        value, slopes = second.estimate / base - 1, np.array([-second.estimate / base**2, 1 / base])
    else:
        value, slopes = second.estimate - first.estimate, np.array([-unit, unit])
    slopes = np.where(np.isnan(value), 0, slopes)
    sides = [replace(side, slopes=each) for side, each in zip(sides, slopes)]

    plain, moments = joined(sides, links)
    method = after.basis.assessment.method
    own = Spread(*(np.array([getattr(part, each.name) for part in parts]) for each in fields(Spread)))
    # What winsorizing adds to a wave's figures is for units that were seen.
    modelled = method == "robust" and all(side.assessment.untreated is None for side in sides)
    spread = change_spread(
        own,
        slopes,
        moments,
        after.confidence,
        symmetric=method not in ("robust", "posterior"),
        modelled=modelled,
    )
    figures = _figures(value, spread, first, second, relative, method)
    _explain(figures, parts, (sides[0].rows < 0) | (sides[1].rows < 0), relative, links.note)

    labels = label_columns(pairing.subjects, pairing.by, pairing.levels)
    labels = {f"by_{name}" if name in _OWN_COLUMNS else name: cells for name, cells in labels.items()}
    waves = Waves(sides, links, Rescaled(plain, moments.variance, figures.se, unit))
    kind = f"{'relative ' * relative}change in {after.kind}"
    return Change(kind, waves, labels, figures, pairing=pairing, parts=parts)


def _check(before: Any, after: Any, relative: Any) -> None:
    for table, where in zip((before, after), WAVES):
        if not isinstance(table, Estimates):
            raise SteelyardError(
                t'A change is between two results such as fit.total("y"), but {where} is a {type(table).__name__}.'
            )
        if isinstance(table, Change):
            raise SteelyardError(
                "A change of changes would need the overlap of three waves or more. Give two of levels."
            )
    if not isinstance(relative, bool | np.bool_):
        raise SteelyardError(t"`relative` is {relative!r}. It must be true or false.")
    if before.kind != after.kind:
        raise SteelyardError(
            t"The earlier wave holds the {before.title}, and the later the {after.title}. Estimate the same in both."
        )
    if before.by and after.by and before.basis.request.margin != after.basis.request.margin:
        raise SteelyardError("The waves differ in their margins. Give both the same `margins`.")
    for name, first, second in (
        ("variance", before.basis.assessment.method, after.basis.assessment.method),
        ("confidence", before.confidence, after.confidence),
    ):
        if first != second:
            raise SteelyardError(
                t"{Option(name)} is {first} in the earlier wave and {second} in the later. Give both the same."
            )


def _figures_of(side: Side, domain: Ints) -> Figures:
    """A wave's figures for each change. A total over no respondents is 0, and so is the share of a level not seen."""
    table, estimand = side.table, side.assessment.estimands[0]
    figures = Figures(
        *(
            side.picked(getattr(table._figures, each.name), _ABSENT.get(each.name, 0.0))
            for each in fields(Figures)
        )
    )
    no_domain = np.resize(domain < 0, len(side.rows))
    is_zero = np.zeros(len(side.rows), bool)
    if table.basis.coefficients is None and isinstance(estimand, Total):
        is_zero = no_domain
        figures.notes[is_zero] = "the domain has no respondent, so its total counts as 0, with no error."
    elif table.kind == "proportion" and table.basis.request.levels:
        is_zero = (side.rows < 0) & ~no_domain & ~_levels_were_chosen(table)
        figures.notes[is_zero] = "no respondent has this level, so its share counts as 0, with no error."
    for where, lacked in (
        (~no_domain, "this was not estimated"),
        (no_domain, "the domain has no respondent"),
    ):
        where = where & (side.rows < 0) & ~is_zero
        figures.withhold(where, f"No estimate: {lacked}.")
        figures.estimate[where] = np.nan
    return figures


def _levels_were_chosen(table: Estimates) -> np.bool_:
    """Whether the shares of some variable leave out a level that respondents have."""
    left: dict[str, Floats] = {}
    for item, *_ in table.basis.request.by_subject(table.basis.items):
        name, estimand = item.labels["variable"], item.estimand
        left[name] = left.get(name, estimand.domains.ones) - estimand.y
    return np.any([rows.any() for rows in left.values()])


def _figures(
    value: Floats, spread: Spread, first: Figures, second: Figures, relative: bool, method: str
) -> Figures:
    if relative:
        same_sign = ((first.least >= 0) & (second.least >= 0)) | ((first.most <= 0) & (second.most <= 0))
        bounds = np.where(same_sign, -1.0, -np.inf), np.full(len(value), np.inf)
        if method == "robust":
            spread = on_log_scale(spread, np.nan_to_num(value + 1) * same_sign)
    else:
        bounds = second.least - first.most, second.most - first.least
    limits = value + spread.below, value + spread.above
    if method == "robust":
        limits = within(bounds, value, *limits)
    unknown, notes = np.full(len(value), np.nan), np.full(len(value), None)
    return Figures(value, spread.se, *limits, spread.df, unknown, notes, spread.below, spread.above, *bounds)


def _explain(
    figures: Figures, parts: Sequence[Figures], lacking: Mask, relative: bool, about_links: str | None
) -> None:
    """Withhold what either wave withholds, and pass on their notes. `lacking` marks what one wave lacks."""
    first, second = parts
    notes: list[list[Any]] = [[about_links] * bool(about_links) for _ in figures.notes]
    no_limits = (figures.lower == figures.upper) & (np.isnan(first.lower) | np.isnan(second.lower) | lacking)
    for row, pair in enumerate(zip(first.notes, second.notes)):
        places = ["both waves"] if pair[0] == pair[1] else WAVES
        for note, where in zip(pair, places):
            if note and (note != DO_NOT_VARY or no_limits[row]):
                notes[row].append(_placed(note, where))
    if relative:
        for rows, note in (
            (first.estimate == 0, "No estimate: the earlier wave's estimate is 0."),
            (
                first.estimate < 0,
                "The earlier estimate is negative, so a rise gives a negative relative change.",
            ),
            (
                (first.lower < 0) & (first.upper > 0) & (first.estimate != 0),
                "The earlier estimate's interval holds 0, so the relative change may be far outside its own.",
            ),
        ):
            for row in np.flatnonzero(rows).tolist():
                notes[row].append(note)
    figures.withhold(no_limits, "", keep_se=True)
    figures.withhold(np.isnan(figures.estimate) | np.isnan(first.se) | np.isnan(second.se), "")
    figures.df[np.isnan(figures.estimate)] = np.nan
    for row, said in enumerate(notes):
        each = [note for note in said if note.startswith("No estimate")] or said
        figures.notes[row] = Message(*[part for note in each for part in (" ", note)][1:]) if each else None


def _placed(note: str, where: str) -> Message:
    """A wave's note, which says that it is that wave's."""
    head, *rest = Message(note).parts
    verdict, colon, reason = str(head).partition(": ")
    if colon and verdict.startswith("No "):
        return Message.of_parts([f"{verdict}: in {where}, {reason}", *rest])
    return Message.of_parts([f"In {where}, {str(head)[:1].lower()}{str(head)[1:]}", *rest])


@dataclass(frozen=True)
class Waves:
    """What some changes rest on, and their covariance."""

    sides: Sequence[Side]
    links: Links
    covariance: Covariance

    def described(self) -> str:
        """For the report."""
        if not (shared := len(self.links.units[0][0])):
            return "For the changes, the samples of the two waves were taken as independent."
        clustered = self.sides[1].assessment.pipeline.data.design.stages[0].unit is not None
        return (
            f"The changes allow for the {counted(shared, 'cluster' if clustered else 'unit')} that both waves sampled, "
            "and for each wave's own weighting. Their n counts the respondents of either wave."
        )

    def imputed_shares(self) -> Floats | None:
        """The greater of the two waves', if either has imputation."""
        sides = [side for side in self.sides if "imputed_share" in side.table.columns]
        return (
            np.max([side.picked(side.table["imputed_share"], 0) for side in sides], axis=0) if sides else None
        )

    def respondents_in_both(self) -> Floats:
        """For each change, the units that count in its estimate in both waves."""
        counts, rows = np.zeros(len(self.sides[0].rows)), self.links.rows
        if self.sides[0].table.basis.coefficients is not None:
            return np.array([self.behind(row)[1] for row in np.eye(len(counts))])
        (items, earlier), (partners, later) = (side.assessment.locate(side.rows) for side in self.sides)
        for item, partner in {*zip(items.tolist(), partners.tolist())}:
            if min(item, partner) >= 0:
                changes = np.flatnonzero((items == item) & (partners == partner))
                first, second = (
                    _places(side.assessment.estimands[index].domains, domains[changes]).take(shared)
                    for side, index, domains, shared in zip(
                        self.sides, (item, partner), (earlier, later), rows
                    )
                )
                counts[changes] = sums(first[(first == second) & (first >= 0)], None, len(changes))
        return counts

    def behind(self, used: Floats) -> tuple[float, float, float]:
        """For a combination of the changes: its respondents in either wave and in both, and its degrees of freedom."""
        first, second = behind = [
            functions.respondents_behind(side.assessment, abs(side.coefficients()).T @ np.abs(used))
            for side in self.sides
        ]
        both = np.count_nonzero(first.inside[self.links.rows[0]] & second.inside[self.links.rows[1]])
        df = max(
            side.assessment.degrees_of_freedom(domains)[1][0] for side, domains in zip(self.sides, behind)
        )
        return first.respondents[0] + second.respondents[0] - both, float(both), df


def _places(domains: Domains, chosen: Ints) -> Ints:
    """Each row's place among the chosen domains, or -1."""
    place = np.full(domains.count, -1)
    place[chosen] = np.arange(len(chosen))
    return np.where(domains.inside, domains.by_row(place), -1)


class Change(Estimates):
    """Changes between two waves, or with `coefficients` functions of them.

    `before` and `after` are the waves' estimates. `n` counts the respondents of either, and `n_both` those of both.
    """

    def __init__(
        self,
        kind: str,
        waves: Waves,
        labels: dict[str, Any],
        figures: Figures,
        *,
        pairing: Pairing | None = None,
        parts: Sequence[Figures] = (),
        coefficients: Floats | None = None,
        counts: Floats | None = None,
        null: float = 0,
    ) -> None:
        self.waves, self.coefficients, self._pairing = waves, coefficients, pairing
        blanks = np.sum([side.picked(side.table["missing"], 0) for side in waves.sides], axis=0)
        if counts is None:
            both = waves.respondents_in_both()
            n = np.sum([side.picked(side.table["n"], 0) for side in waves.sides], axis=0) - both
        else:
            n, both = counts
        if coefficients is not None:
            blanks = (coefficients != 0) @ blanks
        imputed = waves.imputed_shares()
        if imputed is not None and coefficients is not None:
            imputed = ((coefficients != 0) * imputed).max(axis=1)
        later = waves.sides[1].table
        statistics = figures.t_statistics(null, later.confidence)
        super().__init__(kind, later.basis, labels, figures, n, blanks, imputed, statistics=statistics)
        added = {"df": {name: part.estimate for name, part in zip(("before", "after"), parts)}}
        added["missing"] = {"n_both": both.astype(int)}
        self.columns = {
            name: column
            for own, cells in self.columns.items()
            for name, column in (added.get(own, {}) | {own: cells}).items()
        }

    @property
    def by(self) -> list[str]:
        return [] if self._pairing is None else self._pairing.by

    @property
    def levels(self) -> list[tuple]:
        return [()] if self._pairing is None else self._pairing.levels

    @property
    def _covariance(self) -> Covariance:
        inner = self.waves.covariance
        return inner if self.coefficients is None else Combined(inner, self.coefficients)

    def contributions(self) -> None:
        """A change rests on the rows of two samples, so each wave's table has its own."""

    def members(self, row: int) -> Mask:
        raise SteelyardError("A change rests on the rows of two samples. Ask each wave's table for its own.")

    def _combined(
        self, kind: str, labels: dict[str, Any], values: Floats, derivatives: Floats, null: float = 0
    ) -> Estimates:
        usable = np.where(np.isfinite(derivatives).all(axis=1, keepdims=True), derivatives, 0)
        coefficients = usable if self.coefficients is None else usable @ self.coefficients
        *counts, df = np.array([self.waves.behind(row) for row in coefficients]).T
        figures = functions.combined(
            self.basis.assessment, self._figures, self._covariance, values, derivatives, df
        )
        return Change(
            kind, self.waves, labels, figures, coefficients=coefficients, counts=np.array(counts), null=null
        )
