"""From each baseline's measures to sums over the array, and from both to what the network reads.

A transmitter is strong on some baselines and washed out on others, while the sky and the bandpass are much alike on
all. So the sums keep each measure's spread over the baselines, its extremes, and its trend with their length.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rfijax.kernels.fusion import stored
from rfijax.kernels.ranks import count, local_median, select
from rfijax.models.survey.baseline import PLANES, SPECTRA, Measures, band_floor, window_sum

_WIDTHS = (7, 45)  # channels over which the array's waterfalls are also summed

BASELINE_DEPTH = 2 * SPECTRA + 5
PLANE_DEPTH = (2 + len(_WIDTHS)) * PLANES + 1
COLUMN_DEPTH = 8 * SPECTRA + 6 * PLANES + 10

_LOG_UNIT = 0.4  # brings logarithms of power ratios to a size of about 1
_STRONGEST = 1e5  # a plane's value on one baseline, beyond which it tells nothing more
_FAINT = 2.0  # about four sigmas of a mean waterfall, whose scatter is 0.45 in the units of `_planes`
_QUIET_SHARE = 0.3  # the quantile over time that is taken as a channel's quiet level
_TURNS = 7.2921e-5 / 299_792_458  # the Earth's rotation in radians a second, over the speed of light
_USUAL_FREQ, _USUAL_RESOLUTION = 1e9, 1e-4  # in Hz, and as a share of the frequency; both only centre their inputs


class Summary(NamedTuple):
    """One baseline's part of the survey, or the sum of many, in NumPy or JAX. Windows join along the last axis."""

    counts: Any  # [6, freq]: baselines, their dumps and polarisations; those of known length, and its moments
    moments: Any  # [5, SPECTRA, freq]
    planes: Any  # [2 * PLANES + 1, time, freq]: the planes' logarithms, the planes, and the baselines present


class ArrayInputs(NamedTuple):
    columns: jax.Array  # [freq, COLUMN_DEPTH]
    planes: jax.Array  # [time, freq, PLANE_DEPTH]


def fringe_turns(lengths: np.ndarray, freq: float, dump: float) -> np.ndarray:
    """How often the Earth's rotation can turn the fringes of baselines of `lengths` metres in `dump` seconds."""
    return (lengths * freq * dump * _TURNS).astype(np.float32)


def band_logs(freqs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[freq] twice: the frequency and the channel's width, which say what lines there could be. NaN gives 0."""
    gaps = np.abs(np.diff(freqs))
    width = np.fmin(np.append(gaps, np.nan), np.insert(gaps, 0, np.nan))  # windows may lie far apart
    with np.errstate(all="ignore"):
        logs = np.log([freqs / _USUAL_FREQ, np.sqrt(width / freqs / _USUAL_RESOLUTION)])
    log_freq, log_width = np.nan_to_num(logs, posinf=0, neginf=0).clip(-4, 4).astype(np.float32)
    return log_freq, log_width


def summary(measures: Measures, turns: jax.Array) -> Summary:
    """`turns` is from `fringe_turns`, or NaN if unknown."""
    live = (measures.steps > 0).astype(jnp.float32)
    known, length = _length(turns)
    counts = [live, measures.steps, measures.pols, known, length, length * length]
    x = measures.spectra
    moments = [x, x * x, jnp.exp(x / 2), jnp.exp(-x), x * length]
    planes = jnp.minimum(measures.planes, _STRONGEST)
    return Summary(
        jnp.stack([live * value for value in counts]),
        live * jnp.stack(moments),
        jnp.concatenate([jnp.log(1 + planes), planes, measures.present[None]]),
    )


def baseline_inputs(measures: Measures, turns: jax.Array) -> jax.Array:
    """[freq, BASELINE_DEPTH]; 0 in a channel with no data."""
    live = measures.steps > 0
    excess = measures.spectra - band_floor(measures.spectra, live)
    facts = [1, jnp.log(jnp.maximum(measures.steps, 1) / 16), measures.pols / 2 - 1, *_length(turns)]
    rows = jnp.concatenate([_LOG_UNIT * measures.spectra, jnp.arcsinh(excess), _rows(facts, live)])
    return stored(jnp.where(live, rows, 0)).T


def array_inputs(total: Summary, log_freq: jax.Array, log_width: jax.Array, keep_bursts: jax.Array) -> ArrayInputs:
    """From the sum over baselines, with the windows side by side, and from `band_logs`. `keep_bursts` is 0 or 1."""
    baselines, steps, pols, known, length, length_squared = total.counts
    live, number = baselines > 0, jnp.maximum(baselines, 1)
    mean, square, high, low, with_length = total.moments / number
    length = length / number
    length_spread = jnp.sqrt(jnp.maximum(length_squared / number - length * length, 0))

    # Departures are in units that shrink as baselines are added, as their noise does.
    def significance(departure: jax.Array) -> jax.Array:
        return jnp.arcsinh(jnp.nan_to_num(departure) * jnp.sqrt(number))

    near = local_median(jnp.where(live, mean, jnp.nan), 3, 1)
    spectra = [
        _LOG_UNIT * mean,
        significance(mean - band_floor(mean, live)),
        significance(mean - near),
        significance(mean - local_median(near, 3, 1, spacing=6)),
        jnp.sqrt(jnp.maximum(square - mean * mean, 0)),
        _LOG_UNIT * 2 * jnp.log(high),
        _LOG_UNIT * -jnp.log(low),
        (with_length - mean * length) / (length_spread + 0.1),
    ]
    planes, over_time = _planes(total.planes, pols / number)
    facts = [1, jnp.log(number / 8), jnp.log(steps / number / 16), pols / number / 2 - 1, known / number]
    facts += [length, length_spread, log_freq, log_width, keep_bursts]
    columns = jnp.where(live, jnp.concatenate([*spectra, over_time, _rows(facts, live)]), 0)
    return ArrayInputs(stored(columns).T, planes)


def _planes(sums: jax.Array, pols: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The array's mean waterfalls [time, freq, PLANE_DEPTH] above each channel's quiet level, and measures of them."""
    present, number = sums[-1] > 0, jnp.maximum(sums[-1], 1)
    steps = count(present, 0)

    def above_quiet(planes: jax.Array) -> jax.Array:
        rank = jnp.broadcast_to(jnp.floor(_QUIET_SHARE * steps), planes[:, :1].shape)
        return jnp.where(present, planes - select(jnp.where(present, planes, jnp.nan), rank, 1, bits=20), 0)

    means = jnp.concatenate([sums[:PLANES] / number, jnp.log(1 + sums[PLANES:-1] / number)])
    excess = above_quiet(means) * jnp.sqrt(number * pols)
    # Sums over channels show a faint wide event. Bright narrow ones are cut down first, so as not to spread.
    faint = stored(excess[:PLANES].clip(-_FAINT, _FAINT))
    wide = [window_sum(faint, n) * lax.rsqrt(window_sum(present.astype(jnp.float32), n) + 1e-9) for n in _WIDTHS]
    excess, wide_excess = jnp.arcsinh(excess), jnp.arcsinh(above_quiet(jnp.concatenate(wide)))
    jumps = jnp.abs(jnp.diff(excess, axis=1))
    over_time = [excess.sum(1) / jnp.maximum(steps, 1), excess.max(1) / 2, jumps.sum(1) / jnp.maximum(steps, 1)]
    planes = stored(jnp.concatenate([excess, wide_excess, present[None]]))
    return jnp.moveaxis(planes, 0, -1), jnp.concatenate(over_time)


def _length(turns: jax.Array) -> tuple[jax.Array, jax.Array]:
    """1 if a baseline's `turns` are known, and their scaled logarithm; else zeros."""
    known = turns > 0
    return known.astype(jnp.float32), jnp.where(known, jnp.log(turns).clip(-8, 8) / 2, 0)


def _rows(values: list[Any], like: jax.Array) -> jax.Array:
    return jnp.stack([lax.full_like(like, 0, jnp.float32) + value for value in values])
