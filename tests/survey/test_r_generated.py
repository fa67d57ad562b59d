"""R survey's answers on generated samples. tests/data/r/generate.py makes both."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from r_cases import EXPORTED, RTOL, before_export, check_results, weighted

import steelyard as sy

DATA = Path(__file__).parents[1] / "data/r"
CASES = json.loads((DATA / "answers.json").read_text())["cases"]


def cases(wanted):
    return pytest.mark.parametrize(
        "case", [case for case in CASES if wanted(case)], ids=lambda case: case["id"]
    )


def split(key):
    """JSON has no tuples, so a crossed key is stored as "a*b"."""
    return tuple(key.split("*")) if "*" in key else key


def tables(stored):
    return {
        split(name): {split(key): value for key, value in table.items()} for name, table in stored.items()
    }


def fit_of(case):
    df, steps = pl.read_csv(DATA / case["sample"]), case["adjustments"]
    if steps and "totals_by" in steps[0]:
        (step,) = steps
        targets = sy.Targets(counts=step["margins"], totals_by=tables(step["totals_by"]))
        return weighted(df, case | {"adjustments": []}).calibrate(targets, method=step["method"])
    steps = [step | {"margins": tables(step.get("margins", {}))} for step in steps]
    return weighted(df, case | {"adjustments": steps})


def figures(fit, estimand, variance):
    columns, domain = [estimand[key] for key in ("y", "x") if key in estimand], estimand.get("domain", {})
    table = getattr(fit, estimand["type"])(*columns, by=list(domain), variance=variance, missing="skip")
    (row,) = (row for row in table.rows() if domain.items() <= row.items())
    return row["estimate"], row["se"]


@cases(lambda case: not {"fay", "scales"} & set(case["design"]))
def test_weights_estimates_and_errors(case):
    fit = fit_of(case)
    if case["adjustments"]:
        np.testing.assert_allclose(fit.weights, case["weights"], rtol=RTOL)
    check_results(fit, case)


@cases(lambda case: "fay" in case["design"])
def test_half_samples(case):
    fay = case["design"]["fay"]
    variance = sy.Replication("fay", fay=fay) if fay else "brr"
    for result in case["results"]:
        expected = result["estimate"], result["se"]
        assert figures(fit_of(case), result["estimand"], variance) == pytest.approx(expected, rel=RTOL)


@cases(lambda case: "scales" in case["design"])
def test_exported_replicates_give_r_our_errors(case):
    df, design = pl.read_csv(DATA / case["sample"]), case["design"]
    centre = "estimate" if design["mse"] else "replicates"
    replicates = sy.ReplicateWeights.from_frame(df, scales=design["scales"], centre=centre)
    fit = sy.Sample(df, weight="final_weight", replicates=replicates)
    original = before_export(pl.read_csv(DATA / "pairs.csv"), case["before_export"])
    for result in case["results"]:
        expected = result["estimate"], result["se"]
        assert figures(fit, result["estimand"], "replicates") == pytest.approx(expected, rel=RTOL)
        assert figures(original, result["estimand"], EXPORTED[case["id"]]) == pytest.approx(
            expected, rel=RTOL
        )
