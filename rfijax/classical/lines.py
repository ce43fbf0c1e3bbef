"""Where SumThreshold's windows may lie: inside the image, and across the gaps that missing samples leave."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rfijax.kernels.windows import running

Length = int | jax.Array


class Gaps(enum.Enum):
    """What is missing, padding aside. Each kind gives the mask of the next, faster."""

    NONE = enum.auto()
    WHOLE_LINES = enum.auto()
    SCATTERED = enum.auto()

    @classmethod
    def of(cls, missing: np.ndarray) -> "Gaps":
        """The simplest kind that describes all of `missing` [..., time, freq]."""
        if not missing.any():
            return cls.NONE
        lines = missing.all(-1, keepdims=True) | missing.all(-2, keepdims=True)
        return cls.WHOLE_LINES if np.array_equal(missing, lines) else cls.SCATTERED


class Lines(NamedTuple):
    """The lines of a [time, freq] image, in a layout for each axis in which a line's samples are contiguous.

    `lengths[axis]` is how far the lines along that axis run. The rest are flat indices that gather one layout from
    another, or None where the layouts are the image itself.
    """

    lengths: tuple[Length, ...]
    from_image: jax.Array | None = None  # gathers the freq layout
    from_other: tuple[jax.Array, jax.Array] | None = None  # gathers an axis's layout from the other's
    to_image: jax.Array | None = None  # gathers the image from the freq layout


def close_gaps(missing: jax.Array, extent: jax.Array, gaps: Gaps) -> Lines:
    """Lines with the `missing` [time, freq] samples moved to their ends, so that a window holds present ones only.

    As in AOFlagger, a spectrum keeps its length: its last windows are filled up with zeros. `extent` [2] is the
    image's size without its padding.
    """
    width, channels = missing.shape[1], extent[1]
    if gaps is Gaps.NONE:
        return Lines((extent[0], channels))
    if gaps is Gaps.WHOLE_LINES:
        (new_time, times), (new_freq, _) = (_partition(missing.all(1 - axis), 0) for axis in (0, 1))
        old_time, old_freq = (_scatter(jnp.arange(len(new)), new) for new in (new_time, new_freq))
        from_image, to_image = old_time[:, None] * width + old_freq, new_time[:, None] * width + new_freq
        return Lines((times, channels), from_image, None, to_image)
    time, freq = (lax.broadcasted_iota(jnp.int32, missing.shape, axis) for axis in (0, 1))
    (new_time, times), (new_freq, _) = _partition(missing, 0), _partition(missing, 1)
    by_time, by_freq = new_time * width + freq, time * width + new_freq
    from_other = _scatter(by_freq, by_time), _scatter(by_time, by_freq)
    return Lines((times, channels), _scatter(time * width + freq, by_freq), from_other, by_freq)


def rearrange(image: jax.Array, index: jax.Array | None) -> jax.Array:
    """`image` gathered by one of the indices of `Lines`."""
    if index is None:
        return image
    return image.ravel().at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _partition(missing: jax.Array, axis: int) -> tuple[jax.Array, jax.Array]:
    """Each sample's position once the present ones come first, and how many are present."""
    seen = running((~missing).astype(jnp.int32), lax.add, axis)
    present = lax.index_in_dim(seen, -1, axis)
    position = lax.broadcasted_iota(jnp.int32, missing.shape, axis)
    return jnp.where(missing, present + position - seen, seen - 1), present


def _scatter(values: jax.Array, index: jax.Array) -> jax.Array:
    slots = jnp.zeros(values.size, values.dtype).at[index.ravel()]
    filled = slots.set(values.ravel(), mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)
    return filled.reshape(values.shape)
