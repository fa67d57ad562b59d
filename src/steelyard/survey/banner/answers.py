"""A column as the answers to a question: their labels, their order, and which of them are no answer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from steelyard.answer_codes import doubtful, is_no_answer, is_not_asked
from steelyard.numerics.core.arrays import Floats, Ints, Mask, sums
from steelyard.survey.banner.questionnaire import Questionnaire
from steelyard.survey.data.frame import Frame
from steelyard.survey.data.levels import spelling

LONGEST_SCALE = 12  # with more numbers than this that have no label, a column holds amounts
_MOST_UNCHOSEN = 30  # labels that nobody chose. More are a list of codes, such as countries, and get no rows
_SET_ASIDE = re.compile(r"9+[6-9]|888+|777+|-[1-9]|-9+[6-9]|-88+|-77+")
_FAR = 2  # a code without a label that is set aside is at least this many times the largest amount
_LARGEST_CODE = 100
_FIGURE = re.compile(r"\d[\d,]*(?:\.\d+)?")
_BELOW = re.compile(r"\s*(?:under|less|fewer|below|up to|<)", re.IGNORECASE)
# Text answers that have no codes to order them, and that all come from one of these, follow its order.
_SCALES = [
    scale.split(", ")
    for scale in (
        "yes, maybe, no",
        "excellent, very good, good, fair, average, poor, bad, very poor, very bad",
        "always, very often, often, sometimes, occasionally, seldom, rarely, never",
        "much better, better, somewhat better, same, the same, about the same, somewhat worse, worse, much worse",
        "very high, high, medium, low, very low",
        *(
            f"strongly {pro}, very {pro}, {pro}, somewhat {pro}, fairly {pro}, tend to {pro}, neutral, neither, "
            f"neither {pro} nor {con}, not very {pro}, not too {pro}, tend to {con}, somewhat {con}, fairly {con}, "
            f"{con}, very {con}, strongly {con}, not at all {pro}"
            for pro, con in (
                ("agree", "disagree"),
                ("approve", "disapprove"),
                ("support", "oppose"),
                ("favor", "oppose"),
                ("favorable", "unfavorable"),
                ("favourable", "unfavourable"),
                ("satisfied", "dissatisfied"),
                ("likely", "unlikely"),
                ("important", "unimportant"),
            )
        ),
    )
]
SCALE_WORDS = frozenset(word for scale in _SCALES for word in scale)

type Kind = Literal["answer", "amount", "no answer", "not asked"]


@dataclass(frozen=True)
class Answer:
    """`declared` says that the file calls its code missing. One answer of the kind "amount" stands for all amounts."""

    code: Any
    label: str
    kind: Kind = "answer"
    labelled: bool = False
    declared: bool = False

    @property
    def number(self) -> float | None:
        key = spelling(self.code)
        return float(key) if isinstance(key, int | float) else None


@dataclass(frozen=True)
class Answers:
    """`index` is each row's place among the `answers`, or -1 for a blank and for a row that is not tabulated."""

    name: str
    answers: Sequence[Answer]
    index: Ints
    amounts: Floats | None = None

    @cached_property
    def counts(self) -> Floats:
        return sums(self.index + 1, None, len(self.answers) + 1)[1:]

    def rows_with(self, chosen: Any) -> Mask:
        """From a mark for each answer, or several marks, those for each row."""
        chosen = np.asarray(chosen, bool)
        return np.concatenate([chosen, np.zeros((1, *chosen.shape[1:]), bool)]).take(self.index, axis=0)

    def arranged(self, order: Sequence[int], rest: Answer | None = None) -> Answers:
        """With these answers in this order, and all others as `rest`."""
        place = np.full(len(self.answers) + 1, -1 if rest is None else len(order))
        place[list(order)], place[-1] = np.arange(len(order)), -1
        answers = [*(self.answers[each] for each in order), *filter(None, [rest])]
        return replace(self, answers=answers, index=place[self.index])


@dataclass(frozen=True)
class Reader:
    """Reads the columns of a frame, in the `rows` that are tabulated."""

    frame: Frame
    rows: Mask
    questionnaire: Questionnaire

    def __call__(self, name: str, *, as_levels: bool = False) -> Answers:
        """With `as_levels`, numbers are answers however many there are."""
        labels = self.questionnaire.answers.get(name, {})
        if self.frame.is_numeric(name) and not as_levels:
            values = np.where(self.rows, self.frame.values(name), np.nan)
            if (found := self._amounts(name, values, labels)) is not None:
                return found
        found = self._levels(name, labels)
        return (
            found
            if as_levels or self.frame.is_numeric(name)
            else self._amounts_in_text(found, labels) or found
        )

    def _answer(self, name: str, code: Any, label: str | None) -> Answer:
        text = " ".join(str(code if label is None else label).split())
        declared = self.questionnaire.is_missing(name, code)
        kind: Kind = "not asked" if is_not_asked(text) else "no answer" if is_no_answer(text) else "answer"
        return Answer(code, text, kind, label is not None, declared)

    def _levels(self, name: str, labels: Mapping[Any, str]) -> Answers:
        column = self.frame.coded(name)
        seen = np.flatnonzero(sums(column.codes, self.rows, len(column.levels))).tolist()
        levels = {place: column.levels[place] for place in seen if spelling(column.levels[place]) != ""}
        code_of = _codes(list(levels.values()), labels, is_numeric=self.frame.is_numeric(name))
        chosen = set(code_of.values())
        shown = labels if len(labels) - len(chosen) <= _MOST_UNCHOSEN else [c for c in labels if c in chosen]
        answers = [self._answer(name, code, labels[code]) for code in shown]
        place_of = {code: place for place, code in enumerate(shown)}
        index = np.full(len(column.levels), -1)
        unlabelled: dict[str, int] = {}  # by their text, in which stray spaces make no difference
        for place, level in levels.items():
            if level in code_of:
                index[place] = place_of[code_of[level]]
                continue
            answer = self._answer(name, level, None)
            index[place] = unlabelled.setdefault(answer.label, len(answers))
            answers += [answer] * int(index[place] == len(answers))
        return _ordered(Answers(name, answers, np.where(self.rows, index[column.codes], -1)))

    def _amounts(self, name: str, values: Floats, labels: Mapping[Any, str]) -> Answers | None:
        """None if the numbers are codes or the points of a short scale."""
        seen, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        labelled = {float(key): text for code, text in labels.items() if _is_number(key := spelling(code))}  # type: ignore[arg-type]
        bare, counts = (each[~np.isin(seen, list(labelled))] for each in (seen, counts))
        # Where few answered, amounts are few too, but they seldom repeat and are too large or too fine for codes.
        are_amounts = len(bare) > LONGEST_SCALE or (
            2 * len(bare) > counts.sum()
            and (np.median(np.abs(bare)) > _LARGEST_CODE or (bare != np.rint(bare)).any())
        )
        if not are_amounts or len(bare) < len(seen) - len(bare):
            return None
        doubts = doubtful(labelled, seen.tolist()) if labelled else []
        codes = {code for code in doubts if not _names_itself(code, labelled[code])} | _set_aside(
            bare, counts
        )
        codes -= set(self.questionnaire.amounts.get(name, ()))
        if name in self.questionnaire.missing:
            codes |= {code for code in seen.tolist() if self.questionnaire.is_missing(name, code)}
        answers, index = [Answer(None, "An amount", "amount")], np.where(np.isnan(values), -1, 0)
        for code in sorted(codes):
            index[values == code] = len(answers)
            answer = self._answer(name, code, labelled.get(code, f"Code {code:.15g}"))
            answers.append(answer if code in labelled else replace(answer, kind="no answer", labelled=False))
        return Answers(name, answers, index, np.where(index == 0, values, np.nan))

    def _amounts_in_text(self, found: Answers, labels: Mapping[Any, str]) -> Answers | None:
        """Numbers that are text only because some cells say "Refused". Other text of digits holds codes."""
        numbers = [answer.number for answer in found.answers]
        words = [place for place, number in enumerate(numbers) if number is None]
        if not (words or labels) or any(_is_plain_answer(found.answers[place]) for place in words):
            return None
        values = np.array([*numbers, None], float)[found.index]
        if (amounts := self._amounts(found.name, values, labels)) is None:
            return None
        worded = found.arranged(words)
        index = np.where(worded.index < 0, amounts.index, worded.index + len(amounts.answers))
        return replace(amounts, answers=[*amounts.answers, *worded.answers], index=index)


def _is_number(key: Any) -> bool:
    return isinstance(key, int | float)


def _is_plain_answer(answer: Answer) -> bool:
    return answer.kind == "answer" and not answer.labelled and not answer.declared


def _names_itself(code: float, label: str) -> bool:
    """As a top code does: 97 "97 or older"."""
    figures = [float(figure.replace(",", "")) for figure in _FIGURE.findall(label)]
    return code in figures and not (is_no_answer(label) or is_not_asked(label))


def _set_aside(seen: Floats, counts: Floats) -> set[float]:
    """Codes such as 999 and -9 that lie far outside the other amounts, or 99 if it recurs beyond a gap."""
    ends = np.unique([*seen[:9], *seen[-9:]]).tolist()
    codes = [code for code in ends if _SET_ASIDE.fullmatch(f"{code:.15g}")]
    if not len(rest := seen[~np.isin(seen, codes)]):
        return set()
    is_signed = rest[0] < 0 or {-1, -2, -3, -4} <= set(codes)
    lowest = min((code for code in codes if code > rest[-1]), default=0)
    recurring = seen[(counts > 1) & (seen > rest[-1])] if lowest > rest[-1] + 1 else ()
    return {
        code
        for code in codes
        if code >= _FAR * abs(rest[-1])
        or (code < 0 and not is_signed)
        or (code in recurring and code % 10 >= 8)
    }


def _codes(levels: list[Any], labels: Mapping[Any, str], *, is_numeric: bool) -> dict[Any, Any]:
    """The code of each level that has a label. A frame holds the codes or the labels, and labels can be numbers."""
    if not labels:
        return {}
    as_codes = {spelling(code): code for code in labels}
    as_labels = {spelling(form): code for code, text in labels.items() for form in (text, f"{text} ({code})")}
    keys = [spelling(level) for level in levels]
    are_codes = is_numeric or sum(key in as_codes for key in keys) > sum(key in as_labels for key in keys)
    known = as_codes if are_codes else as_codes | as_labels
    return {level: known[key] for level, key in zip(levels, keys) if key in known}


def _ordered(found: Answers) -> Answers:
    """In the order of the labels, of the codes or of the column's type. Other text goes by its meaning."""
    answers = found.answers
    order = [
        place
        for place, (answer, count) in enumerate(zip(answers, found.counts))
        if count or (answer.kind == "answer" and not answer.declared)
    ]
    real = [place for place in order if answers[place].kind == "answer"]
    texts = [answers[place].label for place in order]
    if any(answer.labelled for answer in answers):
        if not all(answer.labelled for answer in answers):  # as on a scale that labels only its ends
            order.sort(key=lambda place: (answers[place].number is None, answers[place].number or 0))
    elif all(isinstance(answer.code, str) for answer in answers) and (
        texts == sorted(texts) or texts == sorted(texts, key=str.casefold)
    ):
        ranks = dict(zip(real, _ranks([answers[place].label.casefold() for place in real])))
        return found.arranged([*sorted(real, key=ranks.__getitem__), *(p for p in order if p not in ranks)])
    # Codes such as -9 come first in a file. "Not sure" in the middle of a scale stays there.
    first = next((number for number, place in enumerate(order) if answers[place].kind == "answer"), 0)
    return found.arranged([*order[first:], *order[:first]])


def _ranks(texts: list[str]) -> list[Any]:
    for scale in _SCALES:
        if set(texts) <= set(scale):
            return [scale.index(text) for text in texts]

    def rank(text: str) -> tuple:
        """Bands go by their first figure, after "None" and "Under 18"."""
        if found := _FIGURE.search(text):
            sign = -1 if text.startswith("-") else 1
            return 1, sign * float(found[0].replace(",", "")), _BELOW.match(text) is None
        return 0 if text in ("none", "never") else 3 if text.startswith("other") else 2, 0, False

    are_bands = 2 * sum(_FIGURE.search(text) is not None for text in texts) > len(texts)
    return [rank(text) if are_bands else text.startswith(("other", "none")) for text in texts]
