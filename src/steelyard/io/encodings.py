"""Bytes as text. charset-normalizer decodes them, and one rule of ours chooses among its readings.

The rule is here because survey files are mostly digits, with too few words for a detector's statistics. Alone,
charset-normalizer takes a Windows-1252 file whose only words are "à côté" for another script, whatever its
threshold and order of candidates. chardet does so with "Orléans" and "Lyon", and cchardet with "España".
"""

import re
from itertools import islice
from pathlib import Path

import charset_normalizer

from steelyard.errors import SteelyardError

WESTERN = "western"
_WESTERN_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# In the order in which they win when they fit equally well.
_ENCODINGS = [*_WESTERN_ENCODINGS, "cp1251", "cp1253", "gb18030", "cp932"]
# Almost any two letters of Cyrillic or Greek are also one ideograph, so these must fit much better to win.
_HANDICAPS = {"gb18030": 3, "cp932": 3}
_NO_THRESHOLD = 100  # tables of symbols and codes look like noise, so no score rules an encoding out
_JUDGED_RUNS = 10_000  # plenty to tell accents from words, and quick in a large file
_LONGEST_ACCENTS = 2  # as in Pää and ação


def decode(path: Path, encoding: str | None) -> tuple[bytes, str, bool]:
    """The file in UTF-8, its own encoding, and whether it has a byte order mark."""
    allowed = {None: _ENCODINGS, WESTERN: _WESTERN_ENCODINGS}.get(encoding, [encoding or ""])
    content = path.read_bytes()
    matches = charset_normalizer.from_bytes(content, cp_isolation=allowed, threshold=_NO_THRESHOLD)
    is_latin = len(matches) > 1 and _is_latin(content)
    match = min(matches, key=lambda match: _misfit(match, is_latin=is_latin), default=None)
    if match is None or "\0" in str(match):
        raise SteelyardError(
            t"{path} is not text in {encoding or 'a known encoding'}. "
            t"Name its encoding with `encoding`, or give it the extension of its real format."
        )
    return str(match).encode(), _encoding_of(match), match.bom


def _is_latin(content: bytes) -> bool:
    """Whether the bytes beyond ASCII mostly come in ones and twos, as accents do, and not as whole words."""
    runs = [len(run[0]) for run in islice(re.finditer(rb"[\x80-\xff]+", content), _JUDGED_RUNS)]
    in_words = sum(length for length in runs if length > _LONGEST_ACCENTS)
    return 2 * in_words <= sum(runs)


def _misfit(match: charset_normalizer.CharsetMatch, *, is_latin: bool) -> tuple[int, float, int]:
    """Valid Unicode is no accident, so it wins. Then comes Western text, or else the least garbled reading."""
    encoding = _encoding_of(match)
    rank = 0 if encoding.startswith("utf") else 1 if encoding == "cp1252" and is_latin else 2
    return rank, match.chaos * _HANDICAPS.get(encoding, 1), _preference(encoding)


def _encoding_of(match: charset_normalizer.CharsetMatch) -> str:
    return min(match.could_be_from_charset, key=_preference)


def _preference(encoding: str) -> int:
    return _ENCODINGS.index(encoding) if encoding in _ENCODINGS else 0
