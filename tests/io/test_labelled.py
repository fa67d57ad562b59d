import datetime as dt
import os

import polars as pl
import pyreadstat
import pytest

from steelyard import SteelyardError, SteelyardWarning
from steelyard.io.tables import read, read_table
from steelyard.io.writing import write_frame, write_table

NEW_YEAR = (dt.date(2025, 1, 1) - dt.date(1582, 10, 14)).total_seconds()  # as SPSS counts


@pytest.mark.parametrize(
    ("suffix", "form", "count", "text"),
    [
        ("sav", "TIME8", 108_000, "30:00:00"),
        ("sav", "DTIME11", -90.5, "-00:01:30.500"),
        ("sav", "TIME12.3", 70_748.748, "19:39:08.748"),
        ("sav", "TIME12.3", 1.001, "00:00:01.001"),
        ("sav", "DATETIME23.3", NEW_YEAR + 70_748.748, "2025-01-01T19:39:08.748000"),
        ("sav", "MOYR8", NEW_YEAR, "2025-01"),
        ("sav", "QYR8", NEW_YEAR, "2025-Q1"),
        ("sav", "WKYR10", NEW_YEAR + 7 * 86_400, "2025-W02"),
        ("dta", "%tm", 780, "2025-01"),
        ("dta", "%tmCCYY-NN", -1, "1959-12"),
        ("dta", "%tq", 261, "2025-Q2"),
        ("dta", "%tw", 3381, "2025-W02"),
        ("dta", "%th", 131, "2025-H2"),
        ("dta", "%tdDD/NN/CCYY", 23_742, "2025-01-01"),
        ("xpt", "TIME8.", 108_000, "30:00:00"),
        ("xpt", "MONYY7.", 23_742, "2025-01"),
    ],
)
def test_times_and_periods_are_written_as_they_are_shown(tmp_path, suffix, form, count, text):
    path = tmp_path / f"in.{suffix}"
    writer = getattr(pyreadstat, "write_" + suffix.replace("xpt", "xport"))
    writer(pl.DataFrame({"t": [float(count), None], "y": [1, 2]}), path, variable_format={"t": form})
    write_table(read_table(path), tmp_path / "out.csv", {})
    assert (tmp_path / "out.csv").read_text() == f"t,y\n{text},1\n,2\n"


def test_targets_give_a_month_by_name_or_by_count(tmp_path, saved, estimated):
    frame = pl.DataFrame({"m": [780, 780, 781, 781], "y": [1, 1, 2, 2]})
    pyreadstat.write_dta(frame, tmp_path / "a.dta", variable_format={"m": "%tm"})
    for first, second in [(780, 781), ("2025-01", "2025-02")]:
        saved(f"variable,level,total\nm,{first},10\nm,{second},20\n", "t.csv")
        assert estimated(tmp_path / "a.dta", 'total = "y"', calibration='targets = "t.csv"') == pytest.approx(
            [50]
        )


def test_what_stata_cannot_hold(tmp_path):
    pyreadstat.write_sav(
        pl.DataFrame({"text": ["x" * 3000, "?"], "code": [1, 9_999_999_999]}),
        tmp_path / "in.sav",
        column_labels={"text": "q" * 120},
        missing_ranges={"text": ["?"]},
        variable_value_labels={"code": {1: "Yes", 9_999_999_999: "Refused"}},
    )
    with pytest.warns(SteelyardWarning, match="cut the labels of 'text'"):
        write_table(read_table(tmp_path / "in.sav"), tmp_path / "out.dta", {})
    assert read(tmp_path / "out.dta").rows() == [("x" * 3000, "Yes"), (None, "Refused")]
    assert read_table(tmp_path / "out.dta").codebook.column_labels == {"text": "q" * 80}
    with pytest.raises(SteelyardError, match="column 'x' has a number"):
        write_frame(pl.DataFrame({"x": [1e308]}), tmp_path / "out.dta")


@pytest.mark.parametrize("cut", [7, 80, 4000])
@pytest.mark.parametrize(
    ("suffix", "writer"), [("xpt", "write_xport"), ("sav", "write_sav"), ("zsav", "write_sav")]
)
def test_a_write_that_is_cut_short_leaves_the_old_file(saved, monkeypatch, suffix, writer, cut):
    whole = getattr(pyreadstat, writer)

    def short(frame, path, **options):
        whole(frame, path, **options)
        os.truncate(path, os.path.getsize(path) - cut)

    monkeypatch.setattr(pyreadstat, writer, short)
    path = saved("old", f"out.{suffix}")
    with pytest.raises(SteelyardError, match="disk has room"):
        write_frame(pl.DataFrame({"a": [row**0.5 for row in range(1000)]}), path)
    assert path.read_text() == "old"
