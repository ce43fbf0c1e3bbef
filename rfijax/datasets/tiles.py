"""Cuts labelled waterfalls into tiles of one shape."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from rfijax.classical.precision import single_precision
from rfijax.datasets.dataset import Record


def select(record: Record, index: Any) -> Record:
    """The same part of each of a record's arrays."""
    return Record(record.data[index], record.missing[index], tuple(truth[index] for truth in record.truths))


def cut(waterfalls: Record, times: int, channels: int) -> Iterator[Record]:
    """Tiles [times, channels] that hold each sample of `waterfalls` [..., time, freq] once.

    Short ones are padded with missing samples. Those with nothing but missing samples are left out.
    """
    *leading, height, width = waterfalls.data.shape
    waterfalls = waterfalls._replace(data=single_precision(waterfalls.data))
    for index, top, left in itertools.product(np.ndindex(*leading), range(0, height, times), range(0, width, channels)):
        data, missing, truths = select(waterfalls, (*index, slice(top, top + times), slice(left, left + channels)))
        if not missing.all():
            padding = ((0, times - data.shape[0]), (0, channels - data.shape[1]))
            truths = tuple(np.pad(truth, padding) for truth in truths)
            yield Record(np.pad(data, padding), np.pad(missing, padding, constant_values=True), truths)


def sample(records: Iterator[Record], count: int, seed: int) -> list[Record]:
    """At most `count` of `records`, each as likely as any other. Holds no more at once."""
    rng = np.random.default_rng(seed)
    kept = list(itertools.islice(records, count))
    for seen, record in enumerate(records, count + 1):
        if (slot := rng.integers(seen)) < count:
            kept[slot] = record
    return kept
