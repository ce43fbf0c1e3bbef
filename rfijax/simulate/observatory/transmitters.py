"""Transmitters on the ground, in aircraft and in orbit, which the antennas see through their sidelobes."""

import numpy as np

from rfijax.simulate.observatory.draws import (
    Random,
    chance,
    complex_normal,
    curves,
    flat_top,
    gaussian,
    log_uniform,
    sometimes,
)
from rfijax.simulate.observatory.scan import Emitter, Role, Setup, towards

# Radians a second across the sky.
FIXED, NAVIGATION, LOW_ORBIT = 0.0, 1.4e-4, 6e-3

_VISIBLE = 3e-3  # sigmas: a transmitter is computed as far as it is this strong
_WIDEST = 0.8  # of the band. A steady signal that fills all of it cannot be told from the Sun.


def transmitter(setup: Setup, rng: Random, sigmas: np.ndarray, speed: float = FIXED) -> Emitter:
    """A transmitter of `sigmas` [steps or 1, freq], in a random direction and with random sidelobes."""
    peaks = np.abs(sigmas).max(0)
    lit = np.flatnonzero(peaks >= min(_VISIBLE, peaks.max()))
    channels = slice(lit[0], lit[-1] + 1)
    heading, moved = rng.uniform(0, 2 * np.pi), speed * setup.edges
    hour = rng.uniform(-1.5, 1.5) + moved * np.cos(heading)
    directions = towards(hour, setup.latitude + rng.uniform(-0.9, 0.9) + moved * np.sin(heading))
    # Sidelobes are polarised, so even an unpolarised signal reaches the cross hands.
    cross = 1.0 if chance(rng, 0.7) else log_uniform(rng, 0.1, 1)
    coherency = np.array([[1, cross], [cross, 1]], complex)
    return Emitter(Role.INTERFERENCE, channels, sigmas[:, channels], directions, coherency, _sidelobes(setup, rng))


def random_transmitters(setup: Setup, rng: Random) -> list[Emitter]:
    """From none to a crowded band, and from below the noise to far above it."""
    if chance(rng, 0.1):
        return []
    is_faint = chance(rng, 0.3)
    weakest, strongest = (0.3, 2.5) if is_faint else (log_uniform(rng, 0.4, 30), log_uniform(rng, 50, 3000))
    count = round(log_uniform(rng, 1.5, 6 + np.sqrt(setup.channels) / 1.6))
    # A crowded band has several transmitters in each allocation.
    centres = rng.uniform(-0.03, 1.03, count) * setup.channels
    wide_share = rng.uniform(0.3 if is_faint else 0.1, 0.6)
    emitters = []
    for number in range(count):
        centre = centres[rng.integers(number + 1)] if chance(rng, 0.15) else centres[number]
        in_time, in_freq = _signal(setup, rng, centre, wide_share)
        sigmas = log_uniform(rng, weakest, strongest) * in_time * in_freq
        speed = FIXED if chance(rng, 0.5) else log_uniform(rng, NAVIGATION / 3, 10 * NAVIGATION)
        speed = LOW_ORBIT * rng.random() if chance(rng, 0.07) else speed
        emitters.append(transmitter(setup, rng, sigmas, speed))
    if chance(rng, 0.85 if is_faint else 0.1):
        emitters += [_reflection(setup, rng) for _ in range(rng.integers(1, 4))]
    if chance(rng, 0.1):
        emitters += [_birdie(setup, rng, log_uniform(rng, weakest, strongest)) for _ in range(rng.integers(1, 5))]
    return emitters


def _reflection(setup: Setup, rng: Random) -> Emitter:
    """A distant broadcast that an aircraft or a meteor's trail reflects for a while: wide, and below the noise."""
    width = setup.channels * rng.uniform(0.05, 0.45)
    spectrum = flat_top((np.arange(setup.channels) - rng.uniform(0, setup.channels)) / width, log_uniform(rng, 8, 60))
    duration = max(setup.steps * rng.uniform(0.04, 0.45), 1)
    passing = gaussian((np.arange(setup.steps)[:, None] - rng.uniform(0, setup.steps)) / duration)
    in_time = _interval(rng, setup.steps, duration) if chance(rng, 0.65) else passing
    speed = sometimes(rng, 0.7, NAVIGATION / 3, 10 * NAVIGATION)
    return transmitter(setup, rng, log_uniform(rng, 0.25, 1.5) * in_time * spectrum, speed)


def _birdie(setup: Setup, rng: Random, sigmas: float) -> Emitter:
    """A tone that the receivers or the correlator make. It fills one channel, and no fringe stopping turns it."""
    channel, feeds = rng.integers(setup.channels), (len(setup.positions), 2)
    response = np.exp(rng.normal(0, log_uniform(rng, 0.1, 1), feeds) + 2j * np.pi * rng.random(feeds))
    return Emitter(
        Role.INTERFERENCE,
        slice(channel, channel + 1),
        np.full((1, 1), sigmas),
        setup.in_field() if setup.tracks else np.zeros((setup.steps + 1, 3)),
        np.ones((2, 2), complex),
        response[..., None].repeat(setup.steps, -1),
    )


def _signal(setup: Setup, rng: Random, centre: float, wide_share: float) -> tuple[np.ndarray, np.ndarray]:
    """Two factors that broadcast to [steps, freq], of peak about 1."""
    channel, steps = np.arange(setup.channels), setup.steps
    if chance(rng, 0.09):  # lightning, an electric fence, a reflection from a meteor
        return _interval(rng, steps, log_uniform(rng, 1, max(steps / 8, 1.5))), _broad_spectrum(rng, setup.channels)
    if chance(rng, wide_share):
        widest = (_WIDEST if chance(rng, 0.3) else 0.2) * setup.channels
        spectrum = _band(rng, channel - centre, log_uniform(rng, 2.5, max(widest, 5)))
        is_steady = chance(rng, 0.5)
        speckled = rng.random((steps, setup.channels)) < rng.uniform(0.1, 0.6) if chance(rng, 0.07) else 1
        return _activity(rng, steps, is_steady) * speckled, spectrum
    drift = rng.normal(0, sometimes(rng, 0.08, 0.01, 0.5)) * np.arange(steps)[:, None]
    return _activity(rng, steps, chance(rng, 0.55)), _carrier(rng, channel - centre - drift)


def _carrier(rng: Random, offset: np.ndarray) -> np.ndarray:
    """A tone, `offset` channels from each channel, as filter banks and plain Fourier transforms show it."""
    style = rng.random()
    if style < 0.4:
        return 1.0 * (np.abs(offset) <= 0.5)
    if style < 0.78:
        return gaussian(offset / rng.uniform(0.8, 2.5))
    if style < 0.82:
        return np.sinc(offset) * gaussian(offset / 40)  # a lag correlator rings
    if style < 0.93:
        return flat_top(offset / rng.uniform(0.8, 1.6), rng.uniform(2, 4))
    spacing = rng.integers(4, 40)  # harmonics of a clock
    return (np.rint(offset) % spacing == 0) * (np.abs(offset) < spacing * log_uniform(rng, 1, 10))


def _band(rng: Random, offset: np.ndarray, width: float) -> np.ndarray:
    """A modulated signal's spectrum, `offset` channels from its centre."""
    x, style = offset / width, rng.random()
    if style < 0.45:
        spectrum = flat_top(x, log_uniform(rng, 5, 60))
    elif style < 0.8:
        # Spread-spectrum codes, as of navigation satellites. Some are split about their carrier.
        lobes = log_uniform(rng, 1.5, 20)
        split = rng.uniform(0.5, 3) * chance(rng, 0.2)
        spectrum = np.square(np.sinc(np.abs(x) * lobes - split)) * flat_top(x, log_uniform(rng, 5, 25))
    else:
        spectrum = gaussian(2 * x)
    ripple = sometimes(rng, 0.45, 0.05, 0.7) * curves(rng, (), len(x), log_uniform(rng, 2, max(width, 3)))
    return spectrum * np.exp(ripple)


def _broad_spectrum(rng: Random, channels: int) -> np.ndarray:
    return np.exp(sometimes(rng, 0.6, 0.1, 1) * curves(rng, (), channels, channels * rng.uniform(0.2, 2)))


def _activity(rng: Random, steps: int, is_steady: bool) -> np.ndarray:
    """[steps, 1]: a transmitter's power."""
    step, style = np.arange(steps)[:, None], rng.random()
    flicker = np.exp(rng.normal(0, sometimes(rng, 0.3, 0.02, 0.6), (steps, 1)))
    if is_steady:
        return flicker
    if style < 0.45:
        return flicker * _interval(rng, steps, rng.uniform(0.1, 0.8) * steps if chance(rng, 0.5) else rng.uniform(1, 6))
    if style < 0.7:
        return flicker * gaussian((step - rng.uniform(-0.1, 1.1) * steps) / log_uniform(rng, 1.5, max(steps, 3)))
    if style < 0.85:
        period = log_uniform(rng, 2, 20)
        return flicker * ((step + rng.uniform(0, period)) % period < max(rng.uniform(0, 0.5) * period, 1))
    return flicker * (rng.random((steps, 1)) < log_uniform(rng, 0.05, 0.7))


def _interval(rng: Random, steps: int, length: float) -> np.ndarray:
    start, step = rng.uniform(-length / 2, steps - length / 2), np.arange(steps)[:, None]
    return 1.0 * ((step >= start) & (step < start + max(length, 1)))


def _sidelobes(setup: Setup, rng: Random) -> np.ndarray:
    """[antenna, feed, steps]: voltage gains that differ between antennas, and change as the dishes turn."""
    feeds = (len(setup.positions), 2)
    phases = np.exp(2j * np.pi * rng.random((*feeds, 1))) if chance(rng, 0.75) else 1
    gains = phases + log_uniform(rng, 0.05, 0.8) * complex_normal(rng, (*feeds, 1))
    gains = gains * np.exp(rng.normal(0, sometimes(rng, 0.4, 0.05, 0.6), (1, 2, 1)))
    period = log_uniform(rng, 30, 3000) / setup.dump + 6  # seconds for a sidelobe to pass, and at least a few dumps
    shared, own = curves(rng, (), setup.steps, period), curves(rng, feeds, setup.steps, period)
    changes = 0.7 if setup.tracks else 0.3
    gains = gains * np.exp(sometimes(rng, changes, 0.03, 0.4) * shared + sometimes(rng, changes, 0.03, 0.4) * own)
    if chance(rng, 0.12):  # on the site itself, so that it fades within the array
        distances = np.linalg.norm(setup.positions - setup.positions[rng.integers(feeds[0])], axis=1)
        gains = gains / (1 + distances / (np.median(distances) * log_uniform(rng, 0.03, 1) + 1))[:, None, None]
    return gains
