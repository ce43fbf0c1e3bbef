"""What the formats of visibilities share: rows of one time and baseline, selected and sorted into waterfalls."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rfijax.formats.observation import Block, Layout
from rfijax.formats.rows import RowPlacement, grids, groups, number
from rfijax.formats.selection import Selection

OPTIONS = frozenset({"fields", "scans", "windows", "antennas", "autos"})
_EVEN = 1.1  # weights within this factor give noise within 5%, which no method notices

_STILL = 1e-6  # of a baseline's length. The Earth turns it by that much in a hundredth of a second.
_LEVEL = 0.05  # likewise: the most w that sloping ground gives


@dataclasses.dataclass(frozen=True)
class Index:
    """One number a row in each array. Each baseline of each scan and field is a waterfall of its own."""

    time: np.ndarray  # seconds
    interval: np.ndarray
    antennas: tuple[np.ndarray, np.ndarray]
    scan: np.ndarray
    field: np.ndarray
    feeds: tuple[np.ndarray, ...] = ()  # none, or two
    apart: tuple[np.ndarray, ...] = ()  # rows that differ in one of these share no waterfall
    states: tuple[np.ndarray, ...] = ()  # nor do rows of one scan that differ in these, such as a noise diode's
    length: np.ndarray | None = None  # of the baseline, in metres
    uvw: Callable[[int], np.ndarray] | None = None  # gives a row's, in metres, if `length` is known
    weights: tuple[np.ndarray, ...] = ()  # measures of 1 / variance, the most trusted first
    rest_freqs: tuple[float, ...] = ()  # Hz, for the whole file

    def selected(self, selection: Selection, antennas: Mapping[int, str], fields: Mapping[int, str]) -> np.ndarray:
        """bool [row], by all but the windows, given the names of the antennas and the fields."""
        wanted = selection.chosen("antennas", *self.antennas, names=antennas)
        wanted &= selection.chosen("fields", self.field, names=fields) & selection.chosen("scans", self.scan)
        return wanted if selection.autos else wanted & ~self._is_auto(slice(None))

    def grids(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """(rows, waterfall, step) for each set of waterfalls of one shape among the ascending `rows` of one window."""
        if not len(rows):
            return
        keys = [key[rows] for key in (*self.apart, self.scan, self.field, *self.states)]
        for part in groups(number([*keys, self._is_auto(rows)])):
            scan = rows[part]
            baseline = number([key[scan] for key in (*self.antennas, *self.feeds)])
            for members, waterfall, step in grids(baseline, self.time[scan], self.interval[scan]):
                yield scan[members], waterfall, step

    def layout(self, place: RowPlacement, rows: np.ndarray, window: int, *, is_complex: bool = True) -> Layout:
        """Of the stack at `place`, whose rows are these `rows` of the index."""
        scan = (*self._scan(rows[0]), *(int(state[rows[0]]) for state in self.states))
        times, is_cross = place.step_times(self.time[rows]), is_complex and not self._is_auto(rows[0])
        pairs, lengths = self._pairs(place, rows), self._lengths(place, rows)
        return Layout(scan, window, is_cross, times, pairs, lengths, self._drifts(place, rows))

    def _drifts(self, place: RowPlacement, rows: np.ndarray) -> bool:
        """Whether the longest baseline's uvw stands still, with the phase centre overhead."""
        if self.length is None or self.uvw is None:
            return False
        own = rows[place.waterfall == place.waterfall[self.length[rows].argmax()]]
        first, last = self.uvw(int(own[0])), self.uvw(int(own[-1]))
        length = np.linalg.norm(first)
        return bool(len(own) > 1 and np.linalg.norm(last - first) < _STILL * length and abs(first[2]) < _LEVEL * length)

    def block(
        self,
        place: RowPlacement,
        rows: np.ndarray,
        data: np.ndarray,
        flags: np.ndarray,
        window: int,
        freqs: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> Block:
        """The block at `place`, whose rows are these `rows` of the index. Autocorrelations become total power.

        `weights` [row] were read with the data, and are trusted before the index's own.
        """
        first = rows[0]
        if self._is_auto(first) and np.iscomplexobj(data):
            data = np.abs(data)
        measures = [*([] if weights is None else [weights]), *(measure[rows] for measure in self.weights)]
        return Block(
            data,
            flags,
            freqs,
            f"field {self.field[first]}, scan {self.scan[first]}, window {window}",
            place,
            self._scan(first),
            times=place.spread(self.time[rows]),
            baselines=self._pairs(place, rows),
            lengths=self._lengths(place, rows),
            weights=_uneven(map(place.spread, measures)),
            rest_freqs=self.rest_freqs,
        )

    def _scan(self, row: int) -> tuple[int, ...]:
        return tuple(int(key[row]) for key in (self.scan, self.field, *self.apart))

    def _pairs(self, place: RowPlacement, rows: np.ndarray) -> np.ndarray:
        pairs = np.zeros((place.shape[0], 2), int)
        pairs[place.waterfall] = np.stack([antenna[rows] for antenna in self.antennas], 1)
        return pairs

    def _lengths(self, place: RowPlacement, rows: np.ndarray) -> np.ndarray | None:
        """The longest of each baseline's rows, since a flagged row may have none."""
        if self.length is None:
            return None
        longest = np.zeros(place.shape[0], self.length.dtype)
        np.maximum.at(longest, place.waterfall, self.length[rows])
        return longest

    def _is_auto(self, rows: np.ndarray | slice) -> np.ndarray:
        same = self.antennas[0][rows] == self.antennas[1][rows]
        return same & (self.feeds[0][rows] == self.feeds[1][rows]) if self.feeds else same


def lengths(uvw: np.ndarray) -> np.ndarray:
    """float32 [row] from `uvw` [row, 3] in metres; 0 for junk."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.linalg.norm(uvw, axis=1).astype(np.float32), posinf=0)


def if_any(length: np.ndarray | None) -> np.ndarray | None:
    """None for lengths that a file has left at zero."""
    return length if length is not None and length.any() else None


def rest_frequencies(values: Iterable[Any]) -> tuple[float, ...]:
    """The distinct frequencies among some numbers or arrays, in which zero stands for none."""
    found = {float(value) for array in values for value in np.ravel(array)}
    return tuple(sorted(value for value in found if 0 < value < np.inf))


def _uneven(measures: Iterable[np.ndarray]) -> np.ndarray | None:
    """[batch, time]: for each waterfall, the first of `measures` that varies in it. None if none ever does."""
    weights = None
    for measure in reversed(list(measures)):
        valid = np.where((measure > 0) & (measure < np.inf), measure, np.nan)
        varies = np.fmax.reduce(valid, 1, keepdims=True) > _EVEN * np.fmin.reduce(valid, 1, keepdims=True)
        if varies.any():
            weights = np.where(varies, valid, 1.0 if weights is None else weights)
    return weights
