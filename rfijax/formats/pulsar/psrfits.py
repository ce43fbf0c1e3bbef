"""Search-mode PSRFITS: a SUBINT table whose rows each hold NSBLK spectra, with their weights, scales and offsets."""

import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from rfijax.formats import fits
from rfijax.formats.observation import Applying, Block
from rfijax.formats.placement import MASK, Region
from rfijax.formats.pulsar.packing import BITS, Packing
from rfijax.formats.pulsar.scales import ScaledNoise
from rfijax.formats.pulsar.search import SearchData

_LEAST_LINE = 64  # samples; a shorter line of few-bit noise may be constant by chance
_NOT_ZERO = np.float32(1e-30)  # lost in any other value
_SCALING = ("DAT_SCL", "DAT_OFFS")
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
        self.pointing = primary.header.get("SRC_NAME"), primary.header.get("IBEAM")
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
        digits = self.digits(rows, steps)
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
        unused = self.unused(rows, steps)
        flags = _waterfalls(np.broadcast_to(unused, digits.shape)) if unused.any() else None
        times = None if math.isnan(self.sample_time) else self.positions(rows, steps)[None] * self.sample_time
        return Block(_waterfalls(values), flags, self.freqs, self.column, place, times=times, digitiser=digitiser)

    @np.errstate(all="ignore")
    def intensity(self, rows: slice, steps: slice) -> np.ndarray:
        products = str(self._table.header.get("POL_TYPE", "")).strip().upper()
        summed = products.startswith(("AABB", "XXYY", "LLRR", "RRLL")) or (self.layout[2] == 2 and products[:1] != "I")
        values = self._scaled(self.digits(rows, steps), rows)[0][:, :, : 1 + summed].sum(2)
        return (values * self._cells("DAT_WTS", rows, 1)[:, :, 0]).reshape(-1, self.layout[3])

    def write_copy(
        self, target: Path, masks: Mapping[str, Any], applying: Applying, lost: np.ndarray | None = None
    ) -> None:
        """`lost` holds the `lost_channels` of the whole observation. By default this is its only file."""
        zeroed = lost_channels([self], [masks[MASK]]) if lost is None else lost

        def edit(stored: np.ndarray, rows: slice) -> None:
            if zeroed.any() and "DAT_WTS" in self._table.names:
                weights = stored["DAT_WTS"]
                weights[:, np.resize(zeroed, weights.shape[1:])] = 0

        fits.edited_copy(self.path, target, {self._table: edit})
        # Under the zero weights too, for readers that ignore them.
        if self._is_scaled_evenly():
            self._write_noise(target, masks[MASK], applying.seed)
        else:
            ScaledNoise(self, masks[MASK], applying.block_share).write(target, applying.seed)

    def unit_weights(self) -> np.ndarray:
        """bool [row]: whether its weights are all 1."""
        return np.concatenate([(self._cells("DAT_WTS", rows, 1) == 1).all((1, 2, 3)) for rows in self._cuts[0]])

    def scaling(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """DAT_SCL and DAT_OFFS, as [row, pol, freq]."""
        scale, offset = self._cells("DAT_SCL", rows, 1)[:, 0], self._cells("DAT_OFFS", rows, 0)[:, 0]
        scale[~scale.any((1, 2))] = 1  # some writers leave the column unset
        shape = (len(scale), *self.layout[2:])
        return np.broadcast_to(scale, shape), np.broadcast_to(offset, shape)

    @property
    def shares_scaling(self) -> bool:
        """Whether one scale or offset serves all the polarisations."""
        sizes = [math.prod(self._table.dtype[name].shape) for name in _SCALING if name in self._table.names]
        return any(size < math.prod(self.layout[2:]) for size in sizes)

    def write_scaling(self, copy: BinaryIO, row: slice, scale: np.ndarray, offset: np.ndarray) -> None:
        """Store one row's `scaling`, each [pol, freq], in a copy of the file."""
        for name, new, old in zip(_SCALING, (scale, offset), self.scaling(row), strict=True):
            if name in self._table.names and (new.astype(old.dtype) != old).any():
                cell = self._table.dtype[name]
                copy.seek(self._position(name) + row.start * self._table.dtype.itemsize)
                copy.write(new.reshape(-1, math.prod(cell.shape)).mean(0).astype(cell.base).data)

    def values(self, digits: np.ndarray, rows: slice) -> np.ndarray:
        """float32 [row, time, pol, freq]: what `digits` stand for."""
        return self._scaled(digits, rows)[0]

    def digitised(
        self, values: np.ndarray, cells: np.ndarray, scale: np.ndarray, offset: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The digits nearest to `values` [time, cell] under this scaling, and the values that those stand for.

        `cells` [pol, freq] is true for the cells that `values` holds.
        """
        step, base = (x[cells] for x in self._step_and_base(scale, offset))
        digits = np.where(step != 0, (values - base.astype(float)) / step, 0)
        if self.packing.dtype.kind != "f":
            is_signed = self._signed_products[np.nonzero(cells)[0]]
            bottom = np.where(is_signed, np.iinfo(np.int8).min, self.packing.bottom)
            top = np.where(is_signed, np.iinfo(np.int8).max, self.packing.top)
            digits = np.rint(np.nan_to_num(digits)).clip(bottom, top)
        return digits, digits * step + base

    def _is_scaled_evenly(self) -> bool:
        """Whether a digit is worth the same in every row and channel of a polarisation."""
        first = [column[:, :, :1] for column in self.scaling(slice(0, 1))]
        return all(
            (column == usual).all()
            for rows in self._cuts[0]
            for column, usual in zip(self.scaling(rows), first, strict=True)
        )

    def unused(self, rows: slice, steps: slice) -> np.ndarray:
        unused, recorded = ~(self._cells("DAT_WTS", rows, 1) > 0), self.recorded(rows, steps)
        return unused if recorded.all() else unused | ~recorded[..., None, None]

    def _scaled(self, digits: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The float32 values of `digits`, and [row, 1, pol, freq] what one digit is worth."""
        step, base = (x[:, None] for x in self._step_and_base(*self.scaling(rows)))
        count, steps, pols, channels = digits.shape
        # Laid out as a block is, so that the reordering costs no pass of its own.
        values = np.empty((pols, count, steps, channels), np.float32).transpose(1, 2, 0, 3)
        values[...] = digits
        values *= step
        values += base
        return values, step

    def _step_and_base(self, scale: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A digit stands for `digit * step + base`."""
        gain, zero = (float(self._table.keyword(name, "DATA", unset)) for name, unset in (("TSCAL", 1), ("TZERO", 0)))
        return scale * np.float32(gain), offset + scale * np.float32(zero - _zero_offset(self._table))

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


def lost_channels(files: Sequence[Psrfits], masks: Iterable[Any]) -> np.ndarray:
    """bool [freq]: those whose weight may be 0, since they are flagged throughout these files of one observation.

    PRESTO multiplies by the weights, so one that is 0 for a while makes a step down from the channel's mean.
    """
    is_unit = np.concatenate([data.unit_weights() for data in files])
    # PRESTO ignores all weights if the first row's are all 1. One zero there would bring in the later rows' too.
    lost = np.full(files[0].layout[3], is_unit.all() or not is_unit[0])
    for data, mask in zip(files, masks, strict=True):
        for part in data.parts():
            if not lost.any():
                break
            # A weight serves all the polarisations, so a dead one must not cost the others theirs.
            lost &= (data.mask_of(mask, *part) | data.unused(*part)).all((0, 1, 2))
    return lost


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
