"""Gathers the spectral lines that the surveys of a file found, in memory that does not grow with its length."""

from collections.abc import Iterable

import numpy as np

from rfijax.formats.rows import runs
from rfijax.frequencies import Range
from rfijax.methods.context import Context
from rfijax.report.noise import Stretch
from rfijax.report.summary import Kept


class Lines:
    """Give it each surveyed window's context, from one thread."""

    def __init__(self) -> None:
        self._start = np.inf
        self._seen: dict[tuple[float, float], tuple[float, float]] = {}  # first and last times, by frequency range

    def add(self, context: Context) -> None:
        if context.findings is None or context.freqs is None or context.times is None or "lines" not in context.keep:
            return
        first, last = float(context.times.min()), float(context.times.max())
        self._start, lines = min(self._start, first), context.findings.lines
        for run in (run for run in runs(lines) if lines[run.start]):
            band = float(context.freqs[run].min()), float(context.freqs[run].max())
            self._join(band, (first, last))

    def kept(self, bright: Iterable[Stretch]) -> tuple[Kept, ...]:
        """With the `bright` narrow and steady features that the mask left, if no survey named them."""
        found = {band: (first - self._start, last - self._start) for band, (first, last) in self._seen.items()}
        others = {(stretch.low, stretch.high) for stretch in bright if stretch.unit == "Hz"}
        others = {band for band in others if not any(_overlap(band, line) for line in found)}
        return tuple(Kept("line", band, found.get(band)) for band in sorted({*found, *others}))

    def _join(self, band: tuple[float, float], span: tuple[float, float]) -> None:
        """Lines that overlap in frequency are one."""
        for other in [other for other in self._seen if _overlap(band, other)]:
            times = self._seen.pop(other)
            band, span = (min(band[0], other[0]), max(band[1], other[1])), (min(*span, *times), max(*span, *times))
        self._seen[band] = span


def _overlap(first: Range, second: Range) -> bool:
    return first[0] <= second[1] and second[0] <= first[1]
