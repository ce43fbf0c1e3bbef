"""Keeps short broadband events in pulsar-search data, since an undispersed one may be a nearby pulsar.

The spectra of such an event are hidden from the method, and get a mask of their own: the interference that runs
through them, and the channels that stand out from the event's spectrum.
"""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rfijax.classical.precision import single_precision
from rfijax.flagging import events
from rfijax.flagging.missing import find_missing
from rfijax.formats.placement import even, pieces
from rfijax.formats.rows import runs

_CLIP = 3.0  # sigmas, so that a few bright samples do not make a sub-band bright
_PROBES = 64  # spectra from which a channel's level and noise come
_BASELINE = 512  # spectra over which a sub-band's level is taken to be steady
_NEIGHBOURS, _OUTLIER = 32, 6.0  # a channel is flagged this many sigmas above at least that many channels around it
_LASTING = 16  # spectra. Interference this long on one side of an event is taken to reach into it.
_SPECK, _SPECK_GAP = 64, 128  # spectra that a speck may span, and that part it from other flags in its channel
_SPECK_PEAK, _SPECK_SUM = 6.0, 15.0  # sigmas. In a search's sum over 50 channels or more, that is 2 sigma at most.
_CACHED = 2**16  # samples

Flag = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
Index = tuple[slice | np.ndarray, ...]  # into [time, freq]; it gives some spectra, or a track through them


def keeping_impulses(
    flag: Flag, data: np.ndarray, flags: np.ndarray | None, freqs: np.ndarray | None = None
) -> np.ndarray:
    """The mask that `flag(data, flags)` gives for real [batch, pol, time, freq], less short broadband events.

    With `freqs`, bright dispersed pulses are taken out of the mask too.
    """
    missing = _missing(data, flags)
    with np.errstate(all="ignore"):
        waterfalls = [_Waterfall(values, absent) for values, absent in zip(data, missing, strict=True)]
    hidden = np.array([waterfall.hidden for waterfall in waterfalls])
    mask = flag(data, missing | hidden[:, None, :, None] if hidden.any() else flags)
    with np.errstate(all="ignore"):
        for waterfall, found in zip(waterfalls, mask, strict=True):
            waterfall.spare_specks(found)
            waterfall.flag_hidden(found)
            if freqs is not None and freqs.min() > 0 and np.ptp(freqs):
                waterfall.spare_dispersed(found, freqs)
    return mask


class _Waterfall:
    """The events in `data` [pol, time, freq]."""

    def __init__(self, data: np.ndarray, missing: np.ndarray) -> None:
        self.missing = missing
        # The first two products are the two feeds' powers, or Stokes I and another: so try the first, and their sum.
        self.powers = [_Power(values, absent) for values, absent in zip(data[:2], missing[:2], strict=True)]
        first, *others = (power.bands() for power in self.powers)
        self.series = [first, *((first + second) / np.float32(np.sqrt(2)) for second in others)]
        self.broadband = np.logical_or.reduce([events.broadband(bands) for bands in self.series])
        self.hidden = events.short(self.broadband, np.concatenate(self.series))

    def flag_hidden(self, mask: np.ndarray) -> None:
        """Give the hidden spectra of `mask` flags of their own."""
        visible = np.flatnonzero(~self.hidden)
        for event in (run for run in runs(self.hidden) if self.hidden[run.start]):
            split = np.searchsorted(visible, event.start)
            sides = visible[:split][::-1][:_LASTING], visible[split:][:_LASTING]
            mask[:, event] = self.missing[:, event] | self._interference(mask, (event,), *((side,) for side in sides))

    def spare_specks(self, mask: np.ndarray) -> None:
        """Clear `mask` where it holds a short, faint event in one channel, which is too weak to mislead a search.

        A pulse that was dedispersed within each channel is a row of such specks, hundreds of spectra apart.
        """
        found = mask[0] & ~self.missing[0]
        lone = found.copy()
        lone[:, 1:] &= ~found[:, :-1]
        lone[:, :-1] &= ~found[:, 1:]
        steps, channels = np.divmod(np.flatnonzero(lone), lone.shape[1])
        if not len(steps):
            return
        by_channel = np.argsort(channels, kind="stable")
        steps, channels = steps[by_channel], channels[by_channel]
        starts = np.flatnonzero(np.append(True, (np.diff(channels) > 0) | (np.diff(steps) > _SPECK_GAP)))
        counts = np.diff(starts, append=len(steps))
        is_speck = np.maximum.reduceat(steps, starts) - steps[starts] < _SPECK
        for power in self.powers:
            excess = np.abs(power.values[steps, channels] - power.level[channels]) * power.gain[channels]
            is_speck &= np.maximum.reduceat(excess, starts) < _SPECK_PEAK
            is_speck &= np.add.reduceat(excess, starts) < _SPECK_SUM * np.sqrt(counts)
        specks = np.s_[:, *(index[is_speck.repeat(counts)] for index in (steps, channels))]
        mask[specks] = self.missing[specks]

    def spare_dispersed(self, mask: np.ndarray, freqs: np.ndarray) -> None:
        """Clear `mask` along bright pulses, which a method takes for spikes or blocks if they are thin or saturated."""
        lags = freqs**-2.0 - freqs.max() ** -2.0
        lags /= lags.max()
        for power, bands in zip(self.powers, self.series, strict=True):
            if not len(power.live):
                continue
            sweep, spans = events.dispersed(np.where(self.broadband, 0, bands), lags[power.channels(0.5)])
            delays, channels = np.rint(sweep * lags).astype(int), np.arange(len(freqs))
            for span in spans:
                steps = span, span.start - 1 - np.arange(_LASTING), span.stop + np.arange(_LASTING)
                track, *sides = ((np.add.outer(x, delays).clip(0, mask.shape[1] - 1), channels) for x in steps)
                # Where the track has left the waterfall, it is held at the first or last spectrum.
                mask[:, *track] &= self.missing[:, *track] | self._interference(mask, track, *sides)

    def _interference(self, mask: np.ndarray, event: Index, before: Index, after: Index) -> np.ndarray:
        """[freq]: the channels that stand out in `event`, or whose flags run into it from its sides, nearest first."""
        early, late = ((mask[:, *side] & ~self.missing[:, *side]).any(0) for side in (before, after))
        found = early[:1].all(0) & late[:1].all(0)
        for side in (early, late):
            found |= side.all(0) & (len(side) == _LASTING)
        for power in self.powers:
            found |= power.outliers(event)
        return found


class _Power:
    """One polarisation [time, freq], measured against each channel's own level and noise."""

    def __init__(self, values: np.ndarray, missing: np.ndarray) -> None:
        self.values = single_precision(values) if values.dtype.kind == "f" else values
        self.missing = missing
        steps = np.flatnonzero(~missing.all(1))
        # At random, so as to fit no pulsar's period.
        steps = np.random.default_rng(0).choice(steps, _PROBES, replace=False) if len(steps) > _PROBES else steps
        probes = np.where(missing[steps], np.float32(np.nan), self.values[steps]).astype(np.float32)
        measures = _level_and_gain(probes) if len(steps) else np.zeros((2, values.shape[1]), np.float32)
        self.level, self.gain = measures[0], measures[1]
        self.live = np.flatnonzero(self.gain)

    def excess(self, span: Index) -> np.ndarray:
        """float32 [time, freq] in sigmas; 0 where missing."""
        excess = self.values[span].astype(np.float32)
        excess -= self.level
        excess *= self.gain
        if self.missing[span].any():
            np.copyto(excess, 0, where=self.missing[span])
        return excess

    def channels(self, share: float) -> np.ndarray:
        """[band]: the channel that share of the way through each sub-band. With few channels, some repeat."""
        return self.live[((np.arange(events.BANDS) + share) * len(self.live) / events.BANDS).astype(int)]

    def bands(self) -> np.ndarray:
        """[band, time]: the excess of sub-bands with equally many live channels, in sigmas of its own."""
        times, channels = self.values.shape
        sums = np.zeros((times, events.BANDS), np.float32)
        if len(self.live):
            starts = self.channels(0)
            for span in pieces(slice(0, times), _CACHED // channels):
                excess = self.excess((span,))
                sums[span] = np.add.reduceat(excess.clip(-_CLIP, _CLIP, out=excess), starts, 1)
        series = np.ascontiguousarray(sums.T)
        spans = list(pieces(slice(0, times), even(times, _BASELINE)))
        centres = [(span.start + span.stop - 1) / 2 for span in spans]
        levels, gains = np.stack([_level_and_gain(series[:, span].T) for span in spans], -1)
        for band, level, gain in zip(series, levels, np.median(gains, 1), strict=True):
            band[:] = (band - np.interp(np.arange(times), centres, level)) * gain
        return series

    def outliers(self, event: Index) -> np.ndarray:
        """[freq]: the channels whose sum or peak over `event` stands out. Neither depends on when a pulse arrives."""
        found = np.zeros(len(self.gain), bool)
        if len(self.live):
            excess = self.excess(event)
            for spectrum in (excess.sum(0) / np.sqrt(len(excess)), excess.max(0)):
                found[self.live] |= _above_neighbours(spectrum[self.live])
        return found


def _missing(data: np.ndarray, flags: np.ndarray | None) -> np.ndarray:
    """As `find_missing`, but a constant spectrum above all the noise is no gap: a bright pulse has saturated it."""
    missing = find_missing(data)
    if data.dtype.itemsize == 1:
        for values, absent in zip(data.reshape(-1, *data.shape[2:]), missing.reshape(-1, *data.shape[2:]), strict=True):
            if (constant := absent.all(1)).any() and not constant.all():
                highest = np.median(values.max(1)[~constant])
                absent[constant & (values.min(1) >= highest)] = absent.all(0)
    return missing if flags is None else missing | flags


def _level_and_gain(probes: np.ndarray) -> np.ndarray:
    """[2, series]: each column's mean and 1 / sigma, without outliers or NaN; zeros for one that does not vary."""
    ordered = np.sort(np.ascontiguousarray(probes.T))
    counts = len(probes) - np.isnan(ordered).sum(1, keepdims=True)
    low, middle, high = (np.take_along_axis(ordered, counts * percent // 100, 1) for percent in (10, 50, 75))
    # Few-bit samples may be alike at all three.
    reach = np.where(high > low, 2 * (high - low), np.inf)
    kept = np.abs(ordered - middle) <= reach
    residual, counts = np.where(kept, ordered - middle, 0), kept.sum(1)
    shift = residual.sum(1) / counts
    gain = (
        np.einsum("st,st->s", residual, residual, dtype=np.float64) / counts - np.square(shift, dtype=float)
    ) ** -0.5
    result = np.array([middle[:, 0] + shift, gain], np.float32)
    return np.where(np.isfinite(result).all(0), result, 0)


def _above_neighbours(spectrum: np.ndarray) -> np.ndarray:
    """Where `spectrum`, in sigmas, stands out of both of two overlapping windows, so that a step does not."""
    half = max(_NEIGHBOURS // 2, len(spectrum) // events.BANDS)
    padded = np.pad(spectrum, (half, half + -len(spectrum) % half), "symmetric")
    windows = np.sort(sliding_window_view(padded, 2 * half)[::half])
    middle = windows[:, half]
    scatter = np.maximum(1.48 * np.sort(np.abs(windows - middle[:, None]))[:, half], 1)
    # A pulse that falls between two spectra has half the peak of one that does not.
    limit = middle + np.maximum(_OUTLIER * scatter, middle)
    return spectrum > np.repeat(np.maximum(limit[:-1], limit[1:]), half)[: len(spectrum)]
