"""A report's numbers."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rfijax.report.noise import Left
from rfijax.report.summary import Kept
from rfijax.report.waterfalls import Waterfall

KIND = "rfijax report"


@dataclasses.dataclass(frozen=True)
class Table:
    """Counts of samples, polarisations included, with an entry for each channel, time, antenna, baseline or scan."""

    counts: np.ndarray  # [entry, 3]: samples, flagged before, flagged after
    about: Mapping[str, Any]  # what the entries are, under the keys that the JSON has

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, key: str) -> Any:
        return self.about[key] if key in self.about else numbers(self.counts)[key]

    def as_dict(self) -> dict[str, Any]:
        return {**self.about, **numbers(self.counts)}


@dataclasses.dataclass(frozen=True)
class Tables:
    """How much of a file is flagged before and after."""

    file: Path
    format: str
    column: str
    before: str  # which flags those are, in words
    after: str | None  # None if there was nothing to compare with, so that both counts are of the present flags
    samples: int
    flagged_before: int
    flagged_after: int
    by_channel: Sequence[Table]  # one for each window
    by_time: Table
    by_antenna: Table
    by_baseline: Table
    by_scan: Table
    waterfalls: Mapping[str, Waterfall] = dataclasses.field(repr=False)  # by why each was chosen
    array_mean: Waterfall | None = dataclasses.field(repr=False)  # over all cross-correlations
    left: Left = dataclasses.field(repr=False)
    kept: Sequence[Kept]  # what the flagger took for the sky. Only the run that flagged knows it.

    @property
    def counts(self) -> np.ndarray:
        return np.array([self.samples, self.flagged_before, self.flagged_after])


def percentages(counts: np.ndarray) -> np.ndarray:
    """[..., 2], before and after, from counts [..., 3]."""
    return 100 * counts[..., 1:] / np.maximum(counts[..., :1], 1)


def numbers(counts: np.ndarray) -> dict[str, np.ndarray]:
    names = ("samples", "flagged_before", "flagged_after", "percent_before", "percent_after")
    return dict(zip(names, (*counts.T, *percentages(counts).round(4).T), strict=True))
