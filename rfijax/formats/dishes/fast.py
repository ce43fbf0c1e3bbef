"""FAST's spectral-line FITS: an SDFITS-like table with a row for each dump, and no record of the noise diode."""

import dataclasses
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rfijax.formats import fits
from rfijax.formats.dishes.bridging import write_bridged
from rfijax.formats.dishes.cells import CellPlacement, Spectra
from rfijax.formats.dishes.sdfits import Part, Sdfits, is_fast, tables_of
from rfijax.formats.observation import Block, Recording, Stack
from rfijax.formats.plain.arrays import hertz
from rfijax.formats.rows import groups, number

_MOST_PRODUCTS = 4


class Fast(Sdfits):
    format = "FAST spectral-line FITS"
    options = frozenset()

    @staticmethod
    def recognises(path: Path, head: bytes) -> bool:
        return head.startswith(fits.SIGNATURE) and any(map(is_fast, tables_of(path)))

    def _stacks(self) -> Iterator[Stack]:
        for part in self.parts:
            setup = [np.nan_to_num(part.table.numbers(name)[part.rows]) for name in ("FREQ", "CHAN_BW", "NCHAN")]
            times = part.table.numbers("UTOBS", default=np.nan)[part.rows] * 86400
            for rows in groups(number(setup)):
                first, step, channels = (float(key[rows[0]]) for key in setup)
                yield _Band(part, rows, times, _spectra(part, int(channels)), first, step).stack()

    def copy_folder(self) -> Path:
        """HiFAST takes the name of a file's folder for the date, and names its own outputs by it."""
        return super().copy_folder() / Path(os.path.abspath(self.path)).parent.name  # noqa: PTH100

    def _apply(self, part: Part, copy: Path, mask: Any) -> None:
        """HiFAST's calibration stops at a channel of NaN, and at scattered NaN in or near the diode's rows."""
        if part.flags or part.data.dtype.kind != "f":
            part.apply(copy, mask)
            return
        for place in (stack.place for stack in self.stacks if stack.place.array == part.name):
            assert isinstance(place, CellPlacement)
            write_bridged(copy, part.data, place, mask)


class _Band:
    """The rows of one spectrometer set-up: one waterfall."""

    def __init__(self, part: Part, rows: np.ndarray, times: np.ndarray, spectra: Spectra, first: float, step: float):
        self._part, self._rows, self._times, self._spectra = part, rows, times, spectra
        self._first, self._step = first, step
        self._in_order = np.argsort(times[rows], kind="stable")
        self._steps = np.argsort(self._in_order)

    def stack(self) -> Stack:
        pols, channels = self._spectra.shape
        shape, waterfall = (1, pols, len(self._rows), channels), np.zeros_like(self._rows)
        slot = np.broadcast_to(0, len(self._times))
        place = CellPlacement(
            self._part.name, shape, self._rows, waterfall, self._steps, spectra=self._spectra, slot=slot
        )
        return Stack(place, self._read)

    @functools.cached_property
    def _recording(self) -> Recording:
        rows, part, spectra = self._rows[self._in_order], self._part, self._spectra
        return Recording(self._times[rows], lambda steps, span: part.read(rows[steps], spectra.channels(span)))

    def _read(self, place: CellPlacement) -> Block:
        table = self._part.table
        freqs = hertz(self._first + self._step * np.arange(place.shape[3]), table.unit("FREQ")) if self._step else None
        block = self._part.block(place, freqs=freqs, label=table.name, scan=(), times=self._times)
        if np.iscomplexobj(block.data):
            return block
        steps = np.sort(self._steps[np.searchsorted(self._rows, place.rows)])
        return dataclasses.replace(block, part_of=(self._recording, steps))


def _spectra(part: Part, channels: int) -> Spectra:
    """FAST stores [freq, pol]. A copy made with other tools may have lost the cells' shape, or turned it."""
    cell = [size for size in part.shape[1:] if size > 1]
    size = math.prod(cell)
    if len(cell) == 2 and cell[0] <= _MOST_PRODUCTS < cell[1]:
        return Spectra(0, (cell[0], cell[1]), (cell[1], 1))
    pols = cell[1] if len(cell) == 2 else size // channels if channels > 0 else 1
    if (
        len(cell) > 2
        or not 0 < pols <= _MOST_PRODUCTS
        or size % pols
        or (len(cell) < 2 and channels not in (0, size // pols))
    ):
        raise ValueError(f"its DATA cells, of shape {part.shape[1:]}, are not up to 4 products of {channels} channels")
    return Spectra(0, (pols, size // pols), (1, pols))
