"""A whole observation of a preset: scan after scan on one field, a few rows at a time."""

import dataclasses
import enum
import itertools
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from rfijax.simulate.observatory import telescope, transmitters
from rfijax.simulate.observatory.draws import Random, complex_normal, curves, flat_top
from rfijax.simulate.observatory.presets import PRESETS, Preset
from rfijax.simulate.observatory.scan import EARTH_ROTATION, LIGHT, PRODUCTS, Receivers, Role, Scan, Setup, observe

SCAN_STEPS = 128  # a longer observation has several scans, so that no array grows with its length
BLOCK_SAMPLES = 2**19
LATITUDE, DECLINATION, FIRST_HOUR_ANGLE = -0.55, -0.75, -0.4  # radians

_LEAST_EXPOSURE = 0.4  # of a dump, in a row that lost some of it


class _Stream(enum.IntEnum):
    """Each has random numbers of its own, so that leaving one out changes no other."""

    ARRAY = 0
    RECEIVERS = 1
    SKY = 2
    TRANSMITTERS = 3
    NOISE = 4


class Rows(NamedTuple):
    """Some baselines during one dump. The arrays of samples are [baseline, pol, freq], with all the windows."""

    scan: int  # from 0
    step: int  # from the first scan's start
    pairs: np.ndarray  # [baseline, 2]
    uvw: np.ndarray  # [baseline, 3], metres
    exposure: np.ndarray  # [baseline], as a share of the dump
    data: np.ndarray  # as recorded
    gains: np.ndarray  # `data` over these is calibrated, in sigmas
    interference: np.ndarray  # calibrated


@dataclasses.dataclass(frozen=True, kw_only=True)
class Track:
    """Every cross-correlation of the preset `scene`, with `channels` in each of its windows."""

    scene: str
    antennas: int
    times: int
    channels: int
    polarisations: int
    seed: int = 0

    @property
    def preset(self) -> Preset:
        return PRESETS[self.scene]

    def setup(self, number: int = 0) -> Setup:
        """That of scan `number`, from 0."""
        preset = self.preset
        low, high = 1e6 * np.array(preset.band)
        count = preset.windows * self.channels
        width = (high - low) / count
        return Setup(
            positions=telescope.layout(self._rng(_Stream.ARRAY), self.antennas, LATITUDE, *preset.radii),
            latitude=LATITUDE,
            field_of_view=LIGHT / ((low + high) / 2) / preset.diameter,
            freqs=low + width * (np.arange(count) + 0.5),
            channel_width=width,
            windows=preset.windows,
            steps=min(SCAN_STEPS, self.times - number * SCAN_STEPS),
            dump=preset.dump,
            hour_angle=FIRST_HOUR_ANGLE + EARTH_ROTATION * preset.dump * SCAN_STEPS * number,
            declination=DECLINATION,
        )

    def scan(self, number: int = 0, roles: Collection[Role] = tuple(Role)) -> Scan:
        """With the emitters of those `roles`. Every scan has the same sky and receivers, and new transmitters."""
        setup, rng = self.setup(number), self._rng(_Stream.TRANSMITTERS, number)
        emitters = list(self.preset.sources(setup, self._rng(_Stream.SKY)))
        for sigmas, speed in self.preset.signals(setup, rng):
            emitter = transmitters.transmitter(setup, rng, np.atleast_2d(sigmas), speed)
            # A copy lets go of the channels that it does not light.
            emitters.append(dataclasses.replace(emitter, sigmas=emitter.sigmas.astype(np.float32)))
        chosen = tuple(emitter for emitter in emitters if emitter.role in roles)
        return Scan(setup, _receivers(setup, self._rng(_Stream.RECEIVERS)), chosen)

    def rows(self, roles: Collection[Role] = tuple(Role)) -> Iterator[Rows]:
        """In order of time. The noise is the same whichever `roles` are observed."""
        pairs = np.stack(np.triu_indices(self.antennas, 1), 1)
        size = max(BLOCK_SAMPLES // (self.preset.windows * self.channels * self.polarisations), 1)
        for number in range(math.ceil(self.times / SCAN_STEPS)):
            scan = self.scan(number, roles)
            for dump, start in itertools.product(range(scan.setup.steps), range(0, len(pairs), size)):
                step = number * SCAN_STEPS + dump
                yield self._observed(scan, step, pairs[start : start + size], self._rng(_Stream.NOISE, step, start))

    def _observed(self, scan: Scan, step: int, pairs: np.ndarray, rng: Random) -> Rows:
        number, dump = divmod(step, SCAN_STEPS)
        seen = observe(scan, pairs, self.polarisations, rng, slice(dump, dump + 1))
        feeds = np.array(PRODUCTS[self.polarisations])
        first, second = (scan.receivers.bandpass[pairs[:, end, None], feeds[:, end]] for end in (0, 1))
        gains, data = first * second.conj(), seen.data[:, :, 0]

        is_short = rng.random(len(pairs)) < self.preset.short_rows
        exposure = np.where(is_short, rng.uniform(_LEAST_EXPOSURE, 1, len(pairs)), 1)
        added_noise = np.sqrt(1 / exposure[is_short] - 1)[:, None, None] * complex_normal(rng, data[is_short].shape)
        data[is_short] += gains[is_short] * added_noise
        uvw = scan.setup.uvw(pairs)[:, dump]
        return Rows(number, step, pairs, uvw, exposure, data, gains, seen.error[:, :, 0])

    def _rng(self, stream: _Stream, *place: int) -> Random:
        return np.random.default_rng([self.seed, stream, *place])


def _receivers(setup: Setup, rng: Random) -> Receivers:
    """Steady gains: windows with soft edges and levels of their own, and each feed's level, delay and ripple."""
    feeds, channels, window = (len(setup.positions), 2), setup.channels, setup.channels // setup.windows
    edges = flat_top((np.arange(window) + 0.5) / window - 0.5, 30) ** 3 + 0.02
    shared = np.outer(rng.uniform(0.7, 1.3, setup.windows), edges).ravel()
    shared *= np.exp(0.15 * curves(rng, (), channels, channels / 2))
    turns = rng.random((*feeds, 1)) + rng.normal(0, 3e-9, (*feeds, 1)) * setup.freqs
    log_gain = rng.normal(0, 0.12, (*feeds, 1)) + 0.015 * curves(rng, feeds, channels, channels / 25)
    bandpass = np.sqrt(shared) * np.exp(log_gain + 2j * np.pi * turns)
    return Receivers(bandpass.astype(np.complex64), np.ones((feeds[0], setup.steps)), np.ones(channels))
