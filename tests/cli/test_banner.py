import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import steelyard as sy
from steelyard.io.tables import read_table
from steelyard.recipes import questionnaires

PEW = Path(__file__).parents[3] / "shared/data/samples/pew_dec13.sav"
FORMULA = '=HYPERLINK("x","y")'
VOTE = {1: "Yes", 2: FORMULA, 3: "Abstain"}


@pytest.fixture
def poll(tmp_path, monkeypatch):
    """A working folder with one poll as poll.sav, poll.dta and poll.csv."""
    monkeypatch.chdir(tmp_path)
    rng, rows = np.random.default_rng(4), 600
    sex = rng.integers(1, 3, rows)
    vote = np.where(rng.random(rows) < 0.3, sex, rng.choice([1, 2, 3, 8], rows))
    df = pd.DataFrame(
        {
            "caseid": np.arange(rows) + 770_000,
            "wt": rng.lognormal(0, 0.3, rows),
            "sex": sex,
            "vote": vote,
            "age": np.where(rng.random(rows) < 0.05, 99, rng.integers(18, 80, rows)),
            "tv": rng.integers(0, 2, rows),
            "web": rng.integers(0, 2, rows),
            "why": [f"secret {row}" for row in range(rows)],
        }
    )
    texts = {"vote": "+How will you vote?", "sex": "Sex"}
    labels = {"sex": {1: "Male", 2: "Female"}, "age": {99: "Refused"}}
    pyreadstat.write_sav(
        df,
        "poll.sav",
        column_labels=texts,
        variable_value_labels=labels | {"vote": VOTE | {8: "Don't know"}},
        missing_ranges={"vote": [8]},
    )
    tagged = df.assign(vote=[int(code) if code != 8 else "a" for code in vote])
    pyreadstat.write_dta(
        tagged,
        "poll.dta",
        column_labels=texts,
        variable_value_labels=labels | {"vote": VOTE | {"a": "Don't know"}},
        missing_user_values={"vote": ["a"]},
    )
    df.to_csv("poll.csv", index=False)
    return df


def total(rows, question):
    return {
        row["answer"]: row["estimate"]
        for row in rows
        if row["question"] == question and row["column"] == "Total"
    }


def cells(path):
    return [
        cell
        for sheet in openpyxl.load_workbook(path)
        for row in sheet
        for cell in row
        if cell.value is not None
    ]


@pytest.mark.parametrize("file", ["poll.sav", "poll.dta"])
def test_labels_and_declared_codes_come_from_the_file(poll, command, file):
    by_code = poll.groupby("vote")["wt"].sum()
    rows = command(f"banner {file} --weight WT --by SEX --format json").rows
    assert list(total(rows, "vote")) == list(VOTE.values())
    assert list(total(rows, "vote").values()) == pytest.approx((by_code[:3] / by_code[:3].sum()).tolist())
    assert [row["column"] for row in rows[:3]] == ["Total", "Male", "Female"]
    given = poll[poll["age"] != 99]
    assert total(rows, "age")["Mean"] == pytest.approx(np.average(given["age"], weights=given["wt"]))
    shown = command(f"banner {file} --weight wt --questions vote --dont-know show --format json").rows
    assert total(shown, "vote")["Don't know"] == pytest.approx(by_code[8] / by_code.sum())


@pytest.mark.filterwarnings("ignore::steelyard.SteelyardWarning")
@pytest.mark.parametrize("read", [sy.read, lambda path: pyreadstat.read_sav(path, user_missing=True)[0]])
def test_python_gives_the_same_from_labels_or_codes(poll, command, read):
    rows = command("banner poll.sav --weight wt --by sex --format json").rows
    tables = sy.Sample(read("poll.sav"), weight="wt").banner(by="sex", codebook="poll.sav")
    assert [(row["answer"], row["column"], row["higher_than"]) for row in rows] == list(
        zip(tables["answer"], tables["column"], tables["higher_than"])
    )
    np.testing.assert_allclose([row["se"] for row in rows], tables.se)


def test_the_workbook_holds_the_figures_and_text_as_text_and_nobodys_words(poll, command):
    line = "banner poll.sav --weight wt --by sex news --sets news=tv,web --nets vote:Voting=1,2"
    done = command(f"{line} -o out.xlsx --title =1+1 --format json")
    assert "'caseid' (ids or codes); 'why' (open text or ids)" in done.err
    found = cells("out.xlsx")
    assert not [cell for cell in found if cell.data_type == "f"]
    assert {FORMULA, "=1+1", "+How will you vote? [vote]", "Net: Voting"} <= {cell.value for cell in found}
    with zipfile.ZipFile("out.xlsx") as book:
        content = b"".join(map(book.read, book.namelist()))
    assert not any(word in content for word in (b"secret", b"caseid", b"poll.sav"))
    grid = list(openpyxl.load_workbook("out.xlsx")["Banner"].values)
    place = next(place for place, row in enumerate(grid) if row[0] == "Yes")
    expected = [row for row in done.rows if row["answer"] == "Yes"]
    assert grid[place][1:6] == pytest.approx([row["estimate"] for row in expected])
    assert [each or "" for each in grid[place + 1][1:6]] == [row["higher_than"] for row in expected]
    assert grid[place + 1][2] == "B"
    assert grid[place - 3][:6] == ("Unweighted base", *(row["n"] for row in expected))


def test_a_csv_file_takes_a_typed_codebook(poll, command):
    Path("labels.csv").write_text(
        "variable,code,label\nvote,,Your vote\n"
        "vote,2,No\nvote,1,Yes\nvote,3,Abstain\nvote,8,DK\ngone,1,x\nage,99,Refused\n"
    )
    done = command("banner poll.csv --codebook labels.csv --questions vote age")
    assert "Your vote" in done.out and done.out.index("\nNo") < done.out.index("\nYes") < done.out.index(
        "\nRefused"
    )
    assert "unweighted, though the file has 'wt'" in done.err


def test_a_recipe_weights_and_tabulates_and_its_record_replays(poll, command):
    Path("targets.csv").write_text("variable,level,total\nsex,Male,400\nsex,Female,600\n")
    weighting = "poll.sav --weight wt --targets targets.csv --method raking"
    rows = command(f"banner {weighting} --by tv -o a.xlsx --save-recipe run.toml --format json").rows
    assert total(rows, "sex") == pytest.approx({"Male": 0.4, "Female": 0.6})
    Path("a.xlsx").unlink()
    run = sy.Recipe.load("run.toml").run()
    np.testing.assert_allclose(run.banner.se, [row["se"] for row in rows])
    assert Path("a.xlsx").exists()
    assert "a.xlsx" in command("weight run.toml -o weighted.sav").err
    again = command("banner weighted.sav --weight final_weight --by tv --format json").rows
    assert [row["se"] for row in again] == pytest.approx([row["se"] for row in rows])


def test_where_and_assign(poll, command):
    line = "banner poll.csv --weight wt --questions tv --by old --assign 'old = age >= 50' --where 'sex = 1'"
    rows = command(f"{line} --format json -o out.xlsx").rows
    men = poll[poll["sex"] == 1]
    assert [row["n"] for row in rows[:3]] == [len(men), (men["age"] < 50).sum(), (men["age"] >= 50).sum()]
    assert "Base: all respondents where sex = 1" in {cell.value for cell in cells("out.xlsx")}


def test_the_sets_of_an_spss_file_need_no_naming(poll):
    table = read_table("poll.sav")
    stored = {
        "type": "D",
        "is_dichotomy": True,
        "counted_value": 0,
        "label": "Not used",
        "variable_list": ["TV", "web"],
    }
    table.codebook.response_sets["media"] = stored
    tables = sy.Sample(poll).topline(codebook=questionnaires.stored_in(table, list(poll)))
    found = tables.to_polars().filter(question="media")
    assert found["estimate"].to_list() == pytest.approx([1 - poll["tv"].mean(), 1 - poll["web"].mean()])
    assert "tv" not in tables["question"] and tables.crosstabs[-1].text == "Not used"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o out.csv", "must end in .xlsx"),
        ("--nets Agree -o out.xlsx", "--nets 'q3:Agree=1,2'"),
        ("--sets news -o out.xlsx", "--sets 'news=tv,radio,web'"),
        ("--by why -o out.xlsx", "--in-full"),
        ("--by sx -o out.xlsx", "Did you mean 'sex'"),
        ("--codebook poll.csv -o out.xlsx", "variable"),
    ],
)
def test_a_fault_is_named_and_nothing_is_written(poll, command, flags, message):
    assert message in command(f"banner poll.sav --weight wt {flags}", fails=True)
    assert not list(Path().glob("out.*"))


def test_rules_of_confidentiality_are_not_bypassed(poll, command):
    Path("run.toml").write_text('format = 2\nsample = "poll.sav"\n[publication]\npublish = true\n')
    assert "do not protect" in command("banner run.toml --by sex", fails=True)


def test_the_input_is_spared(poll, command):
    pl.read_csv("poll.csv").write_excel("poll.xlsx")
    assert "is an input" in command("banner poll.xlsx -o poll.xlsx", fails=True)


@pytest.mark.skipif(not PEW.exists(), reason="the shared data are absent")
def test_a_real_poll(command, tmp_path):
    done = command(f"banner {PEW} --weight weight --by sex recage party -o {tmp_path}/pew.xlsx --format json")
    assert [round(100 * share) for share in total(done.rows, "q1").values()] == [45, 49, 6]
    texts = {cell.value for cell in cells(tmp_path / "pew.xlsx")}
    assert "Base: those who answered “Approve” or “Disapprove” at q1 (1,881 of 2,001)" in texts
    assert not {"psraid", "llweight", "cellweight", "weight"} & {row["question"] for row in done.rows}
