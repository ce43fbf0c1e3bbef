"""The scale-invariant rank operator (Offringa, van de Gronde & Roerdink 2012): grows flags in proportion to them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rfijax.kernels.fusion import transposed

_ETA = np.float32(0.2)
_MISSING_WEIGHT = np.float32(0.1)
_CLEAN, _FLAGGED, _MISSING = np.arange(3, dtype=np.uint8)

_Sums = tuple[jax.Array, jax.Array]  # the scores' running total, and its lowest value before that


def grow(mask: jax.Array, missing: jax.Array) -> jax.Array:
    """Flag each interval of `mask` [time, freq] that is at least 80% flagged: along time, then freq.

    A `missing` sample weighs as a tenth of an unflagged one, and is False in the result.
    """
    kinds = jnp.where(missing, _MISSING, mask.astype(jnp.uint8))
    return transposed(_grow_down(transposed(_grow_down(kinds)))) == _FLAGGED


def _grow_down(kinds: jax.Array) -> jax.Array:
    # Ties are common (four flagged, one not). A serial float32 sum settles them as AOFlagger does; exact arithmetic
    # would flag 1 to 2% more.
    def score(kind: jax.Array) -> jax.Array:
        return jnp.where(kind == _MISSING, (_ETA - 1) * _MISSING_WEIGHT, jnp.where(kind == _FLAGGED, _ETA, _ETA - 1))

    def forward(state: _Sums, kind: jax.Array) -> tuple[_Sums, _Sums]:
        state = state[0] + score(kind), jnp.minimum(*state)
        return state, state

    def backward(highest: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        kind, total, lowest = row
        highest = jnp.maximum(highest, total)
        return highest, jnp.where(kind == _MISSING, kind, (highest >= lowest).astype(jnp.uint8))

    zeros = jnp.zeros(kinds.shape[1:], jnp.float32)
    sums: _Sums = lax.scan(forward, (zeros, zeros), kinds)[1]
    return lax.scan(backward, zeros - jnp.inf, (kinds, *sums), reverse=True)[1]
