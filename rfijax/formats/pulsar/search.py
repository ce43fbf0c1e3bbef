"""What the pulsar-search formats share: a long stream of packed spectra, cut into pieces that depend on it alone."""

import abc
import functools
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from rfijax.formats.observation import Block, Digitiser, Observation, Stack
from rfijax.formats.placement import MASK, Region, even
from rfijax.formats.pulsar.noise import Noise
from rfijax.formats.pulsar.packing import Packing

PIECE_SAMPLES, PIECE_SPECTRA = 2**22, 512
_PROBES = 8
_FEW_BITS = 2
_CHUNK_SAMPLES = 2**18, 2**23  # the least and the most in a mask file's chunk


class SearchData(Observation):
    """Spectra [row, time, pol, freq], each row a stream of its own. A filterbank is a single row."""

    kind = "search"
    layout: tuple[int, int, int, int]  # rows, spectra in each, polarisations, channels
    spectra: int  # that were recorded; padding fills the rest of the last row
    packing: Packing
    freqs: np.ndarray | None  # Hz
    sample_time: float  # seconds; NaN if not known
    start_mjd: float
    pointing: tuple[Any, ...]  # the source and the beam, as the header names them
    presto_block: int  # how many spectra PRESTO reads at once

    def _lay_out(self, origin: int, row_bytes: int, axes: str) -> None:
        """Rows start at the byte `origin`. `axes` are those of r(ow), t(ime), p(ol) and f(req) that a mask has."""
        self._origin, self._row_bytes, self._axes = origin, row_bytes, axes
        rows, steps, pols, channels = self.layout
        length = max(2 ** round(math.log2(PIECE_SAMPLES / (pols * channels))), PIECE_SPECTRA)
        self._cuts = _cut(rows, max(length // steps, 1)), _cut(steps, length)
        least, most = _CHUNK_SAMPLES
        spectra = self._cuts[1][0].stop
        width = even(channels, most // (spectra * pols))
        chunks = min(max(least // (spectra * pols * width), 1), self._cuts[0][0].stop), spectra, pols, width
        self.shapes, self.mask_chunks = {MASK: self._stored(self.layout)}, {MASK: self._stored(chunks)}

    @abc.abstractmethod
    def _block(self, place: Region) -> Block: ...

    @abc.abstractmethod
    def intensity(self, rows: slice, steps: slice) -> np.ndarray:
        """float32 [time, freq]: the total intensity, as a search reads it."""

    def positions(self, rows: slice, steps: slice) -> np.ndarray:
        """[time]: how many sample times each spectrum lies after the first."""
        return (self._row_slots[rows, None] * self.layout[1] + np.arange(steps.start, steps.stop)).ravel()

    @property
    def length(self) -> int:
        """How many sample times the file spans, with its padding and its dropped rows."""
        return (int(self._row_slots[-1]) + 1) * self.layout[1]

    def recorded(self, rows: slice, steps: slice) -> np.ndarray:
        """[row, time]: false for padding."""
        starts = np.arange(rows.start, rows.stop)[:, None] * self.layout[1]
        return starts + np.arange(steps.start, steps.stop) < self.spectra

    def parts(self) -> Iterator[tuple[slice, slice]]:
        """The pieces in order, each as its rows and its spectra within them."""
        return itertools.product(*self._cuts)

    @property
    def spans(self) -> list[slice]:
        """The spectra of one row, as its pieces hold them."""
        return self._cuts[1]

    def piece_of(self, row: int) -> slice:
        """The rows that share a piece with `row`."""
        pieces = self._cuts[0]
        return pieces[min(row // pieces[0].stop, len(pieces) - 1)]

    def mask_of(self, mask: Any, rows: slice, steps: slice) -> np.ndarray:
        """[row, time, pol, freq]: that part of a stored mask."""
        return np.asarray(mask[self._region(rows, steps).index]).reshape(rows.stop - rows.start, -1, *self.layout[2:])

    @functools.cached_property
    def _row_slots(self) -> np.ndarray:
        """[row]: how many rows' durations each lies after the first."""
        return np.arange(self.layout[0])

    def unused(self, rows: slice, steps: slice) -> np.ndarray:
        """What the file itself says to leave out, broadcast to [row, time, pol, freq]."""
        return np.zeros((), bool)

    def _digitiser(self, digits: np.ndarray, step: np.ndarray) -> Digitiser | None:
        """For `digits` [row, time, pol, freq], if they have so few bits that interference saturates them."""
        return Digitiser(digits == self.packing.top, step) if self.packing.bits <= _FEW_BITS else None

    def _stacks(self) -> Iterator[Stack]:
        return (Stack(self._region(*part), self._block) for part in self.parts())

    def digits(self, rows: slice, steps: slice) -> np.ndarray:
        """[row, time, pol, freq]: the samples, unscaled."""
        digits = self._unpacked(rows, steps)
        if self._signed_products.any():
            stored, digits = digits, digits.astype(np.int16)
            for pol in np.flatnonzero(self._signed_products):
                digits[:, :, pol] = stored[:, :, pol].view(np.int8)
        return digits

    @functools.cached_property
    def _signed_products(self) -> np.ndarray:
        """[pol]: GUPPI and its kin write unsigned powers beside signed cross products, and no header says so."""
        rows, steps, pols, _ = self.layout
        if pols == 1 or self.packing.bits != 8 or self.packing.dtype.kind != "u":
            return np.zeros(pols, bool)
        places = (divmod(probe * rows * steps // _PROBES, steps) for probe in range(_PROBES))
        probes = [self._unpacked(slice(row, row + 1), slice(step, min(step + 8, steps))) for row, step in places]
        # Read with the wrong sign, noise jumps between the two ends of the range.
        unsigned, signed = (
            sum(np.abs(np.diff(probe[0].view(kind).astype(np.int16), axis=0)).sum((0, 2)) for probe in probes)
            for kind in (np.uint8, np.int8)
        )
        return (2 * signed < unsigned) & (np.arange(pols) > 0)

    def _unpacked(self, rows: slice, steps: slice) -> np.ndarray:
        with self.path.open("rb") as file:
            found = [self.packing.read(file, *stream) for stream in self._streams(rows, steps)]
        return (found[0] if len(found) == 1 else np.concatenate(found)).reshape(len(found), -1, *self.layout[2:])

    def _write_noise(self, target: Path, mask: Any, seed: int) -> None:
        """In `target`, which is laid out as this file is, replace the flagged samples that are in use."""

        def stretch(part: tuple[slice, slice]) -> Any:
            clean = ~(self.mask_of(mask, *part) | self.unused(*part))
            return clean.reshape(-1, *clean.shape[2:]), lambda: self.digits(*part).reshape(-1, *clean.shape[2:])

        noise = Noise(map(stretch, self.parts()), np.random.default_rng(seed), top=self.packing.top)
        with target.open("r+b") as file:
            for part in self.parts():
                flagged, unused = self.mask_of(mask, *part), self.unused(*part)
                rows = zip(
                    self._streams(*part), self.digits(*part), ~(flagged | unused), flagged & ~unused, strict=True
                )
                for stream, values, clean, wanted in rows:
                    noise.fill(values, clean, wanted)
                    if wanted.any():
                        self.packing.write(file, *stream, values)

    def write_digits(self, copy: BinaryIO, row: slice, steps: slice, digits: np.ndarray) -> None:
        """Store `digits` [time, pol, freq] in one row of a file that is laid out as this one is."""
        (stream,) = self._streams(row, steps)
        self.packing.write(copy, *stream, digits)

    def _streams(self, rows: slice, steps: slice) -> list[tuple[int, slice]]:
        """For each row, its first byte and the samples wanted."""
        width = math.prod(self.layout[2:])
        span = slice(steps.start * width, steps.stop * width)
        return [(self._origin + row * self._row_bytes, span) for row in range(rows.start, rows.stop)]

    def _region(self, rows: slice, steps: slice) -> Region:
        whole = (slice(0, size) for size in self.layout[2:])
        return Region(self._stored((rows, steps, *whole)), self._axes.replace("r", "t"))

    def _stored(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(value for axis, value in zip("rtpf", values, strict=True) if axis in self._axes)


def _cut(size: int, length: int) -> list[slice]:
    """Pieces of about `length`. Each shape is compiled anew, so all but the last are alike, and that is never short."""
    count = max(min(-(-size // length), 4 * size // (3 * length)), 1)
    step = -(-size // count)
    starts = range(0, max(size - step // 2, 1), step)
    return [slice(start, stop) for start, stop in itertools.pairwise([*starts, size])]
