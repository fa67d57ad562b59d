"""The respondents on whom the results depend most, told so that their answers cannot be worked out."""

from collections.abc import Sequence

import numpy as np

from steelyard.numerics.arrays import Floats
from steelyard.report.disclosure import Withheld
from steelyard.report.tables import Grid
from steelyard.report.wording import Labels, columns, named, opening, quantity, rounded
from steelyard.survey.estimation import Estimates
from steelyard.survey.state import State

SHOWN = 10
_MOST_ESTIMANDS = 20
# An exact effect, divided by the weight beside it, would give the answer back.
_LIMITS = (0.1, 0.25, 0.5, 1, 2)
_BANDS = ("under 0.1", "0.1 to 0.25", "0.25 to 0.5", "0.5 to 1", "1 to 2", "over 2")


def influential(
    state: State, estimates: Sequence[Estimates], withheld: Sequence[Withheld], labels: Labels
) -> Grid:
    """By their largest effect on an estimate, or by weight if no estimate can rank them."""
    effects, causes, titles = _effects(state, estimates, withheld, labels)
    ranked = effects.any()
    key = effects if ranked else np.abs(state.weights)
    rows = np.flatnonzero(state.origin.status.respondent & (key > 0))
    rows = rows[np.argsort(-key[rows], kind="stable")[:SHOWN]]
    cells = [
        [
            f"{row + 1}",
            *map(rounded, (state.origin.weights[row], state.weights[row])),
        ]
        for row in rows.tolist()
    ]
    headings = ["Row", "Design weight", "Final weight"]
    rows_note = "Rows are counted from 1, without the header."
    if not ranked:
        return Grid(headings, cells, notes=[f"These respondents have the largest weights. {rows_note}"])
    for line, row in zip(cells, rows):
        line[1:1] = [titles[causes[row]], _BANDS[np.searchsorted(_LIMITS, effects[row])]]
    headings[1:1] = ["Estimate", "Effect"]
    notes = [
        "The effect is about how far the estimate would move, in standard errors, if the unit were left out and the "
        f"rest weighted again. It is given in bands, to protect the unit's answer. {rows_note}"
    ]
    if len(titles) == _MOST_ESTIMANDS:
        notes.append(f"The first {_MOST_ESTIMANDS} estimated quantities were searched.")
    return Grid(headings, cells, labels=2, notes=notes)


def _effects(
    state: State, estimates: Sequence[Estimates], withheld: Sequence[Withheld], labels: Labels
) -> tuple[Floats, np.ndarray, list[str]]:
    """Each row's largest score over a standard error, and which of the titles it belongs to.

    A yes or no is passed over, because the top rows would be a list of those who gave the rarer answer. No
    domain is named, for the same reason.
    """
    weights, titles = state.weights, list[str]()
    effects, causes = np.zeros(len(weights)), np.zeros(len(weights), int)
    for table, hidden in zip(estimates, withheld):
        usable = (table["se"] > 1e-9 * np.abs(table["estimate"])) & ~hidden.estimate
        for item, errors in zip(
            table._items, np.split(np.where(usable, table["se"], np.inf), len(table._items))
        ):
            estimand, scope = item.estimand, item.estimand.scope
            if len(titles) == _MOST_ESTIMANDS or np.isinf(errors).all():
                continue
            answers = estimand.y[scope.inside]
            if not ((answers > answers.min()) & (answers < answers.max())).any():
                continue
            influence = estimand.influence(weights, estimand.value(weights))
            scores = state.linearization.scores(influence, scope.domain, scope.count).own
            effect = np.abs(scores) / scope.by_row(errors) * state.origin.status.respondent
            causes[effect > effects] = len(titles)
            effects = np.fmax(effects, effect)
            within = f" by {columns(table._request.by, labels)}" * bool(table._request.by)
            titles.append(
                f"{opening(quantity(table.kind))} of {named(item.labels['variable'], labels)}{within}"
            )
    return effects, causes, titles
