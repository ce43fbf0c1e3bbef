"""Cuts scans into the segments that are surveyed, and chooses their baselines. Both depend on the data alone."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from rfijax.flagging import pauses
from rfijax.formats.observation import Layout, Stack
from rfijax.formats.placement import Divisible
from rfijax.methods import methods
from rfijax.methods.method import Surveyor

MOST_SURVEYED = 96  # baselines. More would cost time, and long ones add little: they wash interference out.
WATERFALL_SAMPLES = 2**22  # so that a segment's waterfall can be flagged in about half a gigabyte
LEAST_STEPS = 16  # fewer show no channel's level and noise, so size alone cuts no finer
_LEAST_POLS = 4  # a summary is about as large as that many polarisations, however few it sums up
_LEAST_BEAMS = 3  # with two, what one sees is as good as a majority
_SHORT_BIAS = 1.5  # the power that crowds the chosen ranks towards the short baselines, where interference is strongest
_SAME_TIME = 0.25  # of a step: windows whose stamps differ by less share a time grid


class Part(NamedTuple):
    """One window's waterfalls during one segment."""

    stack: Stack
    place: Divisible
    surveyed: np.ndarray  # those of its waterfalls that the survey reads, ascending
    lengths: np.ndarray | None  # theirs


class Segment(NamedTuple):
    parts: list[Part]
    times: np.ndarray | None  # [time]
    surveyor: Surveyor | None
    starts_scan: bool  # whether the telescope may have just moved: it is a scan's first, or follows a pause


@dataclasses.dataclass
class Scan:
    """The windows of a scan that share a time grid."""

    windows: list[tuple[Stack, Layout]]
    times: np.ndarray | None
    surveyor: Surveyor | None

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """For each window, that of its longest segment."""
        steps = max(stop - start for start, stop in itertools.pairwise(self._edges()))
        shapes = (stack.place.shape for stack, _ in self.windows)
        return [(count, pols, steps, channels) for count, pols, _, channels in shapes]

    def segments(self) -> Iterator[Segment]:
        edges, restarts = self._edges(), set(self._stretches())
        cuts = [cast(Divisible, stack.place).during(edges) for stack, _ in self.windows]
        for (start, stop), *found in zip(itertools.pairwise(edges), *cuts, strict=True):
            pairs = zip(self.windows, found, strict=True)
            parts = [self._part(*window, present, place) for window, (present, place) in pairs if len(present)]
            times = None if self.times is None else self.times[start:stop]
            yield Segment(parts, times, self.surveyor, start in restarts)

    def _part(self, stack: Stack, layout: Layout, present: np.ndarray, place: Divisible) -> Part:
        if self.surveyor is None:
            return Part(stack, place, np.zeros(0, int), None)
        baselines, lengths = (None if x is None else x[present] for x in (layout.baselines, layout.lengths))
        surveyed = choose(len(present), baselines, lengths)
        return Part(stack, place, surveyed, None if lengths is None else lengths[surveyed])

    def _stretches(self) -> list[int]:
        return pauses.edges(self.times, self.windows[0][0].place.shape[2])

    def _edges(self) -> list[int]:
        if self.surveyor is None:
            return self._stretches()
        spectrum = max(spectrum_samples(stack.place.shape) for stack, _ in self.windows)
        edges = [0]
        for start, stop in itertools.pairwise(self._stretches()):
            steps = stop - start
            for_size = min(math.ceil(steps * spectrum / WATERFALL_SAMPLES), steps // LEAST_STEPS)
            count = max(math.ceil(steps / self.surveyor.most_steps), for_size)
            edges += [start + steps * (piece + 1) // count for piece in range(count)]
        return edges


def scans(stacks: Sequence[Stack]) -> list[Scan]:
    """Those of `stacks`, which all have a layout."""
    found: list[Scan] = []
    grids: dict[tuple[int, ...], list[Scan]] = collections.defaultdict(list)
    for stack in stacks:
        assert stack.layout is not None
        layout = stack.layout()
        times = pauses.time_axis(layout.times)
        # Powers are surveyed window by window, and so need not wait for one another.
        others = grids[(*layout.scan, len(layout.times))] if layout.is_cross else []
        scan = next((other for other in others if _same_grid(other.times, times)), None)
        if scan is None:
            scan = Scan([], times, _surveyor(stack, layout))
            others.append(scan)
            found.append(scan)
        scan.windows.append((stack, layout))
    return found


def spectrum_samples(shape: tuple[int, ...]) -> int:
    """What one step of a surveyed waterfall of that [batch, pol, time, freq] counts as."""
    return max(shape[1], _LEAST_POLS) * shape[3]


def choose(count: int, baselines: np.ndarray | None, lengths: np.ndarray | None) -> np.ndarray:
    """Which of `count` waterfalls to survey: spread over the lengths and the antennas, with more of the short ones."""
    if count <= MOST_SURVEYED:
        return np.arange(count)
    order = np.arange(count) if lengths is None else np.argsort(lengths, kind="stable")
    ranks = np.arange(MOST_SURVEYED + 1)
    bias = 1 if lengths is None else _SHORT_BIAS
    bounds = ranks + ((count - MOST_SURVEYED) * (ranks / MOST_SURVEYED) ** bias).astype(int)
    if baselines is None:
        return np.sort(order[bounds[:-1]])
    antennas = np.unique(baselines, return_inverse=True)[1].reshape(count, 2)
    uses, chosen = np.zeros(antennas.max() + 1, int), []
    for start, stop in itertools.pairwise(bounds):
        alike = order[start:stop]
        chosen.append(alike[uses[antennas[alike]].sum(1).argmin()])
        uses[antennas[chosen[-1]]] += 1
    return np.sort(chosen)


def _surveyor(stack: Stack, layout: Layout) -> Surveyor | None:
    # With no fringes stopped, a steady phase is no sign of the sky, and the Galaxy's ripples pass for wide bands.
    if layout.is_cross and layout.drifts:
        return None
    count, _, steps, _ = stack.place.shape
    beams = count if layout.baselines is None else len(np.unique(layout.baselines[:, 0]))
    if layout.is_cross or (beams >= _LEAST_BEAMS and steps >= LEAST_STEPS):
        return methods.surveyor(is_complex=layout.is_cross)
    return None


def _same_grid(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    if first is None or second is None:
        return first is second
    step = np.abs(np.diff(first)).min() if len(first) > 1 else np.inf
    return bool((np.abs(first - second) <= _SAME_TIME * step).all())
