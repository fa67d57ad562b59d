from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout. It has other licences and is not distributed."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return folder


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


@pytest.fixture
def estimated(tmp_path):
    """Run a recipe on a file, with the keys of its sections as TOML, and give the first estimates."""

    def run(path, estimates, **sections):
        from steelyard import Recipe

        text = f'format = 2\nsample = "{path.name}"\n[[estimates]]\n{estimates}\n'
        text += "".join(f"[{name}]\n{keys}\n" for name, keys in sections.items())
        (tmp_path / "run.toml").write_text(text, encoding="utf-8")
        return np.atleast_1d(Recipe.load(tmp_path / "run.toml").run().estimates[0].estimate).tolist()

    return run
