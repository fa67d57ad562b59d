"""Which figures a report or a publication withholds, because they would give a respondent's answer away."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.confidentiality.cells import Cells, fingerprints, row_keys
from steelyard.numerics.confidentiality.sensitivity import Rules
from steelyard.numerics.confidentiality.suppression import Problem, suppressed
from steelyard.numerics.core.arrays import Floats, Ints, Mask, distinct, sums
from steelyard.numerics.estimands.estimand import Estimand
from steelyard.survey.estimates import imputed
from steelyard.survey.estimates.change import Change
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.publication.quantities import Sums, Term, sums_of, terms_of

MOST_WORK = 40_000_000  # see `Problem.work`. It takes a few minutes at most
_REPORT_WORK = MOST_WORK // 4  # past this, a plain report withholds every sum that holds a sensitive cell
OF_REPORTS = Rules(counts_zeros=True)


class Reason(IntEnum):
    """Why a figure is withheld. The greatest counts. Up to `LIMIT`, only the standard error and interval are."""

    NONE = 0
    ERROR = 1  # they would give a withheld estimate's
    LIMIT = 2  # the interval ends at the least or greatest answer
    SECONDARY = 3
    EXTREME = 4  # a quantile with too few respondents at or beyond it
    SENSITIVE = 5


@dataclass(frozen=True)
class Withheld:
    """A `Reason` for each row of a table."""

    reasons: Ints

    @property
    def estimate(self) -> Mask:
        return self.reasons > Reason.LIMIT

    @property
    def error(self) -> Mask:
        return self.reasons > Reason.NONE


def withheld(
    estimates: Sequence[Estimates], rules: Rules = OF_REPORTS, contributor: Sequence[str] = ()
) -> list[Withheld]:
    """One for each table. The tables are judged together, since one can be subtracted from another."""
    waves = [table.waves.sides[0].table for table in estimates if isinstance(table, Change)]
    present = [table.waves.sides[1].table if isinstance(table, Change) else table for table in estimates]
    # Two waves may be parts of one sample, and are then judged together too.
    samples: dict[int, list[Estimates]] = {}
    for table in {id(table): table for table in (*present, *waves)}.values():
        samples.setdefault(id(table.basis.request.pipeline.data.design), []).append(table)
    found = {
        id(table): reasons
        for tables in samples.values()
        for table, reasons in zip(tables, _of_one_sample(tables, rules, contributor))
    }

    def of_change(table: Change) -> Ints:
        """It is withheld if either wave's estimate is, since the other's may be known."""
        of_waves = [side.picked(found[id(side.table)], 0) for side in table.waves.sides]
        return _of_functions(np.max(of_waves, axis=0), table.coefficients)

    return [Withheld(of_change(t) if isinstance(t, Change) else found[id(t)]) for t in estimates]


def _of_functions(reasons: Ints, coefficients: Floats | None) -> Ints:
    """A function of estimates is withheld if any of them is."""
    return reasons if coefficients is None else ((coefficients != 0) * reasons).max(axis=1)


def _of_one_sample(tables: Sequence[Estimates], rules: Rules, columns: Sequence[str]) -> list[Ints]:
    data, terms = tables[0].basis.request.pipeline.data, terms_of(tables, models=rules is not OF_REPORTS)
    contributor = np.arange(len(data.frame))
    if columns:
        contributor = data.frame.crossed(columns, data.status.respondent).codes.astype(np.intp)
    ends = np.cumsum([len(table.basis.assessment.figures.estimate) for table in tables])
    starts = dict(zip(map(id, tables), [0, *ends]))
    reasons = np.zeros(ends[-1], int)
    for term in terms:
        own = _by_itself(
            term, term.estimates - starts[id(term.table)], rules, contributor if columns else None
        )
        np.maximum.at(reasons, term.estimates, own)
    of_same_rows = len({term.domains.respondents.sum() + term.item.missing.sum() for term in terms}) == 1
    if not (rules is OF_REPORTS and of_same_rows and reasons.max() < Reason.SENSITIVE):
        _protect(list(sums_of(terms, contributor, riders=rules is not OF_REPORTS)), rules, reasons)
    return [
        _of_functions(own, table.basis.coefficients)
        for table, own in zip(tables, np.split(reasons, ends[:-1]))
    ]


def _by_itself(term: Term, rows: Ints, rules: Rules, contributor: Ints | None) -> Ints:
    """What any estimate gives away, whatever else is published. `rows` are its places among its table's figures."""
    estimand, domains, basis = term.item.estimand, term.domains, term.table.basis
    answered = domains.inside & ~imputed.rows(term.pipeline, estimand)
    answers, least = domains.sum(1.0 * answered), rules.least_count
    if contributor is not None:
        span = int(contributor.max()) + 1
        pairs = (domains.by_row(np.arange(domains.count)) * span + contributor)[answered]
        answers = sums(distinct(pairs, domains.count * span) // span, None, domains.count)
    why, figures = np.zeros(domains.count, int), basis.assessment.figures
    if estimand.is_an_answer:
        for limit in (figures.lower, figures.upper) if basis.coefficients is None else ():
            for beyond, level in _tails(estimand, limit[rows]):
                why[(beyond == 0) & (level > 0) & (level < least)] = Reason.LIMIT
        for beyond, level in _tails(estimand, figures.estimate[rows]):
            why[(beyond + level < least) & np.isfinite(figures.estimate[rows])] = Reason.EXTREME
    exposed = answers < least
    if domains is estimand.domains:
        exposed |= (estimand.fewest(answers) < least) & np.isfinite(figures.estimate[rows])
    why[(domains.respondents > 0) & exposed] = Reason.SENSITIVE
    return why


def _tails(quantile: Estimand, values: Floats) -> list[tuple[Floats, Floats]]:
    """Below and above each domain's value: the number of respondents beyond it, and the number at it."""
    domains, y = quantile.domains, quantile.y
    value = domains.by_row(values)
    level = domains.sum(domains.ones * (y == value))
    return [(domains.sum(domains.ones * side), level) for side in (y < value, y > value)]


def _protect(quantities: Sequence[Sums], rules: Rules, reasons: Ints) -> None:
    """Add the reasons that come from sums: the sensitive cells, the secondary ones, and their standard errors."""
    if not quantities:
        return
    keys, nothing = row_keys(len(quantities[0].quantity.weights)), np.zeros(0, np.uint64)
    built = [Cells(each.quantity, each.layers, rules, keys, nothing) for each in quantities]
    work = sum(cells.problem.work for cells in built)
    if work > MOST_WORK and rules is not OF_REPORTS:
        sensitive = sum(int(cells.problem.sensitive.sum()) for cells in built)
        raise SteelyardError(
            t"These tables have {sensitive:,} sensitive cells, and protecting them is {work / MOST_WORK:,.1f} times "
            t"the limit of work. Merge levels, or cross fewer columns in `by`."
        )

    def solved(problem: Problem) -> Mask:
        if rules is OF_REPORTS and work > _REPORT_WORK:
            return problem.sensitive | problem.overlapping()
        return suppressed(problem)

    with_hidden_shares: dict[str, Ints] = {}
    for each, cells in zip(quantities, built):
        # The mean of a rating would give the shares of its withheld levels.
        if each.quantity.values is not None and len(domains := with_hidden_shares.get(each.name, nothing)):
            cells = Cells(each.quantity, each.layers, rules, keys, domains)
        problem = cells.problem
        hidden = solved(problem)
        errors = solved(cells.of_variances(hidden)) if hidden.any() else hidden
        why = np.select(
            [problem.sensitive, hidden, errors], [Reason.SENSITIVE, Reason.SECONDARY, Reason.ERROR]
        )
        shown = [pair for pair in zip(each.layers, cells.of_layers) if pair[0].estimates is not None]
        for layer, own in shown:
            np.maximum.at(reasons, layer.estimates, why[own])  # type: ignore[arg-type]
        if each.quantity.values is None:
            with_hidden_shares[each.name] = np.concatenate(
                [
                    fingerprints(layer.domains, keys)[reasons[layer.estimates] > Reason.LIMIT]
                    for layer, _ in shown
                    if layer.whole
                ]
            )
