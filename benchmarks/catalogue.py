"""The features that features.py times, and their awkward input.

It has text categories, a stratum for every ten rows, up to 1,000 domains, weights that differ a hundredfold, Pareto
tails, 70% response and missing values.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import steelyard as sy
from steelyard.numerics.dirichlet.law import ConstrainedDirichlet

REPLICATES = 50
DESIGN = "--weight d --respondent responded --strata h --cluster psu"
WEIGHTED = f"{DESIGN} --adjust-by x --classes 3 --targets targets.csv"
ZONED = WEIGHTED.replace("--strata h --cluster psu", "--strata zone --cluster half")
FILE_ROWS = {"xlsx": 100_000}  # beyond this a workbook takes minutes


def generate(rows: int) -> dict[str, np.ndarray]:
    rng, index = np.random.default_rng(rows), np.arange(rows)

    def text(name: str, levels: int) -> np.ndarray:
        return np.array([f"{name} {code}" for code in range(levels)], dtype=object)[
            rng.permutation(index % levels)
        ]

    stratum, x = np.minimum(index // 10, rows // 10 - 1), 1 + rng.pareto(1.8, rows)
    y = x * rng.lognormal(0, 0.8, rows)
    return {
        **{"sex": text("sex", 2), "region": text("region", min(40, rows // 20))},
        **{"domain": text("domain", min(1_000, rows // 10)), "age": rng.integers(18, 90, rows)},
        **{"h": stratum, "psu": stratum * 2 + index % 2, "row": index, "home": index // 2},
        **{"zone": stratum % 25, "half": index % 2, "N1": 3 + stratum % 40, "N2": 20 + stratum % 7},
        **{"d": (50 * rng.lognormal(0, 1.1, rows // 10))[stratum], "x": x, "y": y},
        "gaps": np.where(rng.random(rows) < 0.1, np.nan, y),
        "responded": rng.random(rows) < 0.6 + 0.2 / x,
    }


@dataclass
class Inputs:
    """One frame, with its files in `folder`."""

    rows: int
    library: str
    folder: Path

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        return generate(self.rows)

    @cached_property
    def df(self) -> Any:
        plain = {name: c.tolist() if c.dtype == object else c for name, c in self.columns.items()}
        return import_module(self.library).DataFrame(plain)

    @cached_property
    def truth(self) -> pl.DataFrame:
        """The respondents, with weights w that meet every target."""
        df = pl.DataFrame(
            {name: self.columns[name].tolist() for name in ("sex", "region", "domain", "x", "d")}
        )
        lean = np.random.default_rng(0).uniform(1.1, 1.7, self.rows)[self.columns["home"]]
        return df.with_columns(w=pl.col("d") * lean).filter(self.columns["responded"])

    def sums(self, by: str, value: str = "w") -> dict:
        return dict(self.truth.group_by(by).agg(pl.sql_expr(f"sum({value})")).rows())

    @cached_property
    def targets(self) -> dict[str, sy.Targets]:
        total, w, x = self.truth["w"].dot(self.truth["x"]), self.truth["w"], self.truth["x"]
        margins = sy.Targets(counts={name: self.sums(name) for name in ("sex", "region")})
        both = replace(margins, totals={"x": total})
        cells = self.truth.group_by("sex", "region").agg(pl.sum("w")).rows()
        return {
            "targets": both,
            "margins": margins,
            "cells": sy.Targets(counts={"domain": self.sums("domain")}),
            "crossed": sy.Targets(counts={("sex", "region"): {(sex, region): w for sex, region, w in cells}}),
            "within": replace(margins, totals_by={("x", "region"): self.sums("region", "w * x")}),
            "range": replace(margins, ranges={"x": (0.99 * total, 1.01 * total)}),
            "estimated": replace(both, standard_errors={"x": 0.01 * total}),
            "quantiles": replace(both, quantiles={"x": {w.filter(x <= 1.5).sum() / w.sum(): 1.5}}),
        }

    def write(self) -> None:
        df = replace(self, library="polars").df.fill_nan(None)
        df.write_csv(self.folder / "sample.csv")
        df.select("x", "y").write_csv(self.folder / "population.csv")
        for name, targets in self.targets.items():
            sy.write_targets(targets, self.folder / f"{name}.csv", overwrite=True)

    def sample(self, **design: Any) -> sy.Sample:
        return sy.Sample(
            self.df, weight="d", respondent="responded", **({"strata": "h", "cluster": "psu"} | design)
        )

    def fit(self, **design: Any) -> sy.Sample:
        return self.sample(**design).adjust_nonresponse(by="x", classes=3).calibrate(self.targets["targets"])


@dataclass(frozen=True)
class Feature:
    """`call` is timed on what `start` makes afresh. `command` does the same from the file, weighting included."""

    call: Callable[[Any], Any] | None
    command: str | None = None
    start: Callable[[Inputs], Any] = lambda inputs: inputs
    most_rows: float = np.inf


def flags(options: dict[str, Any]) -> str:
    def words(value: Any) -> str:
        if value is True:
            return ""
        return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    return " ".join(
        f"--{'adjust-by' if name == 'by' else name.replace('_', '-')} {words(value)}"
        for name, value in options.items()
    )


def weight(rest: str) -> str:
    return f"weight sample.csv -o out.csv --overwrite {rest}"


def nonresponse(**options: Any) -> Feature:
    return Feature(lambda i: i.sample().adjust_nonresponse(**options), weight(f"{DESIGN} {flags(options)}"))


def calibration(targets: str = "targets", **options: Any) -> Feature:
    return Feature(
        lambda i: i.sample().calibrate(i.targets[targets], **options),
        weight(f"{DESIGN} --targets {targets}.csv {flags(options)}"),
    )


def estimate(call: Callable[[sy.Sample], Any], rest: str | None) -> Feature:
    return Feature(call, rest and f"estimate sample.csv {WEIGHTED} {rest}", Inputs.fit)


def by_zone(method: str) -> Feature:
    """A replication method whose number of replicates is that of the clusters, on a design with 50."""
    return Feature(
        lambda fit: fit.total("y", variance=method),
        f"estimate sample.csv {ZONED} --total y --variance {method}",
        lambda inputs: inputs.fit(strata="zone", cluster="half"),
    )


def estimands() -> dict[str, Feature]:
    """Every estimand, whole and by domain, by each variance method that needs no replicates."""
    arguments = {
        "total": (["y"], "y"),
        "mean": (["gaps"], "gaps"),
        "proportion": (["sex"], "sex"),
        "ratio": (["y", "x"], "y/x"),
        "quantile": (["y", [0.1, 0.5, 0.9]], "y --q 0.1 0.5 0.9"),
        "gini": (["y"], "y"),
    }

    def one(kind: str, by: str | None, variance: str) -> Feature:
        columns, words = arguments[kind]
        return estimate(
            lambda fit: getattr(fit, kind)(*columns, by=by, variance=variance),
            f"--{kind} {words} --variance {variance}" + (f" --by {by}" if by else ""),
        )

    return {
        f"{kind}{'_by' if by else ''}_{variance}": one(kind, by, variance)
        for variance in ("robust", "linearization", "posterior")
        for kind in arguments
        for by in (None, "domain")
    }


def law(inputs: Inputs) -> Callable[[], ConstrainedDirichlet]:
    x = inputs.columns["x"]
    return lambda: ConstrainedDirichlet(np.ones(len(x)), A_eq=[x], b_eq=[0.95 * x.mean()], upper=5 / len(x))


def simulation(inputs: Inputs) -> Any:
    population = inputs.df[["x", "y"]]
    targets = sy.Targets.from_frame(population, totals="x")
    recipes = {"dirichlet": lambda sample: sample.calibrate(targets)}
    return sy.simulate(
        population, sy.Plan(40, response=0.8), recipes, "y", samples=100, progress=False, workers=1
    )


def replicates_back(inputs: Inputs) -> Any:
    fit = inputs.sample().calibrate(inputs.targets["margins"], method="linear")
    return fit.to_frame(replicates=fit.replicate_weights(BOOTSTRAP))


def supplied(df: Any) -> Any:
    replicates = sy.ReplicateWeights.from_frame(df, method="bootstrap")
    return sy.Sample(df, weight="final_weight", replicates=replicates).mean("y", by="domain")


def file_of(extension: str) -> Feature:
    def start(inputs: Inputs) -> Path:
        from steelyard.io.writing import write_frame

        if not (path := inputs.folder / f"copy.{extension}").exists():
            write_frame(sy.read(inputs.folder / "sample.csv"), path)
        return path

    command = f"weight copy.{extension} -o out.{extension} --overwrite {DESIGN}"
    return Feature(sy.read, command, start, FILE_ROWS.get(extension, np.inf))


BOOTSTRAP = sy.Replication("bootstrap", count=REPLICATES, workers=1)
COUNT = f"--replicate-count {REPLICATES} --workers 1"
FEATURES = {
    "help": Feature(None, "--help", most_rows=50),
    "demo": Feature(None, "demo", most_rows=50),
    "design": Feature(Inputs.sample, f"estimate sample.csv {DESIGN} --total y"),
    "two_stages": Feature(
        lambda i: i.fit(cluster=["psu", "row"], fpc=["N1", "N2"]).total("y", by="domain"),
        f"estimate sample.csv {WEIGHTED.replace('psu', 'psu row')} --fpc N1 N2 --total y --by domain",
    ),
    "targets_from_frame": Feature(
        lambda i: sy.Targets.from_frame(i.df, counts=["sex", "domain"], shape="x"),
        "targets sample.csv --counts sex domain --shape x -o made.csv",
    ),
    "classes_text": nonresponse(by=["sex", "domain"], min_respondents=3),
    "classes_cut": nonresponse(by="x", classes=5, split="equal"),
    "propensity": nonresponse(propensity=["age", "region"]),
    "propensity_classes": nonresponse(propensity=["x", "age", "region"], classes=5),
    **{method: calibration(method=method) for method in ("dirichlet", "linear", "raking")},
    "dirichlet_paper": calibration(variant="paper"),
    "dirichlet_shape": calibration(shape="x"),
    "logit": calibration(method="logit", bounds=(0.5, 3)),
    "linear_bounds": calibration(method="linear", bounds=(1.1, 1.7), one_step=True),
    "linear_penalty": calibration(method="linear", penalty="x"),
    "household": calibration(household="home"),
    **{
        f"targets_{name}": calibration(name)
        for name in ("margins", "cells", "crossed", "within", "range", "estimated", "quantiles")
    },
    "trim": Feature(lambda fit: fit.trim(upper=0.9 * fit.weights.max()), None, Inputs.fit),
    **estimands(),
    "difference": estimate(
        lambda fit: fit.mean("y", by="sex").difference("sex 0", "sex 1"),
        "--mean y --by sex --difference 'sex 0' 'sex 1'",
    ),
    "posterior_function": estimate(lambda fit: fit.posterior(np.max, draws=200), None),
    "bootstrap": estimate(
        lambda fit: fit.total("y", variance=BOOTSTRAP), f"--total y --variance bootstrap {COUNT}"
    ),
    "bootstrap_gini_by": estimate(
        lambda fit: fit.gini("y", by="domain", variance=BOOTSTRAP),
        f"--gini y --by domain --variance bootstrap {COUNT}",
    ),
    **{method: by_zone(method) for method in ("jackknife", "brr", "fay")},
    "replicates_out": Feature(
        lambda fit: fit.to_frame(replicates=fit.replicate_weights(BOOTSTRAP)),
        weight(f"{WEIGHTED} --replicate-weights bootstrap {COUNT}"),
        Inputs.fit,
    ),
    "replicates_in": Feature(supplied, None, replicates_back),
    "to_frame": Feature(sy.Sample.to_frame, weight(WEIGHTED), Inputs.fit),
    "diagnostics": estimate(
        lambda f: (f.response_rates(), f.classes(), f.balance(), f.weight_summary()), None
    ),
    "report": Feature(sy.Sample.report, weight(f"{WEIGHTED} --report report.html"), Inputs.fit),
    "plot": estimate(sy.Sample.plot, None),
    "simulate": Feature(
        simulation, "simulate population.csv --n 40 --response 0.8 --totals x --total y --samples 100"
    ),
    "law_mean": Feature(lambda make: make().mean(), None, law),
    "law_sample": Feature(lambda make: make().sample(100, rng=1), None, law, 5_000),
    **{f"file_{extension}": file_of(extension) for extension in ("csv", "parquet", "xlsx", "sav", "dta")},
}
