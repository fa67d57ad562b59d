"""Which figures the page withholds, because they would give a respondent's answer away."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, Mask, sums
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.estimand import Estimand
from steelyard.survey.estimates import imputed
from steelyard.survey.estimates.change import Change
from steelyard.survey.estimates.estimates import Estimates

FEWEST = 3  # of two respondents, each could work out the other's answer
_FEW = f"Withheld: an estimate from fewer than {FEWEST} respondents would reveal their answers."
_COMPLEMENT = "Withheld: with it, a withheld estimate could be worked out from the others on this page."
_EXTREME = (
    f"Withheld: fewer than {FEWEST} respondents lie at or beyond this quantile, so it would reveal an answer."
)
_LIMIT = "The interval is withheld: it ends at the least or greatest answer, which it would reveal."


@dataclass(frozen=True)
class Withheld:
    """By row of a table: whether the estimate is withheld, and why it or its interval is, if either is."""

    estimate: Mask
    reasons: list[str]


def withheld(estimates: Sequence[Estimates]) -> list[Withheld]:
    """One for each table. The tables are judged together, since one can be subtracted from another."""
    changes = [table for table in estimates if isinstance(table, Change)]
    earlier = iter(_of_one_sample([table.waves.sides[0].table for table in changes]))
    later = _of_one_sample([t.waves.sides[1].table if isinstance(t, Change) else t for t in estimates])
    return [
        _change(table, next(earlier), own) if isinstance(table, Change) else own
        for table, own in zip(estimates, later)
    ]


def _change(table: Change, *waves: Withheld) -> Withheld:
    """A change is withheld if either wave's estimate is, since the other's may be known."""
    of_waves = (
        side.picked(np.where(wave.estimate, wave.reasons, ""), "")
        for side, wave in zip(table.waves.sides, waves)
    )
    reasons = [str(max(pair)) for pair in zip(*of_waves)]
    return _of_functions(reasons, table.coefficients)


def _of_one_sample(estimates: Sequence[Estimates]) -> list[Withheld]:
    shown: dict[str, list[Domains]] = {}
    for item in (item for table in estimates for item in table.basis.items if item.estimand.adds_up):
        known, domains = shown.setdefault(item.labels["variable"], []), item.estimand.domains
        if not any(np.array_equal(other.codes, domains.codes) for other in known):  # type: ignore[arg-type]
            known.append(domains)
    return [_table(table, shown) for table in estimates]


def _table(table: Estimates, shown: dict[str, list[Domains]]) -> Withheld:
    basis, reasons = table.basis, list[str]()
    figures = (
        basis.assessment.split(getattr(basis.assessment.figures, key))
        for key in ("estimate", "lower", "upper")
    )
    for item, estimate, lower, upper in zip(basis.items, *figures):
        estimand, domains = item.estimand, item.estimand.domains
        answers = domains.sum(domains.ones * ~imputed.rows(basis.request.pipeline, estimand))
        few = (domains.respondents > 0) & (answers < FEWEST)
        why = np.full(len(few), "", object)
        if estimand.adds_up:
            why[_with_complements(domains, answers, few, shown[item.labels["variable"]])] = _COMPLEMENT
        if estimand.is_an_answer:
            for limit in (lower, upper) if basis.coefficients is None else ():
                for beyond, level in _tails(estimand, limit):
                    why[(beyond == 0) & (level > 0) & (level < FEWEST)] = _LIMIT
            for beyond, level in _tails(estimand, estimate):
                why[(beyond + level < FEWEST) & np.isfinite(estimate)] = _EXTREME
        why[few] = _FEW
        reasons += why.tolist()
    return _of_functions(reasons, basis.coefficients)


def _of_functions(reasons: list[str], coefficients: Floats | None) -> Withheld:
    """A function of estimates is withheld if any of them is."""
    if coefficients is not None:
        reasons = [max((reasons[row] for row in np.flatnonzero(used)), default="") for used in coefficients]
    return Withheld(np.array([reason not in ("", _LIMIT) for reason in reasons]), reasons)


def _tails(quantile: Estimand, values: Floats) -> list[tuple[Floats, Floats]]:
    """Below and above each domain's value: the number of respondents beyond it, and the number at it."""
    domains, y = quantile.domains, quantile.y
    value = domains.by_row(values)
    level = domains.sum(domains.ones * (y == value))
    return [(domains.sum(domains.ones * side), level) for side in (y < value, y > value)]


def _with_complements(domains: Domains, answers: Floats, few: Mask, others: Sequence[Domains]) -> Mask:
    """Add the smallest domains, until those withheld within any larger domain on the page hold enough together."""
    hidden = few.copy()
    if not few.any():
        return hidden
    groupings = [
        groups
        for other in others
        if not np.array_equal(other.codes, domains.codes)  # type: ignore[arg-type]
        for groups in _groupings(domains, other)
    ]
    by_size = np.argsort(domains.respondents, kind="stable")
    while True:
        before = hidden.sum()
        for groups in groupings:
            held = sums(groups, answers * hidden, 0)
            exposed = ((held > 0) & (held < FEWEST))[groups]
            shown = by_size[(exposed & ~hidden & (domains.respondents > 0))[by_size]]
            hidden[shown[np.unique(groups[shown], return_index=True)[1]]] = True
        if hidden.sum() == before:
            return hidden


def _groupings(domains: Domains, other: Domains) -> list[Ints]:
    """Groups of domains whose sum the other table gives: all of them, and its own domains if they nest these."""
    whole = np.zeros(domains.count, np.intp)
    if domains.codes is None or other.codes is None:
        return [whole]
    own, theirs, parents = domains.codes[domains.inside], other.codes[domains.inside], whole.copy()
    parents[own] = theirs
    return [parents, whole] if (parents[own] == theirs).all() else [whole]
