"""AOFlagger's tests that flag a whole channel or time step by its root mean square."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from rfijax.kernels.ranks import count, running_median

_TREND_REACH = 255


def odd_channels(image: jax.Array, ignore: jax.Array, sigmas: ArrayLike) -> jax.Array:
    """Bool [freq]: the channels of `image` [time, freq] whose RMS lies `sigmas` from the median channel's."""
    rms = _rms(image, ignore, 0)
    # XLA sorts integers three times faster. The bits of values that are not negative keep their order, NaNs last.
    ordered = lax.sort(rms.view(jnp.uint32), is_stable=False).view(jnp.float32)

    def live_median(live: jax.Array) -> jax.Array:
        # Outliers leave from the two ends, so the live channels stay contiguous in the sorted order.
        first, n = (rms < jnp.nanmin(live)).sum(), (~jnp.isnan(live)).sum()
        return (ordered[first + (n - 1) // 2] + ordered[first + n // 2]) / 2

    return outliers(rms, live_median, sigmas)


def odd_times(image: jax.Array, ignore: jax.Array, sigmas: ArrayLike) -> jax.Array:
    """Bool [time]: the time steps of `image` [time, freq] whose RMS lies `sigmas` from its running median."""
    rms = _rms(image, ignore, 1)
    return outliers(rms - running_median(rms, _TREND_REACH), lambda _: jnp.float32(0), sigmas)


def _rms(image: jax.Array, ignore: jax.Array, axis: int) -> jax.Array:
    """NaN for a line with no sample left."""
    return jnp.sqrt(jnp.where(ignore, 0, jnp.square(image)).sum(axis) / count(~ignore, axis).squeeze(axis))


def largest(values: jax.Array) -> jax.Array:
    """The largest magnitude among the `values` that are not NaN, or 0."""
    return jnp.where(jnp.isnan(values), 0, jnp.abs(values)).max()


def outliers(values: jax.Array, centre: Callable[[jax.Array], jax.Array], sigmas: ArrayLike) -> jax.Array:
    """Drops the values that lie `sigmas` deviations from the centre of those still live, until none does."""

    def drop(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        live, _ = state
        distance = jnp.abs(live - centre(live))
        distance /= largest(distance)  # keeps the squares in range
        far = distance > sigmas * jnp.sqrt(jnp.nanmean(jnp.square(distance)))
        return jnp.where(far, jnp.nan, live), far.sum(dtype=jnp.float32) > 0  # XLA reduces booleans slowly

    live, _ = lax.while_loop(lambda state: state[1], drop, (values, jnp.bool_(True)))
    return jnp.isnan(live) & ~jnp.isnan(values)
