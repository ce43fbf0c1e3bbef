"""The sky that an observer may keep or not: lines, transits, dispersed pulses and bursts. Each is [time, freq]."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from rfijax.kernels.fusion import stored
from rfijax.models.lite.hints import TYPICAL_DM
from rfijax.simulate.scenes.dice import Dice, blurred, gaussian, plateau
from rfijax.simulate.scenes.setting import Setting, lies_in

_MASERS, _TRANSITS, _PATCHES, _LANES, _TEXTURES = 5, 6, 8, 3, 6
_PLAIN = 5.0  # sigmas. Sky that is not kept is at least so bright, or the network would learn to guess.


class Signals(NamedTuple):
    kept: jax.Array
    unwanted: jax.Array  # it counts as interference
    burst: jax.Array  # the part of both that is a burst
    graininess: jax.Array  # the share by which that flickers from sample to sample


def signals(dice: Dice, setting: Setting, extent: jax.Array, grain: jax.Array) -> Signals:
    """All the kinds. Each is common where it is kept, and rare elsewhere. `grain` is white noise [time, freq]."""
    shape = grain.shape[0], grain.shape[1]
    graininess = dice.sometimes(0.6 * setting.bursts, 0.02, 0.22)
    grain = blurred(blurred(grain, dice.uniform(0, 0.8), 0), dice.uniform(0, 0.7), 1)
    burst = stored(_burst(dice, setting, extent, shape) * jnp.exp(graininess * grain))
    pulses = stored(_pulses(dice, setting, extent, shape) + setting.searching * _pulses(dice, setting, extent, shape))
    kinds = (
        (_lines(dice, setting, extent, shape), setting.lines),
        (_masers(dice, setting, extent, shape) + _passing_lines(dice, setting, extent, shape), jnp.array(True)),
        (_transits(dice, setting, extent, shape), setting.transits | setting.bursts),
        (pulses, setting.pulses | setting.bursts),
        (burst, setting.bursts),
    )
    kept, unwanted = (sum(jnp.where(keep == wanted, plane, 0) for plane, keep in kinds) for wanted in (True, False))
    return Signals(stored(jnp.asarray(kept)), stored(jnp.asarray(unwanted)), burst, graininess)


def _galaxy(dice: Dice, width: jax.Array, extent: jax.Array, channels: int) -> jax.Array:
    """[freq]: a line with two horns, `width` channels either side of its centre."""
    x = (jnp.arange(channels) - dice.uniform(0, extent)) / width
    horns = 1 + dice.uniform(0, 2) * x**2 + dice.uniform(-0.3, 0.3) * x
    return horns * jnp.exp(-(jnp.minimum(jnp.abs(x), 3) ** dice.uniform(4, 10)))


def _lines(dice: Dice, setting: Setting, extent: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """A steady line and a steady galaxy. If lines are not kept, only what no bandpass resembles."""
    times, channels = shape
    width = dice.log(1.3, jnp.where(setting.lines, 30, 4), 1)
    spectrum = dice.bell(width, extent[1], channels)
    chance = jnp.where(setting.lines, jnp.where(width * setting.seen_speed < 500, 0.22, 0.08), 0.06)
    brightest = jnp.where(width * setting.seen_speed < 60, 200, 25) * jnp.sqrt(width)
    strength = dice.sometimes(chance, jnp.where(setting.lines, 0.5, 2 * _PLAIN), brightest)
    line = strength * dice.sign(0.2 * setting.lines) * spectrum
    line *= jnp.where(setting.lines, ~lies_in(spectrum[None], setting.near_transmitter)[0] | (strength < 10), 1)
    line *= setting.lines | ~lies_in(spectrum[None], setting.near_line)[0]
    galaxy = _galaxy(dice, dice.log(6, 70), extent[1], channels)
    galaxy *= dice.sometimes(0.06 * setting.lines, 0.2, 8) * dice.sign(0.1)
    return jnp.broadcast_to(line + galaxy, (times, channels))


def _passing_lines(dice: Dice, setting: Setting, extent: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """A cloud and a galaxy that drift slowly through the beam. Only what is narrow in velocity can be bright."""
    times, channels = shape
    width = dice.log(2, 30, 1)
    spectrum = dice.bell(width, extent[1], channels)
    narrow = (width * setting.seen_speed < 65) & ~lies_in(spectrum[None], setting.near_transmitter)[0]
    cloud = dice.sometimes(jnp.where(narrow, 0.2, 0.05), 0.5, jnp.where(narrow, 200, 3)) * dice.sign(0.1) * spectrum
    width = dice.log(6, 70)
    galaxy = _galaxy(dice, width, extent[1], channels)
    galaxy *= dice.sometimes(0.13, 0.2, jnp.where(width * setting.seen_speed < 350, 6, 2.5))
    beams = dice.bell(dice.log(6, 120, (2, 1)), extent[0], times)
    return (setting.lines | setting.transits) * beams.T @ jnp.stack([cloud, galaxy])


def _masers(dice: Dice, setting: Setting, extent: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """Where a line is expected: components of any brightness, down to one channel, in emission or absorption."""
    times, channels = shape
    each = (_MASERS, 1)
    expected = setting.near_line & (jnp.arange(channels) < extent[1])
    centre = jnp.argmax(expected) + dice.uniform() * expected.sum()
    width = dice.log(0.3, 4) * dice.log(0.6, 2, each)
    centres = centre + dice.log(1.5, 12) * width * dice.normal(each)
    spectra = gaussian((jnp.arange(channels) - centres) / width)
    strength = dice.log(2, 5000) * dice.sometimes(dice.uniform(0.3, 1), 0.03, 1, each)
    strength = jnp.where(dice.chance(0.15, each), -strength.clip(max=30), strength)
    spectrum = dice.chance(0.8) * (strength * lies_in(spectra, expected) * spectra).sum(0)
    # A few rows may be different scans, and a long series wavers with the pointing.
    unsteady = dice.sometimes(0.6, 0.003, jnp.where(extent[0] < 8, 0.6, 0.04)) * dice.normal(times)
    unsteady += dice.sometimes(0.4, 0.02, 0.3) * dice.smooth(dice.log(40, 500), times)
    beam = dice.bell(dice.log(jnp.where(setting.transits, 1.2, 4), 80, 1), extent[0], times)
    return jnp.outer(jnp.where(dice.chance(0.25), beam, 1) * jnp.exp(unsteady), spectrum)


def _transits(dice: Dice, setting: Setting, extent: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """Continuum sources and clouds that cross the beam in as few as three dumps."""
    times, channels = shape
    each, kept = (_TRANSITS, 1), setting.transits | setting.bursts
    beam = dice.log(1.1, jnp.where(kept, 8, 3)) * dice.log(1, jnp.where(dice.chance(0.7), 1.01, 3), each)
    in_time = dice.bell(beam, extent[0], times)
    colour = jnp.exp(dice.sometimes(0.7, 0.02, 0.4, each) * dice.smooth(dice.log(60, 1500, each), channels))
    width = dice.log(jnp.where(setting.transits, 1.5, 4), 30, each)
    is_cloud = dice.chance(0.55, each) & ((width * setting.seen_speed < 300) | dice.chance(0.3, each))
    in_freq = jnp.where(is_cloud, dice.bell(width, extent[1], channels), colour)
    chance = jnp.select([setting.transits, setting.bursts, setting.searching], [0.9, 0.15, 0.0], 0.03)
    strength = dice.sometimes(dice.uniform(0.3, 1), jnp.where(kept, 1.5, _PLAIN), dice.log(30, 1500), each)
    strength *= kept | ~lies_in(in_freq, setting.near_line) | ~is_cloud
    return (dice.chance(chance) * (extent[0] > 6) * strength * in_time).T @ in_freq


def _pulses(dice: Dice, setting: Setting, extent: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """One pulse or a train, with the delay of cold plasma. If the frequencies are unknown, they may run either way."""
    times, channels = shape
    searching, hints = setting.searching, setting.hints
    centre = dice.uniform(0.1, 0.9) * extent[1]  # where it is brightest, and within the scene
    position = jnp.arange(channels) - centre
    direction = dice.sign(0.5 * jnp.isnan(hints.speed))
    spacing = dice.log(0.03, 0.6) / jnp.maximum(extent[1], 128)
    freq = jnp.maximum(1 + direction * position * spacing, 0.5)

    # In time steps. A channel's own width smears the pulse by about the time that it takes to cross it.
    measure = dice.log(jnp.where(dice.chance(0.75), 50, 3), 4000)
    is_timed = searching | ~jnp.isnan(hints.sweep)
    untimed = dice.log(0.02, jnp.where(dice.chance(0.75), 4, 60))
    slope = jnp.where(is_timed, jnp.minimum(setting.sweep * measure / TYPICAL_DM, 400), untimed)
    own = jnp.where(searching, (dice.log(5e-5, 8e-3) / setting.seconds).clip(0.35, 70), dice.log(0.4, 6))
    smear = jnp.where(searching, dice.uniform(0.22, 0.55), dice.uniform(0.55, 1.5) * jnp.where(slope > 1, 1, 0.6))
    width = jnp.hypot(own, smear * slope * freq**-3)
    delay = slope * (freq**-2 - 1) / (2 * spacing)

    lag = jnp.arange(times)[:, None] - stored(dice.uniform(0, extent[0]) + delay)
    period = jnp.hypot(own, smear * slope) * dice.log(8, 100)
    turn = dice.chance(0.3) * jnp.round(lag / period - 0.2)
    lag = (lag - period * turn) / stored(width)
    tail = dice.sometimes(0.5, 0.3, 6) * freq**-4  # scattering, in widths
    stretch = jnp.where(lag > 0, 1 + dice.chance(0.5) * tail, 1)
    profile = plateau(lag / stretch, dice.chance(0.3) * smear * slope / (own + smear * slope))
    profile = jnp.maximum(profile, (lag > 0) * jnp.exp(-jnp.clip(lag / (tail + 0.01), 0, 40)))
    profile *= 1 - dice.sometimes(0.6, 0.2, 1) * (turn * 0.618 % 1)  # no two pulses are alike

    band = jnp.maximum(dice.log(0.04, 0.6) * extent[1], 5)
    scintillation = dice.sometimes(0.55, 0.1, 1.3) * dice.smooth(dice.log(4, 200), channels)
    is_narrow = dice.chance(0.45)
    spectrum = jnp.where(is_narrow, gaussian(position / band), 1) * jnp.exp(scintillation)
    # With too little sweep to see, only a soft spectrum tells a pulse from an impulse, and only in a search.
    swept = slope * jnp.where(is_narrow, jnp.minimum(extent[1], 4 * band), extent[1])
    visible = ((swept > 3) | (searching & (is_narrow | (own > 3)))) & (extent[0] > 8)
    kept = setting.pulses | setting.bursts
    chance = jnp.select([searching, setting.pulses], [0.8, 0.33], 0.04)
    strength = dice.sometimes(chance, jnp.where(kept, 0.5, _PLAIN), jnp.where(dice.chance(0.6), 25, 2000))
    return stored(visible * strength * spectrum) * profile


def _burst(dice: Dice, setting: Setting, extent: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """The Sun, a flare star or a slow transient: soft patches and drifting lanes, under a texture of fine structure."""
    times, channels = shape
    each = (_PATCHES, 1)
    lag = jnp.arange(times) - dice.uniform(-0.1, 1.1, each) * extent[0]
    rise = dice.log(0.8, jnp.where(setting.bursts, 100, 15), each)
    fall = rise * dice.log(1, jnp.where(setting.bursts, 30, 2), each)
    in_time = gaussian(lag / jnp.where(lag < 0, rise, fall))
    width = dice.log(jnp.where(dice.chance(0.25, each), 2.5, 8), jnp.maximum(extent[1], 20), each)
    in_freq = plateau((jnp.arange(channels) - dice.uniform(0, extent[1], each)) / width, dice.uniform(0, 1, each) ** 2)
    patches = (dice.sometimes(dice.uniform(0.15, 1), 0.003, 1, each) * in_time).T @ in_freq

    # A shock's lanes, or a beam of electrons: from a channel in hundreds of steps to tens of channels in one.
    drift = dice.sign(0.7) * dice.log(0.005, jnp.where(dice.chance(0.5), 0.2, 10))
    middle = dice.uniform(0, extent[0])
    wander = dice.sometimes(0.6, 0.5, 6) * dice.smooth(dice.log(30, 300), times)
    centre = dice.uniform(0, extent[1]) + drift * (jnp.arange(times) - middle) + wander
    thickness = jnp.hypot(dice.log(1.3, jnp.where(dice.chance(0.5), 4, 20)), drift * dice.log(1, 6))
    across = (jnp.arange(channels) - stored(centre)[:, None]) / thickness
    each = (_LANES, 1)
    brightness = dice.sometimes(0.7, 0.1, 1, each).at[0].set(1)
    brightness *= jnp.exp(dice.uniform(0, 0.8) * dice.smooth(dice.log(15, 200, each), times))
    places = jnp.cumsum(dice.uniform(2.5, 7, _LANES).at[0].set(0))
    lanes = sum(own[:, None] * gaussian(across - place) for own, place in zip(stored(brightness), places, strict=True))
    lanes += dice.sometimes(0.6, 0.01, 0.2) * gaussian((across - places[1]) / 5)  # the glow around them
    lasting = dice.sometimes(0.75, 0.03, 1) * gaussian((jnp.arange(times) - middle) / dice.log(15, 500))

    each = (_TEXTURES, 1)
    pulsations = dice.smooth(dice.log(3, 60) * dice.log(1, 6, each), times)
    texture = pulsations.T @ dice.smooth(dice.log(10, 200) * dice.log(1, 4, each), channels)
    # The antenna's response, and steps where the receiver changes band.
    response = dice.sometimes(0.7, 0.03, 0.4) * dice.smooth(dice.log(4, 40), channels)
    response += dice.sometimes(0.7 * setting.solar, 0.02, 0.2) * dice.normal(channels)
    response += dice.sometimes(0.3 * setting.solar, 0.2, 2.5) * dice.box(
        dice.log(0.2, 1, 1) * extent[1], extent[1], channels
    )
    texture = jnp.exp(dice.sometimes(0.85, 0.02, 0.55) * texture + stored(response))
    chance = jnp.select([setting.bursts, setting.searching], [0.88, 0.0], 0.025)
    strength = dice.sometimes(chance, jnp.where(setting.bursts, 3, 50), jnp.where(setting.solar, 2e4, 1000))
    return strength * (patches + lasting[:, None] * lanes) * texture
