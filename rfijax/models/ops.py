"""Convolution, pooling and normalisation as pure functions of [batch, height, width, channels] arrays.

On the CPU, XLA is several times slower than its peak when there are few channels. There, a run of neighbouring columns
is treated as channels, which moves no data and changes no result.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rfijax.kernels.fusion import added, stored

Padding = tuple[int, int]
Normalised = tuple[jax.Array, jax.Array, jax.Array]

_LANES = 32  # channels from which XLA's convolution takes its fast path, and runs at full speed
_TINY = 9  # samples in an image no larger than a kernel, which XLA convolves 30 times slower
_LAYOUT = ("NHWC", "HWIO", "NHWC")


def conv(x: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    """Correlate with `kernel` [rows, columns, in, out] at stride 1, with `padding` zeros either side of each axis."""
    return (conv_cpu if jax.default_backend() == "cpu" else conv_plain)(x, kernel, padding)


def conv_plain(x: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    return lax.conv_general_dilated(x, kernel, (1, 1), [(p, p) for p in padding], dimension_numbers=_LAYOUT)


def conv_cpu(x: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    if kernel.shape[:2] == (1, 1):
        return _conv_in_runs(x, kernel, padding)
    if kernel.shape[2] >= _LANES * kernel.shape[3]:
        return _conv_by_taps(x, kernel, padding)
    return (_conv_by_patches if x.shape[1] * x.shape[2] <= _TINY else _conv_with_gradient)(x, kernel, padding)


def _conv_by_patches(x: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    """One matrix product with every patch of the input."""
    rows, columns, _, outputs = kernel.shape
    x = jnp.pad(x, [(0, 0), *((p, p) for p in padding), (0, 0)])
    height, width = x.shape[1] - rows + 1, x.shape[2] - columns + 1
    patches = jnp.concatenate([x[:, i : i + height, j : j + width] for i in range(rows) for j in range(columns)], -1)
    return (patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, outputs)).reshape(-1, height, width, outputs)


def _conv_by_taps(x: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    """One matrix product for all the taps, whose results are then shifted and added. It suits very few outputs."""
    rows, columns, inputs, _ = kernel.shape
    taps = (x.reshape(-1, inputs) @ kernel.transpose(2, 0, 1, 3).reshape(inputs, -1)).reshape(*x.shape[:3], -1)
    taps = jnp.pad(taps, [(0, 0), *((p, p) for p in padding), (0, 0)])
    height, width = taps.shape[1] - rows + 1, taps.shape[2] - columns + 1
    parts = jnp.split(taps, rows * columns, -1)
    return added(parts[i * columns + j][:, i : i + height, j : j + width] for i in range(rows) for j in range(columns))


def _run(width: int, channels: int) -> int:
    """How many neighbouring columns to take together."""
    return math.gcd(width, 1 << ((_LANES - 1) // channels).bit_length())


def _conv_in_runs(x: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    """Computes a run of output columns at a time, as the channels of one strided convolution with a wider kernel."""
    rows, columns, inputs, outputs = kernel.shape
    width = x.shape[2] + 2 * padding[1] - columns + 1
    run = _run(width, outputs)
    if run > 1:
        shifts = np.stack([np.eye(columns, columns + run - 1, i, kernel.dtype) for i in range(run)])
        kernel = jnp.einsum("scw,rcio->rwiso", shifts, kernel).reshape(rows, -1, inputs, run * outputs)
    if (rows, columns, *padding) == (1, 1, 0, 0):
        y = x.reshape(-1, run * inputs) @ kernel.reshape(run * inputs, -1)
    else:
        y = lax.conv_general_dilated(x, kernel, (1, run), [(p, p) for p in padding], dimension_numbers=_LAYOUT)
    return y.reshape(len(x), -1, width, outputs)


def _conv_forward(x: jax.Array, kernel: jax.Array, padding: Padding) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return _conv_in_runs(x, kernel, padding), (x, kernel)


def _conv_backward(padding: Padding, saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Left to JAX, the input's gradient would be a dilated convolution, which has no fast path.
    x, kernel = saved
    rest = (kernel.shape[0] - 1 - padding[0], kernel.shape[1] - 1 - padding[1])
    (dkernel,) = jax.linear_transpose(lambda k: _conv_in_runs(x, k, padding), kernel)(dy)
    return _conv_in_runs(dy, kernel[::-1, ::-1].swapaxes(2, 3), rest), dkernel


_conv_with_gradient = jax.custom_vjp(_conv_in_runs, nondiff_argnums=(2,))
_conv_with_gradient.defvjp(_conv_forward, _conv_backward)


def conv_transpose(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """The 2x2 transposed convolution of stride 2. Its outputs do not overlap, so it is a 1x1 one, rearranged."""
    batch, height, width, inputs = x.shape
    blocks = conv(x, kernel.transpose(2, 0, 1, 3).reshape(1, 1, inputs, -1), (0, 0))
    return stored(blocks.reshape(batch, height, width, 2, -1).swapaxes(2, 3).reshape(batch, 2 * height, 2 * width, -1))


@jax.custom_vjp
def max_pool(x: jax.Array) -> jax.Array:
    """The maximum of each 2x2 block. Equal maxima each get the whole gradient; after a ReLU they are zeros."""
    rows = jnp.maximum(x[:, ::2], x[:, 1::2])
    return jnp.maximum(rows[:, :, ::2], rows[:, :, 1::2])


def _pool_forward(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    y = max_pool(x)
    return y, (x, y)


def _pool_backward(saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array]:
    x, y = saved

    def spread(a: jax.Array) -> jax.Array:
        return jnp.concatenate([a, a], -1).reshape(len(a) * a.shape[1], 1, -1)

    blocks = x.reshape(len(y) * y.shape[1], 2, -1)
    return (jnp.where(blocks == spread(y), spread(dy), 0).reshape(x.shape),)


max_pool.defvjp(_pool_forward, _pool_backward)


def dropout(x: jax.Array, key: jax.Array, rate: float) -> jax.Array:
    """Zeroes a share `rate` of the values at random, and scales up the rest.

    The draw is MurmurHash3's finaliser of each position. JAX's own generator would take a fifth of U-Net's step.
    """
    offset, salt = jax.random.bits(key, (2,), jnp.uint32)
    bits = jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape) + offset
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B) ^ salt
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return jnp.where(bits >= np.uint32(rate * 2**32), x / (1 - rate), 0)


@partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def batch_norm(x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float, relu: bool) -> Normalised:
    """`x` normalised by its own statistics, then rectified if `relu`; and each channel's float32 mean and variance.

    The statistics are for running averages: no gradient flows back from them.
    """
    return _norm_forward(x, scale, bias, epsilon, relu)[0]


def _norm_forward(
    x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float, relu: bool
) -> tuple[Normalised, tuple[jax.Array, ...]]:
    rows = _Rows(x)
    values = rows.of(x)
    mean = rows.mean(values)
    variance = jnp.maximum(rows.mean(values * values) - mean * mean, 0)
    inverse = lax.rsqrt(variance + epsilon)
    gain = scale * inverse
    a, b = rows.tile(gain, bias - mean * gain)
    y = a * values + b
    y = rows.image(jnp.maximum(y, 0) if relu else y)
    return (y, mean, variance), (x, y, mean, inverse, gain)


def _norm_backward(epsilon: float, relu: bool, saved: tuple[jax.Array, ...], cotangents: Normalised) -> Normalised:
    # Two sums and one pass, which keep nothing that the convolutions on either side do not.
    x, y, mean, inverse, gain = saved
    rows = _Rows(x)
    values, dy = rows.of(x), rows.of(cotangents[0])
    if relu:
        dy = jnp.where(rows.of(y) > 0, dy, 0)
    dbias = rows.mean(dy)
    dscale = (rows.mean(dy * values) - mean * dbias) * inverse
    slope = gain * dscale * inverse
    a, b, c = rows.tile(gain, -slope, mean * slope - gain * dbias)
    return rows.image(a * dy + b * values + c), rows.samples * dscale, rows.samples * dbias


batch_norm.defvjp(_norm_forward, _norm_backward)


class _Rows:
    """Views images like `x` as float32 matrices. On the CPU a row holds enough samples to fill the vector registers."""

    def __init__(self, x: jax.Array) -> None:
        self.shape, self.dtype = x.shape, x.dtype
        batch, height, width, self.channels = x.shape
        self.samples = batch * height * width
        # The convolution's own run: XLA does not vectorise a loop that mixes two row lengths.
        self.run = _run(width, self.channels) if jax.default_backend() == "cpu" else 1

    def of(self, x: jax.Array) -> jax.Array:
        return x.reshape(-1, self.run * self.channels).astype(jnp.float32)

    def image(self, rows: jax.Array) -> jax.Array:
        return rows.astype(self.dtype).reshape(self.shape)

    def tile(self, *per_channel: jax.Array) -> jax.Array:
        # As a product, which XLA computes once. It would fuse `jnp.tile` into the loop over samples, and not vectorise.
        vectors = jnp.stack(per_channel)
        return vectors @ np.tile(np.eye(self.channels, dtype=np.float32), self.run) if self.run > 1 else vectors

    def mean(self, rows: jax.Array) -> jax.Array:
        return rows.sum(0).reshape(self.run, self.channels).sum(0) / self.samples
