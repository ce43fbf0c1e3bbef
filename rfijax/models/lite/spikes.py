"""A rule beside the network, which leaves some bright samples that stand alone. They add up in an image."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rfijax.kernels.fusion import stored
from rfijax.models.lite.inputs import PATCH

# In sigmas of the polarisations' sum, squashed as the inputs are. Exponential noise seldom reaches the first.
_SPIKE, _CALM = math.asinh(11 / 2), math.asinh(4 / 2)
_STEEPNESS = 4.0  # so that the limit falls about as the square root of the sensitivity


def log_odds(patches: jax.Array) -> jax.Array:
    """[batch, time, freq] from `inputs.inputs`: positive for a spike whose eight neighbours are calm.

    A dispersed pulse is smeared within each channel until it meets the next, so none of its samples stands alone.
    """
    batch, rows, columns, _ = patches.shape
    residual = patches[..., PATCH**2 : 2 * PATCH**2].reshape(batch, rows, columns, PATCH, PATCH)
    residual = residual.swapaxes(2, 3).reshape(batch, PATCH * rows, -1)
    lit = stored(jnp.pad((residual > _CALM).astype(jnp.uint8), ((0, 0), (1, 1), (1, 1))))
    alone = lax.reduce_window(lit, np.uint8(0), lax.add, (1, 3, 3), (1, 1, 1), "VALID") == 1
    return jnp.where(alone & (residual > _CALM), _STEEPNESS * (residual - _SPIKE), -jnp.inf)
