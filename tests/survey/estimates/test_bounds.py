"""The default limits stay within what is known."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import steelyard as sy
from steelyard.survey.steps.step import Step

# Eight of twelve units, whose values sum to 309.
EIGHT = pl.DataFrame(
    {
        "y": [1.0, 1, 2, 1, 2, 1, 1, 300],
        "x": [2.0, 1, 3, 1, 2, 2, 1, 3],
        "has": [1] + [0] * 7,
        "N": 12,
        "w": 1.5,
    }
).with_columns(loss=-pl.col("y"), mixed=pl.col("y") - 1.5, lacks=1 - pl.col("has"))
COUNTED = {
    "counts": lambda df: sy.Sample(df, fpc="N"),
    "targets": lambda df: sy.Sample(df).calibrate(sy.Targets(size=12)),
}
EXPANDED = COUNTED | {"weights": lambda df: sy.Sample(df, weight="w")}


def limits(table):
    return np.array([table["lower"], table["upper"]])


@pytest.mark.parametrize("told_by", EXPANDED)
def test_a_total_is_at_least_the_sum_observed(told_by):
    sample = EXPANDED[told_by](EIGHT)
    assert sample.total("y").lower == pytest.approx(309)
    assert sample.total("loss").upper == pytest.approx(-309)
    assert sample.total("mixed").lower < 0


@pytest.mark.parametrize("told_by", COUNTED)
def test_a_known_size_bounds_means_shares_and_counts(told_by):
    sample = COUNTED[told_by](EIGHT)
    assert (sample.mean("y").lower, sample.mean("loss").upper) == pytest.approx((309 / 12, -309 / 12))
    for table in (sample.proportion("has", confidence=0.98), sample.mean("has", confidence=0.98)):
        assert (table.lower, table.upper) == pytest.approx((1 / 12, 5 / 12))
    assert sample.total("has").lower == pytest.approx(1)
    assert sample.total("lacks").upper == pytest.approx(11)
    assert COUNTED[told_by](EIGHT.with_columns(has=0)).proportion("has").upper == pytest.approx(4 / 12)


@pytest.mark.parametrize("variance", ["linearization", "jackknife"])
def test_the_other_methods_stay_symmetric(variance):
    sample = sy.Sample(EIGHT, fpc="N")
    for table in (sample.total("y", variance=variance), sample.ratio("y", "x", variance=variance)):
        assert table.lower < 0
        assert table.lower + table.upper == pytest.approx(2 * table.estimate)


@pytest.mark.parametrize("weights", [[1.0] * 8, [0.5, 1.5] * 4, [0.125] * 8, [0.4, 2.1] * 4])
def test_weights_on_another_scale_tell_only_the_sign(weights):
    sample = sy.Sample(EIGHT.with_columns(w=pl.Series(weights)), weight="w")
    for each in (sample, sample.calibrate(sy.Targets(size=sum(weights)))):
        assert each.total("y").lower == 0
        assert_allclose(limits(each.proportion("has")), limits(sample.proportion("has")))
        assert each.proportion("has").lower < 0.01


@pytest.mark.parametrize("factor", [1e-3, 2 / 3, 0.9, 1e4])
def test_scaling_the_weights_moves_no_mean_and_puts_no_false_bound_on_a_total(factor):
    scaled = sy.Sample(EIGHT.with_columns(pl.col("w") * factor), weight="w", fpc="N")
    plain = sy.Sample(EIGHT, fpc="N")
    assert_allclose(limits(scaled.mean(["y", "has"])), limits(plain.mean(["y", "has"])))
    assert scaled.total("y").lower <= 309 * factor
    assert scaled.total("lacks").upper >= 11 * factor


def test_counts_of_households_do_not_bound_a_share_of_their_members():
    sample = sy.Sample(EIGHT.with_columns(pl.col("w") * pl.col("x")), weight="w", fpc="N")
    assert sample.proportion("has").lower < 1 / 12


def two_groups():
    return pl.concat([EIGHT.with_columns(g=pl.lit("a")), EIGHT.with_columns(g=pl.lit("b"), N=16, w=2.0)])


def test_strata_and_margins_give_a_domains_size():
    df = two_groups()
    lost = df.with_columns(done=pl.Series([True, False] + [True] * 14))
    targets = sy.Targets(counts={"g": {"a": 12, "b": 16}})
    for sample in (sy.Sample(df, strata="g", fpc="N"), sy.Sample(df).calibrate(targets)):
        assert_allclose(sample.mean("y", by="g").lower, [309 / 12, 309 / 16])
    sample = sy.Sample(lost, strata="g", fpc="N", respondent="done")
    assert_allclose(sample.mean("y", by="g").lower, [308 / 12, 309 / 16])


def test_another_domain_has_at_most_the_units_not_seen_outside_it():
    sample = sy.Sample(two_groups().with_columns(N=24), fpc="N")
    assert_allclose(sample.mean("y", by="g").lower, 309 / (24 - 8))


def test_a_ratio_of_positive_values_has_a_positive_lower_limit():
    sample = sy.Sample(EIGHT)
    table = sample.ratio("y", "x")
    assert table.lower == 0.5  # the least that a respondent has
    assert_allclose(limits(sample.ratio("loss", "x")), -limits(table)[::-1])
    negated = sy.Sample(EIGHT.with_columns(-pl.col("x")))
    assert_allclose(limits(negated.ratio("y", "x")), -limits(table)[::-1])
    assert sample.ratio("mixed", "x").lower < 0
    assert sample.mean("y").lower == 1


def test_a_target_for_the_denominator_bounds_a_ratio():
    fit = sy.Sample(EIGHT, fpc="N").calibrate(sy.Targets(size=12, totals={"x": 22}))
    assert fit.ratio("y", "x").lower >= 309 / 22


def test_limits_hold_an_estimate_that_is_under_the_sum_observed():
    table = sy.Sample(EIGHT.with_columns(w=pl.Series([9.0] * 7 + [0.7])), weight="w").total("y")
    assert table.lower == table.estimate < 309 < table.upper


@dataclass(frozen=True, kw_only=True)
class Replacing(Step):
    name = "replacing"

    def derivatives(self, incoming):
        return []


def test_a_value_that_a_step_gave_was_not_observed():
    blank = pl.when(pl.int_range(8) > 1).then(pl.col("y", "has"))
    sample = sy.Sample(EIGHT.with_columns(blank), fpc="N")
    given = {name: EIGHT[name].cast(float).to_numpy() for name in ("y", "has")}
    filled = sample._with(sample._pipeline.then(Replacing(weights=sample.weights, values=given)))
    assert filled.total("y").lower == pytest.approx(307)
    table = filled.proportion("has", confidence=0.98)
    assert table.lower < 1 / 12
    assert 5 / 12 < table.upper <= 6 / 12


def test_bounds_do_not_shorten_the_interval_of_a_function():
    df = two_groups().with_columns(N=10_000)
    table = sy.Sample(df, strata="g", fpc="N").mean("y", by="g")
    free = sy.Sample(df.with_columns(pl.col("y") - 1.5), strata="g", fpc="N").mean("y", by="g")
    assert (table.lower > 0).all() and (free.lower < -1.5).all()
    assert_allclose(limits(table.difference("a", "b")), limits(free.difference("a", "b")))
    root, free_root = table.transform(lambda t: t[0] ** 0.5), free.transform(lambda t: (t[0] + 1.5) ** 0.5)
    assert_allclose(limits(root), limits(free_root), rtol=1e-6)


def test_the_report_says_when_a_bound_was_reached():
    sample = sy.Sample(EIGHT, fpc="N")
    assert "Limits were kept within" in sample.report(estimates=sample.total("y"))
    assert "Limits were kept within" not in sample.report(estimates=sample.total("mixed"))


def test_sums_and_multiples_keep_their_bounds():
    table = sy.Sample(two_groups(), strata="g", fpc="N").total("y", by="g")
    both = table.transform(lambda t: [t.sum(), t[0] / 1000, -t[1]])
    assert (both.lower[0], both.lower[1], both.upper[2]) == pytest.approx((618, 0.309, -309))


@pytest.mark.parametrize("seed", range(25))
def test_no_bound_excludes_the_truth_and_no_limit_passes_its_estimate(seed):
    rng, size = np.random.default_rng(seed), 40
    population = pl.DataFrame(
        {"y": rng.lognormal(0, 2, size), "has": 1.0 * (rng.random(size) < 0.3), "x": rng.uniform(1, 9, size)}
    ).with_columns(h=pl.int_range(size) % 2, g=pl.Series(rng.integers(0, 2, size)))
    plan = sy.Plan(30, strata="h", response=0.85)
    sample = plan.sample(plan.draw(population, rng=seed))
    if seed % 2:
        sample = sample.calibrate(sy.Targets.from_frame(population, counts="g"))
    for by in ("h", "g"):
        groups, seen = population.group_by(by), sample.to_frame().filter(pl.col("final_weight") > 0)
        for name in ("y", "has"):
            total, mean = sample.total(name, by=by), sample.mean(name, by=by)
            assert (total.lower >= seen.group_by(by).sum().sort(by)[name].to_numpy() - 1e-9)[
                total.se > 0
            ].all()
            for table, truth in ((total, groups.sum()), (mean, groups.mean())):
                truth, figures = truth.sort(by)[name].to_numpy(), table.basis.assessment.figures
                assert (figures.least - 1e-9 <= truth).all() and (truth <= figures.most + 1e-9).all()
        for table in (
            total,
            mean,
            sample.ratio("y", "x", by=by),
            sample.quantile("y", by=by),
            sample.gini("y", by=by),
        ):
            assert not (
                (table.lower > table.estimate) | (table.upper < table.estimate) | (table.lower < 0)
            ).any()
