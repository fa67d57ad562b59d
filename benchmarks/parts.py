"""The single measurements of features.py, each beside its goal."""

import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import polars as pl
import workload
from measure import measure, print_row

import steelyard as sy

METHODS = ("dirichlet", "linear", "raking")


def goal(what: str, value: float, unit: str, most: float | None = None) -> None:
    verdict = "" if most is None else f"{most:,g}{unit} " + ("met" if value <= most else "**missed**")
    print_row(what, f"{value:,.0f}{unit}" if value >= 100 else f"{value:.3g}{unit}", verdict)


def standard(rows: int) -> tuple[pl.DataFrame, sy.Targets]:
    """The peers' workload, with two more totals to make 30 independent constraints."""
    columns, spec = workload.generate(rows)
    rng = np.random.default_rng(0)
    extra = {name: rng.random(rows) for name in ("x3", "x4")}
    totals = spec["totals"] | dict.fromkeys(extra, 0.51 * spec["size"])
    return workload.frame(columns | extra, spec["labels"], "polars"), sy.Targets(
        counts=spec["counts"], totals=totals
    )


def fit(df: pl.DataFrame, targets: sy.Targets, method: str = "dirichlet") -> sy.Sample:
    return sy.Sample(df, weight="d", strata="h", cluster="psu").calibrate(targets, method=method)


def small(budget: float) -> None:
    """From a frame to an estimate with 44 respondents."""
    rng = np.random.default_rng(44)
    x = rng.lognormal(0, 0.8, 150)
    columns = {"d": np.full(150, 4.0), "x": x, "y": x * rng.lognormal(0, 0.3, 150), "ok": np.arange(150) < 44}
    df, targets = pl.DataFrame(columns), sy.Targets(size=600, totals={"x": 4.1 * x.sum()})

    def total(variant: str | None, variance: str) -> sy.Estimates:
        sample = sy.Sample(df, weight="d", respondent="ok").adjust_nonresponse(by="x", classes=5)
        return sample.calibrate(targets, variant=variant).total("y", variance=variance)

    for name, options in (("defaults", (None, "robust")), ("the paper's method", ("paper", "posterior"))):
        total(*options)
        seconds = measure(partial(total, *options), budget)[0]["cpu"]
        goal(f"Frame to estimate, 44 respondents, {name}", 1e3 * seconds, " ms", 5)


def constraints(budget: float) -> None:
    """1,000 constraints on 1e5 rows, in four margins and four totals."""
    rng, rows = np.random.default_rng(1), 100_000
    codes = {f"m{size}": rng.integers(0, size, rows) for size in (500, 300, 150, 49)}
    numbers = {f"x{index}": rng.lognormal(0, 1, rows) for index in range(4)}
    d = rng.lognormal(3, 0.4, rows)
    w = d * rng.uniform(0.4, 2.5, rows)
    df = pl.DataFrame(codes | numbers | {"d": d})
    targets = sy.Targets(
        counts={name: dict(enumerate(np.bincount(column, w))) for name, column in codes.items()},
        totals={name: w @ column for name, column in numbers.items()},
    )
    for method in METHODS:
        figures, _ = measure(lambda m=method: sy.Sample(df, weight="d").calibrate(targets, method=m), budget)
        goal(f"1,000 constraints on 100,000 rows, {method}", figures["cpu"], " s", 10)


def robust(budget: float) -> None:
    """The cost of the robust interval over that of linearisation."""
    for rows in (1_000, 100_000):
        df, targets = standard(rows)
        for by in (None, "dom"):
            first, second = (
                measure(
                    partial(sy.Sample.total, y="y", by=by, variance=v),
                    budget,
                    lambda d=df, t=targets: (fit(d, t),),
                )
                for v in ("robust", "linearization")
            )
            what = f"Robust over linearisation, {rows:,} rows" + (", 20 domains" if by else "")
            goal(what, first[0]["cpu"] / second[0]["cpu"], "x")


def _large(rows: int, method: str, variance: str | sy.Replication) -> dict[str, float]:
    warnings.simplefilter("ignore", sy.SteelyardWarning)
    fit(*standard(1_000), method).total("y")
    df, targets = standard(rows)
    return measure(lambda: fit(df, targets, method).total("y", variance=variance), 0)[0]


def _alone(*arguments: object) -> dict[str, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_large, *arguments).result()


def scale(budget: float) -> None:
    """Weights and a total with 30 constraints on 1e7 rows against 1e6, each once and in a fresh process."""
    for method in METHODS:
        million, ten = (_alone(rows, method, "robust") for rows in (1_000_000, 10_000_000))
        goal(f"1e7 rows, {method}: CPU", ten["cpu"], " s")
        goal(f"1e7 rows, {method}: peak memory with the data", ten["peak"], " MB", 6_000)
        goal(f"1e7 rows over 1e6, {method}: CPU", ten["cpu"] / million["cpu"], "x", 12)
        goal(
            f"1e7 rows over 1e6, {method}: memory above the data", ten["memory"] / million["memory"], "x", 12
        )


def scale_replicates(budget: float) -> None:
    """500 replicates on 1e6 rows, whose weights together would take 3,815 MB."""
    figures = _alone(1_000_000, "linear", sy.Replication("bootstrap", count=500, workers=1))
    goal("500 linear replicates on 1e6 rows: CPU", figures["cpu"], " s")
    goal("500 linear replicates on 1e6 rows: memory above the data", figures["memory"], " MB", 1_000)


PARTS = {part.__name__: part for part in (small, constraints, robust, scale, scale_replicates)}
