import re
from html import unescape

import matplotlib
import numpy as np
import polars as pl
import pytest

import steelyard as sy
from steelyard.report.page import report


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


POLL = pl.DataFrame({"sex": ["F"] * 60 + ["M"] * 40, "age": [30.0, 50] * 50, "yes": [1, 1, 0, 0, 0] * 20})
ADULTS = sy.Targets(size=2e8, counts={"sex": {"F": 1e8, "M": 1e8}}, totals={"age": 2e8 * 42})


@pytest.mark.parametrize("weight", [None, 1.0, 0.01, 7.0, 3e9])
def test_weights_on_another_scale_are_compared_as_shares(weight):
    sample = sy.Sample(POLL.with_columns(w=weight), weight=weight and "w")
    fit = sample.calibrate(ADULTS, method="raking")
    size, women, _, age = rows(fit.report(), "targets")
    assert (number(size[2]), size[3]) == (100 * (weight or 1), "")
    assert women == ["sex: F", "50.0%", "60.0%", "10.0 points", "50.0%", "0.0 points"]
    assert age[2:4] == ["8,000,000,000", f"{40 / 42 - 1:.1%}"]
    assert fit.plot("weights_by_x", x="age").axes[0].lines[0].get_ydata() == pytest.approx(2e6)
    assert fit.plot("weights").axes[0].lines[0].get_xdata() == pytest.approx(2e6)


def test_population_weights_that_fall_short_show_their_gap():
    fit = sy.Sample(POLL.with_columns(w=1.6e6), weight="w").calibrate(ADULTS, method="raking")
    assert [row[3] for row in rows(fit.report(), "targets")[:3]] == ["-20.0%", "-4.0%", "-36.0%"]


def test_a_small_population_and_a_later_change_of_scale():
    first = sy.Sample(POLL).calibrate(sy.Targets(counts={"sex": {"F": 75, "M": 75}}), method="raking")
    page = first.calibrate(sy.Targets(size=2e8), method="raking").report()
    assert rows(page, "targets")[1] == ["sex: F", "50.0%", "60.0%", "10.0 points", "50.0%", "0.0 points"]


def test_a_step_without_notes_raises_no_alert():
    fit = sy.Sample(POLL).trim(upper=5)
    assert not fit.notes and 'class="notice"' not in fit.report()


def test_proportions_are_percentages_and_their_differences_points():
    sample = sy.Sample(POLL)
    share, by_sex = (sample.proportion("yes", by=by, variance="linearization") for by in (None, "sex"))
    page = sample.report(estimates=[share, by_sex.difference("F", "M"), sample.mean("age")])
    whole, difference, mean = rows(page, "estimates")
    # The SE is the root of 0.4 * 0.6 / 99.
    assert whole[2:5] == ["40.0%", "4.9%", f"{share.lower:.1%} to {share.upper:.1%}"]
    assert difference[3:6] == ["0 points", "10 points", "-20 to 20 points"]
    assert mean[1] == "40.0"


def test_labels_stand_for_the_columns_everywhere(sample, population):
    targets = sy.Targets.from_frame(
        population, counts=[("region", "owns")], totals_by=[("x", "region")], shape="x"
    )
    fit = sample.adjust_nonresponse(by=["x", "region"], classes=8, min_respondents=6).calibrate(targets)
    labels = {"x": "Staff <b>", "y": "Sales", "region": "Area", "owns": "Q. " + "long " * 200, "absent": "A"}
    page = report(fit._pipeline, None, [fit.mean("y", by="region"), fit.ratio("y", "x")], "T", labels)
    words = re.sub("<[^>]*>", " ", page[page.index("<body>") : page.index('<section id="methods"')])
    assert not re.findall(r"\b(?:y|region|owns)\b", words)
    assert not re.findall(r"\bx\b(?! (?:True|False))", words)
    for text in ("Sales / Staff &lt;b&gt;", "Mean by Area", "where Area = east", "Area × Q. long", "merged"):
        assert text in words
    assert "<b>" not in page
    assert "long " * 30 not in page


def test_a_long_question_stands_once_above_its_rows():
    sample, question = sy.Sample(POLL), "Q.1 Do you approve of the way the mayor does her job?"
    page = report(sample._pipeline, None, [sample.proportion("yes", by="sex")], "T", {"yes": question})
    assert section(page, "estimates").count(question) == 1
    assert [row[:3] for row in rows(page, "estimates")] == [["1", "F", "40.0%"], ["1", "M", "40.0%"]]


def test_a_shared_label_is_told_apart_and_a_blank_one_ignored():
    sample = sy.Sample(POLL.with_columns(z="age"))
    labels = {"age": "Rating", "yes": "Rating", "z": " "}
    page = report(sample._pipeline, None, [sample.mean(["age", "yes", "z"])], "T", labels)
    assert [row[0] for row in rows(page, "estimates")] == ["Rating (age)", "Rating (yes)", "z"]
    with pytest.raises(sy.SteelyardError, match="`labels` takes"):
        report(sample._pipeline, None, [], "T", ["Rating"])


def test_a_withheld_total_cannot_be_had_by_subtraction():
    df = pl.DataFrame({"g": list("abbbcccc" * 2), "h": list("p" * 8 + "q" * 8), "y": np.arange(16.0) ** 2})

    def shown(sample, *tables):
        return [bool(row[-4]) for row in rows(sample.report(estimates=tables), "estimates")]

    sample = sy.Sample(df)
    parts = sample.total("y", by="g")
    assert shown(sample, parts) == [False, True, True]
    assert shown(sample, parts, sample.total("y")) == [False, False, True, True]
    assert not shown(sample, parts, sample.total("y"), parts.difference("b", "c"))[-1]
    sample = sy.Sample(df.with_columns(g=pl.Series(list("abbbcccc" + "aabbbbbb"))))
    cells = shown(sample, sample.total("y", by=["h", "g"]), sample.total("y", by="h"))
    assert cells == [False, False, True, False, False, True, True]


def test_a_quantile_never_shows_the_greatest_answer():
    sample = sy.Sample(pl.DataFrame({"y": [*np.arange(39.0), 98_765]}))
    page = sample.report(estimates=sample.quantile("y", [0, 0.5, 0.9, 0.99]))
    assert [row[2] and number(row[2]) for row in rows(page, "estimates")] == ["", 19, 35, ""]
    assert "98,765" not in page
    top_coded = sy.Sample(pl.DataFrame({"y": np.minimum(np.arange(40.0), 30)}))
    assert number(rows(top_coded.report(estimates=top_coded.quantile("y", 0.99)), "estimates")[0][2]) == 30
