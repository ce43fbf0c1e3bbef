"""Tells which kept channels of an interferometer are far above the noise, for no reason that the sky could give."""

from typing import NamedTuple

import numpy as np

FAR = 3.0  # times the RMS that noise and continuum explain

_DISTINCT = 1.7  # the least factor by which an RMS differs from the noise, or their ratio from that of the band
_TALLEST_BUMP = 6.0  # of a bandpass, over its median
_WIDEST_LINE = 1500 / 299_792  # of its frequency: 1,000 km/s, and the wings
_LINE_CHANNELS = 4  # that even the narrowest line can light
_SPAN = 2 / 3  # of the band, over which the continuum is a median: interference may fill a third of the band
_ANCHORS = 12  # places at which that median is taken
_FLICKER = 0.25  # of a line's power, the most by which its amplitude varies
_TURNING = 0.5  # likewise, the most that changes from one time step to the next


class Powers(NamedTuple):
    """Each [freq], in ascending frequency, of the samples that were kept. NaN where there are too few."""

    total: np.ndarray
    step: np.ndarray  # of the change from one time step to the next, in which a bright calibrator cancels
    scatter: np.ndarray  # the variance of the amplitude
    noise: np.ndarray


class Verdict(NamedTuple):
    far: np.ndarray  # bool [freq]: far above the noise, and unlike any sky
    lines: np.ndarray  # bool [freq]: as far above it, but narrow and steady, as a spectral line is
    excess: np.ndarray  # [freq]: the RMS, over what noise and continuum explain


def judge(freqs: np.ndarray, powers: Powers) -> Verdict:
    """`freqs` are ascending, with the windows of one band side by side."""
    in_total, *in_changes = _excesses(powers)
    excess = np.fmax.reduce([in_total, *in_changes])
    far, lines = np.zeros((2, len(freqs)), bool)
    for run in runs(excess > FAR, np.isnan(excess)):
        is_wide = len(run) > _LINE_CHANNELS and np.ptp(freqs[run]) > _WIDEST_LINE * freqs[run[0]]
        if is_wide:
            far[run] = True
        elif len(bright := run[in_total[run] > FAR]):
            total, step, scatter, _ = (np.nansum(power[bright]) for power in powers)
            is_steady = scatter < _FLICKER * total and step < _TURNING * total
            (lines if is_steady else far)[bright] = True
    return Verdict(far, lines, excess)


def runs(chosen: np.ndarray, skipped: np.ndarray) -> list[np.ndarray]:
    """The indices of each run of `chosen` channels. `skipped` ones do not end a run."""
    indices = np.flatnonzero(chosen)
    breaks = np.cumsum(~chosen & ~skipped)[indices]
    return np.split(indices, np.flatnonzero(np.diff(breaks)) + 1) if len(indices) else []


def _excesses(powers: Powers) -> np.ndarray:
    """[3, freq]: each RMS over that of the band around it, or 1 where the receiver could have raised it so.

    A bump in the bandpass keeps every ratio to the noise. A bump in the noise alone leaves little above the noise.
    """
    rms = np.sqrt([powers.total, powers.step, powers.scatter])
    over_noise = rms / np.sqrt(powers.noise)
    rise, change = (np.array([row / _running_median(row) for row in rows]) for rows in (rms, over_noise))
    is_unlike_bandpass = (np.abs(np.log(change)) > np.log(_DISTINCT)).any(0) | (rise > _TALLEST_BUMP)
    is_foreign = is_unlike_bandpass & (over_noise > _DISTINCT)
    return np.where(is_foreign | np.isnan(rise), rise, 1)


def _running_median(values: np.ndarray) -> np.ndarray:
    """Of the values that are known. Near the band's ends its span stays whole, and stops moving."""
    known = np.flatnonzero(values > 0)
    if not len(known):
        return np.full(len(values), np.nan)
    length = max(round(_SPAN * len(known)), 1)
    spans = [known[start : start + length] for start in np.linspace(0, len(known) - length, _ANCHORS, dtype=int)]
    medians = [np.median(values[span]) for span in spans]
    return np.interp(np.arange(len(values)), [np.median(span) for span in spans], medians)
