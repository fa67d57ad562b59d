"""Size bands as rows of a targets file.

A band has two rows, for its count and its total. Their level names both its edges, so a lost band leaves a gap.
"""

import math
import re
from collections.abc import Iterator, Mapping

import numpy as np

from steelyard.errors import Message
from steelyard.numerics.weighting.bands import Bands
from steelyard.survey.data.targets import damaged_bands

COUNT, TOTAL = "band count", "band total"
Span = tuple[float, float]
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_LEVEL = re.compile(rf"all|under ({_NUMBER})|from ({_NUMBER})(?: to under ({_NUMBER}))?", re.IGNORECASE)


def figures_of(bands: Bands) -> Iterator[tuple[str, str, float]]:
    """The kind, the level and the figure of each row."""
    levels = [_level(span) for span in zip(bands.edges.tolist(), bands.upper_edges.tolist())]
    for kind, figures in ((COUNT, bands.counts), (TOTAL, bands.totals)):
        yield from ((kind, level, figure) for level, figure in zip(levels, figures.tolist()))


def bands_from(name: str, counts: Mapping[str, float], totals: Mapping[str, float]) -> Bands:
    """From the figures of a column's rows, by their levels."""
    if lone := sorted(counts.keys() ^ totals.keys()):
        lost = TOTAL if lone[0] in counts else COUNT
        raise damaged_bands(name, Message(t"the band {lone[0]!r} has no row of the kind {lost!r}"))
    spans = sorted((_span(name, level), level) for level in counts)
    lower, upper = np.array([span for span, _ in spans]).T
    for reached, resumed in zip([-math.inf, *upper.tolist()], [*lower.tolist(), math.inf]):
        if reached < resumed:
            raise damaged_bands(name, Message(t"the band {_level((reached, resumed))!r} is missing"))
        if reached > resumed:
            raise damaged_bands(name, Message(t"bands overlap in {_level((resumed, reached))!r}"))
    return Bands(lower, *(np.array([figures[level] for _, level in spans]) for figures in (counts, totals)))


def _level(span: Span) -> str:
    parts = [f"{word} {edge!r}" for word, edge in zip(("from", "under"), span) if math.isfinite(edge)]
    return " to ".join(parts) or "all"


def _span(name: str, level: str) -> Span:
    if not (found := _LEVEL.fullmatch(level)):
        raise damaged_bands(name, Message(t"the level {level!r} is not of the form 'from 10 to under 20'"))
    return float(found[2] or -math.inf), float(found[1] or found[3] or math.inf)
