import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import steelyard as sy

RNG = np.random.default_rng(3)
SKEWED = RNG.lognormal(0, 3, 300)


def curves(figure):
    return {line.get_label(): line.get_xydata() for line in figure.axes[0].lines}


def test_the_dots_are_the_respondents(fit, drawn):
    responded = drawn["responded"].to_numpy()
    dots = curves(fit.plot("weights_by_x"))["Final weight"]
    assert np.array_equal(dots, np.column_stack([drawn["x"], fit.weights])[responded])
    assert [text.get_text() for text in fit.plot().axes[0].get_yticklabels()] == [
        "Design",
        "Nonresponse",
        "Calibration",
    ]


def test_without_a_shape_the_full_sample_is_named_as_the_reference(fit, drawn):
    found, x = curves(fit.plot("distribution")), drawn["x"].to_numpy()
    assert "Population" not in found
    for name, weights in (("Full sample, design weights", None), ("Respondents, final weights", fit.weights)):
        points, shares = found[name][1:].T
        assert shares == pytest.approx([100 * np.average(x <= point, weights=weights) for point in points])


def test_a_shape_gives_the_population(sample, population):
    found = curves(sample.calibrate(sy.Targets.from_frame(population, shape="x")).plot("distribution"))
    points, shares = found["Population"][1:].T
    assert shares[:-1] == pytest.approx([100 * (population["x"] <= point).mean() for point in points[:-1]])
    assert shares[-1] == 100 and points[-1] < population["x"].max() and not set(points) & set(population["x"])


def test_a_shape_of_single_units_is_drawn_without_the_largest(sample, population):
    x = population["x"].sort()
    targets = sy.Targets(size=len(x), shape={"x": dict(x.value_counts().rows())})
    points, shares = curves(sample.calibrate(targets).plot("distribution"))["Population"][1:].T
    assert shares[:-1] == pytest.approx([100 * (x <= point).mean() for point in points[:-1]])
    assert (points[-1], shares[-1]) == (x[-5], 100)


def test_a_column_that_nonrespondents_lack_has_no_reference(drawn):
    df = drawn.with_columns(y=pl.when("responded").then("y"))
    figure = sy.Sample(df, respondent="responded").plot("distribution", x="y")
    assert list(curves(figure)) == ["Respondents, design weights", "Respondents, final weights"]


@pytest.mark.parametrize("kind", ["weights_by_x", "distribution"])
@pytest.mark.parametrize(
    ("x", "scale"),
    [
        (SKEWED, "log"),
        (SKEWED * (RNG.random(300) < 0.6), "symlog"),
        (SKEWED * RNG.choice([-1, 1], 300), "symlog"),
        (RNG.normal(size=300), "linear"),
        (np.zeros(300), "linear"),
        (np.append(np.zeros(299), 5), "linear"),
    ],
)
def test_the_scale_suits_the_column_and_hides_nobody(kind, x, scale):
    figure = sy.Sample(pl.DataFrame({"$x^$": x})).plot(kind, x="$x^$")
    assert figure._repr_png_().startswith(b"\x89PNG")
    low, high = figure.axes[0].get_xlim()
    assert figure.axes[0].get_xscale() == scale
    assert low <= x.min() <= x.max() <= high


def test_a_large_sample_is_thinned_but_keeps_its_extremes():
    x, weights = np.random.default_rng(1).lognormal(size=(2, 20_000))
    figure = sy.Sample(pl.DataFrame({"x": x, "w": weights}), weight="w").plot("weights_by_x", x="x")
    dots = curves(figure)["Design weight"]
    assert len(dots) <= 1000
    assert [*dots.min(axis=0), *dots.max(axis=0)] == [x.min(), weights.min(), x.max(), weights.max()]


@pytest.mark.parametrize(
    ("kind", "x", "message"),
    [
        ("wieghts", None, "Did you mean 'weights'"),
        ("weights", "x", "has no `x`"),
        ("distribution", None, "used no numeric column"),
        ("distribution", "region", "must hold numbers"),
        ("weights_by_x", "z", "Unknown column"),
    ],
)
def test_refusals(sample, kind, x, message):
    with pytest.raises(sy.SteelyardError, match=message):
        sample.plot(kind, x=x)


def test_pyplot_is_never_imported():
    code = "import sys, polars as pl, steelyard as sy; sy.Sample(pl.DataFrame({'y': [1, 2]})).report()"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'matplotlib.pyplot' not in sys.modules"], check=True
    )
