import pytest


@pytest.fixture
def saved(tmp_path):
    """Save text under a name, and give its path."""

    def save(text, name="sample.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.fixture
def workbook(tmp_path):
    """Save sheets of rows with another library than the one under test, and give the path."""

    def save(**sheets):
        import openpyxl

        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "sample.xlsx")
        return tmp_path / "sample.xlsx"

    return save
