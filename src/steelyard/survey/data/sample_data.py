"""A sample as it was declared: its rows, its design and who responded."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.errors import Message
from steelyard.numerics.core.arrays import Floats, Mask, divide, sums
from steelyard.numerics.variance.stages import Design
from steelyard.survey.data.design import DesignColumns
from steelyard.survey.data.frame import Frame
from steelyard.survey.data.replicate_weights import ReplicateWeights
from steelyard.survey.data.status import Status


@dataclass(frozen=True)
class SampleData:
    """What every sample made from one `Sample(...)` shares. `weights` are the design weights."""

    frame: Frame
    columns: DesignColumns
    design: Design
    weights: Floats
    status: Status
    replicates: ReplicateWeights | None

    @cached_property
    def stratum_rates(self) -> Floats:
        """The weighted response rate of each row's stratum."""
        first = self.design.stages[0]
        stratum = first.by_row(first.group)
        kept, asked = (sums(stratum, part, 0) for part in (self.weights * ~self.status.lost, self.weights))
        return divide(kept, asked)[stratum]

    @cached_property
    def certain(self) -> Mask:
        """The certainty units."""
        if not self.design.stages[0].fraction.any():
            return np.zeros(len(self.weights), bool)
        return (self.design.fraction == 1) & (self.weights != 0)

    @cached_property
    def enumerated(self) -> Mask:
        """The certainty units of the strata in which all responded."""
        return self.certain & (self.stratum_rates == 1) if self.certain.any() else self.certain

    @cached_property
    def lone_reason(self) -> Message | None:
        return self.columns.lone_reason(self.frame, self.design)
