"""What one baseline shows in one window, as powers over its own noise. So neither gain nor bandpass needs to be known.

Steady sky drops out of a step in time, and fringing sky out of a step in frequency. A step in both leaves the noise.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rfijax.kernels.fusion import added, stored
from rfijax.kernels.ranks import count
from rfijax.kernels.windows import pad_axis

SPECTRA = 20  # ten measures, each for the stronger and for the weaker half of the polarisations
PLANES = 3

_EULER = 0.5772  # the logarithm of an exponential variate falls short of that of its mean by this much
_BORROWED = 16  # samples' worth of the neighbouring channels' noise that steadies each channel's own estimate
_NEIGHBOURHOOD = 17  # channels that lend it
_SUDDEN = 10.0  # a sample beside a step of this many times the usual power counts half in the steady measures
_LARGEST = 1e7  # times the usual sample. Larger ones are cut down, so that their fourth powers fit float32.
_TINY = 1e-14  # as a power: the least noise that float32 can resolve
_CROSS_HAND_ODDS = 0.7  # the middle two of four products are taken as the weaker unless the data say otherwise


class Measures(NamedTuple):
    spectra: jax.Array  # [SPECTRA, freq] logarithms of power ratios; 0 where `steps` is
    steps: jax.Array  # [freq]: the dumps that they rest on
    pols: jax.Array  # how many polarisations have data
    planes: jax.Array  # [PLANES, time, freq]: each sample's power, departure and step, over their usual values
    present: jax.Array  # bool [time, freq]


class _Complex(NamedTuple):
    """XLA does not vectorise complex arithmetic on the CPU."""

    real: jax.Array
    imag: jax.Array

    @property
    def power(self) -> jax.Array:
        return self.real * self.real + self.imag * self.imag


def measure(data: jax.Array, missing: jax.Array) -> Measures:
    """The measures of complex [pol, time, freq], whose dumps number a multiple of 16."""
    ratios, steps, planes = jax.vmap(_polarisation)(data, ~missing)
    usable = steps > 0
    counted = (~missing & usable[:, None]).astype(jnp.float32)
    pols = added(counted)
    planes = added(planes * counted[:, None]) / jnp.maximum(pols, 1)
    spectra = jnp.concatenate([_pooled(ratios, usable & half[:, None]) for half in _halves(ratios[:, 1], usable)])
    live = usable.any(0)
    return Measures(jnp.where(live, spectra, 0), steps.max(0), usable.any(1).sum(), planes, pols > 0)


def band_floor(x: jax.Array, live: jax.Array) -> jax.Array:
    """[..., 1]: the mean of the lower values among the `live` channels of `x` [..., freq]. Wide bands stay above it."""
    floor = jnp.full_like(x[..., :1], jnp.inf)
    for _ in range(2):
        lower = live & (x <= floor)
        floor = jnp.where(lower, x, 0).sum(-1, keepdims=True) / jnp.maximum(lower.sum(-1, keepdims=True), 1)
    return floor


def _polarisation(data: jax.Array, valid: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Power ratios [10, freq], the dumps [freq] that they rest on, and the planes [PLANES, time, freq]."""
    value = _normalised(data, valid)
    paired = valid & _next(valid, 0)
    step = _Complex(*(stored(jnp.where(paired, _next(x, 0) - x, 0)) for x in value))
    step_power = stored(step.power / 2)
    measured_noise = _noise(step, paired)
    noise = jnp.maximum(measured_noise, _TINY)
    log_steps, pairs = _log_sum(step_power)
    usual_step = jnp.where(pairs > 0, jnp.exp(log_steps / jnp.maximum(pairs, 1) + _EULER), noise)

    limit = _SUDDEN * jnp.maximum(usual_step, noise)
    sudden = jnp.minimum(jnp.maximum(step_power, _previous(step_power, 0)), 1e3 * limit) / limit
    weight = stored(valid / (1 + sudden * sudden))
    total, samples = jnp.maximum(_over_time(weight), 1e-9), _over_time(valid)
    mean = _Complex(*(_over_time(weight * x) / total for x in value))
    departure = _Complex(*(jnp.where(valid, x - level, 0) for x, level in zip(value, mean, strict=True)))

    freedom = jnp.maximum(samples - 1, 1)
    calm_scatter = _over_time(weight * departure.power) / total * samples / freedom
    # The sums of a few dumps each show a slow fringe, and their trend a slower one.
    slow, slow_weight = _Complex(*(_in_fours(weight * x) for x in departure)), _in_fours(weight)
    ramp = jnp.arange(len(slow_weight))[:, None]
    ramp -= _over_time(slow_weight * ramp) / total
    trend = _Complex(*(_over_time(ramp * x) for x in slow)).power / (_over_time(slow_weight * ramp * ramp) + 1e-3)
    # Each is summed over the dumps in phase, so noise alone gives about 1.
    coherent = [total * mean.power, trend, *(total * _sharpness(mean, samples > 0, spacing) for spacing in (1, 5))]
    scatters = [calm_scatter, _over_time(departure.power) / freedom, usual_step, _over_time(slow.power) / total]
    usable = (samples > 1) & (measured_noise > 0)
    typical_noise = jnp.exp(jnp.where(usable, jnp.log(noise), 0).sum() / jnp.maximum(usable.sum(), 1))
    ratios = [noise / typical_noise, *(1 + x / noise for x in coherent), *(0.1 + x / noise for x in scatters)]
    # A line away from the field's centre turns, and so raises every other measure. Only its whole power stays the same.
    ratios.append((mean.power + calm_scatter) / typical_noise + 1e-6)

    scatter = jnp.maximum(calm_scatter, noise)
    usual_step = jnp.maximum(usual_step, noise)
    steps_or_usual = jnp.where(paired, step_power, usual_step)
    planes = [value.power / (mean.power + scatter), departure.power / scatter, steps_or_usual / usual_step]
    return jnp.stack(ratios), jnp.where(usable, samples, 0), jnp.stack(planes)


def _normalised(data: jax.Array, valid: jax.Array) -> _Complex:
    """`data` over its usual size, and 0 where it is not `valid`."""
    parts = [stored(jnp.where(valid, x, 0)) for x in (data.real, data.imag)]
    sizes = _in_fours(jnp.abs(parts[0]) / 8 + jnp.abs(parts[1]) / 8)
    log_sum = jnp.log(jnp.where(sizes > 0, sizes, 1)).sum()
    scale = jnp.exp(-log_sum / jnp.maximum(count(sizes > 0).sum(), 1))
    return _Complex(*((x * scale).clip(-_LARGEST, _LARGEST) for x in parts))


def _noise(step: _Complex, paired: jax.Array) -> jax.Array:
    """[freq]: the noise's power, or 0 where it is unknown. It is a geometric mean, which a few outliers hardly move."""
    mixed = _Complex(*(_next(x, 1) - x for x in step)).power / 4
    sums = jnp.stack(_log_sum(jnp.where(paired & _next(paired, 1), mixed, 0)))
    near, far = sums + _previous(sums, 1), window_sum(sums, _NEIGHBOURHOOD)
    log_sum, number = near + far * _BORROWED / jnp.maximum(far[1], _BORROWED)
    return jnp.where(number > 0, jnp.exp(log_sum / jnp.maximum(number, 1) + _EULER), 0)


def _sharpness(mean: _Complex, live: jax.Array, spacing: int) -> jax.Array:
    """[freq]: the power by which the spectrum `mean` departs from the channels that far to either side.

    Those are first turned by the local slope of the phase, so that a continuum source drops out wherever it lies.
    """
    spectrum = lax.complex(*mean)
    below, above = _previous(spectrum, 0, spacing), _next(spectrum, 0, spacing)
    turn = window_sum(_unit(above * spectrum.conj()), 4 * spacing + 5)
    residual = spectrum - (below * _unit(turn) + above * _unit(turn).conj()) / 2
    is_flanked = _previous(live, 0, spacing) & _next(live, 0, spacing)
    return jnp.where(is_flanked, _Complex(residual.real, residual.imag).power / 1.5, 0)  # noise adds as 1 + 1/4 + 1/4


def _halves(sky: jax.Array, usable: jax.Array) -> tuple[jax.Array, jax.Array]:
    """bool [pol] twice: the polarisations with more `sky` [pol, freq], and those with less. One alone is both."""
    live = usable.any(1)
    score = band_floor(jnp.log(sky), usable)[:, 0] + 1e-3 * jnp.arange(len(sky))
    if len(sky) == 4:
        score = score.at[1:3].add(-_CROSS_HAND_ODDS)
    rank = (live & (score < score[:, None])).sum(1)
    return live & (rank >= live.sum() // 2), live & (2 * rank < live.sum())


def _pooled(ratios: jax.Array, chosen: jax.Array) -> jax.Array:
    """The logarithm of the mean of `ratios` [pol, measure, freq] over the `chosen` [pol, freq]; 0 of none."""
    number = chosen.sum(0)
    return jnp.where(number > 0, jnp.log(jnp.where(chosen[:, None], ratios, 0).sum(0) / number), 0)


def _log_sum(powers: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The sum of the logarithms of the positive `powers` [time, freq] over time, and their number."""
    return _over_time(jnp.log(jnp.where(powers > 0, powers, 1))), _over_time(powers > 0)


def _over_time(x: jax.Array) -> jax.Array:
    """The sum of `x` [time, freq]. Its first step is fused with whatever computes `x`, which a reduction's is not."""
    return _in_fours(x.astype(jnp.float32)).sum(0)


def _in_fours(x: jax.Array) -> jax.Array:
    """The sums of each four dumps."""
    return stored(added(jnp.unstack(x.reshape(-1, 4, x.shape[1]), axis=1)))


def _unit(x: jax.Array) -> jax.Array:
    size = jnp.abs(x.real) + jnp.abs(x.imag) + 1e-15  # first, so that the squares cannot overflow
    x = lax.complex(x.real / size, x.imag / size)
    return x * lax.rsqrt(_Complex(x.real, x.imag).power + 1e-12)


def window_sum(x: jax.Array, width: int) -> jax.Array:
    """Centred sums along the last axis."""
    return lax.reduce_window(x, x.dtype.type(0), lax.add, (*[1] * (x.ndim - 1), width), [1] * x.ndim, "SAME")


def _next(x: jax.Array, axis: int, by: int = 1) -> jax.Array:
    """`x[i + by]` along `axis`, with zeros beyond its end."""
    return lax.slice_in_dim(pad_axis(x, axis, (0, by)), by, None, axis=axis)


def _previous(x: jax.Array, axis: int, by: int = 1) -> jax.Array:
    return lax.slice_in_dim(pad_axis(x, axis, (by, 0)), 0, x.shape[axis], axis=axis)
