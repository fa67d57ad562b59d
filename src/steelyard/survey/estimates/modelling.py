"""From column names to a regression in every domain."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np

from steelyard.errors import Message, Option, SteelyardError, listing, unknown
from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.numerics.estimands.coefficient import Coefficient
from steelyard.numerics.estimands.glm import BINOMIAL, FAMILIES, Family
from steelyard.numerics.estimands.model import Model
from steelyard.numerics.variance.small_sample import corrector
from steelyard.survey.data.declarations import Key, LevelColumns
from steelyard.survey.data.frame import Frame, names, rows_of
from steelyard.survey.data.levels import Coded, match, occurring, spelling
from steelyard.survey.estimates.answered import Answered
from steelyard.survey.estimates.model_faults import fault
from steelyard.survey.estimates.regression import Regression
from steelyard.survey.estimates.request import Item, Request
from steelyard.survey.estimates.terms import Term, regressors_of, terms_of
from steelyard.survey.estimates.uncertainty import replicator

MOST_CELLS = 250_000_000  # rows times coefficients, of which up to three arrays are held


def regression(
    request: Request,
    y: Annotated[str, Key(role="predictor")],
    predictors: Annotated[Any, Key(written=list[str])] = (),
    *,
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    level: Annotated[Any, Key(written=list[str])] = None,
    categorical: Annotated[LevelColumns, Key("categorical_predictors")] | None = None,
    base: Mapping[str, str] | None = None,
) -> Regression:
    """The coefficients of a linear, logistic or Poisson regression with an intercept.

    y: The columns to regress on `predictors`.
    predictors: Their predictors. Text is categorical, and 'a*b' stands for a, b and their interaction.
    family: Linear regression is gaussian, and logistic is binomial.
    level: For a logistic regression, the levels of y that count as 1.
    categorical: The numeric predictors that are codes of levels.
    base: The level with which a predictor's others are compared, as in region=North. Default: its first.
    """
    frame = request.pipeline.frame
    terms = terms_of(predictors, frame.columns)
    columns = list(dict.fromkeys(name for term in terms for name in term))
    numeric = [name for name in columns if frame.is_numeric(name) and name not in names(categorical)]
    if y in columns:
        raise SteelyardError(t"{y:column} is both the outcome and a predictor.")
    if not isinstance(base, Mapping | None):
        raise SteelyardError('`base` takes a level for each column, as in {"region": "North"}.')
    for option, named in (("categorical", names(categorical)), ("base", base or {})):
        for name in named:
            if name not in columns or name in numeric:
                advice = Message(" Name it in `regression.categorical` too." * (name in numeric))
                raise SteelyardError(
                    t"{Option(option, method='regression')} names {name:column}, which is no categorical "
                    t"predictor.{advice}"
                )
    items = partial(
        _items, y=y, terms=terms, numeric=numeric, family=FAMILIES[family], level=level, base=base or {}
    )
    return Regression.of("regression", request, request.items(items))


def _items(
    request: Request,
    *,
    y: str,
    terms: list[Term],
    numeric: Collection[str],
    family: Family,
    level: Any,
    base: Mapping[str, Any],
) -> Iterator[Item]:
    pipeline, frame = request.pipeline, request.pipeline.frame
    columns = list(dict.fromkeys(name for term in terms for name in term))
    if level is not None and family is not BINOMIAL:
        raise SteelyardError('`level` goes with `family="binomial"`.')
    is_trait = family is BINOMIAL and (level is not None or not frame.is_numeric(y))
    numeric = [*numeric, *[y] * (not is_trait)]
    answered = Answered.of(request, [y, *columns], numeric)
    domains, inside = answered.domains, answered.domains.inside
    if not inside.any():
        raise SteelyardError(t"No respondent has a value in each of {listing(map(repr, [y, *columns]))}.")

    values, labels = {name: frame.numbers(name, inside) for name in numeric}, {"variable": y}
    if is_trait:
        values[y], labels["level"] = _trait(frame, y, level, inside)
    _check_range(y, values[y], inside, family)
    coded = {name: _based(frame, name, inside, base) for name in columns if name not in numeric}
    levels = {name: each.levels for name, each in coded.items()}
    regressors = regressors_of(terms, levels)
    if len(regressors) * inside.sum() > MOST_CELLS:
        raise SteelyardError(
            t"{len(regressors)} coefficients on {inside.sum():,} rows pass the limit of {MOST_CELLS:,} figures."
        )

    is_corrected = request.variance == "robust" and replicator(pipeline, request.variance) is None
    model = Model(
        family,
        y,
        regressors,
        values | {name: each.codes for name, each in coded.items()},
        levels,
        domains,
        domains.rows(),
        pipeline.weights,
        corrector(pipeline.robust.leverage) if is_corrected else None,
    )
    if not request.by_columns and (found := fault(model, 0)):
        raise SteelyardError(t"The regression of {y:column} cannot be fitted: {found}")
    # Imputed rows are left out, so only winsorizing can have changed a value here.
    sources = {
        name: name
        for name in numeric
        if name in pipeline.values and (name not in pipeline.imputed or name in pipeline.removed)
    }
    first = Coefficient(domains, values[y] * inside, model, 0, sources=sources)
    for place, regressor in enumerate(regressors):
        yield Item(labels | {"term": regressor.label}, replace(first, place=place), answered.missing)


def _occurring(frame: Frame, name: str, inside: Mask) -> Coded:
    """The levels of the model's rows. The other rows get the first one's."""
    column = frame.coded(name)
    return occurring(np.where(inside, column.codes, column.codes[inside.argmax()]), column.levels)


def _places(name: str, wanted: list[Any], levels: list[Any]) -> list[int]:
    places: list[int] = match(wanted, levels, t"{name:column}").tolist()
    if -1 in places:
        raise unknown(t"level of {name:column}:", wanted[places.index(-1)], levels)
    return places


def _based(frame: Frame, name: str, inside: Mask, base: Mapping[str, Any]) -> Coded:
    """A categorical predictor, with its base first."""
    column = _occurring(frame, name, inside)
    if len(column.levels) == 1:
        raise SteelyardError(
            t"{name:column} has the one level {column.levels[0]!r}, so it is collinear with the intercept. "
            t"Leave it out."
        )
    if name not in base:
        return column
    order = np.argsort(
        np.arange(len(column.levels)) != _places(name, [base[name]], column.levels)[0], kind="stable"
    )
    return Coded(np.argsort(order).take(column.codes), [column.levels[place] for place in order])


def _trait(frame: Frame, y: str, level: Any, inside: Mask) -> tuple[Floats, str]:
    """1 for the levels asked for, or else for yes, or else for the second of two. Then their name."""
    column = _occurring(frame, y, inside)
    if level is not None:
        places = _places(y, names(level), column.levels)
    elif len(column.levels) > 2:
        raise SteelyardError(
            t"{y:column} has the levels {listing(map(repr, column.levels))}. Name those that count as 1 with `level`."
        )
    else:
        places = [
            max(range(len(column.levels)), key=lambda place: (spelling(column.levels[place]) == "yes", place))
        ]
    return 1.0 * np.isin(column.codes, places), " or ".join(str(column.levels[place]) for place in places)


def _check_range(name: str, y: Floats, inside: Mask, family: Family) -> None:
    least, most = family.possible
    if (outside := inside & ((y < least) | (y > most))).any():
        needed = "from 0 to 1" if family is BINOMIAL else "of 0 or more"
        advice = Message(
            " If it holds codes, name those that count as 1 with `level`." * (family is BINOMIAL)
        )
        raise SteelyardError(
            t"A {family.title} regression needs values {needed}, but {name:column} has others in "
            t"{rows_of(outside)}.{advice}"
        )
