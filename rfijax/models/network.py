"""What the trainer and the flagger may ask of any network."""

from typing import Any, ClassVar, Self

import flax.linen as nn
import jax.numpy as jnp

from rfijax.models.layers import Variables


class Network(nn.Module):
    """Maps scaled data to float32 logits [..., 2], clean then interference: `network(inputs, train=False)`.

    Inputs are images [batch, time, freq, planes] of any size, or samples [batch, planes] if `pointwise`.
    """

    dtype: Any = jnp.float32  # of the computation; parameters are always float32
    width: int = 64  # channels of the first layer

    pointwise: ClassVar[bool] = False
    patch: ClassVar[int] = 1  # the side of the square of samples that each position of the input stands for

    @property
    def stride(self) -> int:
        """Shifting the input by a multiple of this many samples shifts the output alike."""
        return 1

    @property
    def reach(self) -> int:
        """How many samples away, at most, an input can change an output."""
        return 0

    @nn.nowrap
    def folded(self, variables: Variables) -> tuple[Self, Variables]:
        """A network and variables that flag as these do, with batch norms folded into the convolutions."""
        return self, variables
