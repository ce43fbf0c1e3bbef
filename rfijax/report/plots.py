"""The page's plots, as PNG. Each is small enough to read on a phone.

No text from a file reaches matplotlib, which would take dollar signs for mathematics and lacks many scripts.
"""

import contextlib
import io
import math
from collections.abc import Iterator
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from rfijax.report.noise import Spectrum
from rfijax.report.sections import decimals
from rfijax.report.tables import Table, percentages
from rfijax.report.waterfalls import Waterfall

EARLIER, NEW, ABSENT = "#3b8fc7", "#e66100", "#f3ecd4"  # distinct to colour-blind readers
_POINTS, _CELLS, _TICKS = 600, 256, 5
_GAP = 5  # in typical spacings


def occupancy(positions: np.ndarray, counts: np.ndarray, label: str, compared: bool) -> bytes:
    """The percentage flagged at ascending `positions`. Where several share a point, the worst is drawn too."""
    starts = np.arange(0, len(counts), -(-len(counts) // _POINTS))
    edges = np.r_[starts, len(counts)] - 0.5
    before, after = percentages(np.add.reduceat(counts, starts)).T
    peaks = np.maximum.reduceat(percentages(counts)[:, 1], starts)
    with _canvas(2.8) as (axes, png):
        if len(starts) < len(counts):
            axes.stairs(peaks, edges, fill=True, color="0.85", label=f"worst of each {starts[1]}")
        if compared:
            axes.stairs(after, edges, fill=True, color=NEW, label="after")
        axes.stairs(np.minimum(before, after), edges, fill=True, color=EARLIER, label="before" if compared else "flags")
        if (before > after).any():
            axes.stairs(before, edges, color=EARLIER)
        top = 1.03 * max(peaks.max(), before.max()) or 1
        axes.set(xlim=edges[[0, -1]], ylim=(0, top), xlabel=label, ylabel="flagged (%)")
        _mark(axes.xaxis, positions)
        if len(gaps := _gaps(positions)) < _POINTS // 10:
            axes.vlines(gaps + 0.5, 0, top, "0.3", "dotted", linewidth=0.7)
        _legend(axes, reverse=True)
    return png.getvalue()


def rms(spectrum: Spectrum, compared: bool) -> bytes:
    """Where several channels share a point, it shows their greatest RMS."""
    count = len(spectrum.noise)
    starts = np.arange(0, count, math.ceil(count / _POINTS))
    edges, middles = np.r_[starts, count] - 0.5, (starts + np.r_[starts[1:], count] - 1) / 2
    before, after, noise = (
        np.fmax.reduceat(np.where(np.isfinite(values) & (values > 0), values, np.nan), starts)
        for values in (spectrum.before, spectrum.after, spectrum.noise)
    )
    with _canvas(3.0) as (axes, png):
        if compared:
            axes.stairs(before, edges, baseline=None, color=EARLIER, linewidth=0.8, label="before")
        axes.stairs(after, edges, baseline=None, color=NEW, linewidth=0.8, label="after" if compared else "kept")
        axes.plot(middles, noise, color="black", linewidth=0.6, label="noise")
        for chosen, marker, label in ((spectrum.far, "x", "too noisy"), (spectrum.lines, "o", "line?")):
            if (marked := np.logical_or.reduceat(chosen, starts)).any():
                axes.plot(middles[marked], after[marked], f"k{marker}", label=label, ms=4, mew=0.7, fillstyle="none")
        unit = "channel" if spectrum.freqs is None else "frequency (MHz)"
        scale = "log" if np.isfinite([before, noise]).any() else "linear"
        axes.set(xlim=edges[[0, -1]], xlabel=unit, ylabel="RMS", yscale=scale)
        _mark(axes.xaxis, np.arange(count) if spectrum.freqs is None else spectrum.freqs / 1e6)
        _legend(axes, columnspacing=0.8, handletextpad=0.4, fontsize="small")
    return png.getvalue()


def baseline_matrix(antennas: Table, baselines: Table, compared: bool) -> bytes:
    """Before below the diagonal, and after on and above it."""
    numbers = antennas["number"]
    share = -(-len(numbers) // _CELLS)
    size = -(-len(numbers) // share)
    first, second = (np.searchsorted(numbers, baselines[name]) // share for name in ("antenna1", "antenna2"))
    counts = np.zeros((size, size, 3), np.int64)
    np.add.at(counts, (first, second), baselines.counts)
    before, after = np.where(counts[..., :1] > 0, percentages(counts), np.nan).transpose(2, 0, 1)
    cells = np.where(np.tri(size, k=-1, dtype=bool), before.T, after)
    with _canvas(4.0) as (axes, png):
        colours = colormaps["viridis"].with_extremes(bad=ABSENT)
        image = axes.imshow(cells, colours, vmin=0, vmax=np.nanmax(cells) or 1, interpolation="nearest")
        axes.figure.colorbar(image, label="flagged (%)")
        ticks = np.arange(0, size, -(-size // 8))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(ticks, map(str, numbers[ticks * share]))
            axis.set_label_text("antenna number")
        if compared:
            axes.set_title("lower left: before; diagonal and upper right: after", fontsize="medium")
    return png.getvalue()


def waterfall(picture: Waterfall, time_label: str, *, after: bool, flags: bool = True) -> bytes:
    """The data in grey, on one scale before and after, with each pixel tinted by the share of it that is flagged."""
    norm = _scale(picture)
    values = picture.kept if after else picture.data
    greys = colormaps["gray"].with_extremes(bad=ABSENT)
    pixels = greys(norm(np.ma.masked_invalid(np.clip(values, norm.vmin, norm.vmax))))[..., :3]
    share = (picture.after if after else picture.before * flags)[..., None]
    earlier = np.minimum(picture.before[..., None] / np.where(share > 0, share, 1), 1)
    colour = earlier * np.array(to_rgb(EARLIER)) + (1 - earlier) * np.array(to_rgb(NEW))
    pixels += np.sqrt(share) * (colour - pixels)  # the root lets one flag among many samples show
    known = picture.freqs is not None and np.isfinite(picture.freqs).all()
    positions = picture.freqs / 1e6 if picture.freqs is not None and known else picture.channels
    if positions[0] > positions[-1]:
        positions, pixels = positions[::-1], pixels[:, ::-1]
    with _canvas(3.6) as (axes, png):
        axes.imshow(pixels.clip(0, 1), aspect="auto", interpolation="nearest")
        axes.set(xlabel="frequency (MHz)" if known else "channel", ylabel=time_label)
        _mark(axes.xaxis, positions)
        _mark(axes.yaxis, picture.times)
        bar = axes.figure.colorbar(ScalarMappable(norm, greys), ax=axes, pad=0.02, aspect=30)
        if isinstance(norm, LogNorm):
            bar.ax.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=True))
    return png.getvalue()


def _scale(picture: Waterfall) -> Normalize:
    """From the dimmest data to well above what is left after flagging, so that noise and interference both show."""
    data, kept = (values[np.isfinite(values)].astype(float) for values in (picture.data, picture.kept))
    if not data.size:
        return Normalize(0, 1)
    low, quartile, high = np.percentile(kept if kept.size else data, (0.5, 25, 99.5))
    if low > 0 and high > 10 * quartile:
        return LogNorm(low, high * (high / low) ** 0.25)
    spread = high - low or abs(high) or 1
    return Normalize(low, high + spread / 2)


@contextlib.contextmanager
def _canvas(height: float) -> Iterator[tuple[Axes, io.BytesIO]]:
    with matplotlib.style.context("default"):
        figure, png = Figure(figsize=(4.8, height), layout="constrained"), io.BytesIO()
        yield figure.subplots(), png
        figure.savefig(png, format="png", dpi=170, metadata={"Software": None})


def _legend(axes: Axes, **style: Any) -> None:
    """In one row above the plot."""
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=5, frameon=False, borderpad=0, handlelength=1, **style)


def _gaps(values: np.ndarray) -> np.ndarray:
    steps = np.abs(np.diff(values))
    return np.flatnonzero(steps > max(_GAP * np.median(steps), np.ptp(values) / 50)) if len(steps) else steps


def _mark(axis: Axis, values: np.ndarray) -> None:
    """Label an axis that counts entries, so that gaps between scans or windows take no room, with their `values`."""
    count = len(values)
    if count > 4 * _TICKS and (np.diff(values) >= 0).all() and values[-1] > values[0] and not len(_gaps(values)):
        locator = MaxNLocator(_TICKS + 1, steps=[1, 2, 5, 10], integer=values.dtype.kind != "f")
        ticks = np.array(locator.tick_values(values[0], values[-1]))
        digits = max(math.ceil(-math.log10(ticks[1] - ticks[0]) - 0.01), 0)
        ticks = ticks[(values[0] <= ticks) & (ticks <= values[-1])]
        places = np.interp(ticks, values, np.arange(count))
    else:
        places = np.arange(0, count, -(-count // _TICKS))
        ticks, digits = values[places], decimals(values[places])
    axis.set_ticks(places, [f"{tick:z.{digits}f}" for tick in ticks])
