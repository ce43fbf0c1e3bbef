"""Estimates in place of flagged spectra's samples, for readers that cannot calibrate around NaN.

A spectrum is taken for the sum of a steady part, which holds the bandpass and the lines, and a broad part of its own,
which holds the noise diode, the drift of the gain and a continuum source. No noise is added, so nothing that is made up
can pass for a faint detection.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from rfijax.formats.dishes.cells import CellPlacement, Cells

_STRETCH_SAMPLES = 2**24  # bridged at once, to bound the memory
_LEAST_STRETCH = 16  # rows; fewer give a noisy steady part
_BIN_CHANNELS = 256  # averaged for the broad part: one sample's noise would run across a whole gap
_LEAST_BINS = 32  # so that the broad part of a narrow spectrum still has a shape
_ENOUGH = 0.25  # the clean share of a channel or a bin from which its mean is trusted
_LEAST_LEFT = 0.1  # of the channels in use; with fewer, a spectrum's level and diode are unknown
_COARSE_BINS = (1, 4)  # fitted first: where flags go with the diode, narrow bins cannot tell it from the bandpass


def write_bridged(copy: Path, cells: Cells, place: CellPlacement, mask: Any) -> None:
    """In a copy of the file, bridge the flagged samples of the waterfall at `place`."""
    size = int(cells.sizes[0])
    for stretch in place.split(1, max(_STRETCH_SAMPLES // size, _LEAST_STRETCH)):
        flagged = stretch.gather(mask)[0][:, stretch.step]
        if flagged.any():
            stored = cells.read(stretch.rows, slice(0, size))
            spectra = place.spectra.view(stored[:, place.spectra.span])
            for pol, wanted in enumerate(flagged):
                np.copyto(spectra[:, pol], estimates(spectra[:, pol].astype(np.float32), wanted), where=wanted)
            cells.write(copy, stretch.rows, stored)


@np.errstate(all="ignore")
def estimates(values: np.ndarray, flagged: np.ndarray) -> np.ndarray:
    """[time, freq]: what `values` would be without interference or noise. NaN where little of a spectrum is left."""
    clean = ~flagged & np.isfinite(values)
    in_use = clean.sum(0) >= max(_ENOUGH * clean.any(1).sum(), 1)
    clean &= in_use
    if not clean.any():
        # A product that was never recorded stays at zero, which readers take and a product of NaN they do not.
        return np.where(values == 0, values, np.nan)
    steady = _spectrum(values, clean)
    channels = np.arange(len(steady))
    for bins in (*_COARSE_BINS, max(len(channels) // _BIN_CHANNELS, _LEAST_BINS)):
        broad = _broad(values - steady, clean, math.ceil(len(channels) / bins))
        steady = _spectrum(values - broad, clean & np.isfinite(broad))
    broad[clean.sum(1) < _LEAST_LEFT * in_use.sum()] = np.nan
    return broad + _across_gaps(channels, channels, steady)


def _broad(excess: np.ndarray, clean: np.ndarray, width: int) -> np.ndarray:
    """[time, freq]: straight lines between the means of each spectrum's bins of `width` channels."""
    channels = np.arange(excess.shape[1])
    starts = channels[::width]
    counts = np.add.reduceat(clean, starts, 1, np.int32)
    sums = np.add.reduceat(np.where(clean, excess, 0), starts, 1)
    means = np.where(counts >= _ENOUGH * counts.max(1, keepdims=True), sums / counts, np.nan)
    centres = starts + (width - 1) / 2
    return np.array([_across_gaps(channels, centres, row) for row in means], np.float32)


def _spectrum(values: np.ndarray, used: np.ndarray) -> np.ndarray:
    """[freq]: the mean of the samples `used`, or NaN."""
    return np.where(used, values, 0).sum(0) / used.sum(0, np.float32)


def _across_gaps(wanted: np.ndarray, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    """At `wanted`, the line through those `values` at `places` that are finite. NaN if none is."""
    known = np.isfinite(values)
    return np.interp(wanted, places[known], values[known]) if known.any() else np.full(len(wanted), np.nan)
