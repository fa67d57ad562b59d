"""Numbers as people type them: 1234.5, 1.234,5, 1 234, 12%, $5, (5).

A column has one decimal mark. Most cells can be read with only one of the two marks, and so are
evidence for it. A cell such as 1,234 can be read with both, and has to wait for that evidence.
"""

import polars as pl

MARKS = (".", ",")
# Missing in any column. "NA" and "-" can be real answers, so they are missing only among numbers.
# "None" is in neither list: among numbers it is as often the answer 0 as a gap.
NO_TEXT = ["", "#N/A", "<NA>", "NaN", "nan", "NULL", "\\N"]
NO_NUMBER = [*map(str.lower, NO_TEXT), "na", "n/a", "n.a.", "#null!", ".", "..", "-", "--", "–", "—"]
EXACT_DIGITS = 15  # a float keeps every whole number of this length
FIRST_ROWS = 200  # these rule most readings of a column out, at next to no cost
# Text that a spreadsheet would run. In a text file it gets an apostrophe before it, which reading takes off.
FORMULA = r"[=@].|[+-].*[(|!]"


def stripped(cells: pl.Series) -> pl.Series:
    """Text without stray spaces, and null where there is none."""
    text = cells.str.strip_chars()
    if (text.str.len_bytes() != text.str.len_chars()).any():  # beyond ASCII
        text = text.str.strip_chars("\u200b\ufeff").str.normalize("NFC")
    if text.str.starts_with("'").any():
        text = text.str.replace(f"^'({FORMULA})", "${1}")
    is_missing = text.is_in(NO_TEXT)
    return text.set(is_missing, None) if is_missing.any() else text


def plain(cells: pl.Series) -> pl.Series | None:
    """The column in one pass, if it is numbers as programs write them and can be nothing else."""
    first = cells.head(FIRST_ROWS)
    if first.cast(pl.Int64, strict=False).count() == first.count():
        kind: type[pl.DataType] = pl.Int64
    elif first.cast(pl.Float64, strict=False).count() == first.count() > parse(first, ",").count():
        kind = pl.Float64  # and some point cannot be a separator of thousands
    else:
        return None
    values = cells.cast(kind, strict=False)
    is_exact = values.is_between(-(10**EXACT_DIGITS), 10**EXACT_DIGITS, closed="none")
    if is_exact.sum() != cells.count() or holds_codes(cells.filter(cells.str.starts_with("0"))):
        return None
    return values


def figures(cells: pl.Series) -> pl.Series:
    """Stripped text, with null for each spelling of a missing number."""
    if cells.cast(pl.Float64, strict=False).is_finite().sum() == cells.count():
        return cells
    text = stripped(cells)
    return text.set(text.str.to_lowercase().is_in(NO_NUMBER), None)


def parse(text: pl.Series, mark: str) -> pl.Series:
    """Read stripped text with the given decimal mark; null where a cell is no finite number."""
    pointed = text if mark == "." else text.str.replace(",", ".", literal=True)
    values = pointed.cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count() or (mark == "," and _holds(text, ".")):
        values = _parse_dressed(text, mark)
    return values.set(~values.is_finite(), None)


def _parse_dressed(text: pl.Series, mark: str) -> pl.Series:
    """Numbers with a currency, a % or an accountant's minus, or grouped as 1,234,567 or India's 12,34,567."""
    group = rf"[{',' if mark == '.' else '.'}\s'’]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"
    number = rf"^[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+|\s*%)?$"
    text = (
        text.str.replace_all("[−–]", "-")
        .str.replace(r"\s*[$€£¥]\s*", "")
        .str.replace(r"^\((.*)\)$|^(.*\d)-$", "-${1}${2}")
    )
    digits = text.str.replace_all(group, "").str.replace_many([",", "%"], [".", "e-2"])
    return digits.cast(pl.Float64, strict=False).set(~text.str.contains(number), None)


def _holds(text: pl.Series, mark: str) -> bool:
    return bool(text.str.contains(mark, literal=True).any())


def readings(text: pl.Series) -> dict[str, pl.Series]:
    """The column under each decimal mark that can read all of it."""
    found = {}
    for mark in MARKS:
        if _unread(text.head(FIRST_ROWS), parse(text.head(FIRST_ROWS), mark)).any():
            continue
        values = parse(text, mark)
        if values.null_count() == text.null_count():
            found[mark] = values
    return found


def first_fault(text: pl.Series, marks: tuple[str, ...]) -> tuple[int, bool]:
    """The first row that the likeliest of `marks` cannot read, and whether some other mark can."""
    unread = {mark: _unread(text, parse(text, mark)) for mark in MARKS}
    hopeless = unread["."] & unread[","]
    if hopeless.any():
        return hopeless.arg_true()[0], False
    return min((unread[mark] for mark in marks), key=pl.Series.sum).arg_true()[0], True


def _unread(text: pl.Series, values: pl.Series) -> pl.Series:
    return values.is_null() & text.is_not_null()


def truth(text: pl.Series) -> pl.Series | None:
    """The column as booleans, if it holds only true and false."""
    if not all(part.str.contains("(?i)^(true|false)$").all() for part in (text.head(FIRST_ROWS), text)):
        return None
    return text.str.to_lowercase() == "true" if text.count() else None


def holds_codes(text: pl.Series) -> bool:
    """Whether numbers would spoil the column: it has leading zeros, or more digits than a float keeps."""
    return bool(text.str.contains(rf"^(?:0\d|[+-]?\d{{{EXACT_DIGITS + 1},}}$)").any())


def spelling_matters(cells: pl.Series, values: pl.Series) -> bool:
    """Whether cells are codes that their `values` would spoil: 1.1 beside 1.10, +4722334455, or 12E1."""
    # Each such case has a plus, an exponent or a closing 0, so only the values of those cells are looked at.
    is_suspect = cells.str.contains_any(["+", "e", "E", "0 "])
    if values.dtype.is_float():
        is_suspect |= cells.str.ends_with("0")
    if not is_suspect.any():
        return False
    spellings = stripped(cells.filter(values.is_in(values.filter(is_suspect).implode())).unique())
    if spellings.str.contains(r"^(?:\+\d{7,}|\d+E\d+)$").any():
        return True
    if (values == values.round()).all():  # programs write whole numbers both as 1 and as 1.0
        spellings = spellings.filter(~spellings.str.contains(r"[.,]0{1,2}$"))
    # Signs, units and separators of thousands belong to amounts.
    bare = spellings.filter(spellings.str.contains(r"^\d+(?:[.,]\d+|e\d+)?$")).unique()
    return bare.str.replace(",", ".").cast(pl.Float64).n_unique() < len(bare)


def are_bare(text: pl.Series) -> bool:
    """Whether the cells have nothing that a number would lose, such as a unit, brackets or a plus sign."""
    return bool(text.str.contains(r"^-?[\d.,]+(?:[eE][+-]?\d+)?$").all())


def may_be_codes(text: pl.Series) -> bool:
    """Whether the cells could all be ticked boxes such as 1,2 or numbers of sections such as 1.2."""
    return bool(text.str.contains(r"^[1-9]\d?(?:[.,][1-9]\d?)?$|^\d\d?$").all())


def are_ticks(cells: pl.Series) -> bool:
    """Whether the cells look just like ticked boxes: some single, and the others rising pairs such as 1,2."""
    if not _holds(cells, ",") or not may_be_codes(text := figures(cells)):
        return False
    boxes = [[int(box) for box in cell.replace(".", ",").split(",")] for cell in text.drop_nulls().unique()]
    return any(len(ticked) == 1 for ticked in boxes) and all(
        ticked == sorted(set(ticked)) for ticked in boxes
    )


def narrowed(values: pl.Series) -> pl.Series:
    """Floats as integers, if they are all whole."""
    whole = (values == values.round()) & (values.abs() < 10**EXACT_DIGITS)
    return values.cast(pl.Int64) if whole.all() else values


def as_text(values: pl.Series) -> pl.Series:
    """Values as a person would type them: 1 for 1.0, and every digit of 0.1 + 0.2."""
    if values.dtype == pl.Duration:
        return _clock(values)
    if values.dtype == pl.Time:
        return values.dt.to_string("%H:%M:%S%.f")
    text = values.cast(pl.String)
    return text.str.strip_suffix(".0") if values.dtype.is_float() else text


def _clock(durations: pl.Series) -> pl.Series:
    """Durations as 30:00:00, with hours that go on past a day."""
    span = pl.first().abs()
    hours = span.dt.total_hours()
    rest = (span - pl.duration(hours=hours, time_unit=durations.dtype.time_unit)).dt.total_nanoseconds()  # type: ignore[attr-defined]
    sign = pl.when(pl.first().to_physical() < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    text = sign + hours.cast(pl.String).str.zfill(2) + rest.cast(pl.Time).dt.to_string(":%M:%S%.f")
    return durations.to_frame().select(text.alias(durations.name)).to_series()
