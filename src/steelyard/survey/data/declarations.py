"""Options, declared once.

An option is a parameter of a method of `Sample`, with a line "name: what it does" in the method's docstring. Its flag,
its recipe key, its help and the check of its choices all come from there. `Key` says what a signature cannot.
"""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from types import NoneType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

from steelyard.survey.data import checks

type Role = Literal["number", "level", "id", "flag", "predictor"]


@dataclass(frozen=True)
class Key:
    """How an option is given in a recipe and on the command line.

    name: the key, if it is not the parameter's name.
    written: the type that is written there, if it is not the parameter's.
    role: if the option names columns, how a file's cells in them are to be read.
    offered: False for an option that only Python can give.
    """

    name: str | None = None
    written: Any = None
    role: Role | None = None
    offered: bool = True

    def over(self, other: Key) -> Key:
        return replace(
            other, **{name: value for name, value in vars(self).items() if value != getattr(Key, name)}
        )


type Names = Annotated[str | Sequence[str], Key(written=list[str])]
type NumericColumn = Annotated[str, Key(role="number")]
type NumericColumns = Annotated[Names, Key(role="number")]
type LevelColumns = Annotated[Names, Key(role="level")]
type IdColumns = Annotated[Names, Key(role="id")]
type FlagColumn = Annotated[str, Key(role="flag")]
type PredictorColumns = Annotated[Names, Key(role="predictor")]  # numbers or levels, whichever a column holds
type Bounds = Annotated[tuple[float | None, float | None], Key(written=tuple[float, float])]
type Missing = Literal["refuse", "skip"]
type PythonOnly[Kind] = Annotated[Kind, Key(offered=False)]


@dataclass(frozen=True)
class Declared:
    """One option of a method."""

    name: str
    key: str
    written: Any  # without None
    default: Any  # `inspect.Parameter.empty` if it must be given
    help: str
    role: Role | None
    offered: bool

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.written) if get_origin(self.written) is Literal else ()


@cache
def declared(method: Callable) -> dict[str, Declared]:
    """The options of a method, by name. Those of a class are its constructor's, with the class's docstring."""
    lines = re.findall(r"^(\w+): (.*(?:\n .*)*)", inspect.getdoc(method) or "", re.MULTILINE)
    helps = {name: " ".join(text.split()) for name, text in lines}
    signature = inspect.signature(method, annotation_format=Format.FORWARDREF)
    found = {}
    for name, parameter in signature.parameters.items():
        if name in helps:
            written, key = _written(parameter.annotation)
            found[name] = Declared(
                name, key.name or name, written, parameter.default, helps[name], key.role, key.offered
            )
    return found


def _written(kind: Any) -> tuple[Any, Key]:
    """The type that a recipe holds, and all that the annotation says of the key."""
    origin = get_origin(kind)
    if isinstance(kind, TypeAliasType) or isinstance(origin, TypeAliasType):
        return _written(kind.__value__)
    if origin is Annotated:
        inner, own = get_args(kind)
        written, key = _written(inner)
        return own.written or written, own.over(key)
    if origin is Union:  # of which the first member is the one that recipes take
        return _written(next(member for member in get_args(kind) if member is not NoneType))
    return kind, Key()


def check_choices(method: Callable, given: dict[str, Any]) -> None:
    """Refuse a value that is not among an option's choices."""
    options = declared(method)
    for name, value in given.items():
        option = options.get(name)
        if option and option.choices and not (value is None and option.default is None):
            checks.choice(name, value, option.choices)
