import datetime
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import steelyard as sy

METHODS = ["robust", "linearization", "jackknife", "bootstrap", "posterior"]


def firms(seed=0, n=120):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=n)
    y = x * rng.lognormal(sigma=0.6, size=n)
    y[3] *= 60
    return pl.DataFrame(
        {
            "stratum": np.arange(n) % 3,
            "count": np.array([200, 400, 600])[np.arange(n) % 3],
            "region": rng.choice(["East", "North", "West"], n),
            "keep": rng.random(n) < 0.4,
            "x": x,
            "y": y,
            "gaps": pl.Series(
                np.where((rng.random(n) < 0.3) & (np.arange(n) != 3), np.nan, y), nan_to_null=True
            ),
        }
    )


def declared(df):
    return sy.Sample(df, strata="stratum", fpc="count")


def fitted(sample):
    return sample.calibrate(sy.Targets(size=1200, totals={"x": 2000}), method="linear")


def figures(table, rows=slice(None)):
    return np.array([table[name][rows] for name in ("estimate", "se", "lower", "upper", "n")])


@pytest.mark.parametrize("variance", METHODS[1:])
@pytest.mark.parametrize("method", ["total", "mean", "quantile"])
def test_a_subpopulation_is_a_domain(method, variance):
    fit = fitted(declared(firms()))
    domain = figures(getattr(fit, method)("y", by="keep", variance=variance), [1])
    for condition in ("keep", firms()["keep"], firms()["keep"].to_numpy() * 1, "keep AND x * 2 > 0"):
        assert figures(getattr(fit.where(condition), method)("y", variance=variance)) == pytest.approx(domain)


def test_filters_chain_and_go_with_domains():
    fit = declared(firms())
    chained = fit.where("keep").where("region IN ('East', 'West')").total("y", by="region", margins=True)
    cells = fit.total("y", by=["keep", "region"])
    assert chained["region"] == ["East", "West", "(all)"]
    assert figures(chained, [0, 1]) == pytest.approx(figures(cells, [3, 5]))
    assert chained.condition == " where (keep) and (region IN ('East', 'West'))"


def test_bounds_use_the_subpopulations_own_size():
    df = pl.DataFrame({"h": [1] * 9 + [2] * 9, "N": [10] * 9 + [30] * 9, "y": [1.0, 0, 1] * 6})
    fit = sy.Sample(df, strata="h", fpc="N")
    inside = fit.where("h = 1").total("y")
    assert (inside.lower, inside.upper) == pytest.approx((6, 7))
    assert fit.where(df["h"] == 1).total("y").upper > 7  # an array does not say that it is a stratum
    signed = sy.Sample(df.with_columns(y=pl.Series([0.0] * 8 + [50.0] + [-5.0] * 9)), strata="h", fpc="N")
    assert signed.where("h = 1").total("y").lower == signed.total("y", by="h").lower[0] < 50


def test_proportions_keep_the_samples_levels_unless_chosen_by_them():
    fit = sy.Sample(pl.DataFrame({"g": [1, 1, 1, 2, 2], "y": [0, 1, 1, 2, 0]}))
    assert fit.where("g = 1").proportion("y").estimate == pytest.approx([1 / 3, 2 / 3, 0])
    assert fit.where("y < 2").proportion("y")["level"] == [0, 1]


def test_blanks_empty_filters_and_later_steps():
    fit = declared(firms())
    with pytest.warns(sy.SteelyardWarning, match="is blank for"):
        assert fit.where("gaps > 1").mean("y").n == (firms()["gaps"] > 1).sum()
    assert fit.where("(gaps > 1) IS NOT FALSE").mean("y").n == (firms()["gaps"] > 1).fill_null(True).sum()
    with pytest.warns(sy.SteelyardWarning, match="Did you mean 'North'"):
        fit.where("region IN ('East', 'Nort')")
    assert fit.where("region = 'north '").mean("y").n == (firms()["region"] == "North").sum()
    with pytest.raises(sy.SteelyardError, match="no respondent where keep"):
        fit.where("keep").where("NOT keep")
    with pytest.raises(sy.SteelyardError, match="cannot follow where"):
        fitted(fit.where("keep"))
    with pytest.raises(sy.SteelyardError, match="true or false"):
        fit.where("stratum")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x IN (SELECT x FROM read_csv('firms.csv'))", "no query"),
        ("x IN (FROM read_csv('firms.csv'))", "functions of one row"),
        ("x IN (FROM \"read_csv\"('firms.csv'))", "functions of one row"),
        ("x > 1) FROM self WHERE (x > 1", "brackets|functions"),
        ("x > AVG(x)", "functions of one row"),
        ("__import__('math')", "functions of one row"),
        ("x > 1; x", "no meaning"),
        ("x > 1 & keep", "Write AND"),
        ("region = North", "single quotes"),
        ("region = 1", "levels: 'East'"),
        ("x > 1 y", "found: y"),
        ("", "empty"),
        pytest.param("x" + " + x" * 5000 + " > 0", "limit", id="long"),
        pytest.param("(" * 250 + "keep" + ")" * 250, "Cannot use", id="deep"),
    ],
)
def test_a_filter_is_an_expression_of_one_row(text, message):
    with pytest.raises(sy.SteelyardError, match=message):
        declared(firms()).where(text)


def test_sql_gives_what_numpy_does():
    df = pl.DataFrame(
        {
            "a b": [1, 2, 5],
            "id": [2**60, 2**60 + 1, 2**60 + 2],
            "date": [datetime.date(2020, month, 1) for month in (1, 2, 3)],
            "name": ["it's", "x) SELECT (", None],
        }
    )
    new = sy.Sample(df).assign(
        half='"a b" / 2',
        third="1.0 / 3.0 * half",
        last=f"id = {2**60 + 1}",
        late="date > DATE '2020-01-15'",
        kind="CASE WHEN name IN ('it''s', 'x) SELECT (') THEN 'odd' END",
        one=1,
    )
    found = new.to_frame().to_dict(as_series=False)
    assert found["half"] == [0.5, 1, 2.5]
    assert found["third"] == pytest.approx([0.5 / 3, 1 / 3, 2.5 / 3], rel=1e-14)
    assert (found["last"], found["late"]) == ([False, True, False], [False, True, True])
    assert (found["kind"], found["one"]) == (["odd", "odd", None], [1, 1, 1])


def test_ordered_levels_are_not_compared_by_the_alphabet():
    df = pl.DataFrame({"size": pl.Series(["small", "large"], dtype=pl.Enum(["small", "large"]))})
    with pytest.raises(sy.SteelyardError, match="List them with IN"):
        sy.Sample(df).where("size > 'small'")


def test_a_series_goes_by_its_index():
    df = pd.DataFrame({"y": [1.0, 2, 4]}, index=[7, 5, 6])
    sample = sy.Sample(df)
    assert sample.assign(z=df["y"].sort_index()).to_frame()["z"].tolist() == [1, 2, 4]
    assert sample.where((df["y"] > 1).sort_index()).total("y").estimate == 6
    assert sample.assign(z=["a", np.nan, "b"]).total("y", by="z")["z"] == ["a", "b", None]
    for values, message in ((pd.Series([1, 2, 3]), "index"), ([1, 2], "2 values"), ([1, "a", 2], "mixes")):
        with pytest.raises(sy.SteelyardError, match=message):
            sample.assign(z=values)
    with pytest.raises(sy.SteelyardError, match="already has"):
        sample.assign(y=[1, 2, 3])


def test_an_assigned_column_serves_later_steps_and_stays_one_sample():
    df = firms()
    values = df["x"].to_numpy().copy()
    sample = declared(df.drop("x")).assign(x=values)
    values[:] = 0
    assert figures(fitted(sample).total("y")) == pytest.approx(figures(fitted(declared(df)).total("y")))
    both = sample.total(["y", "x"], variance="linearization").transform(lambda t: t[1] - t[0])
    earlier = sample.assign(z="y").total("z", variance="linearization")
    assert sy.change(earlier, sample.total("x", variance="linearization")).se == pytest.approx(both.se)


CHANGES = {
    "ratio": lambda sample: fitted(sample.impute("gaps", using="x")),
    "donor": lambda sample: fitted(sample.impute("gaps", method="donor")),
    "winsorized": lambda sample: fitted(sample).winsorize("y"),
    "both": lambda sample: fitted(sample.impute("gaps", using="x")).winsorize("gaps"),
}


@pytest.mark.parametrize("variance", METHODS)
@pytest.mark.parametrize("steps", CHANGES)
def test_a_derived_column_keeps_the_errors_of_changed_values(steps, variance):
    fit, y = CHANGES[steps](declared(firms())), "y" if steps == "winsorized" else "gaps"
    new = fit.assign(double=f"2 * {y}", again="double + 0 * x")
    for by in (None, "region"):
        own = fit.total(y, by=by, variance=variance)
        for name in ("double", "again"):
            table = new.total(name, by=by, variance=variance)
            assert figures(table)[:2] == pytest.approx(2 * figures(own)[:2], rel=1e-6)
    assert "again" in new.to_frame().columns
    assert len(new.weight_summary()) == len(fit.weight_summary())
    assert "again" in fit.report(estimates=table)
    assert "again" in new.report(estimates=table)


@pytest.mark.parametrize("variance", ["linearization", "jackknife"])
def test_a_difference_with_an_imputed_column(variance):
    fit = CHANGES["ratio"](declared(firms()))
    parts = fit.total(["gaps", "y"], variance=variance).transform(lambda t: t[0] - t[1])
    assert fit.assign(z="gaps - y").total("z", variance=variance).se == pytest.approx(parts.se, rel=1e-6)


def test_curved_functions_need_donors():
    sample = declared(firms())
    for text in ("gaps > 1", "LN(gaps)", "gaps * gaps", "IF(gaps > 1, 'a', 'b')", "ABS(gaps - x)"):
        with pytest.raises(sy.SteelyardError, match="not linear"):
            CHANGES["ratio"](sample).assign(z=text)
    with pytest.raises(sy.SteelyardError, match="only totals"):
        CHANGES["ratio"](sample).assign(z="gaps - x").quantile("z")
    with pytest.warns(sy.SteelyardWarning, match="taken as observed"):
        CHANGES["ratio"](sample).assign(z=np.arange(120))
    fit = CHANGES["donor"](sample).assign(big="gaps > 1", size="IF(gaps > 1, 'big', 'small')")
    share = fit.mean("big", variance="linearization")
    assert fit.proportion("size", level="big", variance="linearization").se == pytest.approx(share.se)
    with warnings.catch_warnings(action="ignore"):
        naive = fit.assign(z=fit.to_frame()["big"]).mean("z", variance="linearization")
    assert naive.estimate == share.estimate
    assert naive.se < 0.9 * share.se


def test_outputs_say_which_subpopulation(tmp_path, estimated):
    df = firms()
    fit = fitted(declared(df))
    part = fit.where("x > 1")
    assert part.to_frame()["in_subpopulation"].to_list() == (df["x"] > 1).cast(int).to_list()
    assert part.weights.tolist() == fit.weights.tolist()
    assert "Total where x &gt; 1" in fit.report(estimates=part.total("y"))
    df.write_csv(tmp_path / "firms.csv")
    keys = """total = ["z"]\nassign = ["z = Y - x", "e = region = 'East'"]\nwhere = "keep AND e" """
    chosen = df.filter(pl.col("keep") & (pl.col("region") == "East"))
    assert estimated(tmp_path / "firms.csv", keys) == pytest.approx([(chosen["y"] - chosen["x"]).sum()])


def test_the_report_withholds_a_subpopulation_that_leaves_out_one_respondent():
    fit = declared(firms())
    nearly = fit.where(np.arange(120) != 3).total("y")
    assert "Withheld" in fit.report(estimates=[fit.total("y"), nearly])
    assert "Withheld" not in fit.report(estimates=[fit.total("y"), fit.where("keep").total("y")])


def test_a_simulation_takes_filters_in_its_estimates():
    df, plan = firms(), sy.Plan(60)
    options = {"samples": 3, "workers": 1}
    table = sy.simulate(
        df, plan, {"a": lambda s: s}, lambda f: f.assign(z="2 * y").where("keep").total("z"), **options
    )
    assert table["truth"][0] == pytest.approx(2 * df.filter("keep")["y"].sum())
    with pytest.raises(sy.SteelyardError, match="Move that"):
        sy.simulate(df, plan, {"a": lambda s: s.where("keep")}, "y", **options)
