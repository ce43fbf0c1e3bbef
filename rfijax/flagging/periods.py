"""Finds a square wave, such as a noise diode's, in a series that also holds drift, noise and bursts.

Everything is fitted to the steps from one row to the next, in which drift hardly shows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_SHORT = 8  # rows. Shorter periods are found in the periodogram, and longer ones in the autocorrelation.
_MOST_CYCLES = 256  # that the autocorrelation is searched for
_LONG_SERIES = 2048
_PEAKS = 6
_OVERSAMPLING = 4
_LEAST_PLATEAU = 16  # rows


class Wave(NamedTuple):
    """Row i lasts from i to i + 1."""

    period: float
    start: float
    width: float
    height: float

    def shares(self, rows: int) -> np.ndarray:
        """[row]: for how much of each it is on."""
        cycle, phase = np.divmod(np.arange(rows + 1) - self.start, self.period)
        return np.diff(cycle * self.width + np.minimum(phase, self.width))


def square_wave(series: np.ndarray, noise: float, *, repeating: bool = False) -> np.ndarray | None:
    """[row]: what a square wave adds to `series`, if there is one. NaN marks gaps, and `noise` is that of a step."""
    rows, halves = len(series), []
    if rows > _LONG_SERIES:
        halves = [(len(half), square_wave(half, noise, repeating=True)) for half in np.array_split(series, 2)]
    if not halves or any(found is None for _, found in halves):
        steps = np.diff(series)
        # Without bursts of a row or two, which could hide a few long pulses or pass for their edges.
        calm = np.diff(running_median(np.r_[0, np.nan_to_num(steps).cumsum()], 5))
        with np.errstate(all="ignore"):
            waves = [_refined(wave, steps, noise) for wave in _guesses(steps, calm, noise)] if rows >= 6 else []
            waves = [wave for wave in waves if _is_convincing(wave, steps, noise)]
            lone = [] if repeating else [wave for wave in waves if _is_plateau(wave, calm, noise)]
        if waves := [wave for wave in waves if _pulses(wave, rows) >= 3] + lone:
            return _followed(min(waves, key=lambda wave: _cost(wave, steps, noise)), steps)
    if all(found is None for _, found in halves):
        return None
    return np.concatenate([np.zeros(size) if found is None else found for size, found in halves])


def running_median(x: np.ndarray, width: int) -> np.ndarray:
    """Along the last axis, over an odd `width`."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(width // 2, width // 2)], "symmetric")
    return np.sort(np.lib.stride_tricks.sliding_window_view(padded, width, -1))[..., width // 2]


def _guesses(steps: np.ndarray, calm: np.ndarray, noise: float) -> Iterator[Wave]:
    rows, steps = len(steps) + 1, np.nan_to_num(steps)
    for period in sorted({period for x in (steps, calm) for period in _periods(np.arcsinh(x / (3 * noise)))}):
        phases = np.arange(0, period, 1 / _OVERSAMPLING)
        times = np.add.outer(np.arange(-1, rows / period) * period, phases)
        folded = np.sort(np.interp(times, np.arange(len(steps)) + 1, steps, np.nan, np.nan), 0)
        # Medians that lean to zero, so that of two cycles both must show an edge.
        last, column = np.isfinite(folded).sum(0) - 1, np.arange(len(phases))
        up, down = (np.nan_to_num(folded[np.maximum(n, 0) // 2, column]) for n in (last, last + 1))
        rise, fall = up.argmax(), down.argmin()
        yield Wave(period, phases[rise], (phases[fall] - phases[rise]) % period, (up[rise] - down[fall]) / 2)
    # A period longer than the series shows as one edge or two.
    level = running_median(np.r_[0, steps.cumsum()], _LEAST_PLATEAU + 1)
    edges = np.convolve(np.diff(level), [1, 1, 1], "same") + np.diff(level) / 8
    rise, fall, period = int(edges.argmax()) + 1, int(edges.argmin()) + 1, 2.0 * rows
    yield Wave(period, rise, (fall - rise) % period, (edges.max() - edges.min()) / 2)
    yield Wave(period, rise, rows, edges.max())
    yield Wave(period, fall - rows, rows, -edges.min())


def _periods(steps: np.ndarray) -> list[float]:
    rows, size = len(steps), 16 << len(steps).bit_length()
    power = np.abs(np.fft.rfft(steps, size)) ** 2
    freqs = np.fft.rfftfreq(size)
    peaks = _peaks(np.where(freqs * _SHORT * 1.2 > 1, power, 0))[:3]
    # A harmonic may be stronger than the fundamental, and may be aliased.
    short = [n / f for peak in freqs[peaks] for n, f in ((1, peak), (2, peak), (3, peak), (2, 1 - peak), (3, 1 - peak))]
    periods, scores = [], []
    correlation, low = np.fft.irfft(power)[:rows], max(_SHORT, rows / _MOST_CYCLES)
    while low < rows - 1:
        cycles = np.arange(1, rows / low)
        trial = np.arange(low, min(1.5 * low, rows - 1), 1 / (_OVERSAMPLING * len(cycles)))
        lags = np.outer(trial, cycles)
        sums = np.interp(lags, np.arange(rows), correlation, right=0).sum(1)
        periods.append(trial)
        scores.append(sums / np.sqrt(np.maximum(rows - lags, 0).sum(1) + rows / 4))
        low *= 1.5
    long = np.concatenate(periods)[_peaks(np.concatenate(scores))[:_PEAKS]].tolist() if periods else []
    return [period for period in (2.0, *short, *long) if period >= 2]


def _peaks(x: np.ndarray) -> np.ndarray:
    """The local maxima above 0, highest first."""
    padded = np.pad(x, 1)
    found = np.flatnonzero((x > 0) & (x > padded[:-2]) & (x >= padded[2:]))
    return found[np.argsort(-x[found])]


def _refined(wave: Wave, steps: np.ndarray, noise: float) -> Wave:
    """Gauss-Newton on `_cost`, whose tolerance narrows as the fit closes in."""
    rows, known, steps = len(steps) + 1, np.isfinite(steps), np.nan_to_num(steps)
    guess, given = wave, np.where(known, steps, np.nan)
    for turn in range(10):
        if not _is_valid(wave):
            break
        cycle, phase = np.divmod(np.arange(rows + 1) - wave.start, wave.period)
        on = (phase < wave.width) * wave.height
        total = cycle * wave.width + np.minimum(phase, wave.width)
        slopes = np.diff([-cycle * on, -on, (cycle + 1) * wave.height - on, total], 2)
        residual = steps - wave.height * slopes[3]
        weighted = slopes * (known / (1 + (residual / max(3 * noise, wave.height * 0.5**turn / 2)) ** 2))
        normal = weighted @ slopes.T
        damping = np.diag(1e-4 * normal.diagonal() + 1e-30)
        wave = Wave(*np.add(wave, np.linalg.solve(normal + damping, weighted @ residual)))
    return wave if _is_valid(wave) and _cost(wave, given, noise) < _cost(guess, given, noise) else guess


def _is_valid(wave: Wave) -> bool:
    return wave.height > 0 and 0 < wave.width < wave.period and wave.period > 1.9


def _cost(wave: Wave, steps: np.ndarray, noise: float) -> float:
    """Cauchy's, to which a burst of any strength adds little."""
    return float(np.nansum(np.log1p(((steps - wave.height * np.diff(wave.shares(len(steps) + 1))) / (2 * noise)) ** 2)))


def _edges_met(wave: Wave, steps: np.ndarray, noise: float) -> np.ndarray:
    """For each step that the wave foretells, whether it came."""
    expected = wave.height * np.diff(wave.shares(len(steps) + 1))
    edges = np.isfinite(steps) & (np.abs(expected) > 0.3 * np.abs(expected).max())
    return np.abs(steps - expected)[edges] < 0.1 * wave.height + 3 * noise


def _is_convincing(wave: Wave, steps: np.ndarray, noise: float) -> bool:
    if not (_is_valid(wave) and wave.height > noise):
        return False
    met, gain = _edges_met(wave, steps, noise), _cost(wave._replace(height=0), steps, noise) - _cost(wave, steps, noise)
    return met.size > 0 and met.mean() >= 0.8 and gain >= 3 + 0.1 * met.size


def _pulses(wave: Wave, rows: int) -> int:
    """How many there are, or 0 if the wave is on so long that it is only the space between a few bursts."""
    shares = wave.shares(rows)
    cycles = [(np.flatnonzero(x) + 0.95 - wave.start) // wave.period for x in (shares > 0.1, shares < 0.9)]
    return len(np.unique(cycles[0])) * (len(np.unique(cycles[1])) > 1)


def _is_plateau(wave: Wave, calm: np.ndarray, noise: float) -> bool:
    """Whether a wave of under three pulses has such long ones that they are no interference."""
    rows = len(calm) + 1
    least = 6 if _pulses(wave, rows) == 2 else max(_LEAST_PLATEAU, rows / 8)
    lasting = bool(_edges_met(wave, calm, noise).all())
    return lasting and wave.height > 4 * noise and wave.shares(rows).sum() > least - 0.5


def _followed(wave: Wave, steps: np.ndarray) -> np.ndarray:
    """The wave, with a height that follows the receiver's gain."""
    shares = wave.shares(len(steps) + 1)
    expected = np.diff(shares)
    edges = np.flatnonzero(np.isfinite(steps) & (np.abs(expected) > 0.4 * np.abs(expected).max()))
    if len(edges) < 5:
        return wave.height * shares
    heights = running_median(steps[edges] / expected[edges], min(len(edges) // 4 * 2 + 1, 15))
    return np.interp(np.arange(len(shares)), edges, heights.clip(0)) * shares
