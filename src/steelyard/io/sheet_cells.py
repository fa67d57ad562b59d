"""What fastexcel does not tell of a workbook's cells: which are broken, and which are shown as percentages."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
lazy from xml.etree import ElementTree

lazy import openpyxl

# Starts the text of a broken cell on its way through fastexcel. No script uses this character.
BROKEN = "\ufdd0"
# These errors say that a value is undefined, so they are missing. The others say that a formula is broken.
_UNDEFINED = (b"#N/A", b"#DIV/0!", b"#NUM!", b"#NULL!", b"#VALUE!")
_FORMULA_OR_ERROR = re.compile(
    rb"<(?P<prefix>(?:\w+:)?)c(?P<attributes> [^>/]*)>\s*"
    rb"(?P<f><(?P=prefix)f\b[^>]*?(?:/>|>(?P<formula>[^<]*)</(?P=prefix)f>))?\s*"
    rb"(?:<(?P=prefix)v\s*/>|<(?P=prefix)v>(?P<value>#[^<]*|)</(?P=prefix)v>)?\s*</(?P=prefix)c>"
)
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:%s:1.0}%s"


def with_broken_cells_marked(path: Path) -> Path | bytes:
    """The workbook, with text for each formula that has no saved value and each error such as #SPILL!.

    fastexcel reads the first as blank, and gives up the whole sheet at the second.
    """
    with zipfile.ZipFile(path) as archive:
        marked = {}
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                xml = archive.read(name)
                may_have_one = any(sign in xml for sign in (b"<f>", b"<f ", b":f>", b'"e"'))
                if may_have_one and (changed := _FORMULA_OR_ERROR.sub(_marked, xml)) != xml:
                    marked[name] = changed
        if not marked:
            return path
        with zipfile.ZipFile(content := io.BytesIO(), "w") as copy:
            for name in archive.namelist():
                copy.writestr(name, marked.get(name) or archive.read(name))
    return content.getvalue()


def _marked(cell: re.Match[bytes]) -> bytes:
    prefix, attributes = cell["prefix"], cell["attributes"]
    # Excel saves #SPILL! and #CALC! as #VALUE! with a reference (vm) to the real error.
    if b't="e"' in attributes and cell["value"] and (cell["value"] not in _UNDEFINED or b"vm=" in attributes):
        text = cell["value"]
    elif (
        cell["f"]
        and not cell["value"]
        and not (b't="str"' in attributes and b"v" in cell[0][cell.end("f") - cell.start() :])
    ):
        text = b"=" + (cell["formula"] or b"")
    else:
        return cell[0]
    place = b"".join(re.findall(rb' r="\w+"', attributes))
    return b'<%bc%b t="str"><%bv>%b</%bv></%bc>' % (
        prefix,
        place,
        prefix,
        BROKEN.encode() + text,
        prefix,
        prefix,
    )


def percentage_rows(path: Path, sheet: str, column: int) -> set[int] | None:
    """The rows (from 1) in which a column (from 0) is shown as a percentage; None if the format hides that."""
    if path.suffix.lower() == ".ods":
        return set(_ods_percentage_rows(path, sheet, column))
    if path.suffix.lower() not in (".xlsx", ".xlsm") or not zipfile.is_zipfile(path):
        return None
    with path.open("rb") as file:
        page = openpyxl.load_workbook(file, read_only=True, data_only=True)[sheet]
        page.reset_dimensions()  # some programs state them wrongly
        cells = (cell for (cell,) in page.iter_rows(min_col=column + 1, max_col=column + 1))
        # A % that is quoted or escaped is only a letter, and does not multiply by 100.
        return {
            cell.row
            for cell in cells
            if cell.value is not None and "%" in re.sub(r'"[^"]*"|[\\_*].|\[[^]]*]', "", cell.number_format)
        }


def _ods_percentage_rows(path: Path, sheet: str, column: int) -> Iterator[int]:
    with zipfile.ZipFile(path) as archive:
        document = ElementTree.fromstring(archive.read("content.xml"))
    for page in document.iter(_ODS % ("table", "table")):
        if page.get(_ODS % ("table", "name")) != sheet:
            continue
        line = 1
        for row in page.iter(_ODS % ("table", "table-row")):
            repeats, place = int(row.get(_ODS % ("table", "number-rows-repeated"), 1)), 0
            for cell in row:
                place += int(cell.get(_ODS % ("table", "number-columns-repeated"), 1))
                if place > column:
                    if cell.get(_ODS % ("office", "value-type")) == "percentage":
                        yield from range(line, line + repeats)
                    break
            line += repeats
