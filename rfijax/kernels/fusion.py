"""Handles on how XLA fuses and vectorises array operations on the CPU."""

import functools
import operator
from collections.abc import Callable, Iterable

import jax
from jax import lax

# `compiler_options` for an outermost `jit`: use AVX-512 where there is any. Other back ends ignore it.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}

FOLD = 16
_TURNED_AT_ONCE, _BAND = 2**18, 16  # samples, rows


def added(terms: Iterable[jax.Array]) -> jax.Array:
    """The sum of a few arrays. Unlike a reduction, it is fused with whatever computes them."""
    return functools.reduce(operator.add, terms)


def folded(
    term: Callable[..., jax.Array],
    reducer: Callable[[jax.Array, jax.Array], jax.Array],
    *arrays: jax.Array,
    axis: int = 0,
) -> jax.Array:
    """The first step of reducing `term(*arrays)` along `axis`: it leaves up to `FOLD` times less to store and read."""
    size = arrays[0].shape[axis]
    step = size // max(n for n in range(1, FOLD + 1) if size % n == 0)
    parts = ([lax.slice_in_dim(x, start, start + step, axis=axis) for x in arrays] for start in range(0, size, step))
    return functools.reduce(reducer, (term(*part) for part in parts))


@jax.custom_vjp
def stored(x: jax.Array) -> jax.Array:
    """`x`, written to memory once. Fused into a transposition or a gather, its arithmetic would not be vectorised."""
    if jax.default_backend() != "cpu":
        return x
    # Fusion ignores a bare barrier. But a loop's state lives in memory, and the barrier hides that this one never runs.
    return lax.fori_loop(0, lax.optimization_barrier(0), lambda _, x: x + x, x)


stored.defvjp(lambda x: (stored(x), None), lambda _, cotangent: (stored(cotangent),))


def transposed(image: jax.Array) -> jax.Array:
    """`image.T`, stored. It is stored flat, or XLA would only relabel the axes and turn it anew for each reader."""
    rows, columns = image.shape
    if image.size > _TURNED_AT_ONCE and rows % _BAND == 0:
        # A whole column does not fit the cache, above all when the width is a power of two.
        bands = stored(image.reshape(-1, _BAND, columns).swapaxes(1, 2).ravel()).reshape(-1, columns, _BAND)
        return stored(bands.swapaxes(0, 1).ravel()).reshape(columns, rows)
    return stored(image.T.ravel()).reshape(columns, rows)
