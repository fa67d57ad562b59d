"""Linearisation, replicates and the posterior, each reached in more than one way."""

import numpy as np
import polars as pl
import pytest
from made_up import STATUS, near_targets, survey
from numpy.testing import assert_allclose

import steelyard as sy

PIPELINES = {
    "none": lambda s, t: s,
    "classes": lambda s, t: s.adjust_nonresponse(by="g"),
    "propensity": lambda s, t: s.adjust_nonresponse(propensity=["g", "x"]),
    "linear": lambda s, t: s.adjust_nonresponse(by="x", classes=3).calibrate(t, method="linear"),
    "raking": lambda s, t: s.adjust_nonresponse(propensity="z", classes=2).calibrate(t, method="raking"),
    "dirichlet": lambda s, t: s.adjust_nonresponse(by="k").calibrate(t),
    "unadjusted": lambda s, t: s.calibrate(t, one_step=True),
    "shape": lambda s, t: s.adjust_nonresponse(by="k").calibrate(t, shape="x"),
    "trimmed": lambda s, t: s.adjust_nonresponse(by="g").calibrate(t, method="raking").trim(upper=18),
    "household": lambda s, t: s.adjust_nonresponse().calibrate(t, method="raking", household="home"),
}
DESIGNS = {
    "rows": {},
    "clusters": {"strata": "h", "cluster": "psu"},
    "two stages": {"strata": "h", "cluster": "psu", "fpc": ["N1", "N2"]},
}


def fitted(df, pipeline, targets=None, **design):
    return PIPELINES[pipeline](
        sy.Sample(df, weight="d", respondent="s", status=STATUS, **design), targets or near_targets(df)
    )


@pytest.mark.parametrize("pipeline", ["none", "classes", "propensity", "linear"])
@pytest.mark.parametrize("estimator", ["total", "mean", "gini"])
def test_linearisation_is_the_derivative_of_the_whole_pipeline(pipeline, estimator):
    df = survey()
    targets, step = near_targets(df), 1e-5

    def estimate(cluster, change):
        moved = df.with_columns(pl.col("d") * (1 + change * (pl.col("psu") == cluster)))
        return getattr(fitted(moved, pipeline, targets, strata="h"), estimator)(
            "y", variance="linearization"
        ).estimate

    totals = np.array([(estimate(c, step) - estimate(c, -step)) / (2 * step) for c in range(24)]).reshape(
        4, 6
    )
    ours = getattr(fitted(df, pipeline, strata="h", cluster="psu"), estimator)("y", variance="linearization")
    assert ours.se == pytest.approx(np.sqrt(6 * totals.var(axis=1, ddof=1).sum()), rel=1e-5)


@pytest.mark.parametrize(
    "design", [*DESIGNS.values(), {"strata": "pair", "cluster": "psu", "lone_cluster": "adjust"}]
)
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_all_domains_at_once_equal_one_at_a_time(pipeline, design):
    df = survey().with_columns(pair=(pl.col("psu") + 1) // 2)
    df = df.with_columns((pl.col("y") * (pl.col("dom") == level)).alias(f"in_{level}") for level in "vwxyz")
    fit = fitted(df, pipeline, **design)
    together = fit.total("y", by="dom", variance="linearization")
    assert_allclose(
        together.se, fit.total([f"in_{level}" for level in "vwxyz"], variance="linearization").se, rtol=1e-9
    )


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_replicates_agree_with_linearisation(pipeline, design):
    fit = fitted(survey(2400), pipeline, **DESIGNS[design])
    linearised = fit.total("y", variance="linearization").se
    # An SE from 150 replicates has a relative error of 1 / sqrt(300).
    assert fit.total("y", variance=sy.Replication("bootstrap", count=150)).se == pytest.approx(
        linearised, rel=3.5 / 300**0.5
    )
    if design == "clusters":
        assert fit.total("y", variance="jackknife").se == pytest.approx(linearised, rel=0.05)


@pytest.mark.parametrize("rule", ["adjust", "average", "certainty"])
@pytest.mark.parametrize("method", ["jackknife", "brr", "fay"])
def test_replicates_of_a_plain_total(rule, method):
    df = survey().with_columns(pair=(pl.col("psu") + 1) // 2, N=7)
    sample = sy.Sample(df, weight="d", strata="pair", cluster="psu", fpc="N", lone_cluster=rule)
    ours = sample.total("y", variance=sy.Replication(method, centre="estimate")).se
    drawn = rule == "adjust" and method != "jackknife"
    assert ours == pytest.approx(sample.total("y", variance="linearization").se, rel=0.15 if drawn else 1e-10)


@pytest.mark.parametrize("variance", ["linearization", "jackknife", "bootstrap"])
def test_the_correction_leaves_the_response_variance(variance):
    y = np.random.default_rng(0).normal(size=400)
    df = pl.DataFrame({"y": y, "r": np.arange(400) < 120, "N": 500})
    se = sy.Sample(df, fpc="N", respondent="r").adjust_nonresponse().mean("y", variance=variance).se
    # The respondents are a simple random sample of 120 from 500.
    assert se == pytest.approx(
        np.sqrt((1 - 120 / 500) * y[:120].var(ddof=1) / 120), rel=0.1 if variance == "bootstrap" else 0.01
    )


def test_a_complete_census_has_no_error():
    sample = sy.Sample(survey().with_columns(N=240), fpc="N")
    for variance in ("robust", "linearization", "jackknife", "bootstrap"):
        for table in (sample.total("y", variance=variance), sample.quantile("y", 0.3, variance=variance)):
            assert table.se == 0 and table.lower == table.estimate == table.upper


@pytest.mark.parametrize("method", ["jackknife", "bootstrap"])
def test_replicate_weights_meet_the_targets_and_keep_the_errors_when_read_back(method):
    df = survey().with_columns(g=pl.when(pl.int_range(240) == 0).then(pl.lit("rare")).otherwise("g"))
    targets = near_targets(df)
    fit = sy.Sample(df, weight="d", strata="h", cluster="psu").calibrate(targets)
    plan = sy.Replication(method, count=30 if method == "bootstrap" else None)
    made = fit.replicate_weights(plan)
    assert made.halved > 0 and len(made.columns) == (30 if method == "bootstrap" else 24)
    for weights in made.columns.values():
        assert weights @ df["x"].to_numpy() == pytest.approx(targets.totals["x"], rel=1e-10)
        assert weights[0] == pytest.approx(targets.counts["g"]["rare"], rel=1e-10)
    direct = fit.total("y", variance=plan)
    assert f"{made.halved} of" in direct["note"][0]

    exported = fit.to_frame(replicates=made)
    given = sy.ReplicateWeights.from_frame(
        exported, "rep_", scales=made.scales, degrees=made.df, centre=made.centre
    )
    again = sy.Sample(exported, weight="final_weight", replicates=given)
    assert (again.total("y").se, again.total("y").upper) == pytest.approx((direct.se, direct.upper), rel=1e-9)
    with pytest.raises(sy.SteelyardError, match="replicate weights"):
        again.total("y", variance="linearization")


def test_posterior_closed_forms_match_its_draws():
    df = survey(60)
    fit, y, inside = fitted(df, "dirichlet"), df["y"].to_numpy(), (df["k"] == 1).to_numpy()
    draws = fit.posterior(lambda w: [w @ y, w @ (y * inside), w @ (y * inside) / (w @ inside)], draws=20_000)
    closed = [fit.total("y", variance="posterior").se]
    closed += [getattr(fit, name)("y", by="k", variance="posterior").se[0] for name in ("total", "mean")]
    squares = (draws - draws.mean(axis=0)) ** 2
    assert (np.abs(squares.mean(axis=0) - np.square(closed)) < 4 * squares.std(axis=0) / 20_000**0.5).all()
    ratios = fit.posterior(lambda w: w @ y / (w @ df["x"].to_numpy()), draws=20_000, rng=1)
    ratio = fit.ratio("y", "x", variance="posterior")
    assert np.mean((ratios > ratio.lower) & (ratios < ratio.upper)) == pytest.approx(
        0.95, abs=4 * (0.05 * 0.95 / 3300) ** 0.5
    )


@pytest.mark.parametrize(
    "variance", ["robust", "linearization", "posterior", sy.Replication("bootstrap", count=20)]
)
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_every_estimator_works_after_every_step(pipeline, variance):
    fit, options = fitted(survey(), pipeline, **DESIGNS["two stages"]), {"by": "k", "variance": variance}
    for table in (
        fit.proportion("g", **options),
        fit.ratio("y", "x", **options),
        fit.quantile("y", 0.5, **options),
    ):
        assert (
            (table.se > 0).all()
            and (table.lower < table.estimate).all()
            and (table.estimate < table.upper).all()
        )


def test_the_posterior_of_a_quantile_matches_its_draws():
    df = survey(120)
    fit, y, inside = fitted(df, "classes"), df["y"].to_numpy(), (df["k"] == 2).to_numpy()
    table = fit.quantile("y", 0.7, by="k", variance="posterior")
    draws = fit.posterior(
        lambda w: np.quantile(y, 0.7, weights=w * inside, method="inverted_cdf"), draws=8000
    )
    squares, error = (draws - draws.mean()) ** 2, 4 * (0.025 * 0.975 / 8000) ** 0.5
    assert abs(squares.mean() - table.se[1] ** 2) < 4 * squares.std() / 8000**0.5
    for limit, share in ((table.lower[1], 0.025), (table.upper[1], 0.975)):
        assert np.mean(draws < limit - 1e-9) - error < share < np.mean(draws <= limit + 1e-9) + error
