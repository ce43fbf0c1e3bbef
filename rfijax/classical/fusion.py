"""Two handles on how XLA fuses array operations on the CPU."""

import functools
import operator
from collections.abc import Iterable

import jax
from jax import lax


def added(terms: Iterable[jax.Array]) -> jax.Array:
    """The sum of a few arrays. Unlike a reduction, it is fused with whatever computes them."""
    return functools.reduce(operator.add, terms)


@jax.custom_vjp
def stored(x: jax.Array) -> jax.Array:
    """`x`, written to memory once. Fused into a transposition or a gather, its arithmetic would not be vectorised."""
    if jax.default_backend() != "cpu":
        return x
    # Fusion ignores a bare barrier. But a loop's state lives in memory, and the barrier hides that this one never runs.
    return lax.fori_loop(0, lax.optimization_barrier(0), lambda _, x: x + x, x)


stored.defvjp(lambda x: (stored(x), None), lambda _, cotangent: (stored(cotangent),))
