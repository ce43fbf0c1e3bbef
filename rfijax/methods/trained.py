"""Flags with a saved model: loads and checks it, and puts it behind the interface of a method."""

import functools
import hashlib
import math
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from rfijax import resources
from rfijax.classical import knn
from rfijax.errors import RfijaxError, UsageError
from rfijax.methods import scorers
from rfijax.methods.batching import map_chunks, padded
from rfijax.methods.context import BARE, Context
from rfijax.methods.lite import LiteMethod
from rfijax.methods.method import MISSING_SCORE, ScoringMethod, log_odds_threshold
from rfijax.methods.scorers import Chunk, Scorer
from rfijax.methods.table import Table
from rfijax.models import registry, saved, scaling
from rfijax.models.layers import Variables
from rfijax.models.network import Network

# Samples in one call, on the CPU and on an accelerator.
_NETWORK_CALL = 2**15, 2**20
_TABLE_CALL = 2**18, 2**22

# Working memory in bytes, from XLA's own accounts, rounded up.
_SAMPLE_BYTES = 72  # to pad, scale and score a sample
_CALL_BYTES = 2**25  # of a call without tiles
_TILE_BYTES = 48  # for each sample of a tile and each channel of the network's width; U-Net needs a third of it


@dataclass(frozen=True)
class Trained:
    """A `ScoringMethod`. Each polarisation is judged alone."""

    name: str
    settings: Mapping[str, Any]
    scaling: str
    scorer: Scorer
    fixed_bytes: int  # working memory of a call in flight, whatever its waterfall's size
    bytes_per_sample: int = _SAMPLE_BYTES  # and what it needs besides, for each sample
    stride: int = 1
    table: Table | None = None  # decides in the place of a pointwise network

    surveys: ClassVar[bool] = False

    def score(self, data: np.ndarray, missing: np.ndarray, context: Context = BARE) -> np.ndarray:
        def scores(chunk: Chunk) -> np.ndarray:
            return np.where(chunk.missing, MISSING_SCORE, self.scorer(chunk))

        return self._map(scores, data, missing, np.float32, _NETWORK_CALL)

    def detect(self, data: np.ndarray, missing: np.ndarray, sensitivity: float, context: Context = BARE) -> np.ndarray:
        threshold, table = log_odds_threshold(sensitivity), self.table

        def detections(chunk: Chunk) -> np.ndarray:
            if table is not None:
                return table.decide(chunk.planes(), chunk.missing, threshold)
            return (self.scorer(chunk) > threshold) & ~chunk.missing

        return self._map(detections, data, missing, bool, _TABLE_CALL if table else _NETWORK_CALL)

    def _map(
        self,
        function: Callable[[Chunk], np.ndarray],
        data: np.ndarray,
        missing: np.ndarray,
        dtype: type,
        samples: tuple[int, int],
    ) -> np.ndarray:
        extent = data.shape[-2], data.shape[-1]
        # A tile on each of many cores would not fit in memory.
        calls = threading.Semaphore(max(resources.memory() // 4 // self.fixed_bytes, 2 * jax.local_device_count()))

        def run(values: np.ndarray, absent: np.ndarray, device: jax.Device) -> np.ndarray:
            # A short batch is filled up, so that a mask cannot depend on the batch, even by rounding.
            canvas = values.shape[2:]
            shape = max(scorers.for_device(samples) // math.prod(canvas), 1), *canvas
            chunk = Chunk(
                padded(values[:, 0], shape, 0), padded(absent[:, 0], shape, True), extent, self.scaling, device
            )
            with calls:
                return function(chunk)[: len(values), None]

        stacks = data.reshape(-1, 1, *extent), missing.reshape(-1, 1, *extent)
        return map_chunks(run, *stacks, multiple=self.stride, dtype=dtype, samples=samples).reshape(data.shape)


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
    method = functools.partial(Trained, model.name, _settings(model), model.scaling)
    if model.name == "knn":
        return method(_knn_scorer(model, planes), _CALL_BYTES)
    network = registry.build(model.name, model.settings, registry.compute_dtype())
    if network.pointwise:
        network = network.clone(dtype=jnp.float32)
    sample = jax.ShapeDtypeStruct((1, planes) if network.pointwise else (1, 4, 4, planes), jnp.float32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), sample)
    _check_arrays(model, jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, jnp.float32), shapes))
    network, variables = network.folded(model.arrays)
    variables = _place(network, variables)
    copies = {device: jax.device_put(variables, device) for device in jax.local_devices()}
    if model.name == "lite":
        return LiteMethod(model.name, _settings(model), network, copies)
    if network.pointwise:
        table = Table(functools.partial(scorers.pointwise, network, variables, scorers.FEW), planes)
        return method(functools.partial(scorers.by_samples, network, copies), _CALL_BYTES, table=table)
    weights = sum(leaf.nbytes for leaf in jax.tree.leaves(variables))
    fixed_bytes = weights + _TILE_BYTES * network.width * scorers.tile_samples(network)
    return method(functools.partial(scorers.by_tiles, network, copies), fixed_bytes, stride=network.stride)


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


def _knn_scorer(model: saved.SavedModel, planes: int) -> Scorer:
    neighbours, count = model.settings.get("neighbours", knn.NEIGHBOURS), np.size(model.arrays.get("labels", ()))
    layout = {"features": ((count, 9 * planes), np.float32), "labels": ((count,), bool)}
    _check_arrays(model, {name: jax.ShapeDtypeStruct(*spec) for name, spec in layout.items()})
    if type(neighbours) is not int or not 1 <= neighbours <= count:
        raise UsageError(f"knn's neighbours must be from 1 to its {count} examples, not {neighbours!r}")
    return functools.partial(scorers.by_neighbours, knn.scorer(model.arrays, neighbours))
