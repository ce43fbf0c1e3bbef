"""Sliding-window and running reductions along one axis, in a logarithmic number of vectorised steps.

Each step is a `reduce_window` over four dilated taps. Written as shifted slices instead, the steps are fused by XLA
into one expression that recomputes its inputs, which is 20 to 60 times slower.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Reducer = Callable[[jax.Array, jax.Array], jax.Array]

_TAPS = 4
_CACHED, _STRIP = 2**20, 2**17  # samples
_VECTOR = 128  # the shortest row that XLA's vector loops run well on


def sliding(x: jax.Array, reducer: Reducer, length: int, axis: int, identity: float = 0) -> jax.Array:
    """`reducer` over every whole window of `length`, a power of two. The axis shrinks by `length - 1`."""
    spacing = 1
    while spacing < length:
        taps = min(_TAPS, length // spacing)
        x = _reduce_taps(x, reducer, identity, axis, taps, spacing)
        spacing *= taps
    return x


def spread(starts: jax.Array, length: int, axis: int) -> jax.Array:
    """uint8, 1 at every sample of the windows that `starts` marks: the inverse of `sliding` in shape."""
    padded = _pad(starts.astype(jnp.uint8), 0, axis, (length - 1, length - 1))
    return sliding(padded, lax.max, length, axis)


def running(x: jax.Array, reducer: Reducer, axis: int, identity: float = 0) -> jax.Array:
    """`reducer` over each sample and all before it."""
    spacing = 1
    while spacing < x.shape[axis]:
        taps = min(_TAPS, -(-x.shape[axis] // spacing))
        reach = (taps - 1) * spacing
        x = _pad(x, identity, axis, (reach, 0))
        x = _reduce_taps(x, reducer, identity, axis, taps, spacing)
        spacing *= taps
    return x


def in_strips(update: Callable[[jax.Array], jax.Array], image: jax.Array, axis: int) -> jax.Array:
    """`update(image)`, for an `update` that treats each line along `axis` of a 2-D image on its own.

    On the CPU a large image goes strip by strip, so that the intermediate arrays stay in the cache: twice as fast.
    """
    across, lines = 1 - axis, image.shape[1 - axis]
    most = max(_STRIP // image.shape[axis], 1 if axis else _VECTOR)
    width = max(n for n in range(1, min(most, lines) + 1) if lines % n == 0)
    if jax.default_backend() != "cpu" or image.size <= _CACHED or 2 * width <= most:
        return update(image)

    def one(index: jax.Array, image: jax.Array) -> jax.Array:
        strip = lax.dynamic_slice_in_dim(image, index * width, width, across)
        return lax.dynamic_update_slice_in_dim(image, update(strip), index * width, across)

    return lax.fori_loop(0, lines // width, one, image)


def _pad(x: jax.Array, value: float, axis: int, widths: tuple[int, int]) -> jax.Array:
    return jnp.pad(x, [widths if i == axis else (0, 0) for i in range(x.ndim)], constant_values=value)


def _reduce_taps(x: jax.Array, reducer: Reducer, identity: float, axis: int, taps: int, spacing: int) -> jax.Array:
    window, dilation = ([n if i == axis else 1 for i in range(x.ndim)] for n in (taps, spacing))
    start = np.array(identity, x.dtype)
    return lax.reduce_window(x, start, reducer, window, [1] * x.ndim, "VALID", window_dilation=dilation)
