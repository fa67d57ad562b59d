"""Numbers as people type them: 1234.5, 1.234,5, 1 234, 12%, $5, (5).

A column has one decimal mark. Most cells can be read with only one of the two marks, and so are
evidence for it. A cell such as 1,234 can be read with both, and has to wait for that evidence.
"""

import polars as pl

MARKS = (".", ",")
# Missing in any column. "NA", "None" and "-" can be real answers, so they are missing only among numbers.
NO_TEXT = ["", "#N/A", "<NA>", "NaN", "nan", "NULL", "\\N"]
NO_NUMBER = [*map(str.lower, NO_TEXT), "na", "n/a", "n.a.", "none", "#null!", ".", "..", "-", "--", "–", "—"]
EXACT_DIGITS = 15


def stripped(cells: pl.Series) -> pl.Series:
    """Text without stray spaces, and null where there is none."""
    text = cells.str.strip_chars().str.strip_chars("\u200b\ufeff").str.normalize("NFC")
    return text.set(text.is_in(NO_TEXT), None)


def figures(cells: pl.Series) -> pl.Series:
    """Stripped text, with null for each spelling of a missing number."""
    if cells.cast(pl.Float64, strict=False).is_finite().sum() == cells.count():
        return cells
    text = stripped(cells)
    return text.set(text.str.to_lowercase().is_in(NO_NUMBER), None)


def parse(text: pl.Series, mark: str) -> pl.Series:
    """Read stripped text with the given decimal mark; null where a cell is no finite number."""
    pointed = text if mark == "." else text.str.replace(",", ".", literal=True)
    plain = pointed.cast(pl.Float64, strict=False)
    if plain.null_count() > text.null_count() or (mark == "," and _holds(text, ".")):
        plain = _parse_dressed(text, mark)
    return plain.set(~plain.is_finite(), None)


def _parse_dressed(text: pl.Series, mark: str) -> pl.Series:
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
        # The first rows rule most readings out, at next to no cost.
        if _unread(text.head(200), parse(text.head(200), mark)).any():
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
    if not all(part.str.contains("(?i)^(true|false)$").all() for part in (text.head(200), text)):
        return None
    return text.str.to_lowercase() == "true" if text.count() else None


def holds_codes(text: pl.Series) -> bool:
    """Whether numbers would spoil the column: it has leading zeros, or more digits than a float keeps."""
    return bool(text.str.contains(rf"^(?:0\d|[+-]?\d{{{EXACT_DIGITS + 1},}}$)").any())


def narrowed(values: pl.Series) -> pl.Series:
    """Floats as integers, if they are all whole."""
    whole = (values == values.round()) & (values.abs() < 10**EXACT_DIGITS)
    return values.cast(pl.Int64) if whole.all() else values


def as_text(values: pl.Series) -> pl.Series:
    """Values as a person would type them: 1 for 1.0, and every digit of 0.1 + 0.2."""
    text = values.cast(pl.String)
    return text.str.strip_suffix(".0") if values.dtype.is_float() else text
