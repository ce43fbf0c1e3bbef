"""Counts a file's flags, block by block, in memory that does not grow with its length."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from rfijax.formats.observation import Block, Observation
from rfijax.report.array_mean import ArrayMean
from rfijax.report.counts import Totals, first_index, margins, present_spectra
from rfijax.report.noise import NoiseMeter
from rfijax.report.result import Report
from rfijax.report.summary import Kept
from rfijax.report.tables import Table
from rfijax.report.waterfalls import Gallery

MAX_TIMES = 2**14
MAX_CHANNELS = 2**19
OWN_FLAGS = "the file's own flags"


@dataclasses.dataclass
class _Group:
    """A window or a scan."""

    counts: np.ndarray
    words: list[str]  # the parts that all its blocks' labels share
    freqs: np.ndarray | None = None
    drift: float = 0.0

    def add(self, counts: np.ndarray, words: list[str]) -> None:
        self.counts += counts
        self.words = [word for word in self.words if word in words]


class Tally:
    """Give it each block with its mask, from one thread, and then take the report."""

    def __init__(self, observation: Observation) -> None:
        self._observation = observation
        self._windows: dict[int | bytes, _Group] = {}
        self._channels = 0
        self._scans: dict[tuple[int, ...], _Group] = {}
        self._times: dict[str, Totals] = collections.defaultdict(lambda: Totals(MAX_TIMES))
        self._baselines = Totals()
        self._gallery = Gallery(stack.place.shape[1:] for stack in observation.stacks)
        self._mean = ArrayMean()
        self._meter = NoiseMeter(observation)

    def add(self, block: Block, mask: np.ndarray) -> None:
        """Count `block.flags` as before, and `mask`, of the same shape, as after."""
        batch, pols, steps, channels = mask.shape
        present = present_spectra(block)
        by_channel = np.zeros((channels, 3), np.int64)
        by_channel[:, 0] = pols * np.count_nonzero(present)
        by_spectrum = np.zeros((3, batch, steps), np.min_scalar_type(pols * channels))
        by_spectrum[0] = present * by_spectrum.dtype.type(pols * channels)
        for column, flags in ((1, block.flags), (2, mask)):
            if flags is not None:
                by_spectrum[column], by_channel[:, column] = margins(flags, present)
        by_waterfall = by_spectrum.sum(2, dtype=np.int64).T

        words = block.label.split(", ")
        self._window(block.freqs, channels, words).add(by_channel, words)
        if block.scan:
            self._scans.setdefault(block.scan, _Group(np.zeros(3, np.int64), words)).add(by_waterfall.sum(0), words)
        if block.baselines is not None:
            held = by_waterfall[:, 0] > 0
            low, high = np.sort(block.baselines[held], 1).astype(np.int64).T
            self._baselines.add((low << 32) + (high - low), by_waterfall[held])

        shape = self._observation.shapes[block.place.array]
        times = first_index(block, "t", shape) + np.arange(steps)[None] if block.times is None else block.times
        self._times["step" if block.times is None else "s"].add(*_by_time(times, by_spectrum))
        times = np.broadcast_to(times, present.shape)
        self._gallery.add(block, mask, present, times, by_waterfall, first_index(block, "b", shape))
        self._mean.add(block, mask, present)
        self._meter.add(block, mask)

    def report(
        self, *, before: str = OWN_FLAGS, after: str | None = "this run's flags", kept: Sequence[Kept] = ()
    ) -> Report:
        """The report so far. `before` and `after` say which flags were counted; see `Report`."""
        observation = self._observation
        total = sum((window.counts.sum(0) for window in self._windows.values()), np.zeros(3, np.int64))
        unit = "s" if "s" in self._times else "step"
        times = self._times[unit]
        origin = times.keys[0] if len(times.keys) else 0
        first = self._baselines.keys >> 32
        second = first + (self._baselines.keys & 0xFFFFFFFF)
        antennas = Totals()
        antennas.add(first, self._baselines.counts)
        antennas.add(second[first != second], self._baselines.counts[first != second])
        names = {number: observation.antennas.get(number) or str(number) for number in antennas.keys.tolist()}
        pairs = [f"{names[a]} & {names[b]}" for a, b in zip(first.tolist(), second.tolist(), strict=True)]
        mean = self._mean.finished()
        return Report(
            observation.path,
            observation.format,
            observation.column,
            before,
            after,
            samples=int(total[0]),
            flagged_before=int(total[1]),
            flagged_after=int(total[2]),
            by_channel=_window_tables(list(self._windows.values())),
            by_time=Table(times.counts, {"unit": unit, "bin_width": times.width or None, "time": times.keys - origin}),
            by_antenna=Table(antennas.counts, {"number": antennas.keys, "name": list(names.values())}),
            by_baseline=Table(self._baselines.counts, {"antenna1": first, "antenna2": second, "name": pairs}),
            by_scan=_scan_table(self._scans, _shared(self._windows.values())),
            waterfalls={
                reason: dataclasses.replace(waterfall, times=waterfall.times - origin)
                for reason, waterfall in self._gallery.chosen().items()
            },
            array_mean=mean and dataclasses.replace(mean, times=mean.times - origin),
            left=self._meter.result(),
            kept=kept,
        )

    def _window(self, freqs: np.ndarray | None, channels: int, words: list[str]) -> _Group:
        freqs = np.asarray(freqs, float) if freqs is not None and np.isfinite(freqs).all() else None
        key = channels if freqs is None else freqs.tobytes()
        if key in self._windows:
            return self._windows[key]
        if freqs is not None and self._channels + channels > MAX_CHANNELS:
            # Doppler tracking can give every scan frequencies of its own, so an overlapping window stands in.
            alike = [(window, window.freqs) for window in self._windows.values() if len(window.counts) == channels]
            drifts = [(np.abs(x[[0, -1]] - freqs[[0, -1]]).max(), window) for window, x in alike if x is not None]
            drift, nearest = min(drifts, key=lambda pair: pair[0], default=(np.inf, None))
            if nearest and drift < np.ptp(freqs) / 2:
                nearest.drift = max(nearest.drift, float(drift))
                return nearest
        self._channels += channels
        return self._windows.setdefault(key, _Group(np.zeros((channels, 3), np.int64), words, freqs))


def _by_time(times: np.ndarray, by_spectrum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Times, and their counts [time, 3], from `times` [batch or 1, time] and counts [3, batch, time]."""
    earliest = np.fmin.reduce(times)
    if len(times) == 1 or ((times == earliest) | (by_spectrum[0] == 0)).all():
        times, counts = earliest, by_spectrum.sum(1, dtype=np.int64)
    else:
        times, counts = times.ravel(), by_spectrum.reshape(3, -1).astype(np.int64)
    known = np.isfinite(times) & (counts[0] > 0)
    return (times, counts.T) if known.all() else (times[known], counts.T[known])


def _shared(groups: Iterable[_Group]) -> set[str]:
    """The words that tell none of `groups` from another."""
    return set.intersection(*[set(group.words) for group in groups] or [set()])


def _window_tables(windows: list[_Group]) -> list[Table]:
    shared = _shared(windows)
    return [
        Table(
            window.counts.copy(),
            {
                "name": ", ".join(word for word in window.words if word not in shared),
                "frequency_hz": window.freqs,
                "drift_hz": window.drift,
            },
        )
        for window in windows
    ]


def _scan_table(scans: Mapping[tuple[int, ...], _Group], shared: set[str]) -> Table:
    keys = sorted(scans)
    names = [", ".join(word for word in scans[key].words if word not in shared) or f"scan {key[0]}" for key in keys]
    counts = np.array([scans[key].counts for key in keys], np.int64).reshape(-1, 3)
    return Table(counts, {"number": [int(key[0]) for key in keys], "name": names})
