import datetime as dt

import numpy as np
import openpyxl
import polars as pl
import pyreadstat
import pytest

from steelyard import SteelyardError
from steelyard.io.formats import FORMATS, READ_ONLY
from steelyard.io.tables import read, read_table
from steelyard.io.writing import check_output, write_frame, write_table

WRITABLE = [suffix for suffix in FORMATS if suffix not in READ_ONLY]
WEIGHTS = np.array([0.1 + 0.2, 1e5 / 3, 0.0])


def weigh(source, name, **options):
    write_table(read_table(source), source.with_name(name), {"final": WEIGHTS}, **options)
    return source.with_name(name)


@pytest.mark.parametrize("target", WRITABLE)
@pytest.mark.parametrize("source", WRITABLE)
def test_values_survive_between_any_two_formats(tmp_path, source, target):
    frame = pl.DataFrame(
        {
            "zip": ["007", "010", None],
            "key": ["12345678901234567890", "1", "2"],
            "name": ["=1+1", 'é, "b"', "<r>&</r>"],
            "x": [1 / 7, None, -2.5e-12],
            "n": [1, 2, None],
        }
    )
    write_frame(frame, tmp_path / f"in{source}")
    back = read(weigh(tmp_path / f"in{source}", f"out{target}"))
    assert back.to_dicts() == frame.with_columns(final=WEIGHTS).to_dicts()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_text_file_keeps_its_cells_and_dialect(saved, encoding):
    rows = [";ort;x;x", "007; Köln ;1.000,50;NA", '008;"a;b";2,0;', "009;;3;1"]
    ends = ["final", "0,30000000000000004", "33333,333333333336", "0,0"]
    written = weigh(saved("\r\n".join(rows), encoding=encoding), "out.csv").read_bytes()
    assert written == "".join(f"{row};{end}\r\n" for row, end in zip(rows, ends)).encode(encoding)


def test_quoted_decimal_commas_are_continued(saved):
    assert read(weigh(saved('id,x\na,"0,5"\nb,2\nc,3\n'), "out.csv"))["final"].to_list() == list(WEIGHTS)


@pytest.fixture
def spss(tmp_path):
    days = [dt.date(1583, 1, 1), None, dt.date(2020, 2, 29)]
    pyreadstat.write_sav(
        pl.DataFrame({"sex": [1.0, 2, 9], "pay": [5.5, -1, 2500], "code": ["a", "b", "x"], "day": days}),
        tmp_path / "in.sav",
        file_label="Wave 1",
        note=["A note"],
        column_labels={"sex": "Sex of the respondent"},
        variable_value_labels={"sex": {1: "Male", 2: "Female", 9: "Refused"}, "code": {"a": "Ä", "b": "B"}},
        missing_ranges={"sex": [7, 8, 9], "pay": [{"lo": 2000, "hi": 3000}, -1], "code": ["x"]},
        variable_measure={"sex": "nominal"},
        variable_format={"pay": "DOLLAR9.2", "day": "EDATE10"},
    )
    return tmp_path / "in.sav"


def assert_same_file(reader, before, after, **options):
    (old, old_meta), (new, new_meta) = (
        reader(path, output_format="dict", **options) for path in (before, after)
    )
    assert {name: new[name] for name in old} == old
    for key in ("variable_value_labels", "missing_ranges", "missing_user_values", "file_label", "notes"):
        assert getattr(new_meta, key) == getattr(old_meta, key)
    for key in ("column_names_to_labels", "variable_measure"):
        assert getattr(old_meta, key).items() <= getattr(new_meta, key).items()
    for name, kind in old_meta.readstat_variable_types.items():
        assert (
            kind == "string"
            or new_meta.original_variable_types[name] == old_meta.original_variable_types[name]
        )


def test_spss_keeps_its_labels_missing_ranges_and_formats(spss):
    assert_same_file(pyreadstat.read_sav, spss, weigh(spss, "out.sav"), user_missing=True)


@pytest.mark.parametrize(
    "name", ["sample_missing.sav", "umlauts.sav", "sample.dta", "tagged-na-double.dta", "sample.xpt"]
)
def test_files_from_the_programs_themselves_come_back(shared, tmp_path, name):
    table = read_table(shared / "data" / "files" / name)
    write_table(table, tmp_path / name, {"final": np.ones(len(table))})
    reader = {"sav": pyreadstat.read_sav, "dta": pyreadstat.read_dta, "xpt": pyreadstat.read_xport}[name[-3:]]
    assert_same_file(reader, table.path, tmp_path / name, **({} if "xpt" in name else {"user_missing": True}))


@pytest.mark.parametrize("suffix", WRITABLE)
def test_other_formats_get_labels_and_never_missing_codes(spss, suffix):
    back = read(weigh(spss, f"out{suffix}"))
    assert back["sex", "pay", "code"].rows() == [
        ("Male", 5.5, "Ä"),
        ("Female", None, "B"),
        (None, None, None),
    ]
    assert back["day"].cast(pl.String).to_list() == ["1583-01-01", None, "2020-02-29"]


def test_a_workbook_keeps_each_cells_type_and_no_text_becomes_a_formula(workbook, tmp_path):
    rows = [("a", "b", "c"), (1.5, True, dt.datetime(2020, 1, 2)), ("007", False, None), ("n/a", None, None)]
    sheet = openpyxl.load_workbook(weigh(workbook(Data=rows), "out.xlsx"))["Data"]
    assert list(sheet.values) == [(*row, end) for row, end in zip(rows, ["final", *WEIGHTS])]
    write_frame(
        pl.DataFrame({"=A1": ["=1+1", "{=1}", "https://example.org"], "id": [2**60 + 1] * 3}),
        tmp_path / "b.xlsx",
    )
    sheet = openpyxl.load_workbook(tmp_path / "b.xlsx").active
    assert {(cell.data_type, cell.hyperlink) for row in sheet for cell in row} == {("s", None)}
    assert sheet["B2"].value == str(2**60 + 1)


def test_nothing_is_replaced_unasked(saved):
    path = saved("FINAL,x\n1,a\n2,b\n3,c\n")
    with pytest.raises(SteelyardError, match="already has the column 'FINAL'"):
        weigh(path, "out.csv")
    with pytest.raises(SteelyardError, match="is an input"):
        check_output(read_table(path), path, ["new"])
    assert read(weigh(path, path.name, overwrite=True)).rows() == list(zip(WEIGHTS, "abc"))
    with pytest.raises(SteelyardError, match="would lose"):
        weigh(saved("Title\na,b\n1,2\n3,4\n5,6\n"), path.name, overwrite=True)


def test_what_a_format_cannot_hold_is_refused(saved, tmp_path):
    path = saved("net pay,x\n1,a\n2,b\n3,c\n")
    for name, message in [("out.sav", "names 'net pay'"), ("out.sas7bdat", "must end in")]:
        with pytest.raises(SteelyardError, match=message):
            weigh(path, name)
    for frame, name, message in [
        (pl.DataFrame({"a": np.zeros(2**20)}), "out.xlsx", "a sheet holds"),
        (pl.DataFrame({"a": ["x" * 40_000]}), "out.xlsx", "32,767 characters"),
        (pl.DataFrame({"a": [[1]]}), "out.csv", "nested"),
    ]:
        with pytest.raises(SteelyardError, match=message):
            write_frame(frame, tmp_path / name)
    assert list(tmp_path.iterdir()) == [path]


def test_a_date_can_be_user_missing(tmp_path):
    path = tmp_path / "in.sav"
    pyreadstat.write_sav(
        pl.DataFrame({"day": [86400.0, 864000.0, None]}),
        path,
        variable_format={"day": "DATE11"},
        missing_ranges={"day": [86400.0]},
        variable_value_labels={"day": {86400.0: "unknown"}},
    )
    assert_same_file(pyreadstat.read_sav, path, weigh(path, "out.sav"), user_missing=True)
    for written in (path, weigh(path, "out.dta")):
        assert read(written)["day"].to_list() == [None, dt.date(1582, 10, 24), None]


def test_text_that_numbers_would_spoil_is_written_as_it_was(saved):
    text = 'tel,seat,q,modes,pay,x\n+4722334455,12E1,1.1,"1,2",$5,1.50\n+471,13E2,1.10,1,$6,NA\n+472,1,2,2,7,2e-3\n'
    columns = pl.read_parquet(weigh(saved(text), "out.parquet")).drop("final").rows()
    assert columns == [
        ("+4722334455", "12E1", "1.1", "1,2", "$5", 1.5),
        ("+471", "13E2", "1.10", "1", "$6", None),
        ("+472", "1", "2", "2", "7", 0.002),
    ]


def test_text_from_a_typed_format_is_no_formula_in_a_text_file(tmp_path):
    cells = ["=1+1", "@SUM(1)", "-2+cmd|x", "-5 to 0", "+47 22"]
    write_frame(pl.DataFrame({"=a": cells, "n": [-1] * 5}), tmp_path / "a.parquet")
    write_table(read_table(tmp_path / "a.parquet"), tmp_path / "a.csv", {})
    assert (
        tmp_path / "a.csv"
    ).read_text() == "'=a,n\n'=1+1,-1\n'@SUM(1),-1\n'-2+cmd|x,-1\n-5 to 0,-1\n+47 22,-1\n"
    assert read(tmp_path / "a.csv")["=a"].to_list() == cells
