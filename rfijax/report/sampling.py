"""Measures power and noise in a few of a block's spectra."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rfijax.formats.observation import Block
from rfijax.formats.placement import pieces

_LEAST_PAIRS = 2  # of time steps in a waterfall: enough to see a change
_PAIRS_FOR_ALL_POLS = 4  # a sample with fewer in each polarisation takes only one polarisation of each waterfall
_PIECE = 2**16  # samples that stay in the processor's cache
_LAG = 2  # channels. The noise of next neighbours is correlated if the spectra were smoothed.
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, however many are taken
_LEVEL_SAMPLES = 512  # give a waterfall's noise to 4%

# What is summed for each channel, over the sampled spectra. All but the first are of the samples that the mask keeps.
BEFORE = 0  # power, of the samples that the file had not flagged
AFTER = 1  # power
STEP = 2  # half the power of the change from one time step to the next
SCATTER = 3  # the variance of the amplitude in time
LOG_NOISE = 4  # the logarithm of the power in that change's difference between nearby channels
MEASURES = 5


class Measured(NamedTuple):
    """Complex data's powers are in units of each waterfall's own noise, so that no antenna outweighs the rest."""

    waterfalls: np.ndarray  # [row]: each one's index in the block
    levels: np.ndarray  # [row]: that noise power. It is 0 for constant data, NaN if unknown, and 1 for real data.
    sums: np.ndarray  # [2, MEASURES, freq]: the totals, and how many terms each has


def measure(block: Block, mask: np.ndarray, share: float) -> Iterator[Measured]:
    """Looks at about `share` of the block, in pairs of neighbouring spectra, from every waterfall."""
    waterfalls, pols, steps = _chosen(block, share)
    for rows in pieces(slice(0, len(waterfalls)), _PIECE // (steps[0].size * mask.shape[3])):
        index = waterfalls[rows, None, None], pols[rows, None, None], steps[rows]
        data = block.data[index]
        before = np.isfinite(data) if block.flags is None else np.isfinite(data) & ~block.flags[index]
        sums_of = _complex_sums if np.iscomplexobj(data) else _real_sums
        with np.errstate(all="ignore"):
            measured = Measured(waterfalls[rows], *sums_of(np.where(before, data, 0), before, before & ~mask[index]))
        yield measured


def _chosen(block: Block, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's waterfall and polarisation, and its steps [row, pair, 2], which differ from baseline to baseline."""
    batch, pols, steps, _ = block.data.shape
    turns = np.arange(batch) if block.baselines is None else block.baselines.astype(np.int64) @ [3, 1]
    pairs = math.ceil(share * steps / 2)
    if pairs >= min(_PAIRS_FOR_ALL_POLS, steps // 2) and share * steps >= 2:
        waterfall, pol = np.divmod(np.arange(batch * pols), pols)
    else:
        waterfall, pol, pairs = np.arange(batch), turns % pols, math.ceil(share * pols * steps / 2)
    pairs = min(max(pairs, _LEAST_PAIRS), steps // 2)
    spacing = steps // pairs
    offsets = ((turns[waterfall] + pol) * _GOLDEN % 1 * (spacing - 1)).astype(int)
    firsts = offsets[:, None] + np.arange(pairs) * steps // pairs
    return waterfall, pol, firsts[..., None] + np.arange(2)


def _complex_sums(data: np.ndarray, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The levels and sums of `Measured`, from arrays [row, pair, 2, freq]."""
    change = data[:, :, 1] - data[:, :, 0]
    # Sky is smooth in time or in frequency, however bright it is, so little but noise is left in this.
    noise = np.square(np.abs(change - _shifted(change))) / 4
    stepped, stepped_before = _both(after), _both(before)
    has_noise = stepped & _shifted(stepped)
    levels = _level(noise, has_noise)
    # A bad antenna may have been flagged whole.
    if (unknown := np.isnan(levels)).any():
        levels[unknown] = _level(noise[unknown], (stepped_before & _shifted(stepped_before))[unknown])

    is_live = levels > 0
    unit = np.where(is_live, 1 / levels, 0)[:, None, None]
    before, after = before & is_live[:, None, None, None], after & is_live[:, None, None, None]
    amplitude = np.abs(data) * np.sqrt(unit)[..., None]
    power, noise = np.square(amplitude), noise * unit
    terms = (
        _summed(power, before),
        _summed(power, after),
        _summed(np.square(np.abs(change)) * (unit / 2), _both(after)),
        _variance(amplitude, after),
        _summed(np.log(noise), has_noise & (noise > 0)),
    )
    return levels, np.stack(terms, 1)


def _real_sums(data: np.ndarray, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Likewise for total power, whose noise lies on a pedestal: its power is the variance in time."""
    data = data.astype(float)
    step = _summed(np.square(data[:, :, 1] - data[:, :, 0]) / 2, _both(after))
    scatter = _variance(data, after)
    return np.ones(len(data)), np.stack([_variance(data, before), scatter, step, scatter, np.zeros_like(step)], 1)


def _both(valid: np.ndarray) -> np.ndarray:
    """[row, pair, freq]: where both spectra of a pair are `valid`."""
    return valid[:, :, 0] & valid[:, :, 1]


def _shifted(values: np.ndarray) -> np.ndarray:
    """For each channel, the value `_LAG` channels on, or as far back at the band's end."""
    return np.concatenate([values[..., _LAG:], values[..., -2 * _LAG : -_LAG]], -1)


def _level(noise: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """[row]: the mean power of noise, from the lower quartile of the `valid` samples. NaN if there are none.

    Exact zeros are dropouts or blanked channels, so they give a level of 0 only if there is nothing else.
    """
    stride = math.ceil(noise[0].size / _LEVEL_SAMPLES)
    noise, valid = (values.reshape(len(values), -1)[:, ::stride] for values in (noise, valid))
    is_live = valid & (noise > 0)
    ranked = np.sort(np.where(is_live, noise, np.nan))
    levels = ranked[np.arange(len(ranked)), is_live.sum(1) // 4] / math.log(4 / 3)
    return np.where(valid.any(1) & ~is_live.any(1), 0, levels)


def _summed(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """[2, freq]: the total and the number of the `valid` values in each channel."""
    axes = tuple(range(values.ndim - 1))
    return np.stack([np.where(valid, values, 0).sum(axes), valid.sum(axes, np.float32)]).astype(float)


def _variance(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """[2, freq]: the squares of the `valid` values about each row's own mean, and their degrees of freedom."""
    counts = valid.sum((1, 2), values.dtype, keepdims=True)
    means = np.where(valid, values, 0).sum((1, 2), keepdims=True) / counts
    squares, terms = _summed(np.square(values - means), valid)
    return np.stack([squares, terms - np.count_nonzero(counts, (0, 1, 2))])


def is_measurable(block: Block) -> bool:
    """Whether it has steps in time and in frequency to take."""
    _, _, steps, channels = block.data.shape
    return steps >= 2 and channels >= 2 * _LAG
