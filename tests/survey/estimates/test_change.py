import json
import re
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from made_up import STATUS, near_targets, skewed_population, survey

import steelyard as sy
from steelyard.numerics.variance.linearization import Linearization

PLAIN = {"variance": "linearization"}
DESIGNS = {
    "strata": {"strata": "h", "fpc": "N"},
    "clusters": {"strata": "h", "cluster": "psu"},
    "two stages": {"strata": "h", "cluster": "psu", "fpc": ["N1", "N2"]},
    "lone": {"strata": "lone", "cluster": "psu", "lone_cluster": "adjust"},
    "averaged": {"strata": "lone", "cluster": "psu", "lone_cluster": "average"},
    "poisson": {"strata": "h", "poisson": True},
}


def panel(seed=0):
    df = survey(seed=seed).with_row_index("id")
    noise = np.random.default_rng(seed).lognormal(0.1, 0.2, len(df))
    lone = pl.when(pl.col("psu") == 0).then(9).otherwise("h")
    return df.with_columns(N=100, y2=pl.col("y") * noise, lone=lone)


def fitted(df, design, **more):
    sample = sy.Sample(df, weight="d", respondent="s", status=STATUS, **DESIGNS[design])
    return sample.adjust_nonresponse(by="k").calibrate(near_targets(df, **more), method="raking")


def rotated(design, seed=0):
    """Waves that share most units, some of which change their domain, their response or their stratum."""
    df, other = panel(seed), panel(seed + 1)
    moves = pl.col("id") % 7 == 0
    later = df.with_columns(
        pl.when(moves).then(other[name]).otherwise(name).alias(name) for name in ("dom", "s")
    ).with_columns(y="y2", h=pl.when(pl.col("psu") == 8).then(2).otherwise("h"))
    waves = df.filter(pl.col("psu") % 6 != 1, pl.col("id") % 10 != 1), later.filter(pl.col("psu") % 6 != 3)
    return [fitted(wave.sample(fraction=1, shuffle=True, seed=1), design) for wave in waves]


def totals(first, second, by=None, **design):
    return [sy.Sample(pl.DataFrame(wave), **design).total("y", by=by, **PLAIN) for wave in (first, second)]


def test_agrees_with_regenesees(shared):
    expected = json.loads((shared / "reference/poverty_and_change.json").read_text())["change"]
    df = pl.read_csv(shared / "data/samples/hospital_waves.csv")
    waves = [sy.Sample(df.filter(year=year), weight="w", strata="band") for year in (2018, 2019)]
    levels = [wave.total("revenue") for wave in waves]
    for name, found in {
        "total_revenue_2019_less_2018": sy.change(*levels, id="ccn"),
        "total_revenue_relative_change": sy.change(*levels, id="ccn", relative=True),
        "revenue_per_staff_2019_less_2018": sy.change(
            *(w.ratio("revenue", "staff") for w in waves), id="ccn"
        ),
    }.items():
        assert found.estimate == pytest.approx(expected[name]["estimate"], rel=1e-9)
        assert found.se == pytest.approx(expected[name]["se"], rel=0.05)


def test_one_stratum_has_tams_covariance():
    y = np.random.default_rng(0).normal(size=(2, 14)) + np.arange(14)
    first, second = y[0, :10], y[1, 2:]
    waves = totals(
        {"id": range(10), "y": first, "N": 30}, {"id": range(2, 14), "y": second, "N": 30}, fpc="N"
    )
    s12 = (first[2:] - first.mean()) @ (second[:8] - second.mean()) / 8 * np.sqrt(10 / 9 * 12 / 11)
    covariance = 30**2 * (8 / (10 * 12) - 1 / 30) * s12
    found = sy.change(*waves, id="id")
    assert found.se**2 == pytest.approx(waves[0].se ** 2 + waves[1].se ** 2 - 2 * covariance)
    assert (found.n, found.n_both, found.before) == (14, 8, waves[0].estimate)
    ratio = waves[1].estimate / waves[0].estimate
    variance = waves[1].se ** 2 + ratio**2 * waves[0].se ** 2 - 2 * ratio * covariance
    relative = sy.change(*waves, id="id", relative=True)
    assert (relative.estimate, relative.se**2) == pytest.approx(
        (ratio - 1, variance / waves[0].estimate ** 2)
    )


def test_poisson_samples_with_permanent_random_numbers_have_the_horvitz_thompson_variance():
    p1, p2, y1, y2 = np.random.default_rng(0).uniform(0.1, 1, (4, 30))
    waves = totals(
        {"id": range(30), "y": y1, "w": 1 / p1},
        {"id": range(30), "y": y2, "w": 1 / p2},
        weight="w",
        poisson=True,
    )
    covariance = (1 - np.maximum(p1, p2)) @ (y1 / p1 * y2 / p2)
    assert sy.change(*waves, id="id").se ** 2 == pytest.approx(sum(w.se**2 for w in waves) - 2 * covariance)


@pytest.mark.parametrize("design", DESIGNS)
def test_a_full_panel_gives_the_estimate_of_the_differences(design):
    df = panel().with_columns(growth=pl.col("y2") - pl.col("y"))
    fit, again = fitted(df, design), fitted(df.reverse(), design)
    found = sy.change(fit.total("y", by="dom", **PLAIN), again.total("y2", by="dom", **PLAIN), id="id")
    expected = fit.total("growth", by="dom", **PLAIN)
    assert found.estimate == pytest.approx(expected.estimate)
    assert found.covariance == pytest.approx(expected.covariance, rel=1e-6)
    assert found["variable"][0] == "y to y2"


@pytest.mark.parametrize("variance", ["robust", "linearization", sy.Replication("bootstrap", count=20)])
@pytest.mark.parametrize("design", DESIGNS)
def test_the_same_sample_twice_has_no_change(design, variance):
    first, second = (fitted(panel(), design, standard_errors={"x": 30}) for _ in range(2))
    for estimator in ("total", "mean", "quantile"):
        tables = [getattr(fit, estimator)("y", by="g", variance=variance) for fit in (first, second)]
        found = sy.change(*tables, id="id")
        assert not np.any([found.estimate, found.se, found.lower, found.upper])


@pytest.mark.parametrize("id", ["id", None])
@pytest.mark.parametrize("variance", ["robust", "posterior", "jackknife"])
def test_samples_with_no_unit_in_common_are_independent(id, variance):
    waves = panel(), panel(1).with_columns(pl.col("id") + 1000)
    before, after = (fitted(df, "clusters").mean("y", by="g", variance=variance) for df in waves)
    found = sy.change(before, after, id=id)
    assert found.covariance == pytest.approx(before.covariance + after.covariance)
    assert "taken as independent" in found["note"][0]


@pytest.mark.parametrize("design", DESIGNS)
def test_domains_agree_by_every_route_and_add_up(design, monkeypatch):
    fits = rotated(design)
    tables = [fit.total(["y", "z"], by="dom", **PLAIN) for fit in fits]
    found, whole = sy.change(*tables, id="id"), sy.change(*(fit.total("y", **PLAIN) for fit in fits), id="id")
    summed = found.transform(lambda t: t[:5].sum())
    assert (summed.estimate, summed.se, summed.n) == pytest.approx((whole.estimate, whole.se, whole.n))
    assert found.transform(lambda t: t).se == pytest.approx(found.se)
    assert np.linalg.eigvalsh(found.covariance).min() > 0
    of_differences = sy.change(*(table.difference("v", "x") for table in tables), id="id")
    assert found.difference("v", "x").se == pytest.approx(of_differences.se)
    backwards = sy.change(*tables[::-1], id="id")
    assert backwards.se == pytest.approx(found.se)
    monkeypatch.setattr(Linearization, "is_quicker_together", lambda *_: False)
    assert sy.change(*tables, id="id").se == pytest.approx(found.se)


@pytest.mark.parametrize("seed", range(30))
def test_no_variance_is_negative(seed):
    rng = np.random.default_rng(seed)
    y, waves = rng.lognormal(0, 2, (3, 16)), []
    for _ in range(2):
        ids = rng.permutation(16)[:12]
        columns = {
            "id": ids,
            "h": np.arange(12) % 3,
            "N": np.tile(rng.integers(4, 9, 3), 4),
            "r": np.arange(12) < 9,
        }
        df = pl.DataFrame(columns | dict(zip("abc", y[:, ids])))
        waves.append(sy.Sample(df, strata="h", fpc="N", respondent="r").total(list("abc"), **PLAIN))
    found = sy.change(*waves, id="id")
    assert found.se.min() > 0
    assert np.linalg.eigvalsh(found.covariance).min() > -1e-9 * found.se.max() ** 2


@pytest.mark.parametrize(("renewed", "born"), [(0.3, 0), (0, 0.15), (1, 0)])
def test_the_variance_is_unbiased_with_large_fractions_movers_births_and_nonresponse(renewed, born):
    rng, size, samples = np.random.default_rng(1), 400, 200
    y = rng.normal(10, 3, size) + rng.normal(0, 0.7, (2, size))
    stratum = np.digitize(rng.normal(size=size) + rng.normal(0, 0.3, (2, size)), [0, 1.2])
    absent = rng.choice(3, size, p=[born, born, 1 - 2 * born])
    registers = [
        pl.DataFrame({"id": range(size), "y": y[wave], "h": stratum[wave]})
        .filter(absent != wave)
        .with_columns(N=pl.len().over("h"))
        for wave in range(2)
    ]
    truth, excess = registers[1]["y"].sum() - registers[0]["y"].sum(), []
    for _ in range(samples):
        (number, willing), tables = rng.random((2, size)), []
        for register in registers:
            df = register.with_columns(u=number[register["id"]], r=willing[register["id"]] < 0.8)
            df = df.filter(pl.col("u").rank().over("h") <= pl.col("N") * (0.4 + 0.3 * pl.col("h")))
            tables.append(sy.Sample(df, strata="h", fpc="N", respondent="r").total("y", **PLAIN))
            number = np.where(rng.random(size) < renewed, rng.random(size), number)
            willing = np.where(rng.random(size) < 0.4, rng.random(size), willing)
        found = sy.change(*tables, id="id", registers=registers)
        excess.append(found.se**2 - (found.estimate - truth) ** 2)
    assert abs(np.mean(excess)) < 3 * np.std(excess) / np.sqrt(samples)


def test_registers_tell_deaths_from_rotation():
    y = np.random.default_rng(0).normal(size=12)
    first, second = {"id": range(10), "y": y[:10], "N": 20}, {"id": range(2, 12), "y": y[2:], "N": 20}
    waves = totals(first, second, fpc="N")
    registers = [pl.DataFrame({"id": [*wave["id"], *range(20, 30)]}) for wave in (first, second)]
    products = 4 * (y[2:10] - y[:10].mean()) @ (y[2:10] - y[2:].mean()) * 10 / 9
    found = sy.change(*waves, id="id", registers=registers)
    assert found.se**2 == pytest.approx(sum(wave.se**2 for wave in waves) - 2 * (1 - 10 / 20) * products)
    assert found.se < sy.change(*waves, id="id").se
    with pytest.raises(sy.SteelyardError, match="earlier wave lacks units of its sample, such as 0"):
        sy.change(*waves, id="id", registers=registers[::-1])


def test_two_censuses_have_no_error():
    found = sy.change(
        *totals({"id": [1, 2], "y": [3, 5], "N": 2}, {"id": [2, 3], "y": [6, 9], "N": 2}, fpc="N"), id="id"
    )
    assert (found.estimate, found.se, found.lower, found.upper, found["note"]) == (7, 0, 7, 7, [None])


def test_clusters_are_matched_by_their_rows_by_their_labels_or_as_the_id():
    df = panel()
    later = df.with_columns(y="y2")

    def se(second, id="id"):
        return sy.change(*totals(df, second, weight="d", strata="h", cluster="psu"), id=id).se

    replaced = later.with_columns(id=pl.col("id") + 1000 * (pl.col("psu") % 2))
    assert se(later.with_columns(psu=-(pl.col("psu") % 6))) == pytest.approx(se(later))
    assert [se(replaced), se(replaced.reverse(), "psu"), se(later.reverse(), "home")] == pytest.approx(
        [se(later)] * 3
    )
    with pytest.raises(sy.SteelyardError, match="different clusters"):
        se(later, "k")
    with pytest.raises(sy.SteelyardError, match="Only the later wave has clusters"):
        sy.change(sy.Sample(df).total("y"), sy.Sample(df, cluster="psu").total("y"), id="id")


def by_ids(first, second, **options):
    return sy.change(
        *totals({"id": first, "y": [1, 5, 9]}, {"id": second, "y": [10, 2, 7]}), **{"id": "id"} | options
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([7, 8, 9], ["009", "007", "008"]),
        ([7.0, 8.0, 9.0], [9, 7, 8]),
        (["7.0", "8", " 9"], ["9", "7", "8"]),
        (["a1", "B2", "c3 "], ["C3", "A1", "b2"]),
        (["7", "07", "007"], ["007", "7", "07"]),
        ([2**60 + 1, 2**60 + 2, 5], ["5", str(2**60 + 1), str(2**60 + 2)]),
    ],
)
def test_ids_match_whatever_their_type_or_spelling(first, second):
    assert by_ids(first, second).se == pytest.approx(by_ids([1, 2, 3], [3, 1, 2]).se)


def test_ids_that_a_file_tells_apart_stay_apart():
    assert by_ids(["aB", "Ab", "c"], ["c", "aB", "AB"]).n_both == 2


@pytest.mark.parametrize(
    ("first", "second", "options", "message"),
    [
        ([1, 2, 2], [1, 2, 3], {}, "In the earlier wave, the id 2 is repeated in rows 2, 3"),
        ([1, 2, 3], [1, None, 3], {}, "In the later wave, the id 'id' is blank in row 2"),
        (["a", " ", "c"], ["a", "b", "c"], {}, "blank in row 2"),
        ([7, 8, 9], ["7", "007", "9"], {}, "7 of the earlier wave could be any of '007', '7'"),
        ([2**60 + 1, 2, 3], [2.0**60, 2.0, 3.0], {}, "later wave have lost their last digits"),
        ([1, 2, 3], [1, 2, 3], {"id": "firm"}, "In the earlier wave: Unknown column 'firm'"),
        ([1, 2, 3], [1, 2, 3], {"id": []}, "names no column"),
        ([1, 2, 3], [1, 2, 3], {"relative": "no"}, "true or false"),
        ([1, 2, 3], [1, 2, 3], {"registers": "a"}, "two frames"),
    ],
)
def test_faults_are_named(first, second, options, message):
    with pytest.raises(sy.SteelyardError, match=re.escape(message)):
        by_ids(first, second, **options)


def test_an_id_may_have_several_columns_or_another_name():
    df = panel().with_columns(place=pl.col("id") % 2, old="id")
    waves = totals(df.reverse(), df.with_columns(y="y2").drop("old"))
    expected = sy.change(*waves, id="id").se
    assert [sy.change(*waves, id=id).se for id in (["home", "place"], {"old": "id"})] == pytest.approx(
        [expected] * 2
    )


def test_rows_are_matched_by_label_and_a_domain_may_be_new_or_gone():
    first = pl.DataFrame({"id": range(6), "g": [1, 1, 2, 2, 3, 3], "y": [1, 2, 3, 5, 8, 13], "x": range(6)})
    second = first.with_columns(g=pl.Series(["04", "04", "02", "02", "01", "01"]))
    samples = sy.Sample(first), sy.Sample(second)
    before, after = samples[0].total(["x", "y"], by="g"), samples[1].total(["y", "x"], by="g")
    found = sy.change(before, after, id="id")
    assert found.keys[:4] == [("y", "01"), ("y", "02"), ("y", "04"), ("y", 3)]
    assert found.estimate[:4].tolist() == [18, 0, 3, -21]
    assert found.se[2:4] == pytest.approx([after.se[2], before.se[5]])
    assert found["note"][2].startswith(
        "In the earlier wave, the domain has no respondent, so its total counts as 0"
    )
    relative = sy.change(before, after, id="id", relative=True)
    assert np.isnan(relative.estimate[2]) and relative.estimate[3] == -1
    assert np.isnan([relative.lower[3], relative.upper[3]]).all()
    means = sy.change(*(sample.mean("y", by="g") for sample in samples), id="id")
    assert np.isnan(means.estimate).tolist() == [False, False, True, True]
    assert means["note"][3] == "No estimate: in the later wave, the domain has no respondent."
    assert means.difference(1, 2).estimate == 9


def test_a_level_that_one_wave_lacks_has_the_share_0_unless_it_was_left_out():
    first, second = (sy.Sample(pl.DataFrame({"id": range(4), "v": list(v)})) for v in ("aabb", "abcc"))
    found = sy.change(first.proportion("v"), second.proportion("v"), id="id")
    assert found.estimate.tolist() == [-0.25, -0.25, 0.5]
    assert found.lower.min() >= -1 and found.upper.max() <= 1
    chosen = sy.change(first.proportion("v", level="a"), second.proportion("v"), id="id")
    assert np.isnan(chosen.estimate).tolist() == [False, True, True]


def test_tables_that_do_not_correspond_are_refused():
    fit = sy.Sample(panel())
    total = fit.total("y")
    for before, after, message in [
        (fit, total, "earlier wave is a Sample"),
        (fit.mean("y"), total, "holds the mean, and the later the total"),
        (fit.total("y", by="g"), total, "the same `by`"),
        (fit.total("y", by="g"), fit.total("y", by="dom"), "no domain in common"),
        (fit.total(["y", "x"]), total, "the same variables"),
        (fit.total("y", **PLAIN), total, "`variance` is linearization"),
        (fit.total("y", confidence=0.9), total, "`confidence` is 0.9"),
        (sy.change(total, total), total, "change of changes"),
        (*[fit.total("y", variance="posterior")] * 2, "takes no account of the design"),
    ]:
        with pytest.raises(sy.SteelyardError, match=message):
            sy.change(before, after, id="id")


def test_the_replicates_of_one_sample_are_paired_and_others_take_the_linearised_correlation():
    fit = fitted(panel(), "clusters")
    found = sy.change(*(fit.mean(y, variance="jackknife") for y in ("y", "y2")))
    expected = fit.mean(["y", "y2"], variance="jackknife").transform(lambda t: t[1] - t[0])
    assert found.se == pytest.approx(expected.se)
    assert found.replicates() == pytest.approx(expected.replicates())
    fits = rotated("clusters")
    jackknife, plain = (
        sy.change(*(f.mean("y", variance=v) for f in fits), id="id") for v in ("jackknife", "linearization")
    )
    assert jackknife.se == pytest.approx(plain.se, rel=0.15)
    assert jackknife.replicates() is None


def test_replicates_that_came_with_the_data_are_paired_if_they_are_the_same():
    df = panel()

    def supplied(rng, count=50):
        made = sy.Sample(df, weight="d", cluster="psu").replicate_weights(
            sy.Replication("bootstrap", count=count, rng=rng)
        )
        return sy.Sample(df, weight="d", replicates=made)

    before = supplied(0).total("y")
    expected = supplied(0).total(["y", "y2"]).transform(lambda t: t[1] - t[0])
    assert sy.change(before, supplied(0).total("y2"), id="id").se == pytest.approx(expected.se)
    for other, message in ((supplied(1), "share alike"), (supplied(0, 40), "their number")):
        with pytest.raises(sy.SteelyardError, match=message):
            sy.change(before, other.total("y2"), id="id")


def test_memory_does_not_grow_as_rows_times_domains():
    rng, rows, domains = np.random.default_rng(0), 40_000, 2000
    df = pl.DataFrame(
        {
            "id": range(rows),
            "g": rng.integers(domains, size=rows),
            "x": rng.random(rows),
            "y": rng.random(rows),
        }
    )
    targets = sy.Targets.from_frame(df, totals="x")
    tables = [sy.Sample(part).calibrate(targets).total("y", by="g") for part in (df[:30_000], df[10_000:])]
    tracemalloc.start()
    found = sy.change(*tables, id="id")
    found.difference(0, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == domains and peak < 8 * domains**2 / 2


def test_the_report_shows_changes_and_withholds_those_of_few_respondents():
    first = panel().with_columns(g=pl.when(pl.col("id") < 2).then(pl.lit("rare")).otherwise("g"))
    second = first.with_columns(y="y2", g=pl.when(pl.col("id") < 20).then(pl.lit("rare")).otherwise("g"))
    fit = sy.Sample(second)
    found = sy.change(sy.Sample(first).mean("y", by="g"), fit.mean("y", by="g"), id="id", relative=True)
    page = fit.report(estimates=[found, found.difference("rare", "a")])
    assert "Relative change in mean by g" in page and "240 units that both waves sampled" in page
    assert page.count("fewer than 3 respondents") == 2
    assert "<th>rare</th><td></td><td></td>" in page


def with_blanks(df, blank):
    return df.with_columns(y=pl.when(~blank).then("y"))


@pytest.mark.parametrize("method", ["ratio", "regression", "nearest", "donor"])
def test_steps_that_change_values_are_carried_into_the_change(method, monkeypatch):
    def table(df, estimator="total"):
        fit = fitted(df, "strata").impute(
            "y", using=None if method == "donor" else "x", by="k", method=method
        )
        return getattr(fit.winsorize("y") if method == "ratio" else fit, estimator)("y", by="dom", **PLAIN)

    first = with_blanks(panel(), pl.col("id") % 4 == 0)
    for estimator in ("total", "quantile") if method == "donor" else ("total",):
        assert not sy.change(table(first, estimator), table(first, estimator), id="id").se.any()
    second = with_blanks(panel().with_columns(y="y2"), pl.col("id") % 8 < 2)[20:].reverse()
    found = sy.change(table(first), table(second), id="id")
    assert found.transform(lambda t: t).se == pytest.approx(found.se)
    assert sy.change(table(second), table(first), id="id").covariance == pytest.approx(found.covariance)
    assert np.linalg.eigvalsh(found.covariance).min() > 0
    monkeypatch.setattr(Linearization, "is_quicker_together", lambda *_: False)
    assert sy.change(table(first), table(second), id="id").se == pytest.approx(found.se)


@pytest.mark.parametrize("persistent", [0, 0.6, 1])
def test_the_variance_of_imputing_in_two_censuses_is_unbiased(persistent):
    rng, size, samples, excess = np.random.default_rng(2), 300, 200, []
    y = rng.normal(10, 2, size) + rng.normal(0, 0.8, (2, size))
    for _ in range(samples):
        willing = rng.random((2, size))
        willing[1] = np.where(rng.random(size) < persistent, *willing)
        frames = (
            pl.DataFrame({"id": range(size), "N": size, "y": each})
            for each in np.where(willing < 0.7, y, np.nan)
        )
        found = sy.change(*(sy.Sample(df, fpc="N").impute("y").total("y", **PLAIN) for df in frames), id="id")
        excess.append(found.se**2 - (found.estimate - y[1].sum() + y[0].sum()) ** 2)
    assert abs(np.mean(excess)) < 3 * np.std(excess) / np.sqrt(samples)


def test_ids_of_mixed_types_match():
    first, second = (pd.DataFrame({"id": ids, "y": [1, 5, 9]}) for ids in ([7, "008", 9.0], ["9", "7", "8"]))
    assert sy.change(sy.Sample(first).total("y"), sy.Sample(second).total("y"), id="id").n_both == 3


def test_the_change_in_a_panel_can_be_simulated():
    df = panel().select("y", "y2")
    found = sy.simulate(
        df,
        sy.Plan(60),
        {"none": lambda s: s},
        lambda fit: sy.change(fit.total("y"), fit.total("y2")),
        samples=100,
        workers=1,
    )
    assert found["truth"][0] == pytest.approx(df["y2"].sum() - df["y"].sum())
    error = len(df) * (df["y2"] - df["y"]).std() * np.sqrt(1 / 60 - 1 / len(df))
    assert abs(found["reported"][0] - error) < 3 * found["reported_se"][0]


def test_a_close_panel_has_a_short_interval_though_its_levels_have_long_ones():
    population = skewed_population().rename({"curved": "y"})
    noise = np.random.default_rng(0).normal(1.05, 0.01, len(population))
    plan = sy.Plan(100)
    drawn = plan.draw(population.with_columns(y2=pl.col("y") * noise), rng=0)
    fit = plan.sample(drawn).calibrate(sy.Targets.from_frame(population, totals="x"))
    robust, plain = (
        sy.change(fit.total("y", variance=v), fit.total("y2", variance=v), relative=True)
        for v in ("robust", "linearization")
    )
    assert plain.se <= robust.se * 1.1 < plain.se * 1.22
    assert robust.upper - robust.lower < 1.4 * (plain.upper - plain.lower)


def test_without_registers_the_certainty_units_show_the_rates_of_birth_and_death():
    df = pl.DataFrame(
        {"id": range(400), "y": np.random.default_rng(0).normal(size=400), "h": np.arange(400) // 200}
    )
    registers = [df.filter(pl.col("id") % 10 != wave).with_columns(N=pl.len().over("h")) for wave in range(2)]
    waves = totals(*(register.filter(pl.col("id") < 300) for register in registers), strata="h", fpc="N")
    known = sy.change(*waves, id="id", registers=registers)
    assert known.se < sy.change(*waves, id="id").se < 1.03 * known.se
