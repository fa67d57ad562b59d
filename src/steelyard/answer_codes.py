"""What the codes of a questionnaire and their labels say: an amount, no answer, or that a question was not asked."""

import re
from collections.abc import Collection, Mapping

_NO_ANSWER = re.compile(
    r"refus|declin(?:ed|e to)|\b(?:do|does|did)(?: no|n.?)t (?:know|apply|answer|remember)|prefer not|rather not"
    r"|\bno (?:answer|response|opinion|reply|data)|non.?response|can(?:no|.?)t (?:say|choose|remember)"
    r"|\bnot (?:appl|asked|answered|ascertained|available|stated|known|reported|sure|in univ)|inapp|unsure"
    r"|unknown|missing|skip|\b(?:dk|na|n/a|nap|iap|niu|nsp|ns/nc)\b"
    r"|wei(?:ß|ss) nicht|keine angabe|verweigert|ne sai[st] pas|sans réponse|n(?:o|ão) (?:sabe|contesta|respond)"
    r"|non (?:so|sa|risponde)\b|weet niet|vet (?:ikke|ej|inte)",
    re.IGNORECASE,
)
_ZERO = re.compile(r"(?:none|zero|never|nothing|nil|no|0)\b", re.IGNORECASE)
# The codes that questionnaires set aside, beyond the end of a scale: 7 to 9, 77, 88, 90 to 99, 997 and so on.
_SET_ASIDE = re.compile(r"[7-9]|([5-8])\1+|9+\d")
# A rating scale that labels only its ends has at most 11 points, or else runs from 0 to 100.
_LONGEST_SCALE = 10
_THERMOMETER = (0, 100)
_SCALE_ENDS = ({1, 7}, {1, 4, 7}, {1, 9}, {1, 5, 9})  # here 7 and 9 are not set aside

# As a whole label, or one of its parts: a word of `_NO_ANSWER` may also start an answer, as in "Skip breakfast".
_WHOLLY_NO_ANSWER = re.compile(
    rf"(?:i |i would |i.d |would )?(?:(?!declined$)(?:{_NO_ANSWER.pattern})\w*|ref|undecided)"
    r"(?: (?:to )?(?:say|answer|state|respond|disclose)| enough.*)?",
    re.IGNORECASE,
)
_NOT_ASKED = re.compile(
    r"not (?:applicable|asked|in universe)\b.*|does ?n.t apply|does not apply|(?:item |question )?inap\w*\b.*"
    r"|iap|nap|niu|n/?a|(?:legitimate|valid|logical|routed) skip\b.*|filtered(?: out)?|system.missing",
    re.IGNORECASE,
)
_ASIDES = re.compile(r"\([^)]*\)|\[[^]]*\]|^\s*-?\d+[.:)]? ")  # as in "9. Refused (VOL.)"


def _bare(label: str) -> str:
    return " ".join(_ASIDES.sub(" ", label).split()).strip(" .")


def is_not_asked(label: str) -> bool:
    """Whether a label says that the question was not for this respondent."""
    return _NOT_ASKED.fullmatch(_bare(label)) is not None


def is_no_answer(label: str) -> bool:
    """Whether a label says "don't know", "refused" or the like."""
    return any(_WHOLLY_NO_ANSWER.fullmatch(part.strip()) for part in re.split(r"[/,;]| or ", _bare(label)))


def doubtful(labels: Mapping[float, str], seen: Collection[float]) -> list[float]:
    """The labelled codes among the values `seen` that may not be amounts."""
    unlabelled = [value for value in seen if value not in labels]
    worded = {code for code, label in labels.items() if _NO_ANSWER.search(label)}
    scale = _without_outliers(labels.keys() - worded, {*labels, *seen} - worded)
    low, high = min(scale, default=0), max(scale, default=0)
    is_short = high - low <= _LONGEST_SCALE or (low, high) == _THERMOMETER
    is_scale = bool(scale) and all(is_short and low < value < high for value in unlabelled)

    def is_amount(code: float) -> bool:
        label = labels[code]
        if code in worded:  # "Not sure" can be the middle of a scale
            return is_scale and low < code < high
        says_its_number = label == f"{code:g}" or (code == 0 and _ZERO.match(label) is not None)
        return says_its_number or (is_scale and code in scale)

    return sorted(code for code in seen if code in labels and not is_amount(code))


def _without_outliers(codes: set[float], known: set[float]) -> set[float]:
    """Drop the set-aside codes that follow a gap, and negative ones unless the scale is like -2 to 2."""
    if codes in _SCALE_ENDS:
        return codes
    apart: set[float] = set()
    for code in sorted(codes):
        after_gap = code - 1 not in known or code - 1 in apart
        if after_gap and code > min(known) and _SET_ASIDE.fullmatch(f"{code:.15g}"):
            apart.add(code)
    codes = codes - apart
    top = max(codes, default=0)
    lowest = -top if -top in codes and top > 0 else 0
    return {code for code in codes if code >= lowest}
