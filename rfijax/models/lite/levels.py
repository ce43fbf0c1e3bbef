"""Each channel's level and noise, found so that interference in most of its samples hardly moves them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rfijax.kernels.ranks import count, local_median, select
from rfijax.kernels.windows import running

_ROWS = 64  # time steps that the quantiles look at
_QUANTILE = 0.3
_GOLDEN = 0.6180339887
_LIMIT = 1e7  # in sigmas


class Levels(NamedTuple):
    """Of one polarisation. All but `excess` are [freq], and NaN in a channel with no sample."""

    excess: jax.Array  # [time, freq], above the channel's level, in sigmas; 0 where missing
    level: jax.Array
    sigma: jax.Array  # shared with the neighbouring channels, and never NaN
    own_sigma: jax.Array
    samples: jax.Array  # that the level rests on


def levels(x: jax.Array, valid: jax.Array) -> Levels:
    """The statistics of the real waterfall `x` [time, freq], which is 0 where not `valid`."""
    rows = sample_rows(valid)
    before, now, after = (take_rows(x, valid, rows + shift) for shift in (-1, 0, 1))
    own_sigma = _noise(before, now, after)
    floor = jnp.maximum(jnp.where(jnp.isnan(now), 0, jnp.abs(now)).max() * 1e-6, 1e-37)
    sigma = shared(own_sigma, floor)

    # A low quantile finds the clean samples, and their mean then pins the level down.
    rough = quantile(now, _QUANTILE, bits=32) + 0.52 * sigma
    rough = jnp.where(jnp.isnan(rough), x.sum(0) / valid.sum(0), rough)
    excess = jnp.clip((x - rough) / sigma, -_LIMIT, _LIMIT)
    near = valid & (jnp.abs(excess) < 3)
    samples = count(near, 0)[0]
    shift = jnp.where(near, excess, 0).sum(0) / jnp.maximum(samples, 1)
    return Levels(jnp.where(valid, excess - shift, 0), rough + sigma * shift, sigma, own_sigma, samples)


def sample_rows(valid: jax.Array) -> jax.Array:
    """Up to 64 time steps with data, spread irregularly so as to fit no radar's period; -2 for each one lacking."""
    if len(valid) <= _ROWS:
        return jnp.arange(len(valid))
    seen = running((count(valid, 1)[:, 0] > 0).astype(jnp.int32), lax.add, 0)
    slot = jnp.arange(_ROWS)
    ranks = jnp.where(seen[-1] > _ROWS, ((slot + slot * _GOLDEN % 1) * seen[-1] / _ROWS).astype(jnp.int32), slot)
    return jnp.where(ranks < seen[-1], (seen <= ranks[:, None]).sum(1), -2)


def take_rows(x: jax.Array, valid: jax.Array, rows: jax.Array) -> jax.Array:
    """Those `rows` of `x`, NaN where missing or beyond the waterfall."""
    inside = ((rows >= 0) & (rows < len(x)))[:, None]
    return jnp.where(inside & valid.take(rows, 0, mode="clip"), x.take(rows, 0, mode="clip"), jnp.nan)


def quantile(values: jax.Array, share: float, *, bits: int) -> jax.Array:
    """[freq]: that quantile of each column's numbers, or NaN if it has none."""
    n = count(~jnp.isnan(values), 0)
    return jnp.where(n > 0, select(values, jnp.floor(share * n), 0, bits=bits), jnp.nan)[0]


def shared(scale: jax.Array, fallback: jax.Array) -> jax.Array:
    """A positive `scale` [freq] smoothed over channels. Steps and slopes stay; a hump under 25 channels wide is cut."""
    near = local_median(scale, 4)
    wide = local_median(near, 4, spacing=6)
    typical = jnp.exp(jnp.nanmean(jnp.log(near)))
    smooth = jnp.fmin(near, 2 * wide)
    return jnp.where(smooth > 0, smooth, jnp.where(typical > 0, typical, fallback))


def _noise(before: jax.Array, now: jax.Array, after: jax.Array) -> jax.Array:
    """[freq] sigmas from second differences: along time, or along frequency if there are too few time steps."""
    # Where the sky moves by many sigmas a step, that movement stands in for the noise.
    in_time = jnp.maximum(jnp.abs((before - now) + (after - now)), jnp.abs(after - before) / 3)
    beside = jnp.pad(now, ((0, 0), (1, 1)), constant_values=jnp.nan)
    in_freq = (beside[:, :-2] - now) + (beside[:, 2:] - now)
    steps = jnp.abs(jnp.where(10 * count(~jnp.isnan(in_time)) > count(~jnp.isnan(now)), in_time, in_freq))
    # Coarsely quantised data has many steps that are zero but for rounding. They set no scale, but count in the mean.
    visible = steps > 1e-6 * jnp.abs(now)
    unit = 1.37 * jnp.where(visible, steps, 0).max(0)  # so that the quantile is rounded alike in any unit of the data
    small = unit * quantile(jnp.where(visible, steps / unit, jnp.nan), _QUANTILE, bits=13)
    kept = steps < 8 * small
    power = jnp.where(kept, jnp.square(steps / small), 0).sum(0) / count(kept, 0)[0]
    return small * jnp.sqrt(jnp.maximum(power, 0.25) / 6)
