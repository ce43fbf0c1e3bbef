"""The `hera` and `lofar` data sets: the public benchmark files of Mesarcik et al. (2022)."""

import dataclasses
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from rfijax.datasets import tiles
from rfijax.datasets.dataset import Dataset, Record, partition
from rfijax.datasets.pickled_arrays import read_arrays
from rfijax.errors import RfijaxError, UsageError
from rfijax.flagging.missing import find_missing


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mesarcik(Dataset):
    """A pickled list of training images, their masks, test images and theirs, each [image, time, freq, 1].

    The published files repeat test images among the training images. Those are dropped, and so are other repeats.

    Attributes:
        path: the file.
        validation_share: the share of the training images held out, from their end.
        times, channels: a tile's shape. The default is a whole image.
    """

    path: str = ""
    validation_share: float = 0.1
    times: int = 512
    channels: int = 512

    def __post_init__(self) -> None:
        self._require_paths("path")
        self._require_share("validation_share")
        self._require_whole("times", "channels")

    def inputs(self) -> list[Path]:
        if not self.path:
            raise UsageError("this data set is made from a .pkl file of Zenodo record 6724065: name it in option path")
        path = Path(self.path).expanduser()
        if not path.is_file():
            raise RfijaxError(f"{path}: {'is a folder; name the .pkl file' if path.is_dir() else 'no such file'}")
        return [path]

    def splits(self) -> dict[str, Iterator[Record]]:
        images, masks, test_images, test_masks = _read(self.inputs()[0])
        kept = _first_occurrences(images, unless_in=test_images)
        parts = partition(len(kept), validation=self.validation_share, test=0)
        return {
            "train": self._tiles(images, masks, (kept[i] for i in parts["train"])),
            "validation": self._tiles(images, masks, (kept[i] for i in parts["validation"])),
            "test": self._tiles(test_images, test_masks, range(len(test_images))),
        }

    def _tiles(self, images: np.ndarray, masks: np.ndarray, indices: Iterable[int]) -> Iterator[Record]:
        for i in indices:
            record = Record(images[i], find_missing(images[i]), (masks[i] != 0,))
            yield from tiles.cut(record, self.times, self.channels)


def _read(path: Path) -> list[np.ndarray]:
    arrays = read_arrays(path)
    shapes = [array.shape for array in arrays]
    if len(shapes) != 4 or shapes[::2] != shapes[1::2] or any(shape[3:] != (1,) for shape in shapes):
        raise RfijaxError(f"{path}: must hold two pairs of images and masks, [image, time, freq, 1], not {shapes[:5]}")
    return [array[..., 0] for array in arrays]


def _first_occurrences(images: np.ndarray, *, unless_in: np.ndarray) -> list[int]:
    def digest(image: np.ndarray) -> bytes:
        return hashlib.sha256(np.ascontiguousarray(image, images.dtype).data).digest()

    first: dict[bytes, int | None] = dict.fromkeys(map(digest, unless_in))
    for index, image in enumerate(images):
        first.setdefault(digest(image), index)
    return [index for index in first.values() if index is not None]
