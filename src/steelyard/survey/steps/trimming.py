"""The trimming step: raking within bounds to the totals that the incoming weights give.

The trimmed weight is w exp(a'l), cut off at the bounds, where a holds the unit's values in the last calibration's
targets and l restores their totals. With no calibration, a is 1: the excess is spread in proportion to the weights.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.weighting.calibration import FREE
from steelyard.numerics.weighting.replicate import FULL_SAMPLE
from steelyard.survey.data import checks
from steelyard.survey.data.declarations import Key
from steelyard.survey.data.sample_data import SampleData
from steelyard.survey.data.targets import Targets
from steelyard.survey.data.wording import Labels
from steelyard.survey.steps.constrained import ConstrainedStep, between, operation_on, solved
from steelyard.survey.steps.matching import match_targets, uncentred
from steelyard.survey.steps.pipeline import Pipeline


def trim(
    pipeline: Pipeline,
    *,
    lower: Annotated[float, Key("trim_lower")] | None = None,
    upper: Annotated[float, Key("trim_upper")] | None = None,
) -> Pipeline:
    """Bring the weights within bounds, keeping the calibrated totals, or else the sum of the weights.

    lower: Raise smaller weights to this, keeping the totals.
    upper: Lower larger weights to this, keeping the totals.
    """
    bounds = checks.pair(t"(`lower`, `upper`)", (lower, upper))
    data, incoming = pipeline.data, pipeline.current
    if bounds == FREE:
        raise SteelyardError("Trimming needs `lower`, `upper` or both.")
    if earlier := pipeline.of_kind(ConstrainedStep):
        last, operation = earlier[-1], earlier[-1].operation
        constraints = [each for each in last.constraints if each.kind != "shape"]
        matrix = operation.matrix.rows(np.array([each.kind != "shape" for each in last.constraints]))
        counted, households = operation.counted, operation.households
        # The last step's bounds and cap still hold, and the units that it did not move stay where they are.
        ends = operation.bounds(pipeline.incoming(last), FULL_SAMPLE)
        floor, ceiling = (free if end is None else end for free, end in zip(FREE, ends))
        ceiling = ceiling if last.result.cap is None else np.minimum(ceiling, last.result.cap)
        held = operation.certain if operation.trims else last.result.slopes == 0
    else:
        counted, households, (floor, ceiling), held = data.status.respondent, None, FREE, data.enumerated
        matrix, constraints = match_targets(data.frame, Targets(size=1), counted, [], incoming)
    counted = counted & (incoming != 0)
    totals = uncentred(constraints, matrix.dot(incoming * counted)).tolist()
    constraints = [
        replace(each, low=total, high=total, variance=0.0) for each, total in zip(constraints, totals)
    ]
    operation = operation_on(
        data,
        matrix,
        constraints,
        counted,
        method="raking",
        weight_bounds=bounds,
        households=households,
        trims=True,
        limits=(floor, ceiling),
        certain=held,
    )
    result = solved(operation, incoming, constraints)
    outside = int((counted & ((incoming < bounds[0]) | (incoming > bounds[1]))).sum())
    notes = (f"{outside:,} of the weights lay outside the bounds and were trimmed.",) if outside else ()
    return pipeline.then(
        TrimmingStep(
            weights=result.weights, notes=notes, operation=operation, result=result, constraints=constraints
        )
    )


@dataclass(frozen=True, kw_only=True)
class TrimmingStep(ConstrainedStep):
    name = "trimming"

    def describe(self, data: SampleData, labels: Labels) -> Iterator[str]:
        kept = (
            "their sum" if [each.kind for each in self.constraints] == ["size"] else "the calibrated totals"
        )
        yield f"The weights were trimmed to lie {between(*self.operation.weight_bounds)}, and raked to keep {kept}."
