"""The sample: declare the design once, then weight and estimate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.arrays import Floats
from steelyard.numerics.posterior import DRAWS, draw_weights
from steelyard.numerics.stages import LONE_RULES
from steelyard.survey import calibration, diagnostics, nonresponse, options
from steelyard.survey.design import DesignColumns
from steelyard.survey.estimation import Estimates, Request
from steelyard.survey.frame import Frame, names, rows_of
from steelyard.survey.replicate_weights import ReplicateWeights
from steelyard.survey.replication import Replication
from steelyard.survey.state import Origin, State, Step
from steelyard.survey.status import Status
from steelyard.survey.table import Table
from steelyard.survey.targets import Targets
from steelyard.survey.uncertainty import replicator
lazy from steelyard.report.page import report
lazy from steelyard.report.plots import plot

Names = str | Sequence[str]
Bounds = tuple[float | None, float | None]
Variance = str | Replication


class Sample:
    """A survey sample, with or without its nonrespondents. The frame is never changed, and each step returns a
    new sample.

    df: a pandas or polars frame.
    weight: the design weights. Without them, the inverse of the sampling fractions in `fpc`, or else 1.
    missing_weight: "skip" gives no weight to the rows whose weight is blank, such as those outside a subsample.
    strata: one column or several.
    cluster: one column a stage. Labels may restart in each stratum.
    fpc: one column a stage, with the population count of units in the stratum or in the cluster above.
    certainty: a true/false column that marks the first-stage units that were certain to be drawn.
    lone_cluster: the rule for a stratum with one cluster: "adjust", "average" or "certainty".
    respondent: a true/false or 1/0 column, or one of codes that `status` explains.
    status: {code: "respondent" | "nonrespondent" | "ineligible" | "unknown"}.
    replicates: replicate weights that came with the data, in place of strata and clusters.
    """

    def __init__(
        self,
        df: Any,
        *,
        weight: str | None = None,
        missing_weight: str = "refuse",
        strata: Names | None = None,
        cluster: Names | None = None,
        fpc: Names | None = None,
        certainty: str | None = None,
        lone_cluster: str | None = None,
        respondent: str | None = None,
        status: Mapping[Any, str] | None = None,
        replicates: ReplicateWeights | None = None,
    ) -> None:
        frame = Frame.of(df, copy=True)
        options.choice("missing_weight", missing_weight, options.MISSING)
        if lone_cluster is not None:
            options.choice("lone_cluster", lone_cluster, LONE_RULES)
        columns = DesignColumns(weight, names(strata), names(cluster), names(fpc), certainty, lone_cluster)
        stated = columns.stated_weights(frame, signed=replicates is not None, skip=missing_weight == "skip")
        sampled = np.ones(len(frame), bool) if stated is None else stated != 0
        design = columns.build(frame, sampled)
        weights = columns.implied_weights(frame, design) if stated is None else stated
        if replicates is not None:
            _check_replicates(replicates, len(frame))
            if weight is None or columns.columns != [weight]:
                raise SteelyardError(
                    "Replicate weights go with `weight`, and take the place of strata, clusters and fpc."
                )
            replicates = replicates.of_weight(weight, weights)
            sampled = sampled | replicates.weighted_rows
        outcomes = Status.read(frame, respondent, status, sampled)
        self._named = State(Origin(frame, columns, design, weights, outcomes, replicates))

    def _with(self, state: State) -> Sample:
        sample = object.__new__(Sample)
        sample._named = state
        return sample

    @cached_property
    def _state(self) -> State:
        """The steps that were named, or if there are none, the adjustment that any nonrespondents call for."""
        named = self._named
        if named.steps or not named.origin.status.lost.any():
            return named
        return replace(named, response=nonresponse.within_strata(named.origin))

    def _unadjusted(self) -> Sample:
        """The sample with its nonrespondents left out, for a calibration in one step."""
        if self._named.response is not None:
            raise SteelyardError(
                "`one_step` leaves nonresponse to the calibration, but it was already adjusted for. Keep one."
            )
        sample = self._with(self._named)
        sample._state = self._named
        return sample

    def __repr__(self) -> str:
        origin = self._named.origin
        head = (
            f"Sample of {len(origin.frame):,} rows with {int(origin.status.respondent.sum()):,} respondents"
        )
        try:
            return "\n".join([head, repr(self.weight_summary()), *self.notes])
        except SteelyardError as error:
            return f"{head}\n{error}"

    @property
    def weights(self) -> Floats:
        """The current weights in the frame's row order: 0 for every row that is not a respondent."""
        return self._state.weights.copy()

    @property
    def steps(self) -> tuple[Step, ...]:
        """The weighting steps so far."""
        return self._state.steps

    @property
    def notes(self) -> list[str]:
        """What the steps have to say: classes merged, a cap widened, weights trimmed."""
        return [note for step in self.steps for note in step.notes]

    # Weighting

    def adjust_nonresponse(
        self,
        *,
        by: Names | None = None,
        classes: int | Mapping[str, int] | None = None,
        split: str = "proportional",
        min_respondents: int | None = None,
        propensity: Names | None = None,
        categorical: Names | None = None,
    ) -> Sample:
        """Give the nonrespondents' weight to the respondents.

        by: the columns whose values are the classes. With none, the sample is one class.
        classes: cut each numeric `by` column, or the propensities, into this many groups of equal count.
            {column: count} cuts only those columns.
        split: a class's weight goes to its respondents in "proportional" or "equal" shares.
        min_respondents: merge each class with fewer into a neighbour. By default only empty classes are merged,
            and an empty level of a single uncut column, which has no natural neighbour, is an error.
        propensity: predictors of a logistic response model. Without `classes`, the weights are divided by its fit.
        categorical: the predictors that hold codes. Text columns always do.
        """
        if self._named.steps:
            raise SteelyardError("Nonresponse is adjusted for once, and before any other step.")
        step = nonresponse.adjust(
            self._named.origin,
            by=by,
            classes=classes,
            split=split,
            min_respondents=min_respondents,
            propensity=propensity,
            categorical=categorical,
        )
        return self._with(replace(self._named, response=step))

    def calibrate(
        self,
        targets: Targets,
        *,
        method: str = "dirichlet",
        bounds: Bounds | None = None,
        weight_bounds: Bounds | None = None,
        cap: float | None = None,
        variant: str | None = None,
        penalty: str | None = None,
        shape: Names | bool | None = None,
        household: Names | None = None,
        one_step: bool = False,
        keep_scale: bool = False,
    ) -> Sample:
        """Move the respondents' weights so that they reproduce the targets.

        method: "dirichlet", "linear", "raking" or "logit".
        bounds: (low, high) on the ratio of new to incoming weight.
        weight_bounds: (low, high) on the new weight.
        cap: Dirichlet's cap: the most times its weight, after raking to any margins, that a unit of average
            weight may get. A cap that is given is never relaxed. The default of 5 widens if the targets need it.
            For one limit on all the weights, use `weight_bounds`.
        variant: "paper" gives the method as published, without the safeguards for unequal designs.
        penalty: a column that multiplies each unit's linear distance.
        shape: columns on whose whole distribution to balance. It comes from the targets, or else from the sample
            with its nonrespondents. The default is the shapes in the targets; False leaves them out.
        household: the column of a group whose members share one weight.
        one_step: let the calibration alone make up for the nonrespondents. By default a sample with no nonresponse
            step is first adjusted within its strata.
        keep_scale: take the incoming weights' scale as it is. By default they are first scaled to the population size,
            which matters to soft targets under the other methods, and to households under the Dirichlet.
        """
        given: dict[str, Any] = {
            "method": method,
            "bounds": bounds,
            "weight_bounds": weight_bounds,
            "cap": cap,
            "variant": variant,
        }
        given |= {"penalty": penalty, "shape": shape, "household": household, "keep_scale": keep_scale}
        state = (self._unadjusted() if one_step else self)._state
        return self._with(state.after(calibration.calibrate(state, targets, given)))

    def trim(self, *, lower: float | None = None, upper: float | None = None) -> Sample:
        """Bring the weights within bounds, keeping the calibrated totals, or else the sum of the weights."""
        return self._with(self._state.after(calibration.trim(self._state, lower, upper)))

    # Estimates

    def total(
        self,
        y: Names,
        *,
        by: Names | None = None,
        variance: Variance = "robust",
        confidence: float = 0.95,
        missing: str = "refuse",
    ) -> Estimates:
        """The total of one column or several.

        by: the columns whose values are the domains.
        variance: "robust", "linearization", "posterior", "jackknife", "bootstrap", "brr", "fay" or a `Replication`.
        missing: a respondent's blank would count as 0, so it is refused. "skip" totals the units that have a value.
        """
        request = Request.of(self._state, by, variance, confidence, missing)
        return request.estimate("total", y, request.totals)

    def mean(
        self,
        y: Names,
        *,
        by: Names | None = None,
        variance: Variance = "robust",
        confidence: float = 0.95,
        missing: str = "skip",
    ) -> Estimates:
        """The mean among the respondents with a value. The options are those of `total`."""
        request = Request.of(self._state, by, variance, confidence, missing)
        return request.estimate("mean", y, request.means)

    def proportion(
        self,
        y: Names,
        *,
        level: Any = None,
        by: Names | None = None,
        variance: Variance = "robust",
        confidence: float = 0.95,
        missing: str = "skip",
    ) -> Estimates:
        """The share at each level of a column, or at `level`. For a true/false or 1/0 column, the share of true."""
        request = Request.of(self._state, by, variance, confidence, missing)
        return request.estimate("proportion", y, lambda name: request.proportions(name, level))

    def ratio(
        self,
        y: Names,
        x: str,
        *,
        by: Names | None = None,
        variance: Variance = "robust",
        confidence: float = 0.95,
        missing: str = "skip",
    ) -> Estimates:
        """The total of `y` over that of `x`, among the respondents with both."""
        request = Request.of(self._state, by, variance, confidence, missing)
        return request.estimate("ratio", y, lambda name: request.ratios(name, x))

    def quantile(
        self,
        y: Names,
        q: float | Sequence[float],
        *,
        by: Names | None = None,
        variance: Variance = "robust",
        confidence: float = 0.95,
        missing: str = "skip",
    ) -> Estimates:
        """The first value whose cumulative weight reaches the share `q`, for one share or several."""
        request = Request.of(self._state, by, variance, confidence, missing)
        return request.estimate("quantile", y, lambda name: request.quantiles(name, q))

    def gini(
        self,
        y: Names,
        *,
        by: Names | None = None,
        variance: Variance = "robust",
        confidence: float = 0.95,
        missing: str = "skip",
    ) -> Estimates:
        """The Gini index, from 0 to 1."""
        request = Request.of(self._state, by, variance, confidence, missing)
        return request.estimate("gini", y, request.ginis)

    def posterior(self, function: Callable[[Floats], Any], *, draws: int = DRAWS, rng: Any = 0) -> Floats:
        """Draws of any function of the weights under the paper's weighted Dirichlet posterior, one row each.

        `function` receives weights in the frame's row order that sum to the population size.
        """
        weights, generator = self._state.weights, np.random.default_rng(options.seed(rng))
        if not callable(function):
            raise SteelyardError(f"`posterior` takes a function of the weights, not {function!r}.")
        if weights.min() < 0:
            raise SteelyardError(
                f"There is no posterior: the weights are negative in {rows_of(weights < 0)}."
            )
        return np.array(
            [function(drawn) for drawn in draw_weights(weights, options.whole("draws", draws), generator)]
        )

    # Output

    def replicate_weights(self, method: Variance = "bootstrap") -> ReplicateWeights:
        """Weights for each replicate, with every step replayed, for use here or in other programs."""
        replicates = replicator(self._state, method)
        if replicates is None:
            raise SteelyardError(
                f'{method!r} is no replication method. Use "bootstrap", "jackknife", "brr" or "fay".'
            )
        if self._state.origin.lone_reason is not None:
            raise SteelyardError(self._state.origin.lone_reason)
        return replicates.weights()

    def to_frame(self, name: str = "final_weight", *, replicates: ReplicateWeights | None = None) -> Any:
        """The caller's frame, with the weights and any replicate weights as new columns."""
        if replicates is not None:
            _check_replicates(replicates, len(self._state.weights))
        frame = self._state.origin.frame
        new = {name: self.weights, **(replicates.columns if replicates else {})}
        if taken := [column for column in new if column in frame.columns]:
            raise SteelyardError(f"The frame already has a column {taken[0]!r}. Rename or drop it.")
        return frame.with_columns(new)

    def response_rates(self) -> Table:
        """AAPOR's response rates RR1, RR3 and RR5 and the R-indicator, unweighted and weighted."""
        return diagnostics.response_rates(self._named)

    def classes(self) -> Table:
        """The weighting classes after any merges."""
        return diagnostics.classes(self._state)

    def balance(self) -> Table:
        """Each target, with what the weights gave before its calibration and what they give now."""
        return diagnostics.balance(self._state)

    def weight_summary(self) -> Table:
        """The respondents' weights after each step: their distribution, Kish's effect and the effective size."""
        return diagnostics.weight_summary(self._state)

    # The report is the layer above. These two methods are its only callers from below, and import it on use.

    def report(
        self,
        path: str | PathLike[str] | None = None,
        *,
        estimates: Estimates | Sequence[Estimates] = (),
        title: str = "Weighting report",
        labels: Mapping[str, str] | None = None,
    ) -> str:
        """One self-contained HTML page on the weighting and any estimates. It is also written to `path` if given.

        labels: {column: the words that stand for it on the page}.
        """
        return report(
            self._state,
            path,
            [estimates] if isinstance(estimates, Estimates) else list(estimates),
            title,
            labels,
        )

    def plot(self, kind: str = "weights", *, x: str | None = None) -> Any:
        """One of the report's plots as a matplotlib figure.

        kind: "weights" at each step, "weights_by_x", or "distribution" of x among respondents and in the population.
        x: a numeric column; by default the first that the weighting used.
        """
        return plot(self._state, kind, x)


def _check_replicates(replicates: ReplicateWeights, rows: int) -> None:
    if not isinstance(replicates, ReplicateWeights):
        raise SteelyardError(
            "`replicates` must come from `replicate_weights` or `ReplicateWeights.from_frame`."
        )
    for name, column in replicates.columns.items():
        if len(column) != rows:
            raise SteelyardError(f"The replicate {name!r} has {len(column):,} rows, and the frame {rows:,}.")
