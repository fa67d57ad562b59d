"""Runs a case described as R survey's reference answers describe it, and compares every figure."""

import numpy as np
import polars as pl
import pytest

import steelyard as sy

RTOL = 1e-8
EXPORTED = {
    "exported_jackknife": sy.Replication("jackknife"),
    "exported_bootstrap": sy.Replication("bootstrap", count=10),
    "exported_fay": sy.Replication("fay", centre="estimate"),
}


def before_export(df, known):
    """The weighted sample whose replicate weights R is given."""
    df = df.with_columns(done=pl.col("status") == "done")
    sample = sy.Sample(df, weight="d", strata="h", cluster="psu", respondent="done")
    return sample.adjust_nonresponse(by="sex").calibrate(
        sy.Targets(counts=known["margins"], totals=known["totals"])
    )


def weighted(df, case):
    design = case["design"]
    response = next((step for step in case["adjustments"] if step["method"] == "classes"), None)
    if response:
        df = df.with_columns(responded=pl.col(response["response"]) == response["respondent"])
    fit = sy.Sample(
        df,
        weight=design["weights"],
        strata=design.get("strata"),
        cluster=design.get("psu"),
        fpc=design.get("fpc"),
        lone_cluster=design.get("lonely"),
        respondent="responded" if response else None,
    )
    for step in case["adjustments"]:
        if step["method"] == "classes":
            fit = fit.adjust_nonresponse(by=step["by"], split=step["share"])
            continue
        targets = sy.Targets(
            size=step.get("N"), counts=step.get("margins", {}), totals=step.get("totals", {})
        )
        bounds = {"weight_bounds" if step.get("bounds_on") == "weight" else "bounds": step.get("bounds")}
        method = {"poststratify": "linear", "rake": "raking"}.get(step["method"], step["method"])
        fit = fit.calibrate(
            targets, method=method, penalty=step.get("v"), household=step.get("equal_within"), **bounds
        )
    return fit


def estimate(fit, case, estimand):
    design, variance = case["design"], "linearization"
    if "jackknife" in design:
        variance = sy.Replication("jackknife", centre="estimate" if design["mse"] else "replicates")
    domain = estimand.get("domain", {})
    extra = {
        name: estimand[key] for key, name in (("x", "x"), ("p", "q"), ("level", "level")) if key in estimand
    }
    extra |= {"variance": variance, "missing": "skip"}
    table = getattr(fit, estimand["type"])(estimand["y"], by=list(domain), **extra)
    (row,) = (row for row in table.rows() if all(row[name] == level for name, level in domain.items()))
    return row


def check_results(fit, case, *, errors=True):
    for result in case["results"]:
        estimand = result["estimand"]
        if estimand.get("qrule", "math") != "math":
            continue
        row = estimate(fit, case, estimand)
        percent = 100 if estimand["type"] == "gini" else 1
        assert row["estimate"] * percent == pytest.approx(result["estimate"], rel=RTOL)
        if "se" in result and errors:
            assert row["se"] == pytest.approx(result["se"], rel=RTOL)
            if "df_design" not in result:
                assert row["df"] == result["df"]
        if "ci" in result:
            np.testing.assert_allclose([row["lower"], row["upper"]], result["ci"], rtol=RTOL)
