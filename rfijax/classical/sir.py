"""The scale-invariant rank operator (Offringa, van de Gronde & Roerdink 2012): grows flags in proportion to them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_ETA = np.float32(0.2)
_MISSING_WEIGHT = np.float32(0.1)


def grow(mask: jax.Array, missing: jax.Array) -> jax.Array:
    """Flag each interval of `mask` [time, freq] that is at least 80% flagged: along time, then freq.

    A `missing` sample weighs as a tenth of an unflagged one, and is False in the result.
    """
    return _grow_down(_grow_down(mask, missing).T, missing.T).T


def _grow_down(mask: jax.Array, missing: jax.Array) -> jax.Array:
    # Ties are common (four flagged, one not). A serial float32 sum settles them as AOFlagger does; exact arithmetic
    # would flag 1 to 2% more.
    scores = jnp.where(missing, (_ETA - 1) * _MISSING_WEIGHT, jnp.where(mask, _ETA, _ETA - 1))

    def forward(state: tuple[jax.Array, jax.Array], score: jax.Array) -> tuple[tuple[jax.Array, ...], ...]:
        total, lowest = state[0] + score, jnp.minimum(*state)
        return (total, lowest), (total, lowest)

    def backward(highest: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        highest = jnp.maximum(highest, row[0])
        return highest, highest >= row[1]

    zeros = jnp.zeros_like(scores[0])
    _, rows = lax.scan(forward, (zeros, zeros), scores)
    return lax.scan(backward, zeros - jnp.inf, rows, reverse=True)[1] & ~missing
