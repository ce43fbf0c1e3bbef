"""What a scan consists of, and the visibilities that it gives."""

import dataclasses
import enum
from typing import NamedTuple

import numpy as np

from rfijax.simulate.observatory.draws import Random, complex_normal

LIGHT = 299_792_458.0  # m/s
EARTH_ROTATION = 7.2921e-5  # rad/s

# The feeds of each product, by the number of products.
PRODUCTS = {1: ((0, 0),), 2: ((0, 0), (1, 1)), 4: ((0, 0), (0, 1), (1, 0), (1, 1))}


def towards(hour_angle: np.ndarray | float, declination: np.ndarray | float) -> np.ndarray:
    """Unit vectors [..., 3], in a frame that turns with the Earth: to the meridian, the east and the pole."""
    hour, dec = np.broadcast_arrays(hour_angle, declination)
    return np.stack([np.cos(dec) * np.cos(hour), -np.cos(dec) * np.sin(hour), np.sin(dec)], -1)


@dataclasses.dataclass(frozen=True)
class Setup:
    """The array, its band and where it looks. Angles are in radians."""

    positions: np.ndarray  # [antenna, 3] metres, in the frame of `towards`
    latitude: float
    field_of_view: float
    freqs: np.ndarray  # [freq] Hz, ascending, with all the windows side by side
    channel_width: float
    windows: int
    steps: int
    dump: float  # seconds
    hour_angle: float  # of the field, at the start
    declination: float
    tracks: bool = True  # whether the correlator stops the field's fringes. A drift scan does not.

    @property
    def channels(self) -> int:
        return len(self.freqs)

    @property
    def edges(self) -> np.ndarray:
        """[steps + 1]: when each dump starts and the last ends, in seconds."""
        return self.dump * np.arange(self.steps + 1)

    def in_field(self, east: float = 0.0, north: float = 0.0) -> np.ndarray:
        """[steps + 1, 3]: the direction of a source that far from the field's centre."""
        hour = self.hour_angle + EARTH_ROTATION * self.edges - east / np.cos(self.declination)
        return towards(hour, self.declination + north)

    def baselines(self, pairs: np.ndarray) -> np.ndarray:
        """[baseline, 3] metres, from the second antenna of each of `pairs` [baseline, 2] to the first."""
        return self.positions[pairs[:, 0]] - self.positions[pairs[:, 1]]

    def uvw(self, pairs: np.ndarray) -> np.ndarray:
        """[baseline, steps, 3] metres, in the middle of each dump."""
        hour = self.hour_angle + EARTH_ROTATION * (self.edges[:-1] + self.dump / 2)
        east, north = towards(hour - np.pi / 2, 0.0), towards(hour, self.declination + np.pi / 2)
        axes = np.stack([east, north, towards(hour, self.declination)], -1)
        return np.einsum("bx,txa->bta", self.baselines(pairs), axes)


class Role(enum.Enum):
    CONTINUUM = enum.auto()
    LINE = enum.auto()
    INTERFERENCE = enum.auto()


@dataclasses.dataclass(frozen=True)
class Emitter:
    """A source in the sky, or a transmitter."""

    role: Role
    channels: slice  # the ones that it lights
    sigmas: np.ndarray  # [steps or 1, those channels], before fringe washing
    directions: np.ndarray  # [steps + 1, 3]
    coherency: np.ndarray  # [2, 2], between the feeds
    response: np.ndarray | None = None  # [antenna, feed, steps]: the sidelobes' voltage gain; None in the main beam
    size: float = 0.0  # radians, the standard deviation of a Gaussian


@dataclasses.dataclass(frozen=True)
class Receivers:
    """What the antennas do to the signal."""

    bandpass: np.ndarray  # [antenna, feed, freq], complex voltage gains
    drift: np.ndarray  # [antenna, steps], likewise, of the sky alone: the atmosphere, and pointing
    noise: np.ndarray  # [freq], in sigmas
    blur: float = 0.0  # the share of each channel's noise that its neighbours get
    crosstalk: float = 0.0  # sigmas, on the shortest baselines
    saturation: float = 0.0  # how much each sigma of a line or a transmitter raises the noise
    weather: np.ndarray | None = None  # [steps]: how the noise varies, with no harm done
    on_source: np.ndarray | None = None  # [antenna, steps]: the voltage gain of dishes that are still slewing


@dataclasses.dataclass(frozen=True)
class Scan:
    setup: Setup
    receivers: Receivers
    emitters: tuple[Emitter, ...]


class Visibilities(NamedTuple):
    data: np.ndarray  # complex64 [baseline, pol, time, freq], as recorded
    error: np.ndarray  # of the same shape, in sigmas and without the gains: interference, and sky lost in slewing
    noise: np.ndarray  # [time, freq]: the noise, over what it would be with no interference
    lines: np.ndarray  # [baseline, freq]: the spectral lines' amplitude, in sigmas


def observe(scan: Scan, pairs: np.ndarray, pols: int, rng: Random, steps: slice = slice(None)) -> Visibilities:
    """The cross-correlations `pairs` [baseline, 2] during `steps`. `rng` gives only the noise and the crosstalk."""
    setup, receivers = scan.setup, scan.receivers
    dumps = np.arange(setup.steps)[steps]
    first, second = pairs.T
    feeds = np.array(PRODUCTS[pols]).T

    def products(voltages: np.ndarray) -> np.ndarray:
        """[baseline, pol, n] from [antenna, feed, n]."""
        return (voltages[first][:, feeds[0]] * voltages[second][:, feeds[1]].conj()).astype(np.complex64)

    shape = (len(pairs), pols, len(dumps), setup.channels)
    sky, error = np.zeros((2, *shape), np.complex64)
    lines = np.zeros((len(pairs), setup.channels), np.float32)
    heating = {role: np.zeros(shape[2:], np.float32) for role in Role}
    for emitter in scan.emitters:
        sigmas = (emitter.sigmas if len(emitter.sigmas) == 1 else emitter.sigmas[dumps]).astype(np.float32)
        seen = sigmas * _fringes(setup, emitter, pairs, dumps)
        weights = emitter.coherency[*feeds].astype(np.complex64)[:, None]
        if emitter.response is not None:
            weights = weights * products(emitter.response[..., dumps])
        total = error if emitter.role is Role.INTERFERENCE else sky
        total[..., emitter.channels] += weights[..., None] * seen[:, None]
        heating[emitter.role][:, emitter.channels] += receivers.saturation * sigmas.clip(0)
        if emitter.role is Role.LINE:
            lines[:, emitter.channels] += np.abs(seen).mean(1)

    sky *= (receivers.drift[first] * receivers.drift[second].conj()).astype(np.complex64)[:, None, dumps, None]
    if (on_source := receivers.on_source) is not None:
        error += sky * (on_source[first] * on_source[second] - 1).astype(np.float32)[:, None, dumps, None]
    usual_noise = receivers.noise.astype(np.float32) + heating[Role.LINE]
    noise = usual_noise + heating[Role.INTERFERENCE]
    data = _blurred(complex_normal(rng, shape), receivers.blur) * noise
    if receivers.weather is not None:
        data *= receivers.weather[dumps, None].astype(np.float32)
    data += sky
    data += error
    if receivers.crosstalk:
        data += _crosstalk(scan, pairs, pols, rng)
    data *= products(receivers.bandpass)[:, :, None]
    return Visibilities(data, error / usual_noise, noise / usual_noise, lines)


def _fringes(setup: Setup, emitter: Emitter, pairs: np.ndarray, dumps: np.ndarray) -> np.ndarray:
    """complex64 [baseline, time, the emitter's channels]: its visibility, averaged over each dump and channel."""
    baselines, freqs = setup.baselines(pairs), setup.freqs[emitter.channels]
    directions = emitter.directions - setup.in_field() if setup.tracks else emitter.directions
    at_edges = baselines @ directions.T / LIGHT
    start, end = at_edges[:, dumps, None], at_edges[:, dumps + 1, None]
    delay = (start + end) / 2
    washing = np.sinc((end - start).astype(np.float32) * freqs.astype(np.float32))
    washing *= np.sinc(delay * setup.channel_width).astype(np.float32)
    if emitter.size:
        wavelengths = np.linalg.norm(baselines, axis=1)[:, None, None] * freqs / LIGHT
        washing *= np.exp(-2 * np.square(np.pi * emitter.size * wavelengths)).astype(np.float32)
    turns = delay * freqs
    angle = (turns - np.rint(turns)).astype(np.float32) * np.float32(2 * np.pi)
    return np.stack([washing * np.cos(angle), washing * np.sin(angle)], -1).view(np.complex64)[..., 0]


def _blurred(noise: np.ndarray, share: float) -> np.ndarray:
    if not share:
        return noise
    return (noise + share * (np.roll(noise, 1, -1) + np.roll(noise, -1, -1))) / (1 + 2 * share**2) ** 0.5


def _crosstalk(scan: Scan, pairs: np.ndarray, pols: int, rng: Random) -> np.ndarray:
    """[baseline, pol, 1, freq]: neighbours pick up each other's noise, steadily, through a few reflections."""
    reflections, longest_delay = 4, 0.12  # turns a channel
    lengths = np.linalg.norm(scan.setup.baselines(pairs), axis=1)
    strength = scan.receivers.crosstalk * (lengths.min() / lengths)[:, None, None]
    delays = rng.uniform(-longest_delay, longest_delay, (len(pairs), reflections, 1)) * rng.random()
    waves = np.exp(2j * np.pi * delays * np.arange(scan.setup.channels))
    return (strength * complex_normal(rng, (len(pairs), pols, reflections)) @ waves / reflections)[:, :, None]
