"""The interface that every flagging method has."""

import math
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

MISSING_SCORE = -1e4


def log_odds_threshold(sensitivity: float) -> float:
    """Where a `ScoringMethod` starts to flag: the sensitivity's square multiplies the odds."""
    return -2 * math.log(sensitivity)


@runtime_checkable
class Method(Protocol):
    """Finds interference in a stack of waterfalls of one shape."""

    @property
    def name(self) -> str: ...

    @property
    def settings(self) -> Mapping[str, Any]:
        """What, besides the sensitivity, decides the mask. Fit for JSON."""

    def detect(self, data: np.ndarray, missing: np.ndarray, sensitivity: float) -> np.ndarray:
        """New detections, bool [batch, pol, time, freq], or [batch, 1, time, freq] if already shared.

        `data` is float32 or complex64 [batch, pol, time, freq], not empty, with frequency ascending if known.
        `missing` has its shape. Values there may be anything, NaN included, and are never detections. A higher
        `sensitivity` flags more.
        """


@runtime_checkable
class ScoringMethod(Method, Protocol):
    """A method that ranks samples, so that one run gives its whole ROC curve."""

    def score(self, data: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Log odds of interference, float32, of `data`'s shape. `detect` at sensitivity 1 is `score > 0`."""
