"""Evens out the noise of rows that hold more or less integration time than the rest of their waterfall.

Only a row's deviation from its neighbours is scaled, so a bright source keeps its level. And it is scaled only as far
as its measured noise bears the weight out, so weights that are junk change nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from rfijax.formats.placement import even, pieces
from rfijax.kernels.medians import nan_median

_ODD = 1.15  # a row is evened if its weight is this far from the usual one, either way
_NEIGHBOURS = 6  # rows whose mean is a row's level
_PROBES = 3  # ordinary rows that show a waterfall's noise
_CHUNK = 64  # channels that share a gain and a noise level
_GAIN_SIGMAS = 3.0  # a row's gain is taken to differ from its neighbours' from here on
_OUTLIER = 40.0  # times the median squared deviation, about 4.5 sigma: beyond it a sample is no noise, and stays
_SMOOTH = 9  # channels of the running mean that shows what is smooth
_NOT_WHITE = 1.6  # the variance over that about the running mean: 1.1 for noise, and 1.4 after Hanning smoothing
_LEAST_SHOWN = 0.4  # of the change in noise that a weight claims, on a log scale; with less, the weight is junk
_SLACK = 1.25  # how far a measured variance may fall short of the weight's by chance
_UNEXPLAINED = 2.5  # a row that is this much noisier than its weight says holds something else, and stays
_PIECE_SAMPLES = 2**17


class _Deviations(NamedTuple):
    """Of some rows from their levels."""

    values: np.ndarray  # [row, pol, chunk, channel]; NaN where missing
    power: np.ndarray  # their squares
    typical: np.ndarray  # [row, pol, chunk]: the median square
    level_variance: np.ndarray  # [row], over that of an ordinary row


@np.errstate(all="ignore")
def evened(data: np.ndarray, missing: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`data` [batch, pol, time, freq] with the same noise at every step, given `weights` [batch, time] or NaN."""
    weights = np.where(missing.all((1, 3)), np.nan, weights)
    counts = np.count_nonzero(np.isfinite(weights), 1, keepdims=True)
    weights = weights / np.take_along_axis(np.sort(weights), counts // 2, 1)
    distance = np.abs(np.log(weights))
    odd = distance > math.log(_ODD)
    uneven = np.flatnonzero(odd.any(1))
    if not len(uneven):
        return data
    # Spread over the ordinary rows. The one with the median weight is always among them.
    ordinary = distance <= math.log(_ODD)
    ranks = (np.arange(_PROBES) + 0.5) / _PROBES * ordinary.sum(1, keepdims=True)
    probes = np.take_along_axis(np.argsort(~ordinary, kind="stable"), ranks.astype(int), 1)

    result, rows_at_once = data.copy(), _PIECE_SAMPLES // (data.shape[1] * data.shape[3])
    for span in pieces(slice(0, len(uneven)), rows_at_once // _PROBES):
        group = uneven[span]
        calm = _deviations(data, missing, weights, group.repeat(_PROBES), probes[group].ravel())
        noise = calm.typical / (1 + calm.level_variance)[:, None, None]
        noise = nan_median(np.moveaxis(noise.reshape(len(group), _PROBES, *noise.shape[1:]), 1, -1))
        members, steps = np.nonzero(odd[group])
        for part in pieces(slice(0, len(steps)), rows_at_once):
            rows = group[members[part]], steps[part]
            excess = _excess(_deviations(data, missing, weights, *rows), noise[members[part]], 1 / weights[rows])
            result[rows[0], :, rows[1]] -= excess.reshape(*excess.shape[:2], -1)[..., : data.shape[3]]
    return result


def _excess(deviations: _Deviations, noise: np.ndarray, claimed: np.ndarray) -> np.ndarray:
    """What to take from rows whose variance is `claimed` to be that many times `noise`, an ordinary row's."""
    level = deviations.level_variance
    measured = nan_median((deviations.typical / noise).reshape(len(level), -1)) - level
    variance = np.where(claimed > 1, np.clip(measured * _SLACK, 1, claimed), np.clip(measured / _SLACK, claimed, 1))
    explained = (np.log(measured) / np.log(claimed) > _LEAST_SHOWN) & (measured < _UNEXPLAINED * np.maximum(claimed, 1))
    # The scale s at which s^2 variance + (1 - s)^2 level is 1, or else as small as it can be.
    scale = (level + np.sqrt(np.maximum(variance + level - variance * level, 0))) / (variance + level)
    share = np.where(explained, 1 - scale, 0).astype(np.float32)[:, None, None, None]
    limit = _OUTLIER * (variance + level)[:, None, None] * noise
    return np.where(deviations.power < limit[..., None], share * deviations.values, 0)


def _deviations(
    data: np.ndarray, missing: np.ndarray, weights: np.ndarray, waterfalls: np.ndarray, steps: np.ndarray
) -> _Deviations:
    level, level_variance = _levels(data, missing, weights, waterfalls, steps)
    rows, level = _chunked(np.where(missing[waterfalls, :, steps], np.nan, data[waterfalls, :, steps])), _chunked(level)
    # A bright source's phase and gain move by more than the noise from one row to the next.
    ratio = rows / level
    gain = nan_median(ratio.real) + 1j * nan_median(ratio.imag) if np.iscomplexobj(ratio) else nan_median(ratio)
    scatter = nan_median(np.abs(ratio - gain[..., None]))
    differs = np.abs(gain - 1) > _GAIN_SIGMAS * scatter / math.sqrt(rows.shape[-1])
    gain = np.where(differs, gain, 1).astype(data.dtype)
    values = rows - gain[..., None] * level
    # Where fringes turn too fast for that, the level misses by something smooth, which must not be taken for noise.
    fine = _chunked(_high_pass(values.reshape(*values.shape[:2], -1)[..., : data.shape[3]]))
    power, fine_power = (np.square(np.abs(x), dtype=float) for x in (values, fine))
    typical, fine_typical = nan_median(power), nan_median(fine_power)
    missed = typical > _NOT_WHITE * fine_typical
    values[missed], power[missed], typical[missed] = fine[missed], fine_power[missed], fine_typical[missed]
    gains = nan_median(np.square(np.abs(gain)).reshape(len(gain), -1))
    return _Deviations(values, power, typical, level_variance * gains)


def _levels(
    data: np.ndarray, missing: np.ndarray, weights: np.ndarray, waterfalls: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[row, pol, freq]: the weighted mean of each row's neighbours; and [row], its variance."""
    own = np.nan_to_num(weights[waterfalls])
    # A noisy neighbour counts as a distant one.
    distance = np.abs(np.arange(own.shape[1]) - steps[:, None]) / np.minimum(own, 1) ** 2
    own[np.arange(len(steps)), steps], distance[np.arange(len(steps)), steps] = 0, np.inf
    neighbours = np.argsort(distance, kind="stable")[:, :_NEIGHBOURS]
    shares = np.take_along_axis(own, neighbours, 1).astype(np.float32)
    shape = len(steps), data.shape[1], data.shape[3]
    total, weight = np.zeros(shape, data.dtype), np.zeros(shape, np.float32)
    for step, share in zip(neighbours.T, shares.T[..., None, None], strict=True):
        absent, values = missing[waterfalls, :, step], data[waterfalls, :, step]
        values[absent] = 0
        total += share * values
        weight += share * ~absent
    return total / weight, 1 / shares.sum(1)


def _high_pass(rows: np.ndarray) -> np.ndarray:
    """`rows` [..., freq] less their running mean. It is NaN near the ends and near missing samples."""
    padded = np.pad(rows, [(0, 0), (0, 0), (_SMOOTH // 2,) * 2], constant_values=np.nan)
    total = sum(padded[..., start : start + rows.shape[2]] for start in range(_SMOOTH))
    return rows - total / np.float32(_SMOOTH)


def _chunked(rows: np.ndarray) -> np.ndarray:
    """[row, pol, chunk, channel], padded with NaN."""
    width = even(rows.shape[2], _CHUNK)
    padded = np.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % width)], constant_values=np.nan)
    return padded.reshape(*rows.shape[:2], -1, width)
