"""The survey of powers that were recorded together: the beams of a dish, or an array's autocorrelations.

Interference comes in through the sidelobes, and so reaches every beam. The mean of the beams' excesses shows it where
no one beam does. What a beam shows plainly is left out of that mean: it may be the sky, and the method judges it there.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from rfijax.kernels.medians import nan_median
from rfijax.methods.context import Context
from rfijax.methods.method import ScoringMethod, Summary, log_odds_threshold

_LEAST_CHANNELS = 16  # so that their median is a spectrum's level
_MOST_SCATTER = 1.6  # a channel that scatters by more times its noise is drifting, and takes no part
_PLAIN_SIGMAS = 8.0  # a feature that is this significant is left to the method, in that beam alone
# The boxes [time, freq] in which that is measured, the smallest first.
_BOXES = ((1, 1), (1, 8), (8, 1), (4, 4), (1, 64), (32, 1), (8, 16), (4, 256), (32, 64))
_CLIP = 4.0  # sigmas, for one sample of one beam
_WIDE, _WING_BOXES = (4, 4), 3  # a plain feature that fills such a box has wings, which may reach that many further
_LEVEL = 1e3  # sigmas: the mean is flagged as a power, which is positive


@dataclasses.dataclass(frozen=True)
class BeamFindings:
    lines: np.ndarray  # none: a steady line cannot be told from a carrier by its beams
    odds: np.ndarray  # [time, freq]: the log odds of interference in the beams' mean


@dataclasses.dataclass(frozen=True)
class BeamSurveyor:
    """A `Surveyor`, which has `method` judge the mean."""

    method: ScoringMethod

    most_steps: ClassVar[int] = 1024  # long, since the methods need a transit whole to know it

    def summarise(self, data: np.ndarray, missing: np.ndarray, context: Context) -> Iterator[Summary]:
        """The excess [pol, time, freq] of each beam, less its plain features, and where it counts."""
        for values, absent in zip(data, missing, strict=True):
            excess = _excess(np.abs(values) if np.iscomplexobj(values) else values, absent)
            faint = np.isfinite(excess)
            excess = np.where(faint, excess, 0)
            faint &= ~_plain(excess, faint)
            yield _centred(excess.clip(-_CLIP, _CLIP) * faint, faint), faint.view(np.uint8)

    def conclude(self, totals: Sequence[Summary], contexts: Sequence[Context]) -> list[BeamFindings]:
        return [self._findings(total, context) for total, context in zip(totals, contexts, strict=True)]

    def detect(self, data: np.ndarray, missing: np.ndarray, sensitivity: float, context: Context) -> np.ndarray:
        assert isinstance(context.findings, BeamFindings)
        found = context.findings.odds > log_odds_threshold(sensitivity)
        return np.broadcast_to(found, (len(data), 1, *found.shape))

    def _findings(self, total: Summary, context: Context) -> BeamFindings:
        excess, beams = total
        mean = excess / np.sqrt(np.maximum(beams, 1), dtype=np.float32)
        missing, odds = (beams < 2) | _near_plain(beams), np.full(mean.shape[1:], -np.inf, np.float32)
        if not missing.all():
            scores = self.method.score(_LEVEL + mean[None], missing[None], dataclasses.replace(context, lengths=None))
            odds = scores[0].max(0)
        return BeamFindings(np.zeros(mean.shape[2], bool), odds)


@np.errstate(all="ignore")
def _excess(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """[pol, time, freq] in sigmas over each channel's level; NaN where it is not known.

    Each spectrum's level is taken out too: gains drift, and a continuum source may pass through every beam.
    """
    if values.shape[1] < 2 or values.shape[2] < _LEAST_CHANNELS:
        return np.full(values.shape, np.nan, np.float32)
    series = np.ascontiguousarray(np.where(missing, np.float32(np.nan), values).swapaxes(1, 2))
    series -= nan_median(series)[..., None]
    series /= _noise(series)
    common = np.nan_to_num(nan_median(np.ascontiguousarray(series.swapaxes(1, 2))))[:, None]
    series -= common
    # Each channel follows the common level by a factor of its own, if only because its noise is roughly known.
    common -= common.mean(2, keepdims=True)
    follows = (np.nan_to_num(series.clip(-_CLIP, _CLIP)) * common).sum(2, keepdims=True)
    series -= np.nan_to_num(follows / np.square(common).sum(2, keepdims=True)) * common
    series -= nan_median(series)[..., None]
    series /= _noise(series)
    drifts = 1.48 * nan_median(np.abs(series)) > _MOST_SCATTER
    series[drifts] = np.nan
    return np.ascontiguousarray(series.swapaxes(1, 2))


def _centred(excess: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Without each spectrum's mean. What is plain has moved its median, and the beams together would show that."""
    count = np.maximum(counted.sum(2, np.float32, keepdims=True), 1)
    return (excess - excess.sum(2, keepdims=True) / count) * counted


def _near_plain(beams: np.ndarray) -> np.ndarray:
    """bool [time, freq] around what is wide, and plain in most beams. Its faint wings are whatever it is."""
    counts = beams.max(0)
    wide = _box_sums((counts > counts.max() // 2).view(np.uint8), _WIDE) == 0
    for _ in range(_WING_BOXES):
        wide = _dilated(wide)
    return _samples(wide, _WIDE, counts.shape)


def _noise(series: np.ndarray) -> np.ndarray:
    """[..., 1], from the steps of `series` [..., time], whose median size is 0.954 sigma."""
    return nan_median(np.abs(np.diff(series)))[..., None] / np.float32(0.954)


def _plain(excess: np.ndarray, known: np.ndarray) -> np.ndarray:
    """bool [time, freq]: the boxes in which one beam shows something plainly, and the boxes around them.

    What a small box shows does not count again in a larger one.
    """
    total, count = excess.sum(0), known.sum(0, np.float32)
    found = np.zeros(total.shape, bool)
    for box in _BOXES:
        shown = np.abs(_box_sums(total, box)) > _PLAIN_SIGMAS * np.sqrt(_box_sums(count, box))
        if shown.any():
            found |= _samples(_dilated(shown), box, found.shape)
            total[found], count[found] = 0, 0
    return found


def _dilated(boxes: np.ndarray) -> np.ndarray:
    padded = np.pad(boxes, 1)
    rows = padded[:-2] | padded[1:-1] | padded[2:]
    return rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]


def _samples(boxes: np.ndarray, box: tuple[int, int], shape: tuple[int, ...]) -> np.ndarray:
    return boxes.repeat(box[0], 0).repeat(box[1], 1)[: shape[0], : shape[1]]


def _box_sums(image: np.ndarray, box: tuple[int, int]) -> np.ndarray:
    for axis, size in enumerate(box):
        if size > 1:
            image = np.add.reduceat(image, np.arange(0, image.shape[axis], size), axis)
    return image
