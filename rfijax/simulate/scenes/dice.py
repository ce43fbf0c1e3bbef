"""Random numbers and random profiles for the scenes."""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rfijax.kernels.fusion import stored
from rfijax.kernels.windows import pad_axis

Shape = int | tuple[int, ...]

_WAVES = 40


class Dice:
    """Deals from one draw of `size` uniform numbers, since each call of JAX's generator is slow to compile."""

    def __init__(self, key: jax.Array, size: int) -> None:
        self._numbers, self._dealt = jax.random.uniform(key, (size,), minval=1e-7), 0

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, shape: Shape = ()) -> jax.Array:
        shape = (shape,) if isinstance(shape, int) else shape
        start, self._dealt = self._dealt, self._dealt + math.prod(shape)
        return (jnp.asarray(high) - low) * self._numbers[start : self._dealt].reshape(shape) + low

    def log(self, low: ArrayLike, high: ArrayLike, shape: Shape = ()) -> jax.Array:
        """Log-uniform."""
        return jnp.exp(self.uniform(jnp.log(low), jnp.log(high), shape))

    def chance(self, probability: ArrayLike, shape: Shape = ()) -> jax.Array:
        return self.uniform(shape=shape) < probability

    def sometimes(self, probability: ArrayLike, low: ArrayLike, high: ArrayLike, shape: Shape = ()) -> jax.Array:
        """Log-uniform with that probability, and else 0."""
        return self.chance(probability, shape) * self.log(low, high, shape)

    def sign(self, negative: ArrayLike = 0.5, shape: Shape = ()) -> jax.Array:
        return jnp.where(self.chance(negative, shape), -1.0, 1.0)

    def normal(self, shape: Shape = ()) -> jax.Array:
        return jax.scipy.special.ndtri(self.uniform(shape=shape))

    def smooth(self, scale: ArrayLike, size: int) -> jax.Array:
        """Curves [..., size] of unit variance, with no period much under `scale` (a scalar, or [..., 1]) samples."""
        periods = jnp.geomspace(4, 6000, _WAVES) * self.uniform(0.9, 1.1, _WAVES)
        waves = _cosine(jnp.arange(size) / periods[:, None] + self.uniform(shape=(_WAVES, 1)))
        weights = jnp.exp(-0.25 * (scale / periods) ** 4) * jnp.minimum(2 * scale / periods, 1)
        weights *= jnp.sqrt(2 / jnp.square(weights).sum(-1, keepdims=True))
        return (weights * self.normal(weights.shape)) @ waves

    def box(self, length: jax.Array, extent: jax.Array, size: int) -> jax.Array:
        """Bool [..., size]: runs of `length` [..., 1] samples within the first `extent`, or cut off by its ends."""
        length = jnp.maximum(jnp.floor(length), 1)
        start = jnp.floor(self.uniform(-0.3 * length + 0.3, extent - 0.7 * length + 0.7, length.shape))
        return (jnp.arange(size) >= start) & (jnp.arange(size) < start + length)

    def bell(self, width: jax.Array, extent: jax.Array, size: int) -> jax.Array:
        """Gaussians [..., size] of peak 1 and standard deviation `width` [..., 1], anywhere in the first `extent`."""
        return gaussian((jnp.arange(size) - self.uniform(0, extent, width.shape)) / width)

    def square_wave(self, period: jax.Array, duty: ArrayLike, size: int) -> jax.Array:
        """Bool [..., size]: on for the share `duty` of each `period` [..., 1], and for at least one sample."""
        phase = jnp.arange(size) + self.uniform(0, period, period.shape)
        phase -= period * jnp.floor(phase / period)
        return phase < jnp.maximum(duty * period, 1)

    def turns(self, fastest: ArrayLike, count: int, size: int) -> jax.Array:
        """[count, size] phases in turns, which advance by up to `fastest` a sample."""
        rate = self.sign(shape=(count, 1)) * self.log(2e-4, fastest, (count, 1))
        return self.uniform(shape=(count, 1)) + rate * jnp.arange(size)


def gaussian(x: jax.Array) -> jax.Array:
    return jnp.exp(-0.5 * jnp.minimum(x * x, 80))


def phasor(turns: jax.Array) -> jax.Array:
    return jax.lax.complex(stored(_cosine(turns)), stored(_cosine(turns - 0.25)))


def fraction(x: jax.Array) -> jax.Array:
    return x - jnp.floor(x)


def _cosine(turns: jax.Array) -> jax.Array:
    """cos(2 pi turns), by its series: XLA's own is not vectorised on the CPU."""
    angle = 2 * jnp.pi * (jnp.abs(fraction(turns) - 0.5) - 0.25)
    return sum(((-1) ** k / math.factorial(2 * k + 1) * angle ** (2 * k + 1) for k in range(1, 6)), angle)


def blurred(x: jax.Array, share: ArrayLike, axis: int) -> jax.Array:
    """`x` plus that `share` of each neighbour along `axis`."""
    size = x.shape[axis]
    x = stored(x)
    padded = pad_axis(x, axis=axis % x.ndim, widths=(1, 1), value=0)
    return x + share * (
        jax.lax.slice_in_dim(padded, 0, size, axis=axis) + jax.lax.slice_in_dim(padded, 2, size + 2, axis=axis)
    )
