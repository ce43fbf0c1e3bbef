"""Sliding-window and running reductions along one axis, in a logarithmic number of vectorised steps.

Each step is a `reduce_window` over a few dilated taps. Written as shifted slices instead, the steps are fused by XLA
into one expression that recomputes its inputs, which is 20 to 60 times slower.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from rfijax.kernels.fusion import added, stored

Reducer = Callable[[jax.Array, jax.Array], jax.Array]

_TAPS, _MOST_TAPS = 4, 8
_CACHED, _STRIP = 2**20, 2**16  # samples
_STRIP_COLUMNS = 128  # shorter pieces of rows come from memory too slowly


def pad_axis(x: jax.Array, axis: int, widths: tuple[int, int], value: ArrayLike = 0) -> jax.Array:
    """`x` with `widths` more elements before and after it along `axis`."""
    return jnp.pad(x, [widths if i == axis else (0, 0) for i in range(x.ndim)], constant_values=value)


def sliding(
    x: jax.Array, reducer: Reducer, length: int, axis: int, identity: float = 0, *, spacing: int = 1
) -> jax.Array:
    """`reducer` over every whole window of `length` elements, a power of two, that lie `spacing` apart."""
    while length > 1:
        taps = _TAPS if length == _TAPS**2 else min(length, _MOST_TAPS)
        length //= taps
        x = _reduce_taps(x, reducer, identity, axis, taps, length * spacing)
    return x


def window_sums(row: jax.Array, length: int, spacing: int) -> jax.Array:
    """`sliding` sums along `row` [1, n], with the last step left for XLA to fuse into whatever reads them."""
    taps = min(length, _TAPS) if length * spacing > 2 else 1  # LLVM vectorises a sum of two neighbours badly
    row = sliding(row, lax.add, length // taps, 1, spacing=taps * spacing)
    size = row.shape[1] - (taps - 1) * spacing
    return added(row[:, i * spacing : i * spacing + size] for i in range(taps))


def spread(starts: jax.Array, length: int, spacing: int) -> jax.Array:
    """uint8, 1 at every sample of the windows that `starts` [1, n] marks: the inverse of `window_sums` in shape."""
    # XLA would fuse a pad, or the concatenation of vectors, into its neighbours, and so put a branch in their loops.
    margin = lax.optimization_barrier(jnp.zeros((1, (length - 1) * spacing), jnp.uint8))
    padded = jnp.concatenate([margin, starts.astype(jnp.uint8), margin], 1)
    return sliding(padded, lax.bitwise_or, length, 1, spacing=spacing)


def running(x: jax.Array, reducer: Reducer, axis: int, identity: float = 0) -> jax.Array:
    """`reducer` over each sample and all before it."""
    spacing = 1
    while spacing < x.shape[axis]:
        taps = min(_TAPS, -(-x.shape[axis] // spacing))
        x = pad_axis(x, axis, ((taps - 1) * spacing, 0), identity)
        x = _reduce_taps(x, reducer, identity, axis, taps, spacing)
        spacing *= taps
    return x


def strip_shape(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    """The piece of a 2-D image, whole along `axis`, to work on at once: on the CPU, one that stays in the cache."""
    length, lines = shape[axis], shape[1 - axis]
    most = max(_STRIP // length, 1 if axis else _STRIP_COLUMNS)
    width = max(n for n in range(1, min(most, lines) + 1) if lines % n == 0)
    if jax.default_backend() != "cpu" or length * lines <= _CACHED or length * width > 2 * _CACHED or 2 * width <= most:
        return shape
    return (width, length) if axis else (length, width)


def in_strips(update: Callable[[jax.Array], jax.Array], image: jax.Array, axis: int) -> jax.Array:
    """`update(image)`, by pieces of `strip_shape`, for an `update` that treats each line along `axis` on its own."""
    across = 1 - axis
    width = strip_shape(image.shape, axis)[across]
    if width == image.shape[across]:
        return update(image)

    def one(index: jax.Array, image: jax.Array) -> jax.Array:
        strip = stored(lax.dynamic_slice_in_dim(image, index * width, width, across))
        return lax.dynamic_update_slice_in_dim(image, update(strip), index * width, across)

    return lax.fori_loop(0, image.shape[across] // width, one, image)


def _reduce_taps(x: jax.Array, reducer: Reducer, identity: float, axis: int, taps: int, spacing: int) -> jax.Array:
    window, dilation = ([n if i == axis else 1 for i in range(x.ndim)] for n in (taps, spacing))
    start = np.array(identity, x.dtype)
    return lax.reduce_window(x, start, reducer, window, [1] * x.ndim, "VALID", window_dilation=dilation)
