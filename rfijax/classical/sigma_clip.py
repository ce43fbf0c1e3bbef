"""Iterated sigma clipping: the plainest flagger, and a baseline for the others."""

import jax
import jax.numpy as jnp

from rfijax.classical.rms import outliers

SIGMAS = 3.0


def sigma_clip(amplitude: jax.Array, missing: jax.Array, sensitivity: jax.Array) -> jax.Array:
    """The samples of `amplitude` [time, freq] that lie 3 standard deviations from the mean of those left."""
    values = jnp.where(missing, jnp.nan, amplitude)
    return outliers(values / jnp.nanmax(jnp.abs(values)), jnp.nanmean, SIGMAS / sensitivity)
