"""The populations and designs of the interval benchmark."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

import steelyard as sy
from steelyard.studies.populations import populations

REAL = {
    "MU284": ("P75", ["RMT85", "REV84", "SS82"]),
    "apipop": ("api.stu", ["enroll", "api00", "meals"]),
    "belgianmunicipalities": ("Tot03", ["TaxableIncome", "DiffTOT", "medianincome"]),
    "hospital": ("x", ["y"]),
}


@dataclass(frozen=True)
class Scenario:
    group: str
    name: str
    population: pl.DataFrame
    ys: list[str]
    plan: sy.Plan
    classes: dict = field(default_factory=lambda: {"by": "x", "classes": 5})


def prepared(df: pl.DataFrame) -> pl.DataFrame:
    """With the paper's response model and second design, a denominator for ratios, and three domains."""
    rng, model = np.random.default_rng(7), populations(7, size=len(df))
    return df.sort("x", maintain_order=True).with_columns(
        model["response"],
        model["v"],
        other=(pl.col("x") + 0.1 * pl.col("x").mean()) * rng.lognormal(0, 0.3, len(df)),
        domain=rng.integers(0, 3, len(df)),
    )


def paper_designs(group: str, name: str, df: pl.DataFrame, ys: list[str]) -> Iterator[Scenario]:
    for n in [150, 1200] if len(df) > 2400 else [150]:
        for design, size in (("random", None), ("unequal", "v")):
            plan = sy.Plan(n, proportional_to=size, response="response")
            yield Scenario(group, f"{name} n={n} {design}", prepared(df), ys, plan)


def family(name: str, size: int = 10_000) -> pl.DataFrame:
    """Populations that played no part in choosing the method's constants."""
    rng = np.random.default_rng(list(name.encode()))
    x = {
        "Pareto": lambda: 1 + rng.pareto(2.5, size),
        "zeros and ties": lambda: rng.poisson(rng.gamma(0.8, 8, size)) * (rng.random(size) > 0.3),
        "Weibull": lambda: rng.weibull(0.7, size),
    }[name]()
    x = x / x.mean()
    return pl.DataFrame(
        {
            "x": x,
            "power": x**1.2 * rng.gamma(8, 1 / 8, size),
            "logarithm": 3 * np.log1p(x) + rng.normal(0, 0.4, size),
            "zero-inflated": (rng.random(size) < 0.5) * (0.5 + x) * rng.gamma(3, 1 / 3, size),
            "fanning": 1 + 3 * x + np.sqrt(x + x**2 / 4) * rng.normal(size=size),
        }
    )


def designs(name: str, df: pl.DataFrame, ys: list[str], cluster: str) -> Iterator[Scenario]:
    """A business design, stratified by size with the largest 30 taken whole, and a sample of whole clusters."""
    df, group = prepared(df), "business and clustered"
    limits = len(df) * np.array([0.5, 0.8]), [len(df) - 30]
    df = df.with_columns(size_class=np.searchsorted(np.concatenate(limits), np.arange(len(df)), side="right"))
    plan = sy.Plan(
        {0: 40, 1: 40, 2: 40, 3: 30}, strata="size_class", response=(0.45, 0.7), response_along="x"
    )
    yield Scenario(group, f"{name} business", df, ys, plan, {"by": "size_class", "min_respondents": 1})
    yield Scenario(group, f"{name} clustered", df, ys, sy.Plan(40, cluster=cluster, response="response"))


def scenarios(data: Path | None) -> Iterator[Scenario]:
    names = {"y1": "quadratic", "y2": "bent", "y3": "linear"}
    paper = populations(1).select("x", *names).rename(names)
    yield from paper_designs("the paper's designs", "paper", paper, list(names.values()))
    real = {}
    for name, (x, ys) in REAL.items() if data else ():
        real[name] = pl.read_csv(data / f"{name}.csv", infer_schema_length=None).drop_nulls().rename({x: "x"})
        yield from paper_designs("the paper's designs", name, real[name], ys)

    # Villages of about ten units that are alike in x.
    likeness = paper["x"].log().to_numpy() + np.random.default_rng(3).normal(0, 1, len(paper))
    villages = paper.with_columns(village=likeness.argsort().argsort() // 10)
    yield from designs("generated", villages, list(names.values()), "village")
    for name, cluster in (("apipop", "dnum"), ("MU284", "CL")) if data else ():
        yield from designs(name, real[name], REAL[name][1], cluster)

    for name in ("Pareto", "zeros and ties", "Weibull"):
        df = family(name)
        yield from paper_designs("other families", name, df, df.columns[1:])
