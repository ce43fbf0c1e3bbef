"""Picks the waterfalls worth showing as blocks pass by, and keeps them at the size of a picture."""

import dataclasses
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from rfijax.formats.observation import Block
from rfijax.formats.placement import pieces

ROWS, COLUMNS = 320, 512
_READ = 2**19  # samples of a block that a picture looks at, where that leaves a spectrum for each of its rows
_PIECE = 2**16  # samples that stay in the processor's cache
_KEPT = 6
_LEVELS = 1000  # of the histogram from which the median score is read


@dataclasses.dataclass(frozen=True)
class Waterfall:
    """One polarisation, reduced to pixels [row, column]. A pixel with nothing to average is NaN."""

    label: str
    baseline: tuple[int, int] | None
    pol: int | None  # None if the file has only one
    counts: np.ndarray  # of the whole waterfall, in all polarisations
    times: np.ndarray  # [row], each one's first
    freqs: np.ndarray | None  # [column], Hz
    channels: np.ndarray  # [column], each one's first
    data: np.ndarray  # mean amplitude, or mean value of real data
    kept: np.ndarray  # the same, of the samples not flagged after
    before: np.ndarray  # the share flagged
    after: np.ndarray


class Gallery:
    """Finds the waterfall with the most new flags, and a typical one, among each block's worst and median."""

    def __init__(self, shapes: Iterable[tuple[int, ...]]) -> None:
        """`shapes` are the [pol, time, freq] of the file's waterfalls, before any is cut."""
        self._shapes = set(shapes)
        self._growing: list[_Sketch] = []
        self._kept: list[_Sketch] = []
        self._first_ends: dict[Hashable, float] = {}  # when each source's first block ended
        self._levels = np.zeros(_LEVELS + 1)

    def add(
        self, block: Block, mask: np.ndarray, present: np.ndarray, times: np.ndarray, counts: np.ndarray, first: int
    ) -> None:
        """`present` and `times` are [batch, time], `counts` [batch, 3], and `first` numbers the first waterfall."""
        scores = _score(counts)
        live = scores >= 0
        self._levels += np.bincount(np.rint(np.sqrt(scores[live]) * _LEVELS).astype(int), counts[live, 0], _LEVELS + 1)
        names = (first + np.arange(len(counts)))[:, None] if block.baselines is None else block.baselines
        source = (block.label, block.scan, block.place.array, block.data.shape[1::2], np.iscomplexobj(block.data))

        # A waterfall's pieces come in order of time, but other baselines and windows may come between them.
        chosen: dict[int, _Sketch] = {}
        sketches = self._kept + self._growing
        for sketch in sketches:
            if sketch.source == source:
                for index in np.flatnonzero((names == sketch.name).all(1) & (counts[:, 0] > 0))[:1]:
                    if times[index][present[index]][0] > sketch.last:
                        chosen[index] = sketch
        self._kept = self._ranked([sketch for sketch in sketches if sketch not in chosen.values()])[:_KEPT]

        # Only a first piece starts a picture, so that each shows a whole waterfall.
        is_whole = mask.shape[1:] in self._shapes
        first_end = self._first_ends.setdefault(source, np.fmax.reduce(times, None))
        is_later = np.fmin.reduce(times, None) > first_end and not (is_whole and block.baselines is None)
        if not chosen and not is_later:
            order = np.argsort(scores, kind="stable")
            for index in {order[-1], order[-1 - np.count_nonzero(live) // 2]}:
                if not is_whole or self._is_wanted(scores[index]):
                    chosen[index] = _Sketch(block, index, source, names[index])
        for index, sketch in chosen.items():
            sketch.add(block, index, mask, present[index], times[index], counts[index])
        self._growing = list(chosen.values())

    def chosen(self) -> dict[str, Waterfall]:
        if not (ranked := self._ranked([*self._kept, *self._growing])):
            return {}
        if len(ranked) == 1:
            return {"only": ranked[0].finished()}
        return {"worst": ranked[0].finished(), "typical": ranked[1].finished()}

    def _is_wanted(self, score: float) -> bool:
        """Pictures cost more than counts, so a whole waterfall gets one only if it clearly beats one that is kept."""
        if len(self._kept) < 2 or score > self._kept[0].score:
            return True
        median = self._median()
        return abs(score - median) < abs(self._kept[1].score - median) - median / 20

    def _median(self) -> float:
        running = self._levels.cumsum()
        return float(np.searchsorted(running, running[-1] / 2) / _LEVELS) ** 2

    def _ranked(self, sketches: list["_Sketch"]) -> list["_Sketch"]:
        """The worst, and then the others by their distance from the median so far."""
        median = self._median()
        by_score = sorted(sketches, key=lambda sketch: -sketch.score)
        return by_score[:1] + sorted(by_score[1:], key=lambda sketch: abs(sketch.score - median))


def _score(counts: np.ndarray) -> np.ndarray:
    """The share of new flags, with earlier ones as a tie-break. Negative where there is nothing to see."""
    samples, before, after = counts.T
    share = (np.maximum(after - before, 0) + before / 1000) / np.maximum(samples, 1)
    return np.where(before < samples, share, np.where(samples > 0, -1.0, -2.0))


def pixel_terms(data: np.ndarray, before: np.ndarray, after: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, ...]:
    """The seven arrays of the shape of `data` whose sums over a pixel give its means. Only samples `inside` count."""
    values = np.array(np.abs(data) if np.iscomplexobj(data) else data, np.float32)
    inside = np.broadcast_to(inside, values.shape).copy()
    finite = np.isfinite(values) & inside
    values[~finite] = 0
    kept = finite & ~after
    return (inside, before & inside, after & inside, finite, values, kept, values * kept)


def waterfall_means(sums: np.ndarray) -> tuple[np.ndarray, ...]:
    """A `Waterfall`'s data, kept, before and after, from the sums of `pixel_terms`."""
    samples, before, after, finite, total, kept, kept_total = sums
    return total / finite, kept_total / kept, before / samples, after / samples


class _Sketch:
    """Sums for each pixel. Whenever the waterfall outgrows them, pairs of rows merge."""

    def __init__(self, block: Block, index: int, source: Hashable, name: np.ndarray) -> None:
        self.source, self.name, self.last = source, name.copy(), -np.inf
        self._label, self._freqs, self._is_baseline = block.label, block.freqs, block.baselines is not None
        _, self._pols, _, channels = block.data.shape
        usable = (pol for pol in range(self._pols) if block.flags is None or not block.flags[index, pol].all())
        self._pol = next(usable, 0)
        self._width = -(-channels // COLUMNS)
        self._channels = np.arange(0, channels, self._width)
        self._counts = np.zeros(3, np.int64)
        self._steps, self._height = 0, 1
        self._sums = np.zeros((7, 0, len(self._channels)), np.float32)
        self._times = np.zeros(0)

    @property
    def score(self) -> float:
        return float(_score(self._counts))

    def add(
        self, block: Block, index: int, mask: np.ndarray, present: np.ndarray, times: np.ndarray, counts: np.ndarray
    ) -> None:
        self._counts += counts
        steps = np.flatnonzero(present)
        self.last = times[steps[-1]]
        start, self._steps = self._steps, self._steps + len(steps)
        while self._steps > ROWS * self._height:
            self._sums = np.add.reduceat(self._sums, np.arange(0, len(self._times), 2), 1)
            self._times, self._height = self._times[::2], 2 * self._height

        rows = np.arange(start // self._height, -(-self._steps // self._height))
        edges = (np.r_[rows, rows[-1] + 1] * self._height - start).clip(0, len(steps))
        stride = -(-len(steps) * mask.shape[3] // _READ)
        picks = edges[:-1, None] + np.arange(0, min(self._height, len(steps)), stride)
        spectra, inside = steps.take(picks, mode="clip"), (picks < edges[1:, None])[..., None]
        planes = [None if x is None else x[index, self._pol] for x in (block.data, block.flags, mask)]
        parts = pieces(slice(0, len(rows)), _PIECE // (picks.shape[1] * mask.shape[3]))
        shared = len(self._times) - rows[0]
        with np.errstate(all="ignore"):
            sums = np.concatenate([self._pixels(planes, spectra[part], inside[part]) for part in parts], 1)
            sums[:, :shared] += self._sums[:, rows[0] :]
        self._sums = np.concatenate([self._sums[:, : rows[0]], sums], 1)
        self._times = np.r_[self._times, times[steps[edges[shared:-1]]]]

    def _pixels(self, planes: list[Any], spectra: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """Sums [7, row, column] over those `spectra` [row, n] that are `inside`, of the data, flags and mask."""
        data, before, after = (np.zeros(1, bool) if plane is None else plane[spectra] for plane in planes)
        terms = pixel_terms(data, before, after, inside)
        sums = np.zeros((len(terms), len(spectra), len(self._channels) * self._width), np.float32)
        for term, total in zip(terms, sums, strict=True):
            term.sum(1, out=total[:, : term.shape[2]])
        return np.einsum("srcw->src", sums.reshape(len(terms), len(spectra), -1, self._width))

    def finished(self) -> Waterfall:
        with np.errstate(all="ignore"):
            data, kept, before, after = waterfall_means(self._sums)
        return Waterfall(
            label=self._label,
            baseline=(int(self.name[0]), int(self.name[1])) if self._is_baseline else None,
            pol=self._pol if self._pols > 1 else None,
            counts=self._counts.copy(),
            times=self._times,
            freqs=None if self._freqs is None else self._freqs[self._channels],
            channels=self._channels,
            data=data,
            kept=kept,
            before=before,
            after=after,
        )
