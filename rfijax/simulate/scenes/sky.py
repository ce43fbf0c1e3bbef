"""What a flagger must always keep: continuum, drifts, slow transits, standing waves and a noise diode."""

import jax
import jax.numpy as jnp

from rfijax.simulate.scenes.dice import Dice, phasor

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
    # A new scan, or another attenuator, moves the level for good.
    scan = dice.sometimes(0.05, 0.5, 100) * dice.sign() * (jnp.arange(times) > dice.uniform(0.2, 0.8) * extent[0])
    terms = [(drift + jitter, colour(0.3)), (transit, colour(0.6)), (diode + (extent[0] > 30) * scan, colour(0.2))]

    ripple, swell = phasor(dice.uniform() + jnp.arange(channels) / dice.log(8, 150)), dice.sometimes(0.2, 0.1, 8)
    terms += [(swell * dice.smooth(dice.log(60, 1000), times), part) for part in (ripple.real, ripple.imag)]
    clouds = dice.sometimes(0.3, 0.1, 8)
    for _ in range(2):
        terms.append((clouds * dice.smooth(dice.log(40, 600), times), dice.smooth(dice.log(50, 600), channels)))
    wander = dice.sometimes(0.15, 0.03, 0.3)  # of each channel on its own
    terms += [(wander * dice.smooth(dice.log(100, 1000), times), dice.normal(channels)) for _ in range(2)]
    uneven = dice.sometimes(0.6 * coarse, 0.3, 10)  # neighbours see different skies and reflections
    terms += zip(
        uneven * dice.smooth(dice.log(70, 900, (2, 1)), times),
        _structure(dice, 2, dice.log(5, 30), channels),
        strict=True,
    )
    for share in (1, dice.log(0.01, 0.5)):
        terms.append((share * swing * dice.smooth(dice.log(80, 3000), times), colour(0.7)))
    in_time, in_freq = (jnp.stack(part) for part in zip(*terms, strict=True))
    return in_time.T @ in_freq


def visibilities(
    dice: Dice, swing: jax.Array, calibrator: jax.Array, coarse: jax.Array, shape: tuple[int, int]
) -> jax.Array:
    """Complex [time, freq]: fringing sources, from far below the noise to far above it, and a steady `calibrator`."""
    times = shape[0]
    brightest = dice.log(0.2, 20) * jnp.maximum(dice.sometimes(0.15, 1, 300), 1)
    flux = (brightest + swing) * dice.log(0.03, 1, (_SOURCES, 1)) * dice.chance(0.7, (_SOURCES, 1))
    fastest = [jnp.where(dice.chance(0.8), dice.log(0.005, 0.06), dice.log(0.05, 0.25)) for _ in shape]
    fastest[0] /= 1 + (brightest + swing).clip(max=1000) / 100
    in_time, in_freq = (phasor(dice.turns(rate, _SOURCES, size)) for rate, size in zip(fastest, shape, strict=True))
    beam = jnp.exp(dice.sometimes(0.4, 0.05, 0.6, (_SOURCES, 1)) * dice.smooth(dice.log(60, 800, (_SOURCES, 1)), times))
    # Diffuse emission, which differs from one `coarse` channel to the next, and else comes in wide blobs.
    drift = dice.smooth(dice.log(40, 1000) * jnp.array([[4], [1], [1]]), times) * phasor(dice.turns(0.01, 3, times))
    drift *= dice.sometimes(jnp.where(coarse, 1, 0.2), 1, 50) * dice.log(0.1, 1, (3, 1))
    scale = jnp.where(coarse, dice.log(5, 30), dice.log(25, 300))
    diffuse = jax.lax.complex(*_structure(dice, 6, scale, shape[1]).reshape(2, 3, -1))
    # A calibrator at the phase centre, seen through the atmosphere and with a delay not yet taken out.
    phase = dice.sometimes(0.6, 2e-4, 0.01) * dice.normal(times)
    phase += dice.sometimes(0.7, 0.002, 0.2) * dice.smooth(dice.log(10, 300), times)
    gain = dice.sometimes(0.5, 1e-4, 3e-3) * dice.normal(times)
    gain += dice.sometimes(0.6, 0.001, 0.03) * dice.smooth(dice.log(15, 300), times)
    in_time = jnp.concatenate([flux * beam * in_time, drift, (calibrator * (1 + gain) * phasor(phase))[None]])
    return in_time.T @ jnp.concatenate([in_freq, diffuse, phasor(dice.turns(0.02, 1, shape[1]))])


def _structure(dice: Dice, count: int, scale: jax.Array, channels: int) -> jax.Array:
    """[count, freq] spectra that change within `scale` channels."""
    return dice.smooth(jnp.full((count, 1), scale), channels)
