"""The rows that say Total in a published table, and only add up other rows."""

import math
import re

from steelyard.io.layout import TOTAL
from steelyard.recipes.target_rows import TargetRow

_SUM = re.compile(
    rf"{TOTAL.pattern}|(total|all)[ ,]+(population|persons|people|adults|households|ages)\s*:?", re.IGNORECASE
)


def is_sum(rows: list[TargetRow], place: int) -> bool:
    """Whether a row says Total and only adds up others: the rest of its margin, or all the rows above."""
    row = rows[place]
    if row.kind not in ("count", "total", "group total"):
        return False
    names = row.level if isinstance(row.level, tuple) else (row.level or row.variable,)
    if not any(map(_SUM.fullmatch, names)):
        return False
    others = rows[:place] + rows[place + 1 :]
    if row.level:
        margin = [other for other in others if _is_part(other, row)]
        return len(margin) > 1 and math.isclose(sum(other.total for other in margin), row.total)
    above = rows[:place]
    if not any(other.kind == "count" for other in above):  # it heads the first margin
        first = next((other.variable for other in others if other.kind == "count"), None)
        above = [other for other in others if other.kind == "count" and other.variable == first]
        above = [other for other in above if not _SUM.fullmatch(str(other.level))]
    counted = sum(other.kind == "count" for other in above) > 1
    return counted and math.isclose(sum(other.total or 0 for other in above), row.total)


def _is_part(row: TargetRow, whole: TargetRow) -> bool:
    """Whether a row is among those that `whole` adds up, as F*old is for F*Total."""
    if (row.kind, row.variable, row.group) != (whole.kind, whole.variable, whole.group):
        return False
    pairs = zip(row.level, whole.level) if isinstance(row.level, tuple) else [(row.level, whole.level)]
    return all(not _SUM.fullmatch(part) and (part == name or _SUM.fullmatch(name)) for part, name in pairs)
