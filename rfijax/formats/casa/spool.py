"""Keeps decompressed rows on disk, where reading a few of them costs no more than their bytes."""

import contextlib
import io
import logging
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rfijax.formats.placement import pieces
from rfijax.formats.rows import consecutive, runs

_log = logging.getLogger(__name__)

Read = Callable[[np.ndarray], np.ndarray]  # from rows to their cells

_PIECE_SAMPLES = 2**18


@contextlib.contextmanager
def spooled(read: Read, rows: np.ndarray, cell: tuple[int, ...], dtype: np.dtype[Any], folder: Path) -> Iterator[Read]:
    """Read the ascending `rows` once, into a nameless file in `folder`, and yield a function that reads from there.

    If the folder is read-only, or the file would take over half of its free space, this yields `read` itself.
    """
    row_bytes = math.prod(cell) * dtype.itemsize

    def read_again(wanted: np.ndarray) -> np.ndarray:
        cells = np.empty((len(wanted), *cell), dtype)
        for run, span in consecutive(np.searchsorted(rows, wanted)):
            file.seek(span.start * row_bytes)
            file.readinto(cells[run].data)
        return cells

    with contextlib.ExitStack() as stack:
        chosen = read
        if opened := _nameless(folder, len(rows) * row_bytes):
            with contextlib.suppress(OSError), contextlib.ExitStack() as attempt:
                file = attempt.enter_context(opened)
                for piece in pieces(slice(0, len(rows)), _PIECE_SAMPLES // math.prod(cell)):
                    file.write(np.ascontiguousarray(read(rows[piece]), dtype).data)
                file.flush()
                stack.push(attempt.pop_all())
                chosen = read_again
        yield chosen


class Stream:
    """A column that can be unpacked only from its start, read once as far as it is needed, and kept in a nameless file.

    The file lies in `folder`, or else in the system's temporary folder. Without room in either, nothing is kept.
    """

    def __init__(
        self,
        read: Callable[[np.ndarray, tuple[int, ...]], np.ndarray],
        rows: np.ndarray,
        descriptions: np.ndarray,
        shapes: Mapping[int, tuple[int, ...]],
        dtype: np.dtype[Any],
        folder: Path,
    ) -> None:
        """`rows` are all that will be asked for, in the stored order. `descriptions` [row] are keys of `shapes`."""
        self._read, self._rows, self._descriptions, self._shapes = read, rows, descriptions[rows], shapes
        self._dtype, self._folder = dtype, folder
        self._places = np.zeros(len(descriptions), np.int64)
        self._places[rows] = np.arange(len(rows))
        sizes = np.array([math.prod(shape) * dtype.itemsize for shape in shapes.values()])
        self._offsets = np.append(0, sizes[np.searchsorted(list(shapes), self._descriptions)].cumsum())
        self._file: io.BufferedRandom | None = None
        self._has_room = True
        self._done = 0  # how many of the rows are in the file

    def read(self, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        places = self._places[rows]
        if self._has_room and places.max() >= self._done:
            try:
                self._unpack(int(places.max()) + 1)
            except _NoRoomError:
                self._has_room = False
                self.close()
                message = "no room in %s for %.1f GB of unpacked data, so each block unpacks it anew; set TMPDIR"
                _log.warning(message, self._folder, self._offsets[-1] / 1e9)
        cells = np.empty((len(rows), *shape), self._dtype)
        if not self._file:
            order = np.argsort(places)
            cells[order] = self._read(rows[order], shape)
            return cells
        for run, span in consecutive(places):
            self._file.seek(self._offsets[span.start])
            self._file.readinto(cells[run].data)
        return cells

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # on a full disk, what is still buffered fails again
                self._file.close()
            self._file = None

    def _unpack(self, count: int) -> None:
        size, first = int(self._offsets[-1]), self._done
        self._file = self._file or _nameless(self._folder, size) or _nameless(Path(tempfile.gettempdir()), size)
        if not self._file:
            raise _NoRoomError
        self._file.seek(self._offsets[first])
        for run in runs(self._descriptions[first:count]):
            shape = self._shapes[self._descriptions[first + run.start]]
            for piece in pieces(slice(first + run.start, first + run.stop), _PIECE_SAMPLES // math.prod(shape)):
                cells = np.ascontiguousarray(self._read(self._rows[piece], shape), self._dtype)
                try:
                    self._file.write(cells.data)
                    self._file.flush()
                except OSError as error:
                    raise _NoRoomError from error
        self._done = count


class _NoRoomError(Exception):
    pass


def _nameless(folder: Path, size: int) -> io.BufferedRandom | None:
    """A temporary file, unless the folder is read-only or `size` bytes would take over half of its free space."""
    with contextlib.suppress(OSError):
        if 2 * size < shutil.disk_usage(folder).free:
            return tempfile.TemporaryFile(dir=folder)
    return None
