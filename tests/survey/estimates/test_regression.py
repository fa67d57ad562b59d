"""Regressions and their tests against R survey, dense formulas and numerical derivatives."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import fractional_matrix_power

import steelyard as sy

DATA = Path(__file__).parents[2] / "data/r"
R = json.loads((DATA / "models.json").read_text())
DF = pl.read_csv(DATA / "models.csv")
FAMILIES = ("gaussian", "binomial", "poisson")
TARGETS = sy.Targets(counts={"sex": {"f": 2900, "m": 2500}}, totals={"x": 28000})
RTOL = 1e-6


def sample(design="clustered", df=DF):
    if design == "stratified":
        return sy.Sample(df, weight="w", strata="h", fpc="units")
    fit = sy.Sample(df, weight="w", strata="h", cluster="psu", fpc="clusters")
    return fit if design == "clustered" else fit.calibrate(TARGETS, method="linear")


def variance_of(design):
    return "jackknife" if design == "jackknife" else "linearization"


def figures(test, row=0):
    return [test[name][row] for name in ("statistic", "df1", "df2", "p_value")]


def agree(model, test, expected, rows=slice(None), row=0):
    assert_allclose(model.estimate[rows], expected["estimate"], RTOL)
    assert_allclose(model.covariance[rows, rows], expected["covariance"], RTOL, atol=1e-11)
    if (
        model["variance"][0] == "jackknife"
    ):  # R takes the rank of calibrated replicates for their degrees of freedom
        return assert_allclose(figures(test, row)[:2], expected["wald"][:2], RTOL)
    assert_allclose(model.df[rows], expected["df"])
    assert_allclose(model.p_value[rows], expected["p_value"], RTOL)
    assert_allclose(figures(test, row), expected["wald"], RTOL)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("design", R)
def test_regressions_equal_r(design, family):
    fit, options, expected = (
        sample(design),
        {"family": family, "variance": variance_of(design)},
        R[design][family],
    )
    model = fit.regression(family, ["x", "g", ("x", "g")], **options)
    assert model["term"] == ["intercept", "x", "g=b", "g=c", "x*g=b", "x*g=c"]
    agree(model, model.test(("g", "x")), expected["crossed"])
    model = fit.regression(family, ["gaps", "g", ("g", "sex")], **options)
    assert (model.missing == DF["gaps"].null_count()).all()
    agree(model, model.test("g", "gaps"), expected["nested"])
    model = fit.regression(family, ["x", "g"], by="sex", **options)
    agree(model, model.test("g"), expected["men"], slice(1, None, 2), 1)


@pytest.mark.parametrize("design", ["stratified", "clustered", "calibrated"])
def test_independence_equals_r(design):
    fit, expected = sample(design), R[design]["independence"]
    test = fit.independence("g", "answer", variance="linearization")
    assert len(test) == 1 and isinstance(test.p_value, float)
    assert_allclose(figures(test), expected["whole"], RTOL)
    assert_allclose(
        figures(fit.independence("sex", "binomial", variance="linearization")), expected["small"], RTOL
    )
    by_sex = fit.independence("g", "answer", by="sex", margins=True, variance="linearization")
    assert_allclose([figures(by_sex, 1), figures(by_sex, 2)], [expected["men"], expected["whole"]], RTOL)


def test_independence_by_the_jackknife_equals_r():
    test = sample("jackknife").independence("g", "answer", variance="jackknife")
    assert_allclose(figures(test)[:2], R["jackknife"]["independence"]["whole"][:2], RTOL)


def test_the_default_test_of_two_by_two_is_that_of_the_covariance():
    df = DF.with_columns(man=pl.col("sex") == "m")
    centred = [df[name].to_numpy() - np.average(df[name], weights=df["w"]) for name in ("man", "binomial")]
    fit = sample(df=df.with_columns(product=np.prod(centred, axis=0)))
    mean = fit.mean("product", variance="linearization")
    leverage = df.group_by("psu", "h").agg(pl.sum("w") / df["w"].sum())
    share, of_stratum = leverage["w"].to_numpy(), leverage.select(pl.sum("w").over("h"))["w"].to_numpy()
    shown = np.average(1 - (share - of_stratum / 6) * 6 / 5, weights=share**2)
    expected = 2 * stats.t.sf(abs(mean.estimate) / mean.se * shown**0.5, mean.df)
    assert fit.independence("sex", "binomial").p_value == pytest.approx(expected)


def test_tables_without_a_test_say_why():
    df = DF.with_columns(one=pl.lit("a"), wide=pl.int_range(pl.len()))
    assert "'one' has one level" in sample(df=df).independence("g", "one")["note"][0]
    counts = {("g", "sex"): {(g, sex): 900 + 50 * (g == "a" and sex == "f") for g in "abc" for sex in "fm"}}
    fixed = sample().calibrate(sy.Targets(counts=counts)).independence("g", "sex")
    assert np.isnan(fixed.p_value) and "no sampling error" in fixed["note"][0]
    with pytest.raises(sy.SteelyardError, match="300 levels"):
        sample(df=df).independence("wide", "x")
    empty_cell = sample(df=DF.filter((pl.col("g") != "a") | (pl.col("answer") != "p")))
    assert empty_cell.independence("g", "answer").p_value < 0.001


@pytest.mark.parametrize("strata", [None, "h"])
def test_the_correction_and_its_degrees_of_freedom_equal_their_dense_formulas(strata):
    df = DF.with_columns(z=(pl.col("psu") % 7).cast(float), psu=(pl.col("psu") - 1) // 2)
    model = sy.Sample(df, weight="w", strata=strata, cluster="psu").regression("gaussian", ["x", "z", "g"])
    x = np.column_stack([np.ones(len(df)), df["x"], df["z"], df["g"] == "b", df["g"] == "c"])
    w, y, member = df["w"].to_numpy(), df["gaussian"].to_numpy(), np.eye(15)[df["psu"]].T
    root = fractional_matrix_power(x.T * w @ x, -0.5).real
    same = np.kron(np.eye(5), np.ones((3, 3))) if strata else np.ones((15, 15))
    n, q = same[0].sum(), x @ root
    parts = np.einsum("gi,i,ij,ik->gjk", member, w, q, q)
    excess = (parts - np.tensordot(same / n, parts, 1)) * n / (n - 1)
    to_residuals = np.eye(len(y)) - q @ q.T * w
    scores = np.array(
        [
            root @ fractional_matrix_power(np.eye(5) - e, -0.5).real @ (q.T * w * m) @ to_residuals
            for e, m in zip(excess, member)
        ]
    )
    centring = (np.eye(15) - same / n) * n / (n - 1)
    assert_allclose(model.covariance, (scores @ y).T @ centring @ (scores @ y), RTOL)

    e, together = to_residuals @ y, member.T @ member - np.eye(len(y))
    errors = np.eye(len(y)) + together * (e @ together @ e) / together.sum() / (e**2).mean()
    for place in range(5):
        form = centring @ scores[:, place] @ errors @ scores[:, place].T
        assert model.df[place] == pytest.approx(min(form.trace() ** 2 / (form @ form).trace(), 15 - 15 / n))


def test_a_joint_test_of_equal_clusters_is_hotellings():
    """Each cluster holds each level once, so the coefficients are means of the clusters' own differences."""
    y = np.random.default_rng(0).normal(size=(12, 4))
    df = pl.DataFrame({"y": y.ravel(), "g": list("abcd") * 12, "c": np.arange(12).repeat(4)})
    differences = y[:, 1:] - y[:, :1]
    mean = differences.mean(axis=0)
    f = 12 * mean @ np.linalg.solve(np.cov(differences.T), mean) * (12 - 3) / (3 * 11)
    assert_allclose(
        figures(sy.Sample(df, cluster="c").regression("y", "g").test()), [f, 3, 9, stats.f.sf(f, 3, 9)]
    )


def test_the_intercept_of_a_simple_random_sample_is_students_mean():
    model = sy.Sample(DF.head(12)).regression("gaussian")
    assert model.p_value == pytest.approx(stats.ttest_1samp(DF["gaussian"][:12], 0).pvalue)


def test_the_default_tests_keep_their_size_with_unequal_clusters():
    rng, samples, found = np.random.default_rng(0), 400, []
    for _ in range(samples):
        cluster = np.arange(30).repeat(2 + (8 * rng.lognormal(0, 0.9, 30)).astype(int))
        y = 0.5 * rng.normal(size=30)[cluster] + rng.normal(size=len(cluster))
        fit = sy.Sample(pl.DataFrame({"y": y, "t": cluster < 7, "c": cluster}), cluster="c")
        found.append(
            [fit.regression("y", "t", variance=each).p_value[1] for each in ("robust", "linearization")]
        )
    default, textbook = (np.array(found) < 0.05).mean(axis=0)
    error = (0.05 * 0.95 / samples) ** 0.5
    assert abs(default - 0.05) < 3 * error < textbook - 0.05


@pytest.mark.parametrize("family", FAMILIES)
def test_no_test_depends_on_the_base_or_the_origin(family):
    moved = sample(df=DF.with_columns(pl.col("x") * 1e4 + 1.7e9))
    first = sample().regression(family, ["x", "g"], family=family)
    second = moved.regression(family, ["x", "g"], family=family, base={"g": "c"})
    assert second["term"][2:] == ["g=a", "g=b"]
    assert_allclose(first.test().p_value, second.test().p_value, RTOL)
    contrast = first.transform(lambda b: b[2] - b[3])
    for name in ("estimate", "se", "df", "p_value"):
        assert getattr(contrast, name) == pytest.approx(second[name][3], RTOL)


def test_odds_ratios_are_the_exponentials():
    model = sample().regression("binomial", ["x", "g"], family="binomial", by="sex")
    ratios = model.odds_ratios()
    for name in ("estimate", "lower", "upper"):
        assert_allclose(ratios[name], np.exp(model[name]))
    assert_allclose(ratios.p_value, model.p_value)
    assert_allclose(ratios.covariance, model.transform(np.exp).covariance, RTOL, atol=1e-12)
    assert ratios.difference("f", "m")["term"] == ["intercept", "x", "g=b", "g=c"]
    with pytest.raises(sy.SteelyardError, match="poisson"):
        model.rate_ratios()


@pytest.mark.parametrize("family", FAMILIES)
def test_adjusted_means_without_other_predictors_are_the_domains_means(family):
    fit = sample("calibrated")
    means = fit.regression(family, "g", family=family, variance="linearization").adjusted_means("g")
    expected = fit.mean(family, by="g", variance="linearization")
    assert_allclose(means.estimate, expected.estimate, RTOL)
    assert_allclose(means.covariance, expected.covariance, RTOL)
    assert means.difference("b", "a").se == pytest.approx(expected.difference("b", "a").se)


@pytest.mark.parametrize("family", FAMILIES)
def test_influences_are_the_derivatives_in_weights_and_values(family):
    def tables(df):
        model = sample(df=df).regression(family, ["x*g", ("x", "x")], family=family, variance="linearization")
        return model, model.adjusted_means("g"), model.adjusted_means("x", at=[4])

    df, step = DF.cast({family: float}), 1e-6
    row = df[family].arg_min()
    for name in ("w", "x", family):
        moved = tables(df.with_columns(pl.col(name) + step * (pl.int_range(pl.len()) == row)))
        for before, after in zip(tables(df), moved):
            estimands, w = before.basis.assessment.estimands, df["w"].to_numpy()
            found = [
                (
                    each.influence(w, each.value(w))
                    if name == "w"
                    else each.value_influence(name, w, each.value(w))
                )[row]
                for each in estimands
            ]
            assert_allclose(found, (after["estimate"] - before["estimate"]) / step, 1e-4, atol=1e-8)


@pytest.mark.parametrize("variance", ["robust", "jackknife", "bootstrap", "posterior"])
def test_every_method_is_near_linearisation_after_every_step(variance):
    df = DF.with_columns(
        done=pl.int_range(pl.len()) % 7 > 0, skewed=pl.col("gaussian").exp(), big=pl.col("x") ** 3 + 50
    )
    fit = sy.Sample(df, weight="w", strata="h", respondent="done").impute("gaps", by="sex")
    fit = (
        fit.adjust_nonresponse(by="g")
        .calibrate(TARGETS, method="raking")
        .trim(upper=35)
        .winsorize(["skewed", "big"])
    )
    plan = sy.Replication("bootstrap", count=150) if variance == "bootstrap" else variance
    model, plain = (
        fit.regression("skewed", ["big", "gaps", "g"], variance=each) for each in (plan, "linearization")
    )
    assert "imputed values of 'gaps'" in model["note"][0]
    assert model.n[0] == df.filter("done")["gaps"].count()
    assert_allclose(model.se, plain.se, 0.25)
    assert_allclose(model.adjusted_means("g").se, plain.adjusted_means("g").se, 0.25)
    assert (np.isfinite(model.test().p_value)).all()
    assert np.isfinite(fit.independence("g", "answer", variance=plan).p_value)


def test_poisson_samples_and_supplied_replicates():
    fit = sy.Sample(DF, weight="w", poisson=True)
    default, plain = (
        fit.regression("poisson", "x", family="poisson", variance=v) for v in ("robust", "linearization")
    )
    assert (default.se > plain.se).all() and (default.se < 1.1 * plain.se).all()
    supplied = sy.Sample(DF, weight="w", replicates=sample().replicate_weights("jackknife"))
    assert_allclose(
        supplied.regression("gaussian", "x").se, sample().regression("gaussian", "x", variance="jackknife").se
    )
    assert supplied.independence("g", "sex").p_value == pytest.approx(
        sample().independence("g", "sex", variance="jackknife").p_value
    )


def test_margins_hold_the_whole_samples_model_and_tables_can_be_stored():
    model = sample().regression("poisson", ["x", "g"], family="poisson", by="sex", margins=True)
    whole = sample().regression("poisson", ["x", "g"], family="poisson")
    assert_allclose(model.p_value[2::3], whole.p_value)
    assert_allclose(model.test().p_value[2::3], whole.test().p_value)
    assert_allclose(model.adjusted_means("g").se[2::3], whole.adjusted_means("g").se)
    assert_allclose(pickle.loads(pickle.dumps(whole)).covariance, whole.covariance)


def test_outcomes_and_predictors_as_codes_or_text():
    df = DF.with_columns(
        said=pl.col("binomial").replace_strict({0: "No", 1: "Yes"}), code=2 - pl.col("binomial")
    )
    fit = sample(df=df)
    expected = fit.regression("binomial", "x", family="binomial").estimate
    assert_allclose(fit.regression("said", "x", family="binomial").estimate, expected)
    assert_allclose(fit.regression("code", "x", family="binomial", level=1).estimate, expected)
    assert fit.regression("gaussian", "h", categorical="h")["term"][1:] == ["h=1", "h=2", "h=3", "h=4"]


FAULTY = DF.with_columns(
    twice=2 * pl.col("x") + 1,
    constant=0.1,
    is_b=pl.col("g") == "b",
    high=pl.col("x") > 5,
    none_in_c=pl.col("binomial") * (pl.col("g") != "c"),
    none_in_a=pl.col("binomial") * (pl.col("g") != "a"),
    all_in_c=pl.col("binomial").cast(bool) | (pl.col("g") == "c"),
    sum_high=pl.col("x") + pl.col("w") > 22,
    part=pl.when(g="a").then(pl.lit("f")).otherwise("sex"),
    zero=0,
    name=pl.int_range(pl.len()).cast(str),
)


@pytest.mark.parametrize(
    ("y", "predictors", "family", "message"),
    [
        ("gaussian", ["x", "g", "twice"], "gaussian", "terms in 'x' and 'twice' are collinear"),
        ("binomial", ["x", "g", "is_b"], "binomial", "'g' and 'is_b' are collinear: one of g=b and is_b"),
        ("gaussian", ["x", "constant"], "gaussian", "'constant' has one value"),
        ("gaussian", ["g*part"], "gaussian", "no respondent has g=a with part=m"),
        ("high", ["g", "x", "w"], "binomial", "separation: 'high' follows without error from 'x' in"),
        ("sum_high", ["g", "x", "w", "sex"], "binomial", "from 'x' and 'w' in"),
        ("none_in_c", ["x", "g"], "binomial", "separation.*from 'g' at g=c,"),
        ("all_in_c", ["x", "g"], "binomial", "separation.*from 'g' at g=c,"),
        ("none_in_a", ["x", "g"], "poisson", "separation.*from 'g' at g=a,"),
        ("zero", ["x"], "binomial", "'zero' is the same"),
        ("poisson", ["x"], "binomial", "from 0 to 1"),
        ("gaussian", ["x"], "poisson", "of 0 or more"),
        ("answer", ["x"], "binomial", "count as 1"),
        ("gaussian", ["name*g"], "gaussian", "'name' has 300 levels"),
        ("x", ["x"], "gaussian", "both the outcome"),
        ("x", ["gg"], "gaussian", "Did you mean 'g'"),
        ("x", ["g"], "logit", "family"),
    ],
)
def test_faults_name_their_columns(y, predictors, family, message):
    with pytest.raises(sy.SteelyardError, match=message):
        sample(df=FAULTY).regression(y, predictors, family=family)


def test_a_domain_keeps_what_it_can_estimate():
    model = sample(df=FAULTY).regression("gaussian", ["x", "g"], by="part", variance="linearization")
    men = sample(df=FAULTY.filter(part="m")).regression("gaussian", ["x", "g"])
    assert model.estimate[3] == pytest.approx(men.estimate[1])
    assert np.isnan(model.estimate[[1, 5, 7]]).all() and "no respondent has g=a" in model["note"][1]
    assert np.isfinite(model.test().p_value).tolist() == [True, True, True, False]
    separated = sample(df=FAULTY).regression("none_in_c", "x", family="binomial", by="g")
    assert np.isfinite(separated.se).tolist() == [True, True, False] * 2


def test_a_level_inside_one_cluster_gets_no_interval():
    model = sample(df=DF.with_columns(alone=pl.col("psu") == 3)).regression("gaussian", ["x", "alone"])
    assert np.isfinite(model.p_value).tolist() == [True, True, False]
    assert "single cluster" in model["note"][2]


def test_a_far_outlier_is_no_separation():
    df = DF.with_columns(
        x=pl.when(pl.int_range(pl.len()) == DF["binomial"].arg_max()).then(1e7).otherwise("x")
    )
    rest = sample(df=df.filter(pl.col("x") < 1e7)).regression("binomial", "x", family="binomial")
    assert_allclose(
        sample(df=df).regression("binomial", "x", family="binomial").estimate, rest.estimate, RTOL
    )


@pytest.mark.parametrize("variance", ["robust", "linearization", "jackknife", "posterior"])
def test_p_values_agree_with_their_intervals(variance):
    df = DF.with_columns(skewed=(2 * pl.col("gaussian")).exp())
    means = sample("calibrated", df).mean("skewed", by="g", variance=variance, confidence=0.9)
    ratio = means.transform(lambda m: m[1] / m[0])
    for limit in (ratio.lower, ratio.upper):
        assert means.transform(lambda m: m[1] / m[0], null=limit).p_value == pytest.approx(0.1)
    assert means.transform(lambda m: m[1] / m[0], null=ratio.estimate).p_value == 1
    waves = [
        sample(df=df.filter(sex=sex)).mean("skewed", by="answer", variance=variance, confidence=0.6)
        for sex in "fm"
    ]
    tables = [
        means.difference("a", "b"),
        means.difference("a", "c"),
        sy.change(*waves),
        sy.change(*waves, relative=True),
    ]
    for table in tables:
        excluded = (table["lower"] > 0) | (table["upper"] < 0)
        assert ((table["p_value"] < 1 - table.confidence) == excluded).all()
        if variance == "linearization":
            assert_allclose(
                table["p_value"], 2 * stats.t.sf(abs(table["estimate"]) / table["se"], table["df"])
            )
    assert "p_value" not in means.columns


@pytest.mark.parametrize("design", ["clustered", "calibrated"])
def test_a_subpopulation_keeps_the_design(design):
    men, expected = sample(design).where("sex = 'm'"), R[design]
    model = men.regression("binomial", ["x", "g"], family="binomial", variance="linearization")
    agree(model, model.test("g"), expected["binomial"]["men"])
    assert_allclose(
        figures(men.independence("g", "answer", variance="linearization")),
        expected["independence"]["men"],
        RTOL,
    )
    assert_allclose(
        men.regression("poisson", "x").p_value,
        sample(design).regression("poisson", "x", by="sex").p_value[1::2],
    )
    assert sample(design).where("g != 'a'").regression("gaussian", "g")["term"] == ["intercept", "g=c"]


def test_the_report_withholds_what_rests_on_a_rare_level():
    fit = sample(
        df=DF.with_columns(
            g=pl.when(pl.int_range(pl.len()).is_in([5, 200])).then(pl.lit("<rare>")).otherwise("g")
        )
    )
    model = fit.regression("gaussian", ["x", "g"], base={"g": "a"})
    page = fit.report(estimates=[model, model.test(), fit.independence("sex", "answer")])
    rare, other = (re.search(f"<th>g={level}</th><td>(.*?)</td>", page)[1] for level in ("&lt;rare&gt;", "b"))
    assert rare == "" and float(other) == pytest.approx(model.estimate[3], abs=0.01)
    assert all(
        text in page for text in ("Linear regression", "Wald test", "Rao and Scott", "Bell and McCaffrey")
    )
