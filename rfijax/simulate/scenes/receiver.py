"""What the instrument does: its bandpass, its way of storing samples, and the samples that it loses."""

import jax
import jax.numpy as jnp

from rfijax.simulate.scenes.dice import Dice


def bandpass(dice: Dice, level: jax.Array, coarse: jax.Array, extent: jax.Array, channels: int) -> jax.Array:
    """[freq] gains: smooth, rippled, jagged, stepped, scalloped, notched, rolled off or cut off, in any mix.

    `level` is the signal in sigmas, which sets how deep a feature must be to show above the noise.
    """
    f = jnp.arange(channels)
    shown = 1 / jnp.maximum(level, 2)
    log_gain = dice.sometimes(0.85, 0.02, 0.7) * dice.smooth(dice.log(35, 1500), channels)
    log_gain += dice.sometimes(0.3, 0.1, 15) * shown.clip(max=0.02) * dice.smooth(dice.log(8, 40), channels)
    log_gain += (
        dice.sometimes(0.25, 0.2, 15)
        * shown.clip(max=0.02)
        * jnp.cos(2 * jnp.pi * (f / dice.log(6, 60) + dice.uniform()))
    )
    log_gain += dice.sometimes(jnp.where(coarse, 0.8, 0.04), 0.005, 0.4) * dice.smooth(dice.log(5, 35), channels)
    log_gain += dice.sometimes(0.2, 0.1, 5) * dice.sign() * (f / extent - 0.5)
    jagged = jnp.where(dice.chance(0.6), dice.log(0.03, 0.6), dice.log(0.3, 15)) * shown
    jagged = jnp.where(dice.chance(0.1), dice.log(0.002, 0.1), jagged)
    log_gain += dice.chance(0.33) * jnp.minimum(jagged, 0.2) * dice.normal(channels)

    subband = jnp.round(2 ** dice.uniform(3, 7))
    index = (f + jnp.floor(dice.uniform(0, subband))) / subband
    log_gain += dice.sometimes(0.05, 0.005, 0.2) * dice.normal(channels // 8 + 2)[index.astype(int)]
    log_gain -= dice.sometimes(0.1, 0.02, 0.9) * jnp.abs(2 * (index % 1) - 1 + 1 / subband) ** dice.log(2, 12)
    log_gain -= dice.sometimes(0.1, 0.05, 3) * dice.bell(dice.log(0.7, 10, 1), extent, channels)
    rolled, cut = dice.chance(0.3), dice.chance(jnp.where(coarse, 0.5, 0.07))
    for distance in (f, jnp.maximum(extent - 1 - f, 0)):
        log_gain -= (
            rolled
            * dice.sometimes(0.8, 0.1, 6)
            * jnp.exp(-((distance / (dice.log(0.01, 0.2) * extent + 1)) ** dice.uniform(1, 3)))
        )
        # Where a correlator's equaliser ends, the gain falls off a cliff.
        beyond = (dice.log(0.02, 0.2) * extent + 1 - distance).clip(min=0)
        log_gain -= cut * dice.chance(0.85) * (dice.log(0.2, 3) * (beyond > 0) + dice.sometimes(0.7, 0.05, 2) * beyond)
    return jnp.exp(log_gain.clip(-9, 9))


def recorded(
    dice: Dice, data: jax.Array, level: jax.Array, gain: jax.Array, few_bits: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Real `data` [pol, time, freq] as a file would hold it, and the noise [freq] that this leaves, in sigmas.

    `level` [pol, 1, 1] is what the data varies about.
    """
    step = dice.log(0.1, 2.5)
    logarithmic = dice.chance(0.13) & (level.min() > 8)
    rounded = dice.chance(jnp.where(logarithmic, 0.7, 0.1))

    linear = gain * data
    values = jnp.where(logarithmic, level * jnp.log(jnp.maximum(linear, 1e-4 * level * gain)), linear)
    values = jnp.where(rounded, step * jnp.round(values / step), values)
    # Search back ends take out the bandpass, and keep 2 to 8 bits.
    digits = 2 ** jnp.floor(dice.uniform(2, 9))
    digit = jnp.maximum(dice.log(4, 16) / digits, 0.02).clip(max=1.1)
    offsets = dice.sometimes(0.5, 0.01, 0.2) * dice.normal(len(gain))
    clipped = jnp.clip(jnp.floor((data - level + offsets) / digit) + digits / 2, 0, digits - 1)
    coarseness = rounded * ~few_bits * step / jnp.where(logarithmic, 1, gain)
    return jnp.where(few_bits, clipped, values), jnp.sqrt(1 + coarseness**2 / 12)


def losses(dice: Dice, noise: jax.Array, strength: jax.Array, extent: jax.Array) -> jax.Array:
    """Bool [time, freq]: dropped spectra, dead channels, scattered flags, an earlier flagger's work and the padding."""
    lines = []
    for size, end in zip(noise.shape, extent, strict=True):
        runs = dice.box(dice.log(1, jnp.maximum(end / 3, 2), (4, 1)), end, size) & dice.chance(0.6, (4, 1))
        single = dice.chance(dice.sometimes(0.3, 0.005, 0.3), size)
        edge = dice.sometimes(0.3, 1, jnp.maximum(end / 10, 1.5))
        regular = dice.square_wave(jnp.round(dice.log(4, 64, 1)), 0.1, size) & dice.chance(0.1)
        index = jnp.arange(size)
        lost = runs.any(0) | single | regular | (index < edge) | (index >= end - edge)
        lines.append((dice.chance(0.25) & lost) | (index >= end))
    flagged = dice.chance(0.1) & (strength * (0.7 + 0.6 * noise) > dice.log(0.5, 20))
    return lines[0][:, None] | lines[1] | flagged | (noise < dice.sometimes(0.08, 0.001, 0.5))
