"""Scores any flagging methods on any labelled waterfalls, a batch at a time."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rfijax.classical.precision import single_precision
from rfijax.datasets.dataset import Example, Source
from rfijax.errors import UsageError
from rfijax.methods.method import Method, ScoringMethod
from rfijax.methods.methods import MethodLike, resolve
from rfijax.report.progress import Reporter
from rfijax.training import ranking
from rfijax.training.metrics import Counts, count

# The curve of a method that gives no scores goes through its masks at these sensitivities.
SWEEP = (1 / 16, 1 / 8, 1 / 4, 0.35, 1 / 2, 0.7, 1.0, 1.4, 2.0, 2.8, 4.0, 8.0, 16.0)

_BATCH_SAMPLES = 1 << 20


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """One method's result."""

    counts: Counts  # at sensitivity 1
    curve: ranking.Curve | None  # None if not asked for, or if the data lack interference or clean samples

    def scores(self) -> dict[str, float]:
        return self.counts.scores() | (self.curve.summary() if self.curve else {})

    def to_json(self) -> dict[str, Any]:
        curve = self.curve.points() if self.curve else None
        return {**self.scores(), "counts": dataclasses.asdict(self.counts), "curve": curve}


def evaluate(
    methods: Iterable[MethodLike] | Mapping[str, MethodLike],
    source: Source,
    *,
    curves: bool = True,
    reporter: Reporter | None = None,
) -> dict[str, Evaluation]:
    """Score each method on all the examples of `source`, pooling their samples and leaving out the missing ones.

    Args:
        methods: names, trained models' paths or `Method` objects; or a mapping to them from labels of your own.
        source: a sequence of `Example`s, of any shapes.
        curves: also find the ROC and precision-recall curves. A method with no `score` then runs once for each
            sensitivity of `SWEEP`.
        reporter: shows the progress.
    """
    tallies = {label: _Tally(resolve(method), curves) for label, method in _labelled(methods).items()}
    for batch in _batches((reporter or Reporter(quiet=True)).reading("scoring", source)):
        for tally in tallies.values():
            tally.add(*batch)
    return {label: tally.result() for label, tally in tallies.items()}


class _Tally:
    def __init__(self, method: Method, curves: bool) -> None:
        self._method = method
        self._ranks = curves and isinstance(method, ScoringMethod)
        self._histogram = ranking.Histogram()
        self._counts = dict.fromkeys(SWEEP if curves and not self._ranks else [1.0], Counts())

    def add(self, data: np.ndarray, missing: np.ndarray, truth: np.ndarray) -> None:
        if self._ranks and isinstance(self._method, ScoringMethod):
            scores = np.asarray(self._method.score(data, missing))
            self._histogram.add(scores[~missing], truth[~missing])
            self._counts[1.0] += count(scores > 0, truth, missing)
            return
        for sensitivity in self._counts:
            mask = np.asarray(self._method.detect(data, missing, sensitivity))
            self._counts[sensitivity] += count(mask, truth, missing)

    def result(self) -> Evaluation:
        curve = None
        if self._ranks:
            curve = self._histogram.curve()
        elif len(self._counts) > 1:
            curve = ranking.through(list(self._counts.values()))
        return Evaluation(self._counts[1.0], curve if curve and curve.defined else None)


def _labelled(methods: Iterable[MethodLike] | Mapping[str, MethodLike]) -> dict[str, MethodLike]:
    if isinstance(methods, Mapping):
        return dict(methods)
    labelled: dict[str, MethodLike] = {}
    for method in methods:
        label = os.fspath(method) if isinstance(method, str | os.PathLike) else method.name
        if label in labelled:
            raise UsageError(f"the method '{label}' is given twice")
        labelled[label] = method
    return labelled


def _batches(examples: Iterable[Example]) -> Iterator[Example]:
    """Runs of examples of one shape and type, stacked as [batch, 1, time, freq]."""
    for (shape, _), run in itertools.groupby(examples, lambda example: (example.data.shape, example.data.dtype)):
        size = max(_BATCH_SAMPLES // (shape[0] * shape[1]), 1)
        while batch := list(itertools.islice(run, size)):
            data, missing, truth = (np.stack(arrays)[:, None] for arrays in zip(*batch, strict=True))
            yield Example(single_precision(data), missing.astype(bool), truth.astype(bool))
