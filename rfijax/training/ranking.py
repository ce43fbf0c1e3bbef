"""ROC and precision-recall curves, in memory that does not grow with the data."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rfijax.training.metrics import Counts

# A score's bin is the top of its float32 bit pattern. Bins are 0.1% wide at any size, so no range has to be known.
_BITS = 19


@dataclasses.dataclass(frozen=True)
class Curve:
    """Operating points, from flagging nothing to flagging everything. Neither array ever falls."""

    true_positives: np.ndarray
    false_positives: np.ndarray

    @property
    def defined(self) -> bool:
        """Whether the data had both interference and clean samples."""
        return bool(self.true_positives[-1] and self.false_positives[-1])

    @property
    def recall(self) -> np.ndarray:
        return self.true_positives / self.true_positives[-1]

    @property
    def false_positive_rate(self) -> np.ndarray:
        return self.false_positives / self.false_positives[-1]

    @property
    def precision(self) -> np.ndarray:
        """1 where nothing is flagged."""
        flagged = self.true_positives + self.false_positives
        return np.where(flagged > 0, self.true_positives / np.maximum(flagged, 1), 1.0)

    def summary(self) -> dict[str, float]:
        """The area under the ROC curve, that under the other (as average precision), and the best point's F1."""
        hits = self.true_positives
        return {
            "roc_auc": float(np.trapezoid(self.recall, self.false_positive_rate)),
            "pr_auc": float(np.diff(self.recall) @ self.precision[1:]),
            "best_f1": float(np.max(2 * hits / (hits + self.false_positives + hits[-1]))),
        }

    def points(self, limit: int = 500) -> dict[str, list[float]]:
        """At most `limit` points, evenly spread along the two curves."""
        axes = {name: getattr(self, name) for name in ("recall", "precision", "false_positive_rate")}
        length = np.cumsum(sum(np.abs(np.diff(values, prepend=values[0])) for values in axes.values()))
        kept = np.unique(np.searchsorted(length, np.linspace(0, length[-1], limit)))
        return {name: values[kept].tolist() for name, values in axes.items()}


class Histogram:
    """Counts clean and interfered samples by score."""

    def __init__(self) -> None:
        self._counts = np.zeros(2 << _BITS, np.int64)

    def add(self, scores: np.ndarray, truth: np.ndarray) -> None:
        """`scores` and `truth` are [samples]."""
        bits = (scores.astype(np.float32) + np.float32(0)).view(np.uint32)  # adding 0 turns -0 into 0
        descending = np.where(bits >> 31, bits, bits ^ np.uint32(0x7FFFFFFF)) >> (32 - _BITS)
        self._counts += np.bincount(2 * descending + truth, minlength=len(self._counts))

    def curve(self) -> Curve:
        bins = self._counts.reshape(-1, 2)
        false_positives, true_positives = np.vstack([[0, 0], bins[bins.any(1)]]).cumsum(0).T
        return Curve(true_positives, false_positives)


def through(sweep: Sequence[Counts]) -> Curve:
    """The curve through several masks of the same data. One that flags more clean data and finds less is left out."""
    some = sweep[0]
    everything = (some.false_positives + some.true_negatives, some.true_positives + some.false_negatives)
    points = {(0, 0), everything, *((counts.false_positives, counts.true_positives) for counts in sweep)}
    false_positives, true_positives = np.array(sorted(points)).T
    kept = true_positives == np.maximum.accumulate(true_positives)
    return Curve(true_positives[kept], false_positives[kept])
