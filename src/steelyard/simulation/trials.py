"""How weighting recipes and their intervals behave on a known population."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from rich.console import Console
lazy from rich.progress import Progress

from steelyard.errors import SteelyardError, SteelyardWarning
from steelyard.numerics.core import parallel
from steelyard.numerics.core.arrays import Floats
from steelyard.simulation.plan import Drawer, Plan
from steelyard.survey.data import checks
from steelyard.survey.data.frame import Frame, names
from steelyard.survey.data.table import Table
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.sample import Sample

Recipe = Callable[[Sample], Sample]
Estimator = Callable[[Sample], Estimates]
MOST_SAMPLES = 10_000_000


class Simulation(Table):
    """One row for each recipe and estimate. A column ending in `_se` is the Monte Carlo error of the one before.

    `errors`, `lower` and `upper` hold each sample's estimate and limits less the truth, one row a table row.
    `standard_errors` holds its standard error.
    """

    def __init__(self, rows: Sequence[Mapping[str, Any]], figures: Floats) -> None:
        super().__init__(Table.of_rows(rows).columns)
        self.errors, self.lower, self.upper, self.standard_errors = figures


def simulate(
    population: Any,
    plan: Plan,
    recipes: Mapping[str, Recipe],
    estimates: str | Estimator | Sequence[str | Estimator],
    *,
    samples: int = 1000,
    rng: Any = 0,
    workers: int | None = None,
    executor: Any = None,
    progress: bool = True,
) -> Simulation:
    """Draw many samples, weight each by every recipe, and compare the estimates with the population's values.

    recipes: {name: function from a `Sample` to the weighted `Sample`}. All recipes see the same samples.
    estimates: functions such as `lambda fit: fit.mean("y", by="region")`. A column's name stands for its total.
    workers, executor: where the samples run. The same `rng` gives the same table wherever that is.
    progress: show a bar if standard error is a terminal.
    """
    frame = Frame.of(population, "The population")
    if not isinstance(plan, Plan):
        raise SteelyardError(t"`plan` must be a steelyard.Plan, not {type(plan).__name__}.")
    if not (isinstance(recipes, Mapping) and recipes and all(map(callable, recipes.values()))):
        raise SteelyardError(
            "`recipes` must map each name to a function that takes a Sample and returns one."
        )
    if workers is not None:
        checks.whole("workers", workers)
    estimators = [item if callable(item) else _Total(item) for item in names(estimates)]
    if not estimators:
        raise SteelyardError("There is nothing to estimate: name a column.")
    drawer = Drawer(plan, frame)
    census = Drawer(Plan(len(frame)), frame).rows(0, 0)
    truths = [
        _checked(estimator(Plan(len(frame)).sample(census)), Estimates, "An estimate")
        for estimator in estimators
    ]
    positions = [{key: row for row, key in enumerate(table.keys)} for table in truths]
    trial = _Trial(plan, drawer, checks.seed(rng), list(recipes.values()), estimators, positions)
    with _bar(progress) as report:
        count = checks.whole("samples", samples, 2, MOST_SAMPLES)
        results = parallel.run(trial, count, workers=workers, executor=executor, progress=report)

    truth = np.tile(np.concatenate([table["estimate"] for table in truths]), len(recipes))
    figures = np.stack([values for values, _ in results], axis=-1)
    figures[:3] -= truth[:, None]
    rows: list[dict[str, Any]] = []
    for index, name in enumerate(recipes):
        reasons = Counter(failures[index] for _, failures in results if failures[index])
        if reasons.total() == count:
            raise SteelyardError(
                t"The recipe {name!r} failed on every sample. {reasons.most_common(1)[0][0]}"
            )
        note = f"A failure: {reasons.most_common(1)[0][0]}" if reasons else None
        for table in truths:
            for key, method, value in zip(table.keys, table["variance"], table["estimate"].tolist()):
                labels = {
                    "recipe": name,
                    "estimand": table.kind + table.condition,
                    "of": ", ".join(map(str, key)),
                    "variance": method,
                }
                rows.append(
                    labels
                    | {"truth": value}
                    | _summary(figures[:, len(rows)], value, table.confidence)
                    | {"note": note}
                )
    return Simulation(rows, figures)


@dataclass(frozen=True)
class _Total:
    column: str

    def __call__(self, fit: Sample) -> Estimates:
        return fit.total(self.column)


@dataclass(frozen=True)
class _Trial:
    """One sample's figures, with NaN where there are none, and why each recipe failed if it did."""

    plan: Plan
    drawer: Drawer
    seed: int
    recipes: list[Recipe]
    estimators: list[Estimator]
    positions: list[dict[tuple, int]]

    def __call__(self, index: int) -> tuple[Floats, list[str | None]]:
        drawn, sample = self.drawer.rows(self.seed, index), None
        blocks = [[np.full((4, len(rows)), np.nan) for rows in self.positions] for _ in self.recipes]
        failures: list[str | None] = [None] * len(self.recipes)
        for number, recipe in enumerate(self.recipes):
            try:
                with quietly():
                    sample = sample or self.plan.sample(drawn)
                    fit = _checked(recipe(sample), Sample, "A recipe")
                    if fit._pipeline.subpopulation is not None:
                        raise SteelyardError(
                            "The truth would not know of its where. Move that to the estimates."
                        )
                    for estimator, rows, block in zip(self.estimators, self.positions, blocks[number]):
                        _fill(block, rows, estimator(fit))
            except SteelyardError as error:
                failures[number] = str(error)
        return np.hstack([block for row in blocks for block in row]), failures


_quiet = ContextVar("quiet", default=False)


class _WhileQuiet(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _quiet.get() and issubclass(category, SteelyardWarning)


class _QuietWarning(Warning, metaclass=_WhileQuiet):
    """In a filter, this matches a `SteelyardWarning` raised inside `quietly`, and nothing else."""


@contextmanager
def quietly() -> Iterator[None]:
    """Ignore this thread's `SteelyardWarning`s, which would come again with every sample.

    Filters belong to the whole process, so `warnings.catch_warnings` would silence other threads too, and for
    good if two of them overlapped. This filter can stay in place, since it matches nothing outside the block.
    """
    warnings.simplefilter("ignore", _QuietWarning)
    with _quiet.set(True):
        yield


def _checked(result: Any, kind: type, source: str) -> Any:
    if not isinstance(result, kind):
        raise SteelyardError(t"{source} must return {kind.__name__}, not {type(result).__name__}.")
    return result


def _fill(block: Floats, rows: dict[tuple, int], table: Estimates) -> None:
    """A domain that the sample lacks has the total 0, and so has the share of a level that it lacks."""
    if table.kind == "total":
        block[0] = 0
    elif table.kind == "proportion":  # the keys are a variable, a level and a domain
        seen = {(key[0], *key[2:]) for key in table.keys}
        block[0, [row for key, row in rows.items() if (key[0], *key[2:]) in seen]] = 0
    known = [index for index, key in enumerate(table.keys) if key in rows]
    block[:, [rows[table.keys[index]] for index in known]] = [
        table[name][known] for name in ("estimate", "lower", "upper", "se")
    ]


def _summary(figures: Floats, truth: float, confidence: float) -> dict[str, float]:
    """The interval score is the length, plus 2 / (1 - confidence) times any miss."""
    errors, lower, upper, se = figures
    estimated, bounded, rounding = ~np.isnan(errors), ~np.isnan(lower), 1e-9 * abs(truth)
    out: dict[str, float] = {
        "failed": int((~estimated).sum()),
        "no_interval": int((estimated & ~bounded).sum()),
    }
    errors, lower, upper = errors[estimated], lower[bounded], upper[bounded]
    low, high = upper < -rounding, lower > rounding
    measures = {
        "bias": errors,
        "mae": np.abs(errors),
        "rmse": errors**2,
        "reported": se[~np.isnan(se)] ** 2,
        "coverage": ~(low | high),
        "too_low": low,
        "too_high": high,
        "length": upper - lower,
        "score": upper - lower + 2 / (1 - confidence) * (lower * high - upper * low),
    }
    for name, values in measures.items():
        mean, error = (
            (values.mean(), values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else (np.nan, np.nan)
        )
        if name in ("rmse", "reported") and mean > 0:
            mean, error = mean**0.5, error / (2 * mean**0.5)
        out |= {name: float(mean), f"{name}_se": float(error)}
    return out


@contextmanager
def _bar(wanted: bool) -> Iterator[parallel.Progress | None]:
    if not (wanted and sys.stderr.isatty()):
        yield None
        return
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Samples")
        yield lambda done, total: bar.update(task, completed=done, total=total)
