"""One random observation of one baseline or dish, with its truth."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rfijax.kernels.fusion import stored
from rfijax.simulate.scenes import receiver, sky
from rfijax.simulate.scenes.dice import Dice, blurred, fraction, phasor
from rfijax.simulate.scenes.interference import EMITTERS, Interference, interference

RFI_SIGMAS, CLEAN_SIGMAS = 0.5, 0.1  # what lies between is neither


class Scene(NamedTuple):
    data: jax.Array  # float32 or complex64 [pol, time, freq], in an arbitrary unit
    missing: jax.Array  # bool, of the same shape
    interference: jax.Array  # [time, freq], in sigmas, in the polarisation where it is strongest
    signal: jax.Array  # [time, freq]: lines and pulses, in sigmas


def scene(key: jax.Array, shape: tuple[int, int, int], extent: jax.Array, *, is_complex: bool) -> Scene:
    """A scene of `shape` [pol, time, freq], of which the first `extent` [2] times and channels are observed.

    It is total power or visibilities; if real, their amplitudes. The noise is 1 sigma in each part.
    """
    pols, times, channels = shape
    keys = jax.random.split(key, 3)
    dice = Dice(keys[0], 23_000 + (2 * EMITTERS + 10) * times + (2 * EMITTERS + 20) * channels + EMITTERS * times)
    uniform, normal = jax.random.uniform(keys[1], (3, times, channels)), jax.random.normal(keys[2], (2, *shape))
    extent = extent.astype(jnp.float32)
    fringing = dice.chance(0.85 if is_complex else 0.22)
    coarse = dice.chance(0.13)  # channels so wide that sky and gain change from each to the next
    swing = dice.sometimes(0.09, 10, 3e4)

    rfi = interference(dice, uniform[:2], 1 + swing / dice.log(5, 300), extent)
    # Each emitter is at full strength in one polarisation. Stokes Q, U and V, and the cross hands, have either sign.
    signed = (jnp.arange(pols) >= 1 + dice.chance(0.5)) & dice.chance(0.6)
    signed |= dice.chance(0.07) & ~fringing  # such a product on its own
    shares = dice.uniform(0.1, 1, (pols, EMITTERS + 1, 1)) ** dice.log(0.2, 6)
    shares *= jnp.where(signed[:, None, None], dice.sign(shape=shares.shape), 1) / shares.max(0)
    speckle = jnp.abs(1 + dice.sometimes(0.6, 0.1, 0.7) * (3.4 * fraction(uniform[2] * 1024) - 1.7))
    strength, field = _received(dice, rfi, shares, stored(speckle), fringing)

    signal = stored(sky.signals(dice, extent, (times, channels)))
    level = jnp.where(dice.chance(0.85), dice.log(4, 500), dice.log(1, 1e5)) + swing * dice.log(4, 50)
    few_bits, calibrated = ~fringing & dice.chance(0.11), ~fringing & dice.chance(0.06)
    variation = sky.total_power(dice, swing, coarse, extent, (times, channels))
    room = jnp.where(few_bits, 1.5 / jnp.abs(variation).max(), 0.6 * level / jnp.maximum(-variation.min(), 1e-6))
    celestial = jnp.where(
        fringing, sky.visibilities(dice, swing, coarse, (times, channels)), level + jnp.minimum(room, 1) * variation
    )
    fringe = [phasor(fringing * dice.turns(rate, 1, size)) for rate, size in ((0.04, times), (0.1, channels))]
    celestial = stored(celestial + signal * (fringe[0].T * fringe[1]))
    response = jnp.where(signed, dice.uniform(-0.1, 0.1, pols), dice.uniform(0.7, 1, pols).at[0].set(1))[:, None, None]
    clean = stored(response * celestial + field)

    # Channel filters and time averaging make neighbours' noise alike.
    for axis, chance in ((2, 0.06), (3, 0.2)):
        share = dice.sometimes(chance, 0.05, 0.5)
        normal = blurred(normal, share, axis) * jax.lax.rsqrt(1 + 2 * share**2)
    normal = stored(normal)
    gain = stored(receiver.bandpass(dice, jnp.where(fringing, 10, level), coarse, extent[1], channels))
    if is_complex:
        crosstalk = stored(fringing * dice.sometimes(0.15, 0.03, 0.3) * jax.lax.complex(*dice.normal((2, channels))))
        gain = stored(gain * phasor(fringing * dice.sometimes(0.1, 0.005, 0.3) * dice.normal(channels)))
        data, noise = gain * (clean + jax.lax.complex(normal[0], fringing * normal[1]) + crosstalk), jnp.ones(channels)
    else:
        power, other = stored(clean.real), stored(clean.imag)
        amplitude = jnp.sqrt(jnp.square(power + normal[0]) + jnp.square(other + normal[1]))
        real = jnp.where(
            fringing, amplitude, _radiometer(dice, power, normal[0], level) - calibrated * response * level
        )
        data, noise = receiver.recorded(dice, stored(real), ~(fringing | calibrated) * response * level, gain, few_bits)

    missing = receiver.losses(dice, uniform[2], strength, extent)
    dead = (
        dice.chance(0.06, (pols, 1, 1)).at[0].set(False)
        & dice.box(dice.log(0.2, 8, 1) * extent[0], extent[0], times)[:, None]
    )
    return Scene(stored(data), stored(missing | dead), strength / noise, jnp.abs(signal) / noise)


def _received(
    dice: Dice, rfi: Interference, shares: jax.Array, speckle: jax.Array, fringing: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The interference's strength [time, freq], and the complex field [pol, time, freq] that it adds."""
    phases = []
    for size, fastest in ((rfi.in_time.shape[1], 0.1), (rfi.in_freq.shape[1], 0.4)):
        turns = dice.turns(fastest, EMITTERS + 1, size)
        turns += dice.chance(dice.uniform(-0.4, 0.8), (EMITTERS + 1, 1)) * dice.uniform(shape=turns.shape)
        # Emitters on one mast share their phase.
        phases.append(phasor(fringing * jnp.where(dice.chance(0.3), turns[:1], turns)))
    in_time, in_freq = shares[:, 1:] * rfi.in_time * phases[0][1:], rfi.in_freq * phases[1][1:]
    noise_like = np.arange(EMITTERS) % 3 == 1  # these differ from sample to sample
    smooth, rough = (jnp.einsum("pet,ef->ptf", in_time[:, part], in_freq[part]) for part in (~noise_like, noise_like))
    field = smooth + rough * speckle + shares[:, :1] * rfi.irregular * (phases[0][0, :, None] * phases[1][0])
    return rfi.in_time.T @ rfi.in_freq + jnp.abs(rfi.irregular), field


def _radiometer(dice: Dice, power: jax.Array, normal: jax.Array, level: jax.Array) -> jax.Array:
    """`power` with its noise. Short integrations have a chi-squared tail, and more power may bring more noise."""
    # Wilson and Hilferty's cube of a Gaussian: at a level of 1 sigma, the noise is nearly exponential.
    third = 1 / (3 * level)
    skewed = normal + third * (normal**2 - 1) + third**2 * normal**3 / 3
    return power + skewed * jnp.where(dice.chance(0.4), jnp.maximum(power / level, 1).clip(max=300), 1)
