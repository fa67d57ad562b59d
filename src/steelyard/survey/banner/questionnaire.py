"""What is known of the questions beyond their answers: their words, their codes, and which belong together."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from steelyard.errors import Option, SteelyardError, unknown
from steelyard.survey.data.frame import names
from steelyard.survey.data.levels import spelling


@dataclass(frozen=True)
class ResponseSet:
    """The columns of a question that allows several answers. `counted` is the code that says yes, if that is known."""

    columns: Sequence[str]
    text: str = ""
    counted: Any = None


@dataclass(frozen=True)
class Questionnaire:
    """By column: the question's words, each code's label in their order, and the codes that need no guess.

    `missing` holds ranges of codes that were declared missing, and `amounts` codes that were declared to be amounts.
    """

    title: str = ""
    texts: Mapping[str, str] = field(default_factory=dict)
    answers: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    missing: Mapping[str, Sequence[tuple[Any, Any]]] = field(default_factory=dict)
    amounts: Mapping[str, Collection[float]] = field(default_factory=dict)
    sets: Mapping[str, ResponseSet] = field(default_factory=dict)

    def is_missing(self, column: str, code: Any) -> bool:
        key: Any = spelling(code)
        return any(
            key == spelling(low) if isinstance(key, str) or isinstance(low, str) else low <= key <= high
            for low, high in self.missing.get(column, ())
        )

    def amended(self, columns: Sequence[str], labels: Any, answers: Any, sets: Any) -> Questionnaire:
        """With what the user said, of a frame that has these columns."""
        texts, labelled = dict(self.texts), dict(self.answers)
        known = {name: each for name, each in self.sets.items() if set(each.columns) <= set(columns)}
        for name, members in mapping("sets", sets).items():
            if name in columns:
                raise SteelyardError(t"The set {name!r} has the name of a column. Give it another.")
            if len(chosen := matching(members, columns)) < 2:
                raise SteelyardError(t"The set {name!r} needs two columns or more.")
            known[name] = ResponseSet(chosen)
        for pattern, text in mapping("labels", labels).items():
            texts |= dict.fromkeys(matching(pattern, [*columns, *known]), str(text))
        for pattern, given in mapping("answers", answers).items():
            by_code = given if isinstance(given, Mapping) else {level: level for level in names(given)}
            for name in matching(pattern, columns):
                labelled[name] = {code: str(text) for code, text in by_code.items()}
        return replace(self, texts=texts, answers=labelled, sets=known)


def mapping(option: str, given: Any) -> Mapping[Any, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise SteelyardError(t"{Option(option)} must be a dict, not {given!r}.")
    return given or {}


def matching(patterns: Any, known: Iterable[str]) -> list[str]:
    """The names that are given, whatever their letter case. In them, * stands for any text and ? for any letter."""
    known, found = list(known), []
    for pattern in names(patterns):
        wanted = str(pattern).casefold().replace("[", "[[]")
        fits = [pattern] if pattern in known else [n for n in known if fnmatchcase(str(n).casefold(), wanted)]
        if not fits:
            raise unknown("column", pattern, known)
        found += fits
    return list(dict.fromkeys(found))
