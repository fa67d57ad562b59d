"""The simulation study of Meeden, Almquist and Geyer: their section 4, and the shift of y in their section 2."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from steelyard.errors import SteelyardError
from steelyard.numerics.core import parallel
from steelyard.numerics.core.arrays import Floats
from steelyard.simulation.plan import Drawer, Plan
from steelyard.simulation.trials import MOST_SAMPLES, Simulation, quietly, simulate
from steelyard.studies import methods
from steelyard.studies.methods import CHT, HT, LINEAR, REGRESSION, WD, Method, paired_ratio
from steelyard.studies.populations import populations
from steelyard.survey.data import checks
from steelyard.survey.data.frame import Frame
from steelyard.survey.data.table import Table
from steelyard.survey.data.targets import Targets

Row = dict[str, Any]
VARIABLES = ("y1", "y2", "y3")
RANDOM = Plan(150, response="response")
DESIGNS = {"random": RANDOM, "unequal": replace(RANDOM, proportional_to="v")}
RESPONDENTS = 44  # the paper's average, and the size of its samples with full response
QUANTILES = {"min": 0, "q25": 0.25, "median": 0.5, "q75": 0.75, "max": 1}
CAPS = range(2, 10)
SHIFTS = (0, 10, 100)
POPULATIONS = 8


def study(
    *, samples: int = 500, rng: Any = 1, workers: int | None = None, full: bool = True
) -> dict[str, Table]:
    """The study's tables by title. A column ending in `_se` is the Monte Carlo error of the one before.

    samples: the number drawn under each design.
    rng: the seed of the population and of the samples.
    workers: the most processes to use. The tables do not depend on it.
    full: False gives the main comparison alone.
    """
    trials = Trials(checks.seed(rng), checks.whole("samples", samples, 2, MOST_SAMPLES), workers)
    parts = {
        "Main comparison: error relative to WD": _main,
        "Mean weights at the quantiles of x": _weights,
        "Caps: error relative to a cap of 5": _caps,
        "Full response: error and length relative to WD with nonresponse": _full_response,
        "Full response: error relative to regression": _against_regression,
        "A constant added to y3, sampling in proportion to x: error relative to CHT": _shift,
        "Other populations: error relative to WD, and WD's coverage": _other_populations,
    }
    chosen = list(parts.items())[: None if full else 1]
    return {title: Table.of_rows(list(part(trials))) for title, part in chosen}


@dataclass(frozen=True)
class Trials:
    """One generated population. Every method sees the same samples under a plan, and weights each once."""

    seed: int
    samples: int
    workers: int | None
    done: dict[tuple, Simulation] = field(default_factory=dict)

    @cached_property
    def population(self) -> pl.DataFrame:
        shifted = [(pl.col("y3") + shift).alias(f"y3 + {shift}") for shift in SHIFTS]
        return populations(self.seed).with_columns(shifted)

    @cached_property
    def targets(self) -> Targets:
        return Targets.from_frame(self.population, totals="x")

    def run(self, plan: Plan, method: Method, variables: Sequence[str] = VARIABLES) -> Simulation:
        if (key := (plan, method, *variables)) not in self.done:
            targets = self.targets
            self.done[key] = simulate(
                self.population,
                plan,
                {method.name: lambda sample: method.weigh(sample, targets)},
                lambda fit: fit.total(variables, variance=method.variance),
                samples=self.samples,
                rng=self.seed,
                workers=self.workers,
            )
        return self.done[key]


def _with_error(name: str, figures: Sequence[float]) -> Row:
    return {name: figures[0], f"{name}_se": figures[1]}


def _measure(run: Simulation, index: int, name: str, scale: float = 1) -> tuple[float, float]:
    return float(run[name][index] * scale), float(run[f"{name}_se"][index] * scale)


def _error_ratio(run: Simulation, base: Simulation, index: int) -> tuple[float, float]:
    return paired_ratio(np.abs(run.errors[index]), np.abs(base.errors[index]))


def _compared(run: Simulation, base: Simulation, index: int) -> Row:
    """One variable's figures. Bias, mean absolute error and length are percentages of the true total."""
    percent = 100 / run["truth"][index]
    return (
        {"infeasible": int(run["failed"][index])}
        | _with_error("bias", _measure(run, index, "bias", percent))
        | _with_error("mae", _measure(run, index, "mae", percent))
        | _with_error("ratio", _error_ratio(run, base, index))
        | _with_error("coverage", _measure(run, index, "coverage"))
        | _with_error("length", _measure(run, index, "length", percent))
    )


def _main(trials: Trials) -> Iterator[Row]:
    for design, plan in DESIGNS.items():
        for index, variable in enumerate(VARIABLES):
            for method in (WD, CHT, methods.BOUNDED_CHT, LINEAR, methods.DEFAULT):
                labels = {"design": design, "variable": variable, "method": method.name}
                yield labels | _compared(trials.run(plan, method), trials.run(plan, WD), index)


def _weights_at_quantiles(drawer: Drawer, seed: int, targets: Targets, method: Method, index: int) -> Floats:
    drawn = drawer.rows(seed, index)
    try:
        with quietly():
            weights = method.weigh(RANDOM.sample(drawn), targets).weights
    except SteelyardError:
        return np.full(len(QUANTILES), np.nan)
    respondents = np.flatnonzero(drawn.values("responded"))  # in order of x, as the population is
    return weights[np.quantile(respondents, list(QUANTILES.values()), method="nearest").astype(int)]


def _weights(trials: Trials) -> Iterator[Row]:
    drawer = Drawer(RANDOM, Frame.of(trials.population))
    for method in (WD, CHT, LINEAR):
        task = partial(_weights_at_quantiles, drawer, trials.seed, trials.targets, method)
        weights = np.array(parallel.run(task, trials.samples, workers=trials.workers))
        row: Row = {"method": method.name}
        for name, column in zip(QUANTILES, weights.T):
            row |= _with_error(name, paired_ratio(column, np.ones(len(column))))
        yield row


def _caps(trials: Trials) -> Iterator[Row]:
    capped = {cap: WD if cap == methods.CAP else methods.weighted_dirichlet(cap) for cap in CAPS}
    for design, plan in DESIGNS.items():
        for index, variable in enumerate(VARIABLES):
            for cap, method in capped.items():
                labels = {"design": design, "variable": variable, "cap": cap}
                yield labels | _compared(trials.run(plan, method), trials.run(plan, WD), index)


def _full_response(trials: Trials) -> Iterator[Row]:
    run, base = trials.run(Plan(RESPONDENTS), REGRESSION), trials.run(RANDOM, WD)
    for index, variable in enumerate(VARIABLES):
        lengths = (one.upper[index] - one.lower[index] for one in (run, base))
        yield (
            {"variable": variable, "method": REGRESSION.name}
            | _compared(run, base, index)
            | _with_error("length_ratio", paired_ratio(*lengths))
        )


def _against_regression(trials: Trials) -> Iterator[Row]:
    plan = Plan(RESPONDENTS)
    for index, variable in enumerate(VARIABLES):
        for method in (CHT, HT):
            labels = {"variable": variable, "method": method.name}
            yield labels | _compared(trials.run(plan, method), trials.run(plan, REGRESSION), index)


def _shift(trials: Trials) -> Iterator[Row]:
    """The figures are in units of y for each unit of the population, since the true total moves with the shift."""
    plan, variables = Plan(RESPONDENTS, proportional_to="x"), [f"y3 + {shift}" for shift in SHIFTS]
    for method in (HT, CHT, WD):
        run, base = (trials.run(plan, one, variables) for one in (method, CHT))
        for index, shift in enumerate(SHIFTS):
            row = {"method": method.name, "shift": shift} | _compared(run, base, index)
            for name in ("bias", "mae", "length"):
                row |= _with_error(name, _measure(run, index, name, 1 / len(trials.population)))
            yield row


def _other_populations(trials: Trials) -> Iterator[Row]:
    """The study's population and those of the seeds that follow it."""
    for step in range(POPULATIONS):
        other = replace(trials, seed=trials.seed + step, done={}) if step else trials
        for design, plan in DESIGNS.items():
            base = other.run(plan, WD)
            for index, variable in enumerate(VARIABLES):
                yield (
                    {"seed": str(other.seed), "largest_x": other.population["x"][-1]}
                    | {"design": design, "variable": variable, "infeasible": int(base["failed"][index])}
                    | _with_error("cht", _error_ratio(other.run(plan, CHT), base, index))
                    | _with_error("linear", _error_ratio(other.run(plan, LINEAR), base, index))
                    | _with_error("coverage", _measure(base, index, "coverage"))
                )
