"""Interference of many shapes. Most emitters are a time profile times a spectrum, so that all add in one product."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from rfijax.kernels.fusion import stored
from rfijax.simulate.scenes.dice import Dice, blurred, fraction, gaussian

EMITTERS = 48
_EACH = (EMITTERS, 1)

# How common each kind of emitter is, before a scene shifts the mix.
_KINDS = {
    "carrier": 2.0,
    "intermittent carrier": 3.0,
    "impulse": 1.6,
    "block": 2.0,
    "steady block": 0.2,
    "radar": 0.8,
    "bulge": 0.3,
    "blob": 1.0,
}
_CARRIER, _INTERMITTENT, _IMPULSE, _BLOCK, _STEADY_BLOCK, _RADAR, _BULGE, _BLOB = range(len(_KINDS))


class Interference(NamedTuple):
    in_time: jax.Array  # [emitter, time], strength included
    in_freq: jax.Array  # [emitter, freq]
    irregular: jax.Array  # [time, freq]: what is no such product; signed


def interference(dice: Dice, noise: jax.Array, boost: jax.Array, extent: jax.Array) -> Interference:
    """A scene's interference, `boost` times the usual. `noise` is uniform [2, time, freq], seen as far as `extent`."""
    _, times, channels = noise.shape
    # Most scenes are near the noise, where flaggers differ; some reach 1e5 sigmas.
    weakest = dice.log(0.4, 6) * jnp.maximum(dice.sometimes(0.12, 1, 300), 1)
    strongest = jnp.minimum(weakest * jnp.where(dice.chance(0.75), dice.log(1.5, 150), dice.log(100, 3e4)), 1e5)
    faint = dice.chance(0.17)
    weakest, strongest = jnp.where(faint, 0.55, weakest), jnp.where(faint, dice.log(0.9, 2), strongest)
    present = boost * dice.chance(0.92)

    kind = jax.nn.one_hot(_kinds(dice), len(_KINDS), dtype=bool)
    kinds = [kind[:, i, None] for i in range(len(_KINDS))]
    count = jnp.where(dice.chance(0.25), dice.log(1, EMITTERS), dice.uniform(6, EMITTERS))
    count *= jnp.clip(jnp.sqrt(extent.prod() / 256**2) * 1.3, 0.2, 1)
    active = present * (jnp.arange(EMITTERS)[:, None] < count)
    strength = active * dice.log(weakest, strongest, _EACH)
    # What is small and faint cannot be found, and would only teach the network to guess.
    strength *= jnp.where(
        kinds[_INTERMITTENT] | kinds[_RADAR] | kinds[_BLOB] | kinds[_STEADY_BLOCK], 1 + 1.2 / strength.clip(0.1), 1
    )

    strength *= jnp.where(kinds[_STEADY_BLOCK], 2, 1)

    bulk = dice.uniform(0.1, 0.9) ** 2  # how much of the plane one block may take
    in_time = _time_profiles(dice, kinds, bulk, extent[0], times)
    in_freq = _spectra(dice, kinds, bulk, extent[1], channels)
    leak = dice.sometimes(0.3, 0.002, 0.3)
    in_time, in_freq = blurred(in_time, leak * dice.chance(0.5), 1), blurred(blurred(in_freq, leak, 1), leak / 8, 1)

    irregular = _spikes(dice, noise[0], jnp.maximum(strongest, 8)) + _tracks(
        dice, weakest, strongest, extent, noise.shape[1:]
    )
    irregular = blurred(irregular, leak * dice.chance(0.5), 1) + ~faint * _swarm(dice, noise[1])
    return Interference(strength * in_time, in_freq, stored(present * irregular))


def _kinds(dice: Dice) -> jax.Array:
    weights = jnp.cumsum(jnp.array(list(_KINDS.values())) * dice.log(0.1, 3, len(_KINDS)))
    return (dice.uniform(0, weights[-1], _EACH) > weights[:-1]).sum(1)


def _time_profiles(dice: Dice, kinds: list[jax.Array], bulk: jax.Array, extent: jax.Array, size: int) -> jax.Array:
    longest = jnp.select([kinds[_IMPULSE], kinds[_INTERMITTENT]], [5.0, 0.9 * extent], (0.2 + bulk) * extent)
    once = dice.box(dice.log(1, jnp.maximum(longest, 2), _EACH), extent, size)
    period = dice.log(3, 150, _EACH)
    duty = jnp.where(kinds[_RADAR], dice.log(0.005, 0.2, _EACH), dice.uniform(0.1, 0.8, _EACH))
    pulsed = dice.square_wave(jnp.where(dice.chance(0.5, _EACH), period.round(), period), duty, size)
    keyed = dice.smooth(dice.log(4, 200, _EACH), size) > dice.uniform(-1, 1.8, _EACH)
    random = dice.chance(dice.log(0.01, 0.6, _EACH), (EMITTERS, size))
    passing = dice.bell(jnp.where(kinds[_IMPULSE], dice.log(0.3, 2, _EACH), dice.log(0.5, 25, _EACH)), extent, size)

    style = dice.uniform(shape=_EACH)
    switched = jnp.select([style < 0.65, style < 0.78, style < 0.92], [once, pulsed, keyed], random)
    profile = jnp.select(
        [
            kinds[_CARRIER] | kinds[_STEADY_BLOCK],
            kinds[_INTERMITTENT] | (kinds[_BLOCK] & (style < 0.85) & dice.chance(0.4, _EACH)),
            kinds[_RADAR],
            kinds[_BLOB] | (kinds[_IMPULSE] & (style < 0.2)),
        ],
        [jnp.ones(size), switched, jnp.where(style < 0.7, pulsed, random & keyed), passing],
        once,
    )
    flicker = dice.sometimes(0.5, 0.02, 0.6, _EACH) * dice.uniform(-1.7, 1.7, (EMITTERS, size))
    fading = dice.sometimes(0.35, 0.05, 1, _EACH) * dice.smooth(dice.log(10, 300, _EACH), size)
    return profile * jnp.exp(flicker + fading)


def _spectra(dice: Dice, kinds: list[jax.Array], bulk: jax.Array, extent: jax.Array, size: int) -> jax.Array:
    steady, style = kinds[_CARRIER] | kinds[_STEADY_BLOCK], dice.uniform(shape=_EACH)
    width = jnp.select(
        [kinds[_IMPULSE], kinds[_BLOCK], kinds[_STEADY_BLOCK], kinds[_RADAR]],
        [
            dice.log(0.15, 4, _EACH) * extent,
            dice.log(2, jnp.maximum((0.15 + bulk) * extent, 3), _EACH),
            dice.log(4, jnp.clip(0.35 * extent, 5, 160), _EACH),
            dice.log(1, jnp.maximum(extent * jnp.where(style < 0.25, 0.5, 0.04), 6), _EACH),
        ],
        dice.log(1, jnp.where(style < 0.4, 2, 7), _EACH),
    )
    sharp = dice.box(jnp.where(steady, jnp.minimum(width, extent / 3), width), extent, size)
    # A steady, smooth and broad bump is a spectral line or the bandpass, so a steady emitter's bell is narrow.
    soft = dice.bell(
        jnp.select(
            [kinds[_BULGE], steady], [dice.log(2, 40, _EACH), dice.log(0.3, 0.8, _EACH)], dice.log(0.3, 2, _EACH)
        ),
        extent,
        size,
    )
    narrow = kinds[_CARRIER] | kinds[_INTERMITTENT] | kinds[_RADAR]
    spectrum = jnp.where(kinds[_BULGE] | kinds[_BLOB] | (narrow & (style > 0.8)), soft, sharp)
    comb = dice.square_wave(dice.log(jnp.where(steady, 12, 6), 100, _EACH), 0, size)
    spectrum = jnp.where(dice.chance(0.02, _EACH) & ~kinds[_BULGE], comb * jnp.where(narrow, 1, spectrum), spectrum)
    ragged = dice.sometimes(0.3, 0.05, 0.7, _EACH) * ~kinds[_BULGE] * dice.uniform(-1.7, 1.7, (EMITTERS, size))
    tilted = dice.sometimes(0.35, 0.05, 0.8, _EACH) * dice.smooth(dice.log(10, 400, _EACH), size)
    return spectrum * jnp.exp(ragged + tilted)


def _events(noise: jax.Array, rate: jax.Array, weakest: jax.Array, strongest: jax.Array) -> jax.Array:
    """Single samples at that `rate`, log-uniform in strength."""
    return jnp.where(noise < rate, weakest * jnp.exp(jnp.minimum(noise / rate, 1) * jnp.log(strongest / weakest)), 0)


def _spikes(dice: Dice, noise: jax.Array, strongest: jax.Array) -> jax.Array:
    channels = noise.shape[1]
    clustering = jnp.exp(dice.sometimes(0.3, 0.5, 3) * (dice.smooth(dice.log(5, 200), channels) - 0.5))
    return _events(noise, jnp.minimum(dice.sometimes(0.6, 1e-4, 1e-2) * clustering, 0.3), dice.log(4, 8), strongest)


def _swarm(dice: Dice, noise: jax.Array) -> jax.Array:
    """Many short narrow bursts, as from aircraft: they fill some channels, and their wings fade into the noise."""
    times, channels = noise.shape
    busy = dice.uniform(0.3, 1.5) * dice.smooth(dice.log(10, 200), channels) + dice.uniform(0, 1.2) * dice.normal(
        channels
    )
    width = dice.log(0.7, 6)
    rate = jnp.minimum(dice.sometimes(0.13, 0.003, 0.08) * jnp.exp(busy), 0.5) / width
    events = _events(noise, rate, dice.log(0.7, 4), jnp.clip(dice.log(30, 3e4) * jnp.exp(busy), 10, 1e5))
    lags = jnp.arange(times)[:, None] - jnp.arange(times)
    shape = jnp.where(dice.chance(0.7), gaussian(lags / width) * (jnp.abs(lags) < 7 * width), jnp.abs(lags) < width)
    bursts = shape @ events
    # A phase-switched receiver records some of it with the opposite sign.
    flipped = fraction(noise * 4096) < dice.chance(0.4) * jnp.minimum(rate * dice.log(1, 8), 0.4)
    return jnp.where(flipped, -1, 1) * blurred(bursts, dice.sometimes(0.7, 0.003, 0.3), 1)


def _tracks(
    dice: Dice, weakest: jax.Array, strongest: jax.Array, extent: jax.Array, shape: tuple[int, ...]
) -> jax.Array:
    """Tones that drift or wobble. They cross fewer channels in a step than a dispersed pulse does."""
    times, channels = shape
    plane = jnp.zeros(shape)
    for chance in (0.5, 0.2):
        drift = dice.sign() * jnp.where(dice.chance(0.7), dice.uniform(0, 0.4), dice.log(0.01, 0.8))
        wobble = dice.sometimes(0.25, 0.5, 10) * dice.smooth(dice.log(80, 600), times)
        centre = (dice.uniform(0, extent[1]) + drift * jnp.arange(times) + wobble) % extent[1]
        offset = jnp.arange(channels) - stored(centre)[:, None]
        tone = jnp.where(
            dice.chance(0.7),
            jnp.abs(offset) < jnp.maximum(dice.log(0.2, 1.5), 0.5),
            gaussian(offset / dice.log(0.35, 1)),
        )
        lasting = dice.chance(0.6) | dice.box(dice.log(0.1, 1, 1) * extent[0], extent[0], times)
        plane += stored(dice.chance(chance) * (1.5 + dice.log(weakest, strongest)) * lasting)[:, None] * tone
    return plane
