"""Making replicates of a sample, and the variances that they give."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.core import parallel
from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.estimands.estimand import Estimand
from steelyard.numerics.variance.covariance import Replicated
from steelyard.numerics.variance.poisson import PoissonBootstrap, PoissonJackknife
from steelyard.numerics.variance.replay import HALVINGS, Replay
from steelyard.numerics.variance.resampling import (
    Bootstrap,
    HalfSamples,
    Jackknife,
    Scheme,
    Supplied,
    hadamard_order,
)
from steelyard.survey.data import checks
from steelyard.survey.data.declarations import Key, check_choices
from steelyard.survey.data.frame import rows_of
from steelyard.survey.data.replicate_weights import Centre, ReplicateWeights
from steelyard.survey.steps.pipeline import Pipeline

METHODS = ("jackknife", "bootstrap", "brr", "fay")
MOST_REPLICATES = 50_000
MOST_CELLS = 1_000_000_000  # rows times replicates, for weights that are held together
BOOTSTRAP_COUNT = 500
_ROUNDING = 1e-11  # replicates that differ from the estimate by this share of it do not differ


class NoReplicates(SteelyardError):
    """The replicates cannot be weighted. An estimate then comes with this as its note."""


@dataclass(frozen=True)
class Replication:
    """A replication method with its settings, for `variance=`. The method's name alone gives the defaults.

    count: The number of bootstrap replicates. Default: 500.
    fay: Fay's factor. Default: 0.5 for replicates made here.
    rng: The seed.
    centre: What the replicates' squares are centred on: their mean, as in R, or the estimate (R's mse).

    `workers` and `executor` say where replicates run. By default, on the local cores if the job is large.
    """

    method: str
    _: KW_ONLY
    count: Annotated[int, Key("replicate_count")] | None = None
    fay: float | None = None
    rng: Annotated[Any, Key(written=int)] = 0
    centre: Centre = "replicates"
    workers: int | None = None
    executor: Any = None

    def __post_init__(self) -> None:
        checks.choice("method", self.method, METHODS, "replication method")
        check_choices(Replication, vars(self))
        object.__setattr__(self, "rng", checks.seed(self.rng))
        if self.workers is not None:
            checks.whole("workers", self.workers)
        if self.count is not None:
            checks.whole("count", self.count, 2, MOST_REPLICATES)
            if self.method != "bootstrap":
                raise SteelyardError(
                    t"The design fixes the number of {self.method} replicates. Leave out `count`."
                )
        if self.fay is not None:
            checks.between("fay", self.fay, 0, 1)
            if self.method not in ("brr", "fay"):
                raise SteelyardError(
                    t"Fay's factor belongs to half-samples, and the {self.method} cannot honour it."
                )

    def __getstate__(self) -> dict[str, Any]:
        """An executor cannot be stored, and no result depends on it."""
        return vars(self) | {"executor": None}

    def scheme(self, pipeline: Pipeline) -> Scheme:
        design, first = pipeline.data.design, pipeline.data.design.stages[0]
        scheme: Scheme
        if self.method == "bootstrap":
            bootstrap = Bootstrap if design.centred else PoissonBootstrap
            scheme = bootstrap(design, pipeline.response_variance, self.count or BOOTSTRAP_COUNT, self.rng)
        elif self.method == "jackknife":
            scheme = (Jackknife if design.centred else PoissonJackknife)(design, pipeline.response_variance)
        elif not design.centred:
            raise SteelyardError(
                "Half-samples need two clusters in each stratum, but with `poisson` their number is random. Use "
                '"bootstrap" or "jackknife".'
            )
        else:
            varying = design.share(first) > 0
            if (odd := varying & (first.drawn != 2)).any():
                raise SteelyardError(
                    t"Half-samples need two clusters in each stratum, but {int(odd.sum()):,} of the strata have more, "
                    t'as in {rows_of(first.by_row(first.group) == odd.argmax())}. Use "bootstrap" or "jackknife".'
                )
            # Whatever is not balanced is drawn at random, which takes more replicates.
            drawn = (
                pipeline.response_variance is not None
                or len(design.stages) > 1
                or design.lone_share(first).any()
            )
            order = hadamard_order(max(int(varying.sum()), 199 if drawn else 0))
            scheme = HalfSamples(
                design, pipeline.response_variance, order, self.rng, self.fay or 0.5 * (self.method == "fay")
            )
        if len(scheme.scales) > MOST_REPLICATES:
            raise SteelyardError(
                t"This design needs {len(scheme.scales):,} {self.method} replicates, and the limit is "
                t'{MOST_REPLICATES:,}. Use "bootstrap".'
            )
        return scheme


@dataclass(frozen=True)
class Replicator:
    """A sample's replicates: those of a `Replication`, or without one those that came with the data."""

    pipeline: Pipeline
    plan: Replication | None

    @property
    def _source(self) -> Any:
        return self.plan or self.pipeline.data.replicates

    @property
    def method(self) -> str:
        return str(self._source.method)

    @property
    def _bootstrap_count(self) -> int | None:
        """The number of replicates, if they are a bootstrap that is made here."""
        return (self.plan.count or BOOTSTRAP_COUNT) if self.plan and self.method == "bootstrap" else None

    @property
    def most_df(self) -> float:
        """R random replicates tell the variance only as well as R - 1 degrees of freedom do."""
        return (self._bootstrap_count or np.inf) - 1

    def _scales(self, replay: Replay, stretch: Floats) -> Floats:
        """Random replicates that are centred on their own mean have 1 / (R - 1) in place of 1 / R."""
        count = self._bootstrap_count
        return replay.scheme.scales * (
            count / (count - 1) if count and self._centre(stretch) == "replicates" else 1
        )

    def _replay(self, estimands: Sequence[Estimand] = ()) -> Replay:
        data = self.pipeline.data
        if self.plan is None:
            given = self._source
            scheme: Scheme = Supplied(
                data.design, None, list(given.columns.values()), data.weights, given.scales
            )
        else:
            scheme = self.plan.scheme(self.pipeline)
        return Replay(
            scheme.base if isinstance(scheme, Supplied) else data.weights,
            self.pipeline.steps,
            data.status.respondent,
            self.pipeline.weights,
            scheme,
            estimands,
        )

    def _run(self, task: Any, blocks: int) -> tuple[list[Floats], Floats]:
        """Each replicate's result, and the factor by which its deviation is scaled back up."""
        place = {"workers": self.plan.workers, "executor": self.plan.executor} if self.plan else {}
        results = [outcome for block in parallel.run(task, blocks, **place) for outcome in block]
        if failed := sum(values is None for values, _ in results):
            raise NoReplicates(
                t"No standard error: {failed:,} of {len(results):,} replicates miss the targets, even when moved "
                t"{HALVINGS} times halfway to the sample. The targets are on the edge of what the bounds allow."
            )
        return [values for values, _ in results], 2.0 ** np.array([halvings for _, halvings in results])

    def _centre(self, stretch: Floats) -> str:
        """Replicates that were moved towards the sample deviate from its estimate, not from their mean.

        So do those of a Poisson sample's jackknife.
        """
        one_sided = self.method == "jackknife" and not self.pipeline.data.design.centred
        return "estimate" if one_sided or (stretch > 1).any() else str(self._source.centre)

    def replicated(self, estimands: Sequence[Estimand]) -> tuple[Replicated, str | None]:
        """Each replicate's estimates, end to end, and a note on any replicates that were halved."""
        replay = self._replay(estimands)
        scales, no_offset = replay.scheme.scales, np.zeros(len(replay.centre))
        if not len(scales):
            return Replicated(np.zeros((0, len(no_offset))), no_offset, scales), None
        values, stretch = self._run(replay.estimates, len(replay.blocks))
        deviations = (np.array(values) - replay.centre) * stretch[:, None]
        deviations[:, scales @ deviations**2 < scales.sum() * (_ROUNDING * replay.centre) ** 2] = 0
        offset = deviations[scales > 0].mean(axis=0) if self._centre(stretch) == "replicates" else no_offset
        note = None
        if halved := int((stretch > 1).sum()):
            note = (
                f"{halved:,} of {len(scales):,} replicates could not be weighted as drawn. They were moved towards "
                "the sample, and their deviations scaled back up."
            )
        return Replicated(deviations, offset, self._scales(replay, stretch)), note

    def weights(self) -> ReplicateWeights:
        replay = self._replay()
        scales, rows = replay.scheme.scales, len(replay.design)
        if len(scales) * rows > MOST_CELLS:
            raise SteelyardError(
                t"{len(scales):,} replicates of {rows:,} rows pass the limit of {MOST_CELLS:,} weights. "
                t"Estimates with `variance=` need only one replicate at a time."
            )
        if not len(scales):
            raise SteelyardError("This design has no sampling variance, so it has no replicates.")
        columns, stretch = self._run(replay.weights, len(replay.blocks))
        titled = {f"rep_{number}": column for number, column in enumerate(columns, 1)}
        df = (
            self._source.df
            if self.plan is None
            else int(np.clip(self.pipeline.data.design.df, 1, self.most_df))
        )
        scales, halved = self._scales(replay, stretch) * stretch**2, int((stretch > 1).sum())
        return ReplicateWeights(
            titled, scales, df, self.method, self._centre(stretch), halved, kind="weights"
        )
