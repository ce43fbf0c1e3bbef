"""3x3 convolution for the CPU by Winograd's F(4x4, 3x3) (Lavin and Gray 2016), in float32.

A 4x4 tile of output takes 36 products for each pair of channels, where the direct sum takes 144. They form 36 matrix
products, between transforms that cost little as long as they stay in the cache. So images go through in strips of rows.
The batch axis is never cut, so that it can stay split over devices.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rfijax.kernels.fusion import added, stored

Images = tuple[jax.Array, ...]  # each [batch, height, width, channels]; they are joined along their channels

TILE, SPAN = 4, 6
_CHANNELS = 32  # with fewer, the transforms cost more than is saved
_LARGE, _BLOCK = 512, 64  # a large kernel comes from memory, faster in narrow blocks of outputs
_WORK = 2**23  # samples times pairs of channels

# Tiles in a strip. In flagging it should fit a core's cache. In training the cores share each strip, and a longer one
# spreads the cost of adding up the kernel's gradient.
_FLAGGING_STRIP, _TRAINING_STRIP = 128, 512

# With infinity, where the polynomials are evaluated. These round less than the usual 0, 1, -1, 2 and -2.
_POINTS = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])


def _evaluation(terms: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_KERNEL = np.kron(_evaluation(3), _evaluation(3)).astype(np.float32)
_INPUT = np.linalg.inv(_evaluation(SPAN)).T.astype(np.float32)
_OUTPUT = _evaluation(TILE).T.astype(np.float32)


def suits(kernel: jax.Array) -> bool:
    """Whether this is faster than XLA's convolution for `kernel` [rows, columns, in, out]."""
    wide = kernel.shape[:2] == (3, 3) and min(kernel.shape[2:]) >= _CHANNELS
    return wide and kernel.dtype == jnp.float32 and jax.default_backend() == "cpu"


def pays(x: jax.Array, kernel: jax.Array) -> bool:
    """Whether `conv` is worth compiling for images like `x`."""
    return suits(kernel) and min(x.shape[1:3]) >= TILE and math.prod(x.shape[:3] + kernel.shape[2:]) >= _WORK


def transformed(kernel: jax.Array) -> list[jax.Array]:
    """[3, 3, in, out] as `apply` takes it: [36, in, out], in blocks of outputs."""
    outputs = kernel.shape[3]
    block = _BLOCK if outputs >= _LARGE else outputs
    return [_product(_KERNEL, kernel[..., start : start + block]) for start in range(0, outputs, block)]


@partial(jax.jit, static_argnames="relu")
def apply(inputs: Images, blocks: Sequence[jax.Array], bias: jax.Array, relu: bool) -> jax.Array:
    """Correlate with a `transformed` kernel, keeping the size; add `bias`; and rectify if `relu`."""
    strips = _Strips(inputs[0], _FLAGGING_STRIP)
    return strips.convolved(inputs, blocks, lambda y: jnp.maximum(y + bias, 0) if relu else y + bias)


@jax.custom_vjp
@jax.jit
def conv(inputs: Images, kernel: jax.Array) -> jax.Array:
    """Correlate with `kernel` [3, 3, in, out], keeping the size."""
    strips = _Strips(inputs[0], _TRAINING_STRIP)
    return strips.convolved(inputs, [_product(_KERNEL + strips.zero, kernel)], lambda y: y)


@jax.jit
def _backward(saved: tuple[Images, jax.Array], dy: jax.Array) -> tuple[Images, jax.Array]:
    # The input's gradient is a convolution of `dy` with the reversed kernel. The kernel's is that convolution's own
    # gradient for a cotangent `inputs`, so the two share the transform of `dy`.
    inputs, kernel = saved
    strips = _Strips(dy, _TRAINING_STRIP)
    ends = np.cumsum([x.shape[-1] for x in inputs])[:-1]
    padded = tuple(map(strips.padded, inputs))
    reverse = _KERNEL[:, ::-1]
    matrices = _product(reverse + strips.zero, kernel)

    def step(index: Any, carry: tuple[Images, jax.Array]) -> tuple[Images, jax.Array]:
        spread = _spread(strips.take((dy,), index), _INPUT)
        parts = jnp.split(strips.image(jnp.einsum("pto,pio->pti", spread, matrices)), ends, -1)
        dxs = tuple(strips.put(dx, index, part) for dx, part in zip(carry[0], parts, strict=True))
        strip = jnp.concatenate([lax.dynamic_slice_in_dim(x, index * strips.rows, strips.rows, 1) for x in padded], -1)
        term = jnp.einsum("pti,pto->pio", _spread(stored(strip), _OUTPUT.T), spread)
        return dxs, term if strips.count == 1 else carry[1] + term

    start = tuple(strips.empty(x.shape[-1]) for x in inputs), jnp.full_like(matrices, strips.zero)
    dxs, total = strips.sweep(step, start)
    return tuple(map(strips.cropped, dxs)), _product(reverse.T, total).reshape(kernel.shape)


conv.defvjp(lambda inputs, kernel: (conv(inputs, kernel), (inputs, kernel)), _backward)


@jax.jit
def _product(matrix: jax.Array, kernel: jax.Array) -> jax.Array:
    """`matrix` applied to the taps of `kernel` [..., in, out]: [taps, in, out]."""
    return (matrix @ kernel.reshape(matrix.shape[1], -1)).reshape(-1, *kernel.shape[-2:])


def _mix(matrix: np.ndarray, terms: Sequence[jax.Array], axis: int) -> jax.Array:
    """`matrix` times a list of arrays, along a new `axis`."""
    shape = [-1 if i == axis else 1 for i in range(terms[0].ndim + 1)]
    return added(column.reshape(shape) * jnp.expand_dims(x, axis) for column, x in zip(matrix.T, terms, strict=True))


def _spread(strip: jax.Array, matrix: np.ndarray) -> jax.Array:
    """`matrix` applied along both axes of each tile: [36, tiles, channels]."""

    def taps(x: jax.Array, axis: int) -> list[jax.Array]:
        count = matrix.shape[1]
        return [lax.slice_in_dim(x, i, x.shape[axis] - count + i + 1, TILE, axis) for i in range(count)]

    rows = stored(_mix(matrix, taps(strip, 1), 0))
    return _mix(matrix, taps(rows, 3), 1).reshape(SPAN**2, -1, strip.shape[-1])


class _Strips:
    """Cuts images of the size of `x` into equal strips of about `tiles` whole tiles."""

    def __init__(self, x: jax.Array, tiles: int) -> None:
        self.batch, self.height, self.width = x.shape[:3]
        down, across = math.ceil(self.height / TILE), math.ceil(self.width / TILE)
        self.rows = TILE * math.ceil(down / math.ceil(self.batch * down * across / tiles))
        self.columns = TILE * across
        self.count = math.ceil(self.height / self.rows)
        # XLA computes whatever it can as early as it can, and keeps it: every layer's buffers and kernels at once.
        # This comes from a loop that never runs, so what uses it has to wait for `x`.
        self.zero = lax.fori_loop(0, lax.optimization_barrier(0), lambda i, _: x[:, i, 0, 0].sum(), np.float32(0))

    def convolved(self, inputs: Images, blocks: Sequence[jax.Array], finish: Callable[[Any], Any]) -> jax.Array:
        def step(index: Any, y: jax.Array) -> jax.Array:
            spread = _spread(self.take(inputs, index), _INPUT)
            return self.put(y, index, finish(self.image(jnp.concatenate([spread @ block for block in blocks], -1))))

        return self.cropped(self.sweep(step, self.empty(sum(block.shape[-1] for block in blocks))))

    def sweep(self, step: Callable[[Any, Any], Any], start: Any) -> Any:
        return step(0, start) if self.count == 1 else lax.fori_loop(0, self.count, step, start)

    def take(self, images: Images, index: Any) -> jax.Array:
        """A strip and one sample around it, with zeros outside the image."""
        rows = index * self.rows + np.arange(-1, self.rows + 1)
        inside = ((rows >= 0) & (rows < self.height))[:, None, None]
        strip = jnp.where(inside, jnp.concatenate([x.take(rows, 1, mode="clip") for x in images], -1), 0)
        return stored(jnp.pad(strip, [(0, 0), (0, 0), (1, self.columns - self.width + 1), (0, 0)]))

    def image(self, products: jax.Array) -> jax.Array:
        """The strip that `products` [36, tiles, channels] stand for."""
        products = products.reshape(SPAN, SPAN, self.batch, self.rows // TILE, self.columns // TILE, -1)
        rows = stored(_mix(_OUTPUT, jnp.unstack(products, axis=1), 4))
        rows = rows.reshape(*rows.shape[:3], self.columns, -1)
        return _mix(_OUTPUT, jnp.unstack(rows), 2).reshape(self.batch, self.rows, self.columns, -1)

    def empty(self, channels: int) -> jax.Array:
        return jnp.full((self.batch, self.count * self.rows, self.columns, channels), self.zero)

    def put(self, image: jax.Array, index: Any, strip: jax.Array) -> jax.Array:
        return lax.dynamic_update_slice_in_dim(image, strip, index * self.rows, 1, allow_negative_indices=False)

    def padded(self, image: jax.Array) -> jax.Array:
        return jnp.pad(
            image, [(0, 0), (0, self.count * self.rows - self.height), (0, self.columns - self.width), (0, 0)]
        )

    def cropped(self, image: jax.Array) -> jax.Array:
        return image[:, : self.height, : self.width]
