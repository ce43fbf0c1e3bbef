"""Finds the dumps at a scan's start during which an antenna had not yet reached the source."""

import numpy as np

from rfijax.kernels.medians import nan_median

_PROBES = 128  # channels
_LEAST_STEPS = 6  # so that the later half shows the settled level and its scatter
_OFF_SOURCE = 0.6  # the first dump must be under this share of the settled level
_MOST_SCATTER = 0.08  # of that level; more, and there is no source to have reached
_STEADY = 0.01  # a scatter under this is flat, whatever its shape
_FLATNESS = 2.0  # the scatter over that of the steps: beating sources vary smoothly, and exceed it
_SIGMAS, _LEAST_SHORTFALL = 4.0, 0.005  # a later dump is still arriving if it falls short by both


@np.errstate(all="ignore")
def slewing(data: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """bool [batch, time]: the first dumps of visibilities [batch, pol, time, freq], if they rise to a steady level."""
    count, _, steps, channels = data.shape
    if steps < _LEAST_STEPS:
        return np.zeros((count, steps), bool)
    probes = np.s_[:, 0, :, :: max(channels // _PROBES, 1)]
    amplitude = np.where(missing[probes], np.nan, np.abs(data[probes]))
    settled = nan_median(amplitude[:, steps // 2 :].swapaxes(1, 2))
    # The upper quartile, so that a transmitter that comes on over most of the band does not pass for an arrival.
    ratios = np.sort(amplitude / settled[:, None])
    known = np.count_nonzero(np.isfinite(ratios), 2, keepdims=True)
    upper, level = (np.take_along_axis(ratios, known * quarters // 4, 2)[..., 0] for quarters in (3, 2))

    late = level[:, steps // 2 :]
    scatter = 1.48 * nan_median(np.abs(late - nan_median(late)[:, None]))
    jitter = 1.05 * nan_median(np.abs(np.diff(late)))
    steady = (scatter < _MOST_SCATTER) & (scatter < np.maximum(_FLATNESS * jitter, _STEADY))
    arrived = level > 1 - np.maximum(_SIGMAS * scatter, _LEAST_SHORTFALL)[:, None]
    before = ~np.logical_or.accumulate(arrived, 1)
    was_off = (before & (upper < _OFF_SOURCE)).any(1)
    return before & (steady & was_off & ~before[:, steps // 2])[:, None]
