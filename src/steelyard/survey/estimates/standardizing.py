"""From the shares of a standard population, by level, to standardised estimands."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from functools import reduce
from numbers import Real
from typing import Annotated, Any

import numpy as np

from steelyard.errors import SteelyardError, listing, unknown
from steelyard.numerics.core.arrays import Floats, Ints, Mask
from steelyard.numerics.estimands.known import Known
from steelyard.numerics.estimands.named_limits import NamedLimits
from steelyard.numerics.estimands.proportion import Proportion
from steelyard.numerics.estimands.ratio import Mean
from steelyard.numerics.estimands.standardized import (
    Standardized,
    StandardizedProportion,
    StandardizedWithLimits,
)
from steelyard.survey.data.declarations import Key
from steelyard.survey.data.frame import names, rows_of
from steelyard.survey.data.levels import combine, match
from steelyard.survey.estimates.request import Item, Request

type Standard = Annotated[Mapping[Any, Mapping[Any, float]], Key(written=list[str])]

MOST_CELLS = 10_000_000  # domains times groups
_KINDS: dict[type, type[Standardized]] = {
    Mean: Standardized,
    Proportion: StandardizedProportion,
    NamedLimits: StandardizedWithLimits,
}


def standardized(request: Request, items: Iterable[Item], standard: Standard | None) -> Iterator[Item]:
    """The shares of several columns are multiplied. A respondent with a blank in one counts as missing."""
    if standard is None:
        yield from items
        return
    if not (
        isinstance(standard, Mapping) and standard and all(isinstance(s, Mapping) for s in standard.values())
    ):
        raise SteelyardError(
            '`standardize` takes shares by level, as in {"age": {"young": 0.6, "old": 0.4}}.'
        )
    places, shares, blanks = zip(*(_groups(request, names(key), given) for key, given in standard.items()))
    sizes, columns = [len(each) for each in shares], [name for key in standard for name in names(key)]
    if np.prod(sizes, dtype=float) * len(request.levels) > MOST_CELLS:
        raise SteelyardError(
            t"The groups of `standardize` times the domains pass the limit of {MOST_CELLS:,}."
        )
    if len(set(columns)) < len(columns):
        raise SteelyardError("`standardize` names a column twice.")
    grouped, blank = np.min(places, axis=0) >= 0, np.any(blanks, axis=0)
    groups = np.ravel_multi_index(tuple(np.maximum(places, 0)), sizes)
    for item in items:
        crude = item.estimand
        if request.missing == "refuse" and (rows := crude.domains.inside & blank).any():
            raise SteelyardError(t"A column of `standardize` is blank in {rows_of(rows)}.")
        own = {each.name: getattr(crude, each.name) for each in fields(crude) if each.init}
        own["domains"] = replace(crude.domains, inside=crude.domains.inside & grouped)
        own["known"] = Known(others=crude.known.others)  # no population has the standard's make-up
        yield Item(
            item.labels | {"standard": ", ".join(map(str, columns))},
            _KINDS[type(crude)](**own, groups=groups, shares=reduce(np.outer, shares).ravel()),
            item.missing + crude.domains.dot(crude.domains.ones, 1.0 * blank),
        )


def _groups(request: Request, columns: list[str], given: Mapping[Any, float]) -> tuple[Ints, Floats, Mask]:
    """Each row's place among the positive shares or -1, those shares, and the rows with a blank."""
    frame, title = request.pipeline.frame, listing(map(repr, columns))
    if not all(isinstance(share, Real) and 0 <= share < np.inf for share in given.values()) or not any(
        given.values()
    ):
        raise SteelyardError(
            t"The shares of {title} in `standardize` must be numbers of 0 or more, and not all 0."
        )
    cells = combine([frame.coded(name) for name in columns])
    levels = [key if isinstance(key, tuple) else (key,) for key in given]
    found, shares = match(levels, cells.levels, title), np.array(list(given.values()), float)
    if (absent := (found < 0) & (shares > 0)).any():
        known = [level if len(level) > 1 else level[0] for level in cells.levels]
        raise unknown(t"level of {title} in `standardize`:", list(given)[absent.argmax()], known)
    if len(set(found[found >= 0].tolist())) < (found >= 0).sum():
        raise SteelyardError(t"`standardize` names a level of {title} twice.")
    place, listed = np.full(len(cells.levels), -1), np.isin(cells.codes, found)
    place[found[shares > 0]] = np.arange(np.count_nonzero(shares))
    blank = ~listed & np.any([frame.blank(name) for name in columns], axis=0)
    if (lacking := request.pipeline.counted & ~listed & ~blank).any():
        level = ", ".join(map(repr, cells.levels[cells.codes[lacking.argmax()]]))
        raise SteelyardError(
            t"`standardize` has no share for the level {level} of {title}. Give it one, or 0 to leave it out."
        )
    return place[cells.codes], shares[shares > 0] / shares.sum(), blank
