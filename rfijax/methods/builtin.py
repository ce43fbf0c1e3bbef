"""The methods that need no trained model."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rfijax.classical import seek, sigma_clip, strategy, sumthreshold
from rfijax.classical.lines import Gaps
from rfijax.methods import batching
from rfijax.methods.context import BARE, Context

# From amplitude and missing [pol, time, freq], extent, sensitivity and gaps to a mask, as `strategy.strategy`.
Kernel = Callable[[jax.Array, jax.Array, jax.Array, jax.Array, Gaps], jax.Array]


@dataclasses.dataclass(frozen=True)
class Builtin:
    """A `Method` made of a function of one baseline's amplitudes."""

    name: str
    settings: Mapping[str, Any]
    kernel: Kernel
    bytes_per_sample: int  # at worst: XLA's arrays and two copies of complex input, and a third more for padding
    closes_gaps: bool = False

    fixed_bytes: ClassVar[int] = 0
    surveys: ClassVar[bool] = False

    def detect(self, data: np.ndarray, missing: np.ndarray, sensitivity: float, context: Context = BARE) -> np.ndarray:
        times, channels = extent = np.array(data.shape[-2:], np.int32)

        def run(data: np.ndarray, missing: np.ndarray, device: jax.Device) -> ArrayLike:
            live = ~missing.all((2, 3))
            if not live.any():
                return np.zeros_like(missing[:, :1])
            gaps = Gaps.of(missing[live, :times, :channels]) if self.closes_gaps else Gaps.NONE
            arguments = jax.device_put((data, missing, extent, np.float32(sensitivity)), device)
            return _batched(self.kernel, gaps, *arguments)

        return batching.map_chunks(run, data, missing)


@functools.partial(batching.jit, static_argnums=(0, 1), wide=True)
def _batched(
    kernel: Kernel, gaps: Gaps, data: jax.Array, missing: jax.Array, extent: jax.Array, sensitivity: jax.Array
) -> jax.Array:
    def one(data: jax.Array, missing: jax.Array) -> jax.Array:
        amplitude = jnp.where(missing, 0, jnp.abs(data) if jnp.iscomplexobj(data) else data)
        # XLA divides by way of a reciprocal, which for a fill value near float32's limit is flushed to zero.
        return kernel(amplitude.clip(-1e36, 1e36), missing, extent, sensitivity, gaps).any(0, keepdims=True)

    # A large waterfall comes alone, and without a batch axis its gathers need half the indices.
    return one(data[0], missing[0])[None] if len(data) == 1 else jax.vmap(one)(data, missing)


def _seek(amplitude: jax.Array, missing: jax.Array, extent: jax.Array, sensitivity: jax.Array, _: Gaps) -> jax.Array:
    return jax.vmap(seek.seek, (0, 0, None, None))(amplitude, missing, extent, sensitivity) & ~missing


def _clip(amplitude: jax.Array, missing: jax.Array, _: jax.Array, sensitivity: jax.Array, __: Gaps) -> jax.Array:
    return jax.vmap(sigma_clip.sigma_clip, (0, 0, None))(amplitude, missing, sensitivity)


METHODS = {
    method.name: method
    for method in (
        Builtin(
            "sumthreshold",
            {"first_threshold": sumthreshold.FIRST_THRESHOLD},
            strategy.strategy,
            bytes_per_sample=125,
            closes_gaps=True,
        ),
        Builtin("seek", {"first_threshold": seek.FIRST_THRESHOLD}, _seek, bytes_per_sample=70),
        Builtin("sigma_clip", {"sigmas": sigma_clip.SIGMAS}, _clip, bytes_per_sample=50),
    )
}
