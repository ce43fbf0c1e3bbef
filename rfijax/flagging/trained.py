"""Flags with a saved model: scales each waterfall whole, then scores it in tiles or sample by sample."""

import functools
import hashlib
import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rfijax.classical import knn
from rfijax.errors import RfijaxError, UsageError
from rfijax.flagging import tiling
from rfijax.flagging.batching import padded, padded_size
from rfijax.flagging.lite import LiteMethod
from rfijax.flagging.method import MISSING_SCORE, ScoringMethod, log_odds_threshold
from rfijax.models import registry, saved, scaling
from rfijax.models.layers import Variables
from rfijax.models.network import Network

# Samples in one call, on the CPU and on an accelerator. The number of waterfalls in a call depends on their shape
# alone, so that a mask cannot depend on the batch, even by rounding.
_IMAGE_CALL = 2**15, 2**20
_POINTWISE_CALL = 2**8, 2**16

# A tile's samples times the network's width. The network's memory is in proportion to it.
TILE_BUDGET = 2**25

# From padded planes [batch, time, freq, planes], and their shape before padding, to log odds of that shape.
Scorer = Callable[[jax.Array, tuple[int, ...]], np.ndarray]


@dataclass(frozen=True)
class Trained:
    """A `ScoringMethod`. Each polarisation is judged alone."""

    name: str
    settings: Mapping[str, Any]
    scaling: str
    stride: int
    scorer: Scorer

    def score(self, data: np.ndarray, missing: np.ndarray) -> np.ndarray:
        return self._map(data, missing, np.float32, lambda score, absent: np.where(absent, MISSING_SCORE, score))

    def detect(self, data: np.ndarray, missing: np.ndarray, sensitivity: float) -> np.ndarray:
        threshold = log_odds_threshold(sensitivity)
        return self._map(data, missing, bool, lambda score, absent: (score > threshold) & ~absent)

    def _map(
        self, data: np.ndarray, missing: np.ndarray, dtype: type, finish: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        extent = data.shape[-2], data.shape[-1]
        images, absent = data.reshape(-1, *extent), missing.reshape(-1, *extent)
        canvas = [padded_size(size, self.stride) for size in extent]
        shape = (max(_for_device(_IMAGE_CALL) // math.prod(canvas), 1), *canvas)
        result: np.ndarray = np.empty(images.shape, dtype)

        def run(start: int) -> None:
            part = slice(start, start + shape[0])
            planes = _planes(padded(images[part], shape, 0), padded(absent[part], shape, True), extent, self.scaling)
            result[part] = finish(self.scorer(planes, absent[part].shape), absent[part])

        # Two threads let one call's transfers overlap another's work.
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(run, range(0, len(images), shape[0])))
        return result.reshape(data.shape)


def load(path: str | os.PathLike[str]) -> ScoringMethod:
    """The model saved in the file or work folder `path`. It is read again only if the file has changed."""
    file = saved.locate(path).resolve()
    status = file.stat()
    return _load(file, (status.st_ino, status.st_mtime_ns, status.st_size))


@functools.lru_cache(maxsize=4)
def _load(file: Path, _version: tuple[int, ...]) -> ScoringMethod:
    model = saved.load(file)
    try:
        return from_model(model)
    except UsageError as error:
        raise RfijaxError(f"{file}: {error}") from error


def from_model(model: saved.SavedModel) -> ScoringMethod:
    """The method that flags with `model`."""
    scaling.check_fit(model.scaling, model.name)
    planes = scaling.planes(model.scaling)
    if model.name == "knn":
        scorer = _knn_scorer(model, planes)
        return Trained(model.name, _settings(model), model.scaling, 1, scorer)
    network = registry.build(model.name, model.settings, registry.compute_dtype())
    sample = jax.ShapeDtypeStruct((1, planes) if network.pointwise else (1, 4, 4, planes), jnp.float32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), sample)
    _check_arrays(model, jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, jnp.float32), shapes))
    network, variables = network.folded(model.arrays)
    variables = _place(network, variables)
    if model.name == "lite":
        copies = {device: jax.device_put(variables, device) for device in jax.local_devices()}
        return LiteMethod(model.name, _settings(model), network, copies)
    scorer = functools.partial(_by_samples if network.pointwise else _by_tiles, network, variables)
    return Trained(model.name, _settings(model), model.scaling, network.stride, scorer)


def _settings(model: saved.SavedModel) -> dict[str, Any]:
    digest = hashlib.sha256()
    for array in jax.tree.leaves(model.arrays):
        digest.update(np.ascontiguousarray(array).data)
    return {**model.settings, "scaling": model.scaling, "weights": digest.hexdigest()[:16]}


def _check_arrays(model: saved.SavedModel, expected: Any) -> None:
    def layout(tree: Any) -> list[tuple[Any, ...]]:
        return [(path, leaf.shape, leaf.dtype) for path, leaf in jax.tree.leaves_with_path(tree)]

    if layout(model.arrays) != layout(expected):
        raise UsageError(f"its arrays do not fit a {model.name} with its settings")
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(model.arrays)):
        raise UsageError("some of its arrays are not finite")


def _place(network: Network, variables: Variables) -> Variables:
    """`variables` on the device, with the kernels already in the type that they are used in."""
    return jax.tree.map_with_path(
        lambda path, leaf: jnp.asarray(leaf, network.dtype if path[-1].key == "kernel" else None), variables
    )


@functools.partial(jax.jit, static_argnames="kind")
def _planes(data: jax.Array, missing: jax.Array, extent: tuple[int, int], kind: str) -> jax.Array:
    """Scales padded waterfalls, and fills the padding with mirror images, which look more like data than zeros."""
    planes = jax.vmap(lambda d, m: scaling.scale(d, m, kind))(data, missing)
    for axis, size in enumerate(extent, 1):
        index = jnp.arange(planes.shape[axis]) % (2 * size)
        planes = planes.take(jnp.minimum(index, 2 * size - 1 - index), axis, mode="clip")
    return planes


@functools.partial(jax.jit, static_argnames="network")
def _log_odds(network: Network, variables: Variables, inputs: jax.Array) -> jax.Array:
    logits: Any = network.apply(variables, inputs)
    return logits[..., 1] - logits[..., 0]


def _by_tiles(network: Network, variables: Variables, planes: jax.Array, shape: tuple[int, ...]) -> np.ndarray:
    batch, times, channels, depth = planes.shape
    samples = TILE_BUDGET // max(network.width, 8)
    window, tiles = tiling.tile((times, channels), stride=network.stride, reach=network.reach, samples=samples)
    scores = np.empty(shape, np.float32)
    for rows, columns in tiles:
        target = scores[:, rows.kept, columns.kept]
        if target.size:
            inputs = jax.lax.dynamic_slice(planes, (0, rows.start, columns.start, 0), (batch, *window, depth))
            found = np.asarray(_log_odds(network, variables, inputs))[:, rows.inner, columns.inner]
            target[...] = _crop(found, target.shape)
    return scores


def _by_samples(network: Network, variables: Variables, planes: jax.Array, shape: tuple[int, ...]) -> np.ndarray:
    size, depth = _for_device(_POINTWISE_CALL), planes.shape[-1]
    samples = _crop(np.asarray(planes), shape).reshape(-1, depth)
    scores = np.empty(len(samples), np.float32)
    for start in range(0, len(samples), size):
        part = samples[start : start + size]
        scores[start : start + size] = np.asarray(_log_odds(network, variables, padded(part, (size, depth), 0)))[
            : len(part)
        ]
    return scores.reshape(shape)


def _knn_scorer(model: saved.SavedModel, planes: int) -> Scorer:
    neighbours, count = model.settings.get("neighbours", knn.NEIGHBOURS), np.size(model.arrays.get("labels", ()))
    layout = {"features": ((count, 9 * planes), np.float32), "labels": ((count,), bool)}
    _check_arrays(model, {name: jax.ShapeDtypeStruct(*spec) for name, spec in layout.items()})
    if type(neighbours) is not int or not 1 <= neighbours <= count:
        raise UsageError(f"knn's neighbours must be from 1 to its {count} examples, not {neighbours!r}")
    score = knn.scorer(model.arrays, neighbours)
    return lambda images, shape: score(_crop(np.asarray(images), shape))


def _crop(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return array[tuple(slice(size) for size in shape)]


def _for_device(sizes: tuple[int, int]) -> int:
    return sizes[jax.default_backend() != "cpu"]
