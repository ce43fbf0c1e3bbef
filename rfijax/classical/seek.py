"""SEEK's SumThreshold (Akeret et al. 2017), with the settings that the RFI-Net paper compared against."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from rfijax.classical.background import gaussian, weighted_mean
from rfijax.classical.lines import Lines
from rfijax.classical.sumthreshold import sweep
from rfijax.kernels.ranks import median

FIRST_THRESHOLD = 1e10  # in the data's own unit: HIDE's raw counts

_ETAS = (0.5, 0.55, 0.62, 0.75, 1.0)
_FALLOFF = tuple(1.5 ** -math.log2(index) for index in range(1, 8))
_TIME_TAPS, _FREQ_TAPS = gaussian(10, 15.0**2), gaussian(10, 7.5**2)
_DILATION = 2  # SEEK dilates twice by a 2 x 2 box, which reaches two samples back along each axis and none forward


def seek(amplitude: jax.Array, missing: jax.Array, extent: jax.Array, sensitivity: jax.Array) -> jax.Array:
    """The interference in `amplitude` [time, freq], of which the first `extent` [2] times and channels are real."""
    excess = jnp.abs(amplitude - median(jnp.where(missing, jnp.nan, amplitude), 0))
    lines = Lines((extent[0] - 1, extent[1] - 1))  # SEEK never tests a line's last window

    def one_pass(found: jax.Array, eta: jax.Array) -> tuple[jax.Array, None]:
        ignore = found | missing
        residual = jnp.where(ignore, 0, excess - weighted_mean(excess, ignore, _TIME_TAPS, _FREQ_TAPS))
        threshold = FIRST_THRESHOLD / (eta * sensitivity)
        return sweep(residual, threshold, lines, falloff=_FALLOFF, flagged=found, two_sided=False) & ~missing, None

    found, _ = lax.scan(one_pass, jnp.zeros_like(missing), jnp.array(_ETAS, jnp.float32))
    return lax.reduce_window(found, False, lax.bitwise_or, (_DILATION + 1,) * 2, (1, 1), [(0, _DILATION)] * 2)
