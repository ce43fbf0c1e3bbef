"""What flagging left: each channel's RMS beside the noise, the channels still far above it, and bad antennas.

    meter = NoiseMeter(observation)
    meter.add(block, mask)  # for every block, in any order, from one thread. `mask` includes the block's own flags.
    left = meter.result()
    left.warnings  # whole sentences for a summary; usually none
    left.far, left.lines, left.bad_antennas  # small dataclasses, which `dataclasses.asdict` makes fit for JSON

The meter reads a fixed sample of the spectra, so it is cheap, and its memory does not grow with the file's length.
`rfijax.report.antennas.bad_antennas` finds bad antennas from noise levels that were measured elsewhere.
"""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from rfijax.formats.observation import Block, Observation
from rfijax.report import excess, sampling
from rfijax.report.antennas import BadAntenna, bad_antennas

MAX_CHANNELS = 2**18  # in all fields and windows. Those that come later are not measured.

_SHARE = 1 / 64  # of a large file's samples that are read
_LEAST_SAMPLES = 2**19  # that are read of a small one
_LEAST_TERMS = 8  # of a mean, for it to be judged
_BAND_GAP = 0.1  # of the frequency. Windows that lie further apart are judged apart.
_LISTED = 4


@dataclasses.dataclass(frozen=True)
class Spectrum:
    """One field's band, with its windows side by side. RMS values are [freq], in the data's unit, or NaN if unknown.

    For complex data they are of the amplitude, and for real data they are about each channel's mean.
    """

    field: int | None
    freqs: np.ndarray | None  # ascending, Hz
    before: np.ndarray
    after: np.ndarray
    noise: np.ndarray
    far: np.ndarray  # bool: kept, though far above the noise and unlike any sky. Only complex data is judged.
    lines: np.ndarray  # bool: kept and as far above the noise, but narrow and steady


@dataclasses.dataclass(frozen=True)
class Stretch:
    """Neighbouring channels that stand out."""

    field: int | None
    low: float  # Hz, or a channel's number if the file has no frequencies
    high: float
    unit: str  # "Hz" or "channel"
    channels: int
    excess: float  # the greatest RMS among them, over what noise and continuum explain

    def __str__(self) -> str:
        scale, template = (1e6, "{} MHz") if self.unit == "Hz" else (1, "channel {}")
        ends = " to ".join(dict.fromkeys(f"{end / scale:.7g}" for end in (self.low, self.high)))
        return template.format(ends) + ("" if self.field is None else f" in field {self.field}")


@dataclasses.dataclass(frozen=True)
class Left:
    spectra: tuple[Spectrum, ...] = ()
    far: tuple[Stretch, ...] = ()  # the worst first
    lines: tuple[Stretch, ...] = ()  # likewise. A steady carrier that was kept is among these too.
    bad_antennas: tuple[BadAntenna, ...] = ()

    @property
    def warnings(self) -> tuple[str, ...]:
        found = []
        if self.far:
            count = sum(stretch.channels for stretch in self.far)
            subject = "1 kept channel is" if count == 1 else f"{count:,} kept channels are"
            found.append(f"{subject} still up to {self.far[0].excess:.0f} times too noisy: {listed(self.far)}")
        if self.bad_antennas:
            found.append(f"bad antennas: {listed(self.bad_antennas)}")
        return tuple(found)


def listed(things: Sequence[object]) -> str:
    shown = ", ".join(map(str, things[:_LISTED]))
    return f"{shown} and {len(things) - _LISTED} more" if len(things) > _LISTED else shown


@dataclasses.dataclass
class _Window:
    freqs: np.ndarray | None
    sums: np.ndarray  # as `Measured` has them
    log_levels: float = 0.0  # the sum over `rows`
    rows: int = 0

    def powers(self, is_complex: bool, least_terms: int) -> np.ndarray:
        """[MEASURES, freq] in the data's unit, with the noise's power in place of its logarithm."""
        totals, terms = self.sums
        means = np.where(terms >= least_terms, totals / np.maximum(terms, 1), np.nan)
        # The mean logarithm of the power of complex noise is Euler's constant below the logarithm of its mean.
        noise = np.exp(means[sampling.LOG_NOISE] + np.euler_gamma) if is_complex else means[sampling.STEP]
        means[sampling.LOG_NOISE] = noise
        return means * np.exp(self.log_levels / self.rows)


class NoiseMeter:
    """Give it each block with its mask, from one thread, and then take the result."""

    def __init__(self, observation: Observation) -> None:
        self._names = observation.antennas
        self._share = min(max(_SHARE, _LEAST_SAMPLES / max(observation.samples, 1)), 1)
        self._windows: dict[tuple[bool, int | None, int | bytes], _Window] = {}
        self._channels = 0
        self._baselines = _BaselineLevels()

    def add(self, block: Block, mask: np.ndarray) -> None:
        """Take `block.flags` as before, and `mask`, of the same shape, as after."""
        is_complex = np.iscomplexobj(block.data)
        is_auto = block.baselines is not None and not is_complex and (np.diff(block.baselines) == 0).all()
        if is_auto or not sampling.is_measurable(block) or not (window := self._window(block, is_complex)):
            return
        parts = list(sampling.measure(block, mask, self._share))
        levels = np.concatenate([part.levels for part in parts]).astype(float)
        is_live = np.isfinite(levels) & (levels > 0)
        window.sums += sum(part.sums for part in parts)
        window.log_levels += np.log(levels[is_live]).sum()
        window.rows += int(is_live.sum())
        if block.baselines is not None and is_complex:
            self._baselines.add(block.baselines[np.concatenate([part.waterfalls for part in parts])], levels)

    def result(self) -> Left:
        spectra = []
        far: list[Stretch] = []
        lines: list[Stretch] = []
        has_fields = len({field for _, field, _ in self._windows}) > 1
        for is_complex, field, windows in self._bands():
            with np.errstate(all="ignore"):
                spectrum, ratios = _spectrum(field if has_fields else None, windows, is_complex)
            spectra.append(spectrum)
            far += _stretches(spectrum, spectrum.far, ratios)
            lines += _stretches(spectrum, spectrum.lines, ratios)
        far, lines = (sorted(found, key=lambda stretch: -stretch.excess) for found in (far, lines))
        return Left(tuple(spectra), tuple(far), tuple(lines), bad_antennas(*self._baselines.noise(), self._names))

    def _window(self, block: Block, is_complex: bool) -> _Window | None:
        channels = block.data.shape[3]
        is_known = block.freqs is not None and np.isfinite(block.freqs).all()
        freqs = np.asarray(block.freqs, float) if is_known else None
        # A calibrator's power would hide what is left in a target.
        field = block.scan[1] if is_complex and len(block.scan) > 1 else None
        key = is_complex, field, channels if freqs is None else freqs.tobytes()
        if key not in self._windows and self._channels < MAX_CHANNELS:
            self._windows[key] = _Window(freqs, np.zeros((2, sampling.MEASURES, channels)))
            self._channels += channels
        return self._windows.get(key)

    def _bands(self) -> Iterator[tuple[bool, int | None, list[_Window]]]:
        """The windows of one field that are close in frequency, and whose channels are about equally wide."""
        groups = collections.defaultdict(list)
        for (is_complex, field, _), window in self._windows.items():
            if window.rows and window.freqs is None:
                yield is_complex, field, [window]
            elif window.rows and window.freqs is not None:
                _, octave = math.frexp(np.ptp(window.freqs) / (len(window.freqs) - 1))
                groups[is_complex, field, octave].append((window.freqs.min(), window.freqs.max(), window))
        for (is_complex, field, _), members in groups.items():
            band: list[_Window] = []
            top = math.inf
            for low, high, window in sorted(members, key=lambda member: member[0]):
                if band and low > top * (1 + _BAND_GAP):
                    yield is_complex, field, band
                    band = []
                band.append(window)
                top = high
            yield is_complex, field, band


class _BaselineLevels:
    """Each baseline's geometric mean noise over the file. It counts as constant only if it always was."""

    def __init__(self) -> None:
        self._sums: dict[tuple[int, int], list[float]] = collections.defaultdict(lambda: [0.0, 0])

    def add(self, pairs: np.ndarray, levels: np.ndarray) -> None:
        known = np.isfinite(levels)
        for (first, second), level in zip(pairs[known].tolist(), levels[known].tolist(), strict=True):
            sums = self._sums[first, second]
            if level > 0:
                sums[0] += math.log(level) / 2
                sums[1] += 1

    def noise(self) -> tuple[np.ndarray, np.ndarray]:
        """Antennas [baseline, 2], and the noise's amplitude [baseline]."""
        noise = [math.exp(total / count) if count else 0.0 for total, count in self._sums.values()]
        return np.array(list(self._sums), int).reshape(-1, 2), np.array(noise)


def _spectrum(field: int | None, windows: list[_Window], is_complex: bool) -> tuple[Spectrum, np.ndarray]:
    """The band, and each channel's excess."""
    known = [window.freqs for window in windows if window.freqs is not None]
    positions = np.concatenate(known) if known else np.arange(windows[0].sums.shape[2], dtype=float)
    order = np.argsort(positions, kind="stable")

    def joined(least_terms: int) -> np.ndarray:
        return np.concatenate([window.powers(is_complex, least_terms) for window in windows], 1)[:, order]

    before, after, _, _, rough_noise = np.sqrt(joined(1))
    powers = excess.Powers(*joined(_LEAST_TERMS)[sampling.AFTER :])
    noise = np.sqrt(powers.noise) if np.isfinite(powers.noise).any() else rough_noise
    if is_complex:
        verdict = excess.judge(positions[order], powers)
    else:
        none = np.zeros(len(order), bool)
        verdict = excess.Verdict(none, none, np.ones(len(order)))
    # Where interference hides the noise, it is taken from the channels on either side.
    if len(clear := np.flatnonzero(np.isfinite(noise) & ~verdict.far)):
        noise = np.interp(np.arange(len(noise)), clear, noise[clear])
    freqs = positions[order] if known else None
    return Spectrum(field, freqs, before, after, noise, verdict.far, verdict.lines), verdict.excess


def _stretches(spectrum: Spectrum, chosen: np.ndarray, ratios: np.ndarray) -> Iterator[Stretch]:
    positions, unit = (np.arange(len(chosen)), "channel") if spectrum.freqs is None else (spectrum.freqs, "Hz")
    for run in excess.runs(chosen, np.isnan(ratios)):
        low, high = positions[run[[0, -1]]].tolist()
        yield Stretch(spectrum.field, low, high, unit, len(run), round(float(ratios[run].max()), 1))
