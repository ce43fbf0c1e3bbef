"""AOFlagger's default strategy, as one function of arrays."""

import jax
import jax.numpy as jnp
from jax import lax

from rfijax.classical.background import background
from rfijax.classical.lines import Gaps, close_gaps
from rfijax.classical.rms import odd_channels, odd_times
from rfijax.classical.sir import grow
from rfijax.classical.sumthreshold import FIRST_THRESHOLD, noise_level, sweep

_ROUNDING = 1e-6  # a residual under this share of its sample is the background's float32 error, not data


def strategy(
    amplitude: jax.Array, missing: jax.Array, extent: jax.Array, sensitivity: jax.Array, gaps: Gaps
) -> jax.Array:
    """The interference in one baseline, shared by its polarisations.

    Args:
        amplitude: float32 [pol, time, freq], zero where missing. It may be signed.
        missing: bool, of the same shape.
        extent: int32 [2], the real numbers of times and channels. The rest is padding, and is `missing`.
        sensitivity: divides SumThreshold's thresholds.
        gaps: what else is missing.

    Returns:
        Bool [1, time, freq].
    """
    found, residual, level = lax.map(
        lambda pol: _detect(pol[0], pol[1], extent, sensitivity, gaps), (amplitude, missing)
    )
    mask = grow(found.any(0), missing.all(0))

    # The first and last polarisations add up to total intensity. A dead one must not take part.
    live = ~missing.all((1, 2))
    ends = [live.argmax(), len(live) - 1 - live[::-1].argmax()] if len(live) > 1 else [0]
    intensity = sum(residual[end] for end in ends) / level[ends[0]]
    ignore = mask | missing[ends[0]] | missing[ends[-1]]
    return (mask | odd_times(intensity, ignore, 4.0)[:, None])[None]


def _detect(
    amplitude: jax.Array, missing: jax.Array, extent: jax.Array, sensitivity: jax.Array, gaps: Gaps
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """One polarisation's detections, residual and noise level.

    Each of three rounds forgets the detections before it, which only shape its background and noise level.
    """
    lines = close_gaps(missing, extent, gaps)

    def refit(factor: jax.Array, found: jax.Array, residual: jax.Array, level: jax.Array) -> tuple[jax.Array, ...]:
        ignore, scaled = found | missing, residual / level
        ignore |= odd_times(scaled, ignore, 3.5)[:, None] | odd_channels(scaled, ignore, 3 * factor)[None]
        peak = jnp.where(ignore, 0, jnp.abs(amplitude)).max().clip(min=1e-37)  # keeps the filter's tails in range
        residual = amplitude - peak * background(amplitude / peak, ignore)
        return ignore, jnp.where(missing | (jnp.abs(residual) < _ROUNDING * jnp.abs(amplitude)), 0, residual), level

    def one_round(state: tuple[jax.Array, ...], factor: jax.Array) -> tuple[tuple[jax.Array, ...], None]:
        ignore, residual, _ = state
        level = noise_level(residual, ignore)
        found = sweep(residual, FIRST_THRESHOLD * factor * level / sensitivity, lines)
        return lax.cond(factor > 1, refit, lambda _, *last: last, factor, found, residual, level), None

    start: tuple[jax.Array, ...] = missing, amplitude, jnp.float32(1)
    (found, residual, level), _ = lax.scan(one_round, start, jnp.array([4, 2, 1], jnp.float32))
    return found & ~missing, residual, level
