"""The survey's network. One half reads the whole array once a scan, and the other weighs that for each baseline.

Its odds are those of harm: that keeping a sample would add more noise to the image than losing it does.
"""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from rfijax.kernels.fusion import added, stored
from rfijax.kernels.windows import pad_axis
from rfijax.models.survey.inputs import PLANE_DEPTH, ArrayInputs

PATCH = 4  # the side of the squares in which the array's waterfalls are read

_NOTES = 24  # features of each channel that the array passes to its baselines
_KINDS = 2  # of changing interference that may share a channel with steady interference, and with each other
_POOL = 4  # channels that merge at each level of a U-Net
_START = -2.0  # log odds before training: most data is clean


class Reading(NamedTuple):
    """What the array shows."""

    odds: jax.Array  # [batch, kind, time, freq]: of each kind of interference, on a usual baseline
    notes: jax.Array  # [batch, freq, _NOTES]
    lines: jax.Array  # [batch, freq]: log odds of a spectral line


class Survey(nn.Module):
    width: int = 48

    def setup(self) -> None:
        self.spectrum = _UNet(self.width, levels=3)
        self.to_lines, self.to_notes = _Dense(1), _Dense(_NOTES)
        self.waterfall = _Waterfall(2 * self.width // 3)
        self.own = _UNet(2 * self.width // 3, levels=2)
        self.to_offsets = _Dense(_KINDS + 1)

    def __call__(self, array: ArrayInputs, baselines: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Log odds of harm [batch, baseline, time, freq] and of lines [batch, freq], as training needs them.

        `baselines` is [batch, baseline, window, freq in a window, depth], since flagging takes a window at a time.
        """
        reading = self.read(array)
        notes = reading.notes.reshape(len(baselines), 1, *baselines.shape[2:4], -1)
        offsets = self.weigh(baselines, notes).reshape(*baselines.shape[:2], -1, _KINDS + 1)
        return combined(reading.odds[:, None], offsets), reading.lines

    def read(self, array: ArrayInputs) -> Reading:
        """`array` has a batch axis, and sizes that divide by `PATCH`."""
        features = self.spectrum(array.columns[:, None])[:, 0]
        notes = self.to_notes(features)
        return Reading(self.waterfall(array.planes, notes), notes, self.to_lines(features)[..., 0] + _START)

    def weigh(self, baselines: jax.Array, notes: jax.Array) -> jax.Array:
        """[..., freq, kind + 1]: how far each of `baselines` [..., freq, depth] lies above the usual one, in log odds.

        The last is the odds of steady interference, which needs no waterfall.
        """
        leading = baselines.shape[:-1]
        x = jnp.concatenate([baselines, jnp.broadcast_to(notes, (*leading, _NOTES))], -1)
        return self.to_offsets(self.own(x.reshape(-1, 1, *x.shape[-2:]))).reshape(*leading, -1)


def combined(odds: jax.Array, offsets: jax.Array) -> jax.Array:
    """[..., time, freq] from the array's `odds` [..., kind, time, freq] and baselines' `offsets` from `weigh`."""
    *changing, steady = jnp.unstack(stored(jnp.moveaxis(offsets, -1, 0))[..., None, :])
    kinds = (kind + offset for kind, offset in zip(jnp.unstack(odds, axis=-3), changing, strict=True))
    return functools.reduce(jnp.maximum, kinds, steady + _START)


class _Waterfall(nn.Module):
    """Gives each patch a bias, and gains on its samples' own evidence, so that edges stay sharp."""

    width: int

    @nn.compact
    def __call__(self, planes: jax.Array, notes: jax.Array) -> jax.Array:
        batch, times, channels, _ = planes.shape
        grid = batch, times // PATCH, channels // PATCH
        patches = planes.reshape(batch, grid[1], PATCH, grid[2], PATCH, -1).transpose(0, 1, 3, 5, 2, 4)
        patches = stored(patches.reshape(*grid, -1))
        columns = _Dense(self.width)(notes.reshape(batch, 1, grid[2], -1))
        context = _UNet(self.width, levels=2, over_time=True)(patches, columns)
        evidence = jnp.split(patches, PLANE_DEPTH, -1)[:-1]  # the last plane only marks the samples present
        kinds = []
        for _ in range(_KINDS):
            gains = jnp.split(_Dense(len(evidence), gain=0.1)(context), len(evidence), -1)
            bias = _Dense(PATCH**2, gain=0.3)(context) + _START
            kinds.append(bias + added(gain * plane for gain, plane in zip(gains, evidence, strict=True)))
        odds = stored(jnp.stack(kinds, 1)).reshape(batch, _KINDS, *grid[1:], PATCH, PATCH).swapaxes(3, 4)
        return odds.reshape(batch, _KINDS, times, channels)


class _UNet(nn.Module):
    """From [batch, time, freq, depth] to `width` features. A level is 4 times coarser in frequency, and 2 in time."""

    width: int
    levels: int
    over_time: bool = False  # whether there is more than one time step

    @nn.compact
    def __call__(self, x: jax.Array, extra: jax.Array | float = 0.0) -> jax.Array:
        x = _Unit(self.over_time)(_Dense(self.width)(x) + extra)
        skips = []
        for _ in range(self.levels):
            skips.append(x)
            x = _Unit(self.over_time)(_Dense(self.width)(_merged(nn.relu(x))))
        for skip in reversed(skips):
            wide = _Dense(_POOL * self.width, gain=0.5)(nn.relu(x))
            wide = jnp.repeat(wide.reshape(*x.shape[:2], -1, self.width), 2, 1)
            x = _Unit(self.over_time)(skip + wide[:, : skip.shape[1], : skip.shape[2]])
        return nn.relu(x)


class _Unit(nn.Module):
    """A residual unit that sees each position's nearest neighbours."""

    over_time: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        active = nn.relu(x)
        in_time, in_freq = (pad_axis(active, axis, (1, 1)) for axis in (1, 2))
        stencil = [active, in_freq[:, :, :-2], in_freq[:, :, 2:]]
        if self.over_time:
            stencil += [in_time[:, :-2], in_time[:, 2:]]
        hidden = nn.relu(_Dense(x.shape[-1], gain=1.4)(jnp.concatenate(stencil, -1)))
        return x + _Dense(x.shape[-1], gain=0.5)(hidden)


class _Dense(nn.Module):
    """With no batch norm in the network, the initial `gain` keeps its scale in hand."""

    features: int
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        init = nn.initializers.variance_scaling(self.gain**2, "fan_in", "normal")
        # Shaped as a convolution's kernel, which is how the optimiser knows a matrix.
        kernel = self.param("kernel", init, (1, 1, x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0] + bias).reshape(*x.shape[:-1], -1)


def _merged(x: jax.Array) -> jax.Array:
    """Each `_POOL` channels as one position, and the mean of each two time steps."""
    x = pad_axis(x, 2, (0, -x.shape[2] % _POOL))
    x = x.reshape(*x.shape[:2], x.shape[2] // _POOL, -1)
    if x.shape[1] == 1:
        return x
    x = pad_axis(x, 1, (0, x.shape[1] % 2))
    return (x[:, ::2] + x[:, 1::2]) / 2
