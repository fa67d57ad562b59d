"""The groups of cases in the interval benchmark.

random, business, large  the test bed's totals, with the population's size bands
no frame                 the same, with the totals alone
held out                 other sizes in those populations, which played no part in choosing the constants
other                    ratios, medians, and three domains that cut across size, in the random and business designs
uncalibrated             the random design with its classes alone
clustered                whole districts, counties, cantons or states, in which 70% respond
paper                    the paper's populations and designs, with and without `shape`
cells                    65 respondents in 40 cells
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import populations as bed

import steelyard as sy
from steelyard.studies.populations import populations

HELD_OUT = [
    ("swissmunicipalities", "HApoly", ["Surfacesbois", "Surfacescult"]),
    ("us_hospitals", "discharges_2018", ["fte_2019", "revenue_2019", "costs_2019"]),
    ("MU284", "REV84", ["P85", "RMT85", "ME84"]),
    ("agpop", "acres87", ["acres92", "largef92"]),
    ("us_manufacturing", "shipments_2007", ["employment_2009", "capital_2009"]),
    ("smho.N874", "SEENCNT", ["EXPTOTAL", "EOYCNT"]),
]
CLUSTERED = [
    ("apipop", "api.stu", ["enroll", "api00", "ell"], "dnum", 40),
    ("MU284", "P75", ["RMT85", "REV84", "CS82"], "CL", 20),
    ("swissmunicipalities", "POPTOT", ["Airbat", "Surfacesbois", "Pop65P"], "CT", 12),
    ("agpop", "farms87", ["acres92", "farms92", "largef92"], "state", 15),
]
CELLS, IN_CELLS = 40, 65


@dataclass(frozen=True)
class Case:
    scenario: bed.Scenario
    recipes: dict[str, tuple[Callable, list]]  # each with its estimates


def recipe(scenario: bed.Scenario, targets: sy.Targets, method: str) -> Callable:
    return lambda sample: scenario.adjusted(sample).calibrate(targets, method=method)


def of_totals(scenario: bed.Scenario, method: str, *, frame: bool = True, more: tuple = ()) -> Case:
    targets, ys = scenario.targets(), scenario.outcomes
    targets = targets if frame else targets.replace(bands={})
    recipes = {
        "textbook": (
            recipe(scenario, targets, "linear"),
            [lambda fit: fit.total(ys, variance="linearization")],
        ),
        "default": (recipe(scenario, targets, method), [lambda fit: fit.total(ys), *more]),
    }
    return Case(scenario, recipes)


def sized(data: Path, file: str, size: str, outcomes: list[str], design: str, *keep: str) -> bed.Scenario:
    entry = {"file": f"{file}.csv", "size": size, "totals": [size], "outcomes": outcomes}
    return bed.scenario(data, entry, design, keep)


def with_domains(scenario: bed.Scenario) -> tuple[bed.Scenario, tuple]:
    """With three random domains and a positive denominator, and the estimates that use them."""
    df, ys, last = scenario.population, scenario.outcomes, pl.col(scenario.outcomes[-1]).abs()
    df = df.with_columns(
        domain=np.random.default_rng(7).integers(0, 3, len(df)), base=last + last.mean() / 100
    )
    estimates = (
        lambda fit: fit.ratio(ys[0], "base"),
        lambda fit: fit.quantile(ys),
        lambda fit: fit.total(ys, by="domain"),
        lambda fit: fit.mean(ys, by="domain"),
    )
    return replace(scenario, population=df), estimates


def totals(design: str, data: Path, method: str, *, frame: bool = True) -> Iterator[Case]:
    return (of_totals(bed.scenario(data, entry, design), method, frame=frame) for entry in bed.listed(data))


def held_out(design: str, data: Path, method: str) -> Iterator[Case]:
    return (of_totals(sized(data, *entry, design), method) for entry in HELD_OUT)


def other(design: str, data: Path, method: str) -> Iterator[Case]:
    for entry in bed.listed(data):
        scenario, estimates = with_domains(bed.scenario(data, entry, design))
        yield Case(scenario, {"default": (recipe(scenario, scenario.targets(), method), list(estimates))})


def uncalibrated(data: Path, method: str) -> Iterator[Case]:
    for entry in bed.listed(data):
        scenario = bed.scenario(data, entry, "random")
        total = partial(sy.Sample.total, y=scenario.outcomes)
        recipes = {"textbook": [partial(total, variance="linearization")], "default": [total]}
        yield Case(scenario, {name: (scenario.adjusted, estimates) for name, estimates in recipes.items()})


def clustered(data: Path, method: str) -> Iterator[Case]:
    for *entry, cluster, count in CLUSTERED:
        scenario, estimates = with_domains(sized(data, *entry, "random", cluster))
        yield of_totals(
            replace(scenario, plan=sy.Plan(count, cluster=cluster, response=0.7)), method, more=estimates
        )


def paper(data: Path, method: str) -> Iterator[Case]:
    for count in (150, 1200):
        for size in (None, "v"):
            plan, name = (
                sy.Plan(count, proportional_to=size, response="response"),
                "unequal" if size else "equal",
            )
            scenario = bed.Scenario(
                f"{count} {name}", "random", populations(1), "x", ["x"], ["y1", "y2", "y3"], plan
            )
            case = of_totals(scenario, method)
            shaped = recipe(scenario, scenario.targets(shape="x"), method), case.recipes["default"][1]
            yield Case(scenario, case.recipes | {"shape": shaped})


def cells(data: Path, method: str) -> Iterator[Case]:
    """The cells are random and of equal count, and every one has a respondent."""
    rng = np.random.default_rng(0)
    drawn = 1 + np.bincount(rng.integers(CELLS, size=IN_CELLS - CELLS), minlength=CELLS)
    for entry in bed.listed(data):
        scenario = bed.scenario(data, entry, "random")
        count, ys = len(scenario.population), scenario.outcomes
        df = scenario.population.with_columns(cell=rng.permutation(count) * CELLS // count)
        targets = sy.Targets.from_frame(df, counts="cell")

        def weighted(sample, targets=targets):
            return sy.Sample(sample.to_frame()).calibrate(targets, method=method)

        total = partial(sy.Sample.total, y=ys)
        recipes = {"textbook": [partial(total, variance="linearization")], "default": [total]}
        scenario = replace(
            scenario, population=df, plan=sy.Plan(dict(enumerate(drawn.tolist())), strata="cell")
        )
        yield Case(scenario, {name: (weighted, estimates) for name, estimates in recipes.items()})


GROUPS: dict[str, Callable[[Path, str], Iterator[Case]]] = {
    **{design: partial(totals, design) for design in ("random", "business", "large")},
    **{
        f"{name} {design}": partial(group, design)
        for name, group in {
            "no frame": partial(totals, frame=False),
            "held out": held_out,
            "other": other,
        }.items()
        for design in ("random", "business")
    },
    "uncalibrated": uncalibrated,
    "clustered": clustered,
    "paper": paper,
    "cells": cells,
}
