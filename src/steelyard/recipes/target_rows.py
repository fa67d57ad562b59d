"""The rows of a targets file, and their translation to and from `Targets`."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from steelyard.errors import SteelyardError
from steelyard.io import numbers
from steelyard.io.layout import name_key
from steelyard.recipes import target_bands
from steelyard.survey.data.targets import COVERS, Columns, Targets

CROSS = "*"
# The cells that each kind of row fills. The first four kinds need not be named, as their cells tell them apart.
CELLS = {
    "size": ("total",),
    "count": ("variable", "level", "total"),
    "total": ("variable", "total"),
    "group total": ("variable", "level", "total", "group"),
    "minimum": ("variable", "total"),
    "maximum": ("variable", "total"),
    "se": ("variable", "total"),
    "quantile": ("variable", "level", "total"),
    "shape": ("variable", "level", "total"),
    target_bands.COUNT: ("variable", "level", "total"),
    target_bands.TOTAL: ("variable", "level", "total"),
    "covers": ("level",),
    "rescale": ("level",),
}
SETTINGS: dict[str, dict[str, Any]] = {
    "covers": {name: name for name in COVERS},
    "rescale": {"yes": True, "no": False, "true": True, "false": False},
}


class TargetRow(NamedTuple):
    variable: Any = None
    level: Any = None
    total: Any = None
    group: Any = None
    kind: Any = None


def assemble(rows: list[TargetRow]) -> Targets:
    single: dict[str, dict] = defaultdict(dict)
    by_level: dict[str, dict] = defaultdict(dict)
    settings = {}
    for row in rows:
        if row.kind in SETTINGS:
            settings[row.kind] = SETTINGS[row.kind][name_key(row.level)]
        elif "level" in CELLS[row.kind]:
            key = (row.variable, row.group) if row.group else row.variable
            by_level[row.kind].setdefault(key, {})[row.level] = row.total
        else:
            single[row.kind][row.variable] = row.total
    low, high = single["minimum"], single["maximum"]
    band_counts, band_totals = by_level[target_bands.COUNT], by_level[target_bands.TOTAL]
    return Targets(
        size=single["size"].get(None),
        counts=by_level["count"],
        totals=single["total"],
        totals_by=by_level["group total"],
        ranges={name: (low.get(name, -math.inf), high.get(name, math.inf)) for name in low | high},
        standard_errors=single["se"],
        quantiles=by_level["quantile"],
        shape=by_level["shape"],
        bands={
            name: target_bands.bands_from(name, band_counts.get(name, {}), band_totals.get(name, {}))
            for name in band_counts | band_totals
        },
        **settings,
    )


def rows_of(targets: Targets) -> Iterator[TargetRow]:
    if targets.size is not None and not targets.may_be_percentages:
        yield TargetRow(total=targets.size)
    for name, margin in targets.counts.items():
        yield from (count_row(name, level)._replace(total=count) for level, count in margin.items())
    yield from (TargetRow(name, total=total) for name, total in targets.totals.items())
    yield from (TargetRow(name, total=se, kind="se") for name, se in targets.standard_errors.items())
    for (name, group), totals in targets.totals_by.items():
        yield from (TargetRow(name, _level(level), total, group) for level, total in totals.items())
    for name, ends in targets.ranges.items():
        yield from (
            TargetRow(name, total=end, kind=kind)
            for kind, end in zip(("minimum", "maximum"), ends)
            if math.isfinite(end)
        )
    if targets.covers:
        yield TargetRow(level=targets.covers, kind="covers")
    if targets.rescale:
        yield TargetRow(level="yes", kind="rescale")
    for kind, tables in [("quantile", targets.quantiles), ("shape", targets.shape)]:
        for name, points in tables.items():
            yield from (TargetRow(name, figure(point), total, kind=kind) for point, total in points.items())
    for name, bands in targets.bands.items():
        for kind, level, total in target_bands.figures_of(bands):
            yield TargetRow(name, level, total, kind=kind)


def count_row(name: Columns, level: Any) -> TargetRow:
    def join(parts: Iterable[str]) -> str:
        text = io.StringIO()
        csv.writer(text, delimiter=CROSS).writerow(parts)
        return text.getvalue().removesuffix("\r\n")

    if isinstance(name, str):
        return TargetRow(join([name]) if CROSS in name else name, _level(level))
    return TargetRow(join(name), join(map(_level, level))) if len(name) > 1 else count_row(name[0], level[0])


def _level(level: Any) -> str:
    text = str(level).removesuffix(".0") if isinstance(level, float) else str(level).strip()
    if level is None or text in numbers.NO_TEXT:
        raise SteelyardError(t"The level {level!r} would be read back as a blank cell. Give it another name.")
    return text


def figure(number: float) -> str:
    """Every digit of a number, with a closing 0 where 1.234 might be read as a thousand."""
    text = repr(float(number)).removesuffix(".0")
    return text + "0" if re.search(r"\.\d{3}$", text) else text
