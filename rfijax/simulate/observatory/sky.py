"""What a flagger must keep: continuum sources, diffuse emission, the Sun in the sidelobes, and spectral lines."""

import dataclasses

import numpy as np

from rfijax.simulate.observatory.draws import Random, chance, curves, flat_top, gaussian, log_uniform, sometimes
from rfijax.simulate.observatory.scan import LIGHT, Emitter, Role, Setup

_WIDEST_LINE = 900e3  # m/s, of a large galaxy
_BRIGHT_LINES_FROM = 350e6  # Hz. Below that, the sky has only faint recombination lines.
_GALAXY_PARTS = 5
_VISIBLE = 1e-3  # sigmas: a line is computed as far as it is this strong


def continuum(
    setup: Setup,
    sigmas: float,
    offset: tuple[float, float] = (0.0, 0.0),
    *,
    index: float = -0.7,
    polarised: complex = 0.02,
    size: float = 0.0,
) -> Emitter:
    """A source with a power-law spectrum, `offset` radians east and north of the field's centre."""
    spectrum = sigmas * (setup.freqs / setup.freqs.mean()) ** index
    return Emitter(Role.CONTINUUM, slice(None), spectrum[None], setup.in_field(*offset), _linear(polarised), size=size)


def line(
    setup: Setup,
    spectrum: np.ndarray,
    offset: tuple[float, float] = (0.0, 0.0),
    *,
    polarised: complex = 0.0,
    size: float = 0.0,
) -> Emitter:
    """A steady line with the `spectrum` [freq] in sigmas, which is negative in absorption."""
    lit = np.flatnonzero(np.abs(spectrum) >= min(_VISIBLE, np.abs(spectrum).max()))
    channels = slice(lit[0], lit[-1] + 1)
    return Emitter(
        Role.LINE, channels, spectrum[None, channels], setup.in_field(*offset), _linear(polarised), size=size
    )


def random_sky(setup: Setup, rng: Random) -> list[Emitter]:
    """A calibrator, a faint target, or a crowded wide field; with lines, if its channels could show any."""
    centre = log_uniform(rng, 15, 2000) if chance(rng, 0.27) else sometimes(rng, 0.65, 0.05, 15)
    leakage = log_uniform(rng, 0.003, 0.12) * np.exp(2j * np.pi * rng.random())
    sources = [continuum(setup, centre, index=rng.uniform(-1.5, 0.5), polarised=leakage)] if centre else []
    # Aperture arrays see the whole sky, which at their frequencies is far above the noise.
    is_wide = setup.field_of_view > 0.1
    brightest = log_uniform(rng, 0.2, 200 if is_wide and chance(rng, 0.4) else 12)
    for _ in range(rng.integers(2, 7) if is_wide else rng.integers(4)):
        sigmas, size = brightest * log_uniform(rng, 0.15, 1), _size(setup, rng, 0.35)
        polarised = rng.normal(0, 0.15 if is_wide else 0.04) * np.exp(2j * np.pi * rng.random())
        source = continuum(
            setup, sigmas, _offset(setup, rng), index=rng.uniform(-2.5, 0), polarised=polarised, size=size
        )
        sources.append(source)
    if (is_wide or not setup.tracks) and chance(rng, 0.5):
        sources += _galaxy(setup, rng)
    scintillation = sometimes(rng, 0.25 if is_wide else 0.06, 0.02, 0.35)
    sources = [_varying(setup, rng, source, scintillation) for source in sources]
    if chance(rng, 0.07):
        sun = rng.uniform(-1, 1), rng.uniform(-0.5, 0.5)
        sources.append(continuum(setup, log_uniform(rng, 0.3, 10), sun, index=1, polarised=0.4, size=2e-3))
    return sources + _random_lines(setup, rng, centre)


def random_burst(setup: Setup, rng: Random) -> Emitter:
    """A source in the field that flares: for a dump or for much of the scan, over a fifth of the band or more."""
    step, channel = np.arange(setup.steps)[:, None], np.linspace(0, 1, setup.channels)
    duration = log_uniform(rng, 0.8, max(setup.steps / 1.5, 2))
    lag = (step - rng.uniform(0, setup.steps)) / duration + rng.uniform(-0.5, 2) * chance(rng, 0.4) * (channel - 0.5)
    in_time = gaussian(np.where(lag > 0, lag / log_uniform(rng, 1, 4), lag))
    in_freq = gaussian((channel - rng.random()) / log_uniform(rng, 0.2, 5))
    source = continuum(setup, 1, _offset(setup, rng), polarised=rng.random() ** 2 * 1j)
    return dataclasses.replace(source, sigmas=log_uniform(rng, 0.5, 300) * in_time * in_freq)


def _galaxy(setup: Setup, rng: Random) -> list[Emitter]:
    """Diffuse emission down to the horizon. On short baselines its parts beat, and ripple the spectrum deeply."""
    brightest, size = log_uniform(rng, 1, 60), _size(setup, rng, 0.5)
    offsets = rng.uniform(-1, 1, (_GALAXY_PARTS, 2))
    return [
        continuum(setup, brightest * rng.random(), (east, north), index=-rng.uniform(0, 3), polarised=0.1, size=size)
        for east, north in offsets
    ]


def _varying(setup: Setup, rng: Random, source: Emitter, scintillation: float) -> Emitter:
    """`source` as the beam turns or drifts over it, and as the ionosphere or the solar wind makes it twinkle."""
    step = np.arange(setup.steps)[:, None]
    gain = np.exp(sometimes(rng, 0.25, 0.02, 0.4) * curves(rng, (), setup.steps, log_uniform(rng, 100, 1000)))[:, None]
    if chance(rng, 0.04 if setup.tracks else 0.4):
        gain = gain * gaussian((step - rng.uniform(-0.2, 1.2) * setup.steps) / log_uniform(rng, 15, 200))
    if scintillation:
        in_time = curves(rng, (2,), setup.steps, log_uniform(rng, 1, 40))
        in_freq = curves(rng, (2,), setup.channels, setup.channels * log_uniform(rng, 0.7, 30))
        gain = gain * np.exp(scintillation * in_time.T @ in_freq / np.sqrt(2))
    return dataclasses.replace(source, sigmas=source.sigmas * gain)


def _random_lines(setup: Setup, rng: Random, background: float) -> list[Emitter]:
    """Galaxies, masers, clouds that the array resolves, and absorption of the `background` at the centre."""
    widest = min(_WIDEST_LINE / LIGHT * setup.freqs.mean() / setup.channel_width, setup.channels / 2)  # channels
    is_low = setup.freqs.mean() < _BRIGHT_LINES_FROM
    if widest < 2 or not chance(rng, 0.1 if is_low else 0.75 if setup.tracks else 0.15):
        return []
    channel = np.arange(setup.channels)
    is_cluster, cluster = chance(rng, 0.3), rng.uniform(0, setup.channels)
    lines = []
    for _ in range(round(log_uniform(rng, 1, 3 + setup.channels / 40))):
        width = log_uniform(rng, 0.7, widest) if chance(rng, 0.7) else rng.uniform(0.7, min(4, widest))
        centre = rng.normal(cluster, widest / 4) if is_cluster else rng.uniform(0, setup.channels)
        x = (channel - np.clip(centre, 0, setup.channels - 1)) / width
        profile = gaussian(x)
        if width > 6 and chance(rng, 0.5):
            horns = 1 + rng.uniform(0, 4) * np.minimum(x * x, 0.25)
            profile = flat_top(x, rng.uniform(5, 20)) * horns * np.exp(0.1 * curves(rng, (), len(x), width / 3))
        if width < 2 and chance(rng, 0.15):
            profile = np.sinc(x * width) * gaussian(x / 20)  # a lag correlator rings
        if background > 1 and chance(rng, 0.25):
            lines.append(line(setup, -background * log_uniform(rng, 0.02, 0.95) * profile))
            continue
        is_maser = not is_low and width < 30 and chance(rng, 0.5)
        sigmas = log_uniform(rng, 3, 3000) if is_maser else log_uniform(rng, 0.3, 4 if is_low else 30)
        polarised = is_maser * rng.random() * np.exp(2j * np.pi * rng.random())
        size = _size(setup, rng, 0.1 if is_maser or width < 3 else 0.5)
        lines.append(line(setup, sigmas * profile, _offset(setup, rng), polarised=polarised, size=size))
    return lines


def _offset(setup: Setup, rng: Random) -> tuple[float, float]:
    share = log_uniform(rng, 0.002, 0.4) if chance(rng, 0.35) else rng.uniform(0.05, 0.45)
    east, north = rng.normal(0, share * setup.field_of_view, 2)
    return float(east), float(north)


def _size(setup: Setup, rng: Random, probability: float) -> float:
    """With that probability, a size that the longer baselines resolve."""
    longest = 2 * np.linalg.norm(setup.positions - setup.positions.mean(0), axis=1).max()
    return sometimes(rng, probability, 0.1, 10) * LIGHT / setup.freqs.mean() / longest


def _linear(polarised: complex) -> np.ndarray:
    """The coherency of a source with that share of its power in the cross hands."""
    return np.array([[1, polarised], [np.conj(polarised), 1]])
