"""Turns labelled waterfalls into what a model trains on: scaled features and labels, in arrays backed by disk."""

import dataclasses
import math
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import jax
import numpy as np

from rfijax.datasets.dataset import Example, Source
from rfijax.errors import RfijaxError, UsageError
from rfijax.models import scaling
from rfijax.training.steps import IGNORED

_scale = jax.jit(scaling.scale, static_argnums=2)


class Items(NamedTuple):
    """Waterfalls, or single samples for a pointwise model."""

    features: np.ndarray  # float32 [item, time, freq, plane] or [item, plane]
    labels: np.ndarray  # uint8 [item, time, freq] or [item]: CLEAN, RFI or IGNORED


@dataclasses.dataclass(frozen=True)
class Subset:
    """Some of a source's examples."""

    source: Source
    indices: Sequence[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Example:
        return self.source[self.indices[index]]


def fraction(source: Source, share: float, seed: int) -> Subset:
    """A random `share` of the examples, rounded up. With one seed, a larger share holds every smaller one."""
    shuffled = np.random.default_rng(seed).permutation(len(source))
    return Subset(source, sorted(shuffled[: math.ceil(round(share * len(source), 6))].tolist()))


def spread(source: Source, limit: int) -> Subset:
    """At most `limit` examples, evenly spaced."""
    count = min(limit, len(source))
    return Subset(source, [index * len(source) // count for index in range(count)])


def prepare(examples: Iterable[Example], kind: str, *, pointwise: bool, scratch: Path) -> Items:
    """Scale each waterfall as flagging will. The arrays map nameless files in `scratch`, so they may exceed memory."""
    shapes = set()
    with tempfile.TemporaryFile(dir=scratch) as feature_file, tempfile.TemporaryFile(dir=scratch) as label_file:
        for data, missing, truth in examples:
            if missing.all():
                continue
            ends = [(0, -size % scaling.multiple(kind)) for size in data.shape]
            data, missing, truth = np.pad(data, ends), np.pad(missing, ends, constant_values=True), np.pad(truth, ends)
            features = np.asarray(_scale(data, missing, kind))
            labels = np.where(missing, IGNORED, truth).astype(np.uint8)
            if pointwise:
                features, labels = features[~missing], labels[~missing]
            shapes.add(() if pointwise else labels.shape)
            feature_file.write(features.tobytes())
            label_file.write(labels.tobytes())
        if not shapes:
            raise RfijaxError("a split of the data has nothing to learn from or to score: all its samples are missing")
        if len(shapes) > 1:
            raise UsageError(f"the waterfalls of a split must have one shape, not {sorted(shapes)}")
        item_shape = features.shape[1:] if pointwise else features.shape
        return Items(_mapped(feature_file, np.float32, item_shape), _mapped(label_file, np.uint8, *shapes))


def _mapped(file: IO[bytes], dtype: type, item_shape: tuple[int, ...]) -> np.ndarray:
    file.flush()
    return np.asarray(np.memmap(file, dtype, "r")).reshape(-1, *item_shape)
