"""SDFITS, the single-dish convention: binary tables with a spectrum, or a few, in each row."""

import dataclasses
import functools
import itertools
import math
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from rfijax.formats import fits
from rfijax.formats.baselines import rest_frequencies
from rfijax.formats.dishes.cells import CellPlacement, Cells, Spectra
from rfijax.formats.naming import COPIES
from rfijax.formats.observation import Applying, Block, Layout, Observation, Stack
from rfijax.formats.placement import MASK, pieces
from rfijax.formats.plain.arrays import MOST_POLS, hertz, role
from rfijax.formats.raw import holding_nan
from rfijax.formats.rows import groups, number

# Rows that differ in one of these look at another sky, or through other electronics.
_BEAMS = ("FDNUM", "FEED", "BEAM")
_STATES = (*_BEAMS, "CAL", "SIG", "SUBREF_STATE", "CALPOSITION", "OBSMODE")
_FLAG_COLUMNS = ("FLAGGED", "FLAGS", "FLAG")
_WANTED = re.compile(
    "|".join(
        (*_STATES, "SCAN|OBJECT|IFNUM|IF|PLNUM|SAMPLER|DATE-OBS|TIME|MJD|UTOBS|NCHAN|FREQ|CHAN_BW|RESTFREQ|RESTFRQ")
    )
    + "|(TDIM|MAXIS|CTYPE|CUNIT|CRVAL|CRPIX|CDELT)[0-9]+"
)
_DOPPLER = 1e-6  # the most that tracking moves a band from one row to the next, as a share of its frequency
# The procedures that stay on one position: the GBT's, and the switched modes of the convention, such as LINEPSSW.
_TRACKING = re.compile("(?i)track|onoff|offon|nod|subbeamnod|(line|cont|puls)(pssw|fqsw|bmsw|plsw|ldsw)")
_MOST_BEAMS = 1024
_PIECE_SAMPLES = 2**20


class Table:
    """One table's small columns. By the convention, a keyword stands for a column of one value."""

    def __init__(self, path: Path, hdu: fits.Hdu, primary: fits.Hdu) -> None:
        self.hdu, self._keywords = hdu, {**primary.header, **hdu.header}
        self.name = data_column(hdu) or ""
        self.data = Cells.of(path, hdu, self.name)
        if self.data.dtype.kind not in "iufc":
            raise ValueError(f"its column {self.name} holds no numbers")
        found = {name: Cells.of(path, hdu, name) for name in _FLAG_COLUMNS if name in hdu.names}
        self.flags = next((cells for cells in found.values() if np.array_equal(cells.sizes, self.data.sizes)), None)
        names = [name for name in hdu.names if _WANTED.fullmatch(name) or name in found]
        self._columns = fits.columns(path, hdu, [name for name in names if not hdu.dtype[name].shape])
        self.row_flags = np.any([self.numbers(name) != 0 for name in _FLAG_COLUMNS if name in self._columns], 0)
        self.rest_freqs = self.numbers("RESTFREQ", "RESTFRQ")  # [row], Hz

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def get(self, *names: str, default: Any = 0) -> np.ndarray:
        """[row]: the first of these columns that the table has."""
        for name in names:
            if name in self._columns:
                return self._columns[name]
        return np.broadcast_to(
            next((self._keywords[name] for name in names if name in self._keywords), default), self.hdu.rows
        )

    def numbers(self, *names: str, default: float = 0.0) -> np.ndarray:
        values = self.get(*names, default=default)
        return values.astype(float) if values.dtype.kind in "biuf" else np.full(len(values), default)

    def integers(self, *names: str) -> np.ndarray:
        return np.nan_to_num(self.numbers(*names)).clip(-(2**53), 2**53).astype(np.int64)

    def unit(self, name: str) -> str:
        return str(self.hdu.keyword("TUNIT", name, "")) if name in self else ""

    def physical(self, stored: np.ndarray) -> np.ndarray:
        scale, zero = (float(self.hdu.keyword(key, self.name, usual)) for key, usual in (("TSCAL", 1), ("TZERO", 0)))
        if stored.dtype.kind in "fc" and (scale, zero) == (1, 0):
            return stored
        with np.errstate(over="ignore", invalid="ignore"):
            values = stored.astype(holding_nan(stored.dtype)) * scale + zero
        return values if self.blank is None else np.where(stored == self.blank, np.nan, values)

    @property
    def blank(self) -> Any:
        """What stands for no measurement in the data column, if anything does."""
        return np.nan if self.data.dtype.kind in "fc" else self.hdu.keyword("TNULL", self.name)


@dataclasses.dataclass(frozen=True)
class Part:
    """A table's rows whose cells have one size, as all have unless they lie in the heap. Each gets a mask array."""

    table: Table
    rows: np.ndarray  # of the table
    name: str

    @functools.cached_property
    def data(self) -> Cells:
        return self.table.data.take(self.rows)

    @functools.cached_property
    def flags(self) -> Cells | None:
        return self.table.flags.take(self.rows) if self.table.flags else None

    @property
    def shape(self) -> tuple[int, ...]:
        cell, size = self.table.hdu.dtype[self.table.name], int(self.data.sizes[0])
        return len(self.rows), *(cell.shape if cell.itemsize == size * self.data.dtype.itemsize else (size,))

    def read(self, rows: np.ndarray, spectra: Spectra) -> np.ndarray:
        """[row, pol, freq]"""
        values = self.table.physical(self.data.read(rows, spectra.span))
        # Swapping bytes is fast only while they are in order.
        return spectra.view(values.astype(values.dtype.newbyteorder("="), copy=False))

    def block(self, place: CellPlacement, *, freqs: Any, label: str, scan: tuple[int, ...], times: np.ndarray) -> Block:
        """The block at `place`, given the times of all the part's rows."""

        def read_flags(rows: np.ndarray) -> np.ndarray:
            whole = np.broadcast_to(self.table.row_flags, self.table.hdu.rows)[self.rows[rows], None, None]
            return (
                whole | place.spectra.view(_is_set(self.flags.read(rows, place.spectra.span))) if self.flags else whole
            )

        dtype = holding_nan(self.data.dtype).newbyteorder("=")
        data = place.assemble(lambda rows: self.read(rows, place.spectra), dtype, np.nan)
        flagged = self.flags or self.table.row_flags.any() or place.samples < data.size
        flags = place.assemble(read_flags, bool, True) if flagged else None
        rest_freqs = rest_frequencies([np.unique(self.table.rest_freqs[self.rows[place.rows]])])
        return Block(data, flags, freqs, label, place, scan, place.spread(times[place.rows]), rest_freqs=rest_freqs)

    def apply(self, copy: Path, mask: Any) -> None:
        cells, size = self.flags or self.data, int(self.data.sizes[0])
        for span in pieces(slice(0, len(self.rows)), _PIECE_SAMPLES // size):
            flagged = np.asarray(mask[span]).reshape(-1, size)
            rows = np.flatnonzero(flagged.any(1))
            values = cells.read(span.start + rows, slice(0, size))
            if self.flags:
                values[flagged[rows] & ~_is_set(values)] = b"T" if cells.dtype.kind == "S" else 1
            elif self.table.blank is None:
                raise ValueError(
                    f"{self.table.name} holds integers, with no TNULL and no column of flags; use the mask"
                )
            else:
                values[flagged[rows]] = self.table.blank
            cells.write(copy, span.start + rows, values)


class Sdfits(Observation):
    format = "SDFITS"
    kind = "dish"
    options: ClassVar[frozenset[str]] = frozenset({"fields", "scans", "windows"})

    @staticmethod
    def recognises(path: Path, head: bytes) -> bool:
        return head.startswith(fits.SIGNATURE) and any(map(data_column, tables_of(path)))

    def _open(self) -> None:
        hdus = fits.hdus(self.path)
        tables = {n: Table(self.path, hdu, hdus[0]) for n, hdu in enumerate(hdus) if data_column(hdu) and hdu.rows}
        self.parts: list[Part] = []
        for n, table in tables.items():
            sizes = table.data.sizes
            found = [rows for rows in groups(sizes) if sizes[rows[0]]]
            for rows in found:
                self.parts.append(Part(table, rows, f"{MASK}/table_{n}" + f"_size_{sizes[rows[0]]}" * (len(found) > 1)))
        if not self.parts:
            raise ValueError("holds no samples: its tables are empty")
        if len(self.parts) == 1:
            self.parts = [dataclasses.replace(self.parts[0], name=MASK)]
        self.column = self.parts[0].table.name
        self.shapes = {part.name: part.shape for part in self.parts}
        modes = (np.unique(table.get("OBSMODE", default="").astype(str)) for table in tables.values())
        self.tracks = all(_TRACKING.match(mode.strip()) for mode in itertools.chain(*modes))

    def _stacks(self) -> Iterator[Stack]:
        def joined(values: Any) -> np.ndarray:
            return np.concatenate([values(part.table)[part.rows] for part in self.parts])

        scan, window = joined(lambda table: table.integers("SCAN")), joined(lambda table: table.integers("IFNUM", "IF"))
        sources = joined(lambda table: table.get("OBJECT", default="").astype(str))
        _, first, source = np.unique(sources, return_index=True, return_inverse=True)
        field, names = np.argsort(np.argsort(first))[source], dict(enumerate(sources[np.sort(first)].tolist()))
        wanted = self.selection.chosen("scans", scan) & self.selection.chosen("windows", window)
        wanted &= self.selection.chosen("fields", field, names=names)
        ends = np.cumsum([len(part.rows) for part in self.parts])[:-1]
        for part, chosen, *keys in zip(
            self.parts, *(np.split(x, ends) for x in (wanted, scan, field, window)), strict=True
        ):
            index = _Index(part)
            for rows in index.bands(np.flatnonzero(chosen), keys):
                at = [int(key[rows[0]]) for key in keys]
                label = f"field {names[at[1]] or at[1]}, scan {at[0]}, window {at[2]}"
                places, freqs = index.places(rows), index.frequencies(rows[0])
                for place in places:
                    read = functools.partial(_read, part, freqs, label, (at[0], at[1]), index.times)
                    yield Stack(place, read, functools.partial(index.layout, place, (at[0], at[1]), at[2]))

    def write_copy(self, target: Path, masks: Mapping[str, Any], applying: Applying) -> None:
        fits.edited_copy(self.path, target, {part.table.hdu: lambda rows, span: None for part in self.parts})
        for part in self.parts:
            self._apply(part, target, masks[part.name])

    def copy_folder(self) -> Path:
        """Where a copy goes by default, under the file's own name. dysh loads all of a folder's FITS files as one."""
        return self.path.parent / COPIES

    def _apply(self, part: Part, copy: Path, mask: Any) -> None:
        part.apply(copy, mask)


def _read(part: Part, freqs: Any, label: str, scan: tuple[int, ...], times: np.ndarray, place: CellPlacement) -> Block:
    # The frequencies are made only now: a file may have many thousands of scans.
    return part.block(place, freqs=freqs(), label=label, scan=scan, times=times)


class _Index:
    """Sorts the rows of a part into waterfalls."""

    def __init__(self, part: Part) -> None:
        self.part, self.table, self.times = part, part.table, _seconds(part.table)[part.rows]
        self._dimensions = self._column(f"TDIM{self.table.hdu.names.index(self.table.name) + 1}", default="")
        self._slot = np.zeros(len(part.rows), np.intp)
        roles = [role(str(self._column(f"CTYPE{n}", default="")[0])) for n in range(1, 9)]
        # Both are counted as FITS does, from 1.
        self._freq_axis = roles.index("f") + 1 if "f" in roles else 1
        self._pol_axis = roles.index("p") + 1 if "p" in roles else 0
        n = self._freq_axis
        known = not re.match("V[EOR]|FELO|WAV|CHAN", str(self._column(f"CTYPE{n}", default="")[0]))
        value, step, pixel = (
            self.table.numbers(f"{key}{n}", default=usual)[part.rows]
            for key, usual in (("CRVAL", np.nan), ("CDELT", np.nan), ("CRPIX", 1.0))
        )
        unit = hertz(np.ones(1), str(self._column(f"CUNIT{n}", default="")[0]), self.table.unit(f"CRVAL{n}"), "Hz")
        with np.errstate(all="ignore"):
            self._first, self._step = (value + (1 - pixel) * step) * (unit if known else np.nan), step * unit
            self._resolution = np.nan_to_num(np.rint(1e3 * np.log(np.abs(step))) * 2 + (step < 0))
        self._lengths = [self.table.integers(f"MAXIS{n}")[part.rows] for n in range(1, 9)]
        pol = ["PLNUM", f"CRVAL{self._pol_axis}"]
        self._pol = self.table.integers(*pol)[part.rows]
        # Without PLNUM and its kin, as in old GBT files, only the sampler tells some windows apart.
        states = _STATES if any(name in self.table for name in pol) else (*_STATES, "SAMPLER")
        self._states = [self._column(name) for name in states if name in self.table]

    def _column(self, name: str, default: Any = 0) -> np.ndarray:
        return self.table.get(name, default=default)[self.part.rows]

    def bands(self, rows: np.ndarray, keys: list[np.ndarray]) -> list[np.ndarray]:
        """`rows` in groups that share `keys`, their cells' shape and, but for Doppler tracking, their channels."""
        if not len(rows):
            return []
        group = number([key[rows] for key in (*keys, self._dimensions, *self._lengths, self._resolution)])
        first, step = (np.nan_to_num(x[rows], posinf=0, neginf=0) for x in (self._first, self._step))
        order = np.lexsort((first, group))
        moved = np.diff(first[order]) > np.maximum(np.abs(step), _DOPPLER * np.abs(first))[order[1:]]
        group[order] = np.r_[0, (moved | (np.diff(group[order]) != 0)).cumsum()]
        return [rows[members] for members in groups(group)]

    def layout(self, place: CellPlacement, scan: tuple[int, ...], window: int) -> Layout:
        """Each waterfall's "baseline" is its beam with itself. Beams that took turns count as one."""
        times, beams = place.spread(self.times[place.rows]), np.zeros((place.shape[0], 2), int)
        with np.errstate(invalid="ignore"):
            took_turns = (np.ptp(times, axis=0)[1:] > np.abs(np.diff(times)).max(0)).any()
        if not took_turns:
            rows = self.part.rows[place.rows]
            beams[place.waterfall] = number([self.table.get(name)[rows] for name in _BEAMS])[:, None]
        return Layout(scan, window, False, place.step_times(self.times[place.rows]), beams)

    def frequencies(self, row: int) -> Any:
        """A function that gives the row's, in Hz, or None if they are not known."""
        first, step, channels = self._first[row], self._step[row], self._beams(row)[0].shape[1]
        return lambda: first + step * np.arange(channels) if np.isfinite(first) else None

    def places(self, rows: np.ndarray) -> Iterator[CellPlacement]:
        """One for each beam of the cells, and each length that the waterfalls of these rows have."""
        beams = self._beams(rows[0])
        pols, channels = beams[0].shape
        pol, keys = number([self._pol[rows]]), [state[rows] for state in self._states]
        # Polarisations in rows of their own are flagged together, as those in one cell are.
        together = pols == 1 and pol.max() < MOST_POLS
        waterfall = number([*keys, pol * (not together)])
        self._slot[rows] = slot = pol * together
        time = np.nan_to_num(self.times[rows])
        series = number([waterfall, time, slot])
        repeat = np.argsort(np.argsort(series, kind="stable")) - np.searchsorted(np.sort(series), series)
        moment = number([waterfall, time, repeat])
        start = np.full(waterfall.max() + 1, len(rows))
        np.minimum.at(start, waterfall, moment)
        steps = np.diff(start, append=moment.max() + 1)
        for members, spectra in itertools.product(groups(steps[waterfall]), beams):
            batch, step = number([waterfall[members]]), (moment - start[waterfall])[members]
            shape = (int(batch.max()) + 1, pols * (int(slot.max()) + 1), int(step.max()) + 1, channels)
            yield CellPlacement(self.part.name, shape, rows[members], batch, step, spectra=spectra, slot=self._slot)

    def _beams(self, row: int) -> list[Spectra]:
        """The row's spectra: one for each index along the axes that are neither frequency nor polarisation."""
        size = int(self.part.data.sizes[row])
        lengths = [int(n) for n in re.findall("[0-9]+", str(self._dimensions[row]))]
        lengths = lengths or list(itertools.takewhile(lambda n: n > 0, (int(x[row]) for x in self._lengths))) or [size]
        if not 0 < math.prod(lengths) <= size:
            raise ValueError(f"a cell of {self.table.name} claims the shape {tuple(lengths)}, but holds {size} values")
        strides = dict(enumerate(itertools.accumulate(lengths, lambda a, b: a * b, initial=1), 1))
        sizes = dict(enumerate(lengths, 1))
        freq_axis = self._freq_axis if len(lengths) > 1 else 1
        pol_axis = self._pol_axis if self._pol_axis != freq_axis and sizes.get(self._pol_axis, 1) <= MOST_POLS else 0
        shape = sizes.pop(pol_axis, 1), sizes.pop(freq_axis, 1)
        if (beams := math.prod(sizes.values())) > _MOST_BEAMS:
            raise ValueError(f"its CTYPE keywords give cells of {beams} spectra, over the limit of {_MOST_BEAMS}")
        starts = itertools.product(*(range(0, n * strides[axis], strides[axis]) for axis, n in sizes.items()))
        return [Spectra(sum(start), shape, (strides.get(pol_axis, 1), strides.get(freq_axis, 1))) for start in starts]


def tables_of(path: Path) -> list[fits.Hdu]:
    """The binary tables of a FITS file, unless it starts with an image."""
    primary, *others = fits.hdus(path)
    return [] if primary.size else [hdu for hdu in others if hdu.is_table]


def data_column(hdu: fits.Hdu) -> str | None:
    """The column of spectra, if the HDU is a table of them."""
    if not hdu.is_table or not (
        hdu.name in ("SINGLE DISH", "MATRIX") or {"DATA", "CRVAL1"} <= {*hdu.names, *hdu.header} or is_fast(hdu)
    ):
        return None
    marked = [name for name in hdu.names if hdu.keyword("TMATX", name) is True]
    return next((name for name in ("DATA", *marked, "SPECTRUM") if name in hdu.names), None)


def is_fast(hdu: fits.Hdu) -> bool:
    return {"DATA", "FREQ", "CHAN_BW"} <= set(hdu.names) and "CRVAL1" not in hdu.names


def _seconds(table: Table) -> np.ndarray:
    """[row], or NaN. DATE-OBS has the time of day, or else TIME has."""
    texts, index = np.unique(table.get("DATE-OBS", default="").astype(str), return_inverse=True)
    try:
        with warnings.catch_warnings(action="ignore"):  # of a time zone
            seconds = ((texts.astype("datetime64[us]") - np.datetime64("2000-01-01")) / np.timedelta64(1, "s"))[index]
    except ValueError:
        seconds = np.full(len(index), np.nan)
    if "TIME" in table and not ("DATE-OBS" in table and len(texts[-1]) > len("2000-01-01")):
        return np.nan_to_num(seconds) + table.numbers("TIME")
    return table.numbers("MJD") * 86400 if "MJD" in table and len(texts) == 1 else seconds


def _is_set(flags: np.ndarray) -> np.ndarray:
    return flags.view(np.uint8) == ord("T") if flags.dtype.kind == "S" else flags != 0
