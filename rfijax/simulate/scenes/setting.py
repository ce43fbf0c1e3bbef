"""What kind of observation a scene is: its sampling, what its observer keeps, and how much of that `lite` is told."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from rfijax.models.lite.hints import Hints
from rfijax.simulate.scenes.dice import Dice

# Each kind of observer: its share of real and of complex scenes, and the chance that it keeps each kind of sky.
_OBSERVERS = {
    #                real  complex lines pulses bursts transits
    "bare array":   (0.38, 0.38,   1.0,  1.0,   0.0,   0.0),
    "search":       (0.17, 0.00,   0.0,  1.0,   0.0,   0.0),
    "spectroscopy": (0.07, 0.44,   1.0,  0.0,   0.0,   0.0),
    "mapping":      (0.11, 0.02,   0.6,  0.0,   0.0,   1.0),
    "solar":        (0.17, 0.06,   0.0,  0.0,   1.0,   0.0),
    "any":          (0.10, 0.10,   0.5,  0.4,   0.35,  0.35),
}  # fmt: skip
_FAST = 0.012  # seconds: the longest time step of a search for pulses


class Setting(NamedTuple):
    hints: Hints  # what `lite` is told
    lines: jax.Array  # the kinds of sky that are kept
    pulses: jax.Array
    bursts: jax.Array
    transits: jax.Array
    fringing: jax.Array  # visibilities or their amplitudes, and not total power
    coherent: jax.Array  # visibilities, with their phases
    searching: jax.Array  # pulses are kept, and the time steps are short enough to resolve them
    solar: jax.Array  # a spectrograph that sweeps the band, with a logarithmic detector
    coarse: jax.Array  # channels so wide that sky and gain change from each to the next
    seconds: jax.Array
    sweep: jax.Array  # as in `Hints`, but never unknown
    seen_speed: jax.Array  # km/s a channel; if unknown, what had best be assumed
    near_line: jax.Array  # bool [freq]
    near_transmitter: jax.Array


def setting(dice: Dice, extent: jax.Array, channels: int, *, is_complex: bool, hinted: bool) -> Setting:
    """A random observation, of which `extent` channels are seen. Unless `hinted`, it is a bare array with no axes."""
    table = jnp.array(list(_OBSERVERS.values()))
    observer = (dice.uniform() > jnp.cumsum(table[:-1, int(is_complex)])).sum() if hinted else 0
    lines, pulses, bursts, transits = dice.chance(table[observer, 2:], 4)
    is_bare = lines & pulses & ~bursts & ~transits
    knows_freqs, knows_times = dice.chance(jnp.where(is_bare, jnp.array([0.7, 0.35]), 0.87) if hinted else 0, 2)

    fast = dice.chance(jnp.select([pulses & ~lines, pulses], [0.95, 0.4], 0.1))
    searching = pulses & fast & (knows_times | ~lines)
    seconds = jnp.where(fast, dice.log(3e-5, _FAST), dice.log(_FAST, 30))
    sweep = jnp.where(fast, dice.log(0.02, 100), dice.log(1e-5, 1))
    solar = bursts & dice.chance(0.75) & (not is_complex)
    speed = jnp.where((solar | searching) & dice.chance(0.9), dice.log(10, 5000), dice.log(0.1, 3000))
    fringing = ~solar & dice.chance(jnp.where(searching, 0.05, 0.85 if is_complex else 0.22))
    coarse = ~searching & dice.chance(jnp.where(speed > 500, 0.35, 0.08))

    def region(chance: jax.Array) -> jax.Array:
        return dice.chance(chance) & knows_freqs & dice.box(dice.log(3, 8 * extent, 1), extent, channels)

    near_line = region(jnp.where(lines, 0.3, 0.03))
    near_transmitter = region(jnp.array(0.3)) & ~near_line
    hints = Hints(
        *(lines, pulses, bursts, transits),
        speed=jnp.where(knows_freqs, speed, jnp.nan),
        seconds=jnp.where(knows_times, seconds, jnp.nan),
        sweep=jnp.where(knows_freqs & knows_times, sweep, jnp.nan),
        near_line=near_line,
        near_transmitter=near_transmitter,
    )
    seen_speed = jnp.where(knows_freqs, speed, jnp.where(transits, 3.0, 100.0))
    return Setting(
        *(hints, lines, pulses, bursts, transits, fringing, fringing & is_complex, searching, solar, coarse),
        *(seconds, sweep, seen_speed, near_line, near_transmitter),
    )


def lies_in(spectra: jax.Array, channels: jax.Array) -> jax.Array:
    """Bool [count, 1]: which of the `spectra` [count, freq] lie for a good part in the `channels` [freq]."""
    return (spectra * channels).sum(1, keepdims=True) > 0.3 * spectra.sum(1, keepdims=True)
