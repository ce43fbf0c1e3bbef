"""What a flagger must keep: continuum, drifts, transits, standing waves, a noise diode, lines and dispersed pulses."""

import jax
import jax.numpy as jnp

from rfijax.kernels.fusion import stored
from rfijax.simulate.scenes.dice import Dice, gaussian, phasor

_SOURCES = 5


def total_power(
    dice: Dice, swing: jax.Array, coarse: jax.Array, extent: jax.Array, shape: tuple[int, int]
) -> jax.Array:
    """[time, freq]: how a dish's level varies. It is smooth along at least one axis, and mostly along both.

    `swing` adds a slow change of that many sigmas, as in an autocorrelation with almost no noise.
    """
    times, channels = shape

    def colour(depth: float) -> jax.Array:
        return jnp.exp(dice.sometimes(0.6, 0.02, depth) * dice.smooth(dice.log(40, 1000), channels))

    drift = dice.log(0.1, 5) * jnp.maximum(dice.sometimes(0.15, 1, 30), 1)
    drift = dice.chance(0.85) * drift * dice.smooth(dice.log(25, 800) * jnp.sqrt(1 + drift / 10), times)
    jitter = dice.sometimes(0.2, 0.03, 0.3) * dice.normal(times)
    jitter += dice.sometimes(0.07, 0.3, 5) * dice.smooth(dice.log(3, 25), times)
    transit = dice.sometimes(0.15, 1, 300) * dice.bell(dice.log(5, 100, 1), extent[0], times)
    period = dice.log(2, 100, 1)
    period = jnp.where(dice.chance(0.8), jnp.round(period / 2) * 2, period)
    diode = dice.square_wave(period, jnp.where(dice.chance(0.6), 0.5, dice.log(0.02, 0.5)), times)
    diode = dice.sometimes(0.07 * (extent[0] > 4 * period), 0.5, 100) * diode
    terms = [(drift + jitter, colour(0.3)), (transit, colour(0.6)), (diode, colour(0.2))]

    ripple, swell = phasor(dice.uniform() + jnp.arange(channels) / dice.log(8, 150)), dice.sometimes(0.2, 0.1, 8)
    terms += [(swell * dice.smooth(dice.log(60, 1000), times), part) for part in (ripple.real, ripple.imag)]
    clouds = dice.sometimes(0.3, 0.1, 8)
    for _ in range(2):
        terms.append((clouds * dice.smooth(dice.log(40, 600), times), dice.smooth(dice.log(50, 600), channels)))
    wander = dice.sometimes(0.15, 0.03, 0.3)  # of each channel on its own
    terms += [(wander * dice.smooth(dice.log(100, 1000), times), dice.normal(channels)) for _ in range(2)]
    uneven = dice.sometimes(0.6 * coarse, 0.3, 10)  # neighbours see different skies and reflections
    terms += zip(uneven * dice.smooth(dice.log(70, 900, (2, 1)), times), _structure(dice, 2, channels), strict=True)
    for share in (1, dice.log(0.01, 0.5)):
        terms.append((share * swing * dice.smooth(dice.log(80, 3000), times), colour(0.7)))
    in_time, in_freq = (jnp.stack(part) for part in zip(*terms, strict=True))
    return in_time.T @ in_freq


def visibilities(dice: Dice, swing: jax.Array, coarse: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """Complex [time, freq]: fringing sources, from far below the noise to far above it."""
    times = shape[0]
    brightest = dice.log(0.2, 20) * jnp.maximum(dice.sometimes(0.15, 1, 300), 1)
    flux = (brightest + swing) * dice.log(0.03, 1, (_SOURCES, 1)) * dice.chance(0.7, (_SOURCES, 1))
    fastest = [jnp.where(dice.chance(0.8), dice.log(0.005, 0.06), dice.log(0.05, 0.25)) for _ in shape]
    fastest[0] /= 1 + (brightest + swing).clip(max=1000) / 100
    in_time, in_freq = (phasor(dice.turns(rate, _SOURCES, size)) for rate, size in zip(fastest, shape, strict=True))
    beam = jnp.exp(dice.sometimes(0.4, 0.05, 0.6, (_SOURCES, 1)) * dice.smooth(dice.log(60, 800, (_SOURCES, 1)), times))
    # Diffuse emission, which differs from one `coarse` channel to the next.
    drift = dice.smooth(dice.log(50, 1000) * jnp.array([[4], [1], [1]]), times)
    drift = dice.sometimes(coarse, 1, 50) * dice.log(0.1, 1, (3, 1)) * drift * phasor(dice.turns(0.01, 3, times))
    diffuse = jax.lax.complex(*_structure(dice, 6, shape[1]).reshape(2, 3, -1))
    return jnp.concatenate([flux * beam * in_time, drift]).T @ jnp.concatenate([in_freq, diffuse])


def _structure(dice: Dice, count: int, channels: int) -> jax.Array:
    """[count, freq] spectra that change within a few channels."""
    return dice.smooth(jnp.full((count, 1), dice.log(5, 30)), channels)


def signals(dice: Dice, extent: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """[time, freq]: spectral lines and dispersed pulses."""
    return _lines(dice, extent, shape) + _pulses(dice, extent, shape)


def _lines(dice: Dice, extent: jax.Array, shape: tuple[int, int]) -> jax.Array:
    times, channels = shape
    width = dice.log(2, 30, 1)
    line = dice.sometimes(0.15, 0.5, 25 * jnp.sqrt(width)) * dice.sign(0.2) * dice.bell(width, extent[1], channels)
    x = (jnp.arange(channels) - dice.uniform(0, extent[1])) / dice.log(6, 70)
    horns = (1 + dice.uniform(0, 2) * x**2 + dice.uniform(-0.3, 0.3) * x) * jnp.exp(
        -(jnp.minimum(jnp.abs(x), 3) ** dice.uniform(4, 10))
    )
    galaxy = dice.sometimes(0.17, 0.2, 8) * dice.sign(0.1) * horns
    transits = dice.bell(dice.log(6, 120, (2, 1)), extent[0], times)
    transits = jnp.where(dice.chance(jnp.array([[0.7], [0.3]]), (2, 1)), 1, transits)
    return transits.T @ jnp.stack([line, galaxy])


def _pulses(dice: Dice, extent: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """One pulse or a train, with the delay of cold plasma. The band may run either way, as it may when unknown."""
    times, channels = shape
    position = jnp.arange(channels) - extent[1] / 2
    freq = jnp.maximum(1 + dice.sign() * position * dice.log(0.03, 0.6) / jnp.maximum(extent[1], 128), 0.5)
    slope = dice.log(0.02, 4)  # time steps a channel, at the band's centre
    delay = slope * (freq**-2 - 1) / (2 * jnp.abs(freq[1] - freq[0]).clip(1e-5))
    width = dice.log(0.5, 5) * (1 + slope / 2)
    lag = jnp.arange(times)[:, None] - stored(dice.uniform(0, extent[0]) + delay)
    period = width * dice.log(10, 100)
    lag = jnp.where(dice.chance(0.35), lag - period * jnp.round(lag / period), lag)
    scattering = jnp.where(lag > 0, 1 + dice.sometimes(0.3, 0.2, 3), 1)
    scintillation = dice.sometimes(0.4, 0.05, 1) * dice.smooth(dice.log(15, 500), channels)
    # With too little sweep to see, a pulse cannot be told from an impulse.
    visible = (slope * extent[1] > 4) & (extent[0] > 8)
    strength = visible * dice.sometimes(0.3, 0.7, jnp.where(dice.chance(0.5), 15, 2000))
    return stored(strength * jnp.exp(scintillation)) * gaussian(lag / (width * scattering))
