"""What a sample holds: its data, its design, and the steps that it has been through."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from steelyard.numerics.arrays import Floats, Mask, divide, sums
from steelyard.numerics.calibration import Calibration
from steelyard.numerics.linearization import Linearization, Sensitivity
from steelyard.numerics.problem import Calibrated
from steelyard.numerics.response import Drop, Propensity, Transfer
from steelyard.numerics.robust import Robust
from steelyard.numerics.stages import Design
from steelyard.survey.design import DesignColumns
from steelyard.survey.frame import Frame
from steelyard.survey.status import Status
lazy from steelyard.survey.matching import Row
lazy from steelyard.survey.replicate_weights import ReplicateWeights


@dataclass(frozen=True)
class Step:
    """One weighting step: its name, the options that it was given, what it has to say, and its weights.

    The weights include those of ineligible rows, which count in a calibration to a frame.
    """

    name: str
    options: Mapping[str, Any]
    notes: tuple[str, ...]
    weights: Floats = field(repr=False)


@dataclass(frozen=True)
class ResponseStep(Step):
    """`chances` are the fitted response propensities, and `classes` is the table of classes if there are any."""

    operations: tuple[Transfer | Propensity, ...] = field(repr=False)
    chances: Floats = field(repr=False)
    classes: Any = field(repr=False)


@dataclass(frozen=True)
class CalibrationStep(Step):
    operation: Calibration = field(repr=False)
    result: Calibrated = field(repr=False)
    rows: list[Row] = field(repr=False)


@dataclass(frozen=True)
class Origin:
    """What every sample made from one `Sample(...)` shares."""

    frame: Frame
    columns: DesignColumns
    design: Design
    weights: Floats
    status: Status
    replicates: ReplicateWeights | None

    @cached_property
    def drop(self) -> Drop:
        return Drop(~self.status.lost)

    @cached_property
    def stratum_rates(self) -> Floats:
        """The weighted response rate of each row's stratum."""
        first = self.design.stages[0]
        stratum = first.by_row(first.group)
        kept, asked = (sums(stratum, part, 0) for part in (self.weights * self.drop.kept, self.weights))
        return divide(kept, asked)[stratum]

    @cached_property
    def certain(self) -> tuple[Mask, Mask]:
        """The certainty units, and those of them whose strata all responded."""
        if not self.design.stages[0].fraction.any():
            return (np.zeros(len(self.weights), bool),) * 2
        certain = (self.design.fraction == 1) & (self.weights != 0)
        return certain, certain & (self.stratum_rates == 1) if certain.any() else certain

    @cached_property
    def lone_reason(self) -> str | None:
        return self.columns.lone_reason(self.frame, self.design)


@dataclass(frozen=True)
class State:
    origin: Origin
    response: ResponseStep | None = None
    calibrations: tuple[CalibrationStep, ...] = ()

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.calibrations if self.response is None else (self.response, *self.calibrations)

    def after(self, step: CalibrationStep) -> State:
        return replace(self, calibrations=(*self.calibrations, step))

    @cached_property
    def adjusted(self) -> Floats:
        """The weights after nonresponse and before any calibration."""
        origin = self.origin
        if self.response is not None:
            return self.response.weights
        return origin.weights * origin.drop.kept if origin.status.lost.any() else origin.weights

    @property
    def current(self) -> Floats:
        """The last weights, with those of the ineligible rows."""
        return self.calibrations[-1].weights if self.calibrations else self.adjusted

    @cached_property
    def weights(self) -> Floats:
        weights = self.current * self.origin.status.respondent
        weights.flags.writeable = False
        return weights

    @property
    def operations(self) -> list[Drop | Transfer | Propensity | Calibration]:
        first: tuple = () if self.response is None else self.response.operations
        if self.response is None and self.origin.status.lost.any():
            first = (self.origin.drop,)
        return [*first, *(step.operation for step in self.calibrations)]

    @cached_property
    def units_per_weight(self) -> float:
        """The units of the population for which a weight of 1 stands, or 0 if no population counts say.

        It is 1 unless the weights sum to far less than the counts imply, as when they were scaled to average 1.
        """
        origin = self.origin
        if not origin.columns.fpc:
            return 0.0
        first = origin.design.stages[0]
        implied = first.by_row(1 / first.fraction.take(first.group)) @ (origin.weights != 0)
        return ratio if (ratio := float(implied / self.current.sum())) > 2 else 1.0

    @cached_property
    def unseen(self) -> Floats | None:
        """f (1 - p) for each respondent: the share of its response variance that the fpc would remove."""
        origin = self.origin
        if not (origin.design.stages[0].fraction.any() and origin.status.lost.any()):
            return None
        rates = origin.stratum_rates if self.response is None else divide(origin.weights, self.adjusted)
        unseen = origin.design.fraction * np.clip(1 - rates, 0, 0.999) * (self.adjusted > 0)
        return unseen if unseen.max() > 1e-12 else None

    @cached_property
    def linearization(self) -> Linearization:
        steps: list[Sensitivity] = []
        start = weights = self.adjusted if self.response is None else self.origin.weights
        for operation in () if self.response is None else self.response.operations:
            after = operation.apply(weights)
            steps.append(operation.sensitivity(weights, after))
            weights = after
        for step in self.calibrations:
            steps.append(
                step.operation.sensitivity(weights, step.result, clustered=bool(self.origin.columns.cluster))
            )
            weights = step.weights
        return Linearization(self.origin.design, start, steps, self.unseen)

    @cached_property
    def robust(self) -> Robust:
        return Robust(self.linearization, self.adjusted)
