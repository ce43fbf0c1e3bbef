"""Flags with a `lite` model: one pass of the network for all the polarisations of a baseline."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from rfijax.methods import batching, builtin, tiling
from rfijax.methods.context import BARE, Context
from rfijax.methods.method import MISSING_SCORE, log_odds_threshold
from rfijax.models.layers import Variables
from rfijax.models.lite import spikes
from rfijax.models.lite.inputs import BLOCK, PATCH, inputs
from rfijax.models.network import Network

TILE_SAMPLES = 2**24  # the network takes about 40 bytes for each
_LEAST_SAMPLES, _LEAST_CHANNELS = 200, 4  # a smaller waterfall gives the network nothing to go by


@dataclass(frozen=True)
class LiteMethod:
    """A `ScoringMethod`. Waterfalls too small for the network are flagged by the SumThreshold strategy."""

    name: str
    settings: Mapping[str, Any]
    network: Network
    variables: Mapping[jax.Device, Variables]

    bytes_per_sample: ClassVar[int] = 90
    fixed_bytes: ClassVar[int] = 0
    surveys: ClassVar[bool] = True

    def score(self, data: np.ndarray, missing: np.ndarray, context: Context = BARE) -> np.ndarray:
        if _too_small(data):
            odds = np.where(self.detect(data, missing, 1.0), np.float32(1), np.float32(-1))
        else:
            odds = self._either_sign(data, missing, None)
        return np.where(missing, np.float32(MISSING_SCORE), odds)

    def detect(self, data: np.ndarray, missing: np.ndarray, sensitivity: float, context: Context = BARE) -> np.ndarray:
        if _too_small(data):
            return builtin.METHODS["sumthreshold"].detect(data, missing, sensitivity)
        return self._either_sign(data, missing, np.float32(log_odds_threshold(sensitivity)))

    def _either_sign(self, data: np.ndarray, missing: np.ndarray, threshold: np.float32 | None) -> np.ndarray:
        """The network sees the polarisations' sum, in which a negative Stokes Q cancels I. So a baseline with signed
        products gets a second pass, with those negated."""
        result = self._map(data, missing, threshold)
        if data.shape[1] > 1 and not np.iscomplexobj(data):
            signed = ((data < 0) & ~missing).any((2, 3), keepdims=True)
            signed[:, :1] &= ~signed.all(1, keepdims=True)
            again = signed.any((1, 2, 3))
            if again.any():
                negated = np.where(signed[again], -data[again], data[again])
                result[again] = np.maximum(result[again], self._map(negated, missing[again], threshold))
        return result

    def _map(self, data: np.ndarray, missing: np.ndarray, threshold: np.float32 | None) -> np.ndarray:
        """[batch, 1, time, freq]: the log odds, or where they exceed `threshold`."""
        dtype = np.float32 if threshold is None else bool

        def run(data: np.ndarray, missing: np.ndarray, device: jax.Device) -> Any:
            variables, arrays = self.variables[device], jax.device_put((data, missing), device)
            shape = data.shape[2], data.shape[3]
            if shape[0] * shape[1] <= TILE_SAMPLES:
                return _whole(self.network, *arrays, variables, threshold)
            patches, result = _inputs(*arrays), np.empty((len(data), 1, *shape), dtype)
            # Tiles start on the network's grid, which a waterfall's far edge need not lie on.
            grid = tuple(-(-size // self.network.stride) * self.network.stride for size in shape)
            window, tiles = tiling.tile(
                grid, stride=self.network.stride, reach=self.network.reach, samples=TILE_SAMPLES
            )
            for rows, columns in tiles:
                spans = zip((rows, columns), window, strict=True)
                part = patches[:, *(slice(span.start // PATCH, (span.start + size) // PATCH) for span, size in spans)]
                found = np.asarray(_decided(self.network, variables, part, threshold))
                result[..., rows.kept, columns.kept] = found[..., rows.inner, columns.inner]
            return result

        return batching.map_chunks(run, data, missing, multiple=BLOCK, dtype=dtype)


def _too_small(data: np.ndarray) -> bool:
    times, channels = data.shape[2:]
    return channels < _LEAST_CHANNELS or times * channels < _LEAST_SAMPLES


_inputs = jax.jit(jax.vmap(inputs))


def _decide(network: Network, variables: Variables, patches: jax.Array, threshold: jax.Array | None) -> jax.Array:
    logits: Any = network.apply(variables, patches)
    odds = jnp.maximum(logits[..., 1], spikes.log_odds(patches))[:, None]
    return odds if threshold is None else odds > threshold


_decided = jax.jit(_decide, static_argnums=0)


@functools.partial(batching.jit, static_argnums=(0,))
def _whole(
    network: Network, data: jax.Array, missing: jax.Array, variables: Variables, threshold: jax.Array | None
) -> jax.Array:
    # With no inner `jit` between them, XLA skips packing the inputs into the array that training stores.
    return _decide(network, variables, jax.vmap(inputs)(data, missing), threshold)
