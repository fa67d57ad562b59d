import csv
import io

import numpy as np
import pytest

from steelyard import SteelyardError, SteelyardWarning
from steelyard.io.tables import read, read_table

CLEAN = "id,region,w,y\n001,Zürich,10.5,3\n002,Genève,1200.25,\n003,Zürich,7,4\n004,Bern,2,\n"
ROWS = [
    ("001", "Zürich", 10.5, 3),
    ("002", "Genève", 1200.25, None),
    ("003", "Zürich", 7, 4),
    ("004", "Bern", 2, None),
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN,
    "semicolons": GERMAN,
    "thousands": GERMAN.replace("1200", "1.200"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Survey, wave 2\n\nExported 2024\n" + GERMAN,
    "padded title": "Survey,,,\nYear,2024,,\n,,,\n" + CLEAN,
    "excel hint": "sep=;\n" + GERMAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n") + ",,,\n , ,,\n",
    "spaces": CLEAN.replace(",", " , "),
    "quotes and spaces": "\n".join(" , ".join(f'"{c}"' for c in row.split(",")) for row in CLEAN.split()),
    "empty columns": "".join(f",{row},,\n" for row in CLEAN.split()),
    "closing separator": CLEAN.replace("\n", ",\n").replace("y,", "y"),
}


@pytest.mark.parametrize("columns", [[], ["w"], ["id", "region", "w"]])
@pytest.mark.parametrize("variant", VARIANTS)
def test_ordinary_files_give_the_clean_files_values(saved, variant, columns):
    frame = read(saved(VARIANTS[variant]), columns=columns)
    assert (frame.columns, frame.rows()) == (["id", "region", "w", "y"], ROWS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_usual_encodings(saved, encoding):
    assert read(saved(CLEAN, encoding=encoding), columns=["id"]).rows() == ROWS


def test_names_are_matched_loosely_and_come_as_typed(saved):
    path = saved(" Base  Weight ,REGION,x,X\n2,a,3,4\n")
    frame = read(path, columns=["region", "X"], numeric=["base weight"])
    assert frame.to_dicts() == [{"base weight": 2.0, "region": "a", "x": 3, "X": 4}]
    with pytest.raises(SteelyardError, match="Did you mean 'REGION'") as caught:
        read(path, columns=["regoin"])
    assert caught.value.column == "regoin"


def test_a_repeated_name_matters_only_when_it_is_used(saved):
    table = read_table(saved("a,b,a\n1,2,3\n"), columns=["b"])
    with pytest.raises(SteelyardError, match="columns 1, 3 are all named 'a'"):
        table.values("a")


def test_one_column_with_decimal_commas(saved):
    assert read(saved("x\n1,5\n2,5\n")).to_dict(as_series=False) == {"x": [1.5, 2.5]}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("005,Bern,1,5,3", "line 6: the header has 4 cells, but this row has 5"),
        ("005,2,3", "line 6: the header has 4 cells, but this row has 3"),
        ('005,Bern,2,"3\n006,Bern,2,3', "line 6: a quotation mark"),
        ("Total,,99,", "line 6 says 'Total'"),
    ],
)
def test_broken_rows_are_named(saved, row, message):
    with pytest.raises(SteelyardError, match=message):
        read(saved(CLEAN + row))


def test_lines_are_counted_past_titles_blanks_and_line_breaks(saved):
    with pytest.raises(SteelyardError, match="line 7, column 'x'"):
        read(saved('Title\n\nnote,x\n"two\nlines",1\n\nb,oops\nc,2\n'), numeric=["x"])


@pytest.mark.parametrize(
    "footer",
    ["Total,,1219.75,7", ",,1219.75,7", "\nSource: our survey", "TOTAL,,1219.75,\nProvisional figures,,,"],
)
def test_totals_and_notes_are_left_out_aloud(saved, footer):
    with pytest.warns(SteelyardWarning, match="left out the notes or totals"):
        assert read(saved(CLEAN + footer)).rows() == ROWS


@pytest.mark.parametrize("last", ["R3,,,", "\nR3,,,", ",,,refused", "R3,NA,,", "Total Oil,,5,"])
def test_a_sparse_last_row_of_data_is_kept(saved, last):
    assert len(read(saved("id,x,y,status\nR1,1,2,ok\nR2,3,4,ok\n" + last))) == 3


@pytest.mark.parametrize("seed", range(30))
def test_any_text_is_read_as_the_standard_library_wrote_it(saved, seed):
    rng = np.random.default_rng(seed)
    alphabet = list('ab,;"é \n'[: 5 + seed % 4])
    rows = [[str(row + 1), *("".join(rng.choice(alphabet, 4)) for _ in "ab")] for row in range(8)]
    text = io.StringIO()
    csv.writer(text, delimiter=",;"[seed // 4 % 2]).writerows([["id", "p", "q"], *rows])
    assert read_table(saved(text.getvalue()), columns=["id"]).data.rows() == list(map(tuple, rows))


def test_a_row_of_units_is_left_out_aloud(saved):
    with pytest.warns(SteelyardWarning, match="in line 2"):
        assert read(saved(CLEAN.replace("y\n", "y\n,-,(persons),[kg]\n"))).rows() == ROWS


@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_first_cell_is_not_taken_for_compression(saved, gap):
    assert read(saved(f"a,b\nx^2,1\n{gap}x^3,2\nx^4,5\n"))["b"].mean() == pytest.approx(8 / 3)


def test_a_quotation_mark_inside_a_bare_cell_is_text(saved):
    frame = read(saved('a,b,c\n5" nail,"x, ""y""",1\nsay "hi",,2\n"two\nlines",6",3\n'))
    assert frame.rows() == [('5" nail', 'x, "y"', 1), ('say "hi"', None, 2), ("two\nlines", '6"', 3)]
