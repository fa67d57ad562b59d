"""From the words typed after a flag to its value, for every flag of every command.

Left to itself, cyclopts reads "none" and "null" as no value at all, rounds a fraction where a whole number is
wanted, and takes -9=unknown for a flag.
"""

import math
import re
from collections.abc import Iterable, Sequence
from types import NoneType
from typing import Any, Union, get_args, get_origin

from cyclopts import App, CoercionError, CycloptsError, Token, convert

ALIASES = {"-o": "--output", "--seed": "--rng"}
# No command line can hold this character, so it can mark the words that cyclopts must not interpret.
_MARK = "\0"
_NEGATIVE = re.compile(r"-[^-A-Za-z]")  # every flag has a letter or a second hyphen there
_NOTHING = ("none", "null")
_WHOLE = re.compile(r"[+-]?[0-9]+")
_SWITCHED_OFF = re.compile(r"(--[\w-]+)=(?i:no?|0|f|false)")


def marked(words: Iterable[str]) -> list[str]:
    """The command line as cyclopts should see it."""

    def one(word: str) -> str:
        if _NEGATIVE.match(word) or word.lower() in _NOTHING:
            return _MARK + word
        if not word.startswith("-"):
            return word
        flag, sign, rest = word.partition("=")
        return ALIASES.get(flag, flag) + sign + _MARK * (rest.lower() in _NOTHING) + rest

    return list(map(one, words))


def unmarked(message: str) -> str:
    """An error of cyclopts, with the words as they were typed."""
    return message.replace(_MARK, "").replace(repr(_MARK)[1:-1], "")


def refuse_switching_off(app: App, words: Sequence[str]) -> None:
    """In a section, a switch that is off is one that was not given, so a recipe would overrule it unseen."""
    for found in filter(None, map(_SWITCHED_OFF.fullmatch, words)):
        for argument in app[words[0]].assemble_argument_collection() if words[0] in app else ():
            if found[1].replace("_", "-") in argument.names and argument.keys and argument.is_flag():
                raise CycloptsError(
                    msg=f"{found[1]} takes no value. To have it off, leave it out here and in any recipe."
                )


def value(hint: Any, tokens: Sequence[Token]) -> Any:
    """A flag's value. It is never None, which stands for a flag that was not given."""
    if get_origin(hint) is Union:
        hint = Union[*(kind for kind in get_args(hint) if kind is not NoneType)]
    return convert(hint, [token.evolve(value=token.value.removeprefix(_MARK)) for token in tokens], _word)


def _word(kind: Any, text: str) -> Any:
    if kind is int:
        if not _WHOLE.fullmatch(text.strip()):
            raise CoercionError(msg=f"{text!r} is not a whole number in plain digits.")
        return int(text)
    if kind is float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if math.isnan(number):
            raise CoercionError(msg=f"{text!r} is not a number. Where a limit can be left open, write inf.")
        return number
    return convert(kind, [text])
