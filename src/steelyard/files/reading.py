"""The options that say how a file is read. Each field is both a key of [reading] and a flag."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from steelyard.files.sections import Section


@dataclass(frozen=True, kw_only=True)
class Reading(Section):
    sheet: str | None = None
    "A workbook's sheet, by name or by number from 1."
    decimal: Literal[".", ","] | None = None
    "The decimal mark, if the file does not show it."
    encoding: str | None = None
    "For text that is not in UTF-8, UTF-16 or Windows-1252."
    catalogue: Path | None = None
    "The .sas7bcat file with a SAS data set's value labels."
