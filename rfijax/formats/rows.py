"""Sorts a table of spectra, one a row, into waterfalls. Rows may be unsorted, missing or repeated."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from rfijax.formats.placement import even, pieces

# Rows are read and reordered in pieces that stay in the processor's cache.
_PIECE_BYTES = 2**21
# Up to this size, rewriting the rows between two runs, such as an autocorrelation's, costs less than another HDF5 call.
_GAP_ROWS, _GAP_SAMPLES = 16, 2**14


@dataclasses.dataclass(frozen=True)
class RowPlacement:
    """The placement of a block whose spectra are rows of a stored array [row, freq, pol]."""

    array: str
    shape: tuple[int, int, int, int]  # the block's
    rows: np.ndarray  # ascending
    waterfall: np.ndarray  # for each row, its index along the block's batch axis
    step: np.ndarray  # and along its time axis
    # If a stored row holds more than the block's [freq, pol], or has other axes of length 1: the part that is its.
    within: tuple[int | slice, ...] = ()

    @property
    def samples(self) -> int:
        return len(self.rows) * self.shape[1] * self.shape[3]

    def split(self, waterfalls: int, steps: int) -> Iterator[Self]:
        count, pols, times, channels = self.shape
        batch, length = even(count, waterfalls), even(times, steps)
        for part in groups(self.waterfall // batch * times + self.step // length):
            waterfall, step = self.waterfall[part] % batch, self.step[part] % length
            shape = (int(waterfall.max()) + 1, pols, min(length, times - int(self.step[part[0]] - step[0])), channels)
            yield dataclasses.replace(self, shape=shape, rows=self.rows[part], waterfall=waterfall, step=step)

    def during(self, edges: Sequence[int]) -> Iterator[tuple[np.ndarray, Self]]:
        order = np.argsort(self.step, kind="stable")
        bounds = np.searchsorted(self.step[order], edges)
        for (start, stop), (first, last) in zip(itertools.pairwise(edges), itertools.pairwise(bounds), strict=True):
            part = np.sort(order[first:last])
            present, waterfall = np.unique(self.waterfall[part], return_inverse=True)
            shape = (len(present), self.shape[1], stop - start, self.shape[3])
            step = self.step[part] - start
            yield present, dataclasses.replace(self, shape=shape, rows=self.rows[part], waterfall=waterfall, step=step)

    def of(self, waterfalls: np.ndarray) -> Self:
        renumbered = np.full(self.shape[0], -1)
        renumbered[waterfalls] = np.arange(len(waterfalls))
        waterfall = renumbered[self.waterfall]
        part, shape = waterfall >= 0, (len(waterfalls), *self.shape[1:])
        return dataclasses.replace(
            self, shape=shape, rows=self.rows[part], waterfall=waterfall[part], step=self.step[part]
        )

    def step_times(self, times: np.ndarray) -> np.ndarray:
        """[time] from the time of each of `rows`: the latest in each step."""
        latest = np.full(self.shape[2], np.nan)
        np.fmax.at(latest, self.step, times)
        return latest

    def spread(self, values: np.ndarray) -> np.ndarray:
        """[batch, time] from one number for each of `rows`; NaN for padding."""
        grid = np.full((self.shape[0], self.shape[2]), np.nan)
        grid[self.waterfall, self.step] = values
        return grid

    def assemble(self, read: Callable[[np.ndarray], np.ndarray], dtype: Any, padding: Any) -> np.ndarray:
        """The block, from `read(rows)`, which gives their cells [row, freq, pol]."""
        block = np.empty(self.shape, dtype)
        if self.samples < block.size:
            block.fill(padding)
        for piece in self._pieces(block):
            block[self.waterfall[piece], :, self.step[piece]] = read(self.rows[piece]).swapaxes(1, 2)
        return block

    def cells(self, block: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The reverse of `assemble`: rows and their cells, piece by piece."""
        for piece in self._pieces(block):
            spectra = block[self.waterfall[piece], :, self.step[piece]]
            yield self.rows[piece], np.stack(list(spectra.swapaxes(0, 1)), -1)

    def gather(self, stored: Any, padding: Any = True) -> np.ndarray:
        def read(rows: np.ndarray) -> np.ndarray:
            parts = [stored[span, *self.within] for _, span in consecutive(rows)]
            return np.concatenate(parts).reshape(len(rows), self.shape[3], self.shape[1])

        return self.assemble(read, stored.dtype.newbyteorder("="), padding)

    def scatter(self, stored: Any, mask: np.ndarray) -> None:
        cell = np.broadcast_to(False, stored.shape[1:])[self.within].shape
        gap = min(_GAP_ROWS, _GAP_SAMPLES // (self.shape[1] * self.shape[3]))
        for rows, cells in self.cells(mask):
            for run in runs((np.diff(rows, prepend=rows[0]) > gap + 1).cumsum()):
                span, values = slice(rows[run.start], rows[run.stop - 1] + 1), cells[run].reshape(-1, *cell)
                if len(values) < span.stop - span.start:
                    whole = np.array(stored[span, *self.within])
                    whole[rows[run] - span.start], values = values, whole
                stored[span, *self.within] = values

    def _pieces(self, block: np.ndarray) -> Iterator[slice]:
        row_bytes = self.shape[1] * self.shape[3] * max(block.itemsize, 2)  # flags are held in two orders at once
        return pieces(slice(0, len(self.rows)), _PIECE_BYTES // row_bytes)


def runs(values: np.ndarray) -> list[slice]:
    """The runs of equal values."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges) if stop > start]


def consecutive(rows: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Each run of consecutive `rows`: where it lies among them, and the rows that it spans."""
    for run in runs(rows - np.arange(len(rows))):
        yield run, slice(int(rows[run.start]), int(rows[run.stop - 1]) + 1)


def number(keys: Sequence[np.ndarray]) -> np.ndarray:
    """For each row, the rank of its combination of `keys` among those that occur: 0, 1, 2, ..."""
    varying = [key for key in keys if (key != key[0]).any()]
    ranks = np.zeros(len(keys[0]), np.intp)
    if varying:
        order = np.lexsort(varying[::-1])
        ranks[order[1:]] = np.any([key[order[1:]] != key[order[:-1]] for key in varying], 0).cumsum()
    return ranks


def groups(labels: np.ndarray) -> list[np.ndarray]:
    """The indices of each label's rows, ascending."""
    order = np.argsort(labels, kind="stable")
    return [order[run] for run in runs(labels[order])]


def grids(source: np.ndarray, time: np.ndarray, interval: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Lay out the rows of one scan and window, given each row's source (such as a baseline), time and duration.

    Yields (rows, waterfall, step) for each set of waterfalls that share a time axis. A row that repeats another's
    source and time goes to a further waterfall, so every row has a place of its own.
    """
    source = number([source, _occurrence(number([source, time]))])
    for rows in groups(_averaging(source, interval)[source]):
        waterfall, step = number([source[rows]]), number([time[rows]])
        if 4 * np.bincount(waterfall).max() < 3 * (step.max() + 1):
            # The sources do not share their time stamps, so a common axis would be mostly gaps.
            order = np.argsort(step, kind="stable")
            step[order] = _occurrence(waterfall[order])
        yield rows, waterfall, step


def _averaging(source: np.ndarray, interval: np.ndarray) -> np.ndarray:
    """For each source, its longest integration as a multiple of the shortest such."""
    longest = np.zeros(source.max() + 1)
    np.fmax.at(longest, source, interval)
    return np.rint(longest / longest.min()) if longest.min() > 0 else np.ones_like(longest)


def _occurrence(labels: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows have its label. Labels are 0, 1, 2, ..."""
    order = np.argsort(labels, kind="stable")
    counts = np.bincount(labels)
    earlier = np.empty_like(order)
    earlier[order] = np.arange(len(labels)) - np.repeat(counts.cumsum() - counts, counts)
    return earlier
