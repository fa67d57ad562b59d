"""SPSS, Stata and SAS files, with their labels and missing-value codes."""

import mmap
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import polars as pl
lazy import pyreadstat

from steelyard.errors import SteelyardError, listing
from steelyard.files import numbers
from steelyard.files.contents import Codebook, Table
from steelyard.files.formats import check_size, first_line, format_of, unreadable

# The names that each writable format allows: a pattern, and the most characters.
_NAMES = {
    "SPSS": (r"(?!(?i:all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with)$)(?:[^\W\d_]|@)[\w.@#$]*", 64),
    "Stata": (r"(?!(?:byte|double|float|if|in|int|long|using|with)$)[^\W\d]\w*", 32),
    "SAS transport": (r"[A-Za-z_][A-Za-z0-9_]*", 32),
}


def read_labelled(path: Path, *, encoding: str | None, catalogue: Path | None) -> Table:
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
        if kind == "SAS transport" and _is_cut_short(path, meta):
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
            raise SteelyardError(f"Cannot read {source} as a SAS catalogue ({first_line(error)}).") from error
        raise unreadable(path, error) from error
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
        raw=raw,
    )
    return Table(path=path, data=pl.DataFrame(data), header=list(data), codebook=codebook)


def _is_cut_short(path: Path, meta: Any) -> bool:
    """A transport file is whole records of 80 bytes, padded with spaces. Version 8 may also state its rows."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        header = content.find(b"HEADER RECORD*******OBS")
        stated = content[header + 48 : header + 63].strip()
        end = header + 80 + meta.number_rows * sum(meta.variable_storage_width.values())
        rest = content[end : end + 160].strip(b" \0")
        in_a_row = bool(rest) and not rest.startswith(b"HEADER RECORD")
        return bool(len(content) % 80) or in_a_row or (stated.isdigit() and int(stated) > meta.number_rows)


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
    if bad := [
        n for n, key in keys.items() if not re.fullmatch(pattern, n) or len(n) > longest or uses[key] > 1
    ]:
        raise SteelyardError(
            f"Cannot write {path}: {kind} does not allow the column names {listing(map(repr, bad))}. Use "
            f"distinct names of up to {longest} letters, digits and underscores that start with a letter and "
            "are not reserved words, or write a .csv, .xlsx or .parquet file."
        )


def keeps_codes(path: Path, cells: pl.Series, labels: Mapping[Any, str]) -> bool:
    """Whether the format of `path` can attach these value labels to this column's codes."""
    if format_of(path) == "Stata":
        return cells.dtype.is_numeric() and all(isinstance(c, str) or c == int(c) for c in labels)
    return format_of(path) == "SPSS"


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
                frame, path, missing_user_values={n: t for n, t in tags.items() if t}, **options
            )
        else:
            pyreadstat.write_xport(frame, path, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(first_line(error)) from error
