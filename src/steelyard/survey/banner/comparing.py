"""The figures of a banner's cells, and the intervals of the differences between its columns.

They are those of `proportion` or `mean` with `by`, and of `difference`. For most samples they come from a few matrix
products a question. The rest go through `Assessment`, a row at a time: columns that were imputed or winsorized, the
posterior, units taken with certainty, and what the robust method fits to each outcome (a size model, or lone cells).
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask, divide, sums
from steelyard.numerics.estimands.crossed import Columns, CrossedMeans
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.estimand import Estimand, Evidence, Influence
from steelyard.numerics.estimands.intervals import Spread
from steelyard.numerics.estimands.known import is_binary
from steelyard.numerics.estimands.proportion import Proportion
from steelyard.numerics.estimands.ratio import Mean
from steelyard.numerics.variance import delta
from steelyard.numerics.variance.crossed import PairCovariance, crossed_covariances
from steelyard.numerics.variance.linearization import Scores
from steelyard.survey.estimates.replication import NoReplicates
from steelyard.survey.estimates.request import Request
from steelyard.survey.estimates.uncertainty import Assessment, method_df, replicator

# Replicates are weighted once for each batch of questions, which has at most so many values and so many cells.
_BATCH_VALUES, _BATCH_CELLS = 20_000_000, 10_000
_BASES_KEPT = 4  # with their corrections: the first few, which most questions share, and the latest
_USUAL_ANSWERS = 5  # to a question, for the choice between matrix products and a pass for each cell


@dataclass(frozen=True)
class Outcomes:
    """Rows of a table that have one base. `y` is rows by outcomes, and 0 outside the base."""

    y: Floats
    base: Mask
    sources: Sequence[str]  # the column behind each outcome
    is_share: bool = True


@dataclass(frozen=True)
class Compared:
    """Outcomes by columns, and for the differences (the first column less the second) outcomes by pairs."""

    estimate: Floats
    se: Floats
    difference: Floats
    spread: Spread  # of the differences


@dataclass(frozen=True)
class _Plain:
    """Before any correction: the variances, their part from targets, and the pairs' covariances."""

    variance: Floats
    of_targets: Floats | float
    between: Floats


class Comparer:
    """`notes` say why there are no standard errors, or what happened to replicates."""

    def __init__(self, request: Request, columns: Columns) -> None:
        self.request, self.pipeline, self.columns = request, request.pipeline, columns
        self.replicates = replicator(self.pipeline, request.variance)
        self.method: str = str(request.variance) if self.replicates is None else self.replicates.method
        self.notes: list[str] = list(filter(None, [self.pipeline.data.lone_reason]))
        self._by_base: dict[bytes, list[tuple[Proportion, Spread]]] = {}

    def __call__(self, tables: Iterable[Outcomes]) -> Iterator[Compared]:
        for batch in self._batches(tables):
            plain = self._replicated([each for each in batch if self._is_plain(each)])
            for outcomes in batch:
                yield self._compared(outcomes, plain)

    def _batches(self, tables: Iterable[Outcomes]) -> Iterator[list[Outcomes]]:
        batch, count = list[Outcomes](), 0
        most = min(_BATCH_VALUES // len(self.pipeline.weights), _BATCH_CELLS // self.columns.count)
        for outcomes in tables:
            batch.append(outcomes)
            if (count := count + len(outcomes.sources) + 1) >= most:
                yield batch
                batch, count = [], 0
        yield batch

    def _is_plain(self, outcomes: Outcomes) -> bool:
        """Whether matrix products give its covariances."""
        return self._has_plain_steps and self.pipeline.values.keys().isdisjoint(outcomes.sources)

    @cached_property
    def _has_plain_steps(self) -> bool:
        pipeline = self.pipeline
        if self.method == "posterior" or pipeline.data.lone_reason is not None:
            return False
        if self.replicates is not None and not pipeline.imputed:
            return True
        return pipeline.linearization.is_quicker_together(_USUAL_ANSWERS * self.columns.count)

    def _means(self, tables: Sequence[Outcomes]) -> CrossedMeans:
        return CrossedMeans.of(self.columns, [each.y for each in tables], [each.base for each in tables])

    def _replicated(self, tables: Sequence[Outcomes]) -> Iterator[_Plain]:
        """Each table's in turn, from one run of the replicates."""
        assert self.replicates is not None
        first, second, count = self.columns.first, self.columns.second, self.columns.count
        try:
            found, note = self.replicates.replicated([self._means(tables)])
            deviations, scales = found.from_estimate - found.centre, found.scales
        except NoReplicates as failure:
            note, scales = failure.message, np.ones(1)
            deviations = np.full((1, count * sum(len(each.sources) for each in tables)), np.nan)
        self.notes += filter(None, [note])
        ends = np.cumsum([len(each.sources) for each in tables])
        by_outcome = deviations.reshape(len(scales), ends[-1], count).transpose(1, 2, 0)
        for part in np.split(by_outcome, ends[:-1]):
            matrices = (part * scales) @ part.mT
            yield _Plain(matrices.diagonal(axis1=1, axis2=2), 0.0, matrices[:, first, second])

    def _compared(self, outcomes: Outcomes, replicated: Iterator[_Plain]) -> Compared:
        pipeline, columns = self.pipeline, self.columns
        value = self._means([outcomes]).value(pipeline.weights).reshape(-1, columns.count)
        (clusters, joint_clusters), (strata, joint_strata) = (
            columns.units(outcomes.base, *units) for units in pipeline.data.design.sampled_units
        )
        df, joint_df = (
            method_df(pipeline, self.method, self.replicates, each)
            for each in (clusters - strata, joint_clusters - joint_strata)
        )
        if not self._is_plain(outcomes):
            spread, correlation = self._assessed(outcomes, with_pairs=bool(len(columns.first)))
            return self._differences(value, spread, correlation, joint_df)
        plain = (
            _Plain(*crossed_covariances(pipeline.linearization, columns, outcomes.y, outcomes.base, value))
            if self.replicates is None
            else next(replicated)
        )
        if pipeline.data.enumerated.any() or (
            self.method == "robust" and not (outcomes.is_share and pipeline.robust.is_proportional)
        ):
            spread = self._assessed(outcomes, with_pairs=False)[0]
        else:
            variance = np.where(clusters > 1, plain.variance, np.nan)
            spread = (
                self._robust(outcomes, value, replace(plain, variance=variance), df)
                if self.method == "robust"
                else Spread.symmetric(variance, df, self.request.confidence)
            )
        return self._differences(value, spread, self._correlation(plain.variance, plain.between), joint_df)

    def _correlation(self, variance: Floats, between: Floats) -> Floats:
        se = np.sqrt(variance)
        return np.nan_to_num(divide(between, se[..., self.columns.first] * se[..., self.columns.second]))

    def _corrections(self, base: Mask, df: Floats) -> list[tuple[Proportion, Spread]]:
        """For each classification: a share, and the robust spread that it would have with a plain variance of 1."""
        if (key := np.packbits(base).tobytes()) not in self._by_base:
            if len(self._by_base) >= _BASES_KEPT:
                del self._by_base[list(self._by_base)[-1]]
            none, found = np.zeros(len(base)), []
            for domains, place in zip(self.columns.within(base), self.columns.places):
                share, zero = Proportion(domains, none), np.zeros(domains.count)
                unit = Scores(none, none, zero + 1, zero, zero)
                spread = self.pipeline.robust.spread(
                    share, zero, Influence(none), unit, df[place], self.request.confidence
                )
                found.append((share, spread))
            self._by_base[key] = found
        return self._by_base[key]

    def _robust(self, outcomes: Outcomes, value: Floats, plain: _Plain, df: Floats) -> Spread:
        """The correction of a share's variance is a factor that depends on its column and its base alone."""
        weights, confidence = self.pipeline.weights, self.request.confidence
        of_targets, parts = np.broadcast_to(plain.of_targets, value.shape), []
        for (share, unit), place in zip(self._corrections(outcomes.base, df), self.columns.places):
            variance = unit.se**2 * (plain.variance - of_targets)[:, place] + of_targets[:, place]
            spread, shares = Spread.symmetric(variance, unit.df, confidence), value[:, place]
            census = np.zeros(len(unit.df), bool)
            se, lower, upper = share.limits(
                Evidence(weights, shares, shares, spread, "robust", confidence, census)
            )
            parts.append((se, unit.df, lower - shares, upper - shares))
        return Spread(*map(np.hstack, zip(*parts)))

    def _estimands(self, outcomes: Outcomes, row: int, groups: Sequence[Domains]) -> list[Estimand]:
        name, y = outcomes.sources[row], outcomes.y[:, row].astype(float)
        if outcomes.is_share:
            if name not in self.pipeline.imputed or self.request._answers(name) is not None:
                return [Proportion(each, y * each.ones) for each in groups]
            codes = self.pipeline.frame.coded(name).codes  # donors outside a subpopulation count too
            elsewhere = self.request._elsewhere(1.0 * (sums(codes, y, 0) > 0)[codes])
            return [Proportion(each, y * each.ones, donated=name, elsewhere=elsewhere) for each in groups]
        kind = Proportion if self.method == "robust" and is_binary(y) else Mean
        sources = {"y": name} if name in self.pipeline.values else {}
        return [kind(each, y * each.ones, sources=sources) for each in groups]

    def _assessed(self, outcomes: Outcomes, *, with_pairs: bool) -> tuple[Spread, Floats]:
        """An assessment takes one number of domains, so the narrower classifications get empty ones."""
        columns, rows = self.columns, range(len(outcomes.sources))
        widest, none = max(group.count for group in columns.groups), np.zeros(len(outcomes.base), np.intp)
        groups = [
            Domains(each.inside, none if each.codes is None else each.codes, widest)
            for each in columns.within(outcomes.base)
        ]
        real = np.flatnonzero([place < group.count for group in columns.groups for place in range(widest)])
        spreads, correlations = [], np.zeros((len(rows), len(columns.first)))
        for together in [[row] for row in rows] if self.replicates is None else [list(rows)]:
            estimands = [each for row in together for each in self._estimands(outcomes, row, groups)]
            with np.errstate(invalid="ignore"):  # in the empty domains
                assessment = Assessment(
                    self.pipeline, estimands, self.request.variance, self.request.confidence
                )
            figures = assessment.figures
            for number, row in enumerate(together):
                cells = real + number * widest * len(groups)
                spreads.append(
                    [each[cells] for each in (figures.se, figures.df, figures.below, figures.above)]
                )
                if with_pairs and (figures.se[cells] > 0).any():
                    chosen = 1.0 * (np.arange(len(figures.se))[:, None] == cells)
                    matrix = assessment.covariance().times(chosen)[cells]
                    between = matrix[columns.first, columns.second]
                    correlations[row] = self._correlation(np.abs(matrix.diagonal()), between)
        return Spread(*np.array(spreads).transpose(1, 0, 2)), correlations

    def _differences(self, value: Floats, spread: Spread, correlation: Floats, df: Floats) -> Compared:
        first, second, confidence = self.columns.first, self.columns.second, self.request.confidence
        both = (
            np.broadcast_to(each, value.shape)[:, np.column_stack([first, second])]
            for each in vars(spread).values()
        )
        parts = Spread(*(each.reshape(-1, 2) for each in both))
        se, signs = np.nan_to_num(parts.se), np.broadcast_to([1.0, -1.0], parts.se.shape)
        covariance = PairCovariance(se.T**2, correlation.ravel() * se.prod(axis=1))
        df = np.tile(df, len(value))
        if self.method in ("robust", "posterior"):
            found = delta.combined_spread(covariance, signs, parts, df, confidence)
        else:
            found = Spread.symmetric(delta.variances(covariance, signs, se)[0], df, confidence)
        absent = np.isnan(parts.se).any(axis=1)
        found = Spread(
            *(np.where(absent, np.nan, each).reshape(correlation.shape) for each in vars(found).values())
        )
        return Compared(value, spread.se, value[:, first] - value[:, second], found)
