"""SQL expressions over the columns of one row, such as `age >= 18 AND region IN ('North', 'East')`.

polars evaluates them, but it never sees the user's text. That is split into tokens, each of which must be a number, a
quoted text, an operator, a column, or one of the words listed here, and columns go under other names. So no expression
can hold a subquery, read a file, or use an unweighted aggregate whose error no standard error would include.

`polars.sql_expr` does not serve: without a schema it fails on *, / and IN.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy import polars as pl

from steelyard.errors import Message, SteelyardError, listing, unknown
from steelyard.survey.data import checks
from steelyard.survey.data.frame import Frame
from steelyard.survey.data.levels import match

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<text>'(?:[^']|'')*')"""
    r"""|(?P<quoted>"(?:[^"]|"")+"|`[^`]+`)|(?P<word>[^\W\d]\w*)|(?P<sign><=|>=|<>|!=|==|\|\||[-+*/%<>=(),])"""
    r"""|(?P<other>\S)"""
)
_KEYWORDS = re.compile(
    "AND|OR|NOT|IN|IS|NULL|TRUE|FALSE|BETWEEN|LIKE|ILIKE|CASE|WHEN|THEN|ELSE|END|AS|DISTINCT", re.IGNORECASE
)
_TYPES = ("INTEGER", "INT", "BIGINT", "DOUBLE", "FLOAT", "TEXT", "VARCHAR", "BOOLEAN", "DATE", "TIMESTAMP")
_FUNCTIONS = (
    *("ABS", "CEIL", "EXP", "FLOOR", "GREATEST", "LEAST", "LN", "LOG10", "POWER", "ROUND", "SIGN", "SQRT"),
    *("CAST", "COALESCE", "IF", "NULLIF", "DATE_PART"),
    *("CONCAT", "LEFT", "LENGTH", "LOWER", "REPLACE", "RIGHT", "STARTS_WITH", "SUBSTR", "TRIM", "UPPER"),
)
_ORDERINGS = ("<", "<=", ">", ">=", "BETWEEN")
QUOTING = " In SQL, text goes in single quotes, and a name with spaces or signs in double ones."
MOST_TOKENS = 20_000
MOST_OPERATIONS = 300  # polars nests them, and runs out of stack on some thousands
_EXACT_INTEGERS = 2**53  # a float holds every whole number up to this


@dataclass(frozen=True)
class _Token:
    kind: str  # column, keyword, function, number, text or sign
    text: str


@dataclass(frozen=True)
class Expression:
    text: str

    @cached_property
    def _tokens(self) -> list[_Token]:
        found = [(each.lastgroup or "", each[0]) for each in _TOKEN.finditer(self.text)]
        edge = ("", "")
        tokens = [self._token(*each) for each in zip([edge, *found], found, [*found[1:], edge])]
        depths = np.cumsum([(text == "(") - (text == ")") for _, text in found])
        if not found or depths.min() < 0 or depths[-1]:
            raise self._error("its brackets do not match." if found else "it is empty.")
        operations = sum(each.kind in ("sign", "keyword") and each.text not in ",)" for each in tokens)
        if len(tokens) > MOST_TOKENS or operations > MOST_OPERATIONS:
            raise self._error(
                f"the limit is {MOST_OPERATIONS} operators and {MOST_TOKENS:,} words. Split it into several columns."
            )
        return tokens

    def _token(self, before: tuple[str, str], own: tuple[str, str], after: tuple[str, str]) -> _Token:
        (kind, text), word = own, own[1].upper()
        if kind == "other":
            hint = {
                "&": " Write AND.",
                "|": " Write OR.",
                "^": " Write POWER(x, 2).",
                "'": " Close the quotes.",
            }
            raise self._error(t"{text!r} has no meaning here.{hint.get(text, '')}")
        if kind not in ("word", "quoted"):
            return _Token(kind, text)
        is_type = word in _TYPES and (before[1].upper() == "AS" or after[0] == "text")
        if _KEYWORDS.fullmatch(word) or is_type or (before[1].upper(), word) == ("DISTINCT", "FROM"):
            return _Token("keyword", word)
        if word == "SELECT":
            raise self._error("it may use only the columns of one row, with no query.")
        if after[1] != "(":
            return _Token("column", text if kind == "word" else text[1:-1].replace('""', '"'))
        if word not in _FUNCTIONS:
            raise self._error(
                t"{text} is not among the functions of one row, which are {', '.join(sorted(_FUNCTIONS))}."
            )
        return _Token("function", word)

    def _error(self, cause: Any) -> SteelyardError:
        shown = self.text if len(self.text) < 200 else f"{self.text[:200]}…"
        return SteelyardError(t"Cannot use the expression {shown!r}: {Message(cause)}")

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(each.text for each in self._tokens if each.kind == "column"))

    def evaluate(self, frame: Frame, *, warn: bool = True) -> pl.Series:
        """Its value in every row, with null where that is unknown."""
        for name in self.columns:
            if name not in frame.columns:
                raise self._error(
                    t"{unknown('column', name, frame.columns)}{QUOTING * (len(self._tokens) > 1)}"
                )
        alias = {name: f"column{place}_" for place, name in enumerate(self.columns)}
        table = pl.DataFrame(
            {"row": np.zeros(len(frame), np.int8)} | {alias[name]: _series(frame, name) for name in alias}
        )
        sql = " ".join(_spelled(each, alias) for each in self._with_levels(frame, warn))
        try:
            values = table.sql(f"SELECT row, ({sql}) AS value FROM self")["value"]
        except pl.exceptions.PolarsError as error:
            raise self._error(t"{_cause(error, alias)}") from None
        if values.dtype.is_float() or values.dtype.is_decimal():
            return values.cast(pl.Float64).fill_nan(None)
        return values

    def _with_levels(self, frame: Frame, warn: bool) -> list[_Token]:
        """With each level as its column spells it. polars would take a wrong one, or a code, as just never met."""
        tokens = list(self._tokens)
        for name, operator, place in self._comparisons():
            levels = [] if frame.is_numeric(name) else frame.coded(name).levels
            if not (levels := [level for level in levels if isinstance(level, str)]):
                continue
            if tokens[place].kind == "number":
                raise self._error(
                    t"{name:column} holds text, not numbers. Give its levels: {listing(map(repr, levels))}."
                )
            if operator in _ORDERINGS:
                if levels != sorted(levels):
                    raise self._error(
                        t"{operator} would take the levels of {name:column} by the alphabet. List them with IN."
                    )
                continue
            typed = tokens[place].text[1:-1].replace("''", "'")
            if (found := match([typed], levels, t"{name:column}")[0]) >= 0:
                tokens[place] = _Token("text", "'" + levels[found].replace("'", "''") + "'")
            elif warn:
                checks.warn(t"{unknown(t'level of {name:column}:', typed, levels)} No row has it.")
        return tokens

    def _comparisons(self) -> Iterator[tuple[str, str, int]]:
        """The column, the operator and each constant's place in the forms `column = 1` and `column IN ('a', 'b')`."""
        column = operator = None
        for place, token in enumerate(self._tokens):
            if token.kind == "column":
                column, operator = token.text, None
            elif token.text in ("=", "==", "!=", "<>", "IN", "NOT", *_ORDERINGS):
                operator = token.text
            elif column and operator and token.kind in ("text", "number"):
                yield column, operator, place
                column = column if operator == "IN" else None
            elif not (operator == "IN" and token.text in "(,"):
                column = None


def _spelled(token: _Token, alias: dict[str, str]) -> str:
    if token.kind == "column":
        return alias[token.text]
    if token.kind == "number" and not token.text.isdigit():  # which polars would round as a decimal type
        return f"{float(token.text):.17e}"
    return token.text


def _cause(error: Exception, alias: dict[str, str]) -> str:
    cause = str(error).partition("\n")[0].removeprefix("sql parser error: ")
    cause = re.sub(r" at Line: \d+, Column: \d+", "", cause)
    for name, other in alias.items():
        cause = cause.replace(other, name)
    return f"{cause.rstrip('. ')}."


def _series(frame: Frame, name: str) -> pl.Series:
    """Numbers are floats, so that none overflows, unless they are true and false or are long identifiers."""
    if frame.is_numeric(name):
        values = frame.values(name)
        known = values[np.isfinite(values)]
        could_be_flags = ((known == 0) | (known == 1)).all()
        if could_be_flags and isinstance(frame.coded(name).levels[0], bool):
            return pl.Series(values, nan_to_null=True).cast(pl.Boolean)
        if could_be_flags or not _EXACT_INTEGERS <= np.abs(known).max() < 2**63:
            return pl.Series(values, nan_to_null=True)
    coded = frame.coded(name)
    return pl.Series(coded.levels, strict=False).gather(coded.codes)
