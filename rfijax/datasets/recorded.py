"""What the data sets made from telescope files share: finding the files, splitting them and cutting tiles."""

import abc
import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rfijax.datasets import tiles
from rfijax.datasets.dataset import SPLITS, Dataset, Record, partition
from rfijax.datasets.paths import Paths, find_observations
from rfijax.errors import RfijaxError, UsageError
from rfijax.flagging.recipe import as_flagged
from rfijax.formats import Block, Observation, open_observation
from rfijax.formats.observation import BLOCK_SAMPLES

_log = logging.getLogger(__name__)

_SHORTEST_STRETCH = 32  # time steps; fewer say little about a channel's level


class Part(NamedTuple):
    """A split's part of a file: all of it, some `scans`, or by validation and test `shares` along an `axis`."""

    path: Path
    scans: frozenset[tuple[int, ...]] | None = None
    shares: tuple[float, float] | None = None
    axis: int = -2  # of [batch, pol, time, freq]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recorded(Dataset):
    """Tiles of files. Splits hold whole files where there are enough, else whole scans, else parts of a scan.

    Attributes:
        path: a file, a folder, a pattern, or a list of them.
        test_path: the same, for the test split. Its files are never trained on.
        validation_share, test_share: the shares of `path` held out, from its end. `test_path` replaces the second.
        times, channels: a tile's shape.
    """

    path: Paths = ""
    test_path: Paths = ""
    validation_share: float = 0.1
    test_share: float = 0.2
    times: int = 128
    channels: int = 256

    def __post_init__(self) -> None:
        self._require_paths("path", "test_path", several=True)
        self._require_share("validation_share", "test_share")
        self._require_whole("times", "channels")

    def open(self, path: Path) -> contextlib.AbstractContextManager[Observation]:
        """One of the files, as this data set reads it."""
        return open_observation(path)

    def _labeller(self, observation: Observation) -> contextlib.AbstractContextManager[Callable[[Block], Record]]:
        """`_label` for one file, holding open whatever its labels are read from."""
        return contextlib.nullcontext(functools.partial(self._label, observation))

    @abc.abstractmethod
    def _label(self, observation: Observation, block: Block) -> Record:
        """The block's waterfalls and labels, [batch, pol, time, freq], with frequency ascending."""

    def _find(self, paths: Paths) -> list[Path]:
        return find_observations(paths)

    def inputs(self) -> list[Path]:
        files, test_files = self._files()
        return files + test_files

    def splits(self) -> dict[str, Iterator[Record]]:
        files, test_files = self._files()
        with self.open(files[0]) as observation:
            is_complex = np.iscomplexobj(next(observation.blocks(1)).data)
        plan = self._plan(files, test_files, is_complex)
        return {split: self._tiles(plan[split], split, is_complex) for split in SPLITS}

    def _files(self) -> tuple[list[Path], list[Path]]:
        if not self.path:
            raise UsageError("this data set is made from your files: name them in its option path")
        test_files = self._find(self.test_path) if self.test_path else []
        held_out = {file.resolve() for file in test_files}
        files = [file for file in self._find(self.path) if file.resolve() not in held_out]
        if not files:
            raise UsageError("every file in path is also in test_path; leave out test_path to split them")
        return files, test_files

    def _plan(self, files: list[Path], test_files: list[Path], is_complex: bool) -> dict[str, list[Part]]:
        shares = {"validation": self.validation_share, "test": 0.0 if test_files else self.test_share}
        by_file = partition(len(files), **shares)
        plan = {split: [Part(files[i]) for i in by_file[split]] for split in SPLITS}
        plan["test"] += map(Part, test_files)
        # A share that got no file comes out of the one file that is left for training.
        unmet = {split: 0.0 if by_file[split] else share for split, share in shares.items()}
        if any(unmet.values()):
            for split, part in self._divide(plan["train"].pop().path, is_complex, **unmet).items():
                plan[split].append(part)
        return plan

    def _divide(self, path: Path, is_complex: bool, *, validation: float, test: float) -> dict[str, Part]:
        """One file's part in training and in each split with a share."""
        shares = {split: share for split, share in zip(SPLITS, (1, validation, test), strict=True) if share}
        with self.open(path) as observation:
            layout = [(block.scan, block.data.shape) for block in self._blocks(observation, is_complex)]
        scans, (waterfalls, _, steps, _) = list(dict.fromkeys(scan for scan, _ in layout)), layout[0][1]
        if len(scans) >= len(shares):
            ranges, units = partition(len(scans), validation=validation, test=test), "scans"
            parts = {split: Part(path, scans=frozenset(scans[i] for i in ranges[split])) for split in shares}
        else:
            too_short = steps * min(shares.values()) < _SHORTEST_STRETCH and waterfalls >= len(shares)
            axis, units = (-4, "waterfalls") if too_short else (-2, "stretches of time")
            parts = dict.fromkeys(shares, Part(path, shares=(validation, test), axis=axis))
        _log.warning(
            "%s: too few files to hold out whole ones, so %s get different %s of it", path, "/".join(parts), units
        )
        return parts

    def _blocks(self, observation: Observation, is_complex: bool) -> Iterator[Block]:
        return blocks_of_type(observation, is_complex, BLOCK_SAMPLES)

    def _tiles(self, parts: list[Part], split: str, is_complex: bool) -> Iterator[Record]:
        for part in parts:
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
                    yield from tiles.cut(waterfalls, self.times, self.channels)


def ascending(block: Block, record: Record) -> Record:
    """`record`, whose channels are in the block's order, with frequency ascending."""
    descends = block.freqs is not None and block.freqs[0] > block.freqs[-1]
    return tiles.select(record, np.s_[..., ::-1]) if descends else record


def blocks_of_type(observation: Observation, is_complex: bool, max_samples: int) -> Iterator[Block]:
    """Leaves out the autocorrelations of an interferometer, which are real, from among its visibilities."""
    found = False
    for block in observation.blocks(max_samples):
        if np.iscomplexobj(block.data) == is_complex:
            found = True
            yield as_flagged(block)
    if not found:
        kind = "complex" if is_complex else "real"
        raise RfijaxError(f"{observation.path}: holds no {kind} data, as the data set's first file does")
