"""Gathers the bright things that were kept in a file, in memory that does not grow with its length."""

import heapq
import threading
from collections.abc import Iterable

import numpy as np

from rfijax.flagging import pauses
from rfijax.flagging.recipe import Recipe
from rfijax.formats.observation import Block, Observation
from rfijax.formats.rows import runs
from rfijax.methods.context import Context
from rfijax.report.counts import first_index
from rfijax.report.noise import Stretch
from rfijax.report.summary import Kept, Span

_LISTED = 10  # of the things that are seen in blocks
_REMEMBERED = 500  # of them, since many blocks may show one thing


class Sightings:
    def __init__(self, observation: Observation, recipe: Recipe) -> None:
        self._observation, self._recipe = observation, recipe
        self._start = np.inf  # the earliest time
        self._lines: dict[Span, Span] = {}  # those of the surveys: first and last times, by frequency range
        self._things: list[tuple[float, Kept]] = []  # with their S/N, and the file's own times
        self._lock = threading.Lock()

    def note(self, context: Context) -> None:
        """Takes the lines from a surveyed window's context."""
        if context.findings is None or context.freqs is None or context.times is None or "lines" not in context.keep:
            return
        lines = context.findings.lines
        with self._lock:
            for run in (run for run in runs(lines) if lines[run.start]):
                self._join(_ends(context.freqs[run]), _ends(context.times))

    def look(self, block: Block, mask: np.ndarray) -> None:
        """Seeks bright things in a flagged block. Any thread may call it."""
        times, things = pauses.time_axis(block.times), []
        # In visibilities the survey and the noise meter name the lines, and in most runs nothing else is kept.
        if self._recipe.method.surveys and (self._observation.kind != "visibilities" or self._keeps_events):
            things = self._bright_things(block, mask, times)
        with self._lock:
            self._start = min(self._start, np.inf if times is None else float(times.min()))
            self._things = heapq.nlargest(_REMEMBERED, self._things + things, key=lambda entry: entry[0])

    def kept(self, steady: Iterable[Stretch]) -> tuple[Kept, ...]:
        """The brightest things, and then the lines: the surveys', and the narrow `steady` features that are left."""
        lines = [Kept("line", band, span) for band, span in self._lines.items()]
        for line in (Kept("line", (stretch.low, stretch.high), None) for stretch in steady if stretch.unit == "Hz"):
            if not any(_is_same(line, other) for other in lines):
                lines.append(line)
        things: list[Kept] = []
        for _, thing in self._things:
            if len(things) < _LISTED and not any(_is_same(thing, other) for other in (*things, *lines)):
                things.append(thing)
        lines.sort(key=lambda line: line.hertz or ())
        return tuple(thing.counted_from(self._start) for thing in (*things, *lines))

    @property
    def _keeps_events(self) -> bool:
        return bool(set(self._recipe.keeping.kinds) - {"lines"})

    def _bright_things(self, block: Block, mask: np.ndarray, times: np.ndarray | None) -> list[tuple[float, Kept]]:
        from rfijax.flagging.kept import bright_things  # it imports SciPy, which is slow

        first = first_index(block, "t", self._observation.shapes[block.place.array])
        return [
            (x.snr, Kept(x.kind, x.freqs, x.seconds, x.channels, (first + x.steps[0], first + x.steps[1])))
            for x in bright_things(block.data, mask, self._recipe.context(block, times))
        ]

    def _join(self, band: Span, span: Span) -> None:
        """Lines that overlap in frequency are one."""
        for other in [other for other in self._lines if _overlap(band, other)]:
            times = self._lines.pop(other)
            band, span = _ends(np.array([band, other])), _ends(np.array([span, times]))
        self._lines[band] = span


def _is_same(first: Kept, second: Kept) -> bool:
    """Whether two sightings are of one thing. A line is one whenever it is seen."""
    in_band = _overlap(first.hertz or first.channels, second.hertz or second.channels)
    in_time = first.kind == "line" or _overlap(first.seconds or first.steps, second.seconds or second.steps)
    return first.kind == second.kind and in_band and in_time


def _overlap(first: Span | None, second: Span | None) -> bool:
    return first is not None and second is not None and first[0] <= second[1] and second[0] <= first[1]


def _ends(values: np.ndarray) -> Span:
    return float(values.min()), float(values.max())
