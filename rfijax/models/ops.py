"""Convolution, pooling and normalisation as pure functions of [batch, height, width, channels] arrays."""

import jax
import jax.numpy as jnp
from jax import lax


def conv(x: jax.Array, kernel: jax.Array, padding: tuple[int, int]) -> jax.Array:
    """Correlate with `kernel` [rows, columns, in, out] at stride 1, with `padding` zeros either side of each axis."""
    pads = [(p, p) for p in padding]
    return lax.conv_general_dilated(x, kernel, (1, 1), pads, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def conv_transpose(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """The 2x2 transposed convolution of stride 2. Its outputs do not overlap, so it is one matrix product."""
    batch, height, width, _ = x.shape
    return jnp.einsum("bhwi,rcio->bhrwco", x, kernel).reshape(batch, 2 * height, 2 * width, -1)


def max_pool(x: jax.Array) -> jax.Array:
    """The maximum of each 2x2 block."""
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels).max((2, 4))


def batch_norm(
    x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`x` normalised by its own statistics, and each channel's float32 mean and variance."""
    wide = x.astype(jnp.float32)
    mean, variance = wide.mean((0, 1, 2)), wide.var((0, 1, 2))
    return ((wide - mean) * (scale * lax.rsqrt(variance + epsilon)) + bias).astype(x.dtype), mean, variance
