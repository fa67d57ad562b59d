"""Columns that are no questions, or whose cells a client must not see: ids, weights, dates and open text."""

import re
from datetime import date, time, timedelta

import numpy as np

from steelyard.survey.banner.answers import LONGEST_SCALE, SCALE_WORDS, Answer, Answers

MOST_ANSWERS = 100  # of a question that nobody named
FEW = 3  # text that fewer respondents gave may be their own words
_MOST_WRITTEN_IN = 0.2  # the share of such text in a closed question with an "other: specify"
_SENTENCE = 80  # characters, on average, that the answers of a closed question do not reach

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ID = re.compile(
    r"\w*(?<!pa)(?<!cov)(?<!val)id|ids|identifier|key|serial|record|uuid|pin|psu|cluster|stratum|strata|code|fips|"
    r"zip\w*|postcode|postal|phone|telephone|tel|ip|lat|latitude|lon|lng|longitude|interviewer|county|tract|state"
)
_WEIGHT = re.compile(r"\w*(?:weight|wgt|wght)\w*|wt\w{0,6}|\w{0,4}wt|w|pw|rep")
_PERSONAL = re.compile(
    r"(?:first|last|sur|full|user)?name|e?mail|address|street|phone|telephone|comments?|verbatims?|specify|"
    r"open|openend\w*|oe|freetext|text|txt|remarks?|notes?|feedback"
)
_SAYS_ID = re.compile(
    r"\bID\b|(?i:\bidentifi(?:er|cation)\b|\b(?:serial|case|phone) number\b|\b(?:zip|post) ?code\b)"
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{2,4}\b|\d\d?:\d\d:\d\d")
OPEN_TEXT = "open text or ids"


def _written_in(found: Answers, *, labelled_too: bool = False) -> np.ndarray:
    """The answers that only a respondent or two gave."""
    has_tags = any(answer.declared for answer in found.answers)  # Stata's make the numbers beside them text

    def is_free(answer: Answer) -> bool:
        if answer.labelled or answer.label.casefold() in SCALE_WORDS:
            return labelled_too
        return isinstance(answer.code, str) and not (has_tags and answer.number is not None)

    free = [answer.kind == "answer" and not answer.declared and is_free(answer) for answer in found.answers]
    return np.array(free, bool) & (found.counts > 0) & (found.counts < FEW)


def is_verbatim(found: Answers) -> bool:
    """Whether it is plainly open text, even if someone named it or gave each cell a code."""
    rare = _written_in(found, labelled_too=True)
    return rare.sum() > LONGEST_SCALE and 2 * found.counts[rare].sum() > found.counts.sum()


def objection(found: Answers, text: str) -> str | None:
    """Why a column that nobody named is not tabulated, if it is not. `text` is its label."""
    words = [word.lower() for word in _WORD.findall(str(found.name))]

    def is_named(pattern: re.Pattern) -> bool:
        return any(map(pattern.fullmatch, words))

    if not found.counts.any():
        return "blank"
    if found.amounts is not None:
        amounts = found.amounts[found.index == 0]
        whole = bool((amounts == np.rint(amounts)).all())
        if is_named(_WEIGHT) and not (
            whole and amounts.min() > 1
        ):  # a body's weight is mostly in whole units
            return "weights"
        is_unique = whole and len(np.unique(amounts)) == len(amounts)
        return "ids or codes" if is_unique or is_named(_ID) or _SAYS_ID.search(text) else None
    if is_verbatim(found):
        return OPEN_TEXT
    chosen = [answer for answer, count in zip(found.answers, found.counts) if count]
    if not any(answer.labelled for answer in chosen if answer.kind == "answer"):
        if any(isinstance(each.code, date | time | timedelta) or _DATE.match(each.label) for each in chosen):
            return "dates"
        if any(isinstance(each.code, str | bytes) for each in chosen) and (
            is_named(_PERSONAL)
            or any(isinstance(each.code, bytes) for each in chosen)
            or found.counts[_written_in(found)].sum() > _MOST_WRITTEN_IN * found.counts.sum()
            or np.mean([len(each.label) for each in chosen]) > _SENTENCE
        ):
            return OPEN_TEXT
        if is_named(_WEIGHT) and any(isinstance(each.code, float) for each in chosen):
            return "weights"
        if words[-1:] == ["id"] or _SAYS_ID.search(text):
            return "ids or codes"
        if len(chosen) == 1:
            return "the same for all"
    return f"over {MOST_ANSWERS} answers" if len(chosen) - _written_in(found).sum() > MOST_ANSWERS else None


def without_written_in(found: Answers) -> Answers:
    """With the text that only a respondent or two gave as one answer."""
    if not (rare := _written_in(found)).any():
        return found
    pooled = found.arranged(np.flatnonzero(~rare).tolist(), Answer(None, "All other answers"))
    return pooled.arranged(
        sorted(range(len(pooled.answers)), key=lambda p: pooled.answers[p].kind != "answer")
    )
