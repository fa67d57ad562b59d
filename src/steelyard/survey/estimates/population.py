"""What the population counts, the targets and the weights tell of the population, by domain.

Only a total depends on the scale of the weights. A mean or a share takes its number of units from counts or targets,
so that scaling the design weights leaves its limits as they are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask, per, sums
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.known import Known, are_expansion_weights
from steelyard.survey.data.frame import names
from steelyard.survey.data.levels import Coded
from steelyard.survey.data.targets import Targets
from steelyard.survey.steps.calibration import SAME_LIST, CalibrationStep
from steelyard.survey.steps.pipeline import Pipeline

_ROUNDED = 0.01  # how far rounding in a file may move a design weight, as a share of it


@dataclass(frozen=True)
class Counts:
    """A population of `size` units. The sum of `units` in a cell of any of the `margins` is its count."""

    size: float
    units: Floats
    margins: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Population:
    """`respondents` holds those of any subpopulation by domain. `cells` tells the domains apart in every row,
    respondent or not, and follows from the columns `by`, in which None stands for an array.
    """

    pipeline: Pipeline
    by: Sequence[str | None]
    respondents: Domains
    cells: Coded | None

    def known(self, x: str | None = None) -> Known:
        """For a total or a mean, or for a ratio whose denominator is the column `x`."""
        return self._known if x is None else replace(self._known, denominator=self._total_of(x), exact=False)

    @cached_property
    def _known(self) -> Known:
        units, exact = self._units()
        return Known(expands=self._expands(), units=units, denominator=units, exact=exact)

    @cached_property
    def _calibrations(self) -> list[tuple[Targets, Floats]]:
        """The targets and weights of those on the population's scale. A poll's `size` is often just its respondents."""
        respondent = self.pipeline.data.status.respondent
        return [
            (step.options["targets"], step.weights)
            for step in self.pipeline.of_kind(CalibrationStep)
            if self._meets_design(step.weights) or are_expansion_weights(step.weights[respondent])
        ]

    @cached_property
    def _design(self) -> Counts | None:
        """The population counts, if they count rows. Where weights vary in a stratum, they may count other units."""
        data = self.pipeline.data
        first, sampled = data.design.stages[0], data.weights != 0
        if not data.columns.fpc or first.unit is not None:
            return None
        fraction = first.fraction.take(first.group)[sampled]
        scale = data.weights[sampled] * fraction
        if not (fraction.all() and np.ptp(scale) <= 2 * _ROUNDED * scale.max()):
            return None
        units = np.zeros(len(sampled))
        units[sampled] = 1 / fraction
        return Counts(round(units.sum(), 6), units, [data.columns.strata])

    def _meets_design(self, weights: Floats) -> bool:
        """Whether the weights sum to the population counts."""
        return self._design is not None and abs(weights.sum() / self._design.size - 1) <= SAME_LIST

    def _counts(self) -> Iterator[Counts]:
        """The most trusted first: targets may describe a larger population than the list that was sampled."""
        for targets, weights in reversed(self._calibrations):
            if targets.size is not None:
                yield Counts(targets.size, weights, [names(columns) for columns in targets.counts])
        if self._design is not None:
            yield self._design

    def _units(self) -> tuple[Floats | float, bool]:
        """The most units in each domain, and whether that is their number."""
        found, seen = list(self._counts()), self.respondents.respondents
        if not found:
            return np.inf, False
        size = found[0].size
        if self.cells is None:
            return size, True
        for counts in found:
            same_population = abs(counts.size / size - 1) <= SAME_LIST
            if same_population and any(set(self.by) <= set(margin) for margin in counts.margins):
                by_row = sums(self.cells.codes, counts.units, 0).take(self.cells.codes)
                inside, codes = self.respondents.inside, self.respondents.codes
                codes = np.zeros(len(inside), np.intp) if codes is None else codes
                units = per(codes[inside], by_row[inside]).round(6)
                return np.where(units >= seen, units, np.inf), True
        return size - (self.pipeline.data.status.respondent.sum() - seen), False

    def _expands(self) -> Mask | bool:
        """Without counts to confirm their scale, a domain's weights must sum to at least its respondents."""
        pipeline, respondents = self.pipeline, self.respondents
        if self._meets_design(pipeline.current):
            return True
        if self._design is not None and not self._calibrations:
            return False
        weights = pipeline.weights[pipeline.data.status.respondent]
        if pipeline.units_per_weight > 1 or not are_expansion_weights(weights):
            return False
        return respondents.size(pipeline.weights).round(6) >= respondents.respondents

    def _total_of(self, x: str) -> float:
        """A target for the whole total of x, which no domain's can pass unless x is negative somewhere."""
        for targets, _ in reversed(self._calibrations):
            if targets.totals.get(x, 0) > 0 and not targets.standard_errors.get(x):
                return np.inf if (self.pipeline.frame.values(x) < 0).any() else targets.totals[x]
        return np.inf
