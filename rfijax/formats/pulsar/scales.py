"""Noise for PSRFITS files that scale each row's digits to that row's own level and spread, interference included.

A cell is one channel and polarisation of one row. Most cells draw on their own clean digits, and keep their scale. One
that has too few is replaced: it draws on earlier rows' values, and takes the scale and offset of the last good cell.
"""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from rfijax.formats.pulsar.noise import RECENT, Noise, Stretch

if TYPE_CHECKING:
    from rfijax.formats.pulsar.psrfits import Psrfits

_ENOUGH = RECENT // 2  # clean samples, or half of a shorter row, that give a cell's level well
_INFLATED = 2.0  # times the scale of a row nearby; a receiver's gain does not move so fast
_DISTURBED = 1.1  # times that scale: with few bits, even this much biases the clean samples
_NEARBY_ROWS = 2


class _Cells(NamedTuple):
    """Each is [pol, freq], for one row."""

    scale: np.ndarray
    offset: np.ndarray
    good: np.ndarray  # its scale, offset and clean samples may serve other rows
    replaced: np.ndarray
    flagged: np.ndarray  # it has samples to fill


class ScaledNoise:
    """Writes the noise for `mask` into a copy of `data`. A cell whose scale is inflated goes above `share` flagged."""

    def __init__(self, data: "Psrfits", mask: Any, share: float) -> None:
        self._data, self._mask, self._share = data, mask, share
        self._rows = [slice(row, row + 1) for row in range(data.layout[0])]
        # A piece holds several short rows, and the mask is unpacked a piece at a time.
        self._piece = functools.lru_cache(1)(lambda rows, steps: data.mask_of(mask, slice(*rows), slice(*steps)))

    @np.errstate(all="ignore")
    def write(self, target: Path, seed: int) -> None:
        random, data = np.random.default_rng(seed), self._data
        top = data.values(np.full((1, 1, *data.layout[2:]), data.packing.top), self._rows[0])
        lasting = Noise(self._good_values(), random, top=top)
        scale, offset = self._first_good(lasting.lenders)
        with target.open("r+b") as file:
            for row in self._rows:
                cells = self._cells(row)
                scale, offset = np.where(cells.good, cells.scale, scale), np.where(cells.good, cells.offset, offset)
                error = self._fill(file, row, cells, lasting, random, (scale, offset))
                if cells.replaced.any():
                    # With few bits, rounding to another row's levels would move the mean.
                    new_offset = np.where(cells.replaced, offset + error, cells.offset)
                    data.write_scaling(file, row, np.where(cells.replaced, scale, cells.scale), new_offset)

    def _fill(
        self, file: BinaryIO, row: slice, cells: _Cells, lasting: Noise, random: np.random.Generator, scaling: Any
    ) -> np.ndarray:
        """Write one row's digits. Returns [pol, freq] the mean that its replaced cells lost in rounding."""
        data, kept = self._data, cells.flagged & ~cells.replaced
        own = Noise(self._digits(row), random, recent=data.layout[1]) if kept.any() else None
        error, count = np.zeros(cells.scale.shape), 0
        for steps in data.spans:
            clean, wanted = self._clean_and_wanted(row, steps)
            (digits,) = data.digits(row, steps)
            values = np.ascontiguousarray(data.values(digits[None], row)[0])
            lasting.fill(values, clean & cells.good, wanted & cells.replaced)
            if own:
                own.fill(digits, clean, wanted & kept)
            if cells.replaced.any():
                recorded = int(data.recorded(row, steps).sum())
                values = values[:recorded, cells.replaced]
                rounded, stored = data.digitised(values, cells.replaced, *scaling)
                digits[:recorded, cells.replaced] = rounded
                error[cells.replaced] += np.nan_to_num(values - stored, posinf=0, neginf=0).sum(0)
                count += recorded
            if wanted.any() or cells.replaced.any():
                data.write_digits(file, row, steps, digits)
        return error / max(count, 1)

    def _cells(self, row: slice) -> _Cells:
        data = self._data
        counts = [[x.sum(0, np.int32) for x in self._clean_and_wanted(row, steps)] for steps in data.spans]
        clean, wanted = np.sum(counts, 0)
        nearby = slice(max(row.start - _NEARBY_ROWS, 0), min(row.stop + _NEARBY_ROWS, data.layout[0]))
        scales, offsets = data.scaling(nearby)
        scale, offset = scales[row.start - nearby.start], offsets[row.start - nearby.start]
        least = np.where(np.abs(scales) > 0, np.abs(scales), np.inf).min(0)
        disturbed, inflated = ((wanted > 0) & ~(np.abs(scale) <= ratio * least) for ratio in (_DISTURBED, _INFLATED))
        scarce = clean < np.clip((clean + wanted) / 2, 1, _ENOUGH)
        good = ~scarce & ~disturbed
        replaced = (wanted > 0) & (scarce | (inflated & (wanted > self._share * (clean + wanted))))
        if data.shares_scaling:
            good, replaced = (np.broadcast_to(x.all(0), x.shape) for x in (good, replaced))
        return _Cells(scale, offset, good, replaced, wanted > 0)

    def _first_good(self, lenders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[pol, freq]: the scale and offset of the first good cell of each channel, or of the one that it draws on."""
        scale, offset, found = (x.copy() for x in self._cells(self._rows[0])[:3])
        for row in self._rows[1:]:
            if found.take(lenders).all():
                break
            cells = self._cells(row)
            new = cells.good & ~found
            scale[new], offset[new], found[new] = cells.scale[new], cells.offset[new], True
        return scale.take(lenders).reshape(scale.shape), offset.take(lenders).reshape(scale.shape)

    def _good_values(self) -> Iterator[Stretch]:
        def values(row: slice, steps: slice) -> np.ndarray:
            return self._data.values(self._data.digits(row, steps), row)[0]

        for row in self._rows:
            good = self._cells(row).good
            for steps in self._data.spans:
                yield self._clean_and_wanted(row, steps)[0] & good, functools.partial(values, row, steps)

    def _digits(self, row: slice) -> Iterator[Stretch]:
        def digits(steps: slice) -> np.ndarray:
            return self._data.digits(row, steps)[0]

        return ((self._clean_and_wanted(row, steps)[0], functools.partial(digits, steps)) for steps in self._data.spans)

    def _clean_and_wanted(self, row: slice, steps: slice) -> tuple[np.ndarray, np.ndarray]:
        """[time, pol, freq]: the samples in use that are not flagged, and those that are."""
        rows = self._data.piece_of(row.start)
        flagged = self._piece((rows.start, rows.stop), (steps.start, steps.stop))[row.start - rows.start]
        unused = self._data.unused(row, steps)[0]
        return ~(flagged | unused), flagged & ~unused
