"""How well a mask matches the truth. Samples are pooled over all waterfalls, and missing ones are left out."""

import dataclasses
from typing import Self

import numpy as np


@dataclasses.dataclass(frozen=True)
class Counts:
    """A confusion matrix. Counts add, and a ratio with nothing to divide by is 0, as in scikit-learn."""

    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0
    true_negatives: int = 0

    def __add__(self, other: Self) -> "Counts":
        return Counts(*(a + b for a, b in zip(dataclasses.astuple(self), dataclasses.astuple(other), strict=True)))

    @property
    def samples(self) -> int:
        return sum(dataclasses.astuple(self))

    @property
    def precision(self) -> float:
        return _ratio(self.true_positives, self.true_positives + self.false_positives)

    @property
    def recall(self) -> float:
        return _ratio(self.true_positives, self.true_positives + self.false_negatives)

    @property
    def f1(self) -> float:
        return _ratio(2 * self.true_positives, 2 * self.true_positives + self.false_positives + self.false_negatives)

    @property
    def accuracy(self) -> float:
        return _ratio(self.true_positives + self.true_negatives, self.samples)

    @property
    def flagged(self) -> float:
        """The share of samples flagged."""
        return _ratio(self.true_positives + self.false_positives, self.samples)

    def scores(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("precision", "recall", "f1", "accuracy", "flagged")}


def count(mask: np.ndarray, truth: np.ndarray, missing: np.ndarray | None = None) -> Counts:
    """Compare `mask` with `truth` wherever a sample is not `missing`. All are bool arrays of one shape."""
    samples = truth.size
    if missing is not None:
        mask, truth = mask & ~missing, truth & ~missing
        samples -= int(np.count_nonzero(missing))
    hits, flagged, positives = (int(np.count_nonzero(x)) for x in (mask & truth, mask, truth))
    return Counts(hits, flagged - hits, positives - hits, samples - flagged - positives + hits)


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
