"""SPSS, Stata and SAS files, with their labels and missing-value codes."""

import mmap
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
lazy import pyreadstat

from steelyard.errors import Message, SteelyardError, SteelyardWarning, listing
from steelyard.io import numbers, periods
from steelyard.io.codebook import Codebook
from steelyard.io.contents import DataFile
from steelyard.io.formats import check_size, columns_named, first_line, format_of, unreadable

# The names that each writable format allows: a pattern, and the most characters.
_NAMES = {
    "SPSS": (r"(?!(?i:all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with)$)(?:[^\W\d_]|@)[\w.@#$]*", 64),
    "Stata": (r"(?!(?:byte|double|float|if|in|int|long|using|with)$)[^\W\d]\w*", 32),
    "SAS transport": (r"[A-Za-z_][A-Za-z0-9_]*", 32),
}
# The longest label of a file, a variable and a value. Stata counts characters, and the others bytes.
_LABEL_LENGTHS = {"SPSS": (64, 256, 120), "Stata": (80, 80, 32_000), "SAS transport": (40, 256, 0)}
# Above these, Stata keeps its whole numbers and its floats for missing values.
_STATA_LARGEST_CODE = 2_147_483_620
_STATA_LARGEST = 8.988e307
# A SAS transport file's records, and where the one before the data states their number of rows.
_RECORD_BYTES = 80
_STATED_ROWS = slice(48, 63)


def read_labelled(path: Path, *, encoding: str | None, catalogue: Path | None) -> DataFile:
    """Read a statistical package's file. A SAS data set takes its value labels from `catalogue`."""
    kind = format_of(path)
    readers: dict[str, Any] = {
        "SPSS": pyreadstat.read_sav,
        "Stata": pyreadstat.read_dta,
        "SAS": pyreadstat.read_sas7bdat,
        "SAS transport": pyreadstat.read_xport,
    }
    options: dict[str, Any] = {"encoding": encoding and encoding.replace("_", "-"), "output_format": "dict"}
    source = path
    try:
        _, meta = readers[kind](path, metadataonly=True, **options)
        check_size(path, rows=meta.number_rows or 0, columns=meta.number_columns)
        keep_codes = {"user_missing": True} if kind in ("SPSS", "Stata") else {}
        columns, meta = readers[kind](path, **options, **keep_codes)
        if kind == "SAS transport" and _is_cut_short(path, meta, meta.number_rows):
            raise pyreadstat.ReadstatError("it ends before its last row")
        data, raw = {}, {}
        for name in meta.column_names:
            values = columns.pop(name)
            if name in meta.missing_user_values:
                raw[name] = pl.Series(name, values, dtype=pl.Object)
                values = [None if isinstance(value, str) else value for value in values]
            data[name] = _series(values, is_text=meta.readstat_variable_types[name] == "string")
        if dates := [name for name, cells in data.items() if cells.dtype.is_temporal() and name not in raw]:
            columns, stored = readers[kind](
                path, usecols=dates, disable_datetime_conversion=True, **options, **keep_codes
            )
            raw |= {name: pl.Series(name, columns[name], dtype=pl.Float64, strict=False) for name in dates}
            data |= {name: periods.restored(data[name], raw[name], kind).alias(name) for name in dates}
            meta.missing_ranges |= stored.missing_ranges
            meta.variable_value_labels |= stored.variable_value_labels
        value_labels = meta.variable_value_labels
        if catalogue:
            source = catalogue
            formats = pyreadstat.read_sas7bcat(catalogue, **options)[1].value_labels
            formats = {_format_name(name): labels for name, labels in formats.items()}
            used = {name: _format_name(form) for name, form in meta.variable_to_label.items()}
            value_labels = {name: formats[form] for name, form in used.items() if form in formats}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
        if source != path:
            raise SteelyardError(t"Cannot read {source} as a SAS catalogue ({first_line(error)}).") from error
        raise unreadable(path, error) from error
    named_counts = {
        name: periods.names(data[name], form, kind)
        for name, form in meta.original_variable_types.items()
        if form and data[name].dtype.is_numeric()
    }
    codebook = Codebook(
        file_label=meta.file_label or "",
        notes=meta.notes,
        column_labels={name: label for name, label in meta.column_names_to_labels.items() if label},
        value_labels=value_labels,
        missing_ranges=meta.missing_ranges,
        missing_tags=meta.missing_user_values,
        display_formats={name: form for name, form in meta.original_variable_types.items() if form},
        display_widths=meta.variable_display_width,
        measures=meta.variable_measure,
        response_sets=meta.mr_sets or {},
        periods={name: named for name, named in named_counts.items() if named},
        raw=raw,
    )
    return DataFile(path=path, data=pl.DataFrame(data), header=list(data), codebook=codebook)


def _is_cut_short(path: Path, meta: Any, rows: int) -> bool:
    """A transport file is whole records, padded with spaces. Version 8 may also state its number of rows."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        header = content.find(b"HEADER RECORD*******OBS")
        stated_rows = content[header : header + _RECORD_BYTES][_STATED_ROWS].strip()
        end = header + _RECORD_BYTES + rows * sum(meta.variable_storage_width.values())
        rest = content[end : end + 2 * _RECORD_BYTES].strip(b" \0")
        ends_in_a_row = bool(rest) and not rest.startswith(b"HEADER RECORD")
        lacks_rows = len(content) < end or (stated_rows.isdigit() and int(stated_rows) > rows)
        return bool(len(content) % _RECORD_BYTES) or ends_in_a_row or lacks_rows


def _series(values: list[Any], *, is_text: bool) -> pl.Series:
    cells = pl.Series(values, dtype=pl.String if is_text else None, strict=False)
    if cells.dtype.is_float() or cells.dtype == pl.Null:
        return numbers.narrowed(cells.cast(pl.Float64).fill_nan(None))
    return cells


def _format_name(form: str) -> str:
    """A SAS format without its width: SEX for SEX8. and for SEX."""
    return form.upper().rstrip("0123456789.")


def check_names(path: Path, names: Iterable[str]) -> None:
    """Refuse column names that the format of `path` does not allow."""
    kind = format_of(path)
    pattern, longest = _NAMES[kind]
    keys = {name: name if kind == "Stata" else name.casefold() for name in names}
    uses = Counter(keys.values())
    bad = [
        name
        for name, key in keys.items()
        if not re.fullmatch(pattern, name) or len(name) > longest or uses[key] > 1
    ]
    if bad:
        raise SteelyardError(
            t"Cannot write {path}: {kind} does not allow the column names {columns_named(bad)}. Use "
            t"distinct names of up to {longest} letters, digits and underscores that start with a letter and "
            t"are not reserved words, or write a .csv, .xlsx or .parquet file."
        )


def keeps_codes(path: Path, cells: pl.Series, labels: Mapping[Any, str]) -> bool:
    """Whether the format of `path` can attach these value labels to this column's codes."""
    if format_of(path) == "Stata":
        return cells.dtype.is_numeric() and all(
            isinstance(code, str) or (code == int(code) and abs(code) <= _STATA_LARGEST_CODE)
            for code in labels
        )
    return format_of(path) == "SPSS"


def fitted(codebook: Codebook, path: Path) -> Codebook:
    """The codebook with its labels cut to what the format of `path` holds, and a warning if any is."""
    kind = format_of(path)
    for_file, for_column, for_value = _LABEL_LENGTHS[kind]
    shortened: dict[str, None] = {}

    def cut(label: str, length: int, owner: str) -> str:
        short = label[:length] if kind == "Stata" else label.encode()[:length].decode(errors="ignore")
        if short != label:
            shortened[owner] = None
        return short

    codebook = replace(
        codebook,
        file_label=cut(codebook.file_label, for_file, "the file"),
        column_labels={
            name: cut(text, for_column, repr(name)) for name, text in codebook.column_labels.items()
        },
        value_labels={
            name: {code: cut(text, for_value, f"the values of {name!r}") for code, text in labels.items()}
            for name, labels in codebook.value_labels.items()
        },
    )
    if shortened:
        remark = Message(t"{path}: cut the labels of {listing(shortened)} to the length that {kind} allows.")
        warnings.warn(SteelyardWarning(remark), stacklevel=2)
    return codebook


def _for_stata(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return cells.fill_null("")  # Stata's missing text, and the only one that long text can have
    if not cells.dtype.is_numeric():
        return cells
    sizes = cells.cast(pl.Float64).abs()
    if (sizes > _STATA_LARGEST).any():
        raise SteelyardError(
            t"column {cells.name:column} has a number that is infinite or too large for Stata"
        )
    return cells.cast(pl.Float64) if (sizes > _STATA_LARGEST_CODE).any() else cells


def _check_written(path: Path, frame: pl.DataFrame) -> None:
    """pyreadstat takes a write that a full disk cuts short for a whole one, so the file is read back."""
    kind = format_of(path)
    try:
        if kind == "SAS transport":
            _, meta = pyreadstat.read_xport(path, metadataonly=True, output_format="dict")
            is_whole = not _is_cut_short(path, meta, frame.height)
        else:
            reader: Any = pyreadstat.read_sav if kind == "SPSS" else pyreadstat.read_dta
            last = frame.columns[-1]
            columns, _ = reader(path, usecols=[last], disable_datetime_conversion=True, output_format="dict")
            is_whole = len(columns[last]) == frame.height
    except pyreadstat.ReadstatError, pyreadstat.PyreadstatError:
        is_whole = False
    if not is_whole:
        raise OSError("only a part of it was written")


def write_labelled(frame: pl.DataFrame, path: Path, codebook: Codebook) -> None:
    """Write a frame with as much of the codebook as the format holds."""

    def present(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {name: entry for name, entry in entries.items() if name in frame}

    kind = format_of(path)
    frame = frame.with_columns(pl.col(pl.Float32, pl.Float64).fill_nan(None))
    options: dict[str, Any] = {
        "file_label": codebook.file_label,
        "column_labels": present(codebook.column_labels),
        # The width of text is set by its longest value, which may take more bytes in UTF-8.
        "variable_format": {
            name: form
            for name, form in present(codebook.display_formats).items()
            if frame[name].dtype != pl.String
        },
    }
    labels = present(codebook.value_labels)
    try:
        if kind == "SPSS":
            pyreadstat.write_sav(
                frame,
                path,
                compress=path.suffix.lower() == ".zsav",
                note=codebook.notes or None,
                variable_value_labels=labels,
                missing_ranges={
                    name: [span["lo"] if span["lo"] == span["hi"] else span for span in spans]
                    for name, spans in present(codebook.missing_ranges).items()
                },
                variable_display_width=present(codebook.display_widths),
                variable_measure=present(codebook.measures),
                **options,
            )
        elif kind == "Stata":
            tags = {
                name: sorted(
                    {
                        *codebook.missing_tags.get(name, []),
                        *(c for c in labels.get(name, {}) if isinstance(c, str)),
                    }
                )
                for name in frame.columns
            }
            options["variable_value_labels"] = {
                name: {code if isinstance(code, str) else int(code): text for code, text in codes.items()}
                for name, codes in labels.items()
            }
            pyreadstat.write_dta(
                pl.DataFrame([_for_stata(cells) for cells in frame]),
                path,
                missing_user_values={n: t for n, t in tags.items() if t},
                **options,
            )
        else:
            pyreadstat.write_xport(frame, path, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise (OSError if "Unable to write" in str(error) else ValueError)(first_line(error)) from error
    _check_written(path, frame)
