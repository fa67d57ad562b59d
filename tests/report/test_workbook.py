import zipfile

import openpyxl
import pytest

from steelyard import SteelyardError
from steelyard.report import workbook
from steelyard.report.workbook import Block, Cell, Sheet


def written(tmp_path, *sheets, **options):
    workbook.write(tmp_path / "t.xlsx", sheets, **({"title": "Tables"} | options))
    return openpyxl.load_workbook(tmp_path / "t.xlsx")


def test_a_grid_has_its_title_header_formats_and_notes(tmp_path):
    header = [["", Cell("Sex", span=2)], ["Region", "F", "M"]]
    rows = [["Towns"], ["North", Cell(0.25, "0.0%"), float("nan")], ["South", Cell(1e12, "#,##0"), "x"]]
    book = written(
        tmp_path, Sheet("One", [Block("Smokers", header, rows, notes=["x Withheld."])]), notes=["N"]
    )
    sheet = book["One"]
    assert [row[:3] for row in sheet.values if any(row)] == [
        ("Smokers", None, None),
        (None, "Sex", None),
        ("Region", "F", "M"),
        ("Towns", None, None),
        ("North", 0.25, None),
        ("South", 1e12, "x"),
        ("x Withheld.", None, None),
    ]
    assert (sheet["B5"].number_format, sheet.freeze_panes, sheet.print_title_rows) == ("0.0%", "A4", "$2:$3")
    assert "B2:C2" in sheet.merged_cells
    assert sheet.column_dimensions["B"].width > len("1,000,000,000,000")
    contents = book["Contents"]
    assert [row for row in contents.values if any(row)] == [("Tables", None), ("One", "Smokers"), ("N", None)]
    assert contents["A3"].hyperlink.location == "'One'!A1"


@pytest.mark.parametrize("text", ["=1+1", "{=A1}", "http://example.org", "<r>x</r>", "007", "@a", "&P"])
def test_text_stays_text(tmp_path, text):
    block = Block(text, [[text, Cell(text, span=2)]], [[text], [text, text, 1]], notes=[text], subtitle=text)
    book = written(tmp_path, Sheet("S", [block]), title=text, notes=[text])
    cells = [cell for sheet in book for row in sheet for cell in row if cell.value not in (None, 1, "S")]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s")] * 11
    with zipfile.ZipFile(tmp_path / "t.xlsx") as file:
        assert not any(b"<f" in file.read(name) for name in file.namelist() if "worksheets/" in name)
        assert not any(b"External" in file.read(name) for name in file.namelist())


def test_sheets_get_names_that_excel_allows(tmp_path):
    names = ["a/b", "A_B", "contents", "History", "", "x" * 40, "x" * 41, "it's"]
    book = written(tmp_path, *(Sheet(name, [Block("T", [], [["a", 1]])]) for name in names))
    assert book.sheetnames[1:6] == ["a_b", "A_B (2)", "contents (2)", "History (2)", "Sheet"]
    assert book.sheetnames[6:8] == ["x" * 31, "x" * 27 + " (2)"]
    assert book["Contents"]["A10"].hyperlink.location == "'it''s'!A1"


def test_a_failure_leaves_the_old_file(tmp_path):
    (tmp_path / "t.xlsx").write_text("old")
    with pytest.raises(TypeError):
        written(tmp_path, Sheet("S", [Block("T", [], [["a", object()]])]))
    with pytest.raises(SteelyardError, match="a sheet holds"):
        written(tmp_path, Sheet("S", [Block("T", [], [[1] * 20_000])]))
    with pytest.raises(SteelyardError, match=r"must end in \.xlsx"):
        workbook.write(tmp_path / "t.csv", [], title="T")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
