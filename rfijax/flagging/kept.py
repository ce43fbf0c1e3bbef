"""Lists the bright things that a mask left alone, so that keeping them is no silent choice.

It looks at a few waterfalls of a block, in one polarisation. The kinds are best guesses from what is kept and from each
thing's shape, and change no mask.
"""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np
from scipy import ndimage

from rfijax.methods.context import Context

MOST = 10  # things in a list
_WATERFALLS = 4  # of a block, whose amplitudes are averaged
_PROBES = 32  # spectra from which a channel's level and noise come
_CELL = 4  # samples each way that are summed before anything is sought
_CELL_SIGMAS = 5.5  # noise reaches it in one cell of 50 million
_LEAST_SNR = 20.0  # of a whole thing
_BASELINE = 65  # channels in the running median that a line stands on
_RIPPLES = 12.0  # a line stands this many times further from that median than channels usually do
_NARROW = 0.25  # of the band: a line is no wider
_BRIEF = 16  # time steps: an event this short may be a pulse, although no sweep shows


@dataclasses.dataclass(frozen=True)
class Kept:
    """One bright thing. Each pair gives its first and its last."""

    kind: str  # "line", "pulse", "burst" or "transit"
    snr: float  # of all its samples together
    steps: tuple[int, int]  # in the block
    channels: tuple[int, int]
    seconds: tuple[float, float] | None  # on the clock of the context's times
    freqs: tuple[float, float] | None  # Hz, the lower first


def bright_things(data: np.ndarray, mask: np.ndarray, context: Context) -> list[Kept]:
    """The `MOST` brightest things in `data` [batch, pol, time, freq] that `mask`, of its shape, does not cover.

    Call it once a block is flagged, as `bright_things(block.data, mask, context)`, with the context that flagged it;
    its frequencies are in the order of the data. Then `brightest(itertools.chain(*lists))` joins the blocks' lists.
    """
    if not data.size or not context.keep:
        return []
    with np.errstate(all="ignore"):
        image = _mean_waterfall(data, mask)
        level, sigma = _level_and_noise(image)
        found = [*_lines(level, sigma, len(image), context), *_events((image - level) / sigma, context)]
    return brightest(found)


def brightest(things: Iterable[Kept]) -> list[Kept]:
    """The `MOST` brightest of `things`, in that order."""
    return sorted(things, key=lambda thing: -thing.snr)[:MOST]


def _mean_waterfall(data: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """float32 [time, freq], NaN where any of the waterfalls is flagged."""
    usable = np.flatnonzero(mask[:, 0, :: max(mask.shape[2] // _PROBES, 1)].mean((1, 2)) < 0.9)
    chosen = np.unique(usable[np.arange(_WATERFALLS) * len(usable) // _WATERFALLS]) if len(usable) else [0]
    values = np.abs(data[chosen, 0]) if np.iscomplexobj(data) else data[chosen, 0]
    return np.where(mask[chosen, 0].any(0), np.float32(np.nan), values.mean(0, dtype=np.float32))


def _level_and_noise(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two [freq]. The noise comes from steps between channels, less their usual size, and is shared by neighbours."""
    probes = image[np.unique(np.linspace(0, len(image) - 1, _PROBES).astype(int))]
    level = _median(probes)
    changes = probes - level if len(probes) >= _PROBES // 4 else probes
    sizes = np.abs(np.diff(changes, append=np.nan))
    # Not `nanmean`, which warns of a flagged channel: a worker's thread cannot silence that safely.
    steps = np.nansum(sizes, 0) / np.count_nonzero(~np.isnan(sizes), 0) * np.sqrt(np.pi) / 2
    sigma = _running_median(steps)
    return level, np.where(sigma > 0, sigma, np.nan)


def _median(rows: np.ndarray) -> np.ndarray:
    """Of each column's numbers. NumPy's `nanmedian` is many times slower."""
    return np.take_along_axis(np.sort(rows, 0), (~np.isnan(rows)).sum(0, keepdims=True) // 2, 0)[0]


def _running_median(spectrum: np.ndarray) -> np.ndarray:
    known, result = np.isfinite(spectrum), np.full_like(spectrum, np.nan)
    result[known] = ndimage.median_filter(spectrum[known], _BASELINE, mode="nearest")
    return result


def _lines(level: np.ndarray, sigma: np.ndarray, times: int, context: Context) -> Iterator[Kept]:
    if "lines" not in context.keep:
        return
    height = np.abs(level - _running_median(level)) / sigma
    noise = 1.25 / np.sqrt(min(times, _PROBES))  # of a median
    stands_out = height > np.fmax(_CELL_SIGMAS * noise, _RIPPLES * _running_median(height))
    for (band,) in ndimage.find_objects(ndimage.label(ndimage.binary_dilation(stands_out, iterations=2))[0]):
        snr = np.sqrt(times * np.nansum(np.square(height[band], dtype=float)))
        if snr >= _LEAST_SNR and band.start > 0 and band.stop < len(level):  # at an end, it is the band's own edge
            yield _described("line", snr, slice(0, times), band, context)


def _events(excess: np.ndarray, context: Context) -> Iterator[Kept]:
    """What stands above the level for a while, in `excess` [time, freq], which is in sigmas and NaN where flagged."""
    times, channels = excess.shape
    padded = np.pad(np.nan_to_num(excess, posinf=0, neginf=0), ((0, -times % _CELL), (0, -channels % _CELL)))
    rows = padded.reshape(-1, _CELL, padded.shape[1]).sum(1)
    cells = rows.reshape(len(rows), -1, _CELL) @ np.full(_CELL, 1 / _CELL, np.float32)
    bright = cells > _CELL_SIGMAS
    if not bright.any():
        return
    # Neighbouring cells join, so that a flagged channel or a scintle does not cut a thing in two.
    labels, _ = ndimage.label(ndimage.maximum_filter(bright, 5))
    labels[~bright] = 0
    snrs = np.sqrt(np.bincount(labels[bright], np.square(cells[bright], dtype=float)))
    boxes = ndimage.find_objects(labels)
    for label in np.argsort(-snrs)[:MOST]:
        if snrs[label] >= _LEAST_SNR:
            box = boxes[label - 1]
            steps, band = (
                slice(_CELL * part.start, min(_CELL * part.stop, size))
                for part, size in zip(box, excess.shape, strict=True)
            )
            if kind := _kind(labels[box] == label, (band.stop - band.start) / channels, context):
                yield _described(kind, snrs[label], steps, band, context)


def _kind(cells: np.ndarray, share: float, context: Context) -> str | None:
    """What the bool `cells` [time, freq] are, which span that `share` of the band; None for a mere drift."""
    late, high = np.nonzero(cells)
    sweeps = min(cells.shape) > 2 and abs(np.corrcoef(late, high)[0, 1]) > 0.7
    likely = {
        "pulse": sweeps or _CELL * len(cells) <= _BRIEF,
        "burst": True,
        "transit": True,
        "line": share < _NARROW,
    }
    kind = next((kind for kind, fits in likely.items() if fits and f"{kind}s" in context.keep), None)
    return kind or ("pulse" if context.keep == {"pulses"} and share < 1 else None)


def _described(kind: str, snr: float, steps: slice, band: slice, context: Context) -> Kept:
    def span(axis: np.ndarray | None, part: slice) -> tuple[float, float] | None:
        return None if axis is None else (float(axis[part].min()), float(axis[part].max()))

    rows, columns = ((int(part.start), int(part.stop) - 1) for part in (steps, band))
    return Kept(kind, round(float(snr), 1), rows, columns, span(context.times, steps), span(context.freqs, band))
