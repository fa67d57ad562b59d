import numpy as np
import polars as pl
import pytest

import steelyard as sy
from steelyard.report.methods import paragraph


def check(fit, present, absent=(), estimates=()):
    text = paragraph(fit._pipeline, estimates, list(fit.weight_summary().rows())[-1], {})
    assert [phrase for phrase in present if phrase not in text] == [], text
    assert [phrase for phrase in absent if phrase in text] == [], text


def test_no_steps(sample):
    check(sample, ["400 units", "over the whole sample"], ["to match", "Standard errors", "merged"])
    check(
        sy.Sample(sample.to_frame(), weight="final_weight"),
        ["205 units", "were not adjusted", "has the weight 19.5"],
    )


@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        ({}, ["over the whole sample"], ["class"]),
        (
            {"by": "region", "split": "equal"},
            ["split equally", "3 weighting classes, formed from region"],
            ["merged"],
        ),
        ({"by": ["region", "x"], "classes": 2}, ["from region and quantiles of x", "in proportion"], []),
        ({"by": "x", "classes": 30, "min_respondents": 9}, ["fewer than 9 respondents"], ["30 weighting"]),
        ({"propensity": ["x", "region"]}, ["regression on x and region", "divided by"], ["class"]),
        ({"propensity": "x", "classes": 5}, ["quantiles of the propensity"], ["divided by"]),
    ],
)
def test_nonresponse(sample, options, present, absent):
    check(sample.adjust_nonresponse(**options), present, absent)


@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        (
            {},
            ["Meeden", "size (4,000), population counts by region and the total of x", "first raked"],
            ["widened"],
        ),
        ({"variant": "paper", "cap": 4}, ["a cap of 4 times"], ["Unlike"]),
        ({"cap": np.inf}, ["constrained by the targets."], ["cap"]),
        ({"shape": "x"}, ["distribution of x towards that in the design-weighted sample"], []),
        ({"method": "linear", "penalty": "x", "bounds": (0, None)}, ["multiplied by x"], ["Dirichlet"]),
        ({"method": "logit", "bounds": (0.2, 5)}, ["incoming weight was kept between 0.2 and 5"], []),
        ({"method": "raking", "weight_bounds": (None, 90)}, ["by raking", "at or below 90"], ["ratio"]),
    ],
)
def test_calibration(sample, targets, options, present, absent):
    check(sample.adjust_nonresponse().calibrate(targets, **options), present, absent)


def test_trimming(sample, fit):
    check(fit.trim(upper=30), ["trimmed to lie at or below 30", "keep the calibrated totals"])
    check(sample.trim(lower=1), ["at or above 1", "keep their sum"])
    check(sample.calibrate(sy.Targets(size=4000), one_step=True), ["No separate adjustment"])


@pytest.mark.parametrize(
    ("variance", "present", "absent"),
    [
        ("robust", "corrected for leverage", "posterior"),
        ("linearization", "through every weighting step.", "leverage"),
        ("posterior", "Dirichlet posterior", "Taylor"),
        (sy.Replication("bootstrap", count=7), "bootstrap on 7 replicates", "Taylor"),
    ],
)
def test_variance(fit, variance, present, absent):
    check(fit, [present, "90% intervals"], [absent], [fit.mean("y", variance=variance, confidence=0.9)])


def test_each_variance_method_is_given_its_own_estimates(fit):
    estimates = [fit.proportion("owns"), fit.gini("x", variance="posterior")]
    present = [
        "for the proportion of owns came from Taylor",
        "Gini index of x came from the weighted",
        "Graubard",
    ]
    check(fit, present, ["logit", "Woodruff"], estimates)


def test_supplied_replicates(fit):
    sample = sy.Sample(
        fit.to_frame(),
        weight="final_weight",
        replicates=fit.replicate_weights(sy.Replication("bootstrap", count=6)),
    )
    check(sample, ["6 sets of replicate weights that came with the data."], ["Taylor"], [sample.mean("y")])


def test_a_clustered_design_with_every_outcome():
    outcomes = ["respondent", "respondent", "nonrespondent", "ineligible", "unknown"]
    index = np.arange(60)
    df = pl.DataFrame({"h": index // 20, "psu": index // 10, "outcome": outcomes * 12, "y": index**2})
    status = dict(zip(outcomes, outcomes))
    fit = sy.Sample(df, strata="h", cluster="psu", respondent="outcome", status=status).adjust_nonresponse(
        by="h"
    )
    fit = fit.calibrate(sy.Targets(size=600, covers="frame"), method="raking")
    present = [
        "60 units in 6 first-stage clusters in 3 strata",
        "50.0% (AAPOR RR1)",
        "included ineligible units",
    ]
    check(fit, [*present, "unknown eligibility was first spread", "started with the weight 1"])
    assert "Response rate RR3" in fit.report()
