"""The nonresponse step: weighting classes or response propensities, and what happens when neither is named."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated, Literal

import numpy as np

from steelyard.errors import SteelyardError, listing
from steelyard.numerics.core.arrays import Floats, Ints, Mask, divide, sums
from steelyard.numerics.core.constraints import ConstraintMatrix, Margin
from steelyard.numerics.core.newton import NoSolution
from steelyard.numerics.variance.replay import Weighted
from steelyard.numerics.weighting.derivative import Derivative
from steelyard.numerics.weighting.replicate import Replicate, Values
from steelyard.numerics.weighting.response import ClassAdjustment, Propensity
from steelyard.survey.data import checks
from steelyard.survey.data.declarations import Key, LevelColumns, PredictorColumns
from steelyard.survey.data.frame import Frame, names, rows_of
from steelyard.survey.data.sample_data import SampleData
from steelyard.survey.data.status import Status
from steelyard.survey.data.table import Table
from steelyard.survey.data.wording import Labels, columns, counted, named, series
from steelyard.survey.steps import weighting_classes
from steelyard.survey.steps.matching import check_size
from steelyard.survey.steps.pipeline import Pipeline
from steelyard.survey.steps.step import Step
from steelyard.survey.steps.weighting_classes import Classes, ClassNames

_TIED = 12  # decimal places to which two fitted propensities are one


def adjust_nonresponse(
    pipeline: Pipeline,
    *,
    by: Annotated[LevelColumns, Key("adjust_by")] | None = None,
    classes: Annotated[int | Mapping[str, int], Key(written=list[int | str])] | None = None,
    split: Literal["proportional", "equal"] = "proportional",
    min_respondents: int | None = None,
    propensity: PredictorColumns | None = None,
    categorical: LevelColumns | None = None,
) -> Pipeline:
    """Give the nonrespondents' weight to the respondents.

    by: The columns whose values are the weighting classes.
    classes: Cut numeric columns, or the propensities, into this many classes of equal count. A count for each of some
        columns, such as age=5, cuts only those.
    split: How respondents share their class's weight.
    min_respondents: Merge each class with fewer respondents into a neighbour. Otherwise only empty classes are merged,
        and an empty level of a single uncut column, which has no natural neighbour, is an error.
    propensity: The predictors of a logistic response model. Without `classes`, the weights are divided by its fit.
    categorical: The predictors whose numbers are codes.
    """
    if not pipeline.awaits_adjustment:
        raise SteelyardError("Nonresponse is adjusted for once, and before any other step but imputation.")
    data, by, predictors, codes = pipeline.data, names(by), names(propensity), names(categorical)
    status, chances = data.status, None
    if predictors:
        if by:
            raise SteelyardError(
                "Give `adjust_nonresponse.by` for weighting classes or `propensity` for a model, not both."
            )
        model = _model(pipeline.frame, status, predictors, codes)
        try:
            chances = model.chances(data.weights)
        except NoSolution:
            raise SteelyardError(t"The response model on {listing(predictors)} does not converge.") from None
    elif codes:
        raise SteelyardError("`categorical` names predictors of `propensity`, which was not given.")

    if chances is not None and classes is None:
        if split != "proportional" or min_respondents is not None:
            raise SteelyardError(
                "`split` and `min_respondents` are for classes. Add `classes`, or leave them out."
            )
        step = _by_propensity(data, model, chances, predictors)
    else:
        if chances is None:
            parts = weighting_classes.of_columns(
                pipeline.frame, by, classes, ~status.ineligible & (data.weights > 0)
            )
        else:
            count = checks.whole("classes", classes)
            parts = {"propensity": weighting_classes.cut(chances.round(_TIED), model.asked, count)}
        least = 1 if min_respondents is None else checks.whole("min_respondents", min_respondents)
        may_merge = min_respondents is not None or classes is not None or len(by) > 1
        step = _in_classes(
            data, weighting_classes.crossed(parts, status, least, may_merge), equal=split == "equal"
        )
        step = step if chances is None else replace(step, chances=chances)
    return pipeline.starting_with(
        replace(step, options={"by": by, "propensity": predictors, "categorical": codes})
    )


def within_strata(data: SampleData) -> NonresponseStep:
    """The adjustment of a sample for which none was named: each stratum's respondents stand for its nonrespondents."""
    options = {"by": list(data.columns.strata), "split": "proportional", "propensity": [], "categorical": []}
    step = _in_classes(data, weighting_classes.of_strata(data), equal=False)
    return replace(step, options=options | {"classes": None, "min_respondents": None})


def unadjusted(pipeline: Pipeline) -> Pipeline:
    """The sample with its nonrespondents left out, for a calibration in one step."""
    if any(isinstance(step, NonresponseStep) for step in pipeline.named):
        raise SteelyardError(
            "`one_step` leaves nonresponse to the calibration, but it was already adjusted for. Keep one."
        )
    data = pipeline.data
    if not pipeline.awaits_adjustment or not data.status.lost.any():
        return pipeline
    kept = 1.0 * ~data.status.lost
    return pipeline.starting_with(
        NoAdjustment(weights=data.weights * kept, kept=kept, rates=data.stratum_rates)
    )


@dataclass(frozen=True, kw_only=True)
class NonresponseStep(Step):
    """`chances` are the fitted response propensities."""

    name = "nonresponse"
    adjustments: tuple[ClassAdjustment | Propensity, ...] = field(repr=False)
    chances: Floats = field(repr=False)
    tabulate: Callable[[], Table] | None = field(default=None, repr=False)
    class_names: ClassNames | None = field(default=None, repr=False)

    @cached_property
    def classes(self) -> Table | None:
        """The table of classes, if there are any."""
        return self.tabulate() if self.tabulate else None

    def apply(self, weights: Floats, values: Values, replicate: Replicate) -> Weighted:
        for adjustment in self.adjustments:
            weights = adjustment.apply(weights, replicate)
        return weights, {}

    def derivatives(self, incoming: Floats) -> list[Derivative]:
        out = []
        for adjustment in self.adjustments:
            outgoing = self.weights if adjustment is self.adjustments[-1] else adjustment.apply(incoming)
            out.append(adjustment.derivative(incoming, outgoing))
            incoming = outgoing
        return out

    def response_rates(self, incoming: Floats) -> Floats:
        return divide(incoming, self.weights)

    @property
    def cut_columns(self) -> dict[str, int]:
        """The columns that were named for cutting, with the number of groups."""
        classes = self.options["classes"]
        return (
            dict(classes)
            if isinstance(classes, Mapping)
            else dict.fromkeys(self.options["by"] if classes else (), classes)
        )

    def describe(self, data: SampleData, labels: Labels) -> Iterator[str]:
        options = self.options
        if not data.status.lost.any() and options["split"] != "equal":  # then no weight moves
            return
        if data.status.unknown.any():
            within = "" if self.classes is None else " in their weighting class"
            yield f"The weight of the units of unknown eligibility was first spread over the other units{within}."
        if options["propensity"]:
            predictors = columns(options["propensity"], labels)
            yield f"Response propensities were fitted by weighted logistic regression on {predictors}."
        if self.classes is None:
            yield "Each respondent's weight was divided by its propensity."
            return
        cuts = [name for name in self.cut_columns if data.frame.is_numeric(name)]
        parts = [f"{'quantiles of ' * (name in cuts)}{named(name, labels)}" for name in options["by"]]
        basis = "quantiles of the propensity" if options["propensity"] else series(parts)
        where = f"within {counted(len(self.classes), 'weighting class', 'weighting classes')}, formed from {basis}"
        how = (
            "the total weight was split equally among the respondents"
            if options["split"] == "equal"
            else "the nonrespondents' weight was given to the respondents in proportion to their own"
        )
        yield f"To adjust for nonresponse, {how} {where if basis else 'over the whole sample'}."
        if self.class_names and self.class_names.merged:
            lack = weighting_classes.too_few(options["min_respondents"] or 1)
            yield f"Classes with {lack} had first been merged with their neighbours."


@dataclass(frozen=True, kw_only=True)
class NoAdjustment(Step):
    """The rows that gave nothing lose their weight. `rates` are the response rates of their strata."""

    name = "no adjustment"
    listed = False
    kept: Floats = field(repr=False)
    rates: Floats = field(repr=False)

    def apply(self, weights: Floats, values: Values, replicate: Replicate) -> Weighted:
        return replicate.responding(weights * self.kept), {}

    def derivatives(self, incoming: Floats) -> list[Derivative]:
        return [Derivative.of_scaling(self.kept)]

    def response_rates(self, incoming: Floats) -> Floats:
        return self.rates

    def describe(self, data: SampleData, labels: Labels) -> Iterator[str]:
        yield "No separate adjustment was made for nonresponse."


def _in_classes(data: SampleData, classes: Classes, *, equal: bool) -> NonresponseStep:
    """A class's response rate is AAPOR's RR1, weighted: units of unknown eligibility count as nonrespondents."""
    status, codes, count = data.status, classes.codes, classes.count
    sampled = status.respondent | status.lost
    rates = divide(*(sums(codes, data.weights * part, count) for part in (status.respondent, sampled)))
    adjustment = ClassAdjustment(codes, count, status.nonrespondent, status.respondent, equal=equal)
    step = _step(data, [*_for_unknown(status, codes, count), adjustment], rates[codes])
    tabulate = partial(_class_table, classes, sampled, status.respondent, rates)
    return replace(step, tabulate=tabulate, notes=classes.names.notes(), class_names=classes.names)


def _class_table(classes: Classes, sampled: Mask, respondent: Mask, rates: Floats) -> Table:
    return Table(
        {
            "class": classes.names.titles(),
            "sampled": sums(classes.codes, sampled, classes.count).astype(int),
            "respondents": sums(classes.codes, respondent, classes.count).astype(int),
            "response_rate": rates,
        }
    )


def _by_propensity(
    data: SampleData, model: Propensity, chances: Floats, predictors: list[str]
) -> NonresponseStep:
    if (never := model.hopeless(data.weights, chances)).any():
        raise SteelyardError(
            t"The model on {listing(predictors)} gives {rows_of(never)} almost no chance of responding, so their "
            t"weight would vanish or explode. Merge levels, take the log of a skewed predictor, or add `classes`."
        )
    return _step(data, [*_for_unknown(data.status, np.zeros(len(chances), np.intp), 1), model], chances)


def _step(
    data: SampleData, adjustments: Sequence[ClassAdjustment | Propensity], chances: Floats
) -> NonresponseStep:
    weights = data.weights
    for adjustment in adjustments:
        weights = adjustment.apply(weights)
    return NonresponseStep(weights=weights, adjustments=tuple(adjustments), chances=chances)


def _for_unknown(status: Status, codes: Ints, count: int) -> list[ClassAdjustment]:
    """The weight of the units of unknown eligibility goes to all the others first."""
    if not status.unknown.any():
        return []
    known = status.respondent | status.nonrespondent | status.ineligible
    return [ClassAdjustment(codes, count, status.unknown, known, is_response=False)]


def _model(frame: Frame, status: Status, predictors: list[str], categorical: list[str]) -> Propensity:
    if stray := [name for name in categorical if name not in predictors]:
        raise SteelyardError(t"`categorical` names {listing(stray)}, which `propensity` does not.")
    asked = status.respondent | status.nonrespondent
    margins, dense = [], [np.ones(len(frame))]
    for name in predictors:
        if name in categorical or not frame.is_numeric(name):
            levels = frame.complete(name, asked)
            margins.append(Margin(levels.codes, len(levels.levels)))
        else:
            values = frame.numbers(name, asked)
            dense.append(values - values[asked].mean())
    check_size(sum(margin.levels for margin in margins) + len(dense), "The response model has {} terms")
    return Propensity(ConstraintMatrix.from_margins(margins, np.array(dense)), asked, status.respondent)
