"""The respondents on whom the results depend most, told so that their answers cannot be worked out."""

from collections.abc import Sequence

import numpy as np

from steelyard.numerics.core.arrays import Floats
from steelyard.report.tables import Grid
from steelyard.survey.data.wording import Labels, columns, named, opening, rounded
from steelyard.survey.estimates.change import Change
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.publication.disclosure import Withheld
from steelyard.survey.steps.pipeline import Pipeline

SHOWN = 10
_MOST_ESTIMANDS = 20
# An exact effect, divided by the weight beside it, would give the answer back.
_LIMITS = (0.1, 0.25, 0.5, 1, 2)
_BANDS = ("under 0.1", "0.1 to 0.25", "0.25 to 0.5", "0.5 to 1", "1 to 2", "over 2")


def influential(
    pipeline: Pipeline, estimates: Sequence[Estimates], withheld: Sequence[Withheld], labels: Labels
) -> Grid:
    """By their largest effect on an estimate, or by weight if no estimate can rank them."""
    effects, causes, titles = _effects(pipeline, estimates, withheld, labels)
    ranked = effects.any()
    key = effects if ranked else np.abs(pipeline.weights)
    rows = np.flatnonzero(pipeline.data.status.respondent & (key > 0))
    rows = rows[np.argsort(-key[rows], kind="stable")[:SHOWN]]
    cells = [
        [
            f"{row + 1}",
            *map(rounded, (pipeline.data.weights[row], pipeline.weights[row])),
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
    pipeline: Pipeline, estimates: Sequence[Estimates], withheld: Sequence[Withheld], labels: Labels
) -> tuple[Floats, np.ndarray, list[str]]:
    """Each row's largest score over a standard error, and which of the titles it belongs to.

    A yes or no is passed over, because the top rows would be a list of those who gave the rarer answer. No
    domain is named, for the same reason.
    """
    weights, titles = pipeline.weights, list[str]()
    effects, causes = np.zeros(len(weights)), np.zeros(len(weights), int)
    for table, hidden in zip(estimates, withheld):
        if table.basis.coefficients is not None or isinstance(table, Change):
            continue
        usable = (table["se"] > 1e-9 * np.abs(table["estimate"])) & ~hidden.estimate
        for item, errors in zip(
            table.basis.items, table.basis.assessment.split(np.where(usable, table["se"], np.inf))
        ):
            estimand, domains = item.estimand, item.estimand.domains
            if len(titles) == _MOST_ESTIMANDS or np.isinf(errors).all():
                continue
            answers = estimand.y[domains.inside]
            if not ((answers > answers.min()) & (answers < answers.max())).any():
                continue
            influence = estimand.linearised(weights, estimand.value(weights))
            scores = pipeline.linearization.scores(influence, domains).sampling
            effect = np.abs(scores) / domains.by_row(errors) * pipeline.data.status.respondent
            causes[effect > effects] = len(titles)
            effects = np.fmax(effects, effect)
            within = f" by {columns(table.by, labels)}" * bool(table.by)
            titles.append(f"{opening(table.title)} of {named(item.labels['variable'], labels)}{within}")
    return effects, causes, titles
