"""Noise in place of flagged search data, drawn from each channel's own clean samples nearby.

Drawing samples, rather than rounding a Gaussian, keeps the mean and variance at any bit depth and for any distribution.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rfijax.formats.placement import even, pieces

RECENT = 512  # samples kept of each channel
_POOL_SAMPLES = 2**23  # but no more than these, of all channels
_FEW = 16  # clean samples that say too little about a channel
_LENDERS = 8  # a wide flagged band borrows from several channels, or one's error would add up across it
_QUIET = 0.5  # of its neighbours' spread: a channel below that lies outside the passband
_NEAR_TRIES, _TRIES = 6, 12
_OUTLIER = 7.0  # in distances from the median to the 84th percentile: a sigma, for Gaussian noise

# Which samples of a stretch [time, pol, freq] are clean, and a function that reads its values.
Stretch = tuple[np.ndarray, Callable[[], np.ndarray]]


class Noise:
    """Fills a file's stretches in order of time."""

    def __init__(
        self, stretches: Iterable[Stretch], random: np.random.Generator, *, top: Any = np.inf, recent: int = RECENT
    ) -> None:
        """`stretches` go through the same file, to find where to start from. At `top` the digitiser saturates."""
        self._random = random
        start, pool, counts = _first_samples(stretches, min(recent, RECENT))
        offsets = np.arange(0, counts.size, counts.shape[1])[:, None]
        # [pol * freq]: the channel on which each one draws until it has clean samples of its own
        self.lenders = (np.array([_lenders(row) for row in counts]) + offsets).ravel()
        filled = np.where(counts, counts, len(pool)).ravel()[self.lenders]
        self._pool = pool[np.arange(len(pool))[:, None] % filled, self.lenders]  # [recent, pol * freq], newest first
        self._keep_blank(start, np.broadcast_to(np.ravel(top), counts.size))

    def fill(self, values: np.ndarray, clean: np.ndarray, wanted: np.ndarray) -> None:
        """Replace the `wanted` samples of the contiguous `values` [time, pol, freq] by draws from the `clean` ones."""
        for span in pieces(slice(0, len(values)), even(len(values), len(self._pool))):
            self._fill(values[span], clean[span], wanted[span])

    def _keep_blank(self, start: np.ndarray, top: np.ndarray) -> None:
        """A blank channel adds no noise to a search, so it borrows none, and keeps its level at the `start`."""
        (lost,) = np.nonzero(self.lenders != np.arange(len(self.lenders)))
        (low, level, high), (lent_low, lent_level, lent_high) = (_levels(x[:, lost]) for x in (start, self._pool))
        constant = (low == high) & (level != top[lost])
        quiet = (high - low < _QUIET * (lent_high - lent_low)) & (level < lent_level)
        self._pool[:, lost[constant | quiet]] = level[constant | quiet]

    def _fill(self, values: np.ndarray, clean: np.ndarray, wanted: np.ndarray) -> None:
        values, clean, wanted = (x.reshape(len(x), -1) for x in (values, clean, wanted))
        steps, width = values.shape
        pool = self._pool = np.concatenate([np.where(clean, values, self._pool[-steps:]), self._pool[:-steps]])
        if not (touched := wanted.any(0)).any():
            return
        ceiling = np.zeros(width, np.float32)
        ceiling[touched] = _ceiling(pool[::4, touched])
        scarce = clean.sum(0, np.uint16) < min(_FEW, steps / 2)
        places = np.flatnonzero(wanted)
        for attempt in range(_TRIES):
            channels = places % width
            near = ~scarce[channels] & (attempt < _NEAR_TRIES)
            rows = self._random.random(len(places), np.float32) * np.where(near, steps, len(pool))
            picks = rows.astype(np.intp) * width + channels
            values.ravel()[places] = drawn = pool.take(picks)
            # A bright pulse that was kept is no noise, and must not be scattered about.
            places = places[(near & ~clean.take(picks, mode="clip")) | ~(drawn <= ceiling[channels])]
            if not len(places):
                break


def _ceiling(samples: np.ndarray) -> np.ndarray:
    """[channel]: the highest value that is taken for noise, from `samples` [time, channel]."""
    _, middle, upper = _levels(samples)
    with np.errstate(over="ignore", invalid="ignore"):
        return middle + _OUTLIER * np.maximum(upper - middle, samples.dtype.kind != "f")


def _levels(samples: np.ndarray) -> np.ndarray:
    """[3, channel]: the median of `samples` [time, channel], between the values that lie a sigma below and above it."""
    ordered = np.sort(samples.T.astype(np.float32, order="C"))
    return ordered[:, [len(samples) * percent // 100 for percent in (16, 50, 84)]].T


def _first_samples(stretches: Iterable[Stretch], most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each channel's first samples and its first clean ones, both [recent, pol * freq], and [pol, freq] their count."""
    pool = None
    for clean, read in stretches:
        if pool is None:
            _, pols, channels = clean.shape
            recent = max(min(_POOL_SAMPLES // (pols * channels), most), 2)
            first = np.nan_to_num(np.resize(read()[:recent], (recent, pols * channels)), posinf=0, neginf=0)
            pool = first.copy()  # a polarisation with no clean sample at all keeps these
            counts = np.zeros(pols * channels, np.int32)
        clean = clean.reshape(len(clean), -1)
        if not (clean.any(0) & (counts < recent)).any():
            continue
        values = read().reshape(clean.shape)
        for start in range(0, len(clean), recent):
            lacking = np.flatnonzero(counts < recent)
            offered = values[start : start + recent, lacking]
            usable = clean[start : start + recent, lacking] & np.isfinite(offered)
            ranks = counts[lacking] + usable.cumsum(0, np.int32)
            steps, columns = np.nonzero(usable & (ranks <= recent))
            pool[ranks[steps, columns] - 1, lacking[columns]] = offered[steps, columns]
            counts[lacking] = np.minimum(ranks[-1], recent)
        if counts.min() == recent:
            break
    assert pool is not None
    return first, pool, counts.reshape(pols, channels)


def _lenders(counts: np.ndarray) -> np.ndarray:
    """For each channel: itself if it has enough clean samples, else one of the nearest that have."""
    channels = np.arange(len(counts))
    rich = np.flatnonzero(counts >= min(_FEW, counts.max()))
    above = np.searchsorted(rich, channels).clip(max=len(rich) - 1)
    below = (above - 1).clip(0)
    nearest = np.where(channels - rich[below] < rich[above] - channels, below, above)
    gap = rich[nearest] - channels
    return rich[(nearest + np.sign(gap) * ((np.abs(gap) - 1) % _LENDERS)).clip(0, len(rich) - 1)]
