"""An AIPS FG table: each entry flags some sources, antennas, times, IFs, channels and polarisations."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rfijax.formats import fits

_SINGLES = ("SOURCE", "SUBARRAY", "FREQ ID")
_PAIRS = ("ANTS", "TIME RANGE", "IFS", "CHANS")
_JULIAN_1970 = 2440587.5
_DATE_ROUNDING = 1e-9  # days; a Julian date in 64 bits is good to half of that
_PRODUCTS = 4  # PFLAGS has a bit for each of I Q U V, of RR LL RL LR, or of XX YY XY YX


class Rows(NamedTuple):
    """One number a row of visibilities, as the file has them. None where it has no such parameter."""

    dates: np.ndarray  # Julian
    first: np.ndarray  # antennas
    second: np.ndarray
    subarray: np.ndarray
    source: np.ndarray | None
    setup: np.ndarray | None


class FlagTable:
    """In every column, 0 or less stands for all."""

    def __init__(self, path: Path, hdu: fits.Hdu, rows: Rows, midnight: float, stokes: np.ndarray) -> None:
        """`midnight` is the Julian date from which its times count, and `stokes` the data's AIPS codes."""
        stored = fits.columns(path, hdu, [name for name in (*_SINGLES, *_PAIRS, "PFLAGS") if name in hdu.names])
        self._rows, self._days = rows, rows.dates - midnight
        self._source, self._subarray, self._setup = (_numbers(stored, name, hdu.rows, 1)[:, 0] for name in _SINGLES)
        antennas, times, self._bands, self._channels = (_numbers(stored, name, hdu.rows, 2) for name in _PAIRS)
        self._antennas = np.sort(antennas).clip(0)
        # AIPS compares times in 32 bits, and an entry for one dump may start and end on it.
        self._times = np.where(times.any(1, keepdims=True), times, [-np.inf, np.inf])
        with np.errstate(all="ignore"):
            slack = np.nan_to_num(np.spacing(np.abs(self._times).astype(np.float32))) + _DATE_ROUNDING
        self._times += slack * [-1, 1]
        self._pols = _products(stored, hdu)[:, (np.abs(stokes) - 1) % _PRODUCTS]

    def flag(self, flags: np.ndarray, rows: np.ndarray, places: tuple[np.ndarray, np.ndarray], band: int) -> None:
        """Set `flags` [batch, pol, time, freq] for IF `band`, from 0, of the `rows` at `places` (batch, time)."""
        order = np.argsort(self._days[rows], kind="stable")
        rows, waterfall, step = rows[order], places[0][order], places[1][order]
        days, first, second = self._days[rows], self._rows.first[rows], self._rows.second[rows]
        lower, higher = np.minimum(first, second), np.maximum(first, second)
        starts, stops = np.searchsorted(days, self._times[:, 0]), np.searchsorted(days, self._times[:, 1], "right")
        # A table may have millions of entries, and few of them bear on one block.
        near = (starts < stops) & (self._bands[:, 0] <= band + 1)
        near &= (self._bands[:, 1] <= 0) | (band < self._bands[:, 1])
        near &= np.isin(self._antennas, [0, *np.union1d(first, second)]).all(1)
        named = (
            (self._source, self._rows.source),
            (self._subarray, self._rows.subarray),
            (self._setup, self._rows.setup),
        )
        keys = [(listed, values[rows]) for listed, values in named if values is not None]
        for entry in np.flatnonzero(near):
            span, (one, other) = slice(starts[entry], stops[entry]), self._antennas[entry]
            if one:
                hit = (lower[span] == one) & (higher[span] == other)
            else:
                hit = (lower[span] == other) | (higher[span] == other) | (other == 0)
            for listed, values in keys:
                if listed[entry] > 0:
                    hit &= values[span] == listed[entry]
            if hit.any():
                start, stop = self._channels[entry].astype(int)
                channels = slice(max(start - 1, 0), stop if stop > 0 else None)
                flags[waterfall[span][hit], :, step[span][hit], channels] |= self._pols[entry][:, None]


def reference_date(header: Mapping[str, Any], antennas: Mapping[str, Any], dates: np.ndarray) -> float:
    """The Julian date of the midnight from which AIPS counts times, given the primary header and the AN table's."""
    for text in (str(header.get("DATE-OBS", "")).strip(), str(antennas.get("RDATE", "")).strip()):
        if text[2:3] == "/":  # DD/MM/YY, as FITS wrote dates before 1999
            text = f"19{text[6:8]}-{text[3:5]}-{text[:2]}"
        elif text.isdigit():
            text = f"{text[:4]}-{text[4:6]}-{text[6:8]}"
        try:
            with warnings.catch_warnings(action="ignore"):
                day = np.datetime64(text[:10], "D")
        except ValueError:
            continue
        if not np.isnat(day):
            return _JULIAN_1970 + int(day.astype(int))
    return float(np.floor(dates.min() - 0.5) + 0.5)


def _numbers(stored: Mapping[str, np.ndarray], name: str, entries: int, count: int) -> np.ndarray:
    """[entry, count]. Old tables lack some columns."""
    values = stored.get(name, np.zeros((entries, count)))
    if values.dtype.kind not in "iuf" or values.size != entries * count or np.isnan(values).any():
        raise ValueError(f"its AIPS FG table's column {name} does not hold {count} number{'s' * (count > 1)} a row")
    return values.reshape(entries, count).astype(float)


def _products(stored: Mapping[str, np.ndarray], hdu: fits.Hdu) -> np.ndarray:
    """bool [entry, product]"""
    if "PFLAGS" not in stored:
        return np.ones((hdu.rows, _PRODUCTS), bool)
    values = stored["PFLAGS"].reshape(hdu.rows, -1)
    if "X" in str(hdu.keyword("TFORM", "PFLAGS")).upper():
        values = np.unpackbits(values, 1)
    if values.dtype.kind not in "biu" or values.shape[1] < _PRODUCTS:
        raise ValueError(f"its AIPS FG table's column PFLAGS does not hold {_PRODUCTS} bits a row")
    return values[:, :_PRODUCTS] != 0
