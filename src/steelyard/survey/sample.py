"""The sample: declare the design once, then weight and estimate."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from os import PathLike
from typing import Annotated, Any, Literal

import numpy as np

from steelyard import presenters
from steelyard.errors import SteelyardError
from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.estimands.gini import Gini
from steelyard.numerics.estimands.lorenz import Ties
from steelyard.numerics.estimands.named_limits import Kind
from steelyard.numerics.estimands.poverty import PovertyGap, PovertyRate
from steelyard.numerics.estimands.quantile import Quantile
from steelyard.numerics.estimands.ratio import Ratio
from steelyard.numerics.estimands.total import Total
from steelyard.numerics.variance.posterior import DRAWS, draw_weights
from steelyard.survey.banner import tabulation
from steelyard.survey.data import checks
from steelyard.survey.data.declarations import (
    FlagColumn,
    IdColumns,
    Key,
    LevelColumns,
    Missing,
    NumericColumn,
    NumericColumns,
    check_choices,
)
from steelyard.survey.data.design import DesignColumns
from steelyard.survey.data.frame import Frame, names, rows_of
from steelyard.survey.data.replicate_weights import ReplicateWeights
from steelyard.survey.data.sample_data import SampleData
from steelyard.survey.data.status import Status
from steelyard.survey.data.table import Table
from steelyard.survey.estimates import independence, inequality, modelling
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.estimates.hypotheses import Hypotheses
from steelyard.survey.estimates.replication import Replication
from steelyard.survey.estimates.request import Item, Request
from steelyard.survey.estimates.standardizing import Standard, standardized
from steelyard.survey.estimates.uncertainty import replicator
from steelyard.survey.methods import analysis, estimator, step
from steelyard.survey.publication.publication import Publication
from steelyard.survey.steps import (
    calibration,
    derived,
    diagnostics,
    export,
    imputation,
    nonresponse,
    subpopulation,
    treated,
    trimming,
    winsorizing,
)
from steelyard.survey.steps.pipeline import Pipeline
from steelyard.survey.steps.step import Step

type Fractions = Annotated[float | Sequence[float], Key(written=list[float])]


class Sample:
    """A survey sample in a pandas or polars frame, with or without its nonrespondents.

    The frame is never changed, and each step returns a new sample.

    weight: The column of design weights. Without it they come from `fpc`, or are 1.
    missing_weight: Skip gives no weight to the rows whose weight is blank, such as those outside a subsample.
    strata: The columns of strata.
    cluster: The columns of clusters, one a stage. Labels may restart in each stratum.
    fpc: The columns of population counts, one a stage: the units in the stratum, or in the cluster above.
    certainty: A 1/0 or true/false column that marks the first-stage units that were certain to be drawn.
    poisson: Each unit was drawn by itself with the probability 1 / weight, as with permanent random numbers.
    lone_cluster: The rule for a stratum with one cluster.
    respondent: The column that tells who responded: 1/0, true/false, yes/no, or codes that `status` explains.
    status: The outcome of each code, such as 2=respondent: respondent, nonrespondent, ineligible or unknown.
    replicates: Replicate weights that came with the data, in place of strata and clusters.
    """

    def __init__(
        self,
        df: Any,
        *,
        weight: NumericColumn | None = None,
        missing_weight: Missing = "refuse",
        strata: LevelColumns | None = None,
        cluster: IdColumns | None = None,
        fpc: NumericColumns | None = None,
        certainty: FlagColumn | None = None,
        poisson: bool = False,
        lone_cluster: Literal["adjust", "average", "certainty"] | None = None,
        respondent: FlagColumn | None = None,
        status: Annotated[Mapping[Any, str], Key(written=list[str])] | None = None,
        replicates: Annotated[ReplicateWeights, Key(offered=False)] | None = None,
    ) -> None:
        check_choices(
            Sample, {"missing_weight": missing_weight, "lone_cluster": lone_cluster, "poisson": poisson}
        )
        frame = Frame.of(df, copy=True)
        columns = DesignColumns(
            weight, names(strata), names(cluster), names(fpc), certainty, lone_cluster, poisson
        )
        if poisson and replicates is not None:
            raise SteelyardError("Replicate weights already hold the design. Leave out `poisson`.")
        stated = columns.stated_weights(frame, signed=replicates is not None, skip=missing_weight == "skip")
        sampled = np.ones(len(frame), bool) if stated is None else stated != 0
        design = columns.build(frame, sampled, stated)
        weights = columns.implied_weights(frame, design) if stated is None else stated
        if replicates is not None:
            _check_replicates(replicates, len(frame))
            if weight is None or columns.columns != [weight]:
                raise SteelyardError(
                    "Replicate weights go with `weight`, and take the place of strata, clusters and fpc."
                )
            replicates = replicates.of_weight(weight, weights)
            sampled = sampled | replicates.weighted_rows
        data = SampleData(
            frame, columns, design, weights, Status.read(frame, respondent, status, sampled), replicates
        )
        self._pipeline = Pipeline(data, nonresponse.within_strata)

    def _with(self, pipeline: Pipeline) -> Sample:
        sample = object.__new__(type(self))
        sample._pipeline = pipeline
        return sample

    def __repr__(self) -> str:
        data = self._pipeline.data
        head = f"Sample of {len(data.frame):,} rows with {int(data.status.respondent.sum()):,} respondents"
        if (part := self._pipeline.subpopulation) is not None:
            head += f". Estimates are for the {int(self._pipeline.counted.sum()):,} where {part.text}"
        try:
            return "\n".join([head, repr(self.weight_summary()), *self.notes])
        except SteelyardError as error:
            return f"{head}\n{error}"

    @property
    def weights(self) -> Floats:
        """The current weights in the frame's row order: 0 for every row that is not a respondent."""
        return self._pipeline.weights.copy()

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps so far."""
        return tuple(each for each in self._pipeline.steps if each.listed)

    @property
    def notes(self) -> list[str]:
        """What the steps have to say: classes merged, a cap widened, weights trimmed."""
        return [note for each in self.steps for note in each.notes]

    # Steps

    impute = step(imputation.impute)
    adjust_nonresponse = step(nonresponse.adjust_nonresponse)
    calibrate = step(calibration.calibrate)
    trim = step(trimming.trim)
    winsorize = step(winsorizing.winsorize)

    # Subpopulations and new columns

    def where(self, condition: Any) -> Sample:
        """The same sample, whose estimates are for a subpopulation. It keeps every row and weight, and takes no steps.

        condition: A true/false column, an array or series, or SQL text such as "age >= 18 AND sex = 'F'".
        """
        return self._with(subpopulation.where(self._pipeline, condition))

    def assign(self, /, **columns: Any) -> Sample:
        """The same sample with new columns: each an array, a series, or SQL text such as "sales - costs"."""
        return self._with(reduce(lambda old, new: derived.assign(old, *new), columns.items(), self._pipeline))

    # Estimators

    @estimator
    @staticmethod
    def total(request: Request, y: NumericColumns) -> Iterator[Item]:
        """The total of one column or several.

        y: The columns whose totals to estimate.
        """
        return (request.item(Total, name, missing="refuse") for name in names(y))

    @estimator
    @staticmethod
    def mean(request: Request, y: NumericColumns, *, standardize: Standard | None = None) -> Iterator[Item]:
        """The mean among the respondents with a value.

        y: The columns whose means to estimate.
        standardize: Standardise means and proportions to these shares or counts of a column's levels, as in
            age young=0.6 old=0.4.
        """
        return standardized(request, map(request.mean, names(y)), standardize)

    @estimator
    @staticmethod
    def proportion(
        request: Request,
        y: LevelColumns,
        *,
        level: Annotated[Any, Key(written=list[str])] = None,
        limits: Kind | None = None,
        standardize: Standard | None = None,
    ) -> Iterator[Item]:
        """The share at each level of a column. For a true/false or 1/0 column, the share of true.

        y: The columns whose share at each level to estimate.
        level: Only these levels of the proportions. For a logistic regression, those that count as 1.
        limits: The kind of limits for proportions, from the textbook's standard error. korn-graubard is R's beta
            method, and nchs also caps the effective sample size at the number of respondents.
        standardize: As for a mean.
        """
        crude = (item for name in names(y) for item in request.shares(name, level, limits))
        return standardized(request, crude, standardize)

    @estimator
    @staticmethod
    def ratio(request: Request, y: NumericColumns, x: NumericColumn) -> Iterator[Item]:
        """The total of `y` over that of `x`, among the respondents with both.

        y: The numerators of ratios of totals.
        x: Their denominator.
        """
        return (request.item(Ratio, name, x) for name in names(y))

    @estimator
    @staticmethod
    def quantile(
        request: Request,
        y: NumericColumns,
        q: Fractions = 0.5,
    ) -> Iterator[Item]:
        """The first value whose cumulative weight reaches a share.

        y: The columns whose quantiles to estimate.
        q: The shares for the quantiles.
        """
        shares = [checks.between("q", share, 0, 1, closed=True) for share in names(q)]
        for name in names(y):
            first: Any = request.item(partial(Quantile, share=0), name)
            for share in shares:
                yield Item(first.labels | {"share": share}, first.estimand.at(share), first.missing)

    @estimator
    @staticmethod
    def gini(request: Request, y: NumericColumns) -> Iterator[Item]:
        """The Gini index, from 0 to 1.

        y: The columns whose Gini index to estimate.
        """
        for name in names(y):
            item = request.item(Gini, name)
            if (negative := item.estimand.y < 0).any():
                raise SteelyardError(
                    t"The Gini index needs values of 0 or more, but {name:column} is negative in {rows_of(negative)}."
                )
            yield item

    @estimator
    @staticmethod
    def poverty(
        request: Request,
        y: NumericColumns,
        line: float | None = None,
        *,
        fixed_line: float | None = None,
        gap: bool = False,
    ) -> Iterator[Item]:
        """The share of the population whose value is under a poverty line.

        y: The incomes whose poverty rates to estimate.
        line: The poverty line, as a fraction of the whole population's median. Default: 0.6.
        fixed_line: The poverty line as an amount.
        gap: Estimate the poverty gap instead: the mean shortfall as a share of the line, with 0 for those not poor.
        """
        kind = PovertyGap if gap else PovertyRate
        return (
            item for name in names(y) for item in inequality.poverty(request, kind, name, line, fixed_line)
        )

    @estimator
    @staticmethod
    def share(
        request: Request,
        y: NumericColumns,
        *,
        top: Fractions | None = None,
        bottom: Fractions | None = None,
        ties: Ties = "auto",
    ) -> Iterator[Item]:
        """The share of the total that those with the highest or the lowest values hold.

        y: The columns whose totals to share out between the top or the bottom and the rest.
        top: The highest parts of the population, such as 0.1.
        bottom: The lowest parts.
        ties: For shares and quintile ratios: split the weight at the boundary, or count it all as below, as
            Eurostat does. auto is Eurostat's rule wherever the two hardly differ.
        """
        return (item for name in names(y) for item in inequality.shares(request, name, top, bottom, ties))

    @estimator
    @staticmethod
    def quintile_ratio(request: Request, y: NumericColumns, *, ties: Ties = "auto") -> Iterator[Item]:
        """The total of the highest fifth over that of the lowest, S80/S20.

        y: The columns whose highest fifth's total to divide by that of the lowest.
        ties: As for a share.
        """
        return (inequality.held(request, name, (0.8, 1), (0, 0.2), ties) for name in names(y))

    regression = analysis(modelling.regression, "Regression")
    independence = analysis(independence.independence, "Hypotheses")

    def posterior(self, function: Callable[[Floats], Any], *, draws: int = DRAWS, rng: Any = 0) -> Floats:
        """Draws of any function of the weights under the paper's weighted Dirichlet posterior, one row each.

        `function` receives weights in the frame's row order that sum to the population size. After `where`, those
        outside the subpopulation are then set to 0.
        """
        weights, generator = self._pipeline.weights, np.random.default_rng(checks.seed(rng))
        calibration.check_posterior(self._pipeline)
        if not callable(function):
            raise SteelyardError(t"The posterior takes a function of the weights, not {function!r}.")
        if weights.min() < 0:
            raise SteelyardError(
                t"There is no posterior: the weights are negative in {rows_of(weights < 0)}."
            )
        drawn = draw_weights(weights, checks.whole("draws", draws), generator)
        return np.array([function(each * self._pipeline.counted) for each in drawn])

    # Output

    banner = tabulation.banner
    topline = tabulation.topline

    def replicate_weights(self, method: str | Replication = "bootstrap") -> ReplicateWeights:
        """Weights for each replicate, with every step replayed, for use here or in other programs."""
        replicates = replicator(self._pipeline, method)
        if replicates is None:
            raise SteelyardError(
                t'{method!r} is no replication method. Use "bootstrap", "jackknife", "brr" or "fay".'
            )
        if self._pipeline.data.lone_reason is not None:
            raise SteelyardError(self._pipeline.data.lone_reason)
        export.warn_of_changed_values(self._pipeline)
        return replicates.weights()

    def to_frame(self, name: str = "final_weight", *, replicates: ReplicateWeights | None = None) -> Any:
        """The caller's frame, with new columns: the weights, and any values that steps changed, beside the originals.

        Replicate weights take the place of the changed values, to which they would give wrong standard errors.
        """
        frame = self._pipeline.data.frame
        if replicates is not None:
            _check_replicates(replicates, len(frame))
        new = export.new_columns(self._pipeline, name, replicates)
        if taken := [column for column in new if column in frame.columns]:
            raise SteelyardError(t"The frame already has a column {taken[0]:column}. Rename or drop it.")
        return frame.with_columns(new)

    def response_rates(self) -> Table:
        """AAPOR's response rates RR1, RR3 and RR5 and the R-indicator, unweighted and weighted."""
        return diagnostics.response_rates(self._pipeline)

    def classes(self) -> Table:
        """The weighting classes after any merges."""
        return diagnostics.classes(self._pipeline)

    def balance(self) -> Table:
        """Each target, with what the weights gave before its calibration and what they give now."""
        return diagnostics.balance(self._pipeline)

    def treated(self) -> Table:
        """The units that `winsorize` treated or suspects, with their values and their effects on the total."""
        return treated.treated_units(self._pipeline)

    def weight_summary(self) -> Table:
        """The respondents' weights after each step: their distribution, Kish's effect and the effective size."""
        return diagnostics.weight_summary(self._pipeline)

    def report(
        self,
        path: str | PathLike[str] | None = None,
        *,
        estimates: Estimates | Hypotheses | Sequence[Estimates | Hypotheses] | Publication = (),
        title: str = "Weighting report",
        labels: Mapping[str, str] | None = None,
    ) -> str:
        """One self-contained HTML page on the weighting and any estimates. It is also written to `path` if given.

        estimates: tables of estimates, or what `publish` made of them.
        labels: {column: the words that stand for it on the page}.
        """
        tables = [estimates] if isinstance(estimates, Estimates | Hypotheses) else estimates
        return presenters.report(self._pipeline, path, tables, title, labels)

    def plot(self, kind: str = "weights", *, x: str | None = None) -> Any:
        """One of the report's plots as a matplotlib figure.

        kind: "weights" at each step, "weights_by_x", or "distribution" of x among respondents and in the population.
        x: a numeric column; by default the first that the weighting used.
        """
        return presenters.plot(self._pipeline, kind, x)


def _check_replicates(replicates: ReplicateWeights, rows: int) -> None:
    if not isinstance(replicates, ReplicateWeights):
        raise SteelyardError("`replicates` must come from replicate_weights or ReplicateWeights.from_frame.")
    for name, column in replicates.columns.items():
        if len(column) != rows:
            raise SteelyardError(
                t"The replicate {name:column} has {len(column):,} rows, and the frame {rows:,}."
            )
