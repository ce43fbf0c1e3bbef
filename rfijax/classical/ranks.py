"""Order statistics that never sort a whole image."""

import jax
import jax.numpy as jnp
from jax import lax

from rfijax.classical.fusion import added
from rfijax.classical.windows import running

Axes = int | tuple[int, ...] | None


def count(mask: jax.Array, axis: Axes = None) -> jax.Array:
    """How many are True, as float32, which XLA sums three times faster than integers. Keeps the reduced axes."""
    first = 0 if axis is None else axis if isinstance(axis, int) else axis[0]
    parts = max(n for n in range(1, 17) if mask.shape[first] % n == 0)
    step = mask.shape[first] // parts
    folded = added(lax.slice_in_dim(mask, i * step, (i + 1) * step, axis=first).astype(jnp.int32) for i in range(parts))
    return jnp.sum(folded, axis, jnp.float32, keepdims=True)


def select(values: jax.Array, rank: jax.Array, axis: Axes = None, *, bits: int = 32) -> jax.Array:
    """The element of 0-based ascending `rank` along `axis`. NaNs take no part. The reduced axes are kept.

    Bisects on the bits of a float32, with one pass over `values` a bit. With fewer than 32 `bits` the answer is rounded
    down, by at most 2**(9 - bits) of itself.
    """

    def refine(bit: jax.Array, key: jax.Array) -> jax.Array:
        trial = key | (jnp.uint32(1 << 31) >> bit.astype(jnp.uint32))
        return jnp.where(count(values < _from_key(trial), axis) <= rank, trial, key)

    return _from_key(lax.fori_loop(0, bits, refine, jnp.zeros(rank.shape, jnp.uint32)))


def median(values: jax.Array, axis: Axes = None) -> jax.Array:
    """The median along `axis` of what is not NaN (NaN if all is). The reduced axes are kept."""
    n = count(~jnp.isnan(values), axis)
    lower = select(values, jnp.floor((n - 1) / 2), axis)
    upper = jnp.where(values > lower, values, jnp.inf).min(axis, keepdims=True)
    upper = jnp.where(count(values <= lower, axis) > jnp.floor(n / 2), lower, upper)
    return jnp.where(n > 0, lower / 2 + upper / 2, jnp.nan)


def running_median(values: jax.Array, reach: int) -> jax.Array:
    """[n]: the median of what is not NaN within `reach` of each element of `values` [n].

    Answers all windows together by descending a wavelet matrix of the values' ranks: O(n log n) whatever the reach.
    """
    size = len(values)
    if size <= reach + 1:
        return jnp.broadcast_to(median(values), values.shape)
    index = jnp.arange(size)
    order = jnp.argsort(values)  # NaNs come last
    ranks = jnp.zeros_like(index).at[order].set(index, unique_indices=True)
    start, stop = jnp.maximum(index - reach, 0), jnp.minimum(index + reach + 1, size)
    present = _counts_before(~jnp.isnan(values))
    n = present[stop] - present[start]
    wanted = jnp.stack([(n - 1) // 2, n // 2])

    def descend(state: tuple[jax.Array, ...], bit: jax.Array) -> tuple[tuple[jax.Array, ...], None]:
        ranks, bounds, wanted, found = state
        low = (ranks >> bit) & 1 == 0
        lows = _counts_before(low)
        # A stable partition by this bit keeps each window's low and high halves contiguous.
        low_bounds = lows[bounds]
        in_window = low_bounds[1] - low_bounds[0]
        high = wanted >= in_window
        bounds = jnp.where(high[None], lows[-1] + bounds - low_bounds, low_bounds)
        place = jnp.where(low, lows[:-1], lows[-1] + index - lows[:-1])
        ranks = ranks.at[place].set(ranks, unique_indices=True)
        return (ranks, bounds, jnp.where(high, wanted - in_window, wanted), 2 * found + high.astype(found.dtype)), None

    bounds = jnp.broadcast_to(jnp.stack([start, stop])[:, None], (2, 2, size))
    bits = jnp.arange((size - 1).bit_length())[::-1]
    state: tuple[jax.Array, ...] = ranks, bounds, wanted, jnp.zeros_like(wanted)
    found = lax.scan(descend, state, bits)[0][-1]
    return jnp.where(n > 0, values[order[found]].mean(0), jnp.nan)


def local_median(values: jax.Array, reach: int, axis: int = 0, *, spacing: int = 1) -> jax.Array:
    """The lower median of the 2 * `reach` + 1 elements, `spacing` apart, around each; NaNs take no part.

    For small windows: a sorting network, so that every step is one vectorised minimum or maximum.
    """
    size, margin = values.shape[axis], reach * spacing
    padded = jnp.pad(
        values, [(margin, margin) if i == axis else (0, 0) for i in range(values.ndim)], constant_values=jnp.nan
    )
    window = [lax.slice_in_dim(padded, i * spacing, i * spacing + size, axis=axis) for i in range(2 * reach + 1)]
    # NaNs become -inf and +inf in turn, which leaves the median of the rest in the middle.
    low = jnp.ones(values.shape, bool)
    for i, x in enumerate(window):
        window[i], low = jnp.where(jnp.isnan(x), jnp.where(low, -jnp.inf, jnp.inf), x), low ^ jnp.isnan(x)
    for sweep in range(len(window)):
        for i in range(sweep % 2, len(window) - 1, 2):
            a, b = window[i : i + 2]
            window[i : i + 2] = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    return jnp.where(jnp.isinf(window[reach]), jnp.nan, window[reach])


def _counts_before(mask: jax.Array) -> jax.Array:
    """[n + 1]: how many are True before each position."""
    return running(jnp.pad(mask.astype(int), (1, 0)), lax.add, 0)


def _from_key(key: jax.Array) -> jax.Array:
    """The float32 at this place in the order of all float32s."""
    sign = jnp.uint32(1 << 31)
    return lax.bitcast_convert_type(jnp.where(key >= sign, key ^ sign, ~key), jnp.float32)
