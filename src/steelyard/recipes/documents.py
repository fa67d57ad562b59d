"""Dataclasses as versioned TOML files, with checked types and paths that are relative to the file."""

import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

lazy import tomli_w

from steelyard.errors import SteelyardError, unknown
from steelyard.io.atomic import atomic_write

FORMAT = 2
MAX_BYTES = 50_000_000
Document = TypeVar("Document")
_WORDS = {str: "text", Path: "a path", int: "a whole number", float: "a number", bool: "true or false"}


def load[Document](
    kind: type[Document], path: Path, upgrades: Mapping[int, Callable[[Document], Document]]
) -> Document:
    """`upgrades` holds, for each earlier format, the function that brings a document to the next."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SteelyardError(
                f"It is over the limit of {MAX_BYTES:,} bytes. Check that it is the right file."
            )
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        version = entries.pop("format", None)
        if type(version) is not int or version < 1:
            raise SteelyardError(f"It must start with the line: format = {FORMAT}")
        if version > FORMAT:
            raise SteelyardError(
                f"It has format {version}, and this release reads up to format {FORMAT}. Upgrade steelyard."
            )
        document = _section(kind, entries, "", _folder(path))
        for earlier in range(version, FORMAT):
            document = upgrades[earlier](document)
        return document
    except OSError as error:
        raise SteelyardError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise SteelyardError(
            f"{path} is not TOML in UTF-8: {error}. Text needs quotes, and paths take / between folders."
        ) from error
    except SteelyardError as error:
        raise SteelyardError(f"{path}: {error}") from error


def save(document: Any, path: Path, heading: str) -> None:
    text = tomli_w.dumps({"format": FORMAT} | _plain(document, _folder(path)), multiline_strings=True)
    with atomic_write(path) as scratch:
        scratch.write_text(f"# {heading}\n{text}", encoding="utf-8")


def _folder(path: Path) -> Path:
    return Path(os.path.realpath(path)).parent


def _plain(value: Any, folder: Path) -> Any:
    if is_dataclass(value):
        entries = {field.name: _plain(getattr(value, field.name), folder) for field in fields(value)}
        return {
            key: item for key, item in entries.items() if item is not False and item not in (None, {}, [])
        }
    if isinstance(value, list | tuple):
        return [_plain(item, folder) for item in value]
    if isinstance(value, Path):
        whole = value.expanduser().parent.resolve() / value.name
        return Path(os.path.relpath(whole, folder) if whole.anchor == folder.anchor else whole).as_posix()
    return value


def _section(kind: Any, entries: Any, title: str, folder: Path) -> Any:
    if not isinstance(entries, dict):
        raise SteelyardError(f"{title!r} is a section. Write [{title}], and its keys on the lines below.")
    kinds, values = {field.name: field.type for field in fields(kind)}, {}
    for key, value in entries.items():
        name = key.replace("-", "_")
        if name not in kinds:
            for section, inner in kinds.items():
                inner = get_args(inner)[0] if get_origin(inner) is list else inner
                if is_dataclass(inner) and name in (field.name for field in fields(inner)):
                    raise SteelyardError(f"The key {key!r} belongs in the section [{section}].")
            raise unknown(f"key in [{title}]:" if title else "key or section", key, kinds)
        values[name] = _value(kinds[name], value, name, folder)
    return kind(**values)


def _value(kind: Any, value: Any, name: str, folder: Path) -> Any:
    origin, inner = get_origin(kind), get_args(kind)
    if is_dataclass(kind):
        return _section(kind, value, name, folder)
    if origin is list:
        if isinstance(value, dict) and not is_dataclass(inner[0]):
            value = [f"{key}={item}" for key, item in value.items()]
        return [
            _value(inner[0], item, name, folder) for item in (value if isinstance(value, list) else [value])
        ]
    if origin is tuple:
        if not isinstance(value, list) or len(value) != len(inner):
            raise SteelyardError(f"{name} is {value!r}. It must be a pair in square brackets.")
        return tuple(_value(part, item, name, folder) for part, item in zip(inner, value))
    if origin is Literal:
        if value not in inner:
            raise unknown(name, value, inner)
        return value
    if inner:  # a union, of which the first member is the usual one
        member = str if str in inner and isinstance(value, str) else inner[0]
        return None if value == [] else _value(member, value, name, folder)
    if kind is Path and isinstance(value, str):
        return folder / Path(value).expanduser()
    if type(value) is kind or (type(value) is int and kind in (float, str)):
        return kind(value)
    raise SteelyardError(f"{name} is {value!r}. It must be {_WORDS[kind]}.")
