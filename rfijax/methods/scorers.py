"""How each kind of saved model scores a chunk of waterfalls: in tiles, sample by sample, or by its neighbours."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rfijax.methods import tiling
from rfijax.methods.batching import padded
from rfijax.models import scaling
from rfijax.models.layers import Variables
from rfijax.models.network import Network

# A tile's samples times the network's width. The network's memory is in proportion to it.
TILE_BUDGET = 2**25

# Samples in one call of a pointwise network, on the CPU and on an accelerator: many, and the few that a table asks for.
MANY, FEW = (2**8, 2**16), (2**4, 2**10)

Copies = Mapping[jax.Device, Variables]


class Chunk(NamedTuple):
    """Padded waterfalls [batch, time, freq], and where to work on them."""

    data: np.ndarray
    missing: np.ndarray
    extent: tuple[int, int]  # before padding
    scaling: str
    device: jax.Device

    def images(self) -> jax.Array:
        """[batch, time, freq, planes], with mirror images in the padding, which look more like data than zeros."""
        return _images(*jax.device_put((self.data, self.missing), self.device), self.extent, self.scaling)

    def planes(self) -> list[jax.Array]:
        """Each [batch, time, freq]."""
        return _planes(*jax.device_put((self.data, self.missing), self.device), self.scaling)


# Gives log odds [batch, time, freq], which may be anything where samples are missing.
Scorer = Callable[[Chunk], np.ndarray]


def by_tiles(network: Network, copies: Copies, chunk: Chunk) -> np.ndarray:
    images = chunk.images()
    batch, times, channels, depth = images.shape
    window, tiles = tiling.tile(
        (times, channels), stride=network.stride, reach=network.reach, samples=tile_samples(network)
    )
    scores = np.zeros(chunk.data.shape, np.float32)
    for rows, columns in tiles:
        if not chunk.missing[:, rows.kept, columns.kept].all():
            inputs = jax.lax.dynamic_slice(images, (0, rows.start, columns.start, 0), (batch, *window, depth))
            found = np.asarray(_log_odds(network, copies[chunk.device], inputs))
            scores[:, rows.kept, columns.kept] = found[:, rows.inner, columns.inner]
    return scores


def tile_samples(network: Network) -> int:
    return TILE_BUDGET // max(network.width, 8)


def by_samples(network: Network, copies: Copies, chunk: Chunk) -> np.ndarray:
    present = ~chunk.missing
    samples = np.stack([np.asarray(plane)[present] for plane in chunk.planes()], -1)
    scores = np.zeros(present.shape, np.float32)
    scores[present] = pointwise(network, copies[chunk.device], MANY, samples)
    return scores


def pointwise(network: Network, variables: Variables, sizes: tuple[int, int], samples: np.ndarray) -> np.ndarray:
    """The log odds [n] of `samples` [n, planes]. All calls have one shape, so that all samples are rounded alike."""
    size = for_device(sizes)
    scores = np.empty(len(samples), np.float32)
    # Reduced precision would make the network's boundary too rough for a table to follow.
    with jax.default_matmul_precision("highest"):
        for start in range(0, len(samples), size):
            part = samples[start : start + size]
            found = _log_odds(network, variables, padded(part, (size, part.shape[1]), 0))
            scores[start : start + size] = np.asarray(found)[: len(part)]
    return scores


def by_neighbours(score: Callable[[np.ndarray], np.ndarray], chunk: Chunk) -> np.ndarray:
    """Applies `score`, from `knn.scorer`."""
    real = ~chunk.missing.all((1, 2)), *map(slice, chunk.extent)
    scores = np.zeros(chunk.data.shape, np.float32)
    scores[real] = score(np.asarray(chunk.images())[real])
    return scores


def for_device(sizes: tuple[int, int]) -> int:
    """The first of `sizes` on the CPU, and the second on an accelerator."""
    return sizes[jax.default_backend() != "cpu"]


@functools.partial(jax.jit, static_argnames="kind")
def _planes(data: jax.Array, missing: jax.Array, kind: str) -> list[jax.Array]:
    return jax.vmap(lambda d, m: scaling.separate_planes(d, m, kind))(data, missing)


@functools.partial(jax.jit, static_argnames="kind")
def _images(data: jax.Array, missing: jax.Array, extent: tuple[int, int], kind: str) -> jax.Array:
    images = jax.vmap(lambda d, m: scaling.scale(d, m, kind))(data, missing)
    for axis, size in enumerate(extent, 1):
        index = jnp.arange(images.shape[axis]) % (2 * size)
        images = images.take(jnp.minimum(index, 2 * size - 1 - index), axis, mode="clip")
    return images


@functools.partial(jax.jit, static_argnames="network")
def _log_odds(network: Network, variables: Variables, inputs: jax.Array) -> jax.Array:
    logits: Any = network.apply(variables, inputs)
    return logits[..., 1] - logits[..., 0]
