"""The imputation step. Its mathematics is in `numerics/weighting/imputation.py`."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np

from steelyard.errors import Option, SteelyardError, listing
from steelyard.numerics.core.arrays import Floats, Ints, Mask
from steelyard.numerics.core.newton import NoSolution
from steelyard.numerics.variance.replay import Weighted
from steelyard.numerics.weighting import donors, imputation
from steelyard.numerics.weighting.derivative import Derivative
from steelyard.numerics.weighting.imputation import Fit
from steelyard.numerics.weighting.replicate import Replicate, Values
from steelyard.survey.data import checks
from steelyard.survey.data.declarations import IdColumns, Key, LevelColumns, NumericColumns, PredictorColumns
from steelyard.survey.data.frame import Frame, names
from steelyard.survey.data.sample_data import SampleData
from steelyard.survey.data.wording import Labels
from steelyard.survey.steps import imputation_wording
from steelyard.survey.steps.imputation_pools import FEWEST_DONORS, Search, Source, blanks
from steelyard.survey.steps.imputation_wording import BY_DONOR, Account
from steelyard.survey.steps.pipeline import Pipeline
from steelyard.survey.steps.step import Step, StepTable


def impute(
    pipeline: Pipeline,
    y: PredictorColumns,
    *,
    using: PredictorColumns | None = None,
    by: LevelColumns | None = None,
    method: Literal["ratio", "mean", "regression", "trend", "nearest", "donor"] | None = None,
    previous: NumericColumns | None = None,
    min_donors: int = FEWEST_DONORS,
    id: IdColumns | None = None,
    rng: Annotated[Any, Key(written=int)] = 0,
) -> Pipeline:
    """Fill in the respondents' blanks, with standard errors that allow for it.

    y: The columns to impute.
    using: The predictors. A row that lacks one does without it, and for a ratio takes the first that it has.
    by: The columns whose values are the classes. A thin class is widened by leaving out the last of them.
    method: By default ratio with one numeric predictor, regression with more, mean with none, and trend with
        `previous`. Text gets the nearest donor's, or without a numeric predictor a random donor's.
    previous: Last period's column for each column imputed. Rows without it get a ratio to `using`.
    min_donors: Widen each class that has fewer respondents with a value.
    id: The columns that identify a row, so that no donor depends on the order of the rows.
    rng: The seed for donors.
    """
    frame, columns, earlier = pipeline.frame, list(dict.fromkeys(names(y))), names(previous)
    predictors, classes = list(dict.fromkeys(names(using))), list(dict.fromkeys(names(by)))
    numeric = [name for name in predictors if frame.is_numeric(name)]
    chosen = method or _default(frame, columns, numeric, earlier)
    _check(pipeline, chosen, columns, predictors, numeric, classes, earlier)
    if chosen != "regression":  # which alone has terms for levels
        classes, predictors = (
            list(dict.fromkeys([*classes, *(n for n in predictors if n not in numeric)])),
            numeric,
        )
    least, seed = checks.whole("min_donors", min_donors, FEWEST_DONORS), checks.seed(rng)
    weights = pipeline.data.weights if pipeline.awaits_adjustment else pipeline.current
    respondent = pipeline.data.status.respondent
    blank = {name: blanks(frame, name, respondent) & respondent for name in columns}
    search = Search(pipeline, weights, classes, least)
    wanted = {name: [*earlier[i : i + 1], *predictors] for i, name in enumerate(columns)}
    if chosen in BY_DONOR:
        search = replace(search, order=_by_content(pipeline, [*columns, *predictors, *classes, *names(id)]))
        filled = _from_donors(search, blank, predictors, _draws(search, columns, seed))
    else:
        filled = {name: _from_model(search, name, blank[name], wanted[name], chosen) for name in columns}
    accounts = [
        Account(
            name,
            chosen,
            wanted[name][:1] if chosen in ("ratio", "trend") else predictors,
            classes,
            each.sources,
            share=blank[name].sum() / respondent.sum(),
            negative=_newly_negative(each.values, blank[name], respondent) if chosen == "regression" else 0,
        )
        for name, each in filled.items()
        if each.sources
    ]
    step = ImputationStep(
        weights=weights,
        values={name: each.values for name, each in filled.items()},
        imputed=blank,
        levels={name: frame.coded(name).levels for name in columns if not frame.is_numeric(name)},
        options={"y": columns, "method": chosen, "using": predictors, "by": classes, "previous": earlier},
        columns=filled,
        earlier=pipeline.values,
        accounts=accounts,
        notes=tuple(note for account in accounts for note in account.notes()),
        is_first=pipeline.awaits_adjustment,
    )
    return pipeline.then(step)


@dataclass(frozen=True)
class Filled:
    """One column after imputation. Levels are held as their codes. `donor` is each recipient's, if it has one."""

    values: Floats
    sources: Sequence[Source]
    fits: Sequence[Fit]
    donor: Ints | None = None

    def of(self, values: Floats, weights: Floats) -> Filled:
        """Another column, in which the same rows were given the same donors' values."""
        return replace(self, values=values, fits=[fit.pool.fit(weights, values) for fit in self.fits])

    def replayed(self, name: str, weights: Floats, changed: Values) -> Floats:
        values = changed.get(name, self.values).copy()
        for fit in self.fits:
            pool = fit.pool
            again = pool.given(changed).fit(weights, values)
            if (again.rank < fit.rank).any():
                raise NoSolution
            moved = again.predicted(pool.taking) - fit.predicted(pool.taking)
            values[pool.recipients] = self.values.take(pool.recipients) + moved
        return values


@dataclass(frozen=True, kw_only=True)
class ImputationStep(Step):
    """`earlier` are the columns that earlier steps changed. `is_first` if no weights have been adjusted yet."""

    name = "imputation"
    moves_weights = False
    may_come_first = True
    columns: Mapping[str, Filled] = field(repr=False)
    earlier: Values = field(repr=False)
    accounts: Sequence[Account] = field(repr=False)
    is_first: bool

    @property
    def by_donor(self) -> bool:
        return self.options["method"] in BY_DONOR

    @cached_property
    def _amounts(self) -> dict[str, Filled]:
        return {name: each for name, each in self.columns.items() if each.fits and name not in self.levels}

    def following(self, name: str, functions: Values) -> ImputationStep:
        """The step that fills in some functions of a column as its donors did."""
        columns = {key: self.columns[name].of(values, self.weights) for key, values in functions.items()}
        return replace(self, values=functions, columns=columns, imputed={}, levels={}, notes=())

    def apply(self, weights: Floats, values: Values, replicate: Replicate) -> Weighted:
        responding = replicate.responding(weights) if self.is_first else weights
        moved = {name: each.replayed(name, responding, values) for name, each in self._amounts.items()}
        return weights, {**self.values, **moved}

    def derivatives(self, incoming: Floats) -> list[Derivative]:
        is_nearest, earlier = self.options["method"] == "nearest", self.earlier
        return [
            imputation.derivative(
                name, each.fits, incoming, each.values, each.donor if is_nearest else None, earlier
            )
            for name, each in self._amounts.items()
        ]

    def describe(self, data: SampleData, labels: Labels) -> Iterator[str]:
        return (sentence for account in self.accounts for sentence in account.sentences(labels))

    def tables(self) -> list[StepTable]:
        return imputation_wording.tables(self.accounts)

    def exported(self) -> dict[str, np.ndarray]:
        columns: dict[str, np.ndarray] = {}
        for name, values in self.values.items():
            if (levels := self.levels.get(name)) is not None:
                values = np.fromiter(levels, object).take(values.astype(np.intp))
            columns |= {f"{name}_imputed": values, f"{name}_was_imputed": self.imputed[name].astype(np.int32)}
        return columns


def _default(frame: Frame, columns: list[str], numeric: list[str], previous: list[str]) -> str:
    if previous:
        return "trend"
    if not all(map(frame.is_numeric, columns)):
        return "nearest" if numeric else "donor"
    return ("mean", "ratio", "regression")[min(len(numeric), 2)]


def _check(
    pipeline: Pipeline,
    method: str,
    columns: list[str],
    using: list[str],
    numeric: list[str],
    by: list[str],
    previous: list[str],
) -> None:
    frame, option = pipeline.frame, Option("method", method)
    if not columns:
        raise SteelyardError("There is nothing to impute: name a column.")
    for name in by:
        frame.coded(name)
    for name in previous:
        frame.values(name)
    for name in columns:
        if name in pipeline.imputed:
            raise SteelyardError(t"{name:column} has been imputed already.")
        if name in (*using, *by, *previous):
            raise SteelyardError(
                t"{name:column} cannot help to impute itself. Impute it in a step of its own."
            )
        if method not in BY_DONOR and not frame.is_numeric(name):
            raise SteelyardError(
                t"{name:column} does not hold numbers, which {option} needs. "
                t'Use `method="donor"` or `method="nearest"`.'
            )
    if previous and method != "trend":
        raise SteelyardError(t'`previous` belongs to `method="trend"`, and {option} cannot honour it.')
    if previous and len(previous) != len(columns):
        raise SteelyardError(t"`previous` needs one column for each of {listing(columns)}, in that order.")
    if method == "trend" and not previous and (len(columns) > 1 or not numeric):
        raise SteelyardError(t"{option} needs last period's columns. Give `previous`.")
    if method in ("mean", "donor") and numeric:
        raise SteelyardError(
            t"{option} has no use for the numbers in {numeric[0]:column}. If they are classes, name it in `impute.by`."
        )
    if (method in ("ratio", "nearest") and not numeric) or (method == "regression" and not using):
        raise SteelyardError(t"{option} needs a numeric predictor. Give `using`.")


def _from_model(search: Search, name: str, blank: Mask, using: list[str], method: str) -> Filled:
    values = search.pipeline.frame.values(name).copy()
    if not blank.any():
        return Filled(values, [], [])
    sources = list(search.sources([name], using, blank, is_ratio=method != "regression"))
    filled = Filled(values, sources, [each.pool.fit(search.weights, values) for each in sources])
    for fit in filled.fits:
        values[fit.pool.recipients] = fit.predicted(fit.pool.taking)
    return filled


def _from_donors(
    search: Search, blank: Mapping[str, Mask], using: list[str], rng: np.random.Generator
) -> dict[str, Filled]:
    """A row has one donor for all its blanks, so that its values stay consistent with each other."""
    frame, lacking = search.pipeline.frame, np.logical_or.reduce(list(blank.values()))
    sources = list(search.sources(list(blank), using, lacking, is_ratio=False)) if lacking.any() else []
    donor, filled = np.arange(len(frame)), {}
    for pool in (source.pool for source in sources):
        choose = donors.nearest if len(pool.x) else donors.at_random
        donor[pool.recipients] = choose(pool, search.weights, rng)
    for name, rows in blank.items():
        given = _as_numbers(frame, name)
        values = np.where(rows, given.take(donor), given)
        own = [
            replace(each, pool=each.pool.serving(rows))
            for each in sources
            if rows[each.pool.recipients].any()
        ]
        pools = [donors.in_bands(each.pool, donor) if len(each.pool.x) else each.pool for each in own]
        filled[name] = Filled(values, own, [pool.fit(search.weights, values) for pool in pools], donor)
    return filled


def _newly_negative(values: Floats, imputed: Mask, respondent: Mask) -> int:
    return int((values[imputed] < 0).sum() * (values[respondent & ~imputed].min() >= 0))


def _as_numbers(frame: Frame, name: str) -> Floats:
    return frame.values(name) if frame.is_numeric(name) else frame.coded(name).codes.astype(float)


def _draws(search: Search, columns: Sequence[str], seed: int) -> np.random.Generator:
    """The values are part of the seed, or every column and every period would draw its donors from the same ranks.

    Single precision keeps them the same in a file that was saved again.
    """
    values = np.array([_as_numbers(search.pipeline.frame, name)[search.order] for name in columns])
    rounded = np.arcsinh(np.nan_to_num(values) + 0.0).astype("<f4")
    return np.random.default_rng([seed, zlib.crc32(rounded.tobytes())])


def _by_content(pipeline: Pipeline, columns: Sequence[str]) -> Ints:
    """The rows in an order that only ties leave to the file."""
    return np.lexsort([pipeline.data.weights, *(_as_numbers(pipeline.frame, name) for name in columns)])
