"""Turns a waterfall into a network's input planes. Training and flagging both come through `scale`."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rfijax.errors import UsageError
from rfijax.kernels import ranks
from rfijax.kernels.windows import pad_axis
from rfijax.models.lite import inputs as lite

DEFAULT = "asinh"

# A channel's level is measured over this many time steps, so that it follows the sky through a long observation,
# and so that a long observation looks like the short ones that a network was trained on.
LEVEL_BLOCK = 128

# The median size of the difference of two samples of unit noise (in each part, if complex).
_REAL_STEP = 0.9539
_COMPLEX_STEP = 1.6651
_LIMIT = 1e12  # in sigmas: keeps overflow out of the network


def scale(data: jax.Array, missing: jax.Array, kind: str = DEFAULT) -> jax.Array:
    """The float32 planes [time, freq, planes] of one whole waterfall, real or complex [time, freq].

    `missing` samples enter no statistic, and appending missing rows or columns changes nothing. Every `kind` but
    "raw" is independent of the data's unit. Works under `jit` and `vmap`. "lite" has a vector for each patch of
    4 x 4 samples instead.
    """
    scaled = _scaled(data, missing, kind)
    return jnp.stack(scaled, -1) if isinstance(scaled, list) else scaled


def separate_planes(data: jax.Array, missing: jax.Array, kind: str) -> list[jax.Array]:
    """What `scale` gives, as one array a plane, which spares interleaving them."""
    return list(_scaled(data, missing, kind))


def _scaled(data: jax.Array, missing: jax.Array, kind: str) -> list[jax.Array] | jax.Array:
    valid = ~jnp.asarray(missing)
    data = jnp.asarray(data, jnp.complex64 if jnp.iscomplexobj(data) else jnp.float32)
    scaled = _kind(kind).apply(jnp.where(valid, data, 0), valid)
    return [plane.astype(jnp.float32) for plane in scaled] if isinstance(scaled, list) else scaled


def check_fit(kind: str, model: str) -> None:
    """Refuse an unknown `kind`, or one that `model` cannot read."""
    _kind(kind)
    if (kind == "lite") != (model == "lite"):
        raise UsageError(f"the model '{model}' cannot have the scaling '{kind}': lite has a scaling of its own")


def multiple(kind: str) -> int:
    """What both sizes of a waterfall must divide by, for `kind`."""
    return _kind(kind).multiple


def planes(kind: str) -> int:
    """How many planes `scale` gives for `kind`."""
    return _kind(kind).planes


def noise_level(data: jax.Array, valid: jax.Array) -> jax.Array:
    """The noise's standard deviation (in each part, if complex), from the steps between neighbouring samples."""
    in_time, in_freq = _steps(data, valid, 0), _steps(data, valid, 1)
    steps = jnp.where(ranks.count(in_time > 0) > 0, in_time, in_freq)
    # Zero steps are left out, or coarsely quantised data would have no noise. The second pass leaves out the steps
    # into and out of interference, so that the estimate hardly depends on how much there is.
    rough = _median(steps, steps > 0, (0, 1))
    typical = _median(steps, (steps > 0) & (steps <= 4 * rough), (0, 1))
    sigma = typical / (_COMPLEX_STEP if jnp.iscomplexobj(data) else _REAL_STEP)
    largest = jnp.abs(data).max()
    return jnp.where(sigma > 0, sigma, jnp.where(largest > 0, largest, 1))


def _asinh(data: jax.Array, valid: jax.Array) -> list[jax.Array]:
    """The excess over the channel's own level, and over the whole band's, where a steady transmitter still shows."""
    x = _real(data)
    sigma = noise_level(x, valid)
    channel, band = _levels(x, valid, sigma)
    x = jnp.where(valid, x, channel)
    return [_squash(x - channel, sigma), _squash(x - band, sigma)]


def _raw(data: jax.Array, valid: jax.Array) -> list[jax.Array]:
    return [_real(data)]


def _amplitude(data: jax.Array, valid: jax.Array) -> list[jax.Array]:
    return [_squash(jnp.abs(data), noise_level(data, valid))]


def _amplitude_phase(data: jax.Array, valid: jax.Array) -> list[jax.Array]:
    return [*_amplitude(data, valid), _phase(data)]


def _phase(data: jax.Array) -> jax.Array:
    """`jnp.angle` to within rounding, as a series: XLA's own is not vectorised on the CPU."""
    x, y = jnp.abs(data.real), jnp.abs(data.imag)
    small, large = jnp.minimum(x, y) / 2, jnp.maximum(x, y) / 2
    steep = small > math.tan(math.pi / 8) * large
    tangent = jnp.where(steep, small - large, small) / jnp.where(steep, small + large, jnp.where(large > 0, large, 1))
    series = functools.reduce(lambda rest, odd: 1 / odd - tangent**2 * rest, range(17, 0, -2), jnp.zeros_like(x))
    angle = jnp.where(steep, math.pi / 4 + tangent * series, tangent * series)
    angle = jnp.where(y > x, math.pi / 2 - angle, angle)
    return jnp.copysign(jnp.where(jnp.signbit(data.real), math.pi - angle, angle), data.imag)


def _real(data: jax.Array) -> jax.Array:
    return jnp.abs(data) if jnp.iscomplexobj(data) else data


def _squash(x: jax.Array, sigma: jax.Array) -> jax.Array:
    return jnp.arcsinh(jnp.clip(x / sigma, -_LIMIT, _LIMIT))


def _steps(x: jax.Array, valid: jax.Array, axis: int) -> jax.Array:
    """The size of the step from the sample before; 0 at the start, and where either is missing."""
    later, earlier = ((slice(None),) * axis + (part,) for part in (slice(1, None), slice(-1)))
    steps = jnp.where(valid[later] & valid[earlier], jnp.abs(x[later] - x[earlier]), 0)
    return pad_axis(steps, axis=axis, widths=(1, 0), value=0)


def _levels(x: jax.Array, valid: jax.Array, sigma: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each channel's level [time, freq], and the median of all the levels."""
    times, channels = x.shape
    block = min(times, LEVEL_BLOCK)

    def blocks(a: jax.Array) -> jax.Array:
        return jnp.pad(a, [(0, -times % block), (0, 0)]).reshape(-1, block, channels)

    # Where interference fills most of a channel, the median of all its samples is no baseline; that of its steady
    # samples still is.
    jumps = _steps(x, valid, 0) > 4 * sigma
    steady = blocks(valid & ~jumps & ~jnp.roll(jumps, -1, 0))
    used = jnp.where(steady.any(1, keepdims=True), steady, blocks(valid))
    levels = _median(blocks(x), used, (1,))
    trust = steady.sum(1) + 1e-3 * used.any(1)
    band = _median(levels, trust > 0, (0, 1))

    # Interpolate between the blocks' centres, trusting each by the steady samples that it rests on.
    position = jnp.maximum((jnp.arange(times) + 0.5) / LEVEL_BLOCK - 0.5, 0)
    before = position.astype(jnp.int32)
    fraction = (position - before)[:, None]
    levels, trust = (jnp.pad(a, [(0, 1), (0, 0)]) for a in (levels, trust))
    early, late = (1 - fraction) * trust[before], fraction * trust[before + 1]
    share = late / jnp.maximum(early + late, 1e-9)
    start = jnp.where(early > 0, levels[before], levels[before + 1])
    return jnp.where(early + late > 0, start + share * (levels[before + 1] - start), band), band


def _median(x: jax.Array, where: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    """The median of `x[where]` along `axes`, or 0 of nothing."""
    return jnp.nan_to_num(ranks.median(jnp.where(where, x, jnp.nan), axes)).squeeze(axes)


class _Kind(NamedTuple):
    planes: int
    apply: Callable[[jax.Array, jax.Array], list[jax.Array] | jax.Array]
    multiple: int = 1


KINDS = {
    "asinh": _Kind(2, _asinh),
    "raw": _Kind(1, _raw),
    "amplitude_phase": _Kind(2, _amplitude_phase),
    "amplitude": _Kind(1, _amplitude),
    "lite": _Kind(lite.DEPTH, lambda data, valid: lite.inputs(data[None], ~valid[None]), lite.BLOCK),
}


def _kind(kind: str) -> _Kind:
    if kind not in KINDS:
        raise UsageError(f"unknown scaling '{kind}': choose from {', '.join(KINDS)}")
    return KINDS[kind]
