"""Frequency ranges in which steady spectral lines are kept, while bursts are still flagged.

Protection follows the method and ignores its verdict, so it serves every method and keeps sensitivity monotonic.
"""

import dataclasses
from typing import Self

import numpy as np

from rfijax import arguments, frequencies
from rfijax.errors import UsageError
from rfijax.flagging.keeping import Keeping
from rfijax.frequencies import Range, Ranges, Touched

HYDROGEN: Range = (1419.4e6, 1421.4e6)

_SIGMAS = 3.3
_WINDOWS = (3, 9)  # time steps
_CLIP = 5.0  # sigmas, in a window's sum: one bright sample does not open the gate for its neighbours
_PIECE_SAMPLES = 2**17


@dataclasses.dataclass(frozen=True)
class Protection:
    """The ranges that the user named, and whether the Milky Way's hydrogen joins them."""

    ranges: tuple[Range, ...]
    hydrogen: bool

    @classmethod
    def of(cls, protect: Ranges, hydrogen: bool, keeping: Keeping | None = None) -> Self:
        arguments.switches(protect_hydrogen=hydrogen)
        return cls(frequencies.parse(protect), bool(hydrogen) and not (keeping and keeping.refuses_lines))

    def touched(self, freqs: np.ndarray | None) -> Touched:
        if freqs is None:
            if self.ranges:
                raise UsageError("cannot protect a frequency range, since the data's frequencies are not known")
            return frequencies.NOTHING
        frequencies.check_units(freqs, self.ranges)
        return frequencies.touched(freqs, (*self.ranges, HYDROGEN) if self.hydrogen else self.ranges)


def spare_lines(found: np.ndarray, data: np.ndarray, missing: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """The detections `found` [batch, 1, time, freq], less those in `channels` [freq] that are not bursts.

    `data` and `missing` are [batch, pol, time, freq].
    """
    protected = np.flatnonzero(channels)
    if not len(protected):
        return found
    image, column = np.nonzero(found[:, 0][..., protected].any(1))
    kept = found.copy()
    step = max(_PIECE_SAMPLES // (data.shape[1] * data.shape[2]), 1)
    for start in range(0, len(image), step):
        lines = np.s_[image[start : start + step], :, :, protected[column[start : start + step]]]
        kept[lines] &= bursts(data[lines], missing[lines])
    return kept


def bursts(data: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """bool [..., 1, time]: where a channel [..., pol, time] departs from its usual amplitude, in any polarisation."""
    valid = ~missing
    count = valid.sum(-1, keepdims=True)
    amplitude = np.where(valid, np.abs(data) if np.iscomplexobj(data) else data, np.nan).astype(float)
    # A channel that is constant or empty gives NaN, and too short a one an infinite limit. Neither opens the gate.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        limit = _limit(count, (count > 0).sum(-2, keepdims=True))
        z = _standardised(amplitude, count, least=0)
        gate = np.abs(z) > limit
        clipped = np.where(valid, z.clip(-_CLIP, _CLIP), 0)
        for width in _WINDOWS:
            sums = np.where(valid, _centred_sums(clipped, width) / np.sqrt(_centred_sums(valid, width)), np.nan)
            # A line that beats with the continuum varies slowly, so its sums scatter more than those of noise.
            gate |= np.abs(_standardised(sums, count, least=1)) > limit
    return gate.any(-2, keepdims=True)


def _limit(count: np.ndarray, pols: np.ndarray) -> np.ndarray:
    """The z that is as rare in any of `pols` as _SIGMAS is in one, if the scatter rests on `count` samples."""
    freedom = 0.4 * (count - 1)  # a robust scatter makes that much use of its samples
    return np.sqrt(freedom * np.expm1((_SIGMAS**2 + 2 * np.log(pols)) / freedom))  # close to Student's t


def _standardised(x: np.ndarray, count: np.ndarray, *, least: float) -> np.ndarray:
    """`x` [..., time], which has `count` numbers, less its robust level, over its robust scatter or `least`."""
    x = x - _median(x, count)
    size = np.abs(x)
    # In quantised data the median deviation is coarse, and often 0. So it only picks the samples to average.
    quantum = np.fmin.reduce(np.where(size > 0, size, np.nan), -1, keepdims=True)
    near = size <= 3.7 * _median(size, count) + 1.5 * quantum
    samples = near.sum(-1, keepdims=True)
    x -= np.where(near, x, 0).sum(-1, keepdims=True) / samples
    scatter = np.sqrt(np.where(near, x * x, 0).sum(-1, keepdims=True) / samples) / 0.955  # a normal cut at 2.5 sigma
    return x / np.fmax(np.fmax(scatter, 0.4 * quantum), least)


def _median(x: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The upper median, so that it is one of the values. NaNs sort last."""
    return np.take_along_axis(np.sort(x), count // 2, -1)


def _centred_sums(x: np.ndarray, width: int) -> np.ndarray:
    totals = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(width // 2 + 1, width // 2)]).cumsum(-1)
    return totals[..., width:] - totals[..., :-width]
