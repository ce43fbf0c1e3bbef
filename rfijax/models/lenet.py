"""The LeNet of Sun et al. 2022 (MNRAS 512, 2025), with the layers of the authors' code."""

from functools import partial, reduce
from typing import ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from rfijax.models.layers import Conv, Variables, fold_convs
from rfijax.models.network import Network

# Kernel, channels in units of the width, and pool.
STAGES = (((1, 2), 1, (1, 1)), ((1, 2), 1, (1, 2)), ((3, 3), 2, (1, 2)), ((3, 3), 2, (2, 2)))

# PyTorch's default, which the authors' learning rate goes with.
_KERNEL_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class LeNet(Network):
    """Judges each visibility alone, as a 1x2 image of amplitude and phase. 758,018 parameters at width 64.

    Given amplitudes only, it is the same network with the phase held at zero.
    """

    width: int = 64
    dropout: float = 0.0  # after the hidden dense layer
    batch_norm: bool = True

    pointwise: ClassVar[bool] = True

    @nn.compact
    def __call__(self, inputs: jax.Array, train: bool = False) -> jax.Array:
        conv = partial(Conv, batch_norm=self.batch_norm, bias=True, padding=(1, 1), kernel_init=_KERNEL_INIT)
        dense = partial(nn.Dense, dtype=self.dtype, kernel_init=_KERNEL_INIT)
        x = jnp.pad(inputs, [(0, 0), (0, 2 - inputs.shape[1])]).astype(self.dtype)[:, None, :, None]
        for stage, (size, multiple, pool) in enumerate(STAGES, 1):
            x = _sliding_max(conv(multiple * self.width, size, name=f"conv{stage}")(x, train=train), pool)
        x = nn.relu(dense(16 * self.width, name="hidden")(x.reshape(len(x), -1)))
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return dense(2, name="head")(x).astype(jnp.float32)

    @nn.nowrap
    def folded(self, variables: Variables) -> tuple[Self, Variables]:
        params = fold_convs(variables["params"], variables.get("batch_stats", {}))
        return self.clone(batch_norm=False), {"params": params}


def _sliding_max(x: jax.Array, size: tuple[int, int]) -> jax.Array:
    """A max pool of stride 1."""
    height, width = x.shape[1] - size[0] + 1, x.shape[2] - size[1] + 1
    return reduce(jnp.maximum, [x[:, i : i + height, j : j + width] for i in range(size[0]) for j in range(size[1])])
