"""What a channel's level says about steady interference, on any bandpass."""

import jax
import jax.numpy as jnp
from jax import lax

from rfijax.kernels.ranks import local_median
from rfijax.kernels.windows import running, sliding
from rfijax.models.lite.levels import Levels

MEASURES = 14
_UNIT = 0.25  # sigmas: the weakest steady feature of interest


def measures(stats: Levels) -> jax.Array:
    """[MEASURES, freq] for one polarisation, not yet squashed; 0 in a channel with no sample.

    A bandpass may fall by many sigmas a channel, so most are made from steps between channels, less the local slope.
    """
    level, unit = stats.level, _UNIT * stats.sigma
    step = _step(level)
    jump = jnp.nan_to_num(step - local_median(step, 4))
    peak = (step - _shifted(step, 1)) / 2
    sharp_peak = (peak - (_shifted(peak, -1) + _shifted(peak, 1)) / 2) / 1.5
    flattened = jnp.where(jnp.isnan(level), jnp.nan, running(jump, lax.add, 0))
    bump, plain_bump = (x - local_median(x, 5) for x in (flattened, level))
    roughness = local_median(local_median(jnp.abs(peak / unit), 3), 3, spacing=7)

    # In total power the level is a fixed number of sigmas, whatever the gain; so wide interference shows in this ratio.
    ratio = jnp.arcsinh(level / stats.sigma)
    log_step = _step(jnp.arcsinh(level / jnp.exp(jnp.log(stats.sigma).mean(where=~jnp.isnan(level)))))
    edges = jnp.where(jnp.abs(jump / unit) > 2 + 5 * roughness, log_step - local_median(log_step, 4), 0)
    terraces = running(jnp.nan_to_num(edges), lax.add, 0)
    plateaus = [_top_hat(terraces, width) * jnp.cosh(ratio) / _UNIT for width in (32, 256)]
    lifted = _top_hat(jnp.where(jnp.isnan(ratio), jnp.inf, ratio), 256)

    rows = [x / unit for x in (jump, _shifted(jump, 1), peak, sharp_peak, bump, plain_bump)]
    rows += [roughness, rows[4] / (roughness + 0.1), *plateaus, 10 * lifted, ratio]
    rows += [4 * jnp.log(stats.own_sigma / stats.sigma), 16 * lax.rsqrt(stats.samples + 1)]
    return jnp.where(jnp.isnan(level), 0, jnp.nan_to_num(jnp.stack(rows), posinf=0, neginf=0))


def _shifted(x: jax.Array, by: int) -> jax.Array:
    """`x[f + by]`, or NaN beyond the band."""
    return lax.pad(x, jnp.float32(jnp.nan), [(-by, by, 0)])


def _step(x: jax.Array) -> jax.Array:
    """The rise from the channel before, bridging one missing channel."""
    step = x - _shifted(x, -1)
    return jnp.where(jnp.isnan(step), (x - _shifted(x, -2)) / 2, step)


def _top_hat(x: jax.Array, width: int) -> jax.Array:
    """How far `x` stands above its opening: the height of whatever is narrower than `width`, a power of two."""
    lowest = sliding(jnp.pad(x, width - 1, constant_values=jnp.inf), lax.min, width, 0, jnp.inf)
    return x - sliding(lowest, lax.max, width, 0, -jnp.inf)
