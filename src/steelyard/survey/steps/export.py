"""The columns that a weighted file gains.

Replicate weights repeat what the steps did to the weights, but not what they did to values. With a changed column,
they would give another program a standard error that is wrong and looks right. So a file has one or the other.
"""

import numpy as np

from steelyard.errors import Message, SteelyardError, listing
from steelyard.survey.data import checks
from steelyard.survey.data.replicate_weights import ReplicateWeights
from steelyard.survey.steps.pipeline import Pipeline


def of_steps(pipeline: Pipeline) -> dict[str, np.ndarray]:
    """Where two steps give a column of one name, the later one's."""
    return {name: column for step in pipeline.steps for name, column in step.exported().items()}


def new_columns(pipeline: Pipeline, name: str, replicates: ReplicateWeights | None) -> dict[str, np.ndarray]:
    """The final weights under `name`, and then the replicate weights or else the steps' columns."""
    others = of_steps(pipeline)
    if replicates is not None:
        if others:
            checks.warn(
                Message(
                    t"Replicate weights cannot repeat a change of values, and would give {listing(map(repr, others))} "
                    t"wrong standard errors, so those columns are left out. Write them without replicate weights."
                )
            )
        others = replicates.columns
    if pipeline.subpopulation is not None:
        others = {"in_subpopulation": pipeline.subpopulation.rows.astype(np.int32), **others}
    if name in others:
        whose = "a step's column" if replicates is None else "a replicate weight"
        raise SteelyardError(t"{name:column} is also the name of {whose}. Choose another `name`.")
    return {name: pipeline.weights.copy(), **others}


def warn_of_changed_values(pipeline: Pipeline) -> None:
    """For whoever takes replicate weights away from their sample."""
    if pipeline.values:
        checks.warn(
            Message(
                t"These replicate weights suit {listing(map(repr, pipeline.values))} only as reported. For the "
                t"changed values, let steelyard estimate with `variance`, which repeats every step in each replicate."
            )
        )
