"""One random observation of one baseline or dish, with its truth."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rfijax.kernels.fusion import stored
from rfijax.models.lite.hints import Hints
from rfijax.simulate.scenes import receiver, sky
from rfijax.simulate.scenes.dice import Dice, blurred, fraction, phasor
from rfijax.simulate.scenes.interference import BANDS, EMITTERS, Interference, interference
from rfijax.simulate.scenes.setting import setting
from rfijax.simulate.scenes.signals import signals

RFI_SIGMAS, CLEAN_SIGMAS = 0.5, 0.1  # what lies between is neither
# A scene is thousands of small loops. XLA's older emitters compile them twice as fast, and they are not worth sharing.
COMPILER_OPTIONS = {"xla_cpu_use_fusion_emitters": False, "xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_FIELDS = 1 + EMITTERS + BANDS  # the irregular interference, and each emitter
_DOUBTFUL = 0.3  # sigmas, and so neither


class Scene(NamedTuple):
    data: jax.Array  # float32 or complex64 [pol, time, freq], in an arbitrary unit
    missing: jax.Array  # bool, of the same shape
    interference: jax.Array  # [time, freq], in sigmas, in the polarisation where it is strongest
    signal: jax.Array  # [time, freq]: the lines, pulses, bursts and transits that are kept, in sigmas
    hints: Hints


def scene(
    key: jax.Array, shape: tuple[int, int, int], extent: jax.Array, *, is_complex: bool, hinted: bool = False
) -> Scene:
    """A scene of `shape` [pol, time, freq], of which the first `extent` [2] times and channels are observed.

    It is total power or visibilities; if real, their amplitudes. The noise is 1 sigma in each part. It is a bare
    array's scene, unless `hinted`: then any kinds of sky may be kept, and its `hints` say which.
    """
    pols, times, channels = shape
    keys = jax.random.split(key, 3)
    dice = Dice(keys[0], 34_000 + (3 * _FIELDS + 22) * times + (2 * _FIELDS + 42) * channels)
    uniform, normal = jax.random.uniform(keys[1], (3, times, channels)), jax.random.normal(keys[2], (2, *shape))
    extent = extent.astype(jnp.float32)
    observed = setting(dice, extent[1], channels, is_complex=is_complex, hinted=hinted)
    fringing, coarse, solar = observed.fringing, observed.coarse, observed.solar
    swing = dice.sometimes(jnp.where(solar | observed.searching, 0.01, 0.08), 10, 3e4)
    calibrator = dice.sometimes(0.25 * fringing, 5, 2000)

    rfi = interference(dice, observed, uniform[:2], 1 + (swing + calibrator / 5) / dice.log(5, 300), extent)
    # Each emitter is at full strength in one polarisation. Stokes Q, U and V, and the cross hands, have either sign.
    signed = (jnp.arange(pols) >= 1 + dice.chance(0.5)) & dice.chance(0.6)
    signed |= dice.chance(0.07) & ~fringing & ~solar  # such a product on its own
    shares = dice.uniform(0.1, 1, (pols, _FIELDS, 1)) ** dice.log(0.2, 6)
    shares *= jnp.where(signed[:, None, None], dice.sign(shape=shares.shape), 1) / shares.max(0)
    grain = 3.4 * fraction(uniform[2] * 1024) - 1.7
    speckle = jnp.abs(1 + dice.sometimes(0.6, 0.1, 0.7) * grain)
    strength, field = _received(dice, rfi, shares, stored(speckle), fringing)

    signal = signals(dice, observed, extent, grain)
    level = jnp.where(dice.chance(0.85), dice.log(4, 500), dice.log(1, 1e5)) + swing * dice.log(4, 50)
    level = jnp.where(solar, dice.log(8.5, 120), level)
    few_bits = ~fringing & ~solar & dice.chance(jnp.where(observed.searching, 0.6, 0.07))
    calibrated = ~fringing & ~solar & dice.chance(0.06)
    variation = sky.total_power(dice, swing, coarse, extent, (times, channels))
    room = jnp.where(few_bits, 1.5 / jnp.abs(variation).max(), 0.6 * level / jnp.maximum(-variation.min(), 1e-6))
    sources = sky.visibilities(dice, swing, calibrator, coarse, (times, channels))
    celestial = jnp.where(fringing, sources, level + jnp.minimum(room, 1) * variation)
    dropped = (
        receiver.dropouts(dice, jnp.where(fringing | is_complex, 0.3, 0.08), extent, (times, channels)) * celestial
    )
    fringe = [phasor(fringing * dice.turns(rate, 1, size)) for rate, size in ((0.04, times), (0.1, channels))]
    celestial = stored(celestial - dropped + (signal.kept + signal.unwanted) * (fringe[0].T * fringe[1]))
    response = jnp.where(signed, dice.uniform(-0.1, 0.1, pols), dice.uniform(0.7, 1, pols).at[0].set(1))[:, None, None]
    clean = stored(response * celestial + field)

    # Channel filters and time averaging make neighbours' noise alike.
    for axis, chance in ((2, 0.06), (3, 0.2)):
        share = dice.sometimes(chance, 0.05, 0.5)
        normal = blurred(normal, share, axis) * jax.lax.rsqrt(1 + 2 * share**2)
    normal = stored(normal)
    gain = stored(receiver.bandpass(dice, jnp.where(fringing, 10, level), observed, extent[1], channels))
    radiometric = ~fringing & (solar | dice.chance(0.4)) & (not is_complex)
    if is_complex:
        crosstalk = stored(fringing * dice.sometimes(0.15, 0.03, 0.3) * jax.lax.complex(*dice.normal((2, channels))))
        gain = stored(gain * phasor(fringing * dice.sometimes(0.1, 0.005, 0.3) * dice.normal(channels)))
        data, noise = gain * (clean + jax.lax.complex(normal[0], fringing * normal[1]) + crosstalk), jnp.ones(channels)
    else:
        power, other = stored(clean.real), stored(clean.imag)
        amplitude = jnp.sqrt(jnp.square(power + normal[0]) + jnp.square(other + normal[1]))
        total = _radiometer(power, normal[0], level, radiometric) - calibrated * response * level
        real, usual = stored(jnp.where(fringing, amplitude, total)), ~(fringing | calibrated) * response * level
        data, noise = receiver.recorded(dice, real, usual, gain, few_bits, solar)

    # A burst brings noise of its own, in which interference drowns.
    noise = noise * (1 + (radiometric / level + signal.graininess) * signal.burst)
    unwanted = jnp.abs(signal.unwanted)
    strength += (
        jnp.abs(dropped.real)
        + jnp.abs(dropped.imag)
        + jnp.where(unwanted < 1.5, unwanted.clip(max=_DOUBTFUL), unwanted)
    )
    flagged, strength = _earlier_run(dice, stored(strength / noise), uniform[2])
    missing = receiver.losses(dice, uniform[2], extent) | flagged
    dead = (
        dice.chance(0.06, (pols, 1, 1)).at[0].set(False)
        & dice.box(dice.log(0.2, 8, 1) * extent[0], extent[0], times)[:, None]
    )
    return Scene(stored(data), stored(missing | dead), strength, jnp.abs(signal.kept) / noise, observed.hints)


def _earlier_run(dice: Dice, strength: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """What an earlier flagger took [time, freq], and the `strength` to label: a good one's faint leavings are clean."""
    ran, threshold = dice.chance(0.14), dice.log(0.3, jnp.where(dice.chance(0.6), 2, 20))
    flagged = ran & (strength * (0.7 + 0.6 * noise) > threshold)
    return flagged, jnp.where(ran & (strength < 2), 0, strength)


def _received(
    dice: Dice, rfi: Interference, shares: jax.Array, speckle: jax.Array, fringing: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The interference's strength [time, freq], and the complex field [pol, time, freq] that it adds."""
    phases = []
    for size, fastest in ((rfi.in_time.shape[1], 0.1), (rfi.in_freq.shape[1], 0.4)):
        turns = dice.turns(fastest, _FIELDS, size)
        turns += dice.chance(dice.uniform(-0.4, 0.8), (_FIELDS, 1)) * dice.uniform(shape=turns.shape)
        # Emitters on one mast share their phase.
        phases.append(fringing * jnp.where(dice.chance(0.3), turns[:1], turns))
    spin = jnp.pad(rfi.turning, ((1, 0), (0, 0))) * dice.uniform(0.1, 0.9, (_FIELDS, 1))
    phases = [phasor(phases[0] + spin * jnp.arange(rfi.in_time.shape[1])), phasor(phases[1])]
    in_time, in_freq = shares[:, 1:] * rfi.in_time * phases[0][1:], rfi.in_freq * phases[1][1:]
    noise_like = np.arange(_FIELDS - 1) % 3 == 1  # these differ from sample to sample
    smooth, rough = (jnp.einsum("pet,ef->ptf", in_time[:, part], in_freq[part]) for part in (~noise_like, noise_like))
    field = smooth + rough * speckle + shares[:, :1] * rfi.irregular * (phases[0][0, :, None] * phases[1][0])
    return rfi.in_time.T @ jnp.abs(rfi.in_freq) + jnp.abs(rfi.irregular), field


def _radiometer(power: jax.Array, normal: jax.Array, level: jax.Array, radiometric: jax.Array) -> jax.Array:
    """`power` with its noise. Short integrations have a chi-squared tail, and if `radiometric`, power brings noise."""
    # Wilson and Hilferty's cube of a Gaussian: at a level of 1 sigma, the noise is nearly exponential.
    third = 1 / (3 * level)
    skewed = normal + third * (normal**2 - 1) + third**2 * normal**3 / 3
    return power + skewed * jnp.where(radiometric, jnp.maximum(power / level, 1).clip(max=3000), 1)
