"""The `ska_low` data set: single-baseline visibilities, after Sun et al. (2022)."""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar

import jax
import numpy as np

from rfijax.datasets.dataset import Dataset, Record, partition
from rfijax.simulate import ska_low, ska_low_array

_STATIONS = (3, 19)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SkaLow(Dataset):
    """Complex waterfalls of one baseline, each an observation with its own sky and transmitters.

    Attributes:
        rfi_set: RFI amplitudes run from 2 to 50 sigma in set 1, 5 to 500 in set 2, and 10 to 10,000 in set 3.
        clean: the set's twin, with the same sky and noise and no RFI.
        observations: a fifth of them are the test split, and a tenth the validation split.
        times, channels: a waterfall's shape.
        seed: picks the simulation.
    """

    REVISION: ClassVar[int] = 3

    rfi_set: int = 2
    clean: bool = False
    observations: int = 10
    times: int = 150
    channels: int = 200
    seed: int = 0

    def __post_init__(self) -> None:
        self._require_choice("rfi_set", ska_low_array.RFI_SETS)
        self._require_choice("clean", (False, True))
        self._require_whole("observations", "times", "channels")
        self._require_whole("seed", least=0)

    def splits(self) -> dict[str, Iterator[Record]]:
        parts = partition(self.observations, validation=0.1, test=0.2)
        return {split: map(self._simulated, indices) for split, indices in parts.items()}

    def _simulated(self, observation: int) -> Record:
        key = ska_low.observation_key(self.seed, self.rfi_set, observation)
        stations = [np.full(self.times, station) for station in _STATIONS]
        strengths = None if self.clean else ska_low_array.RFI_SETS[self.rfi_set]
        rows = ska_low.rows(key, np.arange(self.times), *stations, channels=self.channels, strengths=strengths)
        data, truth, _ = jax.device_get(rows)
        return Record(data[..., 0], np.zeros(truth.shape, bool), (truth,))
