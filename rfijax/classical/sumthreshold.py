"""The SumThreshold kernel (Offringa et al. 2010), with AOFlagger's thresholds and noise estimate."""

import functools
import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from rfijax import arguments
from rfijax.classical.lines import Lines, rearrange
from rfijax.classical.precision import single_precision
from rfijax.errors import UsageError
from rfijax.kernels.fusion import stored
from rfijax.kernels.ranks import count, quantile
from rfijax.kernels.windows import in_strips, spread, strip_shape, window_sums

FIRST_THRESHOLD = 6.0  # for one sample, in noise levels
FALLOFF = tuple(0.75**k for k in range(9))  # for the mean of 2**k samples, as a share of the first

_QUANTILE_SAMPLES = 2**20  # enough to fix the noise level better than AOFlagger's own float32 sum does


def sumthreshold(residual: ArrayLike, flags: ArrayLike | None = None, sensitivity: ArrayLike = 1.0) -> jax.Array:
    """One SumThreshold call, noise estimate included. Works under `jit` and `vmap`.

    Args:
        residual: real [time, freq], with its background already removed. Both signs are detected.
        flags: existing flags [time, freq]. They are missing, as are values that are not finite and whole spectra or
            channels of zeros: left out of the noise estimate, and zero in windows.
        sensitivity: divides the thresholds, so above 1 flags more.

    Returns:
        Bool [time, freq]: the detections and the missing samples.
    """
    if not isinstance(sensitivity, jax.Array):
        sensitivity = arguments.sensitivity(sensitivity)
    residual = residual if isinstance(residual, jax.Array) else np.asanyarray(residual)
    if residual.ndim != 2 or not np.can_cast(residual.dtype, np.longdouble):
        raise UsageError(f"residual must be one real [time, freq] image, not {residual.dtype}{list(residual.shape)}")
    if flags is not None and np.shape(flags) != residual.shape:
        raise UsageError(f"flags of shape {np.shape(flags)} do not fit a residual of shape {residual.shape}")
    if np.ma.isMaskedArray(residual):
        masked = np.ma.getmaskarray(residual)
        flags = masked if flags is None else jnp.logical_or(masked, jnp.asarray(flags, bool))
    residual = residual if isinstance(residual, jax.Array) else single_precision(np.asarray(residual))
    return _sumthreshold(residual, None if flags is None else jnp.asarray(flags, bool), sensitivity)


@jax.jit
def _sumthreshold(residual: jax.Array, flags: jax.Array | None, sensitivity: ArrayLike) -> jax.Array:
    residual = residual.astype(jnp.float32)
    missing = ~jnp.isfinite(residual) if flags is None else ~jnp.isfinite(residual) | flags
    if not residual.size:
        return missing
    held = ~missing & (residual != 0)
    missing |= (count(held, 0) == 0) | (count(held, 1) == 0)
    threshold = FIRST_THRESHOLD * noise_level(residual, missing) / jnp.asarray(sensitivity, jnp.float32)
    return sweep(jnp.where(missing, 0, residual), threshold, Lines(residual.shape)) | missing


def noise_level(image: jax.Array, ignore: jax.Array) -> jax.Array:
    """AOFlagger's scalar noise level: the mode of Rayleigh amplitudes, or 0.683 sigma of zero-mean Gaussian ones.

    It is a root mean square with the top tenth of the signed values clipped. It is 1 if all values are zero or ignored.
    """
    values = jnp.where(ignore, jnp.nan, image)
    if image.size >= 2 * _QUANTILE_SAMPLES:
        # A stride with no factor of the width visits all channels alike.
        strides = itertools.count(image.size // _QUANTILE_SAMPLES)
        values = values.ravel()[:: next(stride for stride in strides if math.gcd(stride, image.shape[1]) == 1)]
    clip = quantile(values, 0.9, bits=22)
    kept = jnp.where(ignore, 0, image)
    lowest, highest = kept.min(), kept.max()
    sparse = (lowest == 0) & (clip < jnp.finfo(jnp.float32).tiny)  # mostly zeros: clipping would leave nothing
    clip = jnp.where(sparse | jnp.isnan(clip), highest, clip)
    peak = jnp.maximum(jnp.abs(clip), jnp.abs(lowest))  # keeps the squares in range, whatever the unit
    power = jnp.where(ignore, 0, jnp.square(jnp.minimum(kept, clip) / peak)).sum()
    level = 1.0541 * peak * jnp.sqrt(power / (2 * count(~ignore)))
    return jnp.where(level > 0, level, 1).squeeze()


def sweep(
    residual: jax.Array,
    threshold: jax.Array,
    lines: Lines,
    *,
    falloff: Sequence[float] = FALLOFF,
    flagged: jax.Array | None = None,
    two_sided: bool = True,
) -> jax.Array:
    """Flag the windows whose unflagged samples have a mean above the threshold: along time, then freq, shortest first.

    Args:
        residual: float32 [time, freq], zero where missing.
        threshold: for one sample.
        lines: where windows may lie.
        falloff: the threshold for windows of 2**k samples is `threshold * falloff[k]`.
        flagged: the mask to start from.
        two_sided: whether a negative mean counts too.

    Returns:
        Bool [time, freq]. What it holds at missing samples means nothing.
    """
    # Once single samples are flagged, the rest are bounded. So an int32 cell can hold a sample in fixed point, above
    # a count of 1, and be 0 when flagged. One window sum then gives both the total and the count, exactly, on any
    # device. One-sided, a negative value is clipped where no window that holds it could fire anyway.
    count_bits, longest = len(falloff), 2 ** (len(falloff) - 1)
    depth = 1 if two_sided else longest
    unit = (2**31 >> count_bits) // (longest * depth) - 1
    scaled = residual / threshold
    single = (jnp.abs(scaled) if two_sided else scaled) > 1
    cells = (jnp.round(jnp.clip(scaled, -depth, 1) * unit).astype(jnp.int32) << count_bits) + 1
    cells = jnp.where(single if flagged is None else single | flagged, 0, cells)

    def room(axis: int) -> jax.Array:
        """How many samples of its line follow each one, as far as a window could reach."""
        shape = strip_shape(cells.shape, axis) if lines.from_other is None else cells.shape
        after = lines.lengths[axis] - 1 - lax.broadcasted_iota(jnp.int32, shape, axis)
        return stored(after.clip(0, longest - 1).astype(jnp.uint8)).reshape(1, -1)

    rooms = room(0), room(1)

    def hits(cells: jax.Array, k: int, axis: int) -> jax.Array:
        # As one long row, an image of any width fills the vector units. `rooms` stops windows from wrapping round.
        spacing = 1 if axis else cells.shape[1]
        sums = window_sums(cells.reshape(1, -1), 2**k, spacing)
        total, n = (sums >> count_bits).astype(jnp.float32), (sums & (2 * longest - 1)).astype(jnp.float32)
        fires = (jnp.abs(total) if two_sided else total) > n * (unit * falloff[k])
        return spread(fires & (rooms[axis][:, : fires.size] >= 2**k - 1), 2**k, spacing).reshape(cells.shape)

    def cleared(cells: jax.Array, k: int, axis: int) -> jax.Array:
        return jnp.where(hits(cells, k, axis), 0, cells)

    passes = [(k, axis) for k in range(1, len(falloff)) for axis in (0, 1) if 2**k <= cells.shape[axis]]
    cells = rearrange(cells, lines.from_image)
    if lines.from_other is None:
        for k, axis in passes:
            cells = in_strips(functools.partial(cleared, k=k, axis=axis), cells, axis)
    else:
        # Each layout keeps its own cells, since a byte of flags crosses between them faster than a cell.
        layouts = [rearrange(cells, lines.from_other[0]), cells]
        for k, axis in passes:
            new = hits(layouts[axis], k, axis)
            layouts[axis] = jnp.where(new, 0, layouts[axis])
            layouts[1 - axis] = jnp.where(stored(rearrange(new, lines.from_other[1 - axis])), 0, layouts[1 - axis])
        cells = layouts[1]
    return rearrange(cells, lines.to_image) == 0
