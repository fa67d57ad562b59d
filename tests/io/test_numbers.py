import numpy as np
import polars as pl
import pytest

from steelyard import SteelyardError
from steelyard.io import numbers
from steelyard.io.tables import read


def column(saved, cells, separator=";", **options):
    rows = "".join(f'r{row}{separator}"{cell}"\n' for row, cell in enumerate(cells))
    return read(saved(f"id{separator}x\n{rows}"), **options)["x"].to_list()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", "1.234,5", "2.000"], [1.5, 1234.5, 2000]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1,234", "0,123"], [1.234, 0.123]),
        (["1 234,5", "1\u00a0000", "2\u202f000"], [1234.5, 1000, 2000]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["7%", "12,5 %"], [0.07, 0.125]),
        (["$1,200.50", "(3)", "−4", "-$5", "+6", "7 €", "8-"], [1200.5, -3, -4, -5, 6, 7, -8]),
        (["1,5E+03", ",5", " 2 "], [1500, 0.5, 2]),
        (["1", "NA", "n/a", ".", "-", "NaN", "#N/A", "", "null"], [1] + [None] * 8),
        (["TRUE", "false", "NA"], [1, 0, None]),
    ],
)
def test_spellings_of_numbers(saved, cells, values):
    assert column(saved, cells, numeric=["x"]) == values
    assert column(saved, cells) == values


@pytest.mark.parametrize("mark", numbers.MARKS)
@pytest.mark.parametrize("group", ["", " ", "'", "other"])
def test_any_formatted_number_reads_as_its_plain_spelling(mark, group):
    rng = np.random.default_rng(0)
    spelled = [f"{x:,.{rng.integers(7)}f}" for x in rng.normal(size=500) * 10.0 ** rng.integers(-2, 10, 500)]
    swap = str.maketrans({".": mark, ",": ".,".replace(mark, "") if group == "other" else group})
    found = numbers.readings(pl.Series([text.translate(swap) for text in spelled]))
    assert list(found) == [mark]
    assert found[mark].to_list() == [float(text.replace(",", "")) for text in spelled]


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_an_ambiguous_number_is_named_and_never_guessed(saved, cell, separator):
    with pytest.raises(SteelyardError, match=f"line 3, column 'x': '{cell}' could be") as caught:
        column(saved, ["7", cell], separator)
    assert (caught.value.column, caught.value.option) == ("x", "decimal")
    assert column(saved, ["7", cell], separator, decimal=cell[1]) == [7, 1.234]
    assert column(saved, ["7", cell], separator, decimal=".,".replace(cell[1], "")) == [7, 1234]


def test_the_rest_of_the_file_settles_a_column(saved):
    assert read(saved("x;y\n1.234;2,5\n")).row(0) == (1234, 2.5)
    assert read(saved('x,y\n"1,234",2.5\n')).row(0) == (1234, 2.5)
    assert read(saved("x,y\n1.234,2\n")).row(0) == (1.234, 2)
    with pytest.raises(SteelyardError, match="could be"):
        read(saved('x,ticked\n1.234,"1,2"\n'))


@pytest.mark.parametrize("cell", ["abc", "inf", "1e999", "1,2,3", "12 3", "<5", "2020-01-02"])
def test_a_cell_that_is_no_number_is_named(saved, cell):
    with pytest.raises(SteelyardError, match=f"line 3, column 'x': '{cell}' is not a number"):
        column(saved, ["1", cell, "2"], numeric=["x"])


def test_two_decimal_marks_are_refused(saved):
    with pytest.raises(SteelyardError, match=r"line 4.*'3,5' does not have the decimal mark"):
        column(saved, ["1.5", "2.5", "3,5"], numeric=["x"])
    with pytest.raises(SteelyardError, match=r'line 2.*decimal=","'):
        column(saved, ["1.5"], numeric=["x"], decimal=",")


@pytest.mark.parametrize("cells", [["007", "7"], ["12345678901234567", "1"], ["NA", "EU"], ["None", "None"]])
def test_codes_and_words_stay_text(saved, cells):
    assert column(saved, cells) == cells
