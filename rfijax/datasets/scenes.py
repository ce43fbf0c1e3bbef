"""The `scenes` data set: a fixed sample of the randomised scenes that `lite` learns from."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import numpy as np

from rfijax.datasets.dataset import SPLITS, Dataset, Record
from rfijax.simulate.scenes import scene

_SHAPE = (1, 256, 256)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scenes(Dataset):
    """Single-polarisation scenes of 256 x 256. The truth is interference of at least half a sigma.

    Attributes:
        visibilities: complex data, where the default is real.
        num_train, num_validation, num_test: the scenes in each split.
        seed: picks the simulation. No seed gives the scenes of `lite`'s endless stream.
    """

    visibilities: bool = False
    num_train: int = 100
    num_validation: int = 100
    num_test: int = 100
    seed: int = 0

    def __post_init__(self) -> None:
        self._require_choice("visibilities", (False, True))
        self._require_whole("num_train", "num_validation", "num_test", "seed", least=0)

    def splits(self) -> dict[str, Iterator[Record]]:
        return {split: self._simulated(split) for split in SPLITS}

    def _simulated(self, split: str) -> Iterator[Record]:
        key = jax.random.fold_in(jax.random.key(self.seed), SPLITS.index(split))
        for index in range(getattr(self, f"num_{split}")):
            data, missing, interference, _ = jax.device_get(_scene(jax.random.fold_in(key, index), self.visibilities))
            yield Record(np.where(missing, 0, data)[0], missing[0], ((interference >= scene.RFI_SIGMAS) & ~missing[0],))


@functools.partial(jax.jit, static_argnums=1)
def _scene(key: jax.Array, is_complex: bool) -> scene.Scene:
    return scene.scene(key, _SHAPE, jax.numpy.array(_SHAPE[1:]), is_complex=is_complex)
