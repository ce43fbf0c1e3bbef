"""Interference of many shapes. Most emitters are a time profile times a spectrum, so that all add in one product."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from rfijax.kernels.fusion import stored
from rfijax.simulate.scenes.dice import Dice, blurred, fraction, gaussian, plateau
from rfijax.simulate.scenes.setting import Setting, lies_in

EMITTERS = 48
_EACH = (EMITTERS, 1)
BANDS = 3  # emitters that come after those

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
    turning: jax.Array  # bool [emitter, 1]: in a visibility, only its fast phase tells it from the sky
    irregular: jax.Array  # [time, freq]: what is no such product; signed


def interference(dice: Dice, setting: Setting, noise: jax.Array, boost: jax.Array, extent: jax.Array) -> Interference:
    """A scene's interference, `boost` times the usual. `noise` is uniform [2, time, freq], seen as far as `extent`."""
    _, times, channels = noise.shape
    # Most scenes are near the noise, where flaggers differ; some reach 1e5 sigmas.
    weakest = dice.log(0.4, 6) * jnp.maximum(dice.sometimes(0.12, 1, 300), 1)
    strongest = jnp.minimum(weakest * jnp.where(dice.chance(0.75), dice.log(1.5, 150), dice.log(100, 3e4)), 1e5)
    faint = dice.chance(0.17)
    weakest, strongest = jnp.where(faint, 0.55, weakest), jnp.where(faint, dice.log(0.9, 2), strongest)
    present = boost * dice.chance(0.92)

    kind = jax.nn.one_hot(_kinds(dice, setting), len(_KINDS), dtype=bool)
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
    in_time, varies = _time_profiles(dice, setting, kinds, bulk, extent[0], times)
    in_freq = _spectra(dice, setting, kinds, bulk, extent[1], channels)
    # What cannot be told from the sky that is kept is left out: the doubt goes to the sky.
    strength *= ~(kinds[_BULGE] & (setting.bursts | setting.searching))
    steady = (kinds[_CARRIER] | kinds[_STEADY_BLOCK]) & ((varies < 0.2) | (varies * strength < 2) | (extent[0] < 8))
    in_freq *= ~(steady & setting.near_line)
    leak = dice.sometimes(0.3, 0.002, 0.3)
    in_time, in_freq = blurred(in_time, leak * dice.chance(0.5), 1), blurred(blurred(in_freq, leak, 1), leak / 8, 1)

    irregular = _spikes(dice, noise[0], jnp.maximum(strongest, 8)) + _tracks(
        dice, setting, weakest, strongest, extent, noise.shape[1:]
    )
    irregular = blurred(irregular, leak * dice.chance(0.5), 1) + ~faint * _swarm(dice, noise[1])
    band_times, band_spectra, turning = _bands(dice, setting, extent, (times, channels))
    return Interference(
        jnp.concatenate([strength * in_time, boost * band_times]),
        jnp.concatenate([in_freq, band_spectra]),
        jnp.pad(turning, ((EMITTERS, 0), (0, 0))),
        stored(present * irregular),
    )


def _bands(
    dice: Dice, setting: Setting, extent: jax.Array, shape: tuple[int, int]
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Satellites and radio links: soft-edged bands that rise and fade. Gives what `Interference` has for each."""
    times, channels = shape
    each = (BANDS, 1)
    width, centre = dice.log(1, jnp.clip(extent[1] / 7, 1.5, 90), each), dice.uniform(0, extent[1], each)
    # One link may come by several paths, each with a ragged spectrum and a fading of its own.
    echoes = dice.chance(0.35)
    width, centre = jnp.where(echoes, width[0], width), jnp.where(echoes, centre[0], centre)
    offset = (jnp.arange(channels) - centre) / width
    spectrum = plateau(offset, dice.uniform(-0.7, 1.3, each).clip(0, 1))
    spectrum += dice.sometimes(0.25, 0.01, 0.1, each) * gaussian((jnp.abs(offset) - 3.5) / 0.6)  # side lobes
    ragged = jnp.where(echoes, dice.uniform(0.2, 0.7), dice.sometimes(0.4, 0.05, 0.5, each))
    spectrum *= jnp.exp(ragged * dice.smooth(dice.log(3, jnp.where(echoes, 12, 60), each), channels))

    passing = dice.bell(dice.log(2, jnp.maximum(extent[0] / 2.5, 3), each), extent[0], times)
    swell = dice.uniform(0.4, 2, each) * dice.smooth(jnp.maximum(dice.log(0.25, 2, each) * extent[0], 10), times)
    fading = jnp.exp(swell - jnp.where(jnp.arange(times) < extent[0], swell, -jnp.inf).max(1, keepdims=True))
    passes, turning = dice.chance(0.5, each) & ~setting.searching, setting.coherent & dice.chance(0.8, each)
    steady = turning & dice.chance(0.2, each)
    profile = jnp.where(steady, 1, jnp.where(passes, passing, jnp.minimum(fading, 1)))

    known = lies_in(spectrum, setting.near_transmitter)
    like_a_line = (setting.lines | setting.transits) & (width * setting.seen_speed < 90) & ~known
    like_a_line |= lies_in(spectrum, setting.near_line)
    like_sky = setting.bursts | (like_a_line & (passes | steady | (width > 2.5) & dice.chance(0.7, each)))
    like_sky |= setting.transits & passes & (passing.sum(1, keepdims=True) < 15) & (width * setting.seen_speed < 300)
    present = dice.chance(jnp.where(setting.fringing, 0.25, 0.4)) & ~like_sky
    present &= dice.chance(jnp.where(known | echoes, 0.9, 0.55), each)
    present &= (extent[0] >= 12) | (turning & (extent[0] >= 4))
    strength = dice.log(jnp.where(width > 12, 10, 5), jnp.where(dice.chance(0.7), 100, 3000), each)
    strength = jnp.where(echoes, strength[0] / 2, strength)
    return present * strength * profile, spectrum, turning


def _kinds(dice: Dice, setting: Setting) -> jax.Array:
    weights = jnp.array(list(_KINDS.values())) * dice.log(0.1, 3, len(_KINDS))
    # A solar spectrograph's channels lie so far apart that few transmitters fill several.
    is_block = jnp.isin(jnp.arange(len(_KINDS)), jnp.array([_BLOCK, _STEADY_BLOCK]))
    weights = jnp.cumsum(jnp.where(setting.solar & is_block, 0.3, 1) * weights)
    return (dice.uniform(0, weights[-1], _EACH) > weights[:-1]).sum(1)


def _time_profiles(
    dice: Dice, setting: Setting, kinds: list[jax.Array], bulk: jax.Array, extent: jax.Array, size: int
) -> tuple[jax.Array, jax.Array]:
    """[emitter, time], and by what share [emitter, 1] each varies while it is on."""
    longest = jnp.select([kinds[_IMPULSE], kinds[_INTERMITTENT]], [5.0, 0.9 * extent], (0.2 + bulk) * extent)
    once = dice.box(dice.log(1, jnp.maximum(longest, 2), _EACH), extent, size)
    period = dice.log(3, 150, _EACH)
    duty = jnp.where(kinds[_RADAR], dice.log(0.005, 0.2, _EACH), dice.uniform(0.1, 0.8, _EACH))
    pulsed = dice.square_wave(jnp.where(dice.chance(0.5, _EACH), period.round(), period), duty, size)
    keyed = dice.smooth(dice.log(4, 200, _EACH), size) > dice.uniform(-1, 1.8, _EACH)
    random = dice.chance(dice.log(0.01, 0.6, _EACH), (EMITTERS, size))
    impulse = dice.log(0.3, jnp.where(setting.bursts | setting.transits, 0.55, 2), _EACH)
    passing = dice.bell(jnp.where(kinds[_IMPULSE], impulse, dice.log(0.5, 25, _EACH)), extent, size)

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
    flicker = dice.sometimes(0.5, 0.02, 0.6, _EACH)
    fading = dice.sometimes(0.35, 0.05, 1, _EACH) * dice.smooth(dice.log(10, 300, _EACH), size)
    return profile * jnp.exp(flicker * dice.uniform(-1.7, 1.7, (EMITTERS, size)) + fading), flicker


def _spectra(
    dice: Dice, setting: Setting, kinds: list[jax.Array], bulk: jax.Array, extent: jax.Array, size: int
) -> jax.Array:
    steady, style = kinds[_CARRIER] | kinds[_STEADY_BLOCK], dice.uniform(shape=_EACH)
    width = jnp.select(
        [kinds[_IMPULSE], kinds[_BLOCK], kinds[_STEADY_BLOCK], kinds[_RADAR]],
        [
            dice.log(0.15, 4, _EACH) * extent,
            dice.log(2, jnp.maximum((0.15 + bulk) * extent, 3), _EACH),
            dice.log(4, jnp.clip(0.35 * extent, 5, 160), _EACH),
            dice.log(1, jnp.maximum(extent * jnp.where(style < 0.25, 0.5, 0.04), 6), _EACH),
        ],
        dice.log(1, jnp.where(style < jnp.where(setting.solar, 0.7, 0.4), 2, 7), _EACH),
    )
    sharp = dice.box(jnp.where(steady, jnp.minimum(width, extent / 3), width), extent, size)
    # A steady, smooth and broad bump is a spectral line or the bandpass, so a steady emitter's bell is narrow.
    soft_sky = setting.bursts | setting.transits | setting.searching
    widest = jnp.select([steady, soft_sky, setting.lines & (setting.seen_speed < 30)], [0.8, 1.0, 2.0], 3.5)
    soft = dice.bell(jnp.where(kinds[_BULGE], dice.log(2, 40, _EACH), dice.log(0.3, widest, _EACH)), extent, size)
    narrow = kinds[_CARRIER] | kinds[_INTERMITTENT] | kinds[_RADAR]
    spectrum = jnp.where(kinds[_BULGE] | kinds[_BLOB] | (narrow & (style > 0.8)), soft, sharp)
    comb = dice.square_wave(dice.log(jnp.where(steady, 12, 6), 100, _EACH), 0, size)
    spectrum = jnp.where(dice.chance(0.02, _EACH) & ~kinds[_BULGE], comb * jnp.where(narrow, 1, spectrum), spectrum)
    # An autocorrelation spectrometer rings about a tone, with lobes of alternate sign.
    distance = jnp.abs(jnp.arange(size) - jnp.floor(dice.uniform(0, extent, _EACH)))
    lobes = dice.log(0.03, 0.3, _EACH) * (1 - 2 * (distance % 2)) * gaussian(distance / dice.log(2, 15, _EACH))
    rings = dice.chance(0.1) & narrow & dice.chance(0.4, _EACH)
    spectrum = jnp.where(rings, jnp.where(distance > 0, -lobes / distance.clip(1), 1), spectrum)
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
    dice: Dice, setting: Setting, weakest: jax.Array, strongest: jax.Array, extent: jax.Array, shape: tuple[int, ...]
) -> jax.Array:
    """Tones that drift or wobble. Where a pulse could be as slow as they are, they drift the other way."""
    times, channels = shape
    plane = jnp.zeros(shape)
    for chance in (0.5, 0.2):
        drift = dice.sign(jnp.where(setting.searching & (setting.sweep > 0.1), 0, 0.5)) * jnp.where(
            dice.chance(0.7), dice.uniform(0, 0.4), dice.log(0.01, 0.8)
        )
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
