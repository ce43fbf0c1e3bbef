"""The interface that every format has."""

import abc
import contextlib
import dataclasses
import hashlib
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from rfijax.errors import RfijaxError

BLOCK_SAMPLES = 2**24
MASK = "mask"


class Placement(Protocol):
    """Where a block lies in an array that is laid out as the file's data is, such as a mask on disk."""

    @property
    def array(self) -> str:
        """Which of `Observation.shapes` holds the block."""

    @property
    def samples(self) -> int:
        """How many of the block's samples the file holds. The rest are flagged padding."""

    def gather(self, stored: Any) -> np.ndarray:
        """The block's part of the bool array `stored`, as [batch, pol, time, freq]."""

    def scatter(self, stored: Any, mask: np.ndarray) -> None:
        """The reverse of `gather`."""


@dataclasses.dataclass(frozen=True)
class Block:
    """Waterfalls of one shape. Each is whole: blocks never split time, frequency or polarisation."""

    data: np.ndarray  # [batch, pol, time, freq], real or complex
    flags: np.ndarray | None  # the file's own, of data's shape; samples that the file lacks are flagged
    freqs: np.ndarray | None  # [freq], Hz
    label: str  # where in the file, for people; blocks of one field, scan and window share it
    place: Placement
    scan: tuple[int, ...] = ()  # shared by the blocks of one field and scan, whatever their window


class Observation(abc.ABC):
    """An open file. A format is a subclass, named in `registry.FORMATS`.

    Its constructor takes the path, and refuses a file that cannot be read to the end.
    """

    format: ClassVar[str]
    reads_gzip: ClassVar[bool] = False
    path: Path
    column: str  # what in the file is flagged
    shapes: Mapping[str, tuple[int, ...]]  # the data arrays as stored, by the name that each has in a mask file

    @abc.abstractmethod
    def __init__(self, path: Path) -> None: ...

    @staticmethod
    @abc.abstractmethod
    def recognises(path: Path, head: bytes) -> bool:
        """Whether the file is of this format. `head` is its first bytes, gunzipped; a folder has none."""

    @abc.abstractmethod
    def _blocks(self, max_samples: int) -> Iterator[Block]: ...

    def blocks(self, max_samples: int = BLOCK_SAMPLES) -> Iterator[Block]:
        """Every sample once, in blocks of at most `max_samples`, or of one waterfall with its polarisations."""
        with file_errors(self.path):
            yield from self._blocks(max_samples)

    @property
    def samples(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    def fingerprint(self) -> str:
        """Tells this observation from others, wherever it is moved."""
        with file_errors(self.path), self.path.open("rb") as file:
            return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()

    def close(self) -> None:  # noqa: B027 (most formats hold nothing open)
        """Release the file."""


class FlagStore(Observation):
    """An observation whose users expect its own flags to be updated."""

    @abc.abstractmethod
    def make_writable(self) -> None:
        """Take the file for this process alone, or refuse with the cause. Changes nothing."""

    @abc.abstractmethod
    def back_up(self, comment: str) -> str:
        """Save the present flags, and return the name that restores them."""

    @abc.abstractmethod
    def write_flags(self, place: Placement, mask: np.ndarray) -> None:
        """Store a block's `mask`, a superset of its flags."""


@dataclasses.dataclass(frozen=True)
class Region:
    """The placement of single-polarisation waterfalls that are a slice of the stored array."""

    shape: tuple[int, ...]  # of the slice, as stored
    index: tuple[int | slice, ...] = ()
    freq_first: bool = False
    array: str = MASK

    @property
    def samples(self) -> int:
        return math.prod(self.shape)

    def gather(self, stored: Any) -> np.ndarray:
        part = np.asarray(stored[self.index]).reshape(-1, 1, *self.shape[-2:])
        return np.ascontiguousarray(part.swapaxes(-1, -2) if self.freq_first else part)

    def scatter(self, stored: Any, mask: np.ndarray) -> None:
        stored[self.index] = (mask.swapaxes(-1, -2) if self.freq_first else mask).reshape(self.shape)


class Spectrogram(Observation):
    """One waterfall that is stored as [freq, time], and read whole when the file is opened."""

    def _hold(self, data: np.ndarray, megahertz: np.ndarray, flags: np.ndarray | None = None) -> None:
        if data.ndim != 2 or megahertz.shape != data.shape[:1] or (flags is not None and flags.shape != data.shape):
            raise ValueError(f"the frequencies or flags do not fit the data, of shape {data.shape}")
        check_numbers(data)
        self.shapes = {MASK: data.shape}
        place = Region(data.shape, freq_first=True)
        flags = None if flags is None else place.gather(flags.astype(bool))
        self._block = Block(place.gather(data), flags, megahertz.astype(float) * 1e6, self.column, place)

    def _blocks(self, max_samples: int) -> Iterator[Block]:
        yield self._block


def check_numbers(data: np.ndarray) -> None:
    if data.dtype.kind not in "iufc":
        raise ValueError(f"holds {data.dtype} values, not real or complex numbers")
    if not data.size:
        raise ValueError(f"holds no samples: its shape is {data.shape}")


@contextlib.contextmanager
def file_errors(path: Path) -> Iterator[None]:
    """Turn what readers and writers raise on a bad file into one line that names it."""
    try:
        yield
    except RfijaxError:
        raise
    except EOFError as error:
        raise RfijaxError(f"{path}: truncated ({error})") from error
    except Exception as error:
        number = error.errno if isinstance(error, OSError) else None
        cause = os.strerror(number) if number else str(error).strip() or type(error).__name__
        # Parsers raise almost anything on a damaged header, in words that mean little alone.
        if not isinstance(error, OSError | RuntimeError | ValueError | MemoryError):
            cause = f"is damaged: {cause}"
        raise RfijaxError(f"{path}: {cause.splitlines()[0]}") from error
