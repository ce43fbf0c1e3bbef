"""Labelled tiles as `lite` meets them in flagging: with all their polarisations, and their context."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rfijax.classical.precision import single_precision
from rfijax.datasets import tiles
from rfijax.datasets.dataset import Example, Record, partition
from rfijax.datasets.files import Files
from rfijax.datasets.recorded import Part
from rfijax.flagging.keeping import Keeping
from rfijax.formats import Block, Observation
from rfijax.methods.context import BARE, Context


class Baseline(NamedTuple):
    """An `Example` whose arrays are [pol, time, freq]. The polarisations share their truth."""

    data: np.ndarray
    missing: np.ndarray
    truth: np.ndarray
    context: Context


def as_baseline(example: Example | Baseline) -> Baseline:
    """`example`, as a baseline of one polarisation about which nothing is known, unless it is one already."""
    if isinstance(example, Baseline):
        return example
    data, missing, truth = example
    return Baseline(data[None], missing[None], truth[None], BARE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Baselines(Files):
    """The `files` data set, with `Baseline`s in its splits."""

    def _tiles(self, parts: list[Part], split: str, is_complex: bool) -> Iterator[Baseline]:  # type: ignore[override]
        total = self.max_tiles if split == "train" else math.ceil(self.max_tiles / 4)
        for index, part in enumerate(parts):
            found = self._of_part(part, split, is_complex)
            yield from tiles.sample(found, (total + index) // len(parts), seed=index)  # type: ignore[arg-type, misc]

    def _of_part(self, part: Part, split: str, is_complex: bool) -> Iterator[Baseline]:
        with self.open(part.path) as observation, self._labeller(observation) as label:
            for block in self._blocks(observation, is_complex):
                if part.scans is not None and block.scan not in part.scans:
                    continue
                waterfalls = label(block)
                if part.shares:
                    size, (validation, test) = waterfalls.data.shape[part.axis], part.shares
                    span = partition(size, validation=validation, test=test)[split]
                    whole = [slice(None)] * (-1 - part.axis)
                    waterfalls = tiles.select(waterfalls, (..., slice(span.start, span.stop), *whole))
                yield from _cut(waterfalls, _context(observation, block), self.times, self.channels)


def _context(observation: Observation, block: Block) -> Context:
    """What `rfijax flag` knows by default. Of the times, only their spacing matters."""
    usual = Keeping(observation.kind, tracks=observation.tracks).context
    times = None if block.times is None else block.times[0][np.isfinite(block.times[0])]
    return dataclasses.replace(usual, freqs=block.freqs, times=times, rest_freqs=block.rest_freqs).ascending()


def _cut(waterfalls: Record, context: Context, times: int, channels: int) -> Iterator[Baseline]:
    """The tiles of `waterfalls` [batch, pol, time, freq] that hold any data, padded with missing samples."""
    count, _, height, width = waterfalls.data.shape
    for index, top, left in itertools.product(range(count), range(0, height, times), range(0, width, channels)):
        band = slice(left, left + channels)
        data, missing, (truth,) = tiles.select(waterfalls, (index, slice(None), slice(top, top + times), band))
        # What is flagged all over tells of a bad feed, antenna or scan, which the network cannot see.
        missing = missing | (truth | missing).all((1, 2), keepdims=True)
        if missing.all():
            continue
        truth = (truth & ~missing).any(0) & ~missing
        padding = ((0, 0), (0, times - data.shape[1]), (0, channels - data.shape[2]))
        freqs = None if context.freqs is None else np.pad(context.freqs[band], padding[2], "edge")
        yield Baseline(
            np.pad(np.where(missing, 0, single_precision(data)), padding),
            np.pad(missing, padding, constant_values=True),
            np.pad(truth, padding),
            dataclasses.replace(context, freqs=freqs),
        )
