import datetime as dt

import openpyxl
import pytest
from pytest import approx

from steelyard import SteelyardError, SteelyardWarning
from steelyard.io.tables import read, read_table
from steelyard.io.writing import write_table


@pytest.mark.parametrize(
    "cells",
    [
        [7, "7a", dt.datetime(2020, 1, 2), True, "true", dt.time(3, 4), dt.timedelta(hours=30)],
        [False, "no", dt.datetime(2020, 1, 2, 3, 4), dt.timedelta(days=70)],
        [dt.time(3, 4), dt.datetime(2020, 1, 2, 3, 4)],
    ],
)
def test_each_cell_of_a_mixed_column_keeps_its_type(workbook, tmp_path, cells):
    write_table(read_table(workbook(data=[["id", "x"], *enumerate(cells)])), tmp_path / "out.xlsx", {})
    written = [cell.value for cell in openpyxl.load_workbook(tmp_path / "out.xlsx").active["B"][1:]]
    assert [(type(value), value) for value in written] == [(type(value), value) for value in cells]


@pytest.mark.parametrize(
    ("cell", "message"), [("=1+1", "no saved value"), ("#SPILL!", "#SPILL!"), ("#REF!", "#REF!")]
)
def test_a_broken_cell_matters_only_in_a_column_in_use(workbook, estimated, cell, message):
    path = workbook(data=[[None, "y", "x", "z"], [None, 1, 5, "#N/A"], [None, 3, cell, 1]])
    book = openpyxl.load_workbook(path)
    book.active["C3"].data_type = "e" if cell[0] == "#" else "f"
    book.save(path)
    for role in ("mean", "proportion"):
        with pytest.raises(SteelyardError, match=f"cell C3 .*{message}"):
            estimated(path, f'{role} = "x"')
    assert estimated(path, 'mean = "y"') == approx([2])
    with pytest.warns(SteelyardWarning, match="cell C3"):
        assert read(path).rows() == [(1, "5", None), (3, cell, 1)]


@pytest.mark.parametrize("name", ["Bob's", "'22 wave'", 'The "main" one', "R&D <1>"])
def test_quotes_in_a_sheets_name(workbook, tmp_path, name):
    path = workbook(**{name: [["a", "b"], [1, 2]]})
    write_table(read_table(path, sheet=name), tmp_path / "out.xlsx", {})
    assert read(path).rows() == read(tmp_path / "out.xlsx").rows() == [(1, 2)]
