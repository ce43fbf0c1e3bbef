"""Smooth backgrounds that ignore flagged samples."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rfijax.classical.fusion import added

_BIN = 3


def gaussian(reach: int, variance: float) -> np.ndarray:
    """[2 * reach + 1] filter taps, 1 at the centre."""
    return np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * variance)).astype(np.float32)


def _convolve(image: jax.Array, taps: np.ndarray, axis: int) -> jax.Array:
    """`image` filtered along `axis` by symmetric `taps`, with zeros beyond its edges."""
    size = image.shape[axis]
    reach = min(len(taps) // 2, size - 1)
    taps = taps[len(taps) // 2 - reach :][: 2 * reach + 1]
    padded = jnp.pad(image, [(reach, reach) if i == axis else (0, 0) for i in range(image.ndim)])
    return added(tap * lax.slice_in_dim(padded, i, i + size, axis=axis) for i, tap in enumerate(taps))


def background(image: jax.Array, ignore: jax.Array) -> jax.Array:
    """AOFlagger's background of `image` [time, freq]: a Gaussian-weighted mean of bins of three time steps."""
    total, n = (
        lax.reduce_window(plane, 0.0, lax.add, (_BIN, 1), (_BIN, 1), [(0, -len(image) % _BIN), (0, 0)])
        for plane in (jnp.where(ignore, 0, image), (~ignore).astype(jnp.float32))
    )
    smooth = weighted_mean(total / jnp.maximum(n, 1), n == 0, gaussian(10, 2.5), gaussian(15, 5.0))
    return jnp.repeat(smooth, _BIN, axis=0)[: len(image)]


def weighted_mean(image: jax.Array, ignore: jax.Array, time_taps: np.ndarray, freq_taps: np.ndarray) -> jax.Array:
    """The mean of the samples around each one of `image` [time, freq], or 0 where all are ignored."""
    total, weight = (
        _convolve(_convolve(plane, time_taps, 0), freq_taps, 1)
        for plane in (jnp.where(ignore, 0, image), (~ignore).astype(jnp.float32))
    )
    return jnp.where(weight > 0, total / weight, 0)
