"""What every step is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.numerics.core.newton import NoSolution
from steelyard.numerics.variance.replay import Weighted
from steelyard.numerics.variance.sizes import SizeColumn
from steelyard.numerics.weighting.derivative import Derivative
from steelyard.numerics.weighting.replicate import Replicate, Values
from steelyard.survey.data.sample_data import SampleData
from steelyard.survey.data.table import Table
from steelyard.survey.data.wording import Labels


@dataclass(frozen=True)
class StepTable:
    """What a step did. The command prints `full`, which may hold respondents' answers.

    A report travels, so it shows only `public`, from which no answer may follow, with the `notes` under it. There a
    column named `variable` holds names of columns, and one whose name ends in `share` is given in per cent.
    """

    title: str
    full: Table
    public: Table | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Step:
    """One step of a sample: its name, the options that it was given, what it has to say, and what it gave.

    `weights` include those of ineligible rows, which count in a calibration to a frame. `values` are the columns
    that this step changed, with NaN where they are still blank. `sizes` are the numeric columns whose totals it met.
    `removed` is what it took from each value at the price of a bias.
    """

    name: ClassVar[str]
    listed: ClassVar[bool] = True  # whether users see it among the steps
    moves_weights: ClassVar[bool] = True
    may_come_first: ClassVar[bool] = False  # whether it keeps the weights, and so can precede nonresponse
    weights: Floats = field(repr=False)
    values: Values = field(default_factory=dict, repr=False)
    removed: Values = field(default_factory=dict, repr=False)
    imputed: Mapping[str, Mask] = field(default_factory=dict, repr=False)  # the cells that it filled in
    levels: Mapping[str, list[Any]] = field(default_factory=dict, repr=False)  # where its values are codes
    sizes: Mapping[str, SizeColumn] = field(default_factory=dict, repr=False)
    options: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def apply(self, weights: Floats, values: Values, replicate: Replicate) -> Weighted:
        """The step again, on a replicate: its new weights, and the columns that it changes.

        `values` holds the columns that earlier steps changed. Raises `NoSolution` if the replicate does not allow it.
        """
        raise NotImplementedError

    def derivatives(self, incoming: Floats) -> list[Derivative]:
        """Its derivative at the sample's incoming weights, or that of each of its parts in order."""
        raise NotImplementedError

    def describe(self, data: SampleData, labels: Labels) -> Iterator[str]:
        """Sentences for the report's paragraph on methods."""
        raise NotImplementedError

    def exported(self) -> Mapping[str, np.ndarray]:
        """New columns for the weighted file, by name. The columns that it changed stay there as they were."""
        return {}

    def tables(self) -> Sequence[StepTable]:
        """For the report and the command."""
        return ()

    def response_rates(self, incoming: Floats) -> Floats | None:
        """Each row's chance of responding, if the step makes up for nonresponse."""
        return None

    def apply_to_all(
        self, samples: Sequence[Weighted], replicates: Sequence[Replicate]
    ) -> list[Weighted | None]:
        """A step may know a quicker way for many replicates."""
        return [self._tried(*sample, replicate) for sample, replicate in zip(samples, replicates)]

    def _tried(self, weights: Floats, values: Values, replicate: Replicate) -> Weighted | None:
        try:
            weights, changed = self.apply(weights, values, replicate)
        except NoSolution:
            return None
        return weights, {**values, **changed}
