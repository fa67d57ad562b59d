"""A sample's data with its list of steps, and what follows from them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask
from steelyard.numerics.variance.linearization import Linearization
from steelyard.numerics.variance.robust import Robust
from steelyard.numerics.variance.sizes import SizeColumn
from steelyard.numerics.weighting.replicate import Values
from steelyard.survey.data.frame import Frame, Revised
from steelyard.survey.data.sample_data import SampleData
from steelyard.survey.steps.step import Step, StepTable

_MOST_NONRESPONSE = 0.999  # so that a replicate's perturbed response stays positive
_NO_VARIANCE = 1e-12
_OTHER_SCALE = 2  # weights that sum to less than the population counts over this are not on their scale


@dataclass(frozen=True)
class Subpopulation:
    """The rows where a condition holds, and the columns that it reads, with None for an array."""

    rows: Mask
    text: str
    columns: tuple[str | None, ...]


@dataclass(frozen=True)
class Pipeline:
    """`named` are the steps that were asked for. If none weights, `default` makes up for any nonrespondents."""

    data: SampleData
    default: Callable[[SampleData], Step]
    named: tuple[Step, ...] = ()
    subpopulation: Subpopulation | None = None
    _origin: Pipeline | None = field(default=None, init=False, repr=False)

    def with_same_steps(self, **changes: Any) -> Pipeline:
        """With more columns or another subpopulation. What the variance needs of the steps is worked out only once."""
        pipeline = replace(self, **changes)
        vars(pipeline).update(_origin=self._origin or self, steps=self.steps)
        return pipeline

    @cached_property
    def counted(self) -> Mask:
        """The respondents that estimates rest on."""
        respondent = self.data.status.respondent
        return respondent if self.subpopulation is None else respondent & self.subpopulation.rows

    @property
    def awaits_adjustment(self) -> bool:
        """Whether a nonresponse adjustment can still be named."""
        return all(step.may_come_first for step in self.named)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        needs_default = self.awaits_adjustment and self.data.status.lost.any()
        return (*self.named, self.default(self.data)) if needs_default else self.named

    def then(self, step: Step) -> Pipeline:
        return self.starting_with(step) if step.may_come_first else replace(self, named=(*self.steps, step))

    def starting_with(self, step: Step) -> Pipeline:
        """With no default adjustment before the step."""
        return replace(self, named=(*self.named, step))

    def with_options(self, options: Mapping[str, Any]) -> Pipeline:
        """With the options of the last step on record, but for any that it has worked out itself."""
        *earlier, last = self.named
        return replace(self, named=(*earlier, replace(last, options={**options, **last.options})))

    def of_kind[Kind: Step](self, kind: type[Kind]) -> list[Kind]:
        return [step for step in self.steps if isinstance(step, kind)]

    def with_incoming(self) -> Iterator[tuple[Step, Floats]]:
        """Each step with the weights that it started from."""
        return zip(self.steps, (self.data.weights, *(step.weights for step in self.steps)))

    def incoming(self, step: Step) -> Floats:
        return next(weights for each, weights in self.with_incoming() if each is step)

    @property
    def current(self) -> Floats:
        """The last weights, with those of the ineligible rows."""
        return self.steps[-1].weights if self.steps else self.data.weights

    @cached_property
    def weights(self) -> Floats:
        """The final weights, which only respondents have."""
        weights = self.current * self.data.status.respondent
        weights.flags.writeable = False
        return weights

    @cached_property
    def values(self) -> Values:
        """The columns that steps have changed."""
        return {name: column for step in self.named for name, column in step.values.items()}

    @cached_property
    def imputed(self) -> dict[str, Mask]:
        return {name: rows for step in self.named for name, rows in step.imputed.items()}

    @cached_property
    def levels(self) -> dict[str, list[Any]]:
        return {name: levels for step in self.named for name, levels in step.levels.items()}

    @cached_property
    def removed(self) -> Values:
        """What winsorizing took from the columns in which it treated anything."""
        found: dict[str, Floats] = {}
        for step in self.named:
            found |= {name: found.get(name, 0) + part for name, part in step.removed.items() if part.any()}
        return found

    @cached_property
    def untreated(self) -> Values:
        """The changed columns with that put back."""
        return {name: column + self.removed.get(name, 0) for name, column in self.values.items()}

    @property
    def tables(self) -> list[StepTable]:
        return [table for step in self.steps for table in step.tables()]

    @cached_property
    def frame(self) -> Frame:
        """The columns as the steps have left them."""
        return Revised(self.data.frame, self.values, self.levels) if self.values else self.data.frame

    @cached_property
    def _response(self) -> tuple[Floats | float, Floats]:
        """Each row's chance of responding, and the weights after the last step that makes up for nonresponse."""
        rates: Floats | float = 1.0
        weights = self.data.weights
        for step, incoming in self.with_incoming():
            if (found := step.response_rates(incoming)) is not None:
                rates, weights = rates * found, step.weights
        return rates, weights

    @cached_property
    def response_variance(self) -> Floats | None:
        """f (1 - p) for each respondent: the share of its response variance that the fpc would remove."""
        data = self.data
        if not (data.design.stages[0].fraction.any() and data.status.lost.any()):
            return None
        rates, adjusted = self._response
        share = data.design.fraction * np.clip(1 - rates, 0, _MOST_NONRESPONSE) * (adjusted > 0)
        return share if share.max() > _NO_VARIANCE else None

    @cached_property
    def units_per_weight(self) -> float:
        """The units of the population for which a weight of 1 stands, or 0 if no population counts say.

        It is 1 unless the weights sum to far less than the counts imply, as when they were scaled to average 1.
        """
        if not self.data.columns.fpc:
            return float(self.data.columns.poisson)
        first = self.data.design.stages[0]
        implied = first.by_row(1 / first.fraction.take(first.group)) @ (self.data.weights != 0)
        return ratio if (ratio := float(implied / self.current.sum())) > _OTHER_SCALE else 1.0

    @cached_property
    def linearization(self) -> Linearization:
        if self._origin is not None:
            return self._origin.linearization
        derivatives = [part for step, incoming in self.with_incoming() for part in step.derivatives(incoming)]
        observed = self.data.design.fraction * np.minimum(self._response[0], 1) if self.imputed else 0.0
        return Linearization(
            self.data.design, self.data.weights, derivatives, self.response_variance, observed
        )

    @property
    def _size_columns(self) -> dict[str, SizeColumn]:
        return {name: column for step in self.steps for name, column in step.sizes.items()}

    @cached_property
    def robust(self) -> Robust:
        if self._origin is not None:
            return self._origin.robust
        return Robust(self.linearization, list(self._size_columns.values()))
