import re
from html import unescape

import matplotlib
import numpy as np
import polars as pl
import pytest

import steelyard as sy


def section(page, name):
    return re.search(rf'<section id="{name}">(.*?)</section>', page, re.S)[1]


def rows(page, name):
    lines = re.findall(r"<tr><th>.*?</tr>", section(page, name))
    return [[unescape(cell) for cell in re.findall(r"<t[hd]>(.*?)</t[hd]>", line)] for line in lines]


def number(text):
    return float(text.replace(",", ""))


def test_the_tables_hold_the_figures_of_the_sample(fit, drawn, population):
    total = fit.total("y")
    page = fit.report(estimates=total)
    assert ["Response rate", *[f"{drawn['responded'].mean():.1%}"] * 2] in rows(page, "response")
    assert rows(page, "response")[-1][:2] == ["R-indicator", f"{fit.response_rates()['r_indicator'][0]:.2f}"]
    assert [row[1] for row in rows(page, "classes")] == ["100"] * 4
    title, target, before, _, after, gap = rows(page, "targets")[-1]
    assert (title, after, gap) == ("Total of x", target, "0.0%")
    assert number(target) == round(population["x"].sum())
    assert number(before) == round(fit.steps[0].weights @ drawn["x"].to_numpy())
    ((_, estimate, se, interval, _),) = rows(page, "estimates")
    shown = [number(text) for text in (estimate, se, *interval.split(" to "))]
    assert shown == pytest.approx([total.estimate, total.se, total.lower, total.upper], abs=0.5)
    assert page.count("<svg") == 3


def test_the_file_is_the_page_and_drawing_leaves_no_trace(fit, tmp_path):
    page = fit.report()
    with matplotlib.rc_context({"axes.facecolor": "black"}):
        settings = dict(matplotlib.rcParams.copy().items())
        assert fit.report(tmp_path / "r.html") == page
        assert all(matplotlib.rcParams[key] == settings[key] for key in ("axes.facecolor", "svg.fonttype"))
    assert (tmp_path / "r.html").read_text(encoding="utf-8") == page
    with pytest.raises(sy.SteelyardError, match="no folder"):
        fit.report(tmp_path / "absent" / "r.html")


def test_estimates_from_other_weights_are_refused(fit, sample):
    with pytest.raises(sy.SteelyardError, match="other weights"):
        fit.report(estimates=sample.total("y"))
    with pytest.raises(sy.SteelyardError, match="not Table"):
        fit.report(estimates=[fit.balance()])


def test_a_bare_sample_claims_no_response_rate():
    page = sy.Sample(pl.DataFrame({"y": [1.0]})).report()
    assert "no nonrespondents" in section(page, "response")
    assert "100.0%" not in page
    assert page.count("<svg") == 1


def test_shape_is_one_line_and_a_range_shows_its_ends(sample, population):
    page = sample.calibrate(sy.Targets.from_frame(population, shape="x")).report()
    assert [row[0] for row in rows(page, "targets")] == ["Population size", "Total of x"]
    assert "softly balanced on the distribution of x" in page
    page = sample.calibrate(sy.Targets(size=4000, ranges={"x": (17_000, 19_000)})).report()
    assert rows(page, "targets")[1][1::4] == ["17,000 to 19,000", "0.0%"]


def test_a_target_that_a_later_step_undid_is_shown_as_missed(fit):
    page = fit.calibrate(sy.Targets(size=4400), method="raking").report()
    first, *_, last = rows(page, "targets")
    assert (first[-1], last[-1]) == ("10.0%", "0.0%")


def test_merges_and_negative_weights_are_told(sample):
    merged = sample.adjust_nonresponse(by="x", classes=20, min_respondents=10)
    with pytest.warns(sy.SteelyardWarning):
        fit = merged.calibrate(sy.Targets(size=4000, totals={"x": 6000}), method="linear")
    page = fit.report(estimates=[fit.total("y", variance="posterior"), fit.quantile("y", 0.5)])
    assert "were merged" in section(page, "classes")
    assert "weights are negative" in page
    assert "`" not in page
    assert "No posterior" in section(page, "estimates")


def test_the_most_influential_unit_is_the_one_whose_removal_moves_the_estimate_most(drawn, targets):
    def weighted(df):
        return sy.Sample(df, weight="weight", respondent="responded").calibrate(targets, method="linear")

    row = int(np.flatnonzero(drawn["responded"])[7])
    df = drawn.with_columns(drawn["y"].clone().scatter(row, 987.654))
    total = weighted(df).total("y", variance="linearization")
    page = weighted(df).report(estimates=total)
    moved = (
        abs(weighted(df.filter(np.arange(len(df)) != row)).total("y").estimate - total.estimate) / total.se
    )
    first = rows(page, "influence")[0]
    low, high = map(float, first[2].split(" to "))
    assert first[:2] == [str(row + 1), "Total of y"]
    assert low < moved < high * 1.02  # the effect is linearised
    assert "987.6" not in section(page, "influence")


def test_a_yes_or_no_never_ranks_the_units(fit):
    page = fit.report(estimates=[fit.proportion("owns"), fit.total("owns")])
    listed = [int(row[0]) - 1 for row in rows(page, "influence")]
    assert listed == np.argsort(-fit.weights)[:10].tolist()


def test_an_estimate_from_one_or_two_respondents_is_withheld():
    sample = sy.Sample(pl.DataFrame({"g": list("abbccc"), "y": [4321.0, 10, 20, 1, 2, 6]}))
    page = sample.report(estimates=sample.mean("y", by="g"))
    assert [row[2] for row in rows(page, "estimates")] == ["", "", "3.0"]
    assert "4,321" not in page
    page = sample.report(estimates=sample.mean("y", by="g").difference("a", "c"))
    assert "Withheld" in page
    assert "4,318" not in page


def test_many_rows_classes_and_targets_give_a_small_page():
    rng, n = np.random.default_rng(1), 60_000
    x, cell = rng.lognormal(0, 2, n), rng.integers(3000, size=n)
    df = pl.DataFrame({"x": x, "cell": cell, "area": cell // 5, "responded": rng.random(n) < 0.7})
    targets = sy.Targets.from_frame(df, counts="area", totals="x")
    fit = sy.Sample(df, respondent="responded").adjust_nonresponse(by="cell", min_respondents=2)
    fit = fit.calibrate(targets, method="raking")
    page = fit.report(estimates=fit.mean("x", by="cell", variance="posterior"))
    assert len(page.encode()) < 1_000_000
    for text in (
        f"500 of {len(fit.classes()):,} classes",
        "500 of 602 targets",
        "first 2,000 of 3,000 estimates",
    ):
        assert text in page
    assert min(float(row[3][:-1]) for row in rows(page, "classes")) == round(
        100 * fit.classes()["response_rate"].min(), 1
    )
