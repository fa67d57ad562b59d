"""CPU time of a logistic regression with 20 terms on calibrated rows, beside R's svyglm and svy.

    python benchmarks/regression.py [--rows 1000000] [--tools steelyard svy survey] [--rscript PATH]

There are 2,000 clusters in 50 strata, 10 numeric predictors and 3 categorical ones. Each tool calibrates linearly to
two margins and a total, on one thread. Only the regression, with its standard errors, is timed.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

NUMERIC, LEVELS = [f"x{number}" for number in range(10)], {"a": 3, "b": 4, "c": 6}
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS"), "1"
)
R_SCRIPT = """
suppressPackageStartupMessages(library(survey))
data <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
totals <- colSums(model.matrix(~ a + b + x0, data) * data$known)
design <- calibrate(svydesign(~psu, strata = ~h, weights = ~d, data = data), ~ a + b + x0, totals)
formula <- reformulate(c(paste0("x", 0:9), "a", "b", "c"), "y")
used <- system.time(model <- svyglm(formula, design, family = quasibinomial()))
cat(jsonlite::toJSON(unname(c(used[1] + used[2], coef(model)[2], SE(model)[2])), digits = NA))
"""


def generated(rows: int) -> pl.DataFrame:
    """The weights `known` give the targets."""
    rng = np.random.default_rng(0)
    psu, x, d = (
        rng.integers(2000, size=rows),
        rng.normal(size=(len(NUMERIC), rows)),
        rng.uniform(50, 150, rows),
    )
    codes = {name: rng.integers(count, size=rows) for name, count in LEVELS.items()}
    eta = np.linspace(0.5, -0.5, len(x)) @ x + 0.1 * sum(codes.values()) + rng.normal(-1, 0.3, 2000)[psu]
    return pl.DataFrame(
        {"psu": psu, "h": psu // 40, "d": d, "known": d * (1 + 0.05 * codes["a"] + 0.02 * x[0])}
        | dict(zip(NUMERIC, x))
        | {name: np.array(list("uvwxyz"))[code] for name, code in codes.items()}
        | {"y": 1 * (rng.logistic(size=rows) < eta)}
    )


def timed(tool: str, df: pl.DataFrame) -> list[float]:
    """The seconds, and the first slope with its standard error."""
    counts = {name: dict(df.group_by(name).agg(pl.sum("known")).sort(name).rows()) for name in "ab"}
    totals = {"x0": df["x0"].dot(df["known"])}
    if tool == "svy":
        import svy

        controls = {svy.Cat(name): each for name, each in counts.items()} | totals
        sample = svy.Sample(df, svy.Design(stratum="h", psu="psu", wgt="d"))
        sample, start = sample.weighting.calibrate(controls=controls, wgt_name="w"), time.process_time()
        slope = sample.glm.fit("y", x=[*NUMERIC, *map(svy.Cat, LEVELS)], family="binomial").coefs[1]
        return [time.process_time() - start, slope.est, slope.se]
    import steelyard as sy

    sample = sy.Sample(df, weight="d", strata="h", cluster="psu")
    sample, start = (
        sample.calibrate(sy.Targets(counts=counts, totals=totals), method="linear"),
        time.process_time(),
    )
    variance = "robust" if tool == "steelyard" else tool
    model = sample.regression("y", [*NUMERIC, *LEVELS], family="binomial", variance=variance)
    return [time.process_time() - start, model.estimate[1], model.se[1]]


def main() -> None:
    from environments import call, interpreter

    tools = ["steelyard", "linearization", "svy", "survey"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--tools", nargs="+", choices=tools, default=tools)
    parser.add_argument("--rscript")
    parser.add_argument("--svy", help="a Python that has svy")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        generated(options.rows).write_csv(path := Path(folder, "sample.csv"), float_precision=6)
        (script := Path(folder, "survey.R")).write_text(R_SCRIPT)
        for tool in options.tools:
            if tool == "survey":
                command = [interpreter(tool, options.rscript), script]
            else:
                python = (options.svy or interpreter(tool, None)) if tool == "svy" else sys.executable
                command = [python, __file__, "--worker", tool]
            seconds, slope, se = json.loads(call(*command, path, env=os.environ | ONE_THREAD))
            print(f"{tool:14}{seconds:8.2f} s   slope {slope:.8f}   se {se:.8f}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        rows = pl.read_csv(sys.argv[3])
        timed(sys.argv[2], rows.head(20_000))  # which loads the libraries
        print(json.dumps(timed(sys.argv[2], rows)))
    else:
        main()
