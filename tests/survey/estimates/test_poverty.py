import json

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

import steelyard as sy

METHODS = ["robust", "linearization", "jackknife", "bootstrap", "posterior"]
ESTIMATORS = {
    "rate": lambda fit, y, **options: fit.poverty(y, **options),
    "fixed": lambda fit, y, **options: fit.poverty(y, fixed_line=0.7, **options),
    "gap": lambda fit, y, **options: fit.poverty(y, gap=True, **options),
    "share": lambda fit, y, **options: fit.share(y, top=0.1, bottom=0.4, **options),
    "ratio": lambda fit, y, **options: fit.quintile_ratio(y, **options),
}


def people(seed=0, n=200):
    rng = np.random.default_rng(seed)
    y = rng.lognormal(sigma=0.7, size=n)
    gaps = pl.Series(np.where(rng.random(n) < 0.4, np.nan, y), nan_to_null=True)
    return pl.DataFrame(
        {"id": np.arange(n), "g": rng.random(n) < 0.4, "y": y, "gaps": gaps, "w": rng.uniform(5, 15, n)}
    )


def test_it_agrees_with_convey(shared):
    answers = json.loads((shared / "reference/poverty_and_change.json").read_text())["poverty"]
    df = pl.read_csv(shared / "data/samples/eusilc.csv", infer_schema_length=None)
    fit = sy.Sample(df, weight="rb050", cluster="db030", strata="db040")
    for variance, tolerance in (("linearization", 2e-3), ("robust", 1e-2)):
        women = fit.where("rb090 = 'female'")
        fifths = fit.share("eqIncome", top=0.2, bottom=0.2, variance=variance)
        for key, table in (
            ("below_60_percent_of_median", fit.poverty("eqIncome", line=0.6, variance=variance)),
            ("the_same_for_women_with_the_national_line", women.poverty("eqIncome", variance=variance)),
            ("top_fifth_over_bottom_fifth", fit.quintile_ratio("eqIncome", variance=variance)),
            ("top_fifth_over_bottom_fifth", fifths.transform(lambda t: t[0] / t[1])),
        ):
            assert table.estimate == pytest.approx(answers[key]["estimate"], rel=1e-10)
            assert table.se == pytest.approx(answers[key]["se"], rel=tolerance)


def test_small_cases_by_hand():
    fit = sy.Sample(pl.DataFrame({"y": [2.0, 6, 10, 12, 20], "g": [1, 1, 2, 2, 2]}))
    assert fit.poverty("y", by="g", margins=True).estimate == pytest.approx([0.5, 0, 0.2])
    assert fit.poverty("y", gap=True).estimate == pytest.approx(4 / 6 / 5)
    assert fit.poverty("y", fixed_line=11, by="g").estimate == pytest.approx([1, 1 / 3])
    assert fit.share("y", top=[0.1, 0.4], bottom=0.3).estimate == pytest.approx([0.2, 0.64, 0.1])
    assert fit.share("y", bottom=0.3, ties="below").estimate == pytest.approx(0.16)
    assert fit.quintile_ratio("y").estimate == pytest.approx(10)
    equal = sy.Sample(pl.DataFrame({"y": [3.0] * 40}))
    assert equal.share("y", top=0.1).estimate == pytest.approx(0.1)
    assert equal.poverty("y").estimate == 0


def test_the_standard_error_is_that_of_a_lognormal_population():
    n, cut = 40_000, np.log(0.6) / 0.7
    y = np.exp(0.7 * norm.ppf((np.arange(n) + 0.5) / n))
    rate, slope = norm.cdf(cut), norm.pdf(cut) / norm.pdf(0)
    variance = rate * (1 - rate) - slope * rate + slope**2 / 4
    assert sy.Sample(pl.DataFrame({"y": y})).poverty("y").se == pytest.approx(
        np.sqrt(variance / n), rel=0.002
    )


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("steps", ["none", "calibrate", "winsorize", "impute"])
def test_the_methods_agree(name, steps):
    fit, y = sy.Sample(people(), weight="w"), "y"
    if steps == "calibrate":
        fit = fit.calibrate(sy.Targets(counts={"g": {False: 1200, True: 800}}), method="raking")
    elif steps == "winsorize":
        fit = fit.winsorize("y", cutoff=4.0)
    elif steps == "impute":
        fit, y = fit.impute("gaps", method="donor"), "gaps"
    tables = {each: ESTIMATORS[name](fit, y, by="g", margins=True, variance=each) for each in METHODS[:3]}
    for table in tables.values():
        assert table.estimate == pytest.approx(tables["robust"].estimate)
        assert table.se == pytest.approx(tables["robust"].se, rel=0.15)
        assert ((table.lower < table.estimate) & (table.estimate < table.upper)).all()
    assert "(all)" in fit.report(estimates=tables["robust"])


@pytest.mark.parametrize("variance", METHODS)
def test_a_domain_has_the_whole_populations_line(variance):
    fit = sy.Sample(people(), weight="w")
    table, part = (
        fit.poverty("y", by="g", margins=True, variance=variance),
        fit.where("g").poverty("y", variance=variance),
    )
    assert (part.estimate, part.se, part.n) == pytest.approx((table.estimate[1], table.se[1], table.n[1]))
    fixed = fit.poverty("y", fixed_line=0.6 * fit.quantile("y").estimate, by="g", variance=variance)
    assert fixed.estimate == pytest.approx(table.estimate[:2])


@pytest.mark.parametrize("variance", ["linearization", "jackknife"])
def test_the_covariance_of_domains_gives_the_whole(variance):
    targets = sy.Targets(counts={"g": {False: 1200, True: 800}})
    fit = sy.Sample(people(), weight="w").calibrate(targets, method="linear")
    table, shares = fit.poverty("y", by="g", variance=variance), np.array([0.6, 0.4])
    assert shares @ table.covariance @ shares == pytest.approx(fit.poverty("y", variance=variance).se ** 2)


@pytest.mark.parametrize("variance", ["linearization", "jackknife"])
def test_donors_outside_a_subpopulation_count(variance):
    fit = (
        sy.Sample(people(), weight="w")
        .impute("gaps", method="donor")
        .assign(low="IF(gaps < 0.7, 'yes', 'no')")
    )
    low = fit.proportion("low", level="yes", by="g", variance=variance).se[1]
    assert fit.where("g").proportion("low", level="yes", variance=variance).se == pytest.approx(low)
    assert fit.where("g").poverty("gaps", fixed_line=0.7, variance=variance).se == pytest.approx(
        low, rel=0.03
    )
    assert fit.where("g").quantile("gaps", variance=variance).se == pytest.approx(
        fit.quantile("gaps", by="g", variance=variance).se[1]
    )


def test_a_change_in_poverty_allows_for_the_overlap():
    fits = [sy.Sample(df, weight="w") for df in (people(), people().with_columns(y=pl.col("y") * 2))]
    table = sy.change(*(fit.poverty("y", by="g") for fit in fits), id="id")
    assert table.estimate.tolist() == [0, 0]
    assert table.se == pytest.approx([0, 0], abs=1e-6)
    assert table.n_both.tolist() == fits[0].poverty("y", by="g").n.tolist()


def test_bad_options():
    fit = sy.Sample(people()).assign(none="0 * y")
    for call, message in (
        (lambda: fit.poverty("y", line=15000), "fixed_line"),
        (lambda: fit.poverty("y", line=0.5, fixed_line=3), "not both"),
        (lambda: fit.poverty("none"), "no positive median"),
        (lambda: fit.share("y"), "top"),
        (lambda: fit.share("y", top=10), "top"),
        (lambda: fit.impute("gaps", using="y").poverty("gaps"), "predictions"),
    ):
        with pytest.raises(sy.SteelyardError, match=message):
            call()
    assert "not positive" in fit.share("none", top=0.1)["note"][0]
