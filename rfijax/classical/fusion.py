"""A stop to XLA's fusion on the CPU, which ignores `optimization_barrier` for that purpose."""

import jax
from jax import lax


@jax.custom_vjp
def stored(x: jax.Array) -> jax.Array:
    """`x`, written to memory once. Fused into a transposition or a gather, its arithmetic would not be vectorised."""
    if jax.default_backend() != "cpu":
        return x
    # A loop's state lives in memory, and XLA cannot see that this loop never runs.
    return lax.fori_loop(0, lax.optimization_barrier(0), lambda _, x: x + x, x)


stored.defvjp(lambda x: (stored(x), None), lambda _, cotangent: (stored(cotangent),))
