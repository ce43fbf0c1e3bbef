"""Survey, then decide: the two passes over each segment of a scan, for files and arrays alike.

The caller's thread does all the reading, and hands the work to `submit`. A job waits only for earlier ones, so they
may run at once, or in order on any number of threads.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

import numpy as np

from rfijax.flagging.recipe import Circumstances, Prepared, Recipe
from rfijax.flagging.segments import Part, Scan, Segment, spectrum_samples
from rfijax.formats.observation import Block
from rfijax.formats.placement import Placement
from rfijax.methods.context import Context, Findings

Read = Callable[[Placement], Block]


class Submit(Protocol):
    def __call__(self, job: Callable[[], Any], finish: Callable[[Any], None] | None = None) -> Future[Any]:
        """Run `job`, and then give its result to `finish` in the caller's thread, in order of submission."""


class Sizes(NamedTuple):
    """In samples. None of them changes the mask of a surveyed scan."""

    block: int
    waterfall: int  # a larger one that is not surveyed is cut along time
    held: int  # of a segment, kept from the first pass for the second; the rest is read again


@dataclasses.dataclass
class _Window:
    """One part of a segment, on its way through the passes."""

    part: Part
    read: Read
    unread: list[Placement]  # what the second pass must read
    held: list[Future[Prepared]] = dataclasses.field(default_factory=list)
    total: list[np.ndarray] | None = None
    context: Context | None = None
    findings: Findings | None = None


class _Surveyed(NamedTuple):
    segment: Segment
    windows: list[_Window]
    concluded: Future[Any] | None
    readers: contextlib.ExitStack


@dataclasses.dataclass(frozen=True)
class Passes:
    recipe: Recipe
    sizes: Sizes
    submit: Submit
    take: Callable[[Block, np.ndarray], None]  # is given each block and its mask
    note: Callable[[Context], None] | None = None  # is given each window's context, with its findings
    look: Callable[[Block, np.ndarray], None] | None = None  # is given what `take` is, but in the job's own thread
    amend: Callable[[Block], Block] = lambda block: block  # is applied to each block as it is read
    reading: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext  # surrounds every read

    def run(self, scans: Iterable[Scan]) -> None:
        """Each segment is surveyed before the last is decided, so that no worker waits for a conclusion."""
        waiting: list[_Surveyed] = []
        try:
            for segment in (segment for scan in scans for segment in scan.segments()):
                waiting.append(_Surveyed(segment, [], None, contextlib.ExitStack()))
                waiting[-1] = self._survey(segment, waiting[-1].readers)
                if len(waiting) > 1:
                    self._decide(waiting[0])
                    waiting.pop(0).readers.close()
            for last in waiting:
                self._decide(last)
        finally:
            for surveyed in waiting:
                surveyed.readers.close()

    def _survey(self, segment: Segment, readers: contextlib.ExitStack) -> _Surveyed:
        windows, room, latest = [], self.sizes.held, None
        for part in segment.parts:
            surveyed = self._blocks(part, part.surveyed, spectrum_samples(part.place.shape))
            count, pols, _, channels = part.place.shape
            others = self._blocks(part, np.setdiff1d(np.arange(count), part.surveyed), pols * channels)
            holds = np.cumsum([math.prod(place.shape) for place in surveyed]) <= room
            reads = len(surveyed) + np.count_nonzero(~holds) + len(others)
            with self.reading():
                window = _Window(part, readers.enter_context(part.stack.reading(part.place, int(reads))), others)
            for place, hold in zip(surveyed, holds, strict=True):
                block = self._read(window, place)
                latest = self.submit(functools.partial(self._summarise, segment, window, block, latest, hold))
                if hold:
                    window.held.append(latest)
                    room -= math.prod(place.shape)
                else:
                    window.unread.append(place)
            windows.append(window)
        if latest is not None:
            latest = self.submit(functools.partial(_conclude, segment, windows, latest), self._note)
        return _Surveyed(segment, windows, latest, readers)

    def _decide(self, surveyed: _Surveyed) -> None:
        for window in surveyed.windows:
            for prepare in self._preparations(surveyed.segment, window):
                job = functools.partial(self._mask, surveyed.segment, window, prepare, surveyed.concluded)
                self.submit(job, lambda result: self.take(*result))

    def _preparations(self, segment: Segment, window: _Window) -> Iterator[Callable[[], Prepared]]:
        while window.held:
            yield window.held.pop(0).result
        for place in window.unread:
            yield functools.partial(self._prepare, segment, self._read(window, place))

    def _blocks(self, part: Part, waterfalls: np.ndarray, spectrum: int) -> list[Placement]:
        """The places of `waterfalls`, one step of which counts as `spectrum` samples."""
        if not len(waterfalls):
            return []
        steps = part.place.shape[2]
        if not len(part.surveyed):
            steps = min(steps, max(self.sizes.waterfall // spectrum, 1))
        return list(part.place.of(waterfalls).split(self.sizes.block // (steps * spectrum), steps))

    def _read(self, window: _Window, place: Placement) -> Block:
        with self.reading():
            return self.amend(window.read(place))

    def _prepare(self, segment: Segment, block: Block) -> Prepared:
        is_whole = block.data.shape[2] == segment.parts[0].place.shape[2]
        return self.recipe.prepare(block, Circumstances(segment.times, segment.starts_scan) if is_whole else None)

    def _summarise(
        self, segment: Segment, window: _Window, block: Block, earlier: Future[Any] | None, hold: bool
    ) -> Prepared | None:
        assert segment.surveyor is not None
        prepared = self._prepare(segment, block)
        summaries = list(segment.surveyor.summarise(prepared.data, prepared.missing, prepared.context))
        # Rounding depends on the order, so the sums go waterfall by waterfall, whatever the blocks and the threads.
        if earlier is not None:
            earlier.result()
        for summary in summaries:
            if window.total is None:
                window.total = [np.array(values) for values in summary]
                window.context = dataclasses.replace(prepared.context, lengths=window.part.lengths)
            else:
                for total, values in zip(window.total, summary, strict=True):
                    total += values
        return prepared if hold else None

    def _mask(
        self, segment: Segment, window: _Window, prepare: Callable[[], Prepared], concluded: Future[Any] | None
    ) -> tuple[Block, np.ndarray]:
        prepared = prepare()
        if concluded is not None:
            concluded.result()
        mask = self.recipe.decide(prepared, segment.surveyor, window.findings)
        if self.look:
            self.look(prepared.block, mask)
        return prepared.block, mask

    def _note(self, contexts: Sequence[Context]) -> None:
        if self.note:
            for context in contexts:
                self.note(context)


def at_once(job: Callable[[], Any], finish: Callable[[Any], None] | None = None) -> Future[Any]:
    """The `Submit` that needs no thread."""
    done: Future[Any] = Future()
    done.set_result(job())
    if finish:
        finish(done.result())
    return done


def _conclude(segment: Segment, windows: list[_Window], summarised: Future[Any]) -> list[Context]:
    """Gives each window its findings, and returns their contexts."""
    assert segment.surveyor is not None
    summarised.result()
    known = [(window, window.context, tuple(window.total or ())) for window in windows if window.context is not None]
    known.sort(key=lambda entry: 0.0 if entry[1].freqs is None else float(entry[1].freqs[0]))
    ordered, contexts, totals = zip(*known, strict=True)
    for window, findings in zip(ordered, segment.surveyor.conclude(totals, contexts), strict=True):
        window.total, window.findings = None, findings
    return [dataclasses.replace(context, findings=window.findings) for window, context, _ in known]
