"""The `bleien` data set: survey files of the Bleien 7 m dish, as the U-Net and RFI-Net papers used."""

import dataclasses

import numpy as np

from rfijax.datasets import tiles
from rfijax.datasets.dataset import Record
from rfijax.datasets.recorded import Recorded, ascending
from rfijax.errors import RfijaxError
from rfijax.flagging.arrays import flag
from rfijax.flagging.missing import find_missing
from rfijax.formats import Block, Observation

_SURVEY_BAND = (990e6, 1260e6)
_SURVEY_AVERAGING = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bleien(Recorded):
    """M9703A, CALLISTO or SEEK files, labelled by their masks or else by SumThreshold.

    Has the options of `Recorded` too.

    Attributes:
        reduce: keep 990 to 1260 MHz of the files without masks, and average their channels in twenties, as SEEK does
            with raw M9703A data.
    """

    reduce: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_choice("reduce", (False, True))

    def _label(self, observation: Observation, block: Block) -> Record:
        masks = () if block.flags is None else (block.flags,)
        record = ascending(block, Record(block.data, find_missing(block.data), masks))
        if masks:
            return record
        if self.reduce:
            freqs = np.zeros(0) if block.freqs is None else np.sort(block.freqs)
            first, last = np.searchsorted(freqs, _SURVEY_BAND)
            if last - first < _SURVEY_AVERAGING:
                raise RfijaxError(f"{observation.path}: has too few channels from 990 to 1260 MHz to reduce")
            record = _averaged(tiles.select(record, np.s_[..., first : last - (last - first) % _SURVEY_AVERAGING]))
        return record._replace(truths=(flag(record.data, method="sumthreshold", flags=record.missing),))


def _averaged(record: Record) -> Record:
    groups = (*record.data.shape[:-1], -1, _SURVEY_AVERAGING)
    data = np.where(record.missing, 0, record.data).reshape(groups).mean(-1)
    return Record(data, record.missing.reshape(groups).max(-1), ())
