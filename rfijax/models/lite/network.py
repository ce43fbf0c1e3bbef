"""`lite`: a small residual U-Net on patches, whose head weighs each sample's own evidence, so that edges stay sharp."""

from typing import ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from rfijax.kernels.fusion import added, stored
from rfijax.models import ops, winograd
from rfijax.models.layers import Variables, transform_kernels
from rfijax.models.lite import inputs
from rfijax.models.lite.inputs import BLOCK, PATCH, PIXEL_PLANES
from rfijax.models.network import Network

_EVIDENCE = 4  # learned measures of a channel, and of a time step
_CORRUPT = 15.0  # squashed: three million sigmas from the level, which no sky reaches
_REPEATS = BLOCK // PATCH  # patches along a line that share its measures


class Lite(Network):
    """Takes `inputs.inputs`, [batch, time / 4, freq / 4, depth], and gives logits [batch, time, freq, 2]."""

    width: int = 32

    patch: ClassVar[int] = PATCH

    @property
    def stride(self) -> int:
        return 8 * PATCH

    @property
    def reach(self) -> int:
        return 60 * PATCH

    @nn.nowrap
    def folded(self, variables: Variables) -> tuple[Self, Variables]:
        return self, {"params": transform_kernels(variables["params"], keep=True)}

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        pixels, columns, rows = inputs.unpacked(x.astype(self.dtype))
        columns, column_evidence = _Lines(self.width, name="columns")(columns)
        rows, row_evidence = _Lines(self.width, name="rows")(rows)
        lines = jnp.repeat(columns, _REPEATS, 1) + jnp.repeat(rows, _REPEATS, 2)
        context = self._u_net(nn.relu(_Mix(self.width, name="pixels")(pixels) + lines))

        square = (*context.shape[:3], PATCH, PATCH)
        gains = iter(jnp.unstack(_Mix(PIXEL_PLANES + 2 * _EVIDENCE, gain=0.1, name="gains")(context), axis=-1))
        odds = _Mix(PATCH**2, gain=0.3, name="bias")(context).reshape(square) - 2
        for plane in jnp.split(pixels, PIXEL_PLANES, -1):
            odds += next(gains)[..., None, None] * plane.reshape(square)
        odds += 1e3 * (jnp.abs(pixels[..., : PATCH**2]) > _CORRUPT).reshape(square)
        for evidence, axis in ((column_evidence, 1), (row_evidence, 2)):
            measures = jnp.unstack(jnp.repeat(evidence, _REPEATS, axis), axis=-1)
            odds += jnp.expand_dims(added(next(gains)[..., None] * measure for measure in measures), 2 + axis)
        odds = stored(odds).swapaxes(2, 3).reshape(len(odds), PATCH * odds.shape[1], -1).astype(jnp.float32)
        return jnp.stack([jnp.zeros_like(odds), odds], -1)

    @nn.nowrap
    def _u_net(self, x: jax.Array) -> jax.Array:
        skips = []
        for depth, (features, units) in enumerate([(self.width, 1), (2 * self.width, 1), (2 * self.width, 2)]):
            skips.append(x)
            x = _Mix(features, name=f"down{depth}")(_gathered(x))
            for unit in range(units):
                x = _Unit(name=f"unit{depth}_{unit}")(x)
            x = nn.relu(x)
        for depth, skip in reversed(list(enumerate(skips))):
            x = nn.relu(skip + _scattered(_Mix(4 * skip.shape[-1], gain=0.5, name=f"up{depth}")(x), skip.shape))
            x = nn.relu(x + _Mix(skip.shape[-1], 3, gain=0.5, name=f"merge{depth}")(x))
        return x


class _Mix(nn.Module):
    """A convolution with a bias. With no batch norm in the network, the initial `gain` keeps its scale in hand."""

    features: int
    size: int = 1
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array, *, relu: bool = False) -> jax.Array:
        if self.has_variable("params", "transformed") and min(x.shape[1:3]) >= 2 * winograd.TILE:
            params = self.variables["params"]
            return winograd.apply((x,), jax.tree.leaves(params["transformed"]), params["bias"], relu)
        init = nn.initializers.variance_scaling(self.gain**2, "fan_in", "normal")
        kernel = self.param("kernel", init, (self.size, self.size, x.shape[-1], self.features)).astype(x.dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        if self.size == 1:
            y = (x.reshape(-1, x.shape[-1]) @ kernel[0, 0] + bias).reshape(*x.shape[:-1], -1)
        else:
            y = ops.conv(x, kernel, (self.size // 2,) * 2) + bias
        return nn.relu(y) if relu else y


class _Unit(nn.Module):
    """A residual unit of two convolutions."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = _Mix(x.shape[-1], 3, gain=1.4, name="first")(nn.relu(x), relu=True)
        return x + _Mix(x.shape[-1], 3, gain=0.5, name="second")(y)


class _Lines(nn.Module):
    """From the measures of a patch's four lines: the patch's features, and each line's evidence [..., 4, 4]."""

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        lines = x.reshape(*x.shape[:-1], PATCH, -1)
        hidden = nn.relu(_Mix(32 if lines.shape[-1] > 8 else 16, name="hidden")(lines))
        features = _Mix(self.features, gain=0.5, name="features")(hidden.reshape(*x.shape[:-1], -1))
        return features, _Mix(_EVIDENCE, name="evidence")(hidden)


def _gathered(x: jax.Array) -> jax.Array:
    """Each 2 x 2 block as one position."""
    x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)))
    batch, height, length = len(x), x.shape[1] // 2, x.shape[2] // 2
    return x.reshape(batch, height, 2, length, -1).swapaxes(2, 3).reshape(batch, height, length, -1)


def _scattered(x: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Undoes `_gathered`, to an image of `shape`."""
    batch, height, length, _ = x.shape
    x = x.reshape(batch, height, length, 2, -1).swapaxes(2, 3).reshape(batch, 2 * height, 2 * length, -1)
    return x[:, : shape[1], : shape[2]]
