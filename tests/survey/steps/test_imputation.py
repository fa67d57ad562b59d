"""Imputed values against their definitions, and their variances against finite differences and closed forms."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from made_up import STATUS, near_targets, survey
from numpy.testing import assert_allclose, assert_array_equal

import steelyard as sy

MODELS = {
    "ratio": {"using": "x"},
    "mean": {},
    "regression": {"using": ["x", "z", "dom"]},
    "trend": {"previous": "x"},
    "nearest": {"using": "x"},
    "donor": {},
}


def blanked(df, *names, share=0.3, seed=1):
    rng = np.random.default_rng(seed)
    return df.with_columns(
        pl.when(pl.Series(rng.random(len(df)) > share)).then(name).name.keep() for name in names
    )


def imputed(sample, method, y="y", **more):
    return sample.impute(y, method=method, **MODELS[method] | more)


def values(fit, name="y"):
    return fit.to_frame()[f"{name}_imputed"].to_numpy()


@pytest.mark.parametrize("method", ["ratio", "trend", "mean", "regression"])
def test_predictions_are_the_weighted_fit_in_each_class(method):
    df = blanked(survey(), "y")
    fit = imputed(sy.Sample(df, weight="d"), method, by="k")
    y, x, d = (df[name].to_numpy() for name in "yxd")
    terms = np.column_stack([x, df["z"], df["dom"].to_dummies()])
    expected = y.copy()
    for level in (1, 2):
        giving, taking = ((df["k"] == level).to_numpy() & side for side in (~np.isnan(y), np.isnan(y)))
        root = np.sqrt(d[giving])
        expected[taking] = {
            "mean": np.average(y[giving], weights=d[giving]),
            "regression": terms[taking] @ np.linalg.lstsq(terms[giving] * root[:, None], y[giving] * root)[0],
        }.get(method, x[taking] * (d[giving] @ y[giving]) / (d[giving] @ x[giving]))
    out, total = fit.to_frame(), fit.total("y")
    assert_allclose(out["y_imputed"], expected)
    assert_array_equal(out["y_was_imputed"], np.isnan(y))
    assert out["y"].equals(df["y"]) and total.estimate == pytest.approx(d @ expected)
    assert total.imputed_share == pytest.approx(d @ (abs(expected) * np.isnan(y)) / (d @ abs(expected)))


def test_the_default_method_follows_the_columns():
    sample = sy.Sample(blanked(survey(), "y", "g"), weight="d")
    for y, options, method in [
        ("y", {}, "mean"),
        ("y", {"using": "x"}, "ratio"),
        ("y", {"using": "dom"}, "mean"),
        ("y", {"using": ["x", "z"]}, "regression"),
        ("y", {"previous": "x"}, "trend"),
        ("g", {}, "donor"),
        ("g", {"using": "x"}, "nearest"),
    ]:
        assert sample.impute(y, **options).steps[0].options["method"] == method


@pytest.mark.parametrize("using", [["x"], ["x", "z"]])
def test_the_nearest_donor_is_the_nearest_in_its_class(using):
    df = blanked(survey(), "y")
    y, points, group = df["y"].to_numpy(), df[using].to_numpy(), df["g"].to_numpy()
    points = points / points[~np.isnan(y)].std(axis=0)
    distances = ((points[:, None] - points) ** 2).sum(axis=2)
    distances[(group[:, None] != group) | np.isnan(y)] = np.inf
    fit = sy.Sample(df, weight="d").impute("y", using=using, by="g", method="nearest")
    assert_array_equal(values(fit), y[distances.argmin(axis=1)])


def test_random_donors_come_from_the_class_in_proportion_to_their_weights():
    blanks = 4000
    df = pl.DataFrame(
        {
            "y": [1.0, 2, 3, 4] + [None] * blanks,
            "c": [0, 0, 1, 1] + [0] * blanks,
            "d": [1, 3] + [1] * (blanks + 2),
        }
    )
    drawn = values(sy.Sample(df, weight="d").impute("y", by="c", method="donor"))[4:]
    assert set(drawn) == {1, 2} and abs((drawn == 2).mean() - 0.75) < 4 * (0.75 * 0.25 / blanks) ** 0.5


@pytest.mark.parametrize("method", ["nearest", "donor"])
def test_donors_depend_on_the_seed_and_not_on_the_order_of_the_rows(method):
    df = blanked(survey(), "y").with_columns(pl.col("x").round(), d=1.0).with_row_index("unit")

    def drawn(df, **more):
        return imputed(sy.Sample(df), method, by="g", **more).to_frame().sort("unit")["y_imputed"]

    assert drawn(df, id="unit").equals(drawn(df.reverse(), id="unit"))
    assert drawn(df).sort().equals(drawn(df.reverse()).sort())
    assert not drawn(df, rng=1).equals(drawn(df))


@pytest.mark.parametrize("kind", [pl.DataFrame, lambda df: pd.DataFrame(df.to_dict(as_series=False))])
def test_one_donor_fills_all_of_a_rows_blanks_including_text(kind):
    df = survey().with_columns(name=pl.format("n{}", pl.int_range(240)), number=pl.int_range(240) * 1.0)
    lost = pl.int_range(240) % 4 > 0
    df = df.with_columns(pl.when(lost).then(pl.col("name", "number")).name.keep())
    out = sy.Sample(kind(df), weight="d").impute(["name", "number"], by="g").to_frame()
    assert list(out["name_imputed"]) == [f"n{number:.0f}" for number in out["number_imputed"]]


def test_an_imputed_weighting_variable_meets_its_targets():
    whole = survey()
    targets = near_targets(whole)
    fit = sy.Sample(blanked(whole, "g", share=0.1), weight="d").impute("g", by="k").calibrate(targets)
    met = dict(fit.to_frame().group_by("g_imputed").agg(pl.col("final_weight").sum()).iter_rows())
    assert met == pytest.approx(dict(targets.counts["g"]))
    assert (fit.proportion("g").imputed_share > 0).all()


def test_thin_classes_and_missing_predictors_fall_back_and_say_so():
    df = pl.DataFrame(
        {
            "a": [*"AAAAAABB", None, "A", "A"],
            "b": list("uuuvvuuuuuu"),
            "last": [1.0, 3, 2, 4, 5, None, 2, 1, 1, None, -1],
            "size": [2.0, 2, 1, 1, 1, 3, 1, 1, 1, None, 1],
            "y": [2.0, 10, None, 8, None, None, 10, None, None, None, None],
        }
    )
    fit = sy.Sample(df).impute("y", previous="last", using="size", by=["a", "b"])
    assert_allclose(values(fit), [2, 10, 2 * 3, 8, 5 * 2.5, 3 * 3, 10, 3, 3, 6, 3])
    widened, remodelled = fit.notes
    assert "For 3 blanks" in widened and "classes of a or the whole sample" in widened
    assert "For 3 blanks" in remodelled and "ratio to size or by the weighted mean" in remodelled
    assert "a A, b u" in fit.steps[0].tables()[0].full["class"] and "a A, b u" not in fit.report()


def targets_for(df, order):
    """The calibration t is to the imputed z. Its total is met already, so that no term of the second order is left."""
    if "t" not in order:
        return near_targets(df)
    fit = chained(df, None, order.partition("t")[0])
    return sy.Targets(size=fit.weights.sum(), totals={"z": fit.total("z").estimate}, covers="eligible")


def chained(df, targets, order):
    sample = sy.Sample(df, weight="d", strata="h", cluster="psu", respondent="s", status=STATUS)
    steps = {
        "x": lambda fit: fit.impute("z", by="k"),
        "y": lambda fit: fit.impute("y", using="z", by=["g", "dom"], min_donors=6),
        "r": lambda fit: fit.impute("y", using=["x", "z"], by="k"),
        "a": lambda fit: fit.adjust_nonresponse(by="k"),
        "c": lambda fit: fit.calibrate(targets, method="linear"),
    }
    for letter in order:
        sample = steps[letter.replace("t", "c")](sample)
    return sample


@pytest.mark.parametrize("order", ["y", "yac", "ayc", "acy", "xyc", "xcr", "r", "xyt", "xatr"])
def test_linearisation_matches_finite_differences_in_any_order(order):
    df, step = blanked(survey(), "y", "z"), 1e-6
    targets = targets_for(df, order)

    def estimate(df):
        return chained(df, targets, order).total("y", by="g", variance="linearization")

    def moved(cluster, change):
        return estimate(df.with_columns(pl.col("d") * (1 + change * (pl.col("psu") == cluster)))).estimate

    totals = np.array([(moved(cluster, step) - moved(cluster, -step)) / (2 * step) for cluster in range(24)])
    expected = sum(6 * np.cov(stratum.T) for stratum in totals.reshape(4, 6, 3))
    assert_allclose(estimate(df).se ** 2, np.diag(expected), rtol=1e-5)
    assert_allclose(estimate(df).covariance, expected, rtol=1e-4)


@pytest.mark.parametrize("order", ["yac", "xcr", "xyt"])
def test_the_jackknife_imputes_again_in_each_replicate(order):
    df = blanked(survey(960), "y", "z")
    targets, deleted = targets_for(df, order), []
    for cluster in range(24):
        factor = pl.when(pl.col("h") == cluster // 6).then(1.2).otherwise(1)
        rest = df.with_columns(pl.col("d") * factor).filter(pl.col("psu") != cluster)
        deleted.append(chained(rest, targets, order).total("y", variance="linearization").estimate)
    found = chained(df, targets, order).total("y", variance="jackknife")
    assert_allclose(np.sort(found.replicates().ravel()), np.sort(deleted))


@pytest.mark.parametrize("variance", ["linearization", "jackknife", "bootstrap", "robust"])
def test_a_census_with_blanks_has_the_variance_of_a_sample_of_its_donors(variance):
    df = blanked(survey(), "y").with_columns(N=240)
    given = df["y"].drop_nulls()
    found = sy.Sample(df, fpc="N").impute("y").total("y", variance=variance)
    assert found.se**2 == pytest.approx(240**2 * (1 - len(given) / 240) * given.var() / len(given))
    assert found.lower < found.estimate < found.upper


@pytest.mark.parametrize("method", MODELS)
@pytest.mark.parametrize("variance", ["linearization", "jackknife"])
def test_domains_and_their_covariance_add_up_to_the_whole(method, variance):
    df = blanked(survey(), "y", "z").with_columns(N=pl.when(pl.col("h") == 0).then(60).otherwise(150))
    sample = sy.Sample(df, strata="h", fpc="N", respondent="r").impute("z", using="x")
    fit = imputed(sample, method, by="k").calibrate(sy.Targets(size=510, totals={"z": 2560}), method="linear")
    assert fit.total("z", variance=variance).se < 1e-6
    whole, parts = fit.total("y", variance=variance), fit.total("y", by="dom", variance=variance)
    assert parts.covariance.sum() == pytest.approx(whole.se**2)


def test_a_blank_giant_adds_a_giants_variance():
    df = survey().with_columns(N=240).sort("x")

    def se(row):
        lost = df.with_columns(pl.when(pl.int_range(240) != row).then("y").name.keep())
        return sy.Sample(lost, fpc="N").impute("y", using="x").total("y").se

    assert se(239) > 5 * se(20)


@pytest.mark.parametrize("method", ["ratio", "nearest", "donor"])
def test_every_variance_method_grows_with_imputation(method):
    df = blanked(survey(1200), "y", share=0.5).with_columns(
        pl.col("y") / pl.col("x"), x=pl.col("z"), half=pl.int_range(1200) % 2, pair=pl.int_range(1200) // 12
    )
    design = {"weight": "d", "strata": "pair", "cluster": "half"}
    fit = imputed(sy.Sample(df, **design), method)
    naive = sy.Sample(fit.to_frame(), **design)
    for variance in ("robust", "linearization", "posterior", "jackknife", "bootstrap", "brr", "fay"):
        ratio = fit.mean("y", variance=variance).se / naive.mean("y_imputed", variance=variance).se
        assert 1.3 < ratio < 2.3, variance  # about root 2.5 for donors, and 2 for a model
    supplied = sy.Sample(df, weight="d", replicates=sy.Sample(df, **design).replicate_weights("jackknife"))
    assert imputed(supplied, method).mean("y").se == pytest.approx(fit.mean("y", variance="jackknife").se)


@pytest.mark.parametrize("variance", ["linearization", "jackknife"])
def test_a_share_of_imputed_levels_has_the_variance_of_the_imputed_indicator(variance):
    df = blanked(survey().with_columns(yes=pl.col("z") > 5), "yes")
    df = df.with_columns(one=pl.col("yes") * 1.0, word=pl.col("yes").cast(str), N=200)
    fit = sy.Sample(df, strata="h", fpc="N").impute(["one", "word"], by="g")
    share, mean = fit.proportion("word", level="true", variance=variance), fit.mean("one", variance=variance)
    assert (share.estimate, share.se) == pytest.approx((mean.estimate, mean.se))


@pytest.mark.parametrize("method", ["nearest", "donor"])
def test_distributions_from_donors_have_honest_standard_errors(method):
    population = survey(1500).select("x", "y", "g")
    estimators = [
        lambda fit, kind=kind, y=y: getattr(fit, kind)(y, variance="linearization")
        for kind, y in [("total", "y"), ("quantile", "y"), ("gini", "y"), ("proportion", "g")]
    ]
    recipe = {method: lambda sample: imputed(imputed(sample, method), method, "g")}
    plan = sy.Plan(600, blanks={"y": 0.4, "g": 0.4})
    table = sy.simulate(population, plan, recipe, estimators, samples=250, workers=1)
    assert (
        abs(table["reported"] - table["rmse"]) < 3.5 * np.hypot(table["rmse_se"], table["reported_se"])
    ).all()


@pytest.mark.parametrize("kind", ["quantile", "gini", "proportion"])
def test_a_distribution_of_predictions_is_refused_or_skips_them(kind):
    sample = sy.Sample(blanked(survey(), "k"), weight="d")
    fit = sample.impute("k", using="x")
    with pytest.raises(sy.SteelyardError, match="vary less than answers"):
        getattr(fit, kind)("k")
    skipped, before = getattr(fit, kind)("k", missing="skip"), getattr(sample, kind)("k")
    assert_allclose(
        [skipped.estimate, skipped.se, skipped.missing], [before.estimate, before.se, before.missing]
    )


@pytest.mark.parametrize("method", MODELS)
def test_nothing_changes_without_blanks_or_for_other_columns(method):
    df = survey()
    targets = near_targets(df)
    for data, name in ((df, "y"), (blanked(df, "y"), "z")):
        sample = sy.Sample(data, weight="d", strata="h", respondent="r")
        before, after = (each.calibrate(targets).total(name) for each in (sample, imputed(sample, method)))
        assert (after.se, after.lower, after.imputed_share) == pytest.approx((before.se, before.lower, 0))
    assert "imputed_share" not in before.columns


def test_the_report_gives_the_share_and_counts_only_answers_towards_disclosure():
    df = pl.DataFrame({"y": [71234.0, None, None, 2, 3, 4, 5, None], "g": list("aaabbbbb")})
    fit = pickle.loads(pickle.dumps(sy.Sample(df).impute("y")))
    page = fit.report(estimates=fit.total("y", by="g"))
    assert "imputed by the weighted mean" in page and ">Imputed</th>" in page
    assert page.count("Withheld: an estimate from fewer") == 1 and "99,7" not in page


@pytest.mark.parametrize(
    ("y", "options", "words"),
    [
        ("y", {"method": "ratio"}, "needs a numeric predictor"),
        ("y", {"method": "trend"}, "Give `previous`"),
        ("y", {"method": "mean", "using": "x"}, "no use for the numbers"),
        ("y", {"using": "y"}, "impute itself"),
        ("g", {"method": "mean"}, "does not hold numbers"),
        (["y", "z"], {"previous": "x"}, "one column for each"),
        ("y", {"min_donors": 1}, "min_donors"),
        ("y", {"by": "nothing"}, "nothing"),
        ("empty", {}, "the sample has 0"),
        ("huge", {}, "infinite in row"),
    ],
)
def test_bad_input_is_refused(y, options, words):
    df = blanked(survey(), "y").with_columns(empty=np.nan, huge=np.inf)
    with pytest.raises(sy.SteelyardError, match=words):
        sy.Sample(df).impute(y, **options)


def test_a_total_with_blanks_points_to_imputation_which_is_done_once():
    sample = sy.Sample(blanked(survey(), "y"))
    with pytest.raises(sy.SteelyardError, match="`impute`"):
        sample.total("y")
    with pytest.raises(sy.SteelyardError, match="imputed already"):
        sample.impute("y").impute("y")


@pytest.mark.parametrize("kind", [pl.DataFrame, lambda df: pd.DataFrame(df.to_dict(as_series=False))])
def test_a_plan_leaves_items_blank(kind):
    population = survey(2000).with_columns(chance=(pl.col("k") == 1) * 1.0)
    drawn = sy.Plan(1000, blanks={"y": 0.3, "g": "chance"}).draw(kind(population), rng=1)
    assert abs(np.isnan(drawn["y"].to_numpy()).mean() - 0.3) < 4 * (0.21 / 1000) ** 0.5
    assert_array_equal([not isinstance(cell, str) for cell in drawn["g"]], drawn["k"] == 1)


@pytest.mark.parametrize("variance", ["robust", "linearization", "jackknife"])
def test_winsorizing_and_change_keep_the_error_of_imputation(variance):
    df = survey().with_columns(N=240, unit=pl.int_range(240))
    waves = [sy.Sample(blanked(df, "y", seed=seed), fpc="N").impute("y", using="x") for seed in (1, 2)]
    before, after = (fit.total("y", variance=variance) for fit in waves)
    assert sy.change(before, before, id="unit").se == 0
    change = sy.change(before, after)
    assert change.se == pytest.approx(np.hypot(before.se, after.se))
    assert change.imputed_share == max(before.imputed_share, after.imputed_share)
    assert waves[0].winsorize("y").total("y", variance=variance).se == pytest.approx(before.se, rel=0.1)
