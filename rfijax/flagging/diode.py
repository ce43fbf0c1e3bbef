"""Finds a noise diode that a file does not record, and takes it out of the data that a method sees."""

import dataclasses
import weakref
from typing import Self

import numpy as np

from rfijax.flagging.periods import running_median, square_wave
from rfijax.formats.observation import Block, Recording, SpectraReader
from rfijax.formats.placement import pieces
from rfijax.kernels.medians import nan_median

_STRIPS, _STRIP_CHANNELS, _BANDS = 16, 256, 64  # the parts of each row in which the diode is sought
_PAIRS = 48  # of rows, on and off, that give its spectrum
_SMOOTHING = 9  # channels
_LONGEST_GAP = 2**12  # rows
_PIECE_SAMPLES = 2**21


@dataclasses.dataclass(frozen=True)
class Diode:
    """A row holds about `level` x `sky` + `strength` x `spectrum`."""

    strength: np.ndarray  # [time]
    level: np.ndarray  # [time]
    spectrum: np.ndarray  # [pol, freq]
    sky: np.ndarray  # [pol, freq]

    @classmethod
    def find(cls, read: SpectraReader, times: np.ndarray, pols: int, channels: int) -> Self | None:
        """The diode in the rows at the ascending `times`. The first two polarisations are powers."""
        if channels < 8 or len(times) < 6:
            return None
        with np.errstate(all="ignore"):
            even, odd = _powers(read, len(times), pols, channels)
            ticks = _ticks(times)
            series = np.full(ticks[-1] + 1, np.nan)
            series[ticks] = (even + odd) / 2
            noise = max(1.48 * nan_median(np.abs(np.diff(even - odd))) / 2, 1e-6)
            if not np.isfinite(noise) or (found := square_wave(series, float(noise))) is None:
                return None
            strength, live = found[ticks], np.flatnonzero(np.isfinite(series[ticks]))
            level = np.interp(np.arange(len(times)), live, running_median((series - found)[ticks[live]], 9))
            high, low = _pairs(strength, live)
            spectrum, sky = np.empty((2, pols, channels), np.float32)
            for span in pieces(slice(0, channels), _PIECE_SAMPLES // (pols * len(high))):
                spectrum[:, span], sky[:, span] = _spectra(read, high, low, span, strength, level)
        return cls(strength.astype(np.float32), level.astype(np.float32), spectrum, sky)

    def remove(self, spectra: np.ndarray, steps: np.ndarray) -> None:
        """Make `spectra` [time, pol, freq] at those time `steps` look as with the diode off, noise included."""
        with np.errstate(all="ignore"):
            heating = np.nan_to_num(self.spectrum[:2] / self.sky[:2], posinf=0, neginf=0).clip(0)
            for span in pieces(slice(0, len(steps)), _PIECE_SAMPLES // 16 // self.sky.size):
                on = span.start + np.flatnonzero(self.strength[steps[span]] > 0)
                strength, level = (x[steps[on], None, None] for x in (self.strength, self.level))
                values, sky = spectra[on], level * self.sky
                gain = 1 + strength / level * heating
                excess = values - sky - strength * self.spectrum
                excess[:, :2] /= gain
                excess[:, 2:] /= np.sqrt(gain[:, :1] * gain[:, -1:])
                # Zeros mark missing data.
                np.add(excess, sky, out=values, where=values != 0)
                spectra[on] = values


_found: weakref.WeakKeyDictionary[Recording, Diode | None] = weakref.WeakKeyDictionary()


def remove_from(block: Block, recording: Recording, steps: np.ndarray) -> None:
    """Take the diode, if there is one, out of `block`, which holds those `steps` of `recording`.

    It is found from all the rows, so it is the same however they are split into blocks.
    """
    _, pols, _, channels = block.data.shape
    if recording not in _found:
        _found[recording] = Diode.find(recording.read, recording.times, pols, channels)
    if diode := _found[recording]:
        diode.remove(block.data[0].swapaxes(0, 1), steps)


def _powers(read: SpectraReader, rows: int, pols: int, channels: int) -> np.ndarray:
    """[2, time]: the relative power in even and in odd channels, of which interference in a few bands is no part."""
    strips = _STRIPS if channels > _STRIPS * _STRIP_CHANNELS else 1
    bands = min(_BANDS, channels // 8) // strips
    width = min(channels, _STRIPS * _STRIP_CHANNELS) // (2 * bands * strips) * 2
    powers = np.empty((rows, strips, bands, 2), np.float32)
    for strip in range(strips):
        start = (2 * strip + 1) * (channels // strips) // 2 - bands * width // 2
        for span in pieces(slice(0, rows), _PIECE_SAMPLES // (pols * bands * width)):
            spectra = read(np.arange(span.start, span.stop), slice(start, start + bands * width))
            total = sum(np.nan_to_num(spectra[:, pol], posinf=0, neginf=0) for pol in range(min(pols, 2)))
            for parity in range(2):
                powers[span, strip, :, parity] = np.reshape(total, (-1, bands, width))[..., parity::2].mean(-1)
    relative = np.where(powers > 0, powers, np.nan).reshape(rows, -1, 2).T
    relative = np.sort((relative / nan_median(relative)[..., None]).swapaxes(1, 2))
    count, rank = np.isfinite(relative).sum(-1, keepdims=True), np.arange(strips * bands)
    middle = (rank >= count // 4) & (rank < count - count // 4)
    return np.where(middle, relative, 0).sum(-1, dtype=float) / middle.sum(-1)


def _ticks(times: np.ndarray) -> np.ndarray:
    """Each row's place on an even grid, so that the diode keeps its phase across lost rows."""
    steps = np.diff(times)
    steps = np.rint(np.nan_to_num(steps / nan_median(steps), nan=1)).clip(1, _LONGEST_GAP)
    return np.r_[0, steps.cumsum()].astype(int) if steps.mean() < 4 else np.arange(len(times))


def _pairs(strength: np.ndarray, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows with the diode on, and for each a near one with it off."""
    least, most = strength[live].min(), strength[live].max()
    high, low = live[strength[live] >= (least + 2 * most) / 3], live[strength[live] <= (2 * least + most) / 3]
    after = np.searchsorted(low, high)
    sides = (after - 1).clip(0), after.clip(max=len(low) - 1)
    nearest = np.where(np.abs(low[sides[0]] - high) <= np.abs(low[sides[1]] - high), *sides)
    distance = low[nearest] - high
    # Ties go by lot, so that the pairs spread over the file and fit no radar's period.
    chosen = np.argsort(np.abs(distance) + np.random.default_rng(0).random(len(high)))[:_PAIRS]
    mirrored = (nearest + distance - np.sign(distance)).clip(0, len(low) - 1)
    return high[chosen], low[mirrored[chosen]]


def _spectra(
    read: SpectraReader, high: np.ndarray, low: np.ndarray, span: slice, strength: np.ndarray, level: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The diode's and the sky's, [pol, freq], in the channels `span`."""

    def per_level(rows: np.ndarray) -> np.ndarray:
        values = np.moveaxis(read(rows, span), 0, -1).astype(np.float32, order="C")
        return np.where(values != 0, values, np.nan) / level[rows].astype(np.float32)

    on, off, share = per_level(high), per_level(low), (strength / level).astype(np.float32)
    estimates = (on - off) / (share[high] - share[low])
    own = nan_median(estimates)
    smooth = running_median(own, _SMOOTHING)
    # A channel's own value is noisy, and interference may have moved it. It counts where all the pairs bear it out.
    scatter = nan_median(np.abs(estimates - own[..., None]))
    error = 1.86 * np.maximum(scatter, running_median(scatter, _SMOOTHING)) / np.sqrt(len(high))
    spectrum = np.nan_to_num(np.where(np.abs(own - smooth) > 4 * error, own, smooth), posinf=0, neginf=0)
    return spectrum, np.nan_to_num(nan_median(off - share[low] * spectrum[..., None]), posinf=0, neginf=0)
