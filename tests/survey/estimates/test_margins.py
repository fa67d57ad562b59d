import numpy as np
import polars as pl
import pytest

import steelyard as sy

METHODS = ["robust", "linearization", "jackknife", "bootstrap", "posterior"]
FIGURES = ["estimate", "se", "lower", "upper", "df", "n", "missing"]


def firms(seed=0, n=160):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=n)
    return pl.DataFrame(
        {
            "id": np.arange(n),
            "a": rng.choice(["p", "q", "r"], n),
            "b": rng.integers(1, 3, n),
            "c": rng.choice(["no", "yes"], n),
            "x": x,
            "y": x * rng.lognormal(size=n),
            "w": rng.uniform(5, 15, n),
        }
    )


def fitted(df):
    return sy.Sample(df, weight="w").calibrate(sy.Targets(size=1600, totals={"x": 2600}), method="linear")


@pytest.mark.parametrize("variance", METHODS)
@pytest.mark.parametrize(
    ("method", "y"), [("total", ["y", "x"]), ("mean", "y"), ("proportion", "c"), ("quantile", "y")]
)
def test_each_margin_is_the_coarser_estimate(method, y, variance):
    estimate = getattr(fitted(firms()), method)
    table = estimate(y, by=["a", "b"], margins=True, variance=variance)
    for whole, by in {(): ["a", "b"], ("b",): "a", ("a",): "b", ("a", "b"): None}.items():
        rows, alone = [each == whole for each in table.margins], estimate(y, by=by, variance=variance)
        for name in FIGURES:
            assert table[name][rows] == pytest.approx(alone[name], rel=1e-9, nan_ok=True)


@pytest.mark.parametrize("variance", ["linearization", "jackknife", "posterior"])
def test_the_covariance_spans_cells_and_margins(variance):
    fit = fitted(firms())
    table = fit.total("y", by=["a", "b"], margins=True, variance=variance)
    cells = fit.total("y", by=["a", "b"], variance=variance)
    adding = np.array([[table.members(i)[cells.members(j)].all() for j in range(6)] for i in range(12)])
    assert adding.sum(axis=1).tolist() == [1] * 6 + [2] * 3 + [3] * 2 + [6]
    assert table.covariance == pytest.approx(adding @ cells.covariance @ adding.T, rel=1e-6)
    rest = table.difference(("(all)", "(all)"), ("p", "(all)"))
    assert rest.se == pytest.approx(cells.transform(lambda t: t[2:].sum()).se, rel=1e-6)


def test_the_label_is_no_real_level_and_no_blank():
    df = pl.DataFrame({"a": ["(All)", "(All)", None, None, "z", "z"], "y": [1.0, 2, 3, 4, 5, 6]})
    table = sy.Sample(df).total("y", by="a", margins=True)
    assert table.to_polars()["a"].to_list() == ["(All)", "z", None, "((all))"]
    assert table.estimate.tolist() == [3, 11, 7, 21]
    assert table.margins == [(), (), (), ("a",)]
    assert table.members(2).tolist() == [False, False, True, True, False, False]


@pytest.mark.parametrize("variance", ["robust", "jackknife"])
def test_a_change_has_the_margins_of_both_waves(variance):
    first = firms()
    second = first.with_columns(y=pl.col("y") * firms(1)["w"] / 9).filter(
        (pl.col("a") != "q") | (pl.col("b") == 1)
    )
    fits = fitted(first), fitted(second)

    def changed(**options):
        return sy.change(*(fit.total(["y", "w"], variance=variance, **options) for fit in fits), id="id")

    table = changed(by=["a", "b"], margins=True)
    for whole, by in {(): ["a", "b"], ("b",): "a", ("a", "b"): None}.items():
        rows, alone = [each == whole for each in table.margins], changed(by=by)
        for name in ("estimate", "se", "n_both"):
            assert table[name][rows] == pytest.approx(alone[name], rel=1e-7)
    with pytest.raises(sy.SteelyardError, match="same `margins`"):
        sy.change(fits[0].total("y", by="a"), fits[1].total("y", by="a", margins=True))


def test_margins_reach_recipes_and_the_report(tmp_path, estimated):
    df = firms()
    df.write_csv(tmp_path / "firms.csv")
    found = estimated(tmp_path / "firms.csv", 'total = ["y"]\nby = ["a"]\nmargins = true')
    assert found[-1] == pytest.approx(df["y"].sum()) == pytest.approx(sum(found[:3]))
    fit = fitted(df)
    assert "(all)" in fit.report(estimates=fit.total("y", by=["a", "b"], margins=True))
