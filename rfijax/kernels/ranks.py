"""Order statistics that never sort a whole image."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from rfijax.kernels.fusion import FOLD, folded, stored
from rfijax.kernels.windows import pad_axis, running

Axes = int | tuple[int, ...] | None


def count(mask: jax.Array, axis: Axes = None) -> jax.Array:
    """How many are True, as float32, which XLA sums three times faster than integers. Keeps the reduced axes."""
    return _count_where(lambda part: part, mask, axis)


def _count_where(test: Callable[[jax.Array], jax.Array], values: jax.Array, axis: Axes) -> jax.Array:
    """`count(test(values), axis)`, with no mask written to memory."""
    first = 0 if axis is None else axis if isinstance(axis, int) else axis[0]
    counts = folded(lambda part: test(part).astype(jnp.int32), lax.add, values, axis=first)
    return jnp.sum(counts, axis, jnp.float32, keepdims=True)


def select(values: jax.Array, rank: jax.Array, axis: Axes = None, *, bits: int = 32) -> jax.Array:
    """The element of 0-based ascending `rank` along `axis`. NaNs take no part. The reduced axes are kept.

    Bisects on the bits of a float32, with one pass over `values` a bit. With fewer than 32 `bits` the answer is rounded
    down, by at most 2**(9 - bits) of itself.
    """

    def below(key: jax.Array) -> jax.Array:
        return _count_where(lambda part: part < _from_key(key), values, axis)

    return _from_key(_bisect(below, rank, bits, jnp.uint32))


def quantile(values: jax.Array, share: float, *, bits: int = 32) -> jax.Array:
    """The scalar that `select` gives for this `share` of all the finite `values`, in half the time.

    It settles a byte at a time, so that a pass reads one byte a sample.
    """
    absent = ~jnp.uint32(0)
    keys = pad_axis(
        jnp.where(jnp.isfinite(values), _to_key(values), absent).ravel(), 0, (0, -values.size % FOLD**2), absent
    )
    rank = jnp.floor(share * count(keys != absent)[0])

    def settle(key: jax.Array, shift: jax.Array) -> tuple[jax.Array, None]:
        digits = jnp.minimum((jnp.maximum(keys, key) - key) >> shift, 255).astype(jnp.uint8)

        def below(digit: jax.Array) -> jax.Array:
            counts = stored(folded(lambda part: (part < digit).astype(jnp.uint8), lax.add, digits))
            return folded(lambda part: part.astype(jnp.int16), lax.add, counts).sum(dtype=jnp.float32)

        return key | _bisect(below, rank, 8, jnp.uint8).astype(jnp.uint32) << shift, None

    key, _ = lax.scan(settle, jnp.uint32(0), jnp.arange(24, 24 - bits, -8).astype(jnp.uint32))
    return _from_key(key >> (32 - bits) << (32 - bits))


def _bisect(below: Callable[[jax.Array], jax.Array], rank: jax.Array, bits: int, dtype: DTypeLike) -> jax.Array:
    """The highest unsigned key, zero after its first `bits`, with no more than `rank` values `below` it."""
    top = jnp.array(1 << (jnp.iinfo(dtype).bits - 1), dtype)

    def refine(bit: jax.Array, key: jax.Array) -> jax.Array:
        trial = key | (top >> bit.astype(dtype))
        return jnp.where(below(trial) <= rank, trial, key)

    return lax.fori_loop(0, bits, refine, jnp.zeros(rank.shape, dtype))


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
    padded = pad_axis(values, axis, (margin, margin), jnp.nan)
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


def _to_key(values: jax.Array) -> jax.Array:
    """Each float32's place in the order of all float32s. Both zeros take that of +0."""
    raw = lax.bitcast_convert_type(values, jnp.uint32)
    return jnp.where(values < 0, ~raw, raw | jnp.uint32(1 << 31))


def _from_key(key: jax.Array) -> jax.Array:
    """The float32 at this place in the order of all float32s."""
    sign = jnp.uint32(1 << 31)
    return lax.bitcast_convert_type(jnp.where(key >= sign, key ^ sign, ~key), jnp.float32)
