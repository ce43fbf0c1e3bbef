"""The tfds builder behind every data set: ArrayRecord files, without TensorFlow and without the network.

tfds reaches out from `tfds.load` and `tfds.builder` (the community index), from a new builder (its metadata on GCS) and
from `download_and_prepare` (a prepared copy on GCS). The first two are never called, and the others are turned off.
"""

import contextlib
import fcntl
import functools
import io
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from rfijax.datasets.dataset import Dataset, Example, Record


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Leaves the metadata as the code has it, where tfds would look for a copy on GCS."""


class Waterfalls(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Stores each record as `data` [time, freq, real and imaginary parts] and `masks` [time, freq].

    Bit 0 of `masks` is `missing`, and the next bits are the truth rules. The base class streams to disk, where
    `GeneratorBasedBuilder` would keep a whole split in memory.
    """

    VERSION = tfds.core.Version("1.0.0")
    # Nothing is downloaded. Looking for checksums would import a package that tfds does not install.
    url_infos = None

    def __init__(self, dataset: Dataset, folder: Path) -> None:
        self._dataset = dataset
        super().__init__(data_dir=folder, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "data": tfds.features.Tensor(shape=(None, None, None), dtype=np.float32, encoding="bytes"),
            "masks": tfds.features.Tensor(shape=(None, None), dtype=np.uint8, encoding="bytes"),
        }
        return _LocalInfo(builder=self, description=repr(self._dataset), features=tfds.features.FeaturesDict(features))

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Any]]:
        return {split: [functools.partial(_encoded, records)] for split, records in self._dataset.splits().items()}


class Prepared:
    """One split of a prepared data set, under the truth rule with index `rule`."""

    def __init__(self, builder: Waterfalls, split: str, rule: int) -> None:
        self._records = builder.as_data_source(split)
        self._truth_bit = 2 << rule

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Example:
        features = self._records[range(len(self))[index]]
        parts, masks = features["data"], features["masks"]
        data = parts.view(np.complex64) if parts.shape[-1] == 2 else parts
        return Example(data[..., 0], masks & 1 != 0, masks & self._truth_bit != 0)


def prepare(dataset: Dataset, folder: Path) -> Waterfalls:
    """The builder of `dataset`, prepared in `folder` unless it already is. Other processes wait their turn."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # tfds renames its work folder when done, so any that is left under the lock belongs to a killed process.
        for leftover in folder.glob("*/incomplete.*"):
            shutil.rmtree(leftover)
        builder = Waterfalls(dataset, folder)
        with contextlib.redirect_stdout(io.StringIO()):
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return builder


def _encoded(records: Iterator[Record]) -> Iterator[tuple[int, dict[str, Any]]]:
    for index, (data, missing, truths) in enumerate(records):
        masks = missing.astype(np.uint8)
        for rule, truth in enumerate(truths):
            masks |= (truth & ~missing).astype(np.uint8) << rule + 1
        features = {"data": np.where(missing, 0, data)[..., None].view(np.float32), "masks": masks}
        yield index, features
        # tfds holds on to every example of a shard, only to count them afterwards.
        features.clear()
