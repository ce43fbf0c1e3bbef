"""UVFITS: visibilities as FITS random groups, after AIPS Memo 117. A weight of zero or less is a flag.

So is an entry of the latest AIPS FG table, the version that AIPS applies unless it is told otherwise.
"""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rfijax.formats import baselines, chunks, fits
from rfijax.formats.observation import Applying
from rfijax.formats.placement import MASK, pieces
from rfijax.formats.rows import RowPlacement, groups
from rfijax.formats.uv import flag_table
from rfijax.formats.uv.visibilities import Read, Visibilities, Window

_PIECE_SAMPLES = 2**15  # so that swapping bytes and axes stays in the processor's cache
_LIGHT = 299_792_458.0  # m/s: UU, VV and WW are in seconds
_WEIGHT_PROBES = 16  # channels that show the weight of a row
_UVW = ("UU", "VV", "WW")
_AXES = ("IF", "FREQ", "STOKES")
_TABLE_FORMS = {"AIPS UV": "was written by AIPS's FITAB as a table", "UV_DATA": "is FITS-IDI"}
_SUBARRAY_STEP = 10_000  # added to an antenna's number in each further subarray, if it names another antenna there


class UVFITS(Visibilities):
    format = "UVFITS"
    column = "visibilities"

    @staticmethod
    def recognises(path: Path, head: bytes) -> bool:
        primary = head.partition(b"END".ljust(80))[0]
        marks = rb"GROUPS  = +T|NAXIS1  = +777777701|CTYPE2  = +'COMPLEX"
        return head.startswith(fits.SIGNATURE) and bool(re.search(marks, primary))

    def write_copy(self, target: Path, masks: Mapping[str, Any], applying: Applying) -> None:
        def edit(rows: np.ndarray, span: slice) -> None:
            cells, mask = rows[fits.DATA], np.asarray(masks[MASK][span])
            if self._has_weights:
                weights = cells[..., 2]
                weights[mask] = self._negated(weights[mask])
            elif cells.dtype.kind == "f":
                cells[mask] = np.nan
            elif mask.any():
                raise ValueError("has integer data and no weights, so it cannot hold flags")

        fits.edited_copy(self.path, target, {self._groups: edit})

    def tables(self, name: str) -> list[fits.Hdu]:
        """The versions of a table, lowest first."""
        found = (hdu for hdu in self._hdus if hdu.name == name and hdu.is_table)
        return sorted(found, key=lambda hdu: int(hdu.header.get("EXTVER", 1)))

    def axis(self, name: str) -> tuple[float, float, float]:
        """The reference value, the reference pixel (from 1) and the step of an axis."""
        keys = (("CRVAL", 0), ("CRPIX", 1), ("CDELT", 1))
        value, pixel, step = (self._real(f"{key}{self._axis_numbers.get(name)}", default) for key, default in keys)
        return value, pixel, step

    def canonical(self, array: np.ndarray) -> np.ndarray:
        """Rows of the mask as [row, IF, freq, pol]."""
        present = [1 + self._axes.index(name) for name in _AXES if name in self._axes]
        return np.moveaxis(array, present, range(-len(present), 0)).reshape(len(array), *map(self._length, _AXES))

    def _open(self) -> None:
        self._hdus = fits.hdus(self.path)
        self._groups, self.header = self._hdus[0], self._hdus[0].header
        if forms := [form for name, form in _TABLE_FORMS.items() if self.tables(name)]:
            raise ValueError(f"{forms[0]}, which rfijax does not read; convert it to UVFITS or a Measurement Set")
        if not self._groups.is_groups or not self._groups.rows or not math.prod(self._groups.shape[:-1]):
            raise ValueError("is UVFITS but holds no visibilities")
        self._read_axes()
        self._file = self._files.enter_context(self.path.open("rb", 0))
        self._scale, self._zero = self._real("BSCALE", 1), self._real("BZERO", 0)
        self.shapes = {MASK: (self._groups.rows, *self._groups.shape[:-2])}
        self._read_parameters()

    def _read_axes(self) -> None:
        *sizes, parts, _ = self._groups.shape
        numbers = range(len(sizes) + 2, 1, -1)
        names = [str(self.header.get(f"CTYPE{n}", "")).strip().upper().partition("-")[0] for n in numbers]
        if names[-1] != "COMPLEX" or parts not in (2, 3) or "FREQ" not in names:
            raise ValueError(f"has random groups whose axes are {', '.join(names[::-1])}, not COMPLEX and FREQ")
        self._axes, self._has_weights = names[:-1], parts == 3
        self._axis_numbers = dict(zip(names, numbers, strict=True))
        for name, size in zip(self._axes, sizes, strict=True):
            if names.count(name) > 1 if name in _AXES else size > 1:
                raise ValueError(f"has an axis '{name}' of length {size}, which rfijax cannot place")
        if "STOKES" in names and names.index("STOKES") < names.index("FREQ"):
            self._placement = _PolFirst

    def _read_parameters(self) -> None:
        stored = fits.column(self.path, self._groups, fits.PARAMETERS)
        places: dict[str, list[int]] = {}
        for n in range(1, stored.shape[1] + 1):
            name = str(self.header.get(f"PTYPE{n}", "")).strip().upper().lstrip("_")
            places.setdefault(name[:2] if name.startswith(_UVW) else name, []).append(n)  # as in UU---SIN

        def real(name: str, default: float | None = None) -> np.ndarray:
            """Parameters of one name add up, which is how DATE gets its precision."""
            if name not in places and default is None:
                raise ValueError(f"is UVFITS but has no {name} parameter")
            total = np.full(len(stored), 0.0 if name in places else default, float)
            with np.errstate(all="ignore"):
                for n in places.get(name, ()):
                    total += stored[:, n - 1] * np.float64(self._real(f"PSCAL{n}", 1)) + self._real(f"PZERO{n}", 0)
            if name not in ("INTTIM", *_UVW) and not (np.abs(total) < 2**31).all():
                raise ValueError(f"some of its rows have no valid {name}")
            return total

        def whole(name: str, default: int | None = None) -> np.ndarray:
            return np.rint(real(name, default)).astype(int)

        if "ANTENNA1" in places and "ANTENNA2" in places:
            antennas, subarray = (whole("ANTENNA1"), whole("ANTENNA2")), whole("SUBARRAY", 1)
        else:
            code, subarray = np.divmod(np.rint(real("BASELINE") * 100).astype(int), 100)
            large = code >= 2**16  # MIRIAD's code, for more than 255 antennas
            antennas, subarray = np.divmod(code - large * 2**16, np.where(large, 2048, 256)), subarray + 1
        source, setup = whole("SOURCE", 1), whole("FREQSEL", 1)
        self.windows = list(self._windows(np.unique(setup).tolist()))
        self._read_sources()
        dates = real("DATE")
        listed = (source if "SOURCE" in places else None), (setup if "FREQSEL" in places else None)
        self._flag_table = self._read_flag_table(flag_table.Rows(dates, *antennas, subarray, *listed))
        antennas = self._read_antennas(antennas, subarray)
        with np.errstate(over="ignore"):
            uvw = np.stack([real(name, 0) for name in _UVW], 1) * _LIGHT
        rows = dates, real("INTTIM", 0), antennas, source, self._listed_scans(), subarray, setup
        self._index(*rows, uvw=uvw, rest_freqs=self._rest_freqs())

    def _read_flag_table(self, rows: flag_table.Rows) -> flag_table.FlagTable | None:
        versions = self.tables("AIPS FG")
        if not versions or not versions[-1].rows:
            return None
        antennas = next((hdu.header for hdu in self.tables("AIPS AN")), {})
        code, pixel, step = self.axis("STOKES") if "STOKES" in self._axes else (1, 1, 1)
        stokes = np.rint(code + (np.arange(self._length("STOKES")) + 1 - pixel) * step).astype(int)
        midnight = flag_table.reference_date(self.header, antennas, rows.dates)
        return flag_table.FlagTable(self.path, versions[-1], rows, midnight, stokes)

    def _rest_freqs(self) -> tuple[float, ...]:
        listed = [
            fits.column(self.path, hdu, "RESTFREQ") for hdu in self.tables("AIPS SU")[-1:] if "RESTFREQ" in hdu.names
        ]
        values = map(np.asarray, (self.header.get("RESTFREQ", 0), *listed))
        return baselines.rest_frequencies(value for value in values if value.dtype.kind in "iuf")

    def _windows(self, setups: list[int]) -> Iterator[Window]:
        count, channels, pols = map(self._length, _AXES)
        reference, pixel, step = self.axis("FREQ")
        if tables := self.tables("AIPS FQ"):
            names = {"FRQSEL", "IF FREQ", "CH WIDTH"} | {"SIDEBAND"} & set(tables[-1].names)
            table = fits.columns(self.path, tables[-1], sorted(names))
            if step < 0 and (table["CH WIDTH"] > 0).all():
                # casacore leaves the sign of the widths to CDELT, which is the first IF's, and to SIDEBAND.
                sidebands = table.get("SIDEBAND", np.ones(table["CH WIDTH"].shape))
                table["CH WIDTH"] *= np.where(sidebands == sidebands.flat[:1], -1, 1)
        elif count == 1 and len(setups) == 1:
            table = {"FRQSEL": np.array(setups), "IF FREQ": np.zeros(1), "CH WIDTH": np.array([step])}
        else:
            raise ValueError("has several IFs or frequency set-ups, but no AIPS FQ table to give their frequencies")
        listed = table["FRQSEL"].ravel().tolist()
        for setup in setups:
            # Files with one set-up number it 0 or 1, not always alike in the rows and in the table.
            if setup not in listed and not len(listed) == len(setups) == 1:
                raise ValueError(f"its AIPS FQ table lacks frequency set-up {setup}")
            row = listed.index(setup) if setup in listed else 0
            offsets, widths = (np.ravel(table[name][row]).astype(float) for name in ("IF FREQ", "CH WIDTH"))
            if min(len(offsets), len(widths)) < count:
                raise ValueError(f"has {count} IFs, but its AIPS FQ table lists fewer")
            for n in range(count):
                width = widths[n] or step
                freqs = reference + offsets[n] + (np.arange(1, channels + 1) - pixel) * width
                within = tuple(n if name == "IF" else slice(None) if name in _AXES else 0 for name in self._axes)
                yield Window(row * count + n, freqs, pols, within, f"IF{n + 1}", setup, width)

    def _read_sources(self) -> None:
        self.fields, self._source_shifts = {1: str(self.header.get("OBJECT", ""))}, {}
        for hdu in self.tables("AIPS SU")[-1:]:
            table = fits.columns(self.path, hdu, {"ID. NO.", "SOURCE"} | {"FREQOFF"} & set(hdu.names))
            ids = table["ID. NO."].ravel().tolist()
            self.fields = dict(zip(ids, table["SOURCE"].tolist(), strict=True))
            self._source_shifts = dict(zip(ids, np.nan_to_num(table.get("FREQOFF", np.zeros(len(ids)))), strict=True))

    def _read_antennas(self, antennas: tuple[np.ndarray, ...], subarray: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Version N of the AIPS AN table describes subarray N. Returns each row's antennas as keys of `antennas`."""
        names: dict[int, str] = {}
        first, second = (antenna.copy() for antenna in antennas)
        references, rows_of = {}, {int(subarray[rows[0]]): rows for rows in groups(subarray)}
        for hdu in self.tables("AIPS AN"):
            version, table = int(hdu.header.get("EXTVER", 1)), fits.columns(self.path, hdu, ["NOSTA", "ANNAME"])
            listed = zip(table["NOSTA"].ravel().tolist(), table["ANNAME"].tolist(), strict=True)
            renamed = {n: name for n, name in listed if names.setdefault(n, name) != name}
            names |= {n + (version - 1) * _SUBARRAY_STEP: name for n, name in renamed.items()}
            if renamed and (rows := rows_of.get(version)) is not None:
                for antenna in (first, second):
                    antenna[rows] += np.isin(antenna[rows], list(renamed)) * (version - 1) * _SUBARRAY_STEP
            if isinstance(reference := hdu.header.get("FREQ"), int | float) and reference > 0:
                references[version] = reference
        self.antennas = names
        self._subarray_shifts = {n: value - references.get(1, value) for n, value in references.items()}
        return first, second

    def _listed_scans(self) -> np.ndarray | None:
        """Each row's scan, if the AIPS NX table gives every row just one. Other programs leave it stale."""
        for hdu in self.tables("AIPS NX")[-1:]:
            if {"START VIS", "END VIS"} <= set(hdu.names) and hdu.rows:
                first, last = (
                    fits.column(self.path, hdu, name).ravel().astype(int) for name in ("START VIS", "END VIS")
                )
                if np.array_equal([*first, self._groups.rows + 1], [1, *(last + 1)]) and (last >= first).all():
                    return np.repeat(np.arange(1, len(first) + 1), last - first + 1)
        return None

    def _read(self, window: Window, place: RowPlacement) -> Read:
        dtype = np.complex128 if abs(self.header["BITPIX"]) == 64 else np.complex64
        data, flags = np.zeros(place.shape, dtype), np.ones(place.shape, bool)
        weights = np.ones(len(place.rows))
        for piece in pieces(slice(0, len(place.rows)), _PIECE_SAMPLES // (window.pols * len(window.freqs))):
            cells = self._physical(self._cells(window, place.rows[piece]))
            spectra = place.waterfall[piece], slice(None), place.step[piece]
            data[spectra] = cells[..., :2].view(dtype)[..., 0].swapaxes(1, 2)
            flags[spectra] = ~(cells[..., 2] > 0).swapaxes(1, 2) if self._has_weights else False
            if self._has_weights:
                # The largest of a few channels, whether flagged or not.
                weights[piece] = np.abs(cells[:, :: max(cells.shape[1] // _WEIGHT_PROBES, 1), 0, 2]).max(1)
        row, band = place.rows[0], window.number % self._length("IF")
        if self._flag_table:
            self._flag_table.flag(flags, place.rows, (place.waterfall, place.step), band)
        shifts = np.ravel(self._source_shifts.get(self.index.field[row], 0))
        shift = shifts[band] if band < len(shifts) else 0
        return data, flags, window.freqs + shift + self._subarray_shifts.get(self.index.apart[0][row], 0), weights

    def _cells(self, window: Window, rows: np.ndarray) -> np.ndarray:
        """[row, freq, pol, COMPLEX], as stored."""
        cell, start = self._groups.dtype[fits.DATA], self._groups.dtype[fits.PARAMETERS].itemsize
        shape, within = list(cell.shape), list(window.within)
        # If IF is the outermost axis, as it usually is, the other IFs need not be read.
        if "IF" in self._axes and math.prod(shape[: (axis := self._axes.index("IF"))]) == 1:
            start += within[axis] * cell.itemsize // shape[axis]
            shape[axis], within[axis] = 1, 0
        offsets = self._groups.offset + start + rows * self._groups.dtype.itemsize
        stored = chunks.read_spans(self._file, offsets, math.prod(shape) * cell.base.itemsize)
        cells = stored.view(cell.base).reshape(len(rows), *shape)[:, *within]
        if self._placement is _PolFirst:
            return cells.swapaxes(1, 2)
        return cells.reshape(len(rows), len(window.freqs), window.pols, -1)

    def _physical(self, stored: np.ndarray) -> np.ndarray:
        values: Any = stored.astype(np.float64 if stored.itemsize == 8 else np.float32, order="C")
        if stored.dtype.kind != "f" and isinstance(blank := self.header.get("BLANK"), int):
            values[stored == blank] = np.nan
        if (self._scale, self._zero) != (1, 0):
            with np.errstate(all="ignore"):
                values = (values * np.float64(self._scale) + self._zero).astype(values.dtype)
        return values

    def _negated(self, stored: np.ndarray) -> np.ndarray:
        """Stored weights with the positive ones made negative, or as nearly that as their type allows."""
        negated = -stored.astype(float) - 2 * self._zero / self._scale
        if stored.dtype.kind != "f":
            limits = np.iinfo(stored.dtype)
            negated = (np.floor if self._scale > 0 else np.ceil)(negated).clip(limits.min, limits.max)
        negated = np.where(self._physical(stored) > 0, negated.astype(stored.dtype), stored)
        if (self._physical(negated) > 0).any():
            raise ValueError("its BZERO and BSCALE allow no weight of zero or less, so it cannot hold flags")
        return negated

    def _length(self, axis: str) -> int:
        return self._groups.shape[self._axes.index(axis)] if axis in self._axes else 1

    def _real(self, keyword: str, default: float) -> float:
        value = self.header.get(keyword, default)
        if not isinstance(value, int | float) or not math.isfinite(value) or (keyword == "BSCALE" and not value):
            raise ValueError(f"its {keyword} is {value!r}, which is no usable number")
        return float(value)


class _PolFirst(RowPlacement):
    """For rows that are stored as [pol, freq]."""

    def gather(self, stored: Any, padding: Any = True) -> np.ndarray:
        return np.ascontiguousarray(self._swapped().gather(stored, padding).swapaxes(1, 3))

    def scatter(self, stored: Any, mask: np.ndarray) -> None:
        self._swapped().scatter(stored, mask.swapaxes(1, 3))

    def _swapped(self) -> RowPlacement:
        count, pols, times, channels = self.shape
        return RowPlacement(
            self.array, (count, channels, times, pols), self.rows, self.waterfall, self.step, self.within
        )
