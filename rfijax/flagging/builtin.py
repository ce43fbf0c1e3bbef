"""The methods that need no trained model."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rfijax.classical import seek, sigma_clip, strategy, sumthreshold
from rfijax.flagging.batching import map_chunks

# Takes amplitude and missing [pol, time, freq], extent, sensitivity and gaps, as `strategy.strategy` does.
Kernel = Callable[[jax.Array, jax.Array, jax.Array, jax.Array, bool], jax.Array]


@dataclasses.dataclass(frozen=True)
class Builtin:
    """A `Method` made of a function of one baseline's amplitudes."""

    name: str
    settings: Mapping[str, Any]
    kernel: Kernel
    closes_gaps: bool = False

    def detect(self, data: np.ndarray, missing: np.ndarray, sensitivity: float) -> np.ndarray:
        extent = np.array(data.shape[-2:], np.int32)

        def run(data: jax.Array, missing: jax.Array, gaps: bool) -> jax.Array:
            return _batched(self.kernel, gaps and self.closes_gaps, data, missing, extent, np.float32(sensitivity))

        return map_chunks(run, data, missing)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _batched(
    kernel: Kernel, gaps: bool, data: jax.Array, missing: jax.Array, extent: jax.Array, sensitivity: jax.Array
) -> jax.Array:
    amplitude = jnp.where(missing, 0, jnp.abs(data) if jnp.iscomplexobj(data) else data)
    found = jax.vmap(lambda *baseline: kernel(*baseline, extent, sensitivity, gaps))(amplitude, missing)
    return found.any(1, keepdims=True)


def _seek(amplitude: jax.Array, missing: jax.Array, extent: jax.Array, sensitivity: jax.Array, _: bool) -> jax.Array:
    return jax.vmap(seek.seek, (0, 0, None, None))(amplitude, missing, extent, sensitivity) & ~missing


def _clip(amplitude: jax.Array, missing: jax.Array, _: jax.Array, sensitivity: jax.Array, __: bool) -> jax.Array:
    return jax.vmap(sigma_clip.sigma_clip, (0, 0, None))(amplitude, missing, sensitivity)


METHODS = {
    method.name: method
    for method in (
        Builtin("sumthreshold", {"first_threshold": sumthreshold.FIRST_THRESHOLD}, strategy.strategy, closes_gaps=True),
        Builtin("seek", {"first_threshold": seek.FIRST_THRESHOLD}, _seek),
        Builtin("sigma_clip", {"sigmas": sigma_clip.SIGMAS}, _clip),
    )
}
