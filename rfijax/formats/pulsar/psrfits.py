"""Search-mode PSRFITS: a SUBINT table whose rows each hold NSBLK spectra, with their weights, scales and offsets."""

import functools
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rfijax.formats import fits
from rfijax.formats.observation import Applying, Block
from rfijax.formats.placement import MASK, Region
from rfijax.formats.pulsar.packing import BITS, Packing
from rfijax.formats.pulsar.search import SearchData

_LEAST_LINE = 64  # samples; a shorter line of few-bit noise may be constant by chance
_NOT_ZERO = np.float32(1e-30)  # lost in any other value
_MOST_SLOTS = 16  # for each row; OFFS_SUB that leaves wider gaps is not believed


class Psrfits(SearchData):
    format = "PSRFITS"
    column = "DATA"

    @staticmethod
    def recognises(path: Path, head: bytes) -> bool:
        return head.startswith(fits.SIGNATURE) and bool(re.search(rb"(?:FITSTYPE= *'PSRFITS|EXTNAME = *'SUBINT)", head))

    def _open(self) -> None:
        primary, *others = fits.hdus(self.path)
        tables = [hdu for hdu in others if hdu.name == "SUBINT" and hdu.is_table]
        mode = str(primary.header.get("OBS_MODE", "")).strip().upper()
        if mode in ("PSR", "CAL") or (tables and not mode.startswith("S") and _number(tables[0], "NBIN", 1) > 1):
            raise ValueError("is fold-mode PSRFITS, which holds pulse profiles; rfijax flags search-mode data")
        if not tables:
            raise EOFError("it has no SUBINT table")
        if len(tables) > 1:
            raise ValueError(f"has {len(tables)} SUBINT tables, and PSRFITS allows one")
        table = self._table = tables[0]
        if "DATA" not in table.names or not table.rows:
            raise ValueError("its SUBINT table holds no DATA")
        steps, pols, channels, bits = (_count(table, name) for name in ("NSBLK", "NPOL", "NCHAN", "NBITS"))
        if bits not in BITS:
            raise ValueError(f"its NBITS is {bits}; rfijax reads 1, 2, 4, 8, 16 and 32")
        if (needed := -(-steps * pols * channels * bits // 8)) != (held := table.dtype["DATA"].itemsize):
            raise ValueError(f"NSBLK, NPOL, NCHAN and NBITS make {needed} bytes a row, but DATA holds {held}")
        self.layout, self.presto_block = (table.rows, steps, pols, channels), steps
        self.packing = _packing(primary, table, bits)
        # NSTOT may also count the samples of a whole set of files, or be unset.
        total = _number(table, "NSTOT", 0)
        room = table.rows * steps
        self.spectra = int(total) if max(room - steps, 1) < total < room else room
        self.sample_time = seconds if 0 < (seconds := _number(table, "TBIN", 0)) < 1e9 else math.nan
        self._primary = primary
        first = slice(0, 1)
        for name in ("DAT_WTS", "DAT_SCL", "DAT_OFFS"):
            self._cells(name, first, 0)
        hertz = self._cells("DAT_FREQ", first, math.nan, np.float64)[0, 0, 0].clip(-1e30, 1e30) * 1e6
        self.freqs = hertz if np.isfinite(hertz).all() and hertz.any() else None
        self._lay_out(self._position("DATA"), table.dtype.itemsize, "rtpf")

    @functools.cached_property
    def start_mjd(self) -> float:  # type: ignore[override]
        day, whole, part = (_number(self._primary, name, 0) for name in ("STT_IMJD", "STT_SMJD", "STT_OFFS"))
        # In a later file of a set, the first row lies long after the start.
        rows = np.rint(self._row_centres[0] - 0.5) if self._row_centres[0] > 0 else _number(self._table, "NSUBOFFS", 0)
        return float(day + (whole + part + float(rows) * self.layout[1] * self.sample_time) / 86400)

    @functools.cached_property
    def _row_centres(self) -> np.ndarray:
        """[row], in rows' durations from the start; NaN if not known."""
        if "OFFS_SUB" not in self._table.names or self._table.dtype["OFFS_SUB"].shape:
            return np.full(self.layout[0], np.nan)
        with np.errstate(all="ignore"):
            return fits.column(self.path, self._table, "OFFS_SUB").ravel() / (self.layout[1] * self.sample_time)

    @functools.cached_property
    def _row_slots(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            slots = np.rint(self._row_centres - self._row_centres[0])
            believed = (np.diff(slots) > 0).all() and slots[-1] < _MOST_SLOTS * len(slots)
        return slots.astype(np.int64) if believed else np.arange(len(slots))

    @np.errstate(all="ignore")
    def _block(self, place: Region) -> Block:
        rows, steps = place.index[:2]
        digits = self._digits(rows, steps)
        values, step = self._scaled(digits, rows)
        dead, digitiser = step == 0, self._digitiser(digits, step)
        if digits.dtype.kind != "f":
            # Among floats a run of zeros is missing. So say here which of these integers are, and leave no zero.
            values += _NOT_ZERO
            if digits.shape[1] >= _LEAST_LINE:
                dead = dead | (digits.min(1, keepdims=True) == digits.max(1, keepdims=True))
            if digits.shape[3] >= _LEAST_LINE:
                # A saturated spectrum is no gap, but a bright pulse or interference.
                lowest = digits.min(3)
                values[(lowest == digits.max(3)) & (lowest != self.packing.top)] = np.nan
        if dead.any():
            np.copyto(values, np.nan, where=dead)
        unused = self._unused(rows, steps)
        flags = _waterfalls(np.broadcast_to(unused, digits.shape)) if unused.any() else None
        times = None if math.isnan(self.sample_time) else self.positions(rows, steps)[None] * self.sample_time
        return Block(_waterfalls(values), flags, self.freqs, self.column, place, times=times, digitiser=digitiser)

    @np.errstate(all="ignore")
    def intensity(self, rows: slice, steps: slice) -> np.ndarray:
        products = str(self._table.header.get("POL_TYPE", "")).strip().upper()
        summed = products.startswith(("AABB", "XXYY", "LLRR", "RRLL")) or (self.layout[2] == 2 and products[:1] != "I")
        values = self._scaled(self._digits(rows, steps), rows)[0][:, :, : 1 + summed].sum(2)
        return (values * self._cells("DAT_WTS", rows, 1)[:, :, 0]).reshape(-1, self.layout[3])

    def write_copy(self, target: Path, masks: Mapping[str, Any], applying: Applying) -> None:
        count, length, _, channels = self.layout
        gone = np.zeros((count, channels), bool)
        flagged = np.zeros((), np.int64)
        for rows, steps in self.parts() if "DAT_WTS" in self._table.names else ():
            # A weight serves all the polarisations, so a dead one must not cost the others theirs.
            found = self.mask_of(masks[MASK], rows, steps).all(2) & self.recorded(rows, steps)[..., None]
            flagged = found.sum(1) + (flagged if steps.start else 0)
            spectra = self.recorded(rows, slice(0, length)).sum(1, keepdims=True)
            gone[rows] = flagged / spectra > applying.block_share

        def edit(stored: np.ndarray, rows: slice) -> None:
            if gone[rows].any():
                weights = stored["DAT_WTS"]
                weights[np.tile(gone[rows], weights[0].size // channels).reshape(weights.shape)] = 0

        fits.edited_copy(self.path, target, {self._table: edit})
        # Under the new zero weights too: PRESTO ignores every weight if those of the first row are all 1.
        self._write_noise(target, masks[MASK], applying.seed)

    def _unused(self, rows: slice, steps: slice) -> np.ndarray:
        unused, recorded = ~(self._cells("DAT_WTS", rows, 1) > 0), self.recorded(rows, steps)
        return unused if recorded.all() else unused | ~recorded[..., None, None]

    def _scaled(self, digits: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The float32 values of `digits`, and [row, 1, pol, freq] what one digit is worth."""
        scale, offset = self._cells("DAT_SCL", rows, 1), self._cells("DAT_OFFS", rows, 0)
        scale[~scale.any((1, 2, 3))] = 1  # some writers leave the column unset
        gain, zero = (float(self._table.keyword(name, "DATA", unset)) for name, unset in (("TSCAL", 1), ("TZERO", 0)))
        zero -= _zero_offset(self._table)
        count, steps, pols, channels = digits.shape
        # Laid out as a block is, so that the reordering costs no pass of its own.
        values = np.empty((pols, count, steps, channels), np.float32).transpose(1, 2, 0, 3)
        values[...] = digits
        values *= scale * np.float32(gain)
        values += offset + scale * np.float32(zero)
        return values, scale * np.float32(gain)

    def _cells(self, name: str, rows: slice, absent: float, dtype: type = np.float32) -> np.ndarray:
        """[row, 1, pol or 1, freq]: a column with a number for each channel, and perhaps each polarisation."""
        _, _, pols, channels = self.layout
        if name not in self._table.names:
            return np.full((rows.stop - rows.start, 1, 1, channels), absent, dtype)
        cell = self._table.dtype[name]
        if (size := math.prod(cell.shape)) not in (channels, pols * channels) or cell.base.kind not in "iuf":
            raise ValueError(f"its {name} does not hold a number for each of {channels} channels")
        column = Packing(8 * cell.base.itemsize, cell.base)
        starts = (self._position(name) + row * self._table.dtype.itemsize for row in range(rows.start, rows.stop))
        with self.path.open("rb") as file, np.errstate(all="ignore"):
            cells: np.ndarray = np.array([column.read(file, start, slice(0, size)) for start in starts], dtype)
        return cells.reshape(len(cells), 1, -1, channels)

    def _position(self, name: str) -> int:
        """Of the column's first cell, in bytes."""
        fields: Any = self._table.dtype.fields
        return self._table.offset + fields[name][1]


def _packing(primary: fits.Hdu, table: fits.Hdu, bits: int) -> Packing:
    stored, signed = table.dtype["DATA"].base, _number(table, "SIGNINT", 0) == 1
    if stored.itemsize == 1:
        stored = np.dtype(">f4" if bits == 32 else f">{'i' if signed else 'u'}{-(-bits // 8)}")
    elif 8 * stored.itemsize != bits or stored.kind not in "if":
        raise ValueError(f"its DATA has the format {table.keyword('TFORM', 'DATA')}, which does not hold {bits} bits")
    elif stored.kind == "i" and not signed and not table.keyword("TZERO", "DATA"):
        # FITS has only signed integers, and SIGNINT is often left at 0. Only unsigned ones have their zero far up.
        stored = np.dtype(f">u{bits // 8}") if _zero_offset(table) >= 2 ** (bits - 2) else stored
    # Parkes's analogue filterbanks are the exception that PRESTO makes.
    return Packing(bits, stored, high_first=bits > 1 or primary.header.get("BACKEND") != "FB_1BIT")


def _number(hdu: fits.Hdu, name: str, unset: float) -> float:
    """A keyword's value. The PSRFITS template has "*" for those not set."""
    value = hdu.header.get(name)
    return value if isinstance(value, int | float) and math.isfinite(value) else unset


def _zero_offset(table: fits.Hdu) -> float:
    """Some writers give what is to be added, and not subtracted. PRESTO drops the sign too."""
    return abs(_number(table, "ZERO_OFF", 0))


def _count(table: fits.Hdu, name: str) -> int:
    if (value := _number(table, name, 0)) < 1 or value % 1:
        raise ValueError(f"its SUBINT table gives {name} as {table.header.get(name)!r}")
    return int(value)


def _waterfalls(cells: np.ndarray) -> np.ndarray:
    """[1, pol, time, freq] from [row, time, pol, freq]."""
    return np.ascontiguousarray(cells.transpose(2, 0, 1, 3)).reshape(1, cells.shape[2], -1, cells.shape[3])
