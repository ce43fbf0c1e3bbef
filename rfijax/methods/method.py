"""The interfaces of a flagging method, and of the survey that may go before it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from rfijax.methods.context import BARE, Context, Findings

MISSING_SCORE = -1e4
CONCLUDED_CELLS = 2**20  # of time and frequency. A surveyor reads no more at once, unless one window has more.

Summary = tuple[np.ndarray, ...]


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
        """What, besides the sensitivity and the context, decides the mask. Fit for JSON."""

    @property
    def bytes_per_sample(self) -> int:
        """The working memory for each sample that is being computed, padding included."""

    @property
    def fixed_bytes(self) -> int:
        """The working memory of a call, whatever its size."""

    @property
    def surveys(self) -> bool:
        """Whether it is given scans in segments, with their weights evened out and a `Surveyor` beside it."""

    def detect(self, data: np.ndarray, missing: np.ndarray, sensitivity: float, context: Context = BARE) -> np.ndarray:
        """New detections, bool [batch, pol, time, freq], or [batch, 1, time, freq] if already shared.

        `data` is float32 or complex64 [batch, pol, time, freq], not empty, with frequency ascending if known.
        `missing` has its shape. Values there may be anything, NaN included, and are never detections. A higher
        `sensitivity` flags more.
        """


@runtime_checkable
class ScoringMethod(Method, Protocol):
    """A method that ranks samples, so that one run gives its whole ROC curve."""

    def score(self, data: np.ndarray, missing: np.ndarray, context: Context = BARE) -> np.ndarray:
        """Log odds of interference, float32, of `data`'s shape. `detect` at sensitivity 1 is `score > 0`."""


class Surveyor(Protocol):
    """Finds what only all the baselines, or beams, of a segment of a scan show together.

    `data` and `missing` are as for `Method.detect`. A waterfall's result must not depend on the rest of its batch.
    Several threads may call at once.
    """

    @property
    def most_steps(self) -> int:
        """The longest segment that it takes."""

    def summarise(self, data: np.ndarray, missing: np.ndarray, context: Context) -> Iterable[Summary]:
        """One summary for each waterfall. The caller adds them up, element by element and in a fixed order."""

    def conclude(self, totals: Sequence[Summary], contexts: Sequence[Context]) -> Sequence[Findings]:
        """One for each of the windows that share a time grid, which come in order of frequency.

        Each context's `lengths` are those of the baselines that were summarised.
        """

    def detect(self, data: np.ndarray, missing: np.ndarray, sensitivity: float, context: Context) -> np.ndarray:
        """bool [batch, 1, time, freq], from `context.findings`. They are joined with the method's own detections."""
