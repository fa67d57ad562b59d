import re
import zipfile

import numpy as np
import openpyxl
import polars as pl
import pytest

import steelyard as sy
from steelyard.cli import main

SECRET = 7_654_321


@pytest.fixture(scope="module")
def firms():
    """Region c has one large firm in industry p, and nobody in industry r."""
    rng = np.random.default_rng(2)
    cells = [(a, b) for a in "pqr" for b in "abc" if (a, b) not in [("p", "c"), ("r", "c")]]
    rows = [(a, b, float(rng.integers(1e6, 2e6)), 4.0) for a, b in cells for _ in range(40)]
    df = pl.DataFrame([*rows, ("p", "c", SECRET, 1.0)], ["industry", "region", "sales", "w"], orient="row")
    return df.with_columns(x=pl.col("sales"), exports=pl.Series(rng.choice(["no", "yes"], len(df))))


def grid(sheet):
    return [list(row) for row in sheet.values if any(cell is not None for cell in row)]


def test_a_two_way_table_has_its_margins_labels_marks_and_notes(firms, tmp_path):
    table = sy.Sample(firms, weight="w").total("sales", by=["industry", "region"], margins=True)
    options = {
        "labels": {"sales": "Turnover"},
        "footnotes": "Source: us.",
        "column_notes": {"region": "As of May."},
    }
    sy.publish(table, show=[], decimals=-3, caution_cv=np.inf, **options).save(tmp_path / "t.xlsx")
    rows = grid(openpyxl.load_workbook(tmp_path / "t.xlsx")["Table 1"])
    assert rows[0][0] == "Table 1. Total: Turnover, by industry and region"
    assert rows[2][:5] == ["industry", "a", "b", "c", "All"]
    assert [row[0] for row in rows[3:7]] == ["p", "q", "r", "All"]
    assert [row[3] for row in rows[3:6]] == ["x", "x", "–"]
    assert sum(row.count("x") for row in rows) == 4
    assert rows[6][4] == round(firms["sales"].dot(firms["w"]), -3)
    assert [row[0] for row in rows[7:]] == [
        "x  Withheld to keep respondents' answers confidential.",
        "–  No respondents.",
        "region: As of May.",
        "Source: us.",
    ]


def test_shares_are_numbers_with_their_flags_in_the_format(firms, tmp_path):
    table = sy.Sample(firms, weight="w").proportion("exports", by="industry")
    sy.publish(table, show=["interval", "n"], caution_n=81).save(tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx")["Table 1"]
    assert grid(sheet)[3] == ["industry", *["Estimate", "Lower", "Upper", "n"] * 2]
    assert [cell.value for cell in sheet[7][:5]] == [
        "r",
        *(round(table[name][2], 3) for name in ("estimate", "lower", "upper", "n")),
    ]
    assert (sheet["B6"].number_format, sheet["B7"].number_format) == ("#,##0.0%_*", '#,##0.0%"*"')


def test_no_output_of_the_command_holds_a_withheld_value(firms, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    firms.write_csv("firms.csv")
    flags = "--weight w --total sales --mean sales --quantile sales --by industry region --margins --winsorize sales"
    flags += (
        " --show se cv interval n --tables t.xlsx --report r.html --title T -o e.csv --save-recipe run.toml"
    )
    assert main(["estimate", "firms.csv", *flags.split()]) == 0
    said = capsys.readouterr()
    assert "withheld as sensitive" in said.err
    assert "No table shows n" in said.err
    with zipfile.ZipFile("t.xlsx") as book:
        texts = [book.read(name).decode() for name in book.namelist()]
    texts += [said.out, said.err, *((tmp_path / name).read_text() for name in ("r.html", "e.csv"))]
    whole = sy.Recipe.load("run.toml").run()
    secrets = {SECRET}
    for table, published in zip(whole.estimates, whole.publication.tables):
        hidden = np.array([flag == "x" for flag in published["flag"]])
        assert hidden.sum() == 4
        assert np.isnan(
            [published[name][hidden] for name in ("estimate", "se", "cv", "lower", "upper")]
        ).all()
        if table.kind == "quantile":  # any respondent's value may be a limit of another row
            continue
        secrets |= {
            round(value) for name in ("estimate", "se") for value in table[name][hidden] if value > 1e4
        }
    numbers = {
        round(float(found)) for text in texts for found in re.findall(r"\d+\.?\d*", text.replace(",", ""))
    }
    numbers |= set(pl.read_csv("e.csv")["estimate"].drop_nulls().round().cast(int))
    assert round(whole.estimates[0]["estimate"][-1]) in numbers
    assert secrets & numbers == set()
    page = (tmp_path / "r.html").read_text()
    assert not re.search('<svg|id="(influence|values|targets)"', page)
    assert main(["estimate", "run.toml", "--format", "json"]) == 0
    assert str(SECRET) not in capsys.readouterr().out


def test_a_weighting_recipe_keeps_its_rules_but_not_its_workbook(firms, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    firms.write_csv("firms.csv")
    flags = "--weight w --total sales --by industry region --tables t.xlsx -o out.csv --save-recipe run.toml"
    assert main(["weight", "firms.csv", *flags.split()]) == 0
    (tmp_path / "t.xlsx").unlink()
    assert main(["estimate", "run.toml"]) == 0
    assert f"{SECRET:,}" not in capsys.readouterr().out
    assert not (tmp_path / "t.xlsx").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tables t.csv", "must end in .xlsx"),
        ("--tables t.xlsx -o t.xlsx", "a name of its own"),
        ("--tables firms.xlsx", "is an input"),
        ("--tables t.xlsx --p-percent 0.1", "--p-percent has 0.1 for a percentage"),
        ("--tables t.xlsx --dominance 85 2", "--dominance is"),
        ("--tables t.xlsx --labels sale=Sales", "Did you mean 'sales'"),
    ],
)
def test_the_command_refuses_and_writes_nothing(firms, tmp_path, capsys, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    firms.write_excel("firms.xlsx")
    assert main(["estimate", "firms.xlsx", "--total", "sales", *flags.split()]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["firms.xlsx"]


def test_the_page_keeps_its_details_if_nothing_is_withheld_and_text_stays_text(firms):
    sample = sy.Sample(firms.with_columns(pl.col("industry").replace({"p": "<b>p"})), weight="w")
    tables = sy.publish(sample.mean("sales", by="industry", margins=True), footnotes="<script>")
    page = sample.report(estimates=tables, labels={"sales": "<i>S"})
    assert 'id="influence"' in page
    assert "Mean: &lt;i&gt;S, by industry" in page
    assert not re.search("<(b|i|script)>", page)
    assert f">{tables.tables[0]['estimate'][-1]:,.0f}<" in page


def test_a_wide_table_is_continued_on_the_page(firms):
    sample = sy.Sample(firms, weight="w")
    table = sample.total("sales", by=["industry", "region"], margins=True)
    page = sample.report(estimates=sy.publish(table, show=["se", "interval"]))
    assert page.count("Table 1. Continued") == 1
    assert page.count("Withheld to keep") == 1
