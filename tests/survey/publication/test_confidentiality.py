import numpy as np
import polars as pl
import pytest
from audit import audit, random_units
from scipy.optimize import linprog

import steelyard as sy


def totals(df, *groupings, **options):
    sample = sy.Sample(df, weight="w")
    return sy.publish([sample.total("y", by=list(by), margins=True) for by in groupings], **options).tables


def hidden(table, column="estimate"):
    """The labels of the rows without a figure."""
    return {"".join(str(row[key]) for key in table.keys[1:]) for row in table.rows() if np.isnan(row[column])}


def units(**groups):
    rows = [(name, float(y)) for name, values in groups.items() for y in values]
    return pl.DataFrame(rows, ["g", "y"], orient="row").with_columns(w=1.0)


@pytest.mark.parametrize(("shape", "per_cell"), [((5, 4), 4), ((8, 6), 12), ((3, 3, 3), 5), ((4, 3, 3), 15)])
@pytest.mark.parametrize("seed", range(3))
def test_no_linear_program_pins_a_sensitive_cell(shape, per_cell, seed):
    df = random_units(np.random.default_rng([seed, per_cell]), shape, per_cell, weighted=seed != 1)
    rules = [{}, {"dominance": [(1, 60), (2, 85)]}, {"least": 5, "p": 25, "protection": 30}][seed]
    options = {
        {"least": "least_count", "p": "p_percent"}.get(key, key): value for key, value in rules.items()
    }
    found = audit(df, totals(df, df.columns[:-2], **options), **rules)
    assert found.sensitive > 0
    assert (found.printed, found.pinned, found.pinned_for_contributor) == (0, 0, 0)
    # One cell needs a rectangle of 3 more in two dimensions, and a box of 7 more in three.
    assert found.secondary <= (2 ** len(shape) - 1) * (found.sensitive + 1) / 2 + 4


@pytest.mark.parametrize("seed", range(3))
def test_linked_tables_are_protected_together(seed):
    df = random_units(np.random.default_rng(seed), (4, 4, 3), 1.5)
    found = audit(df, totals(df, "ab", "ac", "bc"))
    assert found.sensitive > 0
    assert (found.printed, found.pinned, found.pinned_for_contributor) == (0, 0, 0)


def test_the_audit_finds_what_is_not_protected():
    df = units(a=[100], b=[120], c=[50] * 9).rename({"g": "a"})
    (table,) = totals(df, "a")
    assert hidden(table) == {"a", "b", "c"}  # or the one firm would know the other
    table["estimate"][2] = 450
    assert (audit(df, [table]).pinned, audit(df, [table]).pinned_for_contributor) == (0, 4)
    table["estimate"][1] = 120
    assert (audit(df, [table]).pinned, audit(df, [table]).printed) == (2, 1)


@pytest.mark.parametrize(
    ("y", "w", "options", "sensitive"),
    [
        ([100, 50, 9], 1, {}, True),
        ([100, 50, 10], 1, {}, False),
        ([100, 50, 9], 1, {"p_percent": 0}, False),
        ([-100, 50, 9], 1, {}, True),
        ([100, 50, 5], [1, 1, 2], {}, False),
        ([100, 4, 4], [2, 1, 1], {}, True),  # two units of 100
        ([100, 4, 4], [3, 1, 1], {}, False),
        ([100, 40, 1], [1.5, 1, 1], {"dominance": (2, 89)}, True),  # 170 of 191
        ([100, 40, 1], [1.5, 1, 1], {"dominance": (2, 90)}, False),
        ([1000, 50, 9], [0.1, 1, 1], {}, True),
        ([60, 20, 20], 1, {"dominance": [(1, 59), (2, 90)]}, True),
        ([60, 20, 20], 1, {"dominance": [(1, 60), (2, 90)]}, False),
        ([5, 5], 100, {}, True),
        ([5, 5, 0, 0, 0], 100, {}, True),
        ([0, 0, 0], 1, {}, False),
        ([5, 5, 5, 5], 1, {"least_count": 5}, True),
    ],
)
def test_the_rules(y, w, options, sensitive):
    sample = sy.Sample(pl.DataFrame({"y": y, "w": w}, strict=False), weight="w")
    assert (sy.publish(sample.total("y"), **options).tables[0]["flag"] == ["x"]) == sensitive


def test_the_rows_of_one_enterprise_are_one_contributor():
    sample = sy.Sample(
        units(a=[50, 50, 50, 40, 5], b=[50, 50, 50, 40, 5]).with_columns(firm=pl.Series(list("1112345678")))
    )
    tables = [sample.total("y", by="g"), sample.quantile("y", by="g")]
    assert [hidden(table) for table in sy.publish(tables).tables] == [set(), set()]
    assert [hidden(table) for table in sy.publish(tables, contributor="firm").tables] == [{"a"}, {"0.5a"}]


def test_a_secondary_cell_is_large_enough_and_not_zero():
    df = units(a=[1000], b=[1, 2, 3], c=[0, 0, 0], d=[90, 80, 70], e=[900, 800, 700])
    assert hidden(totals(df, "g")[0]) == {"a", "d"}


GROUPS = {"a": [500], "b": [50, 60, 70, 75], "c": [200, 300, 400, 450], "d": [210, 330, 440, 460]}


def test_means_ratios_and_differences_go_with_the_total():
    sample = sy.Sample(units(**GROUPS).with_columns(x=pl.Series([3.0, *[9, 8, 7, 9] * 2, 2, 1, 2, 2])))
    by_group = sample.mean("y", by="g")
    tables = [
        sample.total("y"),
        by_group,
        sample.ratio("y", "x", by="g"),
        sample.total("x", by="g", margins=True),
    ]
    _, means, ratios, others, difference = sy.publish([*tables, by_group.difference("b", "c")]).tables
    assert hidden(means) == {"a", "b"}
    assert hidden(ratios) == hidden(means) | hidden(others)
    assert difference["flag"] == ["x"]


def test_columns_that_follow_from_each_other_are_withheld_together():
    df = units(a=[900, 10, 12, 11], b=[50, 60, 70, 75], c=[200, 300, 400, 450])
    df = df.with_columns(costs=pl.Series([500.0, 400, 300, 350, *np.arange(1, 9) ** 2]))
    sample = sy.Sample(df).assign(profit="y - costs", other="SQRT(costs)")
    tables = [sample.total(name, by="g", margins=True) for name in ("y", "costs", "profit", "other")]
    assert [hidden(table) for table in sy.publish(tables).tables] == [{"a", "b"}] * 3 + [set()]


def test_a_subpopulation_cannot_be_subtracted_to_leave_one_unit():
    sample = sy.Sample(units(**GROUPS))
    tables = [sample.total("y"), sample.where("y < 500").total("y")]
    assert sum(table["flag"] == ["x"] for table in sy.publish(tables).tables) == 1
    assert "Withheld" in sample.report(estimates=tables)
    tables[1] = sample.where("y < 400").total("y")
    assert not sy.publish(tables).withholds


def test_a_calibration_target_is_a_known_margin():
    sample = sy.Sample(units(**GROUPS))
    assert hidden(sy.publish(sample.total("y", by="g")).tables[0]) == {"a"}
    fit = sample.calibrate(sy.Targets(totals={"y": 3600}), method="linear")
    assert hidden(sy.publish(fit.total("y", by="g")).tables[0]) == {"a", "b"}


def test_standard_errors_cannot_be_subtracted_either():
    """Only the sensitive cell, of the two withheld, has any variance."""
    df = units(**GROUPS).with_columns(w=pl.when(pl.col("g") == "b").then(1.0).otherwise(2.0))
    whole = sy.Sample(df, weight="w", poisson=True).total("y", by="g", margins=True, variance="linearization")
    assert np.sqrt((whole.se[-1] ** 2 - (whole.se[2:4] ** 2).sum()) / 2) == pytest.approx(500)
    (table,) = sy.publish(whole, show=["se", "cv", "interval"]).tables
    assert hidden(table) == {"a", "b"}
    assert [hidden(table, name) for name in ("se", "cv", "lower", "upper")] == [{"a", "b", "c"}] * 4


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_answer_cannot_be_had_from_shares_counts_and_bases(seed):
    rng = np.random.default_rng(seed)
    q, g = rng.choice(4, 110, p=[0.5, 0.3, 0.15, 0.05]), rng.choice(4, 110)
    sample = sy.Sample(pl.DataFrame({"q": q + 2, "g": g, "one": 1}))
    tables = [sample.proportion("q", by="g", margins=True), sample.total("one", by=["q", "g"], margins=True)]
    tables.append(sample.proportion("g", by="q"))
    counts, (of_q, of_g) = np.bincount(4 * q + g, minlength=16), np.divmod(np.arange(16), 4)
    shown = [of_q == level for level in range(4)] + [of_g == level for level in range(4)]
    for table in sy.publish(tables).tables:
        for row in (row for row in table.rows() if not np.isnan(row["estimate"])):
            row |= {row["variable"]: row.get("level")}
            if "(all)" not in (row["q"], row["g"]):
                shown.append((of_q == row["q"] - 2) & (of_g == row["g"]))
    rare, shown = np.flatnonzero((counts > 0) & (counts < 3)), np.array(shown, float)
    assert len(rare)
    for cell in rare:
        bounds = [(1, None) if count else (0, 0) for count in counts]
        assert -linprog(-np.eye(16)[cell], A_eq=shown, b_eq=shown @ counts, bounds=bounds).fun > 3 - 1e-6


def test_the_mean_of_a_rating_does_not_give_its_withheld_shares():
    sample = sy.Sample(units(a=[1] + [2] * 9 + [3] * 9, b=[1, 2, 3] * 9))
    shares, means = sy.publish([sample.proportion("y", by="g"), sample.mean("y", by="g")]).tables
    assert "1a" in hidden(shares)
    assert hidden(means) == {"a"}


def test_a_change_is_withheld_with_either_wave():
    before, after = (
        sy.Sample(units(**groups)).total("y", by="g") for groups in (GROUPS, GROUPS | {"a": [4, 5, 6]})
    )
    (table,) = sy.publish(sy.change(before, after)).tables
    assert hidden(table) == {"a"}
    assert not {"before", "after", "n_both"} & set(table.columns)


def test_too_much_work_is_refused_but_a_plain_report_stays_safe():
    cell = np.arange(9000) * 7919 % 15_000
    df = pl.DataFrame({"a": cell // 100, "b": cell % 100, "y": cell + 2.0})
    sample = sy.Sample(df)
    table = sample.total("y", by=["a", "b"], margins=True, variance="linearization")
    with pytest.raises(sy.SteelyardError, match=r"9,000 sensitive cells.*limit of work"):
        sy.publish(table)
    assert f"{df['y'].sum():,.0f}" not in sample.report(estimates=[table, sample.total("y")])


@pytest.mark.parametrize(
    "options",
    [
        {"dominance": (2, 0.85)},
        {"dominance": (2,)},
        {"dominance": "high"},
        {"p_percent": 0.1},
        {"protection": 0},
        {"least_count": 2.5},
        {"caution_cv": 30},
        {"quality": "cdc"},
        {"show": "deff"},
        {"labels": ["y"]},
        {"decimals": 400},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(sy.SteelyardError) as error:
        sy.publish(sy.Sample(units(**GROUPS)).total("y"), **options)
    assert error.value.option == next(iter(options))


def test_tables_that_cannot_be_protected_together_are_refused():
    sample = sy.Sample(units(**GROUPS))
    with pytest.raises(sy.SteelyardError, match="another sample"):
        sy.publish([sample.total("y"), sy.Sample(units(**GROUPS)).total("y")])
    with pytest.raises(sy.SteelyardError, match="other values in one table"):
        sy.publish([sample.assign(z="y").total("z"), sample.assign(z="LEAST(y, 480)").total("z")])


def test_a_top_share_or_a_poverty_rate_of_one_unit_is_withheld():
    sample = sy.Sample(units(a=[5, *range(100, 139)], b=[5, 6, 7, 8, *range(100, 136)]))
    shares, poor = sy.publish([sample.share("y", top=[0.02, 0.2]), sample.poverty("y", by="g")]).tables
    assert np.isnan(shares["estimate"]).tolist() == np.isnan(poor["estimate"]).tolist() == [True, False]
    (poor,) = sy.publish(sample.poverty("y", by="g", margins=True)).tables
    assert np.isnan(poor["estimate"]).tolist() == [True, True, False]


def test_a_regression_does_not_give_a_withheld_mean():
    df = units(a=[900, 10, 12, 11], b=[50, 60, 70, 75], c=[200, 300, 400, 450], d=[210, 330, 440, 460])
    sample = sy.Sample(df.with_columns(x=np.arange(16) % 3, h=pl.Series(list("pq" * 8))))
    tables = [sample.total("y", by="g", margins=True), sample.regression("y", ["g", "x"])]
    _, model = sy.publish(tables, show="p").tables
    assert hidden(model) == hidden(model, "p_value") == {"intercept", "g=b", "g=c", "g=d"}
    (model,) = sy.publish(sample.regression("y", "h"), show="p").tables
    assert model["p_value"].tolist() == sample.regression("y", "h")["p_value"].round(3).tolist()
