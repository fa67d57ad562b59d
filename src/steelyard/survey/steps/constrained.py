"""What calibration and trimming share: weights that are moved to meet constraints."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.numerics.core.constraints import ConstraintMatrix
from steelyard.numerics.core.problem import Calibrated, Unreachable
from steelyard.numerics.variance.replay import Weighted
from steelyard.numerics.weighting.calibration import Calibration
from steelyard.numerics.weighting.derivative import Derivative
from steelyard.numerics.weighting.replicate import FULL_SAMPLE, Replicate, Values
from steelyard.survey.data.frame import show
from steelyard.survey.data.sample_data import SampleData
from steelyard.survey.steps.conflicts import explain
from steelyard.survey.steps.matching import Constraint, centred_targets
from steelyard.survey.steps.step import Step


@dataclass(frozen=True, kw_only=True)
class ConstrainedStep(Step):
    """`result` is the sample's own solution of `operation`, whose matrix has a row for each of the `constraints`."""

    operation: Calibration = field(repr=False)
    result: Calibrated = field(repr=False)
    constraints: list[Constraint] = field(repr=False)

    def apply(self, weights: Floats, values: Values, replicate: Replicate) -> Weighted:
        return self.operation.apply(weights, replicate), {}

    def apply_to_all(
        self, samples: Sequence[Weighted], replicates: Sequence[Replicate]
    ) -> list[Weighted | None]:
        together = self.operation.apply_together([weights for weights, _ in samples])
        return [
            self._tried(weights, values, replicate) if ready is None else (ready, values)
            for (weights, values), replicate, ready in zip(samples, replicates, together)
        ]

    def derivatives(self, incoming: Floats) -> list[Derivative]:
        return [self.operation.derivative(incoming, self.result)]


def operation_on(
    data: SampleData, matrix: ConstraintMatrix, constraints: list[Constraint], counted: Mask, **settings: Any
) -> Calibration:
    """`settings` are further fields of the `Calibration`."""
    low, high = centred_targets(constraints)
    variance, kinds = np.array([each.variance for each in constraints]), [each.kind for each in constraints]
    usual: dict[str, Any] = {"design": data.weights, "certain": data.certain}
    return Calibration(
        matrix=matrix,
        low=low,
        high=high,
        variance=variance,
        sized=kinds[0] == "size",
        counted=counted,
        enumerated=data.enumerated,
        clustered=bool(data.columns.cluster),
        uncertainty=variance * [kind == "estimate" for kind in kinds],
        estimated=np.isnan(low),
        numeric=np.array([kind in ("total", "estimate", "range", "shape") for kind in kinds]),
        **usual | settings,
    )


def solved(operation: Calibration, incoming: Floats, constraints: list[Constraint]) -> Calibrated:
    try:
        return operation.solve(incoming, FULL_SAMPLE)
    except Unreachable as failure:
        raise SteelyardError(explain(failure, operation, incoming, constraints)) from None


def between(low: float, high: float) -> str:
    """Bounds, as in a sentence."""
    if np.isinf(low) or np.isinf(high):
        return f"at or below {show(high)}" if np.isinf(low) else f"at or above {show(low)}"
    return f"between {show(low)} and {show(high)}"
