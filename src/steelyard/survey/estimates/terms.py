"""From a list of predictors to the regressors of a model, coded as R codes them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations, product
from math import prod
from typing import Any

from steelyard.errors import Message, SteelyardError
from steelyard.numerics.estimands.model import Regressor
from steelyard.survey.data.frame import names

type Term = tuple[str, ...]

CROSS = "*"
MOST_COEFFICIENTS = 500


def term_of(given: Any, columns: Collection[str]) -> Term:
    """A column, a tuple of columns, or their names joined by *."""
    if isinstance(given, str) and given not in columns:
        return tuple(part.strip() for part in given.split(CROSS))
    return tuple(given) if isinstance(given, tuple | list) else (given,)


def title(term: Term) -> str:
    return CROSS.join(map(str, term))


def key(term: Term) -> Term:
    """The same for the same columns in any order."""
    return tuple(sorted(term, key=str))


def terms_of(predictors: Any, columns: Collection[str]) -> list[Term]:
    """In the order given, each once. A tuple is one interaction, and "a*b" stands for a, b and theirs."""
    found: dict[Term, Term] = {}
    for given in names(predictors):
        if not (term := term_of(given, columns)):
            raise SteelyardError("An interaction in `predictors` names no column.")
        if 2 ** len(term) > MOST_COEFFICIENTS:
            raise SteelyardError(t"The interaction {title(term)} has too many columns.")
        for size in range(1 if isinstance(given, str) else len(term), len(term) + 1):
            for part in combinations(term, size):
                found.setdefault(key(part), part)
    return list(found.values())


def regressors_of(terms: Sequence[Term], levels: Mapping[str, list[Any]]) -> list[Regressor]:
    """The intercept and each term's. `levels` are those of the categorical columns, with the base first."""
    keys, found = {(), *map(key, terms)}, [Regressor("intercept")]
    for term in terms:
        if twice := [name for name in term if name in levels and term.count(name) > 1]:
            raise SteelyardError(
                t"The interaction {title(term)} has the categorical column {twice[0]:column} twice."
            )
        # A column keeps its base if the model lacks the rest of the term, which would have stood for that level.
        codes = {
            name: range(key(tuple(other for other in term if other != name)) in keys, len(levels[name]))
            for name in term
            if name in levels
        }
        if len(found) + prod(map(len, codes.values())) > MOST_COEFFICIENTS:
            raise _too_many(levels)
        regressors = list(_of_term(term, codes, levels))
        is_every_cell = len(codes) == len(term) and not any(each.start for each in codes.values())
        found += regressors[is_every_cell:]
    return found


def _of_term(term: Term, codes: Mapping[str, range], levels: Mapping[str, list[Any]]) -> Iterator[Regressor]:
    """The first column's levels vary fastest."""
    for cell in product(*reversed([*codes.values()])):
        chosen = dict(zip(codes, reversed(cell)))
        label = title(
            tuple(f"{name}={levels[name][chosen[name]]}" if name in chosen else name for name in term)
        )
        yield Regressor(
            label, term, tuple(name for name in term if name not in chosen), tuple(chosen.items())
        )


def _too_many(levels: Mapping[str, list[Any]]) -> SteelyardError:
    cause = Message()
    if levels:
        name = max(levels, key=lambda name: len(levels[name]))
        cause = Message(t" {name:column} has {len(levels[name]):,} levels, with a coefficient for each.")
    return SteelyardError(t"The model passes the limit of {MOST_COEFFICIENTS} coefficients.{cause}")
