"""casacore's table.lock: the lock that other programs wait for, and the counters that tell them of a change.

These are POSIX locks, which a process gives up when it closes any descriptor of the file.
"""

import contextlib
import errno
import fcntl
import os
import struct
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from rfijax.formats import durable
from rfijax.formats.casa import links
from rfijax.formats.casa.tables import LOCK, Part

_SYNC_START = 4 * (1 + 2 * 32)  # after a count, and room for 32 processes that wait
_MAGIC = b"\xbe" * 4
_SYNC_HEAD = struct.Struct(">I4sII4sI")  # length; magic; the object's length, type and version
_BLOCK_HEAD = struct.Struct(">II5sII")  # length, type, version, count
_ROWS_CODES = {1: "I", 2: "Q"}  # by the version

# A process's own POSIX locks do not stop its other threads.
_held: set[Path] = set()
_held_guard = threading.Lock()


class Lock:
    """A plain table's lock file, open and locked."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        self._path, self._stack = path, stack
        self._open(path / LOCK)

    def take(self) -> None:
        """Lock every byte. casacore locks the first to read or write the table, and the second while it has it open."""
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            holder = f"a second rfijax, or a program that has {self._path.name} open"
            raise ValueError(f"is locked by another process: {holder}") from None
        except OSError as error:
            if error.errno != errno.ENOLCK:  # as casacore does, go on where NFS has no lock service
                raise

    def read(self) -> bytes:
        return os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)

    def write(self, content: bytes) -> None:
        """If a copy of the table shares the file, this table first gets its own. Both stay locked."""
        if links.is_shared(self._path / LOCK):
            with durable.staged(self._path / LOCK) as draft:
                draft.write_bytes(self.read())
                links.inherit(draft, self._path / LOCK)
                self._open(draft)
            self.take()  # again, since the draft was opened to be synced
        os.pwrite(self._descriptor, content, 0)
        os.fsync(self._descriptor)

    def announce_change(self, part: Part) -> None:
        """Raise the counters, so that a program that still has the table open drops the cells that it has cached."""
        content = self.read().ljust(_SYNC_START + 4, b"\0")
        if raised := _raised(content[_SYNC_START:], part):
            self.write(content[:_SYNC_START] + raised)

    def _open(self, file: Path) -> None:
        self._descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        self._stack.callback(os.close, self._descriptor)
        self.take()


@contextlib.contextmanager
def locked(path: Path) -> Iterator[Lock]:
    with _held_guard:
        if path in _held:
            raise ValueError("is locked by another rfijax in this process")
        _held.add(path)
    try:
        with contextlib.ExitStack() as stack:
            yield Lock(path, stack)
    finally:
        _held.remove(path)


def open_in_this_process(paths: Iterable[Path]) -> set[Path]:
    opened = []
    for descriptor in Path("/dev/fd").iterdir():
        with contextlib.suppress(OSError):
            opened.append(os.fstat(int(descriptor.name)))
    locks = {path: (path / LOCK).stat() for path in paths if (path / LOCK).exists()}
    return {path for path, lock in locks.items() if any(os.path.samestat(lock, other) for other in opened)}


def _raised(sync: bytes, part: Part) -> bytes | None:
    """casacore's TableSyncData, after a change to every storage manager. None for a version that is not known."""
    managers = len(part.table.getdminfo())
    rows, changes, table_changes, counters = part.table.nrows(), 0, 0, [0] * managers
    version = 1 if rows < 2**31 else 2
    if any(sync[:4]):  # a new lock file has none
        version = _SYNC_HEAD.unpack_from(sync)[-1]
        if version not in _ROWS_CODES:
            return None
        counts = struct.Struct(f">{_ROWS_CODES[version]}iI")
        rows, columns, changes = counts.unpack_from(sync, _SYNC_HEAD.size)
        if columns < 0:  # an external filler's, for which casacore always reads everything again
            return None
        at = _SYNC_HEAD.size + counts.size
        (table_changes,), stored = struct.unpack_from(">I", sync, at), _BLOCK_HEAD.unpack_from(sync, at + 4)[-1]
        counters = list(struct.unpack_from(f">{stored}I", sync, at + 4 + _BLOCK_HEAD.size))
    changes, *counters = ((count + 1) % 2**32 for count in (changes, *counters))
    block = _BLOCK_HEAD.pack(_BLOCK_HEAD.size + 4 * len(counters), 5, b"Block", 1, len(counters))
    body = struct.pack(f">{_ROWS_CODES[version]}iII", rows, part.table.ncols(), changes, table_changes)
    body += block + struct.pack(f">{len(counters)}I", *counters)
    length = _SYNC_HEAD.size - 4 + len(body)
    return _SYNC_HEAD.pack(length, _MAGIC, length - len(_MAGIC), 4, b"sync", version) + body
