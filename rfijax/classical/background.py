"""Smooth backgrounds that ignore flagged samples."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_BIN = 3


def gaussian(reach: int, variance: float) -> np.ndarray:
    """[2 * reach + 1] filter taps, 1 at the centre."""
    return np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * variance)).astype(np.float32)


def convolve(image: jax.Array, taps: np.ndarray, axis: int) -> jax.Array:
    """`image` filtered along `axis` by symmetric `taps`, with zeros beyond its edges."""
    size = image.shape[axis]
    reach = min(len(taps) // 2, size - 1)
    taps = taps[len(taps) // 2 - reach :][: 2 * reach + 1]
    padded = jnp.pad(image, [(reach, reach) if i == axis else (0, 0) for i in range(image.ndim)])
    padded = lax.optimization_barrier(padded)
    return sum((tap * lax.slice_in_dim(padded, i, i + size, axis=axis) for i, tap in enumerate(taps)), jnp.float32(0))


def background(image: jax.Array, ignore: jax.Array) -> jax.Array:
    """AOFlagger's background of `image` [time, freq]: a Gaussian-weighted mean of bins of three time steps."""
    times, channels = image.shape
    planes = jnp.stack([jnp.where(ignore, 0, image), (~ignore).astype(jnp.float32)])
    total, n = jnp.pad(planes, ((0, 0), (0, -times % _BIN), (0, 0))).reshape(2, -1, _BIN, channels).sum(2)
    planes = jnp.stack([total / jnp.maximum(n, 1), jnp.minimum(n, 1)])
    total, weight = convolve(convolve(planes, gaussian(10, 2.5), 1), gaussian(15, 5.0), 2)
    return jnp.repeat(jnp.where(weight > 0, total / weight, 0), _BIN, axis=0)[:times]
