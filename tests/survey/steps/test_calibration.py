import warnings

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import near_targets, survey
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import steelyard as sy
from steelyard import SteelyardError

METHODS = {"dirichlet": {}, "linear": {}, "raking": {}, "logit": {"bounds": (0.2, 4)}}


def assert_met(fit):
    table = fit.balance()
    hard = np.isin(table["kind"], ["size", "count", "total", "quantile", "range"])
    assert_allclose(table["after"][hard], table["target"][hard], rtol=1e-10)


@pytest.mark.parametrize("method", ["linear", "raking"])
def test_bounded_weights_minimise_the_distance(method):
    df = survey(48)
    d, x = df["d"].to_numpy(), df["x"].to_numpy()
    targets = sy.Targets(size=d.sum(), totals={"x": 1.15 * d @ x})
    ours = sy.Sample(df, weight="d").calibrate(targets, method=method, bounds=(0.8, 1.4)).weights / d
    distance = {"linear": lambda g: d @ (g - 1) ** 2, "raking": lambda g: d @ (g * np.log(g) - g + 1)}[method]
    met = {"type": "eq", "fun": lambda g: [d @ g / d.sum() - 1, (d * x) @ g / (d @ x) - 1.15]}
    best = minimize(
        distance, np.ones(48), bounds=[(0.8, 1.4)] * 48, constraints=met, tol=1e-14, method="SLSQP"
    )
    assert (ours > 1.4 - 1e-12).any()
    assert_allclose(ours, best.x, atol=1e-5)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(list(METHODS)), st.sampled_from([1e-9, 1, 1e12]), st.booleans())
def test_reachable_targets_are_met_in_any_order_and_units(seed, method, scale, bounded):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(25, 200))
    d, x, g = rng.lognormal(0, 1.2, n), rng.lognormal(0, 1.5, n), np.arange(n) % 4
    w = d * rng.uniform(0.5, 2, n)
    options = {"method": method} | ({"bounds": (0.4, 2.5)} if bounded else METHODS[method])

    def weights(order, scale):
        df = pl.DataFrame({"d": d, "x": x * scale, "twice": 2 * x * scale, "g": g})[order]
        totals = {"x": w @ x * scale, "twice": 2 * w @ x * scale}
        targets = sy.Targets(counts={"g": dict(enumerate(np.bincount(g, w)))}, totals=totals)
        fit = sy.Sample(df, weight="d").calibrate(targets, **options)
        assert_met(fit)
        return fit.weights

    order = rng.permutation(n)
    with warnings.catch_warnings(action="ignore", category=sy.SteelyardWarning):
        plain = weights(np.arange(n), 1)
        assert_allclose(weights(order, scale), plain[order], rtol=1e-5, atol=1e-9)
    low, high = options.get("bounds", (-np.inf if method == "linear" else 0, np.inf))
    assert (plain >= low * d).all() and (plain <= high * d).all()


@pytest.mark.parametrize("method", METHODS)
def test_crossed_margins_group_totals_and_quantiles(method):
    population = survey(4000, seed=1)
    targets = sy.Targets.from_frame(
        population, counts=[("g", "k")], totals_by=[("x", "g")], quantiles={"z": [0.5]}
    )
    df = population[::20].with_columns(d=20.0)
    fit = sy.Sample(df, weight="d").calibrate(targets, method=method, **METHODS[method])
    assert_met(fit)
    assert_allclose(
        fit.total("x", by="g").estimate, population.group_by("g").agg(pl.col("x").sum()).sort("g")["x"]
    )
    assert fit.weights @ (df["z"] <= population["z"].sort()[1999]).to_numpy() == pytest.approx(2000)


@pytest.mark.parametrize("method", METHODS)
def test_a_household_shares_one_weight(method):
    df = survey()
    fit = sy.Sample(df, weight="d", respondent="r").adjust_nonresponse(by="g")
    fit = fit.calibrate(near_targets(df), method=method, household="home", **METHODS[method])
    for step in (fit, fit.trim(upper=0.9 * fit.weights.max())):
        assert_met(step)
        homes = step.to_frame().filter("r").group_by("home").agg(pl.col("final_weight").n_unique())
        assert (homes["final_weight"] == 1).all()


@pytest.mark.parametrize("method", METHODS)
def test_trimming_keeps_the_totals_and_the_earlier_bounds(method):
    df = survey()
    fit = sy.Sample(df, weight="d").calibrate(near_targets(df), method=method, bounds=(0.6, 1.35))
    assert_allclose(fit.trim(upper=1e6).weights, fit.weights, rtol=1e-11)
    low, high = 1.1 * fit.weights.min(), np.quantile(fit.weights, 0.97)
    trimmed = fit.trim(lower=low, upper=high)
    assert_met(trimmed)
    assert trimmed.weights.min() >= low and trimmed.weights.max() <= high
    ratio = trimmed.weights / df["d"].to_numpy()
    assert ratio.min() >= 0.6 - 1e-12 and ratio.max() <= 1.35 + 1e-12
    assert trimmed.total("x", variance="linearization").se == 0
    with pytest.raises(SteelyardError, match="infeasible"):
        fit.trim(upper=fit.weights.mean() * 0.99)


@pytest.mark.parametrize("method", METHODS)
def test_an_estimated_total_pulls_by_its_precision(method):
    df = survey().with_columns(d=10.0)
    sample, start = sy.Sample(df, weight="d"), 10 * df["x"].sum()
    own = sample.total("x", variance="linearization").se

    def moved(se):
        targets = sy.Targets(size=2400, totals={"x": start + own}, standard_errors={"x": se})
        return sample.calibrate(targets, method=method, **METHODS[method])

    pulls = [(moved(se).total("x").estimate - start) / own for se in (own / 1e3, own, own * 1e3)]
    assert pulls == pytest.approx([1, 0.5, 0], abs=0.06)
    # Two equally precise estimates combine to one with half the variance.
    for variance in ("linearization", "bootstrap"):
        assert moved(own).total("x", variance=variance).se == pytest.approx(own / 2**0.5, rel=0.12)


def test_a_range_agrees_with_the_constrained_dirichlet():
    df = survey(30).with_columns(d=10.0)
    x, sample = df["x"].to_numpy(), sy.Sample(df, weight="d")
    low, high = 1.05 * x.mean(), 1.3 * x.mean()
    targets = sy.Targets(size=300, ranges={"x": (300 * low, 300 * high)})
    law = sy.ConstrainedDirichlet(np.ones(30), A_ub=[x, -x], b_ub=[high, -low], upper=5 / 30)
    assert_allclose(sample.calibrate(targets).weights, 300 * law.mean(), rtol=1e-5)
    assert sample.calibrate(sy.Targets(size=300, ranges={"x": (300 * low, None)})).mean("x").estimate > low
    with pytest.raises(SteelyardError, match="range"):
        sample.calibrate(targets, method="raking")


def test_a_zero_weight_stays_zero_and_may_have_gaps():
    df = survey().with_columns(
        d=pl.when(pl.col("home") > 2).then("d").otherwise(0), x=pl.when(pl.col("home") > 2).then("x")
    )
    fit = sy.Sample(df, weight="d", respondent="r").adjust_nonresponse(by="x", classes=3, split="equal")
    fit = fit.calibrate(near_targets(df), shape="x")
    assert (fit.weights[:6] == 0).all() and fit.mean("y").se > 0


class TestConflicts:
    def test_only_the_conflicting_targets_are_named(self):
        df = survey(3000).with_columns(big=pl.col("x") * (pl.col("g") == "a"))
        targets = near_targets(df)
        targets = sy.Targets(
            counts=targets.counts, totals=dict(targets.totals, big=1.01 * targets.totals["x"])
        )
        with pytest.raises(SteelyardError, match=r"total of big.*together with the total of x") as error:
            sy.Sample(df, weight="d").calibrate(targets)
        assert "count" not in str(error.value)

    def test_totals_that_contradict_each_other(self):
        df = survey().with_columns(twice=2 * pl.col("x"))
        with pytest.raises(SteelyardError, match="total of twice must be 2,000"):
            sy.Sample(df, weight="d").calibrate(
                sy.Targets(totals={"x": 1000, "twice": 2100}), method="linear"
            )

    @pytest.mark.parametrize("n", [60, 6000])
    @pytest.mark.parametrize(
        ("option", "wrap"),
        [
            ("bounds", lambda v: (None, v)),
            ("weight_bounds", lambda v: (None, v)),
            ("bounds", lambda v: (v, None)),
            ("cap", float),
        ],
    )
    def test_the_widening_works_and_little_less_does(self, n, option, wrap):
        df = survey(n)
        sample, size = sy.Sample(df, weight="d"), df["d"].sum()
        targets = sy.Targets(size=size, totals={"x": 1.3 * df["d"].dot(df["x"])})
        lower = wrap(1) == (1, None)
        tight = 0.99 if lower else {"weight_bounds": 1.05 * size / n}.get(option, 1.05)
        how = {} if option == "cap" else {"method": "raking"}
        with pytest.raises(SteelyardError, match="would do") as error:
            sample.calibrate(targets, **how, **{option: wrap(tight)})
        needed = float(str(error.value).rstrip(".").rsplit(" ", 1)[1])
        assert_met(sample.calibrate(targets, **how, **{option: wrap(needed)}))
        with pytest.raises(SteelyardError):
            sample.calibrate(targets, **how, **{option: wrap(needed * (1.01 if lower else 0.95))})

    def test_too_few_respondents(self):
        df = pl.DataFrame({"x": [1.0, 2, 3], "r": [1, 0, 0], "none": [0, 0, 0]})
        with pytest.raises(SteelyardError, match="too few respondents"):
            sy.Sample(df, respondent="r").calibrate(sy.Targets(size=30, totals={"x": 60}))
        with pytest.raises(SteelyardError, match="too few respondents"):
            sy.Sample(df, respondent="none")


@pytest.mark.parametrize("method", METHODS)
def test_nearly_collinear_targets_with_one_solution(method):
    x, w = np.array([2000.331789, 2000.561962]), np.array([16.37984942, 16.28068642])
    sample, targets = (
        sy.Sample(pl.DataFrame({"x": x, "d": 16.36}), weight="d"),
        sy.Targets(size=w.sum(), totals={"x": x @ w}),
    )
    assert_allclose(sample.calibrate(targets, method=method, weight_bounds=(14, 18)).weights, w, rtol=1e-6)


def test_soft_targets_may_outnumber_the_units():
    targets = sy.Targets(size=20, totals={"x": 31, "z": 50}, standard_errors={"x": 2, "z": 2})
    weights = (
        sy.Sample(pl.DataFrame({"x": [1, 2], "z": [4, 1], "d": 10}), weight="d").calibrate(targets).weights
    )
    assert weights.sum() == pytest.approx(20) and 9 < weights[0] < 10


def test_trimming_breaks_no_earlier_bound_and_holds_certainty_units():
    sample = sy.Sample(
        pl.DataFrame({"d": [1.0, 10, 10, 40], "top": [1, 0, 0, 0]}), weight="d", certainty="top"
    )
    assert_allclose(sample.trim(upper=30).weights, [1, 15, 15, 30])
    with pytest.raises(SteelyardError, match=r"earlier steps.*at most 36"):
        sample.calibrate(sy.Targets(size=61), bounds=(0.9, 2), method="raking").trim(upper=30)


def test_a_range_leaves_its_doubt_in_the_replicates():
    df = survey().with_columns(d=10.0)
    total = 10 * df["x"].sum()
    fit = sy.Sample(df, weight="d").calibrate(
        sy.Targets(size=2400, ranges={"x": (0.99 * total, 1.01 * total)})
    )
    for variance in ("linearization", sy.Replication("bootstrap", count=40)):
        assert fit.total("x", variance=variance).se == pytest.approx(0.01 * total / 3**0.5, rel=0.1)
