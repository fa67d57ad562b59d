"""The options that say how a file is read. Each field is both a key of [reading] and a flag."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from steelyard.recipes.sections import Section

# The options that say what cells mean, which hold for every file of units in a run.
MEANINGS = ("labelled_codes", "missing_numbers", "numeric_levels")


@dataclass(frozen=True, kw_only=True)
class Reading(Section):
    sheet: str | None = None
    "A workbook's sheet, by name or by number from 1."
    decimal: Literal[".", ","] | None = None
    "The decimal mark, if the file does not show it."
    encoding: str | None = None
    "A text file's encoding, if it is not recognised. 'western' allows only Unicode and Windows-1252."
    catalogue: Path | None = None
    "The .sas7bcat file with a SAS data set's value labels."
    header_rows: int | None = None
    "How many rows the header takes, if that is not recognised. The first has the names."
    labelled_codes: list[str] | None = None
    "What labelled codes among numbers are: missing or values, or one by one as in 99=missing age:97=values."
    missing_numbers: list[str] | None = None
    "More ways in which a missing number is written, such as None or 999."
    numeric_levels: bool = False
    "Take levels that are the same number, such as 1.1 and 1.10, as one."
