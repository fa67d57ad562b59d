"""Changes to a sample that must change no figure."""

import numpy as np
import polars as pl
import pytest
from made_up import STATUS, survey
from numpy.testing import assert_allclose

import steelyard as sy

# The population's figures are the totals under these weights, so they follow any change to the columns.
TRUE_WEIGHT = pl.col("d") * (1 + 0.1 * (pl.col("g") == "a") + 0.02 * pl.col("x"))
PIPELINES = {
    "none": lambda s, t: s,
    "classes": lambda s, t: s.adjust_nonresponse(by=["g", "x"], classes=2, split="equal"),
    "propensity": lambda s, t: s.adjust_nonresponse(propensity=["g", "x"]),
    "dirichlet": lambda s, t: s.adjust_nonresponse(by="g").calibrate(t),
    "paper": lambda s, t: s.calibrate(t.replace(counts={}), variant="paper"),
    "one step": lambda s, t: s.calibrate(t, one_step=True),
    "linear": lambda s, t: s.calibrate(t, method="linear"),
    "trimmed": lambda s, t: s.calibrate(t, method="raking").trim(upper=16),
    "household": lambda s, t: s.calibrate(t, household="home"),
    "range": lambda s, t: s.calibrate(
        t.replace(totals={}, ranges={"x": (t.totals["x"], t.totals["x"] + s.error)})
    ),
    "groups": lambda s, t: s.calibrate(t.replace(totals={}, totals_by=s.by_group), method="linear"),
    "estimate": lambda s, t: s.calibrate(t.replace(standard_errors={"x": s.error}), method="linear"),
    "raked estimate": lambda s, t: s.calibrate(t.replace(standard_errors={"x": s.error}), method="raking"),
    "shape": lambda s, t: s.calibrate(t, shape="x"),
    "linear shape": lambda s, t: s.calibrate(t, shape="x", method="linear"),
}
DESIGNS = [{}, {"strata": "h", "cluster": "psu"}]


def base(seed):
    return survey(seed=seed).with_columns(true=TRUE_WEIGHT, id=pl.int_range(240))


def fitted(df, pipeline, design):
    def by(column, value):
        return dict(df.group_by(column, maintain_order=True).agg(value.sum()).iter_rows())

    sample = sy.Sample(df, weight="d", respondent="s", status=STATUS, **design)
    sample.by_group, sample.error = {("x", "g"): by("g", pl.col("true") * pl.col("x"))}, 50 * df["x"].std()
    counts = {name: by(name, pl.col("true")) for name in ("g", "k")}
    targets = sy.Targets(
        size=df["true"].sum(), counts=counts, totals={"x": df["true"].dot(df["x"])}, covers="frame"
    )
    return PIPELINES[pipeline](sample, targets)


def figures(fit, *, totals=True):
    """Every figure of several estimates, in an order that does not depend on the names of the domains."""
    tables = []
    for variance in ("robust", "linearization", "jackknife" if fit.plain else "posterior"):
        tables += [
            fit.mean("y", by="dom", variance=variance),
            fit.proportion("k", level=1, variance=variance),
        ]
        tables += [fit.total("y", variance=variance)] * totals
    tables += [fit.ratio("y", "z"), fit.quantile("y", 0.5), fit.gini("y")]
    names = ("estimate", "se", "lower", "upper", "df", "deff")
    return np.concatenate(
        [np.array([t[name][np.argsort(t["estimate"])] for name in names]).T for t in tables]
    )


def assert_same(changed, original, pipeline, design, **options):
    fits = [fitted(df, pipeline, design) for df in (changed, original)]
    for fit in fits:
        fit.plain = bool(design) and pipeline in ("classes", "linear", "linear shape")
    assert_allclose(figures(fits[0], **options), figures(fits[1], **options), rtol=1e-6)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("pipeline", PIPELINES)
class TestNoFigureChanges:
    def test_when_the_rows_are_shuffled(self, pipeline, design):
        assert_same(base(1).sample(fraction=1, shuffle=True, seed=0), base(1), pipeline, design)

    def test_when_the_levels_are_renamed(self, pipeline, design):
        names = {"g": dict(zip("abc", "zxy")), "dom": dict(zip("vwxyz", "edcba"))}
        renamed = base(2).with_columns(pl.col(name).replace(new) for name, new in names.items())
        assert_same(renamed.with_columns(-pl.col("h", "psu", "home")), base(2), pipeline, design)

    @pytest.mark.parametrize("factor", [1e-6, 1e9])
    def test_when_x_is_scaled(self, pipeline, design, factor):
        assert_same(base(3).with_columns(pl.col("x") * factor), base(3), pipeline, design)

    @pytest.mark.parametrize("factor", [1 / 7.7, 1e4])
    def test_when_the_design_weights_are_scaled(self, pipeline, design, factor):
        calibrated = pipeline not in ("none", "classes", "propensity")
        assert_same(base(4).with_columns(pl.col("d") * factor), base(4), pipeline, design, totals=calibrated)


@pytest.mark.parametrize("shift", [-2, 30, 2e7])
@pytest.mark.parametrize("pipeline", [name for name in PIPELINES if "shape" not in name])
def test_shifting_x_changes_no_weight(pipeline, shift):
    moved, original = (fitted(base(5).with_columns(pl.col("x") + by), pipeline, {}) for by in (shift, 0))
    assert_allclose(moved.weights, original.weights, rtol=1e-6)
    assert moved.total("y", variance="linearization").se == pytest.approx(
        original.total("y", variance="linearization").se, rel=1e-6
    )
