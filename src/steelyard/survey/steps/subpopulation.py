"""`where`: estimates for part of the population.

No row is dropped. Those outside count as 0 in every total, so that the variance has all the strata and clusters, and
the chance in how many of the sample fall inside (Cochran, 1977, sections 2.12 and 2.13).
"""

from typing import Any

import numpy as np

from steelyard.errors import Message, SteelyardError
from steelyard.numerics.core.arrays import Mask
from steelyard.survey.data import checks
from steelyard.survey.data.assigned import VALUE, one_column
from steelyard.survey.data.expressions import Expression
from steelyard.survey.data.frame import Frame, rows_of
from steelyard.survey.data.levels import spelling
from steelyard.survey.steps.pipeline import Pipeline, Subpopulation

_TRUTH: dict[Any, bool] = {1: True, "yes": True, 0: False, "no": False, "": False}


def where(pipeline: Pipeline, condition: Any) -> Pipeline:
    frame, earlier = pipeline.frame, pipeline.subpopulation
    columns: tuple[str | None, ...]
    if not isinstance(condition, str):
        source, name, columns = one_column(condition, pipeline.data.frame, "The condition"), VALUE, (None,)
        text = "a given condition holds"
    elif condition in frame.columns:
        source, name, columns, text = frame, condition, (condition,), condition
    else:
        expression = Expression(condition)
        source, name = one_column(expression.evaluate(frame), frame, "The condition"), VALUE
        columns, text = tuple(expression.columns), condition.strip()
    subject = Message(t"The condition {text!r}" if isinstance(condition, str) else "The condition")
    candidates = pipeline.counted
    inside = _truth(source, name, candidates, subject)
    if not (inside & candidates).any():
        among = f" where {earlier.text}" if earlier else ""
        raise SteelyardError(t"{subject} holds for no respondent{among}, so there is nothing to estimate.")
    if (blank := source.blank(name) & candidates).any():
        checks.warn(
            t"{subject} is blank for {int(blank.sum()):,} of the respondents, who are left out. To say so, write "
            t"(...) IS TRUE, or to keep them (...) IS NOT FALSE."
        )
    for column in columns:
        if column in pipeline.imputed and (filled := pipeline.imputed[column] & candidates).any():
            checks.warn(
                t"{subject} takes the {int(filled.sum()):,} imputed values of {column:column} as if they had been "
                t"observed. Standard errors leave out the doubt about which side those respondents are on."
            )
    if earlier:
        inside, columns = inside & earlier.rows, (*earlier.columns, *columns)
        text = f"({earlier.text}) and ({text})"
    return pipeline.with_same_steps(subpopulation=Subpopulation(inside, text, columns))


def _truth(frame: Frame, name: str, needed: Mask, subject: Message) -> Mask:
    coded = frame.coded(name)
    meanings = [_TRUTH.get(spelling(level)) for level in coded.levels]
    if (other := needed & np.array([meaning is None for meaning in meanings])[coded.codes]).any():
        raise SteelyardError(
            t"{subject} must be true or false, 1 or 0, or yes or no, but is "
            t"{coded.levels[coded.codes[other.argmax()]]!r} in {rows_of(coded.codes == coded.codes[other.argmax()])}."
        )
    return np.array(meanings, bool)[coded.codes]
