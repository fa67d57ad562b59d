"""From column names to estimands in every domain."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from steelyard.errors import Option, SteelyardError, unknown
from steelyard.numerics.core.arrays import Floats, Mask, sums
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.estimand import Estimand
from steelyard.numerics.estimands.known import Known
from steelyard.numerics.estimands.named_limits import Kind, NamedLimits
from steelyard.numerics.estimands.proportion import Proportion
from steelyard.numerics.estimands.ratio import Mean
from steelyard.survey.data import checks
from steelyard.survey.data.declarations import Key, LevelColumns, Missing
from steelyard.survey.data.frame import names, rows_of
from steelyard.survey.data.levels import Coded, combine, label_numbers, match, occurring
from steelyard.survey.data.margins import Margin, kept_columns
from steelyard.survey.estimates import imputed
from steelyard.survey.estimates.population import Population
from steelyard.survey.estimates.replication import Replication
from steelyard.survey.steps.calibration import CalibrationStep
from steelyard.survey.steps.pipeline import Pipeline

MOST_LEVELS = 1_000


@dataclass(frozen=True)
class Item:
    """One estimand in some domains, with the labels that tell its subject from the others, and each domain's blanks.

    A subject's items follow each other, and between them go through the request's `levels` once.
    """

    labels: dict[str, Any]
    estimand: Estimand
    missing: Floats


@dataclass(frozen=True)
class Request:
    """The options that all estimators share.

    by: The columns whose values are the domains.
    margins: Also estimate every subtotal of `by` and the grand total, under the label (all).
    variance: robust, linearization, posterior, jackknife, bootstrap, brr or fay; or in Python a Replication.
    confidence: The level of the intervals.
    missing: What to do about respondents with a blank. A total refuses them, since it would count them as 0, and the
        other estimators skip them.
    """

    pipeline: Pipeline
    _: KW_ONLY
    by: LevelColumns | None = None
    margins: bool = False
    variance: Annotated[str | Replication, Key(offered=False)] = "robust"
    confidence: float = 0.95
    missing: Missing | None = None

    def __post_init__(self) -> None:
        checks.between("confidence", self.confidence, 0, 1)
        if not isinstance(self.margins, bool | np.bool_):
            raise SteelyardError(t"`margins` is {self.margins!r}. It must be true or false.")

    @cached_property
    def by_columns(self) -> list[str]:
        return names(self.by)

    @cached_property
    def _cells(self) -> Coded | None:
        """The combination of `by` in every row."""
        return (
            combine([self.pipeline.frame.coded(name) for name in self.by_columns])
            if self.by_columns
            else None
        )

    @cached_property
    def domains(self) -> Coded | None:
        """The combinations of `by` that respondents have."""
        if (found := self._cells) is None:
            return None
        respondent = self.pipeline.counted
        if respondent.all():
            return found
        return occurring(np.where(respondent, found.codes, found.codes[respondent.argmax()]), found.levels)

    @cached_property
    def margin(self) -> Margin | None:
        """The label of the margins, if there are any."""
        if not (self.margins and self.domains):
            return None
        return Margin.unlike({level for cell in self.domains.levels for level in cell})

    @cached_property
    def _groupings(self) -> dict[tuple[int, ...], Request]:
        """With margins: a request for each subset of `by`, by the positions of its columns."""
        return {
            kept: replace(self, by=[self.by_columns[place] for place in kept], margins=False)
            for kept in kept_columns(len(self.by_columns))
        }

    @cached_property
    def levels(self) -> list[tuple]:
        """The domains: the cells, then any subtotals from the finest on, and the grand total last."""
        if self.margin is None:
            return [()] if self.domains is None else self.domains.levels
        return [
            tuple(dict(zip(kept, cell)).get(place, self.margin) for place in range(len(self.by_columns)))
            for kept, request in self._groupings.items()
            for cell in request.levels
        ]

    @property
    def condition(self) -> str:
        """The end of a title, for a subpopulation."""
        part = self.pipeline.subpopulation
        return "" if part is None else f" where {part.text}"

    @property
    def groupings(self) -> list[Request]:
        """Requests without margins, which between them go through the `levels` once."""
        return [self] if self.margin is None else list(self._groupings.values())

    def items(self, estimator: Callable[[Request], Iterable[Item]]) -> list[Item]:
        """An estimator's items, in the order of the table's rows. It never sees a request with margins."""
        if self.margin is None:
            return list(estimator(self))
        tables = [request.by_subject(list(estimator(request))) for request in self._groupings.values()]
        return [item for subject in zip(*tables, strict=True) for items in subject for item in items]

    def by_subject(self, items: Sequence[Item]) -> list[list[Item]]:
        subjects, rows = list[list[Item]](), 0
        for item in items:
            if rows % len(self.levels) == 0:
                subjects.append([])
            subjects[-1].append(item)
            rows += item.estimand.domains.count
        return subjects

    @cached_property
    def _respondents(self) -> Domains:
        codes = None if self.domains is None else self.domains.codes
        return Domains(self.pipeline.counted, codes, len(self.levels))

    @cached_property
    def _population(self) -> Population:
        if (part := self.pipeline.subpopulation) is None:
            return Population(self.pipeline, self.by_columns, self._respondents, self._cells)
        cells = combine([label_numbers(part.rows), *filter(None, [self._cells])])
        return Population(self.pipeline, [*self.by_columns, *part.columns], self._respondents, cells)

    def _known(self, reported: Floats | None, y: str | None = None, x: str | None = None) -> Known:
        """Only the robust method asks."""
        if self.variance != "robust":
            return Known()
        known, pipeline = replace(self._population.known(x), reported=reported), self.pipeline
        if y is None or pipeline.subpopulation is None:
            return known
        others = pipeline.frame.values(y)[pipeline.data.status.respondent & ~pipeline.counted]
        return replace(known, others=others[~np.isnan(others)])

    def _reported(self, y: str, domains: Domains) -> Floats | None:
        """The values before the steps, if any step changed them."""
        if y not in self.pipeline.values:
            return None
        given = self.pipeline.data.frame
        return np.where(domains.inside, given.values(y) if y in given.columns else np.nan, 0)

    def _answers(self, name: str) -> Mask | None:
        """For a distribution: the rows that hold no prediction, if others do and may be skipped."""
        if (derived := imputed.derived(self.pipeline, name)) is not None:
            if self.missing == "skip":
                return ~derived
            raise SteelyardError(
                t"{name:column} comes from imputed values, and suits only totals, means and ratios. Derive it before "
                t'imputing and impute it from donors, or use `missing="skip"` for only the units that gave values.'
            )
        if (predicted := imputed.predicted(self.pipeline, name)) is None:
            return None
        if self.missing != "skip":
            raise SteelyardError(
                t"{name:column} was imputed with predictions, which vary less than answers do and would distort this "
                t'estimate. Impute it with `impute.method="nearest"` or `impute.method="donor"`, or use '
                t'`missing="skip"` for only the units that gave a value.'
            )
        return ~predicted

    def having(self, present: Mask, columns: list[str], missing: str) -> tuple[Domains, Floats]:
        """The respondents with a value, and the number without one in each domain."""
        domains = self._respondents
        if not (blank := domains.inside & ~present).any():
            return domains, np.zeros(domains.count)
        domains = replace(domains, inside=domains.inside & present)
        if (self.missing or missing) == "refuse":
            weights, frame = np.abs(self.pipeline.weights), self.pipeline.frame
            name = next(name for name in columns if (frame.blank(name) & blank).any())
            raise SteelyardError(
                t"The column {name:column} is blank for {int(blank.sum()):,} of the respondents ({rows_of(blank)}), "
                t"with {100 * (weights @ blank) / weights.sum():.3g}% of the weight, which the estimate would leave "
                t'out. Use `missing="skip"` for only the units that have a value, or fill the blanks with `impute`.'
            )
        return domains, domains.sum(blank.astype(float))

    def item(
        self, make: Callable[..., Estimand], y: str, x: str | None = None, *, missing: str = "skip"
    ) -> Item:
        """An estimand of a numeric column, or of two. `missing` is its default rule for blanks."""
        frame, fields = self.pipeline.frame, {"y": y} if x is None else {"y": y, "x": x}
        present = ~np.logical_or.reduce([np.isnan(frame.values(name)) for name in fields.values()])
        sources = {field: name for field, name in fields.items() if name in self.pipeline.values}
        donated = None
        if y in self.pipeline.imputed and not getattr(make, "func", make).needs_only_totals:  # type: ignore[union-attr]
            answers = self._answers(y)
            present, donated = (present, y) if answers is None else (present & answers, None)
            sources = sources if answers is None else {}
        domains, blanks = self.having(present, list(fields.values()), missing)
        inside = None if domains.inside.all() else domains.inside
        arrays = {
            field: frame.numbers(name) if inside is None else frame.numbers(name, inside) * inside
            for field, name in fields.items()
        }
        estimand = make(
            domains,
            **arrays,
            sources=sources,
            donated=donated,
            elsewhere=self._elsewhere(frame.values(y)) if donated else None,
            known=self._known(self._reported(y, domains), y, x),
        )
        return Item({"variable": y if x is None else f"{y} / {x}"}, estimand, blanks)

    def mean(self, y: str) -> Item:
        """The robust interval keeps the mean of a 0/1 column inside [0, 1]. The others are symmetric, as in R."""
        item = self.item(Mean, y)
        mean = item.estimand
        if self.variance != "robust" or not mean.known.is_binary(mean.y):
            return item
        return replace(
            item, estimand=Proportion(mean.domains, mean.y, sources=mean.sources, known=mean.known)
        )

    def shares(self, y: str, level: Any, limits: Kind | None = None) -> Iterator[Item]:
        """The proportion at each level of a column, or at those named. A 1/0 column has only the level 1."""
        column, present = self.pipeline.frame.coded(y), ~self.pipeline.frame.blank(y)
        answers = self._answers(y)
        domains, blanks = self.having(present if answers is None else present & answers, [y], "skip")
        donated = y if y in self.pipeline.imputed and answers is None else None
        # A subpopulation has the levels of the whole sample, as a domain does, unless it was chosen by them.
        part, anywhere = self.pipeline.subpopulation, self.pipeline.data.status.respondent & present
        anywhere = anywhere if answers is None else anywhere & answers
        seen = np.flatnonzero(sums(column.codes, anywhere, len(column.levels))).tolist()
        binary = all(column.levels[index] in (0, 1) for index in seen)
        if part is not None and y in part.columns:
            seen = np.flatnonzero(sums(column.codes, domains.inside, len(column.levels))).tolist()
        if level is None and not binary:
            chosen = {column.levels[index]: index for index in seen}
            if len(chosen) > MOST_LEVELS:
                raise SteelyardError(
                    t"{y:column} has {len(chosen):,} levels, and the limit for proportions is {MOST_LEVELS:,}."
                )
        else:
            wanted = names(level) or [isinstance(column.levels[0], bool) or 1]
            chosen = dict(zip(wanted, match(wanted, column.levels, t"{y:column}").tolist()))
            for name, index in chosen.items():
                if index < 0 and not (binary and name in (0, 1)):
                    raise unknown(t"level of {y:column}:", name, column.levels)
        changed = None
        if y in self.pipeline.levels:
            changed = self.pipeline.imputed[y]
        elif (reported := self._reported(y, domains)) is not None:
            changed = domains.inside & (reported != self.pipeline.frame.values(y))
        for name, index in chosen.items():
            trait = 1.0 * (domains.inside & (column.codes == index))
            if limits is None:
                known = self._known(None if changed is None else np.where(changed, np.nan, trait))
                share = Proportion(domains, trait, known=known)
            else:
                share = self._with_limits(domains, trait, limits)
            elsewhere = self._elsewhere(1.0 * (column.codes == index)) if donated else None
            share = replace(share, donated=donated, elsewhere=elsewhere)
            yield Item({"variable": y, "level": name}, share, blanks)

    def _elsewhere(self, y: Floats) -> tuple[Domains, Floats] | None:
        outside = self.pipeline.data.status.respondent & ~self.pipeline.counted & np.isfinite(y)
        return (Domains(outside, None, 1), np.where(outside, y, 0)) if outside.any() else None

    def _with_limits(self, domains: Domains, trait: Floats, limits: Kind) -> Proportion:
        if self.variance == "posterior":
            raise SteelyardError(
                t"{Option('limits', limits)} needs the design's standard error, which "
                t"{Option('variance', 'posterior')} does not give. Leave out one of them."
            )
        calibrated = self.pipeline.of_kind(CalibrationStep)
        return NamedLimits(
            domains, trait, limits, int(self.pipeline.data.status.respondent.sum()) if calibrated else None
        )
