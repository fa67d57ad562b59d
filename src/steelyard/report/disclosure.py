"""Which figures the page withholds, because they would give a respondent's answer away."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.numerics.arrays import Floats, Ints, Mask, sums
from steelyard.numerics.estimands import Difference, Estimand, Gini, Quantile, Scope
from steelyard.survey.estimation import Estimates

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
    scopes: dict[str, list[Scope]] = {}
    for item in (item for table in estimates for item in table._items):
        if _adds_up(inner := _inner(item.estimand)):
            known = scopes.setdefault(item.labels["variable"], [])
            if not any(np.array_equal(scope.domain, inner.scope.domain) for scope in known):  # type: ignore[arg-type]
                known.append(inner.scope)
    return [_table(table, scopes) for table in estimates]


def _inner(estimand: Estimand) -> Estimand:
    return estimand.estimand if isinstance(estimand, Difference) else estimand


def _adds_up(estimand: Estimand) -> bool:
    return not isinstance(estimand, Quantile | Gini)


def _table(table: Estimates, scopes: dict[str, list[Scope]]) -> Withheld:
    reasons: list[str] = []
    figures = (np.split(table[key], len(table._items)) for key in ("estimate", "lower", "upper"))
    for item, estimate, lower, upper in zip(table._items, *figures):
        estimand, inner = item.estimand, _inner(item.estimand)
        few = (inner.scope.rows > 0) & (inner.scope.rows < FEWEST)
        why = np.full(len(few), "", object)
        if _adds_up(inner):
            why[_with_complements(inner.scope, few, scopes[item.labels["variable"]])] = _COMPLEMENT
        elif isinstance(estimand, Quantile):
            for limit in (lower, upper):
                for beyond, level in _tails(estimand, limit):
                    why[(beyond == 0) & (level > 0) & (level < FEWEST)] = _LIMIT
            for beyond, level in _tails(estimand, estimate):
                why[(beyond + level < FEWEST) & np.isfinite(estimate)] = _EXTREME
        why[few] = _FEW
        reasons += [max(why[estimand.signs != 0])] if isinstance(estimand, Difference) else why.tolist()
    return Withheld(np.array([reason not in ("", _LIMIT) for reason in reasons]), reasons)


def _tails(quantile: Quantile, values: Floats) -> list[tuple[Floats, Floats]]:
    """Below and above each domain's value: the number of respondents beyond it, and the number at it."""
    scope, y = quantile.scope, quantile.y
    value = scope.by_row(values)
    level = scope.sum(scope.ones * (y == value))
    return [(scope.sum(scope.ones * side), level) for side in (y < value, y > value)]


def _with_complements(scope: Scope, few: Mask, others: Sequence[Scope]) -> Mask:
    """Add the smallest domains, until those withheld within any larger domain on the page hold enough together."""
    hidden = few.copy()
    if not few.any():
        return hidden
    groupings = [
        groups
        for other in others
        if not np.array_equal(other.domain, scope.domain)  # type: ignore[arg-type]
        for groups in _groupings(scope, other)
    ]
    by_size = np.argsort(scope.rows, kind="stable")
    while True:
        before = hidden.sum()
        for groups in groupings:
            held = sums(groups, scope.rows * hidden, 0)
            exposed = ((held > 0) & (held < FEWEST))[groups]
            shown = by_size[(exposed & ~hidden & (scope.rows > 0))[by_size]]
            hidden[shown[np.unique(groups[shown], return_index=True)[1]]] = True
        if hidden.sum() == before:
            return hidden


def _groupings(scope: Scope, other: Scope) -> list[Ints]:
    """Groups of domains whose sum the other table gives: all of them, and its own domains if they nest these."""
    whole = np.zeros(scope.count, np.intp)
    if scope.domain is None or other.domain is None:
        return [whole]
    own, theirs, parents = scope.domain[scope.inside], other.domain[scope.inside], whole.copy()
    parents[own] = theirs
    return [parents, whole] if (parents[own] == theirs).all() else [whole]
