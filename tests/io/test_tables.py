import datetime as dt

import polars as pl
import pyreadstat
import pytest

from steelyard import SteelyardError, SteelyardWarning
from steelyard.io import formats
from steelyard.io.tables import read, read_table
from steelyard.io.writing import write_table


@pytest.fixture
def files(shared):
    return shared / "data" / "files"


def test_spss_labels_and_user_missing_codes(files):
    frame = read(files / "sample_missing.sav")
    assert frame.shape == (7, 7)
    assert (frame["mynum"].count(), frame["mynum"].sum()) == (5, pytest.approx(0.9))
    assert frame["myord"].to_list() == ["low", "medium", "high", "low", "low", None, None]
    assert frame["mychar"][6] is None
    assert read(files / "umlauts.sav", numeric=["var1"])["var1"].to_list() == [1, 2, 1, 3]
    assert set("äüö") <= set("".join(read(files / "umlauts.sav")["var1"]))


def test_stata_and_sas_transport(files):
    stata = read(files / "sample.dta")
    assert stata.rows() == read(files / "sample_missing.sav").head(5).rows()
    assert stata["mydate"].min() == dt.date(1583, 1, 1)
    assert read(files / "sample.xpt").rows() == read(files / "sample.dta", numeric=["mylabl", "myord"]).rows()


@pytest.mark.parametrize("name", ["tagged-na-double.dta", "tagged-na.sas7bdat"])
def test_tagged_missings(files, name):
    assert read(files / name)["x"].to_list() == [1, 2, 3, 4, 5, None, None, None]


def test_sas_with_its_catalogue(files):
    frame = read(files / "hadley.sas7bdat", catalogue=files / "formats.sas7bcat")
    assert frame.shape == (8, 7)
    assert frame["gender"].to_list() == ["Female"] * 3 + [None] + ["Male"] * 4
    assert (set(frame["workshop"]), frame["q3"].null_count()) == ({"R", "SAS"}, 1)


def test_workbooks_from_excel(files):
    shapes = [read(files / "datasets.xlsx", sheet=sheet).shape for sheet in (None, "ChickWts", 3)]
    assert shapes == [(32, 11), (71, 2), (1000, 5)]
    for sheet in (1, 2):
        with pytest.warns(SteelyardWarning, match="row 16, 17, 18, 19"):
            frame = read(files / "deaths.xlsx", sheet=sheet)
        assert frame.height == 10
        assert frame.dtypes == [pl.String, pl.String, pl.Int64, pl.Boolean, pl.Date, pl.Date]


def test_a_sheet_is_found_by_its_columns_and_keeps_each_cells_type(workbook):
    rows = [["Title"], [], [None, "id", "w", "x"], [None, "007", 1 / 3, 1.234], [], [None, "8", 1e-12, "2,5"]]
    path = workbook(About=[["Read", "me"], ["a", "b"]], Data=rows)
    assert read(path, columns=["w"]).rows() == [("007", 1 / 3, 1.234), ("8", 1e-12, 2.5)]
    with pytest.raises(SteelyardError, match="Did you mean 'Data'"):
        read(path, sheet="Date")
    with pytest.raises(SteelyardError, match="sheet 'Data', row 7, column 'w': 'x'"):
        read(workbook(Data=[*rows, [None, "9", "x", 1]]), numeric=["w"])


def test_labels_name_levels_but_never_merge_them_or_hide_amounts(tmp_path):
    data = pl.DataFrame({"g": [1.0, 2, 3, 4], "income": [0.0, 10, 20, 30]})
    labels = {"g": {1: "North", 2: "Other", 3: "other"}, "income": {0: "none"}}
    pyreadstat.write_sav(data, tmp_path / "a.sav", variable_value_labels=labels)
    table = read_table(tmp_path / "a.sav")
    assert read(table.path).rows() == [("North", 0), ("Other (2)", 10), ("other (3)", 20), ("4", 30)]
    assert table.labels("G") == {"1": "North", "2": "Other (2)", "3": "other (3)"}


@pytest.mark.parametrize("content", ["", "a,b\n", "\0\1\2" * 99])
@pytest.mark.parametrize("suffix", [*formats.FORMATS, ".docx"])
def test_a_file_that_is_no_table_gets_a_message(saved, suffix, content):
    with pytest.raises(SteelyardError, match=f"bad{suffix}"):
        read(saved(content, f"bad{suffix}"))


@pytest.mark.parametrize("option", [{"sheet": 1}, {"catalogue": "a"}, {"decimal": ";"}, {"encoding": "x"}])
def test_options_that_cannot_be_honoured_are_refused(saved, option):
    with pytest.raises(SteelyardError, match=next(iter(option))):
        read(saved("a\n1\n"), **option)


def test_missing_and_oversized_files(saved, tmp_path, monkeypatch):
    with pytest.raises(SteelyardError, match="No such file"):
        read(tmp_path / "none.csv")
    monkeypatch.setattr(formats, "MAX_ROWS", 2)
    with pytest.raises(SteelyardError, match="3 rows, and the limit is 2"):
        read(saved("a\n1\n2\n3\n"))


def test_categories_stay_as_typed(saved):
    table = read_table(saved("rate;code\n10%;1.100\n 20%;1.200\n"))
    assert [*table.text("Rate"), *table.text("code")] == ["10%", "20%", "1.100", "1.200"]


@pytest.mark.parametrize(("version", "cut"), [(8, 7), (8, 80), (8, 1520), (5, 7), (5, 80)])
def test_a_transport_file_that_is_cut_short_is_refused(tmp_path, version, cut):

    path = tmp_path / "a.xpt"
    frame = pl.DataFrame({"a": [1.5] * 100, "b": [2.5] * 100, "c": ["abc"] * 100})
    pyreadstat.write_xport(frame, path, file_format_version=version)
    assert read(path).height == 100
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(SteelyardError, match="ends before its last row"):
        read(path)


def test_durations_of_over_a_day_survive(workbook, tmp_path):

    spans = [dt.timedelta(hours=30), dt.timedelta(hours=3), dt.timedelta(days=70)]
    path = workbook(calls=[["id", "took"], *enumerate(spans)])
    assert read(path)["took"].to_list() == spans
    write_table(read_table(path), tmp_path / "out.xlsx", {})
    assert read(tmp_path / "out.xlsx")["took"].to_list() == spans
