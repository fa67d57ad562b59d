"""What a column becomes: its rows, their order and its base, or nothing at all."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import steelyard as sy
from steelyard.answer_codes import is_no_answer, is_not_asked

N = 200


def cycled(*values):
    return [values[row % len(values)] for row in range(N)]


def topline(columns, *arguments, **options):
    return sy.Sample(pl.DataFrame(columns, strict=False)).topline(*arguments, **options)


def shares(tables, question="q"):
    cells = tables.to_polars().filter(question=question, column="Total")
    return dict(cells.select("answer", pl.col("estimate").round(9)).iter_rows())


def in_order(tables, question="q"):
    return list(shares(tables, question))


@pytest.mark.parametrize(
    "label",
    [
        "Don't know/Refused (VOL.)",
        "DK/Ref",
        "Ref",
        "9. Refused",
        "I'd rather not say",
        "Prefer not to answer",
        "Not sure",
        "Weiß nicht",
        "Don’t know enough to say",
    ],
)
def test_labels_of_no_answer(label):
    assert is_no_answer(label) and not is_not_asked(label)


@pytest.mark.parametrize(
    "label", ["Skip breakfast", "Declined", "Refuse collection", "Missing work", "No", "Reform", "Napping"]
)
def test_answers_that_only_look_like_none(label):
    assert not is_no_answer(label) and not is_not_asked(label)


CODES = {
    -9: "Refused",
    -1: "Not asked",
    1: "Yes",
    2: "No",
    3: "Never heard of it",
    8: "Don't know",
    9: "No answer",
}


@pytest.mark.parametrize("as_labels", [False, True])
def test_labels_give_the_order_and_no_answer_stays_in_the_base(as_labels):
    codes = cycled(1, 1, 1, 1, 2, 2, 8, -9, -1, None)
    columns = {"q": [CODES.get(code) for code in codes] if as_labels else codes}
    shown = topline(columns, answers={"q": CODES})
    expected = {"Yes": 0.5, "No": 0.25, "Never heard of it": 0, "Don't know": 0.125, "Refused": 0.125}
    assert list(shares(shown).items()) == list(expected.items())
    assert (
        shown.crosstabs[0].base == "those who were asked and answered, leaving out “Not asked” (160 of 200)"
    )
    skipped = topline(columns, answers={"q": CODES}, dont_know="skip")
    assert shares(skipped) == pytest.approx({"Yes": 2 / 3, "No": 1 / 3, "Never heard of it": 0})


@pytest.mark.parametrize(
    "expected",
    [
        ["Strongly agree", "Agree", "Neither agree nor disagree", "Disagree", "Don't know"],
        ["Under 18", "18-24", "25-99", "100+", "Refused"],
        ["None", "$1 to $9,999", "$10,000 or more"],
        ["Blue", "Red", "Other"],
        ["Yes", "No"],
    ],
)
def test_text_is_ordered_by_its_meaning(expected):
    assert in_order(topline({"q": cycled(*expected[::-1])})) == expected


def test_stray_spaces_make_no_answer_of_their_own():
    assert shares(topline({"q": cycled("Red", " Red", "Blue", " ", "Blue")})) == {"Red": 0.5, "Blue": 0.5}


def test_a_set_that_nobody_answered_is_left_out():
    tables = topline({"q": cycled(1, 2), "a": [None] * N, "b": [None] * N}, sets={"s": ["a", "b"]})
    assert set(tables["question"]) == {"q"} and "'s' (blank)" in tables.notes[0]


def test_a_declared_order_is_kept():
    order = ["Red", "Amber", "Green"]
    values = cycled(*order)
    assert in_order(topline({"q": pl.Series(values, dtype=pl.Enum(order))})) == order
    assert in_order(sy.Sample(pd.DataFrame({"q": pd.Categorical(values, order)})).topline()) == order
    assert in_order(topline({"q": values}, answers={"q": order})) == order


def test_a_scale_with_labelled_ends_and_its_mean():
    tables = topline(
        {"q": cycled(1, 2, 3, 5, 9)}, answers={"q": {1: "Poor", 5: "Good", 9: "Refused"}}, means="q"
    )
    assert shares(tables) == {"Poor": 0.2, "2": 0.2, "3": 0.2, "Good": 0.2, "Refused": 0.2, "Mean": 2.75}
    assert in_order(tables)[:4] == ["Poor", "2", "3", "Good"]
    assert tables["n"].tolist() == [200] * 5 + [160]


@pytest.mark.parametrize(
    ("odd", "answers", "row"),
    [
        (99, {99: "Refused", 70: "70 or older"}, "Refused"),
        (999, {}, "Code 999"),
        (-9, {}, "Code -9"),
        (99, {}, "Code 99"),
        ("Refused", {}, "Refused"),
        (96, {96: "It varies"}, "It varies"),
    ],
)
def test_codes_stay_out_of_a_mean(odd, answers, row):
    ages = [*range(20, 38), 70]
    tables = topline(
        {"q": cycled(*([str(each) for each in ages] if odd == "Refused" else ages), odd)},
        answers={"q": answers},
    )
    assert shares(tables) == pytest.approx({row: 0.05, "Mean": np.mean(ages)})
    assert tables.crosstabs[0].notes == [f"The mean leaves out {row}."]
    assert bool(tables.notes) == row.startswith("Code")


def test_amounts_that_look_like_codes_count():
    for values in (range(-9, 11), range(80, 100)):
        assert shares(topline({"q": cycled(*values)})) == pytest.approx({"Mean": np.mean(values)})
    values = [*range(19), 999]
    assert shares(topline({"q": cycled(*values)}, answers={"q": {999: "999"}})) == pytest.approx(
        {"Mean": np.mean(values)}
    )


def test_what_is_no_question_is_left_out_and_named():
    rng = np.random.default_rng(0)
    others = {
        "serial": rng.permutation(N) + 1000,
        "hhid": np.arange(N) // 2,
        "ZipCode": rng.integers(10_000, 10_040, N),
        "token": [f"R_{row:x}" for row in range(N)],
        "panel_wt": rng.lognormal(size=N),
        "started": [date(2020, 1, 1) + timedelta(row % 5) for row in range(N)],
        "ended": cycled("2020-01-01", "2020-01-02"),
        "why": [f"my own words {row}" if row % 2 else "nothing" for row in range(N)],
        "sparse": [f"my own words {row}" if row < 4 else None for row in range(N)],
        "q9_specify": cycled("my own words", "more of them"),
        "unasked": [None] * N,
        "wave": [3] * N,
        "mobile": [5_550_100 + row if row < 6 else None for row in range(N)],
        "tags": [[1, 2]] * N,
    }
    kept = {"q": cycled(1, 2), "amount_paid": cycled(*range(40)), "income": rng.lognormal(size=N)}
    tables = topline(others | kept)
    assert [table.name for table in tables.crosstabs] == list(kept)
    assert all(repr(name) in tables.notes[0] for name in others)
    assert [table.name for table in topline(others | kept, ["wave", "hhid"]).crosstabs] == ["wave", "hhid"]
    assert [table.name for table in topline(others | kept, "*", exclude="IN*").crosstabs] == [
        "q",
        "amount_paid",
    ]


def test_open_text_is_printed_only_on_demand():
    columns = {
        "why": [f"words {row}" for row in range(N)],
        "q": [*cycled("Red", "Blue")[2:], "Ask Bob Smith", "Refused"],
    }
    assert shares(topline(columns)) == {
        "Blue": 0.495,
        "Red": 0.495,
        "All other answers": 0.005,
        "Refused": 0.005,
    }
    for options in ({"questions": "why"}, {"by": "why"}):
        with pytest.raises(sy.SteelyardError, match="open text"):
            sy.Sample(pl.DataFrame(columns)).banner(**options)
    assert len(shares(topline(columns, in_full="why"), "why")) == N
    coded = topline(
        {"why": list(range(N)), "q": cycled(1, 2)}, answers={"why": dict(enumerate(columns["why"]))}
    )
    assert set(coded["question"]) == {"q"}


def test_a_filter_is_found_and_named():
    tables = topline(
        {
            "vote": cycled("Yes", "No", "Maybe", "No"),
            "q": cycled("Red", None, "Blue", None),
            "r": cycled(1, 2, 1, None),
        }
    )
    assert shares(tables) == {"Blue": 0.5, "Red": 0.5}
    assert [table.base for table in tables.crosstabs] == [
        "all respondents",
        "those who answered “Yes” or “Maybe” at vote (100 of 200)",
        "those who were asked and answered (150 of 200)",
    ]


def test_nets_by_code_or_label():
    labels = {1: "Strongly agree", 2: "Agree", 3: "Disagree"}
    nets = {"q?": {"Agree": [1, 2]}, "q2": {"Mild": ["agree", "Disagree"]}}
    tables = topline({"q1": cycled(1, 2, 3, 3), "q2": cycled(1, 2, 2, 3)}, answers={"q*": labels}, nets=nets)
    found = tables.to_polars().filter(kind="net").select("question", "answer", "estimate").rows()
    assert found == [("q1", "Agree", 0.5), ("q2", "Agree", 0.75), ("q2", "Mild", 0.75)]


@pytest.mark.parametrize(
    ("yes", "no"), [(1, 0), (True, False), ("Yes", "No"), (1, 2), ("Selected", "Not selected")]
)
def test_a_set_of_yes_or_no_columns(yes, no):
    columns = {
        "tv": cycled(yes, yes, no, no, None),
        "radio": cycled(yes, no, yes, no, None),
        "post": cycled(no, no, no, no, None),
    }
    labels = {
        "tv": "Where do you get news? - TV",
        "radio": "Where do you get news? - Radio",
        "post": "Where do you get news? - Post",
    }
    tables = topline(
        columns, sets={"q": list(columns)}, labels=labels, nets={"q": {"On air": ["tv", "Radio"]}}
    )
    assert shares(tables) == {"TV": 0.5, "Radio": 0.5, "Post": 0, "On air": 0.75}
    assert [table.text for table in tables.crosstabs] == ["Where do you get news?"]
    assert set(tables["n"]) == {160}


def test_a_set_that_marks_only_what_was_chosen():
    tables = topline(
        {"a_1": cycled("TV", "TV", None, None), "a_2": cycled("Radio", None, None, None)}, sets={"q": "a_*"}
    )
    assert shares(tables) == {"TV": 1, "Radio": 0.5}
    assert "chose nothing" in tables.crosstabs[0].notes[1]


def test_a_set_of_mentions_counts_each_respondent_once():
    columns = {"first": cycled(1, 2, 3, 9), "second": cycled(2, 2, None, None)}
    answers = {"*": {1: "Jobs", 2: "Health", 3: "Crime", 9: "Don't know"}}
    tables = topline(columns, sets={"q": ["first", "second"]}, answers=answers)
    assert shares(tables) == {"Jobs": 0.25, "Health": 0.5, "Crime": 0.25, "Don't know": 0.25}


def test_headings_cross_and_leave_out_no_answer():
    df = pl.DataFrame(
        {
            "q": cycled(1, 2, 2),
            "sex": cycled("F", "M"),
            "age": cycled("18-49", "18-49", "50+", "50+", "Refused"),
        }
    )
    cells = sy.Sample(df).banner("q", by=["age", ("sex", "age")]).to_polars().filter(answer="1")
    assert cells["column"].to_list() == ["Total", "18-49", "50+", "F, 18-49", "F, 50+", "M, 18-49", "M, 50+"]
    assert cells["n"].to_list() == [200, 80, 80, 40, 40, 40, 40]


def test_predictions_are_no_answers():
    df = pl.DataFrame({"q": cycled(1.0, 2.0, 2.0, 2.0, None), "x": np.linspace(1, 2, N)})
    tables = sy.Sample(df).impute("q", using="x").topline("q", in_full="q")
    assert {answer: share for answer, share in shares(tables).items() if share} == {"1": 0.25, "2": 0.75}
    assert len(tables) == 2 and "imputed values" in tables.crosstabs[0].base


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"questions": "qq"}, "Unknown column 'qq'"),
        ({"by": "*"}, "not one column"),
        ({"by": "x"}, "300 columns"),
        ({"nets": {"q": {"All": ["Green"]}}}, "Unknown answer to 'q' in the net 'All'"),
        ({"nets": {"q": ["Red"]}}, "must be a dict"),
        ({"sets": {"q": ["q", "x"]}}, "name of a column"),
        ({"sets": {"s": "q"}}, "two columns"),
        ({"means": "q"}, "has no number"),
        ({"compare": "pairs"}, "Unknown value"),
        ({"small_base": "few"}, "small_base"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"codebook": {"q": "Colour"}}, "name of a file"),
        ({"exclude": "*"}, "no question"),
    ],
)
def test_bad_options_are_named(options, message):
    df = pl.DataFrame({"q": ["Red", "Blue"] * 450, "x": np.arange(900) % 300})
    with pytest.raises(sy.SteelyardError, match=message):
        sy.Sample(df).banner(**options)
