"""A mask as PRESTO's rfifind writes it: which channels to leave out of each interval, the lowest frequency first.

PRESTO stops unless a `.stats` file lies beside the `.mask`, since it pads masked channels with their means from there.
"""

import math
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rfijax.errors import UsageError
from rfijax.formats.observation import Applying, Observation, file_errors
from rfijax.formats.pulsar import sequences
from rfijax.formats.pulsar.search import SearchData
from rfijax.formats.rows import runs

INTERVAL_SECONDS = 1.0
_SIGMAS = 10.0, 4.0  # rfifind's default thresholds in time and frequency, which are only ever displayed
# PRESTO masks a block by the interval in which it ends, and one that ends exactly on an edge would take the next one's.
_STRETCH = 1 + 1e-9


def checked(observation: Observation) -> SearchData:
    if not isinstance(observation, SearchData):
        raise UsageError(f"an rfifind mask is for filterbank and PSRFITS data, not for {observation.format} files")
    if observation.freqs is None or math.isnan(observation.sample_time):
        raise ValueError("an rfifind mask needs the frequencies and the sample time, which the input's header lacks")
    return observation


def write(target: Path, files: Sequence[SearchData], masks: Iterable[Any], applying: Applying) -> None:
    """Write the mask at `target`, and its statistics beside it with the suffix `.stats`.

    `files` are one observation's, `checked` and in order of time. `masks` gives each one's array in turn.
    """
    if target.suffix in ("", ".stats"):
        raise UsageError("PRESTO needs a mask's name to have a suffix, such as .mask")
    first = files[0]
    assert first.freqs is not None
    # PRESTO looks up only the intervals at the two ends of a block that it has read, so none may be shorter.
    block = first.presto_block
    blocks = min(INTERVAL_SECONDS / first.sample_time / block, (2**31 - 1) // block)
    length = block * max(round(blocks), 1)
    starts = [0, *(sequences.first_spectrum(data, first) for data in files[1:])]
    sums = _Sums(length, block, (starts[-1] + files[-1].length - 1) // length + 1, first.layout[3])
    for data, start, mask in zip(files, starts, masks, strict=True):
        with file_errors(data.path):
            sums.add(data, start, mask)
    order = np.argsort(first.freqs, kind="stable")
    gone, mean, deviation = (x[:, order] for x in (sums.gone(applying.block_share), *sums.levels()))
    megahertz = first.freqs[order] / 1e6
    intervals, channels = gone.shape
    width = np.ptp(megahertz) / max(channels - 1, 1)

    with target.open("xb") as file:
        duration = length * first.sample_time * _STRETCH
        file.write(struct.pack("<6d", *_SIGMAS, first.start_mjd, duration, megahertz[0], width))
        file.write(struct.pack("<3i", channels, intervals, length))
        for whole in map(np.flatnonzero, (gone.all(0), gone.all(1))):
            file.write(np.array([len(whole), *whole], "<i4").data)
        file.write(gone.sum(1).astype("<i4").data)
        # An interval that goes whole has its count, but no list.
        file.write(np.nonzero(gone[~gone.all(1)])[1].astype("<i4").data)
    with target.with_suffix(".stats").open("xb") as file:
        # The last two, and the first plane, describe a search for periodic signals, which rfijax does not make.
        file.write(struct.pack("<5i", channels, intervals, length, 0, 2))
        for plane in (np.zeros_like(mean), mean, deviation):
            file.write(plane.astype("<f4", order="C").data)


class _Sums:
    """Sums over each interval of `length` spectra, and over its first `block` of them."""

    def __init__(self, length: int, block: int, intervals: int, channels: int) -> None:
        self._length, self._block = length, block
        self._spectra, self._early_spectra = np.zeros((2, intervals, 1))
        self._flagged, self._early_flagged, self._total, self._power = np.zeros((4, intervals, channels))

    @np.errstate(all="ignore")
    def add(self, data: SearchData, start: int, mask: Any) -> None:
        """Take in a file whose first spectrum lies `start` sample times into the observation."""
        for part in data.parts():
            # An interval serves all the polarisations, so a dead one must not cost the others their data.
            found = data.mask_of(mask, *part).all(2).reshape(-1, data.layout[3])
            values = data.intensity(*part)
            values[~np.isfinite(values)] = 0
            positions = start + data.positions(*part)[: np.count_nonzero(data.recorded(*part))]
            intervals, within = np.divmod(positions, self._length)
            for run in runs(intervals):
                interval, early = intervals[run.start], np.count_nonzero(within[run] < self._block)
                self._spectra[interval] += run.stop - run.start
                self._flagged[interval] += found[run].sum(0, np.int32)
                self._early_spectra[interval] += early
                self._early_flagged[interval] += found[run][:early].sum(0, np.int32)
                self._total[interval] += values[run].sum(0, np.float64)
                self._power[interval] += np.einsum("tf,tf->f", values[run], values[run], dtype=np.float64)

    def gone(self, share: float) -> np.ndarray:
        """bool [interval, freq]. PRESTO pads the time of dropped rows, and that between files."""
        gone = (self._flagged > share * self._spectra) | (self._spectra == 0)
        # prepsubband and prepfold mask each block by the time of the one before it, so an interval's first block
        # is masked by the last interval's entry.
        gone[:-1] |= (gone & (self._early_flagged > share * self._early_spectra))[1:]
        return gone

    @np.errstate(all="ignore")
    def levels(self) -> tuple[np.ndarray, np.ndarray]:
        """[interval, freq]: the total intensity's mean and standard deviation."""
        mean = np.where(self._spectra > 0, self._total / self._spectra, self._total.sum(0) / self._spectra.sum())
        return mean, np.sqrt(np.fmax(self._power / self._spectra - mean**2, 0))
