"""Why a regression, or one of its coefficients, has no estimate in a domain, in terms of the user's columns."""

from collections.abc import Iterable

import numpy as np

from steelyard.errors import Column, Message
from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.numerics.estimands.glm import Fit, Problem
from steelyard.numerics.estimands.model import Model
from steelyard.survey.data.wording import counted, series
from steelyard.survey.estimates.terms import Term

_INVOLVED = 1e-5  # a regressor with a smaller share in a direction is there by rounding
_MOST_NAMED = 8


def fault(model: Model, domain: int) -> Message | None:
    """The end of a sentence, with advice."""
    if (fit := model.fits.get(domain)) is None:
        return Message("no respondent has a value in every column of the model.")
    if fit.diverging is not None:
        return _separation(model, domain, fit)
    return _collinearity(model, domain, fit) if np.isnan(fit.coefficients).any() else None


def _columns(terms: Iterable[Term]) -> Message:
    *others, last = map(Column, dict.fromkeys(name for term in terms for name in term))
    listed = [part for column in others for part in (column, ", ")][:-1]
    return Message(*listed, " and " * bool(others), last)


def _involved(direction: Floats) -> Mask:
    """The regressors with a part in a direction, but for the intercept."""
    return (np.abs(direction) > _INVOLVED * np.abs(direction).max()) & (np.arange(len(direction)) > 0)


def _cells(model: Model, domain: int, term: Term, rows: Mask) -> str:
    """The levels of a term's categorical columns that some rows have."""
    values, names = model.values_in(domain), [name for name in term if name in model.levels]
    cells = np.unique(np.column_stack([values[name][rows] for name in names]), axis=0).tolist()
    described = (
        ", ".join(f"{name}={model.levels[name][code]}" for name, code in zip(names, cell)) for cell in cells
    )
    return series((f"({text})" if names[1:] else text for text in described), _MOST_NAMED)


def _collinearity(model: Model, domain: int, fit: Fit) -> Message:
    regressors, problem = model.regressors, fit.problem
    if (rows := np.count_nonzero(fit.weights)) < len(regressors):
        return Message(
            t"the model has {len(regressors)} coefficients, and only {counted(rows, 'respondent')}."
        )
    values = model.values_in(domain)
    for term in dict.fromkeys(each.term for each in regressors if each.levels):
        names = [name for name in term if name in model.levels]
        occupied = np.zeros([len(model.levels[name]) for name in names], bool)
        occupied[*(values[name] for name in names)] = True
        if not occupied.all():
            cell = np.argwhere(~occupied)[0].tolist()
            lacked = " with ".join(f"{name}={model.levels[name][code]}" for name, code in zip(names, cell))
            return Message(
                t"no respondent has {lacked}. Merge levels of {_columns([tuple(names)])}, or leave out the term."
            )
    if constant := [each for each, row in zip(regressors[1:], problem.x[1:]) if not row.any()]:
        return Message(
            t"{_columns([constant[0].term])} has one value, so it is collinear with the intercept. Leave it out."
        )
    aliases = fit.aliases * fit.spreads[:, None] / fit.spreads
    tied = [regressors[place] for place in np.flatnonzero(_involved(np.abs(aliases).max(axis=1))).tolist()]
    if not tied or (fit.weights.min() < 0 and np.linalg.matrix_rank(problem.x) == len(regressors)):
        return Message("the negative weights leave the model without a solution. Calibrate with `bounds`.")
    labels = series((each.label for each in tied), _MOST_NAMED)
    return Message(
        t"the terms in {_columns(each.term for each in tied)} are collinear: one of {labels} follows from the others. "
        t"Leave out a term, or merge levels."
    )


def _separation(model: Model, domain: int, fit: Fit) -> Message:
    problem, outcome, y = fit.problem, model.outcome, fit.problem.y[fit.weights != 0]
    assert fit.diverging is not None
    if not len(y) or y.min() == y.max():
        return Message(t"{outcome:column} is the same for every respondent.")
    terms = [each.term for each in model.regressors]
    suspects = _involved(fit.diverging * problem.x.std(axis=1))
    if (fit.weights.min() < 0 and problem.fit(np.abs(fit.weights)).diverging is None) or not suspects.any():
        return Message("the negative weights leave the model without a solution. Calibrate with `bounds`.")

    def without(kept: list[Term]) -> tuple[Problem, Fit]:
        rows = [not term or term in kept for term in terms]
        smaller = Problem(problem.family, problem.y, problem.x[rows], problem.centres[rows])
        return smaller, smaller.fit(np.abs(fit.weights))

    # Once the rows are separated, every term drifts. So those that are not needed for it are dropped in turn.
    kept = list(dict.fromkeys(term for term, suspect in zip(terms, suspects) if suspect))
    if alone := next((term for term in kept if without([term])[1].diverging is not None), None):
        kept = [alone]
    for term in kept[::-1] if kept[1:] else ():
        if without(others := [each for each in kept if each != term])[1].diverging is not None:
            kept = others
    smaller, refit = without(kept)
    where = " in some rows"
    if refit.diverging is not None and all(name in model.levels for term in kept for name in term):
        move = np.abs(refit.diverging @ smaller.x)
        columns = tuple(dict.fromkeys(name for term in kept for name in term))
        where = f" at {_cells(model, domain, columns, move > _INVOLVED * move.max())}"
    return Message(
        t"there is separation: {outcome:column} follows without error from {_columns(kept)}{where}, so a "
        t"coefficient would be infinite. Merge levels, or leave out the term."
    )
