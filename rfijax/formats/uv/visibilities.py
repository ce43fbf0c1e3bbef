"""What UVH5 and UVFITS share: each row is one time and baseline, with all of its spectral windows."""

import abc
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rfijax.formats import baselines
from rfijax.formats.observation import Block, Observation, Stack
from rfijax.formats.placement import MASK
from rfijax.formats.rows import RowPlacement, number

# Where a file lists no scans, a pause ends one if it is longer than both of these.
_PAUSE_SECONDS, _PAUSE_STEPS = 300.0, 5
_ROW_BYTES = 250  # of the index while it is sorted; the windows share it

Read = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Window:
    number: int
    freqs: np.ndarray  # [freq], Hz
    pols: int
    within: tuple[Any, ...]  # its part of a row of the mask
    name: str = ""
    setup: int = 0  # the rows of one frequency set-up have the same windows
    width: float = np.nan  # the signed step between channels in Hz, if the format gives one


class Visibilities(Observation):
    """A subclass's `_open` calls `_index`, and sets `windows` and the names of the antennas and fields."""

    kind = "visibilities"
    options = baselines.OPTIONS
    fields: Mapping[int, str] = {}
    windows: list[Window]
    _placement: type[RowPlacement] = RowPlacement

    @property
    def held_bytes(self) -> int:
        return _ROW_BYTES * len(self.dates)

    def _index(
        self,
        dates: np.ndarray,
        interval: np.ndarray,
        antennas: tuple[np.ndarray, np.ndarray],
        field: np.ndarray,
        scan: np.ndarray | None,
        subarray: np.ndarray | int = 0,
        setup: np.ndarray | int = 0,
        *,
        uvw: np.ndarray,
        rest_freqs: tuple[float, ...] = (),
    ) -> None:
        """Takes one value a row. `dates` are Julian, and `interval` is in seconds, and `uvw` [row, 3] in metres."""
        if not (np.abs(dates) < 1e9).all():
            raise ValueError("some of its rows have no valid time")
        time = (dates - dates.min()) * 86400
        subarray, self._setup = (np.broadcast_to(key, time.shape) for key in (subarray, setup))
        if scan is None:
            scan = find_scans(time, number([field, self._setup]), subarray)
        interval = np.where((interval > 0) & (interval < 1e9), interval, 0).astype(float)
        length = baselines.if_any(baselines.lengths(uvw))
        self.dates, self.index = (
            dates,
            baselines.Index(
                time,
                interval,
                antennas,
                scan,
                field,
                apart=(subarray,),
                length=length,
                uvw=uvw.__getitem__,
                weights=(interval,),
                rest_freqs=rest_freqs,
            ),
        )

    def _stacks(self) -> Iterator[Stack]:
        wanted = self.index.selected(self.selection, self.antennas, self.fields)
        numbers = np.array([window.number for window in self.windows])
        chosen = self.selection.chosen("windows", numbers, names={w.number: w.name for w in self.windows})
        grids = functools.cache(lambda setup: list(self.index.grids(np.flatnonzero(wanted & (self._setup == setup)))))
        for window in (window for window, taken in zip(self.windows, chosen, strict=True) if taken):
            for rows, waterfall, step in grids(window.setup):
                shape = (int(waterfall.max()) + 1, window.pols, int(step.max()) + 1, len(window.freqs))
                place = self._placement(MASK, shape, rows, waterfall, step, window.within)
                layout = functools.partial(self.index.layout, place, rows, window.number)
                yield Stack(place, functools.partial(self._block, window), layout)

    def _block(self, window: Window, place: RowPlacement) -> Block:
        data, flags, freqs, weights = self._read(window, place)
        return self.index.block(place, place.rows, data, flags, window.number, freqs, weights)

    @abc.abstractmethod
    def _read(self, window: Window, place: RowPlacement) -> Read:
        """A block's data, flags and frequencies, and a weight for each of its rows."""


def find_scans(time: np.ndarray, target: np.ndarray, subarray: np.ndarray) -> np.ndarray:
    """Each row's scan, from 1 in order of time. One ends when its subarray turns to another target, or pauses."""
    step = number([subarray, time])
    moment = number([subarray, target, step])
    some = np.empty(moment.max() + 1, int)
    some[moment] = np.arange(len(moment))
    goes_on = (np.diff(step[some]) == 1) & (np.diff(target[some]) == 0) & (np.diff(subarray[some]) == 0)
    if goes_on.any():
        gaps = np.diff(time[some])
        goes_on &= gaps <= max(_PAUSE_SECONDS, _PAUSE_STEPS * float(np.median(gaps[goes_on])))
    starts = np.append(True, ~goes_on)
    numbers = np.argsort(np.argsort(time[some][starts], kind="stable")) + 1
    return numbers[starts.cumsum() - 1][moment]
