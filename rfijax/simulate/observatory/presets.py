"""Named observations, for `rfijax simulate --scene` and the imaging benchmark. Nothing is trained on them.

Frequencies here are in MHz, and strengths in sigmas. A band keeps its ends whatever the number of its channels.
"""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from rfijax.simulate.observatory import sky
from rfijax.simulate.observatory.draws import Random, flat_top, gaussian, log_uniform
from rfijax.simulate.observatory.scan import LIGHT, Emitter, Setup
from rfijax.simulate.observatory.transmitters import FIXED, LOW_ORBIT, NAVIGATION

_AIRCRAFT = 2e-3  # radians a second across the sky
_CHIP_RATE = 1.023  # MHz: navigation codes run at multiples of it
_METHANOL = 6668.519  # MHz

Signal = tuple[np.ndarray, float]  # sigmas [steps, freq] or [freq], and the transmitter's speed


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preset:
    band: tuple[float, float]  # MHz
    windows: int = 1
    dump: float  # seconds
    diameter: float  # metres, of a dish or a station
    radii: tuple[float, float]  # metres: the nearest antenna to the array's centre, and the furthest
    mount: str = "ALT-AZ"
    short_rows: float = 0.0  # the share of rows that lost part of their integration time
    size: dict[str, int]  # the defaults of `rfijax simulate`. Channels are those of one window.
    sources: Callable[[Setup, Random], Iterator[Emitter]]
    signals: Callable[[Setup, Random], Iterator[Signal]]


def _l_band_sources(setup: Setup, rng: Random) -> Iterator[Emitter]:
    for sigmas in (2.0, 0.7, 0.3):
        yield sky.continuum(setup, sigmas, _place(setup, rng, 0.15))
    for centre, sigmas, speed in ((1409.0, 4.0, 350e3), (1372.0, 1.5, 450e3)):  # hydrogen in two galaxies
        yield sky.line(setup, sigmas * _block(setup, centre, centre * speed / LIGHT), _place(setup, rng, 0.1))


def _l_band_signals(setup: Setup, rng: Random) -> Iterator[Signal]:
    constellations = (
        ((1176.45, 10), (1227.6, 10), (1575.42, 1)),  # GPS: each carrier, and its chip rate
        ((1207.14, 10), (1268.52, 10), (1561.098, 2)),  # BeiDou
        ((1246.0, 5), (1602.0, 5)),  # GLONASS
    )
    for codes in constellations:
        yield log_uniform(rng, 30, 500) * np.sum([_code(setup, *code) for code in codes], 0), NAVIGATION
    for centre in (1530.0, 1537.0, 1548.0):  # geostationary telephony
        yield log_uniform(rng, 10, 60) * _block(setup, centre, 5), FIXED
    yield 200 * _block(setup, 1622, 8) * _at_random(setup, rng, 0.4), LOW_ORBIT
    for centre in (1309.0, 1343.0):  # air traffic radars
        yield log_uniform(rng, 20, 200) * gaussian((_mhz(setup) - centre) / 2) * _periodic(setup, rng), FIXED
    for centre in rng.uniform(1131, 1150, 4):  # distance measuring equipment
        yield log_uniform(rng, 10, 150) * _carrier(setup, centre) * _passing(setup, rng, 120), _AIRCRAFT


def _s_band_sources(setup: Setup, rng: Random) -> Iterator[Emitter]:
    yield sky.continuum(setup, 45, polarised=0.05)
    yield sky.continuum(setup, 1.5, _place(setup, rng, 0.2))


def _s_band_signals(setup: Setup, rng: Random) -> Iterator[Signal]:
    for centre, width in ((2140.0, 40.0), (2655.0, 70.0)):  # telephone masts
        yield log_uniform(rng, 15, 80) * _block(setup, centre, width), FIXED
    yield 400 * _block(setup, 2338.75, 12.5), FIXED  # satellite radio
    for centre in (2412.0, 2462.0):  # wireless networks
        yield log_uniform(rng, 5, 40) * _block(setup, centre, 18) * _at_random(setup, rng, 0.25), FIXED
    yield 150 * _block(setup, 2250, 6) * _passing(setup, rng, 60), LOW_ORBIT  # telemetry
    for centre in rng.uniform(2720, 2880, 2):  # weather radars
        yield log_uniform(rng, 20, 300) * gaussian((_mhz(setup) - centre) / 4) * _periodic(setup, rng), FIXED


def _low_sources(setup: Setup, rng: Random) -> Iterator[Emitter]:
    for sigmas in (3.0, 1.5, 1.0, 0.5):
        yield sky.continuum(setup, sigmas, _place(setup, rng, 0.3), index=-0.9)
    yield sky.continuum(setup, 6, _place(setup, rng, 0.2), index=-2.5, size=0.02)  # the Galaxy, on short baselines


def _low_signals(setup: Setup, rng: Random) -> Iterator[Signal]:
    for centre in (174.928, 178.352):  # digital radio from beyond the horizon
        yield rng.uniform(0.8, 1.5) * _block(setup, centre, 1.536), FIXED
    yield 1.5 * _block(setup, 160, 6) * _passing(setup, rng, 25), _AIRCRAFT  # a reflection
    yield 4 * _block(setup, 137.5, 0.8) * _passing(setup, rng, 90), LOW_ORBIT
    for centre in rng.uniform(119, 136, 5):  # pilots
        yield log_uniform(rng, 1.5, 6) * _carrier(setup, centre) * _passing(setup, rng, 30), _AIRCRAFT
    for centre in (144.8, 153.35):  # a beacon and a pager
        yield rng.uniform(0.7, 2) * _carrier(setup, centre), FIXED
    yield 1.2 * np.ones(setup.channels) * _at_random(setup, rng, 0.03), FIXED  # an electric fence


def _maser_sources(setup: Setup, rng: Random) -> Iterator[Emitter]:
    yield sky.continuum(setup, 0.5)
    for speed, sigmas in ((-31e3, 12), (-8e3, 400), (-5.5e3, 60), (3e3, 150), (22e3, 5)):
        profile = gaussian((_mhz(setup) / _METHANOL - 1 + speed / LIGHT) / (700 / LIGHT))
        yield sky.line(setup, sigmas * profile, _place(setup, rng, 0.01), polarised=rng.uniform(-0.3, 0.3))


def _maser_signals(setup: Setup, rng: Random) -> Iterator[Signal]:
    for centre in (6666.9, 6667.6, 6668.2, 6668.95, 6669.8):  # clocks on the site
        yield log_uniform(rng, 30, 600) * _carrier(setup, centre), FIXED
    yield 80 * _block(setup, 6670.1, 0.3) * _at_random(setup, rng, 0.2), FIXED  # a microwave link


PRESETS = {
    "l_band": Preset(
        band=(1130, 1642),
        dump=6,
        diameter=15,
        radii=(20, 2000),
        size={"antennas": 12, "times": 48, "channels": 768, "polarisations": 4},
        sources=_l_band_sources,
        signals=_l_band_signals,
    ),
    "s_band": Preset(
        band=(2050, 2914),
        windows=6,
        dump=4,
        diameter=25,
        radii=(30, 1200),
        short_rows=0.05,
        size={"antennas": 12, "times": 64, "channels": 96, "polarisations": 4},
        sources=_s_band_sources,
        signals=_s_band_signals,
    ),
    "low": Preset(
        band=(118, 182),
        dump=3,
        diameter=8,
        radii=(10, 300),
        mount="X-Y",
        size={"antennas": 20, "times": 64, "channels": 384, "polarisations": 2},
        sources=_low_sources,
        signals=_low_signals,
    ),
    "masers": Preset(
        band=(6666.5, 6670.5),
        dump=5,
        diameter=22,
        radii=(15, 600),
        size={"antennas": 12, "times": 64, "channels": 512, "polarisations": 4},
        sources=_maser_sources,
        signals=_maser_signals,
    ),
}


def _mhz(setup: Setup) -> np.ndarray:
    return setup.freqs / 1e6


def _place(setup: Setup, rng: Random, share: float) -> tuple[float, float]:
    """Somewhere within that share of the field of view, to either side of its centre."""
    east, north = rng.uniform(-share, share, 2) * setup.field_of_view
    return float(east), float(north)


def _block(setup: Setup, centre: float, width: float) -> np.ndarray:
    return flat_top((_mhz(setup) - centre) / width, 16)


def _code(setup: Setup, centre: float, chips: float) -> np.ndarray:
    """A spread-spectrum code, behind a filter 24 MHz wide."""
    return np.square(np.sinc((_mhz(setup) - centre) / (chips * _CHIP_RATE))) * _block(setup, centre, 24)


def _carrier(setup: Setup, centre: float) -> np.ndarray:
    return gaussian((setup.freqs - 1e6 * centre) / setup.channel_width)


def _passing(setup: Setup, rng: Random, seconds: float) -> np.ndarray:
    """[steps, 1], as are the next two."""
    return gaussian((setup.edges[:-1, None] - rng.uniform(0.1, 0.9) * setup.edges[-1]) / seconds)


def _at_random(setup: Setup, rng: Random, share: float) -> np.ndarray:
    return (rng.random((setup.steps, 1)) < share) * rng.uniform(0.5, 1, (setup.steps, 1))


def _periodic(setup: Setup, rng: Random) -> np.ndarray:
    period = rng.integers(2, 5)
    return 1.0 * (np.arange(setup.steps)[:, None] % period == rng.integers(period))
