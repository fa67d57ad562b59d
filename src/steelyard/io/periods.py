"""Times, durations and calendar periods, which SPSS, Stata and SAS store as counts with a display format."""

import datetime as dt
import re
from collections.abc import Iterable
from contextlib import suppress

import polars as pl

from steelyard.io import numbers

DAY = 86_400  # seconds
_SPSS_START = dt.datetime(1582, 10, 14)
_START = dt.datetime(1960, 1, 1)  # of Stata and SAS
_STATA_PERIODS = {"m": (12, "{}-{:02}"), "q": (4, "{}-Q{}"), "w": (52, "{}-W{:02}"), "h": (2, "{}-H{}")}
# The formats that pyreadstat leaves as counts: a pattern, the seconds in one count, and what is shown.
_FORMATS: dict[str, list[tuple[str, float, str]]] = {
    "SPSS": [("MOYR", 1, "month"), ("QYR", 1, "quarter"), ("WKYR", 1, "week"), ("MTIME", 1, "duration")],
    "Stata": [("%-?t?d", DAY, "day"), ("%-?t[cC]", 0.001, "moment")],
    "SAS": [
        (r"(MONYY|YYMON|(MMYY|YYMM)[CDNPS]?)\d*\.?$", DAY, "month"),
        ("YYQ", DAY, "quarter"),
        ("DDMMYY|MMDDYY|YYMMDD|WORDDAT|WEEKDAT", DAY, "day"),
        (r"(MMSS|HOUR)[\d.]*$", 1, "duration"),
    ],
}


def restored(cells: pl.Series, counts: pl.Series, kind: str) -> pl.Series:
    """What pyreadstat made of `counts`, without its wrapping at 24 hours and its rounding down."""
    if cells.dtype == pl.Datetime:
        return cells.dt.round("10us")  # the seconds since 1582 are exact to 2 microseconds in a float
    if cells.dtype != pl.Time:
        return cells
    spans = _durations(counts / 1000 if kind == "Stata" else counts)
    moments = spans + _START
    if (moments.dt.date() == _START.date()).all():
        return moments.dt.time()
    return moments if kind == "Stata" else spans  # Stata has no durations, only moments shown in part


def _durations(seconds: pl.Series) -> pl.Series:
    return (seconds.fill_nan(None) * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))


def names(counts: pl.Series, display_format: str, kind: str) -> dict[float, str]:
    """The name of each count, such as 2025-01 for Stata's month 780. Empty for a format of plain numbers."""
    if kind == "Stata" and (found := re.match("%-?t([mqwh])", display_format)):
        per_year, pattern = _STATA_PERIODS[found[1]]
        split = {count: divmod(int(count // 1), per_year) for count in counts.drop_nulls().unique()}
        return {
            count: pattern.format(_START.year + years, part + 1) for count, (years, part) in split.items()
        }
    for pattern, seconds, shown in _FORMATS[kind.removesuffix(" transport")]:
        if re.match(pattern, display_format):
            distinct = counts.drop_nulls().unique()
            spans = _durations(distinct.cast(pl.Float64) * seconds)
            if shown == "duration":
                return dict(zip(distinct, numbers.as_text(spans)))
            return _dated(zip(distinct, spans), _SPSS_START if kind == "SPSS" else _START, shown)
    return {}


def _dated(spans: Iterable[tuple[float, dt.timedelta]], start: dt.datetime, shown: str) -> dict[float, str]:
    named = {}
    for count, span in spans:
        with suppress(OverflowError, TypeError):  # a count beyond the calendar keeps its number
            moment = start + span
            named[count] = {
                "moment": str(moment),
                "day": str(moment.date()),
                "week": f"{moment.year}-W{(moment.timetuple().tm_yday + 6) // 7:02}",  # from 1 January
                "month": f"{moment.year}-{moment.month:02}",
                "quarter": f"{moment.year}-Q{(moment.month + 2) // 3}",
            }[shown]
    return named
