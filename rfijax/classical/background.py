"""Smooth backgrounds that ignore flagged samples."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rfijax.kernels.fusion import added, stored
from rfijax.kernels.windows import pad_axis

_BIN = 3


def gaussian(reach: int, variance: float) -> np.ndarray:
    """[2 * reach + 1] filter taps, 1 at the centre."""
    return np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * variance)).astype(np.float32)


def _convolve(image: jax.Array, *taps: np.ndarray) -> jax.Array:
    """`image` filtered by symmetric `taps` along each axis in turn, with zeros beyond its edges."""
    shape = image.shape
    reaches = [min(len(line) // 2, size - 1) for line, size in zip(taps, shape, strict=True)]
    # Padded first, rows are not a power of two apart, so those under one filter do not evict each other from the cache.
    image = jnp.pad(image, [(reach, reach) for reach in reaches])
    for axis, (line, reach) in enumerate(zip(taps, reaches, strict=True)):
        near = line[len(line) // 2 - reach :][: 2 * reach + 1]
        image = added(tap * lax.slice_in_dim(image, i, i + shape[axis], axis=axis) for i, tap in enumerate(near))
    return image


def background(image: jax.Array, ignore: jax.Array) -> jax.Array:
    """AOFlagger's background of `image` [time, freq]: a Gaussian-weighted mean of bins of three time steps."""

    def binned(plane: jax.Array) -> jax.Array:
        plane = pad_axis(plane, 0, (0, -len(plane) % _BIN))
        return added(lax.slice_in_dim(plane, i, None, _BIN) for i in range(_BIN))

    total, n = binned(jnp.where(ignore, 0, image)), binned((~ignore).astype(jnp.float32))
    smooth = weighted_mean(total / jnp.maximum(n, 1), n == 0, gaussian(10, 2.5), gaussian(15, 5.0))
    steps = stored(jnp.broadcast_to(stored(smooth)[:, None], (len(smooth), _BIN, image.shape[1])))
    return steps.reshape(-1, image.shape[1])[: len(image)]


def weighted_mean(image: jax.Array, ignore: jax.Array, time_taps: np.ndarray, freq_taps: np.ndarray) -> jax.Array:
    """The mean of the samples around each one of `image` [time, freq], or 0 where all are ignored."""
    total, weight = (
        _convolve(plane, time_taps, freq_taps) for plane in (jnp.where(ignore, 0, image), (~ignore).astype(jnp.float32))
    )
    return jnp.where(weight > 0, total / weight, 0)
