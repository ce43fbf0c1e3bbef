"""Gathers the spectral lines that the surveys of a file found, in memory that does not grow with its length."""

import numpy as np

from rfijax.formats.rows import runs
from rfijax.methods.context import Context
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

    def kept(self) -> tuple[Kept, ...]:
        found = sorted(self._seen.items())
        return tuple(Kept("line", band, (first - self._start, last - self._start)) for band, (first, last) in found)

    def _join(self, band: tuple[float, float], span: tuple[float, float]) -> None:
        """Lines that overlap in frequency are one."""
        for other in [other for other in self._seen if other[0] <= band[1] and band[0] <= other[1]]:
            times = self._seen.pop(other)
            band, span = (min(band[0], other[0]), max(band[1], other[1])), (min(*span, *times), max(*span, *times))
        self._seen[band] = span
