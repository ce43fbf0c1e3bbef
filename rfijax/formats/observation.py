"""The interface that every format has."""

import abc
import contextlib
import dataclasses
import functools
import hashlib
import math
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

import numpy as np

from rfijax.errors import RfijaxError, UsageError
from rfijax.formats.placement import Placement
from rfijax.formats.selection import Selection

BLOCK_SAMPLES = 2**24
WATERFALL_SAMPLES = 2**27
_ROW_BYTES = 150  # while the rows are being sorted
_DIGEST_PIECES, _DIGEST_PIECE_BYTES = 64, 2**16

Kind = Literal["visibilities", "search", "dish", "solar", "array"]
SpectraReader = Callable[[np.ndarray, slice], np.ndarray]  # some time steps and channels, as [time, pol, freq]


@dataclasses.dataclass(frozen=True)
class Digitiser:
    """Where samples of 1 or 2 bits were at their top level. A block's time axis is cut into rows of one length."""

    at_top: np.ndarray  # bool [row, time, pol, freq]
    step: np.ndarray  # what one digit is worth in the block's data; it broadcasts to `at_top`


@dataclasses.dataclass(frozen=True, eq=False)
class Recording:
    """The whole of a waterfall of powers, during which a noise diode may have fired unrecorded."""

    times: np.ndarray  # [time], ascending
    read: SpectraReader


@dataclasses.dataclass(frozen=True)
class Block:
    """Waterfalls of one shape, each with all its channels and polarisations."""

    data: np.ndarray  # [batch, pol, time, freq], real or complex
    flags: np.ndarray | None  # the file's own, of data's shape; samples that the file lacks are flagged
    freqs: np.ndarray | None  # [freq], Hz
    label: str  # where in the file, for people; blocks of one field, scan and window share it
    place: Placement
    scan: tuple[int, ...] = ()  # shared by the blocks of one field and scan, whatever their window; its number first
    times: np.ndarray | None = None  # [batch, time] or [1, time], seconds from any one origin; NaN for padding
    baselines: np.ndarray | None = None  # [batch, 2], keys of `Observation.antennas`
    lengths: np.ndarray | None = None  # [batch], of the baselines, in metres
    weights: np.ndarray | None = None  # [batch, time], as 1 / variance within a waterfall; NaN if unknown; None if even
    rest_freqs: tuple[float, ...] = ()  # Hz, of the lines that the file names
    digitiser: Digitiser | None = None
    part_of: tuple[Recording, np.ndarray] | None = None  # and which of its steps the block holds


@dataclasses.dataclass(frozen=True)
class Layout:
    """What is known of a stack before it is read, in a format whose waterfalls were recorded side by side."""

    scan: tuple[int, ...]  # shared by the stacks of one scan and state, whatever their window
    window: int
    is_cross: bool  # cross-correlations, and not powers
    times: np.ndarray  # [time], seconds
    baselines: np.ndarray | None = None  # as a block's
    lengths: np.ndarray | None = None
    drifts: bool = False  # whether the array stares at the zenith, with no fringes stopped


@dataclasses.dataclass(frozen=True)
class Stack:
    """Waterfalls of one shape that are not yet read."""

    place: Placement
    read: Callable[[Any], Block]  # takes `place`, or a part that its `split` gave
    layout: Callable[[], Layout] | None = None  # if there is one, `place` is a `Divisible`
    # Given a part of `place` and the number of reads that it will take, yields a `read` that suits them better.
    prepare: Callable[[Any, int], contextlib.AbstractContextManager[Callable[[Any], Block]]] | None = None

    def reading(self, place: Placement, reads: int) -> contextlib.AbstractContextManager[Callable[[Any], Block]]:
        """Gives a `read` for the parts of `place`, whose time steps will each be visited `reads` times."""
        return self.prepare(place, reads) if self.prepare else contextlib.nullcontext(self.read)


@dataclasses.dataclass(frozen=True)
class Applying:
    """How a mask is put into a format that cannot hold it sample by sample."""

    block_share: float = 0.3  # where only whole blocks can be flagged, one goes when more than this share is
    seed: int = 0  # of the noise that replaces flagged search data


class Observation(abc.ABC):
    """An open file. A format is a subclass, named in `registry.py`.

    Its `_open` sets `column` and `shapes`, and refuses a file that cannot be read to the end.
    """

    format: ClassVar[str]
    options: ClassVar[frozenset[str]] = frozenset()  # the fields of `Selection` that it takes
    reads_gzip: ClassVar[bool] = False
    digests_whole: ClassVar[bool] = False  # whether the fingerprint covers every byte, or evenly spaced pieces
    kind: ClassVar[Kind] = "array"
    tracks: bool = False  # whether the file says that its dish stays on one position
    column: str  # what in the file is flagged
    shapes: Mapping[str, tuple[int, ...]]  # the data arrays as stored, by the name that each has in a mask file
    mask_chunks: Mapping[str, tuple[int, ...]] = {}  # for those that a mask file compresses: the HDF5 chunks
    antennas: Mapping[int, str] = {}  # names by number

    def __init__(self, path: Path, selection: Selection) -> None:
        self.path, self.selection = path, selection
        self._files = contextlib.ExitStack()  # what stays open until `close`
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    @staticmethod
    @abc.abstractmethod
    def recognises(path: Path, head: bytes) -> bool:
        """Whether the file is of this format. `head` is its first bytes, gunzipped; a folder has none."""

    @abc.abstractmethod
    def _open(self) -> None: ...

    @abc.abstractmethod
    def _stacks(self) -> Iterator[Stack]:
        """Every selected sample once."""

    def write_copy(self, target: Path, masks: Mapping[str, Any], applying: Applying) -> None:
        """Write the file anew at the free path `target`, in its own format, with `masks` applied.

        `masks` holds a sliceable bool array, on disk, for each of `shapes`. The file's own flags stay.
        """
        raise ValueError(f"rfijax cannot write {self.format} files")

    @functools.cached_property
    def stacks(self) -> list[Stack]:
        with file_errors(self.path):
            return list(self._stacks())

    @functools.cached_property
    def samples(self) -> int:
        """How many are selected."""
        return sum(stack.place.samples for stack in self.stacks)

    @property
    def is_search(self) -> bool:
        return self.kind == "search"

    @property
    def held_bytes(self) -> int:
        """About how much memory the open file takes, in all but its blocks: the index of a table of spectra."""
        return _ROW_BYTES * sum(len(getattr(stack.place, "rows", ())) for stack in self.stacks)

    def blocks(self, max_samples: int = BLOCK_SAMPLES, max_waterfall: int = WATERFALL_SAMPLES) -> Iterator[Block]:
        """Every selected sample once, in blocks of at most `max_samples`, or of one waterfall with its polarisations.

        Only a waterfall of more than `max_waterfall` samples is cut along time.
        """
        for stack in self.stacks:
            count, pols, times, channels = stack.place.shape
            steps = min(times, max(max_waterfall // (pols * channels), 1))
            batch = max(max_samples // (pols * steps * channels), 1)
            with file_errors(self.path), stack.reading(stack.place, math.ceil(count / batch)) as read:
                yield from map(read, stack.place.split(batch, steps))

    def fingerprint(self) -> str:
        """Tells this observation from others, wherever it is moved."""
        with file_errors(self.path), self.path.open("rb") as file:
            if self.digests_whole:
                return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
            size = file.seek(0, os.SEEK_END)
            digest = hashlib.sha256(b"%d" % size)
            for piece in range(_DIGEST_PIECES):
                file.seek(piece * max(size - _DIGEST_PIECE_BYTES, 0) // (_DIGEST_PIECES - 1))
                digest.update(file.read(_DIGEST_PIECE_BYTES))
            return "sampled-sha256:" + digest.hexdigest()

    def close(self) -> None:
        self._files.close()


class Update(Protocol):
    """A run that writes into a file's own flags."""

    @property
    def backup(self) -> str | None:
        """The saved version that holds the flags from which it started, once there is one."""

    def write(self, place: Placement, mask: np.ndarray) -> None:
        """Store a block's `mask`, a superset of its flags."""


class FlagStore(Observation):
    """An observation whose users expect its own flags to be updated."""

    @abc.abstractmethod
    def updating(self, settings: Mapping[str, Any], *, redo: bool) -> contextlib.AbstractContextManager[Update]:
        """Take the file for this process alone, or refuse with the cause.

        Inside, blocks lack the flags of an unfinished run and, with `redo`, of the last run on their rows. This run is
        finished if the body ends without error.
        """

    @abc.abstractmethod
    def previewing(self, *, redo: bool) -> contextlib.AbstractContextManager[None]:
        """Inside, blocks have the flags that `updating` would give them. Nothing is taken or written."""

    @abc.abstractmethod
    def starting_version(self, *, redo: bool) -> str | None:
        """The saved flags from which an unfinished run started or, with `redo`, the last one. None if there is none."""

    @abc.abstractmethod
    def saved_flags(self, version: str) -> contextlib.AbstractContextManager[Callable[[Block], np.ndarray]]:
        """Gives a function from one of this observation's blocks to its `flags` as `version` holds them."""


def check_numbers(data: Any) -> None:
    if data.dtype.kind not in "iufc":
        raise ValueError(f"holds {data.dtype} values, not real or complex numbers")
    if 0 in data.shape:
        raise ValueError(f"holds no samples: its shape is {data.shape}")


@contextlib.contextmanager
def file_errors(path: Path) -> Iterator[None]:
    """Turn what readers and writers raise on a bad file into one line that names it."""
    try:
        yield
    except UsageError as error:
        if str(error).startswith(f"{path}: "):
            raise
        raise UsageError(f"{path}: {error}") from None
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
