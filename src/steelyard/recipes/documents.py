"""Dataclasses as versioned TOML files, with checked types and paths that are relative to the file.

msgspec checks and converts each value. The keys are walked here, because msgspec drops a dataclass's unknown keys in
silence, so that a mistyped key would change the weights unseen.
"""

import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin

lazy import msgspec
lazy import tomli_w

from steelyard.errors import Option, SteelyardError, unknown
from steelyard.io.atomic import atomic_write

FORMAT = 2
MAX_BYTES = 50_000_000  # far above any recipe or record, so a larger file is data that was named by mistake
NOT_STORED = {"stored": False}  # the metadata of a field that the file does not hold
_WORDS = {
    str: "text",
    Path: "a path",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    tuple: "a pair in square brackets",
}


def load[Document](
    kind: type[Document], path: Path, upgrades: Mapping[int, Callable[[Document], Document]]
) -> Document:
    """`upgrades` holds, for each earlier format, the function that brings a document to the next."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SteelyardError(
                t"It is over the limit of {MAX_BYTES:,} bytes. Check that it is the right file."
            )
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        version = entries.pop("format", None)
        if type(version) is not int or version < 1:
            raise SteelyardError(t"It must start with the line: format = {FORMAT}")
        if version > FORMAT:
            raise SteelyardError(
                t"It has format {version}, and this release reads up to format {FORMAT}. Upgrade steelyard."
            )
        document = _section(kind, entries, "", _folder(path))
        for earlier in range(version, FORMAT):
            document = upgrades[earlier](document)
        return document
    except OSError as error:
        raise SteelyardError(t"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise SteelyardError(
            t"{path} is not TOML in UTF-8: {error}. Text needs quotes, and paths take / between folders."
        ) from error
    except SteelyardError as error:
        raise SteelyardError(t"{path}: {error}") from error


def save(document: Any, path: Path, heading: str) -> None:
    folder = _folder(path)

    def relative(file: Path) -> str:
        whole = file.expanduser().parent.resolve() / file.name
        return Path(os.path.relpath(whole, folder) if whole.anchor == folder.anchor else whole).as_posix()

    stored = {name: getattr(document, name) for name in _stored_types(type(document))}
    entries = _without_unset(msgspec.to_builtins(stored, enc_hook=relative))
    text = tomli_w.dumps({"format": FORMAT} | entries, multiline_strings=True)
    with atomic_write(path) as scratch:
        scratch.write_text(f"# {heading}\n{text}", encoding="utf-8")


def _folder(path: Path) -> Path:
    return Path(os.path.realpath(path)).parent


def _stored_types(kind: Any) -> dict[str, Any]:
    return {field.name: field.type for field in fields(kind) if field.metadata != NOT_STORED}


def _without_unset(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_unset, value))
    if not isinstance(value, dict):
        return value
    entries = {key: _without_unset(item) for key, item in value.items()}
    return {key: item for key, item in entries.items() if item is not False and item not in (None, {}, [])}


def _section(kind: Any, entries: Any, title: str, folder: Path) -> Any:
    if not isinstance(entries, dict):
        raise SteelyardError(t"{title!r} is a section. Write [{title}], and its keys on the lines below.")
    types, values = _stored_types(kind), {}
    for key, value in entries.items():
        name = key.replace("-", "_")
        if name not in types:
            for section, inner in types.items():
                if is_dataclass(_item_type(inner)) and name in _stored_types(_item_type(inner)):
                    raise SteelyardError(t"The key {key!r} belongs in the section [{section}].")
            raise unknown(t"key in [{title}]:" if title else "key or section", key, types)
        is_optional = get_origin(types[name]) is Union
        if not (is_optional and value == []):
            values[name] = _value(
                get_args(types[name])[0] if is_optional else types[name], value, name, folder
            )
    return kind(**values)


def _item_type(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) is list else kind


def _value(kind: Any, value: Any, name: str, folder: Path) -> Any:
    if is_dataclass(kind):
        return _section(kind, value, name, folder)
    if get_origin(kind) is list:
        # People write one value without brackets, and pairs as a table. msgspec refuses both.
        if isinstance(value, dict) and not is_dataclass(_item_type(kind)):
            value = [f"{key}={item}" for key, item in value.items()]
        items = value if isinstance(value, list) else [value]
        return [_value(_item_type(kind), item, name, folder) for item in items]
    try:
        return msgspec.convert(
            _numerals_as_text(kind, value), kind, dec_hook=lambda _, text: folder / Path(text).expanduser()
        )
    except msgspec.ValidationError as error:
        raise _wrong_type(kind, value, name) from error


def _numerals_as_text(kind: Any, value: Any) -> Any:
    """A sheet, a level or a column can be called 2020, and msgspec makes no text of a number."""
    if kind == tuple[str, str] and isinstance(value, list):
        return [_numerals_as_text(str, item) for item in value]
    return str(value) if kind is str and type(value) is int else value


def _wrong_type(kind: Any, value: Any, name: str) -> SteelyardError:
    """msgspec's own words ("Invalid enum value", "Expected `array`") name neither the key nor its choices."""
    origin = get_origin(kind)
    if origin is Literal:
        return unknown(_Key(name), value, get_args(kind))
    members = get_args(kind) if origin is Union else [origin or kind]
    wanted = " or ".join(_WORDS.get(member, member.__name__) for member in members)
    if origin is tuple:
        wanted += f", each {_WORDS[get_args(kind)[0]]}"
    return SteelyardError(t"{_Key(name)} is {value!r}. It must be {wanted}.")


class _Key(Option):
    """An option as the file spells it, which is where the user must correct it."""

    def __str__(self) -> str:
        return self.name
