"""NumPy's .npy: one array [..., time, freq], whose leading axes are independent waterfalls."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rfijax.formats.observation import MASK, Block, Observation, Region, check_numbers

SIGNATURE = b"\x93NUMPY"


class Npy(Observation):
    format = "NumPy .npy"
    column = "array"

    @staticmethod
    def recognises(path: Path, head: bytes) -> bool:
        return head.startswith(SIGNATURE)

    def __init__(self, path: Path) -> None:
        self.path = path
        data = map_array(path)
        if data.ndim < 2:
            raise ValueError(f"the array must have axes [..., time, freq], but its shape is {data.shape}")
        check_numbers(data)
        self.shapes = {MASK: data.shape}

    def _blocks(self, max_samples: int) -> Iterator[Block]:
        for place in _regions(self.shapes[MASK], max_samples):
            # A mapping for each block, so that pages already flagged do not stay resident.
            yield Block(place.gather(map_array(self.path)), None, None, self.column, place)


def map_array(path: Path) -> np.ndarray:
    """The file's array, mapped read-only. Python objects are refused, never unpickled."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        if "greater than file size" in str(error):
            raise EOFError("its header claims more data than it holds") from error
        raise


def _regions(shape: tuple[int, ...], max_samples: int) -> Iterator[Region]:
    if len(shape) == 2:
        yield Region(shape)
        return
    # Slice the outermost axis of which one entry fits.
    axis = next((i for i in range(len(shape) - 3) if math.prod(shape[i + 1 :]) <= max_samples), len(shape) - 3)
    inner = shape[axis + 1 :]
    step = max(1, max_samples // math.prod(inner))
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            stop = min(start + step, shape[axis])
            yield Region((stop - start, *inner), (*outer, slice(start, stop)))
