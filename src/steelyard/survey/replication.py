"""Making replicates of a sample, and the variances that they give."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics import parallel
from steelyard.numerics.arrays import Floats
from steelyard.numerics.estimands import Estimand
from steelyard.numerics.replay import HALVINGS, Replay
from steelyard.numerics.resampling import Bootstrap, HalfSamples, Jackknife, Scheme, Supplied, hadamard_order
from steelyard.survey import options
from steelyard.survey.frame import rows_of
from steelyard.survey.replicate_weights import CENTRES, ReplicateWeights
from steelyard.survey.state import State

METHODS = ("jackknife", "bootstrap", "brr", "fay")
MOST_REPLICATES = 50_000
MOST_CELLS = 1_000_000_000  # rows times replicates, for weights that are held together
BOOTSTRAP_COUNT = 500


class NoReplicates(SteelyardError):
    """The replicates cannot be weighted. An estimate then comes with this as its note."""


@dataclass(frozen=True)
class Replication:
    """A replication method with its settings, for `variance=`. The method's name alone gives the defaults.

    count: the number of bootstrap replicates, 500 by default.
    fay: Fay's factor, 0.5 by default.
    rng: the seed.
    centre: squares are centred on the mean of the "replicates", as in R, or on the "estimate" (R's `mse`).
    workers, executor: where replicates run. By default, on the local cores if the job is large.
    """

    method: str
    _: KW_ONLY
    count: int | None = None
    fay: float | None = None
    rng: Any = 0
    centre: str = "replicates"
    workers: int | None = None
    executor: Any = None

    def __post_init__(self) -> None:
        options.choice("replication method", self.method, METHODS)
        options.choice("centre", self.centre, CENTRES)
        object.__setattr__(self, "rng", options.seed(self.rng))
        if self.workers is not None:
            options.whole("workers", self.workers)
        if self.count is not None:
            options.whole("count", self.count, 2, MOST_REPLICATES)
            if self.method != "bootstrap":
                raise SteelyardError(
                    f"The design fixes the number of {self.method} replicates. Leave out `count`."
                )
        if self.fay is not None:
            options.between("fay", self.fay, 0, 1)
            if self.method not in ("brr", "fay"):
                raise SteelyardError(
                    f"Fay's factor belongs to half-samples, and the {self.method} cannot honour it."
                )

    def __getstate__(self) -> dict[str, Any]:
        """An executor cannot be stored, and no result depends on it."""
        return vars(self) | {"executor": None}

    def scheme(self, state: State) -> Scheme:
        design, first = state.origin.design, state.origin.design.stages[0]
        scheme: Scheme
        if self.method == "bootstrap":
            scheme = Bootstrap(design, state.unseen, self.count or BOOTSTRAP_COUNT, self.rng)
        elif self.method == "jackknife":
            scheme = Jackknife(design, state.unseen)
        else:
            varying = design.share(first) > 0
            if (odd := varying & (first.drawn != 2)).any():
                raise SteelyardError(
                    f"Half-samples need two clusters in each stratum, but {int(odd.sum()):,} of the strata have more, "
                    f'as in {rows_of(first.by_row(first.group) == odd.argmax())}. Use "bootstrap" or "jackknife".'
                )
            # Whatever is not balanced is drawn at random, which takes more replicates.
            drawn = state.unseen is not None or len(design.stages) > 1 or design.lone_share(first).any()
            order = hadamard_order(max(int(varying.sum()), 199 if drawn else 0))
            scheme = HalfSamples(
                design, state.unseen, order, self.rng, self.fay or 0.5 * (self.method == "fay")
            )
        if len(scheme.scales) > MOST_REPLICATES:
            raise SteelyardError(
                f"This design needs {len(scheme.scales):,} {self.method} replicates, and the limit is "
                f'{MOST_REPLICATES:,}. Use "bootstrap".'
            )
        return scheme


@dataclass(frozen=True)
class Replicator:
    """A sample's replicates: those of a `Replication`, or without one those that came with the data."""

    state: State
    plan: Replication | None

    @property
    def _source(self) -> Any:
        return self.plan or self.state.origin.replicates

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
        origin = self.state.origin
        if self.plan is None:
            given = self._source
            scheme: Scheme = Supplied(
                origin.design, None, list(given.columns.values()), origin.weights, given.scales
            )
        else:
            scheme = self.plan.scheme(self.state)
        return Replay(
            scheme.base if isinstance(scheme, Supplied) else origin.weights,
            self.state.operations,
            origin.status.respondent,
            self.state.weights,
            scheme,
            estimands,
        )

    def _run(self, task: Any, blocks: int) -> tuple[list[Floats], Floats]:
        """Each replicate's result, and the factor by which its deviation is scaled back up."""
        place = {"workers": self.plan.workers, "executor": self.plan.executor} if self.plan else {}
        results = [outcome for block in parallel.run(task, blocks, **place) for outcome in block]
        if failed := sum(values is None for values, _ in results):
            raise NoReplicates(
                f"No standard error: {failed:,} of {len(results):,} replicates miss the targets, even when moved "
                f"{HALVINGS} times halfway to the sample. The targets are on the edge of what the bounds allow."
            )
        return [values for values, _ in results], 2.0 ** np.array([halvings for _, halvings in results])

    def _centre(self, stretch: Floats) -> str:
        """Replicates that were moved towards the sample deviate from its estimate, not from their mean."""
        return "estimate" if (stretch > 1).any() else str(self._source.centre)

    def variance(self, estimands: Sequence[Estimand]) -> tuple[list[Floats], str | None]:
        """The variance of each estimand by domain, and a note on any replicates that were halved."""
        replay = self._replay(estimands)
        scales, variance, note = replay.scheme.scales, np.zeros(len(replay.centre)), None
        if len(scales):
            values, stretch = self._run(replay.estimates, len(replay.blocks))
            deviations = (np.array(values) - replay.centre) * stretch[:, None]
            if self._centre(stretch) == "replicates":
                deviations -= deviations[scales > 0].mean(axis=0)
            variance = self._scales(replay, stretch) @ deviations**2
            variance[variance < scales.sum() * (1e-11 * replay.centre) ** 2] = 0
            if halved := int((stretch > 1).sum()):
                note = (
                    f"{halved:,} of {len(scales):,} replicates could not be weighted as drawn. They were moved towards "
                    "the sample, and their deviations scaled back up."
                )
        return np.split(variance, np.cumsum([estimand.scope.count for estimand in estimands])[:-1]), note

    def weights(self) -> ReplicateWeights:
        replay = self._replay()
        scales, rows = replay.scheme.scales, len(replay.design)
        if len(scales) * rows > MOST_CELLS:
            raise SteelyardError(
                f"{len(scales):,} replicates of {rows:,} rows pass the limit of {MOST_CELLS:,} weights. "
                "Estimates with `variance=` need only one replicate at a time."
            )
        if not len(scales):
            raise SteelyardError("This design has no sampling variance, so it has no replicates.")
        columns, stretch = self._run(replay.weights, len(replay.blocks))
        titled = {f"rep_{number}": column for number, column in enumerate(columns, 1)}
        df = (
            self._source.df
            if self.plan is None
            else int(np.clip(self.state.origin.design.df, 1, self.most_df))
        )
        scales, halved = self._scales(replay, stretch) * stretch**2, int((stretch > 1).sum())
        return ReplicateWeights(
            titled, scales, df, self.method, self._centre(stretch), halved, kind="weights"
        )
