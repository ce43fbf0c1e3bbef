"""The mean amplitude over all cross-correlations, as one picture of the whole file, in bounded memory."""

import numpy as np

from rfijax.formats.observation import Block
from rfijax.report.counts import Totals
from rfijax.report.waterfalls import COLUMNS, ROWS, Waterfall, pixel_terms, waterfall_means


class ArrayMean:
    """Takes blocks in any order. It looks at their first polarisation."""

    def __init__(self) -> None:
        self._times, self._freqs = Totals(ROWS), Totals(2 * COLUMNS)
        self._sums = np.zeros((7, 0, 0))  # of `pixel_terms`

    def add(self, block: Block, mask: np.ndarray, present: np.ndarray) -> None:
        """`present` is [batch, time], and False for padding."""
        if block.baselines is None or block.times is None or block.freqs is None or not np.iscomplexobj(block.data):
            return
        times = np.fmin.reduce(block.times)
        steps = np.flatnonzero(np.isfinite(times))
        if not len(steps) or not np.isfinite(block.freqs).all():
            return
        sums = np.zeros((len(self._sums), *mask.shape[2:]), np.float32)
        with np.errstate(all="ignore"):
            for index, inside in enumerate(present):
                before = np.zeros(1, bool) if block.flags is None else block.flags[index, 0]
                terms = pixel_terms(block.data[index, 0], before, mask[index, 0], inside[:, None])
                for total, term in zip(sums, terms, strict=True):
                    total += term
            self._include(sums[:, steps], times[steps], np.asarray(block.freqs, float))

    def finished(self) -> Waterfall | None:
        if not self._sums.size:
            return None
        with np.errstate(all="ignore"):
            means = waterfall_means(self._sums)
        counts, channels = self._sums[:3].sum((1, 2)).astype(np.int64), np.arange(len(self._freqs.keys))
        return Waterfall("", None, None, counts, self._times.keys, self._freqs.keys, channels, *means)

    def _include(self, sums: np.ndarray, times: np.ndarray, freqs: np.ndarray) -> None:
        earlier = self._times.keys, self._freqs.keys
        for axis, keys in ((self._times, times), (self._freqs, freqs)):
            axis.add(keys, np.zeros((len(keys), 3), np.int64))
        if not all(map(np.array_equal, earlier, (self._times.keys, self._freqs.keys))):
            held, self._sums = self._sums, np.zeros((len(sums), len(self._times.keys), len(self._freqs.keys)))
            if held.size:
                self._scatter(held, *earlier)
        self._scatter(sums, times, freqs)

    def _scatter(self, sums: np.ndarray, times: np.ndarray, freqs: np.ndarray) -> None:
        pixels = []
        for dimension, axis, keys in ((1, self._times, times), (2, self._freqs, freqs)):
            order = np.argsort(keys, kind="stable")
            bins, starts = np.unique(np.searchsorted(axis.keys, keys[order], "right") - 1, return_index=True)
            sums = np.add.reduceat(sums.take(order, dimension), starts, dimension)
            pixels.append(bins)
        self._sums[:, pixels[0][:, None], pixels[1]] += sums
