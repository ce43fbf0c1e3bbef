"""Cuts a report's tables down to what a person reads: a few bands, and the worst offenders."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from rfijax.report.counts import Totals
from rfijax.report.tables import Table, Tables, percentages

_BANDS = 12
_AT_A_GLANCE = 16
_WORST = 8
_NAMED = 4


@dataclasses.dataclass(frozen=True)
class Listing:
    title: str
    names: Sequence[str]
    counts: np.ndarray  # [row, 3]
    note: str = ""


def sections(report: Tables, listed: int) -> dict[str, list[Listing]]:
    """Listings by topic, for the topics that the file has. Up to `listed` antennas or scans are all shown."""
    found = {"channel": _channels(report.by_channel), "time": _times(report.by_time)}
    numbered = zip(report.by_antenna["number"], report.by_antenna["name"], strict=True)
    antennas = [name if name == str(number) else f"{name} ({number})" for number, name in numbered]
    for topic, table, names, most in (
        ("antenna", report.by_antenna, antennas, listed),
        ("baseline", report.by_baseline, report.by_baseline["name"], _BANDS),
        ("scan", report.by_scan, report.by_scan["name"], listed),
    ):
        found[topic] = [Listing(topic, names, table.counts)] if 0 < len(table) <= most else []
        if len(table) > min(most, _AT_A_GLANCE):
            found[topic].append(_worst(f"{topic}s", table.counts, names.__getitem__))
    return {topic: listings for topic, listings in found.items() if listings}


def spectrum(windows: Sequence[Table]) -> tuple[np.ndarray, np.ndarray, str]:
    """All windows on one ascending axis: positions, counts, and the unit, which is MHz or channel."""
    known = all(window["frequency_hz"] is not None for window in windows)
    totals = Totals()
    positions = [window["frequency_hz"] / 1e6 if known else np.arange(len(window)) for window in windows]
    totals.add(np.concatenate(positions), np.concatenate([window.counts for window in windows]))
    return totals.keys, totals.counts, "MHz" if known else "channel"


def percent(value: float) -> str:
    """Never rounded to none or all."""
    return "<0.01%" if 0 < value < 0.005 else ">99.99%" if 99.995 <= value < 100 else f"{value:.2f}%"


def decimals(values: np.ndarray) -> int:
    """How many tell neighbouring `values` apart."""
    if values.dtype.kind != "f":
        return 0
    gaps = np.abs(np.diff(values[np.isfinite(values)]))
    return min(max(math.ceil(0.3 - math.log10(np.median(gaps[gaps > 0]))), 0), 9) if (gaps > 0).any() else 3


def _channels(windows: Sequence[Table]) -> list[Listing]:
    if not windows:
        return []
    places = [0 if window["frequency_hz"] is None else decimals(window["frequency_hz"] / 1e6) for window in windows]

    def span(number: int, first: int, last: int) -> str:
        window = windows[number]
        name = f"{window['name']}: " * bool(window["name"]) + span_name(first, last, 0)
        if (freqs := window["frequency_hz"]) is None:
            return name
        return f"{name} ({span_name(freqs[first] / 1e6, freqs[last] / 1e6, places[number])} MHz)"

    counts = np.concatenate([window.counts for window in windows])
    if len(windows) <= _BANDS:
        names, sums = [], []
        for number, window in enumerate(windows):
            spans, totals = _bands(window.counts, len(window) if len(counts) <= _BANDS else _BANDS // len(windows))
            names += [span(number, *ends) for ends in spans]
            sums.append(totals)
        bands = Listing("channels", names, np.concatenate(sums))
    else:
        positions, merged, unit = spectrum(windows)
        (spans, totals), digits = _bands(merged, _BANDS), decimals(positions)
        names = [span_name(positions[first], positions[last], digits) for first, last in spans]
        bands = Listing(f"{unit}, over {len(windows):,} windows", names, totals)
    starts = np.cumsum([0, *map(len, windows)])

    def channel(entry: int) -> str:
        number = int(np.searchsorted(starts, entry, "right")) - 1
        return span(number, entry - starts[number], entry - starts[number])

    return [bands] if len(counts) <= _BANDS else [bands, _worst("channels", counts, channel)]


def _times(table: Table) -> list[Listing]:
    if not len(table):
        return []
    times, unit, width = table["time"], table["unit"], table["bin_width"]
    places, suffix = decimals(times), " s" if unit == "s" else ""
    spans, totals = _bands(table.counts, _BANDS)
    names = [span_name(times[first], times[last], places) + suffix for first, last in spans]
    bands = Listing("time from the start" if unit == "s" else "time steps", names, totals)
    if len(table) <= _BANDS:
        return [bands]
    noun = f"stretches of {width:g}{suffix or ' steps'}" if width else "times" if unit == "s" else "time steps"
    return [bands, _worst(noun, table.counts, lambda entry: f"{times[entry]:.{places}f}{suffix}")]


def span_name(first: float, last: float, places: int) -> str:
    return f"{first:.{places}f}" if first == last else f"{first:.{places}f} to {last:.{places}f}"


def _bands(counts: np.ndarray, most: int) -> tuple[list[tuple[int, int]], np.ndarray]:
    """The first and last entry of each of at most `most` runs, and their counts."""
    edges = [*range(0, len(counts), -(-len(counts) // most)), len(counts)]
    return [(start, stop - 1) for start, stop in itertools.pairwise(edges)], np.add.reduceat(counts, edges[:-1])


def _worst(noun: str, counts: np.ndarray, name: Callable[[int], str]) -> Listing:
    """The most flagged entries. Those that were dead already would crowd out the rest, so they get a note."""
    before, after = percentages(counts).T
    dead = (before == 100) & (after == 100)
    order = np.lexsort((before, -after))
    worst = order[(~dead & (after > 0))[order]][:_WORST]
    notes = [f"median {percent(float(np.median(after)))}"]
    if full := np.count_nonzero(~dead & (after == 100)):
        notes.append(f"{full:,} newly flagged in full")
    if dead.any():
        names = [name(entry) for entry in np.flatnonzero(dead)[:_NAMED]] + ["..."] * int(dead.sum() > _NAMED)
        notes.append(f"not listed, {dead.sum():,} already flagged in full: {', '.join(names)}")
    return Listing(
        f"worst of {len(counts):,} {noun}", [name(entry) for entry in worst], counts[worst], "; ".join(notes)
    )
