"""Where SumThreshold's windows may lie: inside the image, and across the gaps that missing samples leave."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rfijax.classical.windows import running

Length = int | jax.Array


class Lines(NamedTuple):
    """The lines of a [time, freq] image, in a layout for each axis in which a line's samples are contiguous.

    `lengths[axis]` is how far the lines along that axis run. The rest are flat indices that gather one layout from
    another, or None where the layouts are the image itself.
    """

    lengths: tuple[Length, Length]
    from_image: jax.Array | None = None  # gathers the freq layout
    from_other: tuple[jax.Array | None, jax.Array | None] = (None, None)  # gathers an axis's layout from the other's
    to_image: jax.Array | None = None  # gathers the image from the freq layout


def close_gaps(missing: jax.Array, channels: Length) -> Lines:
    """Lines with the `missing` [time, freq] samples moved to their ends, so that a window holds present ones only.

    As in AOFlagger, a spectrum keeps its length of `channels`: its last windows are filled up with zeros.
    """
    time, freq = (lax.broadcasted_iota(jnp.int32, missing.shape, axis) for axis in (0, 1))
    width = missing.shape[1]
    (new_time, times), (new_freq, _) = _partition(missing, time, 0), _partition(missing, freq, 1)
    by_time, by_freq = new_time * width + freq, time * width + new_freq
    from_other = _scatter(by_freq, by_time), _scatter(by_time, by_freq)
    return Lines((times, channels), _scatter(time * width + freq, by_freq), from_other, by_freq)


def rearrange(image: jax.Array, index: jax.Array | None) -> jax.Array:
    """`image` gathered by one of the indices of `Lines`."""
    if index is None:
        return image
    return image.ravel().at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _partition(missing: jax.Array, position: jax.Array, axis: int) -> tuple[jax.Array, jax.Array]:
    """Each sample's position once the present ones come first, and how many are present."""
    seen = running((~missing).astype(jnp.int32), lax.add, axis)
    present = lax.index_in_dim(seen, -1, axis)
    return jnp.where(missing, present + position - seen, seen - 1), present


def _scatter(values: jax.Array, index: jax.Array) -> jax.Array:
    slots = jnp.zeros(values.size, values.dtype).at[index.ravel()]
    filled = slots.set(values.ravel(), mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)
    return filled.reshape(values.shape)
