"""One table as it may be published: rounded, flagged, and with nothing left of what is withheld."""

import math
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from steelyard.numerics.core.arrays import Floats, chunks
from steelyard.survey.data.table import Table
from steelyard.survey.data.wording import for_readers
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.publication.disclosure import Withheld
from steelyard.survey.publication.quality import UNRELIABLE

CONFIDENTIAL = "x"
# One mark and one wording for every reason, since to know why a cell is withheld is to know something of it.
WITHHELD = "Withheld to keep respondents' answers confidential."
_COLUMNS = {"se": ["se"], "cv": ["cv"], "interval": ["lower", "upper"], "p": ["p_value"], "n": ["n"]}
_SE_DIGITS, _EXACT_DIGITS, _MOST_DECIMALS = 2, 4, 12
OWN_DECIMALS = {"cv": 3, "p_value": 3, "n": 0}


def unit_of(table: Estimates) -> str:
    """Shares and relative changes are percentages, and their differences and changes are in points."""
    found = re.match(r"((?:difference|change) in )*(proportion$|poverty$|share$|relative change)", table.kind)
    return "" if found is None else " points" if found[1] else "%"


class Published(Table):
    """The labels, the estimate, the figures that were asked for, a `flag` and a `note`.

    `marks` gives, for each row, its flags with their meanings. `decimals` is the rounding of each row, of a share
    once it is out of 100. `orders` lists each domain column's levels in their order.
    """

    def __init__(
        self,
        table: Estimates,
        withheld: Withheld,
        flags: list[dict[str, str]],
        show: Sequence[str],
        decimals: int | None,
    ) -> None:
        show = [name for name in show if _COLUMNS[name][0] in table.columns]
        self.kind, self.title, self.by, self.confidence = table.kind, table.title, table.by, table.confidence
        self.condition, self.unit, self.show = table.condition, unit_of(table), list(show)
        self.keys = list(takewhile(lambda name: name != "estimate", table.columns))
        frame = table.basis.request.pipeline.frame
        self.orders = [frame.coded(name).levels for name in self.by]
        self.marks = [{CONFIDENTIAL: WITHHELD} if out else own for out, own in zip(withheld.estimate, flags)]
        absent = withheld.estimate | [UNRELIABLE in marks for marks in self.marks]
        self.without_error = withheld.error & ~absent
        figures: dict[str, Floats] = {
            name: np.where(absent | (withheld.error & (name not in ("estimate", "n"))), np.nan, table[name])
            for name in ("estimate", "se", "cv", "lower", "upper", "p_value", "n")
            if name in table.columns
        }
        scale, self.decimals = 100 if self.unit else 1, np.zeros(len(table), int)
        for rows in chunks(len(table), len(table.levels)):  # those of one subject
            chosen = 1 if self.unit else _decimals(figures["estimate"][rows], figures["se"][rows])
            self.decimals[rows] = chosen if decimals is None else decimals
        places = (self.decimals + round(math.log10(scale))).tolist()
        columns: dict[str, Any] = {name: table[name] for name in self.keys}
        for name in ("estimate", *(name for each in show for name in _COLUMNS[each])):
            own = [OWN_DECIMALS[name]] * len(table) if name in OWN_DECIMALS else places
            columns[name] = (
                np.array(list(map(round, figures[name].tolist(), own, strict=True))) + 0.0
            )  # not -0
        notes = [note and for_readers(note) for note in table["note"]]
        self.remarks = [None if out else note for out, note in zip(absent | withheld.error, notes)]
        for row in np.flatnonzero(self.without_error).tolist() if set(show) - {"n"} else ():
            self.remarks[row] = "Its error is withheld to keep respondents' answers confidential."
        flag, note = (f"{'_' * (name in columns)}{name}" for name in ("flag", "note"))
        columns[flag] = ["".join(marks) or None for marks in self.marks]
        columns[note] = [
            " ".join(filter(None, [*marks.values(), remark])) or None
            for marks, remark in zip(self.marks, self.remarks)
        ]
        super().__init__(columns)


def _decimals(estimate: Floats, se: Floats) -> int:
    """Enough for two digits of most standard errors. It rests only on the figures that are shown."""
    estimate = np.abs(estimate[np.isfinite(estimate)])
    if (estimate == np.rint(estimate)).all() and not (se % 1 > 0).any():
        return 0
    errors = se[se > 1e-9 * estimate.max(initial=0)]
    sizes, digits = (errors, _SE_DIGITS) if errors.size else (estimate[estimate > 0], _EXACT_DIGITS)
    if not sizes.size:
        return 0
    return min(max(digits - 1 - math.floor(math.log10(np.quantile(sizes, 0.25))), 0), _MOST_DECIMALS)
