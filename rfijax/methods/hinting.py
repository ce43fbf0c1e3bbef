"""Turns a block's context into the hints that `lite` reads."""

import numpy as np

from rfijax import frequencies
from rfijax.methods.context import Context
from rfijax.models.lite import hints

_LIGHT = 299_792.458  # km/s
_DISPERSION = 4.148808e15  # s Hz² for each pc / cm³
_NEAR = 300.0  # km/s from a rest frequency, which covers the Milky Way
_RESOLVED = 50.0  # km/s. With wider channels, nobody is observing a maser that the file does not name.
# MHz: hydroxyl, methanol, water and silicon monoxide. The Milky Way's hydrogen has a protection of its own.
_MASERS = (1612.231, 1665.402, 1667.359, 1720.530, 6035.092, 6668.519, 12178.597, 22235.080, 42820.570, 43122.090)
# MHz: ORBCOMM; telephone masts; GPS L5, L2 and L3; Inmarsat, GPS L1, GLONASS and Iridium; more masts; satellite radio.
_TRANSMITTERS = (
    *((137, 138), (791, 821), (925, 960)),
    *((1166, 1187), (1217, 1238), (1379, 1383), (1525, 1627)),
    *((1805, 1880), (2110, 2170), (2320, 2345)),
)


def hinted(context: Context, channels: int) -> np.ndarray:
    """The planes of `hints.planes` for data of that many `channels`, with frequency ascending."""
    keep = context.keep
    given = hints.Hints(
        lines="lines" in keep,
        pulses="pulses" in keep,
        bursts="bursts" in keep,
        transits="transits" in keep and (context.keep_was_asked or context.kind != "array"),
        seconds=_spacing(context.times),
    )
    if context.freqs is not None:
        freqs = np.where(np.isfinite(context.freqs) & (context.freqs > 0), context.freqs, np.nan)
        with np.errstate(all="ignore"):
            share = _spacing(freqs) / freqs
            sweep = 2 * _DISPERSION * hints.TYPICAL_DM * share / freqs**2 / given.seconds
        near_line = _near_lines(context, freqs, _LIGHT * share)
        transmitters = frequencies.touched(freqs, [(low * 1e6, high * 1e6) for low, high in _TRANSMITTERS]).channels
        given = given._replace(
            speed=_LIGHT * share, sweep=sweep, near_line=near_line, near_transmitter=transmitters & ~near_line
        )
    return hints.planes(given, channels, np)


def widened(planes: np.ndarray, channels: int) -> np.ndarray:
    """What `hinted` gave, for data that has been padded to that many `channels`."""
    return np.pad(planes, ((0, 0), (0, channels - planes.shape[1])), "edge")


def _spacing(values: np.ndarray | None) -> float:
    """The usual step between neighbours, or NaN."""
    steps = np.abs(np.diff(np.zeros(1) if values is None else values))
    steps = steps[steps > 0]
    return float(np.median(steps)) if len(steps) else np.nan


def _near_lines(context: Context, freqs: np.ndarray, speed: np.ndarray) -> np.ndarray:
    """bool [freq]: where a line of the sky is expected."""

    def around(rest_freqs: np.ndarray) -> np.ndarray:
        reach = _NEAR / _LIGHT
        return frequencies.touched(freqs, [(rest * (1 - reach), rest * (1 + reach)) for rest in rest_freqs]).channels

    protected = np.zeros(len(freqs), bool) if context.protected is None else context.protected
    if "lines" not in context.keep:
        return protected
    near = protected | around(np.array(context.rest_freqs)) | (around(1e6 * np.array(_MASERS)) & (speed < _RESOLVED))
    return near if context.findings is None else near | context.findings.lines
