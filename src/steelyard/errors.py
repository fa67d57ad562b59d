"""Messages that carry their facts as data, and the error and the warning that every layer raises.

A message is written once, as a t-string. Three kinds of fact in it stay data, so that the command can spell them its
own way and a program can read them:

    t"The column {name:column} is blank in {rows}. Fill it in, or use `missing="skip"`."

`{name:column}` is a `Column`, `rows` holds `Rows`, and backticks in the literal text mark an `Option`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert
from typing import Any, Self
lazy from difflib import get_close_matches

_OPTION = re.compile(r'`(?:(\w+)\.)?(\w+)(?:="([^"]*)")?`')  # `name`, `name="value"` or `method.name`
_ROWS_SHOWN = 5


@dataclass(frozen=True)
class Column:
    name: Any

    def __str__(self) -> str:
        return repr(self.name)


@dataclass(frozen=True, eq=False)
class Rows:
    """Positions in the frame, counted from 0. A message counts them from 1."""

    positions: Any

    def __str__(self) -> str:
        return self.named("row", lambda position: position + 1)

    def named(self, noun: str, number: Callable[[int], object]) -> str:
        """The first few, as a file or a frame numbers them."""
        count, first = len(self.positions), self.positions[:_ROWS_SHOWN]
        more = f" and {count - _ROWS_SHOWN:,} more" * (count > _ROWS_SHOWN)
        return f"{noun}{'s' * (count != 1)} {', '.join(str(number(int(row))) for row in first)}{more}"


@dataclass(frozen=True)
class Option:
    """An option by its name in Python. `method` says whose it is, where two methods have an option of one name."""

    name: str
    value: str | None = None
    method: str | None = None

    def __str__(self) -> str:
        return f"`{self.name}`" if self.value is None else f'{self.name}="{self.value}"'


type Fact = Column | Rows | Option
type Text = str | Template


class Message(str):
    """Text in Python's terms, which also keeps its `parts`: plain text and facts."""

    parts: tuple[str | Fact, ...]

    def __new__(cls, *texts: Text | Fact) -> Self:
        return cls.of_parts(part for text in texts for part in _parts(text))

    @classmethod
    def of_parts(cls, parts: Iterable[str | Fact]) -> Self:
        kept = tuple(parts)
        message = str.__new__(cls, "".join(map(str, kept)))
        message.parts = kept
        return message

    def __reduce__(self) -> tuple:
        return self.of_parts, (self.parts,)

    def facts[Kind](self, kind: type[Kind]) -> list[Kind]:
        return [part for part in self.parts if isinstance(part, kind)]

    def reworded[Kind](self, kind: type[Kind], word: Callable[[Kind], str | Fact]) -> Message:
        """The message with each fact of one kind put another way."""
        return Message.of_parts(word(part) if isinstance(part, kind) else part for part in self.parts)

    @property
    def without_advice(self) -> str:
        """Up to the first sentence that names an option, for readers who cannot set any."""
        for place, part in enumerate(self.parts):
            if isinstance(part, Option):
                return Message.of_parts(self.parts[:place]).rpartition(". ")[0] + "."
        return self


def _parts(text: Text | Fact) -> Iterator[str | Fact]:
    if isinstance(text, Message):
        yield from text.parts
    elif isinstance(text, Template):
        for piece in text:
            yield from _parts(piece) if isinstance(piece, str) else _interpolated(piece)
    elif isinstance(text, str):
        end = 0
        for found in _OPTION.finditer(text):
            yield from (text[end : found.start()], Option(found[2], found[3], found[1]))
            end = found.end()
        yield text[end:]
    else:
        yield text


def _interpolated(piece: Interpolation) -> Iterator[str | Fact]:
    """Users' text is never searched for backticks."""
    value = piece.value.message if isinstance(piece.value, SteelyardError) else piece.value
    if piece.format_spec == "column":
        yield Column(value)
    elif isinstance(value, Message | Template | Column | Rows | Option):
        yield from _parts(value)
    else:
        yield format(convert(value, piece.conversion), piece.format_spec)


class SteelyardError(ValueError):
    """A problem that the user can fix. The message says what is wrong, where, and what to do.

    `column`, `rows` and `option` hold the first of each that it names, or None. `rows` are all the positions
    concerned, counted from 0.
    """

    def __init__(self, message: Text) -> None:
        self.message = Message(message)
        super().__init__(self.message)

    @property
    def column(self) -> Any:
        return next((fact.name for fact in self.message.facts(Column)), None)

    @property
    def rows(self) -> Sequence[int] | None:
        return next((list(map(int, fact.positions)) for fact in self.message.facts(Rows)), None)

    @property
    def option(self) -> str | None:
        return next((fact.name for fact in self.message.facts(Option)), None)


class SteelyardWarning(UserWarning):
    """A result that is what was asked for, but is unlikely to be what was wanted."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join the first few items with commas, and count the rest."""
    items = list(items)
    shown = ", ".join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def unknown(kind: Text | Option, name: object, known: Iterable[object]) -> SteelyardError:
    """The error for a name that is not among the known ones, with the nearest of them."""
    names = {str(item).casefold(): repr(item) for item in known}
    nearest = get_close_matches(str(name).casefold(), names, n=1)
    hint = f"Did you mean {names[nearest[0]]}?" if nearest else f"Choose from {listing(names.values(), 20)}."
    return SteelyardError(t"Unknown {kind} {Column(name) if kind == 'column' else repr(name)}. {hint}")
