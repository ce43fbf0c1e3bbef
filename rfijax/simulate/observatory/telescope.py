"""Random arrays, bands and receivers: from aperture arrays at 50 MHz to dishes at 50 GHz."""

import math

import numpy as np

from rfijax.simulate.observatory.draws import Random, chance, curves, flat_top, gaussian, log_uniform, sometimes
from rfijax.simulate.observatory.scan import EARTH_ROTATION, LIGHT, Receivers, Setup

_DISHES_FROM = 350e6  # Hz
_WIDEST_BAND = 0.9  # of the central frequency
_WIDEST_CHANNEL = 0.016  # likewise
_MOST_SMEARING = 0.4  # turns in a dump, of a source at the field's edge on the longest baseline


def layout(rng: Random, antennas: int, latitude: float, innermost: float, outermost: float) -> np.ndarray:
    """[antenna, 3] positions on level ground, whose distances from the centre are log-uniform."""
    radii = np.geomspace(innermost, outermost, antennas) * rng.uniform(0.8, 1.2, antennas)
    bearings = rng.uniform(0, 2 * np.pi, antennas)
    return _on_the_ground(radii * np.sin(bearings), radii * np.cos(bearings), latitude)


def random_setup(rng: Random, *, antennas: int, steps: int, windows: int, channels: int) -> Setup:
    """`channels` is the number in each of the `windows`."""
    style = rng.random()
    centre = log_uniform(rng, *((50e6, 350e6) if style < 0.27 else (0.5e9, 4e9) if style < 0.85 else (4e9, 50e9)))
    total = windows * channels
    widest = min(_WIDEST_BAND / total, _WIDEST_CHANNEL)
    is_zoomed = chance(rng, 0.45 if centre > _DISHES_FROM else 0.15)
    channel_width = centre * (log_uniform(rng, 1e-6, 2e-4) if is_zoomed else log_uniform(rng, 1.5e-4, widest))
    if not is_zoomed and chance(rng, 0.25):  # the whole of a wide band, averaged down
        channel_width = centre * widest * rng.uniform(0.4, 1)
    freqs = centre + channel_width * (np.arange(total) - total / 2)

    is_dish = centre > _DISHES_FROM
    wavelength = LIGHT / centre
    field_of_view = wavelength / log_uniform(rng, 6, 45) if is_dish else log_uniform(rng, 0.06, 0.8)
    tracks = chance(rng, 0.87 if is_dish else 0.55)
    innermost = log_uniform(rng, 8, 150) if chance(rng, 0.9) else log_uniform(rng, 150, 2000)
    outermost = min(innermost * log_uniform(rng, 3, 300 if tracks else 20), 40e3)
    edge_rate = EARTH_ROTATION * outermost / wavelength * (field_of_view / 2 if tracks else 1)
    dump = min(log_uniform(rng, 0.7, 14), max(_MOST_SMEARING / edge_rate, 0.5))
    latitude = rng.uniform(-0.9, 0.9)
    declination = np.clip(latitude + tracks * rng.uniform(-0.7, 0.7), -1.3, 1.3)
    if tracks and chance(rng, 0.05):  # near the pole, nothing on the ground is washed out
        declination = np.sign(latitude) * rng.uniform(1.5, 1.57)
    positions = layout(rng, antennas, latitude, innermost, outermost)
    if not tracks and chance(rng, 0.55):
        positions = _grid(rng, antennas, latitude, log_uniform(rng, 5, 25))
    return Setup(
        positions=positions,
        latitude=latitude,
        field_of_view=field_of_view,
        freqs=freqs,
        channel_width=channel_width,
        windows=windows,
        steps=steps,
        dump=dump,
        hour_angle=tracks * rng.uniform(-0.9, 0.9),
        declination=float(declination),
        tracks=tracks,
    )


def random_receivers(setup: Setup, rng: Random) -> Receivers:
    """Mostly raw data, with gains of every shape. In calibrated data the sky is flat, and the noise has that shape."""
    antennas, channels = len(setup.positions), setup.channels
    power = _shared_bandpass(setup, rng)
    noise = np.exp(sometimes(rng, 0.6, 0.02, 0.3) * curves(rng, (), channels, channels * log_uniform(rng, 0.15, 2)))
    steps = rng.normal(0, sometimes(rng, 0.5, 0.02, 0.3), setup.windows)  # windows may lie far apart
    noise = noise * np.exp(steps).repeat(channels // setup.windows)
    if chance(rng, 0.18):
        bandpass, noise = np.ones((antennas, 2, channels)), noise / power.clip(0.1)
    else:
        bandpass = np.sqrt(power) * _own_bandpasses(setup, rng)
        # Where the signal fades at a band's edge, the digitiser's own noise takes over.
        noise = noise * np.sqrt(1 + np.square(sometimes(rng, 0.4, 0.01, 0.3) / power))

    period = log_uniform(rng, 5, 300)  # dumps
    phase = sometimes(rng, 0.55, 1e-3, 0.7) * curves(rng, (antennas,), setup.steps, period)
    amplitude = sometimes(rng, 0.5, 1e-3, 0.04) * curves(rng, (antennas,), setup.steps, log_uniform(rng, 8, 300))
    phase = phase + rng.normal(0, sometimes(rng, 0.2, 1e-3, 0.3 if setup.freqs[0] > 10e9 else 0.04), phase.shape)
    amplitude = amplitude + rng.normal(0, sometimes(rng, 0.15, 1e-3, 0.02), (rng.choice([1, antennas]), setup.steps))
    # Antennas differ in size, and some see no sky at all.
    amplitude = amplitude + rng.normal(0, log_uniform(rng, 0.01, 0.4), (antennas, 1))
    is_alive = rng.random((antennas, 1)) > sometimes(rng, 0.15, 0.02, 0.15)
    return Receivers(
        bandpass=bandpass,
        drift=is_alive * np.exp(amplitude + 1j * phase),
        noise=noise,
        blur=sometimes(rng, 0.25, 0.05, 0.5),
        crosstalk=sometimes(rng, 0.06 if setup.tracks else 0.6, 0.2, 10),
        saturation=chance(rng, 0.6) / np.sqrt(2 * setup.channel_width * setup.dump),
        weather=np.exp(sometimes(rng, 0.2, 0.01, 0.2) * curves(rng, (), setup.steps, log_uniform(rng, 8, 200))),
        on_source=_slewing(setup, rng) if setup.tracks and setup.steps > 5 and chance(rng, 0.07) else None,
    )


def _grid(rng: Random, antennas: int, latitude: float, spacing: float) -> np.ndarray:
    """[antenna, 3]: a compact array, in which many baselines are alike and see the same sky."""
    side = math.ceil(math.sqrt(1.3 * antennas))
    rows, columns = np.divmod(rng.permutation(side * side)[:antennas], side)
    return _on_the_ground(spacing * (columns + rows % 2 / 2), spacing * rows, latitude)


def _on_the_ground(east: np.ndarray, north: np.ndarray, latitude: float) -> np.ndarray:
    return np.stack([-np.sin(latitude) * north, east, np.cos(latitude) * north], 1)


def _shared_bandpass(setup: Setup, rng: Random) -> np.ndarray:
    """[freq]: the power gain that all the antennas have, about 1 in the middle of the band."""
    channels, window = setup.channels, setup.channels // setup.windows
    channel = np.arange(channels)

    def rolled_off(width: int) -> np.ndarray:
        x = (channel % width + 0.5) / width - 0.5
        return flat_top(x / rng.uniform(0.8, 1.0), log_uniform(rng, 8, 60)) + log_uniform(rng, 0.003, 0.3)

    power = np.exp(sometimes(rng, 0.85, 0.02, 0.6) * curves(rng, (), channels, channels * log_uniform(rng, 0.1, 2)))
    if chance(rng, 0.7 if setup.windows > 1 else 0.5):
        power = power * rolled_off(window)
    if chance(rng, 0.17):  # a first stage of coarse channels
        coarse = 2 ** rng.integers(3, 8)
        x = 2 * (channel % coarse + 0.5) / coarse - 1
        power = power * (1 - rng.uniform(0.1, 0.75) * np.abs(x) ** rng.uniform(2, 10))
        power = power * np.exp(rng.normal(0, sometimes(rng, 0.3, 0.01, 0.2), channels))[channel // coarse]
    if chance(rng, 0.07):  # where an equaliser ends, the gain falls off a cliff
        beyond = (rng.uniform(0.02, 0.12) * channels - np.minimum(channel, channel[::-1])).clip(0)
        power = power * np.exp(-np.minimum(log_uniform(rng, 0.1, 1.5) * beyond, 5))
    if chance(rng, 0.08):  # a notch filter
        power = power * (1 - rng.uniform(0.3, 0.98) * gaussian((channel - rng.uniform(0, channels)) / (window / 15)))
    power = power * np.exp(rng.normal(0, sometimes(rng, 0.15, 0.002, 0.1), channels))
    return power * np.exp(rng.normal(0, 0.3, setup.windows))[channel // window]


def _own_bandpasses(setup: Setup, rng: Random) -> np.ndarray:
    """[antenna, feed, freq]: each signal chain's level, cable delay and standing waves."""
    feeds, channels = (len(setup.positions), 2), setup.channels
    delays = rng.normal(0, log_uniform(rng, 2e-10, 1e-7), (*feeds, 1)) * setup.channel_width  # turns a channel
    turns = rng.random((*feeds, 1)) + delays.clip(-0.1, 0.1) * np.arange(channels)
    log_gain = rng.normal(0, log_uniform(rng, 0.03, 0.4), (*feeds, 1)) + 2j * np.pi * turns
    for probability, deepest, periods in ((0.8, 0.05, (6, 100)), (0.5, 0.2, (channels / 6, channels * 2))):
        amplitude, phase = curves(rng, (2, *feeds), channels, log_uniform(rng, *periods))
        log_gain += sometimes(rng, probability, 0.002, deepest) * (amplitude + 1j * rng.random() * phase)
    return np.exp(log_gain)


def _slewing(setup: Setup, rng: Random) -> np.ndarray:
    """[antenna, steps]: the dishes reach the source during the scan's first few dumps."""
    arrivals = log_uniform(rng, 0.8, setup.steps / 4) * rng.uniform(0.6, 1.2, (len(setup.positions), 1))
    return gaussian((arrivals - np.arange(setup.steps)).clip(0) / log_uniform(rng, 0.2, 3))
