"""The `files` data set: the user's own observations, labelled by their flags or by mask files."""

import dataclasses
from pathlib import Path

from rfijax.datasets.dataset import Record
from rfijax.datasets.paths import Paths, find_observations
from rfijax.datasets.recorded import Recorded, ascending
from rfijax.errors import RfijaxError
from rfijax.flagging.missing import find_missing
from rfijax.formats import Block, Observation, open_mask


@dataclasses.dataclass(frozen=True, kw_only=True)
class Files(Recorded):
    """Any files that `rfijax flag` reads. Has the options of `Recorded` too.

    Attributes:
        labels: "flags" for each file's own, or what its mask file adds to its name, such as ".mask.h5". With mask
            files, the samples that the file itself flags are missing.
        mask_dir: the folder of the mask files, if they are not beside the files.
    """

    labels: str = "flags"
    mask_dir: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_paths("mask_dir")
        if self.labels != "flags" and not str(self.labels).startswith("."):
            self._refuse("labels", "'flags' or a suffix such as '.mask.h5'")

    def inputs(self) -> list[Path]:
        files = super().inputs()
        if self.labels == "flags":
            return files
        masks = [self._mask_path(file) for file in files]
        for file, mask in zip(files, masks, strict=True):
            if not mask.is_file():
                raise RfijaxError(f"{file}: has no labels, since {mask} does not exist")
        return files + masks

    def _find(self, paths: Paths) -> list[Path]:
        return find_observations(paths, ignore=() if self.labels == "flags" else (self.labels,))

    def _mask_path(self, file: Path) -> Path:
        return (Path(self.mask_dir).expanduser() if self.mask_dir else file.parent) / (file.name + self.labels)

    def _label(self, observation: Observation, block: Block) -> Record:
        if self.labels != "flags":
            with open_mask(self._mask_path(observation.path), observation) as read:
                return ascending(block, Record(block.data, find_missing(block.data, block.flags), (read(block),)))
        if block.flags is None:
            raise RfijaxError(f"{observation.path}: holds no flags; name its mask file, as in labels='.mask.h5'")
        return ascending(block, Record(block.data, find_missing(block.data), (block.flags,)))
